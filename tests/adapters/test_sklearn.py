import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import log_loss, mutual_info_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastprml as fp
from fastprml.sklearn import (
    GaussianClassifier,
    MutualInformationSelector,
    PolynomialRegressor,
    SoftmaxRegression,
)


def checks_that_do_not_apply(estimator):
    if getattr(estimator, "correction", None) != "chance":
        return {}
    reason = "a heavier row is not more evidence against chance, and a repeated row is"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore:The covariance is singular")
@parametrize_with_checks(
    [
        GaussianClassifier(),
        MutualInformationSelector(),
        MutualInformationSelector(correction=None),
        PolynomialRegressor(),
        SoftmaxRegression(),
    ],
    expected_failed_checks=checks_that_do_not_apply,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_softmax_regression_reaches_the_optimum_on_unscaled_features(load, fit_intercept, rng):
    X, y = load(return_X_y=True)
    weights = rng.random(len(y))

    def objective(model):
        model.set_params(C=0.5, fit_intercept=fit_intercept).fit(X, y, sample_weight=weights)
        loss = log_loss(y, model.predict_proba(X), sample_weight=weights, normalize=False)
        return loss + np.sum(model.coef_**2)

    optimum = objective(LogisticRegression(solver="newton-cholesky", tol=1e-12))
    assert objective(SoftmaxRegression()) == pytest.approx(optimum, rel=1e-4)


def test_softmax_regression_says_when_it_stops_early():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        SoftmaxRegression(max_iter=2).fit(*load_iris(return_X_y=True))


@pytest.mark.parametrize("options", [{}, {"reg_param": 0.3}, {"priors": [0.7, 0.2, 0.1]}], ids=str)
def test_gaussian_classifier_is_bayes_theorem_on_fitted_gaussians(options):
    # QDA itself is no reference: older versions divide each covariance by n − 1.
    (X, y), reg = load_iris(return_X_y=True), options.get("reg_param", 0)
    covariances = [(1 - reg) * np.cov(X[y == k].T, ddof=0) + reg * np.eye(4) for k in range(3)]
    densities = [
        stats.multivariate_normal.pdf(X, X[y == k].mean(0), covariances[k]) for k in range(3)
    ]
    joint = np.transpose(densities) * options.get("priors", 1)
    got = GaussianClassifier(**options).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(got, joint / joint.sum(1, keepdims=True), rtol=1e-9)


def test_score_samples_is_the_density_of_the_mixture():
    X, y = load_iris(return_X_y=True)
    parts = [
        stats.multivariate_normal(X[y == k].mean(0), np.cov(X[y == k].T, ddof=0)) for k in range(3)
    ]
    wanted = special.logsumexp([part.logpdf(9 * X) for part in parts], axis=0, b=1 / 3)
    np.testing.assert_allclose(GaussianClassifier().fit(X, y).score_samples(9 * X), wanted)


def test_a_singular_class_points_to_reg_param():
    with pytest.raises(ValueError, match=r"class b.*reg_param"):
        GaussianClassifier().fit([[0], [1], [5], [5]], list("aabb"))


@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize(("ridge", "peer"), [(None, LinearRegression()), (2, Ridge(2))])
def test_polynomial_regressor_is_the_pipeline(columns, ridge, peer, rng):
    X, y, weights = rng.normal(size=(80, columns)), rng.normal(size=80), rng.random(80)
    terms = PolynomialFeatures(3, include_bias=False).fit_transform(X)
    got = PolynomialRegressor(3, ridge=ridge).fit(X, y, weights)
    peer.fit(terms, y, weights)
    np.testing.assert_allclose(got.predict(X), peer.predict(terms), atol=1e-9)
    np.testing.assert_allclose(
        [got.intercept_, *got.coef_], [peer.intercept_, *peer.coef_], atol=1e-9
    )


def test_dependent_terms_are_fitted_by_default_and_refused_without_a_ridge(rng):
    X = np.c_[rng.integers(0, 2, 60), rng.normal(size=60)]  # a flag equals its own square
    y = rng.normal(size=60)
    wanted = make_pipeline(PolynomialFeatures(2), LinearRegression()).fit(X, y).predict(X)
    model = PolynomialRegressor().fit(X, y)
    assert model.ridge_ > 0
    np.testing.assert_allclose(model.predict(X), wanted, atol=1e-6)
    with pytest.raises(ValueError, match="ridge"):
        PolynomialRegressor(ridge=0).fit(X, y)


def test_selector_reads_a_mixed_frame(rng):
    y = rng.integers(0, 2, 500)
    frame = pd.DataFrame(
        {"noise": rng.random(500), "word": np.where(y, "on", "off"), "gap": y * 1.0}
    )
    frame.loc[:100, "gap"] = 1 - frame["gap"]
    frame.loc[7, "gap"] = np.nan
    selector = MutualInformationSelector(2, method="scores", nan_policy="omit", correction=None)
    assert list(selector.set_output(transform="pandas").fit_transform(frame, y)) == ["word", "gap"]
    assert selector.scores_[1] == pytest.approx(mutual_info_score(y, y))


@pytest.mark.parametrize("classifier", [SoftmaxRegression(), GaussianClassifier()], ids=str)
def test_classifiers_in_a_searched_pipeline(classifier):
    pipeline = make_pipeline(MutualInformationSelector(), classifier)
    search = GridSearchCV(pipeline, {"mutualinformationselector__k": [1, 6]}, error_score="raise")
    search.fit(*load_wine(return_X_y=True))
    assert search.best_params_ == {"mutualinformationselector__k": 6}
    assert search.best_score_ > 0.9


def test_a_search_finds_the_degree(rng):
    X = rng.uniform(-2, 2, (200, 1))
    search = GridSearchCV(PolynomialRegressor(), {"degree": [1, 2, 3]})
    assert search.fit(X, X[:, 0] ** 3 + rng.normal(size=200)).best_params_ == {"degree": 3}


@pytest.mark.process
def test_joblib_workers_do_not_oversubscribe(monkeypatch):
    for variable in ("FASTPRML_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(variable, raising=False)
    counts = joblib.Parallel(2)(joblib.delayed(fp.get_num_threads)() for _ in range(4))
    assert set(counts) == {max(1, joblib.cpu_count() // 2)}


def test_the_selector_omits_a_missing_target():
    X, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1], [1, 1]]), [0, 1, 0, 1, np.nan]
    selector = MutualInformationSelector(1, nan_policy="omit", correction=None).fit(X, y)
    assert selector.scores_ == pytest.approx([0, np.log(2)])


def test_overlapping_fits_give_blas_its_threads_back():
    from threadpoolctl import threadpool_info, threadpool_limits

    from fastprml._run.blas import SERIAL_BLAS

    def counts():
        return {lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        SERIAL_BLAS.__enter__()
        with SERIAL_BLAS:
            SERIAL_BLAS.__exit__()
            assert counts() == {1}
        assert counts() == {2}


def test_the_selector_keeps_mixed_types():
    y = np.arange(40) % 2
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(y, "D")
    for frame in (
        pd.DataFrame({"day": days, "x": y / 2}),
        pd.DataFrame({"code": pd.Categorical(np.where(y, "a", "b")), "flag": y > 0}),
    ):
        selector = MutualInformationSelector(2).fit(frame, y)
        assert selector.transform(frame).tolist() == frame.to_numpy().tolist()
        pd.testing.assert_frame_equal(
            selector.set_output(transform="pandas").transform(frame), frame
        )
    rows = [["ab"[k], k / 2] for k in y]
    assert MutualInformationSelector(2).fit_transform(rows, y).tolist() == rows


def test_the_selector_reads_gaps_and_categories_as_the_scores_do():
    X = np.arange(200.0)[:, None] % 100
    y = pd.Series(X[:, 0].astype(int), dtype="category")
    assert MutualInformationSelector().fit(X, y).scores_ == fp.mutual_information_scores(X, y)
    with pytest.raises(ValueError, match='nan_policy="count"'):
        MutualInformationSelector().fit(np.ma.masked_equal(X, 3), y)


def test_priors_are_matched_with_the_classes():
    model = GaussianClassifier(priors=pd.Series({"b": 0.9, "a": 0.1}))
    assert model.fit([[0], [1], [5], [6]], list("aabb")).priors_.tolist() == pytest.approx(
        [0.1, 0.9]
    )
