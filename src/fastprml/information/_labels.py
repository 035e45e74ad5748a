"""From columns as users hold them to arrays, and from their values to sorted levels."""

import datetime
import numbers
import sys
from typing import Any, NamedTuple

import numpy as np

from fastprml._arrays import FLOAT64, Array, as_numbers, describe, is_missing_type, split_mask
from fastprml.information._kernels import FACTORIZING


class Column(NamedTuple):
    """Values of any type or, with ``categories``, indices into those with -1 for a gap."""

    values: Array
    gaps: Array | None = None  # besides those that the values show, such as NaN
    categories: Array | None = None

    def flat(self) -> "Column":
        if self.values.ndim == 1:
            return self
        gaps = None if self.gaps is None else self.gaps.reshape(-1)
        return self._replace(values=self.values.reshape(-1), gaps=gaps)


def as_column(value: Any, name: str) -> Column:
    """``value`` with every label kept apart: none is rounded to a float or turned into text."""
    if type(value) is np.ndarray:
        return Column(value)
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(getattr(value, "dtype", None), pandas.api.extensions.ExtensionDtype):
        return _from_pandas(getattr(value, "array", value))
    if polars and isinstance(value, polars.Series):
        return _from_polars(value, polars)
    if not isinstance(value, list | tuple):
        return Column(*split_mask(value, name))
    if value and isinstance(value[0], str | bytes):
        return Column(np.fromiter(value, object, len(value)))
    values, gaps = split_mask(value, name)
    if values.dtype.kind in "SU" or (values.dtype.kind == "f" and (abs(values) >= 2**53).any()):
        values = np.array(value, object)
    return Column(values, gaps)


def as_samples(value: Any, name: str) -> Column:
    """``value`` as numbers. Gaps stay in a mask, since NaN would round large integers to floats."""
    if type(value) is np.ndarray and value.dtype.kind != "O":
        return Column(as_numbers(value, name))
    values, gaps, categories = as_column(value, name)
    if categories is not None:
        if categories.dtype.kind in "iu" and len(categories):
            return Column(categories[values], _if_any(values < 0))
        return Column(as_numbers(value, name))
    if values.dtype.kind != "O":
        return Column(as_numbers(values, name), gaps)
    floats = as_numbers(values if gaps is None else np.ma.array(values, mask=gaps), name)
    if (abs(floats) >= 2**53).any():
        known = floats == floats
        if (exact := _narrowest(values[known])).dtype.kind in "iu":
            integers = np.zeros(values.shape, exact.dtype)
            integers[known] = exact
            return Column(integers, _if_any(~known))
    return Column(floats)


def _from_pandas(array: Any) -> Column:
    dtype = array.dtype
    if dtype.name == "category":
        return Column(array.codes, None, np.asarray(dtype.categories))
    if hasattr(dtype, "tz"):
        return Column(np.asarray(array.tz_convert(None)))
    if hasattr(dtype, "numpy_dtype") and dtype.kind in "iufb":
        zero = dtype.numpy_dtype.type(0)
        return Column(array.to_numpy(dtype.numpy_dtype, na_value=zero), _if_any(array.isna()))
    if getattr(dtype, "storage", None) == "pyarrow" and dtype.kind in "OU":
        codes, categories = array.factorize()  # without making an object of every string
        return Column(codes, None, np.asarray(categories, object))
    return Column(np.asarray(array))


def _from_polars(series: Any, polars: Any) -> Column:
    dtype = series.dtype
    if dtype in (polars.String, polars.Categorical):
        dtype = polars.Enum(series.unique().drop_nulls().cast(polars.String))
        series = series.cast(dtype)
    if dtype == polars.Enum:
        codes = series.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
        return Column(codes, None, dtype.categories.to_numpy())
    if dtype.is_integer() and str(dtype).endswith("128"):  # NumPy has no such type
        return Column(np.array(series.to_list(), object))
    if series.null_count() and (dtype.is_integer() or dtype == polars.Boolean):
        return Column(series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy())
    return Column(series.to_numpy())


def _if_any(gaps: Array) -> Array | None:
    return gaps if gaps.any() else None


def missing_label(name: str, column: Column, index: int) -> ValueError:
    shown = column.values
    if column.categories is not None or column.gaps is not None:
        shown = np.broadcast_to(np.array(None), shown.shape)
    return ValueError(
        f"{describe(name, shown, index)}, a missing value. "
        'Pass nan_policy="count" to make that a value of its own, or "omit" to leave it out.'
    )


def factorize(column: Column, name: str) -> tuple[Array, Array]:
    """Codes for a 1-D column, with -1 for a gap, and the levels that they index.

    The levels are sorted, except that text is left to `sort_levels`: sorting many strings takes
    longer than counting them, and no measure depends on their order.
    """
    values, gaps, categories = column
    if categories is not None:
        codes, distinct = values, categories
    else:
        if values.dtype.kind in "cV" and values.dtype.name != "bfloat16":
            raise TypeError(f"{name} holds values of type {values.dtype}. Pass one label each.")
        if values.dtype.kind == "T":
            values = values.astype(object)
        if gaps is not None and values.dtype.kind == "O":
            values = np.where(gaps, None, values)  # type: ignore[call-overload]
        codes = np.empty(len(values), np.int32)
        distinct = _number(values, codes, name)
    ranks, levels = _rank(distinct, name)
    if ranks is not None and (categories is None or (ranks != np.arange(len(ranks))).any()):
        codes = codes.astype(np.int32, copy=categories is not None)
        FACTORIZING[FLOAT64].recode(codes, ranks)
    return codes if gaps is None else np.where(gaps, -1, codes), levels


def _number(values: Array, codes: Array, name: str) -> Array:
    """Fill in ``codes``, and return the distinct values that they index."""
    try:
        return np.asarray(values[FACTORIZING[FLOAT64].number(values, codes)])
    except TypeError as error:
        first = next((i for i, value in enumerate(values) if not _is_hashable(value)), None)
        if first is None:
            raise
        raise TypeError(
            f"{name}[{first}] is {values[first]!r}, which cannot be a label ({error}). "
            "Pass integers, strings or categoricals."
        ) from None


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _rank(distinct: Array, name: str) -> tuple[Array | None, Array]:
    """Each value's place among the levels (-1 if it is missing; None if none moves), and those."""
    if not distinct.dtype.isnative:
        distinct = distinct.astype(distinct.dtype.newbyteorder("="))
    if distinct.dtype.kind in "SU":
        return None, distinct
    if distinct.dtype.kind in "iu":  # never missing, and equal only if their bytes are
        return _ranks_of(distinct.argsort(), distinct)
    if distinct.dtype.kind != "O":
        distinct = distinct.astype(np.float32) if distinct.dtype.kind == "V" else distinct
        known = distinct == distinct
    elif (kinds := set(map(type, distinct.tolist()))) == {str}:
        return None, distinct
    elif {kind for kind in kinds if not is_missing_type(kind)} == {str}:
        known = np.array([type(entry) is str for entry in distinct.tolist()])
        return np.where(known, known.cumsum(dtype=np.int64) - 1, -1), distinct[known]
    else:
        known = np.array([not is_missing_type(type(v)) and v == v for v in distinct], bool)
    ranks = np.full(len(known), -1, np.int64)
    distinct = _narrowest(distinct[known]) if distinct.dtype.kind == "O" else distinct[known]
    if distinct.dtype.kind == "O":
        ranks[known], levels = _rank_objects(distinct, name)
    else:  # equal values can differ in their bytes, as 0.0 and -0.0 do
        levels, ranks[known] = np.unique(distinct, return_inverse=True)
    return ranks, levels


def sort_levels(levels: Array) -> tuple[Array | None, Array]:
    """The place that each level moves to, or None if they cannot be out of order; and them."""
    if levels.dtype.kind == "O":
        return _rank_objects(levels, "The table")
    return _ranks_of(levels.argsort(), levels) if levels.dtype.kind in "SU" else (None, levels)


def _rank_objects(distinct: Array, name: str) -> tuple[Array, Array]:
    entries = distinct.tolist()
    try:
        order = np.array(sorted(range(len(entries)), key=entries.__getitem__), np.intp)
    except TypeError:
        examples = list({type(entry): entry for entry in reversed(entries)}.values())
        raise TypeError(
            f"{name} holds labels that have no order among them, such as "
            f"{' and '.join(map(repr, examples[:3]))}. Convert them to one type."
        ) from None
    return _ranks_of(order, distinct)


def _ranks_of(order: Array, distinct: Array) -> tuple[Array, Array]:
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order))
    return ranks, distinct[order]


def _narrowest(objects: Array) -> Array:
    """Numbers and dates in a NumPy type, where that changes none of them."""
    entries = objects.tolist()
    kinds = set(map(type, entries))
    if kinds <= {bool, np.bool_}:
        return objects.astype(bool)
    if all(issubclass(kind, numbers.Real | np.bool_) for kind in kinds):
        entries = [entry.item() if isinstance(entry, np.generic) else entry for entry in entries]
        whole = all(isinstance(entry, int) for entry in entries)
        for dtype in (np.int64, np.uint64) if whole else (np.int64, np.uint64, FLOAT64):
            try:
                converted: Array = np.array(entries, dtype)
            except OverflowError:
                continue
            if converted.tolist() == entries:
                return converted
    if kinds == {datetime.date}:
        return objects.astype("datetime64[D]")
    return objects


def unite_levels(first: Array, second: Array) -> tuple[Array, Array, Array]:
    """The sorted union of two sets of levels, and the place in it of each level of either."""
    if not len(first) or not len(second):
        return first if len(first) else second, np.arange(len(first)), np.arange(len(second))
    kinds = {first.dtype.kind, second.dtype.kind}
    if len(kinds) > 1 and kinds & {"m", "M"}:
        raise TypeError(
            f"The pair of tables holds labels of types {first.dtype} and {second.dtype}. "
            "Convert them to one type."
        )
    if first.dtype == second.dtype and len(first) == len(second) and (first == second).all():
        return first, np.arange(len(first)), np.arange(len(first))
    if len(kinds) == 1 and kinds != {"O"}:
        levels, places = np.unique(np.concatenate([first, second]), return_inverse=True)
    else:  # NumPy's common type would round large integers, or turn numbers into text
        both = np.concatenate([first.astype(object), second.astype(object)])
        places, levels = factorize(Column(both), "The pair of tables")
        ranks, levels = sort_levels(levels)
        places = places if ranks is None else ranks[places]
    return levels, places[: len(first)], places[len(first) :]
