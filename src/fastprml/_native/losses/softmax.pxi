# Softmax, its logarithm, and its normaliser.
#
# Needs: tiles/operands.pxi, row_stats.pxi, sweeps.pxi, results.pxi, rows.pxi

from fastprml._native.simd.logarithm cimport log_one_plus
from fastprml._native.simd.vector cimport (
    INF, LANES, NOT_A_NUMBER, absolute, fms, half_difference, is_nan, only, select, splat, store,
    vec,
)


cdef void softmax_sweep(const RowJob* job, Work* work) noexcept nogil:
    sum_exp(work, work.logits, PEAK, REST, job.stage != FIND_SUMS)


cdef void softmax_finish(const RowJob* job, Work* work) noexcept nogil:
    cdef Py_ssize_t i
    for i from 0 <= i < work.panel.count by LANES:
        store(work.row_stats[GAIN] + i, splat(1 / lift()) / (rest_of(work, REST, i) + 1.0))


cdef inline vec probability(Line* line, Py_ssize_t i, vec e) noexcept nogil:
    return e * line.gain


cdef void softmax_write(const RowJob* job, Work* work) noexcept nogil:
    write_results(probability, False, work, work.result, work.result, VALUE)


def softmax(cnp.ndarray logits, int axis, double temperature, cnp.ndarray out):
    cdef RowJob job
    start_job(&job, logits, axis, temperature)
    describe_table(&job.result, out, &job.walk)
    run_rows(&job, Formula(softmax_sweep, softmax_finish, softmax_write))


cdef void plain_sweep(const RowJob* job, Work* work) noexcept nogil:
    sum_exp(work, work.logits, PEAK, REST, False)


cdef void log_total_finish(const RowJob* job, Work* work) noexcept nogil:
    cdef Py_ssize_t i
    for i from 0 <= i < work.panel.count by LANES:
        store(work.row_stats[VALUE] + i, log_one_plus(rest_of(work, REST, i)))


cdef inline vec log_of_probability(Line* line, Py_ssize_t i, vec z) noexcept nogil:
    return fms(half_difference(z, line.peak), splat(2 * line.settings.sharpness), line.special)


cdef void log_softmax_write(const RowJob* job, Work* work) noexcept nogil:
    write_results(log_of_probability, False, work, work.logits, work.result, VALUE)


def log_softmax(cnp.ndarray logits, int axis, double temperature, cnp.ndarray out):
    cdef RowJob job
    start_job(&job, logits, axis, temperature)
    describe_table(&job.result, out, &job.walk)
    run_rows(&job, Formula(plain_sweep, log_total_finish, log_softmax_write))


cdef inline void count_nans(Line* line, Py_ssize_t i, vec z, RowTerms* sums) noexcept nogil:
    sums.first = sums.first + only(is_nan(z), splat(1))


cdef void logsumexp_sweep(const RowJob* job, Work* work) noexcept nogil:
    cdef Py_ssize_t i
    plain_sweep(job, work)
    for i in range(work.panel.count):
        if abs(work.row_stats[PEAK][i]) == INF:  # that is the answer, unless there is a NaN too
            sum_terms(count_nans, 1, False, work, work.logits, PEAK, MOMENT)
            break


cdef void logsumexp_finish(const RowJob* job, Work* work) noexcept nogil:
    cdef Py_ssize_t i
    cdef vec peak, limit
    log_total_finish(job, work)
    for i from 0 <= i < work.panel.count by LANES:
        peak = at(work, PEAK, i)
        limit = select(at(work, MOMENT, i) == 0.0, peak, splat(NOT_A_NUMBER))
        store(
            work.row_stats[VALUE] + i,
            select(absolute(peak) == INF, limit, peak + at(work, VALUE, i))
        )


def logsumexp(cnp.ndarray logits, int axis, cnp.ndarray out):
    cdef RowJob job
    start_job(&job, logits, axis, 1)
    describe(&job.per_row, out, &job.walk, False)
    run_rows(&job, Formula(logsumexp_sweep, logsumexp_finish, NULL))
