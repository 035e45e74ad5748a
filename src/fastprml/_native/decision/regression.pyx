"""Sums of powers of errors, in float64 whatever they read."""

from fastprml._native.run.pool cimport Block, add_up
from fastprml._native.simd.exponential cimport full_exp
from fastprml._native.simd.logarithm cimport logarithm
from fastprml._native.simd.sums cimport RUN, first_lanes
from fastprml._native.simd.vector cimport (
    LANES, absolute, fma, lane_sum, only, select, splat, square_root, vec,
)

cdef enum:
    WIDENS = 1

include "../tiles/engine.pxi"


cdef struct Power:
    Rows* predictions
    Rows* targets
    Rows* weights  # of each row, or NULL
    Rows* own_weights  # of each element of the only row, or NULL
    double exponent, scale
    bint signed_terms


cdef inline vec power(vec size, double exponent, int halves) noexcept nogil:
    # size^exponent with 0^0 = 0, within 4e-16 (10 + |exponent log size|) relative. NaN stays NaN.
    cdef vec result
    cdef int left = halves - 2 + (halves & 1)
    if halves == 4:
        return size * size
    if halves == 0:
        return select(size > 0.0, splat(1), size)
    if halves > 0:
        result = square_root(size) if halves & 1 else size
        while left:
            result = result * size
            left -= 2
        return result
    return full_exp(logarithm(size) * exponent)


cdef inline double add_powers(Power job, int halves, bint across) noexcept nogil:
    cdef Rows* rows = job.targets
    cdef Py_ssize_t k, first = 0
    cdef Tile targets, predictions = fetch(job.predictions, 0, across)
    cdef bint one_by_one = not across and job.own_weights != NULL
    cdef Tile own = fetch(job.own_weights, 0, False) if one_by_one else predictions
    cdef vec error, term, row, run, weight, total = splat(0)
    cdef vec constant = splat(read_one(job.predictions.data, job.predictions.single))
    cdef bint is_constant = job.predictions.width < rows.width
    while first < rows.count:
        targets = fetch(rows, first, across)
        predictions = refetch(job.predictions, first, predictions, across)
        predictions.whole = own.whole = targets.whole
        row = run = splat(0)
        for k in range(rows.vectors):
            error = constant if is_constant else entry(predictions, k, across)
            error = (error - entry(targets, k, across)) * job.scale
            term = power(absolute(error), job.exponent, halves)
            if job.signed_terms:
                term = select(error < 0.0, -term, term)
            if one_by_one:
                weight = entry(own, k, False)
                term = only(weight > 0.0, term * weight)
            if not across and k == targets.whole:
                term = select(first_lanes(rows.width - k * LANES), term, splat(0))
            run = run + term
            if k % RUN == RUN - 1:
                row, run = row + run, splat(0)
        weight = fetch_scalars(job.weights, first, across) if job.weights else splat(1)
        if across:
            weight = select(first_lanes(rows.count - first), weight, splat(0))
        total = select(weight > 0.0, fma(weight, row + run, total), total)
        first += rows.batch
    return lane_sum(total)


cdef inline double add_any_powers(Power job, bint across) noexcept nogil:
    # A small multiple of 1/2 needs no logarithm, and the two usual ones get loops of their own.
    cdef int halves = <int> min(2 * job.exponent, 32.0)
    if job.exponent == 1:
        return add_powers(job, 2, across)
    if job.exponent == 2:
        return add_powers(job, 4, across)
    return add_powers(job, halves if halves == 2 * job.exponent else -1, across)


cdef struct PowerJob:
    Power start  # of each block
    Table predictions, targets, weights
    bint scalar  # whether a sample is one number


cdef bint powers_block(const void* address, Block* block) noexcept nogil:
    cdef const PowerJob* whole = <const PowerJob*> address
    cdef Power job = whole.start
    cdef Rows* rows = own_rows(block, &whole.targets)
    job.targets, job.predictions = rows, own_rows(block, &whole.predictions)
    cdef bint across = not whole.scalar and goes_across(rows)
    if whole.scalar:
        job.targets, job.predictions = turned(rows), turned(job.predictions)
        job.own_weights = elements(block, &whole.weights)
    elif whole.weights.rows.data:
        job.weights = follow(block, &whole.weights, True)
    elif rows.count == job.predictions.count and is_packed(rows) and is_packed(job.predictions):
        rows.width *= rows.count
        job.predictions.width *= rows.count
        rows.count, job.predictions.count, across = 1, 1, False
    arrange(block, rows, across, 0)
    arrange(block, job.predictions, across, 0)
    block.part[0] = add_any_powers(job, True) if across else add_any_powers(job, False)
    return True


def power_sum(
    cnp.ndarray predictions, cnp.ndarray targets, cnp.ndarray weights, double exponent,
    double scale, bint signed_terms,
):
    """The sum of `weight |scale (prediction - target)|^exponent`, with or without the signs.

    Samples run along the first axis of `targets`, which is not empty. `predictions` has its shape,
    or that of one sample, or is 0-d.
    """
    cdef PowerJob job
    cdef double total
    job.start = Power(NULL, NULL, NULL, NULL, exponent, scale, signed_terms)
    job.scalar = cnp.PyArray_NDIM(targets) == 1
    describe_rows(&job.predictions, predictions, job.scalar)
    describe_rows(&job.targets, targets, job.scalar)
    describe_rows(&job.weights, weights, True)
    add_up(
        powers_block, &job, plan_rows(&job.targets, 2 if exponent in (1, 2) else 4, 1), &total, 1
    )
    return total
