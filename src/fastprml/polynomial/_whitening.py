"""Fits in several variables whose terms cancel beyond what float64 can hold.

Rounding the terms alone would spoil such a fit, so they are made and whitened in double-double.
The whitener comes from shifted Cholesky QR: each pass over the rows factorises the Gram matrix of
the terms as whitened so far, and takes about six digits off their condition number.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml.polynomial._matrices import (
    Pair,
    exact_sum,
    inverse_factor,
    plus,
    precise_product,
    product,
    times,
)
from fastprml.polynomial._monomials import PARENT, VARIABLE, Monomials
from fastprml.polynomial._records import ROUNDOFF
from fastprml.polynomial._wide import Solved, UndeterminedError, WideFit

_CONDITION_LIMIT = 1e40  # of the Gram matrix: its root leaves 12 of double-double's 32 digits
_MOST_PASSES = 12


def precise_terms(
    x: Array, monomials: Monomials, basis: Array, variable: int = 0, order: int = 0
) -> Pair:
    """The terms, (rows, terms), or their derivatives of some order by one variable."""
    tree, columns = monomials.tree, x.T.astype(FLOAT64)
    ends = np.bincount(monomials.powers.sum(axis=1)).cumsum()
    high, low = np.zeros((2, order + 1, len(tree), len(x)))
    high[0, 0] = 1
    for start, stop in itertools.pairwise(ends):
        parents, variables = tree[start:stop, PARENT], tree[start:stop, VARIABLE]
        scales = basis[1, start:stop, None]  # powers of two
        factor = exact_sum(
            columns[variables] * scales, -basis[0, start - 1 : stop - 1, None] * scales
        )
        for k in range(order + 1):
            term = times((high[k, parents], low[k, parents]), factor)
            if k:
                slope = k * scales * (variables == variable)[:, None]
                lower = high[k - 1, parents], low[k - 1, parents]
                term = plus(term, times(lower, (slope, 0 * slope)))
            high[k, start:stop], low[k, start:stop] = term
    return high[order].T, low[order].T


def precise_blocks(
    x: Array, monomials: Monomials, basis: Array, columns: Pair, variable: int = 0, order: int = 0
) -> Iterator[tuple[slice, Array]]:
    """Blocks of rows, each with the rounded products of its terms and some columns."""
    size = max(2**16 // len(monomials.tree), 256)
    for start in range(0, len(x), size):
        rows = slice(start, start + size)
        with np.errstate(all="ignore"):
            terms = precise_terms(x[rows], monomials, basis, variable, order)
            # Balanced, since the product's error goes by the largest entries.
            sizes = np.ldexp(1.0, np.frexp(np.abs(columns[0]).max(axis=1))[1])
            block = precise_product(_scaled(terms, sizes), _scaled(columns, 1 / sizes[:, None]))[0]
        yield rows, block


def _scaled(pair: Pair, factors: Array) -> Pair:
    return pair[0] * factors, pair[1] * factors


class PreciseFit(WideFit):
    """Goes on in double-double where `WideFit` gives up."""

    def solve(self, sums: Array, penalty: Array | None, count: float) -> Solved:
        first = self.start.copy()
        try:
            return super().solve(sums, penalty, count)
        except UndeterminedError:
            if self.short_column() is not None:
                raise
        self.start[:] = first
        sizes = sums.diagonal()[:-1] + (0 if penalty is None else np.square(penalty).sum(axis=0))
        if not (sizes > 0).all():
            raise self.undetermined()
        # The norms of the terms, as powers of two. The whitener is of terms divided by them.
        self.norms = np.ldexp(1.0, np.frexp(np.sqrt(sizes))[1])
        return self.iterate(sums / np.outer(*[np.append(self.norms, 1)] * 2), count)

    def iterate(self, sums: Array, count: float) -> Solved:
        side, y_norm = len(self.norms), math.sqrt(sums[-1, -1]) + abs(self.start[0, 0])
        whitener = np.eye(side), np.zeros((side, side))
        for number in range(_MOST_PASSES):
            gram, gradient, residual_sum = sums[:-1, :-1], sums[-1, :-1], sums[-1, -1]
            penalised, descent = gram, gradient
            if self.options[2]:
                rows = (self.to_powers(*self.unscaled(whitener)) * self.ridge_roots)[:, self.free]
                powers = self.to_powers(self.start[0, :, None], self.start[1, :, None])
                penalised = gram + product(rows.T, rows)
                descent = gradient - (powers * self.ridge_roots)[:, 0] @ rows
            inverse, sound = self.shifted_factor(penalised)
            step = descent @ inverse
            change = inverse @ step
            if sound:
                move = precise_product(whitener, (change[:, None], np.zeros((side, 1))))
                high, low = self.start[:, self.free]
                high[:], low[:] = plus((high, low), _scaled((move[0].T, move[1].T), 1 / self.norms))
            whitener = precise_product(whitener, (inverse, np.zeros_like(inverse)))
            condition = float(np.square(whitener[0]).sum())
            if not condition <= _CONDITION_LIMIT:
                break
            if sound and number:
                high, low = self.unscaled(whitener)
                in_powers = self.to_powers(high, low)
                freedom, residual = (
                    self.freedom((high, low), in_powers, count),
                    math.sqrt(residual_sum),
                )
                floor = ROUNDOFF**2 * (np.abs(self.start[0, self.free]) @ self.norms)
                exact = residual <= 1e-25 * y_norm or (
                    residual <= 64 * floor and residual <= (1e-22 if freedom else 1e-13) * y_norm
                )
                if exact and condition > ROUNDOFF**-2:  # no standard error covers the rounding
                    break
                if exact or np.linalg.norm(step) <= 1e-2 * residual:
                    if not self.options[2] and self.fits_rounding(whitener):
                        break
                    residual_sum -= change @ (2 * gradient - gram @ change)
                    residual_sum = 0.0 if exact else residual_sum
                    return Solved(high, low, in_powers, condition, freedom, residual_sum)
            sums = self.whitened_sums(whitener, 48 + math.log2(condition) / 2)
        raise self.undetermined()

    def shifted_factor(self, gram: Array) -> tuple[Array, bool]:
        """The inverse factor, shifted past the rounding of `gram`; and whether it is final."""
        diagonal = gram.diagonal()
        for shift in (0, 1e-14 * len(gram), 1e-11 * len(gram)):
            try:
                inverse = inverse_factor(gram + np.diag(shift * diagonal))
            except np.linalg.LinAlgError:
                continue
            condition = np.einsum("i,ij,ij", diagonal, inverse, inverse)
            if shift or condition <= 1e14:
                return inverse, bool(condition <= 4 * len(gram) and not shift)
        raise self.undetermined()

    def unscaled(self, whitener: Pair) -> Pair:
        """As a whitener of all the terms."""
        high, low = np.zeros((2, self.terms, self.terms))
        at = self.free, self.free
        high[at], low[at] = _scaled(whitener, 1 / self.norms[:, None])
        return high, low

    def blocks(self) -> Iterator[tuple[Array, Array, Array]]:
        """Of the rows that are present: x, the scaled y, and the roots of the weights."""
        x, y = self.given[:2]
        for rows, table, _ in self.tables():
            kept = table[0] > 0
            targets = y[rows][kept].astype(FLOAT64) * self.y_scale
            yield x[rows][kept].astype(FLOAT64), targets[:, None], table[0, kept, None]

    def scaled_terms(self, x: Array) -> Pair:
        high, low = precise_terms(x, self.monomials, self.basis)
        return _scaled((high[:, self.free], low[:, self.free]), 1 / self.norms)

    def whitened_sums(self, whitener: Pair, bits: float) -> Array:
        """Products of the whitened terms and the residual."""
        high, low = -self.start[:, self.free, None] * self.norms[:, None]
        total = np.zeros((len(high) + 1,) * 2)
        for x, y, roots in self.blocks():
            terms = self.scaled_terms(x)
            residuals = plus(precise_product(terms, (high, low)), (y, 0 * y))[0]
            table = np.hstack([precise_product(terms, whitener, bits)[0], residuals]) * roots
            total += table.T @ table
        return total

    def fits_rounding(self, whitener: Pair) -> bool:
        """Whether only the rounding of X tells some term from the others, as in a column of sums.

        Most of such a term, once whitened, changes with the last bit of X. The condition number
        cannot show this, since one far row makes it just as large.
        """
        kind, unsteady = self.given[0].dtype, np.zeros(len(self.norms))
        spacing = np.finfo(np.float32 if kind.kind == "f" and kind.itemsize == 4 else FLOAT64).eps
        random = np.random.default_rng(0)
        for x, _, roots in self.blocks():
            terms = self.scaled_terms(x)
            moved = self.scaled_terms(x + x * spacing * random.choice([-1, 1], x.shape))
            changes = product((moved[0] - terms[0]) + (moved[1] - terms[1]), whitener[0]) * roots
            if np.square(changes).sum() > 1e-12:
                table = precise_product(terms, whitener)[0] * roots
                unsteady += (table**2 * (np.abs(changes) > np.abs(table) / 16)).sum(axis=0)
        return bool(unsteady.max() > 0.25)
