"""What every least-squares fit reports, in one variable or several."""

import abc
import math
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array
from fastprml._input.axes import check_rows, in_order_of
from fastprml._input.options import real_number
from fastprml._input.refusal import refuse
from fastprml._input.tables import as_index
from fastprml._run.helpers import map_blocks
from fastprml._run.memory import empty
from fastprml.polynomial._records import (
    BUILDS,
    COUNT,
    DESIGN_SCALARS,
    FREEDOM,
    LOG_ROOTS,
    MINUS_LIGHTEST,
    R_SQUARED,
    RESIDUAL_NORM,
    SIGMA,
    SOLUTION_SCALARS,
    UNWEIGHTED,
    Options,
    whitener_of,
)
from fastprml.polynomial._samples import Layout, check_values, is_missing, read_weights, weight_name

# A float for one series or a scalar x, and else an array.
Values = Any

SAFE_SQUARES = 1e-280  # a larger sum of squares has lost nothing to underflow
_TAILS_IN_A_BLOCK = 4096
_SMALLEST_ROOT = 2.0**-511  # of a number with all its digits


class LeastSquaresFit(abc.ABC):
    """Statistics of a fit, computed on request from its records."""

    __slots__ = ("_design", "_layout", "_options", "_solution", "_weighting")
    _design: Array
    _solution: Array
    _layout: Layout
    _options: Options
    _weighting: int

    @abc.abstractmethod
    def __call__(self, x: ArrayLike, /) -> Values: ...

    @abc.abstractmethod
    def _spread(self, x: ArrayLike) -> Values:
        """The standard error of the curve at ``x``, for noise of unit variance at unit weight."""

    @abc.abstractmethod
    def _term_names(self) -> list[str]: ...

    @abc.abstractmethod
    def _term_count(self) -> int: ...

    @property
    def degree(self) -> int:
        """The highest power."""
        return self._options.degree

    @property
    def coefficients(self) -> Array:
        """In ascending order, with shape ``(terms, *other axes of y)``."""
        return self._layout.by_series(self._powers())

    @property
    def covariance(self) -> Array:
        """Of the coefficients: ``s² (VᵀSV + penalty)⁻¹``.

        Its shape is ``(terms, terms, *other axes)``. ``s`` is `residual_sd`, or 1 with ``sigma``.
        """
        with np.errstate(all="ignore"):
            root = self._covariance_root()
            sizes = np.abs(root).max(axis=2, keepdims=True)
            root = root / np.where(sizes > 0, sizes, 1)
            errors = sizes[..., 0].T * self._noise()
            covariance = (root @ root.mT).T * errors * errors[:, None]
        return self._layout.by_series(_in_range(covariance, "The covariance", errors))

    @property
    def standard_errors(self) -> Array:
        """Of the coefficients, in their shape: the roots of the covariance's diagonal."""
        return self._layout.by_series(self._standard_errors())

    @property
    def p_values(self) -> Array:
        """Two-sided, for each coefficient being 0: by Student's t, or the normal with ``sigma``."""
        from scipy.special import ndtr, stdtr

        with np.errstate(all="ignore"):
            scores = -np.abs(self._powers() / self._standard_errors())
        freedom = np.broadcast_to(self._design[FREEDOM], scores.shape)

        def fill(start: int, stop: int) -> None:
            own = scores[:, start:stop]
            own[:] = ndtr(own) if self._weighting == SIGMA else stdtr(freedom[:, start:stop], own)

        map_blocks(fill, scores.shape[1], _TAILS_IN_A_BLOCK // len(scores) + 1)
        return self._layout.by_series(2 * scores)

    def coefficient_intervals(self, level: float = 0.95) -> tuple[Array, Array]:
        """``(lower, upper)`` for the coefficients, each in their shape."""
        powers, width = self._powers(), self._quantile(level) * self._standard_errors()
        return self._layout.by_series(powers - width), self._layout.by_series(powers + width)

    @property
    def n_observations(self) -> Values:
        """``N``: the rows that have values and a weight above 0."""
        return self._each(self._design[COUNT].astype(np.int64))

    @property
    def degrees_of_freedom(self) -> Values:
        """``N`` less the number of coefficients; under ridge, less their effective number."""
        return self._each(self._design[FREEDOM])

    @property
    def residual_sum_of_squares(self) -> Values:
        """``RSS = Σ sₙ (y(xₙ) − tₙ)²``. With ``sigma``, this is χ²."""
        with np.errstate(all="ignore"):
            total = self._solution[RESIDUAL_NORM] ** 2
        return self._each(
            _in_range(total, "The residual sum of squares", self._solution[RESIDUAL_NORM])
        )

    @property
    def rms_error(self) -> Values:
        """``√(RSS / N)``."""
        return self._each(self._rms())

    @property
    def residual_sd(self) -> Values:
        """``√(RSS / degrees of freedom)``, or NaN if none is left."""
        return self._each(self._residual_sd())

    @property
    def r_squared(self) -> Values:
        """``1 − RSS / TSS``, with TSS about the weighted mean, or about 0 without an intercept."""
        return self._each(self._solution[R_SQUARED])

    @property
    def noise_precision(self) -> Values:
        """The maximum-likelihood ``β = N / RSS``."""
        with np.errstate(all="ignore"):
            return self._each(self._rms() ** -2)

    @property
    def log_likelihood(self) -> Values:
        """Of Gaussian noise: with the given ``sigma``, or else with precisions ``β sₙ``."""
        count = self._design[COUNT]
        with np.errstate(all="ignore"):
            if self._weighting == SIGMA:
                misfit = self._solution[RESIDUAL_NORM] ** 2 / 2
            else:
                misfit = count * (np.log(self._rms()) + 0.5)
            return self._each(self._log_roots() - misfit - count * math.log(2 * math.pi) / 2)

    @property
    def aic(self) -> Values:
        """``2 k − 2 log_likelihood``, for ``k`` coefficients; under ridge, the effective number."""
        return self._each(2 * self._parameters()) - 2 * self.log_likelihood

    @property
    def bic(self) -> Values:
        """``k log N − 2 log_likelihood``."""
        penalty = self._parameters() * np.log(np.maximum(self._design[COUNT], 1))
        return self._each(penalty) - 2 * self.log_likelihood

    def residuals(self, x: ArrayLike, y: ArrayLike) -> Values:
        """``y − fit(x)``, unweighted, for data laid out as the fitted data were. Gaps give NaN."""
        check_rows(("y", "x"), y := in_order_of(y, self._layout), x, axis=self._layout.axis)
        return residuals_of(self(x), self._layout.by_label(self._layout.read_y(y), y, False))

    def to_frame(self) -> Any:
        """A pandas frame with a row for each series, labelled by its group or column.

        A term such as ``x`` has the columns ``x``, ``se(x)`` and ``p(x)``.
        """
        import pandas

        labels = zip_longest(self._layout.labels, self._layout.shape)
        axes = [pandas.RangeIndex(n) if own is None else as_index(own) for own, n in labels]
        names = [dim for i, dim in enumerate(self._layout.dims) if i != self._layout.axis]
        index = pandas.MultiIndex.from_product(axes) if len(axes) > 1 else next(iter(axes), None)
        tables = {"{}": self.coefficients, "se({})": self.standard_errors, "p({})": self.p_values}
        columns = {
            pattern.format(term): np.ravel(values)
            for pattern, table in tables.items()
            for term, values in zip(self._term_names(), table, strict=True)
        }
        for name in ("n_observations", "residual_sd", "r_squared"):
            columns[name] = np.ravel(getattr(self, name))
        return pandas.DataFrame(
            columns, index.set_names(names) if index is not None and names else index
        )

    def confidence_interval(self, x: ArrayLike, level: float = 0.95) -> tuple[Values, Values]:
        """``(lower, upper)`` for the curve at ``x``, each shaped as ``fit(x)``.

        It is ``fit(x) ± t · se(x)``, with Student's t, or the normal quantile with ``sigma``.
        """
        return self._interval(x, level, self._spread(x))

    def prediction_interval(
        self,
        x: ArrayLike,
        level: float = 0.95,
        *,
        sample_weight: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
    ) -> tuple[Values, Values]:
        """``(lower, upper)`` for a new observation: ``fit(x) ± t · √(se(x)² + s² / weight)``.

        ``sample_weight`` or ``sigma``, whichever the fit was given, is that of the new
        observations. It can be left out if all the fitted rows had the same.
        """
        spread = self._spread(x)
        noise = self._new_noise(x, spread, sample_weight, sigma)
        return self._interval(x, level, np.hypot(spread, noise))

    def _new_noise(
        self, x: ArrayLike, spread: Values, sample_weight: ArrayLike | None, sigma: ArrayLike | None
    ) -> Values:
        """The SD of new observations beside their ``spread``, over that at unit weight."""
        layout = self._layout
        sample_weight, sigma = in_order_of(sample_weight, layout), in_order_of(sigma, layout)
        given, weighting = read_weights(sample_weight, sigma)
        known = self._weighting == SIGMA
        if weighting != UNWEIGHTED and (weighting == SIGMA) != known:
            raise ValueError(
                f"{weight_name(weighting)} does not suit this fit. "
                f"Pass {weight_name(self._weighting)}."
            )
        noise: Values = 1.0
        if given is not None:
            name, given = weight_name(weighting), given.astype(FLOAT64)
            check_rows(("x", name), x, held := sigma if known else sample_weight)
            refuse(given, name, ~((given > 0) & (given < np.inf)), "Pass finite numbers above 0.")
            has_samples = np.ndim(spread) > len(layout.shape)
            given = layout.by_label(given, held, has_samples)
            if layout.shape and has_samples:
                given = layout.align(given, name, spread.shape[layout.axis])
            elif given.ndim and given.shape != np.shape(spread):
                raise ValueError(f"{name} has shape {given.shape}. Pass one value for each x.")
            noise = given if known else given**-0.5
        elif not self._has_equal_weights():
            name = weight_name(self._weighting)
            raise ValueError(
                f"The fitted rows differ in {name}, so the noise of a new observation is not "
                f"known. Pass its {name}, or use confidence_interval for the curve itself."
            )
        elif self._weighting != UNWEIGHTED:
            noise = self._beside(-self._root_scale() / self._design[MINUS_LIGHTEST], spread)
        return noise

    def _quantile(self, level: float) -> Array:
        """How many standard errors an interval reaches, for each design."""
        from scipy.special import betainccinv, betaincinv, ndtri

        if not 0 < (level := real_number(level, "level")) < 1:
            raise ValueError(f"level is {level}. Pass a probability between 0 and 1, such as 0.95.")
        if self._weighting == SIGMA:
            return np.full(1, -ndtri((1 - level) / 2))
        # Many series have few distinct counts. `stdtrit` gives only ten digits in SciPy 1.15.
        freedom, which = np.unique(self._design[FREEDOM], return_inverse=True)
        odds = betaincinv(0.5, freedom / 2, level) / betainccinv(freedom / 2, 0.5, level)
        quantile: Array = np.sqrt(freedom * odds)[which]
        return quantile

    def _interval(self, x: ArrayLike, level: float, spread: Values) -> tuple[Values, Values]:
        quantile, centre = self._quantile(level), self(x)
        with np.errstate(all="ignore"):
            width = spread * self._beside(quantile * self._noise(), centre)
            if isinstance(centre, float):
                return centre - float(width), centre + float(width)
            return centre - width, np.add(centre, width, out=centre)

    def _rms_error(self, x: Array, name: str, y: Array, omit: bool) -> Values:
        layout = self._layout
        if not y.ndim or y.shape[: layout.axis] + y.shape[layout.axis + 1 :] != layout.shape:
            raise ValueError(
                f"y has shape {y.shape}. Pass samples along axis {layout.axis}, "
                f"for series of shape {layout.shape}."
            )
        rows = y.shape[layout.axis]
        aligned = layout.align(x[:, 0] if name == "X" else x, name, rows)

        def norms(start: int, stop: int) -> tuple[Array, Array | int]:
            block = (slice(None),) * layout.axis + (slice(start, stop),)
            part = x[start:stop] if x.ndim == 1 or name == "X" else aligned[block]
            errors = self(part)
            errors -= y[block]
            count: Array | int = stop - start
            if omit:
                gaps = np.asarray(is_missing(part).any(axis=1)) if name == "X" else is_missing(part)
                gaps = layout.align(gaps, name, stop - start) | is_missing(y[block])
                errors[gaps] = 0
                count = count - gaps.sum(axis=layout.axis)
            errors = np.moveaxis(errors, layout.axis, -1) if layout.shape else errors
            return _norms(errors, math.sqrt(rows)), count

        with np.errstate(all="ignore"):
            parts = map_blocks(norms, rows, max(2**16 * rows // max(y.size, 1), 1))
            rms = np.hypot.reduce([part[0] for part in parts], axis=0, initial=0.0)
            rms = rms * np.sqrt(np.divide(rows, sum(part[1] for part in parts)))
        if not np.isfinite(rms).all():
            present = check_values(x, y, None, UNWEIGHTED, omit, layout, name)
            if not layout.shape and not present.any():
                raise ValueError(f"{name} and y have no samples with a value. Pass some.")
        return rms if layout.shape else float(rms)

    def _powers(self) -> Array:
        return self._solution[SOLUTION_SCALARS : SOLUTION_SCALARS + self._term_count()]

    def _parameters(self) -> Array:
        return np.asarray(self._design[COUNT] - self._design[FREEDOM])

    def _standard_errors(self) -> Array:
        errors = empty((self._term_count(), self._solution.shape[1]), FLOAT64)
        known = self._weighting == SIGMA
        records = np.ascontiguousarray(self._design), np.ascontiguousarray(self._solution)
        if not BUILDS[FLOAT64].standard_errors(*records, known, errors):
            raise ValueError("A standard error overflows float64. Scale x and y, and fit again.")
        return errors

    def _table(self) -> list[str]:
        return table_of(self._term_names(), self.coefficients, self.standard_errors)

    def _root_scale(self) -> Array:
        """What the roots of the weights were multiplied by."""
        return np.asarray(self._design[DESIGN_SCALARS + self._term_count()])

    def _covariance_root(self) -> Array:
        """``R``, (designs, terms, terms), where ``R R'`` is the covariance for unit noise."""
        root = whitener_of(self._design, self._term_count(), in_powers=True)
        return np.asarray(root * self._root_scale()[:, None, None])

    def _each(self, values: Array) -> Values:
        """One value for each series."""
        return self._layout.by_series(values) if self._layout.shape else values.item()

    def _beside(self, values: Array, curve: Values) -> Values:
        """One value for each series, shaped to broadcast against a curve."""
        each = self._each(values)
        has_samples = self._layout.shape and np.ndim(curve) > len(self._layout.shape)
        return np.expand_dims(each, self._layout.axis) if has_samples else each

    def _rms(self) -> Array:
        return np.asarray(
            self._solution[RESIDUAL_NORM] / np.sqrt(np.maximum(self._design[COUNT], 1))
        )

    def _residual_sd(self) -> Array:
        freedom = self._design[FREEDOM]
        return np.asarray(
            self._solution[RESIDUAL_NORM] / np.sqrt(np.where(freedom > 0, freedom, np.nan))
        )

    def _noise(self) -> Array:
        return np.ones(self._solution.shape[1]) if self._weighting == SIGMA else self._residual_sd()

    def _has_equal_weights(self) -> bool:
        """Whether, in each series, the mean logarithm of the weights is that of the lightest."""
        if self._weighting == UNWEIGHTED:
            return True
        count, log_roots, minus_lightest = self._design[[COUNT, LOG_ROOTS, MINUS_LIGHTEST]]
        with np.errstate(all="ignore"):
            excess = log_roots / count - np.log(-minus_lightest)
        return not ((excess > 1e-11) & ~np.isnan(self._design[FREEDOM])).any()

    def _log_roots(self) -> Array:
        if self._weighting == UNWEIGHTED:
            return np.zeros(1)
        return np.asarray(
            self._design[LOG_ROOTS] - self._design[COUNT] * np.log(self._root_scale())
        )

    def __repr__(self) -> str:
        name = type(self).__name__
        if self._layout.grouped:
            return f"{name}(degree={self.degree}, groups={self._layout.shape[0]})"
        if self._layout.shape:
            return f"{name}(degree={self.degree}, series={self._layout.shape})"
        # An accumulator's rows have weights of 1 unless it was given others.
        is_weighted = self._weighting == SIGMA or abs(self._log_roots().item()) > 1e-9
        kind = "weighted " if is_weighted or not self._has_equal_weights() else ""
        head = (
            f"{name}(degree={self.degree}, n_observations={self.n_observations}, "
            f"{kind}rms_error={self.rms_error:.4g}, {kind}r_squared={self.r_squared:.6g})"
        )
        return "\n".join([head, *self._table()])


def residuals_of(curve: Values, y: Array) -> Values:
    if y.shape != np.shape(curve):
        raise ValueError(f"y has shape {y.shape}. Pass a y for each x: shape {np.shape(curve)}.")
    return np.subtract(y, curve, out=curve) if y.ndim else float(y) - curve


def table_of(names: list[str], coefficients: Array, errors: Array) -> list[str]:
    """Lines of ``coefficient ± error``."""
    shown = names[:21]
    width = max(map(len, shown))
    lines = [
        f"  {name:<{width}} {value:>12.6g} ± {error:.3g}"
        for name, value, error in zip(shown, coefficients, errors, strict=False)
    ]
    return lines + [f"  ... and {len(names) - len(shown)} more"] * (len(names) > len(shown))


def power_name(variable: str, power: int) -> str:
    return "1" if power == 0 else variable if power == 1 else f"{variable}^{power}"


def _in_range(values: Array, what: str, roots: Array | None = None) -> Array:
    """``values``, unless one is infinite, or they are the squares of ``roots`` too small for it."""
    if np.isinf(values).any():
        raise ValueError(f"{what} overflows float64. Scale x and y, and fit again.")
    if roots is not None and ((roots > 0) & (roots < _SMALLEST_ROOT)).any():
        raise ValueError(f"{what} underflows float64. Scale x and y, and fit again.")
    return values


def _norms(errors: Array, divisor: float) -> Array:
    """Along the last axis, and over ``divisor``, even where the squares are out of range."""
    total = np.einsum("...i,...i", errors, errors)
    if ((total > SAFE_SQUARES) & (total < np.inf)).all():
        return np.asarray(np.sqrt(total) / divisor)
    size = np.abs(errors).max(axis=-1, keepdims=True, initial=0)
    size[(size == 0) | (size == np.inf)] = 1
    errors = errors / size
    return np.asarray(np.sqrt(np.einsum("...i,...i", errors, errors)) / divisor * size[..., 0])
