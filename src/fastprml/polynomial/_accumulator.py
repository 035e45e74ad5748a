"""Fits to streams, from summaries of a fixed size that merge in any order."""

import math
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array
from fastprml._input.integers import EXACT_INTEGERS
from fastprml._input.options import NanPolicy, omits_missing
from fastprml.polynomial._abscissa import PLAIN, Abscissa
from fastprml.polynomial._centring import solve_centred, too_far
from fastprml.polynomial._fit import PolynomialFit
from fastprml.polynomial._pickling import Picklable
from fastprml.polynomial._records import (
    BUILDS,
    COUNT,
    HIGHEST,
    INACCURATE,
    MINUS_LIGHTEST,
    MINUS_LOWEST,
    OUT_OF_RANGE,
    RANK,
    RELATIVE,
    SOLVED,
    SPREAD,
    TOO_FEW,
    Options,
    Summary,
    basis_of,
    whitener_of,
)
from fastprml.polynomial._samples import (
    ONE_SERIES,
    check_degree,
    check_one_series,
    check_ridge,
    check_values,
    raised,
    read_samples,
)
from fastprml.polynomial._solver import evaluate, failure, solve

if TYPE_CHECKING:
    from fastprml._native.polynomial.least_squares import Solver

# A merge perturbs the sums by about 1e-16 times the condition that it reports, and these errors add
# in quadrature. This limit on their total keeps 8 digits.
_CONDITION_LIMIT = 1e8


class PolynomialAccumulator(Picklable):
    """Least squares in one pass over chunks of one series, in memory that does not grow.

    It needs no range of x in advance. ``a + b`` merges two, in any order, and they pickle.

    Parameters
    ----------
    degree : int
        The highest degree that `fit` can be asked for.

    Examples
    --------
    >>> early = fp.PolynomialAccumulator(2).add([0, 1], [1, 2])
    >>> late = fp.PolynomialAccumulator(2).add([10, 20], [101, 401])
    >>> round((early + late).fit()(5), 9)
    26.0
    """

    __slots__ = ("_abscissa", "_condition", "_count", "_degree", "_rounded", "_summary")

    def __init__(self, degree: int) -> None:
        self._degree = check_degree(degree)
        self._abscissa = PLAIN
        self._summary: Summary | None = None
        self._condition = 0.0
        self._count = 0
        self._rounded = False  # whether moving a part to this origin may have rounded its x

    @property
    def degree(self) -> int:
        """The highest degree that `fit` can be asked for."""
        return self._degree

    @property
    def n_observations(self) -> int:
        """The rows so far that have values and a weight above 0."""
        return self._count

    def add(
        self,
        x: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        nan_policy: NanPolicy = "raise",
    ) -> Self:
        """Take in a chunk, with arguments of shape (n,) as in `fit_polynomial`. Returns itself.

        A chunk may be empty. One that raises an error changes nothing.
        """
        omit = omits_missing(nan_policy)
        x, y, weights, weighting, layout, origin = read_samples(x, y, sample_weight, None)
        column, degree = check_one_series(x, y, weights, weighting), self._degree

        def attempt(places: Array, abscissa: Abscissa) -> "tuple[Solver, int]":
            nonlocal degree
            task, degree = (places, y, column, weighting, omit), self._degree
            solver, reason = solve(*task, _options(degree, abscissa), OUT_OF_RANGE)
            if reason == TOO_FEW and solver.design[COUNT, 0]:
                degree = int(solver.design[RANK, 0]) - 1
                return solve(*task, _options(degree, abscissa), OUT_OF_RANGE)
            return solver, reason

        solver, reason, abscissa = solve_centred(
            x,
            ONE_SERIES,
            attempt,
            lambda: check_values(x, y, weights, weighting, omit),
            self._degree + 1,
        )
        if reason and not check_values(x, y, weights, weighting, omit).any():
            return self
        if reason:
            raise failure(reason, solver.design[:, 0], _options(degree, abscissa))
        self._take(
            (degree + 1, solver.design, raised(solver.solution, degree + 1, origin, layout)),
            abscissa,
        )
        self._count += int(solver.design.item(COUNT))
        return self

    def __add__(self, other: "PolynomialAccumulator") -> "PolynomialAccumulator":
        if not isinstance(other, PolynomialAccumulator):
            return NotImplemented
        if other._degree != self._degree:
            raise ValueError(
                f"The accumulators have degrees {self._degree} and {other._degree}. "
                "Make them with the same degree."
            )
        total = PolynomialAccumulator(self._degree)
        total._abscissa, total._summary = self._abscissa, self._summary
        total._condition = math.hypot(self._condition, other._condition)
        total._rounded = self._rounded or other._rounded
        total._count = self._count + other._count
        if other._summary:
            total._take(other._summary, other._abscissa)
        return total

    def __radd__(self, other: int) -> "PolynomialAccumulator":
        """Lets the built-in `sum` start from 0."""
        if not isinstance(other, int) or other:
            return NotImplemented
        return PolynomialAccumulator(self._degree) + self

    def fit(
        self,
        degree: int | None = None,
        ridge: float = 0.0,
        *,
        penalize_intercept: bool = False,
        intercept: bool = True,
    ) -> PolynomialFit:
        """The fit to all the rows so far, with arguments as in `fit_polynomial`.

        ``degree`` is at most the accumulator's, which is the default. Fitted values have at least
        8 digits; where one pass cannot give them, this raises `ValueError`.
        """
        degree = self._degree if degree is None else check_degree(degree)
        if degree > self._degree:
            raise ValueError(
                f"degree is {degree}, but the accumulator was made for degree {self._degree}. "
                "Pass a lower one."
            )
        options = _options(
            degree, self._abscissa, intercept, check_ridge(ridge), penalize_intercept
        )
        if not self._summary:
            raise failure(TOO_FEW, np.zeros(1), options)
        (_, design, solution), reason, condition = BUILDS[FLOAT64].merge(
            (self._summary,), options, False
        )
        condition = math.hypot(self._condition, 0 if reason else condition)
        if self._rounded and not reason and _feels_rounding(design, solution, options):
            raise too_far("A chunk holds an x")
        if not reason:
            condition *= max(_reach(self._summary, design, solution, options), 1)
        if reason == INACCURATE or not condition <= _CONDITION_LIMIT:
            raise ValueError(
                f"One pass cannot give 8 digits at degree {degree}: these x and weights are too "
                "ill-conditioned for it. Lower the degree, centre and scale x, or call "
                "fit_polynomial on all the rows."
            )
        if reason:
            raise failure(reason, design[:, 0], options)
        return PolynomialFit(design, solution, options, RELATIVE, self._abscissa, ONE_SERIES)

    def _take(self, part: Summary, abscissa: Abscissa) -> None:
        if not self._summary:
            self._summary, self._abscissa = part, abscissa
            return
        if abscissa != self._abscissa:
            part = _moved(part, abscissa, self._abscissa)
            nodes = basis_of(part[1], part[0])[0].tolist()
            self._rounded |= any(abs(node) >= EXACT_INTEGERS or node % 1 for node in nodes)
        options = _options(self._degree, self._abscissa)
        merged, reason, condition = BUILDS[FLOAT64].merge((self._summary, part), options, True)
        if reason in (SOLVED, OUT_OF_RANGE):  # powers of x matter only to `fit`
            self._summary = merged
            self._condition = math.hypot(self._condition, condition)
        else:
            self._condition = math.inf

    def __repr__(self) -> str:
        return f"PolynomialAccumulator(degree={self._degree}, n_observations={self.n_observations})"


def _options(
    degree: int,
    abscissa: Abscissa,
    intercept: bool = True,
    ridge: float = 0.0,
    penalize_intercept: bool = False,
) -> Options:
    return degree, intercept, ridge, penalize_intercept, -abscissa.origin, abscissa.unit


def _reach(summary: Summary, design: Array, solution: Array, options: Options) -> float:
    """How far an error at a light or a lone row can exceed the average."""
    places = np.linspace(-design.item(MINUS_LOWEST), design.item(HIGHEST), 12)
    terms, pooled = summary[:2]
    spread_of_mean = whitener_of(pooled, terms, False).item(0) * basis_of(pooled, terms).item(terms)
    at_lightest = -basis_of(pooled, terms).item(terms) / pooled.item(MINUS_LIGHTEST) or 1
    spread = min(float(evaluate(SPREAD, options, design, solution, places).max()), at_lightest)
    return spread / float(spread_of_mean)


def _feels_rounding(design: Array, solution: Array, options: Options) -> bool:
    """Whether the fit resolves a detail so fine that rounding x would cost it some of 8 digits.

    A merge can put nodes where there are no data, so their gaps do not show this. Leverage does.
    """
    ends = [-design.item(MINUS_LOWEST), design.item(HIGHEST)]
    points = np.outer([1, 1 - 1e-7, 1 + 1e-7], np.append(basis_of(design, options[0] + 1)[0], ends))
    spreads = evaluate(SPREAD, options, design, solution, points.ravel()).reshape(3, -1)
    # Without an intercept the spread vanishes at the zero of x, which is no detail of the data.
    return bool(((spreads[1:] > 2 * spreads[0]) & (points[0] != options[4])).any())


def _moved(summary: Summary, source: Abscissa, target: Abscissa) -> Summary:
    """A summary over times with one origin and resolution, as one over another's."""
    target.check_clock(source.clock)
    terms, design = summary[0], summary[1].copy()
    nodes, scales = basis_of(design, terms)
    places = target.adopt(np.append(nodes, [-design[MINUS_LOWEST, 0], design[HIGHEST, 0]]), source)
    nodes[:], design[MINUS_LOWEST], design[HIGHEST] = places[:-2], -places[-2], places[-1]
    scales[1:] *= source.week / target.week
    return terms, design, summary[2]
