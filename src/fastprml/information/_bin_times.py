"""Histograms of times, which the kernels count as whole ticks."""

from typing import Any

import numpy as np

from fastprml._arrays import FLOAT64, Array, DType
from fastprml._input.containers import Column, clock_parts, if_any, with_clock
from fastprml._input.labels import as_labels
from fastprml._input.numbers import as_numbers, exact_numbers
from fastprml._input.times import check_clock, clock_of, in_unit, times_of


def as_samples(value: object, name: str) -> Column:
    """Times, or numbers whose gaps may be in a mask."""
    if type(value) is np.ndarray and value.dtype.kind in "fiu":
        return Column(as_numbers(value, name))
    column = as_labels(value, name)
    times = times_of(column, name)
    return exact_numbers(column, name) if times is None else Column(times)


def tick_type(times: list[Array]) -> DType:
    """The unit of edges. Float64 holds each microsecond within 285 years of 1970."""
    first = times[0].dtype
    if first.kind == "M":
        return with_clock(np.empty(0, "M8[us]"), **clock_parts(first)).dtype
    return np.result_type("m8[us]", *(part.dtype for part in times))


def as_ticks(times: Array, dtype: DType, name: str) -> Array:
    return in_unit(times, dtype, name).view(np.int64)


def on_ticks(column: Column, name: str, dtype: DType) -> Column:
    """Samples for bins whose edges have that type."""
    values = column.values
    if dtype.kind not in "Mm" and values.dtype.kind not in "Mm":
        return column
    if not values.size:
        return Column(np.empty(values.shape))
    check_clock(name, clock_of(values.dtype), "the bins are over", clock_of(dtype))
    return Column(as_ticks(values, dtype, name), if_any(np.isnat(values)))


def as_grid(edges: Array) -> Array:
    """Edges as the kernels take them."""
    return edges.view(np.int64).astype(FLOAT64) if edges.dtype.kind in "Mm" else edges


def as_edges(grid: Array, dtype: DType) -> Array:
    """The reverse. A whole tick is at or past an edge just if it is at or past its ceiling."""
    edges: Any = np.ceil(grid).astype(np.int64).view(dtype) if dtype.kind in "Mm" else grid
    edges.setflags(write=False)  # histograms share them
    return np.asarray(edges)


def in_days(edges: Array) -> Array:
    """Edges from which widths can be taken."""
    return (edges - edges[0]) / np.timedelta64(1, "D") if edges.dtype.kind in "Mm" else edges
