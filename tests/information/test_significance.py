"""independence_test and mutual_information_p_values."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import fastprml as fp
from tests.real_data import COLUMNS


def assert_level(p_values):
    """No more are small than chance would make one time in a thousand."""
    for level in (0.05, 0.01, 0.001):
        assert (p_values < level).sum() <= stats.binom.isf(1e-3, p_values.size, level)


def test_fourfold_tables_are_exact(isa, rng):
    for total in (4, 30, 500, 20_000):
        for a, b in rng.integers(1, total, (10, 2)):
            n = np.arange(max(a + b - total, 0), min(a, b) + 1)
            tables = np.array([[n, a - n], [b - n, total - a - b + n]]).transpose(2, 0, 1)
            chances, nats = stats.hypergeom.pmf(n, total, a, b), fp.mutual_information(tables)
            for i in rng.choice(np.flatnonzero(chances > 1e-100), 3):
                expected = chances[nats >= nats[i] * (1 - 1e-9)].sum()
                assert fp.independence_test(tables[i]).p_value == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("shape", [(2, 2), (2, 3), (5, 7), (30, 30)])
def test_well_filled_tables_follow_chi_squared(isa, rng, shape):
    tables = rng.poisson(10**8 + 10**4 * rng.random((20, *shape)))
    nats, p_values = fp.independence_test(tables)
    expected = [stats.chi2_contingency(t, False, "log-likelihood").pvalue for t in tables]
    assert p_values == pytest.approx(expected, rel=0.01)
    assert (nats == fp.mutual_information(tables)).all()


@pytest.mark.parametrize(
    ("rows", "columns", "least"),
    [
        ([50, 50], [34, 33, 33], 0.02),
        ([10] * 20, [10] * 20, 0.025),
        ([2] * 150, [150, 150], 0.02),
        ([5] * 100, [400, 60, 40], 0.02),
        ([5] * 400, [1900, 100], 0.02),
        ([300, 100, 50, 20, 10, 10, 5, 3, 1, 1], [250, 150, 70, 20, 8, 2], 0.02),
        ([5, 315], [1] * 20 + [2] * 150, 0),
        ([1, 5, 7, 5162], [7, 7, 4, 4, 5153], 0),
        ([2] * 8 + [1] * 24, [2] * 6 + [1] * 28, 0),
    ],
)
def test_level_under_shuffling(rng, rows, columns, least):
    p_values = fp.independence_test(stats.random_table(rows, columns).rvs(2000, random_state=rng))[
        1
    ]
    assert_level(p_values)
    assert (p_values < 0.05).mean() >= least


def test_every_form_of_table(rng):
    x, y = rng.integers(0, 3000, (2, 5000))
    table = fp.contingency(x, np.where(rng.random(5000) < 0.2, x, y))
    found = fp.independence_test(table)
    assert found.p_value < 1e-9
    assert fp.independence_test(sparse.csc_array(table.to_sparse())) == pytest.approx(found)
    assert fp.independence_test(fp.contingency(np.arange(5000), y % 2)).p_value == 1
    assert fp.independence_test([[3, 0, 4]]) == (0, 1)
    assert fp.independence_test([[2**46, 1], [2**46, 9]]).p_value == pytest.approx(22 / 1024)
    with pytest.raises(ValueError, match="whole counts"):
        fp.independence_test([[0.1, 0.4], [0.3, 0.2]])


@pytest.mark.parametrize("n", [20, 300, 5000])
@pytest.mark.parametrize("target", ["even", "rare", "many", "continuous", "zero-heavy", "weighted"])
def test_level_for_every_kind_of_column(rng, n, target):
    y = {
        "rare": np.arange(n) < 5,
        "many": rng.integers(0, n // 5, n).astype(str),
        "continuous": rng.normal(size=n),
        "zero-heavy": rng.lognormal(size=n) * (np.arange(n) < n // 10),
    }.get(target, np.arange(n) % 2)
    weights = rng.lognormal(size=n) if target == "weighted" else None
    kinds = [
        *COLUMNS.values(),
        lambda rng, n: rng.normal(size=n),
        lambda rng, n: np.where(rng.random(n) < 0.9, np.nan, rng.normal(size=n)),
        lambda rng, n: rng.integers(0, n // 3, n),
    ]
    X = np.column_stack([rng.permutation(kind(rng, n)) for kind in kinds for _ in range(40)])
    options = {"categorical": range(-40, 0), "sample_weight": weights}
    for more in ({"nan_policy": "count"}, {"nan_policy": "omit", "bins": 5}):
        p_values = fp.mutual_information_p_values(X, y, **options, **more)
        assert ((p_values >= 0) & (p_values <= 1)).all()
        assert_level(p_values)


def test_weights_that_undo_a_biased_sample_hold_the_level(rng):
    p_values = []
    for _ in range(200):
        x, y = rng.integers(0, 3, (2, 1500))
        chance = np.where(x == y, 0.25, 1)
        kept = rng.random(1500) < chance
        X, weights = x[kept, None], 1 / chance[kept]
        p_values.append(fp.mutual_information_p_values(X, y[kept], sample_weight=weights))
    assert_level(np.array(p_values))


def test_dependence_is_found(isa, rng):
    n = 2000
    y = np.arange(n) < 100
    X = pd.DataFrame(
        {
            "shift": rng.normal(size=n) + 0.7 * y,
            "spread": rng.normal(size=n) * (1 + y),
            "flag": np.arange(n) < 6,
            "levels": rng.integers(0, np.where(y, 60, 400)).astype(str),
            "gaps": np.where(rng.random(n) < 0.1 + 0.3 * y, np.nan, 1),
            "id": np.arange(n).astype(str),
            "constant": 1,
        }
    )
    p_values = fp.mutual_information_p_values(X, y, nan_policy="count")
    assert p_values.name == "p_value"
    assert p_values[:5].max() < 1e-5
    assert (p_values[5:] == 1).all()
    for name in ("flag", "levels"):
        expected = fp.independence_test(fp.contingency(X[name], y)).p_value
        assert p_values[name] == pytest.approx(expected)
