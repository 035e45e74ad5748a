"""Python threads, for blocks of work that call NumPy: sorting, BLAS, the search for a bad entry.

Kernels have a pool of their own. Here too, blocks depend on the input alone and results come back
in block order. `concurrent.futures` takes locks in Python, which Ctrl-C can leave held.
"""

import contextlib
import contextvars
import math
import os
import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any, TypeVar

from fastprml._native.run import pool
from fastprml._run.threads import get_num_threads

T = TypeVar("T")
RowIndex = tuple[int | slice, ...]


class _Helpers:
    def __init__(self) -> None:
        self.tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.started = 0

    def serve(self) -> None:
        while True:
            self.tasks.get()()

    def offer(self, task: Callable[[], None], copies: int) -> None:
        with contextlib.suppress(RuntimeError):  # at interpreter exit, or at the system's limit
            while self.started < copies:
                threading.Thread(target=self.serve, name="fastprml", daemon=True).start()
                self.started += 1
        for _ in range(min(copies, self.started)):
            self.tasks.put(task)


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Helpers.__init__(_helpers))


class _Blocks:
    """Those of one call. They start in order, and none starts once one has failed."""

    def __init__(self, task: Callable[[int, int], Any], size: int, step: int) -> None:
        self.task, self.size, self.step = task, size, step
        self.starts = iter(range(0, size, step))
        self.results: dict[int, Any] = {}
        self.errors: dict[int, BaseException] = {}
        self.context = contextvars.copy_context()
        self.helping: set[int] = set()
        self.left: SimpleQueue[None] = SimpleQueue()

    def work(self) -> None:
        before = pool.work_alone(True)
        try:
            while not self.errors and (start := next(self.starts, None)) is not None:
                try:
                    self.results[start] = self.task(start, min(start + self.step, self.size))
                except BaseException as error:
                    self.errors[start if isinstance(error, Exception) else -1] = error
        finally:
            pool.work_alone(before)

    def assist(self) -> None:
        self.helping.add(threading.get_ident())
        self.context.copy().run(self.work)
        self.helping.remove(threading.get_ident())
        self.left.put(None)

    def finish(self) -> list[Any]:
        """No thread may touch the arrays once the call is over, even after Ctrl-C."""
        self.starts = iter(())
        while self.helping:
            try:
                self.left.get()
            except BaseException as error:
                self.errors[-1] = error
        results, errors = self.results, self.errors
        self.task, self.results, self.errors = range, {}, {}  # a helper may hold on to this object
        if errors:
            raise errors.pop(min(errors))
        return [results[start] for start in sorted(results)]


def map_blocks(task: Callable[[int, int], T], size: int, block: int) -> list[T]:
    """``task(start, stop)`` for each block of ``range(size)``, of which there is at least one.

    The blocks are of nearly equal length: at most ``block``, and a multiple of 16 or 64 where
    ``block`` is one. Each should take 100 µs or more.
    """
    if size <= block:
        return [task(0, size)]
    blocks = _Blocks(task, size, _even_step(size, block))
    try:
        _helpers.offer(blocks.assist, min(get_num_threads(), -(-size // block)) - 1)
        blocks.work()
    except BaseException as error:
        blocks.errors[-1] = error
    return blocks.finish()


def free_threads() -> int:
    """How many would take the blocks of a call from here. Within a block, the others are busy."""
    return 1 if pool.works_alone() else get_num_threads()


def map_rows(task: Callable[[RowIndex, int], T], shape: tuple[int, ...], block: int) -> list[T]:
    """``task(index, first)`` for each run of at most ``block`` rows, in C order.

    ``shape`` holds the leading axes, which count the rows. ``array[index]`` is a view of the run
    whatever the strides, and ``first`` is the flat number of its first row.
    """
    if math.prod(shape) <= block:
        return [task((), 0)]
    if len(shape) == 1:
        return map_blocks(lambda i, j: task((slice(i, j),), i), shape[0], block)
    runs = list(_runs(shape, block, (), 0))
    return map_blocks(lambda start, _: task(*runs[start]), len(runs), 1)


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
