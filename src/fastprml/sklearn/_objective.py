"""What `SoftmaxRegression` minimises, in coordinates where that is easy."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

import fastprml as fp
from fastprml._arrays import FLOAT32, FLOAT64, Array
from fastprml._input.containers import has
from fastprml._run.helpers import map_blocks
from fastprml.losses._layer import Wanted, added
from fastprml.losses._linear import LinearLoss
from fastprml.sklearn._base import moments, shares

_BLOCK = 2**17  # features
_FINEST_FLOAT32_TOL, _LEAST_FLOAT32_SIZE = 1e-6, 2**18
_MOST_WHITENED = 1024  # features; past that, their covariance costs more than the steps it saves
_FEW_WHITENED = 64  # of more, or of sparse ones
_FITTED_CURVATURE = 0.1  # of a fitted row's loss, as a share of that at the start
_CURVATURE_POWER, _LEAST_LOSS = 1.5, 1e-4  # it falls about as this power of the share of loss left
_LEAST_RIDGE, _LEAST_CURVATURE = 0.01, 1e-8  # beside unit variances
_FLAT, _CAREFUL_RIDGE = 1e-6, 1e-14  # a variance that `tol` overlooks; one that float64 does
_SAMPLE, _SQUEEZED = 128, 0.02  # rows; their quartiles' distance, in standard deviations
_LARGER_SAMPLE = 4096  # rows, for a feature that is mostly one value
_FARTHEST = 100  # on the careful scale: a row beyond it says little about the curvature


class Objective:
    """The mean loss and its penalty, on standardised features.

    A point is the flat form of a (features + 1, classes) table, whose last row is the intercept.

    A small gradient can hide a signal: that of a feature whose scale a few far values set, or the
    difference of two that are nearly equal. Then it `needs_care`. A ``careful`` objective
    scales by quartiles, keeps float64, and measures the gradient on whitened features.
    """

    def __init__(
        self,
        rows: Any,
        labels: Array,
        weights: Array | None,
        n_classes: int,
        penalty: float,
        fit_intercept: bool,
        tol: float,
        careful: bool,
    ) -> None:
        (n_rows, n_features), sparse = rows.shape, has(rows, "tocsr")
        self.n_classes, self.fit_intercept, self.careful = n_classes, fit_intercept, careful
        penalty /= n_rows if weights is None else weights.sum()
        mean, variance = moments(rows, weights)
        median, near = _without_far_values(rows, _SQUEEZED**2 * variance > penalty)
        squeezed = (near > 0) & (near + penalty < _SQUEEZED**2 * variance)
        self.needs_care = bool(squeezed.any())
        if careful:
            mean, variance = np.where(squeezed, [median, near], [mean, variance])
        self.centre = mean * self.fit_intercept
        spread = variance + (mean - self.centre) ** 2
        self.scale = np.sqrt(np.where(spread + penalty > 0, spread + penalty, 1))
        offset = self.centre / self.scale  # centring would fill sparse rows, so they keep this

        # Rounding standardised rows to float32 moves the gradient by far less than such a `tol`.
        rounds_well = tol >= _FINEST_FLOAT32_TOL and not (sparse and abs(offset).max() > 10)
        is_large = rows.size >= _LEAST_FLOAT32_SIZE
        dtype = FLOAT32 if rounds_well and is_large and not careful else FLOAT64
        self.dtype, self.offset = dtype, offset.astype(dtype) if sparse and fit_intercept else None
        self.spread, self.stiffness = spread / self.scale**2, penalty / self.scale**2
        self.pull = self.stiffness.astype(dtype)[:, None]
        design = self._standardised(rows)
        targets = n_classes, dtype, labels, 1, weights, (None, None, 0.0, 1.0)
        self.loss, self._clipped_loss = LinearLoss(design, *targets), None
        self.shares = 1 / n_rows if weights is None else shares(weights)
        if careful and squeezed.any():
            design = _clipped(design, np.where(squeezed, _FARTHEST, np.inf))
            self._clipped_loss = LinearLoss(design, *targets)
        self.all_whitened = not sparse and n_features <= _MOST_WHITENED
        self.whitened: Any = slice(n_features)
        if not self.all_whitened:  # a penalty keeps the others from being flat
            loose = np.flatnonzero((self.stiffness < _FLAT) & (spread > 0))
            self.whitened = loose[np.argsort(-self.scale[loose])[:_FEW_WHITENED]]
        gram, stiffness = self._gram(design, weights), self.stiffness[self.whitened]
        ridge = stiffness * n_classes / _FITTED_CURVATURE
        ridge += _CAREFUL_RIDGE * len(gram) if careful else _LEAST_RIDGE
        self.diagonal = gram.diagonal() + ridge
        self.whitening = np.linalg.inv(gram + np.diag(ridge)).astype(dtype)
        if not (careful or self.needs_care):
            self.needs_care = _is_flat(gram + np.diag(stiffness + (spread[self.whitened] == 0)))

    def clipped(self) -> "Objective | None":
        """With the far values brought near, if it has any. Their steep walls stall a search."""
        if self._clipped_loss is None:
            return None
        other = copy.copy(self)
        other.loss = self._clipped_loss
        return other

    def _gram(self, design: Any, weights: Array | None) -> Array:
        """The mean of each row's outer product with itself, over the whitened features."""
        n_rows = design.shape[0]
        if not len(self.scale[self.whitened]):
            return np.empty((0, 0))
        roots = None if weights is None else np.sqrt(weights / weights.mean()).astype(self.dtype)

        def of_block(i: int, j: int) -> Any:
            part = design[i:j][:, self.whitened]
            if has(part, "tocsr"):
                part = part.toarray() - (0 if self.offset is None else self.offset[self.whitened])
            part = part if roots is None else part * roots[i:j, None]
            return part.T @ part

        total = added(*map_blocks(of_block, n_rows, max(2048, n_rows // 8)))
        return np.asarray(total / n_rows, FLOAT64)

    def _standardised(self, rows: Any) -> Any:
        if has(rows, "tocsr"):
            data = (rows.data / self.scale[rows.indices]).astype(self.dtype, copy=False)
            return type(rows)((data, rows.indices, rows.indptr), rows.shape)
        design = np.empty(rows.shape, self.dtype)

        def standardise(i: int, j: int) -> None:
            np.divide(rows[i:j] - self.centre, self.scale, out=design[i:j])

        map_blocks(standardise, len(rows), max(1, _BLOCK // rows.shape[1]))
        return design

    def __call__(self, point: Array) -> tuple[float, Array]:
        theta, grad = self._table(point), np.empty_like(self._table(point))
        weight, bias = theta[:-1], theta[-1] if self.fit_intercept else None
        if self.offset is not None:
            bias = bias - self.offset @ weight
        result = self.loss(weight.T, bias, "mean", Wanted(False, True, self.fit_intercept))
        by_weight = np.multiply(self.pull, weight, out=grad[:-1])
        value = result.loss + float(np.vdot(by_weight, weight)) / 2
        by_weight += result.grad_weight.T
        if self.offset is not None:
            by_weight -= np.dot(self.offset[:, None], result.grad_bias[None])
        grad[-1] = result.grad_bias if self.fit_intercept else 0
        return value, grad.ravel()

    def size(self, grad: Array) -> float:
        """Of a gradient, to hold against the tolerance."""
        if not self.careful:
            return float(max(grad.max(), -grad.min()))
        rest = self._table(grad).copy()
        own = rest[self.whitened].copy()
        rest[self.whitened] = 0
        whitened = np.sqrt(abs(np.vdot(own, self.whitening @ own)) / max(own.size, 1))
        return float(max(whitened, abs(rest).max()))

    def inverse_hessian(self, point: Array, value: float) -> Callable[[Array], Array]:
        """The Hessian is taken to be the features' covariance times a curvature, plus the penalty.

        For sparse or many features it is the diagonal, whose curvature can follow the loss down.
        With care, it is the Hessian's own diagonal with the whitened features' correlations.
        """
        if self.careful:
            diagonal = self._hessian_diagonal(self._table(point))[:, None]
            roots = np.sqrt(self.diagonal[:, None] / diagonal[self.whitened])

            def apply(v: Array) -> Array:
                table, own = self._table(v) / diagonal, self._table(v)[self.whitened]
                table[self.whitened] = roots * (self.whitening @ (roots * own))
                return np.asarray(table.ravel())

            return apply
        if self.all_whitened:
            return lambda v: np.append(self.whitening @ self._table(v)[:-1], self._table(v)[-1])
        left = min(1, max(value / np.log(self.n_classes), _LEAST_LOSS))
        curvature = left**_CURVATURE_POWER / self.n_classes
        spread = self.spread if self.stiffness.any() else self.spread + _LEAST_RIDGE
        diagonal = np.append(curvature * spread + self.stiffness, curvature)
        inverse = (1 / diagonal).astype(self.dtype)[:, None]
        return lambda v: (self._table(v) * inverse).ravel()

    def _hessian_diagonal(self, theta: Array) -> Array:
        """Its mean over the classes. A far value counts only while its row is in doubt."""
        design = self.loss.features
        offset = np.zeros(len(theta) - 1) if self.offset is None else self.offset
        p = fp.softmax(design @ theta[:-1] + (theta[-1] - offset @ theta[:-1]))
        doubt = (p * (1 - p)).mean(axis=1) * self.shares
        if has(design, "tocsr"):
            squares = doubt @ design.power(2) - offset * (2 * doubt @ design - offset * doubt.sum())
        else:
            squares = np.einsum("i,ij,ij->j", doubt, design, design)
        diagonal = np.append(squares + self.stiffness, doubt.sum())
        return np.asarray(np.maximum(diagonal, _LEAST_CURVATURE))

    def _table(self, point: Array) -> Array:
        return point.reshape(-1, self.n_classes)

    def point(self, model: Array) -> Array:
        """From each class's coefficients and, last, its intercept."""
        coef, intercept = model[:, :-1], model[:, -1]
        table = np.vstack([(coef * self.scale).T, intercept + coef @ self.centre])
        return table.astype(self.dtype).ravel()

    def model(self, point: Array) -> Array:
        theta = self._table(point).T.astype(FLOAT64)
        coef = theta[:, :-1] / self.scale
        return np.column_stack([coef, theta[:, -1] - coef @ self.centre])


def _clipped(design: Any, limits: Array) -> Any:
    if not has(design, "tocsr"):
        return design.clip(-limits, limits)
    design, limits = design.copy(), limits[design.indices]
    design.data.clip(-limits, limits, out=design.data)
    return design


def _is_flat(covariance: Array) -> bool:
    """Whether some direction has a variance under `_FLAT`."""
    try:
        np.linalg.cholesky(covariance - _FLAT * np.eye(len(covariance)))
    except np.linalg.LinAlgError:
        return True
    return False


def _without_far_values(rows: Any, suspects: Array) -> tuple[Array, Array]:
    """A centre and a variance for each feature, from a sample of the rows. It may be 0.

    Where most values are equal, the variance goes by the geometric mean distance of the others.
    """
    n_rows, (median, near) = rows.shape[0], np.zeros((2, rows.shape[1]))
    if not has(rows, "tocsr"):
        sample = np.sort(rows[:: n_rows // _SAMPLE + 1], axis=0).astype(FLOAT64)
        low, median, high = sample[len(sample) * np.array([1, 2, 3]) // 4]
        near = (high - low) ** 2
    if len(heaped := np.flatnonzero(suspects & (near == 0))):
        sample = rows[:: n_rows // _LARGER_SAMPLE + 1][:, heaped]
        gaps = csr_array(sample if has(rows, "tocsr") else sample - median[heaped], dtype=FLOAT64)
        gaps.eliminate_zeros()
        counts = np.bincount(gaps.indices, minlength=len(heaped))
        logs = np.bincount(gaps.indices, np.log(abs(gaps.data)), len(heaped))
        near[heaped] = np.exp(2 * logs / np.maximum(counts, 1)) * counts / sample.shape[0]
    return median, near
