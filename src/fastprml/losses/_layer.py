"""The three matrix products of a linear layer, for a chunk of rows at a time.

Each call of BLAS has one thread and a tile that depends on the input alone. The tiles are the
parallel work, so the number of threads changes no bit, and BLAS's threads never spin beside ours.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastprml._arrays import FLOAT64, Array, DType, dense
from fastprml._run.helpers import map_blocks
from fastprml._run.memory import empty_like

# A chunk's logits lie beside either each span's gradient by the features, or each span's tile.
CHUNK_BYTES, _TILE_BYTES, _MOST_SPANS = 62 * 10**6, 10**6, 12
_LEAST_WORK = 2**23  # multiplications, for a thread to be worth waking


class Wanted(NamedTuple):
    """Which gradients to make."""

    features: bool = False
    weight: bool = False
    bias: bool = False


class Layer:
    """Gives the logits of each chunk, and adds up the gradients by the weight and the bias.

    ``dtype`` is that of the products. In a ``shared`` layer, threads take spans of the classes.
    """

    own_type: DType | None = None  # of a subclass that leaves products, and threads, to a library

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
        logits = n_classes * self.dtype.itemsize + extra_bytes
        features = (self.spans + 1) * n_features * self.dtype.itemsize
        room = CHUNK_BYTES - (self.spans - 2) * _TILE_BYTES
        if not suits_blas(self.weight, self.dtype):  # its copies, and their products, come on top
            return int(room // (logits + 2 * features))
        return int(min(room // logits, CHUNK_BYTES // (logits + features)))

    def forward(self, x: Array, logits: Array) -> None:
        def of_span(start: int, stop: int) -> None:
            for tile, weight in self._readable(start, stop):
                np.matmul(x, weight.T, out=logits[:, tile])
                if self.bias is not None:
                    logits[:, tile] += self.bias[tile]

        self._map_spans(of_span, len(x))

    def backward(self, x: Array, grad: Array, factors: Array) -> Any:
        """The gradient by ``x``. The others count each row times its factor, as ``x`` does."""
        if fresh := self.wanted.weight and self.grad_weight is None:
            self.grad_weight = empty_like(self.weight, self.dtype)

        def by_layer(start: int, stop: int) -> None:
            if self.grad_bias is not None:
                self.grad_bias[start:stop] += factors @ grad[:, start:stop]
            if fresh:
                np.matmul(grad[:, start:stop].T, x, out=self.grad_weight[start:stop])
            for tile in self._tiles(start, stop) if self.wanted.weight and not fresh else ():
                self.grad_weight[tile] += grad[:, tile].T @ x

        def by_features(start: int, stop: int) -> Any:
            parts = (grad[:, tile] @ weight for tile, weight in self._readable(start, stop))
            return functools.reduce(added, parts)

        self._map_spans(by_layer, len(x))
        return added(*self._map_spans(by_features, len(x))) if self.wanted.features else None

    def _map_spans(self, task: Callable[[int, int], Any], n_rows: int) -> list[Any]:
        n_classes, n_features = self.weight.shape
        least = max(64, _LEAST_WORK // max(1, n_rows * n_features))
        return map_blocks(task, n_classes, max(least, -(-n_classes // self.spans)))

    def _tiles(self, start: int, stop: int) -> Iterator[slice]:
        most = max(32, _TILE_BYTES // max(1, self.weight.shape[1] * self.dtype.itemsize))
        return even_slices(start, stop, most)

    def _readable(self, start: int, stop: int) -> Iterator[tuple[slice, Array]]:
        """A span of the weight as it is, or else a copy of each of its tiles."""
        if suits_blas(self.weight, self.dtype):
            return iter([(slice(start, stop), self.weight[start:stop])])
        return ((tile, dense(self.weight[tile], self.dtype)) for tile in self._tiles(start, stop))


class SparseLayer(Layer):
    """For rows in SciPy's CSR format, whose products read the weight in Fortran order."""

    def chunk_rows(self, n_rows: int, extra_bytes: int) -> int:
        return CHUNK_BYTES // (3 * len(self.weight) * self.dtype.itemsize + extra_bytes)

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


def suits_blas(matrix: Array, dtype: DType) -> bool:
    return matrix.dtype == dtype and matrix.flags.aligned and min(matrix.strides) == dtype.itemsize
