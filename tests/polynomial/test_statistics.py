"""What a fit reports, beside statsmodels, SciPy and NumPy."""

import pickle

import mpmath
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import fastprml as fp
from tests.polynomial.reference import Exact


def student_quantile(level, freedom):
    """Two-sided. SciPy 1.15's, which statsmodels would use, has only some eleven digits."""
    with mpmath.workdps(30):
        half = mpmath.mpf(freedom) / 2

        def excess(t):
            return mpmath.betainc(0.5, half, 0, t**2 / (freedom + t**2), regularized=True) - level

        return float(mpmath.findroot(excess, 2))


def close(found, expected, rtol=1e-10):
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-13)


@pytest.fixture
def points(rng):
    x = rng.uniform(-1, 2, 150)
    return x, np.sin(2 * x) + 0.2 * rng.normal(size=150)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
def test_agrees_with_statsmodels(isa, rng, points, weighted, intercept):
    (x, y), free, new = points, slice(not intercept, None), np.linspace(-2, 3, 70)
    weights = rng.uniform(1, 9, len(x)) if weighted else np.ones(len(x))
    fit = fp.fit_polynomial(
        x, y, 3, sample_weight=weights if weighted else None, intercept=intercept
    )
    peer = sm.WLS(y, np.vander(x, 4, True)[:, free], weights).fit()
    close(fit.coefficients[free], peer.params)
    close(fit.covariance[free, free], peer.cov_params())
    close(
        [fit.residual_sum_of_squares, fit.r_squared, fit.log_likelihood, fit.degrees_of_freedom],
        [peer.ssr, peer.rsquared, peer.llf, peer.df_resid],
    )
    close([fit.noise_precision, fit.rms_error**-2], len(x) / peer.ssr)
    for weight in (1 if weighted else None, 4):
        bands = peer.get_prediction(np.vander(new, 4, True)[:, free], weights=weight or 1)
        for found, level, errors in (
            (fit.confidence_interval(new, 0.9), 0.9, bands.se_mean),
            (fit.prediction_interval(new, sample_weight=weight), 0.95, bands.se_obs),
        ):
            reach = student_quantile(level, peer.df_resid) * errors
            close(found, [bands.predicted_mean - reach, bands.predicted_mean + reach])


def test_known_sigma_uses_the_normal(rng, points):
    (x, y), sigma, new = points, rng.uniform(0.1, 0.3, 150), np.array([-1.0, 0.5, 4.0])
    fit, exact = fp.fit_polynomial(x, y, 3, sigma=sigma), Exact(x, y, 3, sigma=sigma)
    z = stats.norm.ppf(0.975)
    close(fit.covariance, exact.covariance)
    close(fit.confidence_interval(new)[1], exact(new) + z * exact.spread(new))
    close(fit.log_likelihood, stats.norm.logpdf(y, exact(x), sigma).sum())
    for given, used in ((0.2, 0.2), ([1, 2, 3], [1, 2, 3])):
        close(
            fit.prediction_interval(new, sigma=given)[0],
            exact(new) - z * np.hypot(exact.spread(new), used),
        )


def test_ridge_bands_use_the_effective_degrees_of_freedom(points):
    fit, exact = fp.fit_polynomial(*points, 6, ridge=3), Exact(*points, 6, ridge=3)
    t = stats.t.ppf(0.975, exact.degrees_of_freedom)
    close(fit.confidence_interval([0.3])[1], exact([0.3]) + t * exact.spread([0.3]))


def test_no_degree_of_freedom_left():
    fit = fp.fit_polynomial([0, 1, 3], [0.1, 0.7, 0.2], 2)
    assert fit.rms_error == 0
    for values in (
        fit.residual_sd,
        fit.covariance,
        fit.standard_errors,
        fit.prediction_interval(1),
    ):
        assert np.isnan(values).all()
    assert np.isfinite(
        fp.fit_polynomial([0, 1, 3], [1, 7, 2], 2, sigma=1).confidence_interval(1)
    ).all()


@pytest.mark.parametrize("degree", [0, 1, 5])
def test_curve_derivatives_and_numpy_form(isa, points, degree):
    x, y = points
    fit, peer = fp.fit_polynomial(x, y, degree), np.polynomial.Polynomial.fit(x, y, degree)
    close(fit.to_numpy().domain, peer.domain)
    close(fit.to_numpy().coef, peer.coef)
    grid = np.append(np.linspace(-2, 2, 69), np.nan).reshape(7, 10)
    for order in (0, 1, 2, 5, 6, 500):
        close(fit.derivative(grid, order), peer.deriv(order)(grid))
    assert fit([]).shape == (0,)
    assert all(
        type(value) is float for value in (fit(1), fit.derivative(1), *fit.prediction_interval(1))
    )


def test_long_predictions_and_rms(rng, points):
    fit, x, y = fp.fit_polynomial(*points, 3), rng.random(700_001), rng.random(700_001)
    expected = np.polyval(fit.coefficients[::-1], x)
    close(fit(x), expected)
    close(fit.rms(x, y), np.sqrt(np.mean((expected - y) ** 2)))
    y[5] = np.nan
    close(fit.rms(x, y, nan_policy="omit"), np.sqrt(np.nanmean((expected - y) ** 2)))
    with pytest.raises(ValueError, match=r"y\[5\] is nan"):
        fit.rms(x, y)
    with pytest.raises(ValueError, match="x has shape"):
        fit.rms(x[:5], y[:4])


def test_fit_is_frozen_and_pickles(points):
    fit = fp.fit_polynomial(*points, 2)
    assert repr(pickle.loads(pickle.dumps(fit))) == repr(fit)
    with pytest.raises(AttributeError):
        fit.coefficients = 0
    with pytest.raises(ValueError, match="read-only"):
        fit.coefficients[0] = 0
    with pytest.raises(ValueError, match="level is 95"):
        fit.confidence_interval(0, 95)


@pytest.mark.parametrize(("rows", "degree"), [(3, 6), (150, 4)])
def test_bayesian_fit_is_a_gaussian_process(points, rows, degree):
    x, y = (values[:rows] for values in points)
    fit = fp.fit_bayesian_polynomial(x, y, degree, prior_precision=0.5, noise_precision=20)
    exact = Exact(x, y, degree, sigma=20**-0.5, ridge=0.5, penalize_intercept=True)
    powers = np.vander(x, degree + 1)
    marginal = stats.multivariate_normal(cov=powers @ powers.T / 0.5 + np.eye(rows) / 20)
    close(fit.log_evidence, marginal.logpdf(y))
    close(fit.covariance, exact.covariance)
    close(fit.predictive_sd(x[:3]), np.hypot(exact.spread(x[:3]), 20**-0.5))
    both = fp.fit_bayesian_polynomial(
        x, np.c_[y, -y], degree, prior_precision=0.5, noise_precision=20
    )
    close(pickle.loads(pickle.dumps(both)).log_evidence, [fit.log_evidence] * 2)
    with pytest.raises(ValueError, match="prior_precision is 0"):
        fp.fit_bayesian_polynomial(x, y, degree, prior_precision=0, noise_precision=1)


@pytest.mark.parametrize("weight", [1000, 0.125])
def test_a_new_observation_has_the_common_weight(isa, points, weight):
    (x, y), new = points, np.array([0.0, 1.5])
    weights = np.where(np.arange(len(x)) < 5, 0, weight)
    expected = fp.fit_polynomial(x[5:], y[5:], 2).prediction_interval(new)
    close(fp.fit_polynomial(x, y, 2, sample_weight=weights).prediction_interval(new), expected)
    halves = (fp.PolynomialAccumulator(2).add(x[k::2], y[k::2], weights[k::2]) for k in (0, 1))
    close(sum(halves).fit().prediction_interval(new), expected)
    surface = fp.fit_multivariate_polynomial(x[:, None], y, 2, sample_weight=weights)
    close(surface.prediction_interval(new[:, None]), expected)
    many = fp.fit_polynomial(x, np.c_[y, y], 2, sample_weight=np.c_[weights, 3 * weights])
    close(np.array(many.prediction_interval(new))[..., 1], expected)


def test_unequal_noise_needs_that_of_the_new_observation():
    x = np.array([1, 2, 5, 10, 50, 100])
    fit = fp.fit_polynomial(x, 1500 * x, 1, sigma=20 + 30 * x)
    with pytest.raises(ValueError, match=r"differ in sigma.*Pass its sigma"):
        fit.prediction_interval(100)
    assert fit.prediction_interval(100, sigma=3020)[1] - 150_000 == pytest.approx(6797, abs=1)
    mixed = fp.PolynomialAccumulator(1).add(x, x).add(x, -x, np.full(6, 1.001))
    with pytest.raises(ValueError, match="differ in sample_weight"):
        mixed.fit().prediction_interval(1)
