# A panel is as many rows as fit the first-level cache, laid out as lines of contiguous vectors.
#
# - Along: a line is one row, and the lanes run over its classes.
# - Across: a line is LANES rows, one in each lane, with a vector for each class. This serves short
#   rows, and a class axis that is not the innermost.
#
# Needs: decoding.pxi, operands.pxi, conversion.pxi, weights.pxi

cimport numpy as cnp
from libc.stdlib cimport llabs
from libc.string cimport memset

from fastprml._native.simd.transposing cimport transpose_tiles
from fastprml._native.simd.vector cimport (
    LANES, load, load_first, prefetch, real, splat, store, store_first,
)


cdef enum:
    MAX_ROWS = 256
    MAX_LINES = 32  # along
    PANEL_BYTES = 16384  # across; four times as much along, where fewer passes read it
    PREFETCH_BYTES = 8192  # memory delivers about this much while one request is under way
    FEW_COLUMNS = 8
    MANY_COLUMNS = 256


# Where the next panel's memory lies, so that it can be asked for during this panel's arithmetic.
cdef struct Ahead:
    size_t start, per_line, per_vector


cdef struct Lines:
    real* start
    Py_ssize_t pitch
    Py_ssize_t upcoming  # how many lines of the next panel follow these at the same pitch
    Ahead ahead


cdef struct Panel:
    bint across
    bint writes  # a result for each class
    Py_ssize_t n_classes
    Py_ssize_t first_class, width  # less than all of them only for rows that are cut into pieces
    Py_ssize_t capacity  # in rows
    Py_ssize_t length, pitch  # of a line; between lines in a buffer
    Py_ssize_t first, count  # the rows now in it
    Py_ssize_t lines
    Py_ssize_t stop  # the row that no panel of this call reaches
    real* spare  # one more buffer, for transposing


cdef inline bint goes_across(const Table* logits, Py_ssize_t n_classes) noexcept nogil:
    return logits.by_columns or n_classes < max(3 * LANES, 12)


cdef Py_ssize_t plan_panel(Panel* panel, const Table* logits, Py_ssize_t rows) noexcept nogil:
    # Returns the size of a buffer.
    cdef Py_ssize_t fitting = PANEL_BYTES // (panel.width * sizeof(real))
    panel.across = goes_across(logits, panel.n_classes)
    if not panel.across:
        panel.capacity = max(1, min(4 * fitting, rows, <Py_ssize_t> MAX_LINES))
        panel.length = panel.pitch = panel.width
        return whole_vectors(panel.capacity * panel.pitch)
    if logits.by_columns:  # memory is slow to give up less than a few cache lines at a time
        fitting = max(fitting, <Py_ssize_t> (512 // sizeof(real)))
    panel.capacity = whole_vectors(max(1, min(fitting, rows, <Py_ssize_t> MAX_ROWS)))
    panel.length = panel.width * LANES
    panel.pitch = (panel.width | 1) * LANES  # odd, or the lines would compete for cache sets
    return panel.capacity // LANES * panel.pitch


cdef inline Py_ssize_t rows_in_panel(const Panel* panel, const Table* logits) noexcept nogil:
    # Long columns are read where they lie, so a panel ends where they do, as at an image's end.
    cdef Py_ssize_t count = min(panel.capacity, panel.stop - panel.first)
    if logits.by_columns and logits.rows.shape[0] >= 8 * LANES:
        return min(count, run_from(&logits.rows, panel.first))
    return count


cdef inline bint are_crowded(const Table* table, const Panel* panel) noexcept nogil:
    # Whether the caches cannot hold the next panel's columns as well. They hold few where results
    # are written too, or where a stride of a large power of two puts them all in the same sets.
    if holds_reals(&table.rows) and (panel.writes or table.class_stride % 2**15 == 0):
        return panel.width > FEW_COLUMNS
    return panel.width > MANY_COLUMNS


cdef inline Ahead look_ahead(const Table* table, const Panel* panel, size_t first) noexcept nogil:
    cdef Py_ssize_t row_stride = table.rows.strides[0], class_stride = table.class_stride
    cdef Ahead ahead = Ahead(first + panel.count * row_stride, row_stride, LANES * class_stride)
    if panel.across:
        ahead.per_line *= LANES
        if table.by_columns:
            ahead.per_vector = class_stride
    if table.by_columns and are_crowded(table, panel):  # `move_columns` asks instead
        return Ahead(first, 0, 0)
    if not table.by_columns and panel.count * llabs(row_stride) < PREFETCH_BYTES:
        ahead.start += PREFETCH_BYTES
    return ahead


cdef Lines place_for(const Table* table, const Panel* panel, real* buffer) noexcept nogil:
    # The table's own memory where that is laid out as lines already, else the buffer.
    cdef const Operand* rows = &table.rows
    cdef char* first = locate(rows, panel.first) + panel.first_class * table.class_stride
    cdef Py_ssize_t run = min(run_from(rows, panel.first), panel.stop - panel.first)
    cdef Lines lines
    lines.start, lines.pitch, lines.upcoming = buffer, panel.pitch, 0
    lines.ahead = look_ahead(table, panel, <size_t> first)
    if (
        not panel.across
        and holds_reals(rows)
        and table.class_stride == sizeof(real)
        and run >= panel.count
    ):
        lines.start = <real*> first
        lines.pitch = rows.strides[0] // <Py_ssize_t> sizeof(real)
        lines.upcoming = run - panel.count
    return lines


cdef void move_rows(
    const Table* table, const Panel* panel, real* packed, bint outward
) noexcept nogil:
    cdef Py_ssize_t row, start = panel.first * panel.n_classes + panel.first_class
    cdef Py_ssize_t together = panel.count if panel.width == panel.n_classes else 1
    for row in range(panel.count // together):
        if outward:
            write(&table.cells, 0, start, together * panel.width, packed + row * panel.width)
        else:
            read(&table.cells, 0, start, together * panel.width, packed + row * panel.width)
        start += panel.n_classes


cdef void transpose_rows(
    const Table* table, const Panel* panel, real* buffer, bint outward
) noexcept nogil:
    cdef Py_ssize_t width = panel.width, size = panel.count * width
    cdef Py_ssize_t padded = panel.lines * panel.length
    cdef real* rows = NULL
    if size == padded and panel.width == panel.n_classes:
        rows = in_place(&table.cells, panel.first * panel.n_classes, size)
    if not rows:
        rows = panel.spare
        if not outward:
            move_rows(table, panel, rows, False)
            memset(rows + size, 0, (padded - size) * sizeof(real))
    if outward:
        transpose_tiles(buffer, panel.pitch, width, panel.lines, rows, panel.length, True)
    else:
        transpose_tiles(rows, panel.length, width, panel.lines, buffer, panel.pitch, False)
    if outward and rows == panel.spare:
        move_rows(table, panel, rows, True)


cdef inline void copy_column(
    const Panel* panel, real* column, real* tiles, bint outward
) noexcept nogil:
    cdef Py_ssize_t line, whole = panel.count // LANES, rest = panel.count % LANES
    if outward:
        for line in range(whole):
            store(column + line * LANES, load(tiles + line * panel.pitch))
        if rest:
            store_first(column + whole * LANES, rest, load(tiles + whole * panel.pitch))
    else:
        for line in range(whole):
            store(tiles + line * panel.pitch, load(column + line * LANES))
        if rest:
            store(tiles + whole * panel.pitch, load_first(column + whole * LANES, rest, splat(0)))


cdef void move_columns(
    const Table* table, const Panel* given, real* buffer, bint outward
) noexcept nogil:
    cdef Panel panel = given[0]
    cdef Py_ssize_t k, line, offset, count = panel.count, stride = table.class_stride
    cdef char* own = <char*> in_place(&table.rows, panel.first, count)
    cdef real* column
    cdef bint crowded = are_crowded(table, given)
    cdef Py_ssize_t ahead, size = count * sizeof(real)
    cdef Py_ssize_t lead = max(8, PREFETCH_BYTES // 2 // size)  # columns that are asked for early
    if own:
        for k in range(panel.width):
            column = <real*> (own + (panel.first_class + k) * stride)
            if crowded:
                ahead = lead * stride
                if k + lead >= panel.width and panel.width == panel.n_classes:  # the next panel
                    ahead += size - panel.width * stride
                for line from 0 <= line <= count by 64 // sizeof(real):
                    prefetch(<void*> (<size_t> (column + line) + ahead))
            copy_column(&panel, column, buffer + k * LANES, outward)
        return
    # Columns are converted a few at a time, as the rows of a table of their own.
    cdef Operand columns
    cdef Py_ssize_t i, together = 1
    if run_from(&table.rows, panel.first) >= count:
        together = max(STAGED // count, 1)
        describe_columns(&columns, &table.rows, panel.first, count, panel.width, stride)
    for k from 0 <= k < panel.width by together:
        together = min(together, panel.width - k)
        offset = (panel.first_class + k) * stride
        if not outward and together > 1:
            read(&columns, offset, 0, together * count, panel.spare)
        elif not outward:
            read(&table.rows, offset, panel.first, count, panel.spare)
        for i in range(together):
            copy_column(&panel, panel.spare + i * count, buffer + (k + i) * LANES, outward)
        if outward:
            for i in range(together):
                write(&table.rows, offset + i * stride, panel.first, count, panel.spare + i * count)


cdef Lines transfer(
    const Table* table, const Panel* panel, real* buffer, bint outward
) noexcept nogil:
    # Fills `place_for(table)` from the table, or empties it `outward` into the table.
    cdef Lines lines = place_for(table, panel, buffer)
    if not panel.across:
        if lines.start == buffer:
            move_rows(table, panel, buffer, outward)
    elif table.by_columns:
        move_columns(table, panel, buffer, outward)
    else:
        transpose_rows(table, panel, buffer, outward)
    return lines
