"""Sample weights."""

import numpy as np

from fastprml._arrays import Array
from fastprml._input.numbers import as_numbers
from fastprml._input.refusal import is_not_mass, refuse

WEIGHT_RULE = "Weights must be finite and not negative; 0 leaves a row out."


def as_weights(value: object, shape: tuple[int, ...], name: str = "sample_weight") -> Array | None:
    """A weight for each sample of that ``shape``. Kernels check the values as they read them.

    It may be one number, have only the first axes, or be broadcast along some.
    """
    if value is None:
        return None
    weights = as_numbers(value, name)
    if weights.shape == shape:
        return weights
    if weights.shape == (*shape, 1):
        return weights[..., 0]
    if weights.shape == shape[: weights.ndim]:
        return np.broadcast_to(weights[(..., *[None] * (len(shape) - weights.ndim))], shape)
    if weights.ndim == len(shape) > 1 and broadcasts(weights.shape, shape):
        return np.broadcast_to(weights, shape)
    raise ValueError(
        f"{name} has shape {weights.shape}, but the samples have shape {shape}. Pass one weight "
        f"for each{', or for each entry of their first axes' * (len(shape) > 1)}."
    )


def broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    return all(n in (1, full) for n, full in zip(shape, target, strict=True))


def refuse_weights(weights: Array, name: str, present: Array | None = None) -> None:
    while present is None and weights.ndim and weights.size and not weights.strides[-1]:
        weights = weights[..., 0]  # as it was before `as_weights` spread it
    refuse(weights, name, is_not_mass, WEIGHT_RULE, present)


def check_weights(weights: Array, name: str = "sample_weight", *, some: bool = False) -> None:
    """A pass of its own, for weights that no kernel reads first. With ``some``, not all are 0."""
    with np.errstate(invalid="ignore"):
        lightest, heaviest = weights.min(initial=0), weights.max(initial=0)
    if not 0 <= lightest <= heaviest < np.inf:
        refuse_weights(weights, name)
    if some and weights.size and not heaviest:
        raise ValueError(f"{name} is all zero. Give some rows a weight above zero.")
