"""Runs the least-squares kernel over series or over rows, and explains its failures."""

from typing import TYPE_CHECKING

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._run.threads import ALONE, get_num_threads, map_blocks, plan
from fastprml.polynomial._records import (
    BUILDS,
    COUNT,
    INACCURATE,
    RANK,
    SOLVED,
    TOO_FEW,
    Options,
    Variables,
)
from fastprml.polynomial._samples import Layout, weight_name

if TYPE_CHECKING:
    from fastprml._native.polynomial.least_squares import Solver

_ONE_CALL = 4096  # values that are not worth cutting up at any degree
_SHORT_PANEL = 40_000  # nanoseconds, up to which the rows of a panel are not


def value_cost(degree: int) -> float:
    """The nanoseconds that a value takes in one pass."""
    return min(degree * (degree + 6) + 14, 2048) / 64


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

    The report is 0, or 8 times the number of a series that failed, plus the reason.
    """
    solver = BUILDS[FLOAT64].Solver(
        x, y, weights, weighting, omit, options, tolerated, pilot, variables
    )
    panels = solver.panels
    if panels == 1 and y.size <= _ONE_CALL:
        return solver, solver.solve(0, 1)
    rows, degree = len(y), options[0] if variables is None else len(variables[0]) - 1
    cost = value_cost(0 if pilot else degree) * solver.panel_series
    # A series also costs its solve, which is worth this many rows.
    panel = cost * (rows + 32 * (degree + 1))
    if panel <= _SHORT_PANEL or (panels >= 8 and panel <= 256 * _SHORT_PANEL):
        reports = map_blocks(solver.solve, panels, *plan(panels, panel))
        return solver, next(filter(None, reports), 0)
    step, brief = plan(rows, cost)
    batch = max(4 * get_num_threads(), 2**15 // (solver.panel_series * (degree + 4) ** 2))
    for number in range(panels):
        if report := _solve_by_rows(solver, number, rows, max(step, 256), batch, brief):
            return solver, report
    return solver, 0


def _solve_by_rows(
    solver: "Solver", panel: int, rows: int, step: int, batch: int, brief: bool
) -> int:
    # Blocks are taken a batch at a time, which bounds the memory that their sums hold.
    blocks = -(-rows // step)
    edges = [min(rows, (rows * i // blocks + 63) // 64 * 64) for i in range(blocks + 1)]

    def scan(ends: list[int]) -> None:
        for part in map_blocks(lambda i, j: solver.scan(ends[i], ends[j]), len(ends) - 1, 1, brief):
            solver.absorb(part)

    solver.open(panel)
    while True:
        for first in range(0, blocks, batch):
            scan(edges[first : first + batch + 1])
        if not solver.advance():
            return solver.close()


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


def failure(reason: int, design: Array, options: Options, subject: str = "x") -> ValueError:
    """The error for a design, one column of the record, whose values are all valid."""
    degree, intercept = options[:2]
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
            f"{degree + intercept}. Lower the degree, or pass ridge."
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
    kernel, degree = BUILDS[FLOAT64].evaluate, options[0]
    rows, series = len(x), solution.shape[1]
    across = series >= 8 or (series > 1 and rows == 1)
    if out is None:
        out = np.empty((rows, series)) if across or series == 1 else np.empty((series, rows)).T
    task = (quantity, order, degree, options[5], design, solution, x, y, out)
    cost = value_cost(degree) if quantity or order else (degree + 10) / 48
    if rows * series * cost <= ALONE:
        kernel(*task, 0, rows, 0, series)
    elif series > 64 * rows or series > 4096:
        block, brief = plan(series, rows * cost)
        map_blocks(lambda i, j: kernel(*task, 0, rows, i, j), series, max(block, 512), brief)
    else:
        block, brief = plan(rows, series * cost)
        map_blocks(lambda i, j: kernel(*task, i, j, 0, series), rows, -(-block // 64) * 64, brief)
    return out
