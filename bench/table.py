"""What a row of the benchmark table is. The rows themselves are in `bench/cases`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Call = Callable[[], Any]


@dataclass(frozen=True)
class Work:
    """One job on inputs that exist already, and every way to do it.

    Each call returns the same answer: a number, an array, a tensor, or a tuple of them.
    """

    ours: Call
    numpy: Call | None  # None where NumPy has no way to do the job
    inputs: tuple[Any, ...]  # the arrays that any method has to read
    # Each peer is a function that imports, converts and compiles, and returns the call to time.
    peers: dict[str, Callable[[], Call]] = field(default_factory=dict)
    output_bytes: int = 0  # that any method has to write
    tolerance: float = 1e-6  # between answers, relative to the largest entry of each part
    # Where our default does more than the peers can, the call whose answer theirs must agree with.
    comparable: Call | None = None


@dataclass(frozen=True)
class Case:
    """A fixed row: ``build(rng, **parameters)`` gives its work.

    ``target`` is the speed-up over the fastest peer, or over each of the peers that it names.
    """

    name: str
    build: Callable[..., Work]
    parameters: dict[str, Any]
    target: float | dict[str, float] = 2

    def work(self) -> Work:
        return self.build(np.random.default_rng(0), **self.parameters)


@dataclass(frozen=True)
class Draw:
    """A family of rows for the sweep: ``parameters(rng, size)`` draws one of about that size.

    ``size`` counts the elements of the input. The parameters are plain values that print well.
    """

    name: str
    build: Callable[..., Work]
    parameters: Callable[[np.random.Generator, int], dict[str, Any]]
    largest: int = 10**8  # lower where the peers would take more than seconds


def pick(rng: np.random.Generator, *options: Any) -> Any:
    return options[rng.integers(len(options))]


def log_uniform(rng: np.random.Generator, low: float, high: float) -> int:
    return round(np.exp(rng.uniform(np.log(low), np.log(max(low, high)))))
