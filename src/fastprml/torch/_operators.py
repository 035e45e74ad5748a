"""The losses as custom operators, which autograd and ``torch.compile`` can see through.

Each gives its loss in ``dtype`` and, if asked, the gradients that the same pass makes. Autograd
saves those and not the logits, so checkpointing frees them and later changes to the input cannot
spoil them. A gradient that is not asked for is an empty tensor.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

import fastprml as fp
from fastprml._input.numbers import as_numbers
from fastprml.losses._layer import Wanted
from fastprml.losses._linear import linear_loss
from fastprml.torch._tensors import laid_out, layer_for

# Whether this backward pass has `retain_graph`. Where PyTorch does not tell, assume that it has.
_keeps_graph = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)


@custom_op("fastprml::cross_entropy", mutates_args=(), device_types="cpu")
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
    dtype: torch.dtype,
    with_grad: bool,
) -> tuple[Tensor, Tensor]:
    axis, soft = _class_axis(input), target.ndim == input.ndim
    # PyTorch divides by the number of rows when the targets are probabilities.
    by_rows = soft and reduction == "mean" and weight is not None
    loss, grad = _fused(
        fp.softmax_cross_entropy_and_grad if with_grad else fp.softmax_cross_entropy,
        input,
        with_grad,
        input.numel() // max(input.shape[axis], 1) if by_rows else 1,
        labels=as_numbers(target, "labels"),
        axis=axis,
        class_weight=weight,
        ignore_index=None if soft else ignore_index,
        label_smoothing=label_smoothing,
        reduction="sum" if by_rows else reduction,
    )
    if reduction == "mean" and loss == 0 and _nothing_counts(target, soft, weight, ignore_index):
        loss = math.nan
    return _as_loss(loss, dtype), grad


@custom_op("fastprml::binary_cross_entropy_with_logits", mutates_args=(), device_types="cpu")
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    pos_weight: Tensor | None,
    reduction: str,
    dtype: torch.dtype,
    with_grad: bool,
) -> tuple[Tensor, Tensor]:
    # PyTorch divides by the number of elements, whatever their weights.
    by_elements = reduction == "mean" and weight is not None
    loss, grad = _fused(
        fp.sigmoid_cross_entropy_and_grad if with_grad else fp.sigmoid_cross_entropy,
        input,
        with_grad,
        input.numel() if by_elements else 1,
        labels=as_numbers(target, "labels"),
        sample_weight=None if weight is None else weight.expand(input.shape),
        pos_weight=pos_weight,
        reduction="sum" if by_elements else reduction,
    )
    return _as_loss(math.nan if reduction == "mean" and not input.numel() else loss, dtype), grad


@custom_op("fastprml::softmax_kl_divergence", mutates_args=(), device_types="cpu")
def softmax_kl_divergence(
    q_logits: Tensor,
    p_logits: Tensor,
    temperature: float,
    reduction: str,
    dtype: torch.dtype,
    with_grad: bool,
) -> tuple[Tensor, Tensor]:
    function = fp.softmax_kl_divergence_and_grad if with_grad else fp.softmax_kl_divergence
    options: dict[str, Any] = {"reduction": reduction} if with_grad else {}
    n_rows = math.prod(q_logits.shape[:-1])
    loss, grad = _fused(
        partial(function, as_numbers(p_logits, "p_logits")),
        q_logits,
        with_grad,
        1,
        temperature=temperature,
        **options,
    )
    if reduction != "none" and not with_grad:
        loss = _as_loss(loss, torch.float64).sum() / (n_rows if reduction == "mean" else 1)
    return _as_loss(math.nan if reduction == "mean" and not n_rows else loss, dtype), grad


@custom_op("fastprml::linear_cross_entropy", mutates_args=(), device_types="cpu")
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    linear_bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    label_smoothing: float,
    factors: Tensor | None,
    reduction: str,
    dtype: torch.dtype,
    by_input: bool,
    by_weight: bool,
    by_bias: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients count each row times its one of ``factors``."""
    soft, n_rows = target.ndim == input.ndim, math.prod(input.shape[:-1])
    by_rows = soft and reduction == "mean" and weight is not None
    loss, *grads = linear_loss(
        as_numbers(input, "features"),
        as_numbers(linear_weight, "weight"),
        as_numbers(target, "labels"),
        linear_bias,
        -1,
        1 / max(n_rows, 1) if by_rows else None,
        (weight, None if soft else ignore_index, label_smoothing, 1.0),
        "sum" if by_rows else reduction,  # type: ignore[arg-type]
        Wanted(by_input, by_weight, by_bias),
        None if factors is None else as_numbers(factors, "factors"),
        layer_for(input, linear_weight),
    )
    if reduction == "mean" and loss == 0 and _nothing_counts(target, soft, weight, ignore_index):
        loss = math.nan
    by_x, by_w, by_b = (
        input.new_empty(0) if grad is None or like is None else laid_out(grad, like, _kept(like))
        for grad, like in zip(grads, (input, linear_weight, linear_bias), strict=True)
    )
    return _as_loss(loss, dtype), by_x, by_w, by_b


def _fused(
    function: Callable[..., Any], logits: Tensor, with_grad: bool, divisor: int, **options: Any
) -> tuple[Any, Tensor]:
    """A loss of the core over ``divisor``, and its gradient."""
    found = function(as_numbers(logits, "logits"), **options)
    loss = found[0] if with_grad else found
    grad = laid_out(found[1], logits, _computed(logits)) if with_grad else logits.new_empty(0)
    return (loss / divisor, grad.div_(divisor)) if divisor > 1 else (loss, grad)


def _as_loss(loss: Any, dtype: torch.dtype) -> Tensor:
    if isinstance(loss, float):
        return torch.scalar_tensor(loss, dtype=dtype, device="cpu")
    return torch.as_tensor(loss, dtype=dtype, device="cpu").contiguous()


def _nothing_counts(target: Tensor, soft: bool, weight: Tensor | None, ignore_index: int) -> bool:
    """Whether this is the mean of nothing, which PyTorch has as NaN with a gradient of 0."""
    counted = target if soft else target[target.long() != ignore_index].long()
    return not counted.numel() or not (soft or weight is None or weight[counted].any())


def _class_axis(logits: Tensor) -> int:
    return 1 if logits.ndim > 1 else 0


def _computed(logits: Tensor) -> torch.dtype:
    return torch.float64 if logits.dtype == torch.float64 else torch.float32


def _kept(tensor: Tensor) -> torch.dtype:
    """float16 would underflow before a loss scale reaches it. bfloat16 has the range."""
    return torch.bfloat16 if tensor.dtype == torch.bfloat16 else _computed(tensor)


def _save(ctx: Any, output: tuple[Tensor, ...], *saved: Tensor | None) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*saved)


def _check_backward(ctx: Any) -> None:
    if ctx.unprepared:
        raise RuntimeError(
            "This loss was made without its gradient, because its input seemed to need none, as "
            "under vmap or in a trace of such an input. Use torch.nn.functional."
        )
    if torch.is_grad_enabled():
        raise RuntimeError(
            "create_graph is True, but fastprml's losses cannot be differentiated twice. "
            "Use torch.nn.functional."
        )


def _times(grad: Tensor, upstream: Tensor) -> Tensor:
    """Autograd may keep and change what it is handed, so only the last backward spares a copy."""
    if torch.compiler.is_compiling() or type(grad) is not Tensor or _keeps_graph():
        return grad * upstream
    return grad if not upstream.ndim and upstream.item() == 1 else grad.mul_(upstream)


def _register(operator: Any, class_axis: Callable[[Tensor], int] | None) -> None:
    """For an operator that takes logits first, and ``reduction, dtype, with_grad`` last."""

    def fake(logits: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
        reduction, dtype, with_grad = arguments[-3:]
        shape = list(logits.shape)
        if class_axis:
            del shape[class_axis(logits)]
        loss = logits.new_empty(shape if reduction == "none" else (), dtype=dtype)
        if with_grad:
            return loss, torch.empty_like(logits, dtype=_computed(logits))
        return loss, logits.new_empty(0)

    def setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.unprepared = not inputs[-1]
        _save(ctx, output, output[1])

    def backward(ctx: Any, upstream: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        _check_backward(ctx)
        (grad,), others = ctx.saved_tensors, [None] * (len(ctx.needs_input_grad) - 1)
        if upstream is not None and upstream.ndim and class_axis:
            upstream = upstream.unsqueeze(class_axis(grad))
        return None if upstream is None else _times(grad, upstream), *others

    operator.register_fake(fake)
    operator.register_autograd(backward, setup_context=setup)


_register(cross_entropy, _class_axis)
_register(binary_cross_entropy_with_logits, None)
_register(softmax_kl_divergence, lambda _: -1)


@linear_cross_entropy.register_fake
def _fake_linear(input: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    reduction, dtype, *wanted = arguments[-5:]
    grads = (
        torch.empty_like(like, dtype=_kept(like)) if asked else input.new_empty(0)
        for like, asked in zip((input, *arguments[:2]), wanted, strict=True)
    )
    return input.new_empty(input.shape[:-1] if reduction == "none" else (), dtype=dtype), *grads


def _setup_linear(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    # Each row's share of the weight's gradient is known only in backward, if rows are kept apart.
    ctx.by_row, ctx.options = inputs[-5] == "none", inputs[5:7]
    pairs = zip(ctx.needs_input_grad[:3], inputs[-3:], strict=True)
    ctx.unprepared = not ctx.by_row and any(needed and not made for needed, made in pairs)
    _save(ctx, output, *(inputs[:5] if ctx.by_row else output[1:]))


def _backward_linear(ctx: Any, upstream: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    _check_backward(ctx)
    wanted, others = ctx.needs_input_grad[:3], [None] * 10
    if upstream is None:
        return None, None, None, *others
    grads = ctx.saved_tensors
    if ctx.by_row:
        grads = linear_cross_entropy(
            *grads, *ctx.options, upstream, "sum", upstream.dtype, *wanted
        )[1:]
    scaled = (
        None if not asked else grad if ctx.by_row else _times(grad, upstream)
        for grad, asked in zip(grads, wanted, strict=True)
    )
    return *scaled, *others


linear_cross_entropy.register_autograd(_backward_linear, setup_context=_setup_linear)
