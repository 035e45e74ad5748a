"""Least squares the obvious way: raw normal equations, with more digits than they can lose."""

import mpmath
import numpy as np


def to_floats(values):
    return np.array([float(value) for value in values])


class Exact:
    """The solution for the given floats. With `powers`, `x` has a column for each variable."""

    def __init__(
        self, x, y, degree, *, sample_weight=None, sigma=None, ridge=0.0, penalize_intercept=False,
        intercept=True, powers=None, digits=None,
    ):  # fmt: skip
        self.mp = mp = mpmath.mp.clone()
        mp.dps = digits or 80 + 40 * degree
        self.powers = [(k,) for k in range(degree + 1)] if powers is None else powers.tolist()
        self.free = free = range(not intercept, len(self.powers))
        y = np.asarray(y).tolist()
        if sigma is not None:
            weights = [1 / mp.mpf(s) ** 2 for s in np.broadcast_to(sigma, len(y)).tolist()]
        else:
            weights = [1] * len(y) if sample_weight is None else np.asarray(sample_weight).tolist()
        kept = [i for i, s in enumerate(weights) if s]
        self.x = np.asarray(x)[kept]
        rows, y, weights = self.design(self.x), [y[i] for i in kept], [weights[i] for i in kept]
        columns = list(zip(*rows, strict=True))
        weighted = [[s * v for s, v in zip(weights, c, strict=True)] for c in columns]
        gram = mp.matrix([[mp.fdot(a, b) for b in columns] for a in weighted])
        penalty = mp.diag([ridge if k or penalize_intercept else 0 for k in free])
        self.inverse = (gram + penalty) ** -1
        self.w = self.inverse * mp.matrix([mp.fdot(c, y) for c in weighted])
        rss = mp.fdot(
            weights, [(mp.fdot(r, self.w) - t) ** 2 for r, t in zip(rows, y, strict=True)]
        )
        freedom = (
            len(y) - len(free) + sum(self.inverse[i, i] * penalty[i, i] for i in range(len(free)))
        )
        variance = rss / freedom if freedom > 0 else mp.nan
        self.noise = 1 if sigma is not None else variance
        mean = mp.fdot(weights, y) / mp.fsum(weights) if intercept else 0
        total = mp.fdot(weights, [(mp.mpf(t) - mean) ** 2 for t in y])
        fixed = [0] * (not intercept)
        self.largest_y = max(map(abs, y))
        self.y_norm = float(mp.sqrt(mp.fdot(weights, [mp.mpf(t) ** 2 for t in y])))
        self.coefficients = to_floats([*fixed, *self.w])
        self.standard_errors = to_floats(
            [*fixed, *(mp.sqrt(self.noise * self.inverse[i, i]) for i in range(len(free)))]
        )
        self.residual_norm, self.degrees_of_freedom = float(mp.sqrt(rss)), float(freedom)
        self.residual_sd = float(mp.sqrt(variance))
        noise = 1e-60 * mp.mpf(self.y_norm) ** 2  # of this arithmetic, where the true sum is 0
        self.r_squared = (
            float(1 - rss / total) if total > noise else -np.inf if rss > noise else 1.0
        )

    @property
    def covariance(self):
        size = len(self.free)
        return np.pad(to_floats(self.inverse * self.noise).reshape(size, size), (self.free[0], 0))

    def design(self, x):
        mp = self.mp
        return [
            [
                mp.fprod(mp.mpf(v) ** p for v, p in zip(row, self.powers[k], strict=True))
                for k in self.free
            ]
            for row in np.asarray(x).reshape(len(x), -1).tolist()
        ]

    def __call__(self, x):
        return to_floats(self.mp.fdot(row, self.w) for row in self.design(x))

    def errors(self, x, y):
        pairs = zip(self.design(x), np.asarray(y).tolist(), strict=True)
        return to_floats(self.mp.fdot(row, self.w) - t for row, t in pairs)

    def spread(self, x):
        rows = map(self.mp.matrix, self.design(x))
        return to_floats(self.mp.sqrt(self.noise * (r.T * self.inverse * r)[0]) for r in rows)


def assert_accurate(fit, exact, series=()):
    """Holds a fit, or one of its series, to the accuracy that the manual promises."""
    at = (slice(None), *series)
    x = exact.x.reshape(len(exact.x), -1).astype(float)
    with np.errstate(all="ignore"):
        reach = np.array([np.abs(np.prod(x**power, axis=1)).max() for power in exact.powers])
        harmless = 1e-15 * exact.largest_y / reach
    allowed = np.fmax(
        np.fmax(1e-12 * np.abs(exact.coefficients), 1e-9 * exact.standard_errors), harmless
    )
    error = np.abs(fit.coefficients[at] - exact.coefficients)
    assert (error <= allowed).all(), (error, allowed)
    points = exact.x[:: len(exact.x) // 40 + 1]
    # At a far row of little weight the curve can outgrow y, until float64 cannot hold 1e-11 of y.
    # The roots of the weights are rounded too, which moves such a value by some of its last places.
    np.testing.assert_allclose(
        fit(points)[at], exact(points), rtol=1e-14, atol=1e-11 * exact.largest_y
    )
    if exact.residual_norm > 1e-22 * exact.y_norm:
        np.testing.assert_allclose(fit.standard_errors[at], exact.standard_errors, rtol=1e-9)
        np.testing.assert_allclose(
            np.asarray(fit.residual_sd)[series], exact.residual_sd, rtol=1e-10
        )
        np.testing.assert_allclose(
            np.asarray(fit.r_squared)[series], exact.r_squared, rtol=1e-10, atol=1e-12
        )


def exact_curve(x, y, degree, sample_weight=None, **options):
    """`Exact` for many rows with ties: each distinct x stands for its rows, with their mean y."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    x, y, weights = (values[weights > 0] for values in (x, y, weights))
    distinct, groups = np.unique(x, axis=0, return_inverse=True)
    mp = mpmath.mp.clone()
    mp.dps = 80
    totals, sums = np.zeros((2, len(distinct)), object)
    for group, weight, target in zip(groups.tolist(), weights.tolist(), y.tolist(), strict=True):
        totals[group] += mp.mpf(weight)
        sums[group] += mp.mpf(weight) * target
    return Exact(distinct, sums / totals, degree, sample_weight=totals, **options)
