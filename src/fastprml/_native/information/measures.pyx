"""Entropies and divergences of rows of counts.

A result is NaN where a count is negative or not finite, or a total is out of range (see
`terms.pxd`). The caller then raises, or rescales and calls again.
"""

from cython cimport floating

from fastprml._native.information.terms cimport (
    CROSS_ENTROPY, ENTROPY, JS, KL, LARGEST_TOTAL, LIFT, PSI, SMALLEST_DIVERGENCE, SMALLEST_TOTAL,
    Measure, Sums, add_term, finish, no_sums,
)
from fastprml._native.simd.logarithm cimport log_normal, logarithm
from fastprml._native.simd.transposing cimport transpose_tiles
from fastprml._native.simd.vector cimport (
    LANES, NOT_A_NUMBER, SMALLEST_NORMAL, all_lanes, any_lane, lane_sum, load, load_first, mask,
    minimum, select, splat, store, store_first, vec,
)

include "../run/nogil.pxi"
include "../tiles/runs.pxi"
include "row_sums.pxi"
include "rows_along.pxi"
include "rows_across.pxi"


cdef inline Py_ssize_t offset_of(
    Py_ssize_t index, int axes, const cnp.npy_intp* shape, const cnp.npy_intp* strides
) noexcept nogil:
    # Bytes to the entry with this flat index over the first `axes` axes.
    cdef Py_ssize_t offset = 0
    while axes:
        axes -= 1
        offset += index % shape[axes] * strides[axes]
        index //= shape[axes]
    return offset


cdef inline bint any_nan(const real* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, found = 0
    for i in range(count):
        found |= values[i] != values[i]
    return found != 0


cdef inline void narrow(const real* values, Py_ssize_t count, floating* target) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        target[i] = <floating> values[i]


def row(int measure, cnp.ndarray p, cnp.ndarray q, double pseudocount):
    """The measure of two 1-D arrays of one length."""
    cdef Measuring job = new_measuring(measure, p, q, pseudocount)
    cdef RowSums sums
    if hides_empty_row(&job, 0, 0):
        return NOT_A_NUMBER
    with nogil:
        sums = sum_row(&job)
    return finish_row(job.measure, sums)


def rows(
    int measure, cnp.ndarray p, cnp.ndarray q, double pseudocount, double unit, cnp.ndarray out,
    cnp.ndarray totals, Py_ssize_t first, bint only_failed,
):
    """The measure along the last axis of two arrays of one shape, divided by `unit`.

    Results go to the contiguous `out` (either float type) from `first` on, and the totals of p
    to `totals` unless it is None. With `only_failed`, just the results that are NaN are replaced.
    Returns whether any result is NaN.
    """
    cdef Measuring job = new_measuring(measure, p, q, pseudocount)
    cdef int outer = cnp.PyArray_NDIM(p) - 2
    cdef const cnp.npy_intp* shape = cnp.PyArray_DIMS(p)
    cdef const cnp.npy_intp* p_strides = cnp.PyArray_STRIDES(p)
    cdef const cnp.npy_intp* q_strides = cnp.PyArray_STRIDES(q)
    cdef Py_ssize_t i, count, done = 0, size = cnp.PyArray_SIZE(p) // job.bins
    cdef const char* p_start = job.p.start
    cdef const char* q_start = job.q.start
    cdef int item = cnp.PyArray_ITEMSIZE(out)
    cdef Run target = Run(cnp.PyArray_BYTES(out) + first * item, item, item, b"f", False)
    cdef double* all_totals = doubles_or_null(totals)
    job.p_ahead, job.q_ahead = p_strides[outer], q_strides[outer]
    cdef bint short_rows = job.bins <= SHORT_ROW or (
        job.bins <= SHORT_PACKED_ROW and shape[outer] >= 4 * LANES and rows_are_packed(&job)
    )
    cdef bint across = shape[outer] >= 4 and (short_rows or abs(job.p_ahead) < abs(job.p.stride))
    cdef real results[TILE_ROWS]
    cdef real earlier[TILE_ROWS]
    cdef real row_totals[TILE_ROWS]
    cdef bint failed = False
    with nogil:
        while done < size:
            job.p.start = p_start + offset_of(done, outer + 1, shape, p_strides)
            job.q.start = q_start + offset_of(done, outer + 1, shape, q_strides)
            count = min(shape[outer] - done % shape[outer], <Py_ssize_t> TILE_ROWS)
            if across and short_rows:  # the whole rows fit, and are read once
                count = min(count, CHUNK // job.bins // LANES * LANES)
            if only_failed:
                copy_run(target, done, count, &earlier[0])
            if not across:
                measure_along(&job, count, earlier, only_failed, results, row_totals)
            elif only_failed and not any_nan(earlier, count):
                done += count
                continue
            elif short_rows:
                measure_short_rows(&job, count, results, row_totals)
            else:
                measure_across(&job, count, results, row_totals)
            for i in range(count if unit != 1 else 0):
                results[i] = results[i] / <real> unit
            if job.pseudocount:
                for i in range(count):
                    if hides_empty_row(&job, i * job.p_ahead, i * job.q_ahead):
                        results[i] = NOT_A_NUMBER
            if only_failed:
                for i in range(count):
                    results[i] = results[i] if earlier[i] != earlier[i] else earlier[i]
            failed |= any_nan(results, count)
            if target.size == 4:
                narrow(results, count, <float*> target.start + done)
            else:
                narrow(results, count, <double*> target.start + done)
            if all_totals:
                narrow(row_totals, count, all_totals + first + done)
            done += count
    return failed


def segment(
    int measure, cnp.ndarray p, cnp.ndarray q, double pseudocount, tuple scales, bint guessed
):
    """The totals of a part of a long row, then its four `Sums`.

    The sums take `scales` for the totals of the whole row, and are 0 if that is None. If those
    are `guessed`, no count is treated as dominant.
    """
    cdef Measuring job = new_measuring(measure, p, q, pseudocount)
    cdef RowSums sums = RowSums(0, 0, 0, 0, 0, 0)
    cdef double scale_p = 0, scale_q = 0
    cdef Pass kind = TOTALS
    if scales is not None:
        scale_p, scale_q = scales
        kind = GUESSED_TERMS if guessed else TERMS
    job.p_ahead, job.q_ahead = 1024 * job.p.stride, 1024 * job.q.stride
    with nogil:
        scan_row(&job, kind, scale_p, scale_q, &sums)
    return sums.total_p, sums.total_q, sums.value, sums.rest, sums.held, sums.unmatched


def join(
    int measure, double total_p, double total_q, double value, double rest, double held,
    double unmatched,
):
    """The measure of a row, from the sum of what `segment` gave for its parts."""
    return finish_row(<Measure> measure, RowSums(total_p, total_q, value, rest, held, unmatched))


def limits():
    """The lift of the terms, the range of totals, and the smallest divergence that is trusted."""
    return LIFT, SMALLEST_TOTAL, LARGEST_TOTAL, SMALLEST_DIVERGENCE


cdef inline vec minus_log(vec p, real per_nat, mask* valid) noexcept nogil:
    if all_lanes((p >= SMALLEST_NORMAL) & (p <= 1.0)):
        return (splat(0) - log_normal(p)) * per_nat
    valid[0] = valid[0] & (p >= 0.0) & (p <= 1.0)
    return (splat(0) - logarithm(p)) * per_nat


def surprisal(cnp.ndarray p, double unit, cnp.ndarray out, Py_ssize_t first):
    """-log(p) / unit, for a 1-D p, into `out` from `first` on.

    Returns whether every p is from 0 to 1.
    """
    cdef Run run = last_axis(p)
    cdef Py_ssize_t i, start, count, size = cnp.PyArray_SIZE(p)
    cdef real* target = <real*> cnp.PyArray_DATA(out) + first
    cdef const real* source
    cdef real per_nat = 1 / unit
    cdef mask valid[1]
    valid[0] = splat(0) == 0.0
    with nogil:
        for start in range(0, size, 1024):
            count = min(size - start, 1024)
            source = read_run(run, start, count, target)
            for i in range(count // LANES):
                store(target + i * LANES, minus_log(load(source + i * LANES), per_nat, valid))
            if count % LANES:
                i = count - count % LANES
                store_first(
                    target + i, count - i,
                    minus_log(load_first(source + i, count - i, splat(1)), per_nat, valid),
                )
            target += count
    return all_lanes(valid[0])
