"""Weighted sums over samples."""

import math
from typing import Literal

import numpy as np

from fastprml._arrays import FLOAT64, Array, DType
from fastprml._input.options import check_cells
from fastprml._run.memory import by_stride, empty
from fastprml.probability._kernels import MOMENTS

Statistic = Literal["total", "mean", "variance"]
# Whether every result is finite; then the sum, the least and the greatest of the series' masses. A
# mass is the sum of the weights, or a total itself. A negative term makes their sum NaN.
Report = tuple[bool, float, float, float]

# Beyond any of these, a covariance is faster in two passes.
_MOST_ENTRIES, _MOST_COLUMNS = 100**2, 2048
_FEW_COLUMNS = 36  # on each side, for complete rows in C order
_PIECE = 2048  # rows; a piece of a table that has to be decoded is held whole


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
    has_long_rows = min(shape) > _FEW_COLUMNS and not omit and x.strides[1] == x.itemsize
    if has_long_rows or shape[0] * shape[1] > _MOST_ENTRIES or columns > _MOST_COLUMNS:
        way_out = "Rows are samples and columns are variables: is it transposed?"
        check_cells(shape, "The covariance", way_out)
        return _in_two_passes(x, y, weights, weight_scale, omit, ddof)
    mean, result = np.empty(columns), np.empty(shape)
    finite = MOMENTS[FLOAT64].covariance(x, y, weights, weight_scale, omit, ddof, mean, result)
    return mean, result, finite


@np.errstate(all="ignore")
def _in_two_passes(
    x: Array, y: Array | None, weights: Array | None, weight_scale: float, omit: bool, ddof: float
) -> tuple[Array, Array, bool]:
    tables, w = [x] if y is None else [x, y], None
    if omit or weights is not None:
        w = (
            np.ones(len(x))
            if weights is None
            else np.multiply(weights, weight_scale, dtype=FLOAT64)
        )
        for table in tables if omit else ():
            w[np.isnan(np.maximum.reduce(table, axis=1))] = 0
    shifts = [reduce_series("mean", table.T, FLOAT64, w)[0] for table in tables]
    shape = len(shifts[0]) + 1, len(shifts[-1]) + 1
    # Threads share the squares of a large result, and the rows for a small one.
    pieces = max(min(len(x) // 1024, 2 * (2**18 // math.prod(shape)), 32) // 2 * 2, 1)
    parts = np.zeros((pieces, *shape))
    for start in range(0, len(x), pieces * _PIECE):
        rows = slice(start, start + pieces * _PIECE)
        own = [table[rows] for table in tables]
        MOMENTS[FLOAT64].add_scatter(
            parts, own[0], own[-1], shifts[0], shifts[-1], None if w is None else w[rows]
        )
    sums, total = parts.sum(axis=0) if pieces > 1 else parts[0], len(x) if w is None else w.sum()
    # The shifts are the means as rounded. What is left matters if the spread is as small.
    offsets = [sums[:-1, -1] / total] + ([] if y is None else [sums[-1, :-1] / total])
    products = np.outer(offsets[0] * np.sqrt(total), offsets[-1] * np.sqrt(total))
    np.subtract(sums[:-1, :-1], products, out=products)
    # As in the kernels, from the pairs of weights: the sum of their squares would cancel.
    pairs = total * (total - 1) / 2 if w is None or not ddof else (w[1:] * w[:-1].cumsum()).sum()
    divisor = total * (1 - ddof) + 2 * ddof * (pairs / total)
    products /= divisor if divisor > total * max(ddof - 1, 0) * 2.0**-46 else np.nan
    mean = np.concatenate(shifts) + np.concatenate(offsets)
    return mean, products, bool(np.isfinite(products).all())
