"""The generative classifier."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

import fastprml as fp
from fastprml._arrays import FLOAT64, Array
from fastprml._input.axes import as_distribution, matched
from fastprml._input.options import real_number
from fastprml.sklearn._base import Classifier, features, training_data


class GaussianClassifier(Classifier):
    """One Gaussian per class, and Bayes' theorem: ``p(k | x) ∝ p(k) N(x | μₖ, Σₖ)``.

    This is the model of ``QuadraticDiscriminantAnalysis``, with maximum-likelihood covariances.

    Parameters
    ----------
    priors : array of shape (classes,), optional
        p(k), by label or in the order of ``classes_``. By default, the frequencies in ``y``.
    reg_param : float in [0, 1]
        Each covariance becomes ``(1 − reg_param) Σ + reg_param I``.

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

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to the rows ``X``, of shape (rows, features), and their classes ``y``."""
        rows, targets, _ = training_data(self, X, y)
        labels = self._learn_classes(targets)
        if not 0 <= real_number(self.reg_param, "reg_param") <= 1:
            raise ValueError(f"reg_param is {self.reg_param}. Pass a number from 0 to 1.")
        priors = np.bincount(labels) / len(labels) if self.priors is None else self.priors
        priors = matched(
            as_distribution(priors, "priors"), "priors", -1, self.classes_, "y", len(self.classes_)
        )
        if priors.shape != self.classes_.shape:
            raise ValueError(f"priors has shape {priors.shape}, for {len(self.classes_)} classes.")
        # With evidence that favours no class, the posterior is the prior, checked and normalised.
        self.priors_ = fp.posterior(priors, np.ones(len(priors))).probabilities
        self.gaussians_ = [
            self._fit_class(rows.compress(labels == k, axis=0), name)
            for k, name in enumerate(self.classes_)
        ]
        return self

    def _fit_class(self, rows: Array, name: object) -> fp.Gaussian:
        try:
            if not self.reg_param:
                return fp.Gaussian.fit(rows)
            shrunk = (1 - self.reg_param) * fp.covariance(rows)
            shrunk += self.reg_param * np.eye(rows.shape[1])
            return fp.Gaussian(fp.expectation(rows), covariance=shrunk)
        except ValueError as error:
            raise ValueError(
                f"No Gaussian fits class {name}, which has {len(rows)} sample(s) of "
                f"{rows.shape[1]} feature(s). Raise reg_param above {self.reg_param}."
            ) from error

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
