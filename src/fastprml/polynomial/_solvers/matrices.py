"""Matrix products and factors in pieces short enough for Ctrl-C, and in double-double."""

import math

import numpy as np

from fastprml._arrays import Array, invert_upper

Pair = tuple[Array, Array]  # a high part, and a low part of the size of its rounding error

_PIECE = 2**32  # multiplications in one call of BLAS


def product(left: Array, right: Array) -> Array:
    """``left @ right``."""
    step = max(_PIECE // max(right.size, 1), 1)
    out = np.empty((len(left), right.shape[1]))
    for start in range(0, len(left), step):
        np.matmul(left[start : start + step], right, out=out[start : start + step])
    return out


def inverse_factor(gram: Array) -> Array:
    """Upper triangular F with ``F' gram F = I``, by halves, or else `LinAlgError`.

    SciPy has the parts of this, but its BLAS threads would spin against NumPy's.
    """
    if len(gram) <= 1500:
        return invert_upper(np.linalg.cholesky(gram).T)
    half, out = len(gram) // 2, np.zeros(gram.shape)
    first = out[:half, :half] = inverse_factor(gram[:half, :half])
    corner = product(first.T, gram[:half, half:])
    second = out[half:, half:] = inverse_factor(gram[half:, half:] - product(corner.T, corner))
    out[:half, half:] = -product(product(first, corner), second)
    return out


def exact_sum(first: Array, second: Array) -> Pair:
    """The rounded sum and its error."""
    total = first + second
    part = total - first
    return total, (first - (total - part)) + (second - part)


def plus(first: Pair, second: Pair) -> Pair:
    high, low = exact_sum(first[0], second[0])
    return exact_sum(high, low + (first[1] + second[1]))


def precise_product(left: Pair, right: Pair) -> Pair:
    """``left @ right`` to 106 bits of a row's largest entry times a column's.

    This is Ozaki's scheme: the leading bits are cut into slices so narrow that BLAS multiplies
    them without rounding, and only the products of what remains are rounded.
    """
    width = (53 - len(right[0]).bit_length()) // 2
    count = math.ceil(53 / width)
    high, low = np.zeros((2, len(left[0]), right[0].shape[1]))
    for i in range(0, len(high), 1024):
        rows, row_rests = _slices(left[0][i : i + 1024], left[1][i : i + 1024], 1, width, count)
        for j in range(0, high.shape[1], 512):
            at = np.s_[:, j : j + 512]
            columns, rests = _slices(right[0][at], right[1][at], 0, width, count)
            total, error = row_rests[-1] @ rests[0], np.zeros(())
            for level, row in enumerate(rows):
                for column in (*columns[: count - level], rests[count - level]):
                    total, lost = exact_sum(total, row @ column)
                    error = error + lost
            high[i : i + 1024][at], low[i : i + 1024][at] = exact_sum(total, error)
    return high, low


def _slices(
    high: Array, low: Array, axis: int, width: int, count: int
) -> tuple[list[Array], list[Array]]:
    """Slices of `width` bits, and what remains after none of them, one of them, and so on."""
    exponents = np.frexp(np.abs(high).max(axis=axis, keepdims=True))[1]
    slices, rests = [], [high]
    for level in range(1, count + 1):
        rounder = np.ldexp(1.5, exponents + 52 - level * width)
        slices.append((high + rounder) - rounder)
        high, low = exact_sum(high - slices[-1], low)
        rests.append(high)
    return slices, rests
