"""The loss functions for regression."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array
from fastprml._input.axes import (
    Labelled,
    as_distribution,
    as_labelled,
    check_rows,
    is_plain,
    labels_of,
    like,
    matched,
    per_class,
)
from fastprml._input.distributions import check_total
from fastprml._input.integers import any_large, are_wide, difference
from fastprml._input.numbers import as_numbers
from fastprml._input.options import NanPolicy, non_negative_number, omits_missing
from fastprml._input.refusal import first_where, is_not_finite, refuse, subscript
from fastprml.decision._kernels import REGRESSION
from fastprml.probability._kernels import MOMENTS, extent
from fastprml.probability._moments import sample_table
from fastprml.probability._validation import refuse_samples, scaled_weights


class SquaredLossParts(NamedTuple):
    """What `decompose_squared_loss` returns. The two parts add up to the expected squared loss.

    Attributes
    ----------
    reducible : float
        ``E[(y(x) − E[t | x])²]``, which is 0 for the best predictions.
    noise : float
        ``E[var[t | x]]``, which no prediction can remove.

    Examples
    --------
    >>> sum(fp.decompose_squared_loss([0], [0, 2], [[0.5, 0.5]]))
    2.0
    """

    reducible: float
    noise: float


def minkowski_loss(
    predictions: ArrayLike,
    targets: ArrayLike,
    q: float,
    *,
    sample_weight: ArrayLike | None = None,
    nan_policy: NanPolicy = "raise",
) -> float:
    """The mean over samples of ``|y − t|^q``; for vector targets, of ``Σ_d |y_d − t_d|^q``.

    Parameters
    ----------
    predictions : array
        The shape of ``targets``, or one prediction for all samples.
    targets : array of shape (N,) or (N, D)
    q : float
        At least 0. 2 is the squared loss, 1 the absolute loss, and 0 counts the misses.
    sample_weight : array of shape (N,), optional
        Relative weights. A row of weight 0 is absent.
    nan_policy : {"raise", "omit"}
        ``"omit"`` leaves out each row with a missing value.

    Returns
    -------
    float

    Examples
    --------
    >>> fp.minkowski_loss([1, 2], [2, 5], q=2)
    5.0
    >>> fp.minkowski_loss([[0, 0]], [[3, 4]], q=1)
    7.0
    """
    observed = as_numbers(targets, "targets")
    observed = sample_table(observed if observed.ndim else observed[None], "targets")
    predicted = like(predictions, "predictions", targets, "targets")
    if predicted.ndim == 1 < observed.ndim:
        predicted = per_class(predictions, "predictions", targets, "targets", observed.shape[1])
    rows = predictions if predicted.ndim == observed.ndim else None
    check_rows(("targets", "predictions", "sample_weight"), targets, rows, sample_weight)
    if predicted.shape not in (observed.shape, observed.shape[1:], ()):
        raise ValueError(
            f"predictions has shape {predicted.shape} and targets has shape {observed.shape}. "
            "Give them the same shape, or pass one prediction for all samples."
        )
    exponent, omit = non_negative_number(q, "q"), omits_missing(nan_policy)
    if are_wide(predicted, observed) and any_large(observed):
        predicted, observed = np.zeros(()), difference(observed, predicted)
    weights, scale = scaled_weights(sample_weight, len(observed))
    total_weight = float(len(observed))
    if weights is not None:
        weights = weights if 2.0**-64 < scale < 2.0**64 else np.asarray(weights, FLOAT64) * scale
        total_weight = extent(weights)[0]
    total = power_sum(predicted, observed, weights, exponent)
    if omit and math.isnan(total):
        missing = np.isnan(predicted) | np.isnan(observed)
        present = ~(missing if missing.ndim == 1 else missing.any(axis=1))
        weights = np.where(present, 1.0 if weights is None else weights, 0)
        if not (total_weight := extent(weights)[0]):
            raise ValueError("Every row of predictions or targets is missing. Pass at least one.")
        total = power_sum(predicted, observed, weights, exponent)
    if math.isnan(total):
        _explain_loss(predicted, observed, weights, omit)
    if total == math.inf:  # a difference or the sum may have overflowed, and not the mean
        y, t = (np.asarray(np.multiply(a, 0.5, dtype=FLOAT64)) for a in (predicted, observed))
        shares = np.broadcast_to(1.0, len(observed)) if weights is None else weights
        small = power_sum(y, t, np.divide(shares, total_weight, dtype=FLOAT64), exponent)
        return small * 2.0**exponent if exponent < 1024 else math.inf
    return total / total_weight


def decompose_squared_loss(
    predictions: ArrayLike, values: ArrayLike, joint: ArrayLike
) -> SquaredLossParts:
    """Split ``E[(y(x) − t)²]`` into ``E[(y(x) − E[t | x])²]`` and ``E[var[t | x]]``.

    Parameters
    ----------
    predictions : array of shape (X,) or (X, D)
        ``y(x)`` for each state of the input.
    values : array of shape (T,) or (T, D)
        The target's value in each of its states.
    joint : array of shape (X, T)
        ``p(x, t)``. A state of probability 0 is absent.

    Returns
    -------
    SquaredLossParts
        ``reducible`` and ``noise``.

    Examples
    --------
    >>> fp.decompose_squared_loss([1, 0], [0, 2], [[0.25, 0.25], [0, 0.5]])
    SquaredLossParts(reducible=2.0, noise=0.5)
    """
    table, labels = as_distribution(joint, "joint")
    predicted, targets = sample_table(predictions, "predictions"), sample_table(values, "values")
    if table.ndim == 2 and not (is_plain(predictions) and is_plain(values)):
        own = Labelled(
            like(predictions, "predictions", values, "values"), [labels_of(predictions, 0)]
        )
        predicted = matched(own, "predictions", 0, labels[0], "joint", len(table))
        targets = matched(
            as_labelled(values, "values"), "values", 0, labels[1], "joint", table.shape[1]
        )
    if table.shape != (len(predicted), len(targets)) or predicted.shape[1:] != targets.shape[1:]:
        raise ValueError(
            f"predictions, values and joint have shapes {predicted.shape}, {targets.shape} and "
            f"{table.shape}. Pass (X,), (T,) and (X, T); for vectors, (X, D), (T, D) and (X, T)."
        )
    if are_wide(predicted, targets) and any_large(origin := targets[table.sum(axis=0).argmax()]):
        predicted, targets = difference(predicted, origin), difference(targets, origin)
    kernel, reducible, noise = MOMENTS[FLOAT64].squared_loss, 0.0, 0.0
    components = (
        zip(predicted.T, targets.T, strict=True) if targets.ndim == 2 else [(predicted, targets)]
    )
    for y, t in components:
        own_reducible, own_noise, mass = kernel(y, table, t)
        reducible, noise = reducible + own_reducible, noise + own_noise
        check_total(table, "joint", mass)
    if not math.isfinite(reducible + noise):
        advice = "Only a state of probability 0 may have a value that is not finite."
        for name, array, axis in ("values", targets, 0), ("predictions", predicted, 1):
            present = np.where((table > 0).any(axis=axis), array.T, 0).T
            refuse(present, name, is_not_finite, advice)
        raise ValueError("The squares of predictions or values overflow. Rescale them.")
    return SquaredLossParts(reducible, noise)


def power_sum(
    predictions: Array,
    targets: Array,
    weights: Array | None,
    exponent: float,
    scale: float = 1.0,
    signed: bool = False,
) -> float:
    """``Σ weight |scale (prediction − target)|^exponent``, with the terms' signs if ``signed``."""
    if weights is None and predictions.ndim == 2 and targets.flags.fnc:
        predictions, targets = predictions.T, targets.T  # the terms may come in any order
    return REGRESSION[FLOAT64].power_sum(predictions, targets, weights, exponent, scale, signed)


def _explain_loss(predicted: Array, observed: Array, weights: Array | None, omit: bool) -> None:
    rows = weights if weights is None or observed.ndim == 1 else weights[:, None]
    shared = predicted.shape != observed.shape
    refuse_samples(predicted, "predictions", None if shared else rows, omit, finite=False)
    refuse_samples(observed, "targets", rows, omit, finite=False)
    undefined = np.isinf(observed) & (predicted == observed) & (True if rows is None else rows > 0)
    at = first_where(undefined, undefined) or 0
    raise ValueError(
        f"{subscript('targets', observed.shape, at)} and its prediction are both "
        f"{observed.flat[at]}, which have no difference. Leave that sample out."
    )
