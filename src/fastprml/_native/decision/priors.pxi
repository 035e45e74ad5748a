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


cdef enum:
    MOST_PAIRED = 16  # classes, as in fastprml.decision._label_shift

cdef enum Second:  # what is summed beside the shares
    SQUARES, PAIRS, NOTHING


cdef struct Shift:
    Table posteriors
    const double* weights  # or NULL
    const real* ratios  # as `direction`, filled up to whole vectors with 0
    const real* direction  # or NULL
    double tolerance


cdef inline vec by_class(const real* values, Py_ssize_t k, bint across) noexcept nogil:
    return splat(values[k]) if across else load(values + k * LANES)


cdef inline bint add_shares(
    const Shift* job, Rows* rows, const real* weights, vec* sums, Second second, bint across
) noexcept nogil:
    cdef bint directed = second == NOTHING
    cdef vec[MOST_PAIRED] shares
    cdef Py_ssize_t j, k, count, first = 0, vectors = rows.vectors
    cdef const real* ratios = job.ratios
    cdef const real* direction = job.direction
    cdef vec weight, total, along, term, inverse, logs = splat(0)
    cdef vec* seconds = sums + 1 + vectors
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
            sums[1 + k] = fma(weight, term, sums[1 + k])
            if second == SQUARES:
                seconds[k] = fma(weight * term, term, seconds[k])
            elif second == PAIRS:
                shares[k], term = term, weight * term
                for j in range(k + 1):
                    seconds[k * vectors + j] = fma(term, shares[j], seconds[k * vectors + j])
        first += rows.batch
    sums[0] = logs
    return True


cdef bint shares_block(const void* address, Block* block) noexcept nogil:
    cdef const Shift* job = <const Shift*> address
    cdef Py_ssize_t k, line, width = job.posteriors.width
    cdef bint paired = width <= MOST_PAIRED
    cdef Rows* rows = own_rows(block, &job.posteriors)
    arrange(block, rows, paired or goes_across(rows), 0)
    cdef Py_ssize_t lines = 1 + (width if paired else 1), size = 1 + lines * rows.vectors
    cdef vec* sums = <vec*> memset(vectors_in(block, size), 0, size * sizeof(vec))
    cdef real* weights = <real*> job.weights
    cdef vec* own
    cdef bint valid
    if weights:
        weights += block.start
    if job.direction and rows.across:
        valid = add_shares(job, rows, weights, sums, NOTHING, True)
    elif job.direction:
        valid = add_shares(job, rows, weights, sums, NOTHING, False)
    elif paired:
        valid = add_shares(job, rows, weights, sums, PAIRS, True)
    elif rows.across:
        valid = add_shares(job, rows, weights, sums, SQUARES, True)
    else:
        valid = add_shares(job, rows, weights, sums, SQUARES, False)
    block.part[0] = lane_sum(sums[0]) if rows.across else lane_max(sums[0])
    for line in range(lines):
        own = sums + 1 + line * rows.vectors
        for k in range(width):
            block.part[1 + line * width + k] = lane_sum(own[k]) if rows.across else (<real*> own)[k]
    return valid


def share_sums(
    cnp.ndarray posteriors, cnp.ndarray weights, double tolerance, cnp.ndarray ratios,
    cnp.ndarray direction, cnp.ndarray out,
):
    """Fill `out` with weighted sums over rows. False unless those are distributions.

    First comes that of the logarithm of the normaliser, and then those of the shares. Those of
    their squares follow, or for a few classes the lower triangle of a matrix of their products.
    With a `direction`, there are only those of each share times `shares @ direction`.
    """
    cdef Shift job
    describe_rows(&job.posteriors, posteriors, False)
    job.weights, job.tolerance = doubles_or_null(weights), tolerance
    job.ratios = <const real*> doubles_or_null(ratios)
    job.direction = <const real*> doubles_or_null(direction)
    cdef Plan blocks = plan_rows(&job.posteriors, 2 + 8.0 / job.posteriors.width, 64)
    return add_up(shares_block, &job, blocks, <double*> cnp.PyArray_DATA(out), out.shape[0])
