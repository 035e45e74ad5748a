"""Posteriors times a loss matrix, through BLAS."""

import threading

import numpy as np

from fastprml._arrays import FLOAT64, Array, DType
from fastprml.probability._kernels import BLOCK, extent

# BLAS starts threads of its own for a product of more multiplications than about this, and they
# would fight ours. So a small matrix gets products below it, and a large one gets BLAS to itself.
_SINGLE_THREADED = 2**18
_FEWEST_ROWS = 64


class Risks:
    """The expected losses of a block of rows, with 0 · inf = 0."""

    def __init__(self, loss: Array, dtype: DType) -> None:
        finite = extent(loss)[2] < np.inf
        self._ruled_out = None if finite else (loss == np.inf).astype(dtype)
        loss = loss if finite else np.where(loss == np.inf, 0, loss)
        if loss.itemsize > dtype.itemsize and max(map(abs, extent(loss)[1:])) > 1e38:
            dtype = FLOAT64  # a loss beyond float32 may still have an expectation within it
        self._loss = loss.astype(dtype, copy=False)
        self._run = _SINGLE_THREADED // loss.size
        self._turn = threading.Lock()
        self.rows = BLOCK // max(loss.shape) + 1  # of one block

    def __call__(self, block: Array, out: Array | None = None) -> Array:
        classes, decisions = self._loss.shape
        if out is None:
            out = np.empty((*block.shape[:-1], decisions), self._loss.dtype)
        with np.errstate(all="ignore"):
            rows = block.astype(self._loss.dtype, copy=False).reshape(-1, classes)
            risks = out.reshape(-1, decisions)
            if self._run < _FEWEST_ROWS:
                with self._turn:
                    np.matmul(rows, self._loss, out=risks)
            else:
                if whole := len(rows) - len(rows) % self._run:
                    runs = rows[:whole].reshape(-1, self._run, classes)
                    np.matmul(runs, self._loss, out=risks[:whole].reshape(-1, self._run, decisions))
                np.matmul(rows[whole:], self._loss, out=risks[whole:])
            if self._ruled_out is not None:
                risks[rows @ self._ruled_out > 0] = np.inf
        return out
