"""Scores of sparse columns, from their stored entries alone. They equal those of dense ones."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastprml._arrays import FLOAT64, Array, dense
from fastprml._input.integers import EXACT_INTEGERS
from fastprml._input.tables import Frame
from fastprml._lazy import lazy
from fastprml.information._counting import DROPPED, Dimension, count_cells, extremes
from fastprml.information._dependence import Correction
from fastprml.information._encoding import BYTE_LEVELS, Encoder, Variable, Variables
from fastprml.information._kernels import PAIRS, QUANTILES
from fastprml.information._pairs import Pairs, Planes

_CELLS = 2**22  # that are counted at a time


class Tallies(NamedTuple):
    """The kernel's struct of that name."""

    counts: Array
    masses: Array | None
    starts: Array
    zeros: Array
    total_counts: Array
    total_masses: Array | None


def can_stay_sparse(frame: Frame, encoder: Encoder) -> bool:
    """Whether its values fit in float64 and their codes in a byte."""
    if frame.sparse is None or encoder.few() >= BYTE_LEVELS:
        return False
    values = frame.sparse.data
    if values.dtype.kind in "iu" and values.itemsize == 8 and values.size:
        return bool(max(map(abs, extremes(values))) <= EXACT_INTEGERS)
    return bool(np.can_cast(values.dtype, FLOAT64))


def _with_values(matrix: Any, values: Array) -> Any:
    return type(matrix)((values, matrix.indices, matrix.indptr), matrix.shape)


class SparsePairs(Pairs):
    """`Pairs` whose codes are a sparse matrix. It has no `matrix`."""

    def __init__(
        self, frame: Frame, encoder: Encoder, named: set[int], correction: Correction, tested: bool
    ) -> None:
        self._frame, self._encoder, self._named = frame, encoder, named
        self._zeros = np.zeros(frame.width, np.uint8)  # each column's code for 0
        self._are_counts = False
        variables = self._as_counts() or self._cut()
        variables.orders[list(named)] = 0
        super().__init__(variables, encoder.weights, correction, tested)

    def _present(self, matrix: Any) -> Any:
        return matrix if self._encoder.present is None else matrix[self._encoder.present]

    def _as_counts(self) -> Variables | None:
        """Flags and small counts are their own codes, so they need no sorting into columns."""
        frame, encoder = self._frame, self._encoder
        matrix = self._present(
            frame.sparse if frame.sparse.has_canonical_format else frame.by_columns
        )
        if not matrix.nnz:
            return None
        values = matrix.data[: matrix.nnz, None]
        found, whole = replace(encoder, present=None, nan_policy="raise").subtract(values)
        lowest = int(values[0, 0]) - int(found.codes[0, 0]) if whole[0] else -1
        levels = lowest + int(found.levels[0])
        if lowest < 0 or levels > min(encoder.few(), max(matrix.nnz // frame.width, 2)):
            return None
        self._are_counts, codes = True, found.codes[0]
        codes += lowest
        sizes, orders = np.full(frame.width, levels), np.zeros((frame.width, 2), np.int64)
        orders[:, 0] = levels * encoder.adaptive
        return Variables(_with_values(matrix, codes).T, sizes, sizes, orders, {})

    def _cut(self) -> Variables:
        encoder, matrix = self._encoder, self._present(self._frame.by_columns)
        weights = encoder.quantile_weights()
        codes, found = np.empty(matrix.nnz, np.uint8), np.empty((len(self._zeros), 4), np.int64)
        QUANTILES[FLOAT64].cut_stored(
            dense(matrix.indptr, np.dtype(np.int64)),
            dense(matrix.data, FLOAT64),
            None if weights is None else weights[matrix.indices],
            encoder.rows,
            encoder.rows if weights is None else float(weights.sum()),
            encoder.few(),
            encoder.quantile_bins(),
            encoder.adaptive,
            codes,
            self._zeros,
            found,
        )
        levels, symbols, unusual, binned = found.T.copy()
        orders = np.column_stack([levels, binned]) * encoder.adaptive
        unusual |= (symbols > levels) & (encoder.nan_policy == "raise")
        unusual[list(self._named)] |= binned[list(self._named)]
        # As dense columns, these are refused, or are labels that bins would not keep apart.
        wide = {j: self._variable(j) for j in unusual.nonzero()[0].tolist()}
        if encoder.nan_policy != "omit":  # one array for both tells the kernel that there is no gap
            levels = symbols
        return Variables(_with_values(matrix, codes).T, levels, symbols, orders, wide)

    def _variable(self, j: int) -> Variable:
        return self._encoder.column(self._frame.column(j), self._frame.name(j), j in self._named)

    @lazy
    def _by_columns(self) -> Any:
        codes: Any = self.variables.codes
        return codes.tocsr()

    @lazy
    def varies(self) -> Array:
        if not self._are_counts:
            return np.asarray(self.variables.levels > 1)
        codes: Any = self.variables.codes
        return np.ravel((codes.max(axis=1) - codes.min(axis=1)).toarray()) > 0

    def _count(
        self,
        chosen: Array | None,
        partner: Planes,
        layers: int,
        out: Array,
        deviations: Array | None,
    ) -> None:
        assert chosen is not None
        _, levels, symbols, orders, _ = self.variables
        none = np.zeros(self.width + 1, np.int64)
        columns = Planes(np.empty((0, self.rows)), levels, symbols, orders, none, none[None], none)
        step = max(_CELLS // (self._widest * int(partner.symbols[0])), 1)
        for start in range(0, len(chosen), step):
            part = slice(start, start + step)
            tallies = self._tally(chosen[part], partner.codes[0], int(partner.symbols[0]))
            spread = None if deviations is None else deviations[part]
            PAIRS[FLOAT64].information(
                columns, chosen[part], partner, layers, *self._options, out[part], spread, tallies
            )

    def _tally(self, chosen: Array, y: Array, symbols: int) -> Tallies:
        """Of the stored entries of the chosen columns against the codes ``y``."""
        are_all = len(chosen) == self.width and (chosen[1:] > chosen[:-1]).all()
        codes: Any = self.variables.codes if are_all else self._by_columns[chosen]
        lengths, by_columns = np.diff(codes.indptr), codes.format == "csr"

        def of_rows(values: Array) -> Array:
            return values.take(codes.indices) if by_columns else values.repeat(lengths)

        if self._are_counts:  # with no cells for the zeros
            places, height = np.arange(len(chosen), dtype=np.int32), max(self._widest - 1, 1)
            column = places.repeat(lengths) if by_columns else codes.indices
            axes = [Dimension(column, (0, len(chosen)), DROPPED)]
            axes.append(Dimension(codes.data, (1, height), DROPPED))
            starts, size = np.arange(-1, height * len(chosen) - 1, height), height * len(chosen)
        else:
            heights = self.variables.symbols[chosen]
            starts, size = heights.cumsum() - heights, int(heights.sum())
            axes = [
                Dimension(starts.astype(np.int32).repeat(lengths) + codes.data, (0, size), DROPPED)
            ]
        axes.append(Dimension(of_rows(y), (0, symbols), DROPPED))
        weights = self.weights
        return Tallies(
            count_cells(axes, size * symbols, None),
            None if weights is None else count_cells(axes, size * symbols, of_rows(weights)),
            starts,
            self._zeros[chosen],
            np.bincount(y, minlength=symbols),
            None if weights is None else np.bincount(y, weights, symbols),
        )
