"""The discriminative classifier."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight

from fastprml._arrays import FLOAT64, Array, DType
from fastprml._input.containers import has
from fastprml._input.options import check_choice, positive_number, whole_number
from fastprml._input.weights import check_weights
from fastprml._run.helpers import map_blocks
from fastprml.losses._layer import SERIAL_BLAS as _SERIAL_BLAS
from fastprml.losses._layer import Wanted, added
from fastprml.losses._linear import LinearLoss
from fastprml.sklearn._base import Classifier, features, moments, training_data
from fastprml.sklearn._lbfgs import minimize

_BLOCK = 2**17  # features
_FINEST_FLOAT32_TOL = 1e-6
_MOST_WHITENED = 1024  # features; past that, their covariance costs more than the steps it saves
_CURVATURE = 0.1  # of a fitted row's loss, as a share of that at the start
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

        dtype = rows.dtype if tol >= _FINEST_FLOAT32_TOL else FLOAT64
        with _SERIAL_BLAS:
            own = _Objective(rows, labels, weights, n_classes, penalty, self.fit_intercept, dtype)
            point, self.n_iter_, converged = minimize(
                own, own.precondition, lambda g: own.steepest(g) <= tol, own.point(start), max_iter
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
        dtype: DType,
    ) -> None:
        (n_rows, n_features), sparse = rows.shape, has(rows, "tocsr")
        self.n_classes, self.fit_intercept, self.dtype = n_classes, bool(fit_intercept), dtype
        penalty /= n_rows if weights is None else weights.sum()
        mean, variance = moments(rows, weights)
        centre = mean * self.fit_intercept
        spread = variance + (mean - centre) ** 2
        self.scale = np.sqrt(np.where(spread + penalty > 0, spread + penalty, 1))
        # Centring would fill sparse rows, so they keep an offset that the steps allow for.
        self.centre, self.offset = (
            centre * (not sparse),
            (centre * sparse / self.scale).astype(dtype),
        )
        self.stiffness = (penalty / self.scale**2).astype(dtype)[:, None]
        design = self._standardised(rows)
        self.loss = LinearLoss(design, n_classes, dtype, labels, 1, weights, (None, None, 0.0, 1.0))
        # The Hessian is guessed to be the features' covariance, times one curvature, plus the
        # penalty. Sparse or many features keep only its diagonal.
        ridge = self.stiffness[:, 0] * n_classes / _CURVATURE + _LEAST_RIDGE
        if sparse or n_features > _MOST_WHITENED:
            self.inverse = (1 / (spread / self.scale**2 + ridge)).astype(dtype)
        else:
            self.inverse = np.linalg.inv(_gram(design, weights) + np.diag(ridge)).astype(dtype)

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
        theta, grad = self._table(point), np.zeros_like(self._table(point))
        bias = theta[-1] if self.fit_intercept else None
        result = self.loss(theta[:-1].T, bias, "mean", Wanted(False, True, self.fit_intercept))
        pull = np.multiply(self.stiffness, theta[:-1], out=grad[:-1])
        value = result.loss + float(np.vdot(pull, theta[:-1])) / 2
        pull += result.grad_weight.T
        grad[-1] = result.grad_bias if self.fit_intercept else 0
        return value, grad.ravel()

    def precondition(self, grad: Array) -> Array:
        step = self._centred(grad)
        if self.inverse.ndim == 1:
            step[:-1] *= self.inverse[:, None]
        else:
            step[:-1] = self.inverse @ step[:-1]
        step[-1] -= self.offset @ step[:-1]
        return step.ravel()

    def steepest(self, grad: Array) -> float:
        centred = self._centred(grad)
        return float(max(centred.max(), -centred.min()))

    def _centred(self, grad: Array) -> Array:
        """The gradient that centred features would give."""
        table = self._table(grad)
        return np.asarray(table - np.append(self.offset, self.dtype.type(0))[:, None] * table[-1])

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
