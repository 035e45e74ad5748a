"""Turning raw columns into small integer codes, by the rule in `_column_rule`."""

import datetime
import numbers
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastprml._arrays import FLOAT32, FLOAT64, Array, dense
from fastprml._input.containers import Column
from fastprml._input.labels import factorize, refuse_present_gaps
from fastprml._input.numbers import as_numbers
from fastprml._input.options import CountingNanPolicy
from fastprml._input.refusal import refuse
from fastprml._input.tables import Frame, gather
from fastprml._input.times import times_of
from fastprml._run.helpers import map_blocks
from fastprml._run.memory import empty
from fastprml.information import _column_rule as rule
from fastprml.information._binning import before_nan, sort_samples
from fastprml.information._chance import Order
from fastprml.information._kernels import PAIRS, QUANTILES, readable_type

BYTE_LEVELS = 255  # and one code for a gap

_FIRST = np.zeros(1, np.intp)
_QUANTITIES = numbers.Number, datetime.time


class Variable(NamedTuple):
    """The codes of one column: its levels from 0 on, and the next number for a gap."""

    codes: Array
    levels: int
    has_gaps: bool
    order: Order = Order()

    def with_gap_level(self) -> "Variable":
        return self._replace(levels=self.levels + self.has_gaps, has_gaps=False)


class Variables(NamedTuple):
    """Several columns, a row of byte codes for each. Those with more levels are in ``wide``."""

    codes: Array
    levels: Array
    symbols: Array  # the levels, and 1 more where there are gaps
    orders: Array  # an `Order` in each row
    wide: dict[int, Variable]

    def variable(self, j: int) -> Variable:
        levels = int(self.levels[j])
        gaps, order = bool(self.symbols[j] > levels), Order(*self.orders[j].tolist())
        return self.wide.get(j) or Variable(self.codes[j], levels, gaps, order)


@dataclass(frozen=True)
class Encoder:
    """The options of one call."""

    bins: int | None
    nan_policy: CountingNanPolicy
    adaptive: bool  # whether numbers get fine levels in order, for the kernel to merge
    present: Array | None  # the rows that have any weight, if some have none
    weights: Array | None  # of those rows
    rows: int  # that are present

    def columns(self, frame: Frame, chosen: Array, named: set[int]) -> Variables:
        """The ``chosen`` columns, of which those in ``named`` are labels."""
        matrix = frame.numbers()
        are_named = np.isin(chosen, list(named)) if named else np.zeros(len(chosen), bool)
        if matrix is None:
            encoded, done = _empty(len(chosen), self.rows), np.zeros(len(chosen), bool)
            for places, block in frame.number_blocks(chosen):
                part, done[places] = self._numbers(block, np.arange(len(places)), are_named[places])
                for whole, own in zip(encoded[:4], part[:4], strict=True):
                    whole[places] = own
        else:
            encoded, done = self._numbers(matrix, chosen, are_named)
        left = np.flatnonzero(~done).tolist()

        def encode(first: int, last: int) -> None:
            for j in left[first:last]:
                own = int(chosen[j])
                variable = self.column(frame.column(own), frame.name(own), own in named)
                encoded.orders[j] = variable.order
                if variable.levels > BYTE_LEVELS:
                    encoded.wide[j] = variable
                    encoded.codes[j], encoded.levels[j], encoded.symbols[j] = 0, 1, 1
                else:
                    encoded.codes[j], encoded.levels[j] = variable.codes, variable.levels
                    encoded.symbols[j] = variable.levels + variable.has_gaps

        # With few rows Python is most of the work, and threads would only take turns.
        map_blocks(encode, len(left), 1 if self.rows >= 2**14 else max(len(left), 1))
        encoded.orders[are_named] = 0
        if self.nan_policy == "count":
            encoded.levels[:] = encoded.symbols
        return encoded

    def _numbers(self, matrix: Array, chosen: Array, are_named: Array) -> tuple[Variables, Array]:
        """Columns of one array. Says which of them need nothing more."""
        encoded, done = self.subtract(matrix, chosen)
        if not done.all() and self.few() <= BYTE_LEVELS:
            places = np.flatnonzero(~(done | are_named))
            done[places] = self._cut_together(matrix, chosen[places].tolist(), places, encoded)
        return encoded, done

    def few(self) -> int:
        return rule.most_labels(self.bins)

    def quantile_bins(self) -> int:
        return self.bins or (rule.finest_bins if self.adaptive else rule.default_bins)(self.rows)

    def quantile_weights(self) -> Array | None:
        """Chance goes by the number of rows in a bin, so bins that adapt ignore the weights."""
        return None if self.adaptive else self.weights

    def _cut_together(
        self, matrix: Array, chosen: list[int], places: Array, encoded: Variables
    ) -> Array:
        """Encode those columns in groups, at ``places``. Says which have nothing to refuse."""
        if not chosen:
            return np.zeros(0, bool)
        step = max(2**16 // self.rows, 1)
        found = np.empty((len(chosen), 4), np.int64)

        def encode(first: int, last: int) -> None:
            gathered = gather(matrix, chosen[first:last])
            for i in range(first, last, step):
                some, values = slice(i, min(i + step, last)), gathered[i - first :][:step]
                values = _signed(values if self.present is None else values[:, self.present])
                encoded.codes[places[some]], found[some] = self._cut(
                    values, *sort_samples(values, self.quantile_weights()), self.few()
                )

        # Eight columns share the cache lines of a row-major matrix.
        map_blocks(encode, len(chosen), max(step, min(len(chosen) // 8, 8)))
        levels, symbols, infinite, binned = found.T
        encoded.orders[places] = np.column_stack([levels, binned]) * self.adaptive
        encoded.levels[places], encoded.symbols[places] = levels, symbols
        faulty = infinite if self.nan_policy != "raise" else infinite | (symbols > levels)
        return np.asarray(faulty == 0)

    def _cut(
        self, values: Array, ordered: Array, mass_before: Array | None, few: int
    ) -> tuple[Array, Array]:
        """Codes for each row of values, and what the kernel found out about it."""
        size = values.shape[1]
        few, bins = min(few, size), min(self.quantile_bins(), 64 * size)
        codes = np.empty(
            values.shape, np.uint8 if max(few, min(bins, size)) <= BYTE_LEVELS else np.uint32
        )
        found = np.empty((len(values), 4), np.int64)
        QUANTILES[FLOAT64].cut(values, ordered, mass_before, few, bins, self.adaptive, codes, found)
        return codes, found

    def subtract(self, matrix: Array, chosen: Array = _FIRST) -> tuple[Variables, Array]:
        """Encode whole numbers by their distance from the lowest.

        Says which columns are thereby known to be labels, with no gap to complain of.
        """
        kernels, encoded = PAIRS[FLOAT64], _empty(len(chosen), len(matrix))
        narrow = kernels.encode(matrix, chosen, encoded.codes)
        if self.present is not None:
            encoded = encoded._replace(codes=encoded.codes.compress(self.present, 1))
        codes, levels, symbols = encoded[:3]
        few, gaps = min(self.few(), BYTE_LEVELS), self.nan_policy != "raise"
        kernels.close_up(codes, few, gaps, narrow, levels, symbols)
        encoded.orders[:, 0] = levels * (narrow & self.adaptive)
        return encoded, narrow

    def column(
        self,
        column: Column,
        name: str,
        named: bool = False,
        *,
        is_target: bool = False,
        target: rule.Target = None,
    ) -> Variable:
        """One column of ``X``, or ``y``."""
        variable = self._variable(column, name, named, is_target, target)
        if named or target == "labels":
            variable = variable._replace(order=Order())
        return variable.with_gap_level() if self.nan_policy == "count" else variable

    def _variable(
        self, column: Column, name: str, named: bool, is_target: bool, target: rule.Target
    ) -> Variable:
        values = column.values
        plain = column.categories is None and column.gaps is None and values.dtype.kind in "iubf"
        if plain and (self.adaptive or target != "continuous"):
            encoded, done = self.subtract(values[:, None])
            if done[0]:
                return encoded.variable(0)
        kept = column if self.present is None else on_rows(column, self.present)
        numeric = None if named or target == "labels" else as_quantities(kept, name)
        if numeric is not None:
            variable = self._quantities(*numeric, column, name, is_target, target)
        else:
            if is_target:
                rule.target_is_labels(
                    numeric=False, distinct=0, whole=False, bins=self.bins, target=target
                )
            codes, levels = factorize(kept, name)
            gaps = codes < 0
            has_gaps = bool(gaps.any())
            codes = np.where(gaps, np.int32(len(levels)), codes) if has_gaps else codes
            variable = Variable(codes, len(levels), has_gaps)
        if variable.has_gaps and self.nan_policy == "raise":
            refuse_present_gaps(column, name, variable.codes == variable.levels, self.present)
        return variable

    def _quantities(
        self,
        values: Array,
        gaps: Array | None,
        source: Column,
        name: str,
        is_target: bool,
        target: rule.Target,
    ) -> Variable:
        """Numbers, as a level for each value or for each quantile bin."""
        weights = self.quantile_weights()
        weights = weights if gaps is None or weights is None else weights[~gaps]
        known = _signed((values if gaps is None else values[~gaps])[None])
        if not known.size:
            return Variable(np.zeros(len(values), np.uint8), 0, True)
        ordered, mass_before = sort_samples(known, weights)
        few = self.few()
        if is_target:
            in_order = before_nan(ordered[0])
            labels = rule.target_is_labels(
                numeric=True,
                distinct=int(np.count_nonzero(in_order[1:] != in_order[:-1])) + 1,
                whole=source.values.dtype.kind not in "mM" and are_whole(in_order),
                bins=self.bins,
                target=target,
            )
            few = few if labels or self.adaptive else 0
        (codes,), found = self._cut(known, ordered, mass_before, few)
        levels, symbols, infinite, binned = found[0].tolist()
        order = Order(levels, bool(binned)) if self.adaptive else Order()
        if infinite:
            refuse_infinity(source, name, self.present)
        if gaps is None:
            return Variable(codes, levels, symbols > levels, order)
        all_codes = np.full(len(values), levels, codes.dtype)
        all_codes[~gaps] = codes
        return Variable(all_codes, levels, symbols > levels or len(codes) < len(values), order)


def on_rows(column: Column, rows: Array) -> Column:
    gaps = None if column.gaps is None else column.gaps[rows]
    return column._replace(values=column.values[rows], gaps=gaps)


def refuse_infinity(column: Column, name: str, present: Array | None) -> None:
    infinite = np.isinf(as_numbers(column.values, name))
    advice = 'Replace it with a finite number, or with NaN and pass nan_policy="count" or "omit".'
    refuse(
        column.values,
        name,
        infinite if column.gaps is None else infinite & ~column.gaps,
        advice,
        present,
    )


def _empty(width: int, rows: int) -> Variables:
    levels, symbols = np.empty(width, np.int64), np.empty(width, np.int64)
    orders = np.zeros((width, 2), np.int64)
    return Variables(empty((width, rows), np.dtype(np.uint8)), levels, symbols, orders, {})


def _signed(values: Array) -> Array:
    """C-ordered floats or signed integers of 4 or 8 bytes, in the same order as the values."""
    values = dense(values, FLOAT32 if values.itemsize < 4 else readable_type(values))
    if values.dtype.kind != "u":
        return values
    signed: Array = values.view(f"i{values.itemsize}")
    return signed ^ np.iinfo(signed.dtype).min


def as_quantities(column: Column, name: str) -> tuple[Array, Array | None] | None:
    """The numbers that a column holds and its gaps other than NaN, or None if it is labels."""
    values, gaps, categories = column
    if categories is not None:
        return None
    if (times := times_of(column, name)) is not None:
        return times.astype(np.int64), np.isnat(times)
    if values.dtype.kind == "O":
        codes, levels = factorize(column, name)
        if levels.dtype.kind == "O":
            kinds = set(map(type, levels))
            if not all(issubclass(k, _QUANTITIES) for k in kinds):
                return None
            # Decimals, huge integers and the like. Only their order matters.
            levels = np.arange(len(levels)) + (0.0 if kinds == {int} else 0.5)
        if not len(levels):
            return None
        values, gaps = levels[codes], codes < 0
        values = values.view(np.int64) if values.dtype.kind in "mM" else values
    return None if values.dtype.kind in "SUT" else (as_numbers(values, name), gaps)


def are_whole(values: Array) -> bool:
    if values.dtype.kind != "f":
        return True
    return all((np.floor(part) == part).all() for part in (values[:16], values))
