"""The Gaussian distribution, in one dimension or several."""

from __future__ import annotations

import math
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array, float_type, spacing_of
from fastprml._input.axes import (
    Labelled,
    as_labelled,
    by_column,
    check_rows,
    labels_of,
    matched,
    order_of,
    per_class,
)
from fastprml._input.numbers import as_numbers, as_offsets
from fastprml._input.options import (
    NanPolicy,
    check_cells,
    nats_per_unit,
    omits_missing,
    whole_number,
)
from fastprml._input.refusal import is_not_finite, refuse
from fastprml._lazy import lazy
from fastprml._run.blas import SERIAL_BLAS
from fastprml._run.helpers import RowIndex, map_rows
from fastprml._run.memory import empty
from fastprml.probability._cholesky import first_dependent, inverse_factor, lower_factor, symmetric
from fastprml.probability._kernels import BLOCK, MOMENTS, extent
from fastprml.probability._moments import degrees_lost, joint_moments, sample_table
from fastprml.probability._validation import SMALLEST_NORMAL, scaled_weights

_NATIVE_DIMENSIONS = 512  # beyond it, BLAS is faster


class Gaussian:
    """The Gaussian ``N(x | μ, Σ) = exp(−½ (x − μ)ᵀ Σ⁻¹ (x − μ)) / √((2π)ᴰ |Σ|)``. It is immutable.

    Parameters
    ----------
    mean : float or array of shape (D,)
        A number gives a scalar Gaussian, whose parameters are floats.
    variance, sd : float or array of shape (D,), optional
        For independent components. No D × D matrix is stored.
    covariance : array of shape (D, D), optional
        Symmetric and positive definite. Pass exactly one of the three.

    Examples
    --------
    >>> fp.Gaussian(1, sd=2)
    Gaussian(mean=1.0, variance=4.0)
    >>> fp.Gaussian([0, 0], covariance=[[2, 1], [1, 1]]).precision.round(12)
    array([[ 1., -1.],
           [-1.,  2.]])
    """

    _mean: Array
    # The covariance and its Cholesky factor. Where they have the mean's shape, their diagonals.
    _spread: Array
    _factor: Array
    _labels: Array | None  # of the components

    def __init__(
        self,
        mean: ArrayLike,
        *,
        variance: ArrayLike | None = None,
        sd: ArrayLike | None = None,
        covariance: ArrayLike | None = None,
    ) -> None:
        if (variance is None) + (sd is None) + (covariance is None) != 2:
            raise TypeError("Pass exactly one of variance, sd and covariance.")
        centre, labels = np.array(as_numbers(mean, "mean"), FLOAT64), labels_of(mean, 0)
        if centre.ndim > 1 or not centre.size:
            raise ValueError(f"mean has shape {centre.shape}. Pass a number or a vector.")
        if not math.isfinite(extent(centre)[0]):
            refuse(centre, "mean", is_not_finite, "Pass finite numbers.")
        if sd is not None:
            factor = _diagonal(sd, "sd", centre, mean)
            with np.errstate(over="ignore"):
                spread = np.asarray(factor * factor)
        elif variance is not None or not centre.ndim:
            name, value = ("covariance", covariance) if variance is None else ("variance", variance)
            spread = _diagonal(value, name, centre, mean)
            factor = np.asarray(np.sqrt(spread))
        else:
            spread, factor = _full(covariance, len(centre), labels)
        self.__dict__.update(_mean=centre, _spread=spread, _factor=factor, _labels=labels)

    @classmethod
    def fit(
        cls,
        samples: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        ddof: float = 0,
        nan_policy: NanPolicy = "raise",
    ) -> Gaussian:
        """The maximum-likelihood fit: the samples' mean and covariance.

        Parameters
        ----------
        samples : array of shape (N,) or (N, D)
        sample_weight : array of shape (N,), optional
            Relative weights. A row of weight 0 is absent.
        ddof : float
            The divisor is ``Σw − ddof Σw² / Σw``, which is ``N − ddof`` for equal weights. So 1
            removes the bias of maximum likelihood.
        nan_policy : {"raise", "omit"}
            ``"omit"`` leaves out each row with a missing value.

        Examples
        --------
        >>> fp.Gaussian.fit([1, 2, 3], ddof=1)
        Gaussian(mean=2.0, variance=1.0)
        """
        offsets, origin = as_offsets(samples, "samples")
        table = sample_table(offsets, "samples")
        check_rows(("samples", "sample_weight"), samples, sample_weight)
        weights, scale = scaled_weights(sample_weight, len(table))
        omit, lost = omits_missing(nan_policy), degrees_lost(ddof)
        if table.ndim == 2 and len(table) <= table.shape[1]:
            raise ValueError(
                f"samples has {len(table)} rows in {table.shape[1]} dimensions, so its covariance "
                "is not positive definite. Rows are samples: pass more rows than columns."
            )
        mean, spread = joint_moments({"samples": table}, weights, scale, omit, lost)
        mean += origin
        if table.ndim == 1:
            mean, spread = mean.reshape(()), spread.reshape(())
        _, lowest, highest = extent(spread.diagonal() if spread.ndim else spread)
        if highest == math.inf:
            raise ValueError("The variance of samples overflows. Rescale them.")
        if lowest < SMALLEST_NORMAL:
            column = f"[:, {np.argmin(spread.diagonal())}]" if table.ndim == 2 else ""
            raise ValueError(
                f"samples{column} has a variance of {lowest}, so the covariance is not positive "
                "definite. Leave out what is constant, or rescale what is tiny."
            )
        noise = np.zeros(mean.shape)
        if spread.ndim and table.itemsize == 4:  # each sample is off by a share of its size
            noise = spacing_of(table) ** 2 * np.minimum(1 + mean**2 / spread.diagonal(), 1e8)
        factor = lower_factor(spread, noise) if spread.ndim else np.array(math.sqrt(lowest))
        if factor is None:
            raise ValueError(
                f"samples[:, {first_dependent(spread, noise)}] is a linear function of the columns "
                "before it, so the covariance is not positive definite. Leave it out, or add "
                "samples."
            )
        return cls._from_parts(mean, spread, factor, labels_of(samples, 1))

    @classmethod
    def _from_parts(
        cls, mean: Array, spread: Array, factor: Array, labels: Array | None
    ) -> Gaussian:
        gaussian = cls.__new__(cls)
        gaussian.__dict__.update(_mean=mean, _spread=spread, _factor=factor, _labels=labels)
        return gaussian

    @property
    def mean(self) -> Any:
        """``μ``: a float, or of shape (D,)."""
        return _published(self._mean)

    @property
    def variance(self) -> Any:
        """The variance of each component: a float, or of shape (D,)."""
        return _published(self._spread.diagonal() if self._is_full else self._spread)

    @property
    def sd(self) -> Any:
        """The standard deviation of each component: a float, or of shape (D,)."""
        return _published(np.sqrt(self.variance) if self._is_full else self._factor)

    @property
    def covariance(self) -> Any:
        """``Σ``: a float, or of shape (D, D)."""
        return _published(_as_matrix(self._spread))

    @property
    def precision(self) -> Any:
        """``Σ⁻¹``: a float, or of shape (D, D)."""
        with np.errstate(over="ignore", divide="ignore"):
            if self._is_full:
                return _published(self._whitening.T @ self._whitening)
            return _published(_as_matrix(1 / self._spread))

    def logpdf(self, x: ArrayLike) -> float | Array:
        """The logarithm of the density, at points of shape (..., D), or (...) if it is scalar.

        Returns a float or an array of shape (...). A missing value is an error.

        Examples
        --------
        >>> fp.Gaussian(0, sd=1).logpdf([0, 100])
        array([-9.18938533e-01, -5.00091894e+03])
        """
        return self._evaluate(x, exponentiate=False)

    def pdf(self, x: ArrayLike) -> float | Array:
        """The density, with the shapes of `logpdf`.

        Examples
        --------
        >>> round(fp.Gaussian([0, 0], variance=1).pdf([0, 0]) * 2 * np.pi, 12)
        1.0
        """
        return self._evaluate(x, exponentiate=True)

    def entropy(self, base: float | None = None) -> float:
        """The differential entropy ``½ log((2πe)ᴰ |Σ|)``, in nats unless ``base`` is given.

        Examples
        --------
        >>> round(fp.Gaussian(0, sd=1).entropy(base=2), 6)
        2.047096
        """
        return (self._mean.size / 2 - self._log_peak) / nats_per_unit(base)

    def kl_divergence(self, other: Gaussian, *, base: float | None = None) -> float:
        """``KL(self ‖ other) = ½ [tr(Σₒ⁻¹ Σ) − D + log(|Σₒ| / |Σ|) + (μ − μₒ)ᵀ Σₒ⁻¹ (μ − μₒ)]``.

        Examples
        --------
        >>> fp.Gaussian(0, sd=1).kl_divergence(fp.Gaussian(2, sd=1))
        2.0
        """
        if not isinstance(other, Gaussian):
            raise TypeError(f"other is {other!r}. Pass a Gaussian.")
        if other._mean.size != self._mean.size:
            raise ValueError(
                f"other has {other._mean.size} dimensions. Pass a Gaussian of {self._mean.size}."
            )
        if (
            self._labels is not None
            and (
                order := order_of(other._labels, "other", self._labels, "this one", self._mean.size)
            )
            is not None
        ):
            covariance = _as_matrix(other._spread)[np.ix_(order, order)]
            other = Gaussian(other._mean[order], covariance=covariance)
        # As a sum of terms that are each at least 0, so that nothing cancels. With L the Cholesky
        # factors, they come from the diagonal of Lₒ⁻¹ L, the means, and its other entries.
        total = MOMENTS[FLOAT64].scale_divergence(*np.atleast_1d(self._pivots, other._pivots))
        with np.errstate(all="ignore"):
            gap = 2 * other._whiten((self._mean / 2 - other._mean / 2).reshape(-1))
            total += np.vdot(gap, gap)
            if self._is_full or other._is_full:
                difference = _as_matrix(self._factor) - _as_matrix(other._factor)
                rest = other._whiten(np.atleast_2d(difference).T).ravel(order="K")
                rest[:: len(gap) + 1] = 0
                total += np.vdot(rest, rest)
        # Only inf - inf gives NaN, between terms that have overflowed.
        total = total if total == total else math.inf
        return float(total) / 2 / nats_per_unit(base)

    def sample(self, n: int, rng: np.random.Generator | int | None = None) -> Array:
        """``n`` draws, of shape (n,) or (n, D). ``rng`` is a NumPy generator or a seed.

        Examples
        --------
        >>> fp.Gaussian([0, 5], sd=[1, 2]).sample(3, rng=0).shape
        (3, 2)
        """
        draws = np.empty((whole_number(n, "n"), *self._mean.shape))
        generator = np.random.default_rng(rng)
        rows = max(BLOCK // 16 // self._mean.size, 1024 if self._is_full else 1)
        for start in range(0, len(draws), rows):
            block = draws[start : start + rows]
            if self._is_full:
                np.matmul(generator.standard_normal(block.shape), self._factor.T, out=block)
            else:
                generator.standard_normal(out=block)
                block *= self._factor
            block += self._mean
        return draws

    def __repr__(self) -> str:
        name = "covariance" if self._is_full else "variance"
        return f"Gaussian(mean={self.mean!r}, {name}={_published(self._spread)!r})"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A Gaussian is immutable. Make a new one to change its {name}.")

    @property
    def _is_full(self) -> bool:
        return self._factor.ndim == 2

    @property
    def _pivots(self) -> Array:
        return self._factor.diagonal() if self._is_full else self._factor

    @lazy
    def _whitening(self) -> Array:
        return inverse_factor(self._factor) if self._is_full else np.asarray(1 / self._factor)

    @lazy
    def _log_peak(self) -> float:
        return -float(np.log(self._pivots).sum()) - self._mean.size * math.log(2 * math.pi) / 2

    def _whiten(self, rows: Array) -> Array:
        return np.asarray(rows @ self._whitening.T if self._is_full else rows * self._whitening)

    def _evaluate(self, x: ArrayLike, *, exponentiate: bool) -> float | Array:
        mean, whitening = self._mean, self._whitening
        points = (
            by_column(x, "x", self._labels, "the Gaussian", mean.size)
            if mean.ndim
            else as_numbers(x, "x")
        )
        if mean.ndim and points.shape[-1:] != mean.shape:
            raise ValueError(
                f"x has shape {points.shape}. Put the {len(mean)} coordinates of each point along "
                "its last axis."
            )
        shape = points.shape[:-1] if mean.ndim else points.shape
        out = empty(shape, float_type(points) if shape else FLOAT64)
        native = whitening.ndim < 2 or len(whitening) <= _NATIVE_DIMENSIONS
        kernel = MOMENTS[FLOAT64].log_density if native else _log_density_through_blas
        if not kernel(points, mean, whitening, self._log_peak, exponentiate, out):
            refuse(points, "x", np.isnan, "Leave out the points with missing values.")
            # What is left is inf - inf, from a point that is infinitely far away.
            out[np.isnan(out)] = 0 if exponentiate else -np.inf
        return out if shape else float(out)


@np.errstate(all="ignore")
def _log_density_through_blas(
    points: Array, mean: Array, whitening: Array, log_peak: float, exponentiate: bool, out: Array
) -> bool:
    def fill(index: RowIndex, _: int) -> None:
        whitened = np.subtract(points[index], mean, dtype=FLOAT64) @ whitening.T
        logs = log_peak - np.vecdot(whitened, whitened) / 2
        out[(*index, ...)] = np.exp(logs) if exponentiate else logs

    with SERIAL_BLAS:
        map_rows(fill, out.shape, BLOCK // len(mean) + 1)
    return not np.isnan(out).any()


def _diagonal(value: object, name: str, mean: Array, labelled: object) -> Array:
    given = per_class(value, name, labelled, "mean", mean.size)
    if given.shape not in ((), mean.shape):
        raise ValueError(
            f"{name} has shape {given.shape} and mean has shape {mean.shape}. Pass one number, or "
            "one for each component of the mean; a matrix is the covariance of a vector mean."
        )
    total, lowest, _ = extent(given)
    if not (lowest >= SMALLEST_NORMAL and total < math.inf):
        advice = "Pass a finite number above 0."
        refuse(given, name, lambda x: ~((x >= SMALLEST_NORMAL) & (x < np.inf)), advice)
    return np.full(mean.shape, given, FLOAT64)


def _full(value: object, dimensions: int, labels: Array | None) -> tuple[Array, Array]:
    given, own = as_labelled(value, "covariance")
    if given.ndim == 2 and own[0] is None:  # a frame with no index has its rows as its columns
        own = [own[1], own[1]] if len(given) == given.shape[1] else own
    for axis in (0, 1):
        given = matched(Labelled(given, own), "covariance", axis, labels, "mean", dimensions)
    if given.shape != (dimensions, dimensions):
        raise ValueError(
            f"covariance has shape {given.shape}. Pass {dimensions} x {dimensions}, to match the "
            "mean; for independent components, pass variance or sd."
        )
    matrix = symmetric(np.array(given, FLOAT64), spacing_of(given))
    noise = np.full(dimensions, min(4 * spacing_of(given), 2.0**-8))
    if (factor := lower_factor(matrix, noise)) is None:
        raise ValueError(
            f"covariance is not positive definite: component {first_dependent(matrix, noise)} has "
            "no variance left, given those before it. Leave it out, or add to the diagonal."
        )
    return matrix, factor


def _as_matrix(spread: Array) -> Array:
    if spread.ndim != 1:
        return spread
    check_cells(spread.shape * 2, "The matrix", "Use .variance or .sd, which hold its diagonal.")
    return np.diag(spread)


def _published(array: Array) -> float | Array:
    if not array.ndim:
        return float(array)
    view = array.view()
    view.flags.writeable = False
    return view
