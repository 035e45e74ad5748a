"""What a histogram remembers of samples beyond its reference's range, and when that is drift."""

import math
from typing import NamedTuple

import numpy as np

from fastprml._arrays import Array
from fastprml.information._bin_options import Range, widened
from fastprml.information._counting import (
    ABOVE,
    BELOW,
    CLIPPED,
    DROPPED,
    REFUSED,
    Dimension,
    count_cells,
)

SURPRISING = math.log(1e6)


class Strays(NamedTuple):
    """A histogram's samples, split by the range of the samples that its edges came from."""

    inside: Array  # shaped as the counts
    masses: Array  # below the range, and above it
    rows: Array  # the number of samples below, above, and in all

    def plus(self, other: "Strays") -> "Strays":
        return Strays(*map(np.add, self, other))


def count_with_strays(
    axes: list[Dimension],
    seen: tuple[Range | None, ...],
    shape: tuple[int, ...],
    weights: Array | None,
) -> tuple[Array, Array, Strays | None]:
    """The counts, those that were set aside, and the strays from the ranges that were ``seen``."""
    cells = math.prod(shape)
    watched = [*map(_watching, axes, seen), *axes[len(seen) :]]
    table = count_cells(watched, cells, weights)
    inside, aside = table[:cells].reshape(shape), table[cells:]
    if not any(seen):
        return inside, aside, None
    below, above, *absent = aside.tolist()
    if weights is not None and aside.any():
        below, above, *absent = count_cells(watched, cells, weights != 0)[cells:].tolist()
    rows = (axes[0].samples.size if weights is None else np.count_nonzero(weights)) - sum(absent)
    strays = Strays(inside, aside[:REFUSED], np.array([below, above, rows]))
    if not (below or above):
        return inside, aside, strays
    (_, grid, fate, *_), limits = axes[0], watched[0].limits
    if (
        len(shape) > 1
        or fate != CLIPPED
        or not (limits and limits[0] <= grid[1] and grid[-2] <= limits[1])
    ):
        table = count_cells(axes, cells, weights)
        return table[:cells].reshape(shape), table[cells:], strays
    counts = inside.copy()  # the strays are known to belong in the end bins
    counts[0] += aside[BELOW]
    counts[len(grid) - 2] += aside[ABOVE]
    return counts, aside, strays


def _watching(axis: Dimension, seen: Range | None) -> Dimension:
    if not seen or axis.outside == DROPPED:
        return axis
    low, high = widened(seen, axis.samples)
    if axis.outside == REFUSED:
        low, high = max(low, axis.grid[0]), min(high, axis.grid[-1])
    return Dimension(axis.samples, axis.grid, BELOW, (low, high), axis.counts_gaps)


def differ(first: Strays, second: Strays, bins: tuple[slice, ...]) -> bool:
    """Whether one has more samples beyond the range than one source would give it."""
    if not (first.rows[2] and second.rows[2]):
        return False
    if first.inside[bins].any() != second.inside[bins].any():
        return True
    shares = np.array([first.rows[2], second.rows[2]]) / (first.rows[2] + second.rows[2])
    # Chernoff's bound on so uneven a split of the samples on one side.
    return any(
        sum(
            k * math.log(k / (sum(side) * share))
            for k, share in zip(side, shares, strict=True)
            if k
        )
        > SURPRISING
        for side in zip(first.rows[:2].tolist(), second.rows[:2].tolist(), strict=True)
    )


def with_own_cells(first: Strays, second: Strays) -> list[Array]:
    """The flat counts of both, with a cell for each side that has strays.

    Where one has none, a sample of mean weight stands in, as a reference's own extreme could.
    """
    sides, counts = (first.masses + second.masses) > 0, []
    for inside, masses, rows in (first, second):
        stand_in = (inside.sum() + masses.sum()) / rows[2]
        counts.append(np.append(inside, np.where(masses > 0, masses, stand_in)[sides]))
    return counts
