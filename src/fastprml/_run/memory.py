"""Memory for results. Faulting in fresh pages can cost more than the arithmetic that fills them.

So the memory of a large result is kept when the result is freed, for the next one of about its
size. It goes back to the system once it has lain unused for a second or two.
"""

import contextlib
import math
import os
import threading
import time
import weakref
from queue import SimpleQueue
from typing import Literal

import numpy as np

from fastprml._arrays import Array, DType

SMALLEST_KEPT, MOST_KEPT = 2**20, 2**29  # bytes: of one result, and of all that are kept
IDLE_SECONDS = 1.0
_HUGE_PAGE = 2**21


class _Store:
    """It takes no lock, since a result may be freed in any thread, and in the middle of a call."""

    def __init__(self) -> None:
        self.kept: dict[int, tuple[Array, float]] = {}  # the oldest first, each with its time
        self._freed: SimpleQueue[None] = SimpleQueue()
        self._tended = False

    def take(self, size: int) -> Array:
        for key, (block, _) in reversed(list(self.kept.items())):
            taken = self.kept.pop(key, None) if size <= len(block) <= size + size // 4 else None
            if taken:  # and not by another thread
                return block
        if not self._tended:
            self._tended = True
            with contextlib.suppress(RuntimeError):  # at interpreter exit
                threading.Thread(target=self._tend, name="fastprml-memory", daemon=True).start()
        # Whole huge pages take one fault each, where ragged ends take hundreds.
        margin = _HUGE_PAGE * (size > 8 * _HUGE_PAGE) or 64
        try:
            block = np.empty(size + 2 * margin, np.uint8)
        except MemoryError:
            self.kept.clear()
            block = np.empty(size + 2 * margin, np.uint8)
        return block[-block.ctypes.data % margin :][:size]

    def give_back(self, block: Array) -> None:
        self.kept[id(block)] = block, time.monotonic()
        total = 0
        for key, (own, _) in reversed(list(self.kept.items())):
            if (total := total + len(own)) > MOST_KEPT:
                self.kept.pop(key, None)
        if self._freed.empty():
            self._freed.put(None)

    def _tend(self) -> None:
        while True:
            self._freed.get()
            while self.kept:
                time.sleep(IDLE_SECONDS)
                self._drop(time.monotonic() - IDLE_SECONDS)

    def _drop(self, before: float) -> None:
        for key, (_, since) in list(self.kept.items()):
            if since <= before:
                self.kept.pop(key, None)


STORE = _Store()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Store.__init__(STORE))


def empty(shape: tuple[int, ...], dtype: DType, order: Literal["C", "F"] = "C") -> Array:
    """As ``np.empty``."""
    count = math.prod(shape)
    if not count * dtype.itemsize >= SMALLEST_KEPT:
        return np.empty(shape, dtype, order)
    block = STORE.take(count * dtype.itemsize)
    # Every view of the result keeps this array alive, and not the block.
    flat = np.frombuffer(block.data, dtype, count)
    if len(block) <= MOST_KEPT:
        weakref.finalize(flat, STORE.give_back, block).atexit = False
    return flat.reshape(shape, order=order)


def empty_like(like: Array, dtype: DType) -> Array:
    """As ``np.empty_like``."""
    if like.size * dtype.itemsize < SMALLEST_KEPT:
        return np.empty_like(like, dtype)
    order = by_stride(like.strides) if all(like.strides) else list(range(like.ndim))
    return empty(tuple(like.shape[axis] for axis in order), dtype).transpose(np.argsort(order))


def by_stride(strides: tuple[int, ...]) -> list[int]:
    """The axes in the order that reads memory from start to end."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
