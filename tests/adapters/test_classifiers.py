"""Sparse rows, weights and warm starts, against scikit-learn's own solvers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_iris, load_wine
from sklearn.linear_model import LogisticRegression

from fastprml.sklearn import GaussianClassifier, SoftmaxRegression


def assert_is_the_optimum(X, y, sample_weight=None, **options):
    got = SoftmaxRegression(tol=1e-9, **options).fit(X, y, sample_weight)
    wanted = LogisticRegression(solver="newton-cg", tol=1e-10, **options)
    wanted.fit(X.astype(float), y, sample_weight)
    np.testing.assert_allclose(got.predict_proba(X), wanted.predict_proba(X), atol=1e-5)
    np.testing.assert_allclose(got.coef_, wanted.coef_, atol=1e-4)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, lambda X: X.toarray()])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("n_classes", "dtype"), [(2, "f8"), (4, "f4"), (3, "i8")])
def test_many_rare_features(rng, kind, fit_intercept, n_classes, dtype):
    X = rng.poisson(0.02, (150, 1100)).astype(dtype)
    X[:, 0], X[:, 1] = 0, 3
    y, weights = rng.integers(n_classes, size=150), rng.poisson(2, 150)
    assert_is_the_optimum(kind(sparse.coo_array(X)), y, weights, fit_intercept=fit_intercept)


def test_entries_of_a_sparse_row_that_repeat_add_up_and_stay(rng):
    X = sparse.csr_array((rng.random(80), rng.integers(3, size=80), np.arange(0, 81, 4)))
    y, before = np.arange(20) % 2, X.data.copy()
    models = [SoftmaxRegression(tol=1e-9).fit(rows, y) for rows in (X, X.toarray())]
    np.testing.assert_allclose(models[0].coef_, models[1].coef_, atol=1e-6)
    np.testing.assert_array_equal(X.data, before)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 5, 2: 0.5}], ids=str)
def test_class_weights(class_weight):
    X, y = load_iris(return_X_y=True)
    assert_is_the_optimum(X[40:], y[40:], class_weight=class_weight)


def test_class_weights_are_matched_by_label_and_checked():
    X, y = [[0], [1], [2], [3]], list("abab")
    by_series, by_dict = (
        SoftmaxRegression(class_weight=kind({"b": 9, "a": 1})).fit(X, y)
        for kind in (pd.Series, dict)
    )
    np.testing.assert_array_equal(by_series.coef_, by_dict.coef_)
    for bad in ("even", {"a": -1}, {"a": 0, "b": 0}, {"c": 1}, [1, 2, 3]):
        with pytest.raises(ValueError, match="class_weight"):
            SoftmaxRegression(class_weight=bad).fit(X, y)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_warm_start_goes_on_from_the_last_fit(kind, n_classes):
    X, y = load_wine(return_X_y=True)
    model = SoftmaxRegression(warm_start=True).fit(kind(X), y % n_classes)
    coef = model.coef_
    assert model.fit(kind(X), y % n_classes).n_iter_ == 0
    np.testing.assert_allclose(model.coef_, coef, atol=1e-12)
    cold = SoftmaxRegression().fit(X[:, :5], y)
    np.testing.assert_array_equal(model.fit(X[:, :5], y).coef_, cold.coef_)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_table_that_is_solved_in_float32_reaches_the_optimum(rng, kind, dtype):
    X = rng.poisson(rng.lognormal(size=40), (10_000, 40)).astype(dtype)
    y = (X[:, :3] - X[:, :3].mean(0) + rng.gumbel(size=(len(X), 3))).argmax(1)
    got = SoftmaxRegression().fit(kind(X), y)
    wanted = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X.astype(float), y)
    np.testing.assert_allclose(got.predict_proba(X), wanted.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_threads_change_no_bit_of_a_fit(rng, threads, kind):
    X, y = kind(rng.poisson(0.5, (20_000, 40)) * 1.0), rng.integers(5, size=20_000)
    fits = []
    for count in (1, 3):
        threads(count)
        fits.append(SoftmaxRegression().fit(X, y).coef_)
    np.testing.assert_array_equal(*fits)


def test_a_pickle_without_the_newer_parameters_can_be_refitted():
    model = SoftmaxRegression()
    del model.class_weight, model.warm_start
    assert pickle.loads(pickle.dumps(model)).fit([[0], [1]], [0, 1]).predict([[2]]) == 1


@pytest.mark.parametrize("reg_param", [0, 0.2])
def test_a_gaussians_weight_counts_as_repeated_rows(rng, reg_param):
    X, y = load_iris(return_X_y=True)
    counts = rng.poisson(1, len(y))
    got = GaussianClassifier(reg_param=reg_param).fit(X, y, sample_weight=counts)
    wanted = GaussianClassifier(reg_param=reg_param).fit(X.repeat(counts, 0), y.repeat(counts))
    np.testing.assert_allclose(got.score_samples(X), wanted.score_samples(X), rtol=1e-10)


def test_a_singular_class_is_fitted_with_a_warning():
    X, y = load_iris(return_X_y=True)
    with pytest.warns(UserWarning, match="singular in class .* reg_param"):
        model = GaussianClassifier().fit(np.c_[X, np.ones(len(X))], y)
    wanted = GaussianClassifier().fit(X, y).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(np.c_[X, np.ones(len(X))]), wanted, atol=1e-3)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("far", [999_999_999, 1e15])
@pytest.mark.parametrize("share", [1, 0.2], ids=["filled", "mostly zero"])
@pytest.mark.parametrize("held", [np.asarray, sparse.csr_array])
def test_one_far_value_does_not_hide_its_feature(rng, classes, far, share, held):
    X = rng.normal(size=(3000, 3)) * (rng.random((3000, 3)) < share)
    y = (2 * X[:, :1] * np.arange(classes) + rng.gumbel(size=(3000, classes))).argmax(axis=1)
    y[row := X[:, 0].argmax()] = classes - 1
    X[row, 0] = 10  # from where a row that is classed rightly has no say
    clean = LogisticRegression(tol=1e-9, max_iter=1000).fit(X, y)
    X[row, 0] = far
    np.testing.assert_allclose(SoftmaxRegression().fit(held(X), y).coef_, clean.coef_, atol=0.01)


@pytest.mark.parametrize("flags", [0, 1100])
@pytest.mark.parametrize("held", [np.asarray, sparse.csr_array])
def test_the_difference_of_two_timestamps_is_found(rng, held, flags):
    start, duration = 1.7e9 + rng.uniform(0, 3e7, 2000), rng.exponential(60, 2000)
    y = duration + rng.normal(0, 20, 2000) > 60
    others = rng.random((2000, flags)) < 0.002
    times = held(np.c_[start, start + duration, others])
    plain = np.c_[(start - 1.7e9) / 1e4, 100 * duration, others]  # so the penalty is nothing
    wanted = LogisticRegression(solver="newton-cholesky", tol=1e-9).fit(plain, y)
    np.testing.assert_allclose(
        SoftmaxRegression().fit(times, y).predict_proba(times),
        wanted.predict_proba(plain),
        atol=0.01,
    )


@pytest.mark.filterwarnings("error")
def test_skewed_sparse_amounts_converge(rng):
    X = rng.lognormal(4, 2, (2000, 300)) * (rng.random((2000, 300)) < 0.02)
    y = rng.integers(2, size=2000)
    got = SoftmaxRegression(max_iter=150).fit(sparse.csr_array(X), y)
    wanted = LogisticRegression(solver="newton-cholesky", tol=1e-9).fit(X, y)
    np.testing.assert_allclose(got.predict_proba(X), wanted.predict_proba(X), atol=0.005)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_short_warm_fits_add_up_beside_a_far_value(rng):
    X = rng.normal(size=(1000, 3))
    y = X.sum(axis=1) + rng.logistic(size=1000) > 0
    X[y.argmax(), 0] = 1e6
    model = SoftmaxRegression(warm_start=True, max_iter=5)
    for _ in range(30):
        model.fit(X, y)
    assert model.n_iter_ == 0
    np.testing.assert_allclose(model.coef_, SoftmaxRegression().fit(X, y).coef_, atol=0.002)


def test_a_warm_start_in_other_units_ends_where_a_cold_one_does(rng):
    X = rng.normal(size=(500, 3))
    y = (X + rng.gumbel(size=X.shape)).argmax(axis=1)
    warm = SoftmaxRegression(warm_start=True).fit(X, y).fit(1e4 * X, y)
    np.testing.assert_allclose(warm.coef_, SoftmaxRegression().fit(1e4 * X, y).coef_, atol=1e-7)
