"""Posteriors times a loss matrix, through BLAS."""

import numpy as np

from fastprml._arrays import FLOAT64, Array, DType
from fastprml._run.blas import SERIAL_BLAS
from fastprml.probability._kernels import BLOCK, extent


class Risks:
    """The expected losses of a block of rows, with 0 · inf = 0."""

    def __init__(self, loss: Array, dtype: DType) -> None:
        finite = extent(loss)[2] < np.inf
        self._ruled_out = None if finite else (loss == np.inf).astype(dtype)
        loss = loss if finite else np.where(loss == np.inf, 0, loss)
        if loss.itemsize > dtype.itemsize and max(map(abs, extent(loss)[1:])) > 1e38:
            dtype = FLOAT64  # a loss beyond float32 may still have an expectation within it
        self._loss = loss.astype(dtype, copy=False)
        self.rows = max(BLOCK // 2 // max(loss.shape), 256)  # of one block

    def __call__(self, block: Array, out: Array | None = None) -> Array:
        classes, decisions = self._loss.shape
        if out is None:
            out = np.empty((*block.shape[:-1], decisions), self._loss.dtype)
        with SERIAL_BLAS, np.errstate(all="ignore"):
            rows = block.astype(self._loss.dtype, copy=False).reshape(-1, classes)
            risks = out.reshape(-1, decisions)
            np.matmul(rows, self._loss, out=risks)
            if self._ruled_out is not None:
                risks[rows @ self._ruled_out > 0] = np.inf
        return out
