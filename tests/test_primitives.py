"""The approximations keep the bounds stated beside them."""

import mpmath
import numpy as np
import pytest

from fastprml._run.builds import Builds

BUILDS = Builds("primitives")
pytestmark = pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("float64")], ids=str)


def applied(function, values, dtype, temperature=1.0, lift=0):
    result = np.array(values, dtype)
    BUILDS[dtype].apply(function, result, temperature, lift)
    return result


def worst_error(function, values, dtype, *options, exact=None):
    values, exact = np.array(values, dtype), exact or getattr(mpmath, function)
    pairs = zip(values.tolist(), applied(function, values, dtype, *options).tolist(), strict=True)
    with mpmath.workdps(30):
        return max(abs(ours / exact(mpmath.mpf(x)) - 1) for x, ours in pairs)


@pytest.mark.parametrize(("exponent", "lift"), [(0, 0), (0, 52), (0.01, 96), (-1, 52), (1, 96)])
def test_exp_keeps_its_bound_at_any_temperature_and_lift(isa, dtype, exponent, lift, rng):
    info, single = np.finfo(dtype), dtype == np.float32
    temperature = (1e9 if single else 1e200) ** exponent
    low, high = np.log([float(info.tiny), float(info.max) / 2]) - lift * np.log(2) + [1e-3, 0]
    x = np.r_[rng.uniform(low, 0, 1000), rng.uniform(0, high, 300), low, high] * temperature
    error = worst_error(
        "exp", x, dtype, temperature, lift, exact=lambda x: 2**lift * mpmath.exp(x / temperature)
    )
    assert error < (3e-7 if single else 3e-15)
    special = [-np.inf, info.min, (low - 0.7) * temperature, 0, np.nan]
    results = applied("exp", special, dtype, temperature, lift)
    np.testing.assert_array_equal(results, [0, 0, 0, 2.0**lift, np.nan])


def test_log_keeps_its_bound_from_subnormals_to_the_largest(isa, dtype, rng):
    info = np.finfo(dtype)
    anywhere = 2 ** rng.uniform(info.minexp - 20, info.maxexp - 1, 1500)
    x = np.r_[anywhere, rng.uniform(0.3, 3, 1500), 1 + info.eps, info.smallest_subnormal, info.max]
    assert worst_error("log", x, dtype) < 3 * info.eps


def test_log_of_special_values(isa, dtype):
    result = applied("log", [0, -0.0, 1, np.inf, -1, -np.inf, np.nan], dtype)
    np.testing.assert_array_equal(result, [-np.inf, -np.inf, 0, np.inf, np.nan, np.nan, np.nan])


def test_log1p_keeps_the_digits_of_tiny_arguments(isa, dtype, rng):
    x = np.r_[10 ** rng.uniform(-37, 9, 1500), -(10 ** rng.uniform(-37, -0.01, 1500))]
    assert worst_error("log1p", x, dtype) < 4 * np.finfo(dtype).eps


def test_log_ratio_keeps_its_bound(isa, dtype, rng):
    s = np.r_[rng.uniform(0, 1 / 3, 1023), 1 / 3, 10 ** rng.uniform(-37, -1, 256)]
    error = worst_error("log_ratio", s, dtype, exact=lambda s: 2 * mpmath.atanh(s))
    assert error < 1.5 * np.finfo(dtype).eps


def test_tiles_transpose_at_every_width(isa, dtype):
    kernels = BUILDS[dtype]
    for width in range(1, 70):
        rows = np.arange(kernels.lanes() * width, dtype=dtype).reshape(-1, width)
        columns, back = np.empty(rows.T.shape, dtype), np.empty_like(rows)
        kernels.transpose(rows, columns, False)
        kernels.transpose(columns, back, True)
        np.testing.assert_array_equal(columns, rows.T)
        np.testing.assert_array_equal(back, rows)
