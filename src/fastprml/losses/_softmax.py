"""Functions of logits alone."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array, float_type
from fastprml._input.axes import Axis, check_axis, check_rows, like, per_class
from fastprml._input.numbers import as_numbers
from fastprml._input.options import nats_per_unit
from fastprml._input.output import check_out
from fastprml._run.memory import empty, empty_like
from fastprml.losses._arguments import for_each_row, tempered
from fastprml.losses._kernels import BUILDS
from fastprml.losses._results import FloatOrArray, scalar_or_array

Axes = Axis | tuple[Axis, ...] | None


def softmax(
    logits: ArrayLike, *, axis: Axes = -1, temperature: float = 1.0, out: Array | None = None
) -> Array:
    """Class probabilities ``exp(z / T) / sum(exp(z / T))``.

    Parameters
    ----------
    logits : array_like, shape (..., K)
        A ``-inf`` is a class of probability 0. A row with NaN, ``+inf`` or only ``-inf`` gives NaN.
    axis : int, str, tuple or None
        The axis of the classes, several, or all.
    temperature : float
        T, above 0.
    out : array, optional
        Receives the result. It may be ``logits`` itself.

    Returns
    -------
    ndarray, shape (..., K)

    Examples
    --------
    >>> fp.softmax([0.0, np.log(3), -np.inf])
    array([0.25, 0.75, 0.  ])
    """
    return _per_class("softmax", logits, axis, temperature, out)


def log_softmax(
    logits: ArrayLike, *, axis: Axes = -1, temperature: float = 1.0, out: Array | None = None
) -> Array:
    """Log-probabilities ``z / T - logsumexp(z / T)``, accurate for a probability near 1 too.

    Parameters
    ----------
    logits, axis, temperature, out
        As for `softmax`.

    Returns
    -------
    ndarray, shape (..., K)

    Examples
    --------
    >>> fp.log_softmax([45.0, 0.0])
    array([-2.86251858e-20, -4.50000000e+01])
    """
    return _per_class("log_softmax", logits, axis, temperature, out)


def logsumexp(
    logits: ArrayLike,
    *,
    axis: Axes = -1,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> FloatOrArray:
    """``log(sum(b * exp(z)))`` of each row, without overflow.

    Parameters
    ----------
    logits : array_like, shape (..., K)
        Infinities are taken at their limits, and an empty row gives ``-inf``.
    axis : int, str, tuple or None
        The axis to sum over, several, or all.
    b : array_like, optional
        Factors of any sign, broadcast with the logits. A term whose factor is 0 is absent.
    keepdims : bool
        Whether the summed axes stay, with length 1.
    return_sign : bool
        Return the logarithm of the sum's size, and its sign. Otherwise a negative sum gives NaN.

    Returns
    -------
    ndarray of shape (...), or a float for one row

    Examples
    --------
    >>> fp.logsumexp([[1000.0, 1000.0], [-np.inf, -np.inf]])
    array([1000.69314718,          -inf])
    """
    z = as_numbers(logits, "logits")
    if type(axis) is int and b is None and not (keepdims or return_sign):
        return _log_total(z, check_axis(axis, z, "logits"))
    if b is not None:
        check_rows(("logits", "b"), logits, b)
        factors = like(b, "b", logits, "logits")
        if np.ndim(factors) == 1 and axis in (-1, z.ndim - 1) and z.ndim > 1:
            factors = per_class(b, "b", logits, "logits", z.shape[-1])
        z, factors = np.broadcast_arrays(z, factors)
    axes = _summed_axes(axis, z, logits)
    if b is None:
        value = np.asarray(_log_total(rows := _as_rows(z, axes), rows.ndim - 1))
        sign = np.where(value == value, value > -np.inf, value)
    else:
        value, sign = _signed_logsumexp(_as_rows(z, axes), _as_rows(factors, axes))
    results = (value, sign) if return_sign else (np.where(sign < 0, np.nan, value),)
    shaped = [np.expand_dims(part, axes) if keepdims else scalar_or_array(part) for part in results]
    return tuple(shaped) if return_sign else shaped[0]


@np.errstate(all="ignore")
def _signed_logsumexp(z: Array, factors: Array) -> tuple[Array, Array]:
    """The sum is that of the exponentials, times the mean factor under their softmax."""
    dtype = float_type(z)
    z = z if factors.all() else np.where(factors != 0, z, np.array(-np.inf, dtype))
    plain = np.asarray(_log_total(z, z.ndim - 1), dtype)
    mean = np.einsum("...k,...k", softmax(z), factors, dtype=FLOAT64, casting="unsafe")
    if np.isinf(plain).any():
        limits = np.where(z == np.inf, np.sign(factors) * np.inf, 0).sum(axis=-1)
        mean = np.where(np.isinf(plain), np.sign(limits), mean)
    return np.asarray(plain + np.log(np.abs(mean)), dtype), np.asarray(np.sign(mean), dtype)


def _summed_axes(axis: Axes, z: Array, given: ArrayLike) -> tuple[int, ...]:
    listed = range(z.ndim) if axis is None else axis if isinstance(axis, tuple) else [axis]
    axes = tuple(sorted(check_axis(each, z, "logits", given) for each in listed))
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis is {axis}. Name each axis once.")
    return axes


def _as_rows(array: Array, axes: tuple[int, ...]) -> Array:
    """With those axes made into one, which comes last."""
    moved = np.moveaxis(array, axes, range(-len(axes), 0))
    kept = moved.shape[: array.ndim - len(axes)]
    return moved.reshape(*kept, math.prod(moved.shape[len(kept) :]))


def softmax_entropy(
    logits: ArrayLike, *, axis: Axis = -1, temperature: float = 1.0, base: float | None = None
) -> FloatOrArray:
    """Entropy ``-sum(p * log(p))`` of each row, with ``p = softmax(logits / T)``.

    Parameters
    ----------
    logits, axis, temperature
        As for `softmax`.
    base : float, optional
        2 for bits. The default is nats.

    Returns
    -------
    ndarray of shape (...), or a float for one row

    Examples
    --------
    >>> fp.softmax_entropy([[0, 0, 0, 0], [0, 0, -np.inf, -np.inf]], base=2)
    array([2., 1.])
    """
    z = as_numbers(logits, "logits")
    axis = check_axis(axis, z, "logits", logits)
    values = for_each_row(z, "logits", axis, float_type(z))
    computing, temperature = tempered(values.dtype, temperature)
    BUILDS[computing].entropy(z, axis, temperature, 1 / nats_per_unit(base), values)
    return scalar_or_array(values)


def _per_class(
    operation: Literal["softmax", "log_softmax"],
    logits: ArrayLike,
    axis: Axes,
    temperature: float,
    out: Array | None,
) -> Array:
    z = as_numbers(logits, "logits")
    dtype = float_type(z)
    computing, temperature = tempered(dtype, temperature)
    result = empty_like(z, dtype) if out is None else check_out(out, z.shape, dtype, z)
    if axis is None or isinstance(axis, tuple):
        axes = _summed_axes(axis, z, logits)
        rows, moved = _as_rows(result, axes), np.moveaxis(result, axes, range(-len(axes), 0))
        _per_class(operation, _as_rows(z, axes), -1, temperature, rows)
        if not np.may_share_memory(rows, result):
            moved[...] = rows.reshape(moved.shape)
    else:
        axis = check_axis(axis, z, "logits", logits)
        getattr(BUILDS[computing], operation)(z, axis, temperature, result)
    return result if out is None else out


def _log_total(z: Array, axis: int) -> FloatOrArray:
    values = empty(z.shape[:axis] + z.shape[axis + 1 :], float_type(z))
    if not z.shape[axis]:
        values.fill(-np.inf)
    BUILDS[values.dtype].logsumexp(z, axis, values)
    return scalar_or_array(values)
