"""The inverse factor of a Gram matrix of terms, however much they cancel.

This is shifted Cholesky QR: each pass over the rows factorises the Gram matrix of the terms as
whitened so far, and takes about six digits off their condition number. Past `CONDITION_LIMIT` the
whitener is held in double-double, since rounding it would spoil the fit.
"""

import math
from typing import NamedTuple

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml.polynomial._solvers.matrices import Pair, inverse_factor, precise_product, product
from fastprml.polynomial._solvers.terms import Terms, as_mixer, table_rows

CONDITION_LIMIT = 1e13
_SOUND_CONDITION = 1e6  # for a Gram matrix whose inverse is to have 9 digits
_PRECISE_CONDITION_LIMIT = 1e40  # its root leaves 12 of double-double's 32 digits
_MOST_PASSES = 12


class UndeterminedError(ValueError):
    """The rows do not determine the coefficients."""


class Whitening(NamedTuple):
    """Upper triangular F with ``F' (gram + penalty) F = I``, and what follows from it."""

    whitener: Pair
    in_powers: Array
    shrinkage: Array  # the rows of the penalty's root, times F
    condition: float
    freedom: float

    @property
    def precise(self) -> bool:
        return self.condition > CONDITION_LIMIT

    def times(self, columns: Pair, transposed: bool = False) -> Pair:
        """F, or its transpose, times some columns."""
        high, low = (part.T if transposed else part for part in self.whitener)
        if self.precise:
            return precise_product((high, low), columns)
        return product(high, columns[0]), np.zeros_like(columns[0])


def whiten(terms: Terms, gram: Array, rows: float) -> Whitening:
    """From the Gram matrix of the terms over so many rows."""
    free, ridge = terms.free, terms.options.ridge
    penalty = terms.to_powers(np.eye(terms.count)) * terms.ridge_roots if ridge else gram[:0]
    sizes = gram.diagonal() + np.square(penalty).sum(axis=0)
    if not (sizes[free] > 0).all():
        _check_columns(terms)
        raise undetermined(terms)
    # The steps are of terms with norms near 1, since a precise product's error goes by the largest.
    scales = np.ldexp(1.0, -np.frexp(np.sqrt(sizes))[1])[:, None]
    gram, penalty = gram * scales * scales.T, penalty * scales.T
    scaled: Pair | None = None
    for number in range(_MOST_PASSES):
        step = np.zeros_like(gram)
        if ridge:
            gram = gram + product(penalty.T, penalty)
        step[free, free], growth = _shifted_factor(terms, gram[free, free])
        before = scaled
        scaled = step if before is None else product(before[0], step), np.zeros_like(step)
        condition = float(np.einsum("i,ij,ij", sizes * scales[:, 0] ** 2, scaled[0], scaled[0]))
        if not condition <= _PRECISE_CONDITION_LIMIT:
            break
        if cancels := condition > CONDITION_LIMIT or growth == math.inf:
            if number == 0:
                _check_columns(terms)
            scaled = precise_product(before, (step, scaled[1])) if before else scaled
        whitener = scaled[0] * scales, scaled[1] * scales
        if growth <= _SOUND_CONDITION / (100 if cancels else 1):
            if cancels and not ridge and _fits_rounding(terms, whitener, sizes):
                break
            in_powers = terms.to_powers(*whitener)
            shrinkage = in_powers * terms.ridge_roots if ridge else penalty
            found = Whitening(whitener, in_powers, shrinkage, condition, 0)
            return found._replace(freedom=_freedom(terms, found, rows))
        gram = terms.whitened_gram(whitener, cancels)
        if ridge:
            penalty = terms.to_powers(*whitener) * terms.ridge_roots
    raise undetermined(terms)


def _shifted_factor(terms: Terms, gram: Array) -> tuple[Array, float]:
    """The inverse factor and the condition, which is inf if it took a shift past the rounding."""
    diagonal = gram.diagonal()
    for shift in (0, 1e-14 * len(gram), 1e-11 * len(gram)):
        try:
            inverse = inverse_factor(gram + np.diag(shift * diagonal) if shift else gram)
        except np.linalg.LinAlgError:
            continue
        condition = float(np.einsum("i,ij,ij", diagonal, inverse, inverse))
        if shift or condition <= 1e15:
            return inverse, math.inf if shift else condition
    raise undetermined(terms)


def _check_columns(terms: Terms) -> None:
    """Refuse columns that are at fault themselves, before any slow pass over all the terms."""
    degree, intercept, ridge = terms.options.degree, terms.options.intercept, terms.options.ridge
    distinct = np.count_nonzero(terms.bases[:, 2], axis=1)
    if terms.every_row and intercept and not ridge and (fewest := distinct.min()) <= degree:
        raise UndeterminedError(
            f"X[:, {distinct.argmin()}] has {fewest} distinct value{'s' * int(fewest != 1)} in the "
            f"usable rows, and degree {degree} needs {degree + 1}. "
            "Drop it, lower the degree, or pass ridge."
        )
    if degree > 1 and not ridge:
        options = terms.options._replace(degree=1)
        linear = Terms(terms.x, terms.y, terms.weights, terms.weighting, options)
        identity = np.eye(linear.count), np.zeros((linear.count,) * 2)
        whiten(linear, linear.whitened_gram(identity, False), len(terms.x))


def undetermined(terms: Terms) -> UndeterminedError:
    degree, ridge = terms.options.degree, terms.options.ridge
    return UndeterminedError(
        f"The terms of degree {degree} in X are collinear, to the rounding of X or to over 16 "
        "digits. Either some columns determine another, or a far row or a huge weight dwarfs "
        "the rest, or X is far from 0 with ridge or without an intercept. Drop that column or "
        f"row, lower the degree, centre and scale X, or pass {'a larger ' * bool(ridge)}ridge."
    )


def _freedom(terms: Terms, found: Whitening, rows: float) -> float:
    """The rows less the effective number of coefficients."""
    spare = rows - (terms.count - (not terms.options.intercept))
    if not terms.options.ridge:
        return max(spare, 0)
    if (
        rows == 1 and terms.options.intercept and not terms.options.penalize_intercept
    ):  # the free intercept fits it
        return 0.0
    shrinkage = found.shrinkage[terms.free, terms.free]
    freedom = spare + np.square(shrinkage).sum()
    if spare < 0 and freedom < 0.5:
        # Singular values of 1 have cancelled against `spare`. Sum the others on their own.
        # They belong to the range of I - shrinkage' shrinkage, found by subspace iteration.
        span = np.random.default_rng(0).normal(size=(len(shrinkage), int(rows)))
        for _ in range(3):
            span -= product(shrinkage.T, product(shrinkage, span))
            span = product(span, inverse_factor(product(span.T, span)))
        rest = np.zeros((terms.count, int(rows)))
        rest[terms.free] = span
        small = terms.to_powers(*precise_product(found.whitener, (rest, 0 * rest)))
        freedom = np.square(small * terms.ridge_roots).sum()
        if 0 < freedom < 1e-21:
            raise undetermined(terms)
    return float(freedom)


def _fits_rounding(terms: Terms, whitener: Pair, sizes: Array) -> bool:
    """Whether only the rounding of X tells some term from the others, as in a column of sums.

    Most of such a term, once whitened, changes with the last bit of X. The condition number
    cannot show this, since one far row makes it just as large.
    """
    kind = terms.x.dtype
    spacing = float(
        np.finfo(np.float32 if kind.kind == "f" and kind.itemsize == 4 else FLOAT64).eps
    )
    typical = np.nanmedian(np.abs(terms.x[:: len(terms.x) // 99 + 1], dtype=FLOAT64), axis=0)
    remoteness = terms.options.degree * (1 + (typical[:, None] * terms.bases[:, 1, 1:]).max())
    if spacing * remoteness * (np.sqrt(sizes) @ np.abs(whitener[0])).max() < 1e-2:
        return False
    random, mixer = np.random.default_rng(0), as_mixer(whitener)
    unsteady, size = np.zeros(terms.count), table_rows(terms.count)
    for start in range(0, len(terms.x), size):
        rows = slice(start, min(start + size, len(terms.x)))
        x = terms.x[rows].astype(FLOAT64)
        table = terms.mixed(rows, mixer)
        moved = terms.mixed(rows, mixer, x + x * spacing * random.choice([-1, 1], x.shape))
        unsteady += (table**2 * (np.abs(moved - table) > np.abs(table) / 16)).sum(axis=1)
    return bool(unsteady.max() > 0.25)
