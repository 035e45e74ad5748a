"""What the kernels are told, and the layout of what they write.

A fit is two float64 tables. The design record has a column for each distinct design, and the
solution record one for each series. Both describe the curve in a Newton basis: ``P[0] = 1`` and
``P[k] = P[k-1] * (x - node[k-1]) * scale[k]``, while ``scale[0]`` multiplies the roots of the
weights.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastprml._arrays import Array
from fastprml._run.builds import Builds
from fastprml.polynomial._abscissa import PLAIN, Abscissa

if TYPE_CHECKING:
    from fastprml._native.polynomial.least_squares import Kernels

BUILDS: "Builds[Kernels]" = Builds("least_squares")


class Options(NamedTuple):
    """The model. The kernels unpack it in this order."""

    degree: int
    intercept: bool = True
    ridge: float = 0.0
    penalize_intercept: bool = False
    zero: float = 0.0  # of the caller's x, as the kernels see it
    unit: float = 1.0  # likewise

    def over(self, abscissa: Abscissa) -> "Options":
        if abscissa is PLAIN:
            return self
        return self._replace(zero=-abscissa.origin, unit=abscissa.unit)


# For several variables: the tree of terms, each variable's basis, and the bytes between variables.
Variables = tuple[Array, Array, int]

# A fit of one series that stands for its rows: the number of terms, the design and the solution.
Summary = tuple[int, Array, Array]

ROUNDOFF = 2.0**-53

UNWEIGHTED, RELATIVE, SIGMA = range(3)
SOLVED, NOT_FINITE, TOO_FEW, INACCURATE, OUT_OF_RANGE = range(5)
VALUE, SPREAD, RESIDUAL = range(3)

# Then the nodes, the scales, the whitener, and the whitener in powers of x.
COUNT, LOG_ROOTS, MINUS_LOWEST, HIGHEST, MINUS_LIGHTEST, FREEDOM, RANK, CONDITION = range(8)
DESIGN_SCALARS = 8
# Then the coefficients of powers, those of the basis, and their low parts where there is one
# series, there are weights, or there are several variables.
RESIDUAL_NORM, R_SQUARED, SOLUTION_SCALARS = range(3)


def design_size(terms: int) -> int:
    return DESIGN_SCALARS + terms * (terms + 3)


def terms_of(design: Array) -> int:
    return math.isqrt(len(design) - DESIGN_SCALARS) - 1


def basis_of(design: Array, terms: int) -> Array:
    """The nodes and the scales of a lone design, in two rows."""
    return design[DESIGN_SCALARS : DESIGN_SCALARS + 2 * terms, 0].reshape(2, terms)


def start_of(solution: Array, terms: int) -> Array:
    """The high and low parts of the coefficients of the basis: ``(2, terms, series)``."""
    return solution[SOLUTION_SCALARS + terms :].reshape(2, terms, -1)


def whitener_of(design: Array, terms: int, in_powers: bool) -> Array:
    """Upper triangular ``F``, ``(designs, terms, terms)``, where ``F F'`` inverts the Gram matrix.

    The Gram matrix is that of the weights times ``scale[0]**2``.
    """
    size = terms * (terms + 1) // 2
    first = DESIGN_SCALARS + 2 * terms + in_powers * size
    whitener = np.zeros((terms, terms, design.shape[1]))
    whitener[np.tri(terms, dtype=bool)] = design[first : first + size]
    return whitener.T


def whitener_diagonal(design: Array, terms: int, in_powers: bool = False) -> Array:
    """That of `whitener_of`: ``(terms, designs)``."""
    first = DESIGN_SCALARS + 2 * terms + in_powers * terms * (terms + 1) // 2
    return design.take([first + k * (k + 3) // 2 for k in range(terms)], axis=0)
