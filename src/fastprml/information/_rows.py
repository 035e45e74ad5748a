"""Running the measure kernels along the last axis of arrays of counts."""

import math

import numpy as np

from fastprml._arrays import FLOAT32, FLOAT64, Array, DType, axis_last, float_type
from fastprml._input.axes import Axis, check_axis
from fastprml._input.refusal import refuse
from fastprml._run.memory import empty
from fastprml.information._kernels import MEASURES

# As in the kernels. An entropy passes its counts as both p and q.
ENTROPY, CROSS_ENTROPY, KL, JS, PSI = range(5)

_LONG_ROW = 2**17  # bins, from which one row is shared among threads
_FEW_BINS = 3  # with so few, some divergence in each tile is too small for float32
_SHORTEST_SINGLE = 1024  # below this, float32 arithmetic saves no time


def check_counts(counts: Array, name: str, axes: tuple[int, ...]) -> None:
    """Raise unless each distribution, which lies along ``axes``, is made of counts."""
    if not math.prod(counts.shape[axis] for axis in axes):
        raise ValueError(f"{name} is empty: its shape is {counts.shape}. Pass some counts.")
    with np.errstate(invalid="ignore"):
        valid = (counts >= 0) & (counts < np.inf)
    advice = "Pass counts or probabilities, which are finite and not negative."
    refuse(counts, name, ~valid, f"{advice} For samples, call histogram or contingency first.")
    filled = (counts != 0).any(axes, keepdims=True)
    if not filled.all():
        index = [str(i) for i in np.unravel_index(filled.argmin(), filled.shape)]
        for axis in axes:
            index[axis] = ":"
        where = f"[{', '.join(index)}]" if counts.ndim > len(axes) else ""
        raise ValueError(f"{name}{where} is all zero, so not a distribution. Pass some counts.")


def rescaled(counts: Array, axes: tuple[int, ...], pseudocount: float = 0) -> tuple[Array, Array]:
    """Float64 counts times a power of two that puts their total in the kernels' range.

    A count that underflows becomes the smallest float instead, and the second array has the
    logarithm of the factor by which it is then too large.
    """
    counts = counts.astype(np.longdouble if counts.itemsize > 8 else FLOAT64)
    largest = np.maximum(counts.max(axes, keepdims=True), pseudocount)
    shift = 150 - np.frexp(largest)[1]
    with np.errstate(all="ignore"):
        scaled = np.ldexp(counts, shift) + np.ldexp(pseudocount, shift)
        inexact = (scaled < 2.0**-1022) & ((counts > 0) | (pseudocount > 0))
        scaled[inexact] = 2.0**-1022
        logs = np.log(counts + pseudocount) + shift * math.log(2)
    return scaled.astype(FLOAT64), np.where(inexact, -1022 * math.log(2) - logs, 0)


def measure_counts(
    measure: int, p: Array, q: Array, axis: Axis, pseudocount: float, unit: float, name: str = "p"
) -> float | Array:
    """The measure of each distribution along ``axis``, divided by ``unit``. Checks the counts."""
    if p.ndim == 1 == q.ndim and 0 < len(p) == len(q) and axis in (-1, 0):
        nats = _row(measure, p, q, pseudocount)
        if nats == nats:
            return nats / unit
    if p.ndim != q.ndim and min(p.ndim, q.ndim) > 1:  # broadcasting matches axes from the end
        longer = (p, name) if p.ndim > q.ndim else (q, "q")
        axis = check_axis(axis, *longer) - longer[0].ndim
    # A single distribution is compared with each of a batch, whichever axis that uses.
    p_axis = 0 if p.ndim == 1 < q.ndim else check_axis(axis, p, name)
    q_axis = 0 if q.ndim == 1 < p.ndim else check_axis(axis, q, "q")
    p_rows, q_rows = axis_last(p, p_axis), axis_last(q, q_axis)
    if p_rows.shape != q_rows.shape:
        p_rows, q_rows = _broadcast(p_rows, q_rows, f"p has shape {p.shape} and q has {q.shape}")
    if not p_rows.shape[-1]:
        check_counts(p, name, (p_axis,))
    dtype = FLOAT32 if p_rows.ndim > 1 and _are_single(p, q) else FLOAT64
    results, failed = measure_rows(measure, p_rows, q_rows, pseudocount, unit, dtype)
    if failed:
        check_counts(p, name, (p_axis,))
        check_counts(q, "q", (q_axis,))
        extreme = np.isnan(results)
        results[extreme] = (
            _extreme_rows(measure, p_rows[extreme], q_rows[extreme], pseudocount) / unit
        )
    return np.ascontiguousarray(results) if results.ndim else float(results)


def _broadcast(p: Array, q: Array, shapes: str) -> tuple[Array, Array]:
    try:
        batch = np.broadcast_shapes(p.shape[:-1], q.shape[:-1])
    except ValueError:
        batch = None
    if batch is None or p.shape[-1] != q.shape[-1]:
        raise ValueError(f"{shapes}. Pass the same bins in both, and batches that broadcast.")
    shape = (*batch, p.shape[-1])
    return (
        p if p.shape == shape else np.broadcast_to(p, shape),
        q if q.shape == shape else np.broadcast_to(q, shape),
    )


def _extreme_rows(measure: int, p: Array, q: Array, pseudocount: float) -> Array:
    """The measure of rows whose totals are beyond the kernels' range."""
    (p, p_excess), (q, q_excess) = rescaled(p, (1,), pseudocount), rescaled(q, (1,), pseudocount)
    nats, _ = measure_rows(measure, p, q)
    if measure in (CROSS_ENTROPY, KL, PSI):
        nats += (p * q_excess).sum(1) / p.sum(1)
    if measure == PSI:
        nats += (q * p_excess).sum(1) / q.sum(1)
    return nats


def measure_rows(
    measure: int,
    p: Array,
    q: Array,
    pseudocount: float = 0,
    unit: float = 1,
    dtype: DType = FLOAT64,
    with_totals: bool = False,
) -> tuple[Array, bool]:
    """The measure along the last axis of arrays of one shape, and whether any result is NaN.

    NaN stands for a row that is not counts, or whose total is 0 or out of range. With totals, the
    results have one more axis in front: the measure, then the total of ``p``.
    """
    order = None
    if p.ndim > 2 and not (p.flags.c_contiguous and q.flags.c_contiguous and not with_totals):
        order = _batch_order(p)
        p, q = p.transpose(*order, -1), q.transpose(*order, -1)
    output = empty((2, *p.shape[:-1]) if with_totals else p.shape[:-1], dtype)
    results, totals = (output[0, ...], output[1, ...]) if with_totals else (output, None)
    failed = bool(output.size) and _fill(measure, p, q, pseudocount, unit, results, totals)
    if order:
        back = sorted(range(len(order)), key=order.__getitem__)
        output = output.transpose((0, *(axis + 1 for axis in back)) if with_totals else back)
    return output, failed


def _batch_order(counts: Array) -> list[int]:
    """The batch axes in memory order, except that the last, which fills the lanes, is not short."""
    order = sorted(range(counts.ndim - 1), key=lambda axis: -abs(counts.strides[axis]))
    if counts.shape[order[-1]] < 32:
        order.sort(key=counts.shape.__getitem__)
    return order


def _fill(
    measure: int,
    p: Array,
    q: Array,
    pseudocount: float,
    unit: float,
    results: Array,
    totals: Array | None,
) -> bool:
    bins, dtype = p.shape[-1], results.dtype
    side_by_side = p.ndim > 1 and p.shape[-2] >= 4 and abs(p.strides[-2]) < abs(p.strides[-1])
    if bins > _LONG_ROW * (64 if side_by_side else 2):
        for i, index in enumerate(np.ndindex(p.shape[:-1])):
            nats, total = _long_row(measure, p[index], q[index], pseudocount, dtype == FLOAT32)
            results.flat[i] = nats / unit
            if totals is not None:
                totals.flat[i] = total
        return bool(np.isnan(results).any())
    single = dtype == FLOAT32 and p.size >= _SHORTEST_SINGLE and (not side_by_side or bins <= 2**16)
    single &= bins > _FEW_BINS or measure < KL
    arguments = measure, p, q, pseudocount, unit, results.reshape(-1), totals
    if single and not MEASURES[FLOAT32].rows(*arguments, False):
        return False
    return MEASURES[FLOAT64].rows(*arguments, single)


def _row(measure: int, p: Array, q: Array, pseudocount: float) -> float:
    if len(p) > _LONG_ROW:
        return _long_row(measure, p, q, pseudocount, _are_single(p, q))[0]
    if len(p) >= _SHORTEST_SINGLE and _are_single(p, q):
        nats = MEASURES[FLOAT32].row(measure, p, q, pseudocount)
        if nats == nats:
            return nats
    return MEASURES[FLOAT64].row(measure, p, q, pseudocount)


def _are_single(p: Array, q: Array) -> bool:
    return float_type(p) is FLOAT32 is float_type(q)


def _long_row(
    measure: int, p: Array, q: Array, pseudocount: float, single: bool
) -> tuple[float, float]:
    """The measure and the total of p.

    The terms need the totals. To read the row only once, they are first computed with totals
    that are guessed from a sample, and then corrected if that loses no digits.
    """
    if pseudocount and not all(row[:64].any() or row.any() for row in (p, q)):
        return math.nan, 0
    step = len(p) >> 9 | 1
    sample = p[::step], q[::step]
    # Float32 is not worth trying where it already fails on the sample.
    single = single and not math.isnan(MEASURES[FLOAT32].row(measure, *sample, pseudocount))
    kernels = MEASURES[FLOAT32 if single else FLOAT64]
    lift, lowest, highest, trusted = kernels.limits()

    def sums(scales: tuple[float, float] | None, guessed: bool = False) -> tuple[float, ...]:
        return kernels.row_sums(measure, p, q, pseudocount, scales, guessed)

    def in_range(*totals: float) -> bool:
        return all(lowest <= total <= highest for total in totals)

    sample_p, sample_q, *_ = kernels.row_sums(measure, *sample, pseudocount, None, False)
    guess = sample_p * step, sample_q * step
    guessed = measure in (ENTROPY, CROSS_ENTROPY, KL) and in_range(*guess)
    total_p, total_q, value, _, _, unmatched = sums(guess if guessed else None, guessed)
    nats = math.nan
    if guessed and in_range(total_p, total_q) and not unmatched:
        shift = math.log(total_q / guess[1])
        if measure == KL:
            shift -= math.log(total_p / guess[0])
            nats = value / (lift * total_p * guess[1]) - (math.expm1(shift) - shift)
            fine = nats >= trusted and abs(shift) <= min(1, (3 if single else 30) * nats)
        else:
            nats = value / total_p + shift
            fine = nats > 0.5 * max(1, abs(shift))
        if fine and nats < math.inf:
            return nats, total_p
    if in_range(total_p, total_q):
        nats = kernels.join(measure, total_p, total_q, *sums((total_p, total_q))[2:])
    if single and math.isnan(nats):
        return _long_row(measure, p, q, pseudocount, False)
    return nats, total_p
