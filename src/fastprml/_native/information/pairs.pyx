"""The mutual information of many pairs of columns.

A column is a row of byte codes. Its `levels` come first, and the code after them marks a gap; its
symbols are the levels, and the gap if it has any. A column with few symbols also has a bit plane
for each symbol but the last, so that a cell of a table is the number of bits that two planes share.
"""

from libc.string cimport memcpy, memset

from fastprml._native.simd.vector cimport (
    LANES, all_lanes, floor, is_nan, load, mask, select, splat, splat_word, vec, word, words,
)

include "../run/nogil.pxi"
include "../tiles/runs.pxi"
include "tally.pxi"
include "dependence.pxi"
include "chance.pxi"
include "gain.pxi"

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
    GAP = 255  # before `close_up`
    PLANE_RUN = 1024  # words of every plane that are compared while they are in the cache
    SMALL_TABLE = 1024


cdef inline bint encode_run(
    Run run, Py_ssize_t first, Py_ssize_t count, double origin, uint8_t* codes
) noexcept nogil:
    cdef double buffer[CHUNK]
    cdef int32_t whole[CHUNK]
    cdef const int64_t* integers
    cdef const double* floats = buffer
    cdef uint64_t code, strays = 0, lowest = <uint64_t> <int64_t> origin
    cdef Py_ssize_t i, padded = (count + LANES - 1) // LANES * LANES
    cdef vec x, shifted
    cdef mask fits, fine = splat(0) == 0.0
    if run.kind == b"i" or run.kind != b"f" and run.size < 8:
        integers = read_run(run, first, count, <int64_t*> buffer)
        for i in range(count):
            code = <uint64_t> integers[i] - lowest
            strays |= code | (code + 1)
            codes[i] = <uint8_t> code
        return strays <= GAP
    if padded == count:
        floats = read_run(run, first, count, &buffer[0])
    else:
        copy_run(run, first, count, &buffer[0])
        for i in range(count, padded):
            buffer[i] = origin
    for i in range(padded // LANES):
        x = load(floats + i * LANES)
        shifted = x - origin
        fits = (floor(x) == x) & (shifted >= 0.0) & (shifted < <double> GAP)
        fine = fine & (fits | is_nan(x))
        store_integers(whole + i * LANES, select(fits, shifted, splat(GAP)))
    for i in range(count):
        codes[i] = <uint8_t> whole[i]
    return all_lanes(fine)


cdef double origin_of(Run column, Py_ssize_t rows) noexcept nogil:
    # The whole number that puts the column's first value in the middle of the codes.
    cdef double value = 0
    cdef Py_ssize_t i
    for i in range(rows):
        copy_run(column, i, 1, &value)
        if value == value:
            break
    return <int64_t> value - GAP // 2 if abs(value) < 2.0**52 else 0


def encode(cnp.ndarray values, cnp.ndarray first_rows, cnp.ndarray codes, cnp.ndarray narrow):
    """codes[j, i] = values[i, j] less an origin, or 255 for NaN, for each j that is `narrow`.

    Clears narrow[j] unless that is a whole number from 0 to 254 for each i. The origin depends
    on first_rows[:, j] alone, so that blocks of rows agree on it.
    """
    cdef Py_ssize_t rows = cnp.PyArray_DIM(values, 0), columns = cnp.PyArray_DIM(values, 1)
    cdef Py_ssize_t i, j, first, count, pitch = cnp.PyArray_STRIDE(codes, 0)
    cdef Py_ssize_t row_stride = cnp.PyArray_STRIDE(values, 0)
    cdef Run run = last_axis(values)
    cdef Run top = last_axis(first_rows)
    cdef cnp.npy_intp space = columns
    cdef cnp.ndarray origins = cnp.PyArray_EMPTY(1, &space, cnp.NPY_DOUBLE, 0)
    cdef double* lowest = <double*> cnp.PyArray_DATA(origins)
    cdef uint8_t* target = <uint8_t*> cnp.PyArray_DATA(codes)
    cdef uint8_t* fits = <uint8_t*> cnp.PyArray_DATA(narrow)
    cdef bint by_rows = abs(run.stride) < abs(row_stride)
    cdef Py_ssize_t height = 128 if by_rows else CHUNK, tiles = (rows + height - 1) // height
    cdef Py_ssize_t outer, inner, share = height * run.stride if by_rows else run.stride
    cdef size_t hint
    with nogil:
        for j in range(columns):
            lowest[j] = origin_of(
                moved(top, j * top.stride, cnp.PyArray_STRIDE(first_rows, 0)),
                cnp.PyArray_DIM(first_rows, 0),
            )
        for outer in range(tiles if by_rows else columns):
            for inner in range(columns if by_rows else tiles):
                j = inner if by_rows else outer
                if not fits[j]:
                    continue
                first = (outer if by_rows else inner) * height
                count = min(height, rows - first)
                # Each column fetches its share of the next tile.
                hint = <size_t> run.start + (first + height) * row_stride + j * share
                for i in range(0, height * run.size, 64):
                    prefetch(<const void*> (hint + i))
                if not encode_run(
                    moved(run, j * run.stride, row_stride), first, count, lowest[j],
                    target + j * pitch + first,
                ):
                    fits[j] = False


def close_up(
    cnp.ndarray codes, int few, bint allow_gaps, cnp.ndarray narrow, cnp.ndarray levels,
    cnp.ndarray symbols,
):
    """Shift each narrow row of what `encode` wrote to start at 0, and fill in its two sizes.

    Clears `narrow` for a row that has more than `few` levels, or a gap that is not allowed.
    """
    cdef Py_ssize_t i, j, rows = cnp.PyArray_DIM(codes, 1)
    cdef uint8_t* fits = <uint8_t*> cnp.PyArray_DATA(narrow)
    cdef int64_t* level_counts = <int64_t*> cnp.PyArray_DATA(levels)
    cdef int64_t* symbol_counts = <int64_t*> cnp.PyArray_DATA(symbols)
    cdef uint8_t* column
    cdef uint8_t low, past, top, span
    with nogil:
        for j in range(cnp.PyArray_DIM(codes, 0)):
            if not fits[j]:
                continue
            column = <uint8_t*> cnp.PyArray_DATA(codes) + j * cnp.PyArray_STRIDE(codes, 0)
            low, past, top = GAP, 0, 0
            for i in range(rows):  # adding 1 wraps a gap round to 0
                low, top = min(low, column[i]), max(top, column[i])
                past = max(past, <uint8_t> (column[i] + 1))
            span = past - low if past else 0
            fits[j] = span <= few and (allow_gaps or top != GAP)
            for i in range(rows if fits[j] and (low or top == GAP) else 0):
                column[i] = min(<uint8_t> (column[i] - low), span)
            level_counts[j], symbol_counts[j] = span, span + (top == GAP)


cdef inline word* aligned(cnp.ndarray planes) noexcept:
    # Planes start at the first cache line, so that no load spans two. The array has a row to spare.
    return <word*> ((<size_t> cnp.PyArray_DATA(planes) + 63) & ~(<size_t> 63))


def fill_planes(cnp.ndarray codes, cnp.ndarray starts, cnp.ndarray planes, cnp.ndarray sizes):
    """Rows starts[j] to starts[j + 1] of `planes` get the planes of codes[j].

    A plane is a whole number of 512 bits. `sizes` gets the number of bits in each.
    """
    cdef Py_ssize_t i, j, plane, rows = cnp.PyArray_DIM(codes, 1)
    cdef Py_ssize_t length = cnp.PyArray_DIM(planes, 1)
    cdef const int64_t* bounds = <const int64_t*> cnp.PyArray_DATA(starts)
    cdef const uint8_t* column
    cdef uint8_t* target
    cdef word* first_plane = aligned(planes)
    cdef uint8_t symbol
    cdef uint64_t bits
    with nogil:
        for j in range(cnp.PyArray_DIM(codes, 0)):
            column = <uint8_t*> cnp.PyArray_DATA(codes) + j * cnp.PyArray_STRIDE(codes, 0)
            for plane in range(bounds[j], bounds[j + 1]):
                target = <uint8_t*> (first_plane + plane * length)
                symbol = plane - bounds[j]
                memset(target + (length - 8) * 8, 0, 64)
                for i in range(rows // (8 * LANES)):
                    bits = (load_bytes(column + i * 8 * LANES) == symbol).bits()
                    memcpy(target + i * LANES, &bits, LANES)
                for i in range(rows - rows % (8 * LANES), rows):
                    target[i >> 3] |= (column[i] == symbol) << (i & 7)
                (<int64_t*> cnp.PyArray_DATA(sizes))[plane] = 0
                for i in range(0, length, 1024):
                    (<int64_t*> cnp.PyArray_DATA(sizes))[plane] += shared_bits(
                        <word*> target + i, <word*> target + i,
                        min(length - i, <Py_ssize_t> PLANE_RUN),
                    )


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


cdef inline words both(const word* a, const word* b, Py_ssize_t vector) noexcept nogil:
    return load_words(a + vector * LANES) & load_words(b + vector * LANES)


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


cdef Columns unpack(tuple columns):
    cdef cnp.ndarray codes, levels, symbols, orders, starts, planes, sizes
    codes, levels, symbols, orders, starts, planes, sizes = columns
    return Columns(
        <uint8_t*> cnp.PyArray_DATA(codes), cnp.PyArray_STRIDE(codes, 0), cnp.PyArray_DIM(codes, 1),
        cnp.PyArray_ITEMSIZE(codes) == 2, <int64_t*> cnp.PyArray_DATA(levels),
        <int64_t*> cnp.PyArray_DATA(symbols), <int64_t*> cnp.PyArray_DATA(orders),
        <int64_t*> cnp.PyArray_DATA(starts), aligned(planes), cnp.PyArray_DIM(planes, 1),
        <int64_t*> cnp.PyArray_DATA(sizes),
    )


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


cdef void list_cells(
    const double* counts, const double* masses, Py_ssize_t layers, Py_ssize_t pitch, Joint* table
) noexcept nogil:
    # From dense tables whose rows are `pitch` apart.
    cdef Cells* cells = &table.cells
    cdef Py_ssize_t layer, i, j, size = 0
    for layer in range(layers):
        for i in range(table.sides[0].levels):
            for j in range(table.sides[1].levels):
                cells.layer[size], cells.level[0][size], cells.level[1][size] = layer, i, j
                cells.count[size], cells.mass[size] = counts[j], masses[j]
                size += counts[j] > 0
            counts += pitch
            masses += pitch
    cells.size = size


def information(
    tuple columns, cnp.ndarray chosen, tuple partners, Py_ssize_t partner, Py_ssize_t layers,
    cnp.ndarray weights, double dispersion, str correction, cnp.ndarray out,
    cnp.ndarray deviations,
):
    """out[i] = I[columns[chosen[i]]; y | z], leaving out the rows where one has a gap.

    partners[partner] is z levels(y) + y, where z has `layers` levels; its codes may be uint16.
    Both sets are (codes, levels, symbols, orders, starts, planes, sizes), with int64 for the
    numbers. The result is 0 where no row is left. For "chance", the weights have a mean of 1.
    """
    cdef Columns xs = unpack(columns), ys = unpack(partners)
    cdef Column x, y = column_of(&ys, partner)
    cdef const int64_t* indices = <const int64_t*> cnp.PyArray_DATA(chosen)
    cdef const double* masses = doubles_or_null(weights)
    cdef double* results = <double*> cnp.PyArray_DATA(out)
    cdef double* spreads = doubles_or_null(deviations)
    cdef bint by_chance = correction == "chance", miller_madow = correction == "miller-madow"
    cdef Py_ssize_t i, j, k, levels, widest = 1, count = cnp.PyArray_SIZE(chosen)
    for i in range(count):
        widest = max(widest, xs.symbols[indices[i]])
    cdef Py_ssize_t size = (widest + 1) * (y.symbols + 1)
    cdef Py_ssize_t cells = min(size, xs.rows + 1) if by_chance else 0
    cdef Py_ssize_t counting = size + max(size, COPIES * min(size, <Py_ssize_t> SMALL_TABLE))
    cdef cnp.npy_intp space = counting + size + 4 * cells + workspace_size(
        cells, widest + y.symbols
    )
    cdef cnp.ndarray memory = cnp.PyArray_EMPTY(1, &space, cnp.NPY_DOUBLE, 0)
    cdef double* table = <double*> cnp.PyArray_DATA(memory)
    cdef double* scratch = table + size
    cdef double* weighted = table + counting if masses else table
    cdef Joint listed
    listed.sides[0], listed.sides[1] = side_of(&ys, partner, layers), Side(widest, 0, False)
    cdef Workspace work = workspace_in(
        lay_out_cells(&listed.cells, table + counting + size, cells, masses != NULL), cells,
        listed.sides, dispersion,
    )
    cdef Gain found
    # In units of the time to tally one row.
    cdef Py_ssize_t plane_cost = 12 + xs.length // LANES * (1 if LANES >= 8 else 2)
    with nogil:
        for i in range(count):
            x, levels = column_of(&xs, indices[i]), xs.levels[indices[i]]
            if masses:
                count_by_rows(x, y, xs.rows, masses, scratch, weighted)
            if masses and not by_chance:
                pass
            elif x.planes and y.planes and (x.symbols - 1) * (y.symbols - 1) * plane_cost < xs.rows:
                count_by_planes(x, y, xs.rows, xs.length, table)
            else:
                count_by_rows(x, y, xs.rows, NULL, <uint32_t*> scratch, table)
            if by_chance:  # over all the rows, so it is multiplied by the share that it used
                listed.sides[1] = side_of(&xs, indices[i], 1)
                list_cells(table, weighted, layers, x.symbols, &listed)
                found = best_gain(&listed, &work, NULL)
                results[i] = max(found.value, 0.0) / xs.rows
                if spreads:
                    spreads[i] = (found.value - found.assured) / 2 / xs.rows
                continue
            if levels < x.symbols:
                for j in range(1, ys.levels[partner]):
                    for k in range(levels):
                        weighted[j * levels + k] = weighted[j * x.symbols + k]
            results[i] = table_information(
                weighted, layers, ys.levels[partner] // layers, levels, miller_madow, scratch
            )
            if results[i] != results[i]:
                results[i] = 0


def gain(cnp.ndarray indices, cnp.ndarray sums, list sides, double dispersion, cnp.ndarray groups):
    """The value and the assured part of the `Gain` of some cells, and the groups of side 0.

    `indices` is int32, with rows for the layers and both sides. `sums` has a row of counts, and
    perhaps one of masses. A side is (levels, ordered levels, whether those are bins).
    """
    cdef Joint table
    cdef Cells* cells = &table.cells
    cdef Py_ssize_t i, size = cnp.PyArray_DIM(indices, 1)
    for i in range(2):
        table.sides[i].levels, table.sides[i].ordered, table.sides[i].binned = sides[i]
    cells.size, cells.layer = size, <int32_t*> cnp.PyArray_DATA(indices)
    cells.level[0], cells.level[1] = cells.layer + size, cells.layer + 2 * size
    cells.count = <double*> cnp.PyArray_DATA(sums)
    cells.mass = cells.count + size * (cnp.PyArray_DIM(sums, 0) - 1)
    cdef cnp.npy_intp space = workspace_size(size, table.sides[0].levels + table.sides[1].levels)
    cdef cnp.ndarray memory = cnp.PyArray_EMPTY(1, &space, cnp.NPY_DOUBLE, 0)
    cdef Workspace work = workspace_in(doubles_or_null(memory), size, table.sides, dispersion)
    cdef int32_t* best_groups = <int32_t*> cnp.PyArray_DATA(groups)
    cdef Gain found
    with nogil:
        found = best_gain(&table, &work, best_groups)
    return found.value, found.assured
