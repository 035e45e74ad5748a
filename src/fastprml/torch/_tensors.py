"""From the core's arrays to tensors, and the products of bfloat16, which BLAS lacks."""

from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch import Tensor

from fastprml._arrays import FLOAT32, Array, DType
from fastprml._input.numbers import as_numbers
from fastprml._run import memory
from fastprml.losses._layer import Layer, Wanted, even_slices

_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_CHUNK_BYTES = 39 * 10**6  # longer chunks are hardly faster
_TILE_SIZE = 3 * 2**19  # entries of the weight; its gradient takes 1.6 times as long in one piece
_LEAST_CLASSES = 64  # the kernel writes bfloat16 only along rows, and shorter ones go across
_MOST_ROUNDINGS = 8  # of the weight's gradient, one for each chunk; past that it sums in float32


def as_tensor(array: Array) -> Tensor:
    if array.dtype == _BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def laid_out(array: Array, like: Tensor, dtype: torch.dtype) -> Tensor:
    """``array`` with the strides and type that the compiler was promised."""
    tensor = as_tensor(np.asarray(array))  # that of one logit is a float
    strides = (like if like.is_contiguous() else torch.empty_like(like, device="meta")).stride()
    steps = zip(like.shape, tensor.stride(), strides, strict=True)
    if tensor.dtype == dtype and all(n == 1 or own == wanted for n, own, wanted in steps):
        return (
            tensor if tensor.stride() == strides else tensor.as_strided(like.shape, strides)
        ).detach()
    return torch.empty_like(like, dtype=dtype).copy_(tensor)


def layer_for(input: Tensor, weight: Tensor) -> type[Layer]:
    """Without oneDNN's kernels, PyTorch's product of bfloat16 is far slower than BLAS's float32."""
    suits = input.dtype == weight.dtype == torch.bfloat16 and len(weight) >= _LEAST_CLASSES
    has_kernels = torch.backends.mkldnn.is_available  # type: Any
    fast = suits and has_kernels() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return BFloat16Layer if fast else Layer


class BFloat16Layer(Layer):
    """The logits and their gradient are rounded to bfloat16, as PyTorch's own are."""

    own_type = _BFLOAT16

    def __init__(
        self, weight: Array, bias: Array | None, dtype: DType, wanted: Wanted, shared: bool
    ) -> None:
        super().__init__(weight, bias, dtype, wanted, shared)
        self._weight = as_tensor(weight)
        self._bias = None if bias is None else as_tensor(bias).bfloat16()

    def chunk_rows(self, n_rows: int, extra_bytes: int) -> int:
        n_classes, n_features = self.weight.shape
        rows: int = _CHUNK_BYTES // (2 * n_classes + 16 * n_features + extra_bytes)
        self._sum_type = _BFLOAT16 if n_rows <= _MOST_ROUNDINGS * rows else FLOAT32
        return rows

    def forward(self, x: Array, logits: Array) -> None:
        if self._bias is None:
            torch.mm(as_tensor(x), self._weight.T, out=as_tensor(logits))
        else:
            torch.addmm(self._bias, as_tensor(x), self._weight.T, out=as_tensor(logits))

    def backward(self, x: Array, grad: Array, factors: Array) -> Any:
        rows, by_logits = as_tensor(x), as_tensor(grad)
        if self.wanted.weight:
            self._add_to_weight(rows, by_logits)
        with torch.autocast("cpu", enabled=False):
            if self.grad_bias is not None:
                self.grad_bias += (as_tensor(factors).bfloat16() @ by_logits).float().numpy()
            return as_numbers(by_logits @ self._weight, "grad") if self.wanted.features else None

    def _add_to_weight(self, rows: Tensor, grad: Tensor) -> None:
        if fresh := self.grad_weight is None:
            self.grad_weight = memory.empty_like(self.weight, self._sum_type)
        total = as_tensor(self.grad_weight)
        for tile in even_slices(0, len(total), max(32, _TILE_SIZE // max(1, total.shape[1]))):
            if self._sum_type == _BFLOAT16:
                total[tile].addmm_(grad[:, tile].T, rows, beta=0 if fresh else 1)
            else:
                part = torch.mm(grad[:, tile].T, rows, out=rows.new_empty(0))
                (total[tile].copy_ if fresh else total[tile].add_)(part)
