"""Values at the ends of each type's range, lopsided weights, and tables of extreme shape."""

import tracemalloc
from fractions import Fraction

import mpmath
import numpy as np
import pytest

import fastprml as fp
from tests.awkward import LAYOUTS
from tests.probability.draws import assert_close, distributions, wide

# Several blocks each: short rows, long rows, fewer rows than lanes, rows too long to lie across.
LARGE = [(400_001, 3), (1203, 1001), (9, 140_001), (5, 270_001)]
ORDERS = ["plain", "fortran", "strided"]


@pytest.mark.parametrize("layout", ORDERS)
@pytest.mark.parametrize("shape", LARGE)
def test_large_float32_tables(isa, rng, threads, shape, layout):
    table = LAYOUTS[layout](distributions(rng, shape, np.float32))
    prior, exact = distributions(rng, shape[1]), wide(table)
    evidence = exact @ prior
    threads(3)
    probabilities, log_evidence = fp.posterior(prior, table)
    assert np.abs(probabilities / (exact * prior / evidence[:, None]) - 1).max() < 1e-6
    assert_close(log_evidence, np.log(evidence), np.float32, scale=1)
    assert (fp.decide(table) == table.argmax(axis=1)).all()
    assert_close(fp.expectation(table, prior, axis=1), evidence, np.float32)
    threads(1)
    assert (fp.posterior(prior, table).probabilities == probabilities).all()


@pytest.mark.parametrize("layout", ORDERS)
@pytest.mark.parametrize("shape", LARGE)
def test_large_joint_tables(rng, shape, layout):
    prior = distributions(rng, shape[1])
    likelihood = LAYOUTS[layout](distributions(rng, shape[::-1], np.float32).T)
    joint = fp.joint_distribution(prior, likelihood)
    exact = wide(joint)
    assert np.abs(joint / (likelihood * prior) - 1).max() < 1e-6
    for axis in 0, 1:
        values, p = rng.random(shape[1 - axis]), exact.sum(axis=1 - axis)
        assert_close(fp.marginal(joint, axis), p, np.float32)
        means = (values @ exact if axis else exact @ values) / p
        assert_close(fp.conditional_expectation(values, joint, axis), means)


@pytest.mark.parametrize("order", "CF")
def test_equal_float32_terms_do_not_drift(isa, order):
    table = np.full((16, 200_000), 1 / 200_000, np.float32, order)
    adjusted = fp.adjust_priors(table, training_priors=table[0], true_priors=table[0])
    assert np.abs(adjusted * 200_000 - 1).max() < 1e-6


@pytest.mark.parametrize("layout", ORDERS)
@pytest.mark.parametrize("shape", [(70, 3), (70, 21), (70, 300), (20, 300), (300, 70)])
@pytest.mark.parametrize("at", [0, 1000, -1])
def test_a_negative_entry_is_found_in_the_pass_that_sums_it(isa, shape, layout, at):
    joint = np.full(shape, 1 / np.prod(shape))
    index = np.unravel_index(at % joint.size, shape)
    joint[index] = -1e-30
    joint /= joint.sum()
    rows, columns = joint / joint.sum(1, keepdims=True), joint / joint.sum(0)
    joint, rows, columns = map(LAYOUTS[layout], (joint, rows, columns))
    across, down = np.ones(shape[1]), np.ones(shape[0])
    for call in (
        lambda: fp.marginal(joint, 0),
        lambda: fp.marginal(joint, 1),
        lambda: fp.conditional_expectation(across, joint, 0),
        lambda: fp.conditional_expectation(down, joint, 1),
        lambda: fp.joint_distribution(across / shape[1], columns),
        lambda: fp.decompose_squared_loss(down, across, joint),
        lambda: fp.expectation(across, rows, axis=1),
        lambda: fp.variance(joint, rows, axis=1),
        lambda: fp.expected_loss(rows, np.ones((shape[1], 2))),
    ):
        with pytest.raises(ValueError, match=rf"\[{index[0]}, {index[1]}\] is -"):
            call()
    for function in fp.expectation, fp.variance:
        with pytest.raises(ValueError, match=rf"p\[{index[0]}\] is -"):
            function(joint, columns[:, index[1]])


@pytest.mark.parametrize("excess", np.linspace(0.009, 0.012, 31))
def test_a_row_at_the_tolerance_is_used_or_refused(isa, excess):
    row = np.full(333, (1 + excess) / 333, np.float32)
    row[7] += 1e-8
    try:
        assert fp.decide([row, row]).tolist() == [7, 7]
    except ValueError:
        assert wide(row).sum() - 1 > 0.01
    else:
        assert excess < 0.011


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [
        ([1e-50, 1], [1e38, 1e-12]),
        ([0.5, 0.5], [3e38, 3e38]),
        ([0.5, 0.5], [1e-44, 3e-44]),
        ([1e-30, 1], [1e-15, 1e-10]),
        ([1e-30, 1], [1e-40, 1e-35]),
    ],
)
def test_float32_products_beyond_float32(isa, prior, likelihood):
    likelihood = np.float32(likelihood)
    terms = wide(likelihood) * prior
    assert_close(fp.posterior(prior, likelihood).probabilities, terms / terms.sum(), np.float32)


def test_a_rare_class_with_a_huge_likelihood(isa):
    result = fp.posterior([1e-30, 1], log_likelihood=np.float32([0, -140]))
    assert_close(result.probabilities, [1, np.exp(-140) * 1e30], np.float32)


def test_many_models_whose_prior_weights_underflow():
    assert_close(fp.combine_posteriors([[0.01, 0.99]] * 200, [0.01, 0.99]), [0.01, 0.99], scale=1)


@pytest.mark.parametrize("small", [1e-6, 1e-13, 1e-30])
@pytest.mark.parametrize("columns", [1, 3, 20, 130])
@pytest.mark.parametrize("nan_policy", ["raise", "omit"])
def test_bias_correction_with_one_dominant_weight(isa, rng, small, columns, nan_policy):
    x, p = rng.normal(size=(40, 1)), np.full(40, small)
    p[11] = 1
    weights, values = list(map(Fraction, p)), list(map(Fraction, x[:, 0]))
    total = sum(weights)
    mean = sum(w * v for w, v in zip(weights, values, strict=True)) / total
    squares = sum(w * (v - mean) ** 2 for w, v in zip(weights, values, strict=True))
    expected = float(squares / (total - sum(w * w for w in weights) / total))
    x, options = np.repeat(x, columns, axis=1), {"ddof": 1, "nan_policy": nan_policy}
    assert_close(fp.variance(x, p, **options), np.full(columns, expected))
    assert_close(fp.covariance(x, p=p, **options), np.full((columns, columns), expected))
    assert_close(fp.Gaussian.fit(x[:, 0], sample_weight=p, **options).variance, expected)


@pytest.mark.parametrize("count", range(2, 40, 3))
def test_no_degree_of_freedom_is_an_error_however_the_weights_round(count):
    with pytest.raises(ValueError, match="too few samples"):
        fp.variance(np.arange(count), np.full(count, 1 / count), ddof=count)


def test_covariance_of_a_huge_column_with_a_tiny_one():
    x, y = [1.7e308, -1.7e308, 1.7e308], [1e-300, -1e-300, 0]
    assert_close(fp.covariance(x, y), float(mpmath.mpf(1.7e308) * 1e-300 * 2 / 3))


@pytest.mark.parametrize("rare", [1e-200, 1e-320])
@pytest.mark.parametrize("unit", [1e-200, 1e300])
def test_expectation_given_a_very_rare_state(rare, unit):
    means = fp.conditional_expectation([unit, 3 * unit], [[rare, rare], [0.5, 0.5]], 0)
    assert_close(means, [2 * unit, 2 * unit])


@pytest.mark.process
def test_a_middle_axis_is_given_without_copying_the_table(rng, threads):
    threads(1)
    joint = distributions(rng, 4_000_000).reshape(100, 200, 200)
    values = rng.random((100, 200))
    tracemalloc.start()
    means = fp.conditional_expectation(values, joint, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < joint.nbytes / 4
    assert_close(means, np.einsum("ijk,ik->j", joint, values) / joint.sum(axis=(0, 2)))


@pytest.mark.parametrize("shape", [(), (3,)])
def test_a_point_whose_distance_from_the_mean_overflows(isa, shape):
    left, right = (fp.Gaussian(np.full(shape, mean), sd=1e300) for mean in (-1e308, 1e308))
    assert left.logpdf(right.mean) == pytest.approx(-2e16 * np.prod(shape), rel=1e-11)
    assert left.kl_divergence(right) == pytest.approx(2e16 * np.prod(shape), rel=1e-11)
