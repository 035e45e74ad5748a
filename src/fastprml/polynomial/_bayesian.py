"""Bayesian curve fitting with a Gaussian prior and known noise."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import Array
from fastprml._input.axes import Axis
from fastprml._input.options import NanPolicy, positive_number
from fastprml.polynomial._fit import PolynomialFit, fit_polynomial
from fastprml.polynomial._statistics import Values, table_of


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

    def __init__(self, fit: PolynomialFit, prior_precision: float, noise_precision: float) -> None:
        self._fit = fit
        self._prior_precision = prior_precision
        self._noise_precision = noise_precision

    def __call__(self, x: ArrayLike) -> Values:
        """The predictive mean at ``x``."""
        return self._fit(x)

    def predictive_sd(self, x: ArrayLike) -> Values:
        """Of a new target at ``x``: ``√(1/β + φ(x)ᵀ S φ(x))``, with ``S`` the `covariance`."""
        spread = self._fit._spread(x)
        if isinstance(spread, float):
            return math.hypot(spread, self._noise_precision**-0.5)
        with np.errstate(over="ignore"):
            spread *= spread
        spread += 1 / self._noise_precision
        return np.sqrt(spread, out=spread)

    @property
    def degree(self) -> int:
        """The highest power."""
        return self._fit.degree

    @property
    def prior_precision(self) -> float:
        """``α``."""
        return self._prior_precision

    @property
    def noise_precision(self) -> float:
        """``β``."""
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
        # The root of the covariance is triangular, so its diagonal gives the determinant.
        widths = np.abs(fit._covariance_root().diagonal(axis1=1, axis2=2)) * math.sqrt(alpha)
        with np.errstate(over="ignore"):
            prior = alpha / 2 * (fit.coefficients**2).sum(axis=0)
        evidence = fit.log_likelihood - prior + fit._each(np.log(widths).sum(axis=1))
        return evidence if np.ndim(evidence) else float(evidence)

    def __repr__(self) -> str:
        fit = self._fit
        head = (
            f"BayesianPolynomialFit(degree={self.degree}, "
            f"prior_precision={self._prior_precision:g}, "
            f"noise_precision={self._noise_precision:g}, "
        )
        if fit._layout.shape:
            return f"{head}series={fit._layout.shape})"
        table = table_of(fit._term_names(), fit.coefficients, fit.standard_errors)
        return "\n".join([f"{head}log_evidence={self.log_evidence:.6g})", *table])


def fit_bayesian_polynomial(
    x: ArrayLike,
    y: ArrayLike,
    degree: int,
    *,
    prior_precision: float,
    noise_precision: float,
    axis: Axis = 0,
    nan_policy: NanPolicy = "raise",
) -> BayesianPolynomialFit:
    """The posterior of ``w`` for the prior ``N(0, I / α)`` and targets ``N(Σ wⱼ xʲ, 1 / β)``.

    It is ``N(β S Vᵀt, S)`` with ``S = (α I + β VᵀV)⁻¹``, where ``V`` holds the powers of x.

    Parameters
    ----------
    x, y, degree, axis, nan_policy
        As in `fit_polynomial`: x has shape (n,), and y has n samples along ``axis``.
    prior_precision : float
        ``α``, which applies to every coefficient, the intercept too.
    noise_precision : float
        ``β``.

    Returns
    -------
    BayesianPolynomialFit

    Examples
    --------
    >>> fit = fp.fit_bayesian_polynomial([-1, 1], [0, 2], 1, prior_precision=2, noise_precision=1)
    >>> round(fit(1.0), 12), round(fit.predictive_sd(1.0) ** 2, 12)
    (1.0, 1.5)
    """
    alpha = positive_number(prior_precision, "prior_precision")
    beta = positive_number(noise_precision, "noise_precision")
    fit = fit_polynomial(
        x,
        y,
        degree,
        sigma=beta**-0.5,
        ridge=alpha,
        penalize_intercept=True,
        axis=axis,
        nan_policy=nan_policy,
    )
    return BayesianPolynomialFit(fit, alpha, beta)
