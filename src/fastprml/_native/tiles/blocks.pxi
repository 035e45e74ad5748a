# From an array to the `Rows` of one block, which a kernel reads and writes a tile at a time.
#
# Float32 and float64 rows that are one stride apart are used where they lie. A block of any other
# is first decoded into scratch memory.
#
# Needs: decoding.pxi, operands.pxi, conversion.pxi

cimport numpy as cnp

from fastprml._native.run.pool cimport Block, Plan, limited, plan, scratch
from fastprml._native.simd.vector cimport LANES, SINGLE, real, vec


cdef enum:
    MOST_DECODED = 1 << 18  # elements in a block, unless it is one row

cdef double READ = 0.012  # nanoseconds to read a byte and do a little with it


cdef struct Rows:
    char* data
    Py_ssize_t count, width
    Py_ssize_t row_step, column_step  # in bytes
    Py_ssize_t vectors  # in a tile
    Py_ssize_t batch  # rows in a tile
    Py_ssize_t in_place  # tiles that start before this row need no copy
    bint single, across
    real padding
    real* buffer  # a tile; if that lies across, then as much again and one vector, to turn it
    real* tail


cdef void describe_rows(Table* table, cnp.ndarray array, bint of_elements) noexcept:
    # The rows along the last axis in C order, or each element as a row. `array` may be None.
    cdef Walk walk
    table.rows.data = NULL
    if array is not None:
        of_elements |= not cnp.PyArray_NDIM(array)
        plan_walk(&walk, array, NO_AXIS if of_elements else cnp.PyArray_NDIM(array) - 1, False)
        describe_table(table, array, &walk)


cdef Plan plan_rows(const Table* table, double reads, Py_ssize_t least) noexcept nogil:
    # For a kernel that takes as long as so many `reads` of the table.
    cdef Py_ssize_t width = max(table.width, 1), unit = 16 if width <= 48 or least > 1 else 1
    cdef double cost = width * max(<int> table.rows.encoding.size, 4) * reads * READ
    if table.by_columns and width <= MOST_DECODED:  # each column is read many cache lines at a time
        least, unit = max(least, min(1024, 32 * MOST_DECODED // width, table.count // 4)), 64
    return limited(plan(table.count, cost), least, MOST_DECODED // width, unit)


cdef inline bint holds_floats(const Table* table) noexcept nogil:
    cdef Encoding encoding = table.rows.encoding
    return table.rows.aligned and (is_native_float(encoding, 4) or is_native_float(encoding, 8))


cdef Rows* cut(
    Block* block, const Table* table, Py_ssize_t first, Py_ssize_t count, Py_ssize_t column,
    Py_ssize_t width
) noexcept nogil:
    # A table of one row stands for every row, and one that was not given gives NULL.
    if not table.rows.data:
        return NULL
    cdef Rows* rows = <Rows*> scratch(block, sizeof(Rows))
    cdef Encoding encoding = table.rows.encoding
    cdef Py_ssize_t i, stride = table.class_stride
    if table.count == 1:
        first, count = 0, 1
    cdef bint evenly_spaced = run_from(&table.rows, first) >= count
    rows.data = locate(&table.rows, first) + column * stride
    rows.count, rows.width, rows.single = count, width, encoding.size == 4
    rows.column_step = stride if width > 1 else encoding.size
    rows.row_step = table.rows.strides[0] if table.count > 1 else width * rows.column_step
    if evenly_spaced and holds_floats(table):
        return rows
    cdef real* values = <real*> scratch(block, count * width * sizeof(real))
    cdef bint by_columns = evenly_spaced and table.by_columns and count >= LANES
    if by_columns:
        for i in range(width):
            decode_reals(encoding, rows.data + i * stride, rows.row_step, count, values + i * count)
    elif width < table.width:
        for i in range(count):
            decode_reals(
                encoding, locate(&table.rows, first + i) + column * stride, stride, width, values
                + i * width
            )
    elif count * width:
        read(&table.cells, 0, first * width, count * width, values)
    rows.data, rows.single = <char*> values, SINGLE
    rows.row_step = sizeof(real) * (1 if by_columns else width)
    rows.column_step = sizeof(real) * (count if by_columns and width > 1 else 1)
    return rows


cdef inline Rows* own_rows(Block* block, const Table* table) noexcept nogil:
    return cut(block, table, block.start, block.stop - block.start, 0, table.width)


cdef Rows* arrange(Block* block, Rows* rows, bint across, real padding) noexcept nogil:
    if not rows:
        return NULL
    cdef bint readable = WIDENS or rows.single == SINGLE
    rows.across, rows.padding, rows.in_place = across, padding, 0
    if across:
        rows.batch, rows.vectors = LANES, rows.width
        rows.buffer = vectors_in(block, 2 * rows.width + 1)
        if readable and rows.row_step == element_size(rows.single):
            rows.in_place = rows.count - LANES + 1
        return rows
    rows.batch, rows.vectors = 1, (rows.width + LANES - 1) // LANES
    rows.tail = vectors_in(block, 1)
    if readable and rows.column_step == element_size(rows.single):
        rows.in_place = rows.count
    else:
        rows.buffer = vectors_in(block, rows.vectors)
    return rows


cdef inline Rows* lead(Block* block, const Table* table, real padding) noexcept nogil:
    # In the arrangement that suits this table. A kernel's other tables follow it.
    cdef Rows* rows = own_rows(block, table)
    return arrange(block, rows, goes_across(rows), padding)


cdef inline Rows* follow(Block* block, const Table* table, bint across) noexcept nogil:
    return arrange(block, own_rows(block, table), across, 0)


cdef inline Rows* elements(Block* block, const Table* table) noexcept nogil:
    # A table of one column, as one row.
    return arrange(block, turned(own_rows(block, table)), False, 0)


cdef inline Rows* turned(Rows* rows) noexcept nogil:
    if rows:
        rows.count, rows.width = rows.width, rows.count
        rows.row_step, rows.column_step = rows.column_step, rows.row_step
    return rows


cdef inline real* vectors_in(Block* block, Py_ssize_t count) noexcept nogil:
    return <real*> scratch(block, count * sizeof(vec))


cdef inline bint goes_across(const Rows* rows) noexcept nogil:
    # Whether the rows are short, or lie side by side as in Fortran order.
    if rows.count < 2:
        return False
    if rows.row_step == element_size(rows.single) and 2 * rows.count >= LANES:
        # A tile is LANES rows wide however few there are, and should stay in the cache.
        return rows.width <= (2 ** 18 if rows.count >= 2 * LANES else 2 ** 11)
    return rows.width <= min(8 * LANES, 48)


cdef inline Py_ssize_t element_size(bint single) noexcept nogil:
    return sizeof(float) if single else sizeof(double)


cdef inline bint is_packed(const Rows* rows) noexcept nogil:
    return rows.row_step == rows.width * rows.column_step
