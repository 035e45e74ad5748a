"""From any two holders of counts to arrays whose bins correspond."""

import math
from typing import Any

import numpy as np

from fastprml._arrays import Array
from fastprml._input.axes import (
    Axis,
    as_labelled,
    axis_along,
    check_axis,
    comparable,
    in_levels_of,
    in_order_of,
    is_plain,
    key_names,
)
from fastprml._input.containers import Column
from fastprml._input.labels import number_together
from fastprml._input.numbers import as_numbers
from fastprml.information._cells import Cells, cell_keys, occupied_cells, stored_counts
from fastprml.information._coding import count_labels
from fastprml.information._contingencies import Contingency, align
from fastprml.information._display import CountTable
from fastprml.information._histograms import Histogram, compared_counts
from fastprml.information._rows import check_counts


def aligned_counts(p: Any, q: Any, axis: Axis) -> tuple[Array, Array, Axis, int]:
    """Counts whose bins correspond, their axis, and how many empty bins both leave out."""
    if is_plain(p) and is_plain(q):
        return as_numbers(p, "p"), as_numbers(q, "q"), axis, 0
    if isinstance(p, Histogram) and isinstance(q, Histogram):
        p, q = compared_counts(p, q)
        return p, q, -1, 0
    if isinstance(p, Contingency) and isinstance(q, Contingency):
        return _on_all_levels(p, q)
    if isinstance(p, CountTable) and isinstance(q, CountTable):
        raise TypeError("One of p and q is a Histogram and one a Contingency. Count both alike.")
    if isinstance(q, CountTable):
        return _beside_table(q, p, "p", axis)
    if isinstance(p, CountTable):
        return _beside_table(p, q, "q", axis)
    return _by_label(p, q, axis)


def _beside_table(
    table: CountTable, other: Any, name: str, axis: Axis
) -> tuple[Array, Array, Axis, int]:
    """``other`` is a table of the same kind, or a batch of such. It is the argument ``name``."""
    shape = table.shape
    if len(shape) == 1:
        own = table.counts if is_plain(other) else table
        return _by_label(own, other, axis) if name == "q" else _by_label(other, own, axis)
    counts, labels = as_labelled(other, name, tallies=True)
    if isinstance(table, Contingency) and all(own is not None for own in labels):
        counted = _as_contingency(counts, labels, name)
        return _on_all_levels(table, counted) if name == "q" else _on_all_levels(counted, table)
    if counts.shape[-len(shape) :] != shape:
        raise ValueError(f"{name} has shape {counts.shape}. Pass the table's, {shape}.")
    cells = table.counts.reshape(-1)
    counts = counts.reshape(*counts.shape[: -len(shape)], math.prod(shape))
    return (cells, counts, -1, 0) if name == "q" else (counts, cells, -1, 0)


def _as_contingency(counts: Array, labels: list[Any], name: str) -> Contingency:
    check_counts(counts, name, tuple(range(counts.ndim)))
    columns = []
    for index, own in zip(np.indices(counts.shape).reshape(counts.ndim, -1), labels, strict=True):
        _check_unique(own, name, _codes(own, own)[1])
        columns += [Column(index, None, level) for level in _levels(own)]
    levels, table, *_ = count_labels(columns, [name] * len(columns), counts.reshape(-1), True)
    return Contingency(levels, table, (None,) * len(levels))


def _on_all_levels(p: Contingency, q: Contingency) -> tuple[Array, Array, int, int]:
    _, first, second = align(p, q)
    if not isinstance(first, Cells):
        return first.reshape(-1), stored_counts(second).reshape(-1), -1, 0
    other = occupied_cells(second)
    indices = tuple(map(np.concatenate, zip(first.indices, other.indices, strict=True)))
    distinct, places = np.unique(cell_keys(indices, first.shape)[0], return_inverse=True)
    p_counts, q_counts = np.zeros((2, len(distinct)))
    p_counts[places[: len(first.counts)]] = first.counts
    q_counts[places[len(first.counts) :]] = other.counts
    return p_counts, q_counts, -1, math.prod(first.shape) - len(distinct)


def _by_label(p: Any, q: Any, axis: Axis) -> tuple[Array, Array, Axis, int]:
    """A label that one side lacks has a count of 0 there."""
    q = in_order_of(q, p)
    p_counts, p_labels = as_labelled(p, "p", True)
    q_counts, q_labels = as_labelled(q, "q", True)
    batch, line, name = (p, q, "q") if p_counts.ndim >= q_counts.ndim else (q, p, "p")
    longer = max(p_counts, q_counts, key=np.ndim)
    axis = check_axis(axis_along(line, name, batch, axis, -1), longer, "pq"[name == "p"], batch)
    shared = min(p_counts.ndim, q_counts.ndim)
    for k in [axis - longer.ndim] if shared == 1 else range(-shared, 0):
        i, j = (k if counts.ndim > 1 else -1 for counts in (p_counts, q_counts))
        own, other = p_labels[i], in_levels_of(q_labels[j], key_names(q, j), key_names(p, i))
        are_bins = k == axis - longer.ndim
        if are_bins:
            own, other = comparable(own, "p", other, "q", p_counts.shape[i], q_counts.shape[j])
        if own is None or other is None:
            continue
        count, p_codes, q_codes = _codes(own, other, in_order=not are_bins)
        if not np.array_equal(p_codes, q_codes):
            p_counts = _spread(p_counts, "p", i, own, p_codes, count)
            q_counts = _spread(q_counts, "q", j, other, q_codes, count)
    return p_counts, q_counts, axis - longer.ndim, 0


def _levels(labels: Array) -> list[Array]:
    """Labels, or each part of them if they are tuples."""
    if labels.dtype.kind != "O" or not (len(labels) and all(type(x) is tuple for x in labels)):
        return [labels]
    return [np.fromiter(level, object, len(level)) for level in zip(*labels, strict=False)]


def _codes(p: Array, q: Array, in_order: bool = False) -> tuple[int, Array, Array]:
    """As `number_together`, for labels of several levels too."""
    p_levels, q_levels = _levels(p), _levels(q)
    if len(p_levels) != len(q_levels):
        raise ValueError(
            f"The labels of p and q have {len(p_levels)} and {len(q_levels)} levels. "
            "Count the same columns in both."
        )
    parts = [
        number_together(a, b, "p and q", in_order) for a, b in zip(p_levels, q_levels, strict=True)
    ]
    if len(parts) == 1:
        return parts[0]
    keys, _ = cell_keys(tuple(np.append(a, b) for _, a, b in parts), tuple(n for n, _, _ in parts))
    return number_together(keys[: len(p)], keys[len(p) :], "p and q")


def _check_unique(labels: Array, name: str, codes: Array) -> None:
    if (repeated := np.bincount(codes)[codes] > 1).any():
        raise ValueError(
            f"{name} has the label {labels[repeated][:1].tolist()[0]!r} twice, so it cannot be "
            f"aligned. Add up repeated labels, or pass {name}.to_numpy() to go by position."
        )


def _spread(counts: Array, name: str, axis: int, labels: Array, codes: Array, size: int) -> Array:
    _check_unique(labels, name, codes)
    check_counts(counts, name, tuple(range(counts.ndim)))  # while its entries are in their places
    counts = counts.swapaxes(axis, -1)
    spread = np.zeros((*counts.shape[:-1], size), counts.dtype)
    spread[..., codes] = counts
    return spread.swapaxes(axis, -1)
