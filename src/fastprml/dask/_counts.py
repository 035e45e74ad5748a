"""Histograms and contingency tables, whose partial results are exact counts."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import fastprml as fp
from fastprml._arrays import Array, as_numbers
from fastprml._checks import CountingNanPolicy
from fastprml.dask._tree import aligned, reduce_chunks
from fastprml.information._bin_options import Outside, read_bins, read_ranges
from fastprml.information._counting import argument_names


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
                find, arrays, "histogram-range", lambda a, b: find(*map(np.append, a, b), None)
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
    columns = [as_numbers(chunk, "samples").ravel() for chunk in chunks[:-1]]
    tests = [(column == column) | (not complete) for column in columns]
    if chunks[-1] is not None:
        tests.append(as_numbers(chunks[-1], "sample_weight").ravel() != 0)
    if not (present := np.logical_and.reduce(tests)).all():
        columns = [column[present] for column in columns]
    rows: list[Any] = []
    for column in columns:
        if not (column == column).any():
            continue
        rows += [np.nanargmin(column), np.nanargmax(column)]
        if np.isinf(column[rows[-2:]]).any() and len(finite := np.flatnonzero(np.isfinite(column))):
            rows += [finite[column[finite].argmin()], finite[column[finite].argmax()]]
    return [column[rows] for column in columns]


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
    return aligned(named | {"sample_weight": sample_weight})
