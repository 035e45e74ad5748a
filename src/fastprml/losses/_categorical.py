"""Cross-entropy over K classes, from logits or from probabilities."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array, DType, dense, float_type
from fastprml._input.axes import Axis, as_targets, check_axis, check_rows, like, per_class
from fastprml._input.numbers import as_numbers
from fastprml._input.options import check_choice, real_number, whole_number
from fastprml._input.weights import as_weights, check_weights
from fastprml.losses._arguments import (
    Predictions,
    computing_type,
    derivatives_of,
    for_each_row,
    no_classes,
    tempered,
)
from fastprml.losses._kernels import BUILDS, Criterion, Outputs, Targets
from fastprml.losses._refusals import refuse_categorical, refuse_swapped
from fastprml.losses._results import (
    REDUCTIONS,
    FloatOrArray,
    GradHess,
    LossAndGrad,
    Reduction,
    reduced,
    scalar_or_array,
)

# class_weight, ignore_index, label_smoothing and temperature
Options = tuple[ArrayLike | None, int | None, float, float]


def softmax_cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    axis: Axis = -1,
    sample_weight: ArrayLike | None = None,
    class_weight: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    temperature: float = 1.0,
    reduction: Reduction = "mean",
) -> FloatOrArray:
    """Cross-entropy of ``p = softmax(logits / T)``, with no temporary of the logits' size.

    With target ``t``, a row's loss is ``-s * sum(c * ((1 - ε) * t + ε / K) * log(p))``.

    Parameters
    ----------
    logits : array_like, shape (..., K)
        A ``-inf`` is a class of probability 0. A row with NaN, ``+inf`` or only ``-inf`` has a NaN
        loss, unless it is ignored or has weight 0.
    labels : array_like, shape (...) or (..., K)
        Class indices, or probabilities whose rows sum to 1.
    axis : int or str
        The axis of the classes.
    sample_weight : array_like, optional
        s, for each row or for each entry of the rows' first axes.
    class_weight : array_like, shape (K,), optional
        c. A Series or a dict is matched by label.
    ignore_index : int, optional
        Rows with this class index are left out.
    label_smoothing : float
        ε, in [0, 1].
    temperature : float
        T, above 0.
    reduction : {"mean", "sum", "none"}
        The mean divides by the sum of ``s * sum(c * t)`` over the rows, and is 0 if that is 0.

    Returns
    -------
    float, or for ``"none"`` an ndarray of shape (...)

    Examples
    --------
    >>> logits = [[0.0, 1.0], [2.0, 0.0]]
    >>> fp.softmax_cross_entropy(logits, [0, 1], class_weight=[1, 3])
    1.92351143016178...
    >>> fp.softmax_cross_entropy(logits, [1, -100], ignore_index=-100, reduction="none")
    array([0.31326169, 0.        ])
    """
    options = class_weight, ignore_index, label_smoothing, temperature
    return _cross_entropy("logits", logits, labels, axis, sample_weight, reduction, options)[0]


def softmax_cross_entropy_and_grad(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    axis: Axis = -1,
    sample_weight: ArrayLike | None = None,
    class_weight: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    temperature: float = 1.0,
    reduction: Reduction = "mean",
    out: Array | None = None,
) -> LossAndGrad:
    """`softmax_cross_entropy` and its derivative by the logits, in one pass.

    With no options, the gradient is ``(softmax(logits) - t) / n`` for n rows.

    Parameters
    ----------
    logits, labels, axis, sample_weight, class_weight, ignore_index, label_smoothing, temperature
        As for `softmax_cross_entropy`.
    reduction : {"mean", "sum", "none"}
        For ``"none"``, each row of the gradient is that of the row's own loss.
    out : array, optional
        Receives the gradient. It may be ``logits`` itself, which an error leaves as they were.

    Returns
    -------
    LossAndGrad
        ``loss``, and ``grad`` of shape (..., K).

    Examples
    --------
    >>> loss, grad = fp.softmax_cross_entropy_and_grad([[0.0, np.log(3)]], [1])
    >>> grad
    array([[ 0.25, -0.25]])
    """
    options = class_weight, ignore_index, label_smoothing, temperature
    loss, grad, _, _ = _cross_entropy(
        "logits", logits, labels, axis, sample_weight, reduction, options, 1, out
    )
    return LossAndGrad(loss, grad if out is None else out)


def softmax_cross_entropy_grad_hess(
    logits: ArrayLike, labels: ArrayLike, *, axis: Axis = -1, sample_weight: ArrayLike | None = None
) -> GradHess:
    """Each row's gradient ``s * (p - t)`` and Hessian diagonal ``s * p * (1 - p)``, for boosting.

    Parameters
    ----------
    logits, labels, axis, sample_weight
        As for `softmax_cross_entropy`.

    Returns
    -------
    GradHess
        ``grad`` and ``hess``, each of shape (..., K) and in the logits' memory order. They are not
        divided by the number of rows.

    Examples
    --------
    >>> fp.softmax_cross_entropy_grad_hess([[0.0, np.log(3)]], [1.0])
    GradHess(grad=array([[ 0.25, -0.25]]), hess=array([[0.1875, 0.1875]]))
    """
    _, grad, hess, _ = _cross_entropy("logits", logits, labels, axis, sample_weight, "sum", None, 2)
    return GradHess(grad, hess)


def categorical_cross_entropy(
    probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    axis: Axis = -1,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
) -> FloatOrArray:
    """Cross-entropy ``-s * sum(t * log(p))`` of predicted probabilities, which are not clipped.

    Parameters
    ----------
    probabilities : array_like, shape (..., K)
        In [0, 1], with rows that sum to 1 within 0.01. They are used as they are.
    labels, axis, sample_weight, reduction
        As for `softmax_cross_entropy`.
    classes : sequence of K, optional
        The class of each column, so that ``labels`` may be of any type. A frame's columns serve.

    Returns
    -------
    float, or for ``"none"`` an ndarray of shape (...)

    Examples
    --------
    >>> fp.categorical_cross_entropy([[0.5, 0.5], [1.0, 0.0]], [0, 1], reduction="none")
    array([0.69314718,        inf])
    """
    return _cross_entropy(
        "probabilities",
        probabilities,
        labels,
        axis,
        sample_weight,
        reduction,
        None,
        classes=classes,
    )[0]


def loss_and_divisor(
    logits: Array, labels: Array, sample_weight: Array | None, options: Options
) -> tuple[float, float]:
    """The two sums whose ratio is the mean loss. Unlike means, they add up over chunks."""
    total, _, _, weight = _cross_entropy(
        "logits", logits, labels, -1, sample_weight, "sum", options
    )
    return total, weight


def _cross_entropy(
    name: Predictions,
    predictions: ArrayLike,
    labels: ArrayLike,
    axis: Axis,
    sample_weight: ArrayLike | None,
    reduction: Reduction,
    options: Options | None,
    derivatives: int = 0,
    out: Array | None = None,
    classes: ArrayLike | None = None,
) -> tuple[Any, Any, Any, float]:
    """The loss, the gradient, the Hessian (None past ``derivatives``) and the mean's divisor."""
    z = as_numbers(predictions, name)
    axis = check_axis(axis, z, name, predictions)
    check_choice(reduction, "reduction", REDUCTIONS)
    if z.ndim > 1:
        names = name, "labels", "sample_weight"
        check_rows(names, predictions, labels, sample_weight, axis=int(axis == 0))
    kernels, temperature, targets = read_criterion(
        name, predictions, z, axis, labels, sample_weight, options, classes
    )
    y, weights, class_weights, ignored, _, _ = targets
    grad, hess, in_place = derivatives_of(z, derivatives, out, y, weights, class_weights)
    divisor, valid = float(z.size // z.shape[axis]), True
    uneven = weights is not None or class_weights is not None or ignored == ignored
    # The mean's divisor is needed before the gradient is written, and so is any error.
    if in_place or (derivatives and uneven and reduction == "mean"):
        read_rows = in_place or class_weights is not None
        _, divisor, valid = kernels.check_targets(z, axis, targets, read_rows)
    scale = reduced(1.0, divisor, "mean") if valid and derivatives and reduction == "mean" else 1.0
    losses = for_each_row(z, name, axis, float_type(z)) if reduction == "none" else None
    outputs = Outputs(losses, grad, hess, scale)
    if valid and name == "logits":
        total, weight, valid = kernels.logit_loss(z, axis, temperature, targets, outputs)
    elif valid:
        total, weight, valid = kernels.probability_loss(z, axis, targets, outputs)
    if not valid:
        skipped = None if options is None else ignored
        p = z if name == "probabilities" else None
        refuse_categorical(y, p, z.shape, axis, weights, skipped)
    loss = reduced(total, weight, reduction) if losses is None else scalar_or_array(losses)
    return loss, grad, hess, weight


def read_criterion(
    name: Predictions,
    predictions: object,
    z: Array,
    axis: int,
    labels: ArrayLike,
    sample_weight: ArrayLike | None,
    options: Options | None,
    classes: ArrayLike | None = None,
) -> Criterion:
    """The labels and options of a loss of ``z``, whose axes are labelled by ``predictions``."""
    shape = z.shape
    row_shape, n_classes = shape[:axis] + shape[axis + 1 :], shape[axis]
    class_weight, ignore_index, smoothing, temperature = options or (None, None, 0.0, 1.0)
    weights = None
    if sample_weight is not None:
        weights = as_weights(like(sample_weight, "sample_weight", predictions, name), row_shape)
    y = as_targets(labels, predictions, name, shape, axis, classes, weights, ignore_index)
    soft = y.ndim >= z.ndim
    if y.ndim > z.ndim:
        raise ValueError(
            f"labels has shape {y.shape}, with more axes than the {shape} of {name}. "
            f"Pass the {name} first, and the labels second."
        )
    if y.shape != (shape if soft else row_shape):
        raise ValueError(
            f"labels has shape {y.shape}, but {name} has {shape} with classes along axis {axis}. "
            f"Pass class indices of shape {row_shape}, or probabilities of shape {shape}."
        )
    if not n_classes:
        raise no_classes(name, shape)
    if soft and name == "probabilities":
        refuse_swapped(z, y)

    computing, temperature = tempered(float_type(z), temperature)
    if not 0 <= (smoothing := real_number(smoothing, "label_smoothing")) <= 1:
        raise ValueError(f"label_smoothing is {smoothing}. Pass a number in [0, 1].")
    ignored = np.nan if ignore_index is None else _ignored(ignore_index, soft, n_classes)
    class_weights = None
    if class_weight is not None:
        given = per_class(class_weight, "class_weight", predictions, name, n_classes, axis)
        computing = _type_for_class_weights(given, n_classes, computing)
        class_weights = dense(given, computing)
    return BUILDS[computing], temperature, Targets(y, weights, class_weights, ignored, smoothing)


def _ignored(ignore_index: int, soft: bool, n_classes: int) -> float:
    index = whole_number(ignore_index, "ignore_index", None)
    if soft and 0 <= index < n_classes:
        raise ValueError(
            f"ignore_index is {index}, but labels holds probabilities. Pass class indices, or "
            "give those rows a sample_weight of 0."
        )
    return float(index)


def _type_for_class_weights(weights: Array, n_classes: int, dtype: DType) -> DType:
    """Checks them, and gives a type to compute in that has the range for them."""
    if weights.shape != (n_classes,):
        raise ValueError(
            f"class_weight has shape {weights.shape}. Pass one for each of the {n_classes} classes."
        )
    doubles = dense(weights, FLOAT64)
    smallest, largest = doubles[doubles.argmin()], doubles[doubles.argmax()]
    if not 0 <= smallest <= largest < np.inf:
        check_weights(weights, "class_weight")
    if smallest < 1e-30 and doubles[doubles < 1e-30].any():  # float32 would lose it
        dtype = FLOAT64
    return computing_type(dtype, float(largest) or 1.0, "the largest class_weight")
