"""Ranking and choosing the columns of a table of features."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._input.axes import check_rows
from fastprml._input.labels import as_labels
from fastprml._input.options import (
    CountingNanPolicy,
    check_cells,
    check_choice,
    check_counting_policy,
    nats_per_unit,
    whole_number,
)
from fastprml._input.tables import Frame, label_matrix, label_positions, label_scores
from fastprml._input.weights import as_weights, check_weights
from fastprml.information._chance import are_significant
from fastprml.information._column_rule import Target, categorical_columns, most_labels
from fastprml.information._dependence import Correction, check_correction
from fastprml.information._encoding import Encoder, Variable
from fastprml.information._pairs import Pairs

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class _Problem:
    """The arguments that the three functions share, checked."""

    def __init__(
        self,
        X: Any,
        bins: int | None,
        categorical: Any,
        sample_weight: ArrayLike | None,
        nan_policy: CountingNanPolicy,
        correction: Correction,
    ) -> None:
        check_counting_policy(nan_policy)
        check_correction(correction)
        self._correction = correction
        bins = None if bins is None else most_labels(bins)
        self.frame, self._given = Frame(X), (X, sample_weight)
        check_rows(("X", "sample_weight"), X, sample_weight)
        self._named = categorical_columns(categorical, self.frame.width, self.frame.names)
        present, weights = self._weighted_rows(sample_weight)
        rows = self.frame.rows if weights is None else len(weights)
        if correction == "chance" and weights is not None:
            weights = None if weights.min() == weights.max() else _with_mean_of_one(weights)
        adaptive = correction == "chance" and bins is None
        self._encoder = Encoder(bins, nan_policy, adaptive, present, weights, rows)

    def _weighted_rows(self, sample_weight: ArrayLike | None) -> tuple[Array | None, Array | None]:
        weights = as_weights(sample_weight, (self.frame.rows,))
        if weights is None:
            return None, None
        check_weights(weights, some=True)
        present = None if weights.all() else weights != 0
        weights = (weights if present is None else weights[present]).astype(FLOAT64)
        largest = float(weights.max())
        if self._correction == "miller-madow" and largest < 1 and weights.sum() < 1.01:
            raise ValueError(
                'correction="miller-madow" takes a weight as a number of samples, but '
                f"sample_weight adds up to {weights.sum():g}. Scale it to the number of rows."
            )
        if not 2.0**-60 < largest < 2.0**100:  # into the range of the kernels
            np.ldexp(weights, 100 - math.frexp(largest)[1], out=weights)
        return present, weights

    def target(self, y: Any, target: Target) -> Variable:
        check_choice(target, "target", (None, "labels", "continuous"))
        check_rows(("X", "y", "sample_weight"), self._given[0], y, self._given[1])
        column = as_labels(y, "y")
        if column.values.shape not in ((self.frame.rows,), (self.frame.rows, 1)):
            raise ValueError(
                f"y has shape {column.values.shape}. Pass one value for each of the "
                f"{self.frame.rows} rows of X."
            )
        variable = self._encoder.column(column.flat(), "y", is_target=True, target=target)
        if not variable.levels:
            raise ValueError("y is missing in every row. Pass some values.")
        return variable

    def pairs(self, start: int, stop: int) -> Pairs:
        variables = self._encoder.columns(self.frame, start, stop, self._named)
        return Pairs(variables, self._encoder.weights, self._correction)


def _with_mean_of_one(weights: Array) -> Array:
    return np.asarray(np.maximum(weights / weights.mean(), 1e-100))


def mutual_information_scores(
    X: Any,
    y: ArrayLike,
    *,
    bins: int | None = None,
    categorical: Any = None,
    target: Target = None,
    sample_weight: ArrayLike | None = None,
    nan_policy: CountingNanPolicy = "raise",
    correction: Correction = "chance",
    base: float | None = None,
) -> Any:
    """The mutual information ``I[X[:, j]; y]`` of each column with the target.

    By default it is less what chance would give, so noise and identifiers score about 0. Strings
    and categoricals are labels. Numbers and dates are cut into the bins that each pair supports.

    Parameters
    ----------
    X : array_like or DataFrame, shape (n, d)
    y : array_like, shape (n,)
        It is read by the same rule.
    bins : int, optional
        A fixed number of quantile bins, for each column that has more values than that.
    categorical : sequence, optional
        Columns that are labels however many values they have: names, positions or a mask.
    target : {"labels", "continuous"}, optional
        How to read ``y``. It is needed for whole numbers with over 64 values.
    sample_weight : array_like, shape (n,), optional
        What each row counts for. A row of weight 0 is absent.
    nan_policy : {"raise", "count", "omit"}
        "count" makes a gap a value of its own. With "omit", each pair uses the rows where both
        have a value, and a score corrected for chance is multiplied by their share of all rows.
    correction : {"chance", "miller-madow", None}
        As in `mutual_information`. Under the last two, numbers with over 64 values get
        ``n ** (1 / 3)`` bins, from 2 to 32, and "miller-madow" takes a weight as so many samples.
    base : float, optional
        Of the logarithm: 2 gives bits. The default gives nats.

    Returns
    -------
    ndarray, shape (d,)
        Float64. A pandas DataFrame gives a Series, and a Polars one a DataFrame of one row.

    Examples
    --------
    >>> row = np.arange(1000)
    >>> X = np.column_stack([row % 2, row % 5 / 2, row])
    >>> fp.mutual_information_scores(X, np.where(row % 2, "yes", "no"), base=2).round(2)
    array([1., 0., 0.])
    """
    unit = nats_per_unit(base)
    problem = _Problem(X, bins, categorical, sample_weight, nan_policy, correction)
    frame, labels = problem.frame, problem.target(y, target)
    # No column's codes are needed twice, so only some are held at a time.
    step = max(2**23 // frame.rows, frame.columns_read_together(), 2)
    scores = np.empty(frame.width)
    for start in range(0, frame.width, step):
        stop = min(start + step, frame.width)
        scores[start:stop] = problem.pairs(start, stop).against(None, labels)
    return label_scores(frame.given, scores / unit)


def mutual_information_matrix(
    X: Any,
    *,
    bins: int | None = None,
    categorical: Any = None,
    sample_weight: ArrayLike | None = None,
    nan_policy: CountingNanPolicy = "raise",
    correction: Correction = "chance",
    base: float | None = None,
) -> Any:
    """The mutual information ``I[X[:, i]; X[:, j]]`` of all pairs of columns.

    The arguments are those of `mutual_information_scores`.

    Returns
    -------
    ndarray, shape (d, d)
        Float64 and symmetric. With ``correction=None``, the diagonal has each column's entropy. A
        DataFrame gives a DataFrame.

    Examples
    --------
    >>> X = np.tile([[0, 0, 1], [0, 1, 1], [1, 0, 0], [1, 1, 0]], (250, 1))
    >>> fp.mutual_information_matrix(X, base=2).round(2)
    array([[1., 0., 1.],
           [0., 1., 0.],
           [1., 0., 1.]])
    """
    unit = nats_per_unit(base)
    problem = _Problem(X, bins, categorical, sample_weight, nan_policy, correction)
    width = problem.frame.width
    check_cells((width, width), "The matrix", "Keep fewer columns, or use select_features.")
    matrix = problem.pairs(0, width).matrix()
    matrix /= unit
    return label_matrix(problem.frame.given, matrix)


def select_features(
    X: Any,
    y: ArrayLike,
    k: int,
    *,
    method: Literal["cmim", "mrmr", "jmi"] = "cmim",
    bins: int | None = None,
    categorical: Any = None,
    target: Target = None,
    sample_weight: ArrayLike | None = None,
    nan_policy: CountingNanPolicy = "raise",
    correction: Correction = "chance",
) -> Any:
    """Choose ``k`` columns, one at a time, that tell much of ``y`` and do not repeat each other.

    The first has the highest ``I[x; y]``. Each next one is the best by the method's score, over
    the columns ``z`` chosen so far. Constant columns come last, and ties go to the lowest index.

    Parameters
    ----------
    X : array_like or DataFrame, shape (n, d)
    y : array_like, shape (n,)
    k : int
        From 0 to d.
    method : {"cmim", "mrmr", "jmi"}
        The scores are ``min(I[x; y | z])``, ``I[x; y] - mean(I[x; z])`` and ``sum(I[x; y | z])``.
        The last ranks as ``sum(I[x, z; y])`` does.
    bins, categorical, target, sample_weight, nan_policy, correction
        As in `mutual_information_scores`.

    Returns
    -------
    ndarray, shape (k,)
        Column positions in the order chosen. A pandas DataFrame gives a Series of them, whose
        index holds the columns' names.

    Examples
    --------
    The second column repeats the first, so the third comes before it.

    >>> X = np.tile([[0, 0, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1]], (25, 1))
    >>> fp.select_features(X, 2 * X[:, 0] + X[:, 2], 2)
    array([0, 2])
    """
    check_choice(method, "method", ("cmim", "mrmr", "jmi"))
    options = bins, categorical, target, sample_weight, nan_policy, correction
    frame, _, chosen = score_and_select(X, y, k, method, *options)
    return label_positions(frame.given, chosen)


def score_and_select(
    X: Any,
    y: ArrayLike,
    k: int,
    method: str,
    bins: int | None,
    categorical: Any,
    target: Target,
    sample_weight: ArrayLike | None,
    nan_policy: CountingNanPolicy,
    correction: Correction,
) -> tuple[Frame, Array, Array]:
    """The columns, their scores, and the chosen ones. The method "scores" ranks each alone."""
    problem = _Problem(X, bins, categorical, sample_weight, nan_policy, correction)
    width = problem.frame.width
    if (k := whole_number(k, "k")) > width:
        raise ValueError(f"k is {k}, but X has {width} columns. Ask for at most that many.")
    labels, pairs = problem.target(y, target), problem.pairs(0, width)
    left, deviations = np.arange(width), np.zeros(width)
    scores = relevance = pairs.against(left, labels, deviations=deviations)
    varies = pairs.variables.levels > 1
    varies[list(pairs.variables.wide)] = True
    # mRMR would prefer a column that tells nothing, since it repeats nothing either.
    standing = varies.astype(int)
    if method == "mrmr" and correction == "chance":
        standing += are_significant(relevance, deviations, pairs.effective_rows)
    if method == "scores":
        return problem.frame, relevance, np.lexsort((~varies, -relevance))[:k]
    # A column's score has taken in the first `updates` of the chosen columns.
    so_far, updates = np.full(width, np.inf if method == "cmim" else 0.0), np.zeros(width, int)
    partners: list[Variable] = []
    chosen: list[int] = []

    def update(columns: Array) -> None:
        for step in range(updates[columns].min(), len(chosen)):
            some, z = columns[updates[columns] == step], partners[step]
            latest = pairs.against(some, z) if method == "mrmr" else pairs.against(some, labels, z)
            so_far[some] = (np.minimum if method == "cmim" else np.add)(so_far[some], latest)
            updates[some] += 1

    while len(chosen) < k:
        among = _highest(standing if chosen else varies, left)
        if chosen and method == "cmim":  # its scores only fall, so only the leaders need updating
            count = 16 if len(chosen) > 1 else width
            while (updates[_highest(so_far, among)] < len(chosen)).any():
                update(among[np.argsort(-so_far[among])[:count]])
                count *= 2
        elif chosen:
            update(among)
        if chosen:
            scores = relevance - so_far / len(chosen) if method == "mrmr" else so_far
        best = _highest(scores, among)
        if pairs.correction == "chance":  # under which many scores are 0
            best = _highest(relevance, best)
        chosen.append(int(best[0]))
        left, z = left[left != chosen[-1]], pairs.variables.variable(chosen[-1])
        partners.append(z if method == "mrmr" else pairs.as_condition(z, labels))
    return problem.frame, relevance, np.array(chosen, np.int64)


def _highest(scores: Array, among: Array) -> Array:
    """Equal scores can differ by rounding, with the order of a column's levels."""
    best = float(scores[among].max())
    return np.asarray(among[scores[among] >= min(best * (1 - 1e-13), best * (1 + 1e-13))])
