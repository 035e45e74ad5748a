import json
import math
import tracemalloc
from fractions import Fraction

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import fastprml as fp
from tests.awkward import LAYOUTS
from tests.information import reference
from tests.information.common import TYPES, close, promised, seeds

DIVERGENCES = list(reference.DIVERGENCES)


def twin(name, p, q, axis=-1):
    p, q = (np.asarray(counts, np.float64) for counts in (p, q))
    p, q = p / p.sum(axis, keepdims=True), q / q.sum(axis, keepdims=True)
    m = (p + q) / 2
    terms = {
        "entropy": lambda: special.entr(p),
        "cross_entropy": lambda: -special.xlogy(p, q),
        "kl_divergence": lambda: special.rel_entr(p, q),
        "js_divergence": lambda: (special.rel_entr(p, m) + special.rel_entr(q, m)) / 2,
        "population_stability_index": lambda: special.rel_entr(p, q) + special.rel_entr(q, p),
    }
    return terms[name]().sum(axis)


def call(name, p, q, **options):
    return fp.entropy(p, **options) if name == "entropy" else getattr(fp, name)(p, q, **options)


@given(
    rng=seeds,
    name=st.sampled_from(["entropy", *DIVERGENCES]),
    bins=st.sampled_from([1, 2, 3, 7, 8, 9, 16, 17, 33, 48, 49, 128, 129, 2047, 2048, 2049, 4100]),
    batch=st.sampled_from([(), (1,), (3,), (4,), (9,), (127,), (129,), (2, 5), (5, 1, 3)]),
    dtype=st.sampled_from(TYPES),
    layout=st.sampled_from(list(LAYOUTS)),
    zeros=st.booleans(),
)
def test_rows_match_scipy(isa, rng, name, bins, batch, dtype, layout, zeros):
    p, q = rng.integers(0 if zeros else 1, 30, (2, *batch, bins))
    p[..., 0] = q[..., 0] = 1
    axis = int(rng.integers(len(batch) + 1))
    p, q = (np.moveaxis(counts, -1, axis).astype(dtype) for counts in (p, q))
    result = call(name, LAYOUTS[layout](p), q, axis=axis)
    single = p.dtype.kind in "fV" and p.itemsize <= 4
    if batch:
        assert result.dtype == (np.float32 if single else np.float64)
    else:
        assert type(result) is float
    np.testing.assert_allclose(result, twin(name, p, q, axis), 1e-5 if single else 1e-12, 1e-15)


@given(
    rng=seeds,
    bins=st.sampled_from([2, 3, 9, 60]),
    difference=st.integers(-9, 1),
    spread=st.sampled_from([1, 10, 40]),
    scale=st.sampled_from([1, 1e-30, 1e70, 1e-230, 1e230]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_small_values_keep_their_digits(isa, rng, bins, difference, spread, scale, dtype):
    p = np.exp(-spread * rng.random(bins))
    q = p * np.exp(10.0**difference * rng.normal(size=bins))
    p, q = (p.astype(dtype), q.astype(dtype)) if scale == 1 else (p * scale, q * 3)
    for name in ["entropy", *DIVERGENCES]:
        right = reference.entropy(p) if name == "entropy" else reference.divergence(name, p, q)
        assert call(name, p, q) == promised(right)
        across_lanes = call(name, np.tile(p, (5, 1)).astype(float), np.tile(q, (5, 1)))
        assert across_lanes[4] == promised(right)


@given(
    rng=seeds,
    shape=st.sampled_from([(1500,), (40_000,), (300_000,), (600, 2), (128, 10), (9, 700)]),
    difference=st.floats(-4, 0),
    spread=st.sampled_from([0, 1, 20, 90]),
    scale=st.sampled_from([1, 1e-4, 1e-9, 1e7, 1e30]),
    order=st.sampled_from("CF"),
)
def test_float32_arithmetic_keeps_five_digits(isa, rng, shape, difference, spread, scale, order):
    """Against the float64 kernels, which the other tests hold to mpmath."""
    p = np.exp(-spread * rng.random(shape))
    p[..., 0] = 1
    q = p * (1 + 0.9 * 10**difference * rng.choice([-1, 1], shape))
    p, q = np.asarray(p * scale, "f4", order), np.asarray(q, "f4", order)
    for name in ["entropy", *DIVERGENCES]:
        right = call(name, p.astype(float), q.astype(float))
        np.testing.assert_allclose(call(name, p, q), right, 1e-5, 1e-20)


@pytest.mark.parametrize(("shape", "order"), [((600, 2), "C"), ((10, 700), "F"), ((10, 700), "C")])
def test_rows_out_of_float32_range_are_measured_again(isa, shape, order):
    p = np.ones(shape, "f4", order)
    p[::2] = 1e-12
    np.testing.assert_allclose(fp.entropy(p), np.full(shape[0], np.log(shape[1])), 1e-6)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_half_precision_number_is_read_exactly(isa, dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        exact = values.astype(float)
    edges = np.unique(exact[~np.isnan(exact)])
    counted = fp.histogram(values, bins=edges, nan_policy="omit").counts
    np.testing.assert_array_equal(counted, reference.histogram([exact], [edges]))


def test_every_ratio_is_within_the_bound_of_the_approximation(isa):
    """Two bins, through each mantissa of a ratio and each place where the exponent steps."""
    ratios = np.geomspace(0.2, 5, 151)
    for scale in (1.0, 1.26, 1.5, 1.999):
        p = np.column_stack([ratios * scale, np.full(151, 100.0)])
        q = np.array([scale, 100.0])
        right = [reference.entropy(row) for row in p]
        np.testing.assert_allclose(fp.entropy(p), right, 2e-15)
        right = [reference.divergence("kl_divergence", row, q) for row in p]
        np.testing.assert_allclose(fp.kl_divergence(p, q), right, 5e-14, 1e-30)


@pytest.mark.parametrize("name", ["entropy", *DIVERGENCES])
@pytest.mark.parametrize(
    ("p", "q"),
    [
        ([1.0, 0.0, 2.0], [1.0, 3.0, 0.0]),
        ([1.0, 0.0, 2.0], [5.0, 0.0, 1.0]),
        ([0.0, 7.0], [0.0, 2.0]),
        ([1.0, 1e-15], [1.0, 3e-15]),
        ([0.5, 0.5], [1.0, 5e-324]),
        ([1.0, 5e-324], [0.5, 0.5]),
        ([1.7e308, 1.7e308, 1e308], [1.0, 2.0, 3.0]),
        ([5e-324, 1e-323], [1e-320, 1e-321]),
        ([1.0, 1.0], [1e-300, 1e300]),
        ([1e300, 1e-300], [1.0, 1.0]),
        ([2**63 - 1, 2**62], [1, 1]),
    ],
)
def test_zeros_and_extremes(isa, name, p, q):
    right = reference.entropy(p) if name == "entropy" else reference.divergence(name, p, q)
    assert call(name, p, q) == promised(right)
    assert call(name, [p] * 5, [q] * 5)[2] == promised(right)


def test_js_of_disjoint_distributions_does_not_round_above_one_bit(isa, rng):
    for dtype in ("f4", "f8"):
        p = rng.random((500, 7)).astype(dtype)
        bits = fp.js_divergence(np.hstack([p, 0 * p]), np.hstack([0 * p, p[::-1]]), base=2)
        assert 1 - 1e-6 < bits.min() <= bits.max() <= 1


def test_nothing_rounds_below_zero(isa):
    p, q = np.float32([1, 2]), np.float32([1, 2 + 2**-14])
    assert fp.js_divergence(p, q) == close(2.5869150469614983e-11, 1e-9)
    assert fp.kl_divergence([1, 2], [1, 2 + 2**-30]) == close(2.4e-20, 0.01)
    assert math.copysign(1, fp.entropy([0, 5])) == 1


@pytest.mark.parametrize("bins", [1, 5, 100, 5000, 300_001])
@pytest.mark.parametrize("name", DIVERGENCES[1:])
def test_identical_distributions_give_exactly_zero(isa, rng, name, bins):
    counts, p = rng.integers(1, 1000, bins), rng.random(bins)
    assert call(name, p, p.copy()) == 0
    assert call(name, counts, 3 * counts) == 0


@pytest.mark.parametrize("name", ["entropy", *DIVERGENCES])
@pytest.mark.parametrize("kind", ["far", "near", "dominant", "hidden spike", "sparse", "tiny"])
def test_long_rows(name, kind, threads):
    """Each row repeats a few pairs of counts, so mpmath can give the exact answer."""
    p, q, times = {
        "far": ([0.1, 0.7, 0.3], [0.9, 0.2, 0.4], [200_000] * 3),
        "near": ([0.1, 0.1], [0.1, 0.1000004], [300_001, 300_000]),
        "dominant": ([1e-17, 1.0], [2e-17, 1.0], [600_000, 1]),
        "hidden spike": ([1.0, 1e5, 1.0], [1.0, 1e9, 2.0], [7, 1, 600_000]),
        "sparse": ([0.0, 1.0, 3.0, 0.0], [0.0, 2.0, 1.0, 0.0], [5, 2, 1, 600_000]),
        "tiny": ([1e-250, 3e-250], [2e250, 1e250], [300_000] * 2),
    }[kind]
    with reference.mpmath.workdps(60):
        lumps = [np.array(reference.exact(c), object) * times for c in (p, q)]
        a, b = (lump / lump.sum() for lump in lumps)
        within = sum(share * reference.mpmath.log(n) for share, n in zip(a, times, strict=True))
        if name == "entropy":
            right = reference.DIVERGENCES["cross_entropy"](a, a) + within
        else:
            right = reference.DIVERGENCES[name](a, b) + within * (name == "cross_entropy")
    results = set()
    for count in (1, 3):
        threads(count)
        results.add(call(name, np.repeat(p, times), np.repeat(q, times)))
    assert list(results) == [promised(float(right))]


@pytest.mark.parametrize("shape", [(300_000, 2), (70_000, 9), (40, 20_000), (6, 3, 30_000)])
def test_large_batches_along_any_axis(rng, shape, threads):
    p, q = rng.random((2, *shape))
    for axis in range(len(shape)):
        threads(1)
        alone = fp.kl_divergence(p, q, axis=axis)
        threads(3)
        np.testing.assert_array_equal(fp.kl_divergence(p, q, axis=axis), alone)
        np.testing.assert_allclose(alone, twin("kl_divergence", p, q, axis), 1e-11, 1e-15)


def test_other_types_are_not_copied_whole():
    counts = np.ones(2**23, ">f4")
    tracemalloc.start()
    value = fp.entropy(counts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert value == close(23 * math.log(2), 1e-6)
    assert peak < counts.nbytes / 2


@pytest.mark.process
def test_more_than_2_31_bins():
    assert fp.entropy(np.broadcast_to(np.uint8(3), 2**31 + 5)) == close(math.log(2**31 + 5))


@pytest.mark.parametrize("name", DIVERGENCES)
@pytest.mark.parametrize("shape", [(5,), (9, 5), (2, 70), (270_000,)])
def test_pseudocount_is_added_to_both(isa, rng, name, shape):
    p, q = rng.integers(0, 4, (2, *shape))
    p[..., 0] = q[..., 1] = 1
    np.testing.assert_allclose(
        call(name, p, q, pseudocount=0.5), twin(name, p + 0.5, q + 0.5), 1e-11
    )
    for bad, message in [(0 * q, "all zero"), (q - 0.25, "-0.25")]:
        with pytest.raises(ValueError, match=message):
            call(name, p, bad, pseudocount=0.5)


@pytest.mark.parametrize("name", ["entropy", *DIVERGENCES])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
@pytest.mark.parametrize("shape", [(40_001, 5), (9000, 27), (2500, 128)])
def test_the_columns_of_a_tall_table_share_their_bins(isa, threads, rng, name, dtype, shape):
    p, q = rng.integers(1, 50, (2, *shape)).astype(dtype)
    q[:, 1], p[7, 2], q[-1, 2] = p[:, 1] + (p[:, 1] == 9), 10**8, 10**8
    found = []
    for count in (1, 3):
        threads(count)
        found.append(call(name, p, q, axis=0))
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(found[0], twin(name, p, q, 0), 1e-5 if dtype == "f4" else 1e-10)
    p[-2, -1] = -1
    with pytest.raises(ValueError, match="is -1"):
        call(name, p, q, axis=0)


def test_one_reference_broadcasts_over_a_batch(rng):
    p, q = rng.random((6, 4)), rng.random(4)
    right = stats.entropy(p, q[None], axis=1)
    np.testing.assert_allclose(fp.kl_divergence(p, q), right, 1e-12)
    np.testing.assert_allclose(fp.kl_divergence(p.T, q, axis=0), right, 1e-12)
    assert fp.entropy(np.ones((0, 3))).shape == (0,)
    for other in (q[:3], q[:1], np.ones((5, 4))):
        with pytest.raises(ValueError, match="same bins"):
            fp.kl_divergence(p, other)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([0, 0, 0], "counts is all zero"),
        ([], "counts is empty"),
        ([3, -1], r"counts\[1\] is -1"),
        ([-1, -3], r"counts\[0\] is -1"),
        ([1, np.nan], r"counts\[1\] is nan"),
        ([1, None], r"counts\[1\] is nan"),
        ([np.inf, 1], r"counts\[0\] is inf"),
        (np.ma.array([1, 2], mask=[0, 1]), r"counts\[1\] is nan"),
        ([[1, 1]] * 6 + [[0, 0]], r"counts\[6, :\] is all zero"),
        ([[1, 1]] * 6 + [[5, -1e-300]], r"counts\[6, 1\] is -1e-300"),
        (np.r_[np.ones(400_000), -1], r"counts\[400000\] is -1"),
        (3.0, "axis"),
    ],
)
def test_what_is_not_counts_is_refused(isa, counts, message):
    with pytest.raises(ValueError, match=message):
        fp.entropy(counts)
    with pytest.raises(
        ValueError, match=message.replace("counts", "q" if np.size(counts) else "p")
    ):
        fp.js_divergence(np.ones(np.shape(counts)), counts)


def test_bad_options_are_refused():
    with pytest.raises(TypeError, match="complex"):
        fp.entropy([1j, 1])
    with pytest.raises(ValueError, match="base"):
        fp.entropy([1, 1], base=1)
    with pytest.raises(ValueError, match="axis"):
        fp.entropy([1, 1], axis=1)
    for pseudocount in (-1, np.nan, np.inf):
        with pytest.raises(ValueError, match="pseudocount"):
            fp.kl_divergence([1, 1], [1, 1], pseudocount=pseudocount)


@given(rng=seeds, bins=st.integers(1, 70))
def test_identities(rng, bins):
    p, q = rng.dirichlet(np.ones(bins), 2)
    assert fp.cross_entropy(p, q) == close(fp.entropy(p) + fp.kl_divergence(p, q))
    assert fp.entropy(p) <= fp.entropy(np.ones(bins)) == close(math.log(bins))
    assert fp.entropy(p) == pytest.approx(p @ fp.surprisal(p), abs=1e-14)
    assert fp.js_divergence(p, q, base=2) == close(fp.js_divergence(q, p) / math.log(2))
    both_ways = fp.kl_divergence(p, q) + fp.kl_divergence(q, p)
    assert fp.population_stability_index(p, q) == close(both_ways)


def test_the_books_eight_state_code(shared):
    book = json.loads((shared / "prml/chapter1.json").read_text())["eight_state_code"]
    p = [float(Fraction(share)) for share in book["p"]]
    assert fp.entropy(p, base=2) == close(float(book["entropy_bits"]), 1e-15)
    assert fp.entropy([1] * 8, base=2) == close(float(book["uniform_bits"]), 1e-15)
    np.testing.assert_allclose(fp.surprisal(p, base=2), book["code_lengths"], 1e-15)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_surprisal_is_minus_log(isa, rng, layout, dtype):
    p = rng.random((37, 29)).astype(dtype)
    p[0, :3] = 0, 1, np.finfo(dtype).smallest_subnormal
    result = fp.surprisal(LAYOUTS[layout](p))
    assert result.dtype == np.result_type(dtype, "f4")
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(result, -np.log(p.astype(float)), 4 * np.finfo(result.dtype).eps)
    assert not np.signbit(result).any()


def test_surprisal_takes_only_probabilities():
    assert fp.surprisal(0.25, base=2) == 2.0
    assert type(fp.surprisal(1)) is float
    assert fp.surprisal(fp.contingency([1, 1, 2, 3]), base=2).tolist() == [1, 2, 2]
    for bad in (1.5, -0.1, np.nan):
        with pytest.raises(ValueError, match=rf"p\[1\] is {bad}"):
            fp.surprisal([0.5, bad])


def test_differential_entropy_of_a_gaussian(rng):
    x, y = rng.normal(0, [[3], [0.1]], (2, 200_000))
    one, other = stats.norm.entropy(scale=[3, 0.1])
    assert fp.differential_entropy(fp.histogram(x, bins=100)) == pytest.approx(one, abs=0.01)
    uneven = fp.histogram(x, y, bins=60, strategy="quantile")
    masses = uneven.counts / uneven.counts.sum()
    assert fp.differential_entropy(uneven) == close(-special.xlogy(masses, uneven.density).sum())
    assert fp.differential_entropy(fp.histogram(x, y, bins=60)) == pytest.approx(
        one + other, abs=0.02
    )
    with pytest.raises(TypeError, match="histogram"):
        fp.differential_entropy(x)


def test_categories_are_aligned_by_label():
    old, new = ["a", "a", "b", "c"], ["d", "c", "c", "b"]
    right = close(reference.divergence("js_divergence", [2, 1, 1, 0], [0, 1, 2, 1]))
    forms = [(fp.contingency(x), pd.Series(x).value_counts()) for x in (old, new)]
    for p in forms[0]:
        for q in forms[1]:
            assert fp.js_divergence(p, q) == right
    batch = pd.DataFrame({"c": [1], "a": [2], "b": [1]})
    assert fp.js_divergence(batch, forms[1][1])[0] == right
    assert fp.js_divergence(forms[1][1], batch.T, axis=0)[0] == right
    assert fp.js_divergence(batch, pd.DataFrame({"b": [1], "c": [2], "d": [1]}))[0] == right
    with pytest.raises(ValueError, match="twice"):
        fp.kl_divergence(pd.Series([1, 2], ["a", "a"]), forms[1][1])
    with pytest.raises(ValueError, match="nan"):
        fp.kl_divergence(pd.Series([1, np.nan], ["a", "b"]), forms[1][1])


@pytest.mark.parametrize("name", DIVERGENCES)
@pytest.mark.parametrize("pseudocount", [0, 0.01])
def test_sparse_tables_compare_as_dense_ones(rng, name, pseudocount):
    x, y = rng.permutation(400), rng.permutation(400)
    p, q = fp.contingency(x, y), fp.contingency(np.r_[x, x[:50]], np.r_[y, y[50:100]])
    right = twin(name, p.counts.ravel() + pseudocount, q.counts.ravel() + pseudocount)
    assert call(name, p, q, pseudocount=pseudocount) == close(right, 1e-11)


def test_histograms_compare_over_all_their_axes(rng):
    p = fp.histogram(*rng.random((2, 500)), bins=3)
    q = fp.histogram(*rng.random((2, 500)), bins=p)
    right = close(stats.entropy(p.counts.ravel(), q.counts.ravel()))
    assert fp.kl_divergence(p, q) == right
    assert fp.kl_divergence(p, q.counts) == right
    assert fp.entropy(p) == close(stats.entropy(p.counts.ravel()))
    with pytest.raises(ValueError, match="different edges"):
        fp.kl_divergence(p, fp.histogram(*rng.random((2, 500)), bins=3))
    with pytest.raises(TypeError, match="Contingency"):
        fp.kl_divergence(p, fp.contingency([1, 2], [1, 2]))
