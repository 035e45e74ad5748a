"""Checking and factoring a covariance matrix."""

import bisect
import math

import numpy as np

from fastprml._arrays import Array, invert_upper
from fastprml._input.refusal import is_not_finite, refuse
from fastprml._run.blas import SERIAL_BLAS
from fastprml.probability._kernels import extent

# Rounding leaves a column that depends on the others about this share of its variance, for each
# dimension. So Cholesky's method can succeed on a singular matrix.
_NOISE = 16 * 2.0**-52
_UNTHREADED = 31  # dimensions; past them OpenBLAS may use its threads, which would hang a fork


def symmetric(matrix: Array, spacing: float) -> Array:
    """``matrix`` without the asymmetry that rounding leaves, even in an inverse."""
    refuse(matrix, "covariance", is_not_finite, "Pass finite numbers.")
    if (matrix == matrix.T).all():
        return matrix
    scales = np.sqrt(np.abs(matrix.diagonal()))
    half = matrix / 2
    uneven = np.abs(half - half.T) > max(math.sqrt(spacing), 1e-6) * np.outer(scales, scales)
    if uneven.any():
        i, j = np.argwhere(uneven)[0]
        raise ValueError(
            f"covariance[{i}, {j}] is {matrix[i, j]} but covariance[{j}, {i}] is {matrix[j, i]}. "
            "Pass a symmetric matrix."
        )
    return np.asarray(half + half.T)


def lower_factor(matrix: Array, noise: Array) -> Array | None:
    """``L`` with ``L Lᵀ = matrix``, or None unless ``matrix`` is clearly positive definite.

    ``noise`` is the share of each variance that the rounding of the caller's numbers could explain.
    """
    try:
        with SERIAL_BLAS.when(len(matrix) > _UNTHREADED):
            if noise.any():
                np.linalg.cholesky(matrix - np.diag(noise * matrix.diagonal()))
            factor = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None
    shares = factor.diagonal() ** 2 / matrix.diagonal()
    return factor if extent(shares)[1] > _NOISE * len(matrix) else None


def first_dependent(matrix: Array, noise: Array) -> int:
    """The first column that keeps ``matrix`` from being positive definite."""

    def fails(column: int) -> bool:
        return lower_factor(matrix[: column + 1, : column + 1], noise[: column + 1]) is None

    return bisect.bisect_left(range(len(matrix) - 1), True, key=fails)


def inverse_factor(factor: Array) -> Array:
    """The inverse of a lower triangle, in C order."""
    with SERIAL_BLAS.when(len(factor) > _UNTHREADED):
        return invert_upper(factor.copy().T).T
