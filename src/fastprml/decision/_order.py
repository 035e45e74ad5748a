"""Sorting and selection, in pieces short enough for threads to share and for Ctrl-C to stop."""

import math

import numpy as np

from fastprml._arrays import FLOAT64, Array, float_type, run_bounds
from fastprml._run.helpers import map_blocks

TIE = 1e-13  # sums that differ by less than this, relatively, are equal but for rounding
LONG = 2**21  # the most values in one selection
_PIECE = 2**17  # the most in one sort


def tabulate(values: Array, weights: Array | None) -> tuple[Array, Array]:
    """The distinct values in order, and the count or the weight of each."""
    if len(values) <= _PIECE:
        return _tabulate_piece(values, weights)
    pieces = map_blocks(
        lambda i, j: _tabulate_piece(values[i:j], None if weights is None else weights[i:j]),
        len(values),
        max(_PIECE, len(values) // 256),
    )
    # A sample sort: common cuts divide every piece, and what lies between two cuts is merged.
    marks = np.sort(np.concatenate([levels[::256] for levels, _ in pieces]))
    spacing = max(_PIECE // 256, len(marks) // 256)
    cuts = marks[spacing::spacing]
    bounds = [[0, *np.searchsorted(levels, cuts).tolist(), len(levels)] for levels, _ in pieces]

    def merge(start: int, stop: int) -> tuple[Array, Array]:
        spans = [slice(bound[start], bound[stop]) for bound in bounds]
        levels, masses = (
            np.concatenate([piece[field][span] for piece, span in zip(pieces, spans, strict=True)])
            for field in (0, 1)
        )
        # Where no piece had a repeat, the masses are counts of 1 and a plain sort will do.
        return _tabulate_piece(
            levels, None if weights is None and masses.sum() == len(masses) else masses
        )

    levels, masses = zip(*map_blocks(merge, len(cuts) + 1, 1), strict=True)
    return _joined(levels), _joined(masses)


def _tabulate_piece(values: Array, weights: Array | None) -> tuple[Array, Array]:
    if weights is None:
        values = np.sort(values)
    else:
        order = values.argsort()
        values, weights = values[order], weights[order]
    edges = run_bounds(values)
    starts = edges[:-1]
    if weights is None:
        return values[starts], edges[1:] - starts
    return values[starts], np.add.reduceat(weights, starts, dtype=FLOAT64)


def _joined(parts: tuple[Array, ...]) -> Array:
    ends = np.cumsum([0, *map(len, parts)])
    whole = np.empty(ends[-1], np.result_type(*{part.dtype for part in parts}))
    map_blocks(lambda i, j: np.copyto(whole[ends[i] : ends[j]], parts[i]), len(parts), 1)
    return whole


def row_medians(rows: Array) -> Array:
    """The medians along the last axis, which is at most `LONG`."""
    if rows.ndim > 1 and len(rows) > (count := max(2 * _PIECE // rows.shape[1], 8)):
        return np.concatenate(map_blocks(lambda i, j: row_medians(rows[i:j]), len(rows), count))
    half, odd = divmod(rows.shape[-1], 2)
    rows = rows.astype(float_type(rows), order="C")
    # One pivot takes NumPy's vectorised selection; the two that np.median asks for do not.
    rows.partition(half)
    upper = rows[..., half].astype(FLOAT64)
    return upper if odd else _middle(rows[..., :half].max(axis=-1).astype(FLOAT64), upper)


def median(values: Array, weights: Array | None) -> float:
    """The middle of the interval that has half of the weight on either side."""
    if weights is None and len(values) <= LONG:
        return float(row_medians(values))
    if len(values) > _PIECE // 8:
        values, weights = _near_the_middle(values, weights)
    levels, masses = tabulate(values, weights)
    # The mass from each end, summed alike, so that a symmetric tie is exact.
    below, above = np.cumsum(masses), np.cumsum(masses[::-1])[::-1]
    low = np.count_nonzero(below[:-1] < above[1:] * (1 - TIE))
    high = np.count_nonzero(below[:-1] * (1 - TIE) <= above[1:])
    return float(_middle(*levels[[low, high]].astype(FLOAT64)))


def _near_the_middle(values: Array, weights: Array | None) -> tuple[Array, Array | None]:
    """Fewer values with the same median: those beyond two bounds are moved onto the bounds.

    The bounds come from a sample. If they miss the median, all the values are returned.
    """
    size = min(len(values) // 16, _PIECE)
    drawn = np.random.default_rng(0).integers(len(values), size=size)
    levels, masses = _tabulate_piece(values[drawn], None if weights is None else weights[drawn])
    shares, margin = np.cumsum(masses) / masses.sum(), 3 / math.sqrt(size)
    low, high = levels[np.searchsorted(shares, [0.5 - margin, 0.5 + margin])]

    def block(start: int, stop: int) -> tuple[Array, Array, list[float]]:
        own = values[start:stop]
        inside = np.flatnonzero((own >= low) & (own <= high))
        if weights is None:
            outside = [float(np.count_nonzero(side)) for side in (own < low, own > high)]
            return own[inside], np.ones(len(inside)), outside
        masses = weights[start:stop].astype(FLOAT64, copy=False)
        return (
            own[inside],
            masses[inside],
            [(masses * side).sum() for side in (own < low, own > high)],
        )

    kept, kept_masses, sides = zip(*map_blocks(block, len(values), _PIECE), strict=True)
    below, above = map(math.fsum, zip(*sides, strict=True))
    masses = _joined((*kept_masses, np.array([below, above])))
    if max(below, above) > 0.499 * masses.sum():
        return values, weights
    return _joined((*kept, np.array([low, high]))), masses


def _middle(low: Array, high: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.where(low == high, low, low / 2 + high / 2)
