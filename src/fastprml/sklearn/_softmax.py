"""The discriminative classifier."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight

from fastprml._arrays import FLOAT64, Array
from fastprml._input.options import check_choice, positive_number, whole_number
from fastprml._input.weights import check_weights
from fastprml._run.blas import SERIAL_BLAS
from fastprml.sklearn._base import Classifier, features, training_data
from fastprml.sklearn._lbfgs import minimize
from fastprml.sklearn._objective import Objective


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

        problem = rows, labels, weights, n_classes, penalty, bool(self.fit_intercept), tol
        with SERIAL_BLAS:
            if (own := Objective(*problem, careful=False)).needs_care:
                own = Objective(*problem, careful=True)
            point, spent = own.point(start), 0
            if start.any() and not own(point)[0] < np.log(n_classes):  # worse than no start
                point[:] = 0
            if (clipped := own.clipped()) and own.size(own(point)[1]) > tol:
                other, spent, _ = minimize(clipped, point, tol, max_iter // 2)
                point = other if own(other)[0] < own(point)[0] else point
            point, steps, size = minimize(own, point, tol, max_iter - spent)
        model, self.n_iter_ = own.model(point), spent + steps
        if size > tol and (self.n_iter_ == max_iter or size > max(10 * tol, 1e-6)):
            advice = "Raise max_iter" if self.n_iter_ == max_iter else "Clip X's far values"
            message = f"L-BFGS stopped after {self.n_iter_} iterations. {advice}, or lower C."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        model = model[1:] - model[:1] if n_classes == 2 else model
        self.coef_, self.intercept_ = model[:, :-1].copy(), model[:, -1].copy()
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
