"""Tables that are long or wide enough for each way that the kernels walk them."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

import fastprml as fp
from tests.awkward import LAYOUTS
from tests.probability.draws import assert_close, distributions, wide

pytestmark = pytest.mark.usefixtures("isa")
TYPES = np.float64, np.float32


def arrangements(table):
    """Each layout, and a view with NaN between its rows, which a kernel may read but not use."""
    padded = np.full((len(table), table.shape[1] + 1), np.nan, table.dtype)
    padded[:, 1:] = table
    return [table, padded[:, 1:], *(layout(table) for layout in LAYOUTS.values())]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("columns", [2, 3, 4, 7, 8, 21, 150])
def test_weighted_columns(columns, dtype):
    rng = np.random.default_rng(columns)
    x = rng.poisson(30, (20_003 // columns, columns)).astype(dtype)
    weights = rng.lognormal(size=len(x))
    weights[300:400:3] = 0
    p = weights / weights.sum()
    mean = p @ wide(x)
    spread = p @ (wide(x) - mean) ** 2 / (1 - p @ p)
    x[weights == 0] = np.inf
    for table in arrangements(x):
        assert_close(fp.expectation(table, p), mean, dtype)
        assert_close(fp.variance(table, p, ddof=1), spread, dtype)
    p[70], p[71] = -p[70], p[71] + 2 * p[70]
    with pytest.raises(ValueError, match=r"p\[70\]"):
        fp.expectation(x, p)


@pytest.mark.parametrize("shape", [(5, 37), (9001, 41), (300, 120), (2100, 131), (40, 250)])
def test_wide_covariances(shape):
    rng = np.random.default_rng(0)
    x = 1e6 + rng.normal(size=shape) + rng.normal(size=(shape[0], 1))
    y, p = rng.poisson(3, (len(x), 125)), distributions(rng, len(x), zeros=0.2)
    both = np.cov(np.c_[x - 1e6, y], rowvar=False, aweights=p)
    for table in arrangements(x):
        own = fp.covariance(table, ddof=1)
        assert_close(own, np.cov(x - 1e6, rowvar=False), scale=1)
        assert (own == own.T).all()
    x[p == 0] = np.nan
    assert_close(fp.covariance(x, y, p, ddof=1), both[: shape[1], shape[1] :], scale=1)
    assert_close(fp.covariance(y, x, p, ddof=1), both[shape[1] :, : shape[1]], scale=1)
    present = np.cov(x[p > 0] - 1e6, rowvar=False, ddof=0)
    assert_close(fp.covariance(x, nan_policy="omit"), present, scale=1)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(3001, 2), (1111, 5), (333, 64), (9, 1001), (2, 999)])
def test_conditionals_and_joint_distributions(shape, dtype):
    rng = np.random.default_rng(0)
    joint = distributions(rng, shape[0] * shape[1], dtype).reshape(shape)
    prior, likelihood = distributions(rng, shape[1]), (joint / wide(joint).sum(0)).astype(dtype)
    for table in arrangements(joint):
        for given in 0, 1:
            wanted = joint / wide(joint).sum(1 - given, keepdims=True)
            assert_close(fp.conditional(table, given), wanted, dtype)
    for table in arrangements(likelihood):
        assert_close(fp.joint_distribution(prior, table), likelihood * prior, dtype)
    likelihood[:, 1] *= 1.02
    with pytest.raises(ValueError, match=r"likelihood\[..., 1\] sums to 1.0"):
        fp.joint_distribution(prior, likelihood)
    with pytest.raises(ValueError, match=r"sums to 1\.0"):
        fp.conditional(joint * 1.02, 0)
    joint[0], joint[1] = joint[0] + joint[1], 0
    with pytest.raises(ValueError, match=r"joint\[1, :\] has probability 0"):
        fp.conditional(joint, 0)
    joint[1] = np.r_[-1e-9, np.ones(shape[1] - 1) * 1e-8]
    with pytest.raises(ValueError, match=r"joint\[1, 0\] is -"):
        fp.conditional(joint, 0)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(2, 2), (2, 41), (7, 64), (9, 89), (5, 72), (45, 48), (300, 50)])
def test_expected_losses(shape, dtype):
    rng = np.random.default_rng(0)
    posteriors, loss = distributions(rng, (203, shape[0]), dtype), rng.integers(99, size=shape)
    for table in arrangements(posteriors):
        assert_close(fp.expected_loss(table, loss), wide(posteriors) @ loss, dtype)
    for row in 0, 1, 4, 101, 202:
        for change in (0, 0.02), (2, -2), (0, np.nan):
            spoilt = posteriors.copy()
            spoilt[row, -2:] += change
            with pytest.raises(ValueError, match=rf"posteriors\[{row}\b"):
                fp.expected_loss(spoilt, loss)


@pytest.mark.parametrize("shape", [(2_000_001,), (2, 10**6), (500_000, 4)])
def test_a_transformed_density_takes_little_memory(shape):
    y = np.random.default_rng(0).lognormal(size=shape)
    log_normal = fp.transform_density(
        lambda x: np.exp(-x * x / 2) / np.sqrt(2 * np.pi), np.log, np.reciprocal
    )
    tracemalloc.start()
    try:
        densities = log_normal(y)
        assert tracemalloc.get_traced_memory()[1] < densities.nbytes + y.nbytes / 10
    finally:
        tracemalloc.stop()
    assert_close(densities.ravel()[::101], stats.lognorm(1).pdf(y.ravel()[::101]))
    y.flat[-1] = -1
    with pytest.raises(ValueError, match=rf"{shape[-1] - 1}\] is -1.0"):
        log_normal(y)


def test_functions_of_the_whole_array_still_get_it_whole():
    y = np.linspace(0.1, 9, 200_000)
    scales, laplace = 1 + y, stats.laplace.pdf
    own_scale = fp.transform_density(laplace, lambda y: y * scales, lambda _: scales)
    assert_close(own_scale(y), laplace(y * scales) * scales)
    on_a_grid = fp.transform_density(laplace, np.log, lambda y: np.gradient(np.log(y), y))
    assert_close(on_a_grid(y), laplace(np.log(y)) * np.gradient(np.log(y), y))
