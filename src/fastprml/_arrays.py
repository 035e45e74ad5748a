"""The types that the kernels compute in."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


def float_type(array: Array) -> DType:
    """The type of results: float32 for floats of up to 32 bits, else float64."""
    dtype = array.dtype
    return FLOAT32 if dtype.itemsize <= 4 and dtype.kind in "fV" else FLOAT64


def dense(block: Array, dtype: DType | None = None) -> Array:
    """``block`` as an aligned C-ordered array of ``dtype``, copied only if it is not one."""
    block = np.asarray(block, dtype, order="C")
    return block if block.flags.aligned else block.copy()


def spacing_of(array: Array) -> float:
    """The relative spacing of its floats if they are narrower than float64, or else 0."""
    kind = array.dtype.kind
    return (
        2.0**-7
        if kind == "V"
        else {2: 2.0**-10, 4: 2.0**-23}.get(array.itemsize * (kind == "f"), 0)
    )


def axis_last(array: Array, axis: int) -> Array:
    """As ``np.moveaxis(array, axis, -1)``, for an axis counted from 0, in a tenth of its time."""
    if axis >= array.ndim - 1:
        return array
    return array.transpose(*range(axis), *range(axis + 1, array.ndim), axis)


def run_bounds(ordered: Array) -> Array:
    """Where each run of equal values starts, and where the last ends."""
    is_bound = np.ones(len(ordered) + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_bound[1:-1])
    return is_bound.nonzero()[0]


def invert_upper(matrix: Array) -> Array:
    """Invert an upper triangle in place. It needs no pivoting, so its zeros stay exact."""
    if (half := len(matrix) // 2) <= 16:
        matrix[:] = np.linalg.inv(matrix)
    else:
        first, second = invert_upper(matrix[:half, :half]), invert_upper(matrix[half:, half:])
        matrix[:half, half:] = -(first @ matrix[:half, half:]) @ second
    return matrix
