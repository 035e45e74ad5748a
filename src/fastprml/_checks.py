"""Checks of the arguments that several topics share."""

import math
import numbers
import operator
import sys
from typing import Any, Literal, TypeVar

import numpy as np

from fastprml._arrays import Array, DType, as_numbers, describe, split_mask

NanPolicy = Literal["raise", "omit"]
CountingNanPolicy = Literal["raise", "omit", "count"]
Choice = TypeVar("Choice")

MAX_CELLS = 2**28
_REAL_TYPES = float, int, numbers.Real  # the abstract one is slow, and comes last


def check_choice(value: object, name: str, choices: tuple[Choice, ...]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} is {value!r}. Pass one of {', '.join(map(repr, choices))}.")


def omits_missing(nan_policy: NanPolicy) -> bool:
    check_choice(nan_policy, "nan_policy", ("raise", "omit"))
    return nan_policy == "omit"


def check_counting_policy(nan_policy: CountingNanPolicy) -> None:
    check_choice(nan_policy, "nan_policy", ("raise", "omit", "count"))


def whole_number(value: Any, name: str, minimum: int | None = 0) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}. Pass a whole number.") from None
    if minimum is not None and number < minimum:
        raise ValueError(f"{name} is {number}. Pass {minimum} or more.")
    return number


def real_number(value: object, name: str) -> float:
    """``value`` as a finite float."""
    if not isinstance(value, _REAL_TYPES):
        array = as_numbers(value, name)
        if array.ndim or value is None:
            raise TypeError(f"{name} is {value!r}. Pass one number.")
        value = float(array)
    if not math.isfinite(value):
        raise ValueError(f"{name} is {value}. Pass a finite number.")
    return float(value)


def positive_number(value: object, name: str) -> float:
    number = real_number(value, name)
    if number <= 0:
        raise ValueError(f"{name} is {number}. Pass a number above 0.")
    return number


def check_axis(axis: int, array: Array, name: str) -> int:
    """``axis`` of ``array``, counted from 0."""
    axis, ndim = axis if type(axis) is int else whole_number(axis, "axis", None), array.ndim
    if not -ndim <= axis < ndim:
        raise ValueError(
            f"axis is {axis}, but {name} has shape {array.shape}. Name one of its axes."
        )
    return axis % ndim


def nats_per_unit(base: float | None) -> float:
    """What to divide nats by, for logarithms to ``base``."""
    if base is None:
        return 1.0
    if (number := real_number(base, "base")) <= 1:
        raise ValueError(f"base is {base}. Pass a number above 1, such as 2 for bits.")
    return math.log(number)


def bad_weight(name: str, weights: Array, flat_index: int) -> ValueError:
    """The error for a weight that a kernel, or `check_weights`, has found."""
    return ValueError(
        f"{describe(name, weights, flat_index)}. Weights must be finite and not negative; "
        "0 leaves a row out."
    )


def check_weights(weights: Array, name: str) -> None:
    """A pass of its own, for weights that no kernel reads before it writes."""
    with np.errstate(invalid="ignore"):
        if weights.size and not (weights.min() >= 0 and weights.max() < np.inf):
            raise bad_weight(name, weights, int(np.argmin((weights >= 0) & (weights < np.inf))))


def check_cells(shape: tuple[int, ...], what: str, way_out: str) -> None:
    """Refuse a dense table past the limit, before it is allocated."""
    if (cells := math.prod(map(int, shape))) > MAX_CELLS:
        raise ValueError(f"{what} would have {cells:,} cells, over the limit of 2**28. {way_out}")


def check_out(
    out: object, shape: tuple[int, ...], dtype: DType, in_place: Array, *others: Array | None
) -> Array:
    """``out`` as an array. It may be ``in_place`` itself, and overlaps no input otherwise."""
    array, _ = split_mask(out, "out")
    if not isinstance(out, np.ndarray) and not hasattr(out, "data_ptr"):
        raise TypeError(f"out is a {type(out).__name__}. Pass an array or a CPU tensor.")
    if array.shape != shape:
        raise ValueError(f"out has shape {array.shape}. It must have the result's, {shape}.")
    if array.dtype.type is not dtype.type:
        raise TypeError(f"out has type {array.dtype}. It must have the result's, {dtype}.")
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
