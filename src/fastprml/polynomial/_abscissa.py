"""The x axis: plain numbers, or integer ticks that are centred before they are rounded."""

import datetime
import numbers
from typing import Any, NamedTuple

import numpy as np

from fastprml._arrays import FLOAT64, Array, as_numbers, describe, is_missing_type, split_mask
from fastprml._integers import EXACT_INTEGERS, difference

# Larger integers with gaps among them are held as timedeltas without a unit, with NaT for a gap.
_GAPPED_INTEGERS = np.dtype("m8", metadata={"integers": True})
_BLOCK = 2**14  # ticks that are placed at a time, which keeps the temporaries small
_KIND_NAMES = {"": "numbers", "M": "datetimes", "m": "timedeltas"}
_TICKS_IN_A_WEEK = {"W": 1, "D": 7, "h": 7 * 24, "m": 7 * 24 * 60} | {
    unit: 7 * 86400 * 1000**i for i, unit in enumerate(["s", "ms", "us", "ns", "ps", "fs", "as"])
}
_TIME_TYPES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)


class Abscissa(NamedTuple):
    """The kernels see ``ticks - origin``, and the caller's x is ``ticks * 7 / week``."""

    kind: str = ""  # "M" for datetimes, "m" for timedeltas
    origin: int = 0  # float64 holds it exactly
    week: float = 7

    @property
    def unit(self) -> float:
        return self.week / 7

    def check_kind(self, kind: str) -> None:
        if kind != self.kind:
            raise TypeError(
                f"x holds {_KIND_NAMES[kind]}, but the fit is over {_KIND_NAMES[self.kind]}. "
                f"Pass {_KIND_NAMES[self.kind]}."
            )

    def place(self, x: Array) -> Array:
        """``x``, from `read_x`, as the kernels of this fit see it."""
        if x.dtype.kind not in "Mm" and not self.kind and not self.origin:
            return x
        if not x.size:
            return np.empty(x.shape)
        kind, week = _scale_of(x)
        self.check_kind(kind)
        if x.dtype.kind not in "iuMm":
            return np.asarray(np.subtract(x, float(self.origin), dtype=FLOAT64))
        # The tick of x nearest this origin, so that no value of x affects the place of another.
        ticks = ticks_of(x)
        limits = np.iinfo(ticks.dtype)
        origin = self.origin if week == self.week else round(self.origin * week / self.week)
        other = Abscissa(kind, min(max(origin, limits.min), limits.max), week)
        start, places = np.array(other.origin, ticks.dtype), np.empty(x.shape)
        flags: Any = ["external_loop", "buffered"]
        with np.nditer(
            [ticks, places], flags, [["readonly"], ["writeonly"]], buffersize=_BLOCK
        ) as blocks:
            for block, out in blocks:
                out[...] = difference(block, start)
                if x.dtype.kind in "Mm":
                    out[block == limits.min] = np.nan
                out[...] = self.adopt(out, other)
        return places

    def for_kernels(self, x: Array) -> Array:
        """The x that is being fitted. The kernels centre signed ticks as they read them."""
        return self.place(x) if self.origin and x.dtype.kind == "u" else x

    def adopt(self, offsets: Array, other: "Abscissa") -> Array:
        """Places on another axis of the same kind, as places on this one."""
        if other == self:
            return offsets
        from fractions import Fraction

        ratio = Fraction(self.week) / Fraction(other.week)
        shift = float(other.origin * ratio - self.origin)
        return np.asarray(offsets * float(ratio.numerator) / float(ratio.denominator) + shift)


PLAIN = Abscissa()


def read_x(value: object) -> Array:
    """``value`` as an array of numbers, datetimes or timedeltas."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return value
    if isinstance(value, np.ndarray) and value.dtype.metadata == _GAPPED_INTEGERS.metadata:
        return value
    dtype: Any = getattr(value, "dtype", None)
    if getattr(dtype, "tz", None) is not None:  # pandas would hand over an object for each row
        value = np.asarray(value, f"M8[{dtype.unit}]")
    array, mask = split_mask(value, "x")
    if array.dtype.kind == "O" and any(isinstance(entry, _TIME_TYPES) for entry in array.flat):
        array = _from_objects(array)
    if array.dtype.kind not in "Mm":
        x = as_numbers(array if mask is None else np.ma.array(array, mask=mask), "x")
        if x.dtype is FLOAT64 and getattr(dtype, "kind", "") != "f":
            return _unrounded(x, value, array)
        return x
    if np.datetime_data(array.dtype)[0] not in _TICKS_IN_A_WEEK:
        if array.dtype.kind == "m":
            raise TypeError(f"x has type {array.dtype}, which is no number of days. Convert it.")
        array = array.astype("M8[D]")
    return array if mask is None else np.where(mask, np.array("NaT", array.dtype), array)


def _unrounded(x: Array, value: Any, array: Array) -> Array:
    """``x``, or the integers that it was rounded from because of a gap or of their container."""
    if str(getattr(value, "dtype", "")) == "Float64" or not (
        np.fmax.reduce(np.abs(x), axis=None, initial=0) >= EXACT_INTEGERS
    ):
        return x
    gaps = np.isnan(x)
    if array.dtype.kind == "f" and hasattr(value, "fill_null"):  # Polars and Arrow
        array = np.asarray(value.fill_null(0))
    elif array.dtype.kind == "f" and hasattr(value, "fillna"):
        array = np.asarray(value.fillna(0))
    elif array.dtype.kind == "f" and isinstance(value, list | tuple):
        array = np.array(value, object)
    held = array[~gaps]
    if held.dtype.kind == "f" or (
        held.dtype.kind == "O" and not all(isinstance(entry, numbers.Integral) for entry in held)
    ):
        return x
    low, high = int(held.min()), int(held.max())
    if low > -(2**63) and high < 2**63:
        ticks = np.full(x.shape, np.iinfo(np.int64).min)
        ticks[~gaps] = held
        return ticks.view(_GAPPED_INTEGERS) if gaps.any() else ticks
    if low >= 0 and high < 2**64 and not gaps.any():
        return array.astype(np.uint64)
    rounded = x[~gaps].astype(object) != held.astype(object)
    if rounded.any() and high - low < max(high, -low) >> 15:
        at = describe("x", array, int(np.flatnonzero(~gaps)[rounded.argmax()]))
        raise ValueError(f"{at}, which neither int64 nor float64 holds. Subtract a start from x.")
    return x


def _from_objects(array: Array) -> Array:
    example = next(e for e in array.flat if not _is_gap(e) or isinstance(e, _TIME_TYPES))
    spans = any(isinstance(entry, datetime.timedelta | np.timedelta64) for entry in array.flat)
    kind, accepted = (
        (np.timedelta64, _TIME_TYPES[1::2]) if spans else (np.datetime64, _TIME_TYPES[::2])
    )
    times = {}
    for index, entry in enumerate(array.flat):
        if _is_gap(entry):
            continue
        if not isinstance(entry, accepted):
            raise TypeError(
                f"{describe('x', array, index)}, among times such as {example}. Convert it."
            )
        elif hasattr(entry, "to_numpy"):  # pandas' own keep their nanoseconds this way
            entry = entry.to_numpy()
        elif isinstance(entry, datetime.datetime) and entry.tzinfo:
            entry = entry.astimezone(datetime.UTC).replace(tzinfo=None)
        times[index] = kind(entry)
    known = np.array(list(times.values()) or [kind(0, "D")])
    result = np.full(array.shape, "NaT", known.dtype)
    result.flat[list(times)] = known
    return result


def _is_gap(entry: object) -> bool:
    return is_missing_type(type(entry)) or (isinstance(entry, float) and entry != entry)


def ticks_of(x: Array) -> Array:
    """Integers or times as native integers of 64 bits."""
    native = x.astype(x.dtype.newbyteorder("="), copy=False)
    if x.dtype.kind in "Mm":
        return native.view(np.int64)
    return native if x.dtype.itemsize == 8 else native.astype(np.int64)


def _scale_of(x: Array) -> tuple[str, float]:
    """The kind of an axis, and its ticks in a week."""
    if x.dtype.kind not in "Mm":
        return "", 7
    unit, count = np.datetime_data(x.dtype)
    return ("", 7) if unit == "generic" else (x.dtype.kind, _TICKS_IN_A_WEEK[unit] / count)


def abscissa_of(x: Array, every_row: bool = False) -> Abscissa:
    """The axis for an array from `read_x`. Its origin lies among the data, where one is needed."""
    if x.dtype.kind not in "iuMm" or x.dtype.itemsize < 8:
        return PLAIN
    if x.dtype.kind in "iu" and not (
        x.size and (every_row or abs(x.item(x.size // 2)) > EXACT_INTEGERS)
    ):
        return PLAIN
    sample = x.ravel() if every_row else x.flat[:: x.size // 15 + 1]
    if x.dtype.kind in "Mm":
        sample = x.ravel() if np.isnat(sample).all() else sample
        sample = sample[~np.isnat(sample)]
    half = len(sample) // 2
    origin = int(np.partition(ticks_of(sample), half)[half]) if len(sample) else 0
    kind, week = _scale_of(x)
    if abs(origin) <= EXACT_INTEGERS:
        return Abscissa(kind, origin if kind else 0, week)
    spare = 10 if origin < 2**63 else 11
    return Abscissa(kind, origin >> spare << spare, week)
