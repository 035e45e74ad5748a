"""The discriminative classifier."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight

from fastprml._arrays import FLOAT32, FLOAT64, Array
from fastprml._input.containers import has
from fastprml._input.options import check_choice, positive_number, whole_number
from fastprml._input.weights import check_weights
from fastprml._run.helpers import map_blocks
from fastprml.losses._layer import SERIAL_BLAS, Wanted, added
from fastprml.losses._linear import LinearLoss
from fastprml.sklearn._base import Classifier, features, moments, training_data
from fastprml.sklearn._lbfgs import minimize

_BLOCK = 2**17  # features
_FINEST_FLOAT32_TOL, _LEAST_FLOAT32_SIZE = 1e-6, 2**18
_MOST_WHITENED = 1024  # features; past that, their covariance costs more than the steps it saves
_FITTED_CURVATURE = 0.1  # of a fitted row's loss, as a share of that at the start
_CURVATURE_POWER, _LEAST_LOSS = 1.5, 1e-4  # it falls about as this power of the share of loss left
_LEAST_RIDGE = 0.01  # beside unit variances


class SoftmaxRegression(Classifier):
    """Multiclass logistic regression, by L-BFGS on the linear loss. ``X`` may be sparse.

    It minimises what ``LogisticRegression`` does: ``Σᵢ sᵢ CE(W xᵢ + b, yᵢ) + ‖W‖² / (2 C)``.

    Parameters
    ----------
    C : float
        The inverse of the penalty. ``np.inf`` means none.
    fit_intercept : bool
        Whether to fit ``b``, which is not penalised.
    tol : float
        Stop when no entry of the mean loss's gradient, on standardised features, is larger.
    max_iter : int
        The most iterations of L-BFGS.
    class_weight : dict, Series or "balanced", optional
        Multiplies ``s`` by class. ``"balanced"`` gives every class the same total weight.
    warm_start : bool
        Start from the last fit, if that had the same classes and number of features.

    Attributes
    ----------
    classes_ : array of shape (classes,)
    coef_ : array of shape (classes, features), or (1, features) for two classes
    intercept_ : array of shape (classes,), or (1,) for two classes
    n_iter_ : int

    Examples
    --------
    >>> from fastprml.sklearn import SoftmaxRegression
    >>> SoftmaxRegression().fit([[0], [1], [5], [6]], list("aabb")).predict([[2], [4]]).tolist()
    ['a', 'b']
    """

    coef_: Array
    intercept_: Array

    def __init__(
        self,
        *,
        C: float = 1.0,
        fit_intercept: bool = True,
        tol: float = 1e-5,
        max_iter: int = 1000,
        class_weight: Any = None,
        warm_start: bool = False,
    ) -> None:
        self.C = C
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.warm_start = warm_start

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"class_weight": None, "warm_start": False} | state)  # older pickles

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to the rows ``X``, of shape (rows, features), and their classes ``y``."""
        tol, max_iter = positive_number(self.tol, "tol"), whole_number(self.max_iter, "max_iter", 1)
        penalty = 0.0 if np.inf == self.C else 1 / positive_number(self.C, "C")
        rows, targets, weights = training_data(self, X, y, sample_weight, accept_sparse="csr")
        earlier: Any = self.classes_ if self.warm_start and hasattr(self, "coef_") else []
        labels = self._learn_classes(targets)
        n_classes, weights = len(self.classes_), self._weights(labels, weights)
        if n_classes == 2:  # the one vector w of a binary model is split into ±w/2
            penalty *= 2
        start = np.zeros((n_classes, rows.shape[1] + 1))
        if np.array_equal(earlier, self.classes_) and self.coef_.shape[1] == rows.shape[1]:
            start[:] = np.column_stack([self.coef_, self.intercept_ * self.fit_intercept])
            start *= [[-0.5], [0.5]] if n_classes == 2 else 1

        with SERIAL_BLAS:
            own = _Objective(rows, labels, weights, n_classes, penalty, self.fit_intercept, tol)
            point, self.n_iter_, converged = minimize(
                own, own.inverse_hessian, own.point(start), tol, max_iter
            )
        if not converged and self.n_iter_ == max_iter:
            message = f"L-BFGS stopped after {max_iter} iterations. Raise max_iter, or lower C."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self.coef_, self.intercept_ = own.model(point)
        return self

    def _weights(self, labels: Array, weights: Array | None) -> Array | None:
        """Each row's own weight times that of its class."""
        if self.class_weight is None:
            return weights
        if isinstance(self.class_weight, str):
            check_choice(self.class_weight, "class_weight", ("balanced",))
            totals = np.bincount(labels, weights)
            by_class = totals.mean() / np.where(totals > 0, totals, np.inf)
        elif isinstance(self.class_weight, Mapping):  # a class that it lacks has weight 1
            given = dict(self.class_weight)
            by_class = compute_class_weight(given, classes=self.classes_, y=self.classes_)
        else:
            by_class = self._by_class(self.class_weight, "class_weight")
        check_weights(by_class, "class_weight")
        both: Array = by_class[labels] * np.asarray(1.0 if weights is None else weights, FLOAT64)
        check_weights(both, "class_weight times sample_weight", some=True)
        return both

    def _logits(self, X: ArrayLike) -> Array:
        logits: Array = features(self, X, accept_sparse="csr") @ self.coef_.T
        logits += self.intercept_
        return np.hstack([np.zeros_like(logits), logits]) if len(self.classes_) == 2 else logits


class _Objective:
    """The mean loss and its penalty, on standardised features.

    A point is the flat form of a (features + 1, classes) table, whose last row is the intercept.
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
    ) -> None:
        (n_rows, n_features), sparse = rows.shape, has(rows, "tocsr")
        self.n_classes, self.fit_intercept = n_classes, bool(fit_intercept)
        penalty /= n_rows if weights is None else weights.sum()
        mean, variance = moments(rows, weights)
        self.centre = mean * self.fit_intercept
        spread = variance + (mean - self.centre) ** 2
        self.scale = np.sqrt(np.where(spread + penalty > 0, spread + penalty, 1))
        offset = self.centre / self.scale  # centring would fill sparse rows, so they keep this

        # Rounding standardised rows to float32 moves the gradient by far less than such a `tol`.
        rounds_well = tol >= _FINEST_FLOAT32_TOL and not (sparse and abs(offset).max() > 10)
        dtype = FLOAT32 if rounds_well and rows.size >= _LEAST_FLOAT32_SIZE else FLOAT64
        self.dtype, self.offset = dtype, offset.astype(dtype) if sparse and fit_intercept else None
        self.spread, self.stiffness = spread / self.scale**2, penalty / self.scale**2
        self.pull = self.stiffness.astype(dtype)[:, None]
        design = self._standardised(rows)
        self.loss = LinearLoss(design, n_classes, dtype, labels, 1, weights, (None, None, 0.0, 1.0))
        self.whitening = None
        if not sparse and n_features <= _MOST_WHITENED:
            ridge = self.stiffness * n_classes / _FITTED_CURVATURE + _LEAST_RIDGE
            self.whitening = np.linalg.inv(_gram(design, weights) + np.diag(ridge)).astype(dtype)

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

    def inverse_hessian(self, value: float) -> Callable[[Array], Array]:
        """The Hessian is taken to be the features' covariance times a curvature, plus the penalty.

        For sparse or many features it is the diagonal, whose curvature can follow the loss down.
        """
        if (whitening := self.whitening) is not None:
            return lambda v: np.append(whitening @ self._table(v)[:-1], self._table(v)[-1])
        left = min(1, max(value / np.log(self.n_classes), _LEAST_LOSS))
        curvature = left**_CURVATURE_POWER / self.n_classes
        spread = self.spread if self.stiffness.any() else self.spread + _LEAST_RIDGE
        diagonal = np.append(curvature * spread + self.stiffness, curvature)
        inverse = (1 / diagonal).astype(self.dtype)[:, None]
        return lambda v: (self._table(v) * inverse).ravel()

    def _table(self, point: Array) -> Array:
        return point.reshape(-1, self.n_classes)

    def point(self, model: Array) -> Array:
        """From each class's coefficients and, last, its intercept."""
        coef, intercept = model[:, :-1], model[:, -1]
        table = np.vstack([(coef * self.scale).T, intercept + coef @ self.centre])
        return table.astype(self.dtype).ravel()

    def model(self, point: Array) -> tuple[Array, Array]:
        theta = self._table(point).T.astype(FLOAT64)
        theta = theta[1:] - theta[:1] if self.n_classes == 2 else theta
        coef = theta[:, :-1] / self.scale
        return coef, theta[:, -1] - coef @ self.centre


def _gram(design: Array, weights: Array | None) -> Array:
    """The mean of each row's outer product with itself."""
    roots = None if weights is None else np.sqrt(weights / weights.mean()).astype(design.dtype)

    def of_block(i: int, j: int) -> Array:
        part = design[i:j] if roots is None else design[i:j] * roots[i:j, None]
        return part.T @ part

    total = added(*map_blocks(of_block, len(design), max(2048, len(design) // 8)))
    return np.asarray(total / len(design), FLOAT64)
