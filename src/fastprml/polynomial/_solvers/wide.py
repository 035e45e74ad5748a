"""Fits in several variables that are too wide, or too nearly collinear, for the kernel's solve.

Series that share their rows and weights share one whitener. Each is then refined by Newton's steps,
with residuals that the kernel finds in double-double.
"""

import math

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml.polynomial._records import (
    CONDITION,
    COUNT,
    DESIGN_SCALARS,
    FREEDOM,
    LOG_ROOTS,
    MINUS_LIGHTEST,
    OUT_OF_RANGE,
    ROUNDOFF,
    SIGMA,
)
from fastprml.polynomial._solvers.kernel import failure
from fastprml.polynomial._solvers.matrices import plus
from fastprml.polynomial._solvers.terms import KERNEL_TERMS, Terms
from fastprml.polynomial._solvers.whitening import Whitening, undetermined, whiten

_MOST_STEPS = 8
_STIFF_ROOTS = 3e3  # as in the kernel
_PRECISE_WHITENER_ERROR = 1e-10


class WideFit:
    """The columns of ``y`` over one design, whose values are known to be valid."""

    def __init__(self, terms: Terms, y: Array) -> None:
        self.terms, self.y = terms, y
        present = ~np.isnan(terms.y)[:, None] if terms.has_gaps else True
        largest = np.abs(y, dtype=FLOAT64).max(axis=0, where=present, initial=0)
        self.scales = np.ldexp(1.0, -np.maximum(np.frexp(largest)[1], -1000))
        self.start = np.zeros((2, terms.count, y.shape[1]))
        if terms.options.intercept:
            self.start[0, 0] = y[int(terms.bases[0, 3, 0])].astype(FLOAT64) * self.scales

    @np.errstate(all="ignore")
    def records(self) -> tuple[Array, Array]:
        """The design record, of one column, and the solution record.

        If the whitener has low parts, they follow the rest of the design.
        """
        terms = self.terms
        gram, tallies, sums = self._first_sums()
        if not (np.isfinite(gram).all() and np.isfinite(sums).all()):
            raise failure(OUT_OF_RANGE, tallies, terms.options, "X")
        total_sums = sums[0, -1] - (sums[0, 0] ** 2 / gram[0, 0] if terms.options.intercept else 0)
        found = whiten(terms, gram, tallies[0])
        residual_sums = self._refine(found, np.sqrt(gram.diagonal()), -1 / tallies[2], sums)
        scalars = np.zeros(DESIGN_SCALARS)
        places = [COUNT, LOG_ROOTS, MINUS_LIGHTEST, FREEDOM, CONDITION]
        scalars[places] = *tallies, found.freedom, found.condition
        triangles = [found.whitener[0], found.in_powers, *[found.whitener[1]] * found.precise]
        packed = np.concatenate([part.T[np.tri(terms.count, dtype=bool)] for part in triangles])
        norms = np.sqrt(residual_sums) / terms.basis[1, 0] / self.scales
        r_squared = np.where(residual_sums > 0, 1 - residual_sums / total_sums, 1)
        coefficients = np.concatenate([terms.to_powers(*self.start), *self.start]) / self.scales
        underflows = np.abs(found.in_powers.diagonal()[terms.free]).min(initial=np.inf)
        finite = np.isfinite(packed).all() and np.isfinite(coefficients).all()
        if not (finite and underflows / self.scales.max() >= 1e-305):
            raise failure(OUT_OF_RANGE, tallies, terms.options, "X")
        design = np.concatenate([scalars, *terms.basis, packed])
        return design[:, None], np.vstack([norms, r_squared, coefficients])

    def _first_sums(self) -> tuple[Array, Array, Array]:
        """The Gram matrix, the tallies, and the sums of `_exact_sums`, perhaps only in float64."""
        terms = self.terms
        if terms.count <= KERNEL_TERMS:
            return *terms.kernel_gram(None), self._exact_sums(np.arange(len(self.scales)))
        count = terms.count

        def products(rows: slice, table: Array) -> Array:
            residuals = (self.y[rows] * self.scales - self.start[0, 0]) * table[0, :, None]
            residuals[table[0] == 0] = 0
            found = np.zeros((count + 1, count + len(self.scales)))
            np.matmul(table, table.T, out=found[:count, :count])
            found[:count, count:] = table @ residuals
            found[count, count:] = np.square(residuals).sum(axis=0)
            return found

        total, tallies = terms.sum_tables(products, len(self.scales))
        return total[:count, :count], tallies, np.array([total[:, count:], 0 * total[:, count:]])

    def _exact_sums(self, series: Array) -> Array:
        """Of the residuals times each term, and then themselves: ``(2, terms + 1, series)``."""
        tasks = ((self.y[:, k], self.start[..., k].copy(), self.scales[k]) for k in series)
        return np.stack([self.terms.exact_sums(*task) for task in tasks], axis=-1)

    def _refine(self, found: Whitening, norms: Array, reach: float, sums: Array) -> Array:
        """Step `start` to the solution, to the kernel's tolerances. Gives the residual sums.

        An error can be ``reach`` times as large at the lightest row.
        """
        terms, shrinkage = self.terms, found.shrinkage
        left, result = np.arange(len(self.scales)), np.empty(len(self.scales))
        y_norms = np.sqrt(sums[0, -1]) + np.abs(self.start[0, 0]) * norms[0]
        for number in range(_MOST_STEPS):
            high, low = self.start[..., left]
            step = gradient = found.times((sums[0, :-1], sums[1, :-1]), transposed=True)[0]
            if terms.options.ridge:
                step = gradient - shrinkage.T @ (terms.to_powers(high, low) * terms.ridge_roots)
            change = found.times((step, np.zeros_like(step)))
            self.start[..., left] = high, _ = plus((high, low), change)
            fall = (step * (2 * gradient - step)).sum(0) + np.square(shrinkage @ step).sum(0)
            result[left] = residual_sums = np.maximum(sums[0, -1] - fall, 0)
            residuals, size = np.sqrt(residual_sums), np.linalg.norm(step, axis=0)
            if found.precise:
                error, sum_error = (_PRECISE_WHITENER_ERROR * size**power for power in (1, 2))
                exact = _vanish(np.sqrt(sums[0, -1]), norms @ np.abs(high), y_norms[left], found)
                if exact.any() and found.condition > ROUNDOFF**-2:
                    break  # no standard error covers the rounding
            else:
                size += norms @ np.abs(change[0]) + (0 if number else np.sqrt(sums[0, -1]))
                error, sum_error = ROUNDOFF * math.sqrt(found.condition) * size, ROUNDOFF * size**2
                exact = residuals + size * 1e-8 <= 1e-25 * (norms @ np.abs(high))
            noise = residuals / math.sqrt(max(found.freedom, 1))
            if terms.weighting == SIGMA and not number:
                noise = np.minimum(noise, self.scales[left] * terms.basis[1, 0])
            settled = (error <= 5e-10 * noise) & (sum_error <= 5e-12 * residual_sums)
            if reach * math.sqrt(found.condition + 9) > _STIFF_ROOTS and number < 4:
                settled &= error * reach <= 1e-12
            if found.precise and not number:  # its sums may have been in float64
                settled[:] = False
            result[left[exact]] = 0
            if not len(left := left[~(settled | exact)]):
                return result
            sums = self._exact_sums(left)
        raise undetermined(terms)


def _vanish(residuals: Array, term_sizes: Array, y_norms: Array, found: Whitening) -> Array:
    """Whether residuals are nothing but the rounding of double-double."""
    at_the_floor = residuals <= 64 * ROUNDOFF**2 * term_sizes
    negligible = residuals <= (1e-22 if found.freedom else 1e-13) * y_norms
    return np.asarray((residuals <= 1e-25 * y_norms) | (at_the_floor & negligible))
