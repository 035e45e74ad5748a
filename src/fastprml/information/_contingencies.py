"""Counting labels."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastprml._arrays import Array
from fastprml._input.containers import Column
from fastprml._input.labels import as_labels, factorize, refuse_gaps, sort_levels, unite_levels
from fastprml._input.options import CountingNanPolicy, check_cells, check_counting_policy
from fastprml._input.refusal import refuse
from fastprml._input.tables import as_index, name_of
from fastprml._input.times import public_times
from fastprml._input.weights import as_weights
from fastprml._lazy import lazy
from fastprml.information._cells import Cells, add_up, fits_dense, occupied_cells, stored_counts
from fastprml.information._coding import count_labels, fractions
from fastprml.information._counting import argument_names, check_sums, common_shape, in_one_order
from fastprml.information._display import CountTable

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False, repr=False)
class Contingency(CountTable):
    """Counts of combinations of labels, made by `contingency`. Tables add up by label.

    A table with far more cells than samples keeps only the occupied ones, and the measures read
    it in that form.

    Examples
    --------
    >>> both = fp.contingency(["cat", "dog"]) + fp.contingency(["dog", "eel"])
    >>> both
    Contingency(3 levels, total=4)
      cat  1
      dog  2
      eel  1
    """

    # In the order of counting, which is all that the measures of one table need.
    _levels: tuple[Array, ...]
    _table: Array | Cells  # where it has one level more than `_levels`, that is for missing values
    _names: tuple[Hashable, ...]

    @lazy
    def _sorted(self) -> tuple[tuple[Array, ...], Array | Cells]:
        table, levels = self._table, list(self._levels)
        for axis, labels in enumerate(self._levels):
            ranks, levels[axis] = sort_levels(labels)
            if ranks is not None and self.shape[axis] > len(ranks):
                ranks = np.append(ranks, len(ranks))
            if ranks is not None and isinstance(table, Cells):
                indices = list(table.indices)
                indices[axis] = ranks[indices[axis]]
                table = table._replace(indices=tuple(indices))
            elif ranks is not None and not isinstance(table, Cells):
                table = table.take(ranks.argsort(), axis)
        return tuple(levels), table

    @property
    def levels(self) -> tuple[Array, ...]:
        """For each dimension, the sorted labels that were seen; a counted gap comes last."""
        return tuple(map(public_times, self._axis_labels()))

    def _axis_labels(self) -> list[Any]:
        pairs = zip(self._sorted[0], self.shape, strict=True)
        return [labels if len(labels) == size else _with_gap(labels) for labels, size in pairs]

    def _captions(self) -> list[list[str]]:
        return [list(map(str, levels)) for levels in self.levels]

    def _indexes(self) -> list[Any]:
        return list(map(as_index, self._axis_labels()))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of levels in each dimension."""
        return self._table.shape

    @property
    def counts(self) -> Array:
        """The dense table: int64, or float64 with weights."""
        table = self._sorted[1]
        if not isinstance(table, Cells):
            return table
        check_cells(self.shape, "counts", "Use to_sparse(), or pass the Contingency to a measure.")
        return table.dense()

    def to_sparse(self) -> Any:
        """The table as SciPy's ``csr_array``, or ``coo_array`` unless it has two dimensions."""
        from scipy import sparse

        indices, counts, shape = occupied_cells(self._sorted[1])
        entries: Any = counts, indices
        table = sparse.coo_array(entries, shape=shape, copy=True)
        return table.tocsr() if len(shape) == 2 else table

    def __add__(self, other: Contingency) -> Contingency:
        if not isinstance(other, Contingency):
            return NotImplemented
        levels, first, second = align(self, other)
        if isinstance(first, Cells) or isinstance(second, Cells):
            a, b = occupied_cells(first), occupied_cells(second)
            indices = tuple(map(np.concatenate, zip(a.indices, b.indices, strict=True)))
            table: Array | Cells = add_up(indices, np.concatenate([a.counts, b.counts]), a.shape)
        else:
            with np.errstate(over="ignore"):
                table = first + second
        check_sums(stored_counts(table))
        return Contingency(levels, table, self._names)

    def _heading(self) -> str:
        total = stored_counts(self._table).sum()
        return f"Contingency({' x '.join(map(str, self.shape))} levels, total={total:.15g})"


def _with_gap(labels: Array) -> Array:
    if labels.dtype.kind in "fmM":
        gap = np.array("NaN" if labels.dtype.kind == "f" else "NaT", labels.dtype)
        return np.append(labels, gap).view(labels.dtype)
    return np.append(labels.astype(object), np.array([None]))


def align(
    first: Contingency, second: Contingency
) -> tuple[tuple[Array, ...], Array | Cells, Array | Cells]:
    """The union of the levels, and both tables over it."""
    if len(first.shape) != len(second.shape):
        raise ValueError(
            f"The tables have {len(first.shape)} and {len(second.shape)} dimensions. "
            "Count the same columns in both."
        )
    levels, first_places, second_places = zip(
        *map(unite_levels, first._sorted[0], second._sorted[0]), strict=True
    )
    gaps = np.any([np.not_equal(c.shape, list(map(len, c._levels))) for c in (first, second)], 0)
    shape = tuple(len(labels) + bool(gap) for labels, gap in zip(levels, gaps, strict=True))
    dense = fits_dense(shape, sum(stored_counts(c._table).size for c in (first, second)) // 2)

    def spread(table: Array | Cells, places: tuple[Array, ...]) -> Array | Cells:
        if dense and not isinstance(table, Cells) and table.shape == shape and not gaps.any():
            return table
        indices, counts, _ = occupied_cells(table)
        places = tuple(map(np.append, places, np.array([len(own) for own in levels])))
        cells = Cells(tuple(map(np.take, places, indices)), counts, shape)
        return cells.dense() if dense else cells

    return levels, spread(first._sorted[1], first_places), spread(second._sorted[1], second_places)


def contingency(
    *labels: ArrayLike,
    sample_weight: ArrayLike | None = None,
    nan_policy: CountingNanPolicy = "raise",
) -> Contingency:
    """Count each combination of labels: ``counts[i, j]`` samples have levels ``i`` and ``j``.

    Parameters
    ----------
    *labels : array_like, shape (n,)
        One array for each dimension: integers of any range, floats that hold whole numbers,
        bools, strings, dates or categoricals. Arrays with more axes are flattened.
    sample_weight : array_like, shape (n,), optional
        What each sample adds in place of 1. A sample of weight 0 is absent.
    nan_policy : {"raise", "count", "omit"}
        What to do with a missing value: "count" makes it a last level, and "omit" leaves out a
        sample that is missing in any dimension.

    Returns
    -------
    Contingency
        Its memory grows with the samples, and not with the product of the levels.

    Examples
    --------
    >>> table = fp.contingency(["rain", "sun", "sun", "rain"], [1, 0, 0, 0])
    >>> table.counts
    array([[1, 1],
           [2, 0]])
    >>> [levels.tolist() for levels in table.levels]
    [['rain', 'sun'], [0, 1]]
    """
    check_counting_policy(nan_policy)
    names = argument_names("labels", labels)
    *given, sample_weight = in_one_order(labels, names, sample_weight)
    columns = list(map(as_labels, given, names))
    shape = common_shape([column.values for column in columns], "labels")
    weights = as_weights(sample_weight, shape)
    levels, table, fractional, missing = count_labels(columns, names, weights)
    if missing and nan_policy == "raise":
        for column, name in zip(columns, names, strict=True):
            refuse_gaps(column, name, _gaps(column, name), weights)
    if missing and nan_policy == "count":
        levels, table, fractional, _ = count_labels(columns, names, weights, counts_gaps=True)
    if fractional:
        _refuse_fractions(columns, names, weights, nan_policy == "omit")
    if weights is not None:
        check_sums(stored_counts(table))
    return Contingency(levels, table, tuple(map(name_of, labels)))


def _gaps(column: Column, name: str) -> Array:
    return np.asarray(factorize(column.flat(), name)[0] < 0)


def _refuse_fractions(
    columns: list[Column], names: list[str], weights: Array | None, omit: bool
) -> None:
    complete = ~(np.logical_or.reduce(list(map(_gaps, columns, names))) & omit)
    advice = (
        ", not a whole number, so not a label. Use histogram to count continuous values in bins."
    )
    for column, name in zip(columns, names, strict=True):
        refuse(
            column.values, name, fractions(column.values).reshape(-1) & complete, advice, weights
        )
