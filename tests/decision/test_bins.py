"""Calibration with quantile bins, given edges and weights."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.calibration import calibration_curve

import fastprml as fp
from tests.probability.draws import (
    ARRANGEMENTS,
    COUNTS,
    FLOATS,
    GENERATORS,
    WIDTHS,
    assert_close,
    distributions,
    wide,
)

BINNINGS = [{}, {"strategy": "quantile", "bins": 4}, {"bins": [0, 0.3, 0.55, 1]}]


def test_rare_events_show_in_quantile_bins():
    forecasts, labels = np.repeat([0.001, 0.019], 1000), np.zeros(2000)
    labels[:19] = labels[-1] = 1
    assert fp.calibration_error(forecasts, labels) < 1e-15
    assert_close(fp.calibration_error(forecasts, labels, strategy="quantile"), 0.018)


def test_quantile_bins_agree_with_scikit_learn(isa, rng):
    p = rng.beta(0.5, 20, 60_000)
    labels = rng.random(len(p)) < p
    accuracy, confidence = calibration_curve(labels, p, n_bins=12, strategy="quantile")
    curve = fp.reliability_curve(p, labels, bins=12, strategy="quantile")
    assert curve.counts.tolist() == [5000] * 12
    assert_close(curve.accuracy, accuracy)
    assert_close(curve.confidence, confidence)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ties_share_a_bin_and_neighbours_do_not(isa, dtype):
    half = dtype(0.5)
    p = np.repeat([0, half, np.nextafter(half, dtype(1)), 1], [70, 10, 15, 5]).astype(dtype)
    curve = fp.reliability_curve(p, np.ones(100), strategy="quantile")
    assert curve.counts.tolist() == [70, 10, 15, 5]
    assert fp.reliability_curve(p[:70], p[:70], strategy="quantile").counts.tolist() == [70]


@given(
    rng=GENERATORS,
    rows=COUNTS,
    classes=WIDTHS.filter(lambda classes: classes > 1),
    dtype=FLOATS,
    layout=ARRANGEMENTS,
    bins=st.integers(1, 40),
)
def test_edges_and_weights_agree_with_numpy(isa, rng, rows, classes, dtype, layout, bins):
    table, labels = distributions(rng, (rows, classes), dtype), rng.integers(classes, size=rows)
    confidence, hits = wide(table).max(axis=1), wide(table).argmax(axis=1) == labels
    weights, edges = rng.random(rows), np.r_[0, np.sort(rng.choice(confidence, bins - 1)), 1]
    slots = np.searchsorted(edges[1:-1], confidence)
    sums = [np.bincount(slots, weights * x, bins) for x in (confidence, hits, 1)]
    arguments = layout(table), layout(labels)
    curve = fp.reliability_curve(*arguments, bins=edges, sample_weight=layout(weights))
    used = sums[2] > 0
    assert_close(curve.counts, sums[2])
    assert_close(curve.confidence[used], sums[0][used] / sums[2][used])
    assert_close(curve.accuracy[used], sums[1][used] / sums[2][used])


@pytest.mark.parametrize("binning", BINNINGS)
@pytest.mark.parametrize("width", [2, 300])
@pytest.mark.parametrize("scale", [1, 2.0**-1000, 2.0**1000])
def test_weights_repeat_rows_and_zero_hides_anything(isa, rng, binning, width, scale):
    table, classes = distributions(rng, (90, width), np.float32), np.arange(width)[::-1].astype(str)
    labels, weights = classes[table.argmax(axis=1) * rng.integers(2, size=90)], np.arange(90) % 3
    repeated = table.repeat(weights, axis=0), labels.repeat(weights)
    wanted = fp.calibration_error(*repeated, classes=classes, **binning)
    table[::6], labels[3::6] = np.nan, "?"
    options = {"classes": classes, "sample_weight": weights * scale, **binning}
    assert_close(fp.calibration_error(table, labels, **options), wanted)


@pytest.mark.parametrize("binning", BINNINGS)
def test_the_same_bits_with_any_thread_count(rng, threads, binning):
    table, labels = distributions(rng, (4, 30_000, 3)), rng.integers(3, size=(4, 30_000))
    weights, results = rng.integers(3, size=labels.shape) / 7, []
    for count in 1, 3:
        threads(count)
        results.append(fp.calibration_error(table, labels, sample_weight=weights, **binning))
    assert results[0] == results[1]


def test_the_outer_edges_belong_to_the_bins():
    curve = fp.reliability_curve([[0.5, 0.5], [1.004, 0]], [0, 0], bins=[0.5, 0.7, 1])
    assert curve.counts.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bins": [0.3, 1]}, "confidences run from 0.2 to 0.6"),
        ({"bins": [0, 0.5]}, "confidences run from 0.2 to 0.6"),
        ({"bins": [0, 50, 100]}, r"bins\[1\] is 50"),
        ({"bins": [0, 1, 0.5]}, "ascend"),
        ({"bins": [10]}, "two or more edges"),
        ({"bins": [0, 1], "strategy": "quantile"}, "none to choose"),
        ({"strategy": "equal"}, "strategy is 'equal'"),
        ({"sample_weight": [1, -1]}, r"sample_weight\[1\] is -1"),
        ({"sample_weight": [0, 0]}, "all zero"),
        ({"sample_weight": [1, 1, 1]}, "sample_weight has shape"),
        ({"sample_weight": pd.Series([1, 2], [1, 0])}, "another order"),
    ],
)
def test_errors(options, message):
    with pytest.raises(ValueError, match=message):
        fp.calibration_error(pd.Series([0.2, 0.6]), [0, 1], **options)
