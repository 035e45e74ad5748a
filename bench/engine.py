"""The engine apart from its kernels: `python -m bench.engine`.

It times calls beside a busy Python thread, and with and without `out=`. Then it estimates from the
times of single blocks what the headline calls could gain on more cores than this machine has.
"""

import heapq
import itertools
import threading
import time

import numpy as np

import fastprml as fp
from bench.timing import median_time
from fastprml._native.run import pool

rng = np.random.default_rng(0)
x = rng.normal(size=10**7)
logits = rng.standard_normal((1024, 50257), np.float32)
labels = rng.integers(0, 20000, 1024)


def numpy_loss(z):
    shifted = z - z.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(z)), labels])


def beside_a_busy_thread():
    narrow, done, threads = logits[:, :20000].copy(), threading.Event(), fp.get_num_threads()

    def spin():
        while not done.is_set():
            pass

    threading.Thread(target=spin).start()
    for name, count, ours, theirs in (
        ("variance of 10M, one thread", 1, lambda: fp.variance(x), x.var),
        (
            "cross-entropy, 1024 × 20000",
            threads,
            lambda: fp.softmax_cross_entropy(narrow, labels),
            lambda: numpy_loss(narrow),
        ),
    ):
        fp.set_num_threads(count)
        fast, slow = median_time(ours, 0.5), median_time(theirs, 0.5)
        print(f"| {name} | {fast * 1e3:.1f} ms | {slow * 1e3:.1f} ms | {slow / fast:.1f}× |")
    done.set()


def with_and_without_out():
    single = x.astype(np.float32)
    for name, function, arguments in (
        ("sigmoid of 10M float32", fp.sigmoid, [single]),
        ("softmax, 1024 × 50257", fp.softmax, [logits]),
        ("its gradient", fp.softmax_cross_entropy_and_grad, [logits, labels]),
    ):
        out = np.empty_like(arguments[0])
        fresh = median_time(lambda: function(*arguments), 0.3)  # noqa: B023
        given = median_time(lambda: function(*arguments, out=out), 0.3)  # noqa: B023
        print(f"| {name} | {fresh * 1e3:.2f} ms | {given * 1e3:.2f} ms | {fresh / given:.2f} |")


def makespan(blocks, cores):
    ends = [0.0] * cores
    for block in blocks:
        heapq.heapreplace(ends, ends[0] + block)
    return max(ends)


def on_many_cores():
    y, counts, codes = x[::-1].copy(), np.abs(x), rng.integers(0, 8, (50_000, 200))
    for name, call in {
        "cross-entropy and gradient, 1024 × 50257": lambda: fp.softmax_cross_entropy_and_grad(
            logits, labels
        ),
        "cubic fit, 10M points": lambda: fp.fit_polynomial(x, y, 3),
        "entropy of 10M bins": lambda: fp.entropy(counts),
        "variance of 5M": lambda: fp.variance(x[: 5 * 10**6]),
        "all pairs, 50k × 200": lambda: fp.mutual_information_matrix(codes),
    }.items():
        runs = []
        for _ in range(9):
            start = time.perf_counter()
            times = pool.block_times(call)
            runs.append(((time.perf_counter() - start) * 1e6, times))
        total, times = min(runs)
        jobs = [list(job) for real, job in itertools.groupby(times, lambda t: t >= 0) if real]
        serial = total - sum(map(sum, jobs))
        gains = [total / (serial + sum(makespan(job, n) for job in jobs)) for n in (16, 64)]
        print(
            f"| {name} | {total / 1e3:.1f} ms | {sum(map(len, jobs))} | {serial / total:.1%} | "
            f"{max(times):.0f} µs | {gains[0]:.0f}× | {gains[1]:.0f}× |"
        )


if __name__ == "__main__":
    for table in (beside_a_busy_thread, with_and_without_out, on_many_cores):
        table()
        print()
