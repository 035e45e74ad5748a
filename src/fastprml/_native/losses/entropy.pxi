# The entropy of a softmax.
#
# Needs: tiles/operands.pxi, row_stats.pxi, sweeps.pxi, rows.pxi

from fastprml._native.simd.logarithm cimport log_one_plus
from fastprml._native.simd.vector cimport LANES, fma, fnma, maximum, real, splat, store, vec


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
