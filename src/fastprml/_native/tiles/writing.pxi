# Writes tiles to the rows of a table.
#
# Needs: blocks.pxi, rows.pxi, output.pxi

from fastprml._native.simd.transposing cimport transpose_tiles
from fastprml._native.simd.vector cimport (
    LANES, SINGLE, load, prefetch, real, store, store_first, vec,
)


cdef inline void set_entry(Tile tile, Py_ssize_t k, vec x, bint across) noexcept nogil:
    """For a tile from `locate_tile`. `commit` makes sure that it reaches the table."""
    if across:
        prefetch(<void*> (<size_t> tile.start + k * tile.step + AHEAD_ACROSS))
    if across or k < tile.whole:
        store(<real*> (tile.start + k * tile.step), x)
    else:
        store(tile.tail, x)


cdef inline void commit(Rows* rows, Py_ssize_t first, Tile tile, bint across) noexcept nogil:
    cdef Py_ssize_t done = tile.whole * LANES
    if not across and done < rows.width:
        store_first(<real*> tile.start + done, rows.width - done, load(tile.tail))
    if first >= rows.in_place:
        copy_back(rows, first, across)


cdef void copy_back(Rows* rows, Py_ssize_t first, bint across) noexcept nogil:
    cdef Py_ssize_t k, lane, width = rows.width, size = element_size(rows.single)
    cdef Py_ssize_t count = rows_in_tile(rows, first), step = rows.column_step >> (3 - rows.single)
    cdef Output out = Output(rows.data + first * rows.row_step, rows.single)
    cdef real* packed = rows.buffer + width * LANES
    if across and rows.row_step == size:
        for k in range(width):
            prefetch(<void*> (<size_t> out.data + k * rows.column_step + AHEAD_ACROSS))
            write_lanes(out, k * step, count, load(rows.buffer + k * LANES))
    elif across and step == 1 and is_packed(rows):
        if count == LANES and rows.single == SINGLE:
            turn_to_rows(rows.buffer, width, <real*> out.data)
            return
        turn_to_rows(rows.buffer, width, packed)
        for k in range((count * width + LANES - 1) // LANES):
            write_lanes(out, k * LANES, count * width - k * LANES, load(packed + k * LANES))
    else:
        for lane in range(count):
            for k in range(width):
                write_one(out, k * step, rows.buffer[k * (LANES if across else 1) + lane])
            out.data += rows.row_step


cdef void turn_to_rows(const real* tile, Py_ssize_t width, real* rows) noexcept nogil:
    transpose_tiles(tile, 0, width, 1, rows, 0, True)
