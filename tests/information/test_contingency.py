import itertools
import math
import pickle
import tracemalloc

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
from tests.information.common import seeds

KINDS = {
    "small": lambda k: k,
    "negative": lambda k: (k % 256 - 128).astype("i1"),
    "far apart": lambda k: k * 10**15 - 2**62,
    "top of int64": lambda k: 2**63 - 1 - k,
    "bottom of int64": lambda k: k + -(2**63),
    "top of uint64": lambda k: np.uint64(2**64 - 1) - k.astype("u8"),
    "uint16": lambda k: (k * 7).astype("u2"),
    "int32": lambda k: (k * 1001).astype("i4"),
    "bool": lambda k: k % 2 == 1,
    "float32": lambda k: np.where(k == 1, np.nan, k - 3).astype("f4"),
    "float16": lambda k: k.astype("f2"),
    "large floats": lambda k: np.where(k == 1, np.nan, k * 1e20),
    "text": lambda k: np.char.add("label", k.astype(str)),
    "bytes": lambda k: k.astype("S3"),
    "dates": lambda k: np.where(k == 1, np.datetime64("NaT"), k.astype("M8[D]")),
}


def assert_matches(table, *labels, weights=None):
    levels, counts = reference.contingency(*labels, weights=weights)
    assert [seen.tolist() for seen in table.levels] == levels
    assert table.counts.dtype == (np.int64 if weights is None else np.float64)
    assert table.counts.shape == counts.shape
    assert_allclose(table.counts, counts, 1e-12)


@pytest.mark.parametrize("weighted", [False, True])
@given(
    rng=seeds,
    size=st.sampled_from([0, 1, 3, 8, 9, 255, 256, 257, 1500]),
    levels=st.sampled_from([1, 2, 5, 70, 150]),
    kinds=st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=3),
    layout=st.sampled_from(list(LAYOUTS)),
)
def test_counts_match_a_dict(isa, weighted, rng, size, levels, kinds, layout):
    labels = [KINDS[kind](rng.integers(0, levels, size)) for kind in kinds]
    weights = rng.integers(0, 4, size) / 3 if weighted else None
    table = fp.contingency(*map(LAYOUTS[layout], labels), sample_weight=weights, nan_policy="omit")
    assert_matches(table, *labels, weights=weights)


@pytest.mark.parametrize("rare", [3, 11, -4, 5000, 10**12])
def test_a_rare_label_in_a_long_column_is_found(rng, threads, rare):
    x, y = rng.integers(0, 10, (2, 600_000))
    x[123_456] = rare
    threads(3)
    table = fp.contingency(x, y)
    levels, codes = np.unique(x, return_inverse=True)
    assert_array_equal(table.levels[0], levels)
    assert_array_equal(
        table.counts.ravel(), np.bincount(codes * 10 + y, minlength=10 * len(levels))
    )


WORDS = ["pear", "fig", None, "pear", "apple"]
NUMBERS = [2**62 + 1, 2**62, None, 2**62 + 1, -1]


@pytest.mark.parametrize(
    ("labels", "plain"),
    [
        (WORDS, WORDS),
        (["pear", "fig", math.nan, "pear", "apple"], WORDS),
        (np.ma.array(["pear", "fig", "nut", "pear", "apple"], mask=[0, 0, 1, 0, 0]), WORDS),
        (np.array(WORDS, np.dtypes.StringDType(na_object=None)), WORDS),
        (pd.Series(WORDS), WORDS),
        (pd.Series(WORDS, dtype="string"), WORDS),
        (pd.Series(WORDS, dtype="category"), WORDS),
        (pd.Categorical(WORDS, ["pear", "unused", "apple", "fig"]), WORDS),
        (pl.Series(WORDS), WORDS),
        (pl.Series(WORDS, dtype=pl.Categorical), WORDS),
        (pl.Series(WORDS, dtype=pl.Enum(["pear", "unused", "apple", "fig"])), WORDS),
        (NUMBERS, NUMBERS),
        ([2**62 + 1, 2**62, math.nan, 2**62 + 1, -1], NUMBERS),
        (pd.array(NUMBERS, "Int64"), NUMBERS),
        (pl.Series(NUMBERS), NUMBERS),
        (np.ma.array([1, 2, 99, 1], mask=[0, 0, 1, 0]), [1, 2, None, 1]),
        (pd.Series([True, False, pd.NA], dtype="boolean"), [True, False, None]),
        (pd.Categorical([0.5, 1.5, np.nan]), [0.5, 1.5, None]),
        ([2**70, -1, None, 2**70 + 1], [2**70, -1, None, 2**70 + 1]),
        ([0.0, -0.0, np.nan, 1e300], [0.0, 0.0, None, 1e300]),
    ],
)
def test_labels_as_users_hold_them(isa, labels, plain):
    assert_matches(fp.contingency(labels, nan_policy="omit"), np.array(plain, object))
    with pytest.raises(ValueError, match=r"labels\[2\] is .*missing.*omit"):
        fp.contingency(labels)
    weights = [label is not None for label in plain]
    assert_matches(
        fp.contingency(labels, sample_weight=weights), np.array(plain, object), weights=weights
    )


def test_many_distinct_strings(rng):
    words = [f"word {i}" for i in rng.integers(0, 20_000, 30_000)]
    for labels in (words, np.array(words)):
        assert_matches(fp.contingency(labels), words)
    sparse = fp.contingency(words[:400], words[400:800])
    assert_matches(sparse, words[:400], words[400:800])
    assert_array_equal(sparse.to_sparse().toarray(), sparse.counts)


def test_numbers_are_not_turned_into_text():
    for labels in ([1, 1, "1", "1"], ["1", "1", 1, 1]):
        with pytest.raises(TypeError, match="one type"):
            fp.contingency(labels)
    with pytest.raises(TypeError, match="one type"):
        fp.contingency([1]) + fp.contingency(["1"])


@pytest.mark.parametrize(
    "labels",
    [
        [0.11, 0.12, 0.91, 0.92],
        [0.5, 1e30],
        [np.inf, 1],
        np.array([0.5, 1], object),
        pd.array([0.5, 1], "Float64"),
        np.r_[0.5, np.arange(999.0)],
        np.r_[0.5, np.zeros(100_000)],
    ],
)
def test_continuous_values_point_to_histogram(labels):
    with pytest.raises(ValueError, match=r"labels\[0\]\[0\] is .*histogram"):
        fp.contingency(labels, labels)
    weights = np.asarray(labels, float) == 1
    assert fp.contingency(labels, labels, sample_weight=weights).counts.sum() == weights.sum()


def test_many_labels_take_memory_in_proportion_to_the_samples():
    a = np.arange(100_000)
    tracemalloc.start()
    table = fp.contingency(a, a // 2)
    value = fp.mutual_information(table + table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert value == pytest.approx(10.819778284410283, rel=1e-14)
    assert peak < 40 * a.nbytes
    assert table.to_sparse()[99_999, 49_999] == 1
    with pytest.raises(ValueError, match=r"limit.*to_sparse"):
        _ = table.counts


def test_more_cells_than_an_integer_can_number(rng):
    labels = np.tile([rng.permutation(3000) for _ in range(6)], 2)
    table = fp.contingency(*labels)
    assert math.prod(table.shape) > 2**63
    assert fp.entropy(table + table) == pytest.approx(math.log(3000), rel=1e-14)


@given(rng=seeds, levels=st.sampled_from([3, 40, 900]), kind=st.sampled_from(list(KINDS)))
def test_chunks_with_different_levels_add_up(rng, levels, kind):
    x, y = KINDS[kind](np.sort(rng.integers(0, levels, 600))), rng.integers(0, levels, 600) * 1.0
    y[100:110] = np.nan
    bounds = [0, 0, 100, 110, 400, 600]
    parts = [
        fp.contingency(x[i:j], y[i:j], nan_policy="omit") for i, j in itertools.pairwise(bounds)
    ]
    parts = pickle.loads(pickle.dumps(parts))
    total = sum(parts[i] for i in rng.permutation(len(parts)))
    assert_matches(total, x, y)
    assert_array_equal(total.to_sparse().toarray(), total.counts)


def test_levels_of_different_types_add_without_rounding():
    total = fp.contingency(np.uint64([2**63 + 1, 2**62 + 1])) + fp.contingency([2**62, 2**62 + 1])
    assert total.levels[0].tolist() == [2**62, 2**62 + 1, 2**63 + 1]
    assert total.counts.tolist() == [1, 2, 1]
    assert (fp.contingency(np.array(["b"])) + fp.contingency(["a", "b"])).counts.tolist() == [1, 2]
    assert repr(total).startswith("Contingency(3 levels, total=4)")


def test_images_are_flattened(rng):
    a, b = rng.integers(0, 3, (2, 8, 9))
    assert_matches(fp.contingency(a, np.asfortranarray(b)), a.ravel(), b.ravel())


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match=r"labels\[1\] has shape"):
        fp.contingency([1, 2], [1])
    with pytest.raises(TypeError, match="complex"):
        fp.contingency([1j])
    with pytest.raises(TypeError, match=r"labels\[1\] is \[\]"):
        fp.contingency(["a", []])
    with pytest.raises(TypeError, match="one for each dimension"):
        fp.contingency()
    with pytest.raises(TypeError, match="separate arguments"):
        fp.contingency(pd.DataFrame({"a": [1], "b": [2]}))
    with pytest.raises(TypeError, match="naive datetimes and no times"):
        fp.contingency(np.array([1], "M8[ns]")) + fp.contingency([1])
    with pytest.raises(ValueError, match="dimensions"):
        fp.contingency([1]) + fp.contingency([1], [1])
    for labels in (np.zeros(999, int), np.arange(999)):
        with pytest.raises(ValueError, match=r"sample_weight\[998\] is -1"):
            fp.contingency(labels, labels, sample_weight=np.r_[np.ones(998), -1])
