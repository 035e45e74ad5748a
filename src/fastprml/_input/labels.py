"""Labels of any type, as codes and sorted levels."""

import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._input.containers import Column, clock_parts, is_missing_type, read, with_clock
from fastprml._input.refusal import refuse
from fastprml._input.times import NUMBERS, TIME_TYPES, clock_of, from_objects, in_unit
from fastprml._run.builds import Builds

if TYPE_CHECKING:
    from fastprml._native.information import factorizing

FACTORIZING: "Builds[factorizing.Kernels]" = Builds("factorizing")


def as_labels(value: Any, name: str) -> Column:
    """``value`` with every label kept apart: none is rounded to a float or turned into text."""
    if isinstance(value, Column):
        return value
    if not isinstance(value, list | tuple):
        return read(value, name)
    if value and isinstance(value[0], str | bytes):
        return Column(np.fromiter(value, object, len(value)))
    values = read(value, name).values
    if values.dtype.kind in "SU" or (values.dtype.kind == "f" and (abs(values) >= 2**53).any()):
        values = np.array(value, object)
    return Column(values)


def refuse_gaps(column: Column, name: str, gaps: Array, weights: Array | None = None) -> None:
    advice = 'Pass nan_policy="count" to make NaN or any gap a value, or "omit" to leave it out.'
    if gaps.any():
        refuse(column.as_array(), name, gaps, f", a missing value. {advice}", weights)


def refuse_present_gaps(column: Column, name: str, gaps: Array, present: Array | None) -> None:
    """As `refuse_gaps`, where ``gaps`` has only the rows that are ``present``."""
    everywhere = np.zeros(len(column.values), bool)
    everywhere[... if present is None else present] = gaps
    refuse_gaps(column, name, everywhere)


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
        known = _are_known(distinct)
    ranks = np.full(len(known), -1, np.int64)
    distinct = narrowest(distinct[known], name) if distinct.dtype.kind == "O" else distinct[known]
    if distinct.dtype.kind == "O":
        ranks[known], levels = _rank_objects(distinct, name)
    else:  # equal values can differ in their bytes, as 0.0 and -0.0 do
        levels, ranks[known] = np.unique(distinct, return_inverse=True)
        levels = levels.view(distinct.dtype)  # with the clock of times
    return ranks, levels


def _are_known(objects: Array) -> Array:
    return np.array([not is_missing_type(type(v)) and v == v for v in objects], bool)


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


def narrowest(objects: Array, name: str) -> Array:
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
    if all(issubclass(kind, TIME_TYPES) for kind in kinds):
        return from_objects(objects, name)
    return objects


def _joined(first: Array, second: Array, name: str) -> Array:
    """Two arrays of labels as one. NumPy would round large integers, or make text of numbers."""
    first, second = (narrowest(a, name) if _may_be_times(a) else a for a in (first, second))
    if not (len(first) and len(second)):
        return first if len(first) else second
    clocks = [clock_of(labels.dtype).replace(NUMBERS, "no times") for labels in (first, second)]
    if clocks[0] != clocks[1]:
        raise TypeError(f"The labels of {name} hold {' and '.join(clocks)}. Convert one of them.")
    if first.dtype.kind in "mM":
        finer = with_clock(np.concatenate([first[:0], second[:0]]), **clock_parts(first.dtype))
        both = [in_unit(labels, finer.dtype, "label") for labels in (first, second)]
        return np.concatenate(both).view(finer.dtype)
    alike = first.dtype.kind == second.dtype.kind
    return np.concatenate(
        [first, second] if alike else [first.astype(object), second.astype(object)]
    )


def _may_be_times(labels: Array) -> bool:
    return labels.dtype.kind == "O" and len(labels) > 0 and isinstance(labels[0], TIME_TYPES)


def sorted_codes(column: Column, name: str) -> tuple[Array, Array]:
    """As `factorize`, with text sorted too."""
    codes, levels = factorize(column, name)
    ranks, levels = sort_levels(levels)
    return codes if ranks is None else np.append(ranks, -1)[codes], levels


def number_together(
    first: Array, second: Array, name: str, in_order: bool = False
) -> tuple[int, Array, Array]:
    """How many different labels two arrays have, and a code for each. Gaps are one label."""
    both = _joined(first, second, name)
    if both.dtype.kind == "O" and not in_order:  # they need have no order
        codes = np.empty(len(both), np.int32)
        codes = np.where(np.append(_are_known(_number(both, codes, name)), False)[codes], codes, -1)
    else:
        codes = sorted_codes(Column(both), name)[0]
    used = np.bincount(codes + 1) > 0
    codes = (used.cumsum() - 1)[codes + 1]
    return int(used.sum()), codes[: len(first)], codes[len(first) :]


def unite_levels(first: Array, second: Array) -> tuple[Array, Array, Array]:
    """The sorted union of two sets of levels, and the place in it of each level of either."""
    both = _joined(first, second, "the two tables")
    if len(first) == len(second) and (both[: len(first)] == both[len(first) :]).all():
        return first, np.arange(len(first)), np.arange(len(first))
    places, levels = sorted_codes(Column(both), "The pair of tables")
    return levels, places[: len(first)], places[len(first) :]
