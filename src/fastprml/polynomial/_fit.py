"""Least-squares polynomials in one variable."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array
from fastprml._input.axes import Axis, check_rows, in_order_of
from fastprml._input.options import NanPolicy, non_negative_number, omits_missing, whole_number
from fastprml._input.refusal import refuse
from fastprml._input.times import public_times
from fastprml._run.memory import empty
from fastprml.polynomial._abscissa import Abscissa, read_x, x_at
from fastprml.polynomial._groups import read_groups, series_of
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
    ONE_SERIES,
    Layout,
    check_degree,
    raised,
    read_samples,
)
from fastprml.polynomial._solvers import Problem
from fastprml.polynomial._solvers.kernel import evaluate, evaluate_by_row, fit_curves, fit_groups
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

    @property
    def groups(self) -> Array | None:
        """The sorted label of each series, if the fit was given ``groups``."""
        labels = self._layout.labels[0] if self._layout.grouped else None
        return None if labels is None else public_times(labels)

    def __call__(self, x: ArrayLike, *, groups: ArrayLike | None = None) -> Values:
        """The curve at ``x``, computed in the basis of the fit and not from `coefficients`.

        For one series the result has x's shape. For many, a 1-D x gives y's shape with ``len(x)``
        along the axis of samples; an x with as many dimensions as y gives each series its own.
        ``groups``, here and in the other methods, puts each x on the curve of its own group.
        """
        return self._for(x, groups)._at(x, VALUE)

    def derivative(
        self, x: ArrayLike, order: int = 1, *, groups: ArrayLike | None = None
    ) -> Values:
        """The derivative of that order at ``x``, shaped as ``fit(x)``. For times, it is per day."""
        order = min(whole_number(order, "order"), self.degree + 1)
        return self._for(x, groups)._at(x, VALUE, order)

    def residuals(self, x: ArrayLike, y: ArrayLike, *, groups: ArrayLike | None = None) -> Values:
        """``y − fit(x)``, unweighted, for data laid out as the fitted data were. Gaps give NaN."""
        if groups is None and self._layout.grouped and np.ndim(y) < 2:
            raise ValueError("This fit is by group. Pass groups, with the label of each row.")
        check_rows(("y", "groups"), y, groups)
        return LeastSquaresFit.residuals(self._for(x, groups), x, y)

    def confidence_interval(
        self, x: ArrayLike, level: float = 0.95, *, groups: ArrayLike | None = None
    ) -> tuple[Values, Values]:
        return LeastSquaresFit.confidence_interval(self._for(x, groups), x, level)

    def prediction_interval(
        self,
        x: ArrayLike,
        level: float = 0.95,
        *,
        sample_weight: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> tuple[Values, Values]:
        return LeastSquaresFit.prediction_interval(
            self._for(x, groups), x, level, sample_weight=sample_weight, sigma=sigma
        )

    confidence_interval.__doc__ = LeastSquaresFit.confidence_interval.__doc__
    prediction_interval.__doc__ = LeastSquaresFit.prediction_interval.__doc__

    def inverse(
        self,
        y: ArrayLike,
        level: float = 0.95,
        *,
        sample_weight: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> tuple[Values, Values, Values]:
        """``(x, lower, upper)``: where the curve is ``y``, and whose prediction intervals hold it.

        x is sought in the fitted range: none gives NaN, and more than one is an error. The bounds
        may lie beyond that range, and are infinite if the data cannot exclude a flat curve.
        ``sample_weight`` or ``sigma`` is that of the reading, as in `prediction_interval`.

        Examples
        --------
        >>> fit = fp.fit_polynomial([0, 1, 2, 3], [1.0, 3.1, 4.9, 7.0], 1)
        >>> np.round(fit.inverse(4.0), 3)
        array([1.5  , 1.269, 1.731])
        """
        fit = self._for(y, groups)
        readings = fit._readings(y)
        refuse(readings, "y", np.isinf, "Pass finite readings.")

        def each(values: Values) -> Array:
            return np.broadcast_to(values, readings.shape).ravel()

        numbers = np.arange(self._solution.shape[1], dtype=FLOAT64)
        series = each(np.nan_to_num(fit._beside(numbers, readings), nan=-1).astype(np.intp))
        noise = each(fit._new_noise(y, readings, sample_weight, sigma))
        records = np.ascontiguousarray(self._design), np.ascontiguousarray(self._solution)
        reach, found = self._quantile(level) * self._noise(), empty((3, readings.size), FLOAT64)
        BUILDS[FLOAT64].read_backwards(
            self.degree, *records, reach[None], series, each(readings), noise, found
        )
        advice = (
            ", which the curve takes at more than one x in the fitted range. "
            "Fit a range where it only rises or only falls."
        )
        refuse(readings, "y", np.isinf(found[0]), advice)
        x, lower, upper = (x_at(part, self._abscissa).reshape(readings.shape) for part in found)
        return (
            (x.item(), lower.item(), upper.item())
            if x.shape == () and x.dtype.kind == "f"
            else (x[()], lower[()], upper[()])
        )

    def rms(self, x: ArrayLike, y: ArrayLike, *, nan_policy: NanPolicy = "raise") -> Values:
        """``√mean((fit(x) − y)²)`` on other data, laid out as the fitted data were."""
        if self._layout.grouped and np.ndim(y) < 2:
            raise ValueError("This fit is by group. Use residuals(x, y, groups=...) for a table.")
        check_rows(("y", "x"), y := in_order_of(y, self._layout), x, axis=self._layout.axis)
        x, y, omit = self._layout.read_x(x), self._layout.read_y(y), omits_missing(nan_policy)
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

    def _readings(self, y: ArrayLike) -> Array:
        """Values of y, in the shape that the curve has at as many x."""
        layout = self._layout
        readings = layout.read_y(y).astype(FLOAT64)
        if not (layout.shape and readings.ndim):
            return np.broadcast_to(readings, layout.shape or readings.shape)
        rows = readings.shape[min(layout.axis, readings.ndim - 1)]
        full = (*layout.shape[: layout.axis], rows, *layout.shape[layout.axis :])
        return np.broadcast_to(layout.align(readings, "the reading", rows), full)

    def _for(self, rows: ArrayLike, groups: ArrayLike | None) -> PolynomialFit:
        """This fit or, with ``groups``, a view of it that gives each row its own group's curve."""
        if groups is None:
            return self
        if not self._layout.grouped or (labels := self._layout.labels[0]) is None:
            raise ValueError("This fit has no groups. Leave groups out, or fit with them.")
        check_rows(("x", "groups"), rows, groups)
        return _ByRow(self, series_of(groups, labels, np.shape(rows) or np.shape(groups)))

    def _at(self, x: ArrayLike, quantity: int, order: int = 0) -> Values:
        layout = self._layout
        x = layout.read_x(x)
        places = self._abscissa.place(x)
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


class _ByRow(PolynomialFit):
    """Acts as one series, whose every row has the curve that ``series`` names."""

    __slots__ = ("_series",)

    def __init__(self, fit: PolynomialFit, series: Array) -> None:
        records = fit._design, fit._solution
        super().__init__(*records, fit._options, fit._weighting, fit._abscissa, ONE_SERIES)
        self._series = series

    def _at(self, x: ArrayLike, quantity: int, order: int = 0) -> Values:
        places = np.broadcast_to(self._abscissa.place(read_x(x)), self._series.shape)
        records = self._design, self._solution
        out = evaluate_by_row(quantity, self._options, *records, places, self._series, order)
        return out if out.ndim else out.item()

    def _readings(self, y: ArrayLike) -> Array:
        return np.broadcast_to(super()._readings(y), self._series.shape)

    def _beside(self, values: Array, curve: Values) -> Values:
        return np.append(np.broadcast_to(values, self._solution.shape[1]), np.nan)[self._series]


def fit_polynomial(
    x: ArrayLike,
    y: ArrayLike,
    degree: int,
    *,
    groups: ArrayLike | None = None,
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
    groups : array_like, shape (n,), optional
        A label for each row of a 1-D y, in any order. Each group is then a series, in the order
        of ``fit.groups``. One with too few distinct x gets NaN.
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

    A line for each group:

    >>> fit = fp.fit_polynomial([0, 0, 1, 1], [1, 0, 3, 5], 1, groups=["b", "a", "b", "a"])
    >>> fit.groups.tolist(), fit.coefficients[1], fit([2, 2], groups=["b", "a"])
    (['a', 'b'], array([5., 2.]), array([ 5., 10.]))
    """
    degree = check_degree(degree)
    ridge = non_negative_number(ridge, "ridge")
    omit = omits_missing(nan_policy)
    shift = intercept and not (ridge and penalize_intercept)
    if groups is not None:
        check_rows(("y", "x", "groups"), y, x, groups)
    x, y, weights, weighting, layout, origin = read_samples(x, y, sample_weight, sigma, axis, shift)
    options = Options(degree, intercept, ridge, penalize_intercept)
    problem = Problem(x, y, weights, weighting, omit, options, layout)
    if groups is None:
        design, solution, abscissa = fit_curves(problem)
    else:
        (design, solution, abscissa), layout = fit_groups(problem, read_groups(groups, y.shape[:1]))
    solution = raised(solution, degree + 1, origin, problem.layout)
    return PolynomialFit(design, solution, options.over(abscissa), weighting, abscissa, layout)
