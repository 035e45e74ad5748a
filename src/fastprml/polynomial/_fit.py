"""Least-squares polynomials in one variable."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array
from fastprml._input.axes import Axis, check_rows, in_order_of
from fastprml._input.options import NanPolicy, omits_missing, whole_number
from fastprml.polynomial._abscissa import Abscissa, read_x
from fastprml.polynomial._records import (
    BUILDS,
    HIGHEST,
    MINUS_LOWEST,
    SOLUTION_SCALARS,
    SPREAD,
    VALUE,
    Options,
    basis_of,
)
from fastprml.polynomial._samples import (
    Layout,
    check_degree,
    check_ridge,
    raised,
    read_samples,
)
from fastprml.polynomial._solvers import Problem
from fastprml.polynomial._solvers.kernel import evaluate, fit_curves
from fastprml.polynomial._statistics import SAFE_SQUARES, LeastSquaresFit, Values, power_name


class PolynomialFit(LeastSquaresFit):
    """A fitted polynomial ``y(x) = Σ wⱼ xʲ``, or one for each series. `fit_polynomial` makes it.

    Calling it predicts. Statistics are floats for one series, and else arrays over y's other axes.

    Examples
    --------
    >>> fit = fp.fit_polynomial([0, 1, 2, 3], [1.0, 3.1, 4.9, 7.0], 1)
    >>> fit
    PolynomialFit(degree=1, n_observations=4, rms_error=0.06708, r_squared=0.999083)
      1         1.03 ± 0.0794
      x         1.98 ± 0.0424
    >>> np.round(fit.confidence_interval(1.5), 3)
    array([3.796, 4.204])
    """

    __slots__ = ("_abscissa",)

    def __init__(
        self,
        design: Array,
        solution: Array,
        options: Options,
        weighting: int,
        abscissa: Abscissa,
        layout: Layout,
    ) -> None:
        self._design = design
        self._solution = solution
        self._options = options
        self._weighting = weighting
        self._abscissa = abscissa
        self._layout = layout

    def __call__(self, x: ArrayLike) -> Values:
        """The curve at ``x``, computed in the basis of the fit and not from `coefficients`.

        For one series the result has x's shape. For many, a 1-D x gives y's shape with ``len(x)``
        along the axis of samples; an x with as many dimensions as y gives each series its own.
        """
        return self._at(x, VALUE)

    def derivative(self, x: ArrayLike, order: int = 1) -> Values:
        """The derivative of that order at ``x``, shaped as ``fit(x)``. For times, it is per day."""
        return self._at(x, VALUE, min(whole_number(order, "order"), self.degree + 1))

    def rms(self, x: ArrayLike, y: ArrayLike, *, nan_policy: NanPolicy = "raise") -> Values:
        """``√mean((fit(x) − y)²)`` on other data, laid out as the fitted data were."""
        check_rows(("y", "x"), y := in_order_of(y, self._layout), x, axis=self._layout.axis)
        x, y, omit = read_x(x), self._layout.read_y(y), omits_missing(nan_policy)
        if not self._layout.shape and x.shape == y.shape == (y.size,) and y.size:
            task = (self.degree, self._design, self._solution, self._abscissa.place(x), y)
            total = BUILDS[FLOAT64].misfit(*task)
            if SAFE_SQUARES < total < math.inf:
                return math.sqrt(total / len(y))
        return self._rms_error(x, "x", y, omit)

    def to_numpy(self) -> np.polynomial.Polynomial:
        """The same curve, with the range of the data as its domain. Times count in days."""
        if self._layout.shape:
            raise ValueError(
                f"This fit holds series of shape {self._layout.shape}, and a NumPy polynomial "
                "holds one. Fit that series alone."
            )
        terms, (_, origin, _), unit = self._term_count(), self._abscissa, self._abscissa.unit
        low, high = -self._design[MINUS_LOWEST, 0], self._design[HIGHEST, 0]
        margin = max(abs(low + origin), unit) if low == high else 0
        domain = np.array([low - margin + origin, high + margin + origin]) / unit
        low, high = (domain * unit - origin).tolist()
        nodes, scales = basis_of(self._design, terms)
        newton = self._solution[SOLUTION_SCALARS + terms :, 0]
        powers: Array = np.array([newton[terms - 1]])
        for k in range(terms - 2, -1, -1):
            factor = np.array([(low - nodes[k]) + (high - nodes[k]), high - low]) / 2
            powers = np.convolve(powers, factor * scales[k + 1])
            powers[0] += newton[k]
        return np.polynomial.Polynomial(powers, domain=domain)

    def _at(self, x: ArrayLike, quantity: int, order: int = 0) -> Values:
        x = read_x(in_order_of(x, self._layout))
        places, layout = self._abscissa.place(x), self._layout
        if not layout.shape:
            flat = places if places.ndim == 1 else places.reshape(-1)
            out = None if places is x else flat[:, None]  # places of our own can be written over
            out = evaluate(
                quantity, self._options, self._design, self._solution, flat, order, out=out
            )
            return out.reshape(places.shape) if places.ndim else out.item()
        columns: Array
        if places.ndim > 1:
            rows = places.shape[min(layout.axis, places.ndim - 1)]
            own = layout.samples_first(layout.align(places, "x", rows))
            columns = own.reshape(rows, self._solution.shape[1])
        else:
            columns = places.reshape(-1)
        out = evaluate(quantity, self._options, self._design, self._solution, columns, order)
        return layout.by_series(out, samples=True) if places.ndim else layout.by_series(out[0])

    def _spread(self, x: ArrayLike) -> Values:
        return self._at(x, SPREAD)

    def _term_count(self) -> int:
        return self._options.degree + 1

    def _term_names(self) -> list[str]:
        return [power_name("x", k) for k in range(self._term_count())]


def fit_polynomial(
    x: ArrayLike,
    y: ArrayLike,
    degree: int,
    *,
    sample_weight: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    ridge: float = 0.0,
    penalize_intercept: bool = False,
    intercept: bool = True,
    axis: Axis = 0,
    nan_policy: NanPolicy = "raise",
) -> PolynomialFit:
    """Fit ``y(x, w) = Σ wⱼ xʲ`` by minimising ``½ Σ sₙ (y(xₙ, w) − tₙ)² + (ridge / 2) ‖w‖²``.

    Parameters
    ----------
    x : array_like, shape (n,) or y's shape
        Numbers, datetimes or timedeltas. Times count in days, datetimes since 1970-01-01 UTC.
    y : array_like
        The targets ``t``, with n samples along ``axis``. Any other axes hold more series.
    degree : int
        The highest power, at most 100.
    sample_weight : array_like, shape (n,) or y's shape, optional
        Relative weights ``s``: the covariance is scaled by the residual variance. A row of
        weight 0 is absent, whatever it holds.
    sigma : float or array_like, shape (n,) or y's shape, optional
        Known standard deviations, so ``s = 1 / sigma²``: the covariance is not rescaled.
    ridge : float
        The weight of the penalty on the coefficients of powers of x.
    penalize_intercept : bool
        Whether ``w₀`` is in the penalty.
    intercept : bool
        If false, ``w₀`` is fixed at 0.
    axis : int or str
        The axis of samples in y. An xarray ``x`` along one of y's dimensions picks that.
    nan_policy : {"raise", "omit"}
        What to do with a row whose x or y is missing. With ``"omit"``, one of many series that is
        left with too few distinct x gets NaN.

    Returns
    -------
    PolynomialFit

    Raises
    ------
    ValueError
        For a bad value or too few distinct x, or if float64 cannot hold an accurate answer.

    Examples
    --------
    >>> fit = fp.fit_polynomial([0, 1, 2, 3], [1, 2, 5, 10], 2)
    >>> fit.coefficients
    array([1., 0., 1.])
    >>> fit(4)
    17.0

    Two series, one with a gap:

    >>> y = [[1, 0], [3, np.nan], [5, 2], [7, 3]]
    >>> fp.fit_polynomial([0, 1, 2, 3], y, 1, nan_policy="omit").coefficients
    array([[1., 0.],
           [2., 1.]])
    """
    degree, ridge, omit = check_degree(degree), check_ridge(ridge), omits_missing(nan_policy)
    shift = intercept and not (ridge and penalize_intercept)
    x, y, weights, weighting, layout, origin = read_samples(x, y, sample_weight, sigma, axis, shift)
    options = Options(degree, intercept, ridge, penalize_intercept)
    problem = Problem(x, y, weights, weighting, omit, options, layout)
    design, solution, abscissa = fit_curves(problem)
    solution = raised(solution, degree + 1, origin, layout)
    return PolynomialFit(design, solution, options.over(abscissa), weighting, abscissa, layout)
