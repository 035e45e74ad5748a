"""Softmax, sigmoid and the cross-entropies, with their derivatives."""

from fastprml.losses._binary import (
    binary_cross_entropy,
    sigmoid,
    sigmoid_cross_entropy,
    sigmoid_cross_entropy_and_grad,
    sigmoid_cross_entropy_grad_hess,
)
from fastprml.losses._categorical import (
    categorical_cross_entropy,
    softmax_cross_entropy,
    softmax_cross_entropy_and_grad,
    softmax_cross_entropy_grad_hess,
)
from fastprml.losses._divergence import softmax_kl_divergence, softmax_kl_divergence_and_grad
from fastprml.losses._linear import linear_cross_entropy, linear_cross_entropy_and_grad
from fastprml.losses._results import GradHess, LinearLossAndGrad, LossAndGrad, PredictionScores
from fastprml.losses._scores import score_predictions
from fastprml.losses._softmax import log_softmax, logsumexp, softmax, softmax_entropy

__all__ = [
    "GradHess",
    "LinearLossAndGrad",
    "LossAndGrad",
    "PredictionScores",
    "binary_cross_entropy",
    "categorical_cross_entropy",
    "linear_cross_entropy",
    "linear_cross_entropy_and_grad",
    "log_softmax",
    "logsumexp",
    "score_predictions",
    "sigmoid",
    "sigmoid_cross_entropy",
    "sigmoid_cross_entropy_and_grad",
    "sigmoid_cross_entropy_grad_hess",
    "softmax",
    "softmax_cross_entropy",
    "softmax_cross_entropy_and_grad",
    "softmax_cross_entropy_grad_hess",
    "softmax_entropy",
    "softmax_kl_divergence",
    "softmax_kl_divergence_and_grad",
]
