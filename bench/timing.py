"""Checking that the answers agree, and timing each way to get them."""

import functools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

import fastprml as fp
from bench.table import Call, Work


@dataclass(frozen=True)
class Timing:
    """Median seconds."""

    ours: float
    peers: dict[str, float]  # NumPy among them
    memory: float  # to read the input and write the output
    wrong: tuple[str, ...]  # peers whose answer differs, which are not timed

    @property
    def fastest(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    def speedup(self, peer: str | None = None) -> float:
        return self.peers[peer or self.fastest] / self.ours

    def __str__(self) -> str:
        peers = sorted(self.peers, key=self.peers.__getitem__)
        return ", ".join(
            [f"ours {duration(self.ours)}", f"memory {duration(self.memory)}"]
            + [f"{peer} {duration(self.peers[peer])} ({self.speedup(peer):.2f}x)" for peer in peers]
            + [f"{peer} DISAGREES" for peer in self.wrong]
        )


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def settle() -> None:
    """Wait until no thread is spinning, as those of BLAS and OpenMP do for a while after a call."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)  # longer than a tick, at which the other threads' time is counted
        if time.process_time() - before < 0.002:
            return


def median_time(call: Call, budget: float, before: Call = lambda: None) -> float:
    """The median over ``budget`` seconds of warm calls, nine at least unless they take 2 s."""
    times: list[float] = []
    settle()
    deadline = time.perf_counter() + budget
    while (len(times) < 9 and sum(times) < 2) or time.perf_counter() < deadline:
        before()
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def agree(ours: Any, theirs: Any, tolerance: float) -> bool:
    if isinstance(ours, tuple):
        return all(agree(a, b, tolerance) for a, b in zip(ours, theirs, strict=True))
    a, b = (
        np.asarray(x.detach().double() if hasattr(x, "detach") else x, np.float64)
        for x in (ours, theirs)
    )
    scale = np.max(np.abs(a), where=np.isfinite(a), initial=0)
    return a.shape == b.shape and np.allclose(a, b, 0, tolerance * scale, equal_nan=True)


def input_bytes(work: Work) -> int:
    return sum(np.asarray(array).nbytes for array in work.inputs)


@functools.cache
def _readers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(fp.get_num_threads())


def memory_time(work: Work, budget: float) -> float:
    """The time to read as many bytes as the inputs hold and to fill an output that exists.

    It is the better of one thread and all of them.
    """
    source = np.ones(input_bytes(work) // 4, np.int32)
    target = np.ones(work.output_bytes, np.uint8)

    def touch(read: Any, write: Any) -> None:
        read.max(initial=0)
        write.fill(1)

    def alone() -> None:
        touch(source, target)

    def together() -> None:
        arrays = source, target
        list(_readers().map(touch, *(np.array_split(a, fp.get_num_threads()) for a in arrays)))

    return min(median_time(alone, budget / 4), median_time(together, budget / 4))


def measure(work: Work, *, numpy: bool, peers: bool, budget: float) -> Timing:
    """Time our call and the memory limit, then NumPy and the other peers if asked."""
    answer = work.ours()
    answer = work.comparable() if work.comparable else answer
    ours = median_time(work.ours, budget)
    memory = memory_time(work, budget)
    others = {"NumPy": lambda: work.numpy} if numpy and work.numpy else {}
    times, wrong = {}, []
    for name, prepare in (others | (work.peers if peers else {})).items():
        call = prepare()
        with np.errstate(all="ignore"):
            if agree(answer, call(), work.tolerance):
                times[name] = median_time(call, budget)
            else:
                wrong.append(name)
    return Timing(ours, times, memory, tuple(wrong))
