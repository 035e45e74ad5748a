"""Inputs whose type or size leaves few digits: large integers, float32, far outliers."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest

import fastprml as fp

NANOSECONDS = 1_700_000_000_000_000_000


@pytest.mark.parametrize("start", [NANOSECONDS, -NANOSECONDS, np.uint64(2**64 - 100)])
def test_large_integers_are_centred_before_they_are_rounded(start):
    steps = np.arange(10).astype(np.asarray(start).dtype)
    x, p = start + steps, np.append(0, np.full(9, 1 / 9))
    assert fp.variance(x) == fp.covariance(x, steps) == fp.Gaussian.fit(x).variance == 8.25
    assert fp.Gaussian.fit(x).mean == pytest.approx(float(start))
    assert fp.variance(np.c_[steps, x]).tolist() == [8.25, 8.25]
    assert fp.variance(np.append(steps[:1], x[1:]), p) == pytest.approx(np.var(steps[1:]))
    assert fp.variance(x, np.array([p, p[::-1]]), axis=1) == pytest.approx(np.var(steps[1:]))
    assert fp.minkowski_loss(x[::-1], x, 2) == 33
    assert fp.decompose_squared_loss(x[:1], x, np.full((1, 10), 0.1)) == pytest.approx(
        (20.25, 8.25)
    )


@pytest.mark.parametrize("outlier", [100, 1e20, -1e20, 1e300])
def test_a_far_outlier_does_not_hide_the_best_level(outlier):
    assert fp.minkowski_estimate([1, 5, 5.1, 5.2, 4.9, outlier], 0.9) in (5, 4.9)
    assert fp.minkowski_estimate([1, 5, 5.1, 5.2, 4.9, abs(outlier)], 0.9) == 5


@pytest.mark.parametrize("size", [20, 300])
@pytest.mark.parametrize("q", [0.3, 0.9])
@pytest.mark.parametrize("far_share", [0.01, 0.3, 0.7])
def test_the_best_level_beside_far_clusters(rng, size, q, far_share):
    values = rng.normal(size=size).round(3)
    values[: int(size * far_share) + 1] *= 1e40
    with mpmath.workdps(70):
        exact = list(map(mpmath.mpf, values))
        tried = sorted(exact, key=abs)[:: 1 if size < 100 else 9]
        found = mpmath.mpf(fp.minkowski_estimate(values, q))
        losses = [mpmath.fsum(abs(y - t) ** q for t in exact) for y in (found, *tried)]
        assert losses[0] == min(losses)


@pytest.mark.parametrize(("dtype", "edge"), [(np.float32, -87.3), (np.float64, -708.4)])
def test_a_subnormal_sigmoid_is_right_or_zero(isa, dtype, edge):
    z = np.linspace(edge - 3, edge + 1, 999).astype(dtype)
    for found in fp.sigmoid(z), fp.sigmoid_cross_entropy(z, 0 * z, reduction="none"):
        ratio = np.array(
            [float(v / mpmath.exp(float(x))) for v, x in zip(found.tolist(), z, strict=True)]
        )
        assert ((found == 0) & (z < edge + 0.1) | (abs(ratio - 1) < 1e-5)).all()


@pytest.mark.parametrize(("logit", "weight"), [(1e100, 1e250), (-300.0, 1e-250)])
def test_a_weighted_mean_that_would_leave_float64_is_refused(logit, weight):
    with pytest.raises(ValueError, match="Rescale sample_weight"):
        fp.sigmoid_cross_entropy([logit], [0], sample_weight=[weight])
    with pytest.raises(ValueError, match="Rescale sample_weight"):
        fp.softmax_cross_entropy([[0, logit]], [0], sample_weight=[weight])


def test_a_float32_confidence_has_the_bin_of_its_value(isa):
    p = np.arange(11, dtype=np.float32) / np.float32(10)
    expected = np.bincount([max(-(-Fraction(float(v)) * 10 // 1) - 1, 0) for v in p], minlength=10)
    for held in (p, p.astype(float)):
        assert fp.reliability_curve(held, p > 0.5, bins=10).counts.tolist() == expected.tolist()
    with pytest.raises(ValueError, match="over the limit"):
        fp.calibration_error(p, p > 0.5, bins=10**7)


def test_a_float32_covariance_is_judged_in_float32(rng):
    from scipy.linalg import lapack

    rows = rng.normal(size=(25, 20)).astype(np.float32)
    inverse = lapack.sgetri(*lapack.sgetrf(rows.T @ rows)[:2])[0]
    found = fp.Gaussian(np.zeros(20), covariance=inverse).precision
    np.testing.assert_allclose(found, rows.T @ rows, atol=0.01)
    for _ in range(20):
        few = rng.normal(size=(4, 5)).astype(np.float32)
        with pytest.raises(ValueError, match="not positive definite"):
            fp.Gaussian(np.zeros(5), covariance=few.T @ few)
    samples = rng.normal(50, 1, (500, 2)).astype(np.float32)
    with pytest.raises(ValueError, match="linear function"):
        fp.Gaussian.fit(np.c_[samples, samples.sum(axis=1)])
