"""Running a function on matching chunks, and merging the results in a tree."""

import functools
import math
import operator
import uuid
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.delayed import delayed
from dask.multiprocessing import get as in_processes

from fastprml._arrays import Array
from fastprml._threads import set_num_threads

T = TypeVar("T")

FAN_IN = 8


def aligned(
    arrays: Mapping[str, Any], *, axes: int | None = None, whole: Mapping[str, int] | None = None
) -> list[da.Array | None]:
    """The arrays, cut at the same places along the axes that count the rows.

    ``axes`` is how many those must be. ``whole`` names the arrays that have one axis more, such
    as the classes, and gives that axis; it is moved to the end and kept in one chunk.
    """
    lazy = {name: da.asanyarray(array) for name, array in arrays.items() if array is not None}
    whole = whole or {}
    for name, array in lazy.items():
        if math.isnan(array.size):
            raise ValueError(f"{name} has chunks of unknown size. Call .compute_chunk_sizes().")
        if name in whole:
            lazy[name] = da.moveaxis(array, whole[name], -1)
    shapes = {name: array.shape[: -1 if name in whole else None] for name, array in lazy.items()}
    first = next(iter(lazy))
    for name, shape in shapes.items():
        if shape != shapes[first] or axes not in (None, len(shape)):
            wanted = f"those of {first}, {shapes[first]}" if name != first else f"{axes} axis"
            raise ValueError(f"{name} has rows of shape {shape}. They must have {wanted}.")
    # The largest array decides, so that the others are the ones to move.
    name = max(lazy, key=lambda name: lazy[name].npartitions * (1 + (name in whole)))
    cuts = lazy[name].chunks[: len(shapes[name])]
    return [
        lazy[name].rechunk((*cuts, -1) if name in whole else cuts) if name in lazy else None
        for name in arrays
    ]


def on_chunks(partial: Callable[..., Any], arrays: list[da.Array | None], name: str) -> Array:
    """A delayed ``partial(*chunks)`` for each chunk of rows, in a grid like the chunks'."""
    given = [array for array in arrays if array is not None]
    grid = given[0].numblocks[: min(array.ndim for array in given)]
    chunks = [None if a is None else a.to_delayed().reshape(-1) for a in arrays]
    task = _task(functools.partial(_in_chunk, partial, get_scheduler() is in_processes), name)
    results = np.empty(grid, object)
    for i, index in enumerate(np.ndindex(grid)):
        results[index] = task(index, *(None if c is None else c[i] for c in chunks))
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


def reduce_chunks(
    partial: Callable[..., T],
    arrays: list[da.Array | None],
    name: str,
    merge: Callable[[T, T], T] = operator.add,
) -> T:
    """Compute ``partial(*chunks)`` for each chunk, and merge the results on the workers."""
    level = list(on_chunks(partial, arrays, name).flat)
    combine = _task(functools.partial(functools.reduce, merge), f"{name}-merge")
    while len(level) > 1:
        level = [combine(level[i : i + FAN_IN]) for i in range(0, len(level), FAN_IN)]
    result: T = level[0].compute()
    return result
