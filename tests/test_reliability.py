"""The whole interface under many callers, many calls and more than 2**31 elements."""

import functools
import gc
import math
import mmap
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fastprml as fp


def calls(rows):
    """A call into each kernel family, on inputs of so many rows."""
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(rows, 12)), rng.integers(12, size=rows)
    p, x, y = fp.softmax(logits), logits[:, 0], logits[:, 1]
    return [
        lambda: fp.softmax_cross_entropy_and_grad(logits, labels),
        lambda: fp.sigmoid_cross_entropy(logits, p),
        lambda: fp.fit_polynomial(x, y, 3).covariance,
        lambda: fp.fit_polynomial(x, logits, 2).coefficients,
        lambda: fp.select_polynomial(x, y, range(3), folds=3).validation_rms,
        lambda: fp.histogram(x, y, sample_weight=p[:, 0]).counts,
        lambda: fp.mutual_information(fp.contingency(labels, x > 0)),
        lambda: fp.kl_divergence(p, p[::-1]),
        lambda: fp.mutual_information_scores(logits[:, :2], labels),
        lambda: fp.decide(p),
        lambda: fp.Gaussian.fit(logits).logpdf(logits),
    ]


def test_many_callers_at_once_get_the_bits_of_one_thread(threads):
    jobs = calls(150_000)
    threads(1)
    wanted = [pickle.dumps(job()) for job in jobs]
    threads(4)
    with ThreadPoolExecutor(8) as callers:
        assert list(callers.map(lambda job: pickle.dumps(job()), jobs * 3)) == wanted * 3


@pytest.mark.process
def test_nothing_leaks_from_calls_or_from_errors():
    def refused():
        with pytest.raises(ValueError, match="labels"):
            fp.softmax_cross_entropy([[0, 1]], [2])

    def footprint(repeats):
        for job in jobs * repeats:
            job()
        gc.collect()
        sys._clear_type_cache()  # it keeps a bounded number of the names that NumPy looks up
        return tracemalloc.get_traced_memory()[0]

    jobs = [*calls(20), refused]
    tracemalloc.start()
    try:
        settled = footprint(200)
        assert footprint(1000) - settled < 16_000  # under one small object for each round
    finally:
        tracemalloc.stop()


def growth_over(count):
    """The bytes that so many calls add to this process."""
    fp.set_num_threads(2)
    shared = functools.partial(fp.logsumexp, np.zeros((100, 1000)))
    jobs = [*calls(20), shared]
    del jobs[4]  # model selection would take as long as all the others

    def resident(rounds):
        for _ in range(rounds):
            for job in jobs:
                job()
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    settled = resident(2000)
    return resident(count // len(jobs) + 1) - settled


@pytest.mark.process
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("count", [10**5, pytest.param(10**6, marks=pytest.mark.soak)])
def test_many_calls_leave_the_process_no_larger(count):
    """This sees what the kernels take from malloc, which tracemalloc does not."""
    # In a process of its own, where nothing that other tests left can grow.
    program = f"from tests.test_reliability import growth_over; print(growth_over({count}))"
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[1]
    )
    assert int(printed) < 10**6


@pytest.mark.process
@pytest.mark.skipif(sys.platform != "linux", reason="relies on untouched zero pages being free")
def test_offsets_past_two_to_the_31():
    logits = np.zeros((2**16 + 1, 2**15), np.float32)
    logits[-1, 7] = 10
    losses = fp.softmax_cross_entropy(logits, np.full(len(logits), 7), reduction="none")
    assert losses[[0, -1]] == pytest.approx([math.log(2**15), 0.91132622850572708], rel=1e-5)
    counts = fp.histogram(logits.ravel(), bins=2, range=(0, 10)).counts
    assert counts.tolist() == [logits.size - 1, 1]
    assert fp.expectation(logits.ravel()) == pytest.approx(10 / logits.size, rel=1e-5)
