"""A fitted polynomial in several variables."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array
from fastprml._input.axes import by_column, check_rows
from fastprml._input.options import NanPolicy, omits_missing, whole_number
from fastprml._run.helpers import map_blocks
from fastprml.polynomial._monomials import LOWER, POWER, VARIABLE, Monomials, monomials
from fastprml.polynomial._records import (
    BUILDS,
    CONDITION,
    COUNT,
    MINUS_LIGHTEST,
    RESIDUAL_NORM,
    SOLUTION_SCALARS,
    UNWEIGHTED,
    Options,
    basis_of,
    design_size,
    start_of,
    whitener_of,
)
from fastprml.polynomial._samples import Layout
from fastprml.polynomial._solvers.terms import as_mixer, table_rows
from fastprml.polynomial._statistics import LeastSquaresFit, Values, power_name

if TYPE_CHECKING:
    from fastprml._native.polynomial.least_squares import Expansion


class MultivariatePolynomialFit(LeastSquaresFit):
    """A fitted polynomial in several variables. `fit_multivariate_polynomial` makes it.

    It has the statistics and intervals of `PolynomialFit`, with a coefficient for each row of
    `powers`.

    Examples
    --------
    >>> fit = fp.fit_multivariate_polynomial([[0, 0], [1, 0], [0, 1], [1, 1]], [1, 3, 4, 6], 1)
    >>> fit([2, 2]), fit.derivative([2, 2])
    (11.0, array([2., 3.]))
    """

    __slots__ = ("_names", "_variables")

    def __init__(
        self,
        design: Array,
        solution: Array,
        options: Options,
        weighting: int,
        layout: Layout,
        variables: int,
        names: Array | None,
    ) -> None:
        self._design = design
        self._solution = solution
        self._options = options
        self._weighting = weighting
        self._layout = layout
        self._variables = variables
        self._names = names

    @property
    def powers(self) -> Array:
        """Of each variable in each term, ``(terms, variables)``, as in ``PolynomialFeatures``."""
        return self._monomials().powers.astype(np.int64)

    def __call__(self, X: ArrayLike) -> Values:
        """The surface at ``X``, of shape (n, variables) or one point of shape (variables,)."""
        points, lone = self._read(X)
        return self._shaped(self._surfaces(points), lone)

    def derivative(self, X: ArrayLike, order: int = 1) -> Array:
        """The partial derivative of that order by each variable, along a new last axis."""
        (points, lone), order = self._read(X), min(whole_number(order, "order"), self.degree + 1)
        partials = [
            self._shaped(self._surfaces(points, variable, order), lone)
            for variable in range(self._variables)
        ]
        return np.stack(partials, axis=-1)

    def rms(self, X: ArrayLike, y: ArrayLike, *, nan_policy: NanPolicy = "raise") -> Values:
        """``√mean((fit(X) − y)²)`` on other data, laid out as the fitted data were."""
        points, _ = self._read(X)
        check_rows(("y", "X"), y, X, axis=self._layout.axis)
        return self._rms_error(points, "X", self._layout.read_y(y), omits_missing(nan_policy))

    def _read(self, X: ArrayLike) -> tuple[Array, bool]:
        points = by_column(X, "X", self._names, "the fit", self._variables)
        if points.ndim not in (1, 2) or points.shape[-1] != self._variables:
            raise ValueError(
                f"X has shape {points.shape}. Pass (n, {self._variables}), as in the fit."
            )
        return points.reshape(-1, self._variables), points.ndim == 1

    def _monomials(self) -> Monomials:
        return monomials(self._variables, self.degree)

    def _curves(self) -> list[tuple[Array, Array]]:
        """The basis, for unit weight, and its coefficients, for each series."""
        terms, curves = self._term_count(), []
        for series in range(self._solution.shape[1]):
            basis = basis_of(self._design[:, series % self._design.shape[1], None], terms).copy()
            basis[1, 0] = 1
            curves.append((basis, self._solution[SOLUTION_SCALARS + terms :][:terms, series]))
        return curves

    def _surfaces(self, points: Array, variable: int = 0, order: int = 0) -> list[Array]:
        """For each series, its values or a partial derivative."""
        columns = []
        for series, (basis, coefficients) in enumerate(self._curves()):
            if self._may_cancel(series):
                high, low = start_of(self._solution, len(coefficients))[..., series, None]
                # Float64 will do where the terms are not far larger than a typical y.
                plain_size = -1 if order else 1e3 * (abs(high[0, 0]) + self._typical_error(series))
                task = as_mixer((high, low)), plain_size, variable, order
                columns.append(self._precisely(points, basis, *task)[0])
                continue
            for _ in range(order):
                coefficients = _differentiate(self._monomials(), basis, coefficients, variable)
            columns.append(self._values(points, basis, coefficients))
        return columns

    def _may_cancel(self, series: int) -> bool:
        """Whether the terms are nearly collinear, or may be huge at rows of little weight."""
        design = self._design[:, series % self._design.shape[1]]
        return bool(design[CONDITION] > 1e5 or design[MINUS_LIGHTEST] > -1e-3)

    def _typical_error(self, series: int) -> float:
        """At most the largest residual of a series."""
        design = series % self._design.shape[1]
        norm = self._solution[RESIDUAL_NORM, series] * self._root_scale()[design]
        return float(norm / (2 * math.sqrt(self._design[COUNT, design])))

    def _values(
        self, points: Array, basis: Array, coefficients: Array, whitener: Array | None = None
    ) -> Array:
        """The surface at some points, or with a whitener the norm of the whitened terms."""
        out, start = np.empty(len(points)), np.zeros((2, len(coefficients)))
        start[0] = -coefficients  # the residuals of y = 0 about this are the values
        terms = len(coefficients)
        if whitener is None:
            map_blocks(
                lambda i, j: self._expansion(points, basis, start).tabulate(i, j, None, out[i:j]),
                len(points),
                64 * (2**15 // (terms + 8 * self._variables) + 1),
            )
            return out
        expansion, size = self._expansion(points, basis, start), table_rows(terms)
        for first in range(0, len(points), size):
            block = out[first : first + size]
            table = np.empty((terms, len(block)))
            expansion.tabulate(first, first + len(block), table, block)
            table = whitener.T @ table
            np.sqrt(np.einsum("ij,ij->j", table, table), out=block)
        return out

    def _precisely(
        self,
        points: Array,
        basis: Array,
        mixer: Array,
        plain_size: float,
        variable: int = 0,
        order: int = 0,
    ) -> Array:
        """Combinations of the terms, or of their derivatives, in double-double: a row for each."""
        out = np.empty((mixer.shape[1], len(points)))

        def fill(i: int, j: int) -> None:
            self._expansion(points, basis).mix(
                i, j, mixer, plain_size, out[:, i:j], variable, order
            )

        map_blocks(fill, len(points), 64 * (2**15 // (mixer.size * (order + 2)) + 1))
        return out

    def _expansion(self, points: Array, basis: Array, start: Array | None = None) -> "Expansion":
        rows = points, np.zeros(1), None, UNWEIGHTED, False, self._options
        return BUILDS[FLOAT64].Expansion(*rows, self._monomials().tree, basis, start, 1.0)

    def _shaped(self, columns: list[Array], lone: bool) -> Values:
        if not self._layout.shape:
            return columns[0].item() if lone else columns[0]
        values = np.array(columns).T
        return self._layout.by_series(values[0]) if lone else self._layout.by_series(values, True)

    @np.errstate(all="ignore")
    def _spread(self, x: ArrayLike) -> Values:
        points, lone = self._read(x)
        terms, columns = self._term_count(), []
        whiteners = whitener_of(self._design, terms, in_powers=False)
        lows = self._design[design_size(terms) :].T
        designs = zip(self._curves(), whiteners, lows, self._root_scale(), strict=False)
        for (basis, coefficients), whitener, packed, scale in designs:
            if packed.any():
                low, spread = np.zeros((terms, terms)), np.empty(len(points))
                low.T[np.tri(terms, dtype=bool)] = packed
                mixer, size = as_mixer((whitener, low)), table_rows(terms)
                for first in range(0, len(points), size):
                    table = self._precisely(points[first : first + size], basis, mixer, -1)
                    spread[first : first + size] = np.linalg.norm(table, axis=0)
            else:
                spread = self._values(points, basis, coefficients, whitener)
            columns.append(spread * scale)
        return self._shaped(columns, lone)

    def _term_count(self) -> int:
        return math.comb(self._variables + self.degree, self.degree)

    def _term_names(self) -> list[str]:
        names = [f"x{v}" for v in range(self._variables)] if self._names is None else self._names
        return [
            " ".join(power_name(str(names[v]), row[v]) for v in np.flatnonzero(row)) or "1"
            for row in self._monomials().powers
        ]


def _differentiate(terms: Monomials, basis: Array, coefficients: Array, variable: int) -> Array:
    """The coefficients, in the same basis, of the derivative by one variable."""
    powers, tree = terms.powers[:, variable], terms.tree
    own = np.flatnonzero(tree[:, VARIABLE] == variable)
    own = own[np.unique(tree[own, POWER], return_index=True)[1]]
    nodes, scales = basis[0, own - 1], basis[1, own]
    # Column k is the derivative of P[k], by the product rule and x P[j] = P[j+1] / s + node P[j].
    slopes = np.zeros((len(own) + 1, len(own) + 1))
    for k in range(len(own)):
        slopes[:-1, k + 1] = (nodes - nodes[k]) * slopes[:-1, k]
        slopes[1:, k + 1] += slopes[:-1, k] / scales
        slopes[k, k + 1] += 1
        slopes[:, k + 1] *= scales[k]
    result = np.zeros(len(coefficients))
    sources = targets = np.flatnonzero(powers)
    while len(sources):
        targets = tree[targets, LOWER + variable]
        result[targets] += slopes[powers[targets], powers[sources]] * coefficients[sources]
        sources, targets = sources[powers[targets] > 0], targets[powers[targets] > 0]
    return result
