"""Columns as coordinates, between which nearest neighbours are found."""

import contextlib
import math
from dataclasses import dataclass, replace

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._input.containers import Column, if_any
from fastprml._input.labels import factorize
from fastprml._input.numbers import exact_numbers
from fastprml._input.times import ticks_in_a_week, times_of
from fastprml._lazy import lazy
from fastprml.information._binning import sort_samples
from fastprml.information._column_rule import FEW_VALUES
from fastprml.information._encoding import are_whole, as_quantities, on_rows, refuse_infinity

FAR = 2.0**18  # gaps and atoms, from other numbers: no row is that many deviations from another
APART = 2.0**40  # labels, across which no neighbour is sought
_ATOM_RATIO = 8
_SQUEEZED = 8  # divided by the rows: a range, in deviations, that is about one neighbour wide
_SQUEEZED_AMONG_MANY = 0.1  # the same for three or more coordinates, where boxes are far wider


@dataclass(frozen=True)
class Coordinate:
    """Numbers in units of their standard deviation, or labels that lie `APART`."""

    values: Array  # with the gaps at one place, below the rest
    gaps: Array | None
    is_labels: bool
    log_unit: float = 0.0
    most_classes: int = 0  # of whole numbers: up to so many different ones are taken for classes

    @lazy
    def ordered(self) -> Array:
        return sort_samples(self.values, None)[0]

    @lazy
    def distinct(self) -> int:
        return int(np.count_nonzero(self.ordered[1:] != self.ordered[:-1])) + 1

    @lazy
    def digammas(self) -> Array:
        """ψ of each count of its rows. That of 0 is never used, and has a finite stand-in."""
        table = np.full(len(self.values) + 1, -np.euler_gamma)
        table[2:] += np.reciprocal(np.arange(1.0, len(self.values))).cumsum()
        return table

    def codes(self) -> Array:
        """Of labels: from 1 on, and 0 for a gap."""
        return (self.values / APART).astype(np.intp) + 1

    @lazy
    def sizes(self) -> Array:
        """The rows of each of the `codes`."""
        return np.bincount(self.codes())

    def has_classes(self) -> bool:
        return self.is_labels or self.distinct - (self.gaps is not None) <= self.most_classes

    @lazy
    def as_labels(self) -> "Coordinate":
        return _from_labels(Column(self.values, self.gaps), "")

    def spread_out(self, dimensions: int) -> "Coordinate":
        """With its atoms apart, and by rank if it is squeezed. Neither changes its information."""
        return (self._spread(_SQUEEZED_AMONG_MANY) if dimensions > 2 else self._in_pairs) or self

    @lazy
    def _in_pairs(self) -> "Coordinate | None":
        return self._spread(min(_SQUEEZED / len(self.values), 0.01))

    def _spread(self, box: float) -> "Coordinate | None":
        return None if self.is_labels else self._atoms_apart(box) or self._by_rank(box)

    @property
    def _levels(self) -> Array:
        ties = self.distinct < len(self.values)
        return self.ordered[np.diff(self.ordered, prepend=-np.inf) > 0] if ties else self.ordered

    @lazy
    def narrowest_quarter(self) -> float:
        """The least range that holds a quarter of its different values; 1 if they are few."""
        known = self._levels[self.gaps is not None :]
        if len(known) < 3 or len(self.values) / 4 < len(known) < 16:
            return 1.0
        quarter = max(len(known) // 4, 1)
        return float((known[quarter:] - known[:-quarter]).min())

    def _by_rank(self, box: float) -> "Coordinate | None":
        """Where far values set the scale, so that a quarter of the others fit in one box."""
        if self.narrowest_quarter > box:
            return None
        ranks = _from_numbers(self._levels.searchsorted(self.values), self.gaps)
        return replace(ranks, most_classes=self.most_classes)

    def _atoms_apart(self, box: float) -> "Coordinate | None":
        """With each value that is far commoner than those beside it moved away from the rest.

        That keeps a heap of zeros out of its neighbours' boxes.
        """
        rows = len(self.values)
        least = max(math.isqrt(rows), _ATOM_RATIO)
        if self.distinct > rows + 1 - least:
            return None
        starts = np.flatnonzero(np.diff(self.ordered, prepend=-FAR))  # after the gaps
        counts = np.pad(np.diff(starts, append=rows), 1)
        beside = np.maximum(counts[:-2], counts[2:])
        atoms = self.ordered[starts[counts[1:-1] >= np.maximum(_ATOM_RATIO * beside, least)]]
        if not len(atoms):
            return None
        places = atoms.searchsorted(self.values)
        is_atom = atoms.take(places, mode="clip") == self.values
        rest = _from_numbers(self.values, is_atom if self.gaps is None else is_atom | self.gaps)
        rest = rest._by_rank(box) or rest
        return replace(self, values=np.where(is_atom, (places + 1) * FAR, rest.values))

    def at(self, rows: Array) -> "Coordinate":
        gaps = None if self.gaps is None else if_any(self.gaps[rows])
        if self.is_labels:
            return Coordinate(self.values[rows], gaps, True)
        return replace(_from_numbers(self.values[rows], gaps), most_classes=self.most_classes)


def evenly_scaled(space: list[Coordinate]) -> list[Coordinate]:
    """The others shrunk to the scale of a squeezed coordinate's near values, as boxes are cubes."""
    widths = [c.narrowest_quarter for c in space]
    widths = [width if width < _SQUEEZED_AMONG_MANY else 1.0 for width in widths]
    factors = [min(widths) / width for width in widths]
    return [
        c if k == 1 else replace(c, values=c.values * k, log_unit=c.log_unit - math.log(k))
        for c, k in zip(space, factors, strict=True)
    ]


def as_coordinate(
    column: Column, name: str, is_labels: bool = False, present: Array | None = None
) -> Coordinate:
    """Of the rows that are ``present``."""
    kept = column if present is None else on_rows(column, present)
    if is_labels or (numeric := as_quantities(kept, name)) is None:
        return _from_labels(kept, name)
    if (times := times_of(kept, name)) is not None:
        found = _from_numbers(numeric[0], if_any(np.isnat(times)))
        return replace(found, log_unit=found.log_unit + math.log(7 / ticks_in_a_week(times.dtype)))
    values, gaps = numeric
    if kept.values.dtype.kind == "O":  # of which only the order may have been kept
        with contextlib.suppress(TypeError):  # times of day go by that order
            values, gaps, _ = exact_numbers(kept, name)
    values = values.astype(FLOAT64) if values.dtype.kind == "V" else values
    if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        refuse_infinity(column, name, present)
        gaps = ~finite if gaps is None else gaps | ~finite
    gaps = None if gaps is None else if_any(gaps)
    whole = are_whole(values if gaps is None else values[~gaps])
    most_classes = min(FEW_VALUES, math.isqrt(len(values))) * whole
    return replace(_from_numbers(values, gaps), most_classes=most_classes)


def _from_labels(column: Column, name: str) -> Coordinate:
    codes = factorize(column, name)[0]
    return Coordinate(codes * APART, if_any(codes < 0), True)


def _from_numbers(values: Array, gaps: Array | None) -> Coordinate:
    """``values`` are finite, but for the gaps."""
    known = values if gaps is None else values[~gaps]
    if len(known) and known.dtype.kind in "iu":  # large ones keep their last digits
        known = np.subtract(known, known.min(), dtype=np.uint64, casting="unsafe")
    known = known.astype(np.promote_types(known.dtype, FLOAT64), copy=False)
    exponent = int(np.frexp(max(-known.min(initial=0), known.max(initial=0)))[1])
    with np.errstate(under="ignore"):  # squares must stay in range
        known = np.ldexp(known, -exponent).astype(FLOAT64, copy=False)
        mean, deviation = (known.mean(), float(known.std()) or 1.0) if len(known) else (0, 1.0)
        if abs(mean) > 4 * deviation:  # otherwise subtracting would only round the small ones
            known -= known[0]
        known /= deviation
    if gaps is not None:
        values = np.full(len(gaps), -FAR)
        values[~gaps] = known
    log_unit = math.log(deviation) + exponent * math.log(2)
    return Coordinate(known if gaps is None else values, gaps, False, log_unit)
