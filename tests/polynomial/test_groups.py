"""A fit for each group of a long table."""

import numpy as np
import pandas as pd
import pytest

import fastprml as fp
from tests.polynomial.reference import Exact, assert_accurate

SIZES = [1, 2, 3, 5, 9, 40, 4, 800, 7, 7, 130, 6]


def table(rng, sizes=SIZES, shuffled=True):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    groups = rng.permutation(groups) if shuffled else groups
    x = 1.7e9 + 1e5 * groups + rng.integers(0, 300, len(groups))
    y = groups + 1e-2 * (x - 1.7e9) + rng.normal(size=len(x))
    return x, y, groups


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("degree", [0, 1, 3, 4])
@pytest.mark.parametrize("option", [None, "sample_weight", "sigma", "gaps"])
def test_each_group_is_its_own_exact_fit(isa, rng, shuffled, degree, option):
    x, y, groups = table(rng, shuffled=shuffled)
    y[np.flatnonzero(groups == 5)[3]] = 1e12
    weights = {option: rng.uniform(0.1, 9, len(x))} if option in ("sample_weight", "sigma") else {}
    if option == "gaps":
        y[::7] = np.nan
    policy = "omit" if option == "gaps" else "raise"
    fit = fp.fit_polynomial(x, y, degree, groups=groups, nan_policy=policy, **weights)
    for group in fit.groups:
        own = (groups == group) & ~np.isnan(y)
        assert fit.n_observations[group] == own.sum()
        if len(set(x[own])) <= degree:
            assert np.isnan(fit.coefficients[:, group]).all()
        elif group != 7 or degree == 1:
            exact = Exact(x[own], y[own], degree, **{k: v[own] for k, v in weights.items()})
            assert_accurate(fit, exact, (group,))


@pytest.mark.parametrize(
    "labels",
    [
        lambda g: g.astype(np.uint8),
        lambda g: g.astype(np.int32) - 5,
        lambda g: g * 3,
        lambda g: g * 10**15,
        lambda g: g / 2,
        lambda g: np.array(list("abcdefghijkl"))[g].tolist(),
        lambda g: pd.Categorical.from_codes(11 - g, list("lkjihgfedcbaz")),
        lambda g: np.datetime64("2020-01-01") + g,
    ],
)
@pytest.mark.parametrize("shuffled", [False, True])
def test_labels_of_any_kind(rng, labels, shuffled):
    x, y, groups = table(rng, shuffled=shuffled)
    expected = fp.fit_polynomial(x, y, 1, groups=groups)
    fit = fp.fit_polynomial(x, y, 1, groups=labels(groups))
    np.testing.assert_array_equal(fit.groups, np.asarray(labels(np.arange(12))))
    np.testing.assert_array_equal(fit.coefficients, expected.coefficients)
    np.testing.assert_array_equal(fit(x, groups=labels(groups)), fit(x)[np.arange(len(x)), groups])


@pytest.mark.parametrize("count", [3, 700, 40_000])
def test_many_groups_match_sums_whatever_the_threads(isa, rng, threads, count):
    groups = rng.permutation(np.arange(200_000) % count)
    x, y = rng.normal(size=(2, len(groups))).astype(np.float32)
    fits = []
    for n in (1, 3):
        threads(n)
        fits.append(fp.fit_polynomial(x, y, 1, groups=groups))
    np.testing.assert_array_equal(fits[0].standard_errors, fits[1].standard_errors)
    centred = x - (np.bincount(groups, x) / np.bincount(groups))[groups]
    slopes = np.bincount(groups, centred * y) / np.bincount(groups, centred**2)
    np.testing.assert_allclose(fits[0].coefficients[1], slopes, rtol=1e-9, atol=1e-12)


def test_methods_take_each_row_by_its_group(rng):
    x, y, groups = table(rng, [30, 9, 50])
    times = x.astype("M8[s]").astype("M8[ns]")
    fit = fp.fit_polynomial(times, y, 1, groups=groups)
    for group in range(3):
        own = groups == group
        alone = fp.fit_polynomial(times[own], y[own], 1)
        for name in ("derivative", "confidence_interval", "prediction_interval"):
            by_row = np.array(getattr(fit, name)(times, groups=groups))[..., own]
            np.testing.assert_allclose(by_row, getattr(alone, name)(times[own]), rtol=1e-9)
        residuals = fit.residuals(times, y, groups=groups)[own]
        np.testing.assert_allclose(residuals, y[own] - alone(times[own]), atol=1e-9)
        assert fit(times[0], groups=group) == pytest.approx(alone(times[0]))
    assert fit.to_frame().index.tolist() == [0, 1, 2]


def test_missing_labels_and_bad_input():
    x, y, groups = [0, 1, 0, 1, 5], [0, 1, 0, 2, 9], ["a", "a", "b", "b", None]
    with pytest.raises(ValueError, match=r"groups\[4\] is None, which is missing"):
        fp.fit_polynomial(x, y, 1, groups=groups)
    fit = fp.fit_polynomial(x, y, 1, groups=groups, nan_policy="omit")
    np.testing.assert_array_equal(fit(x, groups=groups), [0, 1, 0, 2, np.nan])
    with pytest.raises(ValueError, match=r"groups\[1\] is 'c', which is not among"):
        fit([0, 1], groups=["a", "c"])
    with pytest.raises(ValueError, match=r"y\[1\] is nan"):
        fp.fit_polynomial(x, [0, np.nan, 0, 2, 9], 1, groups=[0, 0, 1, 1, 0])
    with pytest.raises(ValueError, match=r"x\[2\] is inf"):
        fp.fit_polynomial([0, 1, np.inf, 1, 5], y, 1, groups=[0, 0, 1, 1, 0])
    with pytest.raises(ValueError, match="groups has shape"):
        fp.fit_polynomial(x, y, 1, groups=[0, 1])
    with pytest.raises(ValueError, match="one dimension"):
        fp.fit_polynomial(x, np.ones((5, 2)), 1, groups=x)
    with pytest.raises(ValueError, match="Use residuals"):
        fit.rms(x, y)
    with pytest.raises(ValueError, match="has no groups"):
        fp.fit_polynomial(x, y, 1)(x, groups=x)
    assert fp.fit_polynomial([], [], 1, groups=[]).standard_errors.shape == (2, 0)
