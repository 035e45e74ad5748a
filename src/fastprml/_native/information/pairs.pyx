"""The mutual information of many pairs of columns.

A column is a row of byte codes. Its `levels` come first, and the code after them marks a gap; its
symbols are the levels, and the gap if it has any. A column with few symbols also has a bit plane
for each symbol but the last, so that a cell of a table is the number of bits that two planes share.
"""

from libc.string cimport memcpy, memset

from fastprml._native.run.pool cimport Block, Plan, launch, limited, plan, scratch
from fastprml._native.simd.vector cimport LANES, splat_word, word, words

include "../tiles/runs.pxi"
include "tally.pxi"
include "dependence.pxi"
include "chance.pxi"
include "significance.pxi"
include "gain.pxi"
include "table_gains.pxi"
include "flags.pxi"
include "shuffling.pxi"

cdef extern from "simd/glue.hpp" nogil:
    cdef cppclass byte_mask "xsimd::batch_bool<uint8_t>":
        uint64_t bits "mask"()

    cdef cppclass byte_vec "xsimd::batch<uint8_t>":
        byte_mask operator==(uint8_t)

    byte_vec load_bytes "xsimd::batch<uint8_t>::load_unaligned"(const uint8_t*)
    words load_words "xsimd::batch<glue::word>::load_unaligned"(const word*)
    words xor "xsimd::bitwise_xor"(words, words)
    word word_sum "xsimd::reduce_add"(words)

cdef enum:
    CHUNK = 512
    PLANE_RUN = 1024  # words of every plane that are compared while they are in the cache
    SMALL_TABLE = 1024

include "encoding.pxi"


cdef inline word* aligned(cnp.ndarray planes) noexcept:
    # Planes start at the first cache line, so that no load spans two. The array has a row to spare.
    return <word*> ((<size_t> cnp.PyArray_DATA(planes) + 63) & ~(<size_t> 63))


cdef struct Columns:
    const uint8_t* codes
    Py_ssize_t pitch
    Py_ssize_t rows
    bint two_bytes
    const int64_t* levels
    const int64_t* symbols
    const int64_t* orders
    const int64_t* starts
    const word* planes
    Py_ssize_t length
    const int64_t* plane_sizes


cdef Columns unpack(columns):
    cdef cnp.ndarray codes, levels, symbols, orders, starts, planes, sizes
    codes, levels, symbols, orders, starts, planes, sizes = columns
    return Columns(
        <uint8_t*> cnp.PyArray_DATA(codes), cnp.PyArray_STRIDE(codes, 0), cnp.PyArray_DIM(codes, 1),
        cnp.PyArray_ITEMSIZE(codes) == 2, <int64_t*> cnp.PyArray_DATA(levels),
        <int64_t*> cnp.PyArray_DATA(symbols), <int64_t*> cnp.PyArray_DATA(orders),
        <int64_t*> cnp.PyArray_DATA(starts), aligned(planes), cnp.PyArray_DIM(planes, 1),
        <int64_t*> cnp.PyArray_DATA(sizes),
    )


cdef bint planes_block(const void* address, Block* block) noexcept nogil:
    cdef const Columns* job = <const Columns*> address
    cdef Py_ssize_t i, j, plane, rows = job.rows, length = job.length
    cdef int64_t* sizes = <int64_t*> job.plane_sizes
    cdef const uint8_t* column
    cdef uint8_t* target
    cdef uint8_t symbol
    cdef uint64_t bits
    for j in range(block.start, block.stop):
        column = job.codes + j * job.pitch
        for plane in range(job.starts[j], job.starts[j + 1]):
            target, symbol = <uint8_t*> (job.planes + plane * length), plane - job.starts[j]
            memset(target + (length - 8) * 8, 0, 64)
            for i in range(rows // (8 * LANES)):
                bits = (load_bytes(column + i * 8 * LANES) == symbol).bits()
                memcpy(target + i * LANES, &bits, LANES)
            for i in range(rows - rows % (8 * LANES), rows):
                target[i >> 3] |= (column[i] == symbol) << (i & 7)
            sizes[plane] = 0
            for i in range(0, length, 1024):
                sizes[plane] += shared_bits(
                    <word*> target + i, <word*> target + i, min(length - i, <Py_ssize_t> PLANE_RUN)
                )
    return True


def fill_planes(columns):
    """Rows starts[j] to starts[j + 1] of `planes` get the planes of codes[j].

    A plane is a whole number of 512 bits. `sizes` gets the number of bits in each.
    """
    cdef Columns job = unpack(columns)
    cdef Py_ssize_t count = len(columns.codes)
    launch(planes_block, &job, plan(count, 0.02 * job.rows * job.starts[count] / count))


cdef inline words carry_save(words* ones, words a, words b) noexcept nogil:
    # Adds three one-bit numbers in each position: `ones` keeps the sum, and the carry is returned.
    cdef words before = ones[0]
    ones[0] = xor(xor(before, a), b)
    return xor(before, xor(before, a) & xor(before, b))


cdef inline words bits_in_words(words x) noexcept nogil:
    # The count of each word, spread over its four 16-bit fields.
    x = x - ((x >> 1) & splat_word(0x5555555555555555ULL))
    x = (x & splat_word(0x3333333333333333ULL)) + ((x >> 2) & splat_word(0x3333333333333333ULL))
    x = (x + (x >> 4)) & splat_word(0x0F0F0F0F0F0F0F0FULL)
    return (x + (x >> 8)) & splat_word(0x00FF00FF00FF00FFULL)


cdef inline words both(const word* a, const word* b, Py_ssize_t at) noexcept nogil:
    return load_words(a + at * LANES) & load_words(b + at * LANES)


cdef inline words fours_of(const word* a, const word* b, Py_ssize_t at, words* sums) noexcept nogil:
    cdef words first = carry_save(sums, both(a, b, at), both(a, b, at + 1))
    return carry_save(sums + 1, first, carry_save(sums, both(a, b, at + 2), both(a, b, at + 3)))


cdef int64_t shared_bits(const word* a, const word* b, Py_ssize_t length) noexcept nogil:
    # Harley and Seal's count: adders reduce eight vectors to one before any bits are counted.
    # `length` is a multiple of LANES and at most PLANE_RUN, so no 16-bit field overflows.
    cdef words sums[3]  # bits that count for 1, 2 and 4
    cdef words fours, total = splat_word(0)
    cdef Py_ssize_t i, vectors = length // LANES
    if vectors >= 8:
        sums[0] = sums[1] = sums[2] = total
        for i in range(0, vectors - 7, 8):
            fours = fours_of(a, b, i, sums)
            total = total + bits_in_words(carry_save(sums + 2, fours, fours_of(a, b, i + 4, sums)))
        for i in range(3):
            total = (total << 1) + bits_in_words(sums[2 - i])
    for i in range(vectors & ~7, vectors):
        total = total + bits_in_words(both(a, b, i))
    cdef word fields = word_sum(total)
    fields = (fields & 0x0000FFFF0000FFFFULL) + (fields >> 16 & 0x0000FFFF0000FFFFULL)
    return (fields & 0xFFFFFFFFULL) + (fields >> 32)


cdef struct Column:
    const void* codes
    bint two_bytes
    Py_ssize_t symbols
    const word* planes  # NULL if it has none
    const int64_t* plane_sizes


cdef void count_by_planes(
    Column x, Column y, Py_ssize_t rows, Py_ssize_t length, double* table
) noexcept nogil:
    # table[symbol of y, symbol of x]. The last row and column are what the others leave over.
    cdef Py_ssize_t i, j, first, width = x.symbols
    cdef double* last_row = table + (y.symbols - 1) * width
    cdef double left
    memset(table, 0, y.symbols * width * sizeof(double))
    for first in range(0, length, 1024):
        for i in range(y.symbols - 1):
            for j in range(width - 1):
                table[i * width + j] += shared_bits(
                    y.planes + i * length + first, x.planes + j * length + first,
                    min(length - first, <Py_ssize_t> PLANE_RUN),
                )
    last_row[width - 1] = rows
    for j in range(width - 1):
        last_row[j] = x.plane_sizes[j]
        last_row[width - 1] -= x.plane_sizes[j]
    for i in range(y.symbols - 1):
        left = y.plane_sizes[i]
        for j in range(width - 1):
            left -= table[i * width + j]
            last_row[j] -= table[i * width + j]
        table[i * width + width - 1] = left
        last_row[width - 1] -= left


cdef void count_by_rows(
    Column x, Column y, Py_ssize_t rows, const double* weights, counter* copies, double* table
) noexcept nogil:
    cdef uint32_t cells[CHUNK]
    cdef uint32_t width = x.symbols
    cdef Py_ssize_t i, first, count, size = x.symbols * y.symbols
    cdef Py_ssize_t apart = size if size <= SMALL_TABLE and rows > 8 * size else 0
    cdef const uint8_t* across = <const uint8_t*> x.codes
    memset(table, 0, size * sizeof(double))
    for first in range(0, rows, 512):
        count = min(rows - first, <Py_ssize_t> CHUNK)
        if first % (1 << 20) == 0:  # starting afresh bounds both a counter and its rounding
            memset(copies, 0, (size + (COPIES - 1) * apart) * sizeof(counter))
        if y.two_bytes:
            for i in range(count):
                cells[i] = (<const uint16_t*> y.codes)[first + i] * width + across[first + i]
        else:
            for i in range(count):
                cells[i] = (<const uint8_t*> y.codes)[first + i] * width + across[first + i]
        tally(cells, weights, count, copies, apart)
        if counter is double:
            weights += count
        if (first + count) % (1 << 20) == 0 or first + count == rows:
            merge_copies(copies, apart)
            for i in range(size):
                table[i] += copies[i]


cdef inline Column column_of(const Columns* columns, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t start = columns.starts[j]
    cdef Column column
    column.codes, column.two_bytes = columns.codes + j * columns.pitch, columns.two_bytes
    column.symbols = columns.symbols[j]
    column.planes = NULL
    if columns.starts[j + 1] > start:
        column.planes = columns.planes + start * columns.length
        column.plane_sizes = columns.plane_sizes + start
    return column


cdef inline Side side_of(const Columns* columns, Py_ssize_t j, Py_ssize_t layers) noexcept nogil:
    return Side(columns.levels[j] // layers, columns.orders[2 * j], columns.orders[2 * j + 1])


cdef struct Tallies:  # of the stored entries of sparse columns
    # Row starts[i] + s has the i-th column's symbol s against each symbol of the partner.
    const int64_t* counts
    const double* masses
    const int64_t* starts
    const uint8_t* zeros  # the symbol of 0, whose row is not read
    const int64_t* total_counts  # of the partner
    const double* total_masses


cdef void complete_table(
    const counter* stored, const counter* totals, Py_ssize_t zero, Column x, Column y, double* table
) noexcept nogil:
    # table[symbol of y, symbol of x]. The zeros are what the stored entries leave over.
    cdef Py_ssize_t i, j
    cdef counter left
    for i in range(y.symbols):
        left = totals[i]
        for j in range(x.symbols):
            if j != zero:
                table[i * x.symbols + j] = stored[j * y.symbols + i]
                left -= stored[j * y.symbols + i]
        table[i * x.symbols + zero] = left


cdef void count_by_tallies(
    const Tallies* tallies, Py_ssize_t item, Column x, Column y, double* table, double* weighted
) noexcept nogil:
    cdef Py_ssize_t i, cell, start = tallies.starts[item] * y.symbols, zero = tallies.zeros[item]
    complete_table(tallies.counts + start, tallies.total_counts, zero, x, y, table)
    if tallies.masses:
        complete_table(tallies.masses + start, tallies.total_masses, zero, x, y, weighted)
        for i in range(y.symbols):  # the subtraction leaves rounding errors
            cell = i * x.symbols + zero
            weighted[cell] = (
                max(weighted[cell], 1e-17 * tallies.total_masses[i]) * (table[cell] > 0)
            )


cdef struct Pairing:
    Tallies tallies
    Columns xs, ys
    const int64_t* chosen  # of `xs`, to go with the first of `ys`. NULL pairs all with all.
    Py_ssize_t count, layers
    Py_ssize_t most_x, most_y  # symbols
    const double* weights
    double dispersion
    bint by_chance, miller_madow
    double* results
    double* deviations
    bint tested  # whether the results are p-values
    bint of_flags  # whether `flag_gain` applies to the columns that are flags


cdef bint score_as_flag(
    const Pairing* job, Py_ssize_t item, Flags* flags, Workspace* work
) noexcept nogil:
    # False if the column's stored entries have more than one symbol. A rare word's have not.
    cdef const Tallies* tallies = &job.tallies
    cdef const int64_t* flagged = NULL
    cdef const int64_t* counts
    cdef Py_ssize_t symbol, i, rows = job.xs.rows
    cdef int64_t some
    cdef Gain found = Gain(0, 0, False)
    for symbol in range(job.xs.symbols[job.chosen[item]]):
        if symbol != tallies.zeros[item]:
            counts, some = tallies.counts + (tallies.starts[item] + symbol) * job.most_y, 0
            for i in range(job.most_y):
                some |= counts[i]
            if some and flagged:
                return False
            flagged = counts if some else flagged
    job.results[item] = 1
    if flagged:
        found = flag_gain(
            flags, flagged, work, job.results + item if job.tested else <double*> NULL
        )
    if not job.tested:
        job.results[item] = max(found.value, 0.0) / rows
    if job.deviations:
        job.deviations[item] = (found.value - found.assured) / 2 / rows
    return True


cdef bint pairs_block(const void* address, Block* block) noexcept nogil:
    cdef const Pairing* job = <const Pairing*> address
    cdef Py_ssize_t size = (job.most_x + 1) * (job.most_y + 1), rows = job.xs.rows
    cdef Py_ssize_t cells = min(size, rows + 1) if job.by_chance else 0
    cdef Py_ssize_t counting = size + max(size, COPIES * min(size, <Py_ssize_t> SMALL_TABLE))
    cdef double* table = <double*> scratch(
        block,
        sizeof(double) * (
            counting + size + 4 * cells + workspace_size(cells, job.most_x + job.most_y)
        )
    )
    cdef double* spare = table + size
    cdef double* weighted = table + counting if job.weights else table
    cdef Joint listed
    listed.sides[0], listed.sides[1] = Side(job.most_y, 0, False), Side(job.most_x, 0, False)
    cdef Workspace work = workspace_in(
        lay_out_cells(&listed.cells, table + counting + size, cells, job.weights != NULL), cells,
        listed.sides, job.dispersion,
    )
    cdef Py_ssize_t item, j, k, levels, own, partner = 0
    cdef Column x, y
    cdef double nats
    cdef Choice found
    cdef Flags* flags = NULL
    if job.tallies.counts:
        work.memos = <Memo*> scratch(block, sizeof(Memo) << MEMO_BITS)
        memset(work.memos, 0, sizeof(Memo) << MEMO_BITS)
    if job.of_flags:
        flags = <Flags*> scratch(block, sizeof(Flags))
        prepare_flags(flags, side_of(&job.ys, 0, 1), job.tallies.total_counts, rows, &listed, &work)
    for item in range(block.start, block.stop):
        if flags and score_as_flag(job, item, flags, &work):
            continue
        if job.chosen:
            own = job.chosen[item]
        else:  # the triangle, folded into a rectangle
            partner, own = item // (job.count + 1), item % (job.count + 1) - 1
            if own < partner and 2 * partner + 1 == job.count:
                continue
            if own < partner:
                partner, own = job.count - 1 - partner, job.count - 2 - own
        x, y, levels = column_of(&job.xs, own), column_of(&job.ys, partner), job.xs.levels[own]
        if job.weights and not job.tallies.counts:
            count_by_rows(x, y, rows, job.weights, spare, weighted)
        if job.tallies.counts:
            count_by_tallies(&job.tallies, item, x, y, table, weighted)
        elif job.weights and not job.by_chance:
            pass
        elif (
            x.planes and y.planes and (x.symbols - 1) * (y.symbols - 1) * plane_cost(&job.xs) < rows
        ):
            count_by_planes(x, y, rows, job.xs.length, table)
        else:
            count_by_rows(x, y, rows, NULL, <uint32_t*> spare, table)
        if job.by_chance:  # over all the rows, so it is multiplied by the share that it used
            listed.sides[0] = side_of(&job.ys, partner, job.layers)
            listed.sides[1] = side_of(&job.xs, own, 1)
            list_cells(table, weighted, job.layers, x.symbols, &listed)
            found = best_gain(&listed, &work, NULL, NULL)
            nats = p_value_of(found, &work) if job.tested else max(found.gain.value, 0.0) / rows
            if job.deviations:
                job.deviations[item] = (found.gain.value - found.gain.assured) / 2 / rows
        else:
            for j in range(1, job.ys.levels[partner] if levels < x.symbols else 0):
                for k in range(levels):
                    weighted[j * levels + k] = weighted[j * x.symbols + k]
            nats = table_information(
                weighted, job.layers, job.ys.levels[partner] // job.layers, levels,
                job.miller_madow, spare
            )
            nats = nats if nats == nats else 0
        if job.chosen:
            job.results[item] = nats
        else:
            job.results[partner * job.count + own] = job.results[own * job.count + partner] = nats
    return True


cdef inline Py_ssize_t plane_cost(const Columns* columns) noexcept nogil:
    # Of one cell, in units of the time to tally one row.
    return 12 + columns.length // LANES * (1 if LANES >= 8 else 2)


def information(
    columns, cnp.ndarray chosen, partner, Py_ssize_t layers, cnp.ndarray weights, double dispersion,
    str correction, cnp.ndarray out, cnp.ndarray deviations, tallies=None,
):
    """out[i] = I[columns[chosen[i]]; y | z], leaving out the rows where one has a gap.

    The `partner` is z levels(y) + y, where z has `layers` levels; its codes may be uint16. With no
    `chosen`, it is the columns again, and `out` gets all pairs. The result is 0 where no row is
    left. For "chance", the weights have a mean of 1. "p-value" gives that of the "chance" score.
    With `tallies`, the columns' codes are not read.
    """
    cdef Pairing job
    cdef Py_ssize_t i
    job.xs = unpack(columns)
    job.ys = unpack(partner)
    job.count = cnp.PyArray_DIM(out, 0)
    job.layers = layers
    job.chosen, job.weights = <const int64_t*> doubles_or_null(chosen), doubles_or_null(weights)
    job.by_chance, job.miller_madow = correction == "chance", correction == "miller-madow"
    job.tested = correction == "p-value"
    job.by_chance |= job.tested
    job.dispersion = dispersion
    job.results = doubles_or_null(out)
    job.deviations = doubles_or_null(deviations)
    job.tallies.counts = NULL
    if tallies is not None:
        job.tallies = Tallies(
            <int64_t*> doubles_or_null(tallies.counts), doubles_or_null(tallies.masses),
            <int64_t*> doubles_or_null(tallies.starts), <uint8_t*> doubles_or_null(tallies.zeros),
            <int64_t*> doubles_or_null(tallies.total_counts), doubles_or_null(tallies.total_masses),
        )
    job.most_x = 1
    for i in range(job.count):
        job.most_x = max(job.most_x, job.xs.symbols[job.chosen[i] if job.chosen else i])
    job.most_y = job.ys.symbols[0] if job.chosen else job.most_x
    job.of_flags = (
        tallies is not None and job.by_chance and not job.weights and layers == 1
        and job.most_y == job.ys.levels[0] <= MOST_ORDERED and job.xs.levels == job.xs.symbols
    )
    cdef double cells = job.most_x * job.most_y, counting = job.xs.rows * (tallies is None)
    if job.ys.starts[1] and not job.weights:
        counting = min(counting, cells * plane_cost(&job.xs))
    cdef Py_ssize_t items = job.count if job.chosen else (job.count + 1) // 2 * (job.count + 1)
    cdef Plan blocks = plan(items, 0.4 * (counting + (16 if job.by_chance else 2) * cells + 256))
    if tallies is not None:  # each block starts with no memo
        blocks = limited(blocks, min(items // 16 + 1, <Py_ssize_t> (2**22 / cells) + 1), items, 1)
    launch(pairs_block, &job, blocks)
