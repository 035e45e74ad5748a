"""Fits and losses, whose partial results are sums."""

from typing import Any

import numpy as np
from dask.base import compute
from numpy.typing import ArrayLike

import fastprml as fp
from fastprml._arrays import Array
from fastprml._input.axes import Axis, check_axis, per_class
from fastprml._input.options import NanPolicy, check_choice
from fastprml.dask._chunks import chunkable, in_chunks, shape_of
from fastprml.dask._tree import on_chunks, reduce_chunks
from fastprml.losses._categorical import loss_and_divisor
from fastprml.losses._results import REDUCTIONS, FloatOrArray, Reduction, reduced


def fit_polynomial(
    x: ArrayLike,
    y: ArrayLike,
    degree: int,
    *,
    sample_weight: ArrayLike | None = None,
    ridge: float = 0.0,
    nan_policy: NanPolicy = "raise",
) -> fp.PolynomialFit:
    """Minimise ``½ Σ s (y(x, w) − t)² + (ridge/2) ‖w‖²`` for one series, in one pass.

    ``x``, ``y`` and ``sample_weight`` have shape (n,). The accuracy is that of
    `PolynomialAccumulator`: 8 digits of the fitted values, or an error that says why not.

    Examples
    --------
    >>> import dask.array as da
    >>> import fastprml.dask
    >>> x = da.arange(1000, chunks=100)
    >>> fastprml.dask.fit_polynomial(x, 3 + 2 * x, 1).coefficients.round(8)
    array([3., 2.])
    """
    fp.PolynomialAccumulator(degree)  # refuses a bad degree before any work is sent out

    def accumulate(x: Array, y: Array, weights: Array | None) -> fp.PolynomialAccumulator:
        sums = fp.PolynomialAccumulator(degree)
        sums.add(x, y, weights, nan_policy=nan_policy)
        return sums

    arrays = in_chunks({"x": x, "y": y, "sample_weight": sample_weight}, axes=1)
    return reduce_chunks(accumulate, arrays, "fit-polynomial").fit(ridge=ridge)


def softmax_cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    axis: Axis = -1,
    sample_weight: ArrayLike | None = None,
    class_weight: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    temperature: float = 1.0,
    reduction: Reduction = "mean",
) -> FloatOrArray:
    """The loss ``−s Σₖ cₖ t̃ₖ log softmax(logits)ₖ``, as in `fastprml.softmax_cross_entropy`.

    ``sample_weight`` has one entry for each row. Chunks that split the class axis are joined.
    With ``reduction="none"`` the result, a number for each row, comes to the client.

    Examples
    --------
    >>> import dask.array as da
    >>> import fastprml.dask
    >>> logits, labels = da.zeros((1000, 2), chunks=100), da.ones(1000, dtype=int)
    >>> round(fastprml.dask.softmax_cross_entropy(logits, labels), 4)
    0.6931
    """
    check_choice(reduction, "reduction", REDUCTIONS)
    shape = shape_of(chunkable(logits, "logits"))
    axis = check_axis(axis, np.empty((0,) * len(shape)), "logits", logits)
    if class_weight is not None:
        class_weight = per_class(class_weight, "class_weight", logits, "logits", shape[axis], axis)
    options: dict[str, Any] = {
        "class_weight": class_weight,
        "ignore_index": ignore_index,
        "label_smoothing": label_smoothing,
        "temperature": temperature,
    }
    with_classes = ["logits", "labels"][
        : 1 + (len(shape_of(chunkable(labels, "labels"))) == len(shape))
    ]
    arrays = in_chunks(
        {"logits": logits, "labels": labels, "sample_weight": sample_weight},
        whole=dict.fromkeys(with_classes, axis),
    )

    def each_row(z: Array, y: Array, weights: Array | None) -> FloatOrArray:
        return fp.softmax_cross_entropy(z, y, sample_weight=weights, reduction="none", **options)

    def summed(z: Array, y: Array, weights: Array | None) -> Array:
        return np.array(loss_and_divisor(z, y, weights, tuple(options.values())))

    if reduction == "none":
        grid = on_chunks(each_row, arrays, "cross-entropy")
        (blocks,) = compute(grid.tolist())
        return np.block(blocks) if grid.ndim else blocks
    total, divisor = reduce_chunks(summed, arrays, "cross-entropy").tolist()
    return reduced(total, divisor, reduction)
