"""Reading joint tables, dense or sparse, and the two sums that their measures are made of."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastprml._arrays import FLOAT64, Array, float_type
from fastprml._input.containers import has
from fastprml._input.numbers import as_numbers
from fastprml.information._cells import BLOCK, Cells, add_up, cell_keys, renumber, sums_by
from fastprml.information._contingencies import Contingency
from fastprml.information._histograms import Histogram
from fastprml.information._kernels import JOINT_TABLES
from fastprml.information._rows import (
    ENTROPY,
    KL,
    check_counts,
    measure_counts,
    measure_rows,
    rescaled,
)

Table = Array | Cells

_SMALL_TABLE = 2**17  # cells
_NOISE = 1e-28


def as_table(table: Any, dimensions: int | None) -> Table:
    """``table`` as cells, or as an array whose last ``dimensions`` axes are the table."""
    if isinstance(table, Contingency):
        result = table._table
    elif isinstance(table, Histogram):
        result = table.counts
    elif has(table, "tocoo"):
        result = _from_scipy(table)
    else:
        array = as_numbers(table, "table")
        if array.ndim < (dimensions or 2):
            raise ValueError(
                f"table has shape {array.shape}. Pass joint counts with {dimensions or 2} axes, "
                "such as the result of contingency or histogram."
            )
        return array
    if dimensions and len(result.shape) != dimensions:
        raise ValueError(
            f"table has {len(result.shape)} dimension(s). Count {dimensions} columns together."
        )
    if isinstance(result, Cells) and not len(result.counts):
        raise ValueError("table is all zero, so not a distribution. Pass some counts.")
    return result


def _from_scipy(table: Any) -> Cells:
    entries = table.tocoo()
    indices, counts = tuple(entries.coords), as_numbers(entries.data, "table")
    if not (valid := (counts >= 0) & (counts < np.inf)).all():
        first = valid.argmin()
        raise ValueError(
            f"table[{', '.join(str(index[first]) for index in indices)}] is {counts[first]}. "
            "Pass counts or probabilities, which are finite and not negative."
        )
    if not counts.all():
        indices, counts = tuple(index[counts > 0] for index in indices), counts[counts > 0]
    if getattr(table, "has_canonical_format", False):
        return Cells(indices, counts, table.shape)
    return add_up(indices, counts.astype(FLOAT64), table.shape)


def in_units(nats: float | Array, table: Table, unit: float = 1) -> float | Array:
    """A result as users get it: a float, or an array in the table's float type."""
    if isinstance(nats, float) or not nats.ndim or isinstance(table, Cells):
        return float(nats) / unit
    return (nats / unit).astype(float_type(table), order="C", copy=False)


def _checked(compute: Callable[[Array], Array], table: Array, dimensions: int) -> Array:
    """``compute(table)``, which has NaN for a table that is invalid or out of range."""
    if all(table.shape[-dimensions:]):
        nats = compute(table)
        if not math.isnan(nats.item() if nats.size == 1 else nats.max(initial=0)):
            return nats
    axes = tuple(range(table.ndim - dimensions, table.ndim))
    check_counts(table, "table", axes)
    return compute(rescaled(table, axes)[0])


def information(table: Table, dimensions: int = 2, correct: bool = False) -> float | Array:
    """I[x; y] or, with three dimensions, I[x; y | z], in nats."""
    if isinstance(table, Cells):
        return _without_noise(_sparse_information(table, correct), table.counts, None)

    def compute(counts: Array) -> Array:
        if dimensions == 2:
            return _dense_information(counts[..., None, :, :], correct, 1)
        return _dense_information(counts.swapaxes(-1, -2).swapaxes(-2, -3), correct, 1)

    nats = _checked(compute, table, dimensions)[0]
    return _without_noise(nats, table, tuple(range(-dimensions, 0)))


def _without_noise(nats: Any, counts: Array, axes: tuple[int, ...] | None) -> float | Array:
    """Sums past 2**53 are rounded, which leaves an independent table some 1e-32 above 0."""
    result: float | Array = nats
    if (axes is None or counts.itemsize >= 8) and (
        0 < nats < _NOISE if isinstance(nats, float) else ((nats > 0) & (nats < _NOISE)).any()
    ):
        with np.errstate(over="ignore"):
            result = nats * ((nats >= _NOISE) | (counts.sum(axes, FLOAT64) < 2**53))
    return result


def information_and_entropies(table: Table) -> Array:
    """I[x; y], and then H[x] and H[y] in either order, along the first axis."""
    if not isinstance(table, Cells):
        return _checked(lambda t: _dense_information(t[..., None, :, :], False, 3), table, 2)
    table = table._replace(counts=_moderate(table.counts))
    entropies = [plain_entropy(margin(table, axis)) for axis in (0, 1)]
    return np.array([_sparse_information(table, False), *entropies])


def plain_entropy(counts: Array) -> float:
    return float(measure_counts(ENTROPY, counts, counts, -1, 0.0, 1.0))


def _dense_information(tables: Array, correct: bool, outputs: int) -> Array:
    """Of tables with axes (..., layers, rows, columns). Three outputs include the entropies."""
    batch, shape = tables.shape[:-3], tables.shape[-3:]
    nats = np.empty((outputs, *batch))
    if math.prod(shape) <= _SMALL_TABLE:
        JOINT_TABLES[FLOAT64].information(tables.reshape(-1, *shape), correct, nats)
        return nats
    for index in np.ndindex(batch):
        nats[:, *index] = _large_information(tables[index], correct, outputs)
    return nats


def _large_information(layers: Array, correct: bool, outputs: int) -> list[float]:
    """As the mean divergence of the rows of each layer from their sum."""
    _, height, width = layers.shape
    if height < width >> 10 or (
        abs(layers.strides[1]) < abs(layers.strides[2]) and width > height >> 10
    ):
        layers = layers.swapaxes(1, 2)
    with np.errstate(all="ignore"):
        margins = np.einsum("zij->zj", layers, dtype=FLOAT64, casting="unsafe")
    mean, totals = _mean_of_rows(KL, layers, np.broadcast_to(margins[:, None], layers.shape), 2)
    if math.isnan(nats := float(mean)):
        return [nats] * outputs
    if correct:
        freedom = np.count_nonzero(layers) - np.count_nonzero(totals) - np.count_nonzero(margins)
        freedom += np.count_nonzero(totals.any(axis=1))
        nats = max(nats - float(freedom / (2 * totals.sum())), 0)
    return [nats] if outputs == 1 else [nats, plain_entropy(totals[0]), plain_entropy(margins[0])]


def _mean_of_rows(measure: int, p: Array, q: Array, row_axes: int) -> tuple[Array, Array]:
    """The mean of a measure over a table's rows, weighted by their totals, and those totals."""
    (values, totals), failed = measure_rows(measure, p, q, with_totals=True)
    axes = (-1, -2)[:row_axes]
    if not failed:
        values *= totals
        return np.asarray(np.add.reduce(values, axes) / np.add.reduce(totals, axes)), totals
    with np.errstate(all="ignore"):
        values[(totals < 2.0**-200) & (totals >= 0)] = 0  # empty, or too light to matter
        grand_total = totals.sum(axes)
        mean = (values * totals).sum(axes) / grand_total
        return np.where(grand_total > 2.0**-100, mean, np.nan), totals


def uncertainty(table: Table, given: int) -> float | Array:
    """The entropy of one axis given the other, in nats."""
    if not isinstance(table, Cells):

        def compute(counts: Array) -> Array:
            rows = counts.swapaxes(-1, -2) if given else counts
            return _mean_of_rows(ENTROPY, rows, rows, 1)[0]

        return _checked(compute, table, 2)
    rows, height = renumber(table.indices[given], table.shape[given])
    counts = _moderate(table.counts).astype(FLOAT64)
    totals = sums_by(rows, counts, height).take(rows)
    others = totals - counts
    if table.counts.dtype.kind in "fV":
        # That difference has no digits left where one count is nearly all of its row.
        dominant = counts > 0.75 * totals
        others[dominant] = sums_by(rows, counts * ~dominant, height)[rows[dominant]]
    others /= np.maximum(counts, counts.max() * 1e-290)  # so light a cell adds nothing
    return float((counts * np.log1p(others, out=others)).sum() / counts.sum())


def whole_entropy(table: Table) -> float | Array:
    """The entropy of all the cells, in nats."""
    if isinstance(table, Cells):
        return plain_entropy(table.counts)

    def compute(counts: Array) -> Array:
        rows = counts.swapaxes(-1, -2) if counts.strides[-2] < counts.strides[-1] else counts
        *batch, height, width = rows.shape
        if rows.strides[-2] == width * rows.strides[-1] or rows.size <= _SMALL_TABLE:
            cells = rows.reshape(*batch, height * width)
            return measure_rows(
                ENTROPY, cells, cells, dtype=float_type(cells) if batch else FLOAT64
            )[0]
        # Flattening would copy the table; the chain rule does not.
        within, totals = _mean_of_rows(ENTROPY, rows, rows, 1)
        return np.asarray(within + measure_rows(ENTROPY, totals, totals)[0])

    return _checked(compute, table, 2)


def _moderate(counts: Array) -> Array:
    """Counts, times a power of two if their sums could leave the range of floats."""
    if counts.dtype.kind == "f" and counts.itemsize >= 8 and not 1e-15 < counts.max() < 1e100:
        return rescaled(counts, (0,))[0]
    return counts


def _sparse_information(table: Cells, correct: bool) -> float:
    """The cells' terms, and for the empty ones the mass that independence would put there."""
    (x, y, *z), counts, shape = table
    if z:  # a row or a column is then one of a layer
        layers, depth = renumber(z[0], shape[2])
        x, height = renumber(*cell_keys((layers, x), (depth, shape[0])))
        y, width = renumber(*cell_keys((layers, y), (depth, shape[1])))
    else:
        (x, height), (y, width) = renumber(x, shape[0]), renumber(y, shape[1])
    row_layers, column_layers = np.zeros(height, np.intp), np.zeros(width, np.intp)
    if z:
        row_layers[x], column_layers[y] = layers, layers
    counts = _moderate(counts)
    row_sums, column_sums = sums_by(x, counts, height), sums_by(y, counts, width)
    if 1 in (np.count_nonzero(row_sums), np.count_nonzero(column_sums)):
        return 0.0  # a constant tells nothing, however the sums are rounded
    total = float(row_sums.sum())
    # The total goes just under 1, where the coarse parts below hold most of each sum.
    lift = 2.0 ** -math.frexp(total * (1 + 1e-9))[1]
    row_sums, column_sums = row_sums * lift, column_sums * lift
    coarse = (column_sums + 2) - 2
    parts = np.array([np.bincount(column_layers, c) for c in (coarse, column_sums - coarse)])
    totals, lacking = (parts[0] + parts[1]).take(row_layers), parts.T.take(row_layers, 0)
    margins = row_sums, column_sums, totals, lacking
    nats = 0.0
    for start in range(0, len(counts), BLOCK):
        rows, columns, cells = (a[start : start + BLOCK] for a in (x, y, counts))
        nats += JOINT_TABLES[FLOAT64].sparse_terms(rows, columns, cells, lift, *margins)
    missing = np.maximum(lacking[:, 0] + lacking[:, 1], 0) / np.maximum(totals, 1e-300)
    nats = (nats + float((row_sums * missing).sum())) / (total * lift)
    if correct:
        freedom = len(counts) - np.count_nonzero(row_sums) - np.count_nonzero(column_sums)
        freedom += np.count_nonzero(np.bincount(row_layers, row_sums))
        nats -= float(freedom / (2 * table.counts.sum(dtype=FLOAT64)))
    return max(nats, 0.0)


def margin(table: Table, axis: int) -> Array:
    """The sums of a checked table that keep axis 0 or 1; inf where they overflow."""
    with np.errstate(over="ignore"):
        if isinstance(table, Cells):
            index, size = renumber(table.indices[axis], table.shape[axis])
            return sums_by(index, table.counts, size)
        kept = "...ij->...j" if axis else "...ij->...i"
        return np.asarray(np.einsum(kept, table, dtype=FLOAT64, casting="unsafe"))
