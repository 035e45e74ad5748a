"""Running a function on matching chunks, and merging the results in a tree."""

import functools
import operator
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from dask.base import get_scheduler
from dask.delayed import delayed
from dask.multiprocessing import get as in_processes

from fastprml._arrays import Array
from fastprml._run.threads import set_num_threads

T = TypeVar("T")

FAN_IN = 8


def on_chunks(partial: Callable[..., Any], grids: list[Any], name: str) -> Array:
    """A delayed ``partial(*chunks)`` for each place in the grids of `in_chunks`."""
    task = _task(functools.partial(_in_chunk, partial, get_scheduler() is in_processes), name)
    results: Array = np.empty(grids[0].shape, object)
    for index in np.ndindex(results.shape):
        results[index] = task(index, *(None if grid is None else grid[index] for grid in grids))
    return results


def _task(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Delays calls of ``function``, under the name that the dashboard shows."""
    lazy = delayed(function, pure=False)
    return lambda *arguments: lazy(*arguments, dask_key_name=f"{name}-{uuid.uuid4().hex}")


def _in_chunk(partial: Callable[..., T], alone: bool, index: tuple[int, ...], *chunks: Any) -> T:
    if alone:  # that scheduler starts a process for each CPU, and sets no limit in them
        set_num_threads(1)
    try:
        return partial(*chunks)
    except (ValueError, TypeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"In chunk {list(index)}, where indices count from 0: {error}") from error


def _merged(merge: Callable[[T, T], T], *parts: T) -> T:
    """They come one by one, since Dask would optimise the graph of each list of them."""
    return functools.reduce(merge, parts)


def reduce_chunks(
    partial: Callable[..., T],
    grids: list[Any],
    name: str,
    merge: Callable[[T, T], T] = operator.add,
) -> T:
    """Compute ``partial(*chunks)`` for each chunk, and merge the results on the workers."""
    level = list(on_chunks(partial, grids, name).flat)
    combine = _task(functools.partial(_merged, merge), f"{name}-merge")
    while len(level) > 1:
        level = [combine(*level[i : i + FAN_IN]) for i in range(0, len(level), FAN_IN)]
    result: T = level[0].compute()
    return result
