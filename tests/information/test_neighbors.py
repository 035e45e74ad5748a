"""Estimates from nearest neighbours."""

import datetime
import math
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import digamma
from sklearn.feature_selection import mutual_info_classif, mutual_info_regression

import fastprml as fp
from fastprml.information import _neighbors
from fastprml.information._coordinates import Coordinate
from fastprml.sklearn import MutualInformationSelector
from tests.real_data import COLUMNS

knn = fp.knn_mutual_information


def distances(points):
    return abs(points[:, None] - points).max(axis=2, initial=0)


def by_brute_force(x, y, z, k):
    """Frenzel and Pompe's formula, which is Kraskov's if z has no columns."""
    x, y, z = (own / own.std(axis=0) for own in (x, y, z))
    radii = np.sort(distances(np.hstack([x, y, z])), axis=1)[:, [k]]
    a, b, c = (digamma((distances(np.hstack(s)) < radii).sum(1)) for s in ([x, z], [y, z], [z]))
    return max(digamma(k) - (a + b - c).mean(), 0)


@pytest.mark.parametrize("shape", [(1, 1, 0), (2, 1, 0), (1, 1, 1), (1, 1, 2), (3, 2, 2)])
@pytest.mark.parametrize(("n", "k"), [(5, 3), (61, 1), (403, 3), (403, 30)])
def test_equals_brute_force(isa, rng, shape, n, k):
    shared = rng.normal(size=(n, 1))
    x, y, z = (rng.standard_t(2, (n, d)) + 3 * shared for d in shape)
    found = knn(x, y, given=z if z.size else None, neighbors=k)
    assert found == pytest.approx(by_brute_force(x, y, z, k), abs=1e-11)


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_radii_and_counts_are_exact_on_ties(isa, rng, kind, dimensions):
    points = np.column_stack([COLUMNS[kind](rng, 333) for _ in range(dimensions)])
    space = [Coordinate(own, None, False) for own in points.T]
    tree = _neighbors._tree(space)
    apart = distances(tree.points.T)
    for k in (3, 40):
        radii = _neighbors._nearest(tree, k)[0]
        assert (radii == np.sort(apart, axis=1)[:, k]).all()
        inside, within = _neighbors._count(space, tree.points, radii)
        assert (inside == (apart < radii[:, None]).sum(axis=1)).all()
        assert (within == (apart <= radii[:, None]).sum(axis=1)).all()


@pytest.mark.parametrize("k", [1, 3, 7])
def test_scores_equal_scikit_learns(rng, k):
    X = rng.normal(size=(1500, 4)) * [1, 1e3, 1e-3, 1]
    y = X[:, 0] + np.sin(X[:, 1] / 500) + rng.normal(size=1500) / 2
    classes = np.append(np.digitize(y[4:], [-1, 0, 2]), [7, 8, 8, 9])  # some too small for k
    for target, theirs in [(y, mutual_info_regression), (classes, mutual_info_classif)]:
        found = fp.mutual_information_scores(X, target, estimator="knn", neighbors=k)
        assert found == pytest.approx(theirs(X, target, n_neighbors=k, random_state=0), abs=1e-9)
        assert knn(target, X[:, 0], neighbors=k) == pytest.approx(found[0], abs=1e-12)
    assert knn(X[:, 0], classes.astype(str), neighbors=k) == pytest.approx(found[0], abs=1e-12)


@pytest.mark.parametrize("rho", [0, 0.5, 0.9, 0.999])
def test_gaussians(rng, rho):
    x, noise, z = rng.normal(size=(3, 20_000, 2))
    y, true = rho * x + math.sqrt(1 - rho**2) * noise, -math.log(1 - rho**2) / 2
    assert knn(x[:, 0], y[:, 0]) == pytest.approx(true, abs=0.03)
    if rho < 0.99:
        assert knn(x, y) == pytest.approx(2 * true, abs=0.04)
        assert knn(x[:, 0] + z[:, 0], y[:, 0] + z[:, 1], given=z) == pytest.approx(true, abs=0.04)


def test_mixtures_of_discrete_and_continuous(rng):
    n = 20_000
    x = rng.integers(0, 5, n)
    assert knn(x, x + rng.uniform(0, 2, n)) == pytest.approx(math.log(5 / 2**0.8), abs=0.02)
    a, b = rng.normal(size=(2, n))
    on = rng.random(n) < 0.5
    true = math.log(2) - math.log(1 - 0.8**2) / 4
    assert knn(a * on, (0.8 * a + 0.6 * b) * on) == pytest.approx(true, abs=0.02)
    assert knn(x, x) == pytest.approx(math.log(5), abs=0.001)
    assert knn(x.astype(str), x.astype(str)) == pytest.approx(math.log(5), abs=0.001)
    assert knn(a + x, b + x, given=x.astype(str)) < 0.02
    odd = np.arange(n) % 2
    assert knn(odd, on, given=odd ^ on) == pytest.approx(math.log(2), abs=0.001)


@pytest.mark.parametrize("decimals", [1, 2, 3])
def test_rounding_changes_little(rng, decimals):
    x, noise = rng.normal(size=(2, 20_000))
    assert knn(x.round(decimals), (x + noise).round(decimals)) == pytest.approx(0.346, abs=0.02)
    one = math.log(2 * math.pi * math.e) / 2
    assert fp.knn_entropy(x.round(decimals)) == pytest.approx(one, abs=0.03)
    assert fp.knn_entropy(np.c_[x.round(decimals), noise]) == pytest.approx(2 * one, abs=0.04)


@pytest.mark.parametrize("steps", [(1, 70), (3, 70), (13, 13)])
def test_ties_in_small_samples_read_as_if_broken_at_random(rng, steps):
    differences = []
    for a, b in rng.normal(size=(60, 2, 400)):
        x, y = (a * steps[0]).round() / 7, ((a + b) * steps[1]).round() / 7
        labels, jittered = np.where(a > 0, "up", "down"), {"random_state": len(differences)}
        theirs = (
            *mutual_info_regression(x[:, None], y, **jittered),
            *mutual_info_classif(y[:, None], labels, **jittered),
        )
        differences.append(np.subtract([knn(x, y), knn(y, labels)], theirs))
    assert abs(np.mean(differences, axis=0)).max() < 0.008


@pytest.mark.parametrize("kind", COLUMNS)
def test_independent_real_columns_score_about_nothing(rng, kind):
    n = 5000
    X = pd.DataFrame({name: rng.permutation(make(rng, n)) for name, make in COLUMNS.items()})
    X = X.assign(noise=rng.normal(size=n), id=np.arange(n).astype(str), row=rng.permutation(n))
    X["levels"] = rng.integers(0, 400, n).astype(str)
    scores = fp.mutual_information_scores(
        X, COLUMNS[kind](rng, n), estimator="knn", target="continuous"
    )
    assert scores.max() < 0.04
    assert scores["constant"] == scores["id"] == 0


def test_entropy_of_known_densities(rng):
    x, one = rng.normal(size=(20_000, 3)), math.log(2 * math.pi * math.e) / 2
    assert fp.knn_entropy(np.exp(x[:, 0])) == pytest.approx(one, abs=0.04)
    assert fp.knn_entropy(x * [1e-200, 1, 1e200]) == pytest.approx(3 * one, abs=0.05)
    assert fp.knn_entropy(np.append(x[:, 0], x[0, 0])) == pytest.approx(one, abs=0.03)
    times = np.datetime64("2024", "ns") + rng.integers(0, 8 * 86400 * 10**9, 20_000)
    assert fp.knn_entropy(times, base=2) == pytest.approx(3, abs=0.03)
    assert fp.knn_entropy(rng.integers(0, 8, 20_000), base=2) == pytest.approx(3, abs=0.01)
    assert fp.knn_entropy(np.ones(9)) == -math.inf


def test_fewer_rows_than_neighbours(rng):
    for n in range(1, 5):
        x, y = rng.normal(size=(2, n))
        assert knn(x, y, neighbors=10**9) == knn(x, y, neighbors=max(n - 1, 1)) < 1
        assert 0 <= knn(x, ["a", "b", "a", "c"][:n], given=y) < 1
        assert n == 1 or math.isfinite(fp.knn_entropy(x, neighbors=9))


def test_units_containers_order_and_threads_do_not_matter(rng, threads):
    x = rng.integers(0, 2**40, 9000)
    y = (x / 2**40 + rng.normal(size=9000)).round(2)
    threads(1)
    expected, order = knn(x, y), rng.permutation(9000)
    threads(3)
    assert knn(x, y) == expected
    for same in (
        x + 2**62,
        x * 1e290,
        x.astype("M8[ns]"),
        pl.Series(x),
        list(map(Decimal, x.tolist())),
    ):
        assert knn(same, y) == pytest.approx(expected, abs=1e-6)
    assert knn(pd.DataFrame({"y": y[order]}), x[order]) == pytest.approx(expected, abs=1e-3)


def test_times_of_day_go_by_their_order(rng):
    hours = rng.integers(0, 24, 2000)
    y = hours + 3 * rng.normal(size=2000)
    assert knn(list(map(datetime.time, hours)), y) == pytest.approx(knn(hours, y), abs=0.03)


def test_gaps_and_absent_rows(rng):
    x, y = rng.normal(size=(2, 4000))
    X = np.column_stack([np.where(y > 0, np.nan, x), np.where(x > 0, np.nan, x + y), x * np.nan])
    before = X.copy()

    def scores(**options):
        return fp.mutual_information_scores(X, y, estimator="knn", **options)

    assert scores(nan_policy="count")[[0, 2]] == pytest.approx([math.log(2), 0], abs=0.03)
    assert scores(nan_policy="omit")[1:] == pytest.approx([knn((x + y)[x <= 0], y[x <= 0]), 0])
    assert scores(nan_policy="count", sample_weight=x <= 0)[1] == knn((x + y)[x <= 0], y[x <= 0])
    with pytest.raises(ValueError, match=r"X\[:, 0\]\[\d+\] is nan, a missing value"):
        scores()
    with pytest.raises(ValueError, match="cannot weigh rows"):
        scores(nan_policy="count", sample_weight=abs(x))
    np.testing.assert_array_equal(X, before)


def test_matrix_and_selection(rng):
    a, b, c = rng.normal(size=(3, 2000))
    X = pd.DataFrame({"one": 1.0, "a": a, "copy": a + c / 50, "b": b, "noise": rng.random(2000)})
    matrix = fp.mutual_information_matrix(X, estimator="knn")
    assert matrix.equals(matrix.T)
    assert matrix.loc["a", "copy"] == knn(a, X["copy"]) > 3.5
    for method in ("cmim", "mrmr", "jmi"):
        chosen = fp.select_features(X, 2 * a + b, 5, method=method, estimator="knn").index
        assert [chosen[0][-1] in "ay", chosen[1], chosen[-1]] == [True, "b", "one"]
    selector = MutualInformationSelector(2, estimator="knn", neighbors=5).fit(X, 2 * a + b)
    assert selector.scores_[3] == knn(b, 2 * a + b, neighbors=5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: knn([1, 2, 3], [1, 2]), ValueError, "y has 2 rows, but x has 3"),
        (lambda: knn([1, 2], [1, 2], given=[1, np.nan]), ValueError, r"given\[1\] is nan"),
        (lambda: knn([[1, 2], [1, np.inf]], [1, 2]), ValueError, r"x\[:, 1\]\[1\] is inf"),
        (lambda: knn(["a", None], [1, 2]), ValueError, r"x\[1\] is None"),
        (lambda: knn([], []), ValueError, "x has shape"),
        (lambda: knn([1, 2], [1, 2], neighbors=0), ValueError, "neighbors is 0"),
        (lambda: fp.knn_entropy(["a", "b"]), TypeError, "holds labels"),
        (lambda: fp.knn_entropy([[1.0, 2.0]]), ValueError, "one row"),
        (lambda: fp.mutual_information_matrix([[1]], estimator="ksg"), ValueError, "estimator"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("far", [1e4, 1e6, -1e20])
@pytest.mark.parametrize("rows", [1, 20])
def test_far_values_do_not_hide_dependence(rng, far, rows):
    x, y = rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 2000).T
    x[:rows] = far
    assert fp.knn_mutual_information(x, y) == pytest.approx(-np.log(1 - 0.7**2) / 2, abs=0.05)
    assert np.mean([fp.knn_mutual_information(x, rng.permutation(y)) for _ in range(10)]) < 0.02


@pytest.mark.parametrize("rho", [0, 0.7])
def test_resampled_rows_are_no_dependence(rng, rho):
    x, y = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], 5000).T
    rows = rng.integers(5000, size=5000)
    exact = -np.log(1 - rho**2) / 2
    for other in (y, y.round(1)):
        assert fp.knn_mutual_information(x[rows], other[rows]) == pytest.approx(exact, abs=0.04)


def test_an_oversampled_class_does_not_raise_the_score_of_noise(rng):
    rows = np.r_[:2000, np.tile(np.arange(200), 8)]
    noise, rare = rng.normal(size=(2000, 5)), np.arange(2000) < 200
    assert fp.mutual_information_scores(noise[rows], rare[rows], estimator="knn").max() < 0.02


def test_far_values_in_a_condition_or_a_vector_do_not_blur_the_rest(rng):
    z, a, b = rng.normal(size=(3, 5000))
    spiked = np.r_[999, z[1:]]
    for given in (spiked, np.exp(2 * z), spiked.round(1)):
        assert fp.knn_mutual_information(z + a / 3, z + b / 3, given=given) < 0.03
    gaussian = np.log(2 * np.pi * np.e)
    assert fp.knn_entropy(np.c_[np.r_[1e9, z[1:]], a]) == pytest.approx(gaussian, abs=0.06)


def test_a_fill_value_does_not_blur_a_column_of_few_values(rng):
    z, a = rng.normal(size=(2, 5000))
    steps = (3 * z).round().clip(-6, 6) / 2
    filled = np.r_[[99999] * 5, steps[5:]]
    clean = fp.knn_mutual_information(steps, z + a / 3)
    assert fp.knn_mutual_information(filled, z + a / 3) == pytest.approx(clean, abs=0.03)
