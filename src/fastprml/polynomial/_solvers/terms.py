"""The terms in several variables over the rows of one design, and sums of their products."""

import copy
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._run.helpers import map_blocks
from fastprml.polynomial._monomials import LOWER, POWER, VARIABLE, monomials
from fastprml.polynomial._records import BUILDS, Options
from fastprml.polynomial._solvers.matrices import Pair, product

if TYPE_CHECKING:
    from fastprml._native.polynomial.least_squares import Expansion

KERNEL_TERMS = 101  # up to here the kernel's Gram matrix and solve are faster than BLAS's
_MOST_SPANS, _HELD_SUMS = 16, 2**22  # of the rows; and the sums of them all


def table_rows(terms: int) -> int:
    """The rows in a block: enough for BLAS to be efficient, and otherwise about 2 MB."""
    return max(2**18 // terms // 64 * 64, 512) + 8  # a power of two would thrash the cache


def as_mixer(columns: Pair) -> Array:
    """Combinations of the terms, a column for each, as `Expansion.mix` takes them."""
    return np.array([columns[0].T, columns[1].T], order="C")


class Terms:
    """A basis for valid rows. A row is absent where ``y`` is NaN, or its weight is 0."""

    def __init__(
        self, x: Array, y: Array, weights: Array | None, weighting: int, options: Options
    ) -> None:
        self.x, self.y, self.weights, self.weighting = x, y, weights, weighting
        self.options, self.monomials = options, monomials(x.shape[1], options.degree)
        self.count = len(self.monomials.tree)
        self.free = slice(not options.intercept, None)
        self.bases = np.empty((x.shape[1], 4, options.degree + 1))
        # Otherwise a sample, to keep the call short.
        self.every_row = x.size * (options.degree + 3) <= 10**8

        def choose(first: int, stop: int) -> None:
            task = x[:, first:stop], y, weights, weighting, True, options, self.every_row, 1
            BUILDS[FLOAT64].choose_bases(*task, self.bases[first:stop])

        map_blocks(choose, x.shape[1], 16 * (2**12 // len(x) + 1))
        variable, power = self.monomials.tree[1:, VARIABLE], self.monomials.tree[1:, POWER]
        self.basis = np.zeros((2, self.count))
        self.basis[0, :-1] = self.bases[variable, 0, power - 1]
        self.basis[1] = np.append(self.bases[0, 1, 0], self.bases[variable, 1, power])
        self.ridge_roots = np.full((self.count, 1), math.sqrt(options.ridge) * self.basis[1, 0])
        self.ridge_roots[0] *= options.penalize_intercept
        self.has_gaps = bool(np.isnan(y).any())
        self._factors, self._steps = self._change_of_basis()

    def expansion(
        self, y: Array | None = None, start: Array | None = None, scale: float = 1
    ) -> "Expansion":
        """The kernel, for the residuals of ``scale * y`` about the coefficients ``start``."""
        y = self.y if y is None else y
        rows = self.x, y, self.weights, self.weighting, self.has_gaps, self.options
        return BUILDS[FLOAT64].Expansion(*rows, self.monomials.tree, self.basis, start, scale)

    def _change_of_basis(self) -> tuple[Array, tuple[Array, Array, Array]]:
        """A factor for each term, and then the steps of `subtract_rows`."""
        powers, tree = self.monomials
        scales = self.bases[:, 1].copy()
        scales[:, 0] = 1
        scales, (terms, variables) = scales.cumprod(axis=1), np.nonzero(powers)
        factors = np.ones((self.count, 1))
        np.multiply.at(factors[:, 0], terms, scales[variables, powers[terms, variables]])
        # Horner's rule in place: variable by variable, from its last node, in ascending terms.
        which, node = np.nonzero(powers[terms, variables][:, None] > np.arange(self.options.degree))
        order = np.lexsort((which, -node, variables[which]))
        sources, variables, node = terms[which[order]], variables[which[order]], node[order]
        targets = tree[sources, LOWER + variables].astype(np.intp)
        return factors, (targets, sources, self.bases[variables, 0, node])

    def to_powers(self, high: Array, low: Array | None = None) -> Array:
        """Columns of coefficients of the basis, as coefficients of the monomials."""
        out = np.multiply(high, self._factors, order="C")
        rest = None if low is None else np.multiply(low, self._factors, order="C")
        subtract = BUILDS[FLOAT64].subtract_rows
        map_blocks(lambda i, j: subtract(out, rest, *self._steps, i, j), out.shape[1], 64)
        return np.asarray(out)

    def sum_tables(self, task: Callable[[slice, Array], Array], width: int) -> tuple[Array, Array]:
        """The sum of ``task(rows, weighted terms)`` over blocks of the rows, and the tallies.

        A result has about a row for each term, and ``width`` columns more.
        """
        size = table_rows(self.count + width)

        def of_span(first: int, last: int) -> tuple[Array, Array]:
            expansion, total, tallies = self.expansion(), PairwiseSum(), []
            memory, unused = np.empty(self.count * size), np.empty(size)
            for start in range(first, last, size):
                stop = min(start + size, last)
                table = memory[: self.count * (stop - start)].reshape(self.count, -1)
                tallies.append(expansion.tabulate(start, stop, table, unused))
                total.add(task(slice(start, stop), table))
            return total.total(), merged_tallies(tallies)

        step = max(-(-len(self.x) // (self.spans(width) or 1)), size)
        totals, tallies = zip(*map_blocks(of_span, len(self.x), step), strict=True)
        return functools.reduce(np.add, totals), merged_tallies(tallies)

    def spans(self, width: int) -> int:
        """Of the rows, for our threads. It is 0 where the sums are too large to repeat."""
        return min(_HELD_SUMS // (self.count * (self.count + width)), _MOST_SPANS) // 4 * 4

    def mixed(self, rows: slice, mixer: Array, x: Array | None = None) -> Array:
        """Combinations of the weighted terms of some rows, or of another ``x`` in their place."""
        part = copy.copy(self)
        part.x, part.y = self.x[rows] if x is None else x, self.y[rows]
        part.weights = None if self.weights is None else self.weights[rows]
        out = np.empty((mixer.shape[1], len(part.y)))

        def fill(i: int, j: int) -> None:
            part.expansion().mix(i, j, mixer, self._plain_size(), out[:, i:j])

        map_blocks(fill, out.shape[1], 64 * max(2**19 // self.count**2, 1))
        return out

    def _plain_size(self) -> float:
        """Rounding sums of this size leaves 11 digits of a column whose norm is 1."""
        return 1e5 / math.sqrt(len(self.x))

    def kernel_gram(self, whitener: Pair | None) -> tuple[Array, Array]:
        """The Gram matrix of a few terms, whitened if asked, and the tallies."""
        mixer = as_mixer(whitener) if whitener else None

        def of_block(start: int, stop: int) -> tuple[Array, tuple[float, ...]]:
            out = np.empty((self.count, self.count))
            return out, self.expansion().gram(start, stop, mixer, self._plain_size(), out)

        grams, tallies = zip(*map_blocks(of_block, len(self.x), 2**13), strict=True)
        return np.sum(grams, axis=0), merged_tallies(tallies)

    def whitened_gram(self, whitener: Pair, cancels: bool) -> Array:
        """The Gram matrix of the whitened terms. BLAS whitens many, unless that ``cancels``."""
        if self.count <= KERNEL_TERMS:
            return self.kernel_gram(whitener)[0]
        mixer = as_mixer(whitener) if cancels else None

        def gram(rows: slice, table: Array) -> Array:
            table = product(whitener[0].T, table) if mixer is None else self.mixed(rows, mixer)
            return np.asarray(table @ table.T)

        return self.sum_tables(gram, 0)[0]

    def exact_sums(self, y: Array, start: Array, scale: float) -> Array:
        """High and low parts of the residuals' products with each term and with themselves."""

        def of_block(first: int, stop: int) -> Array:
            out = np.empty((2, self.count + 1))
            self.expansion(y, start, scale).exact_sums(first, stop, out)
            return out

        size = max(min(len(y) // 64, 2**26 // self.count), 2**19 // self.count, 1024)
        columns = np.concatenate(map_blocks(of_block, len(y), size)).T.tolist()
        high = list(map(math.fsum, columns))
        low = [math.fsum([*parts, -total]) for parts, total in zip(columns, high, strict=True)]
        return np.array([high, low])


def merged_tallies(parts: object) -> Array:
    """The COUNT, LOG_ROOTS and MINUS_LIGHTEST of all the blocks."""
    counts, logs, lightest = np.array(parts).T
    return np.array([counts.sum(), logs.sum(), lightest.max()])


class PairwiseSum:
    """A sum of arrays in two levels, which keeps the rounding from growing with their number."""

    def __init__(self) -> None:
        self._recent: Array | float = 0.0
        self._earlier: Array | float = 0.0
        self._count = 0

    def add(self, part: Array) -> None:
        self._recent += part
        self._count += 1
        if self._count % 32 == 0:
            self._earlier, self._recent = self.total(), 0.0

    def total(self) -> Array:
        return np.asarray(self._earlier + self._recent)
