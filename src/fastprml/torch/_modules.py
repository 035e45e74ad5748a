"""PyTorch's loss modules, with our functions in ``forward``."""

import torch
from torch import Tensor

from fastprml.torch._functional import binary_cross_entropy_with_logits, cross_entropy


class CrossEntropyLoss(torch.nn.CrossEntropyLoss):
    """`cross_entropy` as a module, with the arguments and state of its namesake in ``torch.nn``.

    Examples
    --------
    >>> import torch
    >>> from fastprml.torch import CrossEntropyLoss
    >>> CrossEntropyLoss(label_smoothing=0.1)(torch.zeros(1, 2), torch.tensor([1]))
    tensor(0.6931)
    """

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )


class BCEWithLogitsLoss(torch.nn.BCEWithLogitsLoss):
    """`binary_cross_entropy_with_logits` as a module, like its namesake in ``torch.nn``.

    Examples
    --------
    >>> import torch
    >>> from fastprml.torch import BCEWithLogitsLoss
    >>> BCEWithLogitsLoss(pos_weight=torch.tensor(2.0))(torch.zeros(2), torch.ones(2))
    tensor(1.3863)
    """

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )
