"""The sigmoid, and cross-entropy over two classes, from logits or from probabilities."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from fastprml._arrays import Array, float_type
from fastprml._input.axes import as_targets, check_rows, like, per_class
from fastprml._input.numbers import as_numbers
from fastprml._input.options import check_choice
from fastprml._input.output import check_out
from fastprml._input.weights import as_weights, broadcasts
from fastprml._run.memory import empty_like
from fastprml.losses._arguments import Predictions, derivatives_of
from fastprml.losses._kernels import BUILDS, BinaryTargets, Outputs
from fastprml.losses._refusals import refuse_binary, refuse_swapped
from fastprml.losses._results import (
    REDUCTIONS,
    FloatOrArray,
    GradHess,
    LossAndGrad,
    Reduction,
    reduced,
    scalar_or_array,
)


def sigmoid(logits: ArrayLike, *, out: Array | None = None) -> FloatOrArray:
    """The logistic function ``1 / (1 + exp(-z))`` of each element.

    Parameters
    ----------
    logits : array_like
        Of any shape. Infinities give 0 and 1.
    out : array, optional
        Receives the result. It may be ``logits`` itself.

    Returns
    -------
    ndarray of the same shape, or a float for a number

    Examples
    --------
    >>> fp.sigmoid([-np.inf, 0.0, np.log(3)])
    array([0.  , 0.5 , 0.75])
    """
    z = as_numbers(logits, "logits")
    dtype = float_type(z)
    result = empty_like(z, dtype) if out is None else check_out(out, z.shape, dtype, z)
    BUILDS[dtype].sigmoid(z, result)
    return scalar_or_array(result) if out is None else out


def sigmoid_cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    pos_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
) -> FloatOrArray:
    """Binary cross-entropy ``-s * (w * t * log(σ(z)) + (1 - t) * log(1 - σ(z)))`` of each logit.

    Parameters
    ----------
    logits : array_like
        z, of any shape. Infinities are taken at their limits.
    labels : array_like
        t, in [0, 1] and of the same shape.
    sample_weight : array_like, optional
        s, for each element or for each entry of the first axes: for logits of shape (n, k), it has
        shape (n, k), (n,), (n, 1) or (1, k).
    pos_weight : array_like, optional
        w, broadcast to the logits by NumPy's rules: a number, or one for each column.
    reduction : {"mean", "sum", "none"}
        The mean divides by the sum of ``s`` over the elements, and is 0 if that is 0.

    Returns
    -------
    float, or for ``"none"`` an ndarray of the logits' shape

    Examples
    --------
    >>> fp.sigmoid_cross_entropy([0.0, np.inf, np.inf], [1, 1, 0], reduction="none")
    array([0.69314718, 0.        ,        inf])
    """
    return _cross_entropy("logits", logits, labels, sample_weight, pos_weight, reduction)[0]


def sigmoid_cross_entropy_and_grad(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    pos_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    out: Array | None = None,
) -> LossAndGrad:
    """`sigmoid_cross_entropy` and its derivative by the logits, in one pass.

    With no options, the gradient is ``(σ(z) - t) / n`` for n elements.

    Parameters
    ----------
    logits, labels, sample_weight, pos_weight
        As for `sigmoid_cross_entropy`.
    reduction : {"mean", "sum", "none"}
        For ``"none"``, each element of the gradient is that of the element's own loss.
    out : array, optional
        Receives the gradient. It may be ``logits`` itself, which an error leaves as they were.

    Returns
    -------
    LossAndGrad
        ``loss``, and ``grad`` of the logits' shape.

    Examples
    --------
    >>> fp.sigmoid_cross_entropy_and_grad([0.0, 0.0], [1, 0], pos_weight=3).grad
    array([-0.75,  0.25])
    """
    loss, grad, _ = _cross_entropy(
        "logits", logits, labels, sample_weight, pos_weight, reduction, 1, out
    )
    return LossAndGrad(loss, scalar_or_array(grad) if out is None else out)


def sigmoid_cross_entropy_grad_hess(
    logits: ArrayLike, labels: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> GradHess:
    """Each element's gradient ``s * (σ(z) - t)`` and Hessian ``s * σ(z) * σ(-z)``, for boosting.

    Parameters
    ----------
    logits, labels, sample_weight
        As for `sigmoid_cross_entropy`.

    Returns
    -------
    GradHess
        ``grad`` and ``hess``, each of the logits' shape. They are not divided by its size.

    Examples
    --------
    >>> fp.sigmoid_cross_entropy_grad_hess([0.0, np.log(3)], [0, 1])
    GradHess(grad=array([ 0.5 , -0.25]), hess=array([0.25  , 0.1875]))
    """
    _, grad, hess = _cross_entropy("logits", logits, labels, sample_weight, None, "sum", 2)
    return GradHess(scalar_or_array(grad), scalar_or_array(hess))


def binary_cross_entropy(
    probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
) -> FloatOrArray:
    """Cross-entropy ``-s * (t * log(p) + (1 - t) * log(1 - p))``, with no clipping of ``p``.

    Parameters
    ----------
    probabilities : array_like
        p, the predicted probability of label 1: in [0, 1], and of any shape.
    labels, sample_weight, reduction
        As for `sigmoid_cross_entropy`.
    classes : pair, optional
        What stands for 0 and for 1 in ``labels``, which may then be of any type.

    Returns
    -------
    float, or for ``"none"`` an ndarray of the probabilities' shape

    Examples
    --------
    >>> fp.binary_cross_entropy([2.0**-100, 0.0, 0.0], [1, 1, 0], reduction="none")
    array([69.31471806,         inf,  0.        ])
    """
    return _cross_entropy(
        "probabilities", probabilities, labels, sample_weight, None, reduction, classes=classes
    )[0]


def _cross_entropy(
    name: Predictions,
    predictions: ArrayLike,
    labels: ArrayLike,
    sample_weight: ArrayLike | None,
    pos_weight: ArrayLike | None,
    reduction: Reduction,
    derivatives: int = 0,
    out: Array | None = None,
    classes: ArrayLike | None = None,
) -> tuple[Any, Any, Any]:
    """The loss, the gradient and the Hessian, or None for those past ``derivatives``."""
    z = as_numbers(predictions, name)
    check_choice(reduction, "reduction", REDUCTIONS)
    check_rows((name, "labels", "sample_weight"), predictions, labels, sample_weight)
    shape, dtype = z.shape, float_type(z)
    weights = None
    if sample_weight is not None:
        weights = as_weights(like(sample_weight, "sample_weight", predictions, name), shape)
    t = as_targets(labels, predictions, name, shape, len(shape), classes, weights)
    if t.shape != shape:
        raise ValueError(
            f"labels has shape {t.shape}, but {name} has {shape}. They must match: reshape one."
        )
    if name == "probabilities":
        refuse_swapped(z, t)
    pos_weights = None if pos_weight is None else _pos_weights(pos_weight, predictions, shape)

    kernels, targets = BUILDS[dtype], BinaryTargets(t, weights, pos_weights)
    grad, hess, in_place = derivatives_of(z, derivatives, out, t, weights, pos_weights)
    divisor, valid = float(z.size), True
    # The mean's divisor is needed before the gradient is written, and so is any error.
    if in_place or (derivatives and weights is not None and reduction == "mean"):
        _, divisor, valid = kernels.check_binary_targets(z, targets, in_place)
    scale = reduced(1.0, divisor, "mean") if valid and derivatives and reduction == "mean" else 1.0
    losses = empty_like(z, dtype) if reduction == "none" else None
    if valid:
        kernel = kernels.binary_logit_loss if name == "logits" else kernels.binary_probability_loss
        total, weight, valid = kernel(z, targets, Outputs(losses, grad, hess, scale))
    if not valid:
        refuse_binary(t, z if name == "probabilities" else None, weights, pos_weight)
    loss = reduced(total, weight, reduction) if losses is None else scalar_or_array(losses)
    return loss, grad, hess


def _pos_weights(pos_weight: ArrayLike, logits: ArrayLike, shape: tuple[int, ...]) -> Array:
    if len(shape) > 1:
        weights = per_class(pos_weight, "pos_weight", logits, "logits", shape[-1])
    else:
        check_rows(("logits", "pos_weight"), logits, pos_weight)
        weights = as_numbers(pos_weight, "pos_weight")
    padded = (1,) * (len(shape) - weights.ndim) + weights.shape
    if len(padded) > len(shape) or not broadcasts(padded, shape):
        raise ValueError(
            f"pos_weight has shape {weights.shape}, which does not broadcast to the logits' "
            f"{shape}. Pass one number, or one for each column."
        )
    return weights.reshape(padded)
