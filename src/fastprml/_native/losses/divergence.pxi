# The divergence between two softmaxes, and its gradient by the second logits.
#
# Needs: tiles/operands.pxi, tiles/panels.pxi, row_stats.pxi, sweeps.pxi, results.pxi, rows.pxi

from fastprml._native.simd.logarithm cimport log_one_plus
from fastprml._native.simd.vector cimport (
    EPSILON, INF, LANES, SMALLEST_NORMAL, fma, half_difference, load, maximum, only, real, select,
    splat, store, vec,
)


cdef struct DivergenceJob:
    RowJob rows
    real gradient_scale


cdef inline vec add_log_ratio(
    Line* line, Py_ssize_t i, vec z, RowTerms* sums, bint kept
) noexcept nogil:
    # The sum of e rounds as that of the other logits does, so that equal rows give exactly 0.
    cdef vec e = add_exp(line, z, sums, kept), term
    cdef vec gap = half_difference(z, line.peak) - half_difference(
        load(line.other + i), line.other_peak
    )
    gap = gap * (2 * line.settings.sharpness * headroom())
    # The negligible addend keeps products from being subnormal, which is slow.
    term = only((e != 0.0) & (gap != 0.0), fma(e, gap, splat(SMALLEST_NORMAL / EPSILON)))
    # A class that q rules out and p does not costs infinity, however small its e.
    sums.third = sums.third + select(gap == INF, gap, term)
    return e


cdef inline void add_plain_ratio(Line* line, Py_ssize_t i, vec z, RowTerms* sums) noexcept nogil:
    add_log_ratio(line, i, z, sums, False)


cdef inline void add_kept_ratio(Line* line, Py_ssize_t i, vec z, RowTerms* sums) noexcept nogil:
    store(line.result + i, add_log_ratio(line, i, z, sums, True))


cdef void divergence_sweep(const RowJob* job, Work* work) noexcept nogil:
    cdef Lines result = work.result
    if not work.panel.writes or job.stage == FIND_SUMS:
        sum_exp(work, work.other, OTHER_PEAK, OTHER_REST, False)
        sum_terms(add_plain_ratio, 3, True, work, work.logits, PEAK, REST)
        return
    # The result may be either of the logits, so p's e goes to a buffer, and q's is made last.
    work.result.start, work.result.pitch = work.buffers[2], work.panel.pitch
    sum_terms(add_kept_ratio, 3, True, work, work.logits, PEAK, REST)
    work.result = result
    sum_exp(work, work.other, OTHER_PEAK, OTHER_REST, True)
    work.other.start, work.other.pitch = work.buffers[2], work.panel.pitch


cdef void divergence_finish(const RowJob* job, Work* work) noexcept nogil:
    cdef Py_ssize_t i
    cdef vec rest, other_rest, value
    for i from 0 <= i < work.panel.count by LANES:
        rest, other_rest = rest_of(work, REST, i), rest_of(work, OTHER_REST, i)
        value = log_one_plus(other_rest) - log_one_plus(rest)
        value = fma(at(work, MOMENT, i) / (rest + 1.0), splat(1 / (lift() * headroom())), value)
        store(work.row_stats[VALUE] + i, maximum(value, splat(0)) * <real> job.scale)
        if work.panel.writes:
            store(work.row_stats[GAIN] + i, splat(1 / lift()) / (other_rest + 1.0))
            store(work.row_stats[TARGET_GAIN] + i, splat(1 / lift()) / (rest + 1.0))
            store(work.row_stats[FACTOR] + i, splat((<const DivergenceJob*> job).gradient_scale))


cdef inline vec divergence_gradient(Line* line, Py_ssize_t i, vec e) noexcept nogil:
    # Not fused, so that equal rows give exactly 0.
    return (e * line.gain - load(line.other + i) * line.target_gain) * line.factor


cdef void divergence_write(const RowJob* job, Work* work) noexcept nogil:
    write_results(divergence_gradient, False, work, work.result, work.result, VALUE)


def divergence(cnp.ndarray p, cnp.ndarray q, int axis, double temperature, double scale, outputs):
    cdef DivergenceJob own
    cdef RowJob* job = &own.rows
    start_job(job, p, axis, temperature)
    describe_table(&job.other, q, &job.walk)
    describe(&job.per_row, outputs.losses, &job.walk, False)
    describe_table(&job.result, outputs.gradient, &job.walk)
    job.scale, own.gradient_scale = scale, scale * <double> outputs.scale / temperature
    run_rows(job, Formula(divergence_sweep, divergence_finish, divergence_write))
