import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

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


def normalized(table):
    return table / table.sum(axis=-1, keepdims=True)


@given(rng=GENERATORS, rows=COUNTS, classes=WIDTHS, dtype=FLOATS, layout=ARRANGEMENTS)
def test_adjustment_agrees_with_numpy(isa, rng, rows, classes, dtype, layout):
    table = distributions(rng, (rows, classes), dtype, 0.2)
    training, true = distributions(rng, classes), distributions(rng, classes, zeros=0.2)
    result = fp.adjust_priors(layout(table), training_priors=training, true_priors=true)
    assert_close(result, normalized(wide(table) * true / training), dtype)


@given(rng=GENERATORS, models=st.integers(1, 12), rows=COUNTS, classes=WIDTHS, layout=ARRANGEMENTS)
def test_combining_models_is_bayes_on_all_their_inputs(isa, rng, models, rows, classes, layout):
    prior, likelihoods = distributions(rng, classes), rng.random((models, rows, classes))
    result = fp.combine_posteriors([layout(normalized(prior * x)) for x in likelihoods], prior)
    assert_close(result, normalized(prior * likelihoods.prod(axis=0)))


def test_products_that_underflow(isa):
    for_first, for_second = [1, 1e-200], [1e-200, 1]
    models = [for_first] * 3 + [for_second] * 3 + [[0.2, 0.8]]
    assert_close(fp.combine_posteriors(models, [0.5, 0.5]), [0.2, 0.8])
    # Models that only repeat the prior add nothing, however many there are.
    prior = np.array([0.001, 0.999])
    result = fp.combine_posteriors([prior] * 200 + [[0.3, 0.7]], prior)
    np.testing.assert_allclose(result, [0.3, 0.7], rtol=1e-11)
    result = fp.adjust_priors(
        [1e-300, 3e-300, 1], training_priors=[0.25, 0.25, 0.5], true_priors=[1e-30, 1, 0]
    )
    assert_close(result, [1e-30 / 3, 1, 0])


def test_types_of_several_models():
    single, half = np.float32([0.25, 0.75]), np.float16([0.25, 0.751])
    assert fp.combine_posteriors([single, half], [0.5, 0.5]).dtype == np.float32
    assert fp.combine_posteriors([single, [1, 0]], [0.5, 0.5]).dtype == np.float64
    with pytest.raises(ValueError, match=r"posteriors\[1\] sums to 1.02"):
        fp.combine_posteriors([half, [0.25, 0.77]], [0.5, 0.5])


@pytest.mark.parametrize(
    ("table", "training", "true", "message"),
    [
        ([1, 0], [1, 0], [0.5, 0.5], r"training_priors\[1\] is 0. A zero prior"),
        ([[0, 1], [1, 0]], [0.5, 0.5], [0, 1], r"probability 0 in row \[1\]"),
        ([[0, 1], [1, 1]], [0.5, 0.5], [0, 1], r"posteriors\[1\] sums to 2"),
        ([1, 0], [0.5, 0.5], [10, 90], "true_priors sums to 100"),
        ([1, 0], [1], [1], "training_priors has shape"),
    ],
)
def test_adjustment_errors(table, training, true, message):
    with pytest.raises(ValueError, match=message):
        fp.adjust_priors(table, training_priors=training, true_priors=true)


@pytest.mark.parametrize(
    ("tables", "priors", "message"),
    [
        ([[1, 0], [1, 0]], [1, 0], r"priors\[1\] is 0. A zero prior"),
        ([[1, 0], [0, 1]], [0.5, 0.5], "contradict"),
        ([[1, 0], [2, -1]], [0.5, 0.5], r"posteriors\[1\]\[1\] is -1"),
        ([[1, 0], [[1, 0]]], [0.5, 0.5], r"posteriors\[1\] has shape"),
        ([], [1], "empty"),
    ],
)
def test_combination_errors(tables, priors, message):
    with pytest.raises(ValueError, match=message):
        fp.combine_posteriors(tables, priors)
