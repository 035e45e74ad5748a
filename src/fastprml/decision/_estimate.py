"""The constant prediction of least Minkowski loss."""

import heapq
import math

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array, float_type
from fastprml._input.options import NanPolicy, non_negative_number, omits_missing
from fastprml._run.helpers import map_blocks
from fastprml.decision._order import LONG, TIE, median, row_medians, tabulate
from fastprml.decision._regression import power_sum
from fastprml.probability._kernels import BLOCK, extent
from fastprml.probability._moments import expectation, row_probabilities, sample_table
from fastprml.probability._validation import refuse_samples


def minkowski_estimate(
    values: ArrayLike, q: float, p: ArrayLike | None = None, *, nan_policy: NanPolicy = "raise"
) -> float | Array:
    """The ``y`` that minimises ``E[|y − t|^q]``: the mean for q = 2, median for 1 and mode for 0.

    Parameters
    ----------
    values : array of shape (N,) or (N, D)
        The values of ``t``. Each column has its own estimate.
    q : float
        At least 0. ``inf`` gives the middle of the range.
    p : array of shape (N,), optional
        The probability of each row. By default all are equal.
    nan_policy : {"raise", "omit"}

    Returns
    -------
    float or ndarray of shape (D,)
        Where an interval of medians ties, its middle. Below q = 1 the estimate is one of the
        values, and the lowest of those that tie.

    Examples
    --------
    >>> [fp.minkowski_estimate([1, 1, 2, 3, 13], q) for q in (2, 1, 0)]
    [4.0, 2.0, 1.0]
    """
    table = sample_table(values, "values")
    exponent = (
        math.inf
        if isinstance(q, float | np.floating) and q == math.inf
        else non_negative_number(q, "q")
    )
    if exponent == 2:
        return expectation(values, p, nan_policy=nan_policy)
    weights = None if p is None else row_probabilities(p, values, len(table))
    omit, gaps = omits_missing(nan_policy), not math.isfinite(extent(table)[0])
    if gaps:
        rows = weights if weights is None or table.ndim == 1 else weights[:, None]
        refuse_samples(table, "values", rows, omit, finite=exponent not in (0, 1))
    if exponent == 1 and weights is None and not gaps and len(table) <= LONG:
        estimates = row_medians(table.T)
    elif table.ndim == 1:
        return _estimate(table, weights, exponent, gaps, "values")
    else:
        estimates = np.array(
            [
                _estimate(t, weights, exponent, gaps, f"values[:, {d}]")
                for d, t in enumerate(table.T)
            ]
        )
    return estimates.astype(float_type(table)) if estimates.ndim else float(estimates)


def _estimate(values: Array, weights: Array | None, q: float, gaps: bool, name: str) -> float:
    values, weights = _present(values, weights, gaps)
    if not len(values):
        raise ValueError(f"{name} has no samples that are present. Pass at least one.")
    if q > 1:
        return _root_of_slope(values, weights, q)
    if q == 1:
        if math.isnan(middle := median(values, weights)):
            raise ValueError(
                f"{name} is half -inf and half inf, so it has no median. Leave one out."
            )
        return middle
    levels, masses = tabulate(values, weights)
    if q == 0:
        return float(levels[np.argmax(masses >= masses.max() * (1 - TIE))])
    return _best_level(levels.astype(FLOAT64), masses.astype(FLOAT64), q)


def _present(values: Array, weights: Array | None, gaps: bool) -> tuple[Array, Array | None]:
    """The samples that count, as contiguous floats, and their weights."""
    dtype = float_type(values)
    drops = gaps or (weights is not None and not weights.all())
    if not drops and values.dtype == dtype and values.flags.c_contiguous:
        return values, weights

    def block(start: int, stop: int) -> tuple[Array, Array | None]:
        own = values[start:stop].astype(dtype)
        masses = None if weights is None else weights[start:stop]
        if not drops:
            return own, masses
        present = own == own if masses is None else (own == own) & (masses > 0)
        return own[present], None if masses is None else masses[present]

    kept, masses = zip(*map_blocks(block, len(values), BLOCK), strict=True)
    return np.concatenate(kept), None if weights is None else np.concatenate(masses)


def _root_of_slope(values: Array, weights: Array | None, q: float) -> float:
    """Above q = 1 the loss is strictly convex, and its slope has one root."""
    from scipy.optimize import brentq

    _, low, high = extent(values)
    if q == math.inf or low == high:
        return low if low == high else low / 2 + high / 2
    if high - low == math.inf:
        return 4 * _root_of_slope(values / 4, weights, q)
    if high - low < 2.0**-500:
        return _root_of_slope(values * 2.0**600, weights, q) / 2.0**600

    def slope(y: float) -> float:
        # In units of the largest error, so that no power overflows.
        scale = 1 / max(y - low, high - y, 2.0**-1022)
        return power_sum(np.asarray(y), values, weights, q - 1, scale, signed=True)

    # Precision follows the bulk of the values, and not an outlier.
    sizes = np.sort(np.abs(values[:: 1 + len(values) // 64]))
    precision = max(float(sizes[len(sizes) // 2]) * 2.0**-52, 2.0**-1022)
    return float(brentq(slope, low, high, xtol=precision, rtol=1e-15, maxiter=10_000))


def _best_level(levels: Array, masses: Array, q: float) -> float:
    """Below q = 1 the loss is concave between the sorted ``levels``, so one of them is the best."""
    if float(levels[-1]) - float(levels[0]) == math.inf:
        return 4 * _best_level(levels / 4, masses, q)
    below = masses.cumsum()
    loss = _LevelLoss(levels, masses, q, below, int(below.searchsorted(below[-1] / 2)))
    best = _least(loss)
    if not loss.near.start <= best < loss.near.stop:
        best = _least(_LevelLoss(levels, masses, q, below, best))
    return float(levels[best])


class _LevelLoss:
    """The loss at each level, less a constant: that from far levels at one ``centre``.

    The constant could be so large that all the losses near the centre were rounded alike.
    """

    def __init__(self, levels: Array, masses: Array, q: float, below: Array, centre: int) -> None:
        self.levels, self.masses, self.q, self.centre = levels, masses, q, levels[centre]
        left, right = below.searchsorted(below[centre] + below[-1] * np.array([-0.1, 0.1]))
        sides = np.clip([min(left, centre - 1), max(right, centre + 1)], 0, len(levels) - 1)
        spread = min(filter(None, np.abs(levels[sides] - self.centre).tolist()), default=0.0)
        reach = spread * 1e3 ** min(1 / q, 100)
        bounds = levels.searchsorted([self.centre - reach, self.centre + reach], "right")
        self.near = slice(min(bounds[0], centre), bounds[1])
        self.far = np.r_[: self.near.start, self.near.stop : len(levels)]

    def between(self, at: int, span: slice) -> float:
        return power_sum(self.levels[at, ...], self.levels[span], self.masses[span], self.q)

    def from_far(self, at: Array) -> Array:
        gaps, steps = self.levels[self.far] - self.centre, self.levels[at, None] - self.centre
        with np.errstate(all="ignore"):
            ratios = -steps / gaps
            small = np.abs(gaps) ** self.q * np.expm1(self.q * np.log1p(ratios))
            large = np.abs(self.levels[self.far] - self.levels[at, None]) ** self.q
        changes = np.where(np.abs(ratios) < 0.5, small, large - np.abs(gaps) ** self.q)
        return np.asarray(changes @ self.masses[self.far])

    def __call__(self, at: int) -> float:
        return self.between(at, self.near) + (len(self.far) and float(self.from_far(np.array(at))))


def _least(loss: _LevelLoss) -> int:
    """The lowest of the levels whose loss is least, by branch and bound.

    Within a range of levels, the loss from those outside it is concave, so it is least at an end.
    """
    levels, near, last = loss.levels, loss.near, len(loss.levels) - 1
    if last < 256:  # then trying them all is quicker
        every = np.abs(levels[:, None] - levels[near]) ** loss.q @ loss.masses[near]
        every += loss.from_far(np.arange(last + 1)) if len(loss.far) else 0
        return int(np.argmax(every <= _with_ties(every.min())))
    losses = {0: loss(0), last: loss(last)}
    best, ranges = min(losses.values()), [(-math.inf, 0, last)]
    while ranges and ranges[0][0] <= _with_ties(best):
        _, left, right = heapq.heappop(ranges)
        middle = (left + right) // 2
        losses[middle] = loss(middle)
        best = min(best, losses[middle])
        for start, stop in (left, middle), (middle, right):
            if stop - start > 1:
                insides = {end: loss.between(end, slice(start + 1, stop)) for end in (start, stop)}
                bound = min(losses[end] - _with_ties(inside) for end, inside in insides.items())
                heapq.heappush(ranges, (bound, start, stop))
    return min(at for at, value in losses.items() if value <= _with_ties(best))


def _with_ties(loss: float) -> float:
    return loss + TIE * abs(loss)
