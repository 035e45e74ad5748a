"""The description of a drift reference: a histogram or a contingency table for each column."""

from fastprml.information import Contingency, DriftReference, Histogram
from fastprml.storage import _counts
from fastprml.storage._record import FLOATS, Fields, Record, as_objects


def describe_reference(reference: DriftReference) -> Fields:
    return {
        "columns": as_objects(reference.columns),
        "forgotten": reference._forgotten,
        "tables": [
            _counts.describe_histogram(table)
            if isinstance(table, Histogram)
            else _counts.describe_contingency(table)
            for table in reference.tables
        ],
    }


def restore_reference(record: Record) -> DriftReference:
    reference = DriftReference.__new__(DriftReference)
    reference.columns = columns = tuple(record.labels("columns"))
    record.require(columns, "columns")
    reference._forgotten = record.masses("forgotten", (len(columns), 2), FLOATS)
    reference.tables = tuple(_table(record.part(f"tables.{j}")) for j in range(len(columns)))
    return reference


def _table(record: Record) -> Histogram | Contingency:
    """Dense, of one dimension, and with a last count for gaps."""
    record.require(not record.has("cells.0"), "cells.0", "does not belong")
    table: Histogram | Contingency
    if record.has("edges.0"):
        table = _counts.restore_histogram(record)
        size = len(table.edges[0])
    else:
        table = _counts.restore_contingency(record)
        size = len(table._levels[0]) + 1
    record.require(table.shape == (size,), "counts", f"has the shape {table.shape}")
    return table
