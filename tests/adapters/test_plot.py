import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastprml as fp

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("agg")
plt = pytest.importorskip("matplotlib.pyplot")
plot = pytest.importorskip("fastprml.plot")

AWKWARD = r"cost $\frac{ in $"  # a syntax error if it were read as a formula


@pytest.fixture(autouse=True)
def rendered():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def band_range(ax):
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    return heights.min(), heights.max()


def test_fit_draws_the_points_the_curve_and_the_band(rng):
    x, y = rng.random(30), rng.normal(size=30)
    _, ax = plt.subplots()
    assert plot.fit(fp.fit_polynomial(x, y, 0), x, y, band="confidence", level=0.9, ax=ax) is ax
    curve, points = ax.lines
    np.testing.assert_allclose(
        curve.get_xydata()[[0, -1]], [[x.min(), y.mean()], [x.max(), y.mean()]]
    )
    np.testing.assert_array_equal(points.get_xydata(), np.c_[x, y])
    np.testing.assert_allclose(band_range(ax), stats.t.interval(0.9, 29, y.mean(), stats.sem(y)))


def test_a_bayesian_fit_gets_its_predictive_band():
    fit = fp.fit_bayesian_polynomial([0, 1], [3, 3], 0, prior_precision=1, noise_precision=1)
    wanted = stats.norm.interval(0.95, 2, np.sqrt(1 + 1 / 3))
    np.testing.assert_allclose(band_range(plot.fit(fit, [0, 1])), wanted)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_dates_gaps_and_names(zone):
    x = pd.Series(pd.date_range("2020-01-01", periods=5, tz=zone), name="day")
    y = pd.Series([0, 1, None, 3, 4], dtype="Int64", name=AWKWARD)
    ax = plot.fit(fp.fit_polynomial(x, y, 1, nan_policy="omit"), x, y)
    np.testing.assert_allclose(ax.lines[0].get_ydata()[[0, -1]], [0, 4], atol=1e-9)
    assert (ax.get_xlabel(), ax.get_ylabel().replace(r"\$", "$")) == ("day", AWKWARD)


@pytest.mark.parametrize("held", [np.asarray, np.ndarray.tolist, pd.Series])
def test_timedeltas_are_drawn_in_days(held):
    x, y = held(np.arange(0, 96, 24).astype("m8[h]")), [0, 1, 2, 4]
    curve, points = plot.fit(fp.fit_polynomial(x, y, 1), x, y).lines
    assert curve.get_xdata()[-1] == points.get_xdata()[-1] == 3


def test_selection_runs_against_degrees_or_ridges(rng):
    x, y = rng.random(40), rng.normal(size=40)
    chosen = fp.select_polynomial(x, y, [3, 0, 1])
    validation = plot.selection(chosen).lines[1].get_xydata()
    np.testing.assert_array_equal(validation, np.c_[[0, 1, 3], chosen.validation_rms[[1, 2, 0], 0]])
    ax = plot.selection(fp.select_polynomial(x, y, [5], ridges=[0, 1e-3, 1]))
    assert (ax.get_xlabel(), ax.lines[0].get_xdata().tolist()) == ("ridge", [0, 1e-3, 1])


def test_reliability_draws_only_bins_with_rows():
    ax = plot.reliability([[0.9, 0.1], [0.9, 0.1], [0.4, 0.6]], [0, 1, 1])
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[0.6, 1], [0.9, 0.5]])


def test_matrix_labels_stay_text():
    ax = plot.matrix(pd.DataFrame([[1, 2]], index=["_a"], columns=[AWKWARD, "$x$"]))
    assert [text.get_text() for text in ax.texts] == ["1", "2"]
    shown = [label.get_text().replace(r"\$", "$") for label in ax.get_xticklabels()]
    assert shown == [AWKWARD, "$x$"]
    assert not any(matplotlib.cbook.is_math_text(t.get_text()) for t in ax.get_xticklabels())


def test_a_large_matrix_thins_its_ticks_and_bad_shapes_are_refused():
    assert len(plot.matrix(np.eye(300)).get_xticks()) == 50
    with pytest.raises(ValueError, match="table has shape"):
        plot.matrix([1, 2])
    with pytest.raises(ValueError, match="lengths"):
        plot.matrix(np.eye(2), rows="abc")


def test_reliability_of_rare_events_fills_the_picture():
    forecasts, came_true, days = [0.001, 0.001, 0.019, 0.019], [1, 0, 1, 0], [19, 981, 1, 999]
    ax = plot.reliability(forecasts, came_true, strategy="quantile", sample_weight=days)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[0.001, 0.019], [0.019, 0.001]])
    assert ax.get_xlim()[1] < 0.03
    assert ax.get_legend_handles_labels()[1] == ["calibration error 0.018"]


def test_rejection_has_a_point_for_each_threshold_of_decide(rng):
    p = rng.integers(11, size=200) / 10
    table, labels, classes = np.c_[p, 1 - p], rng.integers(2, size=200), np.array(["yes", "no"])
    wanted = []
    for threshold in np.r_[0, np.unique(table.max(axis=1))[:-1]]:
        decisions = fp.decide(table, reject_threshold=threshold)
        wanted.append([np.mean(decisions == 2), np.mean((decisions != labels)[decisions < 2])])
    ax = plot.rejection(table, classes[labels], classes=classes)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), wanted)
    assert ax.get_legend() is None


@pytest.mark.parametrize("name", ["reliability", "rejection"])
def test_labels_of_curves_stay_text(name):
    ax, labels = None, [AWKWARD, "_baseline"]
    for label in labels:
        ax = getattr(plot, name)([[0.9, 0.1], [0.4, 0.6]], [0, 0], label=label, ax=ax)
    shown = [text.get_text().replace(r"\$", "$") for text in ax.get_legend().get_texts()]
    assert [text.strip().split(":")[0] for text in shown] == labels


def test_a_matrix_labels_its_colour_bar():
    bar = plot.matrix(np.eye(2), label=AWKWARD).figure.axes[1]
    assert bar.get_ylabel().replace(r"\$", "$") == AWKWARD


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("days", [53, 600, 16_000])
def test_date_ticks_do_not_overlap_in_a_narrow_panel(rng, days):
    x, y = np.datetime64("1958-03-29") + np.arange(days), rng.normal(size=days)
    ax = plot.fit(fp.fit_polynomial(x, y, 1), x, y, ax=plt.subplots(figsize=(4, 3))[1])
    ax.figure.canvas.draw()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert len(boxes) > 1
    assert all(boxes[i].x1 < boxes[i + 1].x0 for i in range(len(boxes) - 1))
