"""Measuring and correcting the calibration of a classifier."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array, DType
from fastprml._input.axes import as_targets, check_rows
from fastprml._input.distributions import SUM_TOLERANCE, refuse_rows
from fastprml._input.options import whole_number
from fastprml._input.refusal import first_where, is_not_index, is_not_probability, refuse, subscript
from fastprml.decision._kernels import DECISIONS
from fastprml.probability._kernels import working_type
from fastprml.probability._validation import class_table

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
    counts : ndarray of int64
        How many there are.

    Examples
    --------
    >>> fp.reliability_curve([0.25, 0.75], [0, 1], bins=2).counts
    array([1, 1])
    """

    confidence: Array
    accuracy: Array
    counts: Array


def reliability_curve(
    probabilities: ArrayLike, labels: ArrayLike, *, bins: int = 15, classes: ArrayLike | None = None
) -> ReliabilityCurve:
    """The mean confidence and the accuracy of the predictions in each bin of confidence.

    Parameters
    ----------
    probabilities : array of shape (..., K) or (N,)
        A row predicts its most probable class, with that probability as its confidence. A 1-D
        array holds the probability of class 1 of two, and is compared with that class's frequency.
    labels : array of shape (...), or that of ``probabilities``
        Class indices, or a distribution for each row.
    bins : int
        Bin ``b`` holds the confidences in ``(b / bins, (b + 1) / bins]``, and the first also 0.
    classes : sequence, optional
        The class of each column, or of 0 and 1, so that ``labels`` may be of any type. A frame's
        columns serve too.

    Returns
    -------
    ReliabilityCurve
        ``confidence``, ``accuracy`` and ``counts``, each of shape (bins,).

    Examples
    --------
    >>> fp.reliability_curve([[0.25, 0.75], [1, 0]], [1, 1], bins=2)
    ReliabilityCurve(confidence=array([  nan, 0.875]), accuracy=array([nan, 0.5]),
                     counts=array([0, 2]))
    """
    sums = _tally(probabilities, labels, bins, classes)
    means = sums[:2] / np.where(sums[2], sums[2], np.nan)
    return ReliabilityCurve(means[0], means[1], sums[2].astype(np.int64))


def calibration_error(
    probabilities: ArrayLike, labels: ArrayLike, *, bins: int = 15, classes: ArrayLike | None = None
) -> float:
    """The expected calibration error: ``Σ_b (n_b / N) |accuracy_b − confidence_b|``.

    Parameters
    ----------
    probabilities, labels, bins, classes
        As for `reliability_curve`.

    Returns
    -------
    float

    Examples
    --------
    >>> fp.calibration_error([[0.25, 0.75], [0.25, 0.75]], [1, 0])
    0.25
    """
    sums = _tally(probabilities, labels, bins, classes)
    confidence, hits, counts = sums.tolist()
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
    table = class_table(logits, "logits")
    truth, tolerance = _labels(labels, logits, table, "logits", classes)
    own_type = _working_type(table, truth)

    def gap_sums(beta: float, dtype: DType = own_type) -> GapSums:
        if dtype is not FLOAT64 and not 1e-9 < beta < 1e9:
            dtype = FLOAT64
        if (sums := DECISIONS[dtype].gap_sums(table, truth, SUM_TOLERANCE, beta)) is None:
            if dtype is FLOAT64:
                _explain_logits(table, truth, tolerance)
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


def _labels(
    labels: ArrayLike, given: ArrayLike, table: Array, name: str, classes: ArrayLike | None
) -> tuple[Array, float]:
    """The labels, and the tolerance of their rows' sums: 0 where they have no rows."""
    check_rows((name, "labels"), given, labels)
    truth = as_targets(labels, given, name, table.shape, max(table.ndim - 1, 1), classes)
    if not table.size:
        raise ValueError(f"{name} has shape {table.shape}. Pass at least one sample.")
    if table.ndim > 1 and table.shape[-1] == 1:
        raise ValueError(f"{name} has shape {table.shape}. For two classes, drop the last axis.")
    if truth.shape == table.shape:
        return truth, SUM_TOLERANCE if table.ndim > 1 else 0.0
    if truth.shape != table.shape[:-1] or table.ndim == 1:
        raise ValueError(
            f"labels has shape {truth.shape} and {name} has shape {table.shape}. Pass a class "
            "index, or a distribution over the classes, for each sample."
        )
    return truth, 0.0


def _working_type(table: Array, truth: Array) -> DType:
    # Rounding float64 labels could make a whole number of a fraction.
    if truth.dtype.kind == "f" and truth.itemsize > 4:
        return FLOAT64
    return working_type(table if table.ndim > 1 else table[:1])


def _tally(
    probabilities: ArrayLike, labels: ArrayLike, bins: int, classes: ArrayLike | None
) -> Array:
    """The sums of confidence, of hits and of ones in each bin."""
    table = class_table(probabilities, "probabilities")
    truth, label_tolerance = _labels(labels, probabilities, table, "probabilities", classes)
    bins = whole_number(bins, "bins", 1)
    if bins > _MOST_BINS:
        raise ValueError(f"bins is {bins:,}, over the limit of {_MOST_BINS:,}. Use fewer bins.")
    sums = np.empty((3, bins))
    if not DECISIONS[_working_type(table, truth)].tally(table, truth, SUM_TOLERANCE, sums):
        if table.ndim == 1:
            advice = (
                "A 1-D array holds probabilities of class 1. For log-odds, apply sigmoid first."
            )
            refuse(table, "probabilities", is_not_probability, advice)
        else:
            refuse_rows(table, "probabilities")
        _explain_labels(table, truth, label_tolerance)
    return sums


def _explain_labels(table: Array, truth: Array, tolerance: float) -> None:
    classes = table.shape[-1]
    if tolerance:
        refuse_rows(truth, "labels")
    elif table.ndim == 1:
        refuse(truth, "labels", is_not_probability, "With two classes, labels lie in [0, 1].")
    else:
        refuse(
            truth,
            "labels",
            lambda label: is_not_index(label, classes),
            f"Class indices are whole numbers in [0, {classes}). Leave out rows that have none.",
        )


def _explain_logits(table: Array, truth: Array, tolerance: float) -> NoReturn:
    _explain_labels(table, truth, tolerance)
    if table.ndim == 1:
        refuse(table, "logits", np.isnan, "Leave out the samples with missing values.")
        impossible = (table == np.inf) & (truth < 1) | (table == -np.inf) & (truth > 0)
    else:
        refuse(table, "logits", lambda z: ~(z < np.inf), "Pass finite logits, or -inf for 0.")
        if tolerance:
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
