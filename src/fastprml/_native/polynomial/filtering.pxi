# Short windows of evenly spaced rows without gaps, where a fit is the same weighted sum each time.

cimport numpy as cnp

from fastprml._native.run.pool cimport Block, launch, plan
from fastprml._native.simd.vector cimport (
    LANES, all_lanes, fma, load, load_first, splat, store_first, vec,
)

cdef struct Filter:
    const double* y
    const double* taps
    double* out
    Py_ssize_t width, own  # which of the window's rows the result belongs to
    bint of_value  # and not of a derivative


cdef inline vec filter_rows(
    const Filter* job, Py_ssize_t start, int vectors, Py_ssize_t count
) noexcept nogil:
    # Sums differences from the row's own y, so that an offset costs no digits. Gives 0 if finite.
    cdef vec own[4]
    cdef vec total[4]
    cdef vec check = splat(0), y
    cdef const double* at = job.y + start
    cdef Py_ssize_t k, u
    for u in range(vectors):
        own[u], total[u] = load_first(at + job.own + u * LANES, count, check), splat(0)
    for k in range(job.width):
        for u in range(vectors):
            y = load(at + k + u * LANES) if vectors > 1 else load_first(at + k, count, check)
            total[u] = fma(y - own[u], splat(job.taps[k]), total[u])
    for u in range(vectors):
        y = total[u] + own[u] if job.of_value else total[u]
        store_first(job.out + start + job.own + u * LANES, count, y)
        check = fma(y, splat(0), check)
    return check


cdef bint filter_block(const void* address, Block* block) noexcept nogil:
    cdef Filter job = (<const Filter*> address)[0]
    cdef Py_ssize_t start = block.start
    cdef vec check = splat(0)
    while start + 4 * LANES <= block.stop:
        check = check + filter_rows(&job, start, 4, LANES)
        start += 4 * LANES
    while start < block.stop:
        check = check + filter_rows(&job, start, 1, min(block.stop - start, <Py_ssize_t> LANES))
        start += LANES
    return all_lanes(check == 0.0)


def apply_filter(cnp.ndarray y, cnp.ndarray taps, Py_ssize_t own, bint of_value, cnp.ndarray out):
    """Fill the entries of `out` that have a whole window in the flat `y`. True if finite."""
    cdef Py_ssize_t width = cnp.PyArray_SIZE(taps)
    cdef Filter job = Filter(
        <double*> cnp.PyArray_DATA(y), <double*> cnp.PyArray_DATA(taps),
        <double*> cnp.PyArray_DATA(out), width, own, of_value
    )
    return bool(
        launch(filter_block, &job, plan(cnp.PyArray_SIZE(y) - width + 1, 0.2 + width / 32.0))
    )
