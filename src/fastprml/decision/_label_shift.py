"""The class frequencies of unlabelled rows, by maximum likelihood."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array
from fastprml._input.axes import check_rows
from fastprml._input.distributions import SUM_TOLERANCE, refuse_rows
from fastprml.decision._kernels import DECISIONS
from fastprml.decision._predictions import row_weights
from fastprml.probability._validation import class_prior, class_table

_LAST_STEP = 1e-10
_FLOOR = 1e-30  # of a prior during the search, so that it can always grow again
_ROUNDING = 1e-13  # of a mean over the rows
_MOST_STEPS = 500
_MOST_PAIRED = 16  # up to so many classes, the kernel sums the products of each two
_PADDING = 8  # the kernel reads whole vectors


def estimate_priors(
    posteriors: ArrayLike, *, training_priors: ArrayLike, sample_weight: ArrayLike | None = None
) -> Array:
    """The class frequencies ``π`` that maximise ``Σₙ log Σₖ p(k | xₙ) πₖ / trainingₖ``.

    It holds if the posteriors are calibrated and only the frequencies have changed since training.

    Parameters
    ----------
    posteriors : array of shape (..., K)
        For unlabelled rows from where the model is used.
    training_priors : array of shape (K,)
        The class frequencies that the posteriors assume. None may be 0.
    sample_weight : array of shape (...), optional
        What each row counts for. A row of weight 0 is absent.

    Returns
    -------
    ndarray of shape (K,)
        In the order of the columns, as `adjust_priors` takes its ``true_priors``.

    Examples
    --------
    A test that is right 9 times in 10 is positive for 18% of the people:

    >>> posteriors = [[0.9, 0.1]] * 82 + [[0.1, 0.9]] * 18
    >>> fp.estimate_priors(posteriors, training_priors=[0.5, 0.5]).round(9)
    array([0.9, 0.1])
    """
    table = class_table(posteriors, "posteriors")
    if not table.size:
        raise ValueError(f"posteriors has shape {table.shape}. Pass at least one sample.")
    check_rows(("posteriors", "sample_weight"), posteriors, sample_weight)
    weights, _ = row_weights(sample_weight, posteriors, table.shape[:-1])
    classes = posteriors, "posteriors", table.shape[-1]
    training, _ = class_prior(training_priors, "training_priors", *classes, divisor=True)
    return _maximise(_Likelihood(table, weights, training.astype(FLOAT64)))


class _Point(NamedTuple):
    """Some priors, and means over the rows of the posteriors under them."""

    priors: Array
    shares: Array  # of the posteriors, which equal the priors at the maximum
    squares: Array
    products: Array | None  # minus the Hessian, for changes relative to the priors
    log_likelihood: float


class _Likelihood:
    def __init__(self, table: Array, weights: Array | None, training: Array) -> None:
        self.table, self.weights, self.training = table, weights, training
        self._total = table.size // len(training) if weights is None else weights.sum()
        self._vectors = np.zeros((2, len(training) + _PADDING))

    def at(self, priors: Array) -> _Point:
        priors, size = np.maximum(priors / priors.sum(), _FLOOR), len(priors)
        means = self._means(priors, None)
        shares, seconds = means[1 : size + 1], means[size + 1 :]
        if size > _MOST_PAIRED:
            return _Point(priors, shares, seconds, None, means[0])
        lower = seconds.reshape(size, size)
        return _Point(priors, shares, lower.diagonal(), np.maximum(lower, lower.T), means[0])

    def curvature(self, priors: Array, direction: Array) -> Array:
        """The point's ``products`` times ``direction``, where they are too many to hold."""
        self._vectors[1, :-_PADDING] = direction
        return self._means(priors, self._vectors[1])[1 : len(priors) + 1]

    def _means(self, priors: Array, direction: Array | None) -> Array:
        ratios, size = self._vectors[0], len(priors)
        sums = np.empty(1 + size + size * (size if size <= _MOST_PAIRED else 1))
        np.divide(priors, self.training, out=ratios[:-_PADDING])
        kernel = DECISIONS[FLOAT64].share_sums
        if not kernel(self.table, self.weights, SUM_TOLERANCE, ratios, direction, sums):
            refuse_rows(self.table, "posteriors", weights=self.weights)
        return np.divide(sums, self._total, out=sums)


@np.errstate(under="ignore")
def _maximise(likelihood: _Likelihood) -> Array:
    """Newton's method. EM alone takes thousands of steps where the classes overlap."""
    point = likelihood.at(likelihood.at(likelihood.training).shares)
    for _ in range(_MOST_STEPS):
        priors, shares = point[:2]
        if (shares > 2 * priors).any():  # Newton's step would at most double it, and EM's does more
            point = likelihood.at(shares)
            continue
        step = priors * _newton_step(likelihood, point)
        size = float(np.abs(step).max())
        least = priors * min(size, 0.1)  # so a prior nears 0 only as fast as the search ends
        if size < _LAST_STEP:
            # A class is absent if its prior is still falling fast, and no row leans on it.
            absent = (step < -priors / 2) & (point.squares <= 1e-8 * shares)
            priors = np.where(absent, 0, np.maximum(priors + step, least))
            return np.asarray(priors / priors.sum())
        enough = point.log_likelihood - _ROUNDING * (1 + abs(point.log_likelihood))
        while (point := likelihood.at(np.maximum(priors + step, least))).log_likelihood < enough:
            step /= 4
    return point.priors  # the likelihood is flat to rounding


def _newton_step(likelihood: _Likelihood, point: _Point) -> Array:
    """The relative change of each prior. For many classes, conjugate gradients need no matrix.

    Coleman and Li's damping slows a prior as it nears the bound that it is heading for.
    """
    priors, residual = point.priors, point.shares - point.priors
    residual[np.abs(residual) < 4 * _ROUNDING * priors] = 0  # or noise would move a flat maximum
    damping = np.where(residual < 0, -residual, residual * priors) + _ROUNDING * point.squares
    diagonal = point.squares + damping + _FLOOR**4
    if point.products is not None:
        roots = diagonal**-0.5  # which keep the digits of a rare class
        matrix = point.products * roots * roots[:, None]
        matrix.flat[:: len(roots) + 1] = 1
        return np.asarray(roots * np.linalg.solve(matrix, roots * residual))
    step, direction = np.zeros(len(priors)), residual / diagonal
    norm = (residual * direction).sum()
    enough = max(norm * min(math.sqrt(norm), 0.01), _ROUNDING**2)
    for _ in range(min(2 * len(priors), 200)):
        if norm <= enough:
            break
        product = likelihood.curvature(priors, direction) + damping * direction
        length = norm / (direction * product).sum()
        step, residual = step + length * direction, residual - length * product
        before, norm = norm, (residual * residual / diagonal).sum()
        direction = residual / diagonal + norm / before * direction
    return step
