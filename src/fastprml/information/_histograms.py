"""Counting numbers in bins."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fastprml._arrays import FLOAT64, Array, describe
from fastprml._checks import (
    CountingNanPolicy,
    check_choice,
    check_counting_policy,
)
from fastprml.information._bin_options import (
    Outside,
    Range,
    choose_edges,
    default_outside,
    read_bins,
    read_ranges,
    within,
)
from fastprml.information._counting import (
    BELOW,
    CLIPPED,
    DROPPED,
    MISSING,
    REFUSED,
    Axis,
    argument_names,
    as_weights,
    check_sums,
    common_shape,
    count_cells,
    first_present,
)
from fastprml.information._drift import Strays, differ, with_own_cells
from fastprml.information._labels import Column, as_samples, missing_label

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_FATES = {"raise": REFUSED, "drop": DROPPED, "clip": CLIPPED}


@dataclass(frozen=True, eq=False, repr=False)
class Histogram:
    """Counts of samples in bins, made by `histogram`. Those with the same edges add up.

    Attributes
    ----------
    counts : ndarray
        One axis per dimension. int64, or float64 with weights. With ``nan_policy="count"``, each
        axis ends with one more bin, for missing values.
    edges : tuple of ndarray
        For each dimension, one more edge than it has bins.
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
    _strays: Strays | None = None

    @property
    def _known(self) -> Array:
        """The counts without the bins for missing values."""
        return self.counts[tuple(slice(len(edges) - 1) for edges in self.edges)]

    @property
    def density(self) -> Array:
        """``counts / (total * bin volume)``, which integrates to 1, without the gaps."""
        if not self._known.any():
            raise ValueError("The histogram is empty, so it has no density. Add samples to it.")
        with np.errstate(all="ignore"):
            density: Array = self._known / self._known.max()
            density /= density.sum()
            for widths in np.ix_(*map(np.diff, self.edges)):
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
        return Histogram(counts, self.edges, self.outside, self._ranges, strays)

    def __radd__(self, other: int) -> Histogram:
        """For `sum`, which starts from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __repr__(self) -> str:
        axes = " x ".join(f"{len(e) - 1} bins on [{e[0]:g}, {e[-1]:g}]" for e in self.edges)
        return f"Histogram({axes}, total={self.counts.sum():.15g})"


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
    if first._strays and second._strays and differ(first._strays, second._strays):
        return with_own_cells(first._strays, second._strays)
    return [first.counts.reshape(-1), second.counts.reshape(-1)]


def _check_same_edges(first: Histogram, second: Histogram) -> None:
    if first.edges is second.edges:
        return
    if first._known.shape != second._known.shape:
        difference = f"their shapes are {first._known.shape} and {second._known.shape}"
    else:
        for axis, (a, b) in enumerate(zip(first.edges, second.edges, strict=True)):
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
        One array for each dimension. Arrays with more axes are flattened.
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
    columns = list(map(as_samples, samples, names))
    if counts_gaps := nan_policy == "count":
        columns = [c if c.gaps is None else Column(np.where(c.gaps, np.nan, c[0])) for c in columns]
    arrays = [column.values for column in columns]
    weights = as_weights(sample_weight, common_shape(arrays, "samples"))
    masks = [column.gaps for column in columns if column.gaps is not None]
    gaps = reduce(np.logical_or, masks) if masks else None

    if isinstance(bins, Histogram):
        if len(bins.edges) != len(arrays) or range is not None:
            raise ValueError(
                f"bins is {bins!r}. Pass {len(bins.edges)} array(s) of samples, and no range."
            )
        edges, defaults, seen = bins.edges, bins.outside, bins._ranges or (None,) * len(arrays)
    else:
        wanted, ranges = read_bins(bins, len(arrays)), read_ranges(range, len(arrays))
        options = wanted, ranges, strategy, outside, nan_policy
        edges, seen = choose_edges(arrays, names, weights, gaps, *options)
        defaults = tuple(map(default_outside, wanted, ranges))
    policies = defaults if outside is None else (outside,) * len(arrays)
    axes = [
        Axis(x, grid, BELOW, limits, counts_gaps)
        if limits and policy == "clip"
        else Axis(x, grid, _FATES[policy], None, counts_gaps)
        for x, grid, policy, limits in zip(arrays, edges, policies, seen, strict=True)
    ]
    if gaps is not None:  # one more axis, whose only level is False
        axes.append(Axis(gaps, (0, 1), MISSING))
    shape = [len(grid) - 1 + counts_gaps for grid in edges]
    cells = math.prod(shape)
    table = count_cells(axes, cells, weights)
    if table[cells + MISSING] and nan_policy == "raise":
        _refuse_missing(columns, names, weights)
    if table[cells + REFUSED]:
        _refuse_outside(arrays, names, weights, gaps, edges, policies, counts_gaps)
    counts, strays = table[:cells].reshape(shape), None
    if any(axis.limits for axis in axes):
        counts, strays = _with_strays(counts, table[cells:], axes, weights)
    check_sums(counts)
    return Histogram(counts, edges, policies, seen, strays)


def _with_strays(
    inside: Array, aside: Array, axes: list[Axis], weights: Array | None
) -> tuple[Array, Strays]:
    """The counts with the strays in their bins, and what the histogram remembers of those."""
    masses, cells, size = aside[:REFUSED], inside.size, axes[0].samples.size
    below, above, _, *absent = aside.tolist()
    if weights is not None and (below or above or any(absent)):
        below, above, _, *absent = count_cells(axes, cells, weights != 0)[cells:].tolist()
    rows = (size if weights is None else np.count_nonzero(weights)) - sum(absent)
    strays = Strays(inside, masses, np.array([below, above, rows]))
    if not (below or above):
        return inside, strays
    first: Any = axes[0]
    if inside.ndim > 1 or first.limits[0] > first.grid[0]:  # else their bins are known
        axes = [a._replace(outside=CLIPPED, limits=None) if a.limits else a for a in axes]
        return count_cells(axes, cells, weights)[:cells].reshape(inside.shape), strays
    counts = inside.copy()
    counts[0] += masses[0]
    counts[len(first.grid) - 2] += masses[1]
    return counts, strays


def _refuse_missing(columns: list[Column], names: list[str], weights: Array | None) -> None:
    for column, name in zip(columns, names, strict=True):
        missing = column.values != column.values
        if column.gaps is not None:
            missing |= column.gaps
        if (first := first_present(missing, weights)) is not None:
            raise missing_label(name, column, first)


def _refuse_outside(
    arrays: list[Array],
    names: list[str],
    weights: Array | None,
    gaps: Array | None,
    edges: tuple[Array, ...],
    policies: tuple[Outside, ...],
    counts_gaps: bool,
) -> None:
    complete = np.logical_and.reduce([array == array for array in arrays]) | counts_gaps
    if gaps is not None:
        complete &= ~gaps
    for array, name, grid, policy in zip(arrays, names, edges, policies, strict=True):
        strays = complete & (array == array) & ~within(array, grid[0], grid[-1])
        if policy == "raise" and (first := first_present(strays, weights)) is not None:
            # A float32 prints as its shortest decimal, which may seem to be inside.
            shown = array.astype(FLOAT64) if array.dtype.kind in "fV" else array
            raise ValueError(
                f"{describe(name, shown, first)}, outside the bins' range [{grid[0]}, {grid[-1]}]. "
                'Pass outside="clip" to count it in the end bin, or outside="drop".'
            )
