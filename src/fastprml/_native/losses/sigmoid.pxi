# The sigmoid family and binary cross-entropy: one element at a time, a panel at a time.
#
# Needs: tiles/operands.pxi, tiles/conversion.pxi, tiles/weights.pxi, row_stats.pxi, rows.pxi

cimport numpy as cnp

from fastprml._native.run.pool cimport Block, add_up, limited, plan
from fastprml._native.simd.exponential cimport ExpScale, exp_scale, scaled_exp, without_subnormals
from fastprml._native.simd.logarithm cimport log_ratio
from fastprml._native.simd.vector cimport (
    INF, LANES, SINGLE, absolute, all_lanes, fma, load, mask, prefetch, real, select, splat, store,
    vec,
)


cdef enum:
    MAX_ELEMENTS = 512


cdef enum BinaryOperation:
    SIGMOID
    BINARY_LOGIT_LOSS
    BINARY_PROBABILITY_LOSS
    BINARY_WEIGH  # checks the labels and weights, and sums the weights


cdef struct BinaryJob:
    BinaryOperation operation
    Operand predictions, labels, weights, pos_weights, losses, result, hessian
    Walk walk
    double scale  # of the gradient


cdef struct Elements:
    vec alignment  # for the arrays that follow
    double labels[MAX_ELEMENTS]
    double weights[MAX_ELEMENTS]
    real factors[MAX_ELEMENTS]  # weights times the scale
    real positive[MAX_ELEMENTS]  # w t
    real negative[MAX_ELEMENTS]  # 1 - t
    real predictions[MAX_ELEMENTS]
    real losses[MAX_ELEMENTS]
    real result[MAX_ELEMENTS]
    real hessian[MAX_ELEMENTS]
    Py_ssize_t first, count
    bint weighted
    Totals totals
    size_t ahead, labels_ahead, label_step  # memory that a later panel will read


cdef real* place_of(const Operand* operand, const Elements* panel, real* buffer) noexcept nogil:
    cdef real* own = NULL
    if operand.data and panel.count % LANES == 0:
        own = in_place(operand, panel.first, panel.count)
    return own if own else buffer


cdef real* fetch(const Operand* operand, const Elements* panel, real* buffer) noexcept nogil:
    cdef real* place = place_of(operand, panel, buffer)
    if place == buffer:
        store(buffer + whole_vectors(panel.count) - LANES, splat(0))
        read(operand, 0, panel.first, panel.count, buffer)
    return place


cdef void deliver(
    const Operand* operand, const Elements* panel, real* place, real* buffer
) noexcept nogil:
    if operand.data and place == buffer:
        write(operand, 0, panel.first, panel.count, buffer)


cdef void read_targets(const BinaryJob* job, Elements* panel) noexcept nogil:
    cdef Py_ssize_t i, count = panel.count
    cdef double* exact = panel.labels
    cdef const real* source
    cdef mask valid = splat(0) == 0.0
    cdef vec t, weight
    if SINGLE and job.labels.encoding.kind == b"f" and job.labels.encoding.size > 4:
        # Rounding a label near 1 first would spoil its complement.
        read_doubles(&job.labels, panel.first, count, exact)
        for i in range(whole_vectors(count)):
            panel.positive[i] = exact[i]
            panel.negative[i] = 1 - exact[i]
        for i from 0 <= i < count by LANES:
            valid = valid & (load(panel.positive + i) >= 0.0) & (load(panel.negative + i) >= 0.0)
    else:
        source = fetch(&job.labels, panel, panel.positive)
        for i from 0 <= i < count by LANES:
            t = load(source + i)
            valid = valid & (t >= 0.0) & (t <= 1.0)
            store(panel.positive + i, t)
            store(panel.negative + i, splat(1) - t)
    if not all_lanes(valid):  # which is no error where the weight is 0
        check_range(panel.positive, 0, 1, panel.weights, count, &panel.totals)
        check_range(panel.negative, 0, 1, panel.weights, count, &panel.totals)
    if job.pos_weights.data:
        source = fetch(&job.pos_weights, panel, panel.losses)
        valid = splat(0) == 0.0
        for i from 0 <= i < count by LANES:
            weight = load(source + i)
            valid = valid & (weight >= 0.0) & (weight < INF)
            store(panel.positive + i, load(panel.positive + i) * weight)
        panel.totals.valid &= all_lanes(valid)


cdef inline void prefetch_labels(size_t ahead, size_t step, Py_ssize_t i) noexcept nogil:
    prefetch(<void*> (ahead + i * step))
    if LANES > 8:  # so many labels of eight bytes take two cache lines
        prefetch(<void*> (ahead + (i + 8) * step))


cdef inline void logistic(
    const real* logits, Elements* panel, real* result, real* hessian,
    bint with_loss, bint with_gradient, bint with_hessian,
) noexcept nogil:
    # Splitting at 0 keeps exp from overflowing, and keeps the digits of a tiny loss or gradient.
    # A subnormal e is slow, and is worth keeping only where a weight could make it count.
    cdef ExpScale unit = exp_scale(1, LIFT) if panel.weighted else exp_scale(1, 0)
    cdef real lowering = 1 / lift() if panel.weighted else 1
    cdef Py_ssize_t i, count = panel.count
    cdef size_t ahead = panel.ahead, labels_ahead = panel.labels_ahead, step = panel.label_step
    cdef vec z, e, larger, smaller, wrong, right, loss, slope
    cdef mask up
    for i from 0 <= i < count by LANES:
        prefetch(<void*> (ahead + i * sizeof(real)))
        if with_gradient or not with_loss:
            prefetch(<void*> (<size_t> (result + i) + MAX_ELEMENTS * sizeof(real)))
        if with_hessian:
            prefetch(<void*> (<size_t> (hessian + i) + MAX_ELEMENTS * sizeof(real)))
        e = without_subnormals(scaled_exp(-absolute(load(logits + i)), unit))
        store(panel.losses + i, e * lowering)
    # In one loop, the chain of dependent steps would be too long for the CPU to overlap vectors.
    for i from 0 <= i < count by LANES:
        prefetch_labels(labels_ahead, step, i)
        z, e = load(logits + i), load(panel.losses + i)
        up = z > 0.0
        larger = splat(1) / (e + 1.0)  # σ(|z|)
        smaller = e * larger
        if not (with_loss or with_gradient):
            store(result + i, select(up, larger, smaller))
            continue
        # The weights of the side that the logit speaks against, and of the other.
        wrong = select(up, load(panel.negative + i), load(panel.positive + i))
        right = select(up, load(panel.positive + i), load(panel.negative + i))
        if with_loss:
            loss = log_ratio(e / (e + 2.0))  # log(1 + e)
            store(panel.losses + i, fma(wrong + right, loss, weighted(wrong, absolute(z))))
        if with_gradient:
            slope = wrong * larger - right * smaller
            slope = select(up, slope, splat(0) - slope)
            store(result + i, weighted(load(panel.factors + i), slope))
        if with_hessian:
            store(hessian + i, weighted(load(panel.factors + i), larger * smaller))


cdef void binary_log_loss(
    const BinaryJob* job, const real* predictions, Elements* panel
) noexcept nogil:
    cdef Py_ssize_t i
    cdef vec p, q, positive, negative, lost, loss
    cdef mask hit, valid = splat(0) == 0.0
    for i from 0 <= i < panel.count by LANES:
        prefetch(<void*> (panel.ahead + i * sizeof(real)))
        prefetch_labels(panel.labels_ahead, panel.label_step, i)
        p = load(predictions + i)
        valid = valid & (p >= 0.0) & (p <= 1.0)
        positive, negative = load(panel.positive + i), load(panel.negative + i)
        q = splat(1) - p
        # log(1 - p) = log(q) - lost / q. Only a q over 1/2 is rounded; 1 + p is near enough 1 / q.
        lost = (p - (splat(1) - q)) * (p + 1.0)
        hit = negative == 0.0
        if all_lanes(hit | (positive == 0.0)):
            loss = select(hit, splat(0), lost) - log_probability(select(hit, p, q))
        else:
            loss = weighted(negative, lost - log_probability(q))
            loss = loss - weighted(positive, log_probability(p))
        store(panel.losses + i, loss)
    if not all_lanes(valid):
        check_range(predictions, 0, 1, panel.weights, panel.count, &panel.totals)


cdef bint process_elements(const void* address, Block* block) noexcept nogil:
    cdef const BinaryJob* job = <const BinaryJob*> address
    cdef Py_ssize_t stop = block.stop
    cdef Elements panel
    cdef const real* predictions = NULL
    cdef real* result
    cdef real* hessian
    panel.first, panel.count, panel.totals = block.start, 0, Totals(0, 0, True)
    panel.weighted = job.weights.data != NULL or job.pos_weights.data != NULL
    while panel.first < stop and panel.totals.valid:
        if job.weights.data or not 0 < panel.count <= stop - panel.first:  # else as they were
            panel.count = min(stop - panel.first, <Py_ssize_t> MAX_ELEMENTS)
            if job.operation != SIGMOID:
                read_weights(&job.weights, panel.first, panel.count, panel.weights, &panel.totals)
                if job.result.data:
                    scale_weights(panel.weights, job.scale, panel.count, panel.factors)
        panel.ahead = panel.labels_ahead = look_further(&job.predictions, &panel)
        panel.label_step = 0
        if job.labels.data:
            read_targets(job, &panel)
            panel.labels_ahead = look_further(&job.labels, &panel)
            panel.label_step = job.labels.strides[0]
        if job.operation != BINARY_WEIGH:
            predictions = fetch(&job.predictions, &panel, panel.predictions)
        result = place_of(&job.result, &panel, panel.result)
        hessian = place_of(&job.hessian, &panel, panel.hessian)

        if job.operation == SIGMOID:
            logistic(predictions, &panel, result, hessian, False, False, False)
        elif job.operation == BINARY_PROBABILITY_LOSS:
            binary_log_loss(job, predictions, &panel)
        elif job.hessian.data:
            logistic(predictions, &panel, result, hessian, False, True, True)
        elif job.result.data:
            logistic(predictions, &panel, result, hessian, True, True, False)
        elif job.operation == BINARY_LOGIT_LOSS:
            logistic(predictions, &panel, result, hessian, True, False, False)

        deliver(&job.result, &panel, result, panel.result)
        deliver(&job.hessian, &panel, hessian, panel.hessian)
        if job.losses.data:
            if job.weights.data:
                apply_weights(panel.weights, panel.losses, panel.count)
            write(&job.losses, 0, panel.first, panel.count, panel.losses)
        elif job.operation != SIGMOID and not job.hessian.data:
            panel.totals.weight += (
                weighted_sum(panel.weights, NULL, panel.count) if job.weights.data else panel.count
            )
            if job.operation != BINARY_WEIGH:
                panel.totals.loss += weighted_sum(panel.weights, panel.losses, panel.count)
        panel.first += panel.count
    block.part[0], block.part[1] = panel.totals.loss, panel.totals.weight
    return panel.totals.valid


cdef inline size_t look_further(const Operand* operand, const Elements* panel) noexcept nogil:
    return <size_t> locate(operand, panel.first) + <size_t> (8 * MAX_ELEMENTS * operand.strides[0])


cdef void start_binary_job(
    BinaryJob* job, BinaryOperation operation, cnp.ndarray predictions
) noexcept:
    job.operation = operation
    plan_walk(&job.walk, predictions, NO_AXIS, True)
    describe(&job.predictions, predictions, &job.walk, False)
    job.labels.data = job.weights.data = job.pos_weights.data = NULL
    job.losses.data = job.result.data = job.hessian.data = NULL


cdef tuple run_elements(const BinaryJob* job, Py_ssize_t size):
    cdef double cost = sizeof(real) * BYTE_COST * (4 if job.labels.data else 2)
    cdef Totals totals
    totals.valid = add_up(
        process_elements, job, limited(plan(size, cost), 1, size, MAX_ELEMENTS), &totals.loss, 2
    )
    return as_tuple(totals)


cdef tuple binary_loss(
    BinaryOperation operation, cnp.ndarray predictions, labels, targets, outputs
):
    cdef BinaryJob job
    start_binary_job(&job, operation, predictions)
    describe(&job.labels, labels, &job.walk, False)
    describe(&job.weights, targets.weights, &job.walk, False)
    describe(&job.pos_weights, targets.pos_weights, &job.walk, False)
    if outputs is not None:
        describe(&job.losses, outputs.losses, &job.walk, False)
        describe(&job.result, outputs.gradient, &job.walk, False)
        describe(&job.hessian, outputs.hessian, &job.walk, False)
        job.scale = outputs.scale
    return run_elements(&job, cnp.PyArray_SIZE(predictions))


def sigmoid(cnp.ndarray logits, cnp.ndarray out):
    cdef BinaryJob job
    start_binary_job(&job, SIGMOID, logits)
    describe(&job.result, out, &job.walk, False)
    run_elements(&job, cnp.PyArray_SIZE(logits))


def check_binary_targets(cnp.ndarray logits, targets, bint read_labels):
    return binary_loss(BINARY_WEIGH, logits, targets.labels if read_labels else None, targets, None)


def binary_logit_loss(cnp.ndarray logits, targets, outputs):
    return binary_loss(BINARY_LOGIT_LOSS, logits, targets.labels, targets, outputs)


def binary_probability_loss(cnp.ndarray probabilities, targets, outputs):
    return binary_loss(BINARY_PROBABILITY_LOSS, probabilities, targets.labels, targets, outputs)
