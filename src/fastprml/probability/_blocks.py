"""The kernels of probability and decisions, and how much of an array goes to one call of them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fastprml._arrays import FLOAT64, Array, DType, float_type
from fastprml._run.builds import Builds
from fastprml._run.memory import empty
from fastprml._run.threads import ALONE, RowIndex, map_rows, plan

if TYPE_CHECKING:
    from fastprml._native.probability import distributions, moments

T = TypeVar("T")

DISTRIBUTIONS: "Builds[distributions.Kernels]" = Builds("distributions")
MOMENTS: "Builds[moments.Kernels]" = Builds("moments")

READ = 0.012  # nanoseconds to read a byte and do a little with it. Costs are multiples of this.
BLOCK = 2**19  # the most elements that are converted, or copied, at a time


def working_type(table: Array) -> DType:
    """The build for rows of classes: the table's own type, if that can count its columns."""
    return float_type(table) if table.shape[-1] <= 2**24 else FLOAT64


def over_rows(
    task: Callable[..., T],
    table: Array,
    cost: float,
    cut: tuple[Any, ...],
    *shared: object,
    fewest: int = 1,
) -> list[T]:
    """``task(*cut, *shared)``, with the arrays in ``cut`` cut to each block of rows of ``table``.

    They have its leading axes. One may also be None, or a list of such arrays. The task takes
    ``cost`` times as long as reading the block, which has about ``fewest`` rows or more.
    """
    if table.nbytes * cost * READ <= ALONE:
        return [task(*cut, *shared)]
    return _over_blocks(task, table, cost, cut, shared, fewest)


def _over_blocks(
    task: Callable[..., T],
    table: Array,
    cost: float,
    cut: tuple[Any, ...],
    shared: tuple[Any, ...],
    fewest: int,
) -> list[T]:
    # Apart from `over_rows`, because a function pays for its closures at every call.
    def run(index: RowIndex, _: int) -> T:
        return task(*[_rows_of(argument, index) for argument in cut], *shared)

    width = table.shape[-1]
    count = table.size // width
    rows, brief = plan(count, width * max(table.itemsize, 4) * cost * READ)
    rows = max(min(rows, BLOCK // width), fewest)
    if is_side_by_side(table) and width <= BLOCK // 2:
        # Each column is read in stretches of many cache lines, and of whole vectors.
        rows = -(-max(rows, min(1024, 16 * BLOCK // width, count // 4)) // 64) * 64
    return map_rows(run, table.shape[:-1], rows, brief)


def _rows_of(argument: Any, index: RowIndex) -> Any:
    if type(argument) is list:
        return [array[index] for array in argument]
    return None if argument is None else part_of(argument, index)


def over_elements(task: Callable[[RowIndex, int], T], array: Array, cost: float) -> list[T]:
    """`map_rows` over the elements of ``array``, with a ``cost`` as in `over_rows`."""
    block, brief = plan(array.size, max(array.itemsize, 4) * cost * READ)
    return map_rows(task, array.shape, min(block, BLOCK), brief)


def is_side_by_side(table: Array) -> bool:
    return table.ndim == 2 and table.strides[0] == table.itemsize < table.strides[1]


def empty_table(like: Array, dtype: DType) -> Array:
    """A table for a kernel to fill, in Fortran order if ``like`` is: then no tile is turned."""
    flags = like.flags
    if flags.c_contiguous or (flags.f_contiguous and like.ndim == 2):
        return empty(like, dtype)
    return np.empty(like.shape, dtype)


def part_of(array: Array, index: RowIndex) -> Array:
    """``array[index]``, as an array even where it is one element."""
    return array[(*index, ...)] if index else array


def extent(array: Array) -> tuple[float, float, float]:
    """The sum, the minimum and the maximum. A NaN shows in the sum."""
    if array.nbytes * READ <= ALONE:
        return MOMENTS[FLOAT64].extent(array)
    return _extent_of_blocks(array)


def _extent_of_blocks(array: Array) -> tuple[float, float, float]:
    kernel = MOMENTS[FLOAT64].extent
    array = array.transpose(by_stride(array.strides))
    parts = over_elements(lambda index, _: kernel(array[index]), array, 1)
    totals, lows, highs = zip(*parts, strict=True)
    return sum(totals), min(lows), max(highs)


def by_stride(strides: tuple[int, ...]) -> list[int]:
    """The axes in the order that reads memory from start to end."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
