"""Cutting sorted samples into bins of equal mass, never between equal values.

Everything is found by bisection, so the cost depends on the bins and hardly on the samples.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memcmp, memcpy
from libcpp.algorithm cimport sort
from libcpp.pair cimport pair

from fastprml._native.run.pool cimport Block, launch, plan, scratch
from fastprml._native.simd.vector cimport INF, LANES, NOT_A_NUMBER


cnp.import_array()

ctypedef fused number:
    int32_t
    int64_t
    float
    double

cdef enum:
    SHORTEST_TAIL = 8
    MOST_TAILS = 62

cdef struct Samples:
    const char* values
    int size
    bint floats
    const double* mass_before  # one entry more than there are values; NULL if each weighs 1

cdef struct Piece:
    Py_ssize_t start
    Py_ssize_t stop
    bint heavy  # one repeated value, which has a bin to itself


cdef Samples view(cnp.ndarray ordered, cnp.ndarray mass_before, Py_ssize_t row):
    cdef Py_ssize_t length = cnp.PyArray_DIM(ordered, cnp.PyArray_NDIM(ordered) - 1)
    cdef Samples samples
    samples.size = cnp.PyArray_ITEMSIZE(ordered)
    samples.values = cnp.PyArray_BYTES(ordered) + row * length * samples.size
    samples.floats = ordered.descr.kind == b"f"
    samples.mass_before = NULL
    if mass_before is not None:
        samples.mass_before = <const double*> cnp.PyArray_DATA(mass_before) + row * (length + 1)
    return samples


cdef inline bint same(Samples samples, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    if not samples.floats:
        return not memcmp(
            samples.values + i * samples.size, samples.values + j * samples.size, samples.size
        )
    if samples.size == 4:
        return (<const float*> samples.values)[i] == (<const float*> samples.values)[j]
    return (<const double*> samples.values)[i] == (<const double*> samples.values)[j]


cdef inline double mass(Samples samples, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    if samples.mass_before:
        return samples.mass_before[stop] - samples.mass_before[start]
    return stop - start


cdef Py_ssize_t last_equal(Samples samples, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
    # The furthest position towards `end`, on either side and included, with the value at `at`.
    cdef Py_ssize_t middle, direction = 1 if end > at else -1
    if at == end or not same(samples, at, at + direction):
        return at
    while at != end:
        middle = end - (end - at) // 2
        if same(samples, at, middle):
            at = middle
        else:
            end = middle - direction
    return at


cdef Piece run_at(Samples samples, Piece piece, double depth) noexcept nogil:
    # The equal values that lie `depth` of mass into the piece.
    cdef Py_ssize_t middle, low = piece.start, high = piece.stop - 1
    if not samples.mass_before:
        low = high = min(low + <Py_ssize_t> depth, high)
    while low < high:
        middle = (low + high + 1) // 2
        if mass(samples, piece.start, middle) <= depth:
            low = middle
        else:
            high = middle - 1
    return Piece(
        last_equal(samples, low, piece.start), last_equal(samples, low, piece.stop - 1) + 1, True
    )


cdef Py_ssize_t split_off(
    Samples samples, const Piece* pieces, Py_ssize_t count, double threshold, Py_ssize_t bins,
    Piece* result,
) noexcept nogil:
    # Makes a piece of each value of that much mass, while there is a bin for every piece.
    cdef Py_ssize_t i, probe, added, made = 0, spare = bins - count
    cdef Piece rest, run
    cdef double total
    for i in range(count):
        rest, probe = pieces[i], 0
        total = mass(samples, rest.start, rest.stop)
        while not rest.heavy and (probe + 0.5) * threshold < total:
            run = run_at(samples, pieces[i], (probe + 0.5) * threshold)
            probe += 1
            added = (run.start > rest.start) + (run.stop < rest.stop)
            if run.start < rest.start or added > spare:
                continue
            if mass(samples, run.start, run.stop) >= threshold * (1 - 1e-9):
                spare -= added
                if run.start > rest.start:
                    result[made] = Piece(rest.start, run.start, False)
                    made += 1
                if run.stop < rest.stop:
                    result[made] = run
                    made += 1
                    rest.start = run.stop
                else:
                    rest = run
        result[made] = rest
        made += 1
    return made


cdef double fair_share(
    Samples samples, const Piece* pieces, Py_ssize_t count, Py_ssize_t bins
) noexcept nogil:
    # The mass for each of the bins that the heavy values leave.
    cdef double light = 0
    cdef Py_ssize_t i
    for i in range(count):
        if pieces[i].heavy:
            bins -= 1
        else:
            light += mass(samples, pieces[i].start, pieces[i].stop)
    return light / bins if bins else 0


cdef inline double bins_wanted(Samples samples, Piece piece, double share) noexcept nogil:
    # Beyond the one that every piece has.
    if piece.heavy or not share:
        return 0
    return max(mass(samples, piece.start, piece.stop) / share - 1, 0.0)


cdef Py_ssize_t cut_evenly(
    Samples samples, Piece piece, Py_ssize_t bins, int64_t* starts
) noexcept nogil:
    cdef Py_ssize_t j, cut, made = 1
    cdef double depth
    cdef Piece run
    starts[0] = piece.start
    for j in range(1, bins):
        depth = mass(samples, piece.start, piece.stop) * j / bins
        run = run_at(samples, piece, depth)
        cut = run.stop
        if 2 * depth <= mass(samples, piece.start, run.start) + mass(samples, piece.start, cut):
            cut = run.start
        if starts[made - 1] < cut < piece.stop:
            starts[made] = cut
            made += 1
    return made


cdef Py_ssize_t find_bins(
    Samples samples, Py_ssize_t size, Py_ssize_t bins, Piece* pieces, int64_t* starts
) noexcept nogil:
    # A value is heavy if it holds a bin's fair share of the mass; setting one aside lowers the
    # share, and may make others heavy. `pieces` has room for 2 min(bins, size).
    cdef Py_ssize_t i, extra, count = 1, made = 0, given = 0
    cdef Piece* spare = pieces + min(bins, size)
    cdef double before, threshold = mass(samples, 0, size), wanted = 0, so_far = 0
    if not samples.mass_before:
        bins = min(bins, size)
    cdef double share = threshold / bins
    pieces[0] = Piece(0, size, False)
    while share > 0:
        # The heaviest go first, in case the bins run out.
        threshold, before = max(threshold / 2, share), share
        count = split_off(samples, pieces, count, threshold, bins, spare)
        pieces, spare = spare, pieces
        share = fair_share(samples, pieces, count, bins)
        if threshold == before and share >= before:
            break
    for i in range(count):
        wanted += bins_wanted(samples, pieces[i], share)
    for i in range(count):
        so_far += bins_wanted(samples, pieces[i], share)
        extra = <Py_ssize_t> ((bins - count) * (so_far / wanted) + 0.5) - given if wanted else 0
        given += extra
        made += cut_evenly(samples, pieces[i], 1 + extra, starts + made)
    return made


cdef Py_ssize_t find_values(
    Samples samples, Py_ssize_t size, Py_ssize_t most, int64_t* starts
) noexcept nogil:
    # Where each of the first `most` distinct values starts.
    cdef Py_ssize_t at = 0, made = 0
    while at < size and made < most:
        starts[made] = at
        made += 1
        at = last_equal(samples, at, size - 1) + 1
    return made


cdef Py_ssize_t add_tails(
    Samples samples, Py_ssize_t size, Py_ssize_t bins, int64_t* starts, Py_ssize_t made
) noexcept nogil:
    # Halves the end bins again and again, down to SHORTEST_TAIL samples. A mass counts samples.
    cdef Py_ssize_t side, cut, i, j, rows = <Py_ssize_t> mass(samples, 0, size)
    cdef Py_ssize_t depth = rows // (2 * bins)
    cdef Piece run
    while depth >= SHORTEST_TAIL:
        for side in range(2):
            run = run_at(samples, Piece(0, size, False), rows - depth if side else depth - 1)
            cut = run.start if side else run.stop
            i = 0
            while i < made and starts[i] < cut:
                i += 1
            if cut < size and (i == made or starts[i] != cut):
                for j in range(made, i, -1):
                    starts[j] = starts[j - 1]
                starts[i], made = cut, made + 1
        depth //= 2
    return made


cdef cnp.ndarray integers(cnp.npy_intp size):
    return cnp.PyArray_EMPTY(1, &size, cnp.NPY_INT64, 0)


def bin_starts(cnp.ndarray ordered, cnp.ndarray mass_before, Py_ssize_t bins):
    """The position at which each of at most `bins` bins starts.

    `ordered` is sorted, contiguous, not empty and free of NaN.
    """
    cdef Samples samples = view(ordered, mass_before, 0)
    cdef Py_ssize_t made, size = cnp.PyArray_SIZE(ordered)
    cdef cnp.ndarray starts = integers(min(bins, size))
    cdef cnp.ndarray pieces = integers(2 * min(bins, size) * sizeof(Piece) // 8)
    with nogil:
        made = find_bins(
            samples, size, bins, <Piece*> cnp.PyArray_DATA(pieces),
            <int64_t*> cnp.PyArray_DATA(starts),
        )
    return starts[:made]


cdef inline Py_ssize_t before_nan(const number* ordered, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t middle, low = 0
    while low < size and ordered[size - 1] != ordered[size - 1]:
        middle = (low + size) // 2
        if ordered[middle] == ordered[middle]:
            low = middle + 1
        else:
            size = middle
    return size


cdef void write_codes(
    const number* values, const number* ordered, Py_ssize_t size, const int64_t* starts,
    uint32_t levels, number* cuts, char* codes, bint bytes_wide,
) noexcept nogil:
    # Each step goes over a chunk of values, so none waits for another and nothing branches.
    cdef uint32_t found[256]
    cdef Py_ssize_t i, j, first, count
    cdef uint32_t half, left
    cdef number cut
    for j in range(levels):
        cuts[j] = cuts[levels + j] = ordered[starts[j]]  # a NaN looks past the end, and stays put
    for first in range(0, size, 256):
        count = min(size - first, 256)
        for i in range(count):
            found[i] = 0 if values[i] == values[i] else levels
        if levels * sizeof(number) <= 32 * LANES:  # few enough to compare with them all
            for j in range(1, levels):
                cut = cuts[j]
                for i in range(count):
                    found[i] += values[i] >= cut
        else:
            left = levels - 1
            while left:
                half = (left + 1) >> 1
                for i in range(count):
                    found[i] += half & -<uint32_t> (values[i] >= cuts[found[i] + half])
                left -= half
        if bytes_wide:
            for i in range(count):
                codes[first + i] = <char> found[i]
        else:
            memcpy(codes + 4 * first, found, 4 * count)
        values += count


cdef struct Cutting:
    Samples samples
    Py_ssize_t size
    Py_ssize_t few
    Py_ssize_t bins
    bint tails
    bint counted  # whether masses are numbers of samples
    int64_t* starts
    void* scratch
    char* codes
    bint bytes_wide
    int64_t* found


cdef void cut_column(const number* values, const Cutting* task) noexcept nogil:
    cdef const number* ordered = <const number*> task.samples.values
    cdef Py_ssize_t known = before_nan(ordered, task.size)
    cdef Py_ssize_t levels = find_values(task.samples, known, task.few + 1, task.starts)
    cdef Py_ssize_t bins = task.bins
    if task.counted:
        bins = min(bins, <Py_ssize_t> mass(task.samples, 0, known))
    task.found[3] = levels > task.few
    if levels > task.few:
        levels = find_bins(task.samples, known, bins, <Piece*> task.scratch, task.starts)
        if task.tails:
            levels = add_tails(task.samples, known, task.bins, task.starts, levels)
    write_codes(
        values, ordered, task.size, task.starts, levels, <number*> task.scratch, task.codes,
        task.bytes_wide,
    )
    task.found[0], task.found[1] = levels, levels + (known < task.size)
    task.found[2] = known and not -INF < <double> ordered[0] <= <double> ordered[known - 1] < INF


def cut(
    cnp.ndarray values, cnp.ndarray ordered, cnp.ndarray mass_before, Py_ssize_t few,
    Py_ssize_t bins, bint tails, cnp.ndarray codes, cnp.ndarray found,
):
    """Code each row of `values`: by its distinct values if they are `few`, else by its bins.

    All the arrays are C-ordered, with a row for each column of samples. `ordered` is `values`
    sorted, both floats or signed integers of 4 or 8 bytes. The codes are uint8 or uint32, and NaN
    gets the one after the levels. `found` is int64: the levels, the codes in use, whether there
    is an infinity, and whether it made bins.
    """
    cdef Py_ssize_t j, size = cnp.PyArray_DIM(values, 1), width = cnp.PyArray_ITEMSIZE(codes)
    cdef Py_ssize_t most = min(max(few + 1, bins + tails * MOST_TAILS), size)
    cdef cnp.ndarray memory = integers(most + 2 * most * sizeof(Piece) // 8)
    cdef char* column
    cdef Cutting task
    task.size, task.few, task.bins, task.bytes_wide = size, few, bins, width == 1
    task.tails, task.counted = tails, False
    task.starts = <int64_t*> cnp.PyArray_DATA(memory)
    task.scratch = task.starts + most
    for j in range(cnp.PyArray_DIM(values, 0)):
        task.samples = view(ordered, mass_before, j)
        task.codes = cnp.PyArray_BYTES(codes) + j * size * width
        task.found = <int64_t*> cnp.PyArray_DATA(found) + 4 * j
        column = cnp.PyArray_BYTES(values) + j * size * task.samples.size
        with nogil:
            if task.samples.floats and task.samples.size == 4:
                cut_column(<float*> column, &task)
            elif task.samples.floats:
                cut_column(<double*> column, &task)
            elif task.samples.size == 4:
                cut_column(<int32_t*> column, &task)
            else:
                cut_column(<int64_t*> column, &task)


ctypedef pair[double, double] Entry  # a value and its mass

cdef struct Sparse:
    Cutting cutting
    const int64_t* starts  # of the columns
    const double* values
    const double* masses  # of the entries; NULL if each weighs 1
    Py_ssize_t rows
    double total
    char* zeros


cdef bint cut_stored_block(const void* address, Block* block) noexcept nogil:
    # A column's zeros are one more entry, with all their mass.
    cdef const Sparse* job = <const Sparse*> address
    cdef Cutting task = job.cutting
    cdef Py_ssize_t i, j, first, stored, known, longest = 0
    cdef double left
    for j in range(block.start, block.stop):
        longest = max(longest, job.starts[j + 1] - job.starts[j] + 2)
    cdef Entry* entries = <Entry*> scratch(block, longest * (sizeof(Entry) + 3 * 8 + 1))
    cdef double* values = <double*> (entries + longest)
    cdef double* ordered = values + longest
    cdef double* mass_before = ordered + longest
    cdef Py_ssize_t most = max(task.few + 1, task.bins + MOST_TAILS)
    task.starts = <int64_t*> scratch(block, most * (8 + 2 * sizeof(Piece)))
    task.scratch, task.codes = task.starts + most, <char*> (mass_before + longest)
    task.samples, mass_before[0] = Samples(<char*> ordered, 8, True, mass_before), 0
    for j in range(block.start, block.stop):
        first, stored = job.starts[j], job.starts[j + 1] - job.starts[j]
        known, left, task.size = 0, job.total, stored + (stored < job.rows)
        memcpy(values, job.values + first, 8 * stored)
        for i in range(stored):
            entries[known] = Entry(values[i], job.masses[first + i] if job.masses else 1)
            left -= entries[known].second
            known += values[i] == values[i]
        values[stored], entries[known] = 0, Entry(0, max(left, 0.0))
        known += stored < job.rows
        sort(entries, entries + known)
        for i in range(task.size):
            ordered[i] = entries[i].first if i < known else NOT_A_NUMBER
            mass_before[i + 1] = mass_before[i] + (entries[i].second if i < known else 0)
        task.found, task.codes[stored] = job.cutting.found + 4 * j, 0
        cut_column(values, &task)
        memcpy(job.cutting.codes + first, task.codes, stored)
        job.zeros[j] = task.codes[stored]
    return True


def cut_stored(
    cnp.ndarray starts, cnp.ndarray values, cnp.ndarray masses, Py_ssize_t rows, double total,
    Py_ssize_t few, Py_ssize_t bins, bint tails, cnp.ndarray codes, cnp.ndarray zeros,
    cnp.ndarray found,
):
    """As `cut`, for sparse columns of float64, whose `rows` weigh `total`. Codes are uint8.

    `zeros` gets each column's code for 0, or any of its codes if all its values are stored.
    """
    cdef Sparse job
    job.cutting.few, job.cutting.bins, job.cutting.tails = few, bins, tails
    job.cutting.counted, job.cutting.bytes_wide = masses is None, True
    job.cutting.codes = cnp.PyArray_BYTES(codes)
    job.cutting.found = <int64_t*> cnp.PyArray_DATA(found)
    job.starts, job.values = <int64_t*> cnp.PyArray_DATA(starts), <double*> cnp.PyArray_DATA(values)
    job.masses = <double*> NULL if masses is None else <double*> cnp.PyArray_DATA(masses)
    job.rows, job.total, job.zeros = rows, total, cnp.PyArray_BYTES(zeros)
    launch(cut_stored_block, &job, plan(len(zeros), 100 + 20.0 * len(values) / len(zeros)))
