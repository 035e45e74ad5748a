"""DriftReference."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.spatial.distance import jensenshannon

import fastprml as fp

FIGURES = ["psi", "js", "p_value", "missing", "unseen"]


def drift(reference, batch, **options):
    before, after = (pd.DataFrame({"x": x}) for x in (reference, batch))
    row = fp.DriftReference(before, **options).compare(after).iloc[0]
    assert np.isfinite(row).all()
    return row


def words(numbers):
    return np.char.add("w", numbers.astype(str)).astype(object)


def test_every_kind_of_drift_shows(rng):
    n = 5000
    x, flag, gaps = rng.normal(size=n), rng.integers(0, 2, n), rng.random(n) < 0.9
    days = np.datetime64("2024-01-01") + rng.integers(0, 90, n)
    for reference, batch, missing, unseen in [
        (np.zeros(n), np.full(n, 250.0), 0, 1),
        (flag, np.where(flag, 1, -999), 0, 1 - flag.mean()),
        (x, np.where(x > np.quantile(x, 0.9), 1000 * x, x), 0, 0.1),
        (x, np.where(gaps, np.nan, x), gaps.mean(), 0),
        (x, np.where(gaps, np.inf, x), 0, gaps.mean()),
        (["a"] * 700 + ["b"] * 300, ["a"] * 400 + ["b"] * 600, 0, 0),
        (words(flag), np.where(gaps, None, words(flag)), gaps.mean(), 0),
        (flag > 0, np.ones(n, bool), 0, 0),
        (days, days + 90, 0, 1),
        (days, [None] * 50, 1, 0),
        (words(flag), [np.nan] * 50, 1, 0),
        ([None] * 50, x, 0, 1),
        (np.full(50, np.nan), words(flag), 0, 1),
    ]:
        row = drift(reference, batch)
        assert row.psi > 0.25
        assert row.js > 0.02
        assert row.p_value < 1e-9
        assert [row.missing, row.unseen] == pytest.approx([missing, unseen])


def test_figures_follow_their_formulas():
    p, q = np.array([500, 300, 150, 50]), np.array([90, 80, 20, 10])
    for values in (["a", "b", "c", None], [1.0, 2.0, 3.0, np.nan]):
        row = drift(np.repeat(values, p), np.repeat(values, q))
        a, b = (p + 0.5) / (p + 0.5).sum(), (q + 0.5) / (q + 0.5).sum()
        assert row.psi == pytest.approx((a - b) @ np.log(a / b))
        assert row.js == pytest.approx(jensenshannon(p, q) ** 2)
        assert row.p_value == pytest.approx(fp.independence_test([p, q]).p_value)


@pytest.mark.parametrize(("n", "m"), [(5000, 5000), (50_000, 1000), (2000, 20_000)])
def test_unchanged_columns_stay_quiet(rng, n, m):
    def draw(rows):
        kinds = [
            lambda: rng.integers(0, 5000, rows),
            lambda: rng.integers(0, 30_000, rows),
            lambda: rng.zipf(1.3, rows) % 10**9,
            lambda: rng.integers(0, 2**50, rows),
            lambda: rng.lognormal(size=rows) * (rng.random(rows) < 0.03),
            lambda: np.where(rng.random(rows) < 0.001, np.nan, rng.normal(size=rows)),
        ]
        return np.column_stack([kind() for kind in kinds for _ in range(20)])

    report = fp.DriftReference(draw(n), categorical=range(80)).compare(draw(m))
    assert report["psi"].max() < 0.1
    assert report["p_value"].min() > 1e-4
    assert (report["p_value"] < 0.05).sum() <= 12


def test_changes_among_many_rare_labels_show(rng):
    usual, batch = rng.integers(0, 5000, (2, 50_000))
    renamed = drift(words(usual), words(np.where(batch < 500, batch + 5000, batch)))
    assert renamed.psi > 0.25
    assert renamed.unseen == pytest.approx(0.1, abs=0.01)
    assert drift(words(usual), words(batch % 1000)).psi > 0.25


def test_size_does_not_grow_with_the_rows(rng):
    def made(n):
        columns = {"id": words(np.arange(n)), "x": rng.random(n), "k": words(np.arange(n) % 9)}
        return fp.DriftReference(pd.DataFrame(columns))

    assert len(pickle.dumps(made(100_000))) < len(pickle.dumps(made(20_000))) + 100 < 5000


def test_unseen_allows_for_labels_that_were_not_kept(rng):
    usual, batch = rng.integers(0, 30_000, (2, 300_000))
    assert drift(usual, batch, categorical="x").unseen < 0.01
    assert drift(np.arange(20_000), -1 - np.arange(99), categorical="x").unseen == 1


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_report_is_of_the_batchs_kind_in_the_references_order(rng, kind):
    day = datetime.date(2024, 1, 1)
    columns = {"b": rng.random(99).tolist(), "a": ["u", "v", None] * 33, "t": [day, day, None] * 33}
    reference = pickle.loads(pickle.dumps(fp.DriftReference(pl.DataFrame(columns))))
    batch = kind({"extra": [0] * 99} | dict(reversed(columns.items())))
    report = reference.compare(batch)
    assert type(report) is type(batch)
    report = report.reset_index() if kind is pd.DataFrame else report.to_pandas()
    assert list(report.columns) == ["column", *FIGURES]
    assert report["column"].tolist() == ["b", "a", "t"]
    assert report[FIGURES].to_numpy() == pytest.approx(
        np.array([[0, 0, 1, 0, 0], [0, 0, 1, 1 / 3, 0], [0, 0, 1, 1 / 3, 0]])
    )


def test_threads_and_layout_change_no_bit(rng, threads):
    X, batch = rng.normal(size=(2, 20_000, 20)).round(2)
    reports = []
    for count, order in [(1, "C"), (3, "C"), (3, "F")]:
        threads(count)
        reference = fp.DriftReference(np.asarray(X, order=order), categorical=[3])
        reports.append(reference.compare(np.asarray(batch, order=order)).tobytes())
    assert len(set(reports)) == 1


def test_bad_batches_are_named():
    frame = pd.DataFrame({"x": [1.0, 2.0], "t": pd.to_datetime(["2024-01-01", "2024-02-01"])})
    reference = fp.DriftReference(frame)
    for batch, error, message in [
        (frame[["x"]], ValueError, "lacks the column.* 't'"),
        (frame[:0], ValueError, "batch has shape"),
        (np.ones((4, 3)), ValueError, "3 columns, but the reference has 2"),
        (frame.assign(x=["1", "n/a"]), TypeError, r"batch\['x'\]\[1\] is 'n/a'"),
        (frame.assign(t=1.0), TypeError, r"batch\['t'\] holds numbers"),
    ]:
        with pytest.raises(error, match=message):
            reference.compare(batch)


@pytest.mark.parametrize(("labels", "rows"), [(30, 500), (300, 2000), (5000, 5000)])
def test_rare_labels_that_vanish_do_not_cancel_those_that_rise(rng, labels, rows):
    reference = words(rng.integers(0, labels, 100_000))
    row = drift(reference, words(rng.integers(0, labels // 2, rows)))
    assert row.psi > 0.25
    assert row.p_value < 1e-9
    assert drift(reference, words(rng.integers(0, labels, rows))).psi < 0.1


def test_a_heap_that_moves_into_an_empty_range_is_drift(rng):
    amounts, flags = np.r_[np.zeros(700), rng.uniform(100, 200, 300)], np.arange(1000) % 2
    days = np.datetime64("2024-01-01") + 30 * flags
    for reference, batch in [
        (amounts, np.where(amounts == 0, amounts.mean(), amounts)),
        (flags, 0.4 + 0.2 * flags),
        (np.where(flags, 200, 404), np.where(flags, 204, 404)),
        (days, days + np.where(flags, 0, 3)),
    ]:
        assert drift(reference, batch).psi > 1
    assert drift(0.1 + flags / 5, (0.1 + flags / 5).astype(np.float32)).psi == 0
