"""Runs the least-squares kernel, and explains its failures."""

from typing import TYPE_CHECKING

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._input.containers import Column
from fastprml._run.memory import empty
from fastprml.polynomial._centring import solve_centred
from fastprml.polynomial._groups import Groups, in_groups, series_of
from fastprml.polynomial._monomials import monomials
from fastprml.polynomial._records import (
    BUILDS,
    CONDITION,
    COUNT,
    FREEDOM,
    INACCURATE,
    RANK,
    SOLUTION_SCALARS,
    SOLVED,
    TOO_FEW,
    Options,
    Variables,
    design_size,
)
from fastprml.polynomial._samples import ONE_SERIES, Layout, check_one_series, weight_name
from fastprml.polynomial._solvers import Problem, Records
from fastprml.polynomial._solvers.terms import KERNEL_TERMS
from fastprml.polynomial._solvers.whitening import CONDITION_LIMIT

if TYPE_CHECKING:
    from fastprml._native.polynomial.least_squares import Solver


def fit_curves(problem: Problem, offers_ridge: bool = True) -> Records:
    """In one variable."""
    _, y, weights, weighting, omit, options, layout = problem

    def attempt(places: Array, options: Options) -> tuple["Solver", int]:
        if layout is ONE_SERIES:
            column = check_one_series(places, y, weights, weighting)
            return solve(places, y, column, weighting, omit, options)
        return solve_many(places, y, weights, weighting, omit, options, layout)

    solver, report, abscissa = solve_centred(problem, attempt)
    if report:
        problem.present()
        series, own = solver.failed_series, solver.design.shape[1] > 1
        subject = f"x for {layout.name_series(series)}" if own else "x"
        raise failure(
            report, solver.design[:, series if own else 0], options, subject, offers_ridge
        )
    return Records(solver.design, solver.solution, abscissa)


def fit_groups(problem: Problem, groups: Column) -> tuple[Records, Layout]:
    """In one variable, for each group of the rows of one series."""
    x, y, weights, weighting, omit, options, _ = problem
    weights = check_one_series(x, y, weights, weighting)
    found: Groups

    def attempt(places: Array, options: Options) -> tuple["Solver", int]:
        nonlocal found
        found = in_groups(
            groups, [places, y] + ([] if weights is None else [weights]), omit, weights
        )
        x_rows, y_rows, *rest = found.columns
        rows = Problem(
            x_rows, y_rows, rest[0] if rest else None, weighting, omit, options, ONE_SERIES
        )
        return solve_ranges(rows, found.starts, found.stops, TOO_FEW)

    def rows_of(flags: Array) -> Array:
        return np.asarray(np.append(flags, False)[series_of(groups, found.labels, y.shape)])

    solver, report, abscissa = solve_centred(problem, attempt, rows_of)
    layout = Layout(0, found.labels.shape, (0,), (found.labels,), grouped=True)
    found.labels.flags.writeable = False
    if report or not (omit or solver.design[COUNT].sum() == len(y)):
        problem.present()
    if report:
        subject = f"x for {layout.name_series(solver.failed_series)}"
        raise failure(report, solver.design[:, solver.failed_series], options, subject)
    return Records(solver.design, solver.solution, abscissa), layout


def solve_ranges(
    problem: Problem, starts: Array, stops: Array, tolerated: int, own_origins: bool = False
) -> tuple["Solver", int]:
    """`solve` for each range of the rows. With ``own_origins``, ticks count from its first."""
    x, y, weights, weighting, omit, options, _ = problem
    terms, parts = options.degree + 1, 2 if weights is None else 3
    design = empty((design_size(terms), len(starts)), FLOAT64)
    solution = empty((SOLUTION_SCALARS + parts * terms, len(starts)), FLOAT64)
    design.flags.writeable = solution.flags.writeable = False
    solver = BUILDS[FLOAT64].RangeSolver(
        x,
        y,
        weights,
        weighting,
        omit,
        options,
        tolerated,
        starts,
        stops,
        own_origins,
        design,
        solution,
    )
    return solver, solver.solve()


def fit_surfaces(problem: Problem) -> Records | None:
    """The records, or None for whatever `blas.fit_surfaces` must fit or explain."""
    x, y, weights, weighting, omit, options, layout = problem
    terms = monomials(x.shape[1], options.degree)
    if len(terms.tree) > KERNEL_TERMS or not y.size:
        return None
    first = None if weights is None else layout.align(weights, weight_name(weighting), len(x))
    if first is not None and layout.shape:
        first = layout.samples_first(first)[(slice(None),) + (0,) * len(layout.shape)]
    bases, column = np.empty((x.shape[1], 4, options.degree + 1)), x[:, 0]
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
    if options.ridge and (solver.design[FREEDOM] < 0.5).any():  # the kernel's has cancelled
        return None
    return Records(solver.design, solver.solution)


def solve(
    x: Array,
    y: Array,
    weights: Array | None,
    weighting: int,
    omit: bool,
    options: Options,
    tolerated: int = SOLVED,
    variables: Variables | None = None,
    pilot: "Solver | None" = None,
) -> tuple["Solver", int]:
    """Fit arrays whose first axis is the samples.

    The number is SOLVED, or the reason that the solver's ``failed_series`` failed.
    """
    solver = BUILDS[FLOAT64].Solver(
        x, y, weights, weighting, omit, options, tolerated, pilot, variables, empty
    )
    return solver, solver.solve()


def solve_many(
    x: Array,
    y: Array,
    weights: Array | None,
    weighting: int,
    omit: bool,
    options: Options,
    layout: Layout,
    variables: Variables | None = None,
) -> tuple["Solver", int]:
    """`solve` for arguments in the caller's layout. Series that share a design share its factor."""
    rows = y.shape[layout.axis]
    given = {"x": x, "y": y} | ({} if weights is None else {weight_name(weighting): weights})
    x, y, *rest = _merge_series_axes(
        [layout.samples_first(layout.align(array, name, rows)) for name, array in given.items()]
    )
    weights = rest[0] if rest else None
    pilot = None
    if not omit and y.size > rows and all(map(_is_shared, (x, *rest))):
        one = (slice(None),) + (0,) * (y.ndim - 1)
        pilot, report = solve(
            x[one],
            y[one],
            rest[0][one] if rest else None,
            weighting,
            False,
            options,
            SOLVED,
            variables,
        )
        if report:
            return pilot, report
    return solve(
        x, y, weights, weighting, omit, options, TOO_FEW if omit else SOLVED, variables, pilot
    )


def _is_shared(array: Array) -> bool:
    return all(
        n == 1 or not step for n, step in zip(array.shape[1:], array.strides[1:], strict=True)
    )


def _merge_series_axes(arrays: list[Array]) -> list[Array]:
    """Join the last axes for as long as no array needs a copy: the kernel's lanes run along it."""
    while arrays[1].ndim > 2:
        outer, inner = arrays[1].shape[-2:]
        if outer > 1 and not all(
            a.shape[-2:] == (1, 1)
            or (a.shape[-2:] == (outer, inner) and a.strides[-2] == inner * a.strides[-1])
            for a in arrays
        ):
            break
        arrays = [a.reshape((*a.shape[:-2], a.shape[-2] * a.shape[-1])) for a in arrays]
    return arrays


def failure(
    reason: int, design: Array, options: Options, subject: str = "x", offers_ridge: bool = True
) -> ValueError:
    """The error for a design, one column of the record, whose values are all valid."""
    degree, intercept = options.degree, options.intercept
    if reason == TOO_FEW and not design[COUNT]:
        return ValueError(
            f"{subject} has 0 distinct values: there are no samples with a value and a weight "
            "above 0. Pass some."
        )
    if reason == TOO_FEW:
        found = int(min(design[RANK] - (not intercept), design[COUNT]))
        return ValueError(
            f"{subject} has {found} distinct value{'s' * (found != 1)}"
            f"{'' if intercept else ' other than 0'}, and degree {degree} needs "
            f"{degree + intercept}. Lower the degree{', or pass ridge' * offers_ridge}."
        )
    if reason == INACCURATE:
        return ValueError(
            f"A fit of degree {degree} to this {subject} is too ill-conditioned to be computed "
            "accurately. Lower the degree, or centre and scale x."
        )
    return ValueError(
        f"A fit of degree {degree} to this {subject} and y overflows or underflows float64. "
        "Centre and scale them, or lower the degree."
    )


def evaluate(
    quantity: int,
    options: Options,
    design: Array,
    solution: Array,
    x: Array,
    order: int = 0,
    y: Array | None = None,
    out: Array | None = None,
) -> Array:
    """A quantity of each series at ``x``, of shape (rows,) or (rows, series): (rows, series)."""
    rows, series = len(x), solution.shape[1]
    if out is None:
        out = empty((rows, series), FLOAT64, "C" if series >= 8 or 1 in (rows, series) else "F")
    BUILDS[FLOAT64].evaluate(
        quantity, order, options.degree, options.unit, design, solution, x, y, out
    )
    return out


def evaluate_by_row(
    quantity: int,
    options: Options,
    design: Array,
    solution: Array,
    x: Array,
    series: Array,
    order: int = 0,
) -> Array:
    """A quantity at each ``x``, of the series in the same place of ``series``; NaN for -1."""
    out, series = empty(x.shape, FLOAT64), np.ascontiguousarray(series, np.intp)
    BUILDS[FLOAT64].evaluate_by_row(
        quantity, order, options.degree, options.unit, design, solution, x.reshape(-1), series, out
    )
    return out
