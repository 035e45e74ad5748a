"""The discriminative classifier."""

import threading
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

import fastprml as fp
from fastprml._arrays import Array
from fastprml._input.options import positive_number, whole_number
from fastprml._lazy import lazy
from fastprml._run.helpers import map_blocks
from fastprml.sklearn._base import Classifier, features, moments, training_data

_BLOCK = 2**17  # features and logits


class _SerialBlas:
    """Holds BLAS to one thread for as long as any fit, in any thread, is inside this context."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    @lazy
    def _libraries(self) -> Any:
        return ThreadpoolController().select(user_api="blas")  # finding them takes milliseconds

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit = self._libraries.limit(limits=1)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()


_SERIAL_BLAS = _SerialBlas()


class SoftmaxRegression(Classifier):
    """Multiclass logistic regression, by L-BFGS on the fused loss and gradient.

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

    def __init__(
        self, *, C: float = 1.0, fit_intercept: bool = True, tol: float = 1e-5, max_iter: int = 1000
    ) -> None:
        self.C = C
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to the rows ``X``, of shape (rows, features), and their classes ``y``."""
        rows, targets, weights = training_data(self, X, y, sample_weight)
        labels = self._learn_classes(targets)
        classes = len(self.classes_)
        penalty = 0.0 if np.inf == self.C else 1 / positive_number(self.C, "C")
        total = len(rows) if weights is None else weights.sum()
        penalty /= total
        if classes == 2:  # the one vector w of a binary model is split into ±w/2
            penalty *= 2

        # The same objective in standardised coordinates, where L-BFGS needs far fewer steps.
        mean, variance = moments(rows, weights)
        centre = mean * self.fit_intercept
        spread = variance + (mean - centre) ** 2 + penalty
        scale = np.sqrt(np.where(spread > 0, spread, 1))
        design = np.empty((len(rows), len(scale) + 1))

        def standardise(i: int, j: int) -> None:
            design[i:j, :-1], design[i:j, -1] = (rows[i:j] - centre) / scale, self.fit_intercept

        block = max(_BLOCK // (design.shape[1] + classes), 256)
        map_blocks(standardise, len(rows), block)
        stiffness = np.append(penalty / scale**2, 0)[:, None]

        def objective(flat: Array) -> tuple[float, Array]:
            theta = flat.reshape(-1, classes)
            loss, grad = _summed_loss(design, labels, weights, theta, block)
            pull = stiffness * theta
            return float(loss / total + np.vdot(pull, theta) / 2), (grad / total + pull).ravel()

        options: Any = {
            "maxiter": whole_number(self.max_iter, "max_iter", 1),
            "gtol": positive_number(self.tol, "tol"),
            "ftol": 1e-15,
        }
        # The blocks are the parallel work. The threads of NumPy's and SciPy's BLAS would only spin.
        with _SERIAL_BLAS:
            start = np.zeros(len(stiffness) * classes)
            result = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
        if result.status == 1:
            message = f"L-BFGS stopped after {result.nit} iterations. Raise max_iter, or lower C."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        theta = result.x.reshape(-1, classes).T
        if classes == 2:
            theta = theta[1:] - theta[:1]
        self.coef_ = theta[:, :-1] / scale
        self.intercept_ = theta[:, -1] - self.coef_ @ centre
        self.n_iter_ = result.nit
        return self

    def _logits(self, X: ArrayLike) -> Array:
        logits: Array = features(self, X) @ self.coef_.T
        logits += self.intercept_
        return np.hstack([np.zeros_like(logits), logits]) if len(self.classes_) == 2 else logits


def _summed_loss(
    design: Array, labels: Array, weights: Array | None, theta: Array, block: int
) -> tuple[float, Array]:
    """The loss and its gradient by ``theta``. Both products of a block find it in the cache."""

    def of_block(i: int, j: int) -> tuple[float, Array]:
        logits = design[i:j] @ theta
        some = None if weights is None else weights[i:j]
        loss, grad = fp.softmax_cross_entropy_and_grad(
            logits, labels[i:j], sample_weight=some, reduction="sum"
        )
        return loss, design[i:j].T @ grad

    losses, grads = zip(*map_blocks(of_block, len(design), block), strict=True)
    return sum(losses), np.sum(grads, axis=0)
