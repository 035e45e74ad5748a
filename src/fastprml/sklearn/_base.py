"""What the estimators share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.sparsefuncs import mean_variance_axis
from sklearn.utils.validation import check_is_fitted, validate_data

import fastprml as fp
from fastprml._arrays import FLOAT32, FLOAT64, Array
from fastprml._input.axes import as_distribution, check_rows, is_plain, matched
from fastprml._input.containers import column_names, has
from fastprml._input.labels import as_labels
from fastprml._input.numbers import as_numbers
from fastprml._input.weights import as_weights, check_weights


def with_gaps_shown(value: Any, name: str) -> Any:
    """An argument for scikit-learn's checks, which would drop a mask or make text of numbers."""
    if value is None or type(value) is np.ndarray or issparse(value):
        return value
    value = value.compute() if has(value, "__dask_graph__") else value
    if column_names(value) is not None:
        return value
    array = as_labels(value, name).as_array()
    if array.dtype.kind != "O":
        return array
    if any(isinstance(entry, str) for entry in array.flat):
        return np.asarray(value) if name == "y" and is_plain(value) else array
    return as_numbers(array, name) if any(entry is None for entry in array.flat) else array


def training_data(
    estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any = None, **options: Any
) -> tuple[Array, Array, Array | None]:
    """The rows, their targets and their weights, checked."""
    check_rows(("X", "y", "sample_weight"), X, y, sample_weight)
    X, y = with_gaps_shown(X, "X"), with_gaps_shown(y, "y")
    rows, targets = validate_data(estimator, X, y, dtype=[FLOAT64, FLOAT32], **options)
    if (weights := as_weights(sample_weight, rows.shape[:1])) is None:
        return rows, targets, None
    check_weights(weights, some=True)
    return rows, targets, weights.astype(FLOAT64)


def features(estimator: BaseEstimator, X: ArrayLike, **options: Any) -> Array:
    """The rows to predict for, checked against those that ``estimator`` was fitted to."""
    check_is_fitted(estimator)
    X = with_gaps_shown(X, "X")
    rows: Array = validate_data(estimator, X, reset=False, dtype=[FLOAT64, FLOAT32], **options)
    return rows if issparse(rows) else np.asarray(rows)


def shares(weights: Array | None) -> Array | None:
    return None if weights is None else weights / weights.sum()


def moments(rows: Any, weights: Array | None) -> tuple[Array, Array]:
    """The mean and variance of each column."""
    if has(rows, "tocsr"):
        rows = rows.astype(FLOAT64)  # a copy, in which entries that repeat can be added up
        rows.sum_duplicates()
        mean, variance = mean_variance_axis(rows, 0, weights)
        return mean, np.maximum(variance, 0)
    p = shares(weights)
    return np.asarray(fp.expectation(rows, p), FLOAT64), np.asarray(fp.variance(rows, p), FLOAT64)


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier whose posterior is the softmax of its `_logits`."""

    classes_: Array

    def _logits(self, X: ArrayLike) -> Array:
        raise NotImplementedError

    def _learn_classes(self, y: Array) -> Array:
        """Set ``classes_``, and return each row's index into it."""
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y holds only one class, {self.classes_[0]}. Two or more are needed.")
        return labels

    def _by_class(self, value: Any, name: str) -> Array:
        """A number for each class, given by label or in the order of ``classes_``."""
        count = len(self.classes_)
        values = matched(as_distribution(value, name), name, -1, self.classes_, "y", count)
        if values.shape != (count,):
            raise ValueError(f"{name} has shape {values.shape}, for {count} classes.")
        return values

    def decision_function(self, X: ArrayLike) -> Array:
        """The logits, (rows, classes); with two classes the log-odds of the second, (rows,)."""
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict(self, X: ArrayLike) -> Array:
        """The most probable class of each row."""
        best = self._logits(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def predict_proba(self, X: ArrayLike) -> Array:
        """p(class | x), with a column for each of ``classes_``."""
        logits = self._logits(X)
        return fp.softmax(logits, out=logits)

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """log p(class | x), which stays finite where the probability underflows."""
        logits = self._logits(X)
        return fp.log_softmax(logits, out=logits)
