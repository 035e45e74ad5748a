"""A classifier's predictions beside their labels and weights."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array, DType, dense
from fastprml._input.axes import as_targets, check_rows, in_order_of
from fastprml._input.distributions import SUM_TOLERANCE, refuse_rows
from fastprml._input.refusal import is_not_index, is_not_probability, refuse
from fastprml._input.weights import as_weights
from fastprml._run.memory import empty
from fastprml.decision._kernels import DECISIONS
from fastprml.probability._kernels import working_type
from fastprml.probability._validation import class_table, scaled_weights


class Predictions(NamedTuple):
    """Their shapes and weights are checked. Kernels check the other values as they read them."""

    name: str
    table: Array  # with the classes last, or 1-D for class 1 of two
    truth: Array  # class indices, or of the table's shape
    weights: Array | None = None  # from `row_weights`
    scale: float = 1.0

    @property
    def working_type(self) -> DType:
        # Rounding float64 labels could make a whole number of a fraction.
        if self.truth.dtype.kind == "f" and self.truth.itemsize > 4:
            return FLOAT64
        return working_type(self.table if self.table.ndim > 1 else self.table[:1])

    def tally(self, bins: int | Array) -> Array:
        """The sums of confidence, of hits and of weight, in equal bins or in those between cuts."""
        cuts, count = (None, bins) if isinstance(bins, int) else (bins, len(bins) + 1)
        sums, kernel = np.empty((3, count)), DECISIONS[self.working_type].tally
        if not kernel(self.table, self.truth, self.weights, SUM_TOLERANCE, cuts, sums):
            self._refuse()
        return sums

    def outcomes(self) -> "Predictions":
        """The confidence of each row that is present, as a forecast of its own hit."""
        dtype, weights = self.working_type, self.weights
        out = empty((2, math.prod(_rows_of(self.table))), dtype)
        if not DECISIONS[dtype].outcomes(self.table, self.truth, weights, SUM_TOLERANCE, out):
            self._refuse()
        if weights is not None and not weights.all():
            present = weights.reshape(-1) > 0
            out, weights = out.compress(present, axis=1), weights.compress(present)
        return Predictions(self.name, out[0], out[1], None if weights is None else weights.ravel())

    def _refuse(self) -> None:
        if self.table.ndim > 1:
            refuse_rows(self.table, self.name, weights=self.weights)
        else:
            advice = (
                "A 1-D array holds probabilities of class 1. For log-odds, apply sigmoid first."
            )
            refuse(self.table, self.name, is_not_probability, advice, self.weights)
        self.refuse_labels()

    def refuse_labels(self) -> None:
        classes, truth, weights = self.table.shape[-1], self.truth, self.weights
        if truth.ndim == self.table.ndim > 1:
            refuse_rows(truth, "labels", weights=weights)
        elif self.table.ndim == 1:
            advice = "With two classes, labels lie in [0, 1]."
            refuse(truth, "labels", is_not_probability, advice, weights)
        else:
            advice = (
                f"Class indices are whole numbers in [0, {classes}). Leave out rows that have none."
            )
            refuse(truth, "labels", lambda label: is_not_index(label, classes), advice, weights)


def read_predictions(
    given: ArrayLike,
    name: str,
    labels: ArrayLike,
    classes: ArrayLike | None,
    sample_weight: ArrayLike | None = None,
) -> Predictions:
    table = class_table(given, name)
    check_rows((name, "labels", "sample_weight"), given, labels, sample_weight)
    weights, scale = row_weights(sample_weight, given, _rows_of(table))
    truth = as_targets(labels, given, name, table.shape, max(table.ndim - 1, 1), classes, weights)
    if not table.size:
        raise ValueError(f"{name} has shape {table.shape}. Pass at least one sample.")
    if table.ndim > 1 and table.shape[-1] == 1:
        raise ValueError(f"{name} has shape {table.shape}. For two classes, drop the last axis.")
    if truth.shape not in (table.shape, _rows_of(table)):
        raise ValueError(
            f"labels has shape {truth.shape} and {name} has shape {table.shape}. Pass a class "
            "index, or a distribution over the classes, for each sample."
        )
    return Predictions(name, table, truth, weights, scale)


def row_weights(value: object, table: object, rows: tuple[int, ...]) -> tuple[Array | None, float]:
    """Valid weights as dense float64, times a power of two that keeps sums in range; and that."""
    if value is None or (weights := as_weights(in_order_of(value, table), rows)) is None:
        return None, 1.0
    weights = dense(weights, FLOAT64)
    scale = scaled_weights(weights.reshape(-1), weights.size)[1] if weights.size else 1.0
    return weights if scale == 1 else np.asarray(weights * scale), scale


def _rows_of(table: Array) -> tuple[int, ...]:
    return table.shape[:-1] or table.shape
