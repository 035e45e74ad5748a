"""What histograms and contingency tables share: their arguments, and the counting kernel."""

from typing import Any, NamedTuple

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._input.axes import check_rows, in_order_of, is_plain
from fastprml._input.containers import column_names
from fastprml._input.weights import check_weights
from fastprml._run.helpers import map_rows
from fastprml.information._kernels import COUNTING

# The first five are the places, after a table's own cells, where such samples are counted.
BELOW, ABOVE, REFUSED, DROPPED, MISSING, CLIPPED = range(6)


class Dimension(NamedTuple):
    samples: Array
    grid: Array | tuple[int, int]  # float64 edges, or the lowest whole number and how many
    outside: int  # what becomes of a sample off the grid. BELOW stands for ABOVE too.
    limits: tuple[float, float] | None = None  # beyond which it is off, if not the outer edges
    counts_gaps: bool = False  # whether NaN has a bin, after the others


MAX_DIMENSIONS = 32
# So many narrow samples are counted by value first, and then only their values are put in bins.
_BY_PATTERN = range(2**18, 2**32)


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


def count_cells(axes: list[Dimension], cells: int, weights: Array | None) -> Array:
    """The flat table of counts, followed by those that are set aside."""
    samples = axes[0].samples
    if samples.itemsize <= 2 and weights is None and len(axes) == 1 and samples.size in _BY_PATTERN:
        bits = np.dtype(f"u{samples.itemsize}")
        repeats = COUNTING[FLOAT64].count_patterns(samples.view(bits))
        values = np.arange(len(repeats), dtype=bits).view(samples.dtype)
        return count_cells([axes[0]._replace(samples=values)], cells, repeats).astype(np.int64)
    table = np.zeros(cells + MISSING + 1, np.int64 if weights is None else FLOAT64)
    if not COUNTING[FLOAT64].count(axes, weights, table) and weights is not None:
        check_weights(weights)
        raise ValueError("sample_weight is too large for float64. Rescale it.")
    return table


def extremes(samples: Array, kept: Array | None = None) -> tuple[Any, Any]:
    """The lowest and highest kept sample, exactly and ignoring NaN; reversed if there is none."""
    kernel = COUNTING[FLOAT64].extremes
    if kept is None:
        return kernel(samples)
    found = map_rows(lambda index, _: kernel(samples[index][kept[index]]), samples.shape, 2**20)
    return min(low for low, _ in found), max(high for _, high in found)


def check_sums(counts: Array) -> None:
    if counts.dtype.kind == "f" and counts.size and extremes(counts)[1] == np.inf:
        raise ValueError("sample_weight adds up to more than float64 can hold. Rescale it.")
