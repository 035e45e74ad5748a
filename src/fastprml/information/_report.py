"""A report of drift, with a row for each column of a table."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from fastprml._arrays import Array
from fastprml._input.axes import labels_of
from fastprml._input.containers import Column
from fastprml._input.labels import factorize
from fastprml._input.options import whole_number
from fastprml._input.tables import Frame, label_report
from fastprml._input.times import times_of
from fastprml.information._bin_options import FENCED
from fastprml.information._bin_times import as_samples
from fastprml.information._column_rule import categorical_columns
from fastprml.information._contingencies import Contingency
from fastprml.information._histograms import Histogram, compared_counts, count_samples
from fastprml.information._label_drift import Compared, compare_labels, remember_labels
from fastprml.information._measures import js_divergence, population_stability_index
from fastprml.information._significance import independence_test

_PSEUDOCOUNT = 0.5  # for each cell that either side has filled


class DriftReference:
    """The distribution of each column of a table, to compare later batches with.

    It keeps counts and no rows, so its size has a bound.

    Parameters
    ----------
    reference : DataFrame or array_like, shape (n, d)
        Numbers and times are cut into bins. Strings, categoricals and bools are labels.
    bins : int
        The number of quantile bins.
    categorical : sequence, optional
        Columns of numbers that are labels: names, positions or a mask.

    Attributes
    ----------
    columns : tuple
        The names of the columns, or their positions if they have none.
    tables : tuple of Histogram or Contingency
        The counts of each column. The last is that of its gaps.

    Examples
    --------
    >>> import pandas as pd
    >>> usual = pd.DataFrame({"amount": np.arange(1000) % 50, "method": ["card", "cash"] * 500})
    >>> today = usual.assign(method=["card", "cash", "card", "wallet"] * 250)
    >>> fp.DriftReference(usual).compare(today).round(2)
             psi    js  p_value  missing  unseen
    column
    amount  0.00  0.00      1.0      0.0    0.00
    method  1.72  0.11      0.0      0.0    0.25
    """

    def __init__(self, reference: Any, *, bins: int = 10, categorical: Any = None) -> None:
        frame, bins = _read(reference, "reference"), whole_number(bins, "bins", 2)
        named = categorical_columns(categorical, frame.width, frame.names, "reference")

        def remember(j: int, column: Column) -> tuple[Histogram | Contingency, Array]:
            name = frame.name(j)
            if j not in named and _holds_quantities(column, name):
                counted = _histogram(as_samples(column, name), name, bins)
                if counted._known.any():  # or else nothing says what kind of column it is
                    return counted, np.zeros(2)
            return remember_labels(column, name)

        tables, forgotten = zip(*frame.map_columns(remember, range(frame.width)), strict=True)
        self.columns: tuple[Hashable, ...] = tuple(frame.names or range(frame.width))
        self.tables: tuple[Histogram | Contingency, ...] = tables
        self._forgotten: Array = np.array(forgotten)  # see `remember_labels`

    def compare(self, batch: Any) -> Any:
        """How far each column of ``batch`` has moved from the reference.

        Parameters
        ----------
        batch : DataFrame or array_like, shape (m, d)
            A frame's columns are found by name, and others are ignored. Where either table has
            no names, columns go by position.

        Returns
        -------
        DataFrame or structured array
            Of the batch's kind, with a row for each column of the reference, named by pandas'
            index or else in ``column``. ``psi`` is the population stability index, with a
            pseudocount of 0.5. ``js`` is the Jensen–Shannon divergence, in nats. ``p_value`` is
            that of `independence_test`, for both coming from one source. ``missing`` and
            ``unseen`` are the batch's shares of gaps, and of new labels or values beyond the range.
        """
        frame = _read(batch, "batch")
        places = self._places_in(frame)

        def count(i: int, column: Column) -> Compared:
            table, name = self.tables[i], frame.name(places[i])
            if isinstance(table, Histogram):
                return _compare_numbers(table, column, name)
            return compare_labels(table, self._forgotten[i], column, name)

        tables, missing, unseen = zip(*frame.map_columns(count, places), strict=True)
        counts = np.zeros((len(tables), 2, max(own.shape[1] for own in tables)))
        for padded, own in zip(counts, tables, strict=True):
            padded[:, : own.shape[1]] = own
        smoothed = counts + _PSEUDOCOUNT * counts.any(axis=1, keepdims=True)
        figures = {
            "psi": population_stability_index(smoothed[:, 0], smoothed[:, 1]),
            "js": js_divergence(counts[:, 0], counts[:, 1]),
            "p_value": independence_test(counts).p_value,
            "missing": np.divide(missing, frame.rows),
            "unseen": np.divide(unseen, frame.rows),
        }
        names = [frame.names[j] for j in places] if frame.names else self.columns
        return label_report(frame.given, names, figures)

    def _places_in(self, frame: Frame) -> list[int]:
        width = len(self.columns)
        has_names = self.columns != tuple(range(width))
        if frame.names is None or not (has_names or set(self.columns) & set(frame.names)):
            if frame.width != width:
                raise ValueError(
                    f"batch has {frame.width} columns, but the reference has {width}. "
                    "Pass the same columns, in the same order."
                )
            return list(range(width))
        places: dict[Hashable, list[int]] = {}
        for j, name in enumerate(frame.names):
            places.setdefault(name, []).append(j)
        found = [places[name].pop(0) if places.get(name) else -1 for name in self.columns]
        if lacking := [name for name, j in zip(self.columns, found, strict=True) if j < 0]:
            raise ValueError(
                f"batch lacks the column(s) {', '.join(map(repr, lacking[:10]))}. "
                "Pass every column of the reference."
            )
        return found

    def __repr__(self) -> str:
        numbers = sum(isinstance(table, Histogram) for table in self.tables)
        return f"DriftReference({numbers} binned and {len(self.tables) - numbers} label columns)"


def _read(table: Any, title: str) -> Frame:
    """A report matches columns by name, so xarray's labels count as names here."""
    frame = Frame(table, title=title)
    if frame.names is None and (labels := labels_of(frame.given, 1)) is not None:
        frame.names = labels.tolist()
    return frame


def _holds_quantities(column: Column, name: str) -> bool:
    kind = column.values.dtype.kind
    if column.categories is not None or kind != "O":
        return column.categories is None and kind in "iufVmM"
    if any(isinstance(entry, str | bool) for entry in column.values[:64]):
        return False
    try:
        return times_of(column, name) is not None or as_samples(column, name) is not None
    except TypeError:
        return False


def _histogram(samples: Column, name: str, bins: int | Histogram) -> Histogram:
    return count_samples([samples], [name], bins, None, FENCED, "clip", None, "count", (None,))


def _compare_numbers(reference: Histogram, column: Column, name: str) -> Compared:
    try:
        batch = _histogram(as_samples(column, name), name, reference)
    except TypeError:
        if len(factorize(column, name)[1]):
            raise
        rows = len(column.values)  # nothing but gaps, whose type says nothing
        gaps = np.append(np.zeros_like(reference._known), rows)
        return Compared(np.array([reference.counts, gaps]), rows, 0)
    unseen = 0
    if batch._strays and reference._strays:  # the reference's own strays are infinities
        unseen = batch._strays.rows[:2] @ (reference._strays.rows[:2] == 0)
    return Compared(np.array(compared_counts(reference, batch)).round(), batch.counts[-1], unseen)
