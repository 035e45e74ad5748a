"""Bayes' theorem: rows of products, each divided by its total."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT32, FLOAT64, Array, float_type
from fastprml._input.axes import check_rows, per_class
from fastprml._input.distributions import SUM_TOLERANCE, refuse_rows
from fastprml._input.refusal import first_where, is_not_mass, refuse, subscript
from fastprml._run.helpers import RowIndex, map_rows
from fastprml._run.memory import empty
from fastprml.probability._kernels import BLOCK, DISTRIBUTIONS, empty_table, extent
from fastprml.probability._validation import check_distributions, class_prior, class_table


class Posterior(NamedTuple):
    """What `posterior` returns.

    Attributes
    ----------
    probabilities : ndarray of shape (..., K)
        ``p(class | value)``.
    log_evidence : float or ndarray of shape (...)
        ``log p(value)``.

    Examples
    --------
    >>> fp.posterior([0.5, 0.5], [1.5, 0.5])
    Posterior(probabilities=array([0.75, 0.25]), log_evidence=0.0)
    """

    probabilities: Array
    log_evidence: float | Array


def posterior(
    prior: ArrayLike,
    likelihood: ArrayLike | None = None,
    *,
    log_likelihood: ArrayLike | None = None,
) -> Posterior:
    """Bayes' theorem: ``p(k | x) = p(x | k) p(k) / p(x)``, with ``p(x) = Σₖ p(x | k) p(k)``.

    Parameters
    ----------
    prior : array of shape (K,) or (..., K)
        One distribution over the classes, or one for each row.
    likelihood : array of shape (..., K), optional
        ``p(x | k)`` for each observed ``x``: a probability or a density.
    log_likelihood : array of shape (..., K), optional
        Its logarithm, instead. ``-inf`` is a likelihood of 0.

    Returns
    -------
    Posterior
        ``probabilities`` and ``log_evidence``, in the likelihood's type. Evidence of probability 0
        is an error.

    Examples
    --------
    >>> boxes, log_evidence = fp.posterior([0.4, 0.6], [0.75, 0.25])  # an orange was drawn
    >>> boxes
    array([0.66666667, 0.33333333])
    >>> fp.posterior([0.5, 0.5], log_likelihood=[[-2000, -2001]]).probabilities
    array([[0.73105858, 0.26894142]])
    """
    logs = likelihood is None
    if logs == (log_likelihood is None):
        raise TypeError("Pass one of likelihood and log_likelihood.")
    name = "log_likelihood" if logs else "likelihood"
    given = log_likelihood if logs else likelihood
    factor = class_table(given, name)
    weights = per_class(prior, "prior", given, name, factor.shape[-1])
    if weights.ndim > 1:
        if factor.ndim > 1:
            check_rows((name, "prior"), given, prior)
        check_distributions(weights, "prior")
        least = extent(weights)[1] if weights.itemsize > factor.itemsize else 1.0
        weights, factor = _row_by_row(weights, factor, name)
    else:
        weights, least = class_prior(weights, "prior", None, name, factor.shape[-1])
    dtype = float_type(factor)
    out, log_evidence = empty_table(factor, dtype), empty(factor.shape[:-1], dtype)
    if not fill_normalized(out, log_evidence, [factor], weights, least, 0.0, logs):
        if logs:
            refuse(factor, name, lambda x: ~(x < np.inf), "Pass finite numbers, or -inf for 0.")
        else:
            advice = "Likelihoods are finite and not negative. Pass logarithms as log_likelihood."
            refuse(factor, name, is_not_mass, advice)
        at = redo_in_logs(out, log_evidence, [factor], weights, logarithm, logs)
        if at is not None:
            raise ValueError(
                f"The evidence {subscript(name, log_evidence.shape, at)} has probability 0: every "
                "class has a prior or a likelihood of 0. If it underflowed, pass log_likelihood."
            )
    return Posterior(out, log_evidence if log_evidence.ndim else float(log_evidence))


def _row_by_row(prior: Array, factor: Array, name: str) -> tuple[Array, Array]:
    if factor.shape not in (prior.shape, prior.shape[-1:]):
        raise ValueError(
            f"prior has shape {prior.shape} and {name} has shape {factor.shape}. "
            "Give them the same shape, or give one of them a single row of the classes."
        )
    return prior, np.broadcast_to(factor, prior.shape)


def reweight(
    posteriors: dict[str, Array],
    weights: Array,
    least: float,
    log_weights: Callable[[Array], Array],
    cause: str,
) -> Array:
    """The normalised product of ``weights`` and the named tables of distributions.

    With several tables, no weight may exceed 1. ``cause`` says why a row might have nothing left.
    """
    tables = list(posteriors.values())
    out = empty_table(tables[0], max(map(float_type, tables)))
    if not fill_normalized(out, None, tables, weights, least, SUM_TOLERANCE, False):
        for name, table in posteriors.items():
            refuse_rows(table, name)
        if (at := redo_in_logs(out, None, tables, weights, log_weights, False)) is not None:
            where = subscript("row ", out.shape[:-1], at) if out.ndim > 1 else "the row"
            raise ValueError(f"Every class has probability 0 in {where} of posteriors: {cause}")
    return out


def fill_normalized(
    out: Array,
    log_total: Array | None,
    factors: list[Array],
    weights: Array,
    least: float,
    tolerance: float,
    logs: bool,
) -> bool:
    """Fill the outputs. False if some rows got NaN, for being invalid or for needing logarithms.

    ``least`` is the least weight. Where float32 lacks the range for it or for a row, float64 works.
    """
    dtype = out.dtype if least > 1e-37 else FLOAT64
    return DISTRIBUTIONS[dtype].normalize(out, log_total, factors, weights, tolerance, logs) or (
        dtype == FLOAT32 and fill_normalized(out, log_total, factors, weights, 0, tolerance, logs)
    )


def redo_in_logs(
    out: Array,
    log_total: Array | None,
    factors: list[Array],
    weights: Array,
    log_weights: Callable[[Array], Array],
    logs: bool,
) -> int | None:
    """Redo the rows of valid input that `fill_normalized` left. Returns the first of total 0."""
    ones = np.ones(out.shape[-1])

    def redo(index: RowIndex, _: int) -> None:
        block, own = out[index], weights[index] if weights.ndim > 1 else weights
        rows = np.isnan(block[..., 0])
        terms = np.broadcast_to(log_weights(own), block.shape)[rows]
        common = 0.0
        for factor in (table[index] for table in factors):
            values = factor[rows].astype(FLOAT64) if logs else logarithm(factor[rows])
            # Without their common part, large logarithms do not round the weights' away.
            values[terms == -np.inf] = -np.inf
            top = np.nan_to_num(values.max(axis=-1), neginf=0)
            with np.errstate(over="ignore"):
                terms += values - top[:, None]
            common += top
        totals = np.empty(len(terms))
        result = np.empty(terms.shape, out.dtype)
        DISTRIBUTIONS[FLOAT64].normalize(result, totals, [terms], ones, 0.0, True)
        block[rows] = result
        if log_total is not None:
            log_total[(*index, ...)][rows] = totals + common

    map_rows(redo, out.shape[:-1], BLOCK // out.shape[-1] + 1)
    return first_where(out[..., 0], np.isnan)


def logarithm(values: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(values.astype(FLOAT64)))
