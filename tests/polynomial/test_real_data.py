"""Every kind of fit against exact sums, on counts, ties, rare values and runs."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import fastprml as fp
from fastprml.polynomial import _validation
from fastprml.polynomial._solvers import whitening, wide
from tests import real_data
from tests.polynomial.reference import Exact, assert_accurate, exact_curve

MODELS = st.sampled_from([{}, {}, {"intercept": False}, {"ridge": 1e-3}, {"ridge": 10.0}])


def streamed(x, y, degree, weights=None, chunks=3):
    accumulator = fp.PolynomialAccumulator(degree)
    for rows in np.array_split(np.arange(len(x)), chunks):
        accumulator.add(x[rows], y[rows], None if weights is None else weights[rows])
    return accumulator


def determined(x, weights, degree):
    """The highest degree up to this one that the distinct x allow, with or without an intercept."""
    held = x if weights is None else x[weights > 0]
    assume(np.any(held))
    return min(degree, len(np.unique(held[held != 0])) - 1)


def assert_fitted(fit, exact, y, digits):
    points = exact.x[:: len(exact.x) // 70 + 1]
    np.testing.assert_allclose(
        fit(points), exact(points), rtol=1e-14, atol=10.0**-digits * np.abs(y).max()
    )


@given(real_data.rows(), st.integers(1, 7), st.sampled_from([1, 3, 9]), MODELS)
def test_whole_and_streamed_fits(rows, degree, chunks, model):
    rng, x, weights = rows
    y, wanted = rng.normal(size=len(x)), degree
    degree = determined(x, weights, min(degree, 3) if model and x.max() > 1e3 else degree)
    assume(degree or model.get("intercept", True))
    exact = exact_curve(x, y, degree, weights, **model)
    assert_fitted(fp.fit_polynomial(x, y, degree, sample_weight=weights, **model), exact, y, 11)
    assert_fitted(streamed(x, y, wanted, weights, chunks).fit(degree, **model), exact, y, 8)


@given(real_data.rows(2, real_data.SIZES[2:]), st.integers(1, 3), st.sampled_from([0, 6, 24]))
def test_several_variables(rows, degree, decades):
    rng, *columns, weights = rows
    x, y = np.column_stack(columns), rng.normal(size=len(columns[0]))
    assume(len(np.unique(x, axis=0)) < 400)
    if decades:
        weights = 10 ** rng.uniform(-decades / 2, decades / 2, len(y))
    try:
        fit = fp.fit_multivariate_polynomial(x, y, degree, sample_weight=weights)
    except ValueError as error:
        assume(not any(cause in str(error) for cause in ("distinct", "collinear", "usable rows")))
        raise
    assert_fitted(fit, exact_curve(x, y, degree, weights, powers=fit.powers), y, 11)


@given(real_data.rows(1, [31, 129, 257]), st.sampled_from([2, 10, 100]))
def test_cross_validation(rows, size):
    rng, x, weights = rows
    y, ids = rng.normal(size=len(x)), np.arange(len(x)) // min(size, len(x) // 3)
    weights = np.ones(len(x)) if weights is None else weights
    found = fp.select_polynomial(x, y, range(5), folds=ids, sample_weight=weights)
    for degree, score in enumerate(found.validation_rms[:, 0]):
        total = 0
        for held in ids == np.unique(ids[weights > 0])[:, None]:
            if len(np.unique(x[~held & (weights > 0)])) <= degree:
                total = np.inf
                break
            fit = fp.fit_polynomial(x, y, degree, sample_weight=weights * ~held)
            total += weights[held] @ (fit(x[held]) - y[held]) ** 2
        assert score == pytest.approx(np.sqrt(total / np.count_nonzero(weights)), rel=1e-9)


def test_a_chunk_whose_sample_misses_rare_counts(isa):
    rng = np.random.default_rng(8)
    x, y = rng.geometric(0.5, 600), rng.normal(size=600)
    assert streamed(x, y, 7).fit()(9) == pytest.approx(-1.01385825, abs=1e-8)
    rng = np.random.default_rng(19)
    x, y = rng.poisson(0.3, 600) + 1, rng.normal(size=600)
    assert_fitted(streamed(x, y, 3).fit(), exact_curve(x, y, 3), y, 8)


def test_a_streamed_line_through_a_rare_flag(rng):
    x = (rng.random(1000) < 0.02) * 1.0
    assert streamed(x, 1 + 2 * x, 1, chunks=1).fit().coefficients == pytest.approx([1, 2])


def counting(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or original(*a, **k))
    return calls


def test_many_folds_refit_only_those_with_far_rows(monkeypatch, rng):
    x, y = rng.lognormal(size=20_000), rng.normal(size=20_000)
    fits = counting(monkeypatch, _validation, "_fit")
    fp.select_polynomial(x, y, range(8), folds=np.arange(len(x)) // 10)
    assert len(fits) < 60


def test_folds_in_batches_agree_with_leaving_one_out(rng):
    x, y = rng.lognormal(size=3000), rng.normal(size=3000)
    pairs = fp.select_polynomial(x.repeat(2), y.repeat(2), range(12), folds=np.arange(6000) // 2)
    singles = fp.select_polynomial(x, y, range(12), folds="loo")
    np.testing.assert_allclose(pairs.validation_rms, singles.validation_rms, rtol=1e-9)


@pytest.mark.process
def test_memory_does_not_grow_with_the_folds(rng):
    x, y = rng.random(20_000), rng.normal(size=20_000)
    tracemalloc.start()
    fp.select_polynomial(x, y, [20], folds=np.arange(len(x)) // 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_a_duplicate_column_is_refused_before_the_slow_passes(monkeypatch, rng):
    x = rng.normal(size=(2000, 15))
    x[:, 7] = x[:, 3]
    passes = counting(monkeypatch, whitening.Terms, "whitened_gram")
    with pytest.raises(ValueError, match="degree 1 in X are collinear"):
        fp.fit_multivariate_polynomial(x, x[:, 0], 2)
    assert {terms.count for terms, *_ in passes} == {16}


@pytest.mark.parametrize("far", [1, 9999])
def test_many_targets_share_one_factorisation(monkeypatch, rng, far):
    x, y = rng.normal(size=(400, 14)), rng.normal(size=(400, 5)) * [1, 1e-9, 1e9, 1, 0]
    x[5] *= far
    y[:, 3] = x[:, 0] * x[:, 1] + 1e-9 * y[:, 3]
    factorisations = counting(monkeypatch, wide, "whiten")
    fit = fp.fit_multivariate_polynomial(x, y, 2)
    assert len(factorisations) == 1
    for k in range(5):
        alone = fp.fit_multivariate_polynomial(x, y[:, k], 2)
        np.testing.assert_allclose(fit(x)[:, k], alone(x), atol=1e-11 * np.abs(y[:, k]).max())
        np.testing.assert_allclose(fit.standard_errors[:, k], alone.standard_errors, rtol=1e-9)


@pytest.mark.parametrize("row", [0, 77])
@pytest.mark.parametrize("fill", [9999, -999999])
def test_a_row_of_fill_values(rng, row, fill):
    x, y = rng.normal(size=(300, 3)), rng.normal(size=300)
    x[row] = fill
    fit = fp.fit_multivariate_polynomial(x, y, 2)
    assert_accurate(fit, Exact(x, y, 2, powers=fit.powers))


@pytest.mark.parametrize("seed", [3, 39, 175])
def test_a_far_row_of_little_weight_among_nearly_collinear_terms(seed):
    rng = np.random.default_rng(seed)
    x = np.c_[np.sort(rng.lognormal(0, 3, 129)), rng.integers(1, 6, 129)]
    y, weights = rng.normal(size=129), 10 ** rng.uniform(-3, 3, 129)
    fit = fp.fit_multivariate_polynomial(x, y, 3, sample_weight=weights)
    exact = exact_curve(x, y, 3, weights, powers=fit.powers)
    np.testing.assert_allclose(fit(x), exact(x), rtol=1e-14, atol=1e-11 * np.abs(y).max())
