"""The drift recipe: a changed column shows, and a batch from the same source raises no alarm."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastprml as fp
from tests import real_data


def histograms(reference, batch, strategy="quantile", **options):
    first = fp.histogram(reference, strategy=strategy, **options)
    return first, fp.histogram(batch, bins=pickle.loads(pickle.dumps(first)), **options)


def psi(first, second):
    return fp.population_stability_index(second, first, pseudocount=0.5)


CHANGES = {
    "constant moves": lambda x: (0 * x, 0 * x + 250),
    "constant moves a little": lambda x: (0 * x, 0 * x + 0.01),
    "zeros become a fill value": lambda x: (1 * (x > 0), np.where(x > 0, 1, -999)),
    "top tenth explodes": lambda x: (x, np.where(x > 1.28, 1000 * x, x)),
    "bottom tenth explodes": lambda x: (x, np.where(x < -1.28, 1000 * x, x)),
}


@pytest.mark.parametrize("strategy", ["quantile", "uniform"])
@pytest.mark.parametrize("change", CHANGES)
def test_samples_beyond_the_range_show(isa, rng, change, strategy):
    before, after = CHANGES[change](rng.normal(size=5000))
    reference, batch = histograms(before, after, strategy)
    (edges,) = reference.edges
    assert_array_equal(batch.counts, np.histogram(after.clip(edges[0], edges[-1]), edges)[0])
    assert psi(reference, batch) == psi(batch, reference) > 0.25
    assert fp.js_divergence(reference, batch) > 0.02
    parts = sum(fp.histogram(part, bins=reference) for part in np.array_split(after, 500))
    assert psi(reference, parts) == psi(reference, batch)
    assert psi(batch, parts) == 0
    weights = rng.random(5000)
    assert psi(*histograms(before, after, strategy, sample_weight=weights)) > 0.25


@pytest.mark.parametrize("column", [*real_data.COLUMNS, "normal"])
@pytest.mark.parametrize(("rows", "batch_rows"), [(2000, 2000), (100, 20_000), (20_000, 50)])
def test_the_same_source_keeps_the_value_of_the_counts(rng, column, rows, batch_rows):
    make = real_data.COLUMNS.get(column, lambda rng, n: rng.normal(size=n))
    for _ in range(10):
        reference, batch = histograms(
            *np.split(rng.permutation(make(rng, rows + batch_rows)), [rows])
        )
        assert psi(reference, batch) == psi(reference.counts, batch.counts)


@pytest.mark.parametrize("rows", [1, 3, 1000])
def test_disjoint_samples_never_read_as_no_drift(rows):
    reference, batch = histograms(np.zeros(rows), np.full(3, 250))
    assert psi(reference, batch) > 0.2
    assert fp.js_divergence(reference, batch) > 0.1


def test_a_second_dimension_can_stray(rng):
    x, y = rng.integers(0, 2, (2, 3000))
    reference = fp.histogram(x, y, strategy="quantile")
    batch = fp.histogram(x, y * 50, bins=reference)
    assert_array_equal(batch.counts, reference.counts)
    assert psi(reference, batch) > 1


def test_gaps_that_are_counted_show(isa, rng):
    x = rng.normal(size=5000)
    gaps = np.arange(5000) % 10 > 0
    for reference in (fp.histogram(x, nan_policy=policy) for policy in ("raise", "count")):
        for after in (np.where(gaps, np.nan, x), np.ma.array(x, mask=gaps)):
            batch = fp.histogram(after, bins=reference, nan_policy="count")
            assert batch.counts.shape == (11,)
            assert batch.counts[-1] == (reference + batch).counts[-1] == 4500
            assert psi(reference, batch) > 5
    known = fp.histogram(x[~gaps], bins=reference)
    assert_array_equal(batch.density, known.density)
    assert fp.differential_entropy(batch) == fp.differential_entropy(known)


def test_each_dimension_has_its_own_gap():
    x, y = [0, np.nan, 1, np.nan, 9], [0, 1, np.nan, np.nan, 1]
    table = fp.histogram(x, y, bins=2, nan_policy="count")
    assert table.counts.tolist() == [[1, 0, 1], [0, 1, 0], [0, 1, 1]]
    with pytest.raises(ValueError, match=r"samples\[0\]\[4\] is 9"):
        fp.histogram(x, y, bins=[[0, 1]] * 2, nan_policy="count")


@pytest.mark.parametrize(
    "labels",
    [["b", None, "a", "b"], [2.0, np.nan, 1, 2], np.array([2, "NaT", 1, 2], "M8[D]"),
     pd.array([2, None, 1, 2], "Int64"), pd.Categorical(["b", None, "a", "b"])],
)  # fmt: skip
def test_a_missing_label_is_the_last_level(labels):
    table = fp.contingency(labels, [0, 1, 1, 1], nan_policy="count")
    assert table.counts.tolist() == [[0, 1], [1, 1], [0, 1]]
    assert pd.isna(table.levels[0]).tolist() == [False, False, True]
    known = fp.contingency(labels[:1], [0], nan_policy="count")
    assert (known + table).counts.tolist() == [[0, 1], [2, 1], [0, 1]]
    counts = pd.Series(labels).value_counts(dropna=False)
    assert fp.js_divergence(fp.contingency(labels, nan_policy="count"), counts) == 0


def test_a_pseudocount_that_would_swamp_proportions_is_refused():
    p, q = [0.7, 0.3], [0.4, 0.6]
    for first, second in [(p, q), ([70, 30], q), ([p, p], q)]:
        with pytest.raises(ValueError, match=r"pseudocount is 0\.5.*proportions"):
            fp.population_stability_index(first, second, pseudocount=0.5)
    assert fp.population_stability_index(p, q, pseudocount=1e-6) == pytest.approx(0.376, abs=1e-3)
    assert fp.kl_divergence([1.0, 0.0], [0.0, 1.0], pseudocount=0.5) == pytest.approx(np.log(3) / 2)


def drift(batch, reference):
    return fp.population_stability_index(batch, reference, pseudocount=0.5)


def test_drift_shows_whatever_the_range_and_the_policy():
    zeros = np.zeros(1000)
    for outside in ("raise", "clip"):
        ranged = fp.histogram(zeros, range=(0, 999), strategy="quantile", outside=outside)
        assert drift(fp.histogram(zeros + 250, bins=ranged), ranged) > 5
    strict = fp.histogram(zeros, strategy="quantile", outside="drop")
    batch = fp.histogram(zeros + 250, bins=strict, outside="clip")
    assert drift(batch, strict) > 5
    assert drift(batch + fp.histogram([0], bins=strict), strict) > 5
    few = fp.histogram([0] * 10 + [np.nan], strategy="quantile", nan_policy="count")
    assert drift(fp.histogram([250] * 10 + [np.nan], bins=few, nan_policy="count"), few) > 1


@pytest.mark.parametrize("values", [[0.1], [0.1, 0.2, 0.3]])
def test_another_float_type_is_no_drift(rng, values):
    x = rng.choice(values, 1000)
    for first, second in ((x, np.float32(x)), (np.float32(x), x), (x, np.float16(x))):
        reference = fp.histogram(first, strategy="quantile")
        assert drift(fp.histogram(second, bins=reference), reference) == 0


def test_proportions_are_noticed_when_rounded_fine_or_in_a_later_row():
    fine = np.full(50_000, 2e-5)
    for p, q, pseudocount in (
        ([0.17] * 6, [26, 26, 13, 13, 12, 12], 0.5),
        (fine, fine, 1e-4),
        ([[70, 30], [0.7, 0.3]], [40, 60], 0.5),
    ):
        with pytest.raises(ValueError, match="would swamp"):
            fp.population_stability_index(p, q, pseudocount=pseudocount)
