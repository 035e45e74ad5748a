"""From the ``bins`` and ``range`` arguments of `histogram` to edges."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from fastprml._arrays import FLOAT64, Array, DType, spacing_of
from fastprml._input.containers import Column
from fastprml._input.options import CountingNanPolicy, check_cells, check_choice, whole_number
from fastprml._input.refusal import refuse
from fastprml._input.times import times_of
from fastprml._input.weights import check_weights
from fastprml.information._bin_times import as_ticks, tick_type
from fastprml.information._binning import float_below, given_edges, quantile_bins, uniform_edges
from fastprml.information._counting import extremes
from fastprml.information._kernels import readable

Outside = Literal["raise", "clip", "drop"]
Bins = int | str | Array  # a count, the name of one of NumPy's rules, or edges
FENCED = "fenced"  # the strategy of a drift reference: see `quantile_bins`
WAY_IN = 'Pass outside="clip" to count it in the end bin, or outside="drop".'

Range = tuple[float, float]
GivenRange = Range | Array | None  # an array holds two times


def _check_size(bins: Sequence[Bins]) -> None:
    sizes = [b if isinstance(b, int) else len(b) - 1 for b in bins if not isinstance(b, str)]
    check_cells(tuple(sizes), "The histogram", "Use fewer bins.")


def read_bins(bins: Any, dimensions: int) -> list[Bins]:
    """The ``bins`` argument as a count, a rule or edges for each dimension."""
    if dimensions > 1 and not isinstance(bins, (int, str)) and np.iterable(bins):
        entries = list(bins)
        if len(entries) != dimensions:
            raise ValueError(
                f"bins has {len(entries)} entries. Pass one number, or a number or edges for "
                f"each of the {dimensions} dimensions."
            )
        return [_one_bins(entry, f"bins[{i}]") for i, entry in enumerate(entries)]
    if isinstance(bins, (tuple, list)) and len(bins) == 1 and np.iterable(bins[0]):
        bins = bins[0]  # the edges of a one-dimensional Histogram
    return [_one_bins(bins, "bins")] * dimensions


def _one_bins(bins: Any, name: str) -> Bins:
    if isinstance(bins, str):
        return str(bins)
    if isinstance(bins, int) or not np.iterable(bins):
        return whole_number(bins, name, 1)
    return given_edges(bins, name)


def read_ranges(limits: Any, dimensions: int) -> list[GivenRange]:
    """The ``range`` argument as a pair or None for each dimension."""
    if limits is None:
        return [None] * dimensions
    try:
        pairs = [limits] if dimensions == 1 and len(limits) != 1 else limits
        ranges = [pair if pair is None else _one_range(*pair) for pair in pairs]
    except (TypeError, ValueError, LookupError, OverflowError):
        ranges = []
    if len(ranges) != dimensions:
        each = f" for each of the {dimensions} dimensions" if dimensions > 1 else ""
        raise ValueError(f"range is {limits!r}. Pass (low, high){each}.")
    for pair in ranges:
        if pair is not None and not (pair[0] <= pair[1] and math.inf not in _sizes(pair)):
            raise ValueError(f"range is {limits!r}. Pass finite numbers, the lower one first.")
    return ranges


def _sizes(pair: Range | Array) -> tuple[float, ...]:
    return tuple(map(abs, pair)) if isinstance(pair, tuple) else ()


def _one_range(low: Any, high: Any) -> Range | Array:
    if type(low) not in (int, float):
        times = times_of(Column(np.fromiter((low, high), object)), "range")
        if times is not None:
            return times
    return _bound(low), _bound(high)


def _bound(number: Any) -> float:
    rounded = float(number)
    return int(number) if isinstance(number, (int, np.integer)) else rounded


def on_one_scale(
    samples: Array, bins: Bins, limits: GivenRange
) -> tuple[Bins, Range | None, DType]:
    """The bins and range of one dimension as numbers, and the type of its edges."""
    given = [np.asarray(part) for part in (bins, limits) if type(part) in (np.ndarray, tuple)]
    if (first := [*given, samples][0]).dtype.kind not in "Mm":
        return bins, limits if isinstance(limits, tuple) else None, FLOAT64
    dtype = tick_type([part for part in (*given, samples) if part.dtype.kind == first.dtype.kind])
    if isinstance(bins, np.ndarray):
        return given_edges(as_ticks(bins, dtype, "bins"), "bins"), None, dtype
    return bins, None if limits is None else tuple(as_ticks(first, dtype, "range").tolist()), dtype


def default_outside(bins: Bins, limits: Range | None) -> Outside:
    """Edges that come from samples take in later ones; those that the caller set refuse them."""
    return "clip" if limits is None and not isinstance(bins, np.ndarray) else "raise"


class Chosen(NamedTuple):
    edges: Array
    seen: Range | None = None  # the range of the samples, if the edges came from those
    counts: Array | None = None  # of all the samples but NaN, if sorting them has shown that


def choose_edges(
    samples: list[Array],
    names: list[str],
    weights: Array | None,
    gaps: Array | None,
    bins: Sequence[Bins],
    ranges: Sequence[Range | None],
    strategy: str,
    outside: Outside | None,
    nan_policy: CountingNanPolicy,
) -> list[Chosen]:
    """For each dimension."""
    _check_size(bins)
    if nan_policy == "count" and len(bins) > 1:  # a gap in one dimension is nothing to the others
        each = [
            own
            for x, name, choice, limits in zip(samples, names, bins, ranges, strict=True)
            for own in choose_edges(
                [x], [name], weights, None, [choice], [limits], strategy, outside, "omit"
            )
        ]
        _check_size([np.append(edges, 0) for edges, *_ in each])
        return each
    omit = nan_policy == "omit"
    present = None
    if strategy != "uniform" or str in map(type, bins):
        present = _present(samples, weights, ranges if outside == "drop" else None)
    elif (weights is not None or (omit and len(bins) > 1)) and "clip" in map(
        default_outside, bins, ranges
    ):
        present = _present(samples, weights, None)
    if gaps is not None:
        present = ~gaps if present is None else present & ~gaps
    chosen = [
        _choose_edges(column, weights, present, choice, limits, strategy, outside, name)
        for column, choice, limits, name in zip(samples, bins, ranges, names, strict=True)
    ]
    if str in map(type, bins):
        _check_size([own.edges for own in chosen])
    return chosen


def _present(
    columns: list[Array], weights: Array | None, kept: Sequence[Range | None] | None
) -> Array | None:
    """Which rows have a say in the edges, or None for all: those that will be counted."""
    tests = []
    if weights is not None:
        lightest, heaviest = extremes(weights)
        if lightest < 0 or heaviest == math.inf:  # counting finds a NaN
            check_weights(weights)
        if lightest == 0:
            tests.append(weights != 0)
    if len(columns) > 1:
        tests += [column == column for column in columns if column.dtype.kind in "fV"]
        for column, limits in zip(columns, kept or (), strict=False):
            if limits:
                tests.append(within(column, *limits))
    if not tests:
        return None
    present: Array = np.logical_and.reduce(tests)
    return None if present.all() else present


def within(samples: Array, low: float, high: float) -> Array:
    """``low <= samples <= high``, with no rounding of either side."""
    samples = readable(samples)
    if samples.dtype.kind == "f":  # a Python float would be rounded to the samples' type
        return np.asarray((samples >= np.float64(low)) & (samples <= np.float64(high)))
    samples = samples.view(np.uint8) if samples.dtype.kind == "b" else samples
    low, high = max(low, -(2.0**65)), min(high, 2.0**65)
    return np.asarray((samples >= math.ceil(low)) & (samples <= math.floor(high)))


def _choose_edges(
    samples: Array,
    weights: Array | None,
    present: Array | None,
    bins: Bins,
    limits: Range | None,
    strategy: str,
    outside: Outside | None,
    name: str,
) -> Chosen:
    if isinstance(bins, np.ndarray):
        return Chosen(bins)
    if limits and strategy == "uniform" and not isinstance(bins, str):
        return Chosen(uniform_edges(*limits, bins, "range"))
    kept = present
    low, high = limits or extremes(samples, kept)
    if limits or math.inf in (-low, high):
        inside = within(samples, low, high) if limits else np.isfinite(samples)
        kept = inside if present is None else inside & present
    if not limits and math.inf in (-low, high):
        if outside in (None, "raise"):
            refuse(samples, name, np.isinf, f", so the samples give no range. {WAY_IN}", present)
        low, high = extremes(samples, kept)
    if low > high:  # there are no samples
        low, high = 0, 1
    if isinstance(bins, str):
        bins = _bins_by_rule(bins, _chosen(samples, kept), weights, low, high, name)
    if strategy == "uniform":
        edges = uniform_edges(low, high, bins, name)
        return Chosen(edges, None if limits else _seen(low, high, samples))
    lowest, highest = extremes(samples, kept) if limits else (low, high)
    seen = _seen(lowest, highest, samples) if lowest <= highest else None
    are_all = kept is None and weights is None
    if outside == "clip" and kept is not present and seen:
        # Clipped samples add to the mass of the end bins, as the outermost others do.
        samples = readable(samples)
        samples, kept = samples.clip(*np.array([lowest, highest], samples.dtype)), present
    if weights is not None:
        check_weights(weights)
        weights = _chosen(weights, kept)
    fenced = strategy == FENCED
    edges, counts = quantile_bins(_chosen(samples, kept), weights, bins, low, high, name, fenced)
    return Chosen(edges, seen, counts if are_all else None)


def _seen(low: float, high: float, samples: Array) -> Range:
    """Floats that cover the extremes, which may be integers that float64 lacks."""
    start, stop = float_below(low), -float_below(-high)
    return widened((start, stop), samples)


def widened(limits: Range, samples: Array) -> Range:
    """``limits`` with room for rounding, so that a value in another float type is no stray."""
    if not (spacing := spacing_of(samples)):
        return limits
    return limits[0] - spacing * abs(limits[0]), limits[1] + spacing * abs(limits[1])


def _chosen(array: Array, kept: Array | None) -> Array:
    return array.reshape(-1) if kept is None else array[kept]


def _bins_by_rule(
    rule: str, samples: Array, weights: Array | None, low: float, high: float, name: str
) -> int:
    check_choice(rule, "bins", ("auto", "fd", "doane", "scott", "stone", "rice", "sturges", "sqrt"))
    if weights is not None:
        raise ValueError(f"bins is {rule!r}, a rule that takes no weights. Pass a number of bins.")
    if low == high:
        return 1
    samples = readable(samples)
    samples = samples.astype(FLOAT64) if samples.dtype.char in "?e" else samples
    # The rules square and cube the samples, and a power of two changes none of their answers.
    if samples.dtype.kind == "f" and not 2.0**-20 < (largest := max(-low, high)) < 2.0**20:
        shift = -math.frexp(largest)[1]
        with np.errstate(under="ignore"):
            samples = np.ldexp(samples, shift, dtype=FLOAT64)
        low, high = math.ldexp(low, shift), math.ldexp(high, shift)

    def count(start: float, stop: float) -> int:
        try:
            return len(np.histogram_bin_edges(samples, rule, (start, stop))) - 1
        except ValueError:
            raise ValueError(
                f"bins is {rule!r}, which makes more bins than there are floats in the range of "
                f"{name}. Subtract an offset from the samples, or pass a number of bins."
            ) from None

    # A rule gives a width, so a far outlier or a wide range can make billions of bins.
    first, last = extremes(samples)
    if rule == "fd" and first < last:
        known = samples[samples == samples]
        if spread := float(np.subtract(*np.percentile(known, [75, 25]))):
            _check_size([int(min((high - low) * len(known) ** (1 / 3) / (2 * spread), 1e30))])
    elif first < last and high - low > 16 * (last - first):
        _check_size([int(min(count(first, last) * (high - low) / (last - first), 1e30))])
    return count(low, high)
