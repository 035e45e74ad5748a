"""Losses with PyTorch's signatures and autograd, on the CPU."""

from fastprml.torch._functional import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    linear_cross_entropy,
    softmax_kl_divergence,
)
from fastprml.torch._modules import BCEWithLogitsLoss, CrossEntropyLoss

__all__ = [
    "BCEWithLogitsLoss",
    "CrossEntropyLoss",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "linear_cross_entropy",
    "softmax_kl_divergence",
]
