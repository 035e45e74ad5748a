"""Measures of one distribution, and of the difference between two."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from fastprml._arrays import FLOAT64, Array, float_type
from fastprml._input.axes import Axis, as_labelled, check_axis, is_plain
from fastprml._input.numbers import as_numbers
from fastprml._input.options import nats_per_unit, non_negative_number
from fastprml._input.refusal import is_not_probability, refuse
from fastprml._run.memory import empty
from fastprml.information._alignment import aligned_counts
from fastprml.information._bin_times import in_days
from fastprml.information._cells import stored_counts
from fastprml.information._contingencies import Contingency
from fastprml.information._display import CountTable
from fastprml.information._histograms import Histogram
from fastprml.information._kernels import MEASURES
from fastprml.information._rows import (
    CROSS_ENTROPY,
    ENTROPY,
    JS,
    KL,
    PSI,
    check_counts,
    measure_counts,
)

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    Counts: TypeAlias = ArrayLike | Histogram | Contingency

_SMALL_PSEUDOCOUNT = 1e-6  # up to here it only stands in for a proportion of 0
_MOST_PROPORTIONS = 1.1  # their total, once they are rounded for print


def surprisal(p: ArrayLike, *, base: float | None = None) -> float | Array:
    """The information ``-log(p)`` in an event of probability ``p``.

    Parameters
    ----------
    p : array_like
        Probabilities from 0 to 1, of any shape. Each stands alone, so they are not normalised.
        A `Histogram` or `Contingency` gives the share of each of its cells.
    base : float, optional
        Of the logarithm: 2 gives bits. The default gives nats.

    Returns
    -------
    float or ndarray
        The shape of ``p``, with ``inf`` where it is 0.

    Examples
    --------
    >>> fp.surprisal([1, 0.5, 0.125], base=2)
    array([0., 1., 3.])
    """
    if isinstance(p, CountTable):
        counts = p.counts
        check_counts(counts, "p", tuple(range(counts.ndim)))
        if counts.dtype.kind == "f":  # the total could overflow
            counts = np.ldexp(counts, -math.frexp(counts.max())[1])
        p = counts / counts.sum()
    probabilities, unit = as_numbers(p, "p"), nats_per_unit(base)
    dtype = float_type(probabilities)
    transposed = probabilities.ndim > 1 and probabilities.flags.fnc
    source = probabilities.T if transposed else probabilities
    results = empty(source.shape, dtype)
    if not MEASURES[dtype].surprisal(source, unit, results):
        advice = "Pass probabilities from 0 to 1."
        with np.errstate(invalid="ignore"):  # in their own type, which may be wider than float64
            refuse(probabilities, "p", is_not_probability(probabilities), advice)
    return (results.T if transposed else results) if results.ndim else float(results)


def entropy(counts: Counts, *, axis: Axis = -1, base: float | None = None) -> float | Array:
    """The entropy ``-sum(p * log(p))`` of ``p = counts / sum(counts)``.

    Parameters
    ----------
    counts : array_like, Histogram or Contingency
        Counts or probabilities. A `Histogram` or `Contingency` is one distribution over all its
        axes.
    axis : int or str
        The axis of an array along which the bins run. The others are a batch.
    base : float, optional
        Of the logarithm: 2 gives bits. The default gives nats.

    Returns
    -------
    float or ndarray
        One value for each distribution.

    Examples
    --------
    >>> fp.entropy([2, 1, 1, 0], base=2)
    1.5
    >>> fp.entropy([[0.5, 0.5], [1.0, 0.0]], base=2)
    array([1., 0.])
    """
    if isinstance(counts, Histogram):
        counts, axis = counts.counts.reshape(-1), -1
    elif isinstance(counts, Contingency):
        counts, axis = stored_counts(counts._table).reshape(-1), -1
    if is_plain(counts):
        array = as_numbers(counts, "counts")
    else:
        array = as_labelled(counts, "counts", tallies=True).values
        axis = check_axis(axis, array, "counts", counts)
    return measure_counts(ENTROPY, array, array, axis, 0.0, nats_per_unit(base), "counts")


def differential_entropy(histogram: Histogram, *, base: float | None = None) -> float:
    """The entropy ``-sum(p * log(p / volume))`` of the density that a histogram describes.

    It depends on the units of the samples, which for times are days, and can be negative.

    Parameters
    ----------
    histogram : Histogram
        In any number of dimensions, with bins of any widths.
    base : float, optional
        Of the logarithm: 2 gives bits. The default gives nats.

    Returns
    -------
    float

    Examples
    --------
    >>> fp.differential_entropy(fp.histogram([1, 3, 5, 7], bins=4, range=(0, 8)), base=2)
    3.0
    """
    if not isinstance(histogram, Histogram):
        raise TypeError(
            f"histogram is a {type(histogram).__name__}, which has no bin widths. "
            "Pass the result of histogram(samples)."
        )
    counts, unit = histogram._known, nats_per_unit(base)
    if counts.ndim == 1:
        return _spread(KL, counts, in_days(histogram.edges[0])) / unit
    flat = counts.reshape(-1)
    nats = float(measure_counts(ENTROPY, flat, flat, -1, 0.0, 1.0, "histogram.counts"))
    if counts.dtype.kind == "f":
        counts = counts / counts.max()
    for axis, edges in enumerate(histogram.edges):
        masses = counts.sum((*range(axis), *range(axis + 1, counts.ndim)))
        nats += _spread(CROSS_ENTROPY, masses, in_days(edges))
    return nats / unit


def _spread(measure: int, masses: Array, edges: Array) -> float:
    """The logarithm of the bins' total width, less a measure of the masses against their widths.

    With the cross-entropy, that is the mean logarithm of the width.
    """
    total = float(edges[-1]) - float(edges[0])
    if 0 < total < math.inf:
        widths = edges[1:] - edges[:-1]
        nats = measure_counts(measure, masses, widths, -1, 0.0, 1.0, "histogram.counts")
        return math.log(total) - float(nats)
    check_counts(masses, "histogram.counts", (0,))
    occupied = masses.nonzero()[0]
    first, stop = occupied[0], occupied[-1] + 1
    if edges[first] == edges[stop] or np.isinf(edges[[first, stop]]).any():
        return -math.inf if edges[first] == edges[stop] else math.inf
    return _spread(measure, masses[first:stop], edges[first : stop + 1] / 4) + math.log(4)


def _compare(
    measure: int, p: Counts, q: Counts, axis: Axis, base: float | None, pseudocount: float
) -> float | Array:
    unit = nats_per_unit(base)
    pseudocount = non_negative_number(pseudocount, "pseudocount")
    p, q, axis, empty = aligned_counts(p, q, axis)
    if pseudocount > _SMALL_PSEUDOCOUNT:
        _refuse_proportions(p, "p", axis, pseudocount)
        _refuse_proportions(q, "q", axis, pseudocount)
    if not (empty and pseudocount and p.any() and q.any()):
        return measure_counts(measure, p, q, axis, pseudocount, unit)
    # The bins that two sparse tables leave out are all alike, so one bin stands for them. Only
    # the cross-entropy sees the difference: the choice among them.
    p, q = (np.append(counts + pseudocount, empty * pseudocount) for counts in (p, q))
    choice = p[-1] / p.sum() * math.log(empty) if measure == CROSS_ENTROPY else 0
    return measure_counts(measure, p, q, -1, 0.0, unit) + float(choice) / unit


def _refuse_proportions(counts: Array, name: str, axis: Axis, pseudocount: float) -> None:
    """Raise if a row holds proportions, and the pseudocount would swamp them."""
    if counts.dtype.kind in "iub" or not counts.size:
        return
    rows = np.atleast_2d(
        counts.swapaxes(0 if counts.ndim == 1 else check_axis(axis, counts, name), -1)
    )
    bins = rows.shape[-1]
    if pseudocount * bins <= 0.1 or not (suspects := rows[..., 0] < 1).any():
        return
    suspects &= (rows[..., bins // 2] < 1) & (rows[..., -1] < 1)
    if bins > 4096:
        suspects &= rows[..., :4096].sum(axis=-1, dtype=FLOAT64) <= _MOST_PROPORTIONS
    rows = rows[suspects]
    totals = rows.sum(axis=1, dtype=FLOAT64)
    if len(totals := totals[(totals <= _MOST_PROPORTIONS) & ((rows > 0) & (rows < 1)).any(axis=1)]):
        raise ValueError(
            f"pseudocount is {pseudocount}, but {name} holds proportions that add up to "
            f"{totals[0]:.3g}, which it would swamp. Pass counts, or a pseudocount such as 1e-6."
        )


def cross_entropy(
    p: Counts, q: Counts, *, axis: Axis = -1, base: float | None = None, pseudocount: float = 0.0
) -> float | Array:
    """The cross-entropy ``-sum(p * log(q))``, after normalising both.

    It is the mean length of a code made for ``q`` when the truth is ``p``. The arguments and the
    shape of the result are those of `kl_divergence`.

    Examples
    --------
    >>> fp.cross_entropy([1, 1, 0], [2, 1, 1], base=2)
    1.5
    """
    return _compare(CROSS_ENTROPY, p, q, axis, base, pseudocount)


def kl_divergence(
    p: Counts, q: Counts, *, axis: Axis = -1, base: float | None = None, pseudocount: float = 0.0
) -> float | Array:
    """The relative entropy ``sum(p * log(p / q))``, after normalising both.

    It is never negative, and is ``inf`` if ``q`` is 0 where ``p`` is not.

    Parameters
    ----------
    p, q : array_like, Histogram or Contingency
        Counts or probabilities: the true distribution, then the model. Where both have labels
        they are aligned by them. Histograms must have the same edges.
    axis : int or str
        The axis of an array along which the bins run. The others are a batch, and broadcast.
    base : float, optional
        Of the logarithm: 2 gives bits. The default gives nats.
    pseudocount : float
        Added to every bin of both before they are normalised. One that would swamp proportions
        is an error.

    Returns
    -------
    float or ndarray
        One value for each pair of distributions.

    Examples
    --------
    >>> round(fp.kl_divergence([1, 1, 0], [1, 1, 2], base=2), 12)
    1.0
    >>> fp.kl_divergence([1, 1], [1, 0])
    inf
    >>> round(fp.kl_divergence([1, 1], [1, 0], pseudocount=0.5), 4)
    0.1438
    """
    return _compare(KL, p, q, axis, base, pseudocount)


def js_divergence(
    p: Counts, q: Counts, *, axis: Axis = -1, base: float | None = None, pseudocount: float = 0.0
) -> float | Array:
    """The Jensen–Shannon divergence ``(KL(p, m) + KL(q, m)) / 2``, with ``m = (p + q) / 2``.

    It is symmetric and at most 1 bit. SciPy's ``jensenshannon`` is its square root. The
    arguments and the shape of the result are those of `kl_divergence`.

    Examples
    --------
    >>> fp.js_divergence([1, 0], [0, 1], base=2)
    1.0
    """
    return _compare(JS, p, q, axis, base, pseudocount)


def population_stability_index(
    p: Counts, q: Counts, *, axis: Axis = -1, base: float | None = None, pseudocount: float = 0.0
) -> float | Array:
    """The population stability index ``sum((p - q) * log(p / q))``, after normalising both.

    It is ``KL(p, q) + KL(q, p)``, and so ``inf`` if a bin is empty in only one of them. The
    arguments and the shape of the result are those of `kl_divergence`.

    Examples
    --------
    >>> round(fp.population_stability_index([50, 30, 20], [40, 30, 30]), 4)
    0.0629
    """
    return _compare(PSI, p, q, axis, base, pseudocount)
