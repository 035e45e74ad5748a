"""Held-out errors of many candidate fits, from a few passes over the rows."""

import itertools
import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml.polynomial._folds import Folds, Rows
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
    basis_of,
    start_of,
    whitener_diagonal,
)
from fastprml.polynomial._solvers.kernel import evaluate, solve

Records = tuple[Array, Array]

# A shortcut whose estimated relative error is larger gives way to a refit. The estimates are
# pessimistic by two digits or so.
_TOLERANCE = 1e-9


def _fit(rows: Rows, degree: int, ridge: float, without: Array | None = None) -> Records | None:
    """The records of a fit, on the scale of `Rows.read`, or None if it is not determined."""
    x, y, weights, weighting, omit, *_ = rows.problem
    if without is not None and weights is None:
        weights, weighting = np.ones(len(y), bool), RELATIVE
        weights[without] = False
    elif without is not None:
        y, omit = y.astype(FLOAT64), True
        y[without] = np.nan
    options = rows.options._replace(degree=degree, ridge=ridge)
    solver, failed = solve(rows.abscissa.for_kernels(x), y, weights, weighting, omit, options)
    if failed:
        return None
    design, solution = solver.design.copy(), solver.solution / rows.unit
    design[DESIGN_SCALARS + degree + 1] *= rows.root
    solution[RESIDUAL_NORM] /= rows.root
    return design, solution


def _residuals(rows: Rows, degree: int, records: Records, x: Array, y: Array) -> Array:
    return evaluate(RESIDUAL, rows.options._replace(degree=degree), *records, x, y=y)[:, 0]


def _sum_of_squares(errors: Array, weights: Array | None) -> float:
    return float(np.einsum("i,i", errors, errors if weights is None else errors * weights))


def _refit(rows: Rows, degree: int, ridge: float, parts: Iterable[Array]) -> float:
    """The weighted sum of squares over some parts, each predicted from all the other rows."""
    total = 0.0
    for part in parts:
        if not (records := _fit(rows, degree, ridge, part)):
            return math.inf
        x, y, weights = rows.read(part)
        total += _sum_of_squares(_residuals(rows, degree, records, x, y), weights)
    return total


def leave_one_out(rows: Rows, degrees: list[int], ridges: list[float]) -> Array:
    """Training and validation sums of squares: ``(2, degrees, ridges)``.

    Leaving a row out divides its residual by 1 less its leverage.
    """
    scores, fits = np.full((2, len(degrees), len(ridges)), np.inf), {}
    for (i, degree), (j, ridge) in itertools.product(enumerate(degrees), enumerate(ridges)):
        if records := _fit(rows, degree, ridge):
            fits[i, j], scores[:, i, j] = records, (records[1][RESIDUAL_NORM, 0] ** 2, 0)
    for piece, present in rows.pieces():
        x, y, weights = rows.read(present)
        for (i, j), records in fits.items():
            condition = records[0].item(CONDITION)
            # Past 1e6 the Gram matrix was exact, and only the rounding of its factor counts.
            doubt = ROUNDOFF * max(min(condition, 1e6), math.sqrt(condition), 1e3)
            slack = evaluate(SPREAD, rows.options._replace(degree=degrees[i]), *records, x)[:, 0]
            slack *= slack
            if weights is not None:
                slack *= weights
            np.subtract(1, slack, out=slack)
            errors = _residuals(rows, degrees[i], records, x, y)
            errors /= slack
            if not slack.min(initial=1) > (least := doubt / (doubt + _TOLERANCE / 10)):
                errors[doubtful := ~(slack > least)] = 0
                lone = piece.start + np.flatnonzero(rows.present(piece))[doubtful, None]
                scores[1, i, j] += _refit(rows, degrees[i], ridges[j], lone)
            scores[1, i, j] += _sum_of_squares(errors, weights)
    return scores


def by_folds(rows: Rows, folds: Folds, degrees: list[int], ridges: list[float]) -> Array:
    """The same for folds of several rows."""
    scores = np.full((2, len(degrees), len(ridges)), np.nan)
    # Ridge wants a basis of its own, and can determine degrees that the rows alone cannot.
    for penalized in {ridge > 0 for ridge in ridges}:
        columns = [j for j, ridge in enumerate(ridges) if (ridge > 0) == penalized]
        for top in sorted(set(degrees), reverse=True):
            if records := _fit(rows, top, min(ridges[j] for j in columns)):
                places = [(i, j) for i, d in enumerate(degrees) if d <= top for j in columns]
                candidates = [(degrees[i], ridges[j]) for i, j in places]
                found = _FoldSums(rows, folds, top, records).score(candidates)
                for (i, j), score in zip(places, found, strict=True):
                    if not score.doubtful:
                        scores[:, i, j] = score.training, score.validation
                break
    # About a candidate's own fit, only the few folds that hold far rows are still in doubt.
    for i, j in np.argwhere(np.isnan(scores).any(axis=0)).tolist():
        degree, ridge, scores[:, i, j] = degrees[i], ridges[j], np.inf
        if records := _fit(rows, degree, ridge):
            (score,) = _FoldSums(rows, folds, degree, records).score([(degree, ridge)])
            parts = (
                np.concatenate([own.copy() for own, *_ in folds.pieces(k, k + 1)])
                for k in score.doubtful
            )
            scores[0, i, j] = records[1][RESIDUAL_NORM, 0] ** 2
            scores[1, i, j] = score.validation + _refit(rows, degree, ridge, parts)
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

    def __init__(self, rows: Rows, folds: Folds, top: int, records: Records) -> None:
        design, solution = records
        self.rows, self.folds, self.top, self.basis = rows, folds, top, basis_of(design, top + 1)
        self.start, self.tallies = start_of(solution, top + 1)[..., 0], design[:FREEDOM, 0]
        self.weight_scale = design[DESIGN_SCALARS + top + 1, 0] ** 2
        self.records = records

    def score(self, candidates: list[tuple[int, float]]) -> list[_Score]:
        """Of each degree and ridge. The folds go in batches, which bounds the memory."""
        scores, folds = [_Score() for _ in candidates], self.folds.size
        size = max(2**18 // (self.top + 2) ** 2, 64)
        batches = [(first, min(first + size, folds)) for first in range(0, folds, size)]
        if folds > size:
            outside = _all_but_each(np.dstack([self._sums(*own).sum(axis=2) for own in batches]))
        for number, (first, stop) in enumerate(batches):
            held_out = self._sums(first, stop)
            training = _all_but_each(held_out)
            if folds > size:
                training += outside[..., number, None]
            for score, candidate in zip(scores, candidates, strict=True):
                score.training, squares = self._solve(*candidate, training, held_out)
                score.validation += np.nansum(squares)
                score.doubtful += (first + np.flatnonzero(np.isnan(squares))).tolist()
        return scores

    def _sums(self, first: int, stop: int) -> Array:
        """Of those folds, along the last axis."""
        rows, top = self.rows, self.top
        sums = np.zeros((top + 2, top + 2, stop - first))
        options = rows.options._replace(degree=top)
        for order, fold, bounds in self.folds.pieces(first, stop):
            x, y, weights = rows.read(order)
            evaluate(RESIDUAL, options, *self.records, x, y=y, out=y[:, None])
            own = np.empty((top + 2, top + 2, len(bounds) - 1))
            task = x, y, weights, rows.weighting, options
            BUILDS[FLOAT64].sum_ranges(*task, self.basis, bounds, own)
            sums[..., fold - first :][..., : own.shape[2]] += own
            del x, y, weights, task  # before the next are made
        return sums

    def _solve(
        self, degree: int, ridge: float, training: Array, held_out: Array
    ) -> tuple[float, Array]:
        """The sum of squares of all the rows, and of each fold; NaN where it is not accurate."""
        terms, start, root = degree + 1, self.start, self.rows.root
        ridge = ridge and min(max(ridge / root / root, sys.float_info.min), sys.float_info.max)
        options = self.rows.options._replace(degree=degree, ridge=ridge)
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
        fair_share = total / self.folds.size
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
