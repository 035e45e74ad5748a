"""The rows that cross-validation uses and their folds, read a piece at a time to save memory."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastprml._arrays import FLOAT64, Array, run_bounds
from fastprml._input.integers import EXACT_INTEGERS
from fastprml._input.labels import as_labels, sorted_codes
from fastprml._input.options import check_choice, whole_number
from fastprml._input.refusal import refuse
from fastprml._run.builds import Builds
from fastprml.polynomial._abscissa import abscissa_of
from fastprml.polynomial._records import RELATIVE, SIGMA, UNWEIGHTED
from fastprml.polynomial._samples import check_values
from fastprml.polynomial._solvers import Problem

if TYPE_CHECKING:
    from fastprml._native.polynomial.grouping import Kernels

_BUILDS: "Builds[Kernels]" = Builds("grouping")
_ABSENT = 255  # the code of a row that is in no fold

Index = Array | slice


def _pieces_of(size: int) -> list[slice]:
    step = max(size // 100, 2**14)
    return [slice(first, min(first + step, size)) for first in range(0, size, step)]


class Rows:
    """The ``count`` rows that are present, with y over ``unit`` and weights over ``root**2``.

    Both are powers of two that bring the largest near 1, so that squares stay in range.
    """

    def __init__(self, problem: Problem) -> None:
        x, y, weights, weighting, _, options, _ = self.problem = problem
        self.weighting = UNWEIGHTED if weights is None else RELATIVE
        self.count, samples, y_ends, weight_ends, large = 0, [], [], [], False
        for piece in _pieces_of(len(y)):
            count = int(np.count_nonzero(present := self.present(piece)))
            rows = piece if count == len(present) else piece.start + np.flatnonzero(present)
            if count:
                self.count += count
                y_ends += _ends(y[rows])
                weight_ends += [] if weights is None else _ends(weights[rows])
                large |= x.dtype.kind in "iu" and max(map(abs, _ends(x[rows]))) > EXACT_INTEGERS
                samples.append(piece.start + np.flatnonzero(present)[:: count // 256 + 1])
        if self.count < 2:
            raise ValueError(
                f"x and y have {self.count} usable samples. Cross-validation needs 2 or more."
            )
        self.abscissa = abscissa_of(x[np.concatenate(samples)], every_row=large)
        self.options = options.over(self.abscissa)
        self.unit, self.root = 2.0 ** (math.frexp(max(map(abs, y_ends)))[1] - 1), 1.0
        if weighting == SIGMA:
            self.root = 2.0 ** min(-math.frexp(min(weight_ends))[1], 1023)
        elif weighting == RELATIVE:
            self.root = 2.0 ** (math.frexp(max(weight_ends))[1] // 2)

    def present(self, rows: slice = slice(None)) -> Array:
        x, y, weights, weighting, omit, *_ = self.problem
        try:
            own = None if weights is None else weights[rows]
            return check_values(x[rows], y[rows], own, weighting, omit)
        except ValueError:
            pass
        return check_values(x, y, weights, weighting, omit)  # whose error counts from row 0

    def pieces(self) -> Iterator[tuple[slice, Index]]:
        """Each stretch of the input, and those of its rows that are present."""
        size = len(self.problem.y)
        for piece in _pieces_of(size):
            is_whole = self.count == size
            yield piece, piece if is_whole else piece.start + np.flatnonzero(self.present(piece))

    def read(self, rows: Index) -> tuple[Array, Array, Array | None]:
        """The places, targets and weights of rows that are present. The last two are new arrays."""
        x, y, given, weighting, *_ = self.problem
        targets, weights = np.divide(y[rows], self.unit, dtype=FLOAT64), None
        if given is not None and weighting == SIGMA:
            weights = np.multiply(given[rows], self.root, dtype=FLOAT64) ** -2
        elif given is not None:
            weights = np.divide(given[rows], self.root, dtype=FLOAT64) / self.root
        return self.abscissa.place(x[rows]), targets, weights

    def mean_weight(self) -> float:
        if self.weighting == UNWEIGHTED:
            return 1.0
        weights = (self.read(present)[2] for _, present in self.pieces())
        return float(sum(own.sum() for own in weights if own is not None)) / self.count


def _ends(values: Array) -> list[float]:
    return [float(values.min()), float(values.max())]


class CodedFolds(NamedTuple):
    """A byte for each row names its fold. ``used`` lists the codes that occur, and then _ABSENT."""

    codes: Array
    used: Array

    @property
    def size(self) -> int:
        return len(self.used) - 1

    def pieces(self, first: int, stop: int) -> Iterator[tuple[Array, int, Array]]:
        """The rows of those folds, fold by fold within each piece; its first fold; its bounds."""
        for piece in _pieces_of(len(self.codes)):
            order = self.codes[piece].argsort(kind="stable")
            bounds = self.codes[piece][order].searchsorted(self.used[first : stop + 1])
            order += piece.start
            yield order[bounds[0] : bounds[-1]], first, bounds - bounds[0]


class ListedFolds(NamedTuple):
    """Too many for a byte. ``order`` lists the rows of fold ``k`` from ``bounds[k]`` on."""

    order: Array
    bounds: Array

    @property
    def size(self) -> int:
        return len(self.bounds) - 1

    def pieces(self, first: int, stop: int) -> Iterator[tuple[Array, int, Array]]:
        for piece in _pieces_of(self.bounds[stop] - self.bounds[first]):
            start, end = self.bounds[first] + piece.start, self.bounds[first] + piece.stop
            low, high = self.bounds.searchsorted([start + 1, end])
            bounds = self.bounds[low - 1 : high + 1].clip(start, end) - start
            yield self.order[start:end], low - 1, bounds


Folds = CodedFolds | ListedFolds


def split(folds: Any, seed: Any, rows: Rows) -> Folds | None:
    """The caller's ``folds``, or None for one row in each."""
    if isinstance(folds, str):
        check_choice(folds, "folds", ("loo",))
        return None
    column, size = as_labels(folds, "folds"), len(rows.problem.y)
    if not (ids := column.values).ndim:
        return _at_random(whole_number(folds, "folds", 2), np.random.default_rng(seed), rows)
    if ids.shape != (size,):
        raise ValueError(f"folds has shape {ids.shape}. Pass an id for each of the {size} samples.")
    if ids.dtype.kind not in "iu" or column.gaps is not None or column.categories is not None:
        ids = sorted_codes(column, "folds")[0]
        if ids.min() < 0 and (gaps := (ids < 0) & rows.present()).any():
            refuse(column.as_array(), "folds", gaps, ", which is missing. Pass an id.")
    found: Folds
    if ids.min() >= 0 and ids.max() < _ABSENT:
        codes, used = np.full(size, _ABSENT, np.uint8), np.arange(_ABSENT + 1) == _ABSENT
        for _, present in rows.pieces():
            codes[present] = ids[present]
            used[ids[present]] = True
        found = CodedFolds(codes, np.flatnonzero(used).astype(np.uint8))
    else:
        order = np.flatnonzero(rows.present())
        order = order[ids[order].argsort(kind="stable")]
        found = ListedFolds(order, run_bounds(ids[order]))
    if found.size == 1:
        lone = column.as_array()[rows.present().argmax()]
        raise ValueError(f"folds has one id, {lone}. Pass 2 or more different ones.")
    return None if found.size == rows.count else found


def _at_random(count: int, rng: "np.random.Generator", rows: Rows) -> Folds | None:
    if count > rows.count:
        raise ValueError(
            f"folds is {count}, but there are {rows.count} samples. Pass fewer, or 'loo'."
        )
    if count == rows.count:
        return None
    each, extra = divmod(rows.count, count)
    bounds = np.arange(count + 1) * each + np.minimum(np.arange(count + 1), extra)
    if count > _ABSENT or rows.count >= 2**32:
        rng.shuffle(order := np.flatnonzero(rows.present()))
        return ListedFolds(order, bounds)
    used, spare = np.r_[:count, _ABSENT].astype(np.uint8), len(rows.problem.y) - rows.count
    codes = np.repeat(np.roll(used, 1), np.r_[spare, np.diff(bounds)])
    _unshuffle(codes[spare:], rng)
    for piece, present in rows.pieces() if spare else ():  # each moves forward to its own row
        own = codes[spare : spare + len(rows.problem.y[present])].copy()
        codes[piece], spare = _ABSENT, spare + len(own)
        codes[present] = own
    return CodedFolds(codes, used)


def _unshuffle(codes: Array, rng: "np.random.Generator") -> None:
    """``codes[rng.permutation(len(codes))] = codes.copy()``, without holding the permutation.

    NumPy swaps each place, from the last, with an earlier one. This undoes the swaps in reverse
    order, so it draws each batch of random numbers twice.
    """
    left, step, batches = len(codes), 2 * _pieces_of(len(codes))[0].stop, []

    def replay(left: int, target: Array | None) -> int:
        draws = rng.integers(2**32, size=step, dtype=np.uint32)
        return _BUILDS[FLOAT64].undo_swaps(draws, left, target)

    while left > step:
        batches.append((rng.bit_generator.state, left))
        left = replay(left, None)
    codes[rng.permutation(left)] = codes[:left].copy()
    after = rng.bit_generator.state
    for rng.bit_generator.state, left in reversed(batches):
        replay(left, codes)
    rng.bit_generator.state = after
