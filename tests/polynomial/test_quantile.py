"""Quantile fits, against a linear program."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import fastprml as fp


def least_loss(x, y, degree, quantile, weights):
    """The optimum of the dual program, which is a lower bound on any curve's loss."""
    terms = np.polynomial.chebyshev.chebvander(2 * (x - x.min()) / (np.ptp(x) or 1) - 1, degree)
    bounds = np.outer(weights, [quantile - 1, quantile])
    return -linprog(-y, A_eq=terms.T, b_eq=np.zeros(degree + 1), bounds=bounds).fun


NOISES = {
    "heavy": lambda rng, x: np.sin(3 * x) + rng.standard_cauchy(len(x)),
    "counts": lambda rng, x: rng.poisson(1 + x).astype(float),
    "flags": lambda rng, x: 1.0 * (rng.random(len(x)) < 0.3),
    "line": lambda rng, x: 0.1 * x + 0.3 + (rng.random(len(x)) < 0.2) * rng.normal(size=len(x)),
}


@given(
    st.integers(0, 2**32), st.sampled_from(list(NOISES)), st.sampled_from([12, 100, 3000]),
    st.integers(0, 5), st.sampled_from([0.5, 0.9, 0.02]), st.booleans(), st.booleans(),
)  # fmt: skip
def test_the_loss_is_the_least(isa, seed, noise, n, degree, quantile, ties, weighted):
    rng = np.random.default_rng(seed)
    x = np.arange(n) % 8 / 4 if ties else rng.random(n)
    y, weights = NOISES[noise](rng, x), rng.integers(1, 5, n) if weighted else np.ones(n)
    fit = fp.fit_quantile_polynomial(
        x, y, degree, quantile, sample_weight=weights if weighted else None
    )
    residuals = fit.residuals(x, y)
    loss = weights @ np.maximum(quantile * residuals, (quantile - 1) * residuals)
    assert fit.loss == pytest.approx(loss, rel=1e-11, abs=1e-13)
    assert fit.loss == pytest.approx(
        least_loss(x, y, degree, quantile, weights), rel=1e-10, abs=1e-13
    )


def test_offsets_spikes_times_and_gaps_change_nothing(rng):
    x, y = np.arange(500), rng.integers(0, 1000, 500).astype(float)
    y[7] = 5000
    plain = fp.fit_quantile_polynomial(x, y, 2)
    assert fp.fit_quantile_polynomial(x + 1.7e9, y + 1e15, 2).loss == pytest.approx(
        plain.loss, rel=1e-10
    )
    y[7] = 1e200
    times = np.datetime64("2024-01-01", "ns") + np.append(x, 500) * 10**9
    fit = fp.fit_quantile_polynomial(times, np.append(y, np.nan), 2, nan_policy="omit")
    np.testing.assert_allclose(fit(times[:-1]), plain(x), rtol=1e-11)
    assert fit.n_observations == 500


@pytest.mark.parametrize("y", [np.zeros(2000), np.full(2000, 0.1), 0.1 * np.arange(2000)])
def test_exact_data(y):
    np.testing.assert_allclose(
        fp.fit_quantile_polynomial(np.arange(2000), y, 3)(np.arange(2000)), y, atol=1e-12
    )


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="quantile is 1"):
        fp.fit_quantile_polynomial([0, 1], [0, 1], 1, 1)
    with pytest.raises(ValueError, match=r"1 distinct value.* Lower the degree\.$"):
        fp.fit_quantile_polynomial([1, 1], [0, 1], 1)
    with pytest.raises(ValueError, match=r"y\[1\] is nan"):
        fp.fit_quantile_polynomial([0, 1], [0, np.nan], 1)
