"""Results of every kind and form, and the answers that each gives through its public interface."""

import io

import numpy as np
import pandas as pd

import fastprml as fp

X = np.arange(24.0) / 4
Y = (np.arange(24) * 7 % 11) / 8 + X * X
MANY = np.c_[Y, Y[::-1], 1 - Y]
WEIGHTS = 1.0 + np.arange(24) % 3
DAYS = pd.date_range("2024-03-20", periods=24, tz="Europe/Oslo", unit="ns")
TABLE = pd.DataFrame({"größe": X, "b": np.arange(24) * 5 % 7 / 2})
WORDS = np.array(["rain", "sun", "snø", None] * 6, object)
GROUPS = np.array(["lone"] + ["north", "east"] * 11 + ["east"])
GAPPED = np.where(np.arange(72).reshape(24, 3) % 5, MANY, np.nan)


def strayed():
    reference = fp.histogram(pd.Series(X, name="x"), bins=3, strategy="quantile")
    return reference + fp.histogram([-9, 2, np.nan, 99], bins=reference, nan_policy="count")


# For each name, how to make the result, and the input that its answers are for.
RESULTS = {
    "fit": (lambda: fp.fit_polynomial(X, Y, 2), X),
    "fit_of_zoned_times": (lambda: fp.fit_polynomial(DAYS, Y, 2, sigma=0.5), DAYS),
    "fit_of_many": (
        lambda: fp.fit_polynomial(X, pd.DataFrame(MANY, columns=["c", "a", "b"]), 1, ridge=0.5),
        X,
    ),
    "fit_with_gaps": (
        lambda: fp.fit_polynomial(X, GAPPED.T, 2, axis=1, sample_weight=WEIGHTS, nan_policy="omit"),
        X,
    ),
    "multivariate_fit": (
        lambda: fp.fit_multivariate_polynomial(TABLE, Y, 2),
        TABLE[["b", "größe"]],
    ),
    "bayesian_fit": (
        lambda: fp.fit_bayesian_polynomial(X, Y, 2, prior_precision=0.5, noise_precision=4),
        X,
    ),
    "fit_by_group": (lambda: fp.fit_polynomial(X, Y, 1, groups=GROUPS), X),
    "bayesian_fit_by_evidence": (
        lambda: fp.fit_bayesian_polynomial(X, MANY, 2, sample_weight=WEIGHTS),
        X,
    ),
    "quantile_fit": (lambda: fp.fit_quantile_polynomial(X, Y, 2, 0.8), X),
    "selection": (lambda: fp.select_polynomial(X, Y, [1, 2, 3], ridges=[0, 1], folds="loo"), X),
    "accumulator": (lambda: fp.PolynomialAccumulator(2).add(X[:9], Y[:9]).add(X[9:], Y[9:]), X),
    "histogram": (strayed, X + 1),
    "histogram_of_zoned_times": (lambda: fp.histogram(DAYS, bins=3, sample_weight=WEIGHTS), DAYS),
    "contingency": (
        lambda: fp.contingency(pd.Series(WORDS, name="sky"), DAYS[[0, 1] * 12], nan_policy="count"),
        None,
    ),
    "sparse_contingency": (lambda: fp.contingency(*np.arange(90).reshape(3, 30)), None),
    "drift_reference": (
        lambda: fp.DriftReference(TABLE.assign(sky=WORDS, day=DAYS), bins=3),
        (TABLE + 1).assign(day=DAYS, sky=["hail", "sun"] * 12),
    ),
    "gaussian": (lambda: fp.Gaussian.fit(TABLE), TABLE[["b", "größe"]]),
    "scalar_gaussian": (lambda: fp.Gaussian(1, sd=3), X),
}


def saved(result):
    file = io.BytesIO()
    fp.save(result, file)
    return file.getvalue()


def loaded(content):
    return fp.load(io.BytesIO(content))


def answers(result, x):
    """Numbers, by name."""
    if isinstance(result, fp.PolynomialSelection):
        return answers(result.best, x) | {"scores": result[2:4], "choice": result[4:6]}
    if isinstance(result, fp.PolynomialAccumulator):
        return answers((result + result).fit(), x) | {"rows": result.n_observations}
    if isinstance(result, fp.Histogram):
        batch = fp.histogram(x, bins=result, nan_policy="count")
        return {"counts": (result + batch).counts, "drift": fp.js_divergence(result, batch)}
    if isinstance(result, fp.Contingency):
        cells = (result + result).to_sparse().tocoo()
        return {"cells": (*cells.coords, cells.data), "entropy": fp.joint_entropy(result)}
    if isinstance(result, fp.DriftReference):
        return {"report": np.asarray(result.compare(x))}
    if isinstance(result, fp.Gaussian):
        return {"logpdf": result.logpdf(x), "precision": result.precision, "sd": result.sd}
    found = {"curve": result(x), "coefficients": result.coefficients}
    if isinstance(result, fp.BayesianPolynomialFit):
        sd = result.predictive_sd(x, sample_weight=2)
        return found | {"sd": sd, "evidence": result.log_evidence, "noise": result.noise_precision}
    if isinstance(result, fp.QuantilePolynomialFit):
        return found | {"loss": result.loss, "rows": result.n_observations}
    if getattr(result, "groups", None) is not None:
        found["own band"] = result.confidence_interval(x, groups=GROUPS)
    return found | {
        "slope": result.derivative(x),
        "band": result.confidence_interval(x),
        "covariance": result.covariance,
        "errors": result.standard_errors,
        "statistics": (result.r_squared, result.log_likelihood, result.degrees_of_freedom),
    }


def assert_same_bits(copy, result, x):
    assert type(copy) is type(result)
    assert repr(copy) == repr(result)
    found = answers(copy, x)
    for name, wanted in answers(result, x).items():
        np.testing.assert_array_equal(found[name], wanted, name, strict=True)
