"""Histograms and contingency tables, whose partial results are exact counts."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import fastprml as fp
from fastprml._arrays import Array
from fastprml._input.options import CountingNanPolicy
from fastprml._input.weights import as_weights
from fastprml.dask._chunks import in_chunks
from fastprml.dask._tree import reduce_chunks
from fastprml.information._bin_options import Outside, read_bins, read_ranges
from fastprml.information._bin_times import as_samples
from fastprml.information._counting import argument_names, common_shape


def histogram(
    *samples: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    outside: Outside | None = None,
    sample_weight: ArrayLike | None = None,
    nan_policy: CountingNanPolicy = "raise",
) -> fp.Histogram:
    """Count samples in bins, ``edges[i] <= x < edges[i + 1]``, as `fastprml.histogram` does.

    Each of ``samples`` is a dimension, and all have one shape. A number of bins without a
    ``range`` takes a first pass to find it. For quantile bins, pass their edges, or the
    `Histogram` of a subsample.

    Examples
    --------
    >>> import dask.array as da
    >>> import fastprml.dask
    >>> fastprml.dask.histogram(da.arange(1000, chunks=300), bins=4).counts
    array([250, 250, 250, 250])
    """
    arrays = _with_weights("samples", samples, sample_weight)
    witnesses = [np.empty(0)] * len(samples)
    if not isinstance(bins, fp.Histogram):
        choices = read_bins(bins, len(samples))
        if any(isinstance(choice, str) for choice in choices):
            raise ValueError(
                f"bins is {bins!r}, which needs all the samples. Pass a number or edges."
            )
        pairs = zip(choices, read_ranges(range, len(samples)), strict=True)
        if any(isinstance(choice, int) and limits is None for choice, limits in pairs):
            find = functools.partial(_extreme_rows, complete=nan_policy != "count")
            witnesses = reduce_chunks(
                find, arrays, "histogram-range", lambda a, b: find(*map(_joined, a, b), None)
            )
    try:
        template = fp.histogram(
            *witnesses, bins=bins, range=range, outside=outside, nan_policy=nan_policy
        )
    except ValueError as error:
        error.add_note("An index here counts among the extremes of the samples.")
        raise

    def count(*chunks: Any) -> fp.Histogram:
        weights = chunks[-1]
        return fp.histogram(
            *chunks[:-1], bins=template, sample_weight=weights, nan_policy=nan_policy
        )

    return reduce_chunks(count, arrays, "histogram")


def _extreme_rows(*chunks: Any, complete: bool) -> list[Array]:
    """A few rows from which `fp.histogram` takes the same edges as from all of them."""
    held = [as_samples(chunk, "samples") for chunk in chunks[:-1]]
    weights = as_weights(chunks[-1], common_shape([column.values for column in held], "samples"))
    columns = [column.flat() for column in held]
    known = [(values == values) & (gaps is None or ~gaps) for values, gaps, _ in columns]
    present = np.logical_and.reduce(known) if complete else True
    present = present if weights is None else present & (weights.reshape(-1) != 0)
    rows: list[Any] = []
    for (values, *_), own in zip(columns, known, strict=True):
        for chosen in (own & present, own & present & np.isfinite(values)):
            some = values if chosen.all() else values[chosen]
            found = np.array([some.argmin(), some.argmax()] if len(some) else [], np.intp)
            rows += (found if some is values else np.flatnonzero(chosen)[found]).tolist()
            if np.isfinite(some[found]).all():
                break
    return [
        np.ma.array(c.values[rows], mask=~own[rows]) for c, own in zip(columns, known, strict=True)
    ]


def _joined(first: Array, second: Array) -> Array:
    if not (len(first) and len(second)):
        return first if len(first) else second
    both: Array = np.ma.concatenate([first, second])  # type: ignore[no-untyped-call]
    return both.view(first.dtype) if both.dtype == first.dtype else both  # with its clock


def contingency(
    *labels: ArrayLike,
    sample_weight: ArrayLike | None = None,
    nan_policy: CountingNanPolicy = "raise",
) -> fp.Contingency:
    """Count each combination of labels, as `fastprml.contingency` does.

    Each of ``labels`` is a dimension, and all have one shape.

    Examples
    --------
    >>> import dask.array as da
    >>> import fastprml.dask
    >>> n = da.arange(600, chunks=70)
    >>> fastprml.dask.contingency(n % 2, n < 100).counts
    array([[250,  50],
           [250,  50]])
    """

    def count(*chunks: Any) -> fp.Contingency:
        return fp.contingency(*chunks[:-1], sample_weight=chunks[-1], nan_policy=nan_policy)

    return reduce_chunks(count, _with_weights("labels", labels, sample_weight), "contingency")


def _with_weights(name: str, arrays: tuple[Any, ...], sample_weight: Any) -> list[Any]:
    if not arrays:
        raise TypeError(f"No {name} were given. Pass one array for each dimension.")
    named = dict(zip(argument_names(name, arrays), arrays, strict=True))
    return in_chunks(named | {"sample_weight": sample_weight})
