"""The x axis: plain numbers, or integer ticks that are centred before they are rounded."""

from typing import Any, NamedTuple

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._input.containers import Column, with_clock
from fastprml._input.integers import EXACT_INTEGERS, any_large, are_wide, difference
from fastprml._input.labels import as_labels
from fastprml._input.numbers import exact_numbers, floats_of, refuse_crowded
from fastprml._input.times import (
    DURATIONS,
    NUMBERS,
    check_clock,
    clock_of,
    public_times,
    ticks_in_a_week,
    times_of,
)

# Larger integers with gaps among them are held as timedeltas without a unit, with NaT for a gap.
_GAPPED_INTEGERS = np.dtype("m8", metadata={"integers": True})
_BLOCK = 2**14  # ticks that are placed at a time, which keeps the temporaries small


class Abscissa(NamedTuple):
    """The kernels see ``ticks - origin``, and the caller's x is ``ticks * 7 / week``."""

    clock: str = NUMBERS
    origin: int = 0  # float64 holds it exactly
    week: float = 7

    @property
    def unit(self) -> float:
        return self.week / 7

    def check_clock(self, clock: str) -> None:
        check_clock("x", clock, "the fit is over", self.clock)

    def place(self, x: Array) -> Array:
        """``x``, from `read_x`, as the kernels of this fit see it."""
        if x.dtype.kind not in "Mm" and self.clock == NUMBERS and not self.origin:
            return x
        if not x.size:
            return np.empty(x.shape)
        week = ticks_in_a_week(x.dtype)
        self.check_clock(clock_of(x.dtype))
        if x.dtype.kind not in "iuMm":
            return np.asarray(np.subtract(x, float(self.origin), dtype=FLOAT64))
        # The tick of x nearest this origin, so that no value of x affects the place of another.
        ticks = ticks_of(x)
        limits = np.iinfo(ticks.dtype)
        origin = self.origin if week == self.week else round(self.origin * week / self.week)
        other = Abscissa(self.clock, min(max(origin, limits.min), limits.max), week)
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


def read_x(value: object, name: str = "x") -> Array:
    """``value`` as an array of numbers, datetimes or timedeltas."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return value
    if isinstance(value, np.ndarray) and value.dtype.metadata == _GAPPED_INTEGERS.metadata:
        return value
    held = as_labels(value, name)
    if (times := times_of(held, name)) is not None:
        return times
    values, gaps, _ = column = exact_numbers(held, name)
    if gaps is not None and are_wide(values) and any_large(known := values[~gaps]):
        if int(known.max()) < 2**63:
            return np.where(gaps, np.iinfo(np.int64).min, values.astype(np.int64)).view(
                _GAPPED_INTEGERS
            )
        held = Column(known.astype(object))
    x = floats_of(column, name)
    if held.values.dtype.kind == "O" and not are_wide(x) and (abs(x) >= 2**63).any():
        integers = [entry for entry in held.values.flat if isinstance(entry, int)]
        if any(float(entry) != entry for entry in integers):
            refuse_crowded(
                np.array([entry - integers[0] for entry in integers], FLOAT64), integers[0], name
            )
    return x


def ticks_of(x: Array) -> Array:
    """Integers or times as native integers of 64 bits."""
    native = x.astype(x.dtype.newbyteorder("="), copy=False)
    if x.dtype.kind in "Mm":
        return native.view(np.int64)
    return native if x.dtype.itemsize == 8 else native.astype(np.int64)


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
    clock, week = clock_of(x.dtype), ticks_in_a_week(x.dtype)
    if abs(origin) <= EXACT_INTEGERS:
        return Abscissa(clock, 0 if clock == NUMBERS else origin, week)
    spare = 10 if origin < 2**63 else 11
    return Abscissa(clock, origin >> spare << spare, week)


def x_at(places: Array, abscissa: Abscissa) -> Array:
    """The caller's x at the kernels' places. Times are in microseconds, or a finer unit of x."""
    if abscissa.clock == NUMBERS:
        return places + float(abscissa.origin)
    unit = "ns" if abscissa.week > ticks_in_a_week(np.dtype("m8[us]")) else "us"
    dtype = np.dtype(f"{'m' if abscissa.clock == DURATIONS else 'M'}8[{unit}]")
    ratio = ticks_in_a_week(dtype) / abscissa.week
    origin = abscissa.origin * int(ratio) if ratio >= 1 else round(abscissa.origin * ratio)
    held = np.abs(places * ratio) + abs(float(origin)) < 2.0**63
    ticks = np.where(held, places * ratio, 0).round().astype(np.int64) + origin
    times = np.where(held, ticks, np.iinfo(np.int64).min).view(dtype)
    if abscissa.clock.endswith("calendar"):
        return public_times(with_clock(times, calendar=abscissa.clock.split()[-2]))
    return times
