"""Rolling fits, against the exact fit of each window."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import savgol_filter

import fastprml as fp
from tests.polynomial.reference import Exact


def window_of(x, row, window, center):
    if isinstance(window, int):
        first = max(min(row - window // 2, len(x) - window), 0) if center else row - window + 1
        return np.arange(max(first, 0), min(first + window, len(x)))
    if not center:
        return np.flatnonzero(x[row] - x[: row + 1] < window)
    near = 2 * np.abs(x - x[row]) <= window
    near |= (x - x[0] <= window) & (x >= x[row]) | (x[-1] - x <= window) & (x <= x[row])
    return np.flatnonzero(near)


def assert_exact(result, x, y, degree, window, rows, order=0, center=False, least=1, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    for row in rows:
        own = window_of(x, row, window, center)
        own = own[~np.isnan(y[own]) & (weights[own] > 0)]
        if len(own) < least or len(set(x[own])) <= degree:
            assert np.isnan(result[row]), row
            continue
        exact = Exact(x[own], y[own], degree, sample_weight=weights[own])
        at = exact.mp.mpf(x[row].item())
        value = float(
            sum(
                w * math.perm(k, order) * at ** (k - order)
                for k, w in enumerate(exact.w)
                if k >= order
            )
        )
        scale = np.abs(y[own]).max() / float(np.ptp(x[own]) or 1) ** order
        assert result[row] == pytest.approx(value, rel=1e-12, abs=1e-9 * scale), row


SPACINGS = {
    "even": lambda rng, n: np.arange(float(n)),
    "seconds": lambda rng, n: 1.7e9 + rng.exponential(size=n).cumsum(),
    "ties": lambda rng, n: rng.poisson(0.5, n).cumsum() * 1.0,
    "bursts": lambda rng, n: np.where(rng.random(n) < 0.1, 1e7, rng.random(n)).cumsum(),
    "ticks": lambda rng, n: (
        2**61 + np.where(rng.random(n) < 0.03, 2**45, rng.integers(1, 3, n)).cumsum()
    ),
}


@given(
    st.integers(0, 2**32), st.sampled_from(list(SPACINGS)), st.integers(0, 6), st.integers(1, 30),
    st.integers(0, 2), st.booleans(), st.booleans(), st.booleans(), st.booleans(),
)  # fmt: skip
def test_each_window_is_its_own_exact_fit(
    isa, seed, spacing, degree, spare, order, center, span, gaps, weighted
):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 150)
    x, y = SPACINGS[spacing](rng, n), rng.normal(rng.choice([0, 1e6]), 1, n)
    y[rng.integers(n)] = 1e15
    y[rng.random(n) < 0.2 * gaps] = np.nan
    weights = rng.choice([0, 1e-4, 1, 3], n) if weighted else None
    window = degree + spare + 0.25 if span else degree + spare
    least = int(rng.choice([1, degree + spare]))
    result = fp.rolling_polynomial(
        None if spacing == "even" else x, y, degree, window, derivative=order, center=center,
        min_rows=least, sample_weight=weights, nan_policy="omit" if gaps else "raise",
    )  # fmt: skip
    rows = [0, n - 1, *rng.integers(n, size=5)]
    assert_exact(result, x, y, degree, window, rows, order, center, least, weights)


@pytest.mark.parametrize("window", [5, 11, 101])
@pytest.mark.parametrize("order", [0, 1, 2])
def test_smoothing_matches_savitzky_golay(isa, rng, window, order):
    y = rng.normal(size=(700, 3))
    expected = savgol_filter(y, window, 3, deriv=order, axis=0)
    for x in (None, np.arange(700)):
        result = fp.rolling_polynomial(x, y, 3, window, derivative=order, center=True)
        np.testing.assert_allclose(result, expected, atol=1e-9)


@pytest.mark.parametrize(("degree", "window"), [(5, 1001), (3, 11), (16, 40)])
def test_a_constant_stays_constant(degree, window):
    assert (fp.rolling_polynomial(None, np.ones(3000), degree, window, center=True) == 1).all()


@pytest.mark.parametrize("window", [252, 300.0])
def test_long_series_whatever_the_threads(isa, rng, threads, window):
    x, y = SPACINGS["seconds"](rng, 200_000), rng.normal(size=200_000).cumsum()
    y[100_000] = 1e300
    results = []
    for n in (1, 3):
        threads(n)
        results.append(fp.rolling_polynomial(x, y, 1, window, derivative=1, min_rows=9))
    np.testing.assert_array_equal(*results)
    rows = [5, 251, 99_999, 100_001, 100_400, 199_999, *rng.integers(200_000, size=5)]
    assert_exact(results[0], x, y, 1, window, rows, 1, least=9)


def test_durations_match_pandas_and_keep_labels(rng):
    times = pd.Timestamp("2024-01-01", tz="Europe/Paris") + pd.to_timedelta(
        rng.poisson(9, 300).cumsum(), "h"
    )
    frame = pd.DataFrame(rng.normal(size=(300, 2)), times, ["a", "b"])
    means = fp.rolling_polynomial(times, frame, 0, pd.Timedelta("2D"))
    pd.testing.assert_frame_equal(means, frame.rolling("2D").mean())
    days = pd.Series((times - times[0]) / pd.Timedelta("1D"), times, name="a")
    slopes = fp.rolling_polynomial(times, 3 * days, 1, np.timedelta64(5, "D"), derivative=1)
    pd.testing.assert_series_equal(slopes[1:], 3 + 0 * days[1:])


def test_polars_and_each_series_with_its_own_x(rng):
    pl = pytest.importorskip("polars")
    x, y = rng.random((2, 50, 2)).cumsum(axis=1)
    both = fp.rolling_polynomial(x, pl.DataFrame(y, ["a", "b"]), 1, 4.0)
    alone = fp.rolling_polynomial(x[:, 1], pl.Series("b", y[:, 1]), 1, 4.0)
    assert both["b"].equals(alone, check_names=True)


def test_ticks_that_float64_cannot_keep_apart_are_refused():
    ticks = np.array([0, 2**55, 2**55 + 1])
    with pytest.raises(ValueError, match="window of row 2 holds an x, too far"):
        fp.rolling_polynomial(ticks, [0, 1, 2], 2, 3)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("order", [0, 1])
def test_lines_through_evenly_spaced_rows(isa, rng, center, order):
    x, y = np.arange(900.0), rng.normal(size=900)
    y[400] = 1e18
    result = fp.rolling_polynomial(None, y, 1, 50, derivative=order, center=center)
    assert_exact(result, x, y, 1, 50, [*range(0, 900, 13), 899], order, center, 50)


def test_a_row_without_x_is_absent():
    x, y = [np.nan, 0, 1, np.nan, 2, 3], [9, 0, 2, 9, 4, 6]
    slopes = fp.rolling_polynomial(x, y, 1, 3, derivative=1, nan_policy="omit")
    np.testing.assert_allclose(slopes, [np.nan, np.nan, 2, np.nan, 2, 2])
    assert fp.rolling_polynomial(None, [], 1, 3).shape == (0,)


@pytest.mark.parametrize(
    ("x", "y", "window", "options", "message"),
    [
        ([0, 2, 1, 3], [0] * 4, 2, {}, r"x\[2\] is 1, less than"),
        ([0, 2, np.nan, 1], [0] * 4, 2.0, {"nan_policy": "omit"}, r"x\[3\] is 1.0, less than"),
        ([0, np.nan, 2, 3], [0] * 4, 2, {}, r"x\[1\] is nan"),
        (None, [np.nan, 0, 0, 0], 9, {}, r"y\[0\] is nan"),
        (None, [0, np.inf, 0, 0], 2, {"nan_policy": "omit"}, r"y\[1\] is inf"),
        (None, [0] * 4, 2, {"sample_weight": [1, 1, -1, 1]}, r"sample_weight\[2\]"),
        (None, [0] * 4, 1, {}, "window is 1"),
        (None, [0] * 4, -1.0, {}, "window is -1"),
        (None, [0] * 4, 2, {"min_rows": 3}, "min_rows is 3"),
        (None, [0] * 4, np.timedelta64(1, "D"), {}, "x holds no times"),
    ],
)
def test_bad_input_is_named(x, y, window, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fp.rolling_polynomial(x, y, 1, window, **options)


@pytest.mark.parametrize("rows", [5, 10, 30])
def test_rounding_does_not_change_the_rows_of_a_span(rows):
    y = np.arange(1000.0)
    hours = np.datetime64("2020-01-01", "ns") + np.arange(1000) * np.timedelta64(1, "h")
    for x in (y / 100, 1.7e9 + y / 100, np.float32(y / 100), hours):
        step = 1 / 24 if x is hours else 0.01
        trailing = fp.rolling_polynomial(x, y, 0, rows * step)
        np.testing.assert_allclose((y - trailing)[rows:], (rows - 1) / 2)
        centred = fp.rolling_polynomial(x, y, 0, 2 * rows * step, center=True)
        np.testing.assert_allclose(centred[rows:-rows], y[rows:-rows])
