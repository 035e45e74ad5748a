# The entropy of a softmax, and the divergence between two.
#
# Needs: tiles/operands.pxi, row_stats.pxi, sweeps.pxi, rows.pxi

from fastprml._native.simd.logarithm cimport log_one_plus
from fastprml._native.simd.vector cimport (
    EPSILON, INF, LANES, SMALLEST_NORMAL, fma, fnma, half_difference, load, maximum, only, real,
    select, splat, store, vec,
)


cdef inline void add_moment(Line* line, Py_ssize_t i, vec z, RowTerms* sums) noexcept nogil:
    cdef vec e = add_exp(line, z, sums, True), lowest = splat(line.settings.exp_scale.lowest)
    sums.third = fma(e, maximum(z - line.peak, lowest), sums.third)


cdef void entropy_sweep(const RowJob* job, Work* work) noexcept nogil:
    sum_terms(add_moment, 3, True, work, work.logits, PEAK, REST)


cdef void entropy_finish(const RowJob* job, Work* work) noexcept nogil:
    cdef Py_ssize_t i
    cdef vec rest, mean
    for i from 0 <= i < work.panel.count by LANES:
        rest = rest_of(work, REST, i)
        mean = at(work, MOMENT, i) * (splat(1 / lift()) / (rest + 1.0))
        store(
            work.row_stats[VALUE] + i,
            fnma(mean, splat(job.settings.sharpness), log_one_plus(rest)) * <real> job.scale
        )


def entropy(cnp.ndarray logits, int axis, double temperature, double scale, cnp.ndarray out):
    cdef RowJob job
    start_job(&job, logits, axis, temperature)
    describe(&job.per_row, out, &job.walk, False)
    job.scale = scale
    run_rows(&job, Formula(entropy_sweep, entropy_finish, NULL))


cdef inline void add_log_ratio(Line* line, Py_ssize_t i, vec z, RowTerms* sums) noexcept nogil:
    # The sum of e rounds as that of the other logits does, so that equal rows give exactly 0.
    cdef vec e = add_exp(line, z, sums, False), term
    cdef vec gap = half_difference(z, line.peak) - half_difference(
        load(line.other + i), line.other_peak
    )
    gap = gap * (2 * line.settings.sharpness * headroom())
    # The negligible addend keeps products from being subnormal, which is slow.
    term = only((e != 0.0) & (gap != 0.0), fma(e, gap, splat(SMALLEST_NORMAL / EPSILON)))
    # A class that q rules out and p does not costs infinity, however small its e.
    sums.third = sums.third + select(gap == INF, gap, term)


cdef void divergence_sweep(const RowJob* job, Work* work) noexcept nogil:
    sum_exp(work, work.other, OTHER_PEAK, OTHER_REST, False)
    sum_terms(add_log_ratio, 3, True, work, work.logits, PEAK, REST)


cdef void divergence_finish(const RowJob* job, Work* work) noexcept nogil:
    cdef Py_ssize_t i
    cdef vec rest, value
    for i from 0 <= i < work.panel.count by LANES:
        rest = rest_of(work, REST, i)
        value = log_one_plus(rest_of(work, OTHER_REST, i)) - log_one_plus(rest)
        value = fma(at(work, MOMENT, i) / (rest + 1.0), splat(1 / (lift() * headroom())), value)
        store(work.row_stats[VALUE] + i, maximum(value, splat(0)) * <real> job.scale)


def divergence(
    cnp.ndarray p, cnp.ndarray q, int axis, double temperature, double scale, cnp.ndarray out
):
    cdef RowJob job
    start_job(&job, p, axis, temperature)
    describe_table(&job.other, q, &job.walk)
    describe(&job.per_row, out, &job.walk, False)
    job.scale = scale
    run_rows(&job, Formula(divergence_sweep, divergence_finish, NULL))
