"""Cross-validation against exact refits of every fold."""

import pickle
import tracemalloc

import numpy as np
import pytest

import fastprml as fp
from tests.polynomial.reference import Exact


def refitted(x, y, ids, degree, ridge, sample_weight=None, **options):
    weights, total = np.ones(len(x)) if sample_weight is None else sample_weight, 0
    for held in (ids == fold for fold in np.unique(ids)):
        if not ridge and len(np.unique(x[~held])) <= degree:
            return np.inf
        exact = Exact(x, y, degree, sample_weight=weights * ~held, ridge=ridge, **options)
        total += weights[held] @ exact.errors(x[held], y[held]) ** 2
    return np.sqrt(total / len(x))


def check(x, y, folds, degrees, ridges=(0.0,), **options):
    found = fp.select_polynomial(x, y, degrees, ridges=ridges, folds=folds, **options)
    ids = np.arange(len(x)) if isinstance(folds, str) else folds
    expected = [[refitted(x, y, ids, d, r, **options) for r in ridges] for d in degrees]
    np.testing.assert_allclose(found.validation_rms, expected, rtol=1e-9)
    for i, j in np.argwhere(np.isfinite(expected)):
        exact = Exact(x, y, degrees[i], ridge=ridges[j], **options)
        assert found.training_rms[i, j] == pytest.approx(
            exact.residual_norm / len(x) ** 0.5, rel=1e-9, abs=0
        )
    i, j = np.unravel_index(np.argmin(expected), np.shape(expected))
    return found, (degrees[i], ridges[j])


@pytest.mark.parametrize("noise", [0.1, 1e-8, 1e-14])
@pytest.mark.parametrize("folds", ["loo", np.arange(18) % 4], ids=["loo", "folds"])
def test_noisy_and_nearly_exact(rng, noise, folds):
    x = rng.uniform(-1, 2, 18)
    y = 3 - x + x**2 + noise * rng.normal(size=18)
    found, winner = check(x, y, folds, [3, 0, 2], (0.0, 1e-20, 1.0))
    if noise == 0.1:
        assert found.degree == winner[0]
        expected = fp.fit_polynomial(x, y, found.degree, ridge=found.ridge).coefficients
        np.testing.assert_array_equal(found.best.coefficients, expected)


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"penalize_intercept": True}])
@pytest.mark.parametrize("folds", ["loo", np.arange(14) // 4], ids=["loo", "folds"])
def test_weights_and_years(isa, rng, options, folds):
    x, y = 2000 + rng.uniform(0, 20, 14), rng.normal(size=14)
    check(x, y, folds, [1, 3], (0.0, 0.5), sample_weight=rng.uniform(1, 50, 14), **options)


@pytest.mark.parametrize("folds", ["loo", np.arange(16) % 3], ids=["loo", "folds"])
def test_a_far_x_held_out(rng, folds):
    check(np.append(rng.random(15), 1e4), rng.normal(size=16), folds, [1, 2, 4])


@pytest.mark.parametrize("folds", ["loo", np.array(list("abcabcabc"))], ids=["loo", "folds"])
def test_undetermined_candidates_score_inf(rng, folds):
    x = np.array([0, 0, 0, 1, 1, 1, 2, 2, 3.0])
    found, _ = check(x, rng.normal(size=9), folds, [1, 2, 3, 5], (0.0, 0.1))
    assert np.isinf(found.validation_rms).tolist() == [[0, 0], [0, 0], [1, 0], [1, 0]]


def test_shuffled_folds_skip_absent_rows(rng):
    x, y = rng.random(500_000), rng.normal(size=500_000)
    y[::7] = np.nan
    found = fp.select_polynomial(x, y, range(10), folds=3, seed=5, nan_policy="omit")
    x, y, total = x[~np.isnan(y)], y[~np.isnan(y)], 0
    for part in np.array_split(np.random.default_rng(5).permutation(len(x)), 3):
        curve = np.polyfit(np.delete(x, part), np.delete(y, part), 2)
        total += ((np.polyval(curve, x[part]) - y[part]) ** 2).sum()
    assert found.validation_rms[2, 0] == pytest.approx(np.sqrt(total / len(x)), rel=1e-11)
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)


@pytest.mark.parametrize(("size", "folds"), [(32_769, 2), (131_073, 255), (70_000, 256)])
def test_a_seed_gives_numpys_permutation(rng, size, folds):
    x, y, sigma = rng.poisson(9, size), rng.standard_t(2, size), rng.uniform(1, 3, size)
    y[:20_000:3], ours, theirs = np.nan, np.random.default_rng(3), np.random.default_rng(3)
    y = np.append(np.full(20_000, np.nan), y)
    x, sigma = np.resize(x, len(y)), np.resize(sigma, len(y))
    found = fp.select_polynomial(x, y, [0], folds=folds, seed=ours, sigma=sigma, nan_policy="omit")
    weights, y = sigma[~np.isnan(y)] ** -2, y[~np.isnan(y)]
    total, weight, moment = 0, weights.sum(), weights @ y
    for part in np.array_split(theirs.permutation(len(y)), folds):
        mean = (moment - weights[part] @ y[part]) / (weight - weights[part].sum())
        total += weights[part] @ (y[part] - mean) ** 2
    assert found.validation_rms.item() == pytest.approx(np.sqrt(total / len(y)), rel=1e-11)
    assert ours.random() == theirs.random()


def test_a_far_row_and_a_bad_one_late_in_a_long_series(rng):
    x, y = np.append(rng.random(40_000), 1e6), rng.normal(size=40_001)
    y[::5][:-1] = np.nan
    found = fp.select_polynomial(x, y, [1], folds="loo", nan_policy="omit")
    kept = ~np.isnan(y[:-1])
    error = np.polyval(np.polyfit(x[:-1][kept], y[:-1][kept], 1), 1e6) - y[-1]
    others = np.nanvar(y[:-1]) * kept.sum()
    assert found.validation_rms.item() ** 2 * 32_001 == pytest.approx(error**2 + others, rel=1e-5)
    x[39_999] = np.inf
    with pytest.raises(ValueError, match=r"x\[39999\] is inf"):
        fp.select_polynomial(x, y, [1], nan_policy="omit")


@pytest.mark.process
@pytest.mark.parametrize("folds", [10, "loo"])
def test_extra_memory_is_under_a_tenth_of_the_input(rng, folds):
    x, y = rng.random((2, 2_000_000))
    y[::7] = np.nan
    fp.select_polynomial(x[:99], y[:99], range(4), nan_policy="omit")
    tracemalloc.start()
    fp.select_polynomial(x, y, range(4), folds=folds, nan_policy="omit")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (x.nbytes + y.nbytes) / 10


def test_datetimes(rng):
    days, y = np.datetime64("2020-01-01") + np.arange(50), rng.normal(size=50)
    found, plain = (
        fp.select_polynomial(x, y, range(4), ridges=[0, 1])
        for x in (days.astype("M8[ns]"), days.astype(int))
    )
    np.testing.assert_allclose(found.validation_rms, plain.validation_rms, rtol=1e-10)
    np.testing.assert_allclose(found.best(days), plain.best(days.astype(int)), atol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds is 1"),
        ({"folds": 7}, "there are 6 samples"),
        ({"folds": "all"}, "'loo'"),
        ({"folds": [0, 1]}, "folds has shape"),
        ({"folds": [0] * 6}, "one id"),
        ({"folds": [0, 1, np.nan, 0, 1, 0]}, r"folds\[2\] is nan"),
        ({"degrees": []}, "degrees is empty"),
        ({"degrees": [1, 101]}, r"degrees\[1\] is 101"),
        ({"degrees": [5]}, "No candidate"),
        ({"ridges": [-1]}, r"ridges\[0\] is -1"),
        ({"y": [0, np.nan, 0, 0, 0, 0]}, r"y\[1\] is nan"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        fp.select_polynomial(**{"x": range(6), "y": range(6), "degrees": [1], "folds": 2} | options)
