"""The precisions of the prior and of the noise that make the data most probable.

The posterior depends on them only through the ridge ``α / β``, so this is a search along one line.
Powers of x differ so much in size that the evidence can have a peak for each. It is therefore
scanned from a ridge that overwhelms the data down to one that no longer matters.
"""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from fastprml._arrays import Array
from fastprml.polynomial._fit import PolynomialFit
from fastprml.polynomial._records import (
    COUNT,
    FREEDOM,
    HIGHEST,
    MINUS_LOWEST,
    RESIDUAL_NORM,
    ROUNDOFF,
    TOO_FEW,
    terms_of,
    whitener_diagonal,
)
from fastprml.polynomial._solvers import Problem, merging
from fastprml.polynomial._solvers.kernel import failure, fit_curves

_STEP = 1.5  # of the scan, in the logarithm of the ridge
_LIMIT = 680.0  # of that logarithm, either way
_OVERWHELMING = 1e10  # a ridge so many times the data's sums leaves the evidence at its limit


class _Point(NamedTuple):
    evidence: float  # less a constant
    slope: float  # twice its derivative by the logarithm of the ridge
    alpha: float
    beta: float
    parameters: float  # the effective number


def log_volume(fit: PolynomialFit) -> Array:
    """Half the log-determinant of each design's covariance, whose root is triangular."""
    diagonal = whitener_diagonal(fit._design, fit._term_count(), in_powers=True)
    return np.asarray(np.log(np.abs(diagonal * fit._root_scale())).sum(axis=0))


def best_precisions(
    problem: Problem, alpha: float | None, beta: float | None
) -> tuple[float, float]:
    """``α`` and ``β`` for one series. One of them may be given."""
    from scipy.optimize import brentq

    if not (pooled := merging.summarize(problem)):
        raise failure(TOO_FEW, np.zeros(1), problem.options)
    design, solution, abscissa = pooled
    rank, count, terms = terms_of(design), design.item(COUNT), problem.options.degree + 1
    model = problem.options.over(abscissa)

    def fit_at(ridge: float) -> PolynomialFit:
        options = model._replace(ridge=ridge)
        try:
            records = merging.fit_curve((rank, design, solution), options, 0.0, False)
        except ValueError:  # the rows themselves may still have the digits
            records = fit_curves(problem._replace(options=problem.options._replace(ridge=ridge)))
        return PolynomialFit(*records[:2], options, problem.weighting, abscissa, problem.layout)

    # Noise is never put below the rounding of y, so that an exact fit has a finite precision.
    least_misfit = (
        ROUNDOFF * (fit_at(math.exp(_LIMIT / 2))._solution.item(RESIDUAL_NORM) or 1)
    ) ** 2

    def point_at(log_ridge: float) -> _Point:
        fit = fit_at(ridge := math.exp(log_ridge))
        misfit = fit._solution.item(RESIDUAL_NORM) ** 2 + least_misfit
        penalty = (math.sqrt(ridge) * math.hypot(*fit.coefficients)) ** 2
        freedom = fit._design.item(FREEDOM)
        noise = beta or (alpha / ridge if alpha else count / (misfit + penalty))
        evidence = count * math.log(noise) - noise * (misfit + penalty) + terms * log_ridge
        slope = noise * misfit - freedom if alpha else count - freedom - noise * penalty
        evidence = evidence / 2 + log_volume(fit).item()
        return _Point(evidence, slope, alpha or noise * ridge, noise, count - freedom)

    farthest = max(
        abs(-design.item(MINUS_LOWEST) - model.zero), abs(design.item(HIGHEST) - model.zero)
    )
    heaviest = 1.0 if problem.weights is None else float(np.nanmax(problem.weights))
    top = math.log(_OVERWHELMING * count * heaviest) + 2 * model.degree * math.log(
        max(farthest / model.unit, 1)
    )
    if alpha:  # the noise may have to explain all of y
        top = max(top, math.log(alpha * least_misfit / ROUNDOFF**2) + _STEP)
    peaks: list[_Point] = []
    above: tuple[float, _Point] | None = None
    for log_ridge in np.arange(min(top, _LIMIT), -_LIMIT, -_STEP).tolist():
        with contextlib.suppress(ValueError, OverflowError):  # float64 cannot fit at that ridge
            point = point_at(log_ridge)
            peaks.append(point)
            before, above = above, (log_ridge, point)
            if before and before[1].slope < 0 < point.slope:
                peak = brentq(lambda at: point_at(at).slope, log_ridge, before[0], xtol=1e-10)
                peaks.append(point_at(peak))
            if point.parameters > rank - 1e-3 and point.slope > -1e-9 * (count == rank):
                break
    if not peaks:
        fit_at(1.0)  # which says why
    best = max(peaks)
    return best.alpha, best.beta
