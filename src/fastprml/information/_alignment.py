"""From arrays, histograms, contingency tables and Series to counts in matching bins."""

import math
import sys
from typing import Any

import numpy as np

from fastprml._arrays import Array, as_numbers
from fastprml.information._cells import Cells, cell_keys, occupied_cells, stored_counts
from fastprml.information._contingencies import Contingency, align, contingency
from fastprml.information._histograms import Histogram, compared_counts
from fastprml.information._rows import check_counts


def aligned_counts(p: Any, q: Any, axis: int) -> tuple[Array, Array, int, int]:
    """Counts whose bins correspond, their axis, and how many empty bins both leave out."""
    if type(p) is np.ndarray is type(q):
        return as_numbers(p, "p"), as_numbers(q, "q"), axis, 0
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(p, pandas.Series | pandas.DataFrame | Contingency):
        if type(p) is type(q) and not isinstance(p, Contingency):
            p, q = _align_pandas(p, q)
        elif isinstance(p, Contingency) and isinstance(q, pandas.Series):
            q = _as_contingency(q, "q")
        elif isinstance(p, pandas.Series) and isinstance(q, Contingency):
            p = _as_contingency(p, "p")
        elif {type(p), type(q)} == {Contingency, pandas.DataFrame}:
            return aligned_counts(*_table_and_frame(p, q, pandas), axis)
        elif {type(p), type(q)} == {pandas.Series, pandas.DataFrame}:
            p, q = _align_with_frame(p, q, axis, pandas)
    tables = [value for value in (p, q) if isinstance(value, Histogram | Contingency)]
    if not tables:
        return as_numbers(p, "p"), as_numbers(q, "q"), axis, 0
    if len(tables) == 1:
        shape = tables[0].counts.shape
        p, q = (_like_table(value, name, shape) for value, name in ((p, "p"), (q, "q")))
        return p, q, axis if len(shape) == 1 else -1, 0
    if isinstance(p, Histogram) and isinstance(q, Histogram):
        p, q = compared_counts(p, q)
        return p, q, -1, 0
    if isinstance(p, Histogram) or isinstance(q, Histogram):
        raise TypeError("One of p and q is a Histogram and one a Contingency. Count both alike.")
    _, first, second = align(p, q)
    if not isinstance(first, Cells):
        return first.reshape(-1), stored_counts(second).reshape(-1), -1, 0
    p_counts, q_counts = _union_of_cells(first, occupied_cells(second))
    return p_counts, q_counts, -1, math.prod(first.shape) - len(p_counts)


def _like_table(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    """A table, or the array that it is compared with, with the table's axes made into one."""
    if isinstance(value, Histogram | Contingency):
        return value.counts.reshape(-1)
    counts = as_numbers(value, name)
    if len(shape) == 1:
        return counts
    if counts.shape[-len(shape) :] != shape:
        raise ValueError(f"{name} has shape {counts.shape}. Pass the table's, {shape}.")
    return counts.reshape(*counts.shape[: -len(shape)], math.prod(shape))


def _union_of_cells(first: Cells, second: Cells) -> tuple[Array, Array]:
    indices = tuple(map(np.concatenate, zip(first.indices, second.indices, strict=True)))
    distinct, places = np.unique(cell_keys(indices, first.shape)[0], return_inverse=True)
    p, q = np.zeros((2, len(distinct)))
    p[places[: len(first.counts)]] = first.counts
    q[places[len(first.counts) :]] = second.counts
    return p, q


def _check_labelled(counts: Any, name: str) -> None:
    """Aligning would fill a gap with 0, and multiply a repeated label."""
    for labels in counts.axes:
        if not labels.is_unique:
            raise ValueError(
                f"{name} has the label {labels[labels.duplicated()][0]!r} twice, so it cannot be "
                f"aligned. Add up repeated labels, or pass {name}.to_numpy() to go by position."
            )
    check_counts(as_numbers(counts, name), name, tuple(range(counts.ndim)))


def _matching_levels(labels: Any, other: Any) -> Any:
    """``labels`` with the levels of ``other``, matched by name if they can be, else by position.

    pandas would join on the names that they share, and repeat the counts over the rest.
    """
    if labels.nlevels != other.nlevels:
        raise ValueError(
            f"The labels of p and q have {other.nlevels} and {labels.nlevels} levels. "
            "Count the same columns in both."
        )
    if len(set(labels.names)) == labels.nlevels and set(labels.names) == set(other.names):
        return labels.reorder_levels(list(map(labels.names.index, other.names)))
    return labels.set_names(other.names)


def _align_pandas(p: Any, q: Any) -> tuple[Any, Any]:
    for axis, (a, b) in enumerate(zip(p.axes, q.axes, strict=True)):
        if max(a.nlevels, b.nlevels) > 1:
            q = q.set_axis(_matching_levels(b, a), axis=axis)
    if all(a.equals(b) for a, b in zip(p.axes, q.axes, strict=True)):
        return p, q
    _check_labelled(p, "p")
    _check_labelled(q, "q")
    return p.align(q, fill_value=0)  # type: ignore[no-any-return]


def _align_with_frame(p: Any, q: Any, axis: int, pandas: Any) -> tuple[Any, Any]:
    """A batch in a DataFrame, and a Series with the labels of its bins."""
    _check_labelled(p, "p")
    _check_labelled(q, "q")
    frame, series = (p, q) if isinstance(p, pandas.DataFrame) else (q, p)
    if max(frame.axes[axis % 2].nlevels, series.index.nlevels) > 1:
        series = series.set_axis(_matching_levels(series.index, frame.axes[axis % 2]))
    bins = frame.axes[axis % 2].union(series.index, sort=False)
    frame = frame.reindex(bins, axis=axis % 2, fill_value=0)
    series = series.reindex(bins, fill_value=0)
    return (frame, series) if isinstance(p, pandas.DataFrame) else (series, frame)


def _table_and_frame(p: Any, q: Any, pandas: Any) -> tuple[Any, Any]:
    """A DataFrame is a batch beside a table of one dimension, and else a table itself."""
    table, frame, name = (p, q, "q") if isinstance(p, Contingency) else (q, p, "p")
    if len(table.shape) == 1:
        table = pandas.Series(table.counts, table.levels[0])
    else:
        _check_labelled(frame, name)
        rows, columns = np.indices(frame.shape).reshape(2, -1)
        labels = *_labels(frame.index[rows]), *_labels(frame.columns[columns])
        frame = contingency(*labels, sample_weight=as_numbers(frame, name).reshape(-1))
    return (table, frame) if name == "q" else (frame, table)


def _labels(index: Any) -> list[Any]:
    """Each level of an index. Fractions in it are labels already, and not samples."""
    levels = map(index.get_level_values, range(index.nlevels))
    return [level.astype("category") if level.dtype.kind == "f" else level for level in levels]


def _as_contingency(series: Any, name: str) -> Contingency:
    _check_labelled(series, name)
    labels = _labels(series.index)
    return contingency(*labels, sample_weight=series, nan_policy="count")
