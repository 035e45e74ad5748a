"""The arguments of the functions on columns, and the estimator that they choose."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._input.axes import check_rows
from fastprml._input.labels import as_labels
from fastprml._input.options import (
    CountingNanPolicy,
    check_choice,
    check_counting_policy,
    whole_number,
)
from fastprml._input.tables import Frame
from fastprml._input.weights import as_weights, check_weights
from fastprml.information._blocks import Blocks
from fastprml.information._column_rule import Target, categorical_columns, most_labels
from fastprml.information._dependence import Correction, check_correction
from fastprml.information._encoding import Encoder
from fastprml.information._neighbor_pairs import NeighborPairs
from fastprml.information._pairs import Pairs
from fastprml.information._sparse import SparsePairs, can_stay_sparse

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Estimator = Literal["bins", "knn"]

_HELD_CELLS = 2**24  # of a table whose codes are all held for selection
_BLOCK_CELLS = 2**19  # at least
# Of a larger table's bytes: the codes of a block, and all that is held. With bit planes and the
# copies for sorting, they come to under a tenth.
_BLOCK_SHARE, _HELD_SHARE = 0.007, 0.033


class Problem:
    """The arguments that the functions on columns share, checked."""

    def __init__(
        self,
        X: Any,
        bins: int | None,
        categorical: Any,
        sample_weight: ArrayLike | None,
        nan_policy: CountingNanPolicy,
        correction: Correction,
        estimator: Estimator = "bins",
        neighbors: int = 3,
    ) -> None:
        check_choice(estimator, "estimator", ("bins", "knn"))
        check_counting_policy(nan_policy)
        check_correction(correction)
        self.correction = correction if estimator == "bins" else "chance"
        neighbors = whole_number(neighbors, "neighbors", 1)
        bins = None if bins is None else most_labels(bins)
        self.frame, self._given = Frame(X), (X, sample_weight)
        check_rows(("X", "sample_weight"), X, sample_weight)
        self._named = categorical_columns(categorical, self.frame.width, self.frame.names)
        present, weights = self._weighted_rows(sample_weight)
        rows = self.frame.rows if weights is None else len(weights)
        if self.correction == "chance" and weights is not None:
            weights = None if weights.min() == weights.max() else _with_mean_of_one(weights)
        adaptive = correction == "chance" and bins is None
        self._encoder = Encoder(bins, nan_policy, adaptive, present, weights, rows)
        self._by_neighbors = None
        if estimator == "knn":
            if weights is not None:
                raise ValueError(
                    'estimator="knn" cannot weigh rows, but sample_weight is not all equal. '
                    'Pass estimator="bins", or weights of only 0 and 1.'
                )
            self._by_neighbors = NeighborPairs(
                self.frame, self._named, present, nan_policy, neighbors
            )

    def _weighted_rows(self, sample_weight: ArrayLike | None) -> tuple[Array | None, Array | None]:
        weights = as_weights(sample_weight, (self.frame.rows,))
        if weights is None:
            return None, None
        check_weights(weights, some=True)
        present = None if weights.all() else weights != 0
        weights = (weights if present is None else weights[present]).astype(FLOAT64)
        largest = float(weights.max())
        if self.correction == "miller-madow" and largest < 1 and weights.sum() < 1.01:
            raise ValueError(
                'correction="miller-madow" takes a weight as a number of samples, but '
                f"sample_weight adds up to {weights.sum():g}. Scale it to the number of rows."
            )
        if not 2.0**-60 < largest < 2.0**100:  # into the range of the kernels
            np.ldexp(weights, 100 - math.frexp(largest)[1], out=weights)
        return present, weights

    def target(self, y: Any, target: Target) -> Any:
        """``y``, as a partner for the `pairs`."""
        check_choice(target, "target", (None, "labels", "continuous"))
        check_rows(("X", "y", "sample_weight"), self._given[0], y, self._given[1])
        column = as_labels(y, "y")
        if column.values.shape not in ((self.frame.rows,), (self.frame.rows, 1)):
            raise ValueError(
                f"y has shape {column.values.shape}. Pass one value for each of the "
                f"{self.frame.rows} rows of X."
            )
        if self._by_neighbors:
            return self._by_neighbors.target(column.flat(), target)
        variable = self._encoder.column(column.flat(), "y", is_target=True, target=target)
        if not variable.levels:
            raise ValueError("y is missing in every row. Pass some values.")
        return variable

    def _blocks(self, step: int, tested: bool = False) -> Blocks:
        """Of ``step`` columns, if they are dense and binned. Others are all one block."""
        frame = self.frame
        whole: Pairs | NeighborPairs | None = self._by_neighbors
        if not whole and can_stay_sparse(frame, self._encoder):
            whole = SparsePairs(frame, self._encoder, self._named, self.correction, tested)
        if whole:
            return Blocks(lambda _: whole, frame.width, frame.width)
        return Blocks(partial(self._binned, tested=tested), frame.width, step)

    def small_blocks(self) -> Blocks:
        """For selection, which comes back to the columns."""
        frame = self.frame
        if frame.rows * frame.width <= _HELD_CELLS:
            return self._blocks(frame.width)
        return self._blocks(max(int(_BLOCK_SHARE * frame.row_bytes), _BLOCK_CELLS // frame.rows, 2))

    def spare_bytes_in_a_row(self) -> float:
        return _HELD_SHARE * self.frame.row_bytes

    def matrix(self) -> Array:
        return (self._by_neighbors or self._binned(np.arange(self.frame.width))).matrix()

    def _binned(self, chosen: Array, tested: bool = False) -> Pairs:
        variables = self._encoder.columns(self.frame, chosen, self._named)
        return Pairs(variables, self._encoder.weights, self.correction, tested, self.frame.width)

    def scores(self, y: Any, tested: bool = False) -> Array:
        """Of each column against a `target`: nats, or else p-values."""
        frame, scores = self.frame, np.empty(self.frame.width)
        step = max(2**23 // frame.rows, frame.columns_read_together(), 2)
        for some, pairs, places in self._blocks(step, tested).of(np.arange(frame.width)):
            scores[some] = pairs.against(places, y)
            del pairs  # before the next are encoded
        return scores


def _with_mean_of_one(weights: Array) -> Array:
    return np.asarray(np.maximum(weights / weights.mean(), 1e-100))
