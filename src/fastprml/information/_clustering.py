"""Scores of the agreement between two partitions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._input.options import check_choice
from fastprml.information._cells import Cells, stored_counts
from fastprml.information._chance import check_samples, check_whole
from fastprml.information._kernels import JOINT_TABLES
from fastprml.information._tables import (
    Table,
    as_table,
    in_units,
    information_and_entropies,
    margin,
    plain_entropy,
    uncertainty,
)

if TYPE_CHECKING:
    from fastprml.information._dependence import Joint

Average = Literal["arithmetic", "geometric", "min", "max"]

_AVERAGES: dict[str, Any] = {
    "arithmetic": lambda a, b: (a + b) / 2,
    "geometric": lambda a, b: a**0.5 * b**0.5,
    "min": np.minimum,
    "max": np.maximum,
}


def normalized_mutual_information(
    table: Joint, *, average: Average = "arithmetic"
) -> float | Array:
    """The mutual information on a scale from 0 to 1: ``I[x; y] / average(H[x], H[y])``.

    It is 1 for identical partitions, whatever their labels. Otherwise 0 / 0 is 0.

    Parameters
    ----------
    table : array_like, shape (..., nx, ny), Histogram, Contingency or sparse array
        Joint counts or probabilities. An array's leading axes are a batch.
    average : {"arithmetic", "geometric", "min", "max"}
        How the two entropies are combined.

    Returns
    -------
    float or ndarray, shape (...)

    Examples
    --------
    >>> fp.normalized_mutual_information(fp.contingency([0, 0, 1, 1], [7, 7, 3, 3]))
    1.0
    >>> finer = fp.contingency([0, 0, 1, 1], [0, 1, 2, 3])
    >>> round(fp.normalized_mutual_information(finer, average="max"), 12)
    0.5
    """
    check_choice(average, "average", tuple(_AVERAGES))
    joint = as_table(table, 2)
    shared, one, other = information_and_entropies(joint)
    scale = _AVERAGES[average](one, other)
    score = shared / (scale + (scale == 0))
    # Only at the two ends can rounding show, or 0 / 0 arise.
    if np.count_nonzero((score > 0.999) | (scale == 0)):
        score = np.where(_are_identical(joint), 1.0, np.minimum(score, 1) * (scale > 0))
    return in_units(score, joint)


def _are_identical(table: Table) -> Any:
    """Whether each row and each column has one occupied cell at most."""
    axes = None if isinstance(table, Cells) else (-2, -1)
    cells = np.count_nonzero(stored_counts(table), axes)
    rows, columns = (np.count_nonzero(margin(table, axis), -1) for axis in (0, 1))
    return (cells == rows) & (cells == columns)


def adjusted_mutual_information(table: Joint, *, average: Average = "arithmetic") -> float | Array:
    """The mutual information beyond chance: ``(I - E[I]) / (average(H[x], H[y]) - E[I])``.

    ``E[I]`` is the mean over all ways to deal the samples into clusters of the same sizes. The
    score is 1 for identical partitions, and near 0, or below, for unrelated ones. Otherwise
    0 / 0 is 0.

    Parameters
    ----------
    table : array_like, shape (..., nx, ny), Histogram, Contingency or sparse array
        Joint counts, in whole numbers. An array's leading axes are a batch.
    average : {"arithmetic", "geometric", "min", "max"}
        How the two entropies are combined.

    Returns
    -------
    float or ndarray, shape (...)

    Examples
    --------
    >>> round(fp.adjusted_mutual_information(fp.contingency([0, 0, 1, 1], [0, 1, 0, 1])), 12)
    -0.5
    """
    check_choice(average, "average", tuple(_AVERAGES))
    joint = as_table(table, 2)
    unknown: Any = uncertainty(joint, 1), uncertainty(joint, 0)
    check_whole(joint, "normalized_mutual_information")
    rows, columns = margin(joint, 0), margin(joint, 1)
    if rows.ndim == 1:
        return _adjusted(rows, columns, float(unknown[0]), float(unknown[1]), average)
    scores = np.empty(rows.shape[:-1])
    for i in np.ndindex(scores.shape):
        scores[i] = _adjusted(rows[i], columns[i], unknown[0][i], unknown[1][i], average)
    return in_units(scores, joint)


def _adjusted(a: Array, b: Array, a_given_b: float, b_given_a: float, average: Average) -> float:
    """The score of one table, from its margins and conditional entropies.

    With H[a] the lower entropy and m the average's margin over it, the score is
    1 - (m + H[a | b]) / (m + E[H[a | b]]). Unlike the definition, this subtracts no large numbers.
    """
    if not (a_given_b or b_given_a):
        return 1.0
    if a_given_b > b_given_a:
        a, b, a_given_b, b_given_a = b, a, b_given_a, a_given_b
    with np.errstate(over="ignore"):
        total = float(a.sum())
    check_samples(total, "normalized_mutual_information")
    if np.count_nonzero(a) == 1:
        return 0.0
    gap = b_given_a - a_given_b  # H[b] - H[a]
    if average == "geometric":
        lower = plain_entropy(a)
        over = gap / (1 + math.sqrt(1 + gap / lower))
    else:
        over = _AVERAGES[average](0.0, gap)
    by_chance = over + _chance_uncertainty(a, b, total)
    return float(1 - (over + a_given_b) / by_chance) if by_chance else 0.0


def _chance_uncertainty(a: Array, b: Array, total: float) -> float:
    """E[H[a | b]]. Clusters of one size contribute alike, and there are under sqrt(2 N) sizes."""
    return JOINT_TABLES[FLOAT64].expected_surprise(_sizes(a), _sizes(b)) / total


def _sizes(margin: Array) -> Array:
    return np.array(np.unique(margin[margin > 0], return_counts=True), FLOAT64)
