"""Ranking and choosing the columns of a table of features."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from fastprml._input.options import (
    CountingNanPolicy,
    check_cells,
    check_choice,
    nats_per_unit,
)
from fastprml._input.tables import label_matrix, label_positions, label_scores
from fastprml.information._column_rule import Target
from fastprml.information._dependence import Correction
from fastprml.information._problem import Estimator, Problem
from fastprml.information._selection import score_and_select

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def mutual_information_scores(
    X: Any,
    y: ArrayLike,
    *,
    estimator: Estimator = "bins",
    neighbors: int = 3,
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
    estimator : {"bins", "knn"}
        "knn" is `knn_mutual_information`, which also measures strong dependence. It takes no
        unequal weights, and ``bins`` and ``correction`` do not apply to it.
    neighbors : int
        For "knn".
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
    problem = Problem(
        X, bins, categorical, sample_weight, nan_policy, correction, estimator, neighbors
    )
    return label_scores(problem.frame.given, problem.scores(problem.target(y, target)) / unit)


def mutual_information_p_values(
    X: Any,
    y: ArrayLike,
    *,
    bins: int | None = None,
    categorical: Any = None,
    target: Target = None,
    sample_weight: ArrayLike | None = None,
    nan_policy: CountingNanPolicy = "raise",
) -> Any:
    """For each column, how often one that is independent of ``y`` would tell as much of it.

    This is `independence_test` on the bins that `mutual_information_scores` chooses, adjusted for
    the number of partitions that it chose among, but not for the number of columns.

    The arguments and the form of the result are those of `mutual_information_scores`. With unequal
    weights, the dependence must show both with them and without.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> fp.mutual_information_p_values(X, X[:, 0] ** 2 > 1) < 0.01
    array([ True, False, False])
    """
    problem = Problem(X, bins, categorical, sample_weight, nan_policy, "chance")
    p_values = problem.scores(problem.target(y, target), tested=True)
    return label_scores(problem.frame.given, p_values, "p_value")


def mutual_information_matrix(
    X: Any,
    *,
    estimator: Estimator = "bins",
    neighbors: int = 3,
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
    problem = Problem(
        X, bins, categorical, sample_weight, nan_policy, correction, estimator, neighbors
    )
    width = problem.frame.width
    check_cells((width, width), "The matrix", "Keep fewer columns, or use select_features.")
    matrix = problem.matrix()
    matrix /= unit
    return label_matrix(problem.frame.given, matrix)


def select_features(
    X: Any,
    y: ArrayLike,
    k: int,
    *,
    method: Literal["cmim", "mrmr", "jmi"] = "cmim",
    estimator: Estimator = "bins",
    neighbors: int = 3,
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
    estimator, neighbors, bins, categorical, target, sample_weight, nan_policy, correction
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
    problem = Problem(
        X, bins, categorical, sample_weight, nan_policy, correction, estimator, neighbors
    )
    return label_positions(problem.frame.given, score_and_select(problem, y, target, k, method)[1])
