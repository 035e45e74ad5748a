"""The mutual information of encoded columns with one partner at a time."""

import math
from typing import NamedTuple

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._lazy import lazy
from fastprml._run.helpers import map_blocks
from fastprml._run.memory import empty
from fastprml.information._cells import stored_counts
from fastprml.information._chance import (
    Gain,
    are_significant,
    dispersion_of,
    gain,
    gain_by_shuffling,
)
from fastprml.information._coding import Coding, tabulate
from fastprml.information._column_rule import default_bins
from fastprml.information._dependence import Correction
from fastprml.information._encoding import BYTE_LEVELS, Variable, Variables
from fastprml.information._kernels import PAIRS
from fastprml.information._tables import information

_PLANE_SYMBOLS = 17  # past this, counting rows beats comparing bit planes
_FEW_LABELS, _FILLED = 8, 5  # rows in a cell, for the second


class Planes(NamedTuple):
    """Columns as the kernel takes them. The planes of column j begin at ``starts[j]``."""

    codes: Array
    levels: Array
    symbols: Array
    orders: Array
    starts: Array
    planes: Array
    sizes: Array  # the number of bits in each plane


class Pairs:
    """Columns that are ready to be counted against partners. A pair with no row left gets 0."""

    def __init__(
        self,
        variables: Variables,
        weights: Array | None,
        correction: Correction,
        tested: bool = False,
        among: int = 0,
    ) -> None:
        self._among = among or len(variables.levels)  # the table's columns, if these are a block
        self._tested = tested  # whether results are p-values, and not nats
        self.variables, self.weights, self.correction = variables, weights, correction
        self._by_chance = correction == "chance"
        self._dispersion = dispersion_of(weights) if self._by_chance and weights is not None else 0
        self.width, self.rows = map(int, variables.codes.shape)
        self._effective_rows = self.rows / (self._dispersion or 1)
        self._widest = int(variables.symbols.max())
        self._options = weights, self._dispersion, "p-value" if tested else correction

    @lazy
    def _all_columns(self) -> Planes:
        return self._with_planes(*self.variables[:4])

    def _with_planes(
        self,
        codes: Array,
        levels: Array,
        symbols: Array,
        orders: Array,
        *,
        most: int = _PLANE_SYMBOLS,
    ) -> Planes:
        """The form that the kernel takes, with bit planes for up to ``most`` symbols."""
        starts = np.zeros(len(codes) + 1, np.int64)
        if (
            (self.weights is not None and not self._by_chance)
            or self.rows * self.width < 2**14
            or self.rows < 256
            or codes.itemsize > 1
        ):
            return Planes(codes, levels, symbols, orders, starts, starts[None], starts)
        np.cumsum((symbols - 1) * (symbols <= most), out=starts[1:])
        planes = empty((starts[-1] + 1, -(-self.rows // 512) * 8), np.dtype(np.uint64))
        columns = Planes(
            codes, levels, symbols, orders, starts, planes, np.empty(len(planes), np.int64)
        )
        PAIRS[FLOAT64].fill_planes(columns)
        return columns

    @lazy
    def varies(self) -> Array:
        """Which columns are not constant."""
        varies = self.variables.levels > 1
        varies[list(self.variables.wide)] = True
        return varies

    @property
    def bytes_in_a_row(self) -> Array:
        """Of each column's codes and planes."""
        symbols = self.variables.symbols
        sizes: Array = 1 + (symbols - 1) * (symbols <= _PLANE_SYMBOLS) / 8
        sizes[list(self.variables.wide)] += 4
        return sizes

    def _variable(self, j: int) -> Variable:
        return self.variables.variable(j)

    def partner(self, j: int, y: Variable | None) -> Variable:
        """A column to score others against or, with ``y``, to take as known."""
        z = self._variable(j)
        z = z._replace(codes=z.codes.copy())  # which may outlast the others' codes
        return z if y is None else self._as_condition(z, y)

    def relevance(self, y: Variable) -> tuple[Array, Array]:
        """I[x; y] for each column x, and whether that is known to be beyond chance."""
        deviations = np.zeros(self.width)
        nats = self.against(None, y, deviations=deviations)
        significant = are_significant(nats, deviations, self._effective_rows, self._among)
        return nats, significant & self._by_chance

    def against(
        self,
        chosen: Array | None,
        y: Variable,
        z: Variable | None = None,
        deviations: Array | None = None,
    ) -> Array:
        """I[x; y], or I[x; y | z], for each chosen column x.

        None is all the columns. Under "chance", ``deviations`` gets that part of each `Gain`.
        """
        columns = np.arange(self.width) if chosen is None else chosen
        nats = np.zeros(len(columns))
        layers = 1 if z is None else z.levels
        levels: int = layers * y.levels
        if not levels:
            return nats
        slow = self._are_slow(columns, [y] if z is None else [y, z])
        if self._fits(levels):
            partner = y if z is None else _combine(y, z)
            dtype = np.uint8 if levels <= BYTE_LEVELS else np.uint16
            codes = np.ascontiguousarray(partner.codes, dtype)[None]
            sizes = np.array([[levels], [levels + partner.has_gaps]], np.int64)
            partners = self._with_planes(
                codes, sizes[0], sizes[1], np.array(y.order, np.int64), most=64
            )
            self._count(columns, partners, layers, nats, deviations)
        else:
            slow = list(range(len(columns)))

        def run_slowly(i: int, _: int) -> None:
            x = self._variable(int(columns[slow[i]]))
            variables = [x, y] if z is None else [x, y, z]
            measure = self._by_shuffling if self._is_thinned(variables) else self._by_table
            found = measure(variables)
            nats[slow[i]] = found.p_value if self._tested else found.nats
            if deviations is not None:
                deviations[slow[i]] = found.deviation

        if slow:
            map_blocks(run_slowly, len(slow), 1)
        return nats

    def matrix(self) -> Array:
        """I[x; y] for all pairs of columns."""
        nats, columns = np.empty((self.width, self.width)), np.arange(self.width)
        self._count(None, self._all_columns, 1, nats, None)
        slow = np.zeros(self.width, bool)
        slow[list(self.variables.wide)] = True
        for j in range(self.width) if self._dispersion else ():
            slow[j] |= self._is_thinned([self._variable(j)] * 2)
        for j in slow.nonzero()[0].tolist():
            others = columns[(columns <= j) | ~slow]
            nats[j, others] = nats[others, j] = self.against(others, self._variable(j))
        return nats

    def _fits(self, levels: int) -> bool:
        """Whether the kernel's dense table is in proportion to the rows."""
        return levels < 2**16 and levels * self._widest <= min(max(8 * self.rows, 2**17), 2**22)

    def _are_slow(self, chosen: Array, partners: list[Variable]) -> list[int]:
        wide = set(self.variables.wide)
        if self._dispersion and not self._tested:
            levels, ordered = self.variables.levels[chosen], self.variables.orders[chosen, 0] > 0
            wide.update(chosen[self._are_thinned(_coarsest(levels, ordered), partners)].tolist())
        return np.flatnonzero(np.isin(chosen, list(wide))).tolist() if wide else []

    def _count(
        self,
        chosen: Array | None,
        partner: Planes,
        layers: int,
        out: Array,
        deviations: Array | None,
    ) -> None:
        PAIRS[FLOAT64].information(
            self._all_columns, chosen, partner, layers, *self._options, out, deviations
        )

    def _as_condition(self, z: Variable, y: Variable) -> Variable:
        """``z`` in the partition that tells most of ``y``, if it has too many levels to fill."""
        if not z.order.levels or (z.order.levels <= default_bins(self.rows) and not z.order.binned):
            return z
        groups = self._by_table([z, y]).groups
        rest = groups[-1] + 1 + np.arange(z.levels - len(groups) + 1)
        codes = np.append(groups, rest).astype(np.uint8).take(z.codes)
        return Variable(codes, int(rest[-1]), z.has_gaps)

    def _are_thinned(self, levels: Array, partners: list[Variable]) -> Array:
        """Whether many labels and unequal weights leave too few effective rows in a cell.

        The kernel's estimate of what chance gives weighted rows holds for well-filled cells.
        """
        sizes = [int(_coarsest(v.levels, v.order.levels)) for v in partners]
        many = np.maximum(levels, sizes[0]) > _FEW_LABELS
        return many & (_FILLED * float(math.prod(sizes)) * levels > self._effective_rows)

    def _is_thinned(self, variables: list[Variable]) -> bool:
        x, *partners = variables
        weighted = bool(self._dispersion) and not self._tested
        return weighted and bool(self._are_thinned(_coarsest(x.levels, x.order.levels), partners))

    def _by_shuffling(self, variables: list[Variable]) -> Gain:
        x, y, *z = variables
        variables = [self._as_condition(x, y), self._as_condition(y, x), *z]
        complete = np.logical_and.reduce([v.codes < v.levels for v in variables])
        if self.weights is None or not complete.any():
            return Gain(0.0, 0.0, np.empty(0))
        codes = [variable.codes[complete] for variable in variables]
        return gain_by_shuffling(codes, self.weights[complete], self.rows)

    def _by_table(self, variables: list[Variable]) -> Gain:
        codings = [_coding(v) for v in variables]
        x, y = variables[:2]
        table, _, _ = tabulate(codings, self.weights)
        if not (all(v.levels for v in variables) and stored_counts(table).any()):
            return Gain(0.0, 0.0, np.arange(x.order.levels))
        if not self._by_chance:
            nats = information(table, len(variables), self.correction is not None)
            return Gain(float(nats), 0.0, np.empty(0))
        counts = table if self.weights is None else tabulate(codings, None)[0]
        masses = None if self.weights is None else table
        found = gain(counts, (x.order, y.order), masses, self._dispersion, self._tested)
        return found._replace(nats=found.nats * float(stored_counts(table).sum()) / self.rows)


def _coarsest(levels: Array | int, ordered: Array | int) -> Array:
    """The levels that are left when those in order are merged."""
    return np.where(ordered, np.minimum(levels, 2), levels)


def _coding(variable: Variable) -> Coding:
    """The code of a gap is off it, so gaps are counted apart from the table."""
    return Coding(variable.codes, 0, max(variable.levels, 1), None, None)


def _combine(y: Variable, z: Variable) -> Variable:
    levels = y.levels * z.levels
    codes: Array = z.codes.astype(np.uint8 if levels <= BYTE_LEVELS else np.uint16)
    codes *= y.levels
    np.add(codes, y.codes, out=codes, dtype=codes.dtype, casting="unsafe")
    for variable in (y, z):
        if variable.has_gaps:
            codes[variable.codes == variable.levels] = levels
    return Variable(codes, levels, y.has_gaps or z.has_gaps)
