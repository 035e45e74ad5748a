import copy
import datetime as dt
import decimal
import enum
import io
import os
import pickle
import uuid
import zoneinfo

import numpy as np
import pandas as pd
import pytest

import fastprml as fp
from tests.storage.results import (
    DAYS,
    GROUPS,
    MANY,
    RESULTS,
    TABLE,
    X,
    Y,
    assert_same_bits,
    loaded,
    saved,
)

NEARLY_COLLINEAR = np.c_[X, X + 1e-7 * np.sin(X * 9)]
WIDE = np.random.default_rng(0).normal(size=(200, 14))
LARGE = 2**63 + np.arange(24, dtype=np.uint64) * 3
HOURS = np.arange(24).astype("m8[h]")
CUBE = np.asfortranarray(np.stack([MANY, MANY + 1]))
IDENTIFIERS = pd.DataFrame(np.r_[np.arange(11_000), np.zeros(500, int)])
ODD_COLUMNS = pd.DataFrame(
    {"half": X, "empty": np.nan, "flag": X > 1, 7: np.where(X > 5, np.inf, X), "bin": pd.cut(X, 2)}
)
CORNERS = {
    "large integers": (lambda: fp.fit_polynomial(LARGE, Y, 2), LARGE),
    "durations": (lambda: fp.fit_polynomial(HOURS, Y, 2, intercept=False), HOURS),
    "three axes": (lambda: fp.fit_polynomial(X, CUBE, 3, axis=1), X),
    "no series": (lambda: fp.fit_polynomial(X, MANY[:, :0], 1), X),
    "collinear": (lambda: fp.fit_multivariate_polynomial(NEARLY_COLLINEAR, Y, 1), NEARLY_COLLINEAR),
    "many terms": (lambda: fp.fit_multivariate_polynomial(WIDE, WIDE[:, :2] ** 3, 2), WIDE[:3]),
    "constant": (lambda: fp.fit_multivariate_polynomial(TABLE, MANY, 0), TABLE),
    "weighted groups": (lambda: fp.fit_polynomial(DAYS, Y, 2, groups=GROUPS, sigma=X + 1), DAYS),
    "evidence": (lambda: fp.fit_bayesian_polynomial(X, CUBE, 1, prior_precision=2, axis=1), X),
    "stream of times": (lambda: fp.PolynomialAccumulator(3).add(DAYS, Y), DAYS),
    "given edges": (lambda: fp.histogram(X, bins=[-np.inf, 1, 1, np.inf], outside="drop"), X),
    "bins of durations": (lambda: fp.histogram(HOURS, bins=2), HOURS),
    "text": (lambda: fp.contingency(np.array(["b", "a", "b"]), [True, False, True]), None),
    "forgotten labels": (lambda: fp.DriftReference(IDENTIFIERS, categorical=[0]), IDENTIFIERS[:99]),
    "odd columns": (lambda: fp.DriftReference(ODD_COLUMNS, categorical=["half"]), ODD_COLUMNS),
    "huge sd": (lambda: fp.Gaussian([0, 1], sd=[1e200, 1e-200]), [[0, 1]]),
}
EVERY = RESULTS | CORNERS


@pytest.mark.parametrize("name", EVERY)
def test_what_is_loaded_gives_the_same_bits_and_the_same_file(name):
    make, x = EVERY[name]
    content = saved(result := make())
    assert_same_bits(loaded(content), result, x)
    assert saved(loaded(content)) == content == saved(make())
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        assert dict(arrays)["fastprml_format"] == 1


@pytest.mark.parametrize("name", EVERY)
def test_pickles_and_copies_hold_the_description_and_no_class(name):
    make, x = EVERY[name]
    result = make()
    for protocol in 0, 2, pickle.HIGHEST_PROTOCOL:
        assert_same_bits(pickle.loads(pickle.dumps(result, protocol)), result, x)
    assert_same_bits(copy.deepcopy(result), result, x)
    assert pickle.dumps(result, 0).count(b"fastprml") == 1


def test_every_public_fit_can_be_stored():
    stored = {type(make()) for make, _ in RESULTS.values()}
    assert {getattr(fp, name) for name in dir(fp) if name.endswith("Fit")} <= stored


@pytest.mark.parametrize("rows", [0, 2])
def test_an_accumulator_goes_on_where_it_stopped(rows):
    first = fp.PolynomialAccumulator(3).add(DAYS[:rows], Y[:rows])
    second = loaded(saved(first))
    assert_same_bits(*(part.add(DAYS[rows:], Y[rows:]) for part in (second, first)), DAYS)


def test_estimators_last_through_joblib(tmp_path):
    joblib, models = pytest.importorskip("joblib"), pytest.importorskip("fastprml.sklearn")
    for model, y in (models.PolynomialRegressor(2), Y), (models.GaussianClassifier(), Y > 9):
        joblib.dump(model.fit(TABLE, y), path := tmp_path / type(model).__name__)
        assert b"fastprml.storage" in path.read_bytes()
        again = joblib.load(path, mmap_mode="r")
        np.testing.assert_array_equal(again.predict(TABLE), model.predict(TABLE))


OSLO = zoneinfo.ZoneInfo("Europe/Oslo")
LABELS = [
    "a\0\ud800é",
    b"\0\xff",
    2**70,
    0.1,
    True,
    ("a", (1, None), pd.Timestamp("2020-01-01")),
    decimal.Decimal("1.10"),
    uuid.UUID(int=7),
    dt.date(2020, 2, 29),
    dt.time(1, 2, 3),
    dt.datetime(2020, 1, 1, 0, 0, 0, 5),
    dt.datetime(2020, 10, 25, 2, 30, tzinfo=OSLO, fold=1),
    dt.datetime(2020, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=-3.5))),
    dt.timedelta(-1, 2, 3),
    np.datetime64("2020-01"),
    np.timedelta64(3, "15m"),
    pd.Timestamp("2020-01-01 00:00:00.000000001", tz="Asia/Tokyo"),
    pd.Timedelta(1, "ns"),
    pd.Period("2020Q3"),
    pd.Interval(0.5, 2.0, "left"),
]


@pytest.mark.parametrize("label", LABELS, ids=lambda label: type(label).__name__)
def test_labels_keep_their_value_and_type(label):
    table = fp.contingency(pd.Series([1], name=label))
    name = loaded(saved(table)).to_frame().index.name
    assert (type(name), repr(name)) == (type(label), repr(label))


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series(DAYS),
        pd.Series(DAYS.date),
        pd.Series(pd.period_range("2020-01", periods=3, freq="M")),
        pd.cut(pd.Series(X), 3),
        pd.Series([("a", 1), ("b", 2)]),
        pd.Series([2**70, -1]),
        np.array(["b", "a"], np.dtypes.StringDType()),
        np.array([], int),
    ],
)
def test_levels_survive_and_still_match(labels):
    table = fp.contingency(labels)
    pd.testing.assert_frame_equal((loaded(saved(table)) + table).to_frame(), table.to_frame() * 2)


def test_zones_and_column_names_are_still_checked():
    with pytest.raises(TypeError, match="zoned datetimes"):
        loaded(saved(RESULTS["fit_of_zoned_times"][0]()))(DAYS.tz_localize(None))
    assert str(loaded(saved(fp.histogram(DAYS))).to_frame().index.left.tz) == "Europe/Oslo"
    frame = pd.DataFrame(MANY, columns=pd.MultiIndex.from_tuples([("a", 2), ("a", 1), ("b", 1)]))
    fit = fp.fit_polynomial(X, frame, 1)
    np.testing.assert_array_equal(loaded(saved(fit)).rms(X, frame.iloc[:, ::-1]), fit.rms(X, frame))


def test_calendars_and_dimensions_survive():
    xarray, cftime = pytest.importorskip("xarray"), pytest.importorskip("cftime")
    dates = cftime.num2date(np.arange(24) * 15, "days since 2000-02-30", "360_day")
    y = xarray.DataArray(MANY, {"time": dates, "start": dates[:3]}, ("time", "start"))
    for result in fp.fit_polynomial(y.time, y, 1), fp.histogram(dates, bins=2):
        assert_same_bits(loaded(saved(result)), result, dates)
    fit = fp.fit_polynomial(y.time, y, 1)
    np.testing.assert_array_equal(loaded(saved(fit)).rms(y.time, y.T[::-1]), fit.rms(y.time, y))
    assert repr(loaded(saved(fp.contingency(dates))).levels) == repr(fp.contingency(dates).levels)
    with pytest.raises(TypeError, match="360_day calendar"):
        loaded(saved(fit))(DAYS)


class Colour(enum.Enum):
    RED = 1


def test_other_labels_are_refused_by_save_but_pickle(tmp_path):
    table, path = fp.contingency(pd.Series([1], name=Colour.RED)), tmp_path / "table"
    path.write_bytes(b"before")
    with pytest.raises(TypeError, match=r"Colour.RED.*cannot be stored"):
        fp.save(table, path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"before"]
    assert pickle.loads(pickle.dumps(table)).to_frame().index.name is Colour.RED


def test_a_full_disk_leaves_the_file_as_it_was(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "kept").write_bytes(b"before")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*kept"):
        fp.save(fp.Gaussian(0, sd=1), path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"before"]


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes and pipes")
def test_links_modes_and_pipes(tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (link := tmp_path / "link").symlink_to(target)
    fp.save(fp.Gaussian(3, sd=1), str(link))
    assert (link.is_symlink(), target.stat().st_mode & 0o777, fp.load(target).mean) == (1, 0o600, 3)
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        fp.save(fp.Gaussian(4, sd=1), pipe)
    with open(reading, "rb") as pipe:
        assert fp.load(pipe).mean == 4


def test_wrong_arguments(tmp_path):
    gaussian = fp.Gaussian(0, sd=1)
    with pytest.raises(TypeError, match="result is of type str"):
        fp.save("file.npz", gaussian)
    with pytest.raises(TypeError, match="binary mode"):
        fp.save(gaussian, io.StringIO())
    with pytest.raises(TypeError, match="file is of type bytes"):
        fp.load(saved(gaussian))
    with pytest.raises(FileNotFoundError, match="wanted"):
        fp.save(gaussian, tmp_path / "absent" / "wanted")
