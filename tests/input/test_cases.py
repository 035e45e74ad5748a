"""Input that is easy to misread."""

import datetime
import decimal
import io
import subprocess
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import fastprml as fp

BIG = 1_700_000_000_000_000_000
MOSTLY_ONES = pd.Series([1] * 9 + [0])


def test_value_counts_are_matched_with_the_classes():
    for shares in (
        MOSTLY_ONES.value_counts(normalize=True),
        pl.Series("y", MOSTLY_ONES).value_counts(sort=True, normalize=True),
        {1: 0.9, 0: 0.1},
        fp.contingency(MOSTLY_ONES),
    ):
        adjusted = fp.adjust_priors([[0.5, 0.5]], training_priors=[0.5, 0.5], true_priors=shares)
        assert_allclose(adjusted, [[0.1, 0.9]])
    weights = 1 / MOSTLY_ONES.value_counts()
    loss = fp.softmax_cross_entropy([[0, 2], [0, 2]], [0, 1], class_weight=weights)
    assert loss == pytest.approx(1.927, abs=5e-4)
    assert fp.kl_divergence(MOSTLY_ONES.value_counts(), [1, 9]) == 0
    assert fp.kl_divergence(pd.Series({2: 3, 0: 1}), [1, 0, 3]) == 0


def test_unsorted_labels_beside_an_array_are_refused():
    shares = pd.Series({"dog": 0.9, "cat": 0.1})
    for function in (fp.posterior, fp.kl_divergence):
        with pytest.raises(ValueError, match="not sorted"):
            function(shares, [0.5, 0.5])
    assert_allclose(fp.posterior(shares.sort_index(), [0.5, 0.5]).probabilities, [0.1, 0.9])
    with pytest.raises(ValueError, match="'eel', which prior lacks"):
        fp.posterior(shares, pd.Series({"cat": 0.5, "eel": 0.5}))


def test_classes_name_the_columns():
    table, names = np.array([[0.7, 0.3], [0.2, 0.8], [0.6, 0.4]]), ["yes", "no"]
    text, indices = ["yes", "no", "no"], [0, 1, 1]
    for function in (fp.categorical_cross_entropy, fp.calibration_error):
        expected = function(table, indices)
        assert function(table, text, classes=names) == expected
        assert function(pd.DataFrame(table, columns=names), pd.Series(text)) == expected
        assert function(pl.DataFrame(table, names, orient="row"), pl.Series(text)) == expected
        with pytest.raises(ValueError, match=r"labels\[1\] is 'maybe'"):
            function(table, ["yes", "maybe", "no"], classes=names)


def test_a_dimension_picks_the_axis():
    slopes = np.arange(4.0)
    cube = xr.DataArray(np.outer(slopes, range(4)), {"time": range(4)}, ("lat", "time")) + 7
    fit = fp.fit_polynomial(cube.time, cube, 1)
    assert_allclose(fit.coefficients[1], slopes, atol=1e-14)
    assert_allclose(fit.rms(cube.time, cube.T), 0, atol=1e-14)
    assert_allclose(
        fp.fit_polynomial(range(4), cube, 1, axis="time").coefficients, fit.coefficients
    )
    for function in (fp.expectation, fp.entropy, fp.logsumexp, fp.softmax):
        assert_allclose(function(cube, axis="lat"), function(cube.values, axis=0))
    with pytest.raises(ValueError, match="runs along 'lat'"):
        fp.fit_polynomial(cube.time, cube, 1, sample_weight=cube.lat + 1)


def test_the_series_of_a_fit_are_matched_by_column():
    frame = pd.DataFrame({"up": [0.0, 1, 2], "down": [2.0, 1, 0]})
    assert_allclose(
        fp.fit_polynomial([0, 1, 2], frame, 1).rms([0, 1, 2], frame[["down", "up"]]), 0, atol=1e-15
    )


HOURS = pd.date_range("2024-03-09", periods=60, freq="h", tz="America/New_York")
ZONED = [
    HOURS,
    pd.Series(HOURS),
    pl.Series(HOURS),
    pa.array(HOURS),
    list(HOURS.to_pydatetime()),
    pd.Series(HOURS, dtype=pd.ArrowDtype(pa.timestamp("s", "America/New_York"))),
]
DAYS = np.datetime64("2024-01-01") + np.arange(60)
NAIVE = [
    DAYS,
    DAYS.tolist(),
    pl.Series(DAYS),
    pa.array(DAYS),
    pd.period_range("2024-01-01", periods=60),
    xr.DataArray(DAYS.astype("M8[ns]")),
]


@pytest.mark.parametrize(("kinds", "per_day", "others"), [(ZONED, 24, NAIVE), (NAIVE, 1, ZONED)])
def test_times_of_any_library(kinds, per_day, others):
    for times in kinds:
        fit, counted = fp.fit_polynomial(times, np.arange(60), 1), fp.histogram(times, bins=4)
        assert fit.coefficients[1] == pytest.approx(per_day)
        assert counted.counts.tolist() == [15] * 4
        assert (counted.density * 59 / per_day).tolist() == pytest.approx([1] * 4)
        for same in kinds:
            assert_allclose(fit(same), range(60), atol=1e-9)
            assert fp.histogram(same, bins=counted).counts.tolist() == [15] * 4
        for other in others:
            with pytest.raises(TypeError, match=r"(zoned.*naive|naive.*zoned) datetimes"):
                fit(other)
            with pytest.raises(TypeError, match=r"(zoned.*naive|naive.*zoned) datetimes"):
                fp.histogram(other, bins=counted)


def test_histograms_of_times_take_times_for_bins():
    days = np.append(DAYS, np.datetime64("NaT"))
    months = np.array(["2024-01", "2024-02", "2024-03"], "M8[M]")
    assert fp.histogram(days, bins=months, nan_policy="count").counts.tolist() == [31, 29, 1]
    limits = datetime.date(2024, 1, 1), datetime.date(2024, 1, 11)
    assert fp.histogram(DAYS, bins=2, range=limits, outside="drop").counts.tolist() == [5, 6]
    spans = fp.histogram(DAYS - DAYS[0], bins=3, strategy="quantile")
    assert spans.counts.tolist() == [20] * 3
    assert spans.edges[0][1] == np.timedelta64(468, "h")
    with pytest.raises(ValueError, match=r"samples\[60\] is NaT"):
        fp.histogram(days)
    with pytest.raises(ValueError, match=r"samples\[11\] is 2024-01-12, outside"):
        fp.histogram(DAYS, range=limits)
    with pytest.raises(TypeError, match="bins are over numbers"):
        fp.histogram(DAYS, bins=[0, 1])


@pytest.mark.parametrize("calendar", ["360_day", "noleap"])
def test_a_calendar_counts_its_own_days(calendar):
    pytest.importorskip("cftime")
    times = xr.date_range("2000-02-01", periods=90, calendar=calendar, use_cftime=True)
    fit = fp.fit_polynomial(times, np.arange(90), 1)
    assert fit.coefficients[1] == pytest.approx(1)
    assert fit.rms_error < 1e-12
    assert fp.histogram(times, bins=3).counts.tolist() == [30] * 3
    with pytest.raises(TypeError, match="calendar"):
        fit(DAYS)


def test_arrow_keeps_its_nulls_and_its_integers():
    file = io.BytesIO()
    pd.DataFrame({"c": pd.Categorical(["a", "b", None, "a"])}).to_parquet(file)
    column = pyarrow.parquet.read_table(file)["c"]
    assert fp.contingency(column, nan_policy="omit").counts.tolist() == [2, 1]
    large = fp.contingency(pa.array([2**60 + 1, 2**60 + 2, None]), nan_policy="omit")
    assert large.levels[0].tolist() == [2**60 + 1, 2**60 + 2]


def test_arrow_columns_are_numbers_or_labels_by_their_type(rng):
    values = rng.permutation(300)
    table = pa.table(
        {
            "decimal": [decimal.Decimal(int(v)) / 4 for v in values],
            "time": pa.array(values, pa.timestamp("s")),
            "dictionary": pa.array(values).dictionary_encode(),
        }
    )
    for X in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert_allclose(fp.mutual_information_scores(X, values < 150, base=2), [1, 1, 0], atol=0.01)


def test_frames_of_any_library_fit_and_predict(rng):
    columns = {"b": rng.random(20), "a": rng.integers(0, 9, 20)}
    y = columns["b"] - 2 * columns["a"]
    for make in (pa.table, pl.DataFrame, pd.DataFrame):
        fit = fp.fit_multivariate_polynomial(make(columns), y, 1)
        assert_allclose(fit(make(dict(sorted(columns.items())))), y, atol=1e-12)
        with pytest.raises(TypeError, match=r"X\['t'\] holds values of type datetime64"):
            fp.fit_multivariate_polynomial(make(columns | {"t": DAYS[:20].astype("M8[ms]")}), y, 1)


def test_tallies_are_compared_by_label():
    first, second = (
        pl.Series("v", list(s)).value_counts(sort=True) for s in ("a" * 9 + "b", "a" + "b" * 9)
    )
    assert fp.js_divergence(first, second) == pytest.approx(0.368, abs=5e-4)
    assert fp.entropy(first) == fp.entropy([9, 1])
    times = pd.Series(HOURS[[0, 1, 1, 2]])
    assert fp.js_divergence(fp.contingency(times), pd.crosstab([0] * 4, times)) == 0
    frame = pl.DataFrame({"a": list("xxy"), "b": list("yxy")})
    tallies = frame.group_by("a", "b").len(), frame.group_by("b", "a").len()
    assert fp.js_divergence(*tallies) == fp.js_divergence(tallies[0], fp.contingency(*frame)) == 0


def test_a_far_date_does_not_wrap():
    far, near = np.array(["9999-01-01"], "M8[D]"), np.array(["2020-01-01"], "M8[ns]")
    with pytest.raises(ValueError, match="9999-01-01, beyond the range"):
        fp.contingency(far) + fp.contingency(near)


@pytest.mark.parametrize("name", ["float8_e5m2", "float8_e4m3fn", "int4"])
def test_unknown_number_types_are_converted(name):
    ones = np.ones(64, getattr(ml_dtypes, name))
    assert fp.sigmoid(ones).tobytes() == fp.sigmoid(np.ones(64, np.float32)).tobytes()
    assert (
        fp.histogram(ones, bins=1).counts
        == fp.contingency(ones).counts
        == fp.entropy(ones) ** 0 * 64
    )


def test_rounded_probabilities_are_accepted_everywhere(rng):
    softmax = fp.softmax(rng.normal(size=(50, 40))).astype(ml_dtypes.bfloat16).astype(np.float32)
    for table in (np.full((1, 3), 0.333), softmax):
        assert fp.decide(table).tolist() == table.argmax(axis=1).tolist()
        assert fp.categorical_cross_entropy(table, table) > 0
        assert fp.expectation(np.ones(table.shape[1]), table[0]) == pytest.approx(1)


def test_errors_point_at_the_cause():
    with pytest.raises(TypeError, match=r"y\[1\] is '<LOD'"):
        fp.fit_polynomial([0, 1, 2], pd.Series(["3", "<LOD", "5"]), 1)
    with pytest.raises(ValueError, match="sigmoid_cross_entropy"):
        fp.softmax_cross_entropy([[2.0], [-3.0]], [1, 0])


def test_one_weight_stands_for_all(rng):
    x, y = rng.random((2, 9))
    assert fp.minkowski_loss(x, y, 2, sample_weight=2.0) == pytest.approx(
        fp.minkowski_loss(x, y, 2)
    )
    assert fp.histogram(x, bins=1, sample_weight=2.0).counts == 18


def test_tensors_that_need_a_gradient_are_refused():
    torch = pytest.importorskip("torch")
    z = torch.ones(2, 3, requires_grad=True) * 1
    for call in (
        lambda: fp.softmax_kl_divergence(z.detach(), z),
        lambda: fp.softmax(z.detach(), out=z),
    ):
        with pytest.raises(ValueError, match=r"detach\(\).*no_grad\(\).*fastprml.torch"):
            call()
        with torch.no_grad():
            assert np.isfinite(call()).all()


def test_large_integers_keep_their_digits():
    stamps = BIG + np.arange(10)
    for gapped in (pd.Series([*stamps, None], dtype="Int64"), np.ma.masked_equal([*stamps, 0], 0)):
        assert fp.variance(gapped, nan_policy="omit") == 8.25
        assert fp.fit_polynomial(range(11), gapped, 1, nan_policy="omit").coefficients[1] == 1
    assert_allclose(fp.covariance(pd.DataFrame({"t": stamps, "v": np.arange(10.0)})), 8.25)
    halves = (
        fp.PolynomialAccumulator(1).add(i, stamps[0] + 301 * i) for i in np.arange(10).reshape(2, 5)
    )
    assert sum(halves).fit().coefficients[1] == pytest.approx(301, 1e-9)
    both = fp.fit_polynomial(range(10), np.c_[stamps, -stamps], 1)
    assert_allclose(both.coefficients, [[BIG, -BIG], [1, -1]])
    assert fp.select_polynomial(range(10), stamps, range(3)).degree == 1
    assert_allclose(fp.fit_multivariate_polynomial(np.c_[:10], stamps, 1).coefficients, [BIG, 1])
    with pytest.raises(ValueError, match=r"X\[:, 0\] holds integers near 1.7e\+18"):
        fp.fit_multivariate_polynomial(stamps[:, None], range(10), 1)
    close = np.ma.array([2**60 - 1, 2**60 + 1, 0], mask=[0, 0, 1])
    assert fp.histogram(close, bins=[0, 2.0**60, 2.0**61], nan_policy="count").counts.tolist() == [
        1,
        1,
        1,
    ]


def test_counts_can_be_looked_at():
    sky, wet = (
        pd.Series(["rain", "sun", "sun", None], name="sky"),
        pd.Series([1, 0, 0, 1], name="wet"),
    )
    table = fp.contingency(sky, wet, nan_policy="omit")
    assert repr(table).splitlines() == [
        "Contingency(2 x 2 levels, total=3)",
        "        0  1",
        "  rain  0  1",
        "  sun   2  0",
    ]
    pd.testing.assert_frame_equal(table.to_frame(), pd.crosstab(sky, wet))
    assert_allclose(fp.marginal(table, 0), [1 / 3, 2 / 3])
    assert_allclose(fp.conditional(table, 0), [[0, 1], [1, 0]])
    assert (
        fp.contingency(sky, wet, wet, nan_policy="count").to_frame().loc[("sun", 0, 0), "count"]
        == 2
    )
    assert fp.contingency(HOURS).to_frame().index.equals(HOURS)
    counted = fp.histogram([0, 1, 2, np.nan], bins=2, nan_policy="count")
    assert repr(counted).splitlines()[1:] == ["  [0, 1)   1", "  [1, 2]   2", "  missing  1"]
    assert counted.to_frame().loc[1.5, "count"] == 2
    assert fp.histogram(HOURS, range(60), bins=2).to_frame().index[0].left == HOURS[0]
    assert "\n" not in repr(fp.histogram(range(99), bins=50))


@pytest.mark.process
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_numeric_frame_is_not_copied_whole(rng, make):
    frame, y = make({f"c{j}": rng.random(400_000) for j in range(20)}), np.arange(400_000) % 2
    for call in (fp.expectation, fp.variance, lambda X: fp.mutual_information_scores(X, y)):
        call(frame)
        tracemalloc.start()
        call(frame)
        assert tracemalloc.get_traced_memory()[1] < 0.5 * 400_000 * 20 * 8
        tracemalloc.stop()


@pytest.mark.process
def test_plain_input_imports_no_frame_library():
    program = (
        "import sys, fastprml as fp; fp.fit_polynomial([0, 1], [1, 2], 1); fp.contingency(['a']);"
        "fp.decide([[0.5, 0.5]]); assert not {'narwhals', 'pandas'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_an_array_of_string_labels_points_to_classes():
    with pytest.raises((TypeError, ValueError), match="classes="):
        fp.calibration_error(np.array([[0.4, 0.6]]), np.array(["b"]))


def test_a_fit_matches_later_frames_to_its_series_by_label():
    x = np.arange(6.0)
    X, Y = pd.DataFrame({"a": x + 100, "b": x}), pd.DataFrame({"b": x, "a": 10 * x})
    fit = fp.fit_polynomial(X, Y, 1, sigma=1.0)
    np.testing.assert_allclose(fit(X), Y, atol=1e-12)
    np.testing.assert_allclose(fit.rms(X, Y), 0, atol=1e-12)
    fit = fp.fit_polynomial(x, Y, 1, sigma=1.0)
    np.testing.assert_allclose(fit.residuals(2.0, Y.iloc[2][["a", "b"]]), 0, atol=1e-12)
    sigma = pd.DataFrame({"a": [1.0], "b": [100.0]})
    for at, own, plain in [([2.0], sigma, [[100, 1]]), (2.0, sigma.iloc[0], [100, 1])]:
        np.testing.assert_array_equal(
            fit.prediction_interval(at, sigma=own), fit.prediction_interval(at, sigma=plain)
        )


def test_classes_in_another_order_do_not_rename_a_frames_columns():
    frame = pd.DataFrame([[0.9, 0.1], [0.2, 0.8]], columns=["spam", "ham"])
    loss = fp.categorical_cross_entropy(frame, ["spam", "ham"], classes=["ham", "spam"])
    assert loss == pytest.approx(-np.log(0.72) / 2)


def test_long_arrow_text_keeps_its_gaps_and_late_labels():
    words = ["b", None, "a"] * 100_000 + ["late"]
    table = fp.contingency(pytest.importorskip("pyarrow").array(words), nan_policy="count")
    assert table.levels[0][:3].tolist() == ["a", "b", "late"]
    assert table.counts.tolist() == [100_000, 100_000, 1, 100_000]
