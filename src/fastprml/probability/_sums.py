"""Weighted sums over samples."""

from typing import Literal

import numpy as np

from fastprml._arrays import FLOAT64, Array, DType
from fastprml._input.options import check_cells
from fastprml._run.memory import by_stride, empty
from fastprml.probability._kernels import BLOCK, MOMENTS

Statistic = Literal["total", "mean", "variance"]
# Whether every result is finite; then the sum, the least and the greatest of the series' masses. A
# mass is the sum of the weights, or a total itself. A negative term makes their sum NaN.
Report = tuple[bool, float, float, float]

# Beyond this many entries, or columns, a covariance is faster through BLAS.
_NATIVE_ENTRIES = 128**2
_NATIVE_COLUMNS = 2048


def reduce_series(
    statistic: Statistic,
    series: Array,
    dtype: DType,
    weights: Array | None = None,
    weight_scale: float = 1.0,
    omit: bool = False,
    ddof: float = 0.0,
) -> tuple[Array, Report]:
    """The statistic along the last axis.

    ``weights`` and ``series`` have the same shape, or one of them is a single series. A total is
    not weighted.
    """
    shaped = weights if weights is not None and weights.ndim > 1 else series
    kernel = MOMENTS[FLOAT64].series_statistic
    if shaped.ndim <= 2:
        out = empty(shaped.shape[:-1], dtype)
        return out, kernel(series, weights, weight_scale, statistic, omit, ddof, out)
    order = by_stride(shaped.strides[:-1])
    out = empty(tuple(shaped.shape[axis] for axis in order), dtype)
    series = _in_order(series, order)
    weights = None if weights is None else _in_order(weights, order)
    report = kernel(series, weights, weight_scale, statistic, omit, ddof, out)
    return out.transpose(np.argsort(order)), report


def join_reports(reports: list[Report]) -> Report:
    finite, masses, lows, highs = zip(*reports, strict=True)
    return all(finite), sum(masses), min(lows), max(highs)


def _in_order(array: Array, order: list[int]) -> Array:
    return array.transpose(*order, -1) if array.ndim > 2 else array


def mean_and_covariance(
    x: Array, y: Array | None, weights: Array | None, weight_scale: float, omit: bool, ddof: float
) -> tuple[Array, Array, bool]:
    """The means of the columns of ``x`` and then ``y``, their covariance, and if all are finite."""
    shape = x.shape[1], (x if y is None else y).shape[1]
    columns = x.shape[1] + (0 if y is None else y.shape[1])
    if shape[0] * shape[1] > _NATIVE_ENTRIES or columns > _NATIVE_COLUMNS:
        way_out = "Rows are samples and columns are variables: is it transposed?"
        check_cells(shape, "The covariance", way_out)
        return _through_blas(x, y, weights, weight_scale, omit, ddof)
    mean, result = np.empty(columns), np.empty(shape)
    finite = MOMENTS[FLOAT64].covariance(x, y, weights, weight_scale, omit, ddof, mean, result)
    return mean, result, finite


def _through_blas(
    x: Array, y: Array | None, weights: Array | None, weight_scale: float, omit: bool, ddof: float
) -> tuple[Array, Array, bool]:
    tables = [x] if y is None else [x, y]
    w = np.ones(len(x)) if weights is None else np.multiply(weights, weight_scale, dtype=FLOAT64)
    with np.errstate(all="ignore"):
        for table in tables if omit else ():
            w[np.isnan(np.maximum.reduce(table, axis=1))] = 0
        weighted = w if omit or weights is not None else None
        shifts = [reduce_series("mean", table.T, FLOAT64, weighted)[0] for table in tables]
        residuals = [np.zeros(len(shift)) for shift in shifts]
        products = None
        rows = max(8 * BLOCK // sum(map(len, shifts)), 256)
        for start in range(0, len(x), rows):
            roots = np.sqrt(w[start : start + rows])
            blocks = []
            for table, shift, residual in zip(tables, shifts, residuals, strict=True):
                block = np.subtract(table[start : start + rows], shift, dtype=FLOAT64)
                if weighted is not None:
                    block[roots == 0] = 0
                    block *= roots[:, None]
                residual += roots @ block
                blocks.append(block)
            product = blocks[0].T @ blocks[-1]
            products = product if products is None else np.add(products, product, out=products)
        assert products is not None
        # The shifts are the means as rounded. What is left matters if the spread is as small.
        total = w.sum()
        offsets = [residual / total for residual in residuals]
        mean = np.concatenate(shifts) + np.concatenate(offsets)
        products -= np.outer(offsets[0] * np.sqrt(total), offsets[-1] * np.sqrt(total))
        # As in the kernels, from the pairs of weights: the sum of their squares would cancel.
        divisor = total * (1 - ddof) + 2 * ddof * (w[1:] @ w[:-1].cumsum() / total)
        products /= divisor if divisor > total * max(ddof - 1, 0) * 2.0**-46 else np.nan
    return mean, products, bool(np.isfinite(products).all())
