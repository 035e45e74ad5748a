"""Polynomials that follow a quantile of y, which outliers cannot drag."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array, dense
from fastprml._input.options import NanPolicy, omits_missing, real_number
from fastprml._run.builds import Builds
from fastprml.polynomial._fit import PolynomialFit
from fastprml.polynomial._records import (
    COUNT,
    HIGHEST,
    MINUS_LOWEST,
    RESIDUAL,
    UNWEIGHTED,
    Options,
    basis_of,
)
from fastprml.polynomial._samples import (
    check_degree,
    check_one_series,
    raised,
    read_samples,
)
from fastprml.polynomial._solvers import Problem
from fastprml.polynomial._solvers.kernel import evaluate, failure, fit_curves, solve
from fastprml.polynomial._statistics import Values

if TYPE_CHECKING:
    from fastprml._native.polynomial.quantile_fit import Kernels

_BUILDS: "Builds[Kernels]" = Builds("quantile_fit")
_THINNING = 12  # a fit to one row in so many starts the fit to them all


class QuantilePolynomialFit:
    """A polynomial fitted to a quantile of y. `fit_quantile_polynomial` makes it.

    Calling it predicts.

    Examples
    --------
    >>> fp.fit_quantile_polynomial([0, 1, 2, 3, 4], [1, 3, 50, 7, 9], 1)
    QuantilePolynomialFit(degree=1, quantile=0.5, n_observations=5, loss=22.5)
      1            1
      x            2
    """

    __slots__ = ("_fit", "_loss", "_quantile")

    def __init__(self, fit: PolynomialFit, quantile: float, loss: float) -> None:
        self._fit = fit  # through the rows that the curve passes, with the count and range of all
        self._quantile = quantile
        self._loss = loss

    def __call__(self, x: ArrayLike) -> Values:
        """The curve at ``x``."""
        return self._fit(x)

    def derivative(self, x: ArrayLike, order: int = 1) -> Values:
        """The derivative of that order at ``x``. For times, it is per day."""
        return self._fit.derivative(x, order)

    def residuals(self, x: ArrayLike, y: ArrayLike) -> Values:
        """``y − fit(x)``."""
        return self._fit.residuals(x, y)

    def to_numpy(self) -> "np.polynomial.Polynomial":
        """The same curve, with the range of the data as its domain. Times count in days."""
        return self._fit.to_numpy()

    @property
    def degree(self) -> int:
        """The highest power."""
        return self._fit.degree

    @property
    def quantile(self) -> float:
        """``q``."""
        return self._quantile

    @property
    def coefficients(self) -> Array:
        """In ascending order."""
        return self._fit.coefficients

    @property
    def loss(self) -> float:
        """``Σ sₙ max(q rₙ, (q − 1) rₙ)`` over the fitted rows, with ``r`` the residuals."""
        return self._loss

    @property
    def n_observations(self) -> int:
        """The rows that have values and a weight above 0."""
        return int(self._fit.n_observations)

    def __repr__(self) -> str:
        head = (
            f"QuantilePolynomialFit(degree={self.degree}, quantile={self._quantile:g}, "
            f"n_observations={self.n_observations}, loss={self._loss:.6g})"
        )
        return "\n".join([head, *(line.split(" ±")[0] for line in self._fit._table())])


def fit_quantile_polynomial(
    x: ArrayLike,
    y: ArrayLike,
    degree: int,
    quantile: float = 0.5,
    *,
    sample_weight: ArrayLike | None = None,
    nan_policy: NanPolicy = "raise",
) -> QuantilePolynomialFit:
    """Fit ``y(x, w) = Σ wⱼ xʲ`` by minimising ``Σ sₙ max(q rₙ, (q − 1) rₙ)``, ``r = t − y(x, w)``.

    A share ``q`` of the weight then lies below the curve. How far a y lies beyond it has no effect.

    Parameters
    ----------
    x, y : array_like, shape (n,)
    degree, sample_weight, nan_policy
        As in `fit_polynomial`.
    quantile : float
        ``q``, between 0 and 1. The default is the median, or least absolute error.

    Returns
    -------
    QuantilePolynomialFit
        Its loss is within 1e-10 of the least. Where several curves have that, it is one of them.

    Examples
    --------
    >>> fp.fit_quantile_polynomial([0, 1, 2, 3, 4], [1, 3, 5, 7, 900], 1).coefficients
    array([1., 2.])
    """
    options, omit = Options(check_degree(degree)), omits_missing(nan_policy)
    if not 0 < (quantile := real_number(quantile, "quantile")) < 1:
        raise ValueError(f"quantile is {quantile}. Pass a number between 0 and 1, such as 0.5.")
    x, y, weights, weighting, layout, origin = read_samples(x, y, sample_weight, None)
    weights = check_one_series(x, y, weights, weighting)
    # Least squares checks the values, and picks well-spread x to start from.
    problem = Problem(x, y, weights, weighting, omit, options, layout)
    start, _, abscissa = fit_curves(problem, offers_ridge=False)
    rows = slice(None) if start.item(COUNT) == len(y) else problem.present()
    x, y = (dense(column, FLOAT64) for column in (abscissa.place(x[rows]), y[rows]))
    weights = None if weights is None else dense(weights[rows], FLOAT64)
    nodes = np.array([(x == node).argmax() for node in basis_of(start, degree + 1)[0]])

    options = options.over(abscissa)
    design, solution, residuals = _best_curve(x, y, weights, quantile, nodes, options)
    design = design.copy()
    design[[COUNT, MINUS_LOWEST, HIGHEST]] = start[[COUNT, MINUS_LOWEST, HIGHEST]]
    design.flags.writeable = False
    solution = raised(solution, degree + 1, origin, layout)
    curve = PolynomialFit(design, solution, options, UNWEIGHTED, abscissa, layout)
    if weights is not None:
        residuals *= weights
    loss = quantile * residuals.clip(0).sum() - (1 - quantile) * residuals.clip(max=0).sum()
    return QuantilePolynomialFit(curve, quantile, float(loss))


def _best_curve(
    x: Array, y: Array, weights: Array | None, quantile: float, nodes: Array, options: Options
) -> tuple[Array, Array, Array]:
    """The records of the curve through the best nodes, and its residuals."""
    targets, nodes = y, _warm_start(x, y, weights, quantile, nodes)
    for last in (False, False, False, True):
        optimal, certain = _BUILDS[FLOAT64].improve(x, targets, weights, quantile, nodes)
        solver, report = solve(x[nodes], y[nodes], None, UNWEIGHTED, False, options)
        if report:
            raise failure(report, solver.design[:, 0], options, offers_ridge=False)
        residuals = evaluate(RESIDUAL, options, solver.design, solver.solution, x, y=y)[:, 0]
        if optimal and (certain or last):
            return solver.design, solver.solution, residuals
        targets = residuals  # which have the same best nodes, and less to round
    raise ValueError(
        f"A quantile fit of degree {options.degree} to this x and y does not settle in float64. "
        "Lower the degree, or scale y."
    )


def _warm_start(x: Array, y: Array, weights: Array | None, quantile: float, nodes: Array) -> Array:
    if len(x) < 50 * _THINNING * len(nodes):
        return nodes
    rows = np.append(nodes, np.arange(0, len(x), _THINNING))
    sample = x[rows], y[rows], None if weights is None else weights[rows], quantile
    nodes = _warm_start(*sample, np.arange(len(nodes)))
    _BUILDS[FLOAT64].improve(*sample, nodes)
    return rows[nodes]
