"""Fits from summaries of rows, which have a fixed size and merge in any order."""

import math
from typing import TYPE_CHECKING

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml.polynomial._abscissa import Abscissa
from fastprml.polynomial._centring import solve_centred, too_far
from fastprml.polynomial._records import (
    BUILDS,
    COUNT,
    HIGHEST,
    INACCURATE,
    MINUS_LIGHTEST,
    MINUS_LOWEST,
    OUT_OF_RANGE,
    RANK,
    SPREAD,
    TOO_FEW,
    Options,
    Summary,
    basis_of,
    whitener_diagonal,
)
from fastprml.polynomial._samples import check_one_series
from fastprml.polynomial._solvers import Problem, Records
from fastprml.polynomial._solvers.kernel import evaluate, failure, solve

if TYPE_CHECKING:
    from fastprml._native.polynomial.least_squares import Solver

# A merge perturbs the sums by about 1e-16 times the condition that it reports, and these errors add
# in quadrature. This limit on their total keeps 8 digits.
_CONDITION_LIMIT = 1e8
_ACROSS = np.linspace(0, 1, 12)  # shares of the way from the lowest x to the highest


def summarize(problem: Problem) -> Records | None:
    """A fit that stands for the rows, of the highest degree that they allow. None for no rows."""
    x, y, weights, weighting, omit, options, _ = problem
    column = check_one_series(x, y, weights, weighting)

    def attempt(places: Array, asked: Options) -> "tuple[Solver, int]":
        nonlocal options
        task, options = (places, y, column, weighting, omit), asked
        solver, reason = solve(*task, options, OUT_OF_RANGE)
        if reason == TOO_FEW and solver.design[COUNT, 0]:
            options = asked._replace(degree=int(solver.design[RANK, 0]) - 1)
            return solve(*task, options, OUT_OF_RANGE)
        return solver, reason

    solver, reason, abscissa = solve_centred(problem, attempt)
    if reason and problem.present().any():
        raise failure(reason, solver.design[:, 0], options)
    return None if reason else Records(solver.design, solver.solution, abscissa)


def fit_curve(summary: Summary, options: Options, so_far: float, rounded: bool) -> Records:
    """``so_far`` is the condition of the merges, and ``rounded`` whether they rounded any x."""
    (_, design, solution), reason, condition = BUILDS[FLOAT64].merge((summary,), options, False)
    condition = math.hypot(so_far, 0 if reason else condition)
    if rounded and not reason and _feels_rounding(design, solution, options):
        raise too_far("A chunk holds an x")
    if not reason:
        condition *= max(_reach(summary, design, solution, options), 1)
    if reason == INACCURATE or not condition <= _CONDITION_LIMIT:
        raise ValueError(
            f"One pass cannot give 8 digits at degree {options.degree}: these x and weights are "
            "too ill-conditioned for it. Lower the degree, centre and scale x, or call "
            "fit_polynomial on all the rows."
        )
    if reason:
        raise failure(reason, design[:, 0], options)
    return Records(design, solution)


def _reach(summary: Summary, design: Array, solution: Array, options: Options) -> float:
    """How far an error at a light or a lone row can exceed the average."""
    places = design.item(HIGHEST) * _ACROSS - design.item(MINUS_LOWEST) * _ACROSS[::-1]
    terms, pooled = summary[:2]
    root_scale = basis_of(pooled, terms).item(terms)
    spread_of_mean = whitener_diagonal(pooled, terms).item(0) * root_scale
    at_lightest = -root_scale / pooled.item(MINUS_LIGHTEST) or 1
    spread = min(float(evaluate(SPREAD, options, design, solution, places).max()), at_lightest)
    return spread / float(spread_of_mean)


def _feels_rounding(design: Array, solution: Array, options: Options) -> bool:
    """Whether the fit resolves a detail so fine that rounding x would cost it some of 8 digits.

    A merge can put nodes where there are no data, so their gaps do not show this. Leverage does.
    """
    ends = [-design.item(MINUS_LOWEST), design.item(HIGHEST)]
    points = np.outer(
        [1, 1 - 1e-7, 1 + 1e-7], np.append(basis_of(design, options.degree + 1)[0], ends)
    )
    spreads = evaluate(SPREAD, options, design, solution, points.ravel()).reshape(3, -1)
    # Without an intercept the spread vanishes at the zero of x, which is no detail of the data.
    return bool(((spreads[1:] > 2 * spreads[0]) & (points[0] != options.zero)).any())


def moved(summary: Summary, source: Abscissa, target: Abscissa) -> Summary:
    """A summary over times with one origin and resolution, as one over another's."""
    target.check_clock(source.clock)
    terms, design = summary[0], summary[1].copy()
    nodes, scales = basis_of(design, terms)
    places = target.adopt(np.append(nodes, [-design[MINUS_LOWEST, 0], design[HIGHEST, 0]]), source)
    nodes[:], design[MINUS_LOWEST], design[HIGHEST] = places[:-2], -places[-2], places[-1]
    scales[1:] *= source.week / target.week
    return terms, design, summary[2]
