"""Weighted sums over samples, cut into blocks for the moment kernels."""

import math
from typing import Literal

import numpy as np

from fastprml._arrays import FLOAT64, Array, DType
from fastprml._input.options import check_cells
from fastprml._run.threads import ALONE, RowIndex, map_blocks, map_rows, plan
from fastprml.probability._blocks import BLOCK, MOMENTS, READ, by_stride, over_rows, part_of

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
    cost = (8 if weights is None else 12) * (2 * READ if statistic == "variance" else READ)
    if shaped.size * cost > ALONE or shaped.ndim > 2:
        return _reduce_blocks(statistic, series, dtype, weights, weight_scale, omit, ddof, cost)
    out = np.empty(len(shaped) if shaped.ndim == 2 else (), dtype)
    kernels = MOMENTS[FLOAT64]
    return out, kernels.series_statistic(series, weights, weight_scale, statistic, omit, ddof, out)


def _reduce_blocks(
    statistic: Statistic,
    series: Array,
    dtype: DType,
    weights: Array | None,
    weight_scale: float,
    omit: bool,
    ddof: float,
    cost: float,
) -> tuple[Array, Report]:
    kernels = MOMENTS[FLOAT64]
    shaped = weights if weights is not None and weights.ndim > 1 else series
    order = by_stride(shaped.strides[:-1])
    out = np.empty([shaped.shape[axis] for axis in order], dtype)
    series = _in_order(series, order)
    weights = None if weights is None else _in_order(weights, order)
    if series.ndim > 2 and (weights is None or weights.ndim == 1) and _can_merge(series):
        series = series.reshape(out.size, series.shape[-1])
    shaped = weights if weights is not None and weights.ndim > 1 else series
    results, length = out.reshape(shaped.shape[:-1]), shaped.shape[-1]
    size, brief = plan(shaped.size, cost)
    series_per_block, samples_per_block = _block_shape(shaped, min(max(size, 1), BLOCK))

    def reduce(index: RowIndex, _: int) -> Report:
        result = part_of(results, index)

        def block(start: int, stop: int) -> tuple[Array, Array | None, float, str, bool]:
            own = None if weights is None else _cut(weights, index, start, stop)
            return _cut(series, index, start, stop), own, weight_scale, statistic, omit

        if length <= samples_per_block:
            return kernels.series_statistic(*block(0, length), ddof, result)

        def part(start: int, stop: int) -> Array:
            return kernels.series_part(*block(start, stop), result.size)

        parts = map_blocks(part, length, samples_per_block, brief)
        return kernels.merge(parts, statistic, ddof, result)

    report = join_reports(map_rows(reduce, results.shape, series_per_block, brief))
    return out.transpose([order.index(axis) for axis in range(out.ndim)]), report


def join_reports(reports: list[Report]) -> Report:
    finite, masses, lows, highs = zip(*reports, strict=True)
    return all(finite), sum(masses), min(lows), max(highs)


def _in_order(array: Array, order: list[int]) -> Array:
    return array.transpose(*order, -1) if array.ndim > 2 else array


def _can_merge(series: Array) -> bool:
    steps, sizes = series.strides[:-1], series.shape[:-1]
    return all(steps[i - 1] == steps[i] * sizes[i] for i in range(1, len(sizes)))


def _block_shape(series: Array, size: int) -> tuple[int, int]:
    """The most series, and the most samples of each, in one block."""
    length = max(series.shape[-1], 1)
    count = -(-size // length)
    if series.ndim == 1 or abs(series.strides[-2]) >= abs(series.strides[-1]):
        return count, size
    # Series that lie side by side are read in runs long enough for the prefetcher.
    count = max(count, 2048)
    if series.shape[-2] * length >= 2**12:  # then a block is worth a call, and needs no copy
        count = min(count, series.shape[-2])
    return count, max(-(-size // count), 256)


def _cut(array: Array, index: RowIndex, start: int, stop: int) -> Array:
    block = (array[index] if array.ndim > 1 else array)[..., start:stop]
    return block.reshape(math.prod(block.shape[:-1]), stop - start) if block.ndim > 2 else block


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
    kernels = MOMENTS[FLOAT64]

    # A part holds every pair of columns, so a block needs many more rows than columns.
    cost = (3 * columns + shape[0] * shape[1] / (8 if y is None else 4)) / shape[0]
    fewest = max(8 * min(shape), 256)
    parts = over_rows(
        kernels.covariance_part, x, cost, (x, y, weights), weight_scale, omit, fewest=fewest
    )
    mean, covariance = np.empty(columns), np.empty(shape)
    return mean, covariance, kernels.merge_covariance(parts, ddof, mean, covariance)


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
