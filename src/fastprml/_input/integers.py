"""Integers too large for float64, such as nanoseconds since 1970: subtract first, then round."""

import numpy as np

from fastprml._arrays import FLOAT64, Array

EXACT_INTEGERS = 2**53  # float64 holds every integer up to this


def are_wide(*arrays: Array) -> bool:
    """Whether all hold integers, and some type has more digits than float64."""
    return all(a.dtype.kind in "iu" for a in arrays) and any(a.itemsize == 8 for a in arrays)


def any_large(integers: Array) -> bool:
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0))) > EXACT_INTEGERS // 2


def difference(first: Array, second: Array) -> Array:
    """``first - second`` for integers of any types, rounded once."""
    (first_high, first_low), (second_high, second_low) = _halves(first), _halves(second)
    return np.asarray((first_high - second_high) * 2.0**32 + (first_low - second_low))


def _halves(integers: Array) -> tuple[Array, Array]:
    wide = integers if integers.itemsize == 8 else integers.astype(np.int64)
    return (wide >> 32).astype(FLOAT64), (wide & 0xFFFFFFFF).astype(FLOAT64)


def centred(samples: Array, weights: Array | None, axis: int = 0) -> tuple[Array, Array | float]:
    """Large integers less the heaviest along ``axis``, and that origin. Others stay as they are.

    One row is enough to tell: if it is small and others are large, so is their spread.
    """
    if not (are_wide(samples) and samples.size):
        return samples, 0.0
    if weights is None or weights.ndim == 1:
        origin = samples.take([0 if weights is None else int(weights.argmax())], axis)
    else:
        samples = np.broadcast_to(samples, weights.shape)
        origin = np.take_along_axis(samples, weights.argmax(axis, keepdims=True), axis)
    if not any_large(origin):
        return samples, 0.0
    start = rounded_down(origin)
    return difference(samples, start.astype(origin.dtype)), start.squeeze(axis)


def rounded_down(integers: Array) -> Array:
    """The greatest float64 at or below each integer, which lies on the same side of any float."""
    if integers.itemsize < 8:
        return integers.astype(FLOAT64)
    spare = np.maximum(np.frexp(integers >> 11)[1] - 42, 0).astype(integers.dtype)
    return np.asarray(integers >> spare << spare, FLOAT64)
