"""The descriptions of histograms and contingency tables."""

from collections.abc import Hashable

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._input.containers import Column
from fastprml._input.labels import factorize
from fastprml.information._bin_options import Range
from fastprml.information._cells import Cells, cell_keys
from fastprml.information._contingencies import Contingency
from fastprml.information._drift import Strays
from fastprml.information._histograms import Histogram
from fastprml.storage._record import MOST_DIMENSIONS, Fields, Record, as_objects

_INDICES = "int32", "uint32", "int64"


def describe_histogram(histogram: Histogram) -> Fields:
    strays = histogram._strays
    return {
        "names": as_objects(histogram._names or [None] * len(histogram.edges)),
        "counts": histogram.counts,
        "edges": list(histogram.edges),
        "outside": list(histogram.outside),
        "sample_range": [seen and np.array(seen, FLOAT64) for seen in histogram._ranges],
        "strays": strays and {"inside": strays.inside, "mass": strays.masses, "rows": strays.rows},
    }


def restore_histogram(record: Record) -> Histogram:
    names = _names(record)
    counts, axes = record.masses("counts", (None,) * len(names)), range(len(names))
    edges = tuple(_edges(record, f"edges.{axis}") for axis in axes)
    shapes = [tuple(len(own) - 1 + gap for own in edges) for gap in (0, 1)]
    record.require(counts.shape in shapes, "counts", "does not match the edges")
    outside = tuple(record.text(f"outside.{axis}", ("raise", "clip", "drop")) for axis in axes)
    ranges, strays = tuple(_range(record, f"sample_range.{axis}") for axis in axes), None
    if record.has("strays.inside"):
        strays = Strays(
            record.masses("strays.inside", counts.shape),
            record.masses("strays.mass", (2,)),
            record.masses("strays.rows", (3,)),
        )
    return Histogram(counts, edges, outside, ranges, names, strays)


def _edges(record: Record, name: str) -> Array:
    edges = np.ascontiguousarray(record.labels(name)).view()
    record.require(edges.dtype == FLOAT64 or edges.dtype.kind in "Mm", name, "holds no edges")
    record.require(len(edges) > 1 and edges[1:] >= edges[:-1], name, "does not ascend")
    edges.flags.writeable = False
    return edges


def _range(record: Record, name: str) -> Range | None:
    if not record.has(name):
        return None
    low, high = record.array(name, (2,)).tolist()
    record.require(low <= high, name)
    return low, high


def _names(record: Record) -> tuple[Hashable, ...]:
    names = record.labels("names")
    record.require(0 < len(names) <= MOST_DIMENSIONS, "names")
    return tuple(names)


def describe_contingency(contingency: Contingency) -> Fields:
    table, levels = contingency._table, contingency._levels
    return {
        "names": as_objects(contingency._names),
        "levels": list(levels),
        "has_gaps": np.greater(table.shape, list(map(len, levels))),
        "counts": table.counts if isinstance(table, Cells) else table,
        "cells": list(table.indices) if isinstance(table, Cells) else None,
    }


def restore_contingency(record: Record) -> Contingency:
    names = _names(record)
    levels = tuple(_levels(record, f"levels.{axis}") for axis in range(len(names)))
    gaps = record.array("has_gaps", (len(names),), ("bool",))
    shape = tuple(len(own) + bool(gap) for own, gap in zip(levels, gaps, strict=True))
    table = _cells(record, shape) if record.has("cells.0") else record.masses("counts", shape)
    return Contingency(levels, table, names)


def _levels(record: Record, name: str) -> Array:
    """Labels of which none is missing, and none comes twice."""
    levels = record.labels(name)
    try:
        distinct = len(factorize(Column(levels), name)[1])
    except (TypeError, ArithmeticError):
        distinct = -1
    record.require(distinct == len(levels), name, "does not hold distinct labels")
    return levels


def _cells(record: Record, shape: tuple[int, ...]) -> Cells:
    counts, indices = record.masses("counts", (None,)), []
    record.require(counts.all(), "counts")
    for axis, size in enumerate(shape):
        indices.append(index := record.masses(f"cells.{axis}", counts.shape, _INDICES))
        record.require(index < size, f"cells.{axis}")
    keys = np.sort(cell_keys(tuple(indices), shape)[0])
    record.require(keys[1:] != keys[:-1], "cells.0", "has a cell twice")
    return Cells(tuple(indices), counts, shape)
