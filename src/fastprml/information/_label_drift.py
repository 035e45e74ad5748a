"""Drift in a column of labels, which may be too many to keep and too rare to compare one by one."""

import math
from typing import NamedTuple

import numpy as np

from fastprml._arrays import Array
from fastprml._input.containers import Column
from fastprml._input.labels import number_together
from fastprml.information._coding import count_labels
from fastprml.information._contingencies import Contingency
from fastprml.information._drift import SURPRISING
from fastprml.information._significance import independence_test

MOST_LABELS = 10_000
# A label is common from 50 expected rows in the smaller sample, within these bounds on its share.
_COMMON_ROWS, _COMMON_SHARES = 50, (0.005, 0.05)


class Compared(NamedTuple):
    counts: Array  # of the reference and of the batch, a row for each
    missing: float  # rows of the batch
    unseen: float


def _tally(column: Column, name: str) -> Contingency:
    """The labels, without the gaps. Unlike in `contingency`, fractions may be labels."""
    fractional = column.values.dtype.kind in "fV"  # the way that counts gaps takes any value
    (levels,), table, *_ = count_labels([column], [name], None, counts_gaps=fractional)
    counts = table if isinstance(table, np.ndarray) else table.dense()
    return Contingency((levels,), counts[: len(levels)], (None,))


def remember_labels(column: Column, name: str) -> tuple[Contingency, Array]:
    """The counts of at most `MOST_LABELS` labels and of the gaps, and what that leaves out.

    That is the count of the other labels, and the share of a batch that should repeat them.
    """
    (levels,), _ = (tally := _tally(column, name))._sorted
    rows, forgotten = len(column.values), np.zeros(2)
    counts = np.append(tally.counts, rows - tally.counts.sum())
    if len(levels) > MOST_LABELS:
        # Counts that won a label its place are too high, so half the rows choose and half count.
        choosing = np.random.default_rng(0).binomial(counts, 0.5)
        kept = choosing[:-1] > max(np.sort(choosing[:-1])[-MOST_LABELS - 1], 1)
        new = np.count_nonzero(counts[:-1] == 1) / rows  # Good and Turing's estimate
        counts -= choosing
        others = counts[:-1][~kept].sum()
        forgotten[:] = others, max(others / counts.sum() - new, 0)
        levels, counts = levels[kept], counts[np.append(kept, True)]
    return Contingency((levels,), counts, (None,)), forgotten


def compare_labels(reference: Contingency, forgotten: Array, column: Column, name: str) -> Compared:
    """Cells for the common labels, for pools of rare ones, for new ones and for gaps."""
    batch, rows = _tally(column, name), len(column.values)
    known, found = np.asarray(reference._table), np.asarray(batch._table)
    size, own, other = number_together(
        reference._levels[0], batch._levels[0], f"{name} and the reference"
    )
    counts, is_new = np.zeros((2, size)), np.ones(size, bool)
    counts[0, own], counts[1, other], is_new[own] = known[:-1], found, False
    missing, unseen = rows - found.sum(), counts[1, is_new].sum()
    apart = np.array([[known[-1], 0], [missing, 0]], float)
    sizes = known.sum() + forgotten[0], rows
    if forgotten[0] or _are_too_many(is_new, counts.sum(axis=0), rows / sum(sizes)):
        # Each label that the reference saw once would have been new to its other rows.
        lone = (counts[0] == 1) & (not forgotten[0])
        apart[:, 1] = forgotten[0] + lone.sum(), unseen
        counts[0, lone], counts[1, is_new] = 0, 0
    cells = np.hstack([_pooled(counts, sum(sizes), min(sizes)), apart])
    return Compared(cells, missing, max(unseen - forgotten[1] * rows, 0))


def _are_too_many(is_new: Array, totals: Array, batch_share: float) -> bool:
    """Whether one source would hardly leave so many labels to the batch alone: Chernoff's bound."""
    new, expected = int(is_new.sum()), float(np.exp(totals * math.log(batch_share)).sum())
    return (
        new > expected and new * (math.log(new / (expected or 1e-300)) - 1) + expected > SURPRISING
    )


def _pooled(counts: Array, rows: float, fewer_rows: float) -> Array:
    """Rare labels, pooled by the octave of their count in both samples together.

    A choice that went by either sample alone would make the two differ.
    """
    totals = counts.sum(axis=0)
    common = totals >= rows * np.clip(_COMMON_ROWS / fewer_rows, *_COMMON_SHARES)
    rare = counts[:, ~common & (totals > 0)]
    pools = np.frexp(rare.sum(axis=0))[1]
    parts = [(pools, rare)]
    if rare.any(axis=1).all() and independence_test(rare).p_value < math.exp(-SURPRISING):
        # Labels that rose must not cancel those that fell. Each half of the rows says which those
        # are for the other half, so that chance adds nothing.
        half = np.random.default_rng(0).binomial(rare.astype(np.int64), 0.5)
        share = rare[1].sum() / rare.sum()
        parts = [
            (2 * pools + (other[1] > share * other.sum(axis=0)), own)
            for own, other in ((half, rare - half), (rare - half, half))
        ]
    cells, rare = map(np.hstack, zip(*parts, strict=True))
    return np.hstack([counts[:, common], [np.bincount(cells, own) for own in rare]])
