"""The one thread pool, and the ways to cut work into blocks for it.

Blocks depend on the input alone and results come back in block order, so the number of threads
never changes an answer.
"""

import math
import operator
import os
from collections.abc import Callable, Iterator
from typing import TypeVar

from fastprml._native.run import pool
from fastprml._run.cpus import default_threads

T = TypeVar("T")
RowIndex = tuple[int | slice, ...]

# Work is estimated in nanoseconds of one AVX-512 core.
ALONE = 16_000  # up to here, a second thread costs more than it saves
_BRIEF = 150_000  # and up to here, unless it is awake already
_LONGEST_BLOCK = 1_000_000

_num_threads = default_threads()


def get_num_threads() -> int:
    """The most threads that one call uses, the caller's included.

    It starts as ``FASTPRML_NUM_THREADS``, else ``OMP_NUM_THREADS``, else the number of CPUs that
    the affinity mask and the cgroup quota allow.

    Examples
    --------
    >>> fp.get_num_threads() >= 1
    True
    """
    return _num_threads


def set_num_threads(n: int) -> None:
    """Use at most ``n`` threads in each call from now on. Results do not depend on ``n``.

    Examples
    --------
    >>> before = fp.get_num_threads()
    >>> fp.set_num_threads(1)
    >>> fp.get_num_threads()
    1
    >>> fp.set_num_threads(before)
    """
    global _num_threads
    if not hasattr(n, "__index__"):
        raise TypeError(f"n is {n!r}. Pass a whole number of threads.")
    if n < 1:
        raise ValueError(f"n is {n}. Pass 1 or more threads.")
    _num_threads = operator.index(n)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.forget_threads)


def plan(size: int, cost: float) -> tuple[int, bool]:
    """The ``block`` and ``brief`` for ``size`` items, each of ``cost`` nanoseconds.

    Four times the work makes twice as many blocks, each twice as long, up to a longest one.
    """
    work = size * cost
    if work <= ALONE:
        return size, True
    count = 2 if work <= _BRIEF else 2 << math.ceil(math.log2(work / _BRIEF) / 2)
    if work > count * _LONGEST_BLOCK:
        count = math.ceil(work / _LONGEST_BLOCK)
    block = -(-size // count)
    unit = 64 if block >= 1024 else 16 if block >= 96 else 1  # whole vectors, where it costs little
    return (block + unit - 1) & -unit, work <= _BRIEF


def map_blocks(
    task: Callable[[int, int], T], size: int, block: int, brief: bool = False
) -> list[T]:
    """``task(start, stop)`` for each block of ``range(size)``, of which there is at least one.

    The blocks are of nearly equal length: at most ``block``, and a multiple of 16 or 64 where
    ``block`` is one. ``brief`` work is shared only among threads that are awake.
    """
    if size <= block:
        return [task(0, size)]
    return pool.share(task, None, size, _even_step(size, block), brief, _num_threads)


def fold_blocks(
    task: Callable[[T, int, int], object],
    new_state: Callable[[], T],
    size: int,
    block: int,
    brief: bool = False,
) -> list[T]:
    """``task(state, start, stop)`` for each block, with one state per thread. Returns the states.

    Which blocks share a state varies from call to call. It is for scratch space and for exact
    sums, such as counts. ``size`` is above 0.
    """
    step = _even_step(size, block)
    return pool.share(task, new_state, size, step, brief, _num_threads)


def map_rows(
    task: Callable[[RowIndex, int], T], shape: tuple[int, ...], block: int, brief: bool = False
) -> list[T]:
    """``task(index, first)`` for each run of at most ``block`` rows, in C order.

    ``shape`` holds the leading axes, which count the rows. ``array[index]`` is a view of the run
    whatever the strides, and ``first`` is the flat number of its first row.
    """
    if math.prod(shape) <= block:
        return [task((), 0)]
    if len(shape) == 1:
        return map_blocks(lambda i, j: task((slice(i, j),), i), shape[0], block, brief)
    runs = list(_runs(shape, block, (), 0))
    return map_blocks(lambda start, _: task(*runs[start]), len(runs), 1, brief)


def _runs(
    shape: tuple[int, ...], block: int, prefix: RowIndex, first: int
) -> Iterator[tuple[RowIndex, int]]:
    inner = math.prod(shape[1:])
    if inner > block:
        for i in range(shape[0]):
            yield from _runs(shape[1:], block, (*prefix, i), first + i * inner)
    else:
        step = _even_step(shape[0], block // inner)
        for i in range(0, shape[0], step):
            yield (*prefix, slice(i, i + step)), first + i * inner


def _even_step(size: int, block: int) -> int:
    count, unit = -(-size // block), 1 if block % 16 else 16 if block % 64 else 64
    return -(-size // (count * unit)) * unit
