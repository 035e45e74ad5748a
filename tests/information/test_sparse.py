"""Sparse columns score as dense ones do."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import mutual_info_score

import fastprml as fp
from fastprml.sklearn import MutualInformationSelector

VALUES = {
    "flags": lambda rng, shape: np.ones(shape, bool),
    "counts": lambda rng, shape: rng.poisson(1, shape),
    "twos and fives": lambda rng, shape: rng.choice([2.0, 5.0], shape),
    "long counts": lambda rng, shape: rng.geometric(0.02, shape),
    "weights": lambda rng, shape: rng.random(shape, np.float32),
    "signed": lambda rng, shape: rng.normal(size=shape).round(2),
    "gaps": lambda rng, shape: np.where(rng.random(shape) < 0.2, np.nan, rng.normal(size=shape)),
    "huge": lambda rng, shape: 2**60 + rng.integers(0, 3, shape),
}


def table(rng, kind, n=700):
    shares = np.array([0, 0.002, 0.01, 0.05, 0.05, 0.2, 0.2, 0.5, 0.9, 1, 1])
    signal = rng.normal(size=n)
    stored = rng.random((n, len(shares))) < shares ** np.where(signal > 0, 1, 1.5)[:, None]
    values = VALUES[kind](rng, stored.shape)
    return np.where(stored, values, values.dtype.type(0)), signal


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_scores_equal_the_dense_ones(isa, rng, kind, layout):
    X, signal = table(rng, kind)
    weights = rng.lognormal(size=len(X)) * (rng.random(len(X)) < 0.9)
    gappy = np.where(rng.random(len(X)) < 0.1, np.nan, signal)
    for y in (signal > 0, (4 * signal).round().astype(str), (3 * signal).round(), gappy):
        for options in (
            {},
            {"nan_policy": "omit"},
            {"bins": 4},
            {"bins": 300},
            {"categorical": [3, 7]},
            {"sample_weight": weights},
            {"sample_weight": weights, "correction": None},
            {"correction": "miller-madow"},
        ):
            options = {"nan_policy": "count"} | options
            functions = [fp.mutual_information_scores, fp.mutual_information_p_values]
            for function in functions[: 1 if "correction" in options else 2]:
                expected = function(X, y, **options)
                assert function(layout(X), y, **options) == pytest.approx(expected, 1e-7, 1e-12)


@pytest.mark.parametrize("kind", ["flags", "counts", "weights"])
@pytest.mark.parametrize("method", ["cmim", "mrmr", "jmi", "scores"])
def test_selection_equals_the_dense_one(rng, kind, method):
    X, signal = table(rng, kind)
    dense, stored = (
        MutualInformationSelector(11, method=method).fit(own, signal > 0).selected_
        for own in (X, sparse.csr_array(X))
    )
    assert stored.tolist() == dense.tolist()


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
def test_repeated_unsorted_and_zero_entries_are_read_and_left_alone(rng, layout):
    indices, values = rng.integers(0, 50, 1000), rng.integers(0, 3, 1000)
    X = layout((values.copy(), indices.copy(), np.arange(0, 1001, 20)), (50, 50))
    y = rng.integers(0, 3, 50)
    expected = [mutual_info_score(x, y) for x in X.toarray().T]
    assert fp.mutual_information_scores(X, y, correction=None) == pytest.approx(expected)
    assert (X.indices.tolist(), X.data.tolist()) == (indices.tolist(), values.tolist())
    assert not fp.mutual_information_scores(layout((50, 3)), y).any()


def test_bad_entries_are_named():
    for value in (np.nan, np.inf):
        with pytest.raises(ValueError, match=rf"X\[:, 1\]\[2\] is {value}"):
            fp.mutual_information_scores(sparse.csr_array([[0, 1], [1, 0], [0, value]]), [0, 1, 0])
    with pytest.raises(ValueError, match="X has shape"):
        fp.mutual_information_scores(sparse.coo_array([0, 1, 2]), [0, 1, 0])


@pytest.mark.parametrize("flags", [True, False])
def test_a_huge_shape_costs_only_its_entries(rng, threads, flags):
    n = 200_000
    X = sparse.random_array((n, n), density=2 / n, format="csr", rng=rng)
    X.data[:] = 1 if flags else X.data
    y = rng.integers(0, 60 if flags else 3, n)
    threads(1)
    tracemalloc.start()
    scores = fp.mutual_information_scores(X, y, target="labels")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**27
    threads(3)
    assert (fp.mutual_information_scores(X, y, target="labels") == scores).all()
    expected = fp.mutual_information_scores(X[:, -20:].toarray(), y, target="labels")
    assert scores[-20:] == pytest.approx(expected, abs=1e-13)
