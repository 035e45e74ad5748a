"""Measuring and correcting the calibration of a classifier."""

import math
import operator
from collections.abc import Callable
from typing import Literal, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array, DType
from fastprml._input.distributions import SUM_TOLERANCE
from fastprml._input.numbers import as_numbers
from fastprml._input.options import check_choice, whole_number
from fastprml._input.refusal import first_where, is_not_probability, refuse, subscript
from fastprml.decision._kernels import DECISIONS
from fastprml.decision._predictions import Predictions, read_predictions
from fastprml.information._binning import given_edges, quantile_edges

Bins = int | ArrayLike
Strategy = Literal["uniform", "quantile"]
GapSums = tuple[float, float, float]

_MOST_BINS = 100_000


class ReliabilityCurve(NamedTuple):
    """What `reliability_curve` returns. Each field has one entry for each bin.

    Attributes
    ----------
    confidence : ndarray
        The mean confidence of the predictions in the bin; NaN if there are none.
    accuracy : ndarray
        The share of them that came true; NaN if there are none.
    counts : ndarray
        How many there are, as int64; with ``sample_weight``, their weight.

    Examples
    --------
    >>> fp.reliability_curve([0.25, 0.75], [0, 1], bins=2).counts
    array([1, 1])
    """

    confidence: Array
    accuracy: Array
    counts: Array


def reliability_curve(
    probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    bins: Bins = 15,
    strategy: Strategy = "uniform",
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
) -> ReliabilityCurve:
    """The mean confidence and the accuracy of the predictions in each bin of confidence.

    Parameters
    ----------
    probabilities : array of shape (..., K) or (N,)
        A row predicts its most probable class, with that probability as its confidence. A 1-D
        array holds the probability of class 1 of two, and is compared with that class's frequency.
    labels : array of shape (...), or that of ``probabilities``
        Class indices, or a distribution for each row.
    bins : int or array of edges
        How many bins, or their edges. A bin holds its upper edge, and the first also its lower.
    strategy : {"uniform", "quantile"}
        Bins of equal width, or of equal weight, which rare events need. Equal confidences share a
        bin, so there may be fewer quantile bins than ``bins``.
    sample_weight : array of shape (...), optional
        What each row counts for. A row of weight 0 is absent.
    classes : sequence, optional
        The class of each column, or of 0 and 1, so that ``labels`` may be of any type. A frame's
        columns serve too.

    Returns
    -------
    ReliabilityCurve
        ``confidence``, ``accuracy`` and ``counts``, with an entry for each bin.

    Examples
    --------
    >>> fp.reliability_curve([[0.25, 0.75], [1, 0]], [1, 1], bins=2)
    ReliabilityCurve(confidence=array([  nan, 0.875]), accuracy=array([nan, 0.5]),
                     counts=array([0, 2]))
    """
    predictions = read_predictions(probabilities, "probabilities", labels, classes, sample_weight)
    sums = _bin_sums(predictions, bins, strategy)
    means = sums[:2] / np.where(sums[2], sums[2], np.nan)
    counts = sums[2].astype(np.int64) if sample_weight is None else sums[2] / predictions.scale
    return ReliabilityCurve(means[0], means[1], counts)


def calibration_error(
    probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    bins: Bins = 15,
    strategy: Strategy = "uniform",
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
) -> float:
    """The expected calibration error: ``Σ_b (n_b / N) |accuracy_b − confidence_b|``.

    Parameters
    ----------
    probabilities, labels, bins, strategy, sample_weight, classes
        As for `reliability_curve`.

    Returns
    -------
    float

    Examples
    --------
    >>> fp.calibration_error([[0.25, 0.75], [0.25, 0.75]], [1, 0])
    0.25

    Rare events all fall in the first bin of equal width, where their errors cancel:

    >>> forecasts, came_true = [0.001, 0.001, 0.019, 0.019], [1, 0, 1, 0]
    >>> n = [19, 981, 1, 999]
    >>> round(fp.calibration_error(forecasts, came_true, sample_weight=n), 9)
    0.0
    >>> round(fp.calibration_error(forecasts, came_true, sample_weight=n, strategy="quantile"), 9)
    0.018
    """
    predictions = read_predictions(probabilities, "probabilities", labels, classes, sample_weight)
    confidence, hits, counts = _bin_sums(predictions, bins, strategy).tolist()
    return math.fsum(map(abs, map(operator.sub, confidence, hits))) / math.fsum(counts)


def fit_temperature(
    logits: ArrayLike, labels: ArrayLike, *, classes: ArrayLike | None = None
) -> float:
    """The ``T > 0`` that minimises the cross-entropy of ``softmax(logits / T)``.

    Parameters
    ----------
    logits : array of shape (..., K) or (N,)
        For held-out samples. A 1-D array holds the log-odds of class 1 of two.
    labels : array of shape (...), or that of ``logits``
        Class indices, or a distribution for each row.
    classes : sequence, optional
        As for `reliability_curve`.

    Returns
    -------
    float
        It is an error if there is no such T: if every prediction is right, or if the logits are no
        better than chance.

    Examples
    --------
    >>> temperature = fp.fit_temperature([[4, 0]] * 4, [0, 0, 0, 1])
    >>> round(float(np.exp(4 / temperature)), 9)  # the odds are now 3 to 1
    3.0
    """
    predictions = read_predictions(logits, "logits", labels, classes)
    table, truth, own_type = predictions.table, predictions.truth, predictions.working_type

    def gap_sums(beta: float, dtype: DType = own_type) -> GapSums:
        if dtype is not FLOAT64 and not 1e-9 < beta < 1e9:
            dtype = FLOAT64
        if (sums := DECISIONS[dtype].gap_sums(table, truth, SUM_TOLERANCE, beta)) is None:
            if dtype is FLOAT64:
                _explain_logits(predictions)
            return gap_sums(beta, FLOAT64)
        label_gap, gap, curvature = sums
        # Near the root, the rounding of the gaps reaches T multiplied by gap / curvature.
        sensitive = 0.9 * label_gap < gap < 1.1 * label_gap and curvature < gap / 8
        if dtype is not FLOAT64 and (sensitive or label_gap * min(beta, 1) < 1e-15):
            return gap_sums(beta, FLOAT64)
        return label_gap, gap, curvature

    return 1 / _inverse_temperature(gap_sums, 1e-6 if own_type is FLOAT64 else 1e-4)


def _inverse_temperature(gap_sums: Callable[[float], GapSums], last_step: float) -> float:
    """The β at which the model expects the labels' own gap below the top logit.

    There the slope of the loss is 0. The expected gap falls with β, and its logarithm is nearly
    linear in log β: Newton's method works on those, inside a bracket. It leaves about the
    square of its last step as the relative error.
    """
    position, low, high, reach = 0.0, -math.inf, math.inf, 2.0
    chance_checked = False
    while True:
        label_gap, gap, curvature = gap_sums(math.exp(position))
        if not label_gap > 0 and not gap_sums(1e-300)[1] > 0:
            raise ValueError("The logits of each row are equal, so T has no effect. Pass others.")
        if not label_gap > 0:
            raise ValueError(
                "Every label has its row's largest logit, so the loss falls without end as T goes "
                "to 0. Fit on held-out samples, among which some are misclassified."
            )
        miss = math.log(gap) - math.log(label_gap) if gap > 0 else -math.inf
        low, high = (position, high) if miss > 0 else (low, position)
        step = (
            miss * gap / curvature if curvature > 0 and gap > 0 else math.copysign(math.inf, miss)
        )
        if abs(step) < last_step or high - low < 1e-13:
            return math.exp(position + step if abs(step) < last_step else position)
        if position < -1 and low == -math.inf and not chance_checked:
            chance_checked = True
            label_gap, gap, _ = gap_sums(1e-300)
            if gap <= label_gap * (1 + 1e-13):
                raise ValueError(
                    "The logits are no better than chance, so the loss falls without end as T "
                    "grows. Check that labels counts the classes in the order of the logits."
                )
        if abs(step) > reach:
            step, reach = math.copysign(reach, step), 2 * reach
        position += step
        if not low < position < high:
            position = (low + high) / 2
        if abs(position) > 700:
            position = math.copysign(700, position)
            if position in (low, high):
                raise ValueError("The temperature of logits is beyond float64. Rescale them.")


def _bin_sums(predictions: Predictions, bins: Bins, strategy: Strategy) -> Array:
    """The sums of confidence, of hits and of weight in each bin."""
    check_choice(strategy, "strategy", ("uniform", "quantile"))
    if not isinstance(bins, int | str) and np.iterable(bins):
        return _between_edges(predictions, bins, strategy)
    bins = _checked_count(whole_number(bins, "bins", 1))
    if strategy == "uniform":
        return predictions.tally(bins)
    outcomes = predictions.outcomes()
    edges = quantile_edges(outcomes.table, outcomes.weights, bins, 0, 1, predictions.name)
    return outcomes.tally(np.nextafter(edges[1:-1], -1))  # those are the bins' lowest values


def _between_edges(predictions: Predictions, bins: Bins, strategy: Strategy) -> Array:
    if strategy != "uniform":
        raise ValueError(
            f"bins holds edges, so strategy={strategy!r} has none to choose. Drop one."
        )
    edges = given_edges(as_numbers(bins, "bins"), "bins")
    refuse(edges, "bins", is_not_probability, "Pass edges from 0 to 1.")
    _checked_count(len(edges) - 1)
    # A bin beyond each end catches what the edges miss. Above 1 there is only rounding.
    top = edges[-1] if edges[-1] < 1 else np.inf
    sums = predictions.tally(np.r_[np.nextafter(edges[0], -1), edges[1:-1], top])
    if sums[2, 0] or sums[2, -1]:
        confidences = predictions.outcomes().table
        raise ValueError(
            f"bins runs from {edges[0]} to {edges[-1]}, but the confidences run from "
            f"{float(confidences.min())} to {float(confidences.max())}. Pass edges that cover them."
        )
    return sums[:, 1:-1]


def _checked_count(bins: int) -> int:
    if bins > _MOST_BINS:
        raise ValueError(f"bins is {bins:,}, over the limit of {_MOST_BINS:,}. Use fewer bins.")
    return bins


def _explain_logits(predictions: Predictions) -> NoReturn:
    predictions.refuse_labels()
    table, truth = predictions.table, predictions.truth
    if table.ndim == 1:
        refuse(table, "logits", np.isnan, "Leave out the samples with missing values.")
        impossible = (table == np.inf) & (truth < 1) | (table == -np.inf) & (truth > 0)
    else:
        refuse(table, "logits", lambda z: ~(z < np.inf), "Pass finite logits, or -inf for 0.")
        if truth.ndim == table.ndim:
            impossible = ((table == -np.inf) & (truth > 0)).any(axis=-1)
        else:
            chosen = np.take_along_axis(table, truth.astype(np.intp)[..., None], axis=-1)
            impossible = chosen[..., 0] == -np.inf
    if (at := first_where(impossible, impossible)) is None:
        raise ValueError("The differences between logits overflow. Rescale them.")
    raise ValueError(
        f"{subscript('logits', impossible.shape, at)} gives its label a probability of 0, so the "
        "loss is infinite at every temperature. Leave that sample out."
    )
