"""Polynomial regression."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin

import fastprml as fp
from fastprml._arrays import Array
from fastprml.sklearn._base import features, moments, training_data

# As shares of the smallest term's sum of squares, which is about how far they move fitted values.
_TIE_BREAKERS = (1e-14, 1e-12, 1e-10, 1e-8, 1e-6, 1e-4)


class PolynomialRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """``PolynomialFeatures`` and least squares in one step, without the matrix of terms.

    It minimises ``Σ s (y(x, w) − t)² + ridge ‖w‖²``, as ``Ridge(alpha=ridge)`` does on those terms.

    Parameters
    ----------
    degree : int
        The highest total degree.
    ridge : float, optional
        By default 0, unless the rows do not determine the polynomial (a 0/1 column equals its own
        square). Then a tiny ridge picks the smallest coefficients among those that fit best.
    fit_intercept : bool
        Whether there is a constant term. It is not penalised.

    Attributes
    ----------
    polynomial_ : PolynomialFit or MultivariatePolynomialFit
        The fit to one feature or to several, with its errors and intervals.
    coef_ : array of shape (terms − 1,)
        In the order of ``PolynomialFeatures(include_bias=False)``.
    intercept_, ridge_ : float

    Examples
    --------
    >>> from fastprml.sklearn import PolynomialRegressor
    >>> PolynomialRegressor(2).fit([[0], [1], [2]], [1, 2, 5]).predict([[3]]).round(9)
    array([10.])
    """

    def __init__(
        self, degree: int = 2, *, ridge: float | None = None, fit_intercept: bool = True
    ) -> None:
        self.degree = degree
        self.ridge = ridge
        self.fit_intercept = fit_intercept

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to the rows ``X``, of shape (rows, features), and the targets ``y``, (rows,)."""
        rows, targets, weights = training_data(self, X, y, sample_weight, y_numeric=True)
        for ridge in self._ridges(rows, weights):
            try:
                self._solve(rows, targets, weights, ridge)
                break
            except ValueError as error:
                refusal = error
        else:
            raise refusal
        self.intercept_ = float(self.polynomial_.coefficients[0])
        self.coef_ = self.polynomial_.coefficients[1:].copy()
        return self

    def _solve(self, rows: Array, targets: Array, weights: Array | None, ridge: float) -> None:
        fit = fp.fit_polynomial if rows.shape[1] == 1 else fp.fit_multivariate_polynomial
        self.polynomial_ = fit(
            _variables(rows),
            targets,
            self.degree,
            sample_weight=weights,
            ridge=ridge,
            intercept=self.fit_intercept,
        )
        self.ridge_ = ridge

    def _ridges(self, rows: Array, weights: Array | None) -> Iterator[float]:
        """The ridges to try, in turn."""
        yield self.ridge or 0.0
        if self.ridge is not None:
            return
        _, variances = moments(rows, weights)
        least = float(variances[variances > 0].min()) if variances.any() else 1.0
        total = len(rows) if weights is None else float(weights.sum())
        weakest = total * least * min(least, 1) ** (min(self.degree, 100) - 1)
        yield from (share * weakest for share in _TIE_BREAKERS)

    def predict(self, X: ArrayLike) -> Array:
        """The polynomial at each row."""
        rows = features(self, X)
        return np.asarray(self.polynomial_(_variables(rows)))


def _variables(rows: Array) -> Array:
    return rows[:, 0] if rows.shape[1] == 1 else rows
