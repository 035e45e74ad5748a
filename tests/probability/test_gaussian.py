import json
import pickle
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given
from scipy import stats

import fastprml as fp
from tests.probability.draws import (
    ARRANGEMENTS,
    COUNTS,
    FLOATS,
    GENERATORS,
    WIDTHS,
    assert_close,
    wide,
)

NIST_SETS = ["Lew", "Lottery", "Mavro", "Michelson", "NumAcc1", "NumAcc2", "NumAcc3", "NumAcc4"]


def random_gaussian(rng, dimensions, full):
    mean, root = rng.normal(size=dimensions), rng.normal(size=(dimensions, 2 * dimensions + 2))
    covariance = root @ root.T / dimensions
    if full:
        return fp.Gaussian(mean, covariance=covariance)
    return fp.Gaussian(mean, variance=covariance.diagonal())


@pytest.mark.parametrize("name", NIST_SETS)
def test_nist_summary_statistics(isa, shared, name):
    case = json.loads((shared / "nist" / f"{name}.json").read_text())
    samples = [float(y) for y in case["y"]]
    mean = sum(map(Fraction, samples)) / len(samples)
    variance = sum((Fraction(y) - mean) ** 2 for y in samples) / (len(samples) - 1)
    fitted = fp.Gaussian.fit(samples, ddof=1)
    assert fitted.mean == pytest.approx(float(mean), rel=3e-16, abs=0)
    assert fitted.variance == pytest.approx(float(variance), rel=4e-15, abs=0)
    assert fitted.mean == pytest.approx(float(case["certified"]["mean"]), rel=1e-14)
    assert fitted.sd == pytest.approx(float(case["certified"]["sd"]), rel=1e-8)


@pytest.mark.parametrize("full", [False, True])
@given(rng=GENERATORS, rows=COUNTS, dimensions=WIDTHS, dtype=FLOATS, layout=ARRANGEMENTS)
def test_log_density_agrees_with_scipy(isa, full, rng, rows, dimensions, dtype, layout):
    gaussian = random_gaussian(rng, dimensions, full)
    x = rng.normal(size=(rows, dimensions)).astype(dtype)
    known = stats.Covariance.from_cholesky(np.linalg.cholesky(gaussian.covariance))
    expected = stats.multivariate_normal(gaussian.mean, known).logpdf(wide(x)).reshape(rows)
    assert_close(gaussian.logpdf(layout(x)), expected, dtype, 1)
    assert_close(gaussian.logpdf(x[0]), expected[0], dtype, 1)


@given(rng=GENERATORS, rows=COUNTS, columns=WIDTHS, dtype=FLOATS, layout=ARRANGEMENTS)
def test_scalar_density_agrees_with_scipy(isa, rng, rows, columns, dtype, layout):
    x = rng.normal(size=(rows, columns)).astype(dtype)
    gaussian, known = fp.Gaussian(0.3, sd=1.7), stats.norm(0.3, 1.7)
    assert_close(gaussian.logpdf(layout(x)), known.logpdf(wide(x)), dtype)
    assert_close(gaussian.pdf(layout(x[0])), known.pdf(wide(x[0])), dtype)


@pytest.mark.parametrize("dimensions", [3, 140, 520])
def test_many_blocks_of_points(rng, threads, dimensions):
    gaussian = random_gaussian(rng, dimensions, True)
    x = rng.normal(size=(7, 100_000 // dimensions, dimensions))
    threads(1)
    result = gaussian.logpdf(x)
    assert_close(result, stats.multivariate_normal(gaussian.mean, gaussian.covariance).logpdf(x))
    threads(3)
    np.testing.assert_array_equal(gaussian.logpdf(x), result)
    assert_close(fp.Gaussian(0, sd=2).pdf(x), stats.norm(0, 2).pdf(x))
    assert gaussian.logpdf(x[:0]).shape == (0, x.shape[1])


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("dimensions", [3, 83, 520])
def test_infinite_points_have_no_density_and_missing_ones_are_errors(isa, rng, dimensions, full):
    gaussian, x = random_gaussian(rng, dimensions, full), np.zeros((4, dimensions))
    x[1], x[2, -1] = np.inf, -1e308
    assert (gaussian.logpdf(x)[1:3] == -np.inf).all()
    assert not gaussian.pdf(x)[1:3].any()
    x[3, 2] = np.nan
    with pytest.raises(ValueError, match=r"x\[3, 2\] is nan"):
        gaussian.logpdf(x)


def test_extreme_scales():
    for sd in 1e-200, 1e200:
        assert_close(fp.Gaussian(0, sd=sd).logpdf(3 * sd), stats.norm.logpdf(3) - np.log(sd))
    scales, correlation = np.array([1e-100, 1e100]), np.array([[1, 0.5], [0.5, 1]])
    gaussian = fp.Gaussian([0, 0], covariance=correlation * np.outer(scales, scales))
    assert_close(gaussian.logpdf(scales), stats.multivariate_normal(cov=correlation).logpdf([1, 1]))


@pytest.mark.parametrize("scale", [1, 1e-320, 1e307])
@pytest.mark.parametrize("shape", [(), (1,), (5,), (140,)])
def test_weighted_fit_agrees_with_numpy(rng, shape, scale):
    samples, counts = rng.normal(5, 2, (900, *shape)), rng.integers(0, 4, 900)
    expected = np.cov(samples.T, aweights=counts, ddof=1).reshape(shape * 2)
    mean = np.average(samples, axis=0, weights=counts)
    samples[counts == 0] = np.nan
    fitted = fp.Gaussian.fit(samples, sample_weight=counts * scale, ddof=1)
    assert_close(fitted.mean, mean)
    assert_close(fitted.covariance, expected, scale=1)


def test_fit_omits_whole_rows(rng):
    samples = np.ma.array(rng.normal(size=(20, 2)), mask=np.arange(40) == 1)
    assert_close(fp.Gaussian.fit(samples, nan_policy="omit").mean, samples.data[1:].mean(axis=0))


@pytest.mark.parametrize("other_full", [False, True])
@pytest.mark.parametrize("full", [False, True])
def test_derived_quantities_agree_with_their_formulas(rng, full, other_full):
    p, q = random_gaussian(rng, 5, full), random_gaussian(rng, 5, other_full)
    precision, gap = np.linalg.inv(q.covariance), p.mean - q.mean
    ratio = precision @ p.covariance
    divergence = (np.trace(ratio) - 5 - np.log(np.linalg.det(ratio)) + gap @ precision @ gap) / 2
    assert_close(p.kl_divergence(q), divergence)
    assert p.kl_divergence(p) == 0
    assert_close(q.precision, precision, scale=1)
    assert_close(p.sd**2, p.covariance.diagonal())
    assert_close(p.entropy(2), stats.multivariate_normal(cov=p.covariance).entropy() / np.log(2))


@pytest.mark.parametrize("sd", [1 + 2**-12, 1 + 2**-30, 1 - 2**-45, 1.3, 0.6, 1e-30, 1e30])
def test_divergence_keeps_its_digits(sd):
    with mpmath.workdps(60):
        expected = float((mpmath.mpf(sd) ** 2 - 1) / 2 - mpmath.log(sd))
    assert_close(fp.Gaussian(0, sd=sd).kl_divergence(fp.Gaussian([0], covariance=[[1]])), expected)


@pytest.mark.parametrize(
    "other", [stats.uniform(), stats.laplace(), stats.t(30), stats.gamma(50), stats.logistic()]
)
def test_no_density_has_more_entropy_for_its_variance(other):
    assert fp.Gaussian(0, variance=other.var()).entropy() > other.entropy()


@pytest.mark.parametrize("full", [False, True])
def test_samples_have_the_right_moments(rng, full):
    gaussian = random_gaussian(rng, 3, full)
    draws = gaussian.sample(200_000, rng=1)
    np.testing.assert_allclose(draws.mean(axis=0), gaussian.mean, atol=0.02)
    np.testing.assert_allclose(np.cov(draws.T), gaussian.covariance, atol=0.05)
    np.testing.assert_array_equal(gaussian.sample(9, rng=1), gaussian.sample(9, rng=1))
    assert (
        stats.kstest(fp.Gaussian(2, variance=9).sample(5000, rng), stats.norm(2, 3).cdf)[1] > 0.01
    )


def test_it_is_frozen_owns_its_parameters_and_pickles():
    mean, covariance = np.zeros(2), np.eye(2)
    gaussian = fp.Gaussian(mean, covariance=covariance)
    mean += 1
    covariance += 1
    copy = pickle.loads(pickle.dumps(gaussian))
    assert repr(copy) == repr(fp.Gaussian([0, 0], covariance=np.eye(2)))
    with pytest.raises(AttributeError):
        copy.mean = mean
    with pytest.raises(ValueError, match="read-only"):
        copy.mean[0] = 1


def test_independent_components_need_no_matrix():
    gaussian = fp.Gaussian(np.zeros(100_000), sd=1)
    assert_close(gaussian.logpdf(np.ones(100_000)), 100_000 * stats.norm.logpdf(1))
    with pytest.raises(ValueError, match="over the limit"):
        _ = gaussian.covariance


@pytest.mark.parametrize("seed", range(20))
def test_dependent_columns_are_refused_however_they_round(seed):
    samples = np.random.default_rng(seed).normal(size=(500, 4))
    samples[:, 2] = 0.3 * samples[:, 0] - 1.7 * samples[:, 1] + 4
    with pytest.raises(ValueError, match=r"samples\[:, 2\] is a linear function"):
        fp.Gaussian.fit(samples)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fp.Gaussian(0, variance=0), "variance is 0"),
        (lambda: fp.Gaussian([0, 0], sd=[1, -1]), r"sd\[1\] is -1"),
        (lambda: fp.Gaussian(np.nan, sd=1), "mean is nan"),
        (lambda: fp.Gaussian(0, sd=[1, 1]), "sd has shape"),
        (lambda: fp.Gaussian([[0]], sd=1), "mean has shape"),
        (lambda: fp.Gaussian([0, 0], covariance=[1, 1]), "covariance has shape"),
        (lambda: fp.Gaussian([0, 0], covariance=[[1, 2], [2, 1]]), "not positive definite"),
        (lambda: fp.Gaussian([0, 0], covariance=[[1, 1], [1, 1]]), "component 1"),
        (lambda: fp.Gaussian([0, 0], covariance=[[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: fp.Gaussian([0, 0], covariance=[[1, 0], [0, np.inf]]), r"\[1, 1\] is inf"),
        (lambda: fp.Gaussian([0, 0], sd=1).logpdf([1, 2, 3]), "x has shape"),
        (lambda: fp.Gaussian([0, 0], sd=1).kl_divergence(fp.Gaussian(0, sd=1)), "dimensions"),
        (lambda: fp.Gaussian.fit([]), "samples has shape"),
        (lambda: fp.Gaussian.fit([0.1] * 7), "variance of 0"),
        (lambda: fp.Gaussian.fit([[1, 5], [2, 5], [4, 5]]), r"samples\[:, 1\] has a variance of 0"),
        (lambda: fp.Gaussian.fit(np.eye(3)), "more rows than columns"),
        (lambda: fp.Gaussian.fit([1e200, -1e200]), "overflows"),
        (lambda: fp.Gaussian.fit([1, 2, None]), r"samples\[2\] is nan"),
        (lambda: fp.Gaussian.fit([1, 2], sample_weight=[1, -1]), r"sample_weight\[1\] is -1"),
        (lambda: fp.Gaussian.fit([1, 2], sample_weight=[0, 0]), "all zero"),
        (lambda: fp.Gaussian.fit([1, 2], sample_weight=[1]), "sample_weight has shape"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("arguments", [{}, {"sd": 1, "variance": 1}])
def test_exactly_one_form_of_the_spread(arguments):
    with pytest.raises(TypeError, match="exactly one"):
        fp.Gaussian(0, **arguments)


def test_rank_and_symmetry_follow_each_columns_precision(rng):
    assert fp.Gaussian([0, 0], covariance=np.float16([[1, 0.99], [0.99, 1]])).entropy() < 1
    with pytest.raises(ValueError, match="symmetric"):
        fp.Gaussian([0, 0], covariance=np.float16([[1, 0.1], [0, 1]]))
    a, b, c = rng.normal(size=(3, 1000))
    samples = np.float32(np.c_[a, a + 1e-3 * b, 45 + 1e-3 * c])
    assert fp.Gaussian.fit(samples).entropy() == pytest.approx(
        fp.Gaussian.fit(samples.astype(float)).entropy()
    )
