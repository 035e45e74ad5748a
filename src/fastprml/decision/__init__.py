"""From posterior probabilities to decisions, and the loss functions for regression."""

from fastprml.decision._calibration import (
    ReliabilityCurve,
    calibration_error,
    fit_temperature,
    reliability_curve,
)
from fastprml.decision._choice import decide, expected_loss
from fastprml.decision._estimate import minkowski_estimate
from fastprml.decision._label_shift import estimate_priors
from fastprml.decision._priors import adjust_priors, combine_posteriors
from fastprml.decision._regression import SquaredLossParts, decompose_squared_loss, minkowski_loss
from fastprml.decision._rejection import choose_reject_threshold

__all__ = [
    "ReliabilityCurve",
    "SquaredLossParts",
    "adjust_priors",
    "calibration_error",
    "choose_reject_threshold",
    "combine_posteriors",
    "decide",
    "decompose_squared_loss",
    "estimate_priors",
    "expected_loss",
    "fit_temperature",
    "minkowski_estimate",
    "minkowski_loss",
    "reliability_curve",
]
