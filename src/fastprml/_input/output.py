"""The ``out`` argument."""

import sys

import numpy as np

from fastprml._arrays import Array, DType
from fastprml._input.containers import is_tensor, read


def check_out(
    out: object, shape: tuple[int, ...], dtype: DType, in_place: Array, *others: Array | None
) -> Array:
    """``out`` as an array. It may be ``in_place`` itself, and overlaps no input otherwise."""
    if not isinstance(out, np.ndarray) and not is_tensor(out):
        raise TypeError(f"out is a {type(out).__name__}. Pass an array or a CPU tensor.")
    array = np.asarray(out) if isinstance(out, np.ndarray) else read(out, "out").values
    if array.shape != shape:
        raise ValueError(f"out has shape {array.shape}. It must have the result's, {shape}.")
    if array.dtype.type is not dtype.type or getattr(out, "itemsize", 0) != dtype.itemsize:
        raise TypeError(
            f"out has type {getattr(out, 'dtype', 0)}. It must have the result's, {dtype}."
        )
    if not array.flags.writeable:
        raise ValueError("out is read-only. Pass an array that can be written to.")
    if array.size and any(n > 1 and not step for n, step in zip(shape, array.strides, strict=True)):
        raise ValueError("out is a broadcast view. Pass an array with a cell for each result.")
    for other in others if _same_cells(array, in_place) else (in_place, *others):
        if other is not None and np.shares_memory(array, other):
            raise ValueError(
                "out partly overlaps an input. Pass the first argument itself, or other memory."
            )
    if not isinstance(out, np.ndarray):  # autograd must know that what it saved has changed
        sys.modules["torch"].autograd.graph.increment_version(out)
    return array


def _same_cells(a: Array, b: Array) -> bool:
    return a is b or (
        a.shape == b.shape
        and a.itemsize == b.itemsize
        and a.ctypes.data == b.ctypes.data
        and all(n == 1 or s == t for n, s, t in zip(a.shape, a.strides, b.strides, strict=True))
    )
