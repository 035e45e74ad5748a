"""Least-squares polynomials in several variables."""

import numpy as np
from numpy.typing import ArrayLike

from fastprml._input.axes import Axis, labels_of
from fastprml._input.containers import column_names
from fastprml._input.integers import are_wide, centred
from fastprml._input.numbers import as_offsets, refuse_crowded
from fastprml._input.options import NanPolicy, non_negative_number, omits_missing
from fastprml._input.tables import column_name
from fastprml.polynomial._monomials import monomials
from fastprml.polynomial._records import (
    Options,
)
from fastprml.polynomial._samples import (
    check_degree,
    raised,
    read_samples,
)
from fastprml.polynomial._solvers import Problem, blas, kernel
from fastprml.polynomial._surface import MultivariatePolynomialFit


def fit_multivariate_polynomial(
    X: ArrayLike,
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
) -> MultivariatePolynomialFit:
    """Fit ``y(x, w) = Σₖ wₖ Πᵥ xᵥ^powers[k, v]``, over all terms up to a total degree.

    It minimises ``½ Σ sₙ (y(xₙ, w) − tₙ)² + (ridge / 2) ‖w‖²`` and never holds all the terms of all
    the rows.

    Parameters
    ----------
    X : array_like, shape (n, variables)
    y : array_like
        The targets ``t``, with n samples along ``axis``. Any other axes hold more series.
    degree : int
        The highest total degree. There may be up to 5,000 terms: see `polynomial_term_count`.
    sample_weight, sigma, ridge, penalize_intercept, intercept, axis, nan_policy
        As in `fit_polynomial`. A row is missing if any of its variables is.

    Returns
    -------
    MultivariatePolynomialFit

    Examples
    --------
    >>> X = np.array([[a, b] for a in range(3) for b in range(3)])
    >>> fit = fp.fit_multivariate_polynomial(X, 1 + 5 * X[:, 0] * X[:, 1], 2)
    >>> fit.powers.tolist()
    [[0, 0], [1, 0], [0, 1], [2, 0], [1, 1], [0, 2]]
    >>> fit.coefficients.round(12) + 0
    array([1., 0., 0., 0., 5., 0.])
    """
    degree, ridge = check_degree(degree), non_negative_number(ridge, "ridge")
    omit = omits_missing(nan_policy)
    shift = intercept and not (ridge and penalize_intercept)
    x, y, weights, weighting, layout, origin = read_samples(
        X, y, sample_weight, sigma, axis, shift, "X"
    )
    if x.ndim != 2 or not x.shape[1]:
        raise ValueError(
            f"X has shape {x.shape}. Pass (n, variables), or use fit_polynomial for one."
        )
    terms = monomials(x.shape[1], degree)
    if y.shape[layout.axis] != len(x):
        raise ValueError(
            f"X has {len(x)} rows, but y has shape {y.shape}. Pass a target for each row."
        )
    offsets, starts = centred(x, None) if are_wide(x) else as_offsets(X, "X", x)
    for j in np.flatnonzero(starts).tolist():
        refuse_crowded(offsets[:, j], np.ravel(starts)[j], column_name(column_names(X), j))
    options = Options(degree, intercept, ridge, penalize_intercept)
    problem = Problem(x, y, weights, weighting, omit, options, layout)
    design, solution, _ = kernel.fit_surfaces(problem) or blas.fit_surfaces(problem)
    solution = raised(solution, len(terms.tree), origin, layout)
    return MultivariatePolynomialFit(
        design, solution, options, weighting, layout, x.shape[1], labels_of(X, 1)
    )
