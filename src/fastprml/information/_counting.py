"""Running the counting kernels over blocks of samples, for histograms and contingency tables."""

from typing import Any, NamedTuple

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._input.axes import check_rows, in_order_of, is_plain
from fastprml._input.containers import column_names
from fastprml._input.weights import check_weights
from fastprml._run.threads import ALONE, fold_blocks, map_blocks, plan
from fastprml.information._kernels import COUNTING, readable

# The first five are the places, after a table's own cells, where such samples are counted.
BELOW, ABOVE, REFUSED, DROPPED, MISSING, CLIPPED = range(6)


class Dimension(NamedTuple):
    samples: Array
    grid: Array | tuple[int, int]  # float64 edges, or the lowest whole number and how many
    outside: int  # what becomes of a sample off the grid. BELOW stands for ABOVE too.
    limits: tuple[float, float] | None = None  # beyond which it is off, if not the outer edges
    counts_gaps: bool = False  # whether NaN has a bin, after the others


MAX_DIMENSIONS = 32

_BLOCK = 2**18
_SCAN = 0.1  # nanoseconds to read a sample; to bin it takes about four times that


def in_one_order(arguments: tuple[Any, ...], names: list[str], weights: Any) -> list[Any]:
    """The arrays and then the weights, with their rows checked and named dimensions alike."""
    given = [*arguments, weights]
    if arguments and not all(map(is_plain, given)):
        given = [in_order_of(value, arguments[0]) for value in given]
        check_rows((*names, "sample_weight"), *given)
    return given


def common_shape(arrays: list[Array], name: str) -> tuple[int, ...]:
    """The shape of the arrays that were passed one per dimension."""
    if not 0 < len(arrays) <= MAX_DIMENSIONS:
        raise TypeError(
            f"{len(arrays)} arrays of {name} were passed. "
            f"Pass one for each dimension, up to {MAX_DIMENSIONS}."
        )
    shape = arrays[0].shape
    for i, array in enumerate(arrays):
        if not array.ndim:
            raise TypeError(
                f"{name}[{i}] is {array.item()!r}, not an array. Pass one array for each "
                "dimension, and options by keyword."
            )
        if array.shape != shape:
            raise ValueError(
                f"{name}[{i}] has shape {array.shape}, but {name}[0] has {shape}. "
                "Pass one entry for each sample in both."
            )
    return shape


def argument_names(name: str, arguments: tuple[Any, ...]) -> list[str]:
    """What error messages call the arrays that were passed one per dimension."""
    if len(arguments) > 1:
        return [f"{name}[{i}]" for i in range(len(arguments))]
    if arguments and not is_plain(arguments[0]) and len(column_names(arguments[0]) or ()) > 1:
        raise TypeError(f"{name} is a DataFrame. Pass its columns as separate arguments.")
    return [name]


def _flat_part(array: Array, start: int, stop: int) -> Array:
    """``array.ravel()[start:stop]``, copying at most three times that many entries."""
    if array.ndim == 1:
        return array[start:stop]
    if array.flags.c_contiguous:
        return array.reshape(-1)[start:stop]
    inner, stop = array.size // len(array), min(stop, array.size)
    first, last = start // inner, (stop - 1) // inner
    if inner <= stop - start:
        return array[first : last + 1].reshape(-1)[start - first * inner : stop - first * inner]
    return np.concatenate(
        [
            _flat_part(array[i], max(start - i * inner, 0), stop - i * inner)
            for i in range(first, last + 1)
        ]
    )


def _memory_order(array: Array) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def _cut(axes: list[Dimension], start: int, stop: int) -> list[Any]:
    return [(readable(_flat_part(axis[0], start, stop)), *axis[1:]) for axis in axes]


def count_cells(axes: list[Dimension], cells: int, weights: Array | None) -> Array:
    """The flat table of counts, followed by those that are set aside."""
    size = axes[0][0].size
    if axes[0][0].ndim > 1 and weights is None:  # sums of weights would depend on the layout
        order = _memory_order(axes[0][0])
        axes = [axis._replace(samples=axis.samples.transpose(order)) for axis in axes]
    count = COUNTING[FLOAT64].count

    def new_table() -> Array:
        return np.zeros(cells + MISSING + 1, np.int64 if weights is None else FLOAT64)

    def add(table: Array, start: int, stop: int) -> Array:
        masses = None if weights is None else readable(_flat_part(weights, start, stop))
        if not count(_cut(axes, start, stop), masses, table) and weights is not None:
            check_weights(weights, "sample_weight")
            raise ValueError("sample_weight is too large for float64. Rescale it.")
        return table

    cost = 4 * _SCAN * (len(axes) + (weights is not None))
    if size * cost <= 2 * ALONE:
        return add(new_table(), 0, size)
    # Each call first goes through the edges, which must stay a small part of its work.
    block, brief = plan(size, cost)
    block = min(max(min(block, 2 * _BLOCK), 64 * max(len(axis.grid) for axis in axes)), 2**22)

    def add_in_turn(start: int, stop: int) -> Array:
        table = new_table()
        for first in range(start, stop, block):
            add(table, first, min(first + block, stop))
        return table

    if 2 * cells > size or cells > 2**23:  # a second table would cost more than it saves
        return add_in_turn(0, size)
    if weights is None:
        tables = fold_blocks(add, new_table, size, block, brief)
    else:  # sums of floats depend on their order, so the parts cannot depend on the threads
        parts = 2 * max(1, min(8, size // (2 * block), size // (64 * cells), 2**21 // cells))
        tables = map_blocks(add_in_turn, size, -(-size // parts), brief)
    with np.errstate(over="ignore"):
        for table in tables[1:]:
            tables[0] += table
    return tables[0]


def locate(axis: Dimension, out: Array) -> None:
    """Write each sample's bin to ``out``, or the number of bins if it has none."""
    for start in range(0, len(out), 16 * _BLOCK):
        stop = start + 16 * _BLOCK
        COUNTING[FLOAT64].locate(_cut([axis], start, stop), out[start:stop])


def extremes(samples: Array, kept: Array | None = None) -> tuple[Any, Any]:
    """The lowest and highest kept sample, exactly and ignoring NaN; reversed if there is none."""
    kernel = COUNTING[FLOAT64].extremes
    if samples.ndim > 1:
        order = _memory_order(samples)
        samples, kept = samples.transpose(order), None if kept is None else kept.transpose(order)
    elif kept is None and len(samples) * _SCAN <= ALONE:
        return kernel(readable(samples))

    def run(start: int, stop: int) -> tuple[Any, Any]:
        block = _flat_part(samples, start, stop)
        return kernel(readable(block if kept is None else block[_flat_part(kept, start, stop)]))

    block, brief = plan(samples.size, _SCAN)
    found = map_blocks(run, samples.size, min(block, 4 * _BLOCK), brief)
    return min(low for low, _ in found), max(high for _, high in found)


def check_sums(counts: Array) -> None:
    if counts.dtype.kind == "f" and counts.size and extremes(counts.reshape(-1))[1] == np.inf:
        raise ValueError("sample_weight adds up to more than float64 can hold. Rescale it.")
