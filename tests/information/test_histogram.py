import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastprml as fp
from tests.awkward import LAYOUTS
from tests.information import reference
from tests.information.common import TYPES, seeds
from tests.real_data import COLUMNS

sizes = st.sampled_from([1, 3, 7, 8, 9, 255, 256, 257, 1000, 20_000])


@given(
    rng=seeds,
    size=sizes,
    bins=st.sampled_from([1, 2, 7, 10, 100]),
    dimensions=st.integers(1, 3),
    dtype=st.sampled_from(TYPES),
    layout=st.sampled_from(list(LAYOUTS)),
    weighted=st.booleans(),
)
def test_uniform_bins_match_numpy(isa, rng, size, bins, dimensions, dtype, layout, weighted):
    samples = (rng.random((dimensions, size)) * 100).astype(dtype)
    weights = rng.random(size).astype("f4") + 1 if weighted else None
    result = fp.histogram(*map(LAYOUTS[layout], samples), bins=bins, sample_weight=weights)
    counts, edges = np.histogramdd(samples.astype(float).T, bins, weights=weights)
    assert result.counts.dtype == (np.float64 if weighted else np.int64)
    assert_array_equal(result.edges, edges)
    assert_allclose(result.counts, counts, 1e-13)


@given(
    rng=seeds,
    size=sizes,
    bins=st.sampled_from([1, 2, 3, 10, 49, 1000]),
    spacing=st.sampled_from(["even", "far", "random", "log", "repeated", "infinite", "huge"]),
    outside=st.sampled_from(["clip", "drop"]),
)
def test_values_on_and_beside_edges_land_where_the_edges_say(
    isa, rng, size, bins, spacing, outside
):
    edges = {
        "even": np.linspace(rng.normal(), 7.3, bins + 1),
        "far": np.linspace(1e9, 1e9 + rng.random(), bins + 1),
        "random": np.sort(rng.normal(size=bins + 1)),
        "log": np.geomspace(1e-200, 1e200, bins + 1),
        "repeated": np.sort(rng.integers(0, 9, bins + 1)) * 1.0,
        "infinite": np.r_[-np.inf, np.sort(rng.normal(size=bins - 1)), np.inf],
        "huge": np.linspace(-1, 1, bins + 1) * 1.7e308,
    }[spacing]
    special = [np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324]
    x = rng.choice(
        np.r_[edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf), special], size
    )
    result = fp.histogram(x, bins=edges, outside=outside, nan_policy="omit")
    assert_array_equal(result.counts, reference.histogram([x], [edges], clip=outside == "clip"))


@pytest.mark.parametrize("bins", [(5, 7), (300, 200), (1500, 1000)])
def test_large_input_is_the_same_for_any_threads(rng, threads, bins):
    x, y, weights = rng.random((3, 1_200_001))
    x[::1000] = np.nan
    results = []
    for count in (1, 3):
        threads(count)
        results += [
            fp.histogram(x, y, bins=bins, sample_weight=w, nan_policy="omit")
            for w in (None, weights)
        ]
    assert_array_equal(results[0].counts, reference.histogram([x, y], results[0].edges))
    assert_allclose(
        results[1].counts, reference.histogram([x, y], results[1].edges, weights), 1e-12
    )
    assert_array_equal(results[0].counts, results[2].counts)
    assert_array_equal(results[1].counts, results[3].counts)


@pytest.mark.process
def test_more_than_2_31_samples_in_a_bin():
    samples = np.broadcast_to(np.float32(0.75), 2**31 + 3)
    assert fp.histogram(samples, bins=2, range=(0, 1)).counts.tolist() == [0, 2**31 + 3]


def test_weights_accumulate_in_float64(isa):
    stalls, wraps = np.float32([2**24] + [1] * 8), np.uint8([200, 100])
    assert fp.histogram(np.zeros(9), bins=1, sample_weight=stalls).counts[0] == 16777224
    assert fp.histogram([0, 0], bins=1, sample_weight=wraps).counts[0] == 300


def test_top_edge_is_in_the_last_bin(isa):
    assert fp.histogram([0, 1, 2, 2], bins=2, range=(0, 2)).counts.tolist() == [1, 3]


@pytest.mark.parametrize(
    "value", [0, 1e17, -1e300, 5e-324, 1.7976931348623157e308, 2**60 + 1, True]
)
@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_constant_samples_share_one_bin(value, strategy):
    result = fp.histogram([value] * 3, bins=4, strategy=strategy)
    assert result.counts.max() == 3
    assert fp.entropy(result) == 0
    assert (result.edges[0][1:] > result.edges[0][:-1]).all()


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_range_below_the_spacing_of_floats_is_explained(strategy):
    with pytest.raises(ValueError, match="Subtract an offset"):
        fp.histogram(2**60 + np.arange(4), bins=4, strategy=strategy)


@pytest.mark.parametrize("start", [np.int64(2**60), np.int64(-(2**60) - 4096), np.uint64(2**63)])
def test_huge_integers_do_not_round_across_an_edge(isa, start):
    samples = start + np.arange(4097, dtype=start.dtype)
    assert fp.histogram(samples, bins=2).counts.tolist() == [2048, 2049]


def test_range_wider_than_the_largest_float():
    result = fp.histogram([-1.5e308, -1.0, 1.0, 1.5e308], bins=2)
    assert result.counts.tolist() == [2, 2]


def test_nan_and_inf_are_counted_only_as_asked():
    x = [0.25, 0.75, np.nan, np.inf]
    with pytest.raises(ValueError, match=r"samples\[2\] is nan.*omit"):
        fp.histogram(x, bins=2, range=(0, 1), outside="drop")
    for options in ({}, {"range": (0, 1)}, {"strategy": "quantile"}):
        with pytest.raises(ValueError, match=r"samples\[3\] is inf.*clip"):
            fp.histogram(x, bins=2, nan_policy="omit", **options)
        for outside, counts in [("clip", [1, 2]), ("drop", [1, 1])]:
            result = fp.histogram(x, bins=2, nan_policy="omit", outside=outside, **options)
            assert result.counts.tolist() == counts


@pytest.mark.parametrize(
    "samples",
    [
        [1, None, 3],
        np.ma.array([1, 99, 3], mask=[0, 1, 0]),
        pd.Series([1, pd.NA, 3], dtype="Int64"),
        pl.Series([1, None, 3]),
    ],
)
def test_every_kind_of_gap(samples):
    with pytest.raises(ValueError, match=r"samples\[1\] is (nan|None), a missing"):
        fp.histogram(samples)
    assert fp.histogram(samples, bins=2, nan_policy="omit").edges[0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_absent_rows_have_no_say_in_the_edges(strategy):
    x, y = [0, 1, 2, 1e9, np.nan, np.inf], [0, 1, 2, np.nan, -1e9, np.nan]
    clean = fp.histogram(x[:3], y[:3], bins=2, strategy=strategy)
    for options in ({"nan_policy": "omit"}, {"sample_weight": [1, 1, 1, 0, 0, 0]}):
        result = fp.histogram(x, y, bins=2, strategy=strategy, **options)
        assert_array_equal(result.edges, clean.edges)
        assert_array_equal(result.counts, clean.counts)


def test_outside_follows_where_the_edges_came_from():
    learned, given = fp.histogram([0, 4], bins=2), fp.histogram([0, 4], bins=[0, 2, 4])
    assert fp.histogram([-9, 9, 9], bins=learned).counts.tolist() == [1, 2]
    assert fp.histogram([-9, 1], bins=given, outside="drop").counts.tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"samples\[1\] is 9, outside"):
        fp.histogram([1, 9], bins=given)
    mixed = fp.histogram([0, 4], [0, 4], bins=2, range=[None, (0, 4)])
    assert fp.histogram([9], [1], bins=mixed).counts[1, 0] == 1
    with pytest.raises(ValueError, match=r"samples\[1\]\[0\] is 9"):
        fp.histogram([1], [9], bins=mixed)
    with pytest.raises(ValueError, match="outside"):
        fp.histogram(np.float32([0.1]), range=(0, 0.1))


def test_bins_and_range_read_as_in_numpy(rng):
    x, y = rng.random((2, 300))
    for options in ({"bins": "auto"}, {"bins": "fd"}, {"bins": np.int8(3), "range": (-1, 2)}):
        counts, edges = np.histogram(x, **options)
        result = fp.histogram(x, **options)
        assert_array_equal(result.counts, counts)
        assert_array_equal(result.edges[0], edges)
    for bins in ([3, 4], [[0, 0.2, 1], 5], np.array([[0, 0.5, 1]] * 2)):
        density, _ = np.histogramdd((x, y), bins, [(0, 1), None], density=True)
        assert_allclose(fp.histogram(x, y, bins=bins, range=[(0, 1), None]).density, density, 1e-13)
    assert_array_equal(fp.histogram(x.reshape(10, 30).T).counts, np.histogram(x)[0])
    assert_array_equal(fp.histogram([]).edges[0], np.histogram([])[1])


def test_batches_add_up_and_pickle(rng):
    x = rng.normal(size=1000)
    whole = fp.histogram(x, strategy="quantile")
    parts = [
        fp.histogram(part, bins=whole, nan_policy="omit") for part in (x[:10], [], [np.nan], x[10:])
    ]
    total = sum(pickle.loads(pickle.dumps(parts)))
    assert_array_equal(total.counts, whole.counts)
    assert total.counts.dtype == np.int64
    assert "10 bins" in repr(total)
    with pytest.raises(ValueError, match="different edges"):
        whole + fp.histogram(x)
    with pytest.raises(AttributeError):
        whole.counts = None


@given(rng=seeds, size=sizes, bins=st.sampled_from([1, 2, 3, 10, 64]))
def test_quantile_bins_of_distinct_values_are_equal(isa, rng, size, bins):
    counts = fp.histogram(rng.lognormal(0, 5, size), bins=bins, strategy="quantile").counts
    assert len(counts) == min(bins, size)
    assert counts.max() - counts.min() <= 1


@given(rng=seeds, values=st.integers(1, 40), bins=st.integers(1, 12), skew=st.floats(0.1, 3))
def test_quantile_bins_with_ties(isa, rng, values, bins, skew):
    levels, repeats = (
        np.sort(rng.normal(size=values)),
        rng.lognormal(1, skew, values).astype(int) % 999 + 1,
    )
    result = fp.histogram(rng.permutation(levels.repeat(repeats)), bins=bins, strategy="quantile")
    assert result.counts.all()
    assert len(result.counts) <= bins
    if values <= bins:
        assert_array_equal(result.counts, repeats)
    if bins >= 3 and repeats.max() >= repeats.sum() / 2:
        assert repeats.max() in result.counts
    weighted = fp.histogram(levels, bins=bins, strategy="quantile", sample_weight=repeats)
    assert_array_equal(weighted.edges, result.edges)


@pytest.mark.parametrize("spike", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("repeats", [200, 9000])
def test_heavy_value_has_its_own_bin_and_the_rest_share_alike(spike, repeats):
    x = np.r_[np.full(repeats, spike), (np.arange(800) + 0.5) / 800]
    counts = fp.histogram(x, bins=9, strategy="quantile").counts
    assert sorted(counts) == [100] * 8 + [repeats]


def test_quantile_bins_within_a_range():
    x = np.arange(100.0)
    result = fp.histogram(x, bins=2, range=(-5, 19), strategy="quantile", outside="drop")
    assert result.edges[0].tolist() == [-5, 9.5, 19]
    assert result.counts.tolist() == [10, 10]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bins": 0}, "bins is 0"),
        ({"bins": 2.5}, "bins is 2.5"),
        ({"bins": [0, 2, 1]}, r"bins\[2\] is 1"),
        ({"bins": [0, np.nan]}, r"bins\[1\] is nan"),
        ({"bins": [1]}, "two or more edges"),
        ({"bins": [0, 2**60 + 1]}, "cannot hold"),
        ({"bins": "many"}, "bins is 'many'"),
        ({"bins": 2**28 + 1}, "limit"),
        ({"range": (1, 0)}, "lower one first"),
        ({"range": (0, np.inf)}, "finite"),
        ({"range": 3}, "low, high"),
        ({"strategy": "kmeans"}, "strategy"),
        ({"outside": "ignore"}, "outside"),
        ({"nan_policy": "propagate"}, "nan_policy"),
        ({"sample_weight": [1]}, "shape"),
        ({"sample_weight": [1, -1]}, r"sample_weight\[1\] is -1"),
        ({"sample_weight": [1, np.nan], "range": (0, 1)}, r"sample_weight\[1\] is nan"),
        ({"sample_weight": [1e308, 1e308], "bins": 1}, "Rescale"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fp.histogram([0, 1], **options)


def test_bad_samples_are_refused():
    with pytest.raises(ValueError, match="limit"):
        fp.histogram([0], [0], bins=20_000)
    with pytest.raises(ValueError, match="limit"):
        fp.histogram(np.r_[np.arange(100.0), 1e15], bins="fd")
    with pytest.raises(ValueError, match=r"samples\[1\] has shape"):
        fp.histogram([0, 1], [0])
    with pytest.raises(TypeError, match="by keyword"):
        fp.histogram([0, 1], 10)
    with pytest.raises(TypeError, match=r"samples\[0\] is 'a', not a real number"):
        fp.histogram(["a"])


@pytest.mark.parametrize("dtype", ["u1", "i1", "?", "u2", "i2", ">i2", "f2"])
@pytest.mark.parametrize("part", [np.s_[...], np.s_[..., 1], np.s_[1:, :-2], np.s_[::-1, :, ::2]])
def test_many_narrow_samples_fall_as_wide_ones(isa, rng, dtype, part):
    pixels = rng.integers(-300, 3000, (601, 501, 3)).astype(dtype)
    pixels[:200] = 1  # a blank band, before any large value
    samples = pixels[part]
    wide = samples.astype(float)
    found = fp.histogram(samples, bins=37)
    assert found.counts.dtype == np.int64
    np.testing.assert_array_equal(found.counts, np.histogram(wide, found.edges[0])[0])
    some = fp.histogram(samples, bins=100, range=(0, 100), outside="drop")
    np.testing.assert_array_equal(some.counts, np.histogram(wide, 100, (0, 100))[0])


def test_a_gap_among_many_narrow_samples_is_named():
    samples = np.ones(300_001, np.float16)
    samples[-1] = np.nan
    with pytest.raises(ValueError, match=r"samples\[300000\]"):
        fp.histogram(samples)
    assert fp.histogram(samples, bins=1, nan_policy="count").counts.tolist() == [300_000, 1]


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i8", "u1"])
def test_quantile_counts_are_those_of_reusing_the_bins(rng, kind, dtype):
    x = COLUMNS[kind](rng, 999)
    x = np.minimum(abs(x), {"f2": 6e4, "u1": 255}.get(dtype, np.inf)).astype(dtype)
    x[::7] = np.nan if x.dtype.kind == "f" else x[::7]
    for nan_policy in ("count", "omit"):
        first = fp.histogram(x, strategy="quantile", nan_policy=nan_policy)
        again = fp.histogram(x, bins=first, nan_policy=nan_policy)
        np.testing.assert_equal((first.counts, *first._strays), (again.counts, *again._strays))
