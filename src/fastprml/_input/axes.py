"""Matching the rows, classes and dimensions of arguments by their labels."""

import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._input.containers import Column, Tabulated, column_names, columns_of, has
from fastprml._input.labels import as_labels, factorize, number_together
from fastprml._input.numbers import as_numbers, floats_of
from fastprml._input.options import whole_number
from fastprml._input.refusal import refuse

Axis = int | str

_UNLABELLED = frozenset({np.ndarray, type(None), list, tuple, int, float})


class Labelled(NamedTuple):
    values: Array
    labels: list[Array | None]  # for each axis


def is_plain(value: object) -> bool:
    """Whether ``value`` is of a common type that has no labels."""
    return type(value) in _UNLABELLED


def dims_of(value: Any) -> tuple[Hashable, ...]:
    return value.dims if has(value, "dims") else ()


def check_axis(axis: Axis, array: Array, name: str, given: object = None) -> int:
    """``axis`` of ``array``, counted from 0. It may name a dimension of what was ``given``."""
    if type(axis) is not int:
        dims = dims_of(given)
        if isinstance(axis, str) and dims and axis not in dims:
            raise ValueError(f"axis is {axis!r}, but {name} has dimensions {dims}. Name one.")
        axis = (
            dims.index(axis) if isinstance(axis, str) and dims else whole_number(axis, "axis", None)
        )
    if not -array.ndim <= axis < array.ndim:
        raise ValueError(
            f"axis is {axis}, but {name} has shape {array.shape}. Name one of its axes."
        )
    return axis % array.ndim


def axis_along(line: object, name: str, other: object, axis: Axis, default: int | None = 0) -> Axis:
    """The dimension of ``other`` that the 1-D argument ``line`` runs along, or else ``axis``."""
    own, dims = dims_of(line), dims_of(other)
    if len(own) != 1 or own[0] not in dims:
        return axis
    found = dims.index(own[0])
    if axis not in (default, own[0], found, found - len(dims)):
        raise ValueError(f"axis is {axis!r}, but {name} runs along {own[0]!r}. Make them agree.")
    return int(found)


def in_order_of(value: Any, other: object) -> Any:
    """``value`` with its dimensions, if they have names, in the order that ``other`` has them."""
    own, dims = dims_of(value), dims_of(other)
    return (
        value.transpose(*(d for d in dims if d in own)) if own and set(own) <= set(dims) else value
    )


def _indexes(value: Any) -> list[Any]:
    """For each axis, a pandas index, other labels, or None. Empty for an unlabelled value."""
    if is_plain(value):
        return []
    if isinstance(value, Tabulated):
        return value._axis_labels()
    if has(value, "dims"):
        return [value.indexes.get(dim) for dim in value.dims] if has(value, "indexes") else []
    if has(value, "__dask_graph__"):
        return [] if column_names(value) is None else [None, value.columns]
    if isinstance(axes := getattr(value, "axes", None), list):
        return axes
    names = column_names(value)
    return [] if names is None else [None, _as_numbered(names)]


def _as_numbered(names: list[Any]) -> list[Any]:
    """Polars and Arrow have only text for names, so "1" and "column_1" stand for 1."""
    digits = [str(name).removeprefix("column_") for name in names]
    return list(map(int, digits)) if all(map(str.isdecimal, digits)) else names


def label_array(index: Any, name: str) -> Array | None:
    """An index as one array. Several levels give tuples."""
    if index is None or isinstance(index, np.ndarray):
        return index
    if isinstance(index, list) and index and isinstance(index[0], tuple):
        return np.fromiter(index, object, len(index))
    return as_labels(index, name).as_array()


def labels_of(value: object, axis: int) -> Array | None:
    indexes = _indexes(value)
    return label_array(indexes[axis], "labels") if -len(indexes) <= axis < len(indexes) else None


def as_labelled(value: Any, name: str, tallies: bool = False) -> Labelled:
    """``value`` as numbers, with the labels of its axes. A mapping's keys are labels.

    With ``tallies``, so are the first columns of a frame that ``value_counts`` could have made.
    """
    if isinstance(value, Mapping):
        return Labelled(as_numbers(list(value.values()), name), [label_array(list(value), name)])
    if tallies and _tallied(value):
        *keys, counts = columns_of(value) or []
        levels = [as_labels(key, name).as_array() for key in keys]
        labels = levels[0] if len(levels) == 1 else list(zip(*levels, strict=True))
        return Labelled(as_numbers(counts, name), [label_array(labels, name)])
    array = as_numbers(value, name)
    return Labelled(array, [label_array(i, name) for i in _indexes(value)] or [None] * array.ndim)


def _tallied(value: object) -> list[Any]:
    """The names of the columns that a frame has counted, if it holds a tally."""
    names = None if is_plain(value) else column_names(value)
    return names[:-1] if names and names[-1] in ("count", "proportion", "len") else []


def key_names(value: object, axis: int) -> list[Any]:
    """What the parts of the labels along an axis are called, if anything."""
    indexes = _indexes(value)
    return _tallied(value) or list(getattr(indexes[axis] if indexes else None, "names", ()))


def in_levels_of(labels: Array | None, own: list[Any], wanted: list[Any]) -> Array | None:
    """Labels that are tuples, with their parts in the ``wanted`` order if both name the same."""
    if labels is None or own == wanted or set(own) != set(wanted) or len(set(own)) < len(own):
        return labels
    return label_array(list(map(operator.itemgetter(*map(own.index, wanted)), labels)), "labels")


def as_distribution(value: Any, name: str) -> Labelled:
    """As `as_labelled`, with the counts of a histogram or a contingency table as shares."""
    table = as_labelled(value, name, tallies=True)
    if isinstance(value, Tabulated) and table.values.any():
        return table._replace(values=table.values / table.values.sum(dtype=FLOAT64))
    return table


def check_rows(names: tuple[str, ...], *values: object, axis: int = 0) -> None:
    """Refuse rows that have the same labels in another order. The first's lie along ``axis``."""
    if _UNLABELLED.issuperset(map(type, values)):
        return
    first, *others = map(_indexes, values)
    rows = [first[axis:], *(own[axis:] if len(own) == len(first) else own for own in others)]
    labelled = [(n, own[0]) for n, own in zip(names, rows, strict=True) if len(own)]
    seen: list[tuple[str, Any]] = []
    for name, index in labelled:
        for other, earlier in seen if hasattr(index, "equals") else ():
            if len(index) == len(earlier) and _are_shuffled(index, earlier):
                raise ValueError(
                    f"{other} and {name} have the same row labels in another order. To pair them "
                    f"by label, reindex {name} like {other}; to pair them by position, pass "
                    f"arrays, such as {name}.to_numpy()."
                )
        seen += [(name, index)] * hasattr(index, "equals")


def _are_shuffled(first: Any, second: Any) -> bool:
    if first.nlevels != second.nlevels or first.equals(second):
        return False
    return bool(first.isin(second).all() and second.isin(first).all())


def order_of(
    own: Array | None, name: str, wanted: Array | None, other: str, size: int
) -> Array | None:
    """Where each ``wanted`` label is among those of an argument, or None to go by position.

    Unlabelled, the ``other`` argument has ``size`` entries, in the order of their sorted labels.
    """
    if own is None or (wanted is not None and _are_numbering(own) and not _are_numbers(wanted)):
        return None
    if (wanted := _counterpart(own, name, wanted, other, size)) is None:
        return None
    count, own_codes, wanted_codes = number_together(own, wanted, f"{name} and {other}")
    if np.array_equal(own_codes, wanted_codes):
        return None
    places = np.full(count, -1)
    places[own_codes] = np.arange(len(own))
    for labels, holds, lacks, stray in (
        (wanted, other, name, places[wanted_codes] < 0),
        (own, name, other, ~np.isin(own_codes, wanted_codes)),
    ):
        if stray.any():
            label = labels[stray][:1].tolist()[0]
            raise ValueError(
                f"{holds} has the label {label!r}, which {lacks} lacks. Give both the same."
            )
    if not len(own) == len(wanted) == count:
        raise ValueError(f"{name} or {other} has a label twice. Pass arrays to go by position.")
    return places[wanted_codes]


def _counterpart(
    own: Array, name: str, wanted: Array | None, other: str, size: int
) -> Array | None:
    """The labels to match ``own`` with, or None if it may go by position."""
    if wanted is not None and (_are_numbers(own) or not _are_numbering(wanted)):
        return wanted
    if _are_numbers(own) and np.isin(own, np.arange(size)).all():
        return np.arange(size)
    _check_sorted(own, name, other)
    return None


def comparable(
    first: Array | None, name: str, second: Array | None, other: str, size: int, other_size: int
) -> tuple[Array | None, Array | None]:
    """The labels of two arguments of equal standing, by the rule of `order_of`."""
    if first is None or (second is not None and _are_numbering(first)):
        return None if second is None else _counterpart(second, other, first, name, size), second
    return first, _counterpart(first, name, second, other, other_size)


def _are_numbers(labels: Array) -> bool:
    return labels.dtype.kind in "iubf"


def _are_numbering(labels: Array) -> bool:
    """0, 1, 2, ... is the index of what was given none, and beside text it names nothing."""
    return labels.dtype.kind in "iu" and np.array_equal(labels, np.arange(len(labels)))


def _check_sorted(labels: Array, name: str, other: str) -> None:
    try:
        ascending = bool((labels[1:] >= labels[:-1]).all())
    except TypeError:
        ascending = False
    if not ascending:
        raise ValueError(
            f"{name} has the labels {labels[:5].tolist()}{', ...' * (len(labels) > 5)}, which are "
            f"not sorted, and {other} has none to match them with. Label {other}, sort {name} by "
            "label, or pass it as an array to go by position."
        )


def matched(
    table: Labelled, name: str, axis: int, wanted: Array | None, other: str, size: int
) -> Array:
    """The values of ``table``, with one axis in the order of another argument's labels."""
    if not -table.values.ndim <= axis < table.values.ndim:
        return table.values
    order = order_of(table.labels[axis], name, wanted, other, size)
    return table.values if order is None else table.values.take(order, axis)


def per_class(value: Any, name: str, table: object, other: str, size: int, axis: int = -1) -> Array:
    """An argument with the classes last, in the order that ``table`` has them along ``axis``."""
    if is_plain(value):
        return as_numbers(value, name)
    return matched(as_distribution(value, name), name, -1, labels_of(table, axis), other, size)


def by_column(value: Any, name: str, wanted: Array | None, other: str, size: int) -> Array:
    """Points whose coordinates are in the order of those that a model was made from."""
    if is_plain(value):
        return as_numbers(value, name)
    return matched(as_labelled(value, name), name, -1, wanted, other, size)


def like(value: Any, name: str, table: Any, other: str, rows: int | None = 0) -> Array:
    """An argument with an entry for each of ``table``'s, or for each of its rows.

    Dimensions are matched by name, and the axes other than that of ``rows`` by label.
    """
    if is_plain(value) or is_plain(table):
        return as_numbers(value, name)
    array, labels = as_labelled(in_order_of(value, table), name)
    wanted = _indexes(table)
    for axis in range(array.ndim if array.ndim == len(wanted) > 1 else 0):
        if axis != rows and wanted[axis] is not None:
            target, size = label_array(wanted[axis], other), len(wanted[axis])
            array = matched(Labelled(array, labels), name, axis, target, other, size)
    return array


def columns_like(array: Array, value: object, wanted: Sequence[Array | None]) -> Array:
    """The array of ``value``, in the ``wanted`` order along each axis that has just such labels."""
    own = _indexes(value)
    for axis, pair in enumerate(zip(own, wanted, strict=True) if len(own) == len(wanted) else ()):
        labels = None if pair[1] is None else label_array(pair[0], "labels")
        if _name_the_same(labels, pair[1]):
            order = order_of(labels, "the argument", pair[1], "y", 0)
            array = array if order is None else array.take(order, axis)
    return array


def _name_the_same(first: Array | None, second: Array | None) -> bool:
    return first is not None and second is not None and set(first.flat) == set(second.flat)


def as_targets(
    labels: Any,
    table: Any,
    name: str,
    shape: tuple[int, ...],
    axis: int,
    classes: Any = None,
    weights: Array | None = None,
    ignored: int | None = None,
) -> Array:
    """Labels for a table of predictions: class indices, or a distribution for each row.

    ``classes``, or else the table's own labels along ``axis``, name the classes. If both have the
    same names, the table's order holds.
    """
    numbers = type(labels) is np.ndarray and labels.dtype.kind in "biuf"
    if numbers and classes is None and is_plain(table):
        return as_numbers(labels, "labels")
    binary = axis >= len(shape)
    names = labels_of(table, axis) if classes is None else as_labels(classes, "classes").as_array()
    if (
        classes is not None
        and names is not None
        and names.shape != (size := 2 if binary else shape[axis],)
    ):
        raise ValueError(f"classes has shape {names.shape}. Pass {size}, one for each class.")
    own = None if classes is None or binary else labels_of(table, axis)
    if own is not None and not _are_numbering(own) and _name_the_same(own, names):
        names = own
    if len(np.shape(labels)) == len(shape) and not (binary and classes is not None):
        if binary or not is_plain(table):
            return like(labels, "labels", table, name, rows=int(axis == 0 and not binary))
        return matched(as_labelled(labels, "labels"), "labels", axis, names, name, shape[axis])
    column = as_labels(in_order_of(labels, table), "labels")
    held = column.values if column.categories is None else column.categories
    numeric = _are_numbers(held) or held.dtype.kind == "V"
    if names is None or (numeric and _are_numbering(names)):
        return _as_indices(column)
    if numeric and classes is None and not _are_numbers(names):
        return _as_indices(column)
    codes, levels = factorize(column.flat(), "labels")
    count, name_codes, level_codes = number_together(names, levels, "labels and the classes")
    places = np.full(count + 1, np.nan)
    places[name_codes] = np.arange(len(names))
    if np.count_nonzero(places == places) < len(names):
        raise ValueError("The classes have a name twice. Give each its own.")
    if ignored is not None and _are_numbers(levels):
        places[level_codes[levels == ignored]] = ignored
    indices = places[np.append(level_codes, count)][codes].reshape(column.values.shape)
    if np.isnan(indices).any() and (weights is None or weights.shape == indices.shape):
        advice = f", which is none of the classes {names[:10].tolist()}. Leave that row out."
        refuse(column.as_array(), "labels", np.isnan(indices), advice, weights)
    return np.asarray(indices)


def _as_indices(column: Column) -> Array:
    try:
        return floats_of(column, "labels")
    except TypeError as error:
        raise TypeError(
            f"{error} Or name the classes, with classes= or a frame's columns."
        ) from None
