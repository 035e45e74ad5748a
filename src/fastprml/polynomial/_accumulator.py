"""Fits to streams, from summaries of a fixed size that merge in any order."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64
from fastprml._input.integers import EXACT_INTEGERS
from fastprml._input.options import NanPolicy, non_negative_number, omits_missing
from fastprml.polynomial._abscissa import PLAIN, Abscissa
from fastprml.polynomial._fit import PolynomialFit
from fastprml.polynomial._records import (
    BUILDS,
    COUNT,
    OUT_OF_RANGE,
    RELATIVE,
    SOLVED,
    TOO_FEW,
    Options,
    Summary,
    basis_of,
    terms_of,
)
from fastprml.polynomial._samples import (
    ONE_SERIES,
    check_degree,
    raised,
    read_samples,
)
from fastprml.polynomial._solvers import Problem, merging
from fastprml.polynomial._solvers.kernel import failure


class PolynomialAccumulator:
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
        problem = Problem(x, y, weights, weighting, omit, Options(self._degree), layout)
        if records := merging.summarize(problem):
            design, solution, abscissa = records
            terms = terms_of(design)
            self._take((terms, design, raised(solution, terms, origin, layout)), abscissa)
            self._count += int(design.item(COUNT))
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
        options = Options(
            degree, intercept, non_negative_number(ridge, "ridge"), penalize_intercept
        )
        options = options.over(self._abscissa)
        if not self._summary:
            raise failure(TOO_FEW, np.zeros(1), options)
        design, solution, _ = merging.fit_curve(
            self._summary, options, self._condition, self._rounded
        )
        return PolynomialFit(design, solution, options, RELATIVE, self._abscissa, ONE_SERIES)

    def _take(self, part: Summary, abscissa: Abscissa) -> None:
        if not self._summary:
            self._summary, self._abscissa = part, abscissa
            return
        if abscissa != self._abscissa:
            part = merging.moved(part, abscissa, self._abscissa)
            nodes = basis_of(part[1], part[0])[0].tolist()
            self._rounded |= any(abs(node) >= EXACT_INTEGERS or node % 1 for node in nodes)
        options = Options(self._degree).over(self._abscissa)
        merged, reason, condition = BUILDS[FLOAT64].merge((self._summary, part), options, True)
        if reason in (SOLVED, OUT_OF_RANGE):  # powers of x matter only to `fit`
            self._summary = merged
            self._condition = math.hypot(self._condition, condition)
        else:
            self._condition = math.inf

    def __repr__(self) -> str:
        return f"PolynomialAccumulator(degree={self._degree}, n_observations={self.n_observations})"
