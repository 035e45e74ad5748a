"""The three matrix products of a linear layer, for a chunk of rows at a time.

Each call of BLAS has one thread and a tile that depends on the input alone. The tiles are the
parallel work, so the number of threads changes no bit, and BLAS's threads never spin beside ours.
"""

import os
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from fastprml._arrays import FLOAT64, Array, DType, dense
from fastprml._lazy import lazy
from fastprml._run.helpers import map_blocks
from fastprml._run.memory import empty_like

BUFFER_BYTES = 54 * 10**6  # for the logits and the partial gradients, which leaves 10 MB for tiles
_TILE_BYTES = 3 * 2**19  # of the weight
_MOST_SPANS = 16
_LEAST_WORK = 2**23  # multiplications, for a thread to be worth waking


class _SerialBlas:
    """Holds BLAS to one thread for as long as any thread is inside this context."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    @lazy
    def _libraries(self) -> Any:
        return ThreadpoolController().select(user_api="blas")  # finding them takes milliseconds

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit = self._libraries.limit(limits=1)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()

    def after_fork(self) -> None:
        """The threads that were inside are gone."""
        if self._inside:
            self._limit.restore_original_limits()
        _SerialBlas.__init__(self)


SERIAL_BLAS = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SERIAL_BLAS.after_fork)


class Wanted(NamedTuple):
    """Which gradients to make."""

    features: bool = False
    weight: bool = False
    bias: bool = False


class Layer:
    """Gives the logits of each chunk, and adds up the gradients by the weight and the bias.

    ``dtype`` is that of the products. In a ``shared`` layer, threads take spans of the classes.
    """

    def __init__(
        self, weight: Array, bias: Array | None, dtype: DType, wanted: Wanted, shared: bool
    ) -> None:
        self.weight, self.bias, self.dtype, self.wanted = weight, bias, dtype, wanted
        self.spans = _MOST_SPANS if shared else 1
        self.grad_weight: Any = None
        self.grad_bias = np.zeros(len(weight), FLOAT64) if wanted.bias else None

    def chunk_rows(self, n_rows: int, extra_bytes: int) -> int:
        """The most rows at a time, where each takes ``extra_bytes`` besides the layer's own."""
        n_classes, n_features = self.weight.shape
        row_bytes = (n_classes + (self.spans + 3) * n_features) * self.dtype.itemsize
        return int(BUFFER_BYTES // (row_bytes + extra_bytes))

    def forward(self, x: Array, logits: Array) -> None:
        def of_span(start: int, stop: int) -> None:
            for tile in self._tiles(start, stop):
                np.matmul(x, for_blas(self.weight[tile], self.dtype).T, out=logits[:, tile])
                if self.bias is not None:
                    logits[:, tile] += self.bias[tile]

        map_blocks(of_span, len(self.weight), self._span(len(x)))

    def backward(self, x: Array, grad: Array, factors: Array) -> Any:
        """The gradient by ``x``. The others count each row times its factor, as ``x`` does."""
        if fresh := self.wanted.weight and self.grad_weight is None:
            self.grad_weight = empty_like(self.weight, self.dtype)

        def of_span(start: int, stop: int) -> Any:
            grad_x = None
            for tile in self._tiles(start, stop):
                if self.wanted.features:
                    grad_x = added(grad_x, grad[:, tile] @ for_blas(self.weight[tile], self.dtype))
                if fresh:
                    np.matmul(grad[:, tile].T, x, out=self.grad_weight[tile])
                elif self.wanted.weight:
                    self.grad_weight[tile] += grad[:, tile].T @ x
                if self.grad_bias is not None:
                    self.grad_bias[tile] += factors @ grad[:, tile]
            return grad_x

        return added(*map_blocks(of_span, len(self.weight), self._span(len(x))))

    def _span(self, n_rows: int) -> int:
        least = max(64, _LEAST_WORK // max(1, n_rows * self.weight.shape[1]))
        return max(least, -(-len(self.weight) // self.spans))

    def _tiles(self, start: int, stop: int) -> Iterator[slice]:
        most = max(64, _TILE_BYTES // max(1, self.weight.shape[1] * self.dtype.itemsize))
        return even_slices(start, stop, most)


class SparseLayer(Layer):
    """For rows in SciPy's CSR format, whose products read the weight in Fortran order."""

    def chunk_rows(self, n_rows: int, extra_bytes: int) -> int:
        return BUFFER_BYTES // (2 * len(self.weight) * self.dtype.itemsize + extra_bytes)

    def forward(self, x: Array, logits: Array) -> None:
        np.add(x @ self.weight.T, 0 if self.bias is None else self.bias, out=logits)

    def backward(self, x: Array, grad: Array, factors: Array) -> None:
        self.grad_weight = added(self.grad_weight, (x.T @ grad).T)
        if self.grad_bias is not None:
            self.grad_bias += factors @ grad


def even_slices(start: int, stop: int, most: int) -> Iterator[slice]:
    count, size = -(-(stop - start) // most), stop - start
    for i in range(count):
        yield slice(start + size * i // count, start + size * (i + 1) // count)


def added(*parts: Any) -> Any:
    """The sum of those that are not None, in order, and in the memory of the first."""
    total, *rest = [part for part in parts if part is not None] or [None]
    for part in rest:
        total += part
    return total


def for_blas(matrix: Array, dtype: DType) -> Array:
    """``matrix`` itself if BLAS can read it, or else a copy."""
    readable = matrix.dtype == dtype and matrix.flags.aligned
    return matrix if readable and min(matrix.strides) == dtype.itemsize else dense(matrix, dtype)
