"""Polynomial curve fitting."""

from fastprml.polynomial._accumulator import PolynomialAccumulator
from fastprml.polynomial._bayesian import BayesianPolynomialFit, fit_bayesian_polynomial
from fastprml.polynomial._fit import PolynomialFit, fit_polynomial
from fastprml.polynomial._monomials import polynomial_term_count
from fastprml.polynomial._multivariate import fit_multivariate_polynomial
from fastprml.polynomial._quantile import QuantilePolynomialFit, fit_quantile_polynomial
from fastprml.polynomial._rolling import rolling_polynomial
from fastprml.polynomial._selection import PolynomialSelection, select_polynomial
from fastprml.polynomial._surface import MultivariatePolynomialFit

__all__ = [
    "BayesianPolynomialFit",
    "MultivariatePolynomialFit",
    "PolynomialAccumulator",
    "PolynomialFit",
    "PolynomialSelection",
    "QuantilePolynomialFit",
    "fit_bayesian_polynomial",
    "fit_multivariate_polynomial",
    "fit_polynomial",
    "fit_quantile_polynomial",
    "polynomial_term_count",
    "rolling_polynomial",
    "select_polynomial",
]
