"""Several variables, through the kernel's solve and through LAPACK's."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import PolynomialFeatures

import fastprml as fp
from fastprml.polynomial._solvers import kernel, matrices, wide
from fastprml.polynomial._solvers import terms as term_tables
from tests.awkward import LAYOUTS
from tests.polynomial.reference import Exact, assert_accurate

SPREADS = {
    "normal": lambda x: x,
    "far from zero": lambda x: x * [5, 100, 1e-3] + [2000, 0, 0.01],
    "correlated": lambda x: x[:, :1] + 0.02 * x,
    "heavy tails": lambda x: np.exp(2 * x),
}


@pytest.fixture(params=["kernel", "lapack"])
def path(request, monkeypatch):
    if request.param == "lapack":
        for module in (kernel, term_tables, wide):
            monkeypatch.setattr(module, "KERNEL_TERMS", 0)


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ridge": 0.1},
        {"ridge": 1e-6, "penalize_intercept": True},
        {"intercept": False},
        {"sigma": 0.5},
    ],
    ids=str,
)
@pytest.mark.parametrize(("rows", "noise"), [(40, 1), (135, 1e-9)])
def test_against_the_exact_solution(path, rng, spread, options, rows, noise):
    base = rng.normal(size=(rows, 3))
    x = SPREADS[spread](base)
    y = 5 + x[:, 0] * x[:, 1] + noise * rng.normal(size=rows)
    fit = fp.fit_multivariate_polynomial(x, y, 2, **options)
    exact = Exact(x, y, 2, powers=fit.powers, **options)
    assert_accurate(fit, exact)
    np.testing.assert_allclose(fit._spread(x[:3]) * fit._noise(), exact.spread(x[:3]), rtol=1e-8)


@pytest.mark.parametrize(
    ("variables", "degree"), [(1, 4), (2, 0), (2, 6), (5, 3), (10, 3), (120, 1)]
)
def test_agrees_with_scikit_learn(isa, rng, variables, degree):
    x, y = rng.uniform(-1, 1, (3001, variables)), rng.normal(size=3001)
    fit, features = fp.fit_multivariate_polynomial(x, y, degree), PolynomialFeatures(degree).fit(x)
    table = features.transform(x)
    np.testing.assert_array_equal(fit.powers, features.powers_)
    assert len(fit.powers) == fp.polynomial_term_count(variables, degree)
    expected = np.linalg.solve(table.T @ table, table.T @ y)
    np.testing.assert_allclose(fit.coefficients, expected, atol=1e-10)
    np.testing.assert_allclose(fit(x), table @ expected, atol=1e-11)
    assert fit.rms(x, y) == pytest.approx(fit.rms_error, rel=1e-12)


def test_derivatives(rng):
    x = rng.normal(size=(60, 2)) + 3
    a, b = x.T
    fit = fp.fit_multivariate_polynomial(x, a**3 + 2 * a * b**2 - b, 3)
    np.testing.assert_allclose(
        fit.derivative(x), np.c_[3 * a**2 + 2 * b**2, 4 * a * b - 1], atol=1e-10
    )
    np.testing.assert_allclose(fit.derivative(x, 2), np.c_[6 * a, 4 * a], atol=1e-10)
    assert not fit.derivative(x, 4).any()


def test_layouts_gaps_and_series(path, rng):
    x, y = rng.normal(size=(200, 3)).astype("f4"), rng.normal(size=(200, 2))
    weights = rng.random(200)
    x[0], x[7, 2], y[9, 1] = [1e30, np.nan, 0], np.nan, np.nan
    with pytest.raises(ValueError, match=r"X\[0, 1\] is nan"):
        fp.fit_multivariate_polynomial(x, y, 2)
    for layout in LAYOUTS.values():
        fit = fp.fit_multivariate_polynomial(
            layout(x), layout(y), 2, sample_weight=weights, nan_policy="omit"
        )
        for k, absent in enumerate([[0, 7], [0, 7, 9]]):
            rows = np.delete(np.arange(200), absent)
            alone = fp.fit_multivariate_polynomial(
                x[rows], y[rows, k], 2, sample_weight=weights[rows]
            )
            np.testing.assert_allclose(fit.covariance[..., k], alone.covariance, atol=1e-13)
            np.testing.assert_allclose(fit.log_likelihood[k], alone.log_likelihood, rtol=1e-12)
            bands = np.array(fit.prediction_interval(x[1:5], sample_weight=2))[..., k]
            expected = alone.prediction_interval(x[1:5], sample_weight=2)
            np.testing.assert_allclose(bands, expected, rtol=1e-11)
    shared = fp.fit_multivariate_polynomial(x[10:], y[10:].T, 2, axis=1)
    alone = fp.fit_multivariate_polynomial(x[10:], y[10:, 1], 2)
    np.testing.assert_allclose(
        shared.confidence_interval(x[1:5])[0][1], alone.confidence_interval(x[1:5])[0]
    )


def test_data_frames_keep_their_names(rng):
    frame = pd.DataFrame(rng.random((20, 2)), columns=["heat", "time"])
    fit = pickle.loads(pickle.dumps(fp.fit_multivariate_polynomial(frame, rng.random(20), 2)))
    assert "heat time" in repr(fit)
    assert fit(frame[["time", "heat"]]).tolist() == fit(frame).tolist()
    with pytest.raises(ValueError, match="'heat', which X lacks"):
        fit(frame.rename(columns={"heat": "cold"}))


@pytest.mark.process
def test_memory_does_not_grow_with_the_table(path, rng):
    x, y = rng.random((200_000, 5)), rng.random(200_000)
    fp.fit_multivariate_polynomial(x[:999], y[:999], 3)
    tracemalloc.start()
    fp.fit_multivariate_polynomial(x, y, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000 * 56 * 8 / 10


def test_refusals(rng):
    x, y = rng.random((50, 3)), rng.random(50)
    for given, degree, message in [
        (np.ones((50, 100)), 3, "176851 terms"),
        (np.c_[x, x[:, 0] + x[:, 1]], 1, "collinear"),
        (np.c_[x, x[:, 0] > 0.5], 2, r"X\[:, 3\] has 2 distinct values"),
        (x, 6, "50 usable rows.*needs 84"),
        (x[:, 0], 1, r"X has shape \(50,\)"),
        (x[:9], 1, "X has 9 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            fp.fit_multivariate_polynomial(given, y, degree)
    twins = np.c_[x, x[:, 0]]
    fit = fp.fit_multivariate_polynomial(twins, y, 1, ridge=1e-6)
    assert_accurate(fit, Exact(twins, y, 1, ridge=1e-6, powers=fit.powers))


def with_row(x, row):
    return np.vstack([np.broadcast_to(row, x.shape[1]), x[1:]])


def survey(x):
    return np.c_[np.eye(3)[np.arange(len(x)) % 3], 2e4 + 6e4 * x[:, 0], 1990 + x[:, 1] * 30 // 1]


CANCELLING = {
    "far row": (lambda x: with_row(x, 1e3), 2, {}),
    "far row, cubic": (lambda x: with_row(x, 100), 3, {}),
    "far row, quartic": (lambda x: with_row(x, 30), 4, {}),
    "far row, float32": (lambda x: with_row(x, 1e3).astype("f4"), 3, {}),
    "far value": (lambda x: with_row(x, [1e4, 0.5]), 3, {}),
    "far row, weights": (lambda x: with_row(x, 1e3), 3, {"sample_weight": 2.0}),
    "sentinel": (lambda x: with_row(x, -9999), 4, {"sigma": 0.3}),
    "sentinel, ridge": (lambda x: with_row(x, -9999), 2, {"ridge": 1.0}),
    "correlated": (lambda x: x[:, :1] + [0, 0.01] * x, 3, {}),
    "nearly twins": (lambda x: x[:, :1] + [0, 1e-5] * x, 3, {}),
    "years": (lambda x: x * 30 + 1990, 3, {"intercept": False}),
    "years, ridge": (lambda x: x * 30 + 1990, 4, {"intercept": False, "ridge": 1e-9}),
    "one-hot": (survey, 2, {"ridge": 1e-6}),
    "one-hot, all penalised": (survey, 2, {"ridge": 1e-3, "penalize_intercept": True}),
}


@pytest.mark.parametrize("case", CANCELLING)
@pytest.mark.parametrize(("rows", "noise"), [(200, 1), (40, 1), (140, 1e-9)])
def test_terms_that_cancel(path, rng, case, rows, noise):
    make, degree, options = CANCELLING[case]
    if "sample_weight" in options:
        options = {"sample_weight": rng.random(rows) * (np.arange(rows) != 5)}
    x = make(rng.random((rows, 2)))
    y = x[:, -1] * (noise < 1) + noise * rng.normal(size=rows)
    fit = fp.fit_multivariate_polynomial(x, y, degree, **options)
    exact = Exact(x, y, degree, powers=fit.powers, **options)
    assert_accurate(fit, exact)
    np.testing.assert_allclose(fit._spread(x[:3]) * fit._noise(), exact.spread(x[:3]), rtol=1e-8)


def test_cancelling_series_and_their_derivatives(rng):
    x, y = with_row(rng.random((60, 2)), 1e3), rng.normal(size=(60, 3))
    y[0, 0] = y[7, 1] = y[0, 2] = np.nan
    fit = fp.fit_multivariate_polynomial(x, y, 3, nan_policy="omit")
    for k, rows in enumerate(~np.isnan(y.T)):
        exact = Exact(x[rows], y[rows, k], 3, powers=fit.powers)
        assert_accurate(fit, exact, (k,))
        spread = (fit._spread(x[1:4]) * fit._noise())[:, k]
        np.testing.assert_allclose(spread, exact.spread(x[1:4]), rtol=1e-8)
        a, b = x[1]
        for order in (1, 2):
            slope = exact.mp.diff(
                lambda t, e=exact, b=b: e.mp.fdot(e.design([[t, b]])[0], e.w), a, order
            )
            assert fit.derivative(x[1], order)[k, 0] == pytest.approx(float(slope), rel=1e-10)


@pytest.mark.parametrize("ridge", [1e-6, 1e-10, 1e-15])
def test_fewer_rows_than_terms_under_a_small_ridge(path, rng, ridge):
    x, y = rng.normal(size=(6, 3)), rng.normal(size=6)
    fit = fp.fit_multivariate_polynomial(x, y, 2, ridge=ridge)
    assert_accurate(fit, Exact(x, y, 2, ridge=ridge, powers=fit.powers))


@pytest.mark.parametrize("rows", [30, 500])
def test_collinear_to_rounding_is_refused(path, rng, rows):
    x, y = rng.random((rows, 2)), rng.random(rows)
    a, b = x.T
    for given, degree in [
        (np.c_[x, a], 2),
        (np.c_[x, 0.3 * a + b], 1),
        (np.c_[x, 0.3 * a + b + 1990], 1),
        (np.c_[x, a * b], 2),
        (np.c_[np.cos(6 * a), np.sin(6 * a)], 2),
        (survey(x), 1),
        (with_row(x, 1e9), 4),
    ]:
        with pytest.raises(ValueError, match=r"collinear.*far row"):
            fp.fit_multivariate_polynomial(given, y, degree)


@pytest.mark.parametrize("rows", [30, 300])
def test_an_undetermined_series_gets_nan(path, rng, rows):
    x, y = rng.random((rows, 3)), rng.normal(size=(rows, 4))
    x[:, 2], x[:10, 1] = np.arange(rows) % 2, x[:10, 0]
    y[::2, 0] = y[10:, 2] = y[3, 3] = np.nan
    fit = fp.fit_multivariate_polynomial(x, y, 1, nan_policy="omit")
    for values in (fit.coefficients, fit.standard_errors, fit(x), *fit.confidence_interval(x)):
        assert np.isnan(values[:, ::2]).all()
        assert np.isfinite(values[:, 1::2]).all()
    assert fit.n_observations.tolist() == [rows // 2, rows, 10, rows - 1]
    assert_accurate(fit, Exact(x, y[:, 1], 1, powers=fit.powers), (1,))


def test_a_series_has_its_labels_matched(rng):
    frame = pd.DataFrame(rng.random((20, 2)), columns=["a", "b"])
    fit = fp.fit_multivariate_polynomial(frame, rng.random(20), 2)
    assert fit(pd.Series({"a": 0.0, "b": 1.0})) == fit(pd.Series([0.0, 1.0])) == fit([0.0, 1.0])
    for method in (fit, fit.derivative, fit.confidence_interval):
        np.testing.assert_array_equal(method(pd.Series({"b": 1.0, "a": 0.0})), method([0.0, 1.0]))
    numbered = fp.fit_multivariate_polynomial(pd.DataFrame(frame.to_numpy()), rng.random(20), 1)
    assert numbered(pd.Series([0.0, 1.0])[::-1]) == numbered([0.0, 1.0])


def test_a_large_factor_is_made_in_pieces(monkeypatch, rng):
    monkeypatch.setattr(matrices, "_PIECE", 2**27)
    rows = rng.normal(size=(30, 1501))
    gram = rows.T @ rows + 100 * np.eye(1501)
    factor = matrices.inverse_factor(gram)
    assert not np.tril(factor, -1).any()
    np.testing.assert_allclose(factor.T @ gram @ factor, np.eye(1501), atol=1e-12)
