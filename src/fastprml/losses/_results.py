"""What the losses return."""

from typing import Any, Literal, NamedTuple, TypeAlias

from fastprml._arrays import Array

Reduction = Literal["mean", "sum", "none"]
REDUCTIONS = ("mean", "sum", "none")

# A float or an array, by the reduction and the number of axes. A union would make every caller
# narrow it.
FloatOrArray: TypeAlias = Any


class LossAndGrad(NamedTuple):
    """A loss, and its derivative by the logits.

    Examples
    --------
    >>> fp.sigmoid_cross_entropy_and_grad([0.0], [1])
    LossAndGrad(loss=0.69314718055994..., grad=array([-0.5]))
    """

    loss: FloatOrArray
    grad: Array


class GradHess(NamedTuple):
    """The first and second derivative of each row's loss by each of its logits.

    Examples
    --------
    >>> fp.sigmoid_cross_entropy_grad_hess([0.0], [1])
    GradHess(grad=array([-0.5]), hess=array([0.25]))
    """

    grad: Array
    hess: Array


class LinearLossAndGrad(NamedTuple):
    """A loss, and its derivatives by the features, the weight and the bias of a linear layer.

    Examples
    --------
    >>> fp.linear_cross_entropy_and_grad([[2.0]], [[0.0], [0.0]], [1]).grad_weight
    array([[ 1.],
           [-1.]])
    """

    loss: FloatOrArray
    grad_features: Any  # None for sparse features
    grad_weight: Any
    grad_bias: Any  # None without a bias


class PredictionScores(NamedTuple):
    """What `score_predictions` finds for each row.

    Examples
    --------
    >>> fp.score_predictions([[0.0, 2.0, 1.0]], [2], top_k=2).top_indices
    array([[1, 2]])
    """

    log_probability: FloatOrArray
    rank: Any
    entropy: FloatOrArray
    top_indices: Array
    top_log_probabilities: Array


def scalar_or_array(values: Array) -> FloatOrArray:
    return values if values.ndim else float(values)


def reduced(total: float, weight: float, reduction: Reduction) -> float:
    if reduction == "sum":
        return total
    if not weight:
        return 0.0
    # The weighted sum can leave float64 before the mean does.
    overflows, underflows = weight > 1e10 and total > 1e308, weight < 1e-30 and total < 1e-290
    if overflows or underflows or not 1e-270 < weight < 1e270:
        raise ValueError(
            f"The weights add up to {weight:g}, so their products with the losses may be "
            "beyond float64. Rescale sample_weight, which does not change the mean."
        )
    return total / weight
