"""Entropies and divergences of rows of counts.

A result is NaN where a count is negative or not finite, or a total is out of range (see
`terms.pxd`). The caller then raises, or rescales and calls again.
"""

from cython cimport floating

from fastprml._native.information.terms cimport (
    LARGEST_TOTAL, LIFT, SMALLEST_DIVERGENCE, SMALLEST_TOTAL, Measure,
)
from fastprml._native.run.pool cimport Block, Plan, add_up, launch, limited, plan
from fastprml._native.simd.logarithm cimport log_normal, logarithm
from fastprml._native.simd.vector cimport (
    LANES, NOT_A_NUMBER, SMALLEST_NORMAL, all_lanes, load, load_first, mask, real, splat, store,
    store_first, vec,
)

include "../tiles/runs.pxi"
include "row_sums.pxi"
include "rows_along.pxi"
include "rows_across.pxi"


# Of each measure, in nanoseconds for a float64 bin.
cdef double[5] COSTS = [0.3, 0.35, 0.45, 0.7, 0.5]


cdef struct Batch:
    Measuring first_row
    Operand p_rows, q_rows
    Run out
    double* totals
    Across* known
    real unit
    bint only_failed, short_rows, across


cdef inline double cost_of(Measure measure) noexcept:
    return COSTS[<int> measure] * sizeof(real) / sizeof(double)


cdef inline bint any_nan(const real* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, found = 0
    for i in range(count):
        found |= values[i] != values[i]
    return found != 0


cdef inline void copy_reals(const real* values, Py_ssize_t count, floating* target) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        target[i] = <floating> values[i]


def row(int measure, cnp.ndarray p, cnp.ndarray q, double pseudocount):
    """The measure of two short 1-D arrays of one length."""
    cdef Measuring job = new_measuring(measure, p, q, pseudocount)
    return NOT_A_NUMBER if hides_empty_row(&job, 0, 0) else finish_row(job.measure, sum_row(&job))


cdef bint measure_block(const void* address, Block* block) noexcept nogil:
    cdef const Batch* batch = <const Batch*> address
    cdef Measuring job = batch.first_row
    cdef Py_ssize_t i, count, done = block.start
    cdef real results[TILE_ROWS]
    cdef real earlier[TILE_ROWS]
    cdef real row_totals[TILE_ROWS]
    while done < block.stop:
        job.p.start, job.q.start = locate(&batch.p_rows, done), locate(&batch.q_rows, done)
        count = min(
            run_from(&batch.p_rows, done), run_from(&batch.q_rows, done), block.stop - done,
            <Py_ssize_t> TILE_ROWS
        )
        if batch.across and batch.short_rows:  # the whole rows fit, and are read once
            count = min(count, CHUNK // job.bins // LANES * LANES)
        if batch.only_failed:
            copy_run(batch.out, done, count, &earlier[0])
        if not batch.across:
            measure_along(&job, count, earlier, batch.only_failed, results, row_totals)
        elif batch.only_failed and not any_nan(earlier, count):
            done += count
            continue
        elif batch.short_rows:
            measure_short_rows(&job, count, results, row_totals)
        else:
            measure_across(&job, count, batch.known, results, row_totals)
        for i in range(count if batch.unit != 1 else 0):
            results[i] = results[i] / batch.unit
        for i in range(count if job.pseudocount else 0):
            if hides_empty_row(&job, i * job.p_ahead, i * job.q_ahead):
                results[i] = NOT_A_NUMBER
        for i in range(count if batch.only_failed else 0):
            results[i] = results[i] if earlier[i] != earlier[i] else earlier[i]
        block.part[0] += any_nan(results, count)
        if batch.out.encoding.size == 4:
            copy_reals(results, count, <float*> batch.out.start + done)
        else:
            copy_reals(results, count, <double*> batch.out.start + done)
        if batch.totals:
            copy_reals(row_totals, count, batch.totals + done)
        done += count
    return True


def rows(
    int measure, cnp.ndarray p, cnp.ndarray q, double pseudocount, double unit, cnp.ndarray out,
    cnp.ndarray totals, bint only_failed,
):
    """The measure along the last axis of two arrays of one shape, divided by `unit`.

    Results go to the flat `out` (either float type), and the totals of p to `totals` unless it is
    None. With `only_failed`, just the results that are NaN are replaced. True if any is NaN.
    """
    cdef Walk walk
    cdef Batch batch
    cdef Measuring* job = &batch.first_row
    cdef Across known
    cdef double failed
    job[0] = new_measuring(measure, p, q, pseudocount)
    plan_walk(&walk, p, cnp.PyArray_NDIM(p) - 1, False)
    describe(&batch.p_rows, p, &walk, False)
    describe(&batch.q_rows, q, &walk, False)
    batch.out = last_axis(out)
    batch.totals = doubles_or_null(totals)
    batch.unit = unit
    batch.only_failed = only_failed
    job.p_ahead, job.q_ahead = batch.p_rows.strides[0], batch.q_rows.strides[0]
    cdef Py_ssize_t line = min(batch.p_rows.shape[0], batch.q_rows.shape[0])
    cdef Py_ssize_t count = cnp.PyArray_SIZE(out)
    batch.short_rows = job.bins <= SHORT_ROW or (
        job.bins <= SHORT_PACKED_ROW and line >= 4 * LANES and rows_are_packed(job)
    )
    batch.across = line >= 4 and (batch.short_rows or abs(job.p_ahead) < abs(job.p.stride))
    # Rows that lie side by side in memory have to be read together.
    cdef Py_ssize_t unit_rows = (
        min(max(2**24 // job.bins // 8 * 8, 8), <Py_ssize_t> TILE_ROWS) if batch.across else 1
    )
    cdef Plan blocks = limited(
        plan(count, (job.bins + 8) * cost_of(job.measure)), 1, count, unit_rows
    )
    cdef Plan segments = plan(job.bins, count * cost_of(job.measure))
    batch.known = NULL
    if batch.across and not batch.short_rows and count == line <= TILE_ROWS and segments.count > 1:
        share_bins(job, count, segments, &known)
        batch.known, blocks = &known, limited(plan(count, 1), count, count, 1)
    add_up(measure_block, &batch, blocks, &failed, 1)
    return failed > 0


cdef struct LongRow:
    Measuring whole
    Pass kind
    double scale_p, scale_q


cdef bint segment_block(const void* address, Block* block) noexcept nogil:
    cdef const LongRow* row = <const LongRow*> address
    cdef Measuring job = segment_of(&row.whole, block)
    scan_row(&job, row.kind, row.scale_p, row.scale_q, <RowSums*> block.part)
    return True


def row_sums(
    int measure, cnp.ndarray p, cnp.ndarray q, double pseudocount, tuple scales, bint guessed
):
    """The totals of a long row, then its four `Sums`.

    The sums take `scales` for the totals, and are 0 if that is None. If those are `guessed`, no
    count is treated as dominant.
    """
    cdef LongRow row = LongRow(new_measuring(measure, p, q, pseudocount), TOTALS, 0, 0)
    cdef RowSums sums
    if scales is not None:
        row.scale_p, row.scale_q = scales
        row.kind = GUESSED_TERMS if guessed else TERMS
    row.whole.p_ahead, row.whole.q_ahead = CHUNK * row.whole.p.stride, CHUNK * row.whole.q.stride
    add_up(
        segment_block, &row,
        limited(plan(row.whole.bins, cost_of(row.whole.measure)), 1, 2**24, CHUNK),
        <double*> &sums, 6
    )
    return sums.total_p, sums.total_q, sums.value, sums.rest, sums.held, sums.unmatched


def join(
    int measure, double total_p, double total_q, double value, double rest, double held,
    double unmatched,
):
    """The measure of a row, from what `row_sums` gave."""
    return finish_row(<Measure> measure, RowSums(total_p, total_q, value, rest, held, unmatched))


def limits():
    """The lift of the terms, the range of totals, and the smallest divergence that is trusted."""
    return LIFT, SMALLEST_TOTAL, LARGEST_TOTAL, SMALLEST_DIVERGENCE


cdef inline vec minus_log(vec p, real per_nat, mask* valid) noexcept nogil:
    if all_lanes((p >= SMALLEST_NORMAL) & (p <= 1.0)):
        return (splat(0) - log_normal(p)) * per_nat
    valid[0] = valid[0] & (p >= 0.0) & (p <= 1.0)
    return (splat(0) - logarithm(p)) * per_nat


cdef struct Surprisal:
    Operand p
    real* out
    real per_nat


cdef bint surprisal_block(const void* address, Block* block) noexcept nogil:
    cdef const Surprisal* job = <const Surprisal*> address
    cdef long double packed[STAGED]
    cdef Py_ssize_t i, start, count
    cdef const real* source
    cdef real* target
    cdef real per_nat = job.per_nat
    cdef mask valid[1]
    valid[0] = splat(0) == 0.0
    for start from block.start <= start < block.stop by STAGED:
        count, target = min(block.stop - start, <Py_ssize_t> STAGED), job.out + start
        source = read_run(run_in(&job.p, start, count, packed), 0, count, target)
        for i in range(count // LANES):
            store(target + i * LANES, minus_log(load(source + i * LANES), per_nat, valid))
        if count % LANES:
            i = count - count % LANES
            store_first(
                target + i, count - i,
                minus_log(load_first(source + i, count - i, splat(1)), per_nat, valid)
            )
    return all_lanes(valid[0])


def surprisal(cnp.ndarray p, double unit, cnp.ndarray out):
    """Fill `out`, in C order, with -log(p) / unit. Returns whether every p is from 0 to 1."""
    cdef Walk walk
    cdef Surprisal job
    plan_walk(&walk, p, NO_AXIS, False)
    describe(&job.p, p, &walk, False)
    job.out, job.per_nat = <real*> cnp.PyArray_DATA(out), 1 / unit
    return launch(surprisal_block, &job, plan(cnp.PyArray_SIZE(p), 0.04 * sizeof(real)))
