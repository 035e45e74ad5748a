"""Columns as people hold them: with ties, counts, rare values, runs and fill values."""

import numpy as np
from hypothesis import strategies as st


def _few_of_many(rng, n):
    """Nearly all the rows on a few values, and one or two on each of the others."""
    values = rng.normal(size=rng.integers(20, 61))
    column = rng.choice(values[: rng.integers(1, 5)], n)
    rare = np.repeat(values, rng.integers(1, 3, len(values)))[:n]
    column[rng.permutation(n)[: len(rare)]] = rare
    return column


def _with(rng, column, value, count):
    column[rng.integers(len(column), size=count)] = value
    return column


COLUMNS = {
    "geometric counts": lambda rng, n: rng.geometric(0.5, n) * 1.0,
    "poisson counts": lambda rng, n: rng.poisson(0.3, n) + 1.0,
    "rare flag": lambda rng, n: _with(rng, np.zeros(n), 1, n // 50 + 1),
    "ratings": lambda rng, n: rng.choice(5, n, p=[0.01, 0.02, 0.07, 0.3, 0.6]) + 1.0,
    "zero-heavy": lambda rng, n: rng.lognormal(size=n) * (rng.random(n) < 0.03),
    "rounded": lambda rng, n: rng.normal(20, 2, n).round(1),
    "constant": lambda rng, n: np.full(n, 7.0),
    "runs": lambda rng, n: np.floor(np.sort(rng.exponential(2, n))),
    "cycle": lambda rng, n: np.arange(n) % 16 * 1.0,
    "fill value": lambda rng, n: _with(rng, rng.normal(20, 5, n).round(), -999, 2),
    "few of many": _few_of_many,
    "years": lambda rng, n: 2024.0 - rng.geometric(0.3, n),
    "unix seconds": lambda rng, n: 1.7e9 + 3600 * np.round(100 * _few_of_many(rng, n)),
    "twelve decades": lambda rng, n: 10 ** np.clip(3 * _few_of_many(rng, n), -6, 6),
}
WEIGHTS = {
    "none": lambda rng, n: None,
    "counts": lambda rng, n: rng.poisson(2, n) * 1.0,
    "survey": lambda rng, n: rng.lognormal(0, 2, n),
    "equal": lambda rng, n: np.full(n, 1000.0),
}

# On both sides of the sizes at which kernels change their method, or their sample's spacing.
SIZES = [3, 8, 31, 64, 128, 129, 200, 255, 257, 600, 1000, 4096, 4097, 20_000]


@st.composite
def rows(draw, columns=1, sizes=SIZES):
    """A generator, some columns of one length, and weights."""
    rng, n = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.sampled_from(sizes))
    made = [COLUMNS[draw(st.sampled_from(list(COLUMNS)))](rng, n) for _ in range(columns)]
    order = np.argsort(made[0]) if draw(st.booleans()) else slice(None)
    weights = WEIGHTS[draw(st.sampled_from(list(WEIGHTS)))](rng, n)
    return rng, *(column[order] for column in made), weights
