"""Changing the priors under posterior probabilities, and combining models."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array
from fastprml._input.axes import check_rows, per_class
from fastprml._input.containers import has
from fastprml.probability._bayes import logarithm, reweight
from fastprml.probability._kernels import extent
from fastprml.probability._validation import SMALLEST_NORMAL, class_prior, class_table


def adjust_priors(
    posteriors: ArrayLike, *, training_priors: ArrayLike, true_priors: ArrayLike
) -> Array:
    """Posteriors for other class frequencies: ``p(k | x) · trueₖ / trainingₖ``, normalised.

    Parameters
    ----------
    posteriors : array of shape (..., K)
        From a model that was trained on, say, a balanced set.
    training_priors : array of shape (K,)
        The class frequencies in that set. None may be 0.
    true_priors : array of shape (K,)
        The class frequencies where the model is used.

    Returns
    -------
    ndarray of shape (..., K)

    Examples
    --------
    >>> fp.adjust_priors([0.9, 0.1], training_priors=[0.5, 0.5], true_priors=[0.1, 0.9])
    array([0.5, 0.5])
    """
    table = class_table(posteriors, "posteriors")
    classes = posteriors, "posteriors", table.shape[-1]
    training, _ = class_prior(training_priors, "training_priors", *classes, divisor=True)
    true, _ = class_prior(true_priors, "true_priors", *classes)
    ratios = np.divide(true, training, dtype=FLOAT64)
    return reweight(
        {"posteriors": table},
        ratios,
        extent(ratios)[1],
        lambda _: logarithm(true) - logarithm(training),
        "true_priors is 0 for each class that it allows. Give those classes a prior above 0.",
    )


def combine_posteriors(posteriors: Iterable[ArrayLike], priors: ArrayLike) -> Array:
    """The posterior given the inputs of M models: ``Πₘ p(k | xₘ) / p(k)ᴹ⁻¹``, normalised.

    It holds if the inputs are independent given the class.

    Parameters
    ----------
    posteriors : sequence of M arrays of shape (..., K)
    priors : array of shape (K,)
        The class frequencies, which all the models assume. With two or more, none may be 0.

    Returns
    -------
    ndarray of shape (..., K)

    Examples
    --------
    >>> fp.combine_posteriors([[0.75, 0.25], [0.75, 0.25]], [0.5, 0.5])
    array([0.9, 0.1])
    """
    if not hasattr(posteriors, "__iter__") or has(posteriors, "columns"):
        kind = type(posteriors).__name__
        raise TypeError(f"posteriors is a {kind}. Pass a list with one table for each model.")
    if not (given := {f"posteriors[{model}]": own for model, own in enumerate(posteriors)}):
        raise ValueError("posteriors is empty. Pass a list with one table for each model.")
    (first_name, first), *others = given.items()
    tables = {first_name: class_table(first, first_name)}
    shape, repeats = tables[first_name].shape, len(others)
    if len(shape) > 1:
        check_rows(tuple(given), *given.values())
    tables |= {name: per_class(own, name, first, first_name, shape[-1]) for name, own in others}
    for name, table in tables.items():
        if table.shape != shape:
            raise ValueError(
                f"{name} has shape {table.shape} and posteriors[0] has shape {shape}. "
                "Pass every model's posteriors for the same rows and classes."
            )
    prior, rarest = class_prior(priors, "priors", first, first_name, shape[-1], divisor=repeats > 0)
    weights = np.divide(rarest, prior, dtype=FLOAT64) ** repeats if repeats else np.ones(len(prior))
    if (least := extent(weights)[1]) < SMALLEST_NORMAL:
        weights.fill(np.nan)  # they have underflowed, so every row needs logarithms
    return reweight(
        tables,
        weights,
        least,
        lambda _: (
            repeats * logarithm(np.divide(rarest, prior, dtype=FLOAT64)) if repeats else weights - 1
        ),
        "each is ruled out by some model. Models that contradict each other cannot be combined.",
    )
