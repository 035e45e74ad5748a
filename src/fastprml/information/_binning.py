"""Choosing the edges of bins."""

import math

import numpy as np

from fastprml._arrays import FLOAT32, FLOAT64, Array
from fastprml._input.integers import rounded_down
from fastprml._input.numbers import as_numbers
from fastprml._input.refusal import describe
from fastprml._run.helpers import free_threads, map_blocks
from fastprml.information._bin_times import as_samples
from fastprml.information._kernels import COUNTING, QUANTILES, readable_type

_LONGEST_SORT, _SHARED_SORT = 2**24, 2**16
_LEAST_HEAP, _FENCE = 20, 2.0**-10  # samples of one value; a share of the way to the next value


def given_edges(value: object, name: str) -> Array:
    """The caller's edges, as a checked copy: float64, or times."""
    given = as_samples(value, name).as_array()
    given = as_numbers(given, name) if given.dtype.kind == "O" else given
    if given.ndim != 1 or len(given) < 2:
        raise ValueError(
            f"{name} has shape {given.shape}. Pass a whole number of bins, or two or more edges."
        )
    edges = given.copy() if given.dtype.kind in "Mm" else given.astype(FLOAT64)
    ascending = edges[1:] >= edges[:-1]
    if np.count_nonzero(ascending) < len(ascending):
        bad = 0 if np.isnan(edges[0]) else int(ascending.argmin()) + 1
        raise ValueError(f"{describe(name, given, bad)}. Pass edges that ascend.")
    if given.dtype.kind in "iu" and max(-edges[0], edges[-1]) >= 2**53:
        for i, (exact, rounded) in enumerate(zip(given.tolist(), edges.tolist(), strict=True)):
            if exact != rounded:
                raise ValueError(
                    f"{describe(name, given, i)}, which float64 cannot hold. "
                    "Subtract an offset from the samples and the edges."
                )
    return edges


def float_below(number: float) -> float:
    rounded = float(number)
    return math.nextafter(rounded, -math.inf) if rounded > number else rounded


def uniform_edges(low: float, high: float, bins: int, name: str) -> Array:
    """The edges that `np.linspace` gives, over a range that covers ``low`` and ``high``.

    A range of one value is widened by 0.5 each way, or by as much as its size demands.
    """
    constant = low == high
    start, stop = float_below(low), -float_below(-high) + 0.0
    if constant:
        largest = math.nextafter(math.inf, 0)
        margin = max(0.5, 4 * bins * math.ulp(start))
        start, stop = max(start - margin, -largest), min(stop + margin, largest)
    step = (stop - start) / bins
    if step == math.inf:
        return uniform_edges(start / 4, stop / 4, bins, name) * 4
    edges = COUNTING[FLOAT64].even_edges(start, step, stop, bins + 1)
    if step < 4 * bins * math.ulp(max(-start, stop)) and not (edges[1:] > edges[:-1]).all():
        raise ValueError(
            f"{name} runs from {low} to {high}, where floats are too far apart to make {bins} "
            "bins. Subtract an offset from the samples, or use fewer bins."
        )
    return edges


def sort_in_place(values: Array) -> None:
    """Sort along the last axis. Long rows go in pieces, for threads and for Ctrl-C to be heard."""
    if values.shape[-1] <= _SHARED_SORT or not values.size:
        values.sort()
        return
    pieces, wanted = list(values.reshape(-1, values.shape[-1])), free_threads()
    while len(pieces[-1]) > (_SHARED_SORT if len(pieces) < wanted else _LONGEST_SORT):
        for piece in pieces:
            piece.partition(len(piece) // 2)
        pieces = [half for piece in pieces for half in np.split(piece, [len(piece) // 2])]
    map_blocks(lambda i, _: pieces[i].sort(), len(pieces), 1)


def sort_samples(samples: Array, weights: Array | None) -> tuple[Array, Array | None]:
    """The samples in order along the last axis, and the mass before each and after the last."""
    dtype = readable_type(samples)
    if dtype.itemsize < 4:  # NumPy sorts wider types with vector instructions
        dtype = FLOAT32
    ordered = samples.astype(dtype, order="C")
    if weights is None:
        sort_in_place(ordered)
        return ordered, None
    mass_before = np.zeros((*samples.shape[:-1], len(weights) + 1))
    if len(weights):
        masses = weights.astype(FLOAT64, copy=False)
        if not 1e-100 < (largest := masses.max()) < 1e100:
            masses = np.ldexp(masses, -math.frexp(largest)[1])
        masses.take(ordered.argsort()).cumsum(-1, out=mass_before[..., 1:])
        sort_in_place(ordered)  # which is quicker than gathering by the order
    return ordered, mass_before


def before_nan(ordered: Array) -> Array:
    has_nan = len(ordered) and ordered[-1] != ordered[-1]
    return ordered[: ordered.searchsorted(ordered[-1])] if has_nan else ordered


def quantile_edges(
    samples: Array, weights: Array | None, bins: int, low: float, high: float, name: str
) -> Array:
    """The edges of at most ``bins`` bins of equal mass, for samples from ``low`` to ``high``."""
    return quantile_bins(samples, weights, bins, low, high, name)[0]


def quantile_bins(
    samples: Array,
    weights: Array | None,
    bins: int,
    low: float,
    high: float,
    name: str,
    fenced: bool = False,
) -> tuple[Array, Array]:
    """`quantile_edges`, and the number of samples in each bin.

    If ``fenced``, a bin that is a heap of one value ends close to it, so that it cannot move
    unnoticed. Two such bins have an empty one between them.
    """
    if samples.dtype.kind in "iu" and max(-low, high) < 2**31:  # which sort twice as fast
        samples = samples.astype(np.int32) if samples.itemsize == 8 else samples
    ordered, mass_before = sort_samples(samples, weights)
    if not len(ordered := before_nan(ordered)):
        return uniform_edges(low, high, 1, name), np.zeros(1, np.int64)
    starts = QUANTILES[FLOAT64].bin_starts(ordered, mass_before, bins)[1:]
    below, above = ordered[starts - 1].astype(FLOAT64), ordered[starts].astype(FLOAT64)
    if ordered.dtype.kind != "f" and max(-low, high) > 2**53:
        above = rounded_down(ordered[starts])
        if any(a <= b for a, b in zip(above.tolist(), ordered[starts - 1].tolist(), strict=True)):
            raise ValueError(
                f"{name} holds integers that float64 cannot tell apart. "
                "Subtract an offset from the samples."
            )
    # Halfway between two bins' samples, so that a new value joins the nearer bin.
    middle = below / 2 + above / 2
    bounds = np.concatenate([[0], starts, [len(ordered)]])
    if fenced:
        heaps = (ordered[bounds[:-1]] == ordered[bounds[1:] - 1]) & (np.diff(bounds) >= _LEAST_HEAP)
        margin = above * _FENCE - below * _FENCE
        which, kind = np.array([heaps[:-1], ~(heaps[:-1] | heaps[1:]), heaps[1:]]).T.nonzero()
        middle = np.array([below + margin, middle, above - margin])[kind, which]
        below, above = below[which], above[which]
        middle = np.maximum(middle, np.nextafter(below, above))
        bounds = np.concatenate([[0], starts[which], [len(ordered)]])
    edges = np.empty(len(middle) + 2)
    edges[1:-1] = np.where((below < middle) & (middle <= above), middle, above)
    edges[:: len(edges) - 1] = uniform_edges(low, high, 1, name)
    if edges[-1] == edges[-2]:
        edges[-1] = math.nextafter(edges[-1], math.inf)
    return edges, np.diff(bounds)
