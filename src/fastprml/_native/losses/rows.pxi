# The one row routine of the softmax family: read the labels, sweep, finish each row, write.

from libc.stdlib cimport free, malloc
from libc.string cimport memset

from fastprml._native.simd.exponential cimport scaled_exp
from fastprml._native.simd.logarithm cimport log_one_plus
from fastprml._native.simd.doubles cimport (
    DOUBLE_LANES, narrow, doubles, doubles_all, doubles_floor, doubles_load, doubles_mask,
    doubles_only, doubles_store,
)
from fastprml._native.simd.vector cimport (
    INF, LANES, NOT_A_NUMBER, absolute, fma, fms, fnma, half_difference, load, maximum, real,
    select, splat, store, vec,
)


cdef enum Operation:
    SOFTMAX
    LOG_SOFTMAX
    LOGSUMEXP
    ENTROPY
    DIVERGENCE
    # Those that take labels.
    LOGIT_LOSS
    PROBABILITY_LOSS
    WEIGH  # checks the labels and weights and sums the divisor, without reading the predictions


# A row that is cut into pieces takes three visits, between which the caller merges their row_stats.
cdef enum Stage:
    WHOLE_ROWS
    FIND_PEAKS
    FIND_SUMS
    FINISH


cdef struct RowJob:
    Operation operation
    Table logits, other, result, hessian
    Operand indices, weights, per_row
    bint class_weighted
    double ignored  # NaN for none
    double tolerance  # of the sum of a row of `other`
    real kept  # 1 - ε
    real spread_weight  # sum c ε / K
    double scale  # of the gradient, or of entropy and divergence
    Stage stage
    double* merged  # the row_stats of this piece, [N_SUMS][n_rows]
    Py_ssize_t n_pieces, n_rows
    Totals totals


cdef void read_indices(RowJob* job, Work* work) noexcept nogil:
    # An ignored row gets weight 0. The LABEL counts from the piece's start, and may be outside it.
    cdef const Panel* panel = &work.panel
    cdef double* indices = work.indices
    cdef Py_ssize_t i
    cdef double n_classes = panel.n_classes, first = panel.first_class, ignored = job.ignored
    cdef Py_ssize_t padded = whole_vectors(panel.count)
    cdef doubles index, weight
    cdef doubles_mask known, valid = every_lane()
    read_doubles(&job.indices, panel.first, panel.count, indices)
    for i from 0 <= i < padded by DOUBLE_LANES:
        index = doubles_load(indices + i)
        weight = doubles_only(index != ignored, doubles_load(work.weights + i))
        known = (index >= 0.0) & (index < n_classes) & (doubles_floor(index) == index)
        valid = valid & (known | (weight == 0.0))
        doubles_store(work.weights + i, weight)
        index = doubles_only(known, index)
        doubles_store(indices + i, index)
        narrow(work.row_stats[LABEL] + i, index - first)
    job.totals.valid &= doubles_all(valid)
    if job.class_weighted:
        for i in range(panel.count):
            work.row_stats[SHARE][i] = work.settings.class_weights[
                <Py_ssize_t> indices[i] - panel.first_class
            ]


cdef void exchange(const RowJob* job, Work* work, int first, int stop, bint outward) noexcept nogil:
    cdef Py_ssize_t i, which
    cdef double* merged
    for which in range(first, stop):
        merged = job.merged + which * job.n_rows + work.panel.first
        for i in range(work.panel.count):
            if outward:
                merged[i] = work.row_stats[which][i]
            elif not (which == SHARE and job.indices.data):  # that one is not a sum
                work.row_stats[which][i] = merged[i]


cdef void sweep(const RowJob* job, Work* work) noexcept nogil:
    cdef Operation operation = job.operation
    cdef Term term = EXP
    cdef Py_ssize_t i
    if operation == WEIGH:
        if job.other.rows.data:
            sum_terms(PROBABILITIES, work, work.other, PEAK, MASS)
        return
    if job.indices.data:
        sum_terms(PICK, work, work.logits, PEAK, PICKED)
    elif operation >= LOGIT_LOSS:
        term = TARGET_LOGITS if operation == LOGIT_LOSS else TARGET_LOGS
        sum_terms(term, work, work.logits, PEAK, MASS)
    if operation == PROBABILITY_LOSS:
        work.settings.highest = 1
        sum_terms(PROBABILITIES, work, work.logits, PEAK, REST)
        work.settings.highest = INF
        return
    if operation == DIVERGENCE:
        sum_terms(EXP, work, work.other, OTHER_PEAK, OTHER_REST)
        term = EXP_DIVERGENCE
    elif operation == ENTROPY:
        term = EXP_MOMENT
    elif job.result.rows.data and operation != LOG_SOFTMAX and job.stage != FIND_SUMS:
        term = EXP_SPREAD_KEPT if work.settings.spread else EXP_KEPT
    else:
        term = EXP_SPREAD if work.settings.spread else EXP
    sum_terms(term, work, work.logits, PEAK, REST)
    if operation == LOGSUMEXP:  # an infinite peak is the answer, unless the row has a NaN too
        for i in range(work.panel.count):
            if abs(work.row_stats[PEAK][i]) == INF:
                sum_terms(NANS, work, work.logits, PEAK, MOMENT)
                break


cdef inline vec at(const Work* work, int which, Py_ssize_t i) noexcept nogil:
    return load(work.row_stats[which] + i)


cdef inline vec rest_of(const Work* work, int which, Py_ssize_t i) noexcept nogil:
    # The sum of exp(x / T) over a row, less 1.
    return fma(at(work, which, i), splat(1 / lift()), at(work, which + 1, i) - 1.0)


cdef void finish_unlabelled(const RowJob* job, Work* work) noexcept nogil:
    cdef Py_ssize_t i
    cdef vec rest, gain, value, peak
    for i from 0 <= i < work.panel.count by LANES:
        rest = rest_of(work, REST, i)
        gain = splat(1 / lift()) / (rest + 1.0)
        if job.operation == SOFTMAX:
            store(work.row_stats[GAIN] + i, gain)
            continue
        value = log_one_plus(rest)
        if job.operation == LOGSUMEXP:
            peak = at(work, PEAK, i)
            value = select(
                absolute(peak) == INF,
                select(at(work, MOMENT, i) == 0.0, peak, splat(NOT_A_NUMBER)),
                peak + value,
            )
        elif job.operation == ENTROPY:
            value = fnma(at(work, MOMENT, i) * gain, splat(work.settings.sharpness), value)
            value = value * <real> job.scale
        elif job.operation == DIVERGENCE:
            value = log_one_plus(rest_of(work, OTHER_REST, i)) - value
            value = fma(at(work, MOMENT, i) / (rest + 1.0), splat(1 / (lift() * headroom())), value)
            value = maximum(value, splat(0)) * <real> job.scale
        store(work.row_stats[VALUE] + i, value)


cdef void normalise_targets(RowJob* job, Work* work) noexcept nogil:
    cdef Py_ssize_t i, count = work.panel.count
    cdef vec mass
    check_range(
        work.row_stats[MASS], 1 - job.tolerance, 1 + job.tolerance, work.weights, count, &job.totals
    )
    for i from 0 <= i < count by LANES:
        mass = at(work, MASS, i)
        store(work.row_stats[SHARE] + i, at(work, SHARE, i) / mass)
        store(work.row_stats[PICKED] + i, at(work, PICKED, i) / mass)
        store(work.row_stats[TARGET_GAIN] + i, splat(job.kept) / mass)


cdef void finish_probability_loss(RowJob* job, Work* work) noexcept nogil:
    cdef Py_ssize_t i
    cdef vec picked
    check_range(
        work.row_stats[REST], 1 - job.tolerance, 1 + job.tolerance, work.weights, work.panel.count,
        &job.totals,
    )
    for i from 0 <= i < work.panel.count by LANES:
        picked = at(work, PICKED, i)
        if job.indices.data:
            picked = log_probability(picked)
        store(work.row_stats[VALUE] + i, splat(0) - picked)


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
            if job.class_weighted:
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


cdef void finish_labelled(RowJob* job, Work* work) noexcept nogil:
    cdef Py_ssize_t count = work.panel.count
    if job.other.rows.data:
        normalise_targets(job, work)
    if job.result.rows.data:
        scale_weights(work.weights, job.scale, count, work.row_stats[FACTOR])
    if job.operation == PROBABILITY_LOSS:
        finish_probability_loss(job, work)
    elif job.operation == LOGIT_LOSS:
        if job.indices.data and not job.class_weighted and not work.settings.spread:
            finish_logit_loss(job, work, True)
        else:
            finish_logit_loss(job, work, False)
    if job.hessian.rows.data or work.panel.first_class:
        return
    if job.per_row.data:
        apply_weights(work.weights, work.row_stats[VALUE], count)
        return
    job.totals.weight += weighted_sum(
        work.weights, &work.row_stats[SHARE][0] if job.class_weighted else NULL, count
    )
    if job.operation != WEIGH:
        job.totals.loss += weighted_sum(work.weights, work.row_stats[VALUE], count)


cdef Result kind_of_result(const RowJob* job, const Work* work) noexcept nogil:
    if job.operation == SOFTMAX:
        return SCALED
    if job.operation == LOG_SOFTMAX:
        return SHIFTED
    if job.other.rows.data:
        return SOFT_GRADIENT
    return SMOOTHED_GRADIENT if work.settings.spread else INDEX_GRADIENT


cdef void process_panel(RowJob* job, Work* work) noexcept nogil:
    cdef const Panel* panel = &work.panel
    cdef bint labelled = job.operation >= LOGIT_LOSS, writes = panel.writes
    if labelled:
        read_weights(&job.weights, panel.first, panel.count, work.weights, &job.totals)
    if job.indices.data:
        read_indices(job, work)

    if job.stage != FINISH or writes:
        if job.operation != WEIGH:
            work.logits = transfer(&job.logits, panel, False)
        if writes:
            work.result = place_for(&job.result, panel)
            work.also_wanted = work.result.ahead
        if job.other.rows.data and (job.stage != FIND_PEAKS or not labelled):
            work.other = transfer(&job.other, panel, False)
            if labelled:  # second logits have a sweep of their own to be fetched in
                work.also_wanted = work.other.ahead
        if job.stage > FIND_PEAKS:
            exchange(job, work, PEAK, REST, False)
        elif job.operation <= LOGIT_LOSS:
            find_peaks(work, work.logits, PEAK)
            if job.operation == DIVERGENCE:
                find_peaks(work, work.other, OTHER_PEAK)
        if job.stage != FIND_PEAKS:
            sweep(job, work)
    if job.stage != WHOLE_ROWS:
        exchange(job, work, PEAK, N_SUMS, job.stage != FINISH)
        if job.stage != FINISH:
            return

    if labelled:
        finish_labelled(job, work)
    else:
        finish_unlabelled(job, work)
    if job.hessian.rows.data:
        write_results(HESSIAN, work, place_for(&job.hessian, panel))
        transfer(&job.hessian, panel, True)
    if writes:
        write_results(kind_of_result(job, work), work, work.result)
        transfer(&job.result, panel, True)
    if job.per_row.data and not panel.first_class:
        write(&job.per_row, 0, panel.first, panel.count, work.row_stats[VALUE])


cdef bint process_rows(RowJob* job, Work* work, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    # False if there is no memory for the buffers.
    cdef Panel* panel = &work.panel
    cdef Py_ssize_t i, buffer = plan_panel(panel, &job.logits, stop - start)
    cdef void* memory = malloc((4 * buffer + LANES) * sizeof(real))
    if not memory:
        return False
    cdef real* buffers = <real*> ((<size_t> memory + sizeof(vec) - 1) & -sizeof(vec))
    job.logits.buffer = job.result.buffer = buffers
    job.other.buffer = buffers + buffer
    job.hessian.buffer = buffers + 2 * buffer
    panel.spare = buffers + 3 * buffer
    work.also_wanted = Ahead(<size_t> buffers, 0, 0)
    work.logits.start, work.logits.pitch = buffers, 0
    work.other = work.result = work.logits
    for i in range(N_STATS):
        memset(work.row_stats[i], 0, whole_vectors(panel.capacity) * sizeof(real))
    for i in range(panel.capacity):
        work.weights[i] = 1
        work.row_stats[NEXT_PEAK][i] = work.row_stats[NEXT_OTHER_PEAK][i] = NOT_A_NUMBER
    panel.first, panel.stop, panel.writes = start, stop, job.result.rows.data != NULL
    while panel.first < stop and job.totals.valid:
        panel.count = min(panel.capacity, stop - panel.first)
        panel.lines = whole_vectors(panel.count) // LANES if panel.across else panel.count
        process_panel(job, work)
        panel.first += panel.count
    free(memory)
    return True


cdef bint process_pieces(RowJob* job, Work* work, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    # `start` and `stop` count all the rows of the first piece, then those of the next, and so on.
    cdef Panel* panel = &work.panel
    cdef double* merged = job.merged
    cdef const real* class_weights = work.settings.class_weights
    cdef Py_ssize_t piece, skipped, rows = job.n_rows
    for piece in range(start // rows, (stop - 1) // rows + 1):
        panel.first_class = piece * panel.n_classes // job.n_pieces
        panel.width = (piece + 1) * panel.n_classes // job.n_pieces - panel.first_class
        job.merged = merged + piece * N_SUMS * rows
        work.settings.class_weights = class_weights + panel.first_class * job.class_weighted
        skipped = piece * rows
        if not process_rows(job, work, max(start - skipped, 0), min(stop - skipped, rows)):
            return False
    return True
