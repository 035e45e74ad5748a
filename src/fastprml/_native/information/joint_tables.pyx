"""Measures of joint tables: mutual information, dense or sparse, and what chance would give."""

from fastprml._native.information.terms cimport (
    ENTROPY, LIFT, SMALLEST_TOTAL, Sums, add_term, finish, in_range, no_sums,
)
from fastprml._native.run.pool cimport Block, add_up, launch, plan, scratch
from fastprml._native.simd.vector cimport (
    LANES, NOT_A_NUMBER, lane_sum, load, load_first, mask, maximum, minimum, select, splat, store,
    store_first, vec,
)

include "../tiles/runs.pxi"
include "dependence.pxi"
include "sparse.pxi"
include "chance.pxi"

cdef enum:
    TILE = 4096  # doubles
    TINY_TABLE = 128  # cells, up to which tables go across the lanes

cdef struct Shape:
    Py_ssize_t layers
    Py_ssize_t rows
    Py_ssize_t columns


cdef inline vec count_of(mask where) noexcept nogil:
    return select(where, splat(1), splat(0))


cdef vec entropy_in_lanes(const vec* counts, Py_ssize_t size, vec total) noexcept nogil:
    cdef Sums sums = no_sums()
    cdef Py_ssize_t i
    for i in range(size):
        add_term(ENTROPY, True, counts[i], counts[i], total, total, &sums)
    return finish(ENTROPY, sums, total, total)


cdef double entropy_of(const double* counts, Py_ssize_t size) noexcept nogil:
    cdef Sums sums = no_sums()
    cdef vec some, total = splat(sum_of(counts, size))
    cdef Py_ssize_t i
    for i in range((size + LANES - 1) // LANES):
        some = load_first(counts + i * LANES, min(size - i * LANES, <Py_ssize_t> LANES), splat(0))
        add_term(ENTROPY, True, some, some, total, total, &sums)
    sums.value, sums.rest = splat(lane_sum(sums.value)), splat(lane_sum(sums.rest))
    return lane_sum(finish(ENTROPY, sums, total, total)) / LANES


cdef vec information_in_lanes(
    const double* tables, Py_ssize_t step, Shape shape, bint correct, vec* entropies
) noexcept nogil:
    # As `table_information`, for a tiny table in each lane. Their cells are `step` apart.
    cdef vec row_sums[TINY_TABLE]
    cdef vec column_sums[TINY_TABLE]
    cdef vec count, terms, total, zero = splat(0), lowest = zero, nats = zero, grand_total = zero
    cdef vec freedom
    cdef Py_ssize_t i, j
    for _ in range(shape.layers):
        total = terms = freedom = zero
        for j in range(shape.columns):
            column_sums[j] = zero
        for i in range(shape.rows):
            row_sums[i] = zero
            for j in range(shape.columns):
                count = load(tables + (i * shape.columns + j) * step)
                lowest = minimum(lowest, count)
                row_sums[i], column_sums[j] = row_sums[i] + count, column_sums[j] + count
            total = total + row_sums[i]
        for i in range(shape.rows):
            for j in range(shape.columns):
                count = load(tables + (i * shape.columns + j) * step)
                terms = terms + cell_term(count, total, row_sums[i] * column_sums[j])
                if correct:
                    freedom = freedom + count_of(count > 0.0)
        if correct:
            for i in range(shape.rows):
                freedom = freedom - count_of(row_sums[i] > 0.0)
            for j in range(shape.columns):
                freedom = freedom - count_of(column_sums[j] > 0.0)
            nats = nats - (freedom + count_of(total > 0.0)) * 0.5
        nats = nats + select(total > SMALLEST_TOTAL * 1e-40, terms / (total * LIFT), zero)
        grand_total = grand_total + total
        tables += shape.rows * shape.columns * step
    if entropies:
        entropies[0] = entropy_in_lanes(row_sums, shape.rows, grand_total)
        entropies[1] = entropy_in_lanes(column_sums, shape.columns, grand_total)
    nats = maximum(nats, zero) / grand_total
    return select(in_range(grand_total) & (lowest >= 0.0), nats, splat(NOT_A_NUMBER))


cdef void tiny_tables(
    Run first_cell, Py_ssize_t count, Shape shape, const cnp.npy_intp* strides, bint correct,
    int outputs, Py_ssize_t pitch, double* results,
) noexcept nogil:
    # `first_cell` runs over the tables.
    cdef double tile[TILE]
    cdef vec found[3]
    cdef vec* entropies = NULL
    cdef double* cell
    cdef Py_ssize_t cells = shape.layers * shape.rows * shape.columns
    cdef Py_ssize_t i, j, k, some, offset, first = 0, width = min(TILE // cells, 128) // 8 * 8
    if outputs > 1:
        entropies = found + 1
    while first < count:
        some, cell = min(count - first, width), &tile[0]
        for k in range(shape.layers):
            for i in range(shape.rows):
                for j in range(shape.columns):
                    offset = k * strides[0] + i * strides[1] + j * strides[2]
                    store(cell + (some - 1) // LANES * LANES, splat(1))  # past the last table
                    copy_run(moved(first_cell, offset, first_cell.stride), first, some, cell)
                    cell += width
        for i in range((some + LANES - 1) // LANES):
            found[0] = information_in_lanes(tile + i * LANES, width, shape, correct, entropies)
            for j in range(outputs):
                store_first(
                    results + j * pitch + first + i * LANES,
                    min(some - i * LANES, <Py_ssize_t> LANES), found[j],
                )
        first += some


cdef inline bint any_negative(const double* counts, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    cdef int64_t found = 0
    for i in range(size):
        found |= counts[i] < 0
    return found != 0


cdef const double* read_table(
    Run run, Shape shape, const cnp.npy_intp* strides, double* buffer
) noexcept nogil:
    cdef Py_ssize_t i, k, rows = shape.rows, columns = shape.columns
    cdef bint one_run = shape.layers == 1 or strides[0] == rows * strides[1]
    if one_run and strides[1] == columns * strides[2]:
        return read_run(run, 0, shape.layers * rows * columns, buffer)
    for k in range(shape.layers):
        for i in range(rows):
            copy_run(
                moved(run, k * strides[0] + i * strides[1], run.stride), 0, columns,
                buffer + (k * rows + i) * columns,
            )
    return buffer


cdef struct Tables:
    Run first_cells  # of each table
    Shape shape
    cnp.npy_intp strides[3]
    bint correct, tiny
    int outputs
    Py_ssize_t count
    double* results


cdef bint tables_block(const void* address, Block* block) noexcept nogil:
    cdef const Tables* job = <const Tables*> address
    cdef Shape shape = job.shape
    cdef Py_ssize_t i, apart = job.first_cells.stride
    cdef Py_ssize_t cells = shape.layers * shape.rows * shape.columns
    cdef const double* table
    if job.tiny:
        tiny_tables(
            moved(job.first_cells, block.start * apart, apart), block.stop - block.start, shape,
            job.strides, job.correct, job.outputs, job.count, job.results + block.start
        )
        return True
    cdef double* buffer = <double*> scratch(
        block, (cells + (shape.rows + 1) * (shape.columns + 1)) * sizeof(double)
    )
    for i in range(block.start, block.stop):
        table = read_table(
            moved(job.first_cells, i * apart, job.strides[2]), shape, job.strides, buffer
        )
        job.results[i] = (
            NOT_A_NUMBER if any_negative(table, cells)
            else table_information(
                table, shape.layers, shape.rows, shape.columns, job.correct, buffer + cells
            )
        )
        if job.outputs > 1 and job.results[i] == job.results[i]:
            job.results[job.count + i] = entropy_of(buffer + cells, shape.columns)
            job.results[2 * job.count + i] = entropy_of(buffer + cells + shape.columns, shape.rows)
    return True


def information(cnp.ndarray tables, bint correct, cnp.ndarray out):
    """I[row; column | layer] of each of the tables (count, layers, rows, columns).

    Results go to the float64 out[0]. They are NaN where a count is negative or not finite, or the
    total is out of range. If there are an out[1] and an out[2], they get the entropies of the two
    margins, in either order, of tables that have one layer.
    """
    cdef const cnp.npy_intp* sizes = cnp.PyArray_DIMS(tables)
    cdef Py_ssize_t i, cells = sizes[1] * sizes[2] * sizes[3]
    cdef Tables job
    job.first_cells = moved(last_axis(tables), 0, cnp.PyArray_STRIDE(tables, 0))
    job.shape, job.count, job.correct = Shape(sizes[1], sizes[2], sizes[3]), sizes[0], correct
    job.results, job.outputs = <double*> cnp.PyArray_DATA(out), cnp.PyArray_DIM(out, 0)
    job.tiny = cells <= TINY_TABLE and job.count >= 4
    for i in range(3):
        job.strides[i] = cnp.PyArray_STRIDE(tables, i + 1)
    # The measure is symmetric, so the longer side can be the one that fills vectors.
    if not job.tiny and (sizes[3] < 2 * LANES <= sizes[2] or (
        abs(job.strides[1]) < abs(job.strides[2]) and sizes[2] >= min(sizes[3], 2 * LANES)
    )):
        job.shape.rows, job.shape.columns = sizes[3], sizes[2]
        job.strides[1], job.strides[2] = job.strides[2], job.strides[1]
    launch(tables_block, &job, plan(job.count, 0.7 * (cells + 16)))


cdef bint surprise_block(const void* address, Block* block) noexcept nogil:
    cdef const Sizes* both = <const Sizes*> address
    cdef Sizes some = Sizes(
        both.sizes + block.start, both.repeats + block.start, block.stop - block.start
    )
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(both[1].count):
        total += both[1].sizes[i] * both[1].repeats[i]
    block.part[0] = chance_surprise(some, both[1], total)
    return True


def expected_surprise(cnp.ndarray first, cnp.ndarray second):
    """N E[H[first | second]] under random permutation.

    Each is float64 of shape (2, n): the sizes of its clusters, and how many have each.
    """
    cdef Sizes[2] both = [sizes_in(first), sizes_in(second)]
    cdef double surprise
    add_up(surprise_block, both, plan(both[0].count, 40 * both[1].count), &surprise, 1)
    return surprise


cdef Sizes sizes_in(cnp.ndarray array) noexcept:
    cdef char* data = cnp.PyArray_BYTES(array)
    return Sizes(
        <double*> data, <double*> (data + cnp.PyArray_STRIDE(array, 0)), cnp.PyArray_DIM(array, 1)
    )
