"""One call of each public function, on plain arrays. A new function needs one line here."""

import dataclasses

import numpy as np

import fastprml as fp
import fastprml.dask
from fastprml import sklearn as estimators

_rng = np.random.default_rng(5)
N, K = 48, 3

x = _rng.poisson(4, N) + 0.5
labels = _rng.integers(0, K, N)
flags = labels % 2
y = x + labels + _rng.normal(size=N)
w = _rng.integers(1, 4, N)
share = w / w.sum()
Z = _rng.normal(size=(N, K)) + 2 * np.eye(K)[labels]
P = np.exp(Z) / np.exp(Z).sum(axis=1, keepdims=True)
C = _rng.integers(1, 6, (N, K))
J = C / C.sum()
prior, other_prior = np.array([0.2, 0.5, 0.3]), np.array([0.6, 0.1, 0.3])
costs = 1 - np.eye(K) + np.arange(K) / 4


def call(function, *arguments, rows="", classes="", **options):
    """``rows`` and ``classes`` name the arguments, by position or keyword, that share those."""
    return function, dict(enumerate(arguments)) | options, rows.split(), classes.split()


def fitted(estimator, method):
    def run(X, y, **options):
        return getattr(estimator.fit(X, y, **options), method)(X)

    run.__name__ = type(estimator).__name__
    return run


def gaussian(samples, points, **options):
    return fp.Gaussian.fit(samples, **options).logpdf(points)


def accumulate(x, y, **options):
    return fp.PolynomialAccumulator(2).add(x, y, **options).fit()


def surface(X, y, points, **options):
    return fp.fit_multivariate_polynomial(X, y, 2, **options)(points)


def drift(reference, batch):
    report = fp.DriftReference(reference).compare(batch)
    return np.array([report[name] for name in ("psi", "js", "p_value", "missing", "unseen")])


def combine(first, second, priors):
    return fp.combine_posteriors([first, second], priors)


omit = {"nan_policy": "omit"}
weighted = {"sample_weight": w, "rows": "0 1 sample_weight"}
pair = {"rows": "0 1"}
CALLS = [
    call(fp.sigmoid, y),
    call(fp.softmax, Z),
    call(fp.log_softmax, Z),
    call(fp.logsumexp, Z, b=C, rows="0 b", classes="0 b"),
    call(fp.softmax_entropy, Z),
    call(fp.softmax_kl_divergence, Z, P, classes="0 1", **pair),
    call(
        fp.softmax_cross_entropy,
        Z,
        labels,
        class_weight=prior,
        classes="0 class_weight",
        **weighted,
    ),
    call(fp.softmax_cross_entropy_and_grad, Z, P, classes="0 1", **weighted),
    call(fp.softmax_cross_entropy_grad_hess, Z, labels, **weighted),
    call(fp.softmax_kl_divergence_and_grad, Z, P, classes="1 0", **pair),
    call(fp.score_predictions, Z, labels, top_k=2, **pair),
    call(fp.linear_cross_entropy, Z, costs, labels, sample_weight=w, rows="0 2 sample_weight"),
    call(fp.linear_cross_entropy_and_grad, Z, costs, labels, bias=prior, rows="0 2"),
    call(fp.categorical_cross_entropy, P, labels, **weighted),
    call(fp.sigmoid_cross_entropy, y, flags, **weighted),
    call(
        fp.sigmoid_cross_entropy_and_grad, Z, P, pos_weight=prior, classes="0 1 pos_weight", **pair
    ),
    call(fp.sigmoid_cross_entropy_grad_hess, y, flags, **weighted),
    call(fp.binary_cross_entropy, P[:, 0], flags, **weighted),
    call(fp.fit_polynomial, x, y, 2, **weighted, **omit),
    call(fp.fit_polynomial, w, Z, 1, sigma=C, rows="0 1 sigma", classes="1 sigma", **omit),
    call(fp.fit_bayesian_polynomial, x, y, 2, prior_precision=1, noise_precision=2, **pair, **omit),
    call(fp.fit_bayesian_polynomial, x, y, 2, **weighted, **omit),
    call(fp.fit_polynomial, x, y, 1, groups=labels, rows="0 1 groups", **omit),
    call(fp.fit_quantile_polynomial, x, y, 2, 0.7, **weighted, **omit),
    call(fp.rolling_polynomial, np.sort(x), y, 1, 20, center=True, **weighted, **omit),
    call(fp.select_polynomial, x, y, range(3), folds=labels, rows="0 1 folds", **omit),
    call(accumulate, x, y, **weighted, **omit),
    call(surface, Z, y, P, classes="0 2", **weighted, **omit),
    call(fp.surprisal, share),
    call(fp.entropy, C),
    call(fp.cross_entropy, w, x),
    call(fp.kl_divergence, C, prior, classes="0 1"),
    call(fp.js_divergence, C, P, classes="0 1"),
    call(fp.population_stability_index, prior, other_prior, classes="0 1"),
    call(fp.histogram, w, y, bins=3, **weighted, **omit),
    call(fp.histogram, x, strategy="quantile", nan_policy="count"),
    call(fp.contingency, labels, flags, **weighted, **omit),
    call(fp.joint_entropy, C),
    call(fp.conditional_entropy, C, given=0),
    call(fp.mutual_information, C),
    call(fp.conditional_mutual_information, C.reshape(4, -1, K)),
    call(fp.normalized_mutual_information, C),
    call(fp.adjusted_mutual_information, C),
    call(fp.mutual_information_scores, Z, labels, correction=None, **weighted, **omit),
    call(fp.mutual_information_matrix, C, nan_policy="count", correction=None),
    call(fp.mutual_information_p_values, Z, flags, **weighted, **omit),
    call(fp.independence_test, C),
    call(fp.knn_entropy, Z),
    call(fp.knn_mutual_information, Z, P, given=C, rows="0 1 given"),
    call(drift, Z, P, classes="0 1"),
    call(fp.select_features, Z, labels, 2, **pair, **omit),
    call(fp.marginal, J, 1),
    call(fp.conditional, J, 0),
    call(fp.joint_distribution, prior, C / C.sum(axis=0), classes="1 0"),
    call(fp.conditional_expectation, costs[0], J, 0, classes="1 0"),
    call(fp.posterior, prior, P, classes="1 0"),
    call(fp.expectation, C, share, **omit),
    call(fp.variance, w, **omit),
    call(fp.covariance, Z, y, **pair, **omit),
    call(gaussian, Z, P, sample_weight=w, rows="0 sample_weight", classes="0 1", **omit),
    call(fp.decide, P, loss=costs),
    call(fp.expected_loss, P, costs),
    call(
        fp.adjust_priors,
        P,
        training_priors=prior,
        true_priors=other_prior,
        classes="0 training_priors true_priors",
    ),
    call(combine, P, P[::-1], prior, classes="0 1 2", **pair),
    call(fp.calibration_error, P, labels, **pair),
    call(fp.calibration_error, P, labels, bins=3, strategy="quantile", **weighted),
    call(fp.choose_reject_threshold, P, labels, max_error=0.6, **weighted),
    call(
        fp.estimate_priors,
        P,
        training_priors=prior,
        sample_weight=w,
        rows="0 sample_weight",
        classes="0 training_priors",
    ),
    call(fp.reliability_curve, P[:, 1], flags, bins=3, **pair),
    call(fp.fit_temperature, Z, labels, **pair),
    call(fp.minkowski_loss, x, y, 1.5, **weighted, **omit),
    call(fp.minkowski_estimate, x, 1.5, p=share, **omit),
    call(fp.decompose_squared_loss, y, costs[0], J, classes="2 1"),
    call(fastprml.dask.histogram, w, y, bins=3, **weighted, **omit),
    call(fastprml.dask.contingency, labels, flags, **weighted, **omit),
    call(fastprml.dask.fit_polynomial, x, y, 2, **weighted, **omit),
    call(
        fastprml.dask.softmax_cross_entropy,
        Z,
        labels,
        class_weight=prior,
        classes="0 class_weight",
        **weighted,
    ),
    call(fastprml.dask.mutual_information_scores, C, flags, correction=None, **weighted, **omit),
    call(fitted(estimators.PolynomialRegressor(), "predict"), Z, y, **weighted),
    call(fitted(estimators.SoftmaxRegression(), "predict_proba"), Z, labels, **weighted),
    call(fitted(estimators.GaussianClassifier(), "predict_proba"), Z, labels, **weighted),
    call(fitted(estimators.MutualInformationSelector(2, **omit), "transform"), Z, labels, **pair),
]
# What takes no arrays, and what is called above under another name.
ELSEWHERE = {
    *("get_num_threads", "set_num_threads", "show_config", "polynomial_term_count"),
    *("differential_entropy", "transform_density", "save", "load"),
    *("fit_multivariate_polynomial", "combine_posteriors"),
}


def numbers_in(result):
    """Any result as one flat array."""
    if isinstance(result, fp.Contingency):
        result = result.counts, *result.levels
    elif isinstance(result, fp.Histogram):
        result = result.counts, *result.edges
    elif hasattr(result, "coefficients"):
        result = result.coefficients, getattr(result, "covariance", [])
    elif dataclasses.is_dataclass(result):
        result = dataclasses.astuple(result)
    if isinstance(result, tuple):
        return np.concatenate([numbers_in(part) for part in result])
    return np.asarray(result, float).ravel()
