"""What a histogram remembers of samples beyond its reference's range, and when that is drift."""

import math
from typing import NamedTuple

import numpy as np

from fastprml._arrays import Array

_SURPRISING = math.log(1e6)


class Strays(NamedTuple):
    """A histogram's samples, split by the range of the samples that its edges came from."""

    inside: Array  # shaped as the counts
    masses: Array  # below the range, and above it
    rows: Array  # the number of samples below, above, and in all

    def plus(self, other: "Strays") -> "Strays":
        return Strays(*map(np.add, self, other))


def differ(first: Strays, second: Strays) -> bool:
    """Whether one has more samples beyond the range than one source would give it."""
    if not (first.rows[2] and second.rows[2]):
        return False
    if first.inside.any() != second.inside.any():
        return True
    shares = np.array([first.rows[2], second.rows[2]]) / (first.rows[2] + second.rows[2])
    # Chernoff's bound on so uneven a split of the samples on one side.
    return any(
        sum(
            k * math.log(k / (sum(side) * share))
            for k, share in zip(side, shares, strict=True)
            if k
        )
        > _SURPRISING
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
