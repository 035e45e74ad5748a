"""Checks of arguments that several losses share."""

from typing import Literal

import numpy as np

from fastprml._arrays import FLOAT32, FLOAT64, Array, DType, float_type
from fastprml._input.options import positive_number
from fastprml._input.output import check_out
from fastprml._run.memory import empty, empty_like

Predictions = Literal["logits", "probabilities"]

# Temperatures and class weights within these factors of 1 leave the kernels' sums room to spare.
RANGE = {FLOAT32: 1e9, FLOAT64: 1e200}


def computing_type(dtype: DType, magnitude: float, name: str) -> DType:
    """``dtype``, or float64 where a factor of this ``magnitude`` is too extreme for float32."""
    for candidate in (dtype, FLOAT64):
        if 1 / RANGE[candidate] <= magnitude <= RANGE[candidate]:
            return candidate
    raise ValueError(f"{name} is {magnitude}, outside [1e-200, 1e200]. Rescale it.")


def tempered(dtype: DType, temperature: float) -> tuple[DType, float]:
    """The type to compute in, and the temperature as a float."""
    temperature = positive_number(temperature, "temperature")
    return computing_type(dtype, temperature, "temperature"), temperature


def no_classes(name: str, shape: tuple[int, ...]) -> ValueError:
    return ValueError(f"{name} has shape {shape}, with no class along axis. Pass one or more.")


def for_each_row(z: Array, name: str, axis: int, dtype: DType) -> Array:
    if not z.shape[axis]:
        raise no_classes(name, z.shape)
    return empty(z.shape[:axis] + z.shape[axis + 1 :], dtype)


def derivatives_of(
    z: Array, count: int, out: Array | None, *others: Array | None
) -> tuple[Array | None, Array | None, bool]:
    """Memory for the gradient and the Hessian, if that many are wanted, and whether it is ``z``."""
    dtype = float_type(z)
    if out is not None:
        grad = check_out(out, z.shape, dtype, z, *others)
        return grad, None, np.may_share_memory(grad, z)
    return (
        empty_like(z, dtype) if count else None,
        empty_like(z, dtype) if count > 1 else None,
        False,
    )
