"""Counting numbers in bins."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._input.containers import Column
from fastprml._input.integers import are_wide, rounded_down
from fastprml._input.labels import refuse_gaps
from fastprml._input.options import CountingNanPolicy, check_choice, check_counting_policy
from fastprml._input.refusal import refuse
from fastprml._input.tables import as_index, name_of
from fastprml._input.times import check_clock, clock_of, public_times
from fastprml._input.weights import as_weights
from fastprml.information._bin_options import (
    WAY_IN,
    Outside,
    Range,
    choose_edges,
    default_outside,
    on_one_scale,
    read_bins,
    read_ranges,
    within,
)
from fastprml.information._bin_times import as_edges, as_grid, as_samples, in_days, on_ticks
from fastprml.information._counting import (
    CLIPPED,
    DROPPED,
    MISSING,
    REFUSED,
    Dimension,
    argument_names,
    check_sums,
    common_shape,
    in_one_order,
)
from fastprml.information._display import CountTable
from fastprml.information._drift import Strays, count_with_strays, differ, with_own_cells

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_FATES = {"raise": REFUSED, "drop": DROPPED, "clip": CLIPPED}


@dataclass(frozen=True, eq=False, repr=False)
class Histogram(CountTable):
    """Counts of samples in bins, made by `histogram`. Those with the same edges add up.

    Attributes
    ----------
    counts : ndarray
        One axis per dimension. int64, or float64 with weights. With ``nan_policy="count"``, each
        axis ends with one more bin, for missing values.
    edges : tuple of ndarray
        For each dimension, one more edge than it has bins: float64, or times.
    outside : tuple of str
        For each dimension, what happens to a sample beyond the edges when the bins are reused.

    Examples
    --------
    >>> monday = fp.histogram([0.1, 0.4, 0.9], bins=2, range=(0, 1))
    >>> both = monday + fp.histogram([0.7], bins=monday)
    >>> both.counts, both.density
    (array([2, 2]), array([1., 1.]))
    """

    counts: Array
    edges: tuple[Array, ...]
    outside: tuple[Outside, ...]
    # For each dimension whose edges came from samples, the range of those.
    _ranges: tuple[Range | None, ...] = ()
    _names: tuple[Hashable, ...] = ()
    _strays: Strays | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the counts."""
        return self.counts.shape

    @property
    def _bins(self) -> tuple[slice, ...]:
        """The part of the counts that is not for missing values."""
        return tuple(slice(len(edges) - 1) for edges in self.edges)

    @property
    def _known(self) -> Array:
        return self.counts[self._bins]

    @property
    def density(self) -> Array:
        """``counts / (total * bin volume)``, without the gaps; times count in days."""
        if not self._known.any():
            raise ValueError("The histogram is empty, so it has no density. Add samples to it.")
        with np.errstate(all="ignore"):
            density: Array = self._known / self._known.max()
            density /= density.sum()
            for widths in np.ix_(*(np.diff(in_days(edges)) for edges in self.edges)):
                np.divide(density, widths, out=density, where=density > 0)
        return density

    def __add__(self, other: Histogram) -> Histogram:
        if not isinstance(other, Histogram):
            return NotImplemented
        first, second = with_same_bins(self, other)
        with np.errstate(over="ignore"):
            counts = first.counts + second.counts
            strays = first._strays and second._strays and first._strays.plus(second._strays)
        check_sums(counts)
        return replace(self, counts=counts, _strays=strays)

    def _axis_labels(self) -> list[Array | None]:
        return [None] * len(self.edges)

    def _heading(self) -> str:
        ends = [(len(edges) - 1, *_as_text(edges[[0, -1]])) for edges in self.edges]
        axes = " x ".join(f"{bins} bins on [{low}, {high}]" for bins, low, high in ends)
        return f"Histogram({axes}, total={self.counts.sum():.15g})"

    def _captions(self) -> list[list[str]]:
        captions = []
        for (*edges, last), size in zip(map(_as_text, self.edges), self.shape, strict=True):
            bins = [f"[{low}, {high})" for low, high in itertools.pairwise(edges)]
            captions.append([*bins, f"[{edges[-1]}, {last}]", "missing"][:size])
        return captions

    def _indexes(self) -> list[Any]:
        import pandas

        indexes = [pandas.IntervalIndex.from_breaks(as_index(e), "left") for e in self.edges]
        pairs = zip(indexes, self.shape, strict=True)
        return [own if len(own) == size else own.insert(len(own), np.nan) for own, size in pairs]


def _as_text(edges: Array) -> list[str]:
    """With as few digits as tell them apart."""
    if edges.dtype.kind == "m":
        return [f"{days:g} days" for days in edges / np.timedelta64(1, "D")]
    if (edges := public_times(edges)).dtype.kind == "O":
        return list(map(str, edges))
    if edges.dtype.kind == "M":
        return list(np.datetime_as_string(edges, "auto"))
    texts = ([f"{edge:.{digits}g}" for edge in edges] for digits in range(6, 18))
    return next(text for text in texts if len(set(text)) == len(set(edges)))


def with_same_bins(first: Histogram, second: Histogram) -> tuple[Histogram, Histogram]:
    """Both, with bins for missing values if either has them."""
    _check_same_edges(first, second)
    if first.counts.shape == second.counts.shape:
        return first, second
    if first.counts.size > second.counts.size:
        return with_same_bins(second, first)[::-1]
    strays = first._strays and first._strays._replace(inside=np.pad(first._strays.inside, (0, 1)))
    return replace(first, counts=np.pad(first.counts, (0, 1)), _strays=strays), second


def compared_counts(first: Histogram, second: Histogram) -> list[Array]:
    """The flat counts whose divergence is that of two histograms."""
    first, second = with_same_bins(first, second)
    if first._strays and second._strays and differ(first._strays, second._strays, first._bins):
        return with_own_cells(first._strays, second._strays)
    return [first.counts.reshape(-1), second.counts.reshape(-1)]


def _check_same_edges(first: Histogram, second: Histogram) -> None:
    if first.edges is second.edges:
        return
    if first._known.shape != second._known.shape:
        difference = f"their shapes are {first._known.shape} and {second._known.shape}"
    else:
        for axis, (a, b) in enumerate(zip(first.edges, second.edges, strict=True)):
            check_clock("The second histogram", clock_of(b.dtype), "the first", clock_of(a.dtype))
            if a is not b and (unequal := a != b).any():
                i = unequal.argmax()
                difference = f"edges[{axis}][{i}] is {a[i]} in one and {b[i]} in the other"
                break
        else:
            return
    raise ValueError(
        f"The histograms have different edges: {difference}. "
        "Make the second with histogram(samples, bins=first)."
    )


def histogram(
    *samples: ArrayLike,
    bins: ArrayLike | Histogram | list[Any] | tuple[Any, ...] = 10,
    range: ArrayLike | list[Any] | tuple[Any, ...] | None = None,
    strategy: Literal["uniform", "quantile"] = "uniform",
    outside: Outside | None = None,
    sample_weight: ArrayLike | None = None,
    nan_policy: CountingNanPolicy = "raise",
) -> Histogram:
    """Count samples in bins: bin ``i`` holds ``edges[i] <= x < edges[i + 1]``.

    The last bin also holds its right edge.

    Parameters
    ----------
    *samples : array_like, shape (n,)
        One array of numbers or times for each dimension. Arrays with more axes are flattened.
    bins : int, array_like, str or Histogram
        A number of bins, their edges, or the name of a rule of `numpy.histogram_bin_edges`. For
        several dimensions, one number or a sequence with an entry for each. A `Histogram` lends
        its edges and its ``outside``.
    range : (low, high), optional
        The outer edges, where ``bins`` does not give them; for several dimensions, a pair or
        None for each. By default, the extremes of the samples.
    strategy : {"uniform", "quantile"}
        Bins of equal width, or of equal mass. A heavily repeated value gets a quantile bin of its
        own, and there are fewer than ``bins`` if ties leave no way to fill them all.
    outside : {"raise", "clip", "drop"}, optional
        What to do with a sample beyond the edges. By default it is an error where the caller set
        them, and goes to the end bin where they came from samples.
    sample_weight : array_like, shape (n,), optional
        What each sample adds in place of 1. A sample of weight 0 is absent.
    nan_policy : {"raise", "count", "omit"}
        What to do with a missing value: "count" gives each dimension a last bin for it, and "omit"
        leaves out a sample that is missing in any dimension.

    Returns
    -------
    Histogram

    Examples
    --------
    >>> fp.histogram([0, 1, 2, 2], bins=2).counts
    array([1, 3])
    >>> reference = fp.histogram([0, 0, 0, 0, 1, 2, 3, 4], bins=3, strategy="quantile")
    >>> reference.edges
    (array([0. , 0.5, 2.5, 4. ]),)
    >>> fp.histogram([0, 2, 99], bins=reference).counts
    array([1, 1, 1])
    """
    check_counting_policy(nan_policy)
    check_choice(strategy, "strategy", ("uniform", "quantile"))
    check_choice(outside, "outside", (None, "raise", "clip", "drop"))
    names = argument_names("samples", samples)
    *given, sample_weight = in_one_order(samples, names, sample_weight)
    held = list(map(as_samples, given, names))
    weights = as_weights(sample_weight, common_shape([column.values for column in held], "samples"))
    titles = tuple(map(name_of, samples))
    return count_samples(held, names, bins, range, strategy, outside, weights, nan_policy, titles)


def count_samples(
    held: list[Column],
    names: list[str],
    bins: Any,
    range: Any,
    strategy: str,
    outside: Outside | None,
    weights: Array | None,
    nan_policy: CountingNanPolicy,
    titles: tuple[Hashable, ...],
) -> Histogram:
    """`histogram`, of what `as_samples` gave. Errors use the ``names``; it keeps the ``titles``."""
    if not isinstance(bins, Histogram):
        options = (
            [column.values for column in held],
            read_bins(bins, len(held)),
            read_ranges(range, len(held)),
        )
        wanted, ranges, types = zip(*map(on_one_scale, *options), strict=True)
    elif len(bins.edges) == len(held) and range is None:
        types = tuple(edges.dtype for edges in bins.edges)
    else:
        raise ValueError(
            f"bins is {bins._heading()}. Pass {len(bins.edges)} array(s) of samples, and no range."
        )
    columns = list(map(on_ticks, held, names, types))
    if counts_gaps := nan_policy == "count":
        columns = list(map(_with_nan, columns))
    arrays = [column.values for column in columns]
    masks = [column.gaps for column in columns if column.gaps is not None]
    gaps = reduce(np.logical_or, masks) if masks else None

    known: Array | None = None
    if isinstance(bins, Histogram):
        edges, defaults, seen = bins.edges, bins.outside, bins._ranges or (None,) * len(arrays)
    else:
        chosen = choose_edges(
            arrays, names, weights, gaps, wanted, ranges, strategy, outside, nan_policy
        )
        grids, seen, (known, *_) = zip(*chosen, strict=True)
        edges = tuple(map(as_edges, grids, types))
        defaults = tuple(map(default_outside, wanted, ranges))
    policies = defaults if outside is None else (outside,) * len(arrays)
    if known is not None and len(arrays) == 1:
        missing = arrays[0].size - known.sum()
        if not (missing and nan_policy == "raise"):
            counts = np.append(known, missing) if counts_gaps else known
            inside = Strays(counts, np.zeros(2, np.int64), np.array([0, 0, counts.sum()]))
            return Histogram(counts, edges, policies, seen, titles, inside)
    axes = [
        Dimension(x, as_grid(own), _FATES[policy], None, counts_gaps)
        for x, own, policy in zip(arrays, edges, policies, strict=True)
    ]
    if gaps is not None:  # one more axis, whose only level is False
        axes.append(Dimension(gaps, (0, 1), MISSING))
    shape = tuple(len(own) - 1 + counts_gaps for own in edges)
    counts, aside, strays = count_with_strays(axes, seen, shape, weights)
    if aside[MISSING] and nan_policy == "raise":
        for column, name in zip(held, names, strict=True):
            values = column.values
            refuse_gaps(
                column,
                name,
                (values != values) | (column.gaps is not None and column.gaps),
                weights,
            )
    if aside[REFUSED]:
        _refuse_outside(axes, held, names, edges, weights, gaps)
    check_sums(counts)
    return Histogram(counts, edges, policies, seen, titles, strays)


def _with_nan(column: Column) -> Column:
    values, gaps, _ = column
    if gaps is None:
        return column
    return Column(np.where(gaps, np.nan, rounded_down(values) if are_wide(values) else values))


def _refuse_outside(
    axes: list[Dimension],
    held: list[Column],
    names: list[str],
    edges: tuple[Array, ...],
    weights: Array | None,
    gaps: Array | None,
) -> None:
    complete = np.logical_and.reduce([a.samples == a.samples for a in axes]) | axes[0].counts_gaps
    if gaps is not None:
        complete &= ~gaps
    for (samples, grid, fate, *_), (shown, *_), name, own in zip(
        axes, held, names, edges, strict=False
    ):
        if fate == REFUSED:
            strays = complete & (samples == samples) & ~within(samples, grid[0], grid[-1])
            # A float32 prints as its shortest decimal, which may seem to be inside.
            shown = shown.astype(FLOAT64) if shown.dtype.kind in "fV" else shown
            advice = f", outside the bins' range [{own[0]}, {own[-1]}]. {WAY_IN}"
            refuse(shown, name, strays, advice, weights)
