"""Each kind of job, from several callers at once. `make races` runs this under ThreadSanitizer."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastprml as fp

rng = np.random.default_rng(0)
x, codes = rng.normal(size=300_000), rng.integers(0, 5, (6000, 50))
table = x.reshape(-1, 10)
shares, labels = np.abs(table) / np.abs(table).sum(axis=1, keepdims=True), codes.ravel()[::10]

CALLS = {
    "rows": lambda: fp.softmax_cross_entropy_and_grad(table, labels).grad,
    "pieces": lambda: fp.softmax(np.tile(x, 2)),
    "elements": lambda: fp.sigmoid(x),
    "series": lambda: fp.variance(x.reshape(-1, 100)),
    "covariance": lambda: fp.covariance(codes),
    "tiles": lambda: fp.posterior(shares[0], shares).probabilities,
    "tally": lambda: fp.calibration_error(shares, labels),
    "counts": lambda: fp.histogram(x).counts,
    "weighted counts": lambda: fp.histogram(x, sample_weight=shares.ravel()).counts,
    "measures": lambda: fp.entropy(shares),
    "pairs": lambda: fp.mutual_information_matrix(np.c_[codes, x[:6000]]),
    "one fit": lambda: fp.fit_polynomial(x, x[::-1], 5)(x),
    "many fits": lambda: fp.fit_polynomial(range(10), table, 2, axis=1).coefficients,
}


@pytest.mark.parametrize("name", CALLS)
def test_callers_at_once_get_the_bits_of_one_thread(threads, name):
    threads(1)
    alone = np.asarray(CALLS[name]())
    threads(5)
    with ThreadPoolExecutor(3) as callers:
        for result in callers.map(lambda _: CALLS[name](), range(6)):
            assert np.asarray(result).tobytes() == alone.tobytes()
