"""Many series at once give what each gives alone."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastprml as fp
from tests.awkward import LAYOUTS
from tests.polynomial.reference import Exact, assert_accurate

STATISTICS = ["n_observations", "residual_sd", "r_squared", "log_likelihood"]


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-11)


@settings(max_examples=3 * settings().max_examples)
@given(
    seed=st.integers(0, 2**32),
    shape=st.sampled_from([(1,), (2,), (5,), (8,), (9,), (17,), (3, 4), (2, 1, 9), (9, 2)]),
    rows=st.sampled_from([7, 8, 9, 31, 64, 65, 300]),
    axis=st.integers(0, 3),
    degree=st.integers(0, 3),
    own_x=st.booleans(),
    weights=st.sampled_from(["none", "shared", "own", "partly"]),
    gaps=st.booleans(),
    ridge=st.sampled_from([0, 0, 0.1]),
    intercept=st.sampled_from([True, True, False]),
    layout=st.sampled_from(list(LAYOUTS)),
    dtype=st.sampled_from(["f8", "f8", "f4"]),
)
def test_any_cube(
    isa, seed, shape, rows, axis, degree, own_x, weights, gaps, ridge, intercept, layout, dtype
):
    rng, axis = np.random.default_rng(seed), min(axis, len(shape))
    full, along = (*shape, rows), (1,) * len(shape)
    x, y = rng.normal(size=full if own_x else rows), rng.normal(size=full).astype(dtype)
    sizes = {"none": None, "shared": rows, "own": full, "partly": (shape[0], *along[1:], rows)}
    s = sizes[weights] and rng.uniform(0.1, 2, sizes[weights])
    if s is not None:
        s[..., 0], y[..., 0] = 0, np.inf
    if gaps:
        y[..., 6:][rng.random((*shape, rows - 6)) < 0.3] = np.nan
    options = {"ridge": ridge, "intercept": intercept, "nan_policy": "omit" if gaps else "raise"}

    def held(a):
        return a if a is None or a.ndim == 1 else LAYOUTS[layout](np.moveaxis(a, -1, axis).copy())

    fit = fp.fit_polynomial(held(x), held(y), degree, sample_weight=held(s), axis=axis, **options)
    new, own = np.linspace(-1, 1, 11), np.broadcast_to(x, full)
    curves = fit(new), fit.derivative(new), fit.confidence_interval(new)[1], fit(held(own))
    for index in np.ndindex(shape):
        weight = None if s is None else np.broadcast_to(s, full)[index]
        alone = fp.fit_polynomial(own[index], y[index], degree, sample_weight=weight, **options)
        close(fit.coefficients[:, *index], alone.coefficients)
        close(fit.covariance[:, :, *index], alone.covariance)
        close([getattr(fit, n)[index] for n in STATISTICS], [getattr(alone, n) for n in STATISTICS])
        close(fit(0.5)[index], alone(0.5))
        expected = (
            alone(new),
            alone.derivative(new),
            alone.confidence_interval(new)[1],
            alone(own[index]),
        )
        for curve, values in zip(curves, expected, strict=True):
            close(np.moveaxis(curve, axis, -1)[index], values)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("own_x", [False, True])
def test_hard_series_among_easy_ones(isa, rng, order, own_x):
    x = np.tile(2000 + np.arange(150.0)[:, None], 11)
    y = rng.normal(size=x.shape)
    y[:, 2] = 1e9 + 1e-4 * y[:, 2]
    y[:, 5] = (x[:, 5] / 7) ** 3
    y[:, 9] *= 1e200
    if own_x:
        x[41, 3], x[:, 10] = 1e9, 1e-9 * rng.random(150)
    fit = fp.fit_polynomial(x if own_x else x[:, 0], y.copy(order), 3)
    for k in (0, 2, 3, 5, 9, 10):
        assert_accurate(fit, Exact(x[:, k], y[:, k], 3), (k,))


@pytest.mark.parametrize("shape", [(40, 20_001), (70_001, 11), (3000, 700)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("policy", ["raise", "omit"])
def test_large_cubes_for_any_number_of_threads(rng, threads, shape, order, policy):
    x, y = rng.lognormal(size=shape[0]), rng.random(shape).copy(order)
    fits = []
    for count in (1, 3):
        threads(count)
        fits.append(fp.fit_polynomial(x, y, 2, nan_policy=policy))
    np.testing.assert_array_equal(fits[0].standard_errors, fits[1].standard_errors)
    powers = np.vander(x, 3, True)
    expected = np.linalg.pinv(powers) @ y
    close(fits[0].coefficients, expected)
    close(fits[0](x), powers @ expected)
    close(fits[0].rms(x, y), fits[0].rms_error)


def test_gaps_in_one_series():
    y = np.array([[0, 2, 1, 4, np.nan, np.nan], [0, 2, 1, 4, 3, 6]])
    covariance = fp.fit_polynomial(range(6), y, 1, axis=1, nan_policy="omit").covariance
    close(covariance.diagonal(), [[0.945, 0.27], [0.63106575963718821, 0.068843537414965986]])


@pytest.mark.parametrize("rows", [6, 400])
def test_a_series_with_too_few_values_gets_nan(isa, rng, rows):
    x, y = np.arange(rows) // 3, rng.normal(size=(rows, 10))
    y[:, 1], y[3:, 4], y[1:, 8] = np.nan, np.nan, np.nan
    fit = fp.fit_polynomial(x, y, 1, nan_policy="omit")
    for values in (fit.coefficients, fit.standard_errors, fit.r_squared[None], fit([0, 1])):
        assert np.flatnonzero(np.isnan(values).all(axis=0)).tolist() == [1, 4, 8]
    assert fit.n_observations[[0, 1, 4]].tolist() == [rows, 0, 3]
    close(fit.coefficients[::-1, 0], np.polyfit(x, y[:, 0], 1))
    with pytest.raises(ValueError, match=r"x for y\[:, 2\] has 1 distinct value"):
        fp.fit_polynomial(x, y[:, 2:], 1, sample_weight=~np.isnan(y[:, 2:]))
    y[2, 1] = np.inf
    with pytest.raises(ValueError, match=r"y\[2, 1\] is inf"):
        fp.fit_polynomial(x, y, 1, nan_policy="omit")


def test_no_series_and_wrong_shapes():
    assert fp.fit_polynomial([1, 2, 3], np.empty((3, 0)), 1).coefficients.shape == (2, 0)
    with pytest.raises(ValueError, match="another axis"):
        fp.fit_polynomial([1, 2, 3], np.ones((2, 3)), 1)
    with pytest.raises(ValueError, match="holds one"):
        fp.fit_polynomial([1, 2], np.ones((2, 3)), 1).to_numpy()
