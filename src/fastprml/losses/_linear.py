"""Cross-entropy of a linear layer's logits, which exist only a chunk of rows at a time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import Array, DType, axis_last, dense, float_type
from fastprml._input.axes import (
    Axis,
    check_axis,
    check_rows,
    in_order_of,
    labels_of,
    order_of,
    per_class,
)
from fastprml._input.containers import has
from fastprml._input.numbers import as_numbers
from fastprml._input.options import check_choice
from fastprml._run.blas import SERIAL_BLAS
from fastprml._run.helpers import map_blocks
from fastprml._run.memory import empty
from fastprml.losses._categorical import Options, read_criterion
from fastprml.losses._kernels import Outputs
from fastprml.losses._layer import (
    Layer,
    SparseLayer,
    Wanted,
    added,
    even_slices,
    suits_blas,
)
from fastprml.losses._refusals import refuse_categorical
from fastprml.losses._results import (
    REDUCTIONS,
    FloatOrArray,
    LinearLossAndGrad,
    Reduction,
    reduced,
    scalar_or_array,
)

# Where threads take groups of rows, each group has a gradient of its own by the weight.
_MOST_GROUPS, _GROUP_BYTES = 16, 24 * 10**6
_CACHED_BYTES = 2**20  # of features and logits, which the second product finds in the cache


def linear_cross_entropy(
    features: ArrayLike,
    weight: ArrayLike,
    labels: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    axis: Axis = -1,
    sample_weight: ArrayLike | None = None,
    class_weight: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    temperature: float = 1.0,
    reduction: Reduction = "mean",
) -> FloatOrArray:
    """`softmax_cross_entropy` of ``features @ weight.T + bias``, which is never held whole.

    Rows that are ignored or have weight 0 cost nothing.

    Parameters
    ----------
    features : array_like, shape (..., D), or a SciPy sparse matrix
    weight : array_like, shape (K, D)
    labels : array_like, shape (...) or (..., K)
        Class indices, or probabilities whose rows sum to 1.
    bias : array_like, shape (K,), optional
        A ``-inf`` rules its class out.
    axis : int or str
        The axis of the features, in whose place the classes go.
    sample_weight, class_weight, ignore_index, label_smoothing, temperature, reduction
        As for `softmax_cross_entropy`.

    Returns
    -------
    float, or for ``"none"`` an ndarray of shape (...)

    Examples
    --------
    >>> fp.linear_cross_entropy([[1.0, 2.0]], [[1.0, 0.0], [0.0, 1.0]], [1], bias=[1.0, 0.0])
    0.69314718055994...
    """
    options = class_weight, ignore_index, label_smoothing, temperature
    return linear_loss(features, weight, labels, bias, axis, sample_weight, options, reduction).loss


def linear_cross_entropy_and_grad(
    features: ArrayLike,
    weight: ArrayLike,
    labels: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    axis: Axis = -1,
    sample_weight: ArrayLike | None = None,
    class_weight: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    temperature: float = 1.0,
    reduction: Reduction = "mean",
) -> LinearLossAndGrad:
    """`linear_cross_entropy` and its derivatives, in under 64 MB beyond them.

    Parameters
    ----------
    features, weight, labels, bias, axis
        As for `linear_cross_entropy`.
    sample_weight, class_weight, ignore_index, label_smoothing, temperature
        As for `softmax_cross_entropy`.
    reduction : {"mean", "sum", "none"}
        For ``"none"``, the gradients are those of the sum.

    Returns
    -------
    LinearLossAndGrad
        ``loss``, then ``grad_features``, ``grad_weight`` and ``grad_bias``, each of the shape of
        its argument. The first is None for sparse features, and the last without a bias.

    Examples
    --------
    >>> result = fp.linear_cross_entropy_and_grad([[2.0]], [[0.0], [0.0]], [1], bias=[0.0, 0.0])
    >>> result.grad_weight.ravel(), result.grad_bias
    (array([ 1., -1.]), array([ 0.5, -0.5]))
    """
    options = class_weight, ignore_index, label_smoothing, temperature
    wanted = Wanted(not has(features, "tocsr"), True, bias is not None)
    return linear_loss(
        features, weight, labels, bias, axis, sample_weight, options, reduction, wanted
    )


def linear_loss(
    features: Any,
    weight: Any,
    labels: ArrayLike,
    bias: ArrayLike | None,
    axis: Axis,
    sample_weight: ArrayLike | None,
    options: Options,
    reduction: Reduction,
    wanted: Wanted = Wanted(),  # noqa: B008
    factors: Array | None = None,
    layer: type[Layer] = Layer,
) -> LinearLossAndGrad:
    """Reads the arguments, and matches their labels, for `LinearLoss`."""
    x = features.tocsr() if has(features, "tocsr") else as_numbers(features, "features")
    if has(x, "tocsr"):
        as_numbers(x.data, "features")
    w, axis = as_numbers(weight, "weight"), check_axis(axis, x, "features", features)
    if w.shape[1:] != (x.shape[axis],):
        raise ValueError(
            f"weight has shape {w.shape}, but features has {x.shape[axis]} along axis {axis}. "
            f"Pass a weight of shape (classes, {x.shape[axis]}), as torch.nn.Linear holds it."
        )
    b = None if bias is None else per_class(bias, "bias", weight, "weight", len(w), 0)
    if b is not None and b.shape != (len(w),):
        raise ValueError(f"bias has shape {b.shape}. Pass one for each of the {len(w)} classes.")
    labels, sample_weight = in_order_of(labels, features), in_order_of(sample_weight, features)
    if x.ndim > 1:
        names = "features", "labels", "sample_weight"
        check_rows(names, features, labels, sample_weight, axis=int(axis == 0))
    columns = labels_of(weight, 1), "weight", labels_of(features, axis), "features", w.shape[1]
    if (order := order_of(*columns)) is not None:
        w = w[:, order]
    classes = None if labels_of(weight, 0) is None else weight.T if axis else weight
    dtype = np.promote_types(float_type(x), float_type(w))

    loss = LinearLoss(x, len(w), dtype, labels, axis, sample_weight, options, classes, factors)
    result = loss(w, b, reduction, wanted, layer)
    if order is None or not wanted.weight:
        return result
    return result._replace(grad_weight=result.grad_weight[:, np.argsort(order)])


class LinearLoss:
    """The loss of some rows as a function of the layer. Their labels are checked once.

    ``classes`` is a table that names them. The gradients count each row times its one of
    ``factors``, which may have any sign.
    """

    def __init__(
        self,
        features: Any,
        n_classes: int,
        dtype: DType,
        labels: ArrayLike,
        axis: int,
        sample_weight: ArrayLike | None,
        options: Options,
        classes: object = None,
        factors: Array | None = None,
    ) -> None:
        shape = (*features.shape[:axis], n_classes, *features.shape[axis + 1 :])
        logits = np.broadcast_to(np.zeros((), dtype), shape)
        self.kernels, self.temperature, targets = read_criterion(
            "logits", classes, logits, axis, labels, sample_weight, options
        )
        y, weights, class_weights, ignored, smoothing, _ = targets
        _, self.divisor, valid = self.kernels.check_targets(logits, axis, targets, True)
        if not valid:
            refuse_categorical(y, None, shape, axis, weights, ignored)

        self.sparse, soft = has(features, "tocsr"), y.ndim == len(shape)
        if self.sparse and (features.ndim, axis) != (2, 1):
            raise ValueError("Sparse features need two axes, with a row for each sample.")
        self.features: Any = (
            features.astype(dtype, copy=False) if self.sparse else axis_last(features, axis)
        )
        self.targets = targets._replace(labels=axis_last(y, axis) if soft else y)
        self.shape, self.axis = self.features.shape[:-1], axis
        self.dtype, self.factors = dtype, factors

        counted = np.ones(self.shape, bool)
        if not soft and ignored == ignored:
            counted &= y != np.float64(ignored)
        for scale in (weights, factors):
            if scale is not None:
                counted &= scale != 0
        if not (soft or smoothing or class_weights is None):
            counted &= class_weights[np.where(counted, y, 0).astype(np.intp)] != 0
        self.kept = None if counted.all() else np.flatnonzero(counted)
        self.count = math.prod(self.shape) if self.kept is None else len(self.kept)

    def __call__(
        self,
        weight: Array,
        bias: Array | None,
        reduction: Reduction,
        wanted: Wanted,
        layer_type: type[Layer] = Layer,
    ) -> LinearLossAndGrad:
        check_choice(reduction, "reduction", REDUCTIONS)
        if self.sparse:
            layer_type, weight = SparseLayer, dense(weight.T, self.dtype).T
        bias = None if bias is None else dense(bias, self.dtype)
        scale = reduced(1.0, self.divisor, "mean") if reduction == "mean" and any(wanted) else 1.0
        losses = self._for_rows((), self.dtype) if reduction == "none" else None
        dtype = self.dtype if layer_type.own_type is None else layer_type.own_type
        grad_x = self._for_rows(weight.shape[1:], dtype) if wanted.features else None
        groups, most = self._plan(weight.shape) if layer_type.own_type is None else (1, 0)

        def of_group(start: int, stop: int) -> tuple[float, Any, Any]:
            layer = layer_type(weight, bias, dtype, wanted, groups == 1)
            outputs = Outputs(losses, grad_x, None, scale)
            total = self._run(layer, start, stop, groups, most or stop, outputs)
            return total, layer.grad_weight, layer.grad_bias

        with SERIAL_BLAS, np.errstate(all="ignore"):
            parts = map_blocks(of_group, self.count, -(-self.count // groups))
            total, grad_w, grad_b = (added(*each) for each in zip(*parts, strict=True))
            grad_b = None if grad_b is None else grad_b.astype(self.dtype)
        if wanted.weight and grad_w is None:
            grad_w = np.zeros_like(weight, self.dtype)
        if grad_x is not None:
            grad_x = np.moveaxis(grad_x.reshape(self.features.shape), -1, self.axis)
        if losses is None:
            return LinearLossAndGrad(
                reduced(total, self.divisor, reduction), grad_x, grad_w, grad_b
            )
        return LinearLossAndGrad(
            scalar_or_array(losses.reshape(self.shape)), grad_x, grad_w, grad_b
        )

    def _plan(self, weight_shape: tuple[int, ...]) -> tuple[int, int]:
        """Into how many groups the threads cut the rows, and the longest chunk that pays, or 0.

        With one group they share the classes, which suits a large weight or few rows.
        """
        n_classes, n_features = weight_shape
        size = self.dtype.itemsize
        fitting = min(_MOST_GROUPS, _GROUP_BYTES // max(1, n_classes * n_features * size))
        if self.sparse:  # each group fills a whole gradient, so it should have more work than that
            worthwhile = self.features.nnz // max(5 * n_features, 2**18 // n_classes, 1)
            groups = min(worthwhile, max(2, fitting))
            return groups + groups % 2 if groups > 1 else 1, 0  # an odd one would leave cores idle
        if fitting < 4 or self.count < n_classes:
            return 1, 0
        cached = max(128, 2 * n_classes, _CACHED_BYTES // ((n_classes + n_features) * size))
        return max(1, min(fitting, self.count // cached)), cached

    def _run(
        self, layer: Layer, start: int, stop: int, groups: int, most: int, outputs: Outputs
    ) -> float:
        """Takes a group's rows through the layer and back, and gives the sum of their losses."""
        labels, n_classes = self.targets.labels, len(layer.weight)
        # A chunk has copies of its labels, weights, indices and losses.
        extra = labels.itemsize * n_classes * (labels.ndim > len(self.shape)) + 64
        most = max(1, min(most, layer.chunk_rows(stop - start, extra) // (2 * groups - 1)))
        chunks = list(even_slices(start, stop, most))
        longest = max((chunk.stop - chunk.start for chunk in chunks), default=0)
        buffer, total = empty((longest, n_classes), layer.dtype), 0.0
        for chunk in chunks:
            rows = chunk if self.kept is None else self.kept[chunk]
            x, logits = self._take(self.features, rows), buffer[: chunk.stop - chunk.start]
            if not (self.sparse or suits_blas(x, layer.dtype)):
                x = dense(x, layer.dtype)
            layer.forward(x, logits)
            targets = self.targets._replace(
                labels=self._take(labels, rows), weights=self._take(self.targets.weights, rows)
            )
            losses = None if outputs.losses is None else np.empty(len(logits), self.dtype)
            own = Outputs(losses, logits if any(layer.wanted) else None, None, outputs.scale)
            total += self.kernels.logit_loss(logits, 1, self.temperature, targets, own)[0]
            if outputs.losses is not None:
                outputs.losses[rows] = losses
            if any(layer.wanted):
                self._backward(layer, rows, x, logits, outputs.gradient)
        return total

    def _backward(
        self, layer: Layer, rows: slice | Array, x: Array, grad: Array, grad_x: Array | None
    ) -> None:
        # The factors go on the features, of which there are fewer than logits.
        if (factors := self._take(self.factors, rows)) is None:
            own = layer.backward(x, grad, np.ones(len(grad), layer.dtype))
        else:
            factors = dense(factors, self.dtype)[:, None]
            own = layer.backward(dense(x * factors, layer.dtype), grad, factors[:, 0])
        if grad_x is not None:
            grad_x[rows] = own if factors is None else own * factors

    def _take(self, array: Any, rows: slice | Array) -> Any:
        """Some rows, by their numbers in C order. Reshaping could copy them all."""
        if array is None or not self.shape:
            return None if array is None else array[None]
        if len(self.shape) == 1:
            return array[rows]
        numbers = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        return array[np.unravel_index(numbers, self.shape)]

    def _for_rows(self, shape: tuple[int, ...], dtype: DType) -> Array:
        """Memory for a result of each row, which is 0 for those that are left out."""
        result = empty((math.prod(self.shape), *shape), dtype)
        if self.kept is not None:
            result.fill(0)
        return result
