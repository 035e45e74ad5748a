"""Data as users hold it, and the errors for data that cannot be fitted."""

import datetime

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastprml as fp
from tests.awkward import LAYOUTS
from tests.polynomial.reference import Exact, assert_accurate

TYPES = ["f8", "f4", "f2", "g", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", ml_dtypes.bfloat16]


@pytest.mark.parametrize("dtype", TYPES)
def test_types_and_layouts_give_the_same_bits(isa, rng, dtype):
    x, y, weights = (rng.uniform(1, 100, (3, 203)) * [[1], [1], [0.1]]).astype(dtype)
    if np.dtype(dtype).kind != "u":
        y = -y
    plain = fp.fit_polynomial(
        x.astype(float), y.astype(float), 3, sample_weight=weights.astype(float)
    )
    for layout in LAYOUTS.values():
        fit = fp.fit_polynomial(layout(x), layout(y), 3, sample_weight=layout(weights))
        np.testing.assert_array_equal(fit.coefficients, plain.coefficients)
        np.testing.assert_array_equal(fit(layout(x)), plain(x.astype(float)))


def test_every_half_precision_number_is_read_exactly():
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    identity = fp.fit_polynomial([0, 1], [0, 1], 1)
    np.testing.assert_array_equal(identity(values), values.astype(float))


@pytest.mark.parametrize(
    "y",
    [
        [1, 3, None, 7],
        [1, 3, np.nan, 7],
        np.ma.array([1, 3, 999, 7], mask=[0, 0, 1, 0]),
        pd.Series([1, 3, pd.NA, 7], dtype="Int64"),
        pl.Series([1, 3, None, 7]),
    ],
    ids=lambda y: type(y).__module__,
)
def test_gaps(y):
    x = [0, 1, 2, 3]
    with pytest.raises(ValueError, match=r"y\[2\] is nan.*nan_policy='omit'"):
        fp.fit_polynomial(x, y, 1)
    for options in ({"nan_policy": "omit"}, {"sample_weight": [1, 1, 0, 1]}):
        fit = fp.fit_polynomial(x, y, 1, **options)
        assert (fit.coefficients.tolist(), fit.n_observations) == ([1, 2], 3)
        assert fp.fit_polynomial(y, x, 1, **options).coefficients.tolist() == [-0.5, 0.5]


@pytest.mark.parametrize("rows", [20, 700, 300_000])
@pytest.mark.parametrize("degree", [0, 2])
def test_a_bad_value_is_named_unless_its_weight_is_zero(isa, rng, rows, degree):
    for name, value in [("x", np.nan), ("x", np.inf), ("y", np.nan), ("y", -np.inf)]:
        given = {"x": rng.random(rows), "y": rng.random(rows)}
        at = rows - 3
        expected = fp.fit_polynomial(*(np.delete(a, at) for a in given.values()), degree)
        given[name][at] = value
        for policy in ["raise", "omit"][: 1 + np.isinf(value)]:
            with pytest.raises(ValueError, match=rf"{name}\[{at}\] is {value}"):
                fp.fit_polynomial(**given, degree=degree, nan_policy=policy)
        fit = fp.fit_polynomial(**given, degree=degree, sample_weight=np.arange(rows) != at)
        np.testing.assert_allclose(fit.standard_errors, expected.standard_errors, rtol=1e-10)


@pytest.mark.parametrize("policy", ["raise", "omit"])
@pytest.mark.parametrize(
    ("name", "value"),
    [("sample_weight", v) for v in (-1.0, np.nan, np.inf)]
    + [("sigma", v) for v in (0.0, -1.0, np.nan, np.inf)],
)
def test_bad_weights(name, value, policy):
    with pytest.raises(ValueError, match=rf"{name}\[2\] is {value}"):
        fp.fit_polynomial(
            [0, 1, 2, 3], [1, 2, 4, 4], 1, nan_policy=policy, **{name: [1, 1, value, 1]}
        )


def test_an_omitted_row_may_lack_its_sigma():
    fit = fp.fit_polynomial([0, 1, 2], [1, np.nan, 5], 1, sigma=[1, np.nan, 1], nan_policy="omit")
    assert fit.coefficients.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("x", "y", "degree", "options", "error", "message"),
    [
        ([3, 3, 3, 3], [1, 2, 4, 5], 1, {}, ValueError, "1 distinct value, and degree 1 needs 2"),
        (np.arange(9000) % 3, np.arange(9000), 3, {}, ValueError, "3 distinct values"),
        ([1, 2], [1, 2], 4, {}, ValueError, "2 distinct values"),
        (
            [0, 1, 1],
            [1, 2, 3],
            2,
            {"intercept": False},
            ValueError,
            "1 distinct value other than 0",
        ),
        ([], [], 0, {}, ValueError, "no samples"),
        ([1], [1], 0, {"sample_weight": [0], "ridge": 1}, ValueError, "no samples"),
        ([1, 2], [1, 2], 101, {}, ValueError, "limit of 100"),
        ([1, 2], [1, 2], -1, {}, ValueError, "degree is -1"),
        ([1, 2], [1, 2], 1.5, {}, TypeError, "whole number"),
        ([1, 2], [1, 2], 1, {"ridge": -1}, ValueError, "ridge is -1"),
        ([1, 2], [1, 2], 1, {"ridge": np.nan}, ValueError, "ridge is nan"),
        ([1, 2], [1, 2], 1, {"sigma": 1, "sample_weight": [1, 1]}, ValueError, "both given"),
        ([1, 2], [1, 2], 1, {"sample_weight": [1]}, ValueError, r"sample_weight has shape \(1,\)"),
        ([1, 2], [1, 2], 1, {"nan_policy": "drop"}, ValueError, "nan_policy"),
        ([1, 2], [1, 2], 1, {"axis": 1}, ValueError, "axis is 1"),
        ([1, 2, 3], [1, 2], 1, {}, ValueError, r"x has shape \(3,\)"),
        ([[1, 2], [3, 4]], [1, 2], 1, {}, ValueError, "fit_multivariate_polynomial"),
        (1, 1, 0, {}, ValueError, r"y has shape \(\)"),
        ([1, 2], [1j, 2], 1, {}, TypeError, "complex"),
        (["a", "b"], [1, 2], 1, {}, TypeError, "not a real number"),
        (np.array([1, 2], "m8[M]"), [1, 2], 1, {}, TypeError, "no number of days"),
    ],
)
def test_refusals(x, y, degree, options, error, message):
    with pytest.raises(error, match=message):
        fp.fit_polynomial(x, y, degree, **options)


def test_constant_x_has_a_mean():
    assert fp.fit_polynomial([3, 3, 3, 3], [1, 2, 4, 5], 0).coefficients.tolist() == [3]


def test_a_rare_value_of_x_is_found(isa):
    x = np.zeros(400_000)
    x[[12_345, 333_333]] = 1, 2
    np.testing.assert_allclose(
        fp.fit_polynomial(x, 1 + x**2, 2).coefficients, [1, 0, 1], atol=1e-14
    )


DAYS = np.datetime64("2024-02-20") + np.arange(0, 60, 3)
TIMES = {
    **{unit: DAYS.astype(f"M8[{unit}]") for unit in ("D", "h", "10m", "s", "us", "ns")},
    "big-endian": DAYS.astype(">M8[s]"),
    "dates": DAYS.tolist(),
    "datetimes": DAYS.astype("M8[s]").tolist(),
    "pandas": pd.DatetimeIndex(DAYS),
    "zoned": pd.Series(pd.DatetimeIndex(DAYS, tz="UTC").tz_convert("Etc/GMT-9")),
    "timestamps": list(pd.DatetimeIndex(DAYS, tz="UTC").tz_convert("Etc/GMT+5")),
    "polars": pl.Series(DAYS),
}


@pytest.mark.parametrize("form", TIMES)
def test_datetimes_count_in_days(rng, form):
    y = rng.normal(size=len(DAYS))
    fit, exact = fp.fit_polynomial(TIMES[form], y, 3), Exact(DAYS.astype(int), y, 3)
    np.testing.assert_allclose(fit.coefficients, exact.coefficients, rtol=1e-12)
    np.testing.assert_allclose(fit.standard_errors, exact.standard_errors, rtol=1e-12)
    zoned = {"zoned", "timestamps"}
    for other in zoned if form in zoned else TIMES.keys() - zoned:
        np.testing.assert_allclose(fit(TIMES[other]), exact(DAYS.astype(int)), atol=1e-13)
    np.testing.assert_allclose(
        fit.derivative(TIMES[form]), fit.to_numpy().deriv()(DAYS.astype(int)), atol=1e-11
    )
    noon = datetime.datetime(2024, 3, 1, 12, tzinfo=datetime.UTC if form in zoned else None)
    assert fit(noon) == pytest.approx(exact([19783.5])[0], abs=1e-13)
    with pytest.raises(TypeError, match="x holds numbers"):
        fit(19783.5)


def test_nanoseconds_are_centred_before_rounding():
    k = np.arange(9)
    x = np.datetime64("2025-06-01T00:00:00.000000001") + k
    np.testing.assert_allclose(fp.fit_polynomial(x, k**2, 2)(x), k**2, atol=1e-12)
    ticks = x.astype(np.int64)
    assert_accurate(fp.fit_polynomial(ticks, k % 4, 2), Exact(ticks, k % 4, 2))


def test_timedeltas_months_and_missing_times():
    spans = np.array([0, 12, "NaT", 36], "m8[h]")
    with pytest.raises(ValueError, match=r"x\[2\] is NaT"):
        fp.fit_polynomial(spans, [1, 2, 9, 4], 1)
    for x in (spans, spans.tolist(), list(pd.to_timedelta(spans))):
        fit = fp.fit_polynomial(x, [1, 2, 9, 4], 1, nan_policy="omit")
        assert fit.coefficients == pytest.approx([1, 2], rel=1e-14)
        np.testing.assert_allclose(fit(spans), [1, 2, np.nan, 4])
    months = np.arange(4).astype("M8[M]")
    assert fp.fit_polynomial(months, [0, 31, 59, 90], 1).coefficients.tolist() == [0, 1]


def test_ridge_on_datetimes_penalises_days(rng):
    y = rng.normal(size=len(DAYS))
    fit = fp.fit_polynomial(TIMES["ns"], y, 3, ridge=0.5)
    np.testing.assert_allclose(
        fit.coefficients, Exact(DAYS.astype(int), y, 3, ridge=0.5).coefficients, rtol=1e-11
    )


@pytest.mark.process
def test_more_rows_than_32_bits_count():
    rows = 2**31 + 70
    fit = fp.fit_polynomial(np.broadcast_to(1.0, rows), np.broadcast_to(2.5, rows), 0)
    assert (fit.n_observations, fit.coefficients.tolist()) == (rows, [2.5])
