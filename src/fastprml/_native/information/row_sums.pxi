# Reading rows of counts, and the innermost loops over their totals and terms.
#
# Needs: tiles/runs.pxi

from fastprml._native.information.terms cimport (
    CROSS_ENTROPY, ENTROPY, JS, KL, PSI, Measure, Sums, add_term, no_sums,
)
from fastprml._native.run.pool cimport Block
from fastprml._native.simd.vector cimport (
    LANES, NOT_A_NUMBER, lane_sum, load, load_first, minimum, prefetch, real, select, splat, vec,
)

cdef enum:
    CHUNK = 2048  # elements of each input that are converted at a time
    TILE_ROWS = 128  # rows that go across the lanes together
    SHORT_ROW = 48
    SHORT_PACKED_ROW = 128  # where each row follows the last, so that tiles are quick to turn

cdef extern from *:
    enum:  # Cython drops an array whose length it cannot work out, unless that is a name
        TILE_VECTORS "(128 / glue::vec::size)"
        # The most terms that a lane adds up before it hands their sum on.
        LANE_RUN "(sizeof(REAL) == 4 ? 128 : 1024)"

cdef struct Measuring:
    Measure measure
    Run p  # along the bins
    Run q
    Py_ssize_t bins
    real pseudocount
    # Bytes from a count to one that is needed soon, to be fetched while this one is computed.
    # For a batch, that is the stride between its rows.
    Py_ssize_t p_ahead
    Py_ssize_t q_ahead


cdef Measuring new_measuring(
    int measure, cnp.ndarray p, cnp.ndarray q, double pseudocount
) noexcept:
    cdef Measuring job
    job.measure, job.p, job.q = <Measure> measure, last_axis(p), last_axis(q)
    job.bins, job.pseudocount = cnp.PyArray_DIM(p, cnp.PyArray_NDIM(p) - 1), pseudocount
    job.p_ahead = job.q_ahead = 0
    return job


cdef inline Measuring segment_of(const Measuring* whole, const Block* block) noexcept nogil:
    cdef Measuring job = whole[0]
    job.p.start += block.start * job.p.stride
    job.q.start += block.start * job.q.stride
    job.bins = block.stop - block.start
    return job


cdef inline void add_pseudocount(
    const real* counts, Py_ssize_t count, real pseudocount, real* target
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):  # a negative count stays negative, to be refused
        target[i] = counts[i] + (0 if counts[i] < 0 else pseudocount)


cdef inline const real* read_counts(
    Run run, Py_ssize_t first, Py_ssize_t count, real pseudocount, real* buffer
) noexcept nogil:
    cdef const real* counts = read_run(run, first, count, buffer)
    if not pseudocount:
        return counts
    add_pseudocount(counts, count, pseudocount, buffer)
    return buffer


cdef bint is_empty(Run run, Py_ssize_t bins) noexcept nogil:
    cdef real count
    cdef Py_ssize_t i
    for i in range(bins):
        copy_run(run, i, 1, &count)
        if count:
            return False
    return True


cdef inline bint hides_empty_row(
    const Measuring* job, Py_ssize_t p_offset, Py_ssize_t q_offset
) noexcept nogil:
    # A pseudocount would pass off a row with no counts as a uniform distribution.
    return job.pseudocount != 0 and (
        is_empty(moved(job.p, p_offset, job.p.stride), job.bins)
        or is_empty(moved(job.q, q_offset, job.q.stride), job.bins)
    )


cdef inline vec checked_total(const real* at, Py_ssize_t count, Py_ssize_t step) noexcept nogil:
    # The sum of `count` vectors that are `step` apart; NaN in a lane that holds a negative count.
    cdef vec totals[4]
    cdef vec lowest[4]
    cdef Py_ssize_t i, j
    for j in range(4):
        totals[j] = lowest[j] = splat(0)
    for i in range(0, count - 3, 4):
        for j in range(4):
            totals[j] = totals[j] + load(at + (i + j) * step)
            lowest[j] = minimum(lowest[j], load(at + (i + j) * step))
    for i in range(count & ~3, count):
        totals[0] = totals[0] + load(at + i * step)
        lowest[0] = minimum(lowest[0], load(at + i * step))
    return select(
        minimum(minimum(lowest[0], lowest[1]), minimum(lowest[2], lowest[3])) < 0.0,
        splat(NOT_A_NUMBER),
        (totals[0] + totals[1]) + (totals[2] + totals[3]),
    )


cdef real chunk_total(const real* at, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t left = count % LANES
    cdef vec tail = load_first(at + count - left, left, splat(0))
    tail = select(tail < 0.0, splat(NOT_A_NUMBER), tail)
    return lane_sum(checked_total(at, count // LANES, LANES) + tail)


cdef struct Strip:
    # `count` vectors of p and of q that are `step` apart, and then `tail` elements.
    const real* p
    const real* q
    Py_ssize_t count
    Py_ssize_t step
    Py_ssize_t tail
    # Addresses to prefetch, and the bytes to move on for each vector. They may be past the end of
    # an array, and are never read.
    size_t p_hint
    size_t q_hint
    Py_ssize_t p_hint_step
    Py_ssize_t q_hint_step

cdef struct Totals:
    vec p
    vec q
    vec lowest


cdef inline void add_counts(
    Measure measure, bint guessed, vec p, vec q, vec scale_p, vec scale_q, Sums* sums, Totals* seen
) noexcept nogil:
    if measure == ENTROPY:
        q = p
    add_term(measure, not guessed, p, q, scale_p, scale_q, sums)
    if guessed:
        seen.p, seen.q = seen.p + p, seen.q + q
        seen.lowest = minimum(seen.lowest, p if measure == ENTROPY else minimum(p, q))


cdef inline Sums strip_sums(
    Measure measure, bint guessed, Strip strip, vec scale_p, vec scale_q, Totals* totals
) noexcept nogil:
    cdef Sums sums = no_sums()
    cdef Totals seen
    cdef vec p, q, zero = splat(0), value = zero, total_p = zero, total_q = zero
    cdef Py_ssize_t i, first
    seen.p = seen.q = seen.lowest = zero
    for first in range(0, strip.count, 16):
        for i in range(first, min(first + 16, strip.count)):
            prefetch(<const void*> (strip.p_hint + i * strip.p_hint_step))
            p = q = load(strip.p + i * strip.step)
            if measure != ENTROPY:
                prefetch(<const void*> (strip.q_hint + i * strip.q_hint_step))
                q = load(strip.q + i * strip.step)
            add_counts(measure, guessed, p, q, scale_p, scale_q, &sums, &seen)
        # Short runs keep the rounding of equal terms, which is all one way, small.
        value, total_p, total_q = value + sums.value, total_p + seen.p, total_q + seen.q
        sums.value = seen.p = seen.q = zero
    if strip.tail:
        p = load_first(strip.p + strip.count * strip.step, strip.tail, zero)
        q = load_first(strip.q + strip.count * strip.step, strip.tail, zero)
        add_counts(measure, guessed, p, q, scale_p, scale_q, &sums, &seen)
    sums.value = sums.value + value
    if guessed:
        totals.p = select(seen.lowest < 0.0, splat(NOT_A_NUMBER), total_p + seen.p)
        totals.q = totals.p if measure == ENTROPY else total_q + seen.q
    return sums


cdef void sum_strip(
    Measure measure, const Strip* strip, vec scale_p, vec scale_q, Sums* sums, Totals* totals
) noexcept nogil:
    # With `totals`, the scales are only guesses, and the true totals come from the same loop.
    if totals and measure == ENTROPY:
        sums[0] = strip_sums(ENTROPY, True, strip[0], scale_p, scale_q, totals)
    elif totals and measure == CROSS_ENTROPY:
        sums[0] = strip_sums(CROSS_ENTROPY, True, strip[0], scale_p, scale_q, totals)
    elif totals:
        sums[0] = strip_sums(KL, True, strip[0], scale_p, scale_q, totals)
    elif measure == ENTROPY:
        sums[0] = strip_sums(ENTROPY, False, strip[0], scale_p, scale_q, NULL)
    elif measure == CROSS_ENTROPY:
        sums[0] = strip_sums(CROSS_ENTROPY, False, strip[0], scale_p, scale_q, NULL)
    elif measure == KL:
        sums[0] = strip_sums(KL, False, strip[0], scale_p, scale_q, NULL)
    elif measure == JS:
        sums[0] = strip_sums(JS, False, strip[0], scale_p, scale_q, NULL)
    else:
        sums[0] = strip_sums(PSI, False, strip[0], scale_p, scale_q, NULL)
