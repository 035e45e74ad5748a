"""Scores corrected for chance, as statistics: noise scores about 0, and a planted signal wins."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn import datasets
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import fastprml as fp
from fastprml.information._chance import gain_by_shuffling
from fastprml.sklearn import MutualInformationSelector
from tests import real_data


def chance_of(table):
    """E[I] from SciPy's hypergeometric distribution."""
    total, nats = table.sum(), 0.0
    for a, b in itertools.product(*(m[m > 0] for m in (table.sum(1), table.sum(0)))):
        mean = a * b / total
        n = np.arange(max(1, int(mean - 12 * mean**0.5)), min(a, b, mean + 12 * mean**0.5 + 30) + 1)
        chances = stats.hypergeom.pmf(n, total, a, b)
        nats += chances @ (n * np.log(n / mean) - n + mean)
        nats += stats.hypergeom.pmf(0, total, a, b) * mean
    return nats / total


@pytest.mark.parametrize("rows", [12, 150, 2000, 9000, 200_000])
def test_a_table_loses_its_mean_under_shuffling(isa, rng, rows):
    x = np.minimum(rng.geometric(0.4, rows), 5)
    y = np.where(rng.random(rows) < 0.5, x % 3, rng.integers(0, 3, rows))
    table = fp.contingency(x, y)
    expected = max(fp.mutual_information(table) - chance_of(table.counts), 0)
    for held in (table, table.counts, table.counts.T * 1.0, table.to_sparse()):
        assert fp.mutual_information(held, correction="chance") == pytest.approx(
            expected, abs=1e-10
        )
    scores = fp.mutual_information_scores(x[:, None], y, categorical=[0], target="labels")
    assert_allclose(scores, expected, atol=1e-10)


def test_the_mean_is_that_of_every_shuffle():
    x, y = np.array([0, 0, 0, 0, 0, 1, 2]), np.array([0, 0, 0, 0, 1, 1, 1])
    every = [fp.mutual_information(fp.contingency(x, s)) for s in set(itertools.permutations(y))]
    table = fp.contingency(x, y)
    found = fp.mutual_information(np.array([table.counts] * 2), correction="chance")
    assert_allclose(found, [fp.mutual_information(table) - np.mean(every)] * 2, rtol=1e-12)
    with pytest.raises(ValueError, match="whole counts"):
        fp.mutual_information(table.counts / 7, correction="chance")


def test_conditional_terms_are_shuffled_within_each_condition(rng):
    x, z = rng.integers(0, 4, (2, 300))
    table = fp.contingency(x, (x + z) % 3 * (rng.random(300) < 0.8), z)
    chance = sum(layer.sum() / 300 * chance_of(layer) for layer in table.counts.T)
    found = fp.conditional_mutual_information(table, correction="chance")
    assert found == pytest.approx(fp.conditional_mutual_information(table) - chance, rel=1e-10)


def noise_columns(rng, rows):
    made = {name: make(rng, rows) for name, make in real_data.COLUMNS.items()}
    made |= {"normal": rng.normal(size=rows), "row": np.arange(rows)}
    made |= {"id": np.arange(rows).astype(str), "levels": rng.integers(0, 400, rows).astype(str)}
    made |= {"gaps": np.where(rng.random(rows) < 0.98, np.nan, rng.normal(size=rows))}
    return pd.DataFrame({name: rng.permutation(column) for name, column in made.items()})


@pytest.mark.parametrize("rows", [64, 500, 5000])
@pytest.mark.parametrize("nan_policy", ["omit", "count"])
@pytest.mark.parametrize("weights", ["none", "survey", "balancing"])
def test_noise_of_every_kind_scores_about_zero(rng, rows, nan_policy, weights):
    scores = []
    for y in [np.arange(rows) % 10 == 0, rng.normal(size=rows), rng.integers(0, 20, rows)] * 3:
        w = {"survey": rng.lognormal(0, 0.7, rows), "balancing": 1 + 8 * (y == y[0])}.get(weights)
        options = {"nan_policy": nan_policy, "sample_weight": w}
        scores.append(fp.mutual_information_scores(noise_columns(rng, rows), y, **options))
    assert (np.mean(scores, axis=0) < (0.5 if w is None else 1.3) / rows**0.5).all()
    assert all(column["constant"] == 0 and column["id"] < 1e-12 for column in scores)


@given(real_data.rows(3, [8, 129, 1000, 4097]))
def test_any_columns_are_scored_alike_through_each_function(isa, rows):
    _, *columns, weights = rows
    X = np.column_stack(columns)
    matrix = fp.mutual_information_matrix(X, sample_weight=weights)
    scaled = None if weights is None else weights * 1e-7
    scores = fp.mutual_information_scores(X, X[:, 0], sample_weight=scaled, target="continuous")
    assert_allclose(scores, matrix[0], rtol=1e-9, atol=1e-12)
    assert (matrix >= 0).all()
    assert_allclose(fp.mutual_information_matrix(np.arcsinh(X), sample_weight=weights), matrix)


@pytest.mark.parametrize("load", ["iris", "wine", "breast_cancer", "diabetes"])
def test_bundled_data_beats_added_noise(rng, load):
    X, y = getattr(datasets, f"load_{load}")(return_X_y=True, as_frame=True)
    both = pd.concat([X, noise_columns(rng, len(y))], axis=1)
    options = {"target": "continuous" if load == "diabetes" else None, "nan_policy": "count"}
    ranked = fp.mutual_information_scores(both, y, **options).sort_values(ascending=False).index
    assert set(ranked[:4]) <= set(X)
    assert load != "diabetes" or set(ranked[:2]) == {"bmi", "s5"}
    for method in ("cmim", "jmi", "mrmr"):
        assert set(fp.select_features(both, y, 2, method=method, **options).index) <= set(X)


def test_the_selector_finds_useful_columns_of_the_diabetes_data():
    model = make_pipeline(MutualInformationSelector(3, target="continuous"), LinearRegression())
    assert cross_val_score(model, *datasets.load_diabetes(return_X_y=True)).mean() > 0.43


def test_an_identifier_is_not_chosen(rng):
    y = rng.integers(0, 2, 2000)
    frame = noise_columns(rng, 2000)[["id", "levels"]].assign(signal=y + rng.normal(size=2000))
    assert fp.select_features(frame, y, 1).index.tolist() == ["signal"]


def test_a_rare_class_in_one_tail(rng):
    y = np.arange(100_000) < 50
    X = np.column_stack([rng.random(len(y)) + 5 * y, np.arange(len(y)) < 35])
    assert_allclose(fp.mutual_information_scores(X, y), [0.0043, 0.0028], atol=2e-4)


def test_a_rare_term_among_rare_noise(rng):
    y = rng.integers(0, 2, 3000)
    X = rng.random((3000, 201)) * (rng.random((3000, 201)) < 0.02)
    X[:, 77] = rng.random(3000) * (rng.random(3000) < 0.02) * y
    assert fp.mutual_information_scores(sparse.csr_array(X), y).argmax() == 77


def test_classes_coded_as_integers_keep_their_signal(rng):
    x = rng.integers(0, 40, 4000)
    y = rng.permutation(40)[x] % 2 + rng.normal(size=4000) / 2
    assert fp.mutual_information_scores(x[:, None], y)[0] == pytest.approx(0.337, abs=0.05)


def test_a_gaussian_pair_is_near_its_true_value(rng):
    X = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 100_000)
    assert fp.mutual_information_matrix(X)[0, 1] == pytest.approx(0.2231, abs=0.006)


def test_gaps_are_counted_or_discounted(rng):
    y = rng.integers(0, 2, 4000)
    X = np.column_stack([np.where(y, np.nan, 1.5), np.where(np.arange(4000) % 4, np.nan, y)])
    counted, omitted = (
        fp.mutual_information_scores(X, y, nan_policy=policy, base=2)
        for policy in ("count", "omit")
    )
    assert_allclose([counted, omitted], [[1, 0.25], [0, 0.25]], atol=0.005)
    with pytest.raises(ValueError, match=r'nan_policy="count".*"omit"'):
        fp.mutual_information_scores(X, y)


@pytest.mark.parametrize("correction", ["chance", None])
@pytest.mark.parametrize("method", ["mrmr", "cmim", "jmi"])
def test_a_constant_comes_after_useful_columns(rng, method, correction):
    x = rng.normal(size=2000)
    X = np.column_stack([np.ones(2000), x, x + rng.normal(size=2000) / 20])
    y = x + rng.normal(size=2000) > 0
    assert 0 not in fp.select_features(X, y, 2, method=method, correction=correction)


def test_a_copy_adds_nothing_and_a_pair_is_found(rng):
    a, b, c, *noise = rng.normal(size=(9, 5000))
    y = ((a > 0.3) ^ (b > 0)) * 2 + (c > 0)
    X = np.column_stack([*noise, a, b, c, c])
    assert fp.select_features(X, y, 2, method="cmim").tolist() == [8, 7]
    assert fp.select_features(X[:, :-1], y, 3, method="jmi").tolist() == [8, 7, 6]


def test_many_labels_keep_their_signal_under_balancing_weights(rng):
    y = np.arange(20_000) < 200
    codes = np.where(y, rng.integers(0, 400, len(y)), rng.integers(400, 4000, len(y)))
    options = {"categorical": [0], "sample_weight": np.where(y, 99, 1)}
    shuffled = [
        fp.mutual_information_scores(rng.permutation(codes)[:, None], y, correction=None, **options)
        for _ in range(20)
    ]
    score = fp.mutual_information_scores(codes[:, None], y, **options)
    assert score == pytest.approx(np.log(2) - np.mean(shuffled), abs=0.01)


@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("levels", [12, 5000])
def test_weighted_chance_is_that_of_numpy_s_shuffles(isa, rng, layers, levels):
    y, z = rng.integers(20, size=600), rng.integers(layers, size=600)
    x = np.where(rng.random(600) < 0.5, y % levels, rng.integers(levels, size=600))
    weights = rng.lognormal(size=600) * (1 + y % 3)
    weights /= weights.mean()

    def nats(x, y):
        def entropy(keys):
            return stats.entropy(np.bincount(keys * layers + z, weights))

        return entropy(x) + entropy(y) - entropy(20 * x + y) - entropy(0 * z)

    def shuffled(codes):
        codes = codes.copy()
        for layer in range(layers):
            codes[z == layer] = rng.permutation(codes[z == layer])
        return codes

    chance = np.array([[nats(shuffled(x), y), nats(x, shuffled(y))] for _ in range(100)])
    worse = chance[:, chance.mean(axis=0).argmax()]
    found = gain_by_shuffling([x, y, z][: 2 + (layers > 1)], weights, 600)
    assert found.nats == pytest.approx(nats(x, y) - worse.mean(), abs=0.7 * worse.std())
    assert found.deviation == pytest.approx(worse.std(), rel=0.5)


def test_a_weighted_matrix_of_many_labels_holds_each_column_s_scores(rng):
    X = np.column_stack([rng.integers(k, size=500) for k in (3, 30, 400, 2, 30)])
    X[:250, 4] = X[:250, 1]
    options = {"categorical": range(5), "sample_weight": rng.lognormal(size=500)}
    scores = [fp.mutual_information_scores(X, y, target="labels", **options) for y in X.T]
    assert_allclose(fp.mutual_information_matrix(X, **options), scores, atol=1e-12)
    assert scores[1][4] > 0.3


@pytest.mark.parametrize("kind", ["fading", "few heavy", "by group"])
def test_many_labels_of_noise_lose_to_a_signal_under_any_weights(rng, kind):
    n = 20_000
    y, codes = rng.random(n) < 0.5, (4000 * rng.random(n) ** 2).astype(int)
    weights = {
        "fading": 0.999 ** np.arange(n),
        "few heavy": np.where(np.arange(n) % 10, 1e-6, 1),
        "by group": 1 / np.bincount(codes)[codes],
    }[kind]
    X, options = (
        np.c_[codes, y + rng.normal(size=n)],
        {"categorical": [0], "sample_weight": weights},
    )
    noise, signal = fp.mutual_information_scores(X, y, **options)
    assert noise < 0.02 < 0.07 < signal
    assert fp.mutual_information_matrix(np.c_[codes, y], **options)[0, 1] == pytest.approx(noise)
    assert fp.select_features(X, y, 2, **options).tolist() == [1, 0]


def test_mrmr_takes_useful_columns_before_lucky_noise():
    X, y = datasets.load_iris(return_X_y=True)
    noises = np.random.default_rng(0).normal(size=(100, len(X), 10))
    chosen = [fp.select_features(np.c_[X, noise], y, 3, method="mrmr") for noise in noises]
    assert np.mean(np.max(chosen, axis=1) >= X.shape[1]) <= 0.1
