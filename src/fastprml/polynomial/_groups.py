"""Rows that belong to groups: bringing each group's together, and finding a row's group."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastprml._arrays import FLOAT64, Array, dense
from fastprml._input.containers import Column, has
from fastprml._input.labels import as_labels, factorize, number_together, sorted_codes
from fastprml._input.refusal import refuse
from fastprml._run.builds import Builds
from fastprml._run.memory import empty
from fastprml.polynomial._abscissa import ticks_of

if TYPE_CHECKING:
    from fastprml._native.polynomial.grouping import Kernels

_BUILDS: "Builds[Kernels]" = Builds("grouping")
_BUCKET_BITS = 10  # rows are dealt to at most 2^10 places at once, which the cache can follow


class Groups(NamedTuple):
    """Group ``i`` has the label ``labels[i]``, and the rows from ``starts[i]`` to ``stops[i]``."""

    labels: Array
    starts: Array
    stops: Array
    columns: list[Array]


def read_groups(groups: Any, shape: tuple[int, ...]) -> Column:
    if has(groups, "columns") and len(groups.shape) > 1:
        raise ValueError("groups is a frame. Pass one column, such as the keys' ngroup().")
    column = as_labels(groups, "groups")
    if column.values.shape != shape:
        raise ValueError(
            f"groups has shape {column.values.shape}. Pass a label for each row: shape {shape}."
        )
    return column.flat()


def in_groups(groups: Column, columns: list[Array], omit: bool, weights: Array | None) -> Groups:
    """The columns with each group's rows together. Sorted rows are not moved."""
    values, levels = groups.values, None
    if not len(values):
        return Groups(values.copy(), np.zeros(0, np.intp), np.zeros(0, np.intp), columns)
    is_plain = groups.gaps is None and groups.categories is None
    if is_plain and values.dtype in (np.int32, np.int64):
        keys = dense(values)
        lowest, highest, bounds = _survey(keys)
        is_plain = bounds is not None or highest - lowest < 2 * len(keys)
    else:
        is_plain = False
    if not is_plain:  # integers that are sorted or dense need no codes
        keys, levels = sorted_codes(groups, "groups")
        keys = dense(keys, np.result_type(keys, np.int32))
        lowest, highest, bounds = _survey(keys)
        if lowest < 0 and not omit:
            advice = ", which is missing. To leave such rows out, pass nan_policy='omit'."
            refuse(groups.as_array(), "groups", keys < 0, advice, weights)
    if bounds is None:
        bounds, columns = _partition(keys, lowest, highest - lowest, columns)
        found = np.flatnonzero(bounds[1:] > bounds[:-1])
        is_dense = len(found) - 1 == highest - lowest
        bounds = bounds[: len(found) + 1] if is_dense else np.append(bounds[found], len(keys))
        found += lowest
    elif len(bounds) - 2 == highest - lowest:
        found = np.arange(lowest, highest + 1, dtype=np.int64)
    else:
        found = keys[bounds[:-1]]
    if levels is None:
        return Groups(found.astype(values.dtype, copy=False), bounds[:-1], bounds[1:], columns)
    first = int(lowest < 0)  # the rows without a label
    return Groups(levels[found[first:]], bounds[first:-1], bounds[first + 1 :], columns)


def _survey(keys: Array) -> tuple[int, int, Array | None]:
    """The lowest and the highest key and, if the keys are sorted, the bounds of their runs."""
    bounds = empty((len(keys) + 1,), np.dtype(np.intp))
    lowest, highest, runs = _BUILDS[FLOAT64].survey(keys, bounds)
    bounds[runs] = len(keys)
    return lowest, highest, bounds[: runs + 1] if runs else None


def _partition(
    keys: Array, lowest: int, span: int, columns: list[Array]
) -> tuple[Array, list[Array]]:
    shift = min(max(span.bit_length() - _BUCKET_BITS, 0), 16)
    bounds = empty(((((span >> shift) + 1) << shift) + 1,), np.dtype(np.intp))
    sources = [dense(_in_eight_bytes(column)) for column in columns]
    targets = [empty(keys.shape, FLOAT64).view(source.dtype) for source in sources]
    rests = empty((len(keys) if shift else 0,), np.dtype(np.uint16))
    _BUILDS[FLOAT64].partition(keys, lowest, shift, sources, targets, rests, bounds)
    return bounds, targets


def _in_eight_bytes(column: Array) -> Array:
    if column.dtype.itemsize == 8:
        return column
    return ticks_of(column) if column.dtype.kind in "iu" else column.astype(FLOAT64)


def series_of(groups: Any, labels: Array, shape: tuple[int, ...]) -> Array:
    """The place of each row's label among a fit's, or -1 for a gap. One label serves every row."""
    lone = not isinstance(groups, Column) and np.ndim(groups) == 0
    column = read_groups([groups] if lone else groups, (1,) if lone else shape)
    codes, levels = factorize(column, "groups")
    count, known, given = number_together(labels, levels, "groups and the fit")
    places = np.full(count, -2)
    places[known] = np.arange(len(labels))
    series = np.append(places[given], -1)[codes]
    if (series == -2).any():
        advice = ", which is not among the fit's groups. Leave out such rows."
        refuse(column.as_array(), "groups", series == -2, advice)
    return np.full(shape, series[0]) if lone else series.reshape(shape)
