"""Held-out errors of many candidate fits, from a few passes over the rows."""

import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml.polynomial._records import (
    BUILDS,
    CONDITION,
    DESIGN_SCALARS,
    FREEDOM,
    RELATIVE,
    RESIDUAL,
    RESIDUAL_NORM,
    ROUNDOFF,
    SOLVED,
    SPREAD,
    UNWEIGHTED,
    Options,
    basis_of,
    start_of,
    whitener_diagonal,
)
from fastprml.polynomial._solvers.kernel import evaluate, solve

Records = tuple[Array, Array]

# A shortcut whose estimated relative error is larger gives way to a refit. The estimates are
# pessimistic by two digits or so.
_TOLERANCE = 1e-9


class Rows(NamedTuple):
    """Valid rows of positive weight, with y of about unit size, and the options they share."""

    x: Array
    y: Array
    weights: Array | None
    shared: Options

    @property
    def weighting(self) -> int:
        return UNWEIGHTED if self.weights is None else RELATIVE

    def options(self, degree: int, ridge: float) -> Options:
        return self.shared._replace(degree=degree, ridge=ridge)

    def fit(self, degree: int, ridge: float, without: slice | None = None) -> Records | None:
        """The records of a fit, or None if the rows cannot determine it."""
        x, y, weights = self[:3]
        if without:
            weights = np.ones(len(y)) if weights is None else weights.copy()
            weights[without] = 0
        weighting = UNWEIGHTED if weights is None else RELATIVE
        solver, failed = solve(x, y, weights, weighting, False, self.options(degree, ridge))
        return None if failed else (solver.design, solver.solution)

    def residuals(self, degree: int, records: Records, part: slice = slice(None)) -> Array:
        options = self.options(degree, 0.0)
        return evaluate(RESIDUAL, options, *records, self.x[part], y=self.y[part])[:, 0]

    def refit(self, degree: int, ridge: float, parts: list[slice]) -> float:
        """The weighted sum of squares over some parts, each predicted from all the other rows."""
        total = 0.0
        for part in parts:
            if not (records := self.fit(degree, ridge, part)):
                return math.inf
            squares = self.residuals(degree, records, part) ** 2
            total += squares.sum() if self.weights is None else squares @ self.weights[part]
        return total


def leave_one_out(rows: Rows, degrees: list[int], ridges: list[float]) -> Array:
    """Training and validation sums of squares: ``(2, degrees, ridges)``.

    Leaving a row out divides its residual by 1 less its leverage.
    """
    scores = np.full((2, len(degrees), len(ridges)), np.inf)
    for (i, degree), (j, ridge) in itertools.product(enumerate(degrees), enumerate(ridges)):
        if not (records := rows.fit(degree, ridge)):
            continue
        condition = records[0][CONDITION, 0]
        # Past 1e6 the Gram matrix was exact, and only the rounding of its factor counts.
        doubt = ROUNDOFF * max(min(condition, 1e6), math.sqrt(condition), 1e3)
        slack = evaluate(SPREAD, rows.options(degree, ridge), *records, rows.x)[:, 0]
        slack *= slack
        if rows.weights is not None:
            slack *= rows.weights
        np.subtract(1, slack, out=slack)
        doubtful = np.flatnonzero(~(slack > doubt / (doubt + _TOLERANCE / 10)))
        errors = rows.residuals(degree, records)
        errors /= slack
        errors[doubtful] = 0
        total = np.einsum("i,i", errors, errors if rows.weights is None else errors * rows.weights)
        refitted = rows.refit(degree, ridge, [slice(k, k + 1) for k in doubtful])
        scores[:, i, j] = records[1][RESIDUAL_NORM, 0] ** 2, total + refitted
    return scores


def by_folds(rows: Rows, bounds: Array, degrees: list[int], ridges: list[float]) -> Array:
    """The same for folds that run from each of ``bounds`` to the next."""
    scores = np.full((2, len(degrees), len(ridges)), np.nan)
    # Ridge wants a basis of its own, and can determine degrees that the rows alone cannot.
    for penalized in {ridge > 0 for ridge in ridges}:
        columns = [j for j, ridge in enumerate(ridges) if (ridge > 0) == penalized]
        for top in sorted(set(degrees), reverse=True):
            if records := rows.fit(top, min(ridges[j] for j in columns)):
                places = [(i, j) for i, d in enumerate(degrees) if d <= top for j in columns]
                candidates = [(degrees[i], ridges[j]) for i, j in places]
                found = _FoldSums(rows, bounds, top, records).score(candidates)
                for (i, j), score in zip(places, found, strict=True):
                    if not score.doubtful:
                        scores[:, i, j] = score.training, score.validation
                break
    # About a candidate's own fit, only the few folds that hold far rows are still in doubt.
    for i, j in np.argwhere(np.isnan(scores).any(axis=0)).tolist():
        degree, ridge, scores[:, i, j] = degrees[i], ridges[j], np.inf
        if records := rows.fit(degree, ridge):
            (score,) = _FoldSums(rows, bounds, degree, records).score([(degree, ridge)])
            folds = [slice(*bounds[k : k + 2].tolist()) for k in score.doubtful]
            scores[0, i, j] = records[1][RESIDUAL_NORM, 0] ** 2
            scores[1, i, j] = score.validation + rows.refit(degree, ridge, folds)
    return scores


@dataclass
class _Score:
    """Sums of squares. The first is NaN if it is in doubt; the second leaves out those folds."""

    training: float = math.nan
    validation: float = 0.0
    doubtful: list[int] = field(default_factory=list)


class _FoldSums:
    """Each fold's sums of products of the terms and the residuals of one fit of the top degree.

    They are about the residuals, and not about y, so that nearly exact fits do not cancel.
    """

    def __init__(self, rows: Rows, bounds: Array, top: int, records: Records) -> None:
        design, solution = records
        self.rows, self.bounds, self.top, self.basis = rows, bounds, top, basis_of(design, top + 1)
        self.start, self.tallies = start_of(solution, top + 1)[..., 0], design[:FREEDOM, 0]
        self.weight_scale = design[DESIGN_SCALARS + top + 1, 0] ** 2
        self.residuals = rows.residuals(top, records)

    def score(self, candidates: list[tuple[int, float]]) -> list[_Score]:
        """Of each degree and ridge. The folds go in batches, which bounds the memory."""
        scores, folds = [_Score() for _ in candidates], len(self.bounds) - 1
        size = max(2**18 // (self.top + 2) ** 2, 64)
        if folds > size:
            outside = _all_but_each(self._sums(np.append(self.bounds[:-1:size], self.bounds[-1])))
        for number, first in enumerate(range(0, folds, size)):
            held_out = self._sums(self.bounds[first : first + size + 1])
            training = _all_but_each(held_out)
            if folds > size:
                training += outside[..., number, None]
            for score, candidate in zip(scores, candidates, strict=True):
                score.training, squares = self._solve(*candidate, training, held_out)
                score.validation += np.nansum(squares)
                score.doubtful += (first + np.flatnonzero(np.isnan(squares))).tolist()
        return scores

    def _sums(self, bounds: Array) -> Array:
        """Over the rows from each of ``bounds`` to the next, along the last axis."""
        rows, top, longest = self.rows, self.top, 2**23 // (self.top + 3) ** 2
        pieces = np.union1d(bounds, np.arange(bounds[0], bounds[-1], longest))
        sums = np.empty((top + 2, top + 2, len(pieces) - 1))
        task = rows.x, self.residuals, rows.weights, rows.weighting, rows.options(top, 0.0)
        BUILDS[FLOAT64].sum_ranges(*task, self.basis, pieces, sums)
        if len(pieces) == len(bounds):
            return sums
        return np.add.reduceat(sums, np.searchsorted(pieces, bounds[:-1]), axis=2)

    def _solve(
        self, degree: int, ridge: float, training: Array, held_out: Array
    ) -> tuple[float, Array]:
        """The sum of squares of all the rows, and of each fold; NaN where it is not accurate."""
        terms, start, options = degree + 1, self.start, self.rows.options(degree, ridge)
        # What the terms above this degree fitted returns to the residual.
        residual = np.zeros(len(start[0]) + 1)
        residual[terms:-1], residual[-1] = start[0, terms:], 1
        products = np.einsum("i,ijf->jf", residual, training)
        sums = training[: terms + 1, : terms + 1].copy()
        products[terms] = residual @ products
        sums[terms] = sums[:, terms] = products[: terms + 1]
        design, solution, reasons = BUILDS[FLOAT64].solve_sums(
            sums, self.tallies, options, self.basis, start
        )
        change = start[:, :terms, None] - start_of(solution, terms)
        mix = np.repeat(residual[:, None], sums.shape[2], axis=1)
        mix[:terms] = change[0] + change[1]
        squares = np.einsum("ijf,if,jf->f", held_out, mix[:, :-1], mix[:, :-1])
        total = solution[RESIDUAL_NORM, -1] ** 2 * self.weight_scale
        sizes = np.sqrt(training[..., -1].diagonal()) @ np.abs(mix)
        own_sizes = (np.sqrt(held_out.diagonal().T) * np.abs(mix[:, :-1])).sum(axis=0)
        # An error in a fit reaches its fold by as much as leaving that out shrinks the determinant.
        diagonal = whitener_diagonal(design, terms)[not options.intercept :]
        exposure = np.abs(np.square((diagonal[:, :-1] / diagonal[:, -1:]).prod(axis=0)) - 1) + 1e-12
        condition = design[CONDITION, :-1]
        reach = np.sqrt(condition * np.minimum(exposure, condition) * np.abs(squares))
        errors = ROUNDOFF * (sizes[:-1] * reach + 10 * own_sizes**2)
        fair_share = total / (len(self.bounds) - 1)
        sound = (errors <= _TOLERANCE / 2 * (squares + fair_share)) & (condition <= 1e13)
        whole_is_sound = (
            reasons[-1] == SOLVED and 10 * ROUNDOFF * sizes[-1] ** 2 <= _TOLERANCE * total
        )
        return (
            total / self.weight_scale if whole_is_sound else math.nan,
            np.where(sound, squares / self.weight_scale, np.nan),
        )


def _all_but_each(sums: Array) -> Array:
    """Along the last axis, the sum of the others for each entry, and then that of all.

    It adds those before and those after, since the total less an entry can cancel.
    """
    others = np.zeros((*sums.shape[:-1], sums.shape[-1] + 1))
    sums.cumsum(axis=-1, out=others[..., 1:])
    others[..., :-2] += sums[..., :0:-1].cumsum(axis=-1)[..., ::-1]
    return others
