"""Each column's mutual information with a target, from one contingency table per column."""

import math
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from dask.base import is_dask_collection
from numpy.typing import ArrayLike

import fastprml as fp
from fastprml._arrays import FLOAT64, Array
from fastprml._input.axes import check_rows
from fastprml._input.containers import Column, column_names, if_any
from fastprml._input.labels import as_labels, factorize
from fastprml._input.options import CountingNanPolicy, check_choice, nats_per_unit
from fastprml._input.tables import Frame, column_name, label_scores
from fastprml._input.weights import as_weights
from fastprml.dask._chunks import chunkable, in_chunks, shape_of
from fastprml.dask._tree import reduce_chunks
from fastprml.information import _column_rule as rule
from fastprml.information._bin_times import as_grid, as_samples, on_ticks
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

    def labels(self, column: Column) -> Any:
        if self.edges is None and (
            column.categories is not None or column.values.dtype.kind not in "fVO"
        ):
            return column
        if self.edges is None:  # as categories, which may be fractions
            codes, levels = factorize(column, self.name)
            return Column(codes, None, levels)
        values, gaps, _ = on_ticks(as_samples(column, self.name), self.name, self.edges.dtype)
        gaps = (values != values) | (gaps is not None and gaps)
        return Column(np.digitize(values.astype(FLOAT64), as_grid(self.edges)[1:-1]), if_any(gaps))

    def is_ordered(self, levels: Array, categorical: bool) -> bool:
        return (
            not (self.named or categorical)
            and self.edges is None
            and levels.dtype.kind not in "OSUT"
        )

    def order(self, levels: Array, categorical: bool) -> Order:
        return Order(len(levels) * self.is_ordered(levels, categorical))

    def check(self, levels: Array, categorical: bool) -> None:
        if self.is_ordered(levels, categorical) and len(levels) > rule.FEW_VALUES:
            raise ValueError(
                f"{self.name} holds over {rule.FEW_VALUES} different numbers, and quantiles cannot "
                f"be found chunk by chunk. {self.way_out}"
            )


def mutual_information_scores(
    X: Any,
    y: ArrayLike,
    *,
    bins: Any = None,
    categorical: Any = None,
    target: Any = None,
    sample_weight: ArrayLike | None = None,
    nan_policy: CountingNanPolicy = "raise",
    correction: Correction = "chance",
    base: float | None = None,
) -> Any:
    """``I[X[:, j]; y]`` for each column of ``X``, of shape (n, d), in one pass.

    Columns with few distinct values are labels, as in `fastprml.mutual_information_scores`. The
    others need edges; a value beyond them goes to the end bin.

    Parameters
    ----------
    bins : array of edges, or a list or dict of them, optional
        The edges for every column, or for each by name or position (None leaves a column as
        labels). A `Histogram` stands for its edges.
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
    if len(shape := shape_of(chunkable(X, "X"))) != 2:
        raise ValueError(f"X has shape {shape}. Pass rows of samples and columns of features.")
    arrays = in_chunks({"X": X, "y": y, "sample_weight": sample_weight}, whole={"X": 1})
    width, names = shape[1], column_names(X)
    named = rule.categorical_columns(categorical, width, names)
    way_out = "Give its edges in bins, or name it in categorical."
    columns = [
        _Reading(column_name(names, j), _edges(edges, f"bins[{j}]"), j in named, way_out)
        for j, edges in enumerate(_per_column(bins, width, names))
    ]
    if is_labels := isinstance(target, str):
        check_choice(target, "target", ("labels",))
    way_out = 'Pass its edges as target, or target="labels".'
    goal = _Reading("y", None if is_labels else _edges(target, "target"), is_labels, way_out)

    def checked(part: _Part) -> _Part:
        for column, table, own in zip(columns, part.tables, part.categorical, strict=False):
            column.check(table._sorted[0][0], own)
            goal.check(table._sorted[0][1], part.categorical[-1])
        return part

    def tabulate(column: _Reading, values: Column, labels: Any, weights: Any) -> fp.Contingency:
        try:
            return fp.contingency(
                column.labels(values), labels, sample_weight=weights, nan_policy=nan_policy
            )
        except ValueError as error:
            raise ValueError(f"with {column.name} and y as labels, {error}") from error

    def count(X: Any, y: Any, sample_weight: Any) -> _Part:
        check_rows(("X", "y", "sample_weight"), X, y, sample_weight)
        held = [*map(Frame(X, empty=True).column, range(width)), as_labels(y, "y")]
        labels, weights = goal.labels(held[-1]), as_weights(sample_weight, held[-1].values.shape)
        tables = [
            tabulate(column, values, labels, own)
            for own in (
                [weights] if weights is None or correction != "chance" else [weights, weights != 0]
            )
            for column, values in zip(columns, held, strict=False)
        ]
        if weights is None:
            sums, norm = np.full(2, float(len(labels.values))), 0.0
        else:
            import scipy.linalg

            sums = np.array([np.count_nonzero(weights), weights.sum(dtype=FLOAT64)])
            norm = float(scipy.linalg.norm(weights.astype(FLOAT64), check_finite=False))
        return checked(_Part(tables, [c.categories is not None for c in held], sums, norm))

    def merge(first: _Part, second: _Part) -> _Part:
        tables = list(map(operator.add, first.tables, second.tables))
        sums, norm = first.sums + second.sums, math.hypot(first.norm, second.norm)
        return checked(_Part(tables, first.categorical, sums, norm))

    tables, coded, (rows, mass), norm = reduce_chunks(count, arrays, "mutual-information", merge)

    def score(j: int) -> float:
        table = tables[j]
        if not all(table.shape):
            return 0.0
        if correction != "chance":
            return float(fp.mutual_information(table, correction=correction))
        (x_levels, y_levels), masses = table._sorted
        orders = columns[j].order(x_levels, coded[j]), goal.order(y_levels, coded[-1])
        if sample_weight is None:
            found = gain(masses, orders)
        else:
            counts = tables[width + j]._sorted[1]
            found = gain(counts, orders, masses, rows * (norm / mass) ** 2)
        return found.nats * float(stored_counts(masses).sum() / mass)

    scores = np.array([score(j) / unit for j in range(width)])
    return label_scores(X._meta, scores) if is_dask_collection(X) else scores


class _Part(NamedTuple):
    """Of some rows."""

    tables: list[fp.Contingency]  # for each column; with weights, then those of the counts of rows
    categorical: list[bool]  # for each column, and then y
    sums: Array  # the rows, and their weights
    norm: float  # of the weights


def _per_column(bins: Any, width: int, names: list[Any] | None) -> list[Any]:
    if isinstance(bins, Mapping):
        keys = names if names and set(bins) <= set(names) else range(width)
        if strays := set(bins) - set(keys):
            raise ValueError(
                f"bins has the keys {strays}. Use column names, or positions below {width}."
            )
        return [bins.get(key) for key in keys]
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
