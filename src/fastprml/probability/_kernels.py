"""The native modules of this topic, and the tables that suit them."""

from typing import TYPE_CHECKING

from fastprml._arrays import FLOAT64, Array, DType, float_type
from fastprml._run.builds import Builds
from fastprml._run.memory import empty

if TYPE_CHECKING:
    from fastprml._native.probability import distributions, moments

DISTRIBUTIONS: "Builds[distributions.Kernels]" = Builds("distributions")
MOMENTS: "Builds[moments.Kernels]" = Builds("moments")

BLOCK = 2**19  # the most elements that NumPy converts, or copies, at a time


def working_type(table: Array) -> DType:
    """The build for rows of classes: the table's own type, if that can count its columns."""
    return float_type(table) if table.shape[-1] <= 2**24 else FLOAT64


def empty_table(like: Array, dtype: DType, width: int | None = None) -> Array:
    """A table for a kernel to fill, in Fortran order if ``like`` is: then no tile is turned."""
    side_by_side = like.ndim == 2 and like.strides[0] == like.itemsize < like.strides[1]
    shape = like.shape if width is None else (*like.shape[:-1], width)
    return empty(shape, dtype, "F" if side_by_side else "C")


def extent(array: Array) -> tuple[float, float, float]:
    """The sum, the minimum and the maximum. A NaN shows in the sum."""
    return MOMENTS[FLOAT64].extent(array)
