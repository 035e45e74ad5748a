"""The entry points of the softmax and sigmoid families. Python has checked types and shapes."""

cimport numpy as cnp
from libc.math cimport NAN

from fastprml._native.simd.exponential cimport exp_scale
from fastprml._native.simd.vector cimport INF, real

include "../run/nogil.pxi"
include "../tiles/decoding.pxi"
include "../tiles/operands.pxi"
include "../tiles/conversion.pxi"
include "weights.pxi"
include "../tiles/panels.pxi"
include "row_stats.pxi"
include "sweeps.pxi"
include "results.pxi"
include "rows.pxi"
include "elements.pxi"

cnp.import_array()

cdef dict ROW_OPERATIONS = {
    "softmax": SOFTMAX,
    "log_softmax": LOG_SOFTMAX,
    "logsumexp": LOGSUMEXP,
    "entropy": ENTROPY,
    "divergence": DIVERGENCE,
    "logit loss": LOGIT_LOSS,
    "probability loss": PROBABILITY_LOSS,
    "weigh": WEIGH,
}
cdef dict ELEMENT_OPERATIONS = {
    "sigmoid": SIGMOID,
    "logit loss": BINARY_LOGIT_LOSS,
    "probability loss": BINARY_PROBABILITY_LOSS,
    "weigh": BINARY_WEIGH,
}
cdef dict STAGES = {"peaks": FIND_PEAKS, "sums": FIND_SUMS, "finish": FINISH}

n_peaks = REST
n_stats = N_SUMS


def by_columns(cnp.ndarray logits, int axis):
    cdef Walk walk
    cdef Table table
    plan_walk(&walk, logits, axis)
    describe_table(&table, logits, &walk)
    return interleaves(&table)


def rows(
    str operation, cnp.ndarray logits, int axis, double temperature, cnp.ndarray other,
    tuple labelling, double scale, cnp.ndarray per_row, cnp.ndarray result, cnp.ndarray hessian,
    Py_ssize_t start, Py_ssize_t stop, tuple visit=None,
):
    cdef Walk walk
    cdef RowJob job
    cdef Work work
    cdef cnp.ndarray indices = None, weights = None, class_weights = None, merged
    cdef double smoothing = 0, class_weight_sum = 0
    cdef bint done
    job.operation = <Operation> <int> ROW_OPERATIONS[operation]
    job.ignored = NAN
    job.stage = WHOLE_ROWS
    job.scale = scale
    job.totals = Totals(0, 0, True)
    if labelling is not None:
        (
            indices, weights, class_weights, class_weight_sum, job.ignored, smoothing, job.tolerance
        ) = labelling
        job.scale /= temperature

    plan_walk(&walk, logits, axis)
    describe_table(&job.logits, logits, &walk)
    describe_table(&job.other, other, &walk)
    describe_table(&job.result, result, &walk)
    describe_table(&job.hessian, hessian, &walk)
    describe(&job.indices, indices, &walk, False)
    describe(&job.weights, weights, &walk, False)
    describe(&job.per_row, per_row, &walk, False)

    work.panel.first_class = 0
    work.panel.n_classes = work.panel.width = walk.shape[axis]
    if job.operation == WEIGH and other is None:
        work.panel.width = 1  # no table is read, so none needs a buffer
    if visit is not None:
        stage, merged = visit
        job.stage = <Stage> <int> STAGES[stage]
        job.merged = <double*> cnp.PyArray_DATA(merged)
        job.n_pieces, job.n_rows = cnp.PyArray_DIM(merged, 0), cnp.PyArray_DIM(merged, 2)

    job.kept = 1 - smoothing
    job.spread_weight = smoothing * class_weight_sum / work.panel.n_classes
    job.class_weighted = class_weights is not None
    work.settings.exp_scale = exp_scale(temperature, LIFT)
    work.settings.sharpness = 1 / temperature
    work.settings.spread = smoothing / work.panel.n_classes
    work.settings.highest = INF
    work.settings.class_weights = ONES
    work.settings.class_step = job.class_weighted
    if job.class_weighted:
        work.settings.class_weights = <real*> cnp.PyArray_DATA(class_weights)

    with nogil:
        if job.stage == WHOLE_ROWS:
            done = process_rows(&job, &work, start, stop)
        else:
            done = process_pieces(&job, &work, start, stop)
    if not done:
        raise MemoryError
    return job.totals.loss, job.totals.weight, job.totals.valid


def elements(
    str operation, cnp.ndarray predictions, cnp.ndarray labels, cnp.ndarray weights,
    cnp.ndarray pos_weights, double scale, cnp.ndarray losses, cnp.ndarray result,
    cnp.ndarray hessian, Py_ssize_t start, Py_ssize_t stop,
):
    cdef Walk walk
    cdef BinaryJob job
    job.operation = <BinaryOperation> <int> ELEMENT_OPERATIONS[operation]
    job.scale = scale
    job.totals = Totals(0, 0, True)
    plan_walk(&walk, predictions, NO_AXIS)
    describe(&job.predictions, predictions, &walk, False)
    describe(&job.labels, labels, &walk, False)
    describe(&job.weights, weights, &walk, False)
    describe(&job.pos_weights, pos_weights, &walk, False)
    describe(&job.losses, losses, &walk, False)
    describe(&job.result, result, &walk, False)
    describe(&job.hessian, hessian, &walk, False)
    with nogil:
        process_elements(&job, start, stop)
    return job.totals.loss, job.totals.weight, job.totals.valid
