"""The functions on columns with no correction for chance, against the definitions."""

import functools
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastprml as fp
from fastprml.information import _problem
from tests.awkward import LAYOUTS
from tests.information.common import TYPES, seeds
from tests.information.reference import column_information
from tests.real_data import COLUMNS

plain_scores = functools.partial(fp.mutual_information_scores, correction=None)
plain_matrix = functools.partial(fp.mutual_information_matrix, correction=None)
plain_selection = functools.partial(fp.select_features, correction=None)


def ranks(x, bins):
    """Quantile bins of distinct values, whose number `bins` divides."""
    return np.argsort(np.argsort(x)) * bins // len(x)


def assert_close(actual, desired):
    assert_allclose(actual, desired, 1e-10, 1e-13)


@given(
    rng=seeds,
    rows=st.sampled_from([1, 7, 64, 129, 511, 512, 513, 4097, 9000]),
    levels=st.lists(st.sampled_from([1, 2, 3, 8, 17, 18, 64]), min_size=1, max_size=4),
    dtype=st.sampled_from(TYPES),
    layout=st.sampled_from(list(LAYOUTS)),
    weighted=st.booleans(),
)
def test_labels_match_the_definition(isa, rng, rows, levels, dtype, layout, weighted):
    X = (rng.integers(0, levels, (rows, len(levels))) + rng.integers(0, 50)).astype(dtype)
    if X.dtype.kind in "fV":
        X[:, 1:][rng.random((rows, len(levels) - 1)) < 0.2] = np.nan
    weights = np.r_[1, rng.integers(0, 3, rows - 1) / 7] if weighted else None
    options = {"sample_weight": weights, "nan_policy": "omit"}
    columns = X.astype(float).T
    if weighted:
        columns = np.where(weights > 0, columns, np.nan)
    right = [[column_information(x, y, weights=weights) for x in columns] for y in columns]
    matrix = plain_matrix(LAYOUTS[layout](X), **options)
    assert_close(matrix, right)
    assert_array_equal(matrix, matrix.T)
    assert_close(plain_scores(LAYOUTS[layout](X), X[:, 0], **options), right[0])


@pytest.mark.parametrize("order", "CF")
def test_large_input_is_the_same_for_any_threads(isa, rng, threads, order):
    rows = 140_000
    X = np.asarray(rng.integers(0, 4, (rows, 18)), float, order=order)
    X[:, 3:15] = rng.normal(size=(rows, 12))
    X[-1, 0] = 1000
    y = (X[:, 1] + (X[:, 3] > 0)) % 3
    threads(1)
    alone = plain_scores(X, y, bins=8)
    threads(3)
    assert_array_equal(plain_scores(X, y, bins=8), alone)
    columns = [X[:, 0], X[:, 1], ranks(X[:, 3], 8), ranks(X[:, 14], 8)]
    assert_close(alone[[0, 1, 3, 14]], [column_information(x, y) for x in columns])


@pytest.mark.parametrize("bins", [2, 10, 300])
def test_numbers_are_cut_into_quantile_bins_whatever_their_type(rng, bins):
    x = rng.permutation(3000)
    y = x + rng.normal(0, 500, 3000)
    frame = pd.DataFrame(
        {
            "integer": x,
            "float": np.exp(x / 100),
            "huge": x + 2**62,
            "nullable": pd.array(x, "Int32"),
            "object": x.astype(object),
            "decimal": [Decimal(int(value)) / 100 for value in x],
            "date": x.astype("M8[D]").astype("M8[s]"),
            "zoned": pd.to_datetime(x, unit="s", utc=True),
            "duration": pd.to_timedelta(x, unit="s"),
        }
    )
    right = column_information(ranks(x, bins), ranks(y, bins))
    assert_close(plain_scores(frame, y, bins=bins), [right] * 9)


def test_values_decide_and_not_types(rng):
    flag = (rng.random(2000) < 0.05) * 1.0
    y = np.where(flag > 0, 1, rng.random(2000) < 0.3)
    frame = pd.DataFrame({"income": rng.integers(20_000, 200_000, 2000), "flag": flag})
    scores = plain_scores(frame, y)
    assert scores.idxmax() == "flag"
    assert_close(scores["flag"], column_information(flag, y))
    for categorical in (["income"], "income", [0], [True, False]):
        as_labels = plain_scores(frame, y, categorical=categorical)
        assert_close(as_labels["income"], column_information(frame["income"], y))


@pytest.mark.parametrize("spacing", [1, 3, 0.1, 10**17])
def test_few_means_at_most_bins_or_64(spacing):
    for values, bins, labels in [(64, None, True), (65, None, False), (5, 5, True), (6, 5, False)]:
        x = np.arange(values).repeat(2)
        entropy = plain_matrix(x[:, None] * spacing, bins=bins)[0, 0]
        assert (entropy == pytest.approx(np.log(values))) == labels


def test_target_of_many_whole_numbers_is_ambiguous(rng):
    y = rng.permutation(1000)
    X = np.column_stack([y % 2, y // 500])
    for whole in (y, y * 1.0, y % 65, y.astype(object)):
        with pytest.raises(ValueError, match='target="labels" or target="continuous"'):
            plain_scores(X, whole)
    assert_close(plain_scores(X, y, target="labels", base=2), [1, 1])
    assert_close(plain_scores(X, y.astype(str), base=2), [1, 1])
    assert_close(plain_scores(X, y, target="continuous", base=2), [0, 1])
    assert_close(plain_scores(X, y + 0.5, base=2), [0, 1])
    with pytest.raises(ValueError, match="does not hold numbers"):
        plain_scores(X, y.astype(str), target="continuous")


def test_frames_of_mixed_columns_with_gaps(rng):
    codes = rng.integers(0, [3, 400, 4, 2, 1], (2000, 5)) * 1.0
    codes[rng.random(codes.shape) < [0.1, 0.1, 0.1, 0.1, 1]] = np.nan
    makers = {"small": str, "many": str, "count": int, "flag": bool, "nothing": float}
    columns = {
        name: [None if np.isnan(code) else make(code) for code in column]
        for (name, make), column in zip(makers.items(), codes.T, strict=True)
    }
    right = np.array([[column_information(x, y) for x in codes.T] for y in codes.T])
    frame = pd.DataFrame(columns)
    forms = [frame, frame.convert_dtypes(), frame.astype("category"), pl.DataFrame(columns)]
    for X in (*forms, frame.to_numpy(), list(zip(*columns.values(), strict=True))):
        matrix = plain_matrix(X, nan_policy="omit")
        scores = plain_scores(X, columns["many"], nan_policy="omit")
        assert_close(np.asarray(matrix), right)
        assert_close(np.ravel(scores), right[1])
        if hasattr(X, "columns"):
            assert list(matrix.columns) == list(columns)
            assert_close(scores["count"], right[1, 2])
    first = np.isnan(codes[:, 0]).argmax()
    with pytest.raises(ValueError, match=rf"X\['small'\]\[{first}\] is .*omit"):
        plain_matrix(frame)


def test_unsigned_and_huge_values_stay_apart():
    X = np.uint64([[2**64 - 1, 0], [2**64 - 2, 2**63], [0, 2**63 + 1], [0, 2**63 + 1]])
    assert_close(plain_scores(X, [0, 1, 2, 2], base=2), [1.5, 1.5])


def test_masked_and_sparse_matrices(rng):
    X, y = rng.integers(0, 3, (200, 3)), rng.integers(0, 2, 200)
    mask = rng.random(X.shape) < 0.2
    right = [column_information(x, y) for x in np.where(mask, np.nan, X).T]
    assert_close(plain_scores(np.ma.array(X, mask=mask), y, nan_policy="omit"), right)
    assert_close(
        plain_scores(sparse.csr_array(X), y),
        [column_information(x, y) for x in X.T],
    )


@pytest.mark.parametrize("correction", [None, "miller-madow"])
def test_weights_act_as_repeated_rows(rng, correction):
    X = np.column_stack([rng.normal(size=300), rng.integers(0, 3, 300)])
    y, repeats = X.sum(1) + rng.normal(size=300), rng.integers(0, 4, 300)
    options = {"bins": 5, "correction": correction}
    right = plain_scores(X.repeat(repeats, 0), y.repeat(repeats), **options)
    X[repeats == 0], y[repeats == 0] = [np.inf, np.nan], np.nan
    assert_close(plain_scores(X, y, sample_weight=repeats, **options), right)
    for scale in () if correction else (2.0**-1000, 2.0**1000):
        assert_close(plain_scores(X, y, sample_weight=repeats * scale, bins=5), right)


def test_correction_is_that_of_the_table(rng):
    y = rng.integers(0, 3, 700)
    X = y[:, None] + rng.integers(0, [2, 9, 400], (700, 3))
    right = [fp.mutual_information(fp.contingency(x, y), correction="miller-madow") for x in X.T]
    assert_close(plain_scores(X, y, categorical=[2], correction="miller-madow"), right)


@pytest.mark.parametrize("method", ["cmim", "mrmr", "jmi"])
@pytest.mark.parametrize(
    ("classes", "widest", "gaps"), [(2, 4, 0), (3, 5, 0.1), (40, 30, 0.1), (300, 300, 0)]
)
def test_selection_follows_the_definition(isa, rng, method, classes, widest, gaps):
    X = rng.integers(0, [2, 3, 3, 4, 2, 4, widest, 3], (3000, 8)) * 1.0
    y = (X[:, 0] + X[:, 3] * X[:, 5] + X[:, 6] + rng.integers(0, 2, 3000)) % classes
    X[rng.random(X.shape) < gaps] = np.nan
    columns, chosen = X.T, []

    def score(j):
        relevance = column_information(columns[j], y)
        if not chosen:
            return relevance
        if method == "mrmr":
            return relevance - np.mean([column_information(columns[j], columns[s]) for s in chosen])
        given = [column_information(columns[j], y, columns[s]) for s in chosen]
        return min(given) if method == "cmim" else sum(given)

    for _ in range(4):
        chosen.append(max((j for j in range(8) if j not in chosen), key=score))
    options = {"categorical": [6], "target": "labels", "nan_policy": "omit"}
    assert plain_selection(X, y, 4, method=method, **options).tolist() == chosen


def test_selection_from_a_frame_carries_the_names():
    frame = pd.DataFrame({"a": [0, 0, 1, 1], "copy": [1, 1, 0, 0], "b": [0, 1, 0, 1]})
    chosen = plain_selection(frame, [0, 1, 2, 3], 3)
    assert chosen.to_dict() == {"a": 0, "b": 2, "copy": 1}
    assert list(chosen) == [0, 2, 1]
    assert not len(plain_selection(frame, [0, 1, 2, 3], 0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X": [0, 1]}, "reshape"),
        ({"X": np.ones((0, 2))}, "X has shape"),
        ({"X": [[0, 1], [1, np.nan]]}, r"X\[:, 1\]\[1\] is nan.*omit"),
        ({"X": [[0, 1], [1, np.inf]]}, r"X\[:, 1\]\[1\] is inf"),
        ({"X": [[1j], [2j]]}, "complex"),
        ({"y": [0]}, "y has shape"),
        ({"y": [0, None]}, r"y\[1\] is None"),
        ({"y": [np.nan] * 2, "nan_policy": "omit"}, "every row"),
        ({"k": 3}, "k is 3"),
        ({"k": -1}, "k is -1"),
        ({"bins": 1}, "bins is 1"),
        ({"method": "best"}, "method"),
        ({"target": "classes"}, "target"),
        ({"categorical": [2]}, r"categorical\[0\] is 2"),
        ({"categorical": [True]}, "mask"),
        ({"sample_weight": [0, 0]}, "all zero"),
        ({"sample_weight": [1, -1]}, r"sample_weight\[1\] is -1"),
        ({"sample_weight": [0.5, 0.5], "correction": "miller-madow"}, "number of samples"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        plain_selection(**{"X": [[0, 1], [1, 0]], "y": [0, 1], "k": 1} | options)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_scores_do_not_copy_the_matrix(rng, threads, dtype):
    threads(2)
    X = np.tile(rng.random((1000, 128)) * 5, (500, 1)).astype(dtype)
    y = X[:, 0] > 2
    tracemalloc.start()
    scores = plain_scores(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores.argmax() == 0
    assert peak < X.nbytes / 2


@pytest.mark.parametrize("method", ["cmim", "mrmr", "jmi"])
@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame])
def test_selection_in_blocks_chooses_the_same(rng, monkeypatch, method, kind):
    n, causes = 3000, rng.normal(size=(3000, 12))
    X = np.column_stack([make(rng, n) for make in COLUMNS.values()] + [causes, causes.round()])
    X = np.where(rng.random(X.shape) < 0.01, np.nan, X)[:, rng.permutation(X.shape[1])]
    X, y = kind(np.column_stack([X, rng.integers(0, 400, n)])), causes @ rng.random(12) > 0
    options = {"method": method, "nan_policy": "count", "categorical": [-1]}
    expected = [list(fp.select_features(X, y, k, **options)) for k in (8, X.shape[1])]
    for name, value in [("_HELD_CELLS", 0), ("_BLOCK_CELLS", 5 * n), ("_HELD_SHARE", 0.08)]:
        monkeypatch.setattr(_problem, name, value)
    assert [list(fp.select_features(X, y, len(own), **options)) for own in expected] == expected


@pytest.mark.parametrize(("dtype", "copies"), [("f4", 9), ("u1", 24)])
def test_selection_takes_under_a_tenth_of_a_large_table(rng, threads, dtype, copies):
    threads(2)
    X = np.tile((rng.random((500, 4000)) * 3).astype(dtype), (copies, 1))
    y = X[:, 7] + X[:, -1] >= 3
    tracemalloc.start()
    chosen = fp.select_features(X, y, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert set(chosen) == {7, 3999}
    assert peak < X.nbytes / 10


def test_too_many_pairs_are_refused_at_once():
    with pytest.raises(ValueError, match="limit"):
        plain_matrix(np.broadcast_to(0, (10**6, 20_000)))


def test_wide_columns_give_one_matrix_whichever_thread_is_first(rng, threads):
    X = rng.integers(300, size=(2**14, 6))
    threads(1)
    wanted = plain_matrix(X, categorical=range(6))
    threads(4)
    for _ in range(10):
        np.testing.assert_array_equal(plain_matrix(X, categorical=range(6)), wanted)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_wide_frame_of_mixed_types_scores_as_its_columns_do(rng, library):
    y = rng.integers(0, 3, 400)
    columns = {}
    for j in range(30):
        own = [y + rng.normal(size=400), y + rng.integers(0, 90, 400), y.astype(np.uint8)][j % 3]
        columns[f"c{j}"] = own
    columns["gaps"] = [None, *y[1:].tolist()]
    module = pytest.importorskip(library)
    X = (module.table if library == "pyarrow" else module.DataFrame)(columns)
    options = {"nan_policy": "count"}
    expected = [
        fp.mutual_information_scores(
            np.array(own, float)[:, None], y, categorical=[0] * (name == "c4"), **options
        )[0]
        for name, own in columns.items()
    ]
    scores = fp.mutual_information_scores(X, y, categorical=["c4"], **options)
    np.testing.assert_allclose(np.ravel(scores), expected, atol=1e-12)
    with pytest.raises(ValueError, match="gaps"):
        fp.mutual_information_scores(X, y)


def test_categorical_counts_a_data_arrays_columns_by_position(rng):
    X = rng.integers(0, 200, (2000, 2))
    labelled = xr.DataArray(X, dims=("row", "feature"), coords={"feature": [1, 2]})
    scores = functools.partial(fp.mutual_information_scores, y=X[:, 1] % 2, categorical=range(2))
    assert_array_equal(scores(labelled), scores(X))
