"""Room for results. Faulting in fresh pages can cost more than the arithmetic that fills them."""

import numpy as np

from fastprml._arrays import Array, DType

HUGE_PAGE = 2**21
ALWAYS_FRESH = 2**25  # bytes. The C library keeps no freed block this large for reuse.
SMALL = 2**16


def empty(like: Array, dtype: DType, together: int = 1) -> Array:
    """As ``np.empty_like``, for one of so many arrays that are made and freed ``together``."""
    n_bytes = like.size * dtype.itemsize
    if together * n_bytes < ALWAYS_FRESH or not like.flags.forc:
        return np.empty_like(like, dtype)
    # Whole huge pages take one fault each, where ragged ends take hundreds. The margin is not used.
    block = np.empty((n_bytes | (HUGE_PAGE - 1)) + HUGE_PAGE, np.uint8)
    start = -block.ctypes.data % HUGE_PAGE
    return _shaped(block[start : start + n_bytes].view(dtype), like)


def empty_pair(like: Array, dtype: DType) -> tuple[Array, Array]:
    """Two of `empty`, in one block if it can be reused: two freed blocks are seldom kept."""
    if SMALL < 2 * like.size * dtype.itemsize < ALWAYS_FRESH and like.flags.forc:
        first, second = np.empty((2, like.size), dtype)
        return _shaped(first, like), _shaped(second, like)
    return empty(like, dtype, 2), empty(like, dtype, 2)


def _shaped(flat: Array, like: Array) -> Array:
    return flat.reshape(like.shape, order="C" if like.flags.c_contiguous else "F")
