"""Fits over ticks: an origin among the rows that count, and a refusal where none is near enough."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from fastprml._arrays import Array
from fastprml._input.integers import EXACT_INTEGERS
from fastprml._input.refusal import describe
from fastprml.polynomial._abscissa import PLAIN, Abscissa, abscissa_of, ticks_of
from fastprml.polynomial._records import (
    COUNT,
    DESIGN_SCALARS,
    HIGHEST,
    MINUS_LOWEST,
    ROUNDOFF,
    Options,
    terms_of,
)
from fastprml.polynomial._samples import Layout
from fastprml.polynomial._solvers import Problem

if TYPE_CHECKING:
    from fastprml._native.polynomial.least_squares import Solver

# Rounding x by this share of the finest detail that a fit resolves moves the curve by about the
# same share of y.
_TOLERANCE = 4e-12


def solve_centred(
    problem: Problem,
    attempt: Callable[[Array, Options], tuple["Solver", int]],
    rows_of: Callable[[Array], Array] | None = None,
) -> tuple["Solver", int, Abscissa]:
    """Run ``attempt`` about an origin from a sample of x, and again if it was a poor one.

    For groups, ``rows_of`` spreads a flag for each over its rows.
    """
    x, layout, options = problem.x, problem.layout, problem.options
    if x.dtype.kind == "f":
        return *attempt(x, options), PLAIN
    wanted_terms = options.degree + 1
    abscissa = abscissa_of(x)
    solver, report = attempt(abscissa.for_kernels(x), options.over(abscissa))
    if x.dtype.itemsize < 8:
        return solver, report, abscissa
    if not report and not (
        _is_far(solver.design) and is_doubtful(solver, abscissa, wanted_terms).any()
    ):
        return solver, report, abscissa
    present = problem.present()
    aligned = np.broadcast_to(layout.align(x, "x", present.shape[layout.axis]), present.shape)
    abscissa = abscissa_of(aligned[present], every_row=True)
    solver, report = attempt(abscissa.for_kernels(x), options.over(abscissa))
    doubtful = is_doubtful(solver, abscissa, wanted_terms)
    if report and len(doubtful) > 1:  # the work stopped at that series
        doubtful &= np.arange(len(doubtful)) == solver.failed_series
    if doubtful.any():
        flags = (
            rows_of(doubtful)
            if rows_of
            else np.expand_dims(layout.by_series(doubtful), layout.axis)
        )
        ticks = ticks_of(aligned)
        origin = ticks.dtype.type(abscissa.origin)
        distance = (np.maximum(ticks, origin) - np.minimum(ticks, origin)).view(np.uint64)
        # A distance is exact if it has at most 53 bits above its lowest set bit.
        rounded = distance // np.maximum(distance & (~distance + 1), 1) > EXACT_INTEGERS
        if (rounded := rounded & flags & present).any():
            raise too_far(describe("x", aligned if x.ndim > 1 else x, _first(rounded, x, layout)))
    return solver, report, abscissa


def _first(flags: Array, x: Array, layout: Layout) -> int:
    at = int(flags.argmax())
    return at if x.ndim > 1 else int(np.unravel_index(at, flags.shape)[layout.axis])


def _is_far(design: Array) -> bool:
    if design.shape[1] == 1:  # a reduction would cost a small fit a third of its time
        return bool(max(design.item(MINUS_LOWEST), design.item(HIGHEST)) >= EXACT_INTEGERS)
    return bool(design[MINUS_LOWEST : HIGHEST + 1].max(initial=0) >= EXACT_INTEGERS)


def is_doubtful(solver: "Solver", abscissa: Abscissa, wanted_terms: int) -> Array:
    """For each design, whether its ticks lie so far from the origin that rounding may matter."""
    design = solver.design
    far = np.maximum(design[MINUS_LOWEST], design[HIGHEST]) >= EXACT_INTEGERS
    return np.asarray(far & _is_crowded(design, abscissa, wanted_terms))


def _is_crowded(design: Array, abscissa: Abscissa, wanted_terms: int) -> Array:
    """For each design, whether it resolves a detail too fine for its distance from the origin."""
    nodes = design[DESIGN_SCALARS : DESIGN_SCALARS + terms_of(design)]
    # The nodes that ridge puts at the zero of x are no detail of the data.
    nodes = np.sort(np.where(nodes == -float(abscissa.origin), np.nan, nodes), axis=0)
    limit, ends = ROUNDOFF / _TOLERANCE, design[[MINUS_LOWEST, HIGHEST]]
    with np.errstate(all="ignore"):
        close = (np.diff(nodes, axis=0) < np.abs(nodes[1:]) * limit).any(axis=0)
        narrow = ends.sum(axis=0) < ends.max(axis=0) * limit
    return np.asarray((close | narrow) & (design[COUNT] > 1) & (wanted_terms > 1))


def too_far(subject: str) -> ValueError:
    return ValueError(
        f"{subject}, too far from the other x for float64 to keep it apart from its neighbours. "
        "Fit distant series or clusters one at a time, or subtract a start from each."
    )
