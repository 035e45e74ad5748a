# The passes that write a result for each class.

from fastprml._native.simd.vector cimport (
    LANES, fma, fms, fnma, half_difference, load, prefetch, real, select, splat, store, vec,
)


cdef enum Result:
    SCALED
    SHIFTED
    INDEX_GRADIENT
    SMOOTHED_GRADIENT
    SOFT_GRADIENT
    HESSIAN


cdef inline vec result_of(
    Result kind, bint across, const Settings* settings, Line* line, Py_ssize_t i, vec e
) noexcept nogil:
    cdef vec p = e * line.gain, target
    if kind == SCALED:
        return p
    if kind == SHIFTED:  # of the logit itself
        return fms(half_difference(e, line.peak), splat(2 * settings.sharpness), line.special)
    if kind == HESSIAN:  # at the peak, 1 - p would cancel
        return weighted(line.factor, p * select(e == lift(), line.special, splat(1) - p))
    if kind == SOFT_GRADIENT:
        target = fma(load(line.other + i), line.target_gain, splat(settings.spread))
        return weighted(line.factor, fnma(target, class_weight(settings, i, across), p))
    if kind == SMOOTHED_GRADIENT:
        p = fnma(splat(settings.spread), class_weight(settings, i, across), p)
    if across:
        p = select(line.label == 0.0, line.special, p)
        line.label = line.label - 1.0
    return weighted(line.factor, p)


cdef inline void write_lines(
    Result kind, bint across, const Work* work, Lines source, Lines target, int special
) noexcept nogil:
    cdef Settings settings = work.settings
    cdef Py_ssize_t n, i, label, last = work.panel.length - LANES
    cdef Line line
    cdef const real* e
    cdef vec last_e
    cdef size_t wanted
    for n in range(work.panel.lines):
        e = source.start + n * source.pitch
        line.other = work.other.start + n * work.other.pitch
        line.result = target.start + n * target.pitch
        line.peak = row_stat(work.row_stats[PEAK], n, across)
        line.label = row_stat(work.row_stats[LABEL], n, across)
        line.gain = row_stat(work.row_stats[GAIN], n, across)
        line.target_gain = row_stat(work.row_stats[TARGET_GAIN], n, across)
        line.factor = row_stat(work.row_stats[FACTOR], n, across)
        line.special = row_stat(work.row_stats[special], n, across)
        last_e = load(e + last)
        wanted = target.ahead.start + n * target.ahead.per_line
        for i from 0 <= i < last by LANES:
            if kind >= SOFT_GRADIENT:  # the sweeps were busy fetching something else
                prefetch(<void*> wanted)
                wanted += target.ahead.per_vector
            store(line.result + i, result_of(kind, across, &settings, &line, i, load(e + i)))
        if kind >= SOFT_GRADIENT:
            prefetch(<void*> wanted)
        store(line.result + last, result_of(kind, across, &settings, &line, last, last_e))
        if not across and (kind == INDEX_GRADIENT or kind == SMOOTHED_GRADIENT):
            label = <Py_ssize_t> work.row_stats[LABEL][n]
            if 0 <= label < work.panel.length and work.row_stats[FACTOR][n] != 0:
                line.result[label] = work.row_stats[FACTOR][n] * work.row_stats[special][n]


cdef inline void write_either(
    Result kind, const Work* work, Lines source, Lines target, int special
) noexcept nogil:
    if work.panel.across:
        write_lines(kind, True, work, source, target, special)
    else:
        write_lines(kind, False, work, source, target, special)


cdef void write_results(Result kind, const Work* work, Lines target) noexcept nogil:
    # Turns the kept e (or for SHIFTED the logits) into results. They may share their memory.
    if kind == SCALED:
        write_either(SCALED, work, work.result, target, VALUE)
    elif kind == SHIFTED:
        write_either(SHIFTED, work, work.logits, target, VALUE)
    elif kind == INDEX_GRADIENT:
        write_either(INDEX_GRADIENT, work, work.result, target, LABEL_GRADIENT)
    elif kind == SMOOTHED_GRADIENT:
        write_either(SMOOTHED_GRADIENT, work, work.result, target, LABEL_GRADIENT)
    elif kind == SOFT_GRADIENT:
        write_either(SOFT_GRADIENT, work, work.result, target, VALUE)
    else:
        write_either(HESSIAN, work, work.result, target, REST)
