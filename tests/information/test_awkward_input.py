"""Gaps, layouts and containers change no answer."""

import datetime
import math
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats

import fastprml as fp
from fastprml.information import _binning

BIG = 2**60
WITH_GAP = [BIG - 1, BIG, None, 2 * BIG + 1]


@pytest.mark.parametrize(
    "samples",
    [
        WITH_GAP,
        [math.nan if value is None else value for value in WITH_GAP],
        np.array(WITH_GAP, object),
        np.ma.array([BIG - 1, BIG, -5, 2 * BIG + 1], mask=[0, 0, 1, 0]),
        np.ma.array([BIG - 1, BIG, "?", 2 * BIG + 1], object, mask=[0, 0, 1, 0]),
        pd.Series(WITH_GAP, dtype="Int64"),
        pd.Series(WITH_GAP, dtype="UInt64"),
        pd.Categorical.from_codes([0, 1, -1, 2], [BIG - 1, BIG, 2 * BIG + 1]),
        pl.Series(WITH_GAP),
        pl.Series(WITH_GAP, dtype=pl.Int128),
    ],
)
def test_gaps_do_not_round_large_integers(isa, samples):
    edges = [0, BIG, 2 * BIG]
    counted = fp.histogram(samples, bins=edges, nan_policy="omit", outside="drop")
    assert counted.counts.tolist() == [1, 1]
    with pytest.raises(ValueError, match=r"samples\[2\].*missing"):
        fp.histogram(samples, bins=edges)
    with pytest.raises(ValueError, match=rf"samples\[3\] is {2 * BIG + 1}, outside"):
        fp.histogram(samples, bins=edges, nan_policy="omit")


@pytest.mark.parametrize("edges", [[0, BIG], [0, 5, BIG], [-2 * BIG, -BIG], [-BIG, 2**53]])
@pytest.mark.parametrize("offset", [-1, 0, 1])
def test_the_top_edge_is_exact_for_large_integers(isa, edges, offset):
    for dtype in (np.int64, np.uint64) if edges[-1] > 0 else (np.int64,):
        samples = np.full(19, edges[-1] + offset, dtype)
        assert fp.histogram(samples, bins=edges, outside="drop").counts[-1] == 19 * (offset <= 0)
        assert fp.histogram(samples, bins=edges, outside="clip").counts[-1] == 19


@pytest.mark.parametrize("hidden", [np.inf, -1e9, np.nan])
@pytest.mark.parametrize(
    "options", [{}, {"strategy": "quantile"}, {"bins": "sturges"}, {"range": [(0, 1)] * 2}]
)
def test_what_lies_under_a_mask_has_no_say(isa, hidden, options):
    x, y = np.random.default_rng(0).random((2, 1000))
    gaps = x * y > 0.6
    masked = np.ma.array(np.where(gaps, hidden, x), mask=gaps)
    expected = fp.histogram(x[~gaps], y[~gaps], **options)
    counted = fp.histogram(masked, y, nan_policy="omit", **options)
    np.testing.assert_array_equal(counted.edges, expected.edges)
    np.testing.assert_array_equal(counted.counts, expected.counts)


def test_a_wholly_masked_block_has_no_say():
    samples = np.ma.array(np.arange(1_200_000), mask=np.arange(1_200_000) < 700_000)
    counted = fp.histogram(samples, nan_policy="omit")
    counts, edges = np.histogram(samples.compressed())
    np.testing.assert_array_equal(counted.counts, counts)
    np.testing.assert_array_equal(counted.edges[0], edges)


@pytest.mark.parametrize("shape", [(3, 4), (900, 701), (2, 300_007), (2, 3, 100_003), (0, 3)])
@pytest.mark.parametrize("weighted", [False, True])
def test_arrays_with_more_axes_count_as_their_flat_copies(shape, weighted):
    rng = np.random.default_rng(1)
    x = rng.integers(0, 9, shape)[..., :0:-1]
    y = np.asfortranarray(rng.integers(0, 3000, x.shape))
    weights = rng.random(x.shape[::-1]).round(1).T if weighted else None
    flat_weights = weights.ravel() if weighted else None
    for count, arrays, options in [
        (fp.histogram, (x, y), {}),
        (fp.histogram, (y,), {"strategy": "quantile"}),
        (fp.contingency, (y, x), {}),
        (fp.contingency, (x * 10**12, y, y % 200), {}),
    ]:
        found = count(*arrays, sample_weight=weights, **options)
        expected = count(*map(np.ravel, arrays), sample_weight=flat_weights, **options)
        assert np.array_equal(found.counts, expected.counts)


@pytest.mark.parametrize("count", [fp.histogram, fp.contingency])
def test_neither_layout_nor_mask_makes_a_whole_copy(count):
    samples = np.broadcast_to(np.arange(4000) % 7, (4000, 4000))
    masked = np.ma.array(samples, mask=samples == 3)
    threads = fp.get_num_threads()
    fp.set_num_threads(1)
    tracemalloc.start()
    try:
        count(samples, samples.T)
        count(masked, nan_policy="omit")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        fp.set_num_threads(threads)
    assert peak < samples.nbytes / 3


def test_errors_index_arrays_with_more_axes():
    with pytest.raises(ValueError, match=r"samples\[0, 1\] is inf"):
        fp.histogram(np.array([[1, 2], [np.inf, 3]]).T)
    with pytest.raises(ValueError, match=r"sample_weight\[1, 0\] is -1"):
        fp.contingency(np.eye(2), sample_weight=[[1, 1], [-1, 1]])


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8])
def test_clipped_samples_have_mass_in_quantile_bins(dtype):
    samples = np.arange(100).astype(dtype)
    counted = fp.histogram(samples, bins=4, range=(5, 80), strategy="quantile", outside="clip")
    assert counted.counts.tolist() == [25] * 4


def test_clipped_infinities_have_mass_in_quantile_bins():
    samples = [1, 2, 3, 4, np.inf, np.inf]
    counted = fp.histogram(samples, bins=2, strategy="quantile", outside="clip")
    assert counted.counts.tolist() == [3, 3]


@pytest.mark.parametrize("rule", ["scott", "doane", "fd", "auto"])
@pytest.mark.parametrize(("dtype", "power"), [("f8", 1000), ("f8", -900), ("f4", 100), ("f2", 12)])
def test_rules_do_not_depend_on_the_scale(rule, dtype, power):
    samples = np.random.default_rng(2).normal(size=500).astype(dtype)
    counted = fp.histogram(np.ldexp(samples, power), bins=rule)
    np.testing.assert_array_equal(counted.counts, np.histogram(samples.astype(float), rule)[0])


@pytest.mark.parametrize("rule", ["auto", "fd", "doane", "scott", "rice", "sturges", "sqrt"])
def test_a_rule_over_a_wide_range(rule):
    samples = [0.0, 1, 2, 3]
    counted = fp.histogram(samples, bins=rule, range=(0, 100))
    np.testing.assert_array_equal(counted.counts, np.histogram(samples, rule, (0, 100))[0])
    with pytest.raises(ValueError, match="over the limit"):
        fp.histogram(samples, bins=rule, range=(0, 1e12))


def test_bad_options_are_named():
    with pytest.raises(ValueError, match=r"bins.*Subtract an offset from the samples"):
        fp.histogram([1e17, 1e17 + 16] * 50, bins="sqrt")
    with pytest.raises(ValueError, match="range is"):
        fp.histogram([1, 2], range=("a", 4))
    with pytest.raises(ValueError, match=r"categorical\[0\]"):
        fp.mutual_information_matrix(np.eye(2), categorical=[[0]])
    with pytest.raises(ValueError, match="p is all zero"):
        fp.surprisal(fp.histogram([]))


@pytest.mark.parametrize("count", [1, 2, 5])
def test_threads_share_the_sort_of_a_long_column(threads, rng, count):
    x = np.where(rng.random(300_001) < 0.1, np.nan, rng.poisson(1000, 300_001))
    threads(count)
    _binning.sort_in_place(ordered := x.copy())
    np.testing.assert_array_equal(ordered, np.sort(x))


@pytest.mark.parametrize("shape", [(101,), (1000,), (3, 333)])
def test_sorting_in_pieces(monkeypatch, shape):
    monkeypatch.setattr(_binning, "_LONGEST_SORT", 50)
    monkeypatch.setattr(_binning, "_SHARED_SORT", 20)
    values = np.random.default_rng(3).normal(size=shape).round(1)
    values[values > 1] = np.nan
    expected = np.sort(values)
    _binning.sort_in_place(values)
    np.testing.assert_array_equal(values, expected)


def test_levels_of_a_sum_stay_integers():
    levels = (fp.contingency(np.uint64([2**63])) + fp.contingency([-1])).levels[0]
    assert list(map(repr, levels.tolist())) == ["-1", str(2**63)]


def test_fractional_decimals_are_not_labels():
    assert fp.contingency([Decimal(1), Decimal("1.0")]).counts.tolist() == [2]
    with pytest.raises(ValueError, match=r"labels\[1\].*histogram"):
        fp.contingency([Decimal(1), Decimal("1.5")])


def test_a_table_and_a_dataframe_are_aligned_by_label():
    table = fp.contingency([1, 2, 2], [1, 2, 2])
    crosstab = pd.crosstab(np.array([1, 3, 3]), np.array([1, 2, 2]))
    assert fp.js_divergence(table, crosstab, base=2) == pytest.approx(2 / 3)
    assert fp.js_divergence(crosstab, table, base=2) == pytest.approx(2 / 3)
    batch = pd.DataFrame({"b": [2, 1], "a": [1, 1]})
    expected = [0, stats.entropy([1, 1], [2, 1])]
    assert fp.kl_divergence(batch, fp.contingency(list("abb"))) == pytest.approx(expected)
    halves = pd.Series([1, 1], [0.5, 1])
    assert fp.js_divergence(fp.contingency([1, 2]), halves, base=2) == pytest.approx(0.5)


@pytest.mark.parametrize("names", [["a", "b"], ["a", "c"], ["c", "d"], [None, None]])
def test_levels_of_an_index_are_matched_one_to_one(names):
    p = pd.DataFrame({"a": [1, 1, 2], "b": [1, 2, 2]}).value_counts()
    q = pd.Series([1, 1, 1], pd.MultiIndex.from_tuples([(2, 2), (1, 3), (1, 1)], names=names))
    assert fp.js_divergence(p, q, base=2) == pytest.approx(1 / 3)
    assert fp.js_divergence(p, p.swaplevel()) == 0
    assert not fp.js_divergence(p.to_frame().T, p.swaplevel()).any()
    with pytest.raises(ValueError, match="2 and 1 levels"):
        fp.js_divergence(p, p.groupby("a").sum())


def test_axis_counts_in_the_broadcast_shape():
    p = np.random.default_rng(4).random((3, 3, 3))
    np.testing.assert_allclose(fp.kl_divergence(p, p[0], axis=1), stats.entropy(p, p[0], axis=1))


def test_independent_tables_give_zero_past_the_integers_of_float64():
    table = np.outer([3, 7, 10**8 + 7], [5, 10**9 + 9, 11])
    assert fp.mutual_information(table) == fp.mutual_information(sparse.csr_array(table)) == 0
    assert not fp.mutual_information([table, table]).any()
    assert fp.conditional_mutual_information(np.dstack([table, table])) == 0
    for row in np.random.default_rng(5).lognormal(0, 5, (50, 1, 6)):
        assert fp.mutual_information(sparse.csr_array(np.vstack([row, 0 * row]))) == 0


def test_times_of_every_kind_are_binned():
    steps = range(200)
    times = {
        "period": pd.period_range("2020", periods=200, freq="D"),
        "clock": [datetime.time(*divmod(i, 60)) for i in steps],
        "duration": pd.Series([datetime.timedelta(i) for i in steps], dtype=object),
        "number": steps,
    }
    scores = fp.mutual_information_scores(pd.DataFrame(times), np.arange(200) % 2)
    np.testing.assert_allclose(scores, scores["number"])


def test_a_target_in_a_dataframe_stays_categorical():
    y = pd.DataFrame({"y": pd.Categorical(range(200))})
    scores = fp.mutual_information_scores(np.arange(200)[:, None] % 2, y, base=2, correction=None)
    assert scores == pytest.approx([1])
