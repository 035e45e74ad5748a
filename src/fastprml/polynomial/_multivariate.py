"""Least-squares polynomials in several variables."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array
from fastprml._input.axes import Axis, labels_of
from fastprml._input.containers import column_names
from fastprml._input.integers import are_wide, centred
from fastprml._input.numbers import as_offsets, refuse_crowded
from fastprml._input.options import NanPolicy, omits_missing
from fastprml._input.tables import column_name
from fastprml.polynomial._monomials import Monomials, monomials
from fastprml.polynomial._records import (
    BUILDS,
    CONDITION,
    COUNT,
    DESIGN_SCALARS,
    FREEDOM,
    SOLUTION_SCALARS,
    Options,
)
from fastprml.polynomial._samples import (
    ONE_SERIES,
    Layout,
    check_degree,
    check_ridge,
    check_values,
    raised,
    read_samples,
    weight_name,
)
from fastprml.polynomial._solver import solve, solve_many
from fastprml.polynomial._surface import MultivariatePolynomialFit
from fastprml.polynomial._terms import KERNEL_TERMS, Terms
from fastprml.polynomial._whitening import CONDITION_LIMIT, UndeterminedError
from fastprml.polynomial._wide import WideFit


class _Problem(NamedTuple):
    """The checked arguments of one call."""

    x: Array
    y: Array
    weights: Array | None
    weighting: int
    omit: bool
    options: Options
    layout: Layout
    terms: Monomials

    def present(self) -> Array:
        """Which entries of y are fitted. Raises for a bad value."""
        return check_values(
            self.x, self.y, self.weights, self.weighting, self.omit, self.layout, "X"
        )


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
    degree, ridge, omit = check_degree(degree), check_ridge(ridge), omits_missing(nan_policy)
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
    options = (degree, intercept, ridge, penalize_intercept, 0.0, 1.0)
    problem = _Problem(x, y, weights, weighting, omit, options, layout, terms)
    design, solution = _fit_in_kernel(problem) or _fit_by_whitening(problem)
    solution = raised(solution, len(terms.tree), origin, layout)
    return MultivariatePolynomialFit(
        design, solution, options, weighting, layout, x.shape[1], labels_of(X, 1)
    )


def _fit_in_kernel(problem: _Problem) -> tuple[Array, Array] | None:
    """The records, or None for whatever `_fit_by_whitening` must fit or explain."""
    x, y, weights, weighting, omit, options, layout, terms = problem
    if len(terms.tree) > KERNEL_TERMS or not y.size:
        return None
    first = None if weights is None else layout.align(weights, weight_name(weighting), len(x))
    if first is not None and layout.shape:
        first = layout.samples_first(first)[(slice(None),) + (0,) * len(layout.shape)]
    bases, column = np.empty((x.shape[1], 4, options[0] + 1)), x[:, 0]
    BUILDS[FLOAT64].choose_bases(
        x, column, first, weighting, False, options, len(x) <= 128, 0, bases
    )
    variables = (terms.tree, bases, x.strides[1])
    if layout is ONE_SERIES:
        solver, report = solve(column, y, first, weighting, omit, options, variables=variables)
    else:
        solver, report = solve_many(column, y, weights, weighting, omit, options, layout, variables)
    if report or (solver.design[CONDITION] > CONDITION_LIMIT).any():
        return None
    if options[2] and (solver.design[FREEDOM] < 0.5).any():  # the kernel's has cancelled
        return None
    return solver.design, solver.solution


def _fit_by_whitening(problem: _Problem) -> tuple[Array, Array]:
    x, y, weights, weighting, omit, options, layout, terms = problem
    shape, count = (len(x), math.prod(layout.shape)), len(terms.tree)
    present = layout.samples_first(problem.present()).reshape(shape)
    if weights is not None:
        aligned = layout.align(weights, weight_name(weighting), len(x))
        weights = layout.samples_first(np.broadcast_to(aligned, y.shape)).reshape(shape)
    y, groups = layout.samples_first(y).reshape(shape), _sharing_a_design(present, weights)
    needed = 1 if options[2] else max(count - (not options[1]), 1)
    designs = 1 if len(groups) == 1 else shape[1]
    design = np.full((DESIGN_SCALARS + count * (count + 3), designs), np.nan)
    solution = np.full((SOLUTION_SCALARS + 3 * count, shape[1]), np.nan)
    for series in groups:
        first, columns = series[0], series[:designs]
        design[COUNT, columns] = rows = np.count_nonzero(present[:, first])
        try:
            if rows < needed:
                raise UndeterminedError(
                    f"X has {rows} usable rows, and degree {options[0]} in {x.shape[1]} variables "
                    f"needs {needed}. Lower the degree, or pass ridge."
                )
            marked = y[:, first] if rows == len(x) else np.where(present[:, first], 0, np.nan)
            column = None if weights is None else weights[:, first]
            own = Terms(x, marked, column, weighting, options)
            record, solution[:, series] = WideFit(
                own, y if designs == 1 else y[:, series]
            ).records()
        except UndeterminedError as error:
            if omit and layout.shape and (rows < needed or not options[2]):
                continue
            raise ValueError(*error.args) from None
        if len(record) > len(design):
            design = np.pad(design, ((0, len(record) - len(design)), (0, 0)))
        design[: len(record), columns], design[len(record) :, columns] = record, 0
    design.flags.writeable = solution.flags.writeable = False
    return design, solution


def _sharing_a_design(present: Array, weights: Array | None) -> list[list[int]]:
    """The series, in groups that have the same rows and weights."""
    if weights is not None and weights.strides[1]:
        return [[series] for series in range(present.shape[1])]
    groups: dict[bytes, list[int]] = {}
    for series, rows in enumerate(np.packbits(present.T, axis=1)):
        groups.setdefault(rows.tobytes(), []).append(series)
    return list(groups.values())
