"""Streams give the fit of all their rows, however they are cut and merged."""

import pickle

import numpy as np
import pytest

import fastprml as fp
from tests.polynomial.reference import Exact
from tests.polynomial.test_accuracy import SPREADS


def merged(rng, degree, x, y, weights=None, chunks=12):
    cuts = np.sort(rng.integers(0, len(x), chunks))
    parts = [
        fp.PolynomialAccumulator(degree).add(
            x[rows], y[rows], None if weights is None else weights[rows]
        )
        for rows in np.split(np.arange(len(x)), [0, 1, *np.maximum(cuts, 1)])
    ]
    while len(parts) > 1:
        a, b = (parts.pop(rng.integers(len(parts))) for _ in range(2))
        parts.append(pickle.loads(pickle.dumps(a + b)))
    return parts[0]


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("ordered", [False, True])
def test_any_ranges_in_any_order(rng, spread, ordered):
    x, weights = SPREADS[spread](rng, 90), rng.integers(0, 4, 90) * 1e5
    x, y = np.sort(x) if ordered else x, 1e6 + rng.normal(size=90)
    accumulator = merged(rng, 5, x, y, weights)
    for degree, options in [
        (5, {}), (2, {}), (3, {"ridge": 2.0}), (2, {"intercept": False}),
        (2, {"ridge": 0.1, "penalize_intercept": True}),
    ]:  # fmt: skip
        fit, exact = (
            accumulator.fit(degree, **options),
            Exact(x, y, degree, sample_weight=weights, **options),
        )
        np.testing.assert_allclose(fit(exact.x), exact(exact.x), rtol=0, atol=1e-8)
        np.testing.assert_allclose(fit.standard_errors, exact.standard_errors, rtol=1e-8)
        whole = fp.fit_polynomial(x, y, degree, sample_weight=weights, **options)
        assert fit.log_likelihood == pytest.approx(whole.log_likelihood, rel=1e-9)
        assert fit.r_squared == pytest.approx(whole.r_squared, rel=1e-8)
        assert fit.n_observations == whole.n_observations
        np.testing.assert_array_equal(fit.to_numpy().domain, whole.to_numpy().domain)


def test_row_by_row_in_constant_space(isa, rng):
    x = np.arange(1500.0)
    y = 2 - x + 1e-3 * x**3 + 1e-3 * rng.normal(size=1500)
    accumulator, sizes = fp.PolynomialAccumulator(3), []
    for k in range(1500):
        accumulator.add(x[k : k + 1], y[k : k + 1])
        if k in (300, 1499):
            sizes.append(len(pickle.dumps(accumulator)))
    fit, whole = accumulator.fit(), fp.fit_polynomial(x, y, 3)
    np.testing.assert_allclose(fit(x), whole(x), rtol=0, atol=1e-12 * y.max())
    assert fit.residual_sd == pytest.approx(whole.residual_sd, rel=1e-5)
    assert sizes[0] == sizes[1]


def test_datetimes_of_different_resolutions(rng):
    days, y = np.datetime64("2020-01-01") + np.arange(0, 3000, 10), rng.normal(size=300)
    parts = [
        fp.PolynomialAccumulator(3).add(days[k : k + 100].astype(f"M8[{unit}]"), y[k : k + 100])
        for k, unit in ((0, "ns"), (100, "D"), (200, "s"))
    ]
    fit, whole = sum(parts).fit(), fp.fit_polynomial(days, y, 3)
    np.testing.assert_allclose(fit(days), whole(days), atol=1e-12)
    np.testing.assert_allclose(fit.coefficients, whole.coefficients, rtol=1e-10)
    with pytest.raises(TypeError, match="Pass naive datetimes"):
        parts[0].add([1.0], [1.0])


def test_a_refused_chunk_and_a_sum_change_nothing():
    accumulator = fp.PolynomialAccumulator(2).add([0, 1], [1, 3])
    with pytest.raises(ValueError, match=r"y\[1\] is nan"):
        accumulator.add([2, 3], [5, np.nan])
    (accumulator + fp.PolynomialAccumulator(2)).add([7], [7])
    accumulator.add([1, 3], [3, np.nan], nan_policy="omit").add([4], [np.nan], nan_policy="omit")
    assert accumulator.n_observations == 3
    assert accumulator.fit(1).coefficients == pytest.approx([1, 2], rel=1e-14)
    with pytest.raises(ValueError, match="2 distinct values"):
        accumulator.fit()
    expected = Exact([0, 1, 1], [1, 3, 3], 2, ridge=1).coefficients
    assert accumulator.fit(ridge=1).coefficients == pytest.approx(expected, rel=1e-12)


def test_refusals():
    with pytest.raises(ValueError, match="no samples"):
        fp.PolynomialAccumulator(1).fit()
    with pytest.raises(ValueError, match="made for degree 1"):
        fp.PolynomialAccumulator(1).fit(2)
    with pytest.raises(ValueError, match="degrees 1 and 2"):
        fp.PolynomialAccumulator(1) + fp.PolynomialAccumulator(2)
    years = np.linspace(2000, 2020, 99)
    with pytest.raises(ValueError, match="One pass cannot give 8 digits"):
        fp.PolynomialAccumulator(20).add(years, np.sin(years)).fit(ridge=1)


STREAMS = {
    "ascending": lambda rng, n: np.arange(float(n)),
    "descending": lambda rng, n: 1.7e9 - np.arange(n),
    "geometric": lambda rng, n: np.geomspace(1, 1e12, n),
    "shrinking": lambda rng, n: np.geomspace(1, 1e-12, n),
    "drifting": lambda rng, n: rng.normal(0.05, 1, n).cumsum(),
    "widening": lambda rng, n: np.arange(n) * (-1.0) ** np.arange(n),
    "bursts": lambda rng, n: np.arange(n) + 100.0 * n * (np.arange(n) * 4 // n),
}


@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize(
    ("degree", "chunks", "size"), [(4, 10000, 1), (5, 3000, 100), (9, 2000, 1), (20, 1000, 30)]
)
def test_long_streams_keep_their_digits(rng, stream, degree, chunks, size):
    x, y = STREAMS[stream](rng, chunks * size), rng.random(chunks * size)
    accumulator = fp.PolynomialAccumulator(degree)
    x /= 2.0 ** np.frexp(np.ptp(x))[1]
    for chunk in zip(x.reshape(chunks, size), y.reshape(chunks, size), strict=True):
        accumulator.add(*chunk)
    fit, whole = accumulator.fit(), fp.fit_polynomial(x, y, degree)
    np.testing.assert_allclose(fit(x), whole(x), rtol=0, atol=1e-10)
    np.testing.assert_allclose(fit.standard_errors, whole.standard_errors, rtol=1e-8)
    assert accumulator.n_observations == fit.n_observations == len(x)


def test_rows_are_counted_after_a_merge_fails(isa):
    accumulator = fp.PolynomialAccumulator(2)
    for x, y, weight in (0, 1e300, 1), (-1e200, -1e300, 1e300), (1, 1e300, 1e300), (2, 1, 1):
        accumulator.add([x], [y], [weight])
    assert (accumulator + accumulator).n_observations == 2 * accumulator.n_observations == 8
    with pytest.raises(ValueError, match="One pass cannot give 8 digits"):
        accumulator.fit()


def test_a_far_light_row_is_fitted_or_refused(rng):
    x, y = np.append(1e4, rng.random(179)), rng.random(180)
    refused = []
    for weight in 10.0 ** -np.arange(0, 30, 2):
        weights = np.append(weight, rng.random(179))
        try:
            fit = merged(rng, 5, x, y, weights).fit()
        except ValueError:
            refused.append(weight)
        else:
            np.testing.assert_allclose(fit(x), Exact(x, y, 5, sample_weight=weights)(x), atol=1e-8)
    assert 0 < max(refused) < 1e-8
