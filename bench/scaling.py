"""How large calls scale with threads, builds and size: ``python -m bench.scaling --help``."""

import functools
import signal
import statistics
import time
import tracemalloc
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

import fastprml as fp
from bench.cases import losses
from bench.report import markdown_table, replace_section
from bench.sweep import drawing_parser, turns
from bench.table import Call, Draw
from bench.timing import input_bytes, median_time
from fastprml._run import builds

SIZE = 2 * 10**6  # elements, and then ten times as many
LENGTHS = ("shape", "series", "rows", "n", "size")  # the first of these that a draw has is raised


class Scaling(NamedTuple):
    threads: float  # the speed-up of two threads over one
    after_blas: float  # the same, with a threaded matrix product before each call
    baseline: float  # the speed-up of the baseline build over NumPy
    growth: float  # of the time, for ten times the input
    memory: float  # beyond the result, as a share of that input
    deaf: float  # the most seconds for which that call would not hear Ctrl-C


def tenfold(parameters: dict[str, Any]) -> dict[str, Any] | None:
    for name in LENGTHS:
        if value := parameters.get(name):
            longer = (10 * value[0], *value[1:]) if name == "shape" else 10 * value
            return parameters | {name: longer}
    return None


def extra_memory(call: Call) -> int:
    tracemalloc.start()
    result = call()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return peak - kept


def longest_deafness(call: Call) -> float:
    heard = [time.perf_counter()]
    signal.signal(signal.SIGALRM, lambda *_: heard.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
    call()
    signal.setitimer(signal.ITIMER_REAL, 0)
    return float(np.diff([*heard, time.perf_counter()]).max())


def measure(draw: Draw, rng: np.random.Generator, small: Any, large: Any, budget: float) -> Scaling:
    square = np.ones((300, 300))
    product = functools.partial(np.matmul, square, square)
    work, best = draw.build(rng, **small), builds.in_use()
    work.ours()
    times = []
    for threads in (1, 2):
        fp.set_num_threads(threads)
        times += [median_time(work.ours, budget), median_time(work.ours, budget, product)]
    builds.use("baseline")
    with np.errstate(all="ignore"):
        work.ours()
        baseline = median_time(work.numpy, budget) / median_time(work.ours, budget)
    builds.use(best)
    flush = np.ones(2**24).max  # so that the smaller input does not come from the cache
    before = median_time(work.ours, budget, flush)
    work = draw.build(rng, **large)
    memory = extra_memory(work.ours) / max(input_bytes(work), work.output_bytes)
    growth = median_time(work.ours, budget, flush) / before
    deaf = longest_deafness(work.ours)
    return Scaling(times[0] / times[2], times[1] / times[3], baseline, growth, memory, deaf)


def summary(by_topic: dict[str, list[Scaling]]) -> str:
    rows = []
    for topic, cases in by_topic.items():
        threads, after_blas, baseline, growth, memory, deaf = zip(*cases, strict=True)
        speedups = [f"{statistics.median(x):.1f}× ({min(x):.1f}×)" for x in (threads, after_blas)]
        rows.append(
            [
                topic,
                len(cases),
                *speedups,
                f"{statistics.median(baseline):.1f}× ({sum(x < 1 for x in baseline)} slower)",
                f"{statistics.median(growth):.0f}× ({max(growth):.0f}×)",
                f"{statistics.median(memory):.0%} ({max(memory):.0%})",
                f"{max(deaf):.2f} s",
            ]
        )
    heads = ["Two threads", "After BLAS", "Baseline build", "10× input", "Extra memory", "Ctrl-C"]
    return markdown_table(["Topic", "Cases", *heads], rows)


def hard_rows(budget: float) -> str:
    """The time of each kind of logits, over that of ordinary ones."""
    weighted = {"using": ("sample_weight",)}
    cases = [
        *((losses.unlabelled, name, {}) for name in (*losses.UNLABELLED, "sigmoid")),
        *((losses.categorical, name, {}) for name in losses.LOSSES),
        (losses.categorical, "softmax_cross_entropy_grad_hess", {}),
        (losses.binary, "sigmoid_cross_entropy_and_grad", {}),
        (losses.binary, "sigmoid_cross_entropy_and_grad", weighted),
    ]
    worst = defaultdict(lambda: (0.0, ""))
    for build, name, options in cases:
        for dtype in losses.BOTH:
            for shape in (SIZE // 5, 5), (SIZE // 1000, 1000):
                times = {
                    rows: median_time(
                        build(
                            np.random.default_rng(0), name, shape, dtype, rows=rows, **options
                        ).ours,
                        budget,
                    )
                    for rows in ("ordinary", "masked", "confident", "subnormal")
                }
                ordinary = times.pop("ordinary")
                case = f"`{name}`, {shape[1]} classes, {dtype}{', weights' * bool(options)}"
                for rows, seconds in times.items():
                    worst[rows] = max(worst[rows], (seconds / ordinary, case))
    lines = [[rows, f"{ratio:.1f}×", case] for rows, (ratio, case) in worst.items()]
    return markdown_table(["Rows", "Most time, over ordinary rows", "Where"], lines)


def main() -> None:
    options = drawing_parser(__doc__, draws=2).parse_args()
    by_topic = defaultdict(list)
    for topic, draw, rng in turns(options):
        parameters = draw.parameters(rng, min(SIZE, draw.largest // 10))
        larger = tenfold(parameters)
        if larger and topic != "adapters" and draw.build(rng, **parameters).numpy:
            by_topic[topic].append(found := measure(draw, rng, parameters, larger, options.budget))
            print(*(f"{x:6.2f}" for x in found), draw.name, parameters, flush=True)
    tables = f"{summary(by_topic)}\n\n{hard_rows(options.budget)}"
    print(f"\n{tables}")
    if options.write:
        replace_section("scaling", f"With seed {options.seed}:\n\n{tables}")


if __name__ == "__main__":
    main()
