"""The functions that users call. They check what tracing can see, and call an operator."""

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from fastprml._input.options import check_choice
from fastprml.losses._results import REDUCTIONS
from fastprml.torch import _operators as operators


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Softmax cross-entropy, ``−Σₖ weightₖ targetₖ log softmax(input)ₖ``, as PyTorch defines it.

    Parameters
    ----------
    input : Tensor of shape (C,), (N, C) or (N, C, ...)
        Logits.
    target : Tensor
        Class indices, shaped as ``input`` without C, or probabilities, shaped as ``input``.
    weight, size_average, ignore_index, reduce, reduction, label_smoothing
        As in ``torch.nn.functional.cross_entropy``.

    Examples
    --------
    >>> import torch
    >>> from fastprml.torch import cross_entropy
    >>> logits = torch.zeros(1, 2, requires_grad=True)
    >>> cross_entropy(logits, torch.tensor([1])).backward()
    >>> logits.grad
    tensor([[ 0.5000, -0.5000]])
    """
    _check_tensors({"input": input}, target=target, weight=weight)
    reduction = _reduction(size_average, reduce, reduction)
    target = _class_target(target, input.ndim, ignore_index >= 0)
    dtype = _loss_type(torch.promote_types(input.dtype, target.dtype))
    loss: Tensor = operators.cross_entropy(
        input, target, weight, ignore_index, label_smoothing, reduction, dtype, _trains(input)
    )[0]
    return loss


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """`cross_entropy` of ``linear(input, linear_weight, linear_bias)``, which is never held whole.

    Ignored rows cost nothing, and neither does the gradient of a frozen weight.

    Parameters
    ----------
    input : Tensor of shape (..., D)
    linear_weight : Tensor of shape (C, D)
        Or (C, d₁, ..., D) for logits of shape (N, C, d₁, ...), which are then held whole.
    target : Tensor
        Class indices of shape (...), or probabilities of shape (..., C).
    linear_bias, weight, reduction, ignore_index, label_smoothing
        As in ``torch.nn.functional.linear_cross_entropy``. By default, class −100 is ignored.

    Examples
    --------
    >>> import torch
    >>> from fastprml.torch import linear_cross_entropy
    >>> head = torch.zeros(2, 1, requires_grad=True)
    >>> linear_cross_entropy(torch.ones(2, 1), head, torch.tensor([1, -100])).backward()
    >>> head.grad
    tensor([[ 0.5000],
            [-0.5000]])
    """
    layer = {"input": input, "linear_weight": linear_weight, "linear_bias": linear_bias}
    _check_tensors(layer, target=target, weight=weight)
    reduction = _reduction(None, None, reduction)
    ignored = -100 if ignore_index is None else ignore_index
    if linear_weight.ndim > 2:
        classes = linear_weight.shape[:-1]
        bias = None if linear_bias is None else linear_bias.expand(classes).flatten()
        flat = torch.nn.functional.linear(input, linear_weight.flatten(0, -2), bias)
        logits = flat.view(len(input), *classes)
        return cross_entropy(
            logits, target, weight, None, ignored, None, reduction, label_smoothing
        )
    target = _class_target(target, input.ndim, ignore_index is not None)
    input, linear_weight = _autocast(input), _autocast(linear_weight)
    dtype = torch.promote_types(torch.promote_types(input.dtype, linear_weight.dtype), target.dtype)
    tensors = input, linear_weight, linear_bias
    wanted = [reduction != "none" and _trains(tensor) for tensor in tensors]
    options = weight, ignored, label_smoothing, None, reduction, _loss_type(dtype)
    loss: Tensor = operators.linear_cross_entropy(*tensors, target, *options, *wanted)[0]
    return loss


def softmax_kl_divergence(
    p_logits: Tensor, q_logits: Tensor, *, temperature: float = 1.0, reduction: str = "mean"
) -> Tensor:
    """The loss of distillation, ``Σₖ pₖ log(pₖ / qₖ)``, between the softmaxes of two logits.

    Parameters
    ----------
    p_logits, q_logits : Tensors of one shape, (..., C)
        The teacher's, which must not require a gradient, then the student's.
    temperature : float
        T, which divides both. The result is not multiplied by T².
    reduction : {"mean", "sum", "none"}
        Over the rows.

    Examples
    --------
    >>> import torch
    >>> from fastprml.torch import softmax_kl_divergence
    >>> student = torch.zeros(1, 2, requires_grad=True)
    >>> softmax_kl_divergence(torch.tensor([[0, -torch.inf]]), student).backward()
    >>> student.grad
    tensor([[-0.5000,  0.5000]])
    """
    _check_tensors({"q_logits": q_logits}, p_logits=p_logits)
    if isinstance(temperature, Tensor):  # which the operator would read as a number
        _check_tensors({"q_logits": q_logits}, temperature=temperature)
    reduction = _reduction(None, None, reduction)
    dtype = _loss_type(torch.promote_types(p_logits.dtype, q_logits.dtype))
    loss: Tensor = operators.softmax_kl_divergence(
        q_logits, p_logits, temperature, reduction, dtype, _trains(q_logits)
    )[0]
    return loss


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Sigmoid cross-entropy, ``−weight [pos_weight t log σ(z) + (1 − t) log(1 − σ(z))]``.

    Parameters
    ----------
    input, target : Tensors of one shape
        The logits z, and the labels t in [0, 1].
    weight, size_average, reduce, reduction, pos_weight
        As in ``torch.nn.functional.binary_cross_entropy_with_logits``.

    Examples
    --------
    >>> import torch
    >>> from fastprml.torch import binary_cross_entropy_with_logits
    >>> binary_cross_entropy_with_logits(torch.zeros(2), torch.ones(2))
    tensor(0.6931)
    """
    _check_tensors({"input": input}, target=target, weight=weight, pos_weight=pos_weight)
    reduction = _reduction(size_average, reduce, reduction)
    dtype = _loss_type(target.dtype if target.is_floating_point() else input.dtype)
    loss: Tensor = operators.binary_cross_entropy_with_logits(
        input, target, weight, pos_weight, reduction, dtype, _trains(input)
    )[0]
    return loss


def _check_tensors(trained: dict[str, Tensor | None], **constants: Tensor | None) -> None:
    for name, tensor in {**trained, **constants}.items():
        if tensor is None and name in ("weight", "pos_weight", "linear_bias"):
            continue
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} is a {type(tensor).__name__}. Pass a tensor.")
        if not tensor.is_cpu:
            raise ValueError(
                f"{name} is on the device {tensor.device}, and fastprml runs on the CPU. "
                "Move it with .cpu(), or use torch.nn.functional."
            )
        if name in trained and not tensor.is_floating_point():
            raise TypeError(f"{name} has type {tensor.dtype}. Pass floating-point numbers.")
        if name in constants and _trains(tensor):
            raise ValueError(
                f"{name} requires a gradient, and this loss gives one only to "
                f"{', '.join(trained)}. Use .detach()."
            )
        if not torch.compiler.is_compiling() and unpack_dual(tensor).tangent is not None:
            raise RuntimeError(
                f"{name} has a tangent, but fastprml's losses have no forward mode (jvp). "
                "Use torch.nn.functional."
            )


def _trains(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad and torch.is_grad_enabled()


def _class_target(target: Tensor, ndim: int, ignores: bool) -> Tensor:
    """Indices with an axis fewer than the logits' ``ndim``, or probabilities with as many."""
    if ndim == 1 and target.shape == (1,) and not target.is_floating_point():
        return target[0]
    if target.ndim == ndim and ignores:
        raise ValueError("ignore_index needs class indices as target, and not probabilities.")
    return target


def _loss_type(dtype: torch.dtype) -> torch.dtype:
    """Under autocast, PyTorch computes its losses in float32."""
    return torch.float32 if dtype.itemsize < 4 and torch.is_autocast_enabled("cpu") else dtype


def _autocast(tensor: Tensor) -> Tensor:
    """As a linear layer would take it. Products of float16 are made in float32 in any case."""
    narrows = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    return tensor.bfloat16() if narrows and tensor.dtype != torch.float64 else tensor


def _reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """PyTorch's two older flags override ``reduction`` when either is given."""
    if size_average is None and reduce is None:
        check_choice(reduction, "reduction", REDUCTIONS)
        return reduction
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"
