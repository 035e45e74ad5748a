"""Real numbers."""

import numbers
from typing import Any

import numpy as np

from fastprml._arrays import FLOAT64, Array, float_type
from fastprml._input.containers import (
    Column,
    column_names,
    column_types,
    columns_of,
    has,
    if_any,
    is_missing_type,
    is_pandas_frame,
    polars_like,
    read,
)
from fastprml._input.integers import EXACT_INTEGERS, are_wide, centred
from fastprml._input.labels import as_labels, narrowest
from fastprml._input.refusal import describe

_REAL_TYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefdg"))


def as_numbers(value: Any, name: str) -> Array:
    """``value`` as an array of bools, integers or floats, with NaN for whatever is missing.

    The array keeps its type and layout: kernels convert one block at a time.
    """
    if type(value) is np.ndarray and value.dtype in _REAL_TYPES:
        return value
    if has(value, "columns") and (array := _from_frame(value, name)) is not None:
        return array
    return floats_of(read(value, name), name)


def floats_of(column: Column, name: str) -> Array:
    values, gaps, _ = column.expanded()
    if values.dtype.kind in "OSUT":
        return _from_objects(Column(values, gaps).as_array().astype(object, copy=False), name)
    if values.dtype.kind not in "fiub" and values.dtype.name != "bfloat16":
        way_out = "Take its .real or abs()." if values.dtype.kind == "c" else "Convert it first."
        kind = "complex numbers" if values.dtype.kind == "c" else "values"
        raise TypeError(f"{name} holds {kind} of type {values.dtype}, not real numbers. {way_out}")
    if gaps is not None:
        values = values.astype(float_type(values))
        values[gaps] = np.nan
    return values


def _from_frame(value: Any, name: str) -> Array | None:
    """A frame whose columns lie in one block of memory is not copied."""
    value = value.compute() if has(value, "__dask_graph__") else value
    if (types := column_types(value)) is None:
        return None
    if is_pandas_frame(value):
        if set(types) <= _REAL_TYPES and (array := value.to_numpy()).dtype in _REAL_TYPES:
            return np.asarray(array)
    elif types and all(dtype.is_float() for dtype in set(types)):
        return np.asarray(polars_like(value).to_numpy())
    pairs = zip(column_names(value) or (), columns_of(value) or (), strict=True)
    return np.array([as_numbers(column, f"{name}[{label!r}]") for label, column in pairs]).T


def _from_objects(array: Array, name: str) -> Array:
    kinds = set(map(type, array.flat))
    missing = set(filter(is_missing_type, kinds))
    foreign = {
        kind
        for kind in kinds - missing
        if not issubclass(kind, numbers.Real | np.bool_) and kind.__name__ != "Decimal"
    }
    if foreign:
        # One entry that is no number makes text of a whole column, so that is the one to name.
        suspects = [i for i, entry in enumerate(array.flat) if type(entry) in foreign]
        first = next((i for i in suspects if not _spells_a_number(array.flat[i])), suspects[0])
        raise TypeError(f"{describe(name, array, first)}, not a real number. Convert it first.")
    entries = (np.nan if type(entry) in missing else entry for entry in array.flat)
    try:
        return np.fromiter(entries, FLOAT64, array.size).reshape(array.shape)
    except OverflowError:
        raise ValueError(f"{name} holds a number too large for float64. Rescale it.") from None


def _spells_a_number(entry: Any) -> bool:
    try:
        float(entry)
    except (TypeError, ValueError):
        return False
    return True


def exact_numbers(column: Column, name: str) -> Column:
    """The numbers of a column. Gaps among integers stay in a mask, since NaN would round them."""
    values, gaps, _ = column.expanded()
    if values.dtype.kind != "O":
        return Column(floats_of(Column(values), name), gaps)
    floats = floats_of(column, name)
    if (abs(floats) >= EXACT_INTEGERS).any():
        known = floats == floats
        if (exact := narrowest(values[known], name)).dtype.kind in "iu":
            integers = np.zeros(values.shape, exact.dtype)
            integers[known] = exact
            return Column(integers, if_any(~known))
    return Column(floats)


def as_offsets(value: Any, name: str, array: Array | None = None) -> tuple[Array, Array | float]:
    """As `as_numbers`, less each column's origin where it would round large integers; and that.

    It would round those that have gaps among them, or floats beside them in a frame. ``array``
    is what `as_numbers` gave, if that is known.
    """
    array = as_numbers(value, name) if array is None else array
    if array is value or array.dtype != FLOAT64 or array.ndim not in (1, 2):
        return array, 0.0
    sample = array[:: len(array) // 64 + 1].reshape(-1, array.shape[-1] if array.ndim > 1 else 1)
    if not len(large := np.flatnonzero((np.abs(sample) > EXACT_INTEGERS // 2).any(axis=0))):
        return array, 0.0
    offsets, origins = array.reshape(len(array), -1).copy(), np.zeros(sample.shape[1])
    series = columns_of(value)
    for j in large:
        values, gaps, _ = exact_numbers(as_labels(series[j] if series else value, name), name)
        at = np.s_[:, j] if values.ndim > 1 else np.s_[:]
        known = slice(None) if gaps is None else ~gaps[at]
        if are_wide(values):
            offsets[known, j], origins[j] = centred(values[at][known], None)
    return offsets.reshape(array.shape), origins


def refuse_crowded(offsets: Array, origin: float, name: str) -> None:
    """Raise for large integers that lie too close together to be read as floats."""
    finite = offsets[np.isfinite(offsets)]
    if len(finite) and 0 < np.ptp(finite) < abs(origin) * 2.0**-20:
        raise ValueError(
            f"{name} holds integers near {origin:.6g} that float64 cannot keep apart. "
            "Subtract a start from them."
        )
