"""Tests of coefficients, reading a curve backwards, and the evidence."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import fastprml as fp


@pytest.mark.parametrize("intercept", [True, False])
def test_diagnostics_match_statsmodels(isa, rng, intercept):
    sm = pytest.importorskip("statsmodels.api")
    x, y, weights = rng.random((3, 40))
    fit = fp.fit_polynomial(x, y, 2, sample_weight=weights, intercept=intercept)
    free = slice(not intercept, None)
    peer = sm.WLS(y, np.vander(x, 3, increasing=True)[:, free], weights).fit()
    np.testing.assert_allclose(fit.p_values[free], peer.pvalues, rtol=1e-9)
    np.testing.assert_allclose(
        np.transpose(fit.coefficient_intervals(0.9))[free], peer.conf_int(0.1)
    )
    np.testing.assert_allclose([fit.aic, fit.bic], [peer.aic, peer.bic])
    np.testing.assert_allclose(fit.residuals(x, y), peer.resid, atol=1e-12)
    assert "weighted rms_error" in repr(fit)
    assert "weighted" not in repr(fp.fit_polynomial(x, y, 2))


def test_a_frame_has_a_row_for_each_series(rng):
    y = pd.DataFrame(rng.normal(size=(9, 2)), columns=["u", "v"])
    fit = fp.fit_polynomial(np.arange(9), y, 1)
    assert fit.to_frame().loc["v", "se(x)"] == fit.standard_errors[1, 1]
    cube = fp.fit_polynomial(np.arange(9), rng.normal(size=(2, 9, 3)), 1, axis=1)
    assert cube.to_frame().loc[(1, 2), "x"] == cube.coefficients[1, 1, 2]
    X = rng.normal(size=(9, 2))
    surface = fp.fit_multivariate_polynomial(X, y["u"], 1)
    assert surface.to_frame().shape == (1, 12)
    np.testing.assert_allclose(surface.residuals(X, y["u"]), y["u"] - surface(X))


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
@pytest.mark.parametrize("noise", [0.1, 1e-9])
def test_the_bounds_are_where_the_band_meets_the_reading(rng, degree, noise):
    x = np.linspace(2000, 2010, 30)
    y = 50 - (x - 1990) ** min(degree, 2) / 10 ** (degree > 1) + noise * rng.normal(size=30)
    fit = fp.fit_polynomial(x, y, degree, sample_weight=rng.uniform(1, 2, 30))
    readings = fit(np.array([2000, 2003.3, 2009]))
    found, lower, upper = fit.inverse(readings, 0.9, sample_weight=2)
    np.testing.assert_allclose(found, [2000, 2003.3, 2009], rtol=1e-14)
    assert ((lower < found) & (found < upper)).all()
    np.testing.assert_allclose(
        fit.prediction_interval(lower, 0.9, sample_weight=2)[0], readings, atol=1e-11, rtol=0
    )
    np.testing.assert_allclose(
        fit.prediction_interval(upper, 0.9, sample_weight=2)[1], readings, atol=1e-11, rtol=0
    )


def test_no_root_several_roots_and_no_bound():
    x = np.arange(5.0)
    assert np.isnan(fp.fit_polynomial(x, [0, 1, 2.1, 3, 4], 1).inverse([9, np.nan])).all()
    with pytest.raises(ValueError, match=r"y\[1\] is 1.0, which the curve takes at more than one"):
        fp.fit_polynomial(x, (x - 1.5) ** 2, 2).inverse([5, 1])
    assert fp.fit_polynomial(x, [0, 3, -2, 1, 2], 1).inverse(0.8)[1:] == (-np.inf, np.inf)
    assert fp.fit_polynomial(x, 2 * x, 3).inverse(3) == pytest.approx((1.5, 1.5, 1.5))
    assert fp.fit_polynomial(x, x**2, 2).inverse(0)[0] == pytest.approx(0, abs=1e-7)
    with pytest.raises(ValueError, match="Pass its sigma"):
        fp.fit_polynomial(x, x, 1, sigma=1 + x).inverse(2)


def test_the_ends_of_a_range_far_from_zero_are_read_back(rng):
    for _ in range(50):
        x = np.sort(2000 + rng.uniform(-0.01, 0.01, 12))
        fit = fp.fit_polynomial(x, x - 2000 + rng.normal(0, 1e-5, 12), 2)
        np.testing.assert_array_equal(fit.inverse(fit(x[[0, -1]]))[0], x[[0, -1]])


@pytest.mark.parametrize("degree", [1, 2, 3, 6, 14])
def test_readings_off_noisy_curves_agree_with_a_scan_of_the_band(isa, rng, degree):
    x, grid = np.linspace(-1, 1, 40), np.arange(-30_000, 30_001) / 10_000
    fitted, read = abs(grid) <= 1, 0
    for noise in (0.01, 0.1, 0.3, 1):
        fit = fp.fit_polynomial(x, np.tanh(2 * x) + rng.normal(0, noise, 40), degree)
        curve, (floor, ceiling) = fit(grid[fitted]), fit.prediction_interval(grid)
        readings = rng.uniform(-1, 1, 21)
        roots = np.diff(curve > readings[:, None]).sum(axis=1)
        for reading in readings[roots > 1]:
            with pytest.raises(ValueError, match="more than one x"):
                fit.inverse(reading)
        assert np.isnan(fit.inverse(readings[roots == 0])).all()
        readings = readings[roots == 1]
        for reading, found, *bounds in zip(readings, *fit.inverse(readings), strict=True):
            holds = (floor <= reading) & (reading <= ceiling)
            first, last = grid[holds & fitted][[0, -1]]
            lower = grid[~holds & (grid < first)].max(initial=-3)
            upper = grid[~holds & (grid > last)].min(initial=3)
            assert fit(found) == pytest.approx(reading, abs=1e-13)
            np.testing.assert_allclose(np.clip(bounds, -3, 3), [lower, upper], atol=1e-4)
            read += 1
    assert read > 20


def test_many_curves_and_times_are_read_backwards(rng):
    x = np.arange(20.0)
    y = x[:, None] * [1, 2] + rng.normal(0, 0.1, (20, 2))
    alone = np.transpose([fp.fit_polynomial(x, column, 2).inverse(9) for column in y.T])
    many = fp.fit_polynomial(x, y, 2)
    np.testing.assert_allclose(many.inverse(9), alone)
    np.testing.assert_allclose(np.array(many.inverse([5, 9, 7]))[:, 1], alone)
    grouped = fp.fit_polynomial(x.repeat(2), y.ravel(), 2, groups=["a", "b"] * 20)
    np.testing.assert_allclose(grouped.inverse([9, 9], groups=["a", "b"]), alone)
    days = np.datetime64("2024-01-01") + np.arange(20)
    assert fp.fit_polynomial(days, x, 1).inverse(1.5)[0] == np.datetime64("2024-01-02T12")


@pytest.mark.parametrize("given", [{}, {"prior_precision": 0.3}, {"noise_precision": 7.0}])
@pytest.mark.parametrize(("degree", "reach"), [(1, 1), (6, 1), (3, 20)])
def test_the_evidence_is_the_highest(rng, given, degree, reach):
    x, weights = reach * rng.random(25), rng.uniform(0.5, 2, 25)
    y, terms = np.sin(6 * x / reach) + 2 + rng.normal(0, 0.2, 25), np.vander(x, degree + 1)
    fit = fp.fit_bayesian_polynomial(x, y, degree, sample_weight=weights, **given)

    def evidence(logs):
        alpha, beta = (
            given.get("prior_precision", np.exp(logs[0])),
            given.get("noise_precision", np.exp(logs[1])),
        )
        roots = np.sqrt(beta * weights)
        axes, sizes, _ = np.linalg.svd(terms * roots[:, None])
        spreads = np.sqrt(1 + np.pad(sizes, (0, 24 - degree)) ** 2 / alpha)
        return stats.norm.logpdf(axes.T @ (roots * y), scale=spreads).sum() + np.log(roots).sum()

    assert fit.log_evidence == pytest.approx(
        evidence(np.log([fit.prior_precision, fit.noise_precision]))
    )
    for start in ([0, 0], [8, 0], [15, 2]):
        best = optimize.minimize(
            lambda logs: -evidence(logs), start, method="Nelder-Mead", bounds=[(-5, 25), (-9, 9)]
        )
        assert fit.log_evidence >= -best.fun - 1e-6
    lower, upper = fit.prediction_interval(0.5, sample_weight=4)
    variance = (
        1 / (4 * fit.noise_precision) + (at := 0.5 ** np.arange(degree + 1)) @ fit.covariance @ at
    )
    assert upper - lower == pytest.approx(2 * stats.norm.ppf(0.975) * variance**0.5)
    with pytest.raises(ValueError, match="Pass its sample_weight"):
        fit.prediction_interval(0.5)


def test_each_series_has_its_own_precisions(rng):
    x = np.linspace(0, 1, 30)
    y = np.column_stack([x + rng.normal(0, 0.1, 30), np.full(30, 5), np.zeros(30), x * np.nan])
    fit = fp.fit_bayesian_polynomial(x, y, 2, nan_policy="omit")
    alone = fp.fit_bayesian_polynomial(x, y[:, 0], 2)
    assert fit.noise_precision[0] == pytest.approx(alone.noise_precision)
    assert fit.log_evidence[0] == pytest.approx(alone.log_evidence)
    np.testing.assert_allclose(fit.predictive_sd(x)[:, 0], alone.predictive_sd(x))
    np.testing.assert_allclose(fit(0.5)[1:], [5, 0, np.nan])


def test_plots_name_their_curves_and_shorten_dates(rng, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    plt, plot = pytest.importorskip("matplotlib.pyplot"), pytest.importorskip("fastprml.plot")
    days, y = np.datetime64("2024-01-01") + np.arange(200), rng.normal(size=200)
    ax = plot.fit(fp.fit_polynomial(days, y, 1), days, y, label="north")
    plot.fit(fp.fit_quantile_polynomial(days, y, 1, 0.9), days, ax=ax)
    names = ["north", "north: 95% prediction band", "quantile 0.9, degree 1"]
    assert ax.get_legend_handles_labels()[1] == names
    ax.figure.canvas.draw()
    assert "Feb" in [tick.get_text() for tick in ax.get_xticklabels()]
    ax = plot.selection(fp.select_polynomial(days, y, range(2)), label="north")
    assert ax.get_legend_handles_labels()[1][0] == "north: training"
    plt.close("all")
