"""Each column's mutual information with a target, from one contingency table per column."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import fastprml as fp
from fastprml._arrays import FLOAT64, Array
from fastprml._checks import CountingNanPolicy, check_choice, nats_per_unit
from fastprml.dask._tree import aligned, reduce_chunks
from fastprml.information import _column_rule as rule
from fastprml.information._binning import given_edges
from fastprml.information._cells import stored_counts
from fastprml.information._chance import Order, gain
from fastprml.information._dependence import Correction, check_correction


class _Reading(NamedTuple):
    """How a column becomes labels: by its edges if it has any, else value by value."""

    name: str
    edges: Array | None
    named: bool  # as labels, however many values it has
    way_out: str

    def labels(self, column: Array) -> Array:
        if column.dtype.kind != "f" and self.edges is None:
            return column
        values = np.ma.filled(column.astype(FLOAT64), np.nan) + 0.0  # which turns -0.0 into 0.0
        if self.edges is None:  # whole numbers in the order of the values
            bits = values.view(np.int64)
            codes = np.where(bits < 0, -(bits & np.iinfo(np.int64).max), bits)
        else:
            codes = np.digitize(values, self.edges[1:-1])
        gaps = np.isnan(values)
        return np.ma.array(codes, mask=gaps) if gaps.any() else codes

    def order(self, levels: Array) -> Order:
        ordered = not self.named and self.edges is None
        return Order(len(levels) if ordered and levels.dtype.kind not in "OSUT" else 0)

    def check(self, levels: Array) -> None:
        numeric = levels.dtype.kind not in "OSUT"
        named = self.named or self.edges is not None
        if not rule.is_labels(numeric=numeric, distinct=len(levels), bins=None, named=named):
            raise ValueError(
                f"{self.name} holds over {rule.FEW_VALUES} different numbers, and quantiles cannot "
                f"be found chunk by chunk. {self.way_out}"
            )


def mutual_information_scores(
    X: ArrayLike,
    y: ArrayLike,
    *,
    bins: Any = None,
    categorical: Any = None,
    target: Any = None,
    sample_weight: ArrayLike | None = None,
    nan_policy: CountingNanPolicy = "raise",
    correction: Correction = "chance",
    base: float | None = None,
) -> Array:
    """``I[X[:, j]; y]`` for each column of ``X``, of shape (n, d), in one pass.

    Columns with few distinct values are labels, as in `fastprml.mutual_information_scores`. The
    others need edges; a value beyond them goes to the end bin.

    Parameters
    ----------
    bins : array of edges, or a list or dict of them, optional
        The edges for every column, or for each by position (None leaves a column as labels). A
        `Histogram` stands for its edges.
    target : "labels" or array of edges, optional
        How to read a ``y`` with many values.
    categorical, sample_weight, nan_policy, correction, base
        As in `fastprml.mutual_information_scores`.

    Examples
    --------
    >>> import dask.array as da
    >>> import fastprml.dask
    >>> n = da.arange(1000, chunks=300)
    >>> X = da.stack([n % 2, n / 1000], axis=1)
    >>> scores = fastprml.dask.mutual_information_scores(X, n < 500, bins={1: [0, 0.5, 1]}, base=2)
    >>> scores.round(2)
    array([0., 1.])
    """
    unit = nats_per_unit(base)
    check_correction(correction)
    if np.ndim(X) != 2:
        raise ValueError(
            f"X has shape {np.shape(X)}. Pass rows of samples and columns of features."
        )
    arrays = aligned({"X": X, "y": y, "sample_weight": sample_weight}, whole={"X": 1})
    width = np.shape(X)[1]
    named = rule.categorical_columns(categorical, width)
    way_out = "Give its edges in bins, or name it in categorical."
    columns = [
        _Reading(f"X[:, {j}]", _edges(edges, f"bins[{j}]"), j in named, way_out)
        for j, edges in enumerate(_per_column(bins, width))
    ]
    if as_labels := isinstance(target, str):
        check_choice(target, "target", ("labels",))
    way_out = 'Pass its edges as target, or target="labels".'
    goal = _Reading("y", None if as_labels else _edges(target, "target"), as_labels, way_out)

    def checked(column: _Reading, table: fp.Contingency) -> fp.Contingency:
        column.check(table._sorted[0][0])
        goal.check(table._sorted[0][1])
        return table

    def tabulate(X: Array, labels: Array, weights: Array | None) -> Iterator[fp.Contingency]:
        for column, values in zip(columns, X.T, strict=True):
            try:
                table = fp.contingency(
                    column.labels(values), labels, sample_weight=weights, nan_policy=nan_policy
                )
            except ValueError as error:
                raise ValueError(f"with {column.name} and y as labels, {error}") from error
            yield checked(column, table)

    def count(X: Array, y: Array, weights: Array | None) -> _Part:
        labels, masses = goal.labels(y), np.ones(len(y)) if weights is None else weights
        tables = list(tabulate(X, labels, weights))
        if weights is not None and correction == "chance":
            tables += tabulate(X, labels, weights != 0)
        sums = [np.count_nonzero(masses), masses.sum(dtype=FLOAT64)]
        return _Part(
            tables, np.array(sums), float(np.hypot.reduce(masses, dtype=FLOAT64, initial=0))
        )

    def merge(first: _Part, second: _Part) -> _Part:
        pairs = zip(itertools.cycle(columns), first.tables, second.tables)
        tables = [checked(column, a + b) for column, a, b in pairs]
        return _Part(tables, first.sums + second.sums, math.hypot(first.norm, second.norm))

    tables, (rows, mass), norm = reduce_chunks(count, arrays, "mutual-information", merge)

    def score(j: int) -> float:
        table = tables[j]
        if not all(table.shape):
            return 0.0
        if correction != "chance":
            return float(fp.mutual_information(table, correction=correction))
        (x_levels, y_levels), masses = table._sorted
        orders = columns[j].order(x_levels), goal.order(y_levels)
        if sample_weight is None:
            found = gain(masses, orders)
        else:
            counts = tables[width + j]._sorted[1]
            found = gain(counts, orders, masses, rows * (norm / mass) ** 2)
        return found.nats * float(stored_counts(masses).sum() / mass)

    return np.array([score(j) / unit for j in range(width)])


class _Part(NamedTuple):
    """Of some rows."""

    tables: list[fp.Contingency]  # for each column; with weights, then those of the counts of rows
    sums: Array  # the rows, and their weights
    norm: float  # of the weights


def _per_column(bins: Any, width: int) -> list[Any]:
    if isinstance(bins, Mapping):
        if strays := set(bins) - set(range(width)):
            raise ValueError(f"bins has the keys {strays}. Use column positions below {width}.")
        return [bins.get(j) for j in range(width)]
    if bins is None or isinstance(bins, fp.Histogram):
        return [bins] * width
    if not np.iterable(bins):
        raise ValueError(f"bins is {bins!r}, but quantiles cannot be found by chunk. Pass edges.")
    if all(map(np.isscalar, bins)):
        return [bins] * width
    if len(entries := list(bins)) != width:
        raise ValueError(f"bins has {len(entries)} entries. Pass one for each of {width} columns.")
    return entries


def _edges(edges: Any, name: str) -> Array | None:
    if isinstance(edges, fp.Histogram):
        return edges.edges[0]
    return None if edges is None else given_edges(edges, name)
