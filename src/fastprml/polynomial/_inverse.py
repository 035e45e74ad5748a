"""Reading a curve backwards.

Between the turning points of a polynomial it is monotone, so its values there say how many roots
it has and bracket each. The turning points need few digits; the roots come from the fit itself.
Places are scaled so that the fitted range is [-1, 1].
"""

from collections.abc import Callable

import numpy as np

from fastprml._arrays import Array

# From places of shape (readings, any number) to a value at each.
Curve = Callable[[Array], Array]

_FAR = 2.0 ** np.array([1, 3, 6, 12, 24, 40])  # past which an interval counts as unbounded
_ROUNDING = 2.0**-49  # of the curve's size: a reading so near an end of the range is at that end


def read_backwards(y: Array, degree: int, curve: Curve, half_width: Curve) -> Array:
    """For each y, a row: where the curve is y, and the ends of the places whose band holds y.

    The first is infinite if there is more than one such place.
    """
    targets, ends = y.reshape(-1, 1), np.tile([-1.0, 1.0], (y.size, 1))
    rows = np.arange(y.size)[:, None]

    def miss(places: Array) -> Array:
        return np.asarray(curve(places) - targets)

    def excess(places: Array) -> Array:
        return np.asarray(np.abs(miss(places)) - half_width(places))

    def squared_excess(places: Array) -> Array:
        misses, widths = np.abs(miss(places)), half_width(places)
        size = (misses + widths).max(axis=1, keepdims=True)
        return np.asarray((misses / size) ** 2 - (widths / size) ** 2)

    places = np.sort(np.hstack([ends, _turns(curve, degree, y.size).clip(-1, 1)]))
    values = curve(places)
    misses = values - targets
    misses[np.abs(misses) <= _ROUNDING * np.abs(values).max(axis=1, keepdims=True)] = 0
    signs = np.sign(misses)
    # Rounding spreads a multiple root over several turning points, which count as one.
    touches = (signs == 0) & (np.diff(signs, prepend=1) != 0)
    crosses = np.pad(signs[:, :-1] * signs[:, 1:] < 0, ((0, 0), (0, 1)))
    roots = (touches | crosses).sum(axis=1)
    several = (roots > 1) | (signs == 0).all(axis=1)
    at = (touches | crosses).argmax(axis=1)[:, None]
    side = signs[rows, at]
    root = _crossing(lambda u: miss(u) * -side, places[rows, at], places[rows, at + (side != 0)])
    root[roots == 0] = np.nan

    far = np.tile(np.append(-_FAR, _FAR), (y.size, 1))
    turns = _turns(squared_excess, 2 * degree, y.size).clip(-_FAR[-1], _FAR[-1])
    places = np.sort(np.hstack([ends, root, turns, far]))
    inside = (excess(places) <= 0) | (places == root)
    # The interval covers all such places in the fitted range, and runs on while the band holds y.
    held, numbers = inside & (np.abs(places) <= 1), np.arange(places.shape[1])
    below = ~inside & (numbers < held.argmax(axis=1)[:, None])
    above = ~inside & (numbers > numbers[-1] - held[:, ::-1].argmax(axis=1)[:, None])
    outer = np.column_stack([numbers[-1] - below[:, ::-1].argmax(axis=1), above.argmax(axis=1)])
    inner = (outer + np.array([1, -1])).clip(0, numbers[-1])
    bounded = np.column_stack([below.any(axis=1), above.any(axis=1)])
    brackets = (np.where(bounded, places[rows, which], 0) for which in (inner, outer))
    bounds = np.where(bounded, _crossing(excess, *brackets), [-np.inf, np.inf])
    bounds[np.isnan(excess(root))[:, 0]] = np.nan
    root[several] = np.inf
    return np.hstack([root, bounds])


def _turns(polynomial: Curve, degree: int, count: int) -> Array:
    """The real parts of the roots of each polynomial's derivative."""
    if degree < 2:
        return np.empty((count, 0))
    nodes = np.polynomial.chebyshev.chebpts1(degree + 1)
    values = polynomial(np.tile(nodes, (count, 1)))
    series = np.linalg.solve(np.polynomial.chebyshev.chebvander(nodes, degree), values.T)
    slopes = np.polynomial.chebyshev.chebder(series).T
    slopes = np.nan_to_num(slopes / np.abs(slopes).max(axis=1, keepdims=True))
    lower = slopes[:, :-1] / np.where(np.abs(slopes[:, -1:]) > 1e-14, slopes[:, -1:], 1e-14)
    if degree == 2:
        return np.asarray(-lower)
    # Multiplying by u, in the Chebyshev basis, modulo the derivative.
    colleague = np.tile((np.eye(degree - 1, k=1) + np.eye(degree - 1, k=-1)) / 2, (count, 1, 1))
    colleague[:, 0, 1] = 1
    colleague[:, -1] -= lower / 2
    return np.asarray(np.linalg.eigvals(colleague).real)


def _crossing(f: Curve, a: Array, b: Array) -> Array:
    """Where ``f`` rises above 0 on the way from ``a`` to ``b``, by Chandrupatla's method."""
    fa, fb, share = np.fmin(f(a), 0), np.fmax(f(b), np.finfo(float).tiny), np.asarray(0.5)
    with np.errstate(all="ignore"):
        # A step of at least half the tolerance closes the bracket from the far side too.
        while ((least := 2.0**-53 * np.fmax(abs(a), 0.5) / abs(b - a)) < 0.5).any():
            least = np.fmin(2 * least, 0.5)
            fx = f(x := a + share.clip(least, 1 - least) * (b - a))
            same = (fx <= 0) == (fa <= 0)
            c, fc, b, fb = np.where(same, [a, fa, b, fb], [b, fb, a, fa])
            a, fa = x, fx
            span, rise = (a - b) / (c - b), (fa - fb) / (fc - fb)
            parabola = fa / (fc - fb) * ((c - a) / (b - a) * fb / (fc - fa) - fc / (fb - fa))
            share = np.where((rise**2 < span) & ((1 - rise) ** 2 < 1 - span), parabola, 0.5)
    return np.asarray((a + b) / 2)
