"""The checks of tables, priors and samples that have a kernel to make them quick."""

import math

import numpy as np

from fastprml._arrays import Array
from fastprml._input.axes import per_class
from fastprml._input.distributions import SUM_TOLERANCE, check_total, refuse_rows
from fastprml._input.numbers import as_numbers
from fastprml._input.refusal import refuse
from fastprml._input.weights import as_weights, check_weights
from fastprml.probability._kernels import DISTRIBUTIONS, extent, working_type

SMALLEST_NORMAL = 2.0**-1022


def check_distributions(table: Array, name: str) -> None:
    """Raise unless each row of ``table`` is a distribution."""
    if table.ndim == 1:
        _checked_least(table, name)
    elif not DISTRIBUTIONS[working_type(table)].are_distributions(table, SUM_TOLERANCE):
        refuse_rows(table, name)


def _checked_least(distribution: Array, name: str) -> float:
    total, lowest, _ = extent(distribution)
    check_total(distribution, name, total if lowest >= 0 else math.nan)
    return lowest


def class_table(value: object, name: str) -> Array:
    """``value`` as an array with classes along its last axis."""
    table = as_numbers(value, name)
    if not table.ndim or not table.shape[-1]:
        raise ValueError(f"{name} has shape {table.shape}. Put the classes along its last axis.")
    return table


def class_prior(
    value: object, name: str, table: object, other: str, classes: int, *, divisor: bool = False
) -> tuple[Array, float]:
    """One distribution over the classes of ``table``, and its least entry: not 0 in a divisor."""
    prior = per_class(value, name, table, other, classes)
    if prior.shape != (classes,):
        raise ValueError(
            f"{name} has shape {prior.shape}, but there are {classes} classes along the last "
            "axis. Pass one probability for each class."
        )
    lowest = _checked_least(prior, name)
    if divisor and lowest < SMALLEST_NORMAL:
        advice = "A zero prior cannot be divided by. Leave that class out."
        refuse(prior, name, lambda p: p < SMALLEST_NORMAL, advice)
    return prior, lowest


def scaled_weights(value: object, samples: int) -> tuple[Array | None, float]:
    """``sample_weight`` as an array, and a power of two that keeps its products in range."""
    if (weights := as_weights(value, (samples,))) is None:
        return None, 1.0
    total, lowest, highest = extent(weights)
    if not (lowest >= 0 and total < math.inf and highest):
        check_weights(weights, some=True)
    in_range = 0.5 <= highest <= 2.0**32
    return weights, 1.0 if in_range else 2.0 ** min(1 - math.frexp(highest)[1], 1000)


def refuse_samples(
    samples: Array, name: str, weights: Array | None, omit: bool, *, finite: bool
) -> None:
    """Raise for the first sample that is missing, or not ``finite``, unless its weight is 0."""
    if not omit:
        advice = 'To leave missing values out, pass nan_policy="omit".'
        refuse(samples, name, np.isnan, advice, weights)
    if finite:
        advice = "Pass finite values, or give this one a weight of 0."
        refuse(samples, name, np.isinf, advice, weights)
