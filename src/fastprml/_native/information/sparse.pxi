# A sparse table is three 1-D arrays: each cell's row, column and count.
#
# Needs: tiles/runs.pxi, dependence.pxi

from fastprml._native.information.terms cimport LIFT, SMALLEST_TOTAL
from fastprml._native.simd.vector cimport LANES, lane_sum, load, maximum, splat, vec

cdef enum:
    CHUNK = 512


def add_by_index(cnp.ndarray indices, cnp.ndarray counts, cnp.ndarray sums):
    """Add each count to the float64 `sums` at its index."""
    cdef Run places = last_axis(indices), cells = last_axis(counts)
    cdef Py_ssize_t i, first, some, size = cnp.PyArray_SIZE(counts)
    cdef double* target = <double*> cnp.PyArray_DATA(sums)
    cdef int64_t at[CHUNK]
    cdef double values[CHUNK]
    # A run of one index is summed in a register: additions to one place in memory queue up.
    cdef int64_t current = 0
    cdef double held = 0
    with nogil:
        for first in range(0, size, 512):
            some = min(size - first, <Py_ssize_t> CHUNK)
            copy_run(places, first, some, &at[0])
            copy_run(cells, first, some, &values[0])
            for i in range(some):
                if at[i] != current:
                    target[current] += held
                    current, held = at[i], 0
                held += values[i]
        if size:
            target[current] += held


def sparse_terms(
    cnp.ndarray rows, cnp.ndarray columns, cnp.ndarray counts, double scale, cnp.ndarray row_sums,
    cnp.ndarray column_sums, cnp.ndarray totals, cnp.ndarray lacking,
):
    """What these cells add to total times the information; totals[row] is that of its layer.

    Counts are multiplied by `scale`, which puts their total under 1. Each cell takes its column's
    sum from lacking[row]: a coarse part from one entry, and the rest from the other. Sums of the
    coarse parts, which are multiples of 2^-51, are exact.
    """
    cdef Run row_run = last_axis(rows), column_run = last_axis(columns), cells = last_axis(counts)
    cdef Py_ssize_t i, first, some, size = cnp.PyArray_SIZE(counts)
    cdef const double* by_row = <const double*> cnp.PyArray_DATA(row_sums)
    cdef const double* by_column = <const double*> cnp.PyArray_DATA(column_sums)
    cdef const double* by_layer = <const double*> cnp.PyArray_DATA(totals)
    cdef double* left = <double*> cnp.PyArray_DATA(lacking)
    cdef int64_t x[CHUNK]
    cdef int64_t y[CHUNK]
    cdef double values[CHUNK]
    cdef double products[CHUNK]
    cdef double layer_totals[CHUNK]
    cdef int64_t current = 0
    cdef double coarse, coarse_sum = 0, fine_sum = 0
    cdef vec part, total, terms = splat(0)
    with nogil:
        for first in range(0, size, 512):
            some = min(size - first, <Py_ssize_t> CHUNK)
            copy_run(row_run, first, some, &x[0])
            copy_run(column_run, first, some, &y[0])
            copy_run(cells, first, some, &values[0])
            for i in range(some):
                products[i], layer_totals[i] = by_row[x[i]] * by_column[y[i]], by_layer[x[i]]
                if x[i] != current:
                    left[2 * current] -= coarse_sum
                    left[2 * current + 1] -= fine_sum
                    current, coarse_sum, fine_sum = x[i], 0, 0
                coarse = (by_column[y[i]] + 2) - 2
                coarse_sum += coarse
                fine_sum += by_column[y[i]] - coarse
            for i in range(some, (some + LANES - 1) // LANES * LANES):
                values[i] = products[i] = layer_totals[i] = 0
            part = splat(0)
            for i in range((some + LANES - 1) // LANES):
                total = load(layer_totals + i * LANES)
                part = part + cell_term(
                    load(values + i * LANES) * scale, total, load(products + i * LANES)
                ) / maximum(total, splat(SMALLEST_TOTAL))
            terms = terms + part
        left[2 * current] -= coarse_sum
        left[2 * current + 1] -= fine_sum
    return lane_sum(terms) / LIFT
