"""The generative classifier."""

import contextlib
import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

import fastprml as fp
from fastprml._arrays import FLOAT64, Array
from fastprml._input.options import real_number
from fastprml.sklearn._base import Classifier, features, moments, shares, training_data

_LEAST_VARIANCE = 1e-6  # in a singular class, as a share of the feature's variance in all the rows


class GaussianClassifier(Classifier):
    """One Gaussian per class, and Bayes' theorem: ``p(k | x) ∝ p(k) N(x | μₖ, Σₖ)``.

    This is the model of ``QuadraticDiscriminantAnalysis``, with maximum-likelihood covariances.

    Parameters
    ----------
    priors : array of shape (classes,), optional
        p(k), by label or in the order of ``classes_``. By default, the frequencies in ``y``.
    reg_param : float in [0, 1]
        Each covariance becomes ``(1 − reg_param) Σ + reg_param I``. With 0, a singular one
        gets a warning, and a millionth of each feature's overall variance. A class that is one
        point, in more rows than there are features, is an error.

    Attributes
    ----------
    classes_, priors_ : arrays of shape (classes,)
    gaussians_ : list of Gaussian

    Examples
    --------
    >>> from fastprml.sklearn import GaussianClassifier
    >>> model = GaussianClassifier().fit([[-1], [1], [9], [11]], [0, 0, 1, 1])
    >>> model.predict_proba([[5]]).round(3)
    array([[0.5, 0.5]])
    >>> model.score_samples([[0], [5]]).round(1)
    array([ -1.6, -13.4])
    """

    def __init__(self, *, priors: ArrayLike | None = None, reg_param: float = 0.0) -> None:
        self.priors = priors
        self.reg_param = reg_param

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to the rows ``X``, of shape (rows, features), and their classes ``y``.

        A weight of 2 counts as two rows. A class whose rows all have weight 0 is left out.
        """
        rows, targets, weights = training_data(self, X, y, sample_weight)
        if weights is not None and not weights.all():
            rows, targets, weights = (each[weights > 0] for each in (rows, targets, weights))
        labels = self._learn_classes(targets)
        if not 0 <= real_number(self.reg_param, "reg_param") <= 1:
            raise ValueError(f"reg_param is {self.reg_param}. Pass a number from 0 to 1.")
        priors = shares(np.bincount(labels, weights)) if self.priors is None else self.priors
        priors = self._by_class(priors, "priors")
        # With evidence that favours no class, the posterior is the prior, checked and normalised.
        self.priors_ = fp.posterior(priors, np.ones(len(priors))).probabilities
        self.gaussians_ = [
            self._fit_class(rows, weights, labels == k, name)
            for k, name in enumerate(self.classes_)
        ]
        return self

    def _fit_class(
        self, every_row: Array, weights: Array | None, members: Array, name: object
    ) -> fp.Gaussian:
        rows, own = every_row.compress(members, 0), None if weights is None else weights[members]
        if not self.reg_param:
            with contextlib.suppress(ValueError):
                return fp.Gaussian.fit(rows, sample_weight=own)
        size = f"class {name}, which has {len(rows)} sample(s) of {rows.shape[1]} feature(s)"
        advice = f"Raise reg_param above {self.reg_param}."
        rows, added = rows.astype(FLOAT64, copy=False), np.full(rows.shape[1], self.reg_param)
        # Too few rows may hide a class's spread. Enough rows, all the same, show that it has none.
        is_a_point = len(rows) > rows.shape[1] and (rows == rows[0]).all()
        if not (self.reg_param or is_a_point):
            variance = moments(every_row, weights)[1]
            added = _LEAST_VARIANCE * np.where(variance > 0, variance, 1)
            message = f"The covariance is singular in {size}, so a little was added to it. {advice}"
            warnings.warn(message, stacklevel=2)
        shrunk = (1 - self.reg_param) * fp.covariance(rows, p=shares(own)) + np.diag(added)
        try:
            return fp.Gaussian(fp.expectation(rows, shares(own)), covariance=shrunk)
        except ValueError as error:
            raise ValueError(f"No Gaussian fits {size}. {advice}") from error

    def _logits(self, X: ArrayLike) -> Array:
        """log p(x, k)."""
        rows = features(self, X)
        joint = np.array([gaussian.logpdf(rows) for gaussian in self.gaussians_], FLOAT64)
        with np.errstate(divide="ignore"):
            joint += np.log(self.priors_)[:, None]
        return joint.T

    def score_samples(self, X: ArrayLike) -> Array:
        """log p(x) for each row. A low value marks a row unlike any that was fitted."""
        return np.asarray(fp.logsumexp(self._logits(X)))
