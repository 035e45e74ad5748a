import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

import fastprml as fp
from tests.probability.draws import ARRANGEMENTS, COUNTS, FLOATS, GENERATORS, WIDTHS, wide


def shifted(rng, rows, true, training, separation):
    """Bayes' posteriors under ``training``, for Gaussian classes that occur as in ``true``."""
    logits = separation * rng.normal(size=(rows, len(true))) + np.log(training)
    logits[np.arange(rows), rng.choice(len(true), rows, p=true)] += separation**2
    return special.softmax(logits, axis=1)


def assert_maximum(priors, table, training, weights=None):
    """The likelihood is concave, so it is within ``max(slopes) - 1`` of its maximum."""
    likelihoods = wide(table) / training
    slopes = np.average(likelihoods / (likelihoods @ priors)[:, None], axis=0, weights=weights)
    assert priors.min() >= 0
    assert abs(priors.sum() - 1) < 1e-14
    assert slopes.max() - 1 < 1e-9


@given(
    rng=GENERATORS,
    rows=COUNTS,
    classes=WIDTHS,
    dtype=FLOATS,
    layout=ARRANGEMENTS,
    separation=st.sampled_from([0.01, 0.3, 1, 3, 30]),
    weighted=st.booleans(),
)
def test_it_reaches_the_maximum(isa, rng, rows, classes, dtype, layout, separation, weighted):
    true, training = rng.dirichlet(np.ones(classes), 2)
    table = shifted(rng, rows, true, training, separation).astype(dtype)
    weights = rng.random(rows) if weighted else None
    priors = fp.estimate_priors(layout(table), training_priors=training, sample_weight=weights)
    assert_maximum(priors, table, training, weights)


@pytest.mark.parametrize(("rare", "separation"), [(0.3, 0.1), (0.2, 1), (1e-3, 3), (1e-4, 8)])
def test_two_classes_agree_with_a_root_finder(isa, rng, rare, separation):
    table = shifted(rng, 50_000, [1 - rare, rare], [0.5, 0.5], separation)
    a, b = table.T
    wanted = optimize.brentq(lambda p: np.sum((b - a) / (a + p * (b - a))), 1e-9, 0.9, xtol=1e-18)
    priors = fp.estimate_priors(table, training_priors=[0.5, 0.5])
    np.testing.assert_allclose(priors, [1 - wanted, wanted], rtol=1e-10)


@pytest.mark.parametrize(
    ("table", "wanted"),
    [
        ([[0.6, 0.3, 0.1]] * 5, [1, 0, 0]),
        ([[1, 0, 0], [0, 1, 0], [0, 1, 0], [0, 1, 0]], [0.25, 0.75, 0]),
        ([[0.25, 0.25, 0.5]] * 3, [0.25, 0.25, 0.5]),  # no information
        ([0.1, 0.8, 0.1], [0, 1, 0]),
    ],
)
def test_known_answers_with_exact_zeros(table, wanted):
    priors = fp.estimate_priors(table, training_priors=[0.25, 0.25, 0.5])
    np.testing.assert_allclose(priors, wanted, rtol=1e-12)


@pytest.mark.parametrize("classes", [3, 70])
def test_weights_repeat_rows_and_zero_hides_anything(isa, rng, classes):
    training = np.full(classes, 1 / classes)
    table, weights = shifted(rng, 300, training, training, 3), np.arange(300) % 3
    wanted = fp.estimate_priors(table.repeat(weights, axis=0), training_priors=training)
    table[::3] = np.nan
    priors = fp.estimate_priors(table, training_priors=training, sample_weight=weights * 1e300)
    np.testing.assert_allclose(priors, wanted, atol=1e-12)


@pytest.mark.parametrize("classes", [2, 7, 30])
def test_posteriors_without_information_give_the_training_priors(isa, rng, classes):
    training = rng.dirichlet(np.ones(classes))
    priors = fp.estimate_priors(np.tile(training, (200_000, 1)), training_priors=training)
    np.testing.assert_allclose(priors, training, rtol=1e-11)


def test_priors_are_matched_by_label(rng):
    table = shifted(rng, 100, [0.5, 0.5], [0.8, 0.2], 2)
    frame, training = pd.DataFrame(table, columns=["no", "maybe"]), {"maybe": 0.2, "no": 0.8}
    priors = fp.estimate_priors(frame, training_priors=training)
    assert_maximum(priors, table, [0.8, 0.2])
    adjusted = fp.adjust_priors(frame, training_priors=training, true_priors=priors)
    np.testing.assert_allclose(adjusted.mean(axis=0), priors, rtol=1e-12)


def test_the_same_bits_with_any_thread_count(rng, threads):
    training, results = np.full(6, 1 / 6), []
    table = shifted(rng, 60_000, rng.dirichlet(np.ones(6)), training, 1).reshape(3, -1, 6)
    for count in 1, 3:
        threads(count)
        results.append(fp.estimate_priors(table, training_priors=training).tolist())
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("table", "training", "message"),
    [
        ([[0.5, 0.5], [np.nan, 1]], [0.5, 0.5], r"posteriors\[1, 0\] is nan"),
        ([[2, 3]], [0.5, 0.5], r"posteriors\[0\] sums to 5"),
        ([[0.5, 0.5]], [1, 0], "zero prior"),
        ([[0.5, 0.5]], [0.2, 0.2, 0.6], "training_priors has shape"),
        (np.empty((0, 2)), [0.5, 0.5], "at least one"),
    ],
)
def test_errors(table, training, message):
    with pytest.raises(ValueError, match=message):
        fp.estimate_priors(table, training_priors=training)
