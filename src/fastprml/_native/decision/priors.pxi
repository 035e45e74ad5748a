# The likelihood of new priors, and its derivatives. For the float64 build.
#
# A row's shares are its posteriors under the new priors: each times its class's ratio, normalised.
#
# Needs: tiles/operands.pxi, tiles/blocks.pxi, tiles/rows.pxi, tiles/reductions.pxi,
#   tiles/validation.pxi, calibration.pxi

cimport numpy as cnp

from fastprml._native.run.pool cimport Block, Plan, add_up
from fastprml._native.simd.logarithm cimport log_normal
from fastprml._native.simd.sums cimport first_lanes
from fastprml._native.simd.vector cimport (
    LANES, all_lanes, fma, lane_max, lane_sum, load, load_first, mask, only, real, select, splat,
    vec,
)


cdef struct Shift:
    Table posteriors
    const double* weights  # or NULL
    const real* ratios  # as `direction`, filled up to whole vectors with 0
    const real* direction  # or NULL
    double tolerance


cdef inline vec by_class(const real* values, Py_ssize_t k, bint across) noexcept nogil:
    return splat(values[k]) if across else load(values + k * LANES)


cdef inline bint add_shares(
    const Shift* job, Rows* rows, const real* weights, vec* sums, bint directed, bint across
) noexcept nogil:
    cdef Py_ssize_t k, count, first = 0, vectors = rows.vectors
    cdef const real* ratios = job.ratios
    cdef const real* direction = job.direction
    cdef vec weight, total, along, term, inverse, logs = splat(0)
    cdef mask present
    cdef Tile tile
    while first < rows.count:
        tile, count = fetch(rows, first, across), rows_in_tile(rows, first)
        if across:
            weight = only(first_lanes(count), splat(1))
            if weights:
                weight = load_first(weights + first, count, splat(0))
        else:
            weight = splat(weights[first] if weights else 1)
        present = weight != 0.0
        if not directed and not all_lanes(
            validate_rows(tile, vectors, job.tolerance, across).valid | ~present
        ):
            return False
        total = along = splat(0)
        for k in range(vectors):
            term = entry(tile, k, across) * by_class(ratios, k, across)
            total = total + term
            if directed:
                along = fma(term, by_class(direction, k, across), along)
        total = select(present, row_sum(total, across), splat(1))
        inverse = splat(1) / total
        if directed:
            weight = only(present, weight * row_sum(along, across) * inverse)
        else:
            logs = fma(weight, log_normal(total), logs)
        for k in range(vectors):
            term = only(present, entry(tile, k, across) * by_class(ratios, k, across) * inverse)
            sums[k] = fma(weight, term, sums[k])
            if not directed:
                sums[vectors + k] = fma(weight * term, term, sums[vectors + k])
        first += rows.batch
    sums[2 * vectors] = logs
    return True


cdef bint shares_block(const void* address, Block* block) noexcept nogil:
    cdef const Shift* job = <const Shift*> address
    cdef Rows* rows = lead(block, &job.posteriors, 0)
    cdef Py_ssize_t k, half, width = rows.width, size = 2 * rows.vectors + 1
    cdef vec* sums = <vec*> memset(vectors_in(block, size), 0, size * sizeof(vec))
    cdef real* weights = <real*> job.weights
    cdef vec* own
    cdef bint valid
    if weights:
        weights += block.start
    if job.direction and rows.across:
        valid = add_shares(job, rows, weights, sums, True, True)
    elif job.direction:
        valid = add_shares(job, rows, weights, sums, True, False)
    elif rows.across:
        valid = add_shares(job, rows, weights, sums, False, True)
    else:
        valid = add_shares(job, rows, weights, sums, False, False)
    for half in range(2):
        own = sums + half * rows.vectors
        for k in range(width):
            block.part[half * width + k] = lane_sum(own[k]) if rows.across else (<real*> own)[k]
    block.part[2 * width] = lane_sum(sums[size - 1]) if rows.across else lane_max(sums[size - 1])
    return valid


def share_sums(
    cnp.ndarray posteriors, cnp.ndarray weights, double tolerance, cnp.ndarray ratios,
    cnp.ndarray direction, cnp.ndarray out,
):
    """Fill `out` with weighted sums over rows. False unless those are distributions.

    They are of each class's share, of its square, and last of the logarithm of the normaliser. With
    a `direction`, the first are of each share times `shares @ direction`, and the rest are 0.
    """
    cdef Shift job
    describe_rows(&job.posteriors, posteriors, False)
    job.weights, job.tolerance = doubles_or_null(weights), tolerance
    job.ratios = <const real*> doubles_or_null(ratios)
    job.direction = <const real*> doubles_or_null(direction)
    cdef Plan blocks = plan_rows(&job.posteriors, 2 + 8.0 / job.posteriors.width, 64)
    return add_up(shares_block, &job, blocks, <double*> cnp.PyArray_DATA(out), out.shape[0])
