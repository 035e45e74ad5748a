"""Tables that keep only their occupied cells."""

import math
from typing import NamedTuple

import numpy as np

from fastprml._arrays import FLOAT64, Array, run_bounds
from fastprml.information._binning import sort_in_place
from fastprml.information._kernels import JOINT_TABLES

BLOCK = 2**22  # cells for one call of a kernel


class Cells(NamedTuple):
    """Counts above 0, each with its index along every axis. No cell comes twice."""

    indices: tuple[Array, ...]
    counts: Array
    shape: tuple[int, ...]

    def dense(self) -> Array:
        table = np.zeros(self.shape, self.counts.dtype)
        table[self.indices] = self.counts
        return table


def fits_dense(shape: tuple[int, ...], entries: int) -> bool:
    """Whether a dense table is in proportion to this many samples or occupied cells."""
    return math.prod(shape) <= min(max(4 * entries, 2**14), 2**26)


def stored_counts(table: Array | Cells) -> Array:
    return table.counts if isinstance(table, Cells) else table


def occupied_cells(table: Array | Cells) -> Cells:
    if isinstance(table, Cells):
        return table
    indices = table.nonzero()
    return Cells(indices, table[indices], table.shape)


def cell_keys(indices: tuple[Array, ...], shape: tuple[int, ...]) -> tuple[Array, int]:
    """A number for each cell that sorts in C order, and a bound on those numbers."""
    keys: Array = indices[0].astype(np.uint32 if math.prod(shape) < 2**32 else np.int64)
    bound = shape[0]
    for index, size in zip(indices[1:], shape[1:], strict=True):
        if bound * size >= 2**63:
            keys, bound = renumber(keys, bound)
            index, size = renumber(index, size)
        keys *= size
        np.add(keys, index, out=keys, dtype=keys.dtype, casting="unsafe")
        bound *= size
    return keys, bound


def renumber(keys: Array, bound: int) -> tuple[Array, int]:
    """The same groups in the same order, under a bound in proportion to the entries."""
    if bound <= 2 * len(keys) + 1000:
        return keys, bound
    distinct, keys = np.unique(keys, return_inverse=True)
    return keys, len(distinct)


def add_up(indices: tuple[Array, ...], weights: Array | None, shape: tuple[int, ...]) -> Cells:
    """The table of entries that may repeat. Each counts 1, or its weight, which is above 0."""
    if not len(indices[0]):
        return Cells(indices, np.zeros(0, np.int64 if weights is None else weights.dtype), shape)
    keys, bound = cell_keys(indices, shape)
    order = None if weights is None and bound == math.prod(shape) else _sorting(keys, bound)
    sort_in_place(keys)
    bounds = run_bounds(keys)
    starts = bounds[:-1]
    if weights is None or order is None:
        counts = np.subtract(bounds[1:], starts, dtype=np.int64)
    elif weights.dtype.kind == "f":  # reduceat would be slow for the many short runs
        cells = np.arange(len(starts)).repeat(bounds[1:] - starts)
        counts = sums_by(cells, weights.take(order), len(starts))
    else:
        counts = np.add.reduceat(weights.take(order), starts)
    if order is None or bound == math.prod(shape):
        return Cells(_unravel(keys.take(starts), shape), counts, shape)
    return Cells(tuple(index.take(order[starts]) for index in indices), counts, shape)


def sums_by(index: Array, counts: Array, size: int) -> Array:
    """As `np.bincount` with weights, reading both arrays in their own types."""
    sums = np.zeros(size)
    for start in range(0, len(counts), BLOCK):
        part = slice(start, start + BLOCK)
        JOINT_TABLES[FLOAT64].add_by_index(index[part], counts[part], sums)
    return sums


def _sorting(keys: Array, bound: int) -> Array:
    """The stable order of the keys."""
    bits = len(keys).bit_length()
    if bound >> (63 - bits):
        return keys.argsort(kind="stable")
    # NumPy sorts values several times as fast as it sorts positions by them.
    packed = np.left_shift(keys, bits, dtype=np.int64)
    packed |= np.arange(len(keys))
    sort_in_place(packed)
    packed &= (1 << bits) - 1
    return np.asarray(packed)


def _unravel(keys: Array, shape: tuple[int, ...]) -> tuple[Array, ...]:
    # NumPy divides by a scalar with vector instructions; np.unravel_index does not.
    indices = []
    for size in shape[:0:-1]:
        outer = keys // size
        indices.append(keys - outer * size)
        keys = outer
    return (keys, *indices[::-1])
