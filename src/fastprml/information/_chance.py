"""Mutual information less its mean over shufflings of the samples."""

import math
from typing import NamedTuple

import numpy as np

from fastprml._arrays import FLOAT64, Array, dense
from fastprml._input.refusal import refuse
from fastprml.information._cells import Cells, cell_keys, occupied_cells, renumber, stored_counts
from fastprml.information._kernels import PAIRS, readable

MOST_SAMPLES = 2**48
_MOST_DENSE = 2**17  # cells of a table; the kernel takes a hundred bytes for each


class Order(NamedTuple):
    """Which levels of a variable may be merged with their neighbours."""

    levels: int = 0  # the first so many; none, for labels
    binned: bool = False  # whether they are bins, and not the values themselves


class Gain(NamedTuple):
    nats: float
    deviation: float  # the standard one, of what chance gives
    groups: Array  # the partition of x's ordered levels that gave it
    p_value: float = 1.0  # if it was tested


def gain(
    counts: Array | Cells,
    orders: tuple[Order, Order] = (Order(), Order()),
    masses: Array | Cells | None = None,
    dispersion: float = 0.0,
    tested: bool = False,
) -> Gain:
    """Of a table over x, y and perhaps z. ``masses`` and ``dispersion`` describe its weights."""
    (x, y, *z), numbers, shape = occupied_cells(counts)
    layers, depth = renumber(z[0], shape[2]) if z else (np.zeros(len(x), np.int32), 1)
    sides = [
        (*((index, size) if order.levels else renumber(index, size)), *order)
        for index, size, order in zip((x, y), shape, orders, strict=False)
    ]
    order = cell_keys((layers, sides[0][0]), (depth, sides[0][1]))[0].argsort(kind="stable")
    indices = np.array([index[order] for index in (layers, sides[0][0], sides[1][0])], np.int32)
    sums = [numbers] if masses is None else [numbers, occupied_cells(masses).counts]
    values = np.array([part[order] for part in sums], FLOAT64)
    values[1:] *= values[0].sum() / (values[-1].sum() or 1)
    groups = np.arange(sides[0][2], dtype=np.int32)
    found, assured, p_value = PAIRS[FLOAT64].gain(
        indices, values, [side[1:] for side in sides], dispersion, groups, tested
    )
    rows = max(values[0].sum(), 1)
    return Gain(max(found, 0) / rows, (found - assured) / 2 / rows, groups, p_value)


def gain_by_shuffling(codes: list[Array], weights: Array, rows: int) -> Gain:
    """Of the codes of x, y and perhaps z, in some of so many ``rows`` whose mean weight is 1.

    The weights may follow either variable, so each is shuffled in turn, and the worse counts.
    """
    x, y, layers = (*codes, np.zeros(len(weights), np.uint8))[:3]
    found = np.empty((2, 1 + min(max(2**18 // len(weights), 4), 32)))
    for own, (kept, shuffled) in zip(found, [(x, y), (y, x)], strict=True):
        order = np.lexsort([kept, *codes[2:]])
        indices = np.array([side.take(order) for side in (layers, kept, shuffled)], np.int32)
        levels = int(shuffled.max()) + 1
        PAIRS[FLOAT64].shuffled_information(indices, weights.take(order), levels, own)
    worse = found[found[:, 1:].sum(axis=1).argmax()]
    nats, deviation = worse[0] - worse[1:].mean(), worse[1:].std(ddof=1)
    return Gain(nats / rows if nats > 1e-13 * rows else 0, deviation / weights.sum(), np.empty(0))


def each_gain(
    tables: Array | Cells, batch: tuple[int, ...], way_out: str, tested: bool = False
) -> Array:
    """The nats, or else the p-value, of each of a user's tables."""
    check_whole(tables, way_out)
    counts, axes = stored_counts(tables), tuple(range(len(batch), stored_counts(tables).ndim))
    with np.errstate(over="ignore"):
        totals, results = counts.sum(axes, FLOAT64), np.empty(batch)
    check_samples(float(totals.max(initial=0)), way_out)
    if isinstance(tables, Cells) or math.prod(tables.shape[len(batch) :]) > _MOST_DENSE:
        for index in np.ndindex(batch):
            found = gain(tables if isinstance(tables, Cells) else tables[index], tested=tested)
            results[index] = found.p_value if tested else found.nats
        return results
    layered = tables.reshape(results.size, *(*tables.shape[len(batch) :], 1)[:3])
    PAIRS[FLOAT64].dense_gains(dense(layered.transpose(0, 3, 1, 2), FLOAT64), tested, results)
    return results if tested else results / totals


def are_significant(nats: Array, deviations: Array, rows: float, among: int = 0) -> Array:
    """Which of these gains chance would hardly give any of them, or any ``among`` so many.

    This is Laurent and Massart's bound.
    """
    surprise = math.log(3 * (among or len(nats)))
    return np.asarray(nats > deviations * math.sqrt(2 * surprise) + surprise / rows)


def dispersion_of(weights: Array) -> float:
    """Kish's factor, by which unequal weights lessen the effective number of samples."""
    return float(len(weights) * np.square(weights / weights.sum()).sum())


def check_whole(table: Array | Cells, way_out: str) -> None:
    counts = readable(stored_counts(table))
    if counts.dtype.kind == "f":
        name = "table's stored counts" if isinstance(table, Cells) else "table"
        advice = f"The adjustment for chance needs whole counts of samples; {way_out} does not."
        refuse(counts, name, np.floor(counts) != counts, advice)


def check_samples(total: float, way_out: str) -> None:
    if total > MOST_SAMPLES:
        raise ValueError(
            f"table adds up to {total:g}, over the limit of 2**48 samples. "
            f"So many leave nothing to chance: use {way_out}."
        )
