# The rows of windows that span a length of x.

cimport numpy as cnp

from fastprml._native.run.pool cimport Block, launch, limited, plan

ctypedef fused abscissa:
    double
    int64_t

cdef struct Spans:
    const void* x
    Py_ssize_t* firsts
    Py_ssize_t* lasts
    Py_ssize_t rows
    double length
    int64_t ticks  # the same, or 0 for floats
    double slack  # the share of a float x that may be rounding
    bint centred


cdef inline abscissa rounding(const Spans* job, abscissa first, abscissa last) noexcept nogil:
    if abscissa is double:
        return job.slack * max(-first, last)
    else:
        return 0


cdef inline bint is_before(
    const Spans* job, const abscissa* x, abscissa span, Py_ssize_t other, Py_ssize_t row
) noexcept nogil:
    # Whether another row lies before the window of this one.
    if not job.centred:
        return x[row] - x[other] >= span - rounding(job, x[other], x[row])
    span += 2 * rounding(job, x[other], x[row])
    return 2 * (x[row] - x[other]) > span and x[job.rows - 1] - x[other] > span


cdef inline bint is_after(
    const Spans* job, const abscissa* x, abscissa span, Py_ssize_t other, Py_ssize_t row
) noexcept nogil:
    span += 2 * rounding(job, x[row], x[other])
    return 2 * (x[other] - x[row]) > span and x[other] - x[0] > span


cdef inline void bound_rows(
    const Spans* job, const abscissa* x, abscissa span, Block* block
) noexcept nogil:
    cdef Py_ssize_t first = block.start, last = block.start, row
    while first and not is_before(job, x, span, first - 1, block.start):
        first -= 1
    for row in range(block.start, block.stop):
        while first < row and is_before(job, x, span, first, row):
            first += 1
        last = max(last, row)
        while job.centred and last + 1 < job.rows and not is_after(job, x, span, last + 1, row):
            last += 1
        job.firsts[row], job.lasts[row] = first, last


cdef bint spans_block(const void* address, Block* block) noexcept nogil:
    cdef const Spans* job = <const Spans*> address
    if job.ticks:
        bound_rows(job, <int64_t*> job.x, job.ticks, block)
    else:
        bound_rows(job, <double*> job.x, job.length, block)
    return True


def bound_spans(cnp.ndarray x, span, double slack, bint centred, cnp.ndarray bounds):
    """Write the first and the last row of each window to the two rows of `bounds`. x ascends."""
    cdef Py_ssize_t rows = cnp.PyArray_SIZE(x)
    cdef Py_ssize_t* firsts = <Py_ssize_t*> cnp.PyArray_DATA(bounds)
    cdef int64_t ticks = span if x.descr.kind == b"i" else 0
    cdef Spans job = Spans(
        cnp.PyArray_DATA(x), firsts, firsts + rows, rows, span, ticks, slack, centred
    )
    launch(spans_block, &job, limited(plan(rows, 3), rows // 16, rows, 1))
