"""The choice of degree and ridge by cross-validation."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import Array
from fastprml._input.axes import check_rows
from fastprml._input.options import NanPolicy, non_negative_number, omits_missing
from fastprml.polynomial._fit import PolynomialFit, fit_polynomial
from fastprml.polynomial._folds import Rows, split
from fastprml.polynomial._records import ROUNDOFF, Options
from fastprml.polynomial._samples import (
    ONE_SERIES,
    check_degree,
    check_one_series,
    read_samples,
)
from fastprml.polynomial._solvers import Problem
from fastprml.polynomial._validation import by_folds, leave_one_out

Candidate = TypeVar("Candidate", int, float)


class PolynomialSelection(NamedTuple):
    """The scores of every candidate, and the winner. `select_polynomial` makes it.

    Attributes
    ----------
    degrees, ridges : ndarray
        The candidates, in the order given.
    training_rms, validation_rms : ndarray, shape (len(degrees), len(ridges))
        ``√(Σ sₙ rₙ² / N)`` for the residuals of the fit to all rows, and for those of each row
        when its fold was held out. A candidate that cannot be determined has ``inf``.
    degree : int
    ridge : float
        The candidate with the least ``validation_rms``.
    best : PolynomialFit
        That candidate, fitted to all rows.

    Examples
    --------
    >>> selection = fp.select_polynomial([0, 1, 2], [0, 1, 2], [0, 1, 2], folds="loo")
    >>> selection.validation_rms.round(3).ravel()
    array([1.225, 0.   ,   inf])
    """

    degrees: Array
    ridges: Array
    training_rms: Array
    validation_rms: Array
    degree: int
    ridge: float
    best: PolynomialFit

    def __repr__(self) -> str:
        lines = [
            f"PolynomialSelection(degree={self.degree}, ridge={self.ridge:g}), validation_rms:",
            "  degree \\ ridge" + "".join(f"{ridge:>12.4g}" for ridge in self.ridges),
        ]
        for degree, scores in zip(self.degrees, self.validation_rms, strict=True):
            lines.append(f"{degree:>8}{'':8}" + "".join(f"{score:>12.5g}" for score in scores))
        return "\n".join(lines)


def select_polynomial(
    x: ArrayLike,
    y: ArrayLike,
    degrees: Iterable[int],
    *,
    ridges: Iterable[float] = (0.0,),
    folds: int | Literal["loo"] | ArrayLike = 10,
    seed: int | np.random.Generator | None = 0,
    sample_weight: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    penalize_intercept: bool = False,
    intercept: bool = True,
    nan_policy: NanPolicy = "raise",
) -> PolynomialSelection:
    """Choose the degree and ridge with the least held-out error ``√(Σ sₙ (y₋ₙ(xₙ) − tₙ)² / N)``.

    ``y₋ₙ`` is the fit without the fold of row n. Among candidates that tie, or that are all exact
    to rounding, the lowest degree wins, and then the largest ridge.

    Parameters
    ----------
    x, y : array_like, shape (n,)
        One series, as in `fit_polynomial`.
    degrees : iterable of int
    ridges : iterable of float
        Every pair of the two is a candidate.
    folds : int, "loo", or array_like of shape (n,)
        A number of folds, leave-one-out, or a fold id for each sample.
    seed : int or numpy.random.Generator
        A number of folds splits the N rows that are present as
        ``np.array_split(np.random.default_rng(seed).permutation(N), folds)`` does.
    sample_weight, sigma, penalize_intercept, intercept, nan_policy
        As in `fit_polynomial`.

    Returns
    -------
    PolynomialSelection

    Examples
    --------
    >>> x = np.linspace(0, 1, 40)
    >>> fp.select_polynomial(x, 1 - 2 * x + x**3, range(8)).degree
    3
    """
    degrees = _candidates(degrees, "degrees", check_degree)
    ridges = _candidates(ridges, "ridges", non_negative_number)
    check_rows(("x", "y", "folds"), x, y, folds)
    omit, shift, own_y = omits_missing(nan_policy), intercept and not penalize_intercept, y
    x, y, given, weighting, *_ = read_samples(x, y, sample_weight, sigma, 0, shift)
    weights = check_one_series(x, y, given, weighting)
    options = Options(0, intercept, 0.0, penalize_intercept)
    rows = Rows(Problem(x, y, weights, weighting, omit, options, ONE_SERIES))
    parts = split(folds, seed, rows)
    with np.errstate(all="ignore"):
        if parts is None:
            sums = leave_one_out(rows, degrees, ridges)
        else:
            sums = by_folds(rows, parts, degrees, ridges)
        training, validation = np.sqrt(np.where(np.isnan(sums), np.inf, sums) / rows.count)
        rounding = 8 * ROUNDOFF * math.sqrt(rows.mean_weight())
    score, degree, minus_ridge = min(
        (max(score, rounding), degree, -ridge)
        for degree, scores in zip(degrees, validation.tolist(), strict=True)
        for ridge, score in zip(ridges, scores, strict=True)
    )
    if score == np.inf:
        raise ValueError(
            f"No candidate can be determined in every fold: x has too few distinct values for "
            f"degree {degree}, or is too ill-conditioned. Pass lower degrees, or a ridge."
        )
    best = fit_polynomial(
        x,
        own_y,
        degree,
        sample_weight=sample_weight,
        sigma=sigma,
        ridge=-minus_ridge,
        penalize_intercept=penalize_intercept,
        intercept=intercept,
        nan_policy=nan_policy,
    )
    with np.errstate(all="ignore"):
        power = round(math.log2(rows.unit) + math.log2(rows.root))
        training, validation = np.ldexp(training, power), np.ldexp(validation, power)
    if validation.min() == np.inf:
        raise ValueError("The scores overflow float64. Scale y or the weights, and select again.")
    return PolynomialSelection(
        np.array(degrees), np.array(ridges), training, validation, degree, -minus_ridge, best
    )


def _candidates(
    values: Any, name: str, check: Callable[[object, str], Candidate]
) -> list[Candidate]:
    if not np.iterable(values):
        raise TypeError(
            f"{name} is {values!r}. Pass a sequence of candidates, such as [{values!r}]."
        )
    candidates = [check(value, f"{name}[{i}]") for i, value in enumerate(values)]
    if not candidates:
        raise ValueError(f"{name} is empty. Pass at least one candidate.")
    return candidates
