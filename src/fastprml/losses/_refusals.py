"""The errors for bad values in the losses' arguments."""

from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import Array
from fastprml._input.distributions import refuse_rows
from fastprml._input.numbers import as_numbers
from fastprml._input.refusal import describe, first_where, is_not_index, is_not_probability, refuse
from fastprml._input.weights import refuse_weights

SKIP_ROWS = "To skip such rows, give them a sample_weight of 0."
_ONE_CLASS = "For one score of two classes, use sigmoid_cross_entropy or binary_cross_entropy."


def refuse_swapped(probabilities: Array, labels: Array) -> None:
    """Whole-number types hold labels, so fractions beside them must be the probabilities."""
    if probabilities.dtype.kind in "iub" and labels.dtype.kind not in "iub":
        complaint = (
            f", while probabilities has type {probabilities.dtype}, so the arguments look swapped. "
            "Pass the probabilities first, as floats."
        )
        refuse(labels, "labels", lambda t: (t > 0) & (t < 1), complaint)


def refuse_binary(
    labels: Array, probabilities: Array | None, weights: Array | None, pos_weight: ArrayLike | None
) -> NoReturn:
    if weights is not None:
        refuse_weights(weights, "sample_weight")
    way_out = f"Labels are 0, 1 or a probability, and follow the predictions. {SKIP_ROWS}"
    _refuse_outside(labels, "labels", weights, way_out)
    if probabilities is not None:
        way_out = "For logits, use sigmoid_cross_entropy."
        _refuse_outside(probabilities, "probabilities", weights, way_out)
    if pos_weight is not None:
        refuse_weights(as_numbers(pos_weight, "pos_weight"), "pos_weight")
    raise ValueError("pos_weight is too large for float32. Pass the logits as float64.")


def refuse_categorical(
    labels: Array,
    probabilities: Array | None,
    shape: tuple[int, ...],
    axis: int,
    weights: Array | None,
    ignored: float | None,  # NaN for none, and None where the function has no ignore_index
) -> NoReturn:
    if weights is not None:
        refuse_weights(weights, "sample_weight")
    if labels.shape == shape:
        way_out = _ONE_CLASS if shape[axis] == 1 else "Pass indices, or rows that sum to 1."
        refuse_rows(labels, "labels", axis, weights, way_out)
    else:
        _refuse_indices(labels, shape[axis], ignored, weights)
    if probabilities is not None:
        way_out = "Normalise each row, or for logits use softmax_cross_entropy."
        present = None if weights is None else np.expand_dims(weights, axis)
        _refuse_outside(probabilities, "probabilities", present, way_out)
        refuse_rows(probabilities, "probabilities", axis, weights, way_out)
    raise RuntimeError("The input changed during the call.")


def _refuse_outside(array: Array, name: str, weights: Array | None, way_out: str) -> None:
    refuse(array, name, is_not_probability, f", outside [0, 1]. {way_out}", weights)


def _refuse_indices(
    labels: Array, n_classes: int, ignored: float | None, weights: Array | None
) -> None:
    at = first_where(labels, lambda y: is_not_index(y, n_classes) & (y != ignored), weights)
    if at is None:
        return
    if not np.isfinite(value := float(labels.flat[at])):
        complaint = f"not a class index. {SKIP_ROWS}"
    elif n_classes == 1 and 0 < value <= 1:
        complaint = f"outside [0, 1). {_ONE_CLASS}"
    elif value % 1:
        complaint = "not a class index. For soft targets, pass a probability for every class."
    elif ignored is None:
        complaint = f"outside [0, {n_classes}). {SKIP_ROWS}"
    else:
        complaint = f"outside [0, {n_classes}). To skip such rows, pass ignore_index={value:.0f}."
    raise ValueError(f"{describe('labels', labels, at)}, {complaint}")
