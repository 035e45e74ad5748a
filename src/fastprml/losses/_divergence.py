"""The divergence between two softmaxes: the loss of distillation."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array, float_type
from fastprml._input.axes import Axis, check_axis, check_rows, in_order_of, like, per_class
from fastprml._input.numbers import as_numbers
from fastprml._input.options import check_choice, nats_per_unit
from fastprml._input.output import check_out
from fastprml._run.memory import empty_like
from fastprml.losses._arguments import for_each_row, tempered
from fastprml.losses._kernels import BUILDS, Outputs
from fastprml.losses._results import (
    REDUCTIONS,
    FloatOrArray,
    LossAndGrad,
    Reduction,
    scalar_or_array,
)


def softmax_kl_divergence(
    p_logits: ArrayLike,
    q_logits: ArrayLike,
    *,
    axis: Axis = -1,
    temperature: float = 1.0,
    base: float | None = None,
) -> FloatOrArray:
    """Relative entropy ``sum(p * log(p / q))`` of each row, between the softmaxes of two logits.

    Parameters
    ----------
    p_logits, q_logits : array_like, shape (..., K)
        The true distribution (the teacher), then its approximation (the student). A class that
        only ``q_logits`` rules out with ``-inf`` gives ``inf``.
    axis : int
        The axis of the classes.
    temperature : float
        Divides both logits. The result is not multiplied by its square.
    base : float, optional
        2 for bits. The default is nats.

    Returns
    -------
    ndarray of shape (...), or a float for one row

    Examples
    --------
    >>> fp.softmax_kl_divergence([[0, -np.inf], [0, 0]], [[0, 0], [0, -np.inf]], base=2)
    array([ 1., inf])
    """
    p, q, axis = _aligned(p_logits, "p_logits", q_logits, "q_logits", axis)
    return scalar_or_array(_divergences(p, q, axis, temperature, base))


def softmax_kl_divergence_and_grad(
    p_logits: ArrayLike,
    q_logits: ArrayLike,
    *,
    axis: Axis = -1,
    temperature: float = 1.0,
    base: float | None = None,
    reduction: Reduction = "mean",
    out: Array | None = None,
) -> LossAndGrad:
    """`softmax_kl_divergence` and its derivative by ``q_logits``, in one pass.

    In nats, the gradient of the mean over n rows is ``(q - p) / (n T)``.

    Parameters
    ----------
    p_logits, q_logits, axis, temperature, base
        As for `softmax_kl_divergence`.
    reduction : {"mean", "sum", "none"}
        Over the rows. For ``"none"``, each row of the gradient is that of the row's own loss.
    out : array, optional
        Receives the gradient. It may be either of the logits.

    Returns
    -------
    LossAndGrad
        ``loss``, and ``grad`` with the shape, type and order of classes of ``q_logits``.

    Examples
    --------
    >>> fp.softmax_kl_divergence_and_grad([[0, -np.inf]], [[0, 0]])
    LossAndGrad(loss=0.69314718055994..., grad=array([[-0.5,  0.5]]))
    """
    check_choice(reduction, "reduction", REDUCTIONS)
    q, p, axis = _aligned(q_logits, "q_logits", p_logits, "p_logits", axis)
    dtype = float_type(q)
    inputs = (p, q) if out is p_logits else (q, p)
    grad = empty_like(q, dtype) if out is None else check_out(out, q.shape, dtype, *inputs)
    scale = q.shape[axis] / q.size if reduction == "mean" and q.size else 1.0
    losses = _divergences(p, q, axis, temperature, base, grad, scale)
    loss = losses if reduction == "none" else np.asarray(losses.sum(dtype=FLOAT64) * scale)
    return LossAndGrad(scalar_or_array(loss), grad if out is None else out)


def _aligned(
    leading: ArrayLike, name: str, other: ArrayLike, other_name: str, axis: Axis
) -> tuple[Array, Array, int]:
    """Two logits in the order of the ``leading`` one, and the axis of their classes."""
    first = as_numbers(leading, name)
    axis = check_axis(axis, first, name, leading)
    if first.ndim > 1:
        check_rows((name, other_name), leading, in_order_of(other, leading), axis=int(axis == 0))
        second = like(other, other_name, leading, name, int(axis == 0))
    else:
        second = per_class(other, other_name, leading, name, len(first))
    if first.shape != second.shape:
        raise ValueError(
            f"{other_name} has shape {second.shape}, but {name} has {first.shape}. They must "
            "match; np.broadcast_to repeats a row without copying it."
        )
    return first, second, axis


def _divergences(
    p: Array,
    q: Array,
    axis: int,
    temperature: float,
    base: float | None,
    grad: Array | None = None,
    scale: float = 1.0,
) -> Array:
    values = for_each_row(p, "p_logits", axis, np.promote_types(float_type(p), float_type(q)))
    computing, temperature = tempered(values.dtype, temperature)
    outputs = Outputs(values, grad, None, scale)
    BUILDS[computing].divergence(p, q, axis, temperature, 1 / nats_per_unit(base), outputs)
    return values
