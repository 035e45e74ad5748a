"""Cutting arguments of any kind at the same rows, within one graph."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
from dask.base import is_dask_collection
from dask.delayed import delayed

from fastprml._arrays import Array
from fastprml._input.axes import check_rows, in_order_of, is_plain
from fastprml._input.containers import as_series, column_names, has
from fastprml._input.labels import as_labels


def chunkable(value: Any, name: str) -> Any:
    """``value`` as a Dask array, or as it is if it is a series or a frame."""
    if value is None or _is_tabular(value):
        return value
    if has(value, "dims"):  # xarray
        value = value.data
    if isinstance(getattr(value, "dtype", None), np.dtype):  # which may lie on disk
        return da.asanyarray(value)
    return da.asanyarray(as_labels(value, name).as_array())


def _is_tabular(value: Any) -> bool:
    if is_plain(value) or has(value, "dims") or isinstance(value, da.Array | np.ndarray):
        return False
    return (
        is_dask_collection(value) or as_series(value) is not None or column_names(value) is not None
    )


def shape_of(value: Any) -> tuple[Any, ...]:
    """Of something from `chunkable`, with NaN for a length that is not known."""
    if isinstance(value, da.Array):
        return tuple(value.shape)
    names = column_names(value)
    return math.nan if is_dask_collection(value) else len(value), *(
        [] if names is None else [len(names)]
    )


def in_chunks(
    arguments: Mapping[str, Any], *, axes: int | None = None, whole: Mapping[str, int] | None = None
) -> list[Any]:
    """For each argument, a grid of its delayed chunks. All are cut at the same rows.

    ``axes`` is how many axes must count the rows. ``whole`` names the arguments that have one axis
    more, such as the classes, and gives that axis; it is moved to the end and kept in one chunk.
    """
    whole, first = whole or {}, next(iter(arguments))
    given = {n: in_order_of(v, arguments[first]) for n, v in arguments.items() if v is not None}
    check_rows(tuple(given), *given.values(), axis=int(whole.get(first) == 0))
    lazy = {name: chunkable(value, name) for name, value in given.items()}
    for name in whole:
        if isinstance(lazy[name], da.Array) or whole[name] == 0:
            lazy[name] = da.moveaxis(da.asanyarray(lazy[name]), whole[name], -1)
            lazy[name] = lazy[name].rechunk({-1: -1})
    shapes = {name: shape_of(v)[: -1 if name in whole else None] for name, v in lazy.items()}
    if "sample_weight" in lazy and not shapes["sample_weight"]:  # one number for all
        constant = lazy.pop("sample_weight").compute()
        grids = in_chunks(
            {name: lazy.get(name) for name in arguments}, axes=axes, whole=dict.fromkeys(whole, -1)
        )
        return [*grids[:-1], np.full(np.shape(grids[0]), constant, object)]
    for name, shape in shapes.items():
        if not _may_be_equal(shape, shapes[first]) or axes not in (None, len(shape)):
            wanted = f"those of {first}, {shapes[first]}" if name != first else f"{axes} axis"
            raise ValueError(f"{name} has rows of shape {shape}. They must have {wanted}.")
    cuts = _common_cuts(lazy, shapes, whole)
    return [_cut(lazy[name], name, cuts) if name in lazy else None for name in arguments]


def _may_be_equal(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    return len(first) == len(second) and not any(
        abs(a - b) > 0 for a, b in zip(first, second, strict=True)
    )


def _common_cuts(
    lazy: dict[str, Any], shapes: dict[str, tuple[Any, ...]], whole: Mapping[str, int]
) -> tuple[tuple[Any, ...], ...]:
    """The sizes of the chunks along each axis of rows."""
    unknown = [name for name, shape in shapes.items() if math.isnan(math.prod(shape))]
    arrays = [name for name, value in lazy.items() if isinstance(value, da.Array)]
    if not unknown and not arrays:
        return tuple((size,) for size in next(iter(shapes.values())))
    if not unknown:  # the largest array decides, so that the others are the ones to move
        name = max(arrays, key=lambda name: lazy[name].npartitions * (1 + (name in whole)))
        return tuple(lazy[name].chunks[: len(shapes[name])])
    name, leader = unknown[0], lazy[unknown[0]]
    if isinstance(leader, da.Array):  # sizes take a pass, which only those of known size need
        sized = leader if len(unknown) == len(lazy) else leader.copy().compute_chunk_sizes()
        return tuple(sized.chunks[: len(shapes[name])])
    if len(unknown) < len(lazy):
        return (tuple(leader.map_partitions(len).compute()),)
    return ((math.nan,) * leader.npartitions,)


def _cut(value: Any, name: str, cuts: tuple[tuple[Any, ...], ...]) -> Array:
    shape, grid = shape_of(value), tuple(map(len, cuts))
    known = not math.isnan(math.prod(shape))
    if known and cuts and shape[0] != sum(cuts[0]):
        raise ValueError(f"{name} has {shape[0]} rows, but the others have {sum(cuts[0])}.")
    # Optimised apart, each argument would fuse in its own copy of the tasks that they share.
    if isinstance(value, da.Array):
        value = value.rechunk(dict(enumerate(cuts))) if known else value
        chunks = list(value.to_delayed(optimize_graph=False).flat)
    elif is_dask_collection(value):
        chunks = value.simplify().to_delayed(optimize_graph=False)
    else:
        rows, ends = getattr(value, "iloc", value), itertools.accumulate(cuts[0], initial=0)
        chunks = [delayed(rows[a:b], traverse=False) for a, b in itertools.pairwise(ends)]
    if len(chunks) != math.prod(grid):
        raise ValueError(
            f"{name} has {len(chunks)} chunks of unknown size, beside {math.prod(grid)} of another "
            "argument. Repartition them alike, or call .compute_chunk_sizes()."
        )
    return np.fromiter(chunks, object, len(chunks)).reshape(grid)
