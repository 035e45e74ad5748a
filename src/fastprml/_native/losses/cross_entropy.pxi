# Categorical cross-entropy, of logits or of probabilities, and its derivatives.
#
# Needs: tiles/operands.pxi, tiles/weights.pxi, tiles/panels.pxi, row_stats.pxi, sweeps.pxi,
#   results.pxi, rows.pxi, labels.pxi

cimport numpy as cnp

from fastprml._native.simd.exponential cimport scaled_exp
from fastprml._native.simd.logarithm cimport log_one_plus
from fastprml._native.simd.vector cimport (
    INF, LANES, fma, fms, fnma, half_difference, load, select, splat, store, vec,
)


cdef inline void add_target_logits(Line* line, Py_ssize_t i, vec z, RowTerms* sums) noexcept nogil:
    cdef vec target = add_mass(line, i, load(line.other + i), sums)
    sums.third = sums.third + weighted(target, half_difference(z, line.peak))


cdef inline void add_spread(const Line* line, Py_ssize_t i, vec z, RowTerms* sums) noexcept nogil:
    cdef vec target = class_weight(line, i) * line.settings.spread
    sums.third = sums.third + weighted(target, half_difference(z, line.peak))


cdef inline void add_smoothed(Line* line, Py_ssize_t i, vec z, RowTerms* sums) noexcept nogil:
    add_plain_exp(line, i, z, sums)
    add_spread(line, i, z, sums)


cdef inline void add_kept_smoothed(Line* line, Py_ssize_t i, vec z, RowTerms* sums) noexcept nogil:
    add_kept_exp(line, i, z, sums)
    add_spread(line, i, z, sums)


cdef void logit_loss_sweep(const RowJob* job, Work* work) noexcept nogil:
    cdef bint kept = work.panel.writes and job.stage != FIND_SUMS
    if job.indices.data:
        pick_labelled(work)
    else:
        sum_terms(add_target_logits, 3, False, work, work.logits, PEAK, MASS)
    if not job.settings.spread:
        sum_exp(work, work.logits, PEAK, REST, kept)
    elif kept:
        sum_terms(add_kept_smoothed, 3, True, work, work.logits, PEAK, REST)
    else:
        sum_terms(add_smoothed, 3, True, work, work.logits, PEAK, REST)


cdef inline void finish_logit_loss(const RowJob* job, Work* work, bint plain) noexcept nogil:
    # With w = c (kept t + ε / K), the loss is (sum w) log(1 + rest) - (sum w x) / T, in which
    # nothing cancels, and the gradient is ((sum w) p - w) / T. `plain`: w is a one-hot row.
    cdef Settings settings = work.settings
    cdef Py_ssize_t i
    cdef bint indexed = plain or job.indices.data != NULL
    cdef bint gradient = job.result.rows.data != NULL
    cdef vec rest, value, inverse, x, picked, p, miss
    cdef vec share = splat(1), own = share, weight = share
    for i from 0 <= i < work.panel.count by LANES:
        rest = rest_of(work, REST, i)
        picked = at(work, PICKED, i)
        if indexed:
            picked = half_difference(picked, at(work, PEAK, i))
        x = picked + picked
        if not plain:
            if job.settings.class_step:
                share = at(work, SHARE, i)
            own = share * job.kept
            weight = own + job.spread_weight
            picked = weighted(own if indexed else splat(job.kept), picked) + at(work, SPREAD, i)
        if not job.hessian.rows.data:
            value = fnma(picked, splat(2 * settings.sharpness), weight * log_one_plus(rest))
            store(
                work.row_stats[VALUE] + i, value if plain else select(weight == 0.0, weight, value)
            )
        if not gradient:
            continue
        inverse = splat(1) / (rest + 1.0)
        store(work.row_stats[GAIN] + i, weight * inverse * (1 / lift()))
        store(work.row_stats[REST] + i, rest * inverse)  # 1 - p at the peak
        if not plain:
            store(work.row_stats[FACTOR] + i, select(weight == 0.0, weight, at(work, FACTOR, i)))
        if indexed:
            p = scaled_exp(x, settings.exp_scale) * (inverse * (1 / lift()))
            miss = select(x == 0.0, rest * inverse, splat(1) - p)
            if plain:
                value = splat(0) - miss
            else:
                value = fnma(own, miss, fms(p, splat(job.spread_weight), share * settings.spread))
            store(work.row_stats[LABEL_GRADIENT] + i, value)


cdef void logit_loss_finish(const RowJob* job, Work* work) noexcept nogil:
    normalise_targets(job, work)
    if work.panel.writes:
        scale_weights(work.weights, job.scale, work.panel.count, work.row_stats[FACTOR])
    if job.indices.data and not job.settings.class_step and not job.settings.spread:
        finish_logit_loss(job, work, True)
    else:
        finish_logit_loss(job, work, False)
    tally_rows(job, work)


cdef inline vec with_label(Line* line, vec gradient) noexcept nogil:
    # Along a row, the label's own entry is put in afterwards.
    if line.across:
        gradient = select(line.label == 0.0, line.special, gradient)
        line.label = line.label - 1.0
    return weighted(line.factor, gradient)


cdef inline vec index_gradient(Line* line, Py_ssize_t i, vec e) noexcept nogil:
    return with_label(line, e * line.gain)


cdef inline vec smoothed_gradient(Line* line, Py_ssize_t i, vec e) noexcept nogil:
    return with_label(line, fnma(splat(line.settings.spread), class_weight(line, i), e * line.gain))


cdef inline vec soft_gradient(Line* line, Py_ssize_t i, vec e) noexcept nogil:
    cdef vec target = fma(load(line.other + i), line.target_gain, splat(line.settings.spread))
    return weighted(line.factor, fnma(target, class_weight(line, i), e * line.gain))


cdef inline vec curvature(Line* line, Py_ssize_t i, vec e) noexcept nogil:
    cdef vec p = e * line.gain  # at the peak, 1 - p would cancel
    return weighted(line.factor, p * select(e == lift(), line.special, splat(1) - p))


cdef void logit_loss_write(const RowJob* job, Work* work) noexcept nogil:
    cdef Lines hessian, result = work.result
    cdef Py_ssize_t n, label
    if job.hessian.rows.data:
        hessian = place_for(&job.hessian, &work.panel, work.buffers[2])
        write_results(curvature, True, work, result, hessian, REST)
        transfer(&job.hessian, &work.panel, work.buffers[2], True)
    if job.other.rows.data:
        write_results(soft_gradient, True, work, result, result, VALUE)
        return
    if job.settings.spread:
        write_results(smoothed_gradient, False, work, result, result, LABEL_GRADIENT)
    else:
        write_results(index_gradient, False, work, result, result, LABEL_GRADIENT)
    for n in range(0 if work.panel.across else work.panel.lines):
        label = <Py_ssize_t> work.row_stats[LABEL][n]
        if 0 <= label < work.panel.length and work.row_stats[FACTOR][n] != 0:
            result.start[n * result.pitch + label] = (
                work.row_stats[FACTOR][n] * work.row_stats[LABEL_GRADIENT][n]
            )


def logit_loss(cnp.ndarray logits, int axis, double temperature, targets, outputs):
    cdef RowJob job
    start_job(&job, logits, axis, temperature)
    describe_targets(&job, targets)
    describe(&job.per_row, outputs.losses, &job.walk, False)
    describe_table(&job.result, outputs.gradient, &job.walk)
    describe_table(&job.hessian, outputs.hessian, &job.walk)
    job.scale = <double> outputs.scale / temperature
    return as_tuple(run_rows(&job, Formula(logit_loss_sweep, logit_loss_finish, logit_loss_write)))


cdef inline void add_target_logs(Line* line, Py_ssize_t i, vec p, RowTerms* sums) noexcept nogil:
    cdef vec target = add_mass(line, i, load(line.other + i), sums)
    sums.third = sums.third + weighted(target, log_probability(p))


cdef void probability_loss_sweep(const RowJob* job, Work* work) noexcept nogil:
    if job.indices.data:
        pick_labelled(work)
    else:
        sum_terms(add_target_logs, 3, False, work, work.logits, PEAK, MASS)
    work.settings.highest = 1
    sum_probabilities(work, work.logits, REST)
    work.settings.highest = INF


cdef void probability_loss_finish(const RowJob* job, Work* work) noexcept nogil:
    cdef Py_ssize_t i, count = work.panel.count
    cdef vec picked
    normalise_targets(job, work)
    check_range(
        work.row_stats[REST], 1 - job.tolerance, 1 + job.tolerance, work.weights, count,
        &work.totals
    )
    for i from 0 <= i < count by LANES:
        picked = at(work, PICKED, i)
        store(
            work.row_stats[VALUE] + i, splat(0)
            - (log_probability(picked) if job.indices.data else picked)
        )
    tally_rows(job, work)


def probability_loss(cnp.ndarray probabilities, int axis, targets, outputs):
    cdef RowJob job
    start_job(&job, probabilities, axis, 1)
    describe_targets(&job, targets)
    describe(&job.per_row, outputs.losses, &job.walk, False)
    job.finds_peaks = False
    return as_tuple(run_rows(&job, Formula(probability_loss_sweep, probability_loss_finish, NULL)))
