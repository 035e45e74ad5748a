# Reads the rows of a float32 or float64 table, with any strides, as vectors of `real`.
#
# A `Tile` is a sequence of vectors in one of two arrangements. *Across*: vector k holds column k
# of LANES rows, and lanes past the last row repeat that row. *Along*: the vectors run along one
# row, and the last is padded. A kernel loops over the vectors and then calls a `row_*`
# reduction, so it is written once for both.
#
# A family that WIDENS reads float32 in place. In the others, a foreign type goes through a buffer.
#
# Needs: blocks.pxi

from fastprml._native.simd.sums cimport first_lanes
from fastprml._native.simd.transposing cimport transpose_in_registers, transpose_tiles
from fastprml._native.simd.vector cimport (
    LANES, SINGLE, load, load_doubles, load_first, load_floats, prefetch, real, select, splat,
    store, vec,
)


cdef struct Tile:
    char* start
    Py_ssize_t step  # bytes between vectors
    Py_ssize_t whole  # vectors before the padded one
    real* tail
    bint single


cdef enum:
    AHEAD = 4096  # bytes between a read and the prefetch that goes with it
    AHEAD_ACROSS = 128  # the same, where each column is a stream of its own


cdef inline double read_one(const char* at, bint single) noexcept nogil:
    return (<const float*> at)[0] if single else (<const double*> at)[0]


cdef inline vec read_vector(const char* at, bint single) noexcept nogil:
    if single:
        return load_floats(<const float*> at)
    return load_doubles(<const double*> at)


cdef inline vec read_apart(const char* at, const Py_ssize_t* offsets, bint single) noexcept nogil:
    cdef double[LANES] doubles
    cdef float[LANES] floats
    cdef Py_ssize_t lane
    if single:
        for lane in range(LANES):
            floats[lane] = (<const float*> (at + offsets[lane]))[0]
        return load_floats(floats)
    for lane in range(LANES):
        doubles[lane] = (<const double*> (at + offsets[lane]))[0]
    return load_doubles(doubles)


cdef inline vec whole_entry(Tile tile, Py_ssize_t k, bint across) noexcept nogil:
    cdef const char* at = tile.start + k * tile.step
    prefetch(<void*> (<size_t> at + (AHEAD_ACROSS if across else AHEAD)))
    return read_vector(at, tile.single if WIDENS else SINGLE)


cdef inline vec entry(Tile tile, Py_ssize_t k, bint across) noexcept nogil:
    if across or k < tile.whole:
        return whole_entry(tile, k, across)
    return load(tile.tail)


cdef inline Tile locate_tile(Rows* rows, Py_ssize_t first, bint across) noexcept nogil:
    """Where the tile that starts at row `first` is: in the table, or else in its buffer."""
    cdef Tile tile = Tile(
        <char*> rows.buffer, LANES * sizeof(real), <size_t> rows.width // LANES, rows.tail, SINGLE
    )
    if first < rows.in_place:
        tile.start = rows.data + first * rows.row_step
        tile.single = rows.single
        tile.step = rows.column_step if across else LANES * rows.column_step
    if not (across or WIDENS):
        tile.step = LANES * sizeof(real)  # as it is already, but now the compiler knows
    return tile


cdef inline Tile fetch(Rows* rows, Py_ssize_t first, bint across) noexcept nogil:
    """The tile that starts at row `first`. It lasts until the next one is fetched."""
    cdef Tile tile = locate_tile(rows, first, across)
    cdef Py_ssize_t left = rows.width - tile.whole * LANES
    cdef const char* rest = tile.start + tile.whole * tile.step
    if first >= rows.in_place:
        if across:
            copy_across(rows, first)
        else:
            copy_along(rows, first)
    if not across and left:
        # A whole vector may be read where the table, or the buffer, goes on after the row.
        if not rows.in_place or (first + 1 < rows.count and rows.row_step >= tile.step):
            store(
                rows.tail,
                select(first_lanes(left), read_vector(rest, tile.single), splat(rows.padding)),
            )
        else:
            store(rows.tail, splat(rows.padding))
            copy_elements(rest, rows.column_step, rows.single, left, rows.tail)
    return tile


cdef inline Tile refetch(Rows* rows, Py_ssize_t first, Tile before, bint across) noexcept nogil:
    """`fetch`, where a table of one row stands for every row."""
    return fetch(rows, first, across) if rows.count > 1 else before


cdef inline void copy_elements(
    const char* start, Py_ssize_t step, bint single, Py_ssize_t count, real* target
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(count):
        target[k] = read_one(start + k * step, single)


cdef inline void copy_vectors(
    const char* start, Py_ssize_t step, bint single, Py_ssize_t count, real* target
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(count):
        store(target + k * LANES, read_vector(start + k * step, single))


cdef void copy_along(Rows* rows, Py_ssize_t row) noexcept nogil:
    cdef Encoding encoding = Encoding(b"f", element_size(rows.single), False)
    decode_reals(
        encoding, rows.data + row * rows.row_step, rows.column_step, rows.width, rows.buffer
    )


cdef real* copy_across(Rows* rows, Py_ssize_t first) noexcept nogil:
    cdef Py_ssize_t k, lane, width = rows.width, step = rows.column_step, pitch = rows.row_step
    cdef Py_ssize_t count = rows_in_tile(rows, first), size = element_size(rows.single)
    cdef const char* start = rows.data + first * pitch
    cdef const real* column
    cdef Py_ssize_t[LANES] offsets
    cdef real* tile = rows.buffer
    cdef real* packed = tile + width * LANES
    cdef bint single = rows.single
    if count == LANES and pitch == size:
        for k in range(width):
            prefetch(<void*> (<size_t> start + k * step + AHEAD_ACROSS))
            store(tile + k * LANES, read_vector(start + k * step, single))
    elif count == LANES and step == size and is_packed(rows):
        for k in range((width * LANES * size + 63) >> 6):
            prefetch(<void*> (<size_t> start + 64 * k + AHEAD))
        if single != SINGLE:
            copy_vectors(start, LANES * size, single, width, packed)
            start = <char*> packed
        turn_to_columns(<const real*> start, width, tile)
    elif step == size and width > 4 and pitch > 0 and first + 2 * LANES <= rows.count:
        turn_spaced_rows(start, pitch, single, width, tile)
    elif pitch == size and single == SINGLE:
        for k in range(width):
            column = <const real*> (start + k * step)
            store(tile + k * LANES, load_first(column, count, splat(column[count - 1])))
    else:
        for lane in range(LANES):
            offsets[lane] = min(lane, count - 1) * pitch
        for k in range(width):
            if count == 1:
                store(tile + k * LANES, splat(read_one(start + k * step, single)))
            else:
                store(tile + k * LANES, read_apart(start + k * step, offsets, single))
    return tile


cdef void turn_spaced_rows(
    const char* start, Py_ssize_t pitch, bint single, Py_ssize_t width, real* tile
) noexcept nogil:
    # LANES columns at a time. Each row's last vector runs on into the table, and is cut off.
    cdef real[16 * 16] square, turned
    cdef Py_ssize_t i, column, size = element_size(single)
    cdef size_t ahead = max(2 * AHEAD // pitch, 2 * LANES) * pitch
    for column from 0 <= column < width by LANES:
        for i in range(LANES):
            prefetch(<void*> (<size_t> start + i * pitch + ahead + LANES * size - 1))
            if not column:
                prefetch(<void*> (<size_t> start + i * pitch + ahead))
            store(square + i * LANES, read_vector(start + i * pitch, single))
        transpose_in_registers(square, LANES, turned, False)
        for i in range(LANES):
            if column + i < width:
                store(tile + (column + i) * LANES, load(turned + i * LANES))
        start += LANES * size


cdef void turn_to_columns(const real* rows, Py_ssize_t width, real* tile) noexcept nogil:
    transpose_tiles(rows, 0, width, 1, tile, 0, False)


cdef inline double scalar_at(Rows* column, Py_ssize_t row) noexcept nogil:
    return read_one(column.data + row * column.row_step, column.single)


cdef inline vec fetch_scalars(Rows* column, Py_ssize_t first, bint across) noexcept nogil:
    """What a table of one column holds for the rows of a tile."""
    if across:
        return entry(fetch(column, first, True), 0, True)
    return splat(scalar_at(column, first))


cdef inline Py_ssize_t rows_in_tile(Rows* rows, Py_ssize_t first) noexcept nogil:
    return min(rows.batch, rows.count - first)
