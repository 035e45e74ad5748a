"""The sum and product rules, on tables of probabilities."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array, DType, float_type
from fastprml._input.axes import Axis, Labelled, as_distribution, as_labelled, check_axis, matched
from fastprml._input.distributions import SUM_TOLERANCE, check_total, refuse_non_probabilities
from fastprml._input.options import whole_number
from fastprml._input.refusal import refuse
from fastprml._run.helpers import RowIndex, map_rows
from fastprml._run.memory import by_stride, empty_like
from fastprml.probability._kernels import BLOCK, DISTRIBUTIONS, empty_table, extent
from fastprml.probability._sums import Report, join_reports, reduce_series
from fastprml.probability._validation import class_prior, class_table

Axes = Axis | Iterable[Axis]


def marginal(joint: ArrayLike, keep: Axes) -> float | Array:
    """The sum rule: ``p(x) = Σᵧ p(x, y)``.

    Parameters
    ----------
    joint : array, Contingency or Histogram
        A distribution, with one axis for each variable.
    keep : int or sequence of int
        The axes that remain, in the order that the result has them.

    Returns
    -------
    ndarray

    Examples
    --------
    >>> fp.marginal([[0.1, 0.45], [0.3, 0.15]], 0)
    array([0.55, 0.45])
    """
    table = as_distribution(joint, "joint").values
    axes = _axes(keep, "keep", table, joint)
    sums, _ = _marginal(table, axes, float_type(table) if axes else FLOAT64)
    return sums if axes else float(sums)


def conditional(joint: ArrayLike, given: Axes) -> Array:
    """The product rule, solved for the conditional: ``p(y | x) = p(x, y) / p(x)``.

    Parameters
    ----------
    joint : array, Contingency or Histogram
        A distribution, with one axis for each variable.
    given : int or sequence of int
        The axes of ``x``. A state of them with probability 0 is an error.

    Returns
    -------
    ndarray
        The shape of ``joint``. It sums to 1 over the other axes.

    Examples
    --------
    >>> fp.conditional([[0.1, 0.45], [0.3, 0.15]], given=1)
    array([[0.25, 0.75],
           [0.75, 0.25]])
    """
    table = as_distribution(joint, "joint").values
    axes = sorted(_axes(given, "given", table, joint))
    dtype = float_type(table)
    out = empty_like(table, dtype)
    order = by_stride(out.strides)
    rows, results, given_axes = table.transpose(order), out.transpose(order), set(axes)
    is_tall = table.ndim > 1 and table.size >= max(8 * rows.shape[-1], 1)  # threads share rows
    # Where each row is a state, one pass does it all. If it fails, the marginal finds out why.
    if (
        is_tall
        and given_axes == set(order[:-1])
        and abs(DISTRIBUTIONS[dtype].divide_by_sums(results, rows) - 1) < 0.99 * SUM_TOLERANCE
    ):
        return out
    evidence, least = _marginal(table, axes, dtype)
    if not least:
        state = dict(zip(axes, np.argwhere(evidence == 0)[0], strict=True))
        where = ", ".join(str(state.get(axis, ":")) for axis in range(table.ndim))
        raise ValueError(
            f"joint[{where}] has probability 0, so nothing can be conditioned on it. "
            "Leave that state out."
        )
    if is_tall and axes == order[-1:]:
        DISTRIBUTIONS[dtype].scale_columns(results, rows, evidence, True, np.empty(len(evidence)))
        return out
    shape = [size if axis in axes else 1 for axis, size in enumerate(table.shape)]
    divisors = np.broadcast_to(evidence.reshape(shape), out.shape).transpose(order)

    def fill(index: RowIndex, _: int) -> None:
        np.divide(rows[index], divisors[index], out=results[(*index, ...)], dtype=dtype)

    map_rows(fill, results.shape, BLOCK // 2)
    return out


def joint_distribution(prior: ArrayLike, likelihood: ArrayLike) -> Array:
    """The product rule: ``p(x, k) = p(x | k) p(k)``.

    Parameters
    ----------
    prior : array of shape (K,)
    likelihood : array of shape (..., K)
        ``likelihood[x, k]`` is ``p(x | k)``, so each class's entries sum to 1.

    Returns
    -------
    ndarray
        The shape and type of ``likelihood``.

    Examples
    --------
    >>> fp.joint_distribution([0.4, 0.6], [[0.25, 0.75], [0.75, 0.25]])
    array([[0.1 , 0.45],
           [0.3 , 0.15]])
    """
    table = class_table(likelihood, "likelihood")
    weights, _ = class_prior(prior, "prior", likelihood, "likelihood", table.shape[-1])
    out = empty_table(table, float_type(table))
    totals = np.empty(len(weights))
    DISTRIBUTIONS[out.dtype].scale_columns(out, table, weights, False, totals)
    total, lowest, highest = extent(totals)
    if not (total >= 0 and max(1 - lowest, highest - 1) <= SUM_TOLERANCE):
        refuse_non_probabilities(table, "likelihood")
        column = np.argmax(abs(totals - 1) > SUM_TOLERANCE)
        raise ValueError(
            f"likelihood[..., {column}] sums to {totals[column]:.9g}, not 1, so it is not a "
            "distribution. likelihood[value, class] is p(value | class): transpose it, or divide "
            "each class's entries by their sum."
        )
    return out


def conditional_expectation(values: ArrayLike, joint: ArrayLike, given: Axes) -> float | Array:
    """The conditional expectation ``E[f | x] = Σᵧ p(y | x) f(y)``.

    Parameters
    ----------
    values : array
        ``f(y)``, with the axes of ``joint`` that are not given; or ``f(x, y)``, with all of them.
    joint : array, Contingency or Histogram
        A distribution, with one axis for each variable.
    given : int or sequence of int
        The axes of ``x``. A state of them with probability 0 is an error.

    Returns
    -------
    ndarray
        One axis for each of ``given``, in that order.

    Examples
    --------
    >>> fp.conditional_expectation([0, 8], [[0.125, 0.375], [0.25, 0.25]], given=0)
    array([6., 4.])
    """
    table, labels = as_distribution(joint, "joint")
    axes = _axes(given, "given", table, joint)
    order = _leading(axes, table.ndim)
    function, own = as_labelled(values, "values")
    for k, axis in enumerate(
        range(table.ndim) if function.ndim == table.ndim else order[len(axes) :]
    ):
        function = matched(
            Labelled(function, own), "values", k, labels[axis], "joint", table.shape[axis]
        )
    weights = table.transpose(order)
    states = weights.shape[len(axes) :]
    if function.shape not in (states, table.shape):
        raise ValueError(
            f"values has shape {function.shape}. Pass {states}, for the axes of joint that are "
            f"not given, or {table.shape}."
        )
    shared = function.shape == states
    series = function if shared else function.transpose(order)
    dtype = FLOAT64 if not axes or float_type(table) is FLOAT64 else float_type(function)
    result, (finite, total, least, _) = _state_means(series, weights, len(axes), dtype)
    check_total(table, "joint", total)
    if least < 2.0**-100:  # products with such probabilities may have underflowed
        weights = conditional(table.astype(FLOAT64, copy=False), axes).transpose(order)
        result, (finite, *_) = _state_means(series, weights, len(axes), dtype)
    if not finite:
        possible = (table > 0).any(axis=tuple(axes)) if shared else table > 0
        advice = "Only a state of probability 0 may have a missing value."
        refuse(np.where(possible, function, 0), "values", np.isnan, advice)
        if np.isnan(result).any():
            raise ValueError("values holds both inf and -inf, which have no mean. Leave one out.")
    return result if axes else float(result)


def _state_means(series: Array, weights: Array, given: int, dtype: DType) -> tuple[Array, Report]:
    """The weighted means over all axes of ``weights`` but the first ``given``."""
    if weights.ndim == given + 1:
        return reduce_series("mean", series, dtype, weights)
    return _means_of_blocks(series, weights, given, dtype)


def _means_of_blocks(
    series: Array, weights: Array, given: int, dtype: DType
) -> tuple[Array, Report]:
    # Making one axis of several may need a copy, so it is done for a few states at a time.
    out, states = np.empty(weights.shape[:given], dtype), math.prod(weights.shape[given:])
    shared = series.reshape(states) if series.ndim < weights.ndim else None

    def fill(index: RowIndex, _: int) -> Report:
        block = out[(*index, ...)]
        shape = (block.size, states)
        own = series[index].reshape(shape) if shared is None else shared
        means, report = reduce_series("mean", own, dtype, weights[index].reshape(shape))
        block[...] = means.reshape(block.shape)
        return report

    return out, join_reports(map_rows(fill, out.shape, max(BLOCK // max(states, 1), 1)))


def _marginal(joint: Array, keep: list[int], dtype: DType) -> tuple[Array, float]:
    """The marginal, and its least entry. Raises unless ``joint`` is a distribution."""
    order = _leading(keep, joint.ndim)
    passes = joint.ndim - len(keep)
    if passes > 1:  # the longest axis goes first, which leaves the least for later passes
        order[len(keep) :] = sorted(order[len(keep) :], key=joint.shape.__getitem__)
    sums = joint.transpose(order) if passes else joint.transpose(order)[..., None]
    while True:
        last = sums.ndim == len(keep) + 1
        sums, (_, total, least, _) = reduce_series("total", sums, dtype if last else FLOAT64)
        check_total(joint, "joint", total)
        if last:
            return sums, least


def _leading(axes: list[int], ndim: int) -> list[int]:
    """The order that has ``axes`` first."""
    return axes + [axis for axis in range(ndim) if axis not in axes]


def _axes(axes: Axes, name: str, joint: Array, given: object) -> list[int]:
    listed = axes if not isinstance(axes, int | str) and np.iterable(axes) else [axes]
    numbers = [
        check_axis(axis, joint, "joint", given)
        if isinstance(axis, str)
        else whole_number(axis, name, None)
        for axis in listed
    ]
    chosen = [axis % joint.ndim for axis in numbers if -joint.ndim <= axis < joint.ndim]
    if len(set(chosen)) < len(numbers):
        raise ValueError(
            f"{name} is {axes}, but joint has shape {joint.shape}. Name its axes, each once."
        )
    return chosen
