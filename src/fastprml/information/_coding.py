"""From columns of labels to a table, by way of a range of codes for each."""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._input.containers import Column
from fastprml._input.labels import FACTORIZING, factorize
from fastprml._input.refusal import first_where
from fastprml._input.weights import check_weights
from fastprml.information._cells import Cells, add_up, fits_dense, sums_by
from fastprml.information._counting import MISSING, REFUSED, Dimension, count_cells, extremes
from fastprml.information._kernels import COUNTING, readable, readable_type


class Coding(NamedTuple):
    """How one dimension's labels map to ``range(size)``: by subtracting ``lowest``."""

    values: Array
    lowest: int
    size: int
    levels: Array | None  # None if the values are the labels themselves, and not codes
    gaps: Array | None


def count_labels(
    columns: list[Column], names: list[str], weights: Array | None, counts_gaps: bool = False
) -> tuple[tuple[Array, ...], Array | Cells, bool, bool]:
    """The levels seen, the table, whether a label is fractional, and whether one is missing."""
    codings = [
        _with_gap_level(_numbered(c, name)) if counts_gaps else _span(c) or _numbered(c, name)
        for c, name in zip(columns, names, strict=True)
    ]
    table, refused, missing = _count(codings, columns, names, weights)
    if refused:  # a range that was guessed from some of the labels, or fractions
        codings = [
            coding if coding.levels is not None else _span(c, exact=True) or _numbered(c, name)
            for coding, c, name in zip(codings, columns, names, strict=True)
        ]
        table, refused, missing = _count(codings, columns, names, weights)
    seen, table = _without_unseen_levels(table)
    levels = tuple(map(_levels, codings, seen))
    for coding, column, labels in zip(codings, columns, levels, strict=True):
        if coding.levels is not None and column.categories is None and labels.dtype.kind in "fO":
            refused = refused or bool(fractions(labels).any())
    return levels, table, refused, missing


def _span(column: Column, exact: bool = False) -> Coding | None:
    """The coding of numbers by their distance from the lowest, if they lie close together."""
    values, gaps, categories = column
    if categories is not None or values.dtype.kind not in "iubf":
        return None
    guess = not exact and values.size > 2**16
    # A sample of the labels saves a pass over them all.
    low, high = extremes(_sample(values) if guess else values)
    if not (0 <= high - low < min(max(2 * values.size, 2**10), 2**30)):
        return None
    if values.dtype.kind == "f" and max(-low, high) > 2**52:
        return None
    low, high = math.floor(low), math.floor(high)
    if guess and values.dtype.kind != "b" and max(-low, high) < 2**62:
        margin = (high - low) // 16 + 1
        low, high = max(low - margin, 0) if low >= 0 else low - margin, high + margin
    return Coding(values, low, high - low + 1, None, gaps)


def _sample(values: Array) -> Array:
    step = values.size >> 10 | 1  # an odd one is less apt to meet a cycle
    return values[::step] if values.ndim == 1 else values.flat[::step]


def _numbered(column: Column, name: str) -> Coding:
    codes, levels = factorize(column.flat(), name)
    return Coding(codes.reshape(column.values.shape), 0, max(len(levels), 1), levels, None)


def _with_gap_level(coding: Coding) -> Coding:
    known = len(coding.levels) if coding.levels is not None else 0
    return coding._replace(values=np.where(coding.values < 0, known, coding.values), size=known + 1)


def _count(
    codings: list[Coding], columns: list[Column], names: list[str], weights: Array | None
) -> tuple[Array | Cells, bool, bool]:
    """The table, and whether any label was off its coding, and any missing."""
    size, shape = columns[0].values.size, tuple([coding.size for coding in codings])
    if fits_dense(shape, size):
        return _tabulate_dense(codings, weights, shape)
    # A few labels that lie far apart make a small table once they are numbered.
    for i, (column, name) in enumerate(zip(columns, names, strict=True)):
        if codings[i].levels is None and size > 2**12 and _is_thin(codings[i]):
            codings[i] = _numbered(column, name)
    return tabulate(codings, weights)


def _is_thin(coding: Coding) -> bool:
    sample = np.sort(readable(_sample(coding.values)))
    return int(np.count_nonzero(sample[1:] != sample[:-1])) < min(coding.size, len(sample)) / 4


def tabulate(codings: list[Coding], weights: Array | None) -> tuple[Array | Cells, bool, bool]:
    """A dense or sparse table, and whether any label was off its coding, and any missing."""
    shape = tuple([coding.size for coding in codings])
    dense = fits_dense(shape, codings[0].values.size)
    return (_tabulate_dense if dense else _tabulate_sparse)(codings, weights, shape)


def _tabulate_dense(
    codings: list[Coding], weights: Array | None, shape: tuple[int, ...]
) -> tuple[Array, bool, bool]:
    axes: list[Dimension] = []
    for values, lowest, size, levels, gaps in codings:
        axes.append(Dimension(values, (lowest, size), REFUSED if levels is None else MISSING))
        if gaps is not None:  # one more axis, whose only level is False
            axes.append(Dimension(gaps, (0, 1), MISSING))
    cells = math.prod(shape)
    table = count_cells(axes, cells, weights)
    refused, _, missing = table[cells + REFUSED :].tolist()
    return table[:cells].reshape(shape), refused > 0, missing > 0


def _tabulate_sparse(
    codings: list[Coding], weights: Array | None, shape: tuple[int, ...]
) -> tuple[Cells, bool, bool]:
    indices = []
    refused: list[Array] = []
    missing: list[Array] = []
    for values, lowest, size, levels, gaps in codings:
        index = np.empty(values.size, np.int32)
        COUNTING[FLOAT64].locate_cells([Dimension(values, (lowest, size), REFUSED)], index)
        indices.append(index)
        if index.max(initial=0) == size:
            (refused if levels is None else missing).append(index == size)
            if values.dtype.kind == "f":
                missing.append(np.isnan(values).reshape(-1))
        if gaps is not None:
            missing.append(gaps.reshape(-1))
    absent = [*refused, *missing]
    if weights is not None:
        check_weights(weights)
        weights = weights.reshape(-1)
        absent += [] if weights.all() else [weights == 0]
    found = [False, False]
    if absent:
        nowhere = np.zeros(len(indices[0]), bool)
        off, gaps, left_out = (
            reduce(np.logical_or, m, nowhere) for m in (refused, missing, absent)
        )
        found = [first_where(rows, rows, weights) is not None for rows in (off & ~gaps, gaps)]
        indices = [index[~left_out] for index in indices]
        weights = None if weights is None else weights[~left_out]
    masses = None if weights is None else weights.astype(FLOAT64, copy=False)
    return add_up(tuple(indices), masses, shape), found[0], found[1]


def _without_unseen_levels(table: Array | Cells) -> tuple[list[Array], Array | Cells]:
    seen = []
    if isinstance(table, Cells):
        indices = []
        for index, size in zip(table.indices, table.shape, strict=True):
            used = sums_by(index, table.counts, size) > 0
            seen.append(used.nonzero()[0])
            if len(seen[-1]) < size:
                index = index.astype(np.int32)
                FACTORIZING[FLOAT64].recode(index, used.cumsum(dtype=np.int64) - 1)
            indices.append(index)
        table = Cells(tuple(indices), table.counts, tuple(map(len, seen)))
    else:
        seen = COUNTING[FLOAT64].occupied_levels(table)
        if (shape := tuple(map(len, seen))) != table.shape:
            table = _select(table, seen) if all(shape) else np.zeros(shape, table.dtype)
    return seen, table


def _select(table: Array, seen: list[Array]) -> Array:
    table = table[tuple(slice(index[0], index[-1] + 1) for index in seen)]
    for axis, index in enumerate(seen):
        if len(index) < table.shape[axis]:
            table = table.take(index - index[0], axis)
    return np.ascontiguousarray(table)


def _levels(coding: Coding, seen: Array) -> Array:
    if coding.levels is not None:
        return np.asarray(coding.levels[seen[seen < len(coding.levels)]])
    if coding.lowest:
        seen = (seen.astype(np.uint64) if coding.lowest >= 2**62 else seen) + coding.lowest
    return seen.astype(readable_type(coding.values), copy=False)


def fractions(values: Array) -> Array:
    """Where there are floats or decimals, other than NaN, that are not whole numbers."""
    if values.dtype.kind == "O":
        kinds = {
            kind
            for kind in set(map(type, values.flat))
            if issubclass(kind, float | np.floating) or kind.__name__ in ("Decimal", "Fraction")
        }
        if not kinds:
            return np.zeros(values.shape, bool)
        floats = [float(v) if type(v) in kinds else 0 for v in values.flat]
        values = np.array(floats).reshape(values.shape)
    if values.dtype.kind not in "fV":
        return np.zeros(values.shape, bool)
    values = readable(values)
    return np.asarray((np.floor(values) < values) | np.isinf(values))
