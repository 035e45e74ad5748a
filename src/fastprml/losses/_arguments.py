"""Checks of arguments that several losses share."""

from fastprml._arrays import FLOAT32, FLOAT64, DType
from fastprml._input.options import positive_number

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
    if type(temperature) is float and temperature == 1:
        return dtype, temperature
    temperature = positive_number(temperature, "temperature")
    return computing_type(dtype, temperature, "temperature"), temperature


def no_classes(name: str, shape: tuple[int, ...]) -> ValueError:
    return ValueError(f"{name} has shape {shape}, with no class along axis. Pass one or more.")
