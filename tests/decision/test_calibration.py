import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special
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

CLASSES = WIDTHS.filter(lambda classes: classes > 1)


def reference_curve(table, targets, bins):
    edges = (np.arange(1, bins) / bins).astype(table.dtype if table.itemsize == 4 else float)
    confidence = wide(table).max(axis=-1).ravel()
    hits = np.take_along_axis(targets, wide(table).argmax(axis=-1)[..., None], -1).ravel()
    slots = np.searchsorted(edges, confidence)
    return [np.bincount(slots, weights, bins) for weights in (confidence, hits, None)]


def reference_temperature(logits, targets):
    finite = np.where(logits > -1e30, logits, 0)

    def slope(log_beta):
        return np.sum((special.softmax(logits * np.exp(log_beta), axis=-1) - targets) * finite)

    return np.exp(-optimize.brentq(slope, -8, 8, xtol=1e-14))


def classifier(rng, shape):
    """Overconfident logits and their labels, of which the first is certainly wrong."""
    labels = rng.integers(shape[-1], size=shape[:-1])
    logits = 3 * (rng.normal(size=shape) + 2 * np.eye(shape[-1])[labels])
    labels.flat[0] = logits.reshape(-1, shape[-1])[0].argmin()
    return logits, labels


@given(
    rng=GENERATORS,
    rows=COUNTS,
    classes=CLASSES,
    dtype=FLOATS,
    layout=ARRANGEMENTS,
    bins=st.integers(1, 300),
    soft=st.booleans(),
)
def test_curve_agrees_with_numpy(isa, rng, rows, classes, dtype, layout, bins, soft):
    table = special.softmax(rng.integers(4, size=(rows, classes)) * 2.0, axis=1).astype(dtype)
    labels = np.where(
        rng.random(rows) < 0.5, wide(table).argmax(1), rng.integers(classes, size=rows)
    )
    targets = distributions(rng, table.shape) if soft else np.eye(classes)[labels]
    confidence, hits, counts = reference_curve(table, targets, bins)
    arguments = layout(table), layout(targets if soft else labels)
    curve, used = fp.reliability_curve(*arguments, bins=bins), counts > 0
    np.testing.assert_array_equal(curve.counts, counts, strict=True)
    assert_close(curve.confidence[used], confidence[used] / counts[used])
    assert_close(curve.accuracy[used], hits[used] / counts[used])
    assert np.isnan(curve.accuracy[~used]).all()
    error = np.abs(confidence - hits).sum() / rows
    assert_close(fp.calibration_error(*arguments, bins=bins), error, scale=1)


def test_binary_curve_agrees_with_scikit_learn(isa, rng):
    p = rng.random(200_001)
    labels = rng.random(len(p)) < p**2
    accuracy, confidence = calibration_curve(labels, p, n_bins=15)
    curve = fp.reliability_curve(p, labels)
    assert_close(curve.accuracy, accuracy)
    assert_close(curve.confidence, confidence)


@pytest.mark.parametrize(
    ("bins", "dtype"), [(8, np.float32), *((bins, np.float64) for bins in (1, 7, 10, 15, 49, 100))]
)
def test_an_edge_belongs_to_the_bin_below(isa, bins, dtype):
    edges = (np.arange(bins + 1) / bins).astype(dtype)
    on = fp.reliability_curve(edges, np.ones(bins + 1), bins=bins)
    above = fp.reliability_curve(np.nextafter(edges[:-1], dtype(2)), np.ones(bins), bins=bins)
    assert on.counts.tolist() == [2] + [1] * (bins - 1)
    assert above.counts.tolist() == [1] * bins


@given(
    rng=GENERATORS,
    rows=COUNTS,
    classes=CLASSES,
    dtype=FLOATS,
    layout=ARRANGEMENTS,
    soft=st.booleans(),
)
def test_temperature_agrees_with_scipy(isa, rng, rows, classes, dtype, layout, soft):
    logits, labels = classifier(rng, (rows + 20, classes))
    targets = np.eye(classes)[labels]
    if soft:
        targets = 0.9 * targets + 0.1 * distributions(rng, logits.shape, zeros=0.5)
    logits[(targets == 0) & (rng.random(logits.shape) < 0.1)] = -np.inf
    logits[0] = np.where(np.arange(classes) == labels[0], -1, 0)
    logits = logits.astype(dtype)
    result = fp.fit_temperature(layout(logits), layout(targets if soft else labels))
    assert_close(result, reference_temperature(wide(logits), targets), dtype)


@pytest.mark.parametrize("shape", [(3, 22_000, 10), (3600, 300)])
def test_many_blocks_give_the_same_bits_with_any_thread_count(rng, threads, shape):
    logits, labels = classifier(rng, shape)
    table, targets = special.softmax(logits, axis=-1), np.eye(shape[-1])[labels]
    results = []
    for count in 1, 3:
        threads(count)
        results.append((fp.fit_temperature(logits, labels), fp.calibration_error(table, labels)))
    assert results[0] == results[1]
    confidence, hits, counts = reference_curve(table, targets, 15)
    assert_close(results[0][0], reference_temperature(logits, targets))
    assert_close(results[0][1], np.abs(confidence - hits).sum() / counts.sum())


@pytest.mark.parametrize("scale", [1e-200, 1e-6, 0.1, 50, 1e7, 1e200])
def test_temperature_follows_the_scale_of_the_logits(rng, scale):
    logits, labels = classifier(rng, (200, 5))
    expected = fp.fit_temperature(logits, labels) * scale
    assert_close(fp.fit_temperature(logits * scale, labels), expected)


@pytest.mark.parametrize("masked", [-1e9, np.finfo(np.float32).min, np.finfo(np.float64).min])
def test_finite_masks_and_offsets_do_not_matter(rng, masked):
    logits, labels = classifier(rng, (200, 5))
    logits = logits.round(0)
    padded = np.c_[logits + 2.0**40, np.full(200, masked)]
    assert_close(fp.fit_temperature(padded, labels), fp.fit_temperature(logits, labels))


def test_log_odds_of_two_classes(rng):
    logits, labels = classifier(rng, (300, 2))
    odds = np.r_[logits[:, 1] - logits[:, 0], np.inf, -np.inf]
    expected = reference_temperature(logits, np.eye(2)[labels])
    assert_close(fp.fit_temperature(odds, np.r_[labels, 1, 0]), expected)


@pytest.mark.parametrize("padding", [0, 70])
@pytest.mark.parametrize(
    ("logits", "labels", "message"),
    [
        ([[1, 0], [0, 1]], [0, 1], "T goes to 0"),
        ([[1, 0], [0, 1]], [1, 0], "no better than chance"),
        ([[1, 0], [1, 0]], [1, 0], "no better than chance"),
        ([[1, 1], [2, 2]], [1, 0], "no effect"),
        ([[1, 0], [0, -np.inf]], [0, 1], r"logits\[1\] gives its label a probability of 0"),
        ([[1, 0], [-np.inf, -np.inf]], [0, 1], r"logits\[1\] gives"),
        ([[1, 0], [np.nan, 1]], [0, 1], r"logits\[1, 0\] is nan"),
        ([[1, 0], [np.inf, 1]], [0, 0], r"logits\[1, 0\] is inf"),
        ([[1, 0], [0, 1]], [0, 99], r"labels\[1\] is 99"),
        ([[1, 0], [0, 1]], [-1, 0], r"labels\[0\] is -1"),
        ([[1, 0], [0, 1]], [0.5, 0], r"labels\[0\] is 0.5"),
        ([[1, 0], [0, 1]], [[0], [1]], "labels has shape"),
    ],
)
def test_temperature_errors(isa, logits, labels, message, padding):
    logits = np.pad(np.array(logits, float), ((0, 0), (0, padding)), constant_values=-np.inf)
    with pytest.raises(ValueError, match=message):
        fp.fit_temperature(logits, labels)


@pytest.mark.parametrize(
    ("table", "labels", "bins", "message"),
    [
        ([[2, -1]], [0], 5, r"probabilities\[0, 1\] is -1.*softmax"),
        ([[0.5, 0.6]], [0], 5, r"probabilities\[0\] sums to 1.1"),
        ([[0.5, 0.5]], [2], 5, r"labels\[0\] is 2"),
        ([[0.5, 0.5]], [None], 5, r"labels\[0\] is nan"),
        ([[0.5, 0.5]], [[1, 1]], 5, r"labels\[0\] sums to 2"),
        ([0.5, 1.5], [0, 1], 5, r"probabilities\[1\] is 1.5"),
        ([0.5, 0.5], [1, 2], 5, r"labels\[1\] is 2"),
        ([[0.5], [0.5]], [0, 1], 5, "drop the last axis"),
        (np.empty((0, 2)), [], 5, "at least one"),
        ([0.5], [0], 0, "bins is 0"),
        ([0.5], [0], 10**12, "over the limit"),
    ],
)
def test_calibration_errors(table, labels, bins, message):
    with pytest.raises(ValueError, match=message):
        fp.calibration_error(table, labels, bins=bins)
