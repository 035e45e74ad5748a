"""Datetimes and durations of every library, as NumPy's. They count in days."""

import datetime
from typing import Any

import numpy as np

from fastprml._arrays import Array, DType
from fastprml._input.containers import Column, clock_parts, is_missing_type, with_clock
from fastprml._input.refusal import describe, refuse

NUMBERS, DURATIONS = "numbers", "timedeltas"

_TICKS_IN_A_WEEK = {"W": 1, "D": 7, "h": 7 * 24, "m": 7 * 24 * 60} | {
    unit: 7 * 86400 * 1000**i for i, unit in enumerate(["s", "ms", "us", "ns", "ps", "fs", "as"])
}
DURATION_TYPES = datetime.timedelta, np.timedelta64
TIME_TYPES = datetime.date, np.datetime64, *DURATION_TYPES


def clock_of(dtype: DType) -> str:
    """What an array holds, in words. Only values of one clock can be compared."""
    if dtype.kind not in "Mm" or np.datetime_data(dtype)[0] == "generic":
        return NUMBERS
    clock = clock_parts(dtype)
    if "calendar" in clock:
        return f"dates of the {clock['calendar']} calendar"
    return DURATIONS if dtype.kind == "m" else f"{'zoned' if clock else 'naive'} datetimes"


def check_clock(name: str, own: str, other: str, wanted: str) -> None:
    """``other`` says what has the ``wanted`` clock, as in "the fit is over"."""
    if own != wanted:
        raise TypeError(f"{name} holds {own}, but {other} {wanted}. Pass {wanted}.")


def ticks_in_a_week(dtype: DType) -> float:
    if clock_of(dtype) == NUMBERS:
        return 7
    unit, count = np.datetime_data(dtype)
    return _TICKS_IN_A_WEEK[unit] / count


def times_of(column: Column, name: str) -> Array | None:
    """The times that a column holds, with NaT for a gap, or None if it holds something else."""
    held = column.values if column.categories is None else column.categories
    if held.dtype.kind == "O" and any(map(_is_time, held.flat[:: held.size // 999 + 1])):
        return from_objects(column.as_array(), name)
    if held.dtype.kind not in "Mm":
        return None
    times = column.as_array()
    if np.datetime_data(times.dtype)[0] in _TICKS_IN_A_WEEK:
        return times
    if times.dtype.kind == "m":
        raise TypeError(f"{name} has type {times.dtype}, which is no number of days. Convert it.")
    return times.astype("M8[D]")


def _is_time(entry: object) -> bool:
    return isinstance(entry, TIME_TYPES) or hasattr(entry, "calendar") or _is_period(entry)


def _is_period(entry: object) -> bool:
    return type(entry).__name__ == "Period"


def from_objects(array: Array, name: str) -> Array:
    times: dict[int, Any] = {}
    clock: dict[str, str] = {}
    example = kind = None
    for index, entry in enumerate(array.flat):
        if is_missing_type(type(entry)) or (isinstance(entry, float) and entry != entry):
            continue
        time, own = _from_object(entry) if _is_time(entry) else (None, {})
        own_kind = type(time), list(own), own.get("calendar")
        if kind is None and time is not None:
            example, kind, clock = entry, own_kind, own
        if own_kind != kind:
            beside = f"times such as {example}" if kind else "times"
            raise TypeError(f"{describe(name, array, index)}, among {beside}. Make them one kind.")
        times[index] = time
    known = np.array(list(times.values()) or [np.datetime64(0, "D")])
    result = np.full(array.shape, "NaT", known.dtype)
    result.flat[list(times)] = known
    return with_clock(result, **clock)


def _from_object(entry: Any) -> tuple[Any, dict[str, str]]:
    if hasattr(entry, "calendar"):  # cftime's, counted from 1970 in their own calendar
        epoch = entry.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
        usual = entry.calendar in ("standard", "gregorian", "proleptic_gregorian")
        ticks = np.datetime64((entry - epoch) // datetime.timedelta(microseconds=1), "us")
        return ticks, {} if usual else {"calendar": entry.calendar}
    entry = entry.start_time if _is_period(entry) else entry
    clock = {"zone": str(entry.tzinfo)} if getattr(entry, "tzinfo", None) else {}
    if hasattr(entry, "to_numpy"):  # pandas' own keep their nanoseconds this way
        return entry.to_numpy(), clock
    if isinstance(entry, DURATION_TYPES):
        return np.timedelta64(entry), clock
    return np.datetime64(
        entry.astimezone(datetime.UTC).replace(tzinfo=None) if clock else entry
    ), clock


def in_unit(times: Array, dtype: DType, name: str) -> Array:
    """``times`` in another unit, rounded down, with the clock of ``dtype``."""
    if times.dtype.str != dtype.str and np.can_cast(times.dtype, dtype, "safe"):  # to a finer one
        farthest = np.array(np.iinfo(np.int64).max).view(dtype.str).astype(times.dtype.str)
        beyond = abs(times.astype(np.int64)) > farthest.astype(np.int64)  # which NaT is not
        if beyond.any():
            advice = f", beyond the range of {dtype.name}. Give all the times a coarser unit."
            refuse(times, name, beyond, advice)
    return times.astype(dtype.str, copy=False).view(dtype)


def public_times(array: Array) -> Array:
    """``array`` as users get it: zoned times as plain ones in UTC, a calendar's as ``cftime``'s."""
    clock = clock_parts(array.dtype)
    if "calendar" not in clock:
        return array.view(array.dtype.str) if clock else array
    import cftime

    ticks = np.ma.masked_where(np.isnat(array), array.astype("M8[us]").view(np.int64))
    dates = cftime.num2date(ticks, "microseconds since 1970-01-01", clock["calendar"])
    return np.where(ticks.mask, np.array(None), dates)
