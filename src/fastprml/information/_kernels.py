"""The native modules of this topic, and arrays in types that NumPy computes in well."""

from typing import TYPE_CHECKING

import numpy as np

from fastprml._arrays import Array, DType, float_type
from fastprml._run.builds import Builds

if TYPE_CHECKING:
    from fastprml._native.information import (
        counting,
        joint_tables,
        measures,
        neighbors,
        pairs,
        quantiles,
    )

COUNTING: "Builds[counting.Kernels]" = Builds("counting")
JOINT_TABLES: "Builds[joint_tables.Kernels]" = Builds("joint_tables")
MEASURES: "Builds[measures.Kernels]" = Builds("measures")
NEIGHBORS: "Builds[neighbors.Kernels]" = Builds("neighbors")
PAIRS: "Builds[pairs.Kernels]" = Builds("pairs")
QUANTILES: "Builds[quantiles.Kernels]" = Builds("quantiles")

_C_TYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefd"))


def readable_type(array: Array) -> DType:
    return array.dtype.newbyteorder("=") if array.dtype.kind in "iub" else float_type(array)


def readable(block: Array) -> Array:
    """``block`` itself if it is aligned and of a machine number type, whatever its strides."""
    if (block.dtype in _C_TYPES or block.dtype.kind == "V") and block.flags.aligned:
        return block
    with np.errstate(all="ignore"):
        return block.astype(readable_type(block))
