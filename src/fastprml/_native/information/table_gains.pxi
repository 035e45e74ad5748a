# The gains of tables that have been counted already.
#
# Needs: tiles/decoding.pxi, gain.pxi

cimport numpy as cnp

from fastprml._native.run.pool cimport Block, launch, plan, scratch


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


cdef struct DenseTables:
    const double* counts
    Py_ssize_t layers, height, width
    bint tested
    double* results


cdef bint dense_gains_block(const void* address, Block* block) noexcept nogil:
    cdef const DenseTables* job = <const DenseTables*> address
    cdef Py_ssize_t i, size = job.layers * job.height * job.width
    cdef Py_ssize_t space = 4 * size + workspace_size(size, job.height + job.width)
    cdef double* memory = <double*> scratch(block, space * sizeof(double))
    cdef Joint table
    cdef Choice found
    table.sides[0], table.sides[1] = Side(job.height, 0, False), Side(job.width, 0, False)
    memory = lay_out_cells(&table.cells, memory, size, False)
    cdef Workspace work = workspace_in(memory, size, table.sides, 0)
    for i in range(block.start, block.stop):
        list_cells(job.counts + i * size, job.counts + i * size, job.layers, job.width, &table)
        found = best_gain(&table, &work, NULL, NULL)
        job.results[i] = p_value_of(found, &work) if job.tested else max(found.gain.value, 0.0)
    return True


def dense_gains(cnp.ndarray counts, bint tested, cnp.ndarray out):
    """Fill `out` with the value of each table's `Gain`, or its p-value.

    `counts` is float64 in C order, with axes for the tables, their layers and both sides.
    """
    cdef DenseTables job = DenseTables(
        doubles_or_null(counts), counts.shape[1], counts.shape[2], counts.shape[3], tested,
        doubles_or_null(out),
    )
    cdef double cost = 200 + (60 if tested else 20) * job.layers * job.height * job.width
    launch(dense_gains_block, &job, plan(counts.shape[0], cost))


def gain(
    cnp.ndarray indices, cnp.ndarray sums, list sides, double dispersion, cnp.ndarray groups,
    bint tested,
):
    """The value, the assured part and the p-value of some cells' `Gain`, and the groups of side 0.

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
    cdef Choice found
    cdef double p_value
    with nogil:
        found = best_gain(&table, &work, best_groups, NULL)
        p_value = p_value_of(found, &work) if tested else 1
    return found.gain.value, found.gain.assured, p_value
