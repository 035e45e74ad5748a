"""Bayesian curve fitting with a Gaussian prior and Gaussian noise."""

import copy
import math

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array
from fastprml._input.axes import Axis
from fastprml._input.options import NanPolicy, omits_missing, positive_number
from fastprml.polynomial._abscissa import abscissa_of
from fastprml.polynomial._evidence import best_precisions, log_volume
from fastprml.polynomial._fit import PolynomialFit
from fastprml.polynomial._records import (
    COUNT,
    RELATIVE,
    SIGMA,
    SOLUTION_SCALARS,
    Options,
    design_size,
)
from fastprml.polynomial._samples import ONE_SERIES, check_degree, read_samples
from fastprml.polynomial._solvers import Problem
from fastprml.polynomial._solvers.kernel import fit_curves
from fastprml.polynomial._statistics import Values


class BayesianPolynomialFit:
    """The Gaussian posterior over a polynomial. `fit_bayesian_polynomial` makes it.

    Calling it gives the predictive mean. Shapes are those of `PolynomialFit`.

    Examples
    --------
    >>> fp.fit_bayesian_polynomial([-1, 1], [0, 2], 1, prior_precision=2, noise_precision=1)
    BayesianPolynomialFit(degree=1, prior_precision=2, noise_precision=1, log_evidence=-3.53102)
      1          0.5 ± 0.5
      x          0.5 ± 0.5
    """

    __slots__ = ("_fit", "_noise_precision", "_prior_precision")

    def __init__(
        self, fit: PolynomialFit, prior_precision: Values, noise_precision: Values
    ) -> None:
        self._fit = fit
        self._prior_precision = prior_precision
        self._noise_precision = noise_precision

    def __call__(self, x: ArrayLike) -> Values:
        """The predictive mean at ``x``."""
        return self._fit(x)

    def predictive_sd(self, x: ArrayLike, *, sample_weight: ArrayLike | None = None) -> Values:
        """Of a new target at ``x``: ``√(1/(β s) + φ(x)ᵀ S φ(x))``, with ``S`` the `covariance`.

        ``s`` is its ``sample_weight``, which can be left out if all the fitted rows had the same.
        """
        fit, spread = self._fit, self._fit._spread(x)
        if sample_weight is None and not fit._has_equal_weights():
            raise ValueError(
                "The fitted rows differ in sample_weight, so the noise of a new observation is not "
                "known. Pass its sample_weight, or use confidence_interval for the curve itself."
            )
        noise = np.asarray(self._noise_precision**-0.5)
        noise = (
            np.expand_dims(noise, fit._layout.axis) if 0 < noise.ndim < np.ndim(spread) else noise
        )
        if sample_weight is None:
            own = fit._new_noise(x, spread, None, None)
            noise = np.where(own > 0, own, noise)  # a series without rows has no weight
        else:
            relative = copy.copy(fit)
            relative._weighting = RELATIVE
            noise = noise * relative._new_noise(x, spread, sample_weight, None)
        if isinstance(spread, float):
            return math.hypot(spread, noise)
        with np.errstate(over="ignore"):
            spread *= spread
        spread += noise**2
        return np.sqrt(spread, out=spread)

    def confidence_interval(self, x: ArrayLike, level: float = 0.95) -> tuple[Values, Values]:
        """``(lower, upper)``, which hold the curve at ``x`` with that posterior probability."""
        return self._fit.confidence_interval(x, level)

    def prediction_interval(
        self, x: ArrayLike, level: float = 0.95, *, sample_weight: ArrayLike | None = None
    ) -> tuple[Values, Values]:
        """``(lower, upper)`` for a new target: ``fit(x) ± z · predictive_sd(x)``."""
        return self._fit._interval(x, level, self.predictive_sd(x, sample_weight=sample_weight))

    @property
    def degree(self) -> int:
        """The highest power."""
        return self._fit.degree

    @property
    def prior_precision(self) -> Values:
        """``α``: as given, or as estimated for each series."""
        return self._prior_precision

    @property
    def noise_precision(self) -> Values:
        """``β``: as given, or as estimated for each series."""
        return self._noise_precision

    @property
    def coefficients(self) -> Array:
        """The posterior mean, which is also the MAP estimate, in ascending order."""
        return self._fit.coefficients

    @property
    def covariance(self) -> Array:
        """Of the posterior: ``S = (α I + β VᵀV)⁻¹``."""
        return self._fit.covariance

    @property
    def log_evidence(self) -> Values:
        """``log p(t | α, β)``, with the coefficients integrated out."""
        fit, alpha = self._fit, self._prior_precision
        with np.errstate(over="ignore"):
            prior = alpha / 2 * (fit.coefficients**2).sum(axis=0)
        occam = fit._each(log_volume(fit)) + (self.degree + 1) / 2 * np.log(alpha)
        evidence = fit.log_likelihood - prior + occam
        return evidence if np.ndim(evidence) else float(evidence)

    def __repr__(self) -> str:
        precisions = {"prior": self._prior_precision, "noise": self._noise_precision}
        head = f"BayesianPolynomialFit(degree={self.degree}, " + "".join(
            f"{name}_precision={value:g}, "
            for name, value in precisions.items()
            if not np.ndim(value)
        )
        if self._fit._layout.shape:
            return f"{head}series={self._fit._layout.shape})"
        return "\n".join([f"{head}log_evidence={self.log_evidence:.6g})", *self._fit._table()])


def fit_bayesian_polynomial(
    x: ArrayLike,
    y: ArrayLike,
    degree: int,
    *,
    prior_precision: float | None = None,
    noise_precision: float | None = None,
    sample_weight: ArrayLike | None = None,
    axis: Axis = 0,
    nan_policy: NanPolicy = "raise",
) -> BayesianPolynomialFit:
    """The posterior of ``w`` for the prior ``N(0, I / α)`` and targets ``N(Σ wⱼ xʲ, 1 / β)``.

    It is ``N(β S Vᵀt, S)`` with ``S = (α I + β VᵀV)⁻¹``, where ``V`` holds the powers of x.

    Parameters
    ----------
    x, y, degree, axis, nan_policy
        As in `fit_polynomial`: x has shape (n,), and y has n samples along ``axis``.
    prior_precision : float, optional
        ``α``, which applies to every coefficient, the intercept too.
    noise_precision : float, optional
        ``β``. A precision that is left out is set, for each series, by maximising the evidence.
    sample_weight : array_like, shape (n,) or y's shape, optional
        A row of weight ``s`` has the noise precision ``β s``.

    Returns
    -------
    BayesianPolynomialFit

    Examples
    --------
    >>> fit = fp.fit_bayesian_polynomial([-1, 1], [0, 2], 1, prior_precision=2, noise_precision=1)
    >>> round(fit(1.0), 12), round(fit.predictive_sd(1.0) ** 2, 12)
    (1.0, 1.5)
    >>> fit = fp.fit_bayesian_polynomial([0, 1, 2, 3], [1.0, 3.1, 4.9, 7.0], 1)
    >>> round(fit.noise_precision**-0.5, 2)
    0.09
    """
    alpha, beta = (
        None if value is None else positive_number(value, name)
        for name, value in (
            ("prior_precision", prior_precision),
            ("noise_precision", noise_precision),
        )
    )
    options, omit = Options(check_degree(degree), True, 0.0, True), omits_missing(nan_policy)
    x, y, weights, weighting, layout, _ = read_samples(x, y, sample_weight, None, axis, False)
    problem = Problem(x, y, weights, weighting, omit, options, layout)
    if alpha is not None and beta is not None:
        return BayesianPolynomialFit(_posterior(problem, alpha, beta), alpha, beta)
    present = problem.present()
    if not layout.shape:
        alpha, beta = best_precisions(problem, alpha, beta)
        return BayesianPolynomialFit(_posterior(problem, alpha, beta), alpha, beta)
    return _fit_each_series(problem, present, alpha, beta)


def _posterior(problem: Problem, alpha: float, beta: float) -> PolynomialFit:
    """A ridge fit with known noise."""
    if problem.weights is None:
        problem = problem._replace(weights=np.array(beta**-0.5), weighting=SIGMA)
    else:
        problem.present()  # so that an error shows the caller's own weight
        problem = problem._replace(weights=np.multiply(problem.weights, beta, dtype=FLOAT64))
    options = problem.options._replace(ridge=alpha)
    design, solution, abscissa = fit_curves(problem._replace(options=options))
    return PolynomialFit(design, solution, options.over(abscissa), SIGMA, abscissa, problem.layout)


def _fit_each_series(
    problem: Problem, present: Array, alpha: float | None, beta: float | None
) -> BayesianPolynomialFit:
    """The kernel takes one ridge at a time, so each series has a call of its own."""
    x, y, weights, _, _, options, layout = problem
    rows, count, terms = y.shape[layout.axis], math.prod(layout.shape), options.degree + 1
    abscissa = abscissa_of(x)
    options = options.over(abscissa)

    def columns(array: Array, name: str) -> Array:
        spread = np.broadcast_to(layout.align(array, name, rows), y.shape)
        return layout.samples_first(spread).reshape(rows, count).T

    xs, ys = columns(abscissa.place(x), "x"), columns(y, "y")
    all_weights = None if weights is None else columns(weights, "sample_weight")
    design = np.full((design_size(terms), count), np.nan)
    solution = np.full((SOLUTION_SCALARS + 3 * terms, count), np.nan)
    precisions = np.full((2, count), np.nan)
    design[COUNT] = 0
    for i in np.flatnonzero(columns(present, "y").any(axis=1)):
        own_weights = None if all_weights is None else all_weights[i]
        own = problem._replace(
            x=xs[i], y=ys[i], weights=own_weights, options=options, layout=ONE_SERIES
        )
        precisions[:, i] = best = best_precisions(own, alpha, beta)
        fit = _posterior(own, *best)
        design[:, i], solution[:, i] = fit._design[:, 0], fit._solution[:, 0]
    design.flags.writeable = solution.flags.writeable = precisions.flags.writeable = False
    alphas, betas = layout.by_series(precisions)
    fit = PolynomialFit(design, solution, options, SIGMA, abscissa, layout)
    return BayesianPolynomialFit(fit, alpha or alphas, beta or betas)
