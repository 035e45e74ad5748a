"""Feature selection by mutual information."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fastprml._arrays import Array
from fastprml._input.containers import (
    Column,
    as_frame,
    column_names,
    columns_of,
    has,
    is_pandas_frame,
    read,
)
from fastprml._input.labels import as_labels
from fastprml._input.numbers import as_numbers
from fastprml._input.options import CountingNanPolicy, check_choice, whole_number
from fastprml.information._problem import Problem
from fastprml.information._selection import score_and_select
from fastprml.sklearn._base import with_gaps_shown


class MutualInformationSelector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Keep the ``k`` columns that `select_features` chooses, or those of highest ``I[x; y]``.

    Parameters
    ----------
    k : int
        How many columns to keep. All are kept if there are no more.
    method : {"cmim", "mrmr", "jmi", "scores"}
        The first three avoid columns that repeat each other; "scores" ranks each alone.
    estimator, neighbors, bins, categorical, target, nan_policy, correction
        As in `mutual_information_scores`.

    Attributes
    ----------
    scores_ : array of shape (features,)
        ``I[x; y]`` for each column, in nats.
    selected_ : array of shape (k,)
        The positions of the kept columns, in the order chosen.

    Examples
    --------
    >>> from fastprml.sklearn import MutualInformationSelector
    >>> X, y = [[7, 0], [7, 1], [8, 0], [8, 1]] * 5, [0, 1] * 10
    >>> MutualInformationSelector(k=1).fit(X, y).get_support()
    array([False,  True])
    """

    def __init__(
        self,
        k: int = 10,
        *,
        method: Literal["cmim", "mrmr", "jmi", "scores"] = "cmim",
        estimator: Literal["bins", "knn"] = "bins",
        neighbors: int = 3,
        bins: int | None = None,
        categorical: Any = None,
        target: Literal["labels", "continuous"] | None = None,
        nan_policy: CountingNanPolicy = "raise",
        correction: Literal["chance", "miller-madow"] | None = "chance",
    ) -> None:
        self.k = k
        self.method = method
        self.estimator = estimator
        self.neighbors = neighbors
        self.bins = bins
        self.categorical = categorical
        self.target = target
        self.nan_policy = nan_policy
        self.correction = correction

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Choose among the columns of ``X``, an array or a DataFrame, for the target ``y``."""
        check_choice(self.method, "method", ("cmim", "mrmr", "jmi", "scores"))
        # A frame goes through as it is, so that its names and categories count; so does y.
        X = X if has(X, "dims") else with_gaps_shown(X, "X")
        checks = {
            "skip_check_array": has(X, "columns"),
            "dtype": None,
            "accept_sparse": ["csr", "csc"],
        }
        validate_data(
            self, X, "no_validation" if y is not None else None, ensure_all_finite=False, **checks
        )
        k = min(whole_number(self.k, "k"), self.n_features_in_)
        options = self.get_params() | {"sample_weight": sample_weight}
        del options["k"], options["method"], options["target"]
        problem = Problem(X, **options)
        self.scores_, self.selected_ = score_and_select(problem, y, self.target, k, self.method)
        return self

    def transform(self, X: Any) -> Any:
        """The kept columns of ``X``. Those of several types give an array of objects."""
        X = with_gaps_shown(X, "X")
        if column_names(X) is None:
            return super().transform(X)
        kept = self.get_support(indices=True)
        validate_data(self, X, reset=False, skip_check_array=True)
        chosen = (
            X.iloc[:, kept] if is_pandas_frame(X) else as_frame(X)[:, kept.tolist()].to_native()
        )
        output = getattr(self, "_sklearn_output_config", {}).get(
            "transform", get_config()["transform_output"]
        )
        if output == type(X).__module__.partition(".")[0]:
            return chosen
        if all(_are_numbers(as_labels(own, "X")) for own in columns_of(chosen) or ()):
            return as_numbers(chosen, "X").reshape(len(X), len(kept))
        return chosen.to_numpy() if is_pandas_frame(X) else read(chosen, "X").as_array()

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.selected_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = tags.input_tags.string = True
        tags.input_tags.allow_nan = self.nan_policy != "raise"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _are_numbers(column: Column) -> bool:
    return column.categories is None and column.values.dtype.kind in "iubf"
