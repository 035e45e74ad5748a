# Weighted moments of one block of samples: what the kernels for rows and for columns share.
#
# A block's result, a *part*, has one column for each series and the rows below. The sums are taken
# about a shift near the block's mean. Keeping the two apart keeps the digits of a small spread
# around a large mean. With `spread` false the shift is 0 and SQUARES is not filled.
#
# The *mass* of a series is the sum of its weights, or for a total the total itself. The kernels
# report on the masses, so that a caller can tell from the same pass whether it read distributions.
#
# Needs: tiles/blocks.pxi, tiles/output.pxi

from fastprml._native.simd.sums cimport first_lanes
from fastprml._native.simd.vector cimport (
    EPSILON, INF, LANES, NOT_A_NUMBER, absolute, all_lanes, fma, lane_sum, mask, maximum, minimum,
    only, select, splat, store, vec,
)

cdef enum:
    WEIGHT  # sum of w
    PAIRS  # sum of w_i w_j over i < j. The divisor would cancel if it came from the sum of w^2.
    SHIFT
    DEVIATIONS  # sum of w (x - shift)
    SQUARES  # sum of w (x - shift)^2
    FIELDS

cdef enum:
    PILOT = 64  # vectors or rows, which give the first shift
    # Each new shift gains some 50 bits on the last, and a double spans 2100.
    MOST_SHIFTS = 44
    DEPTH = 8  # rows, or tiles of cross products, that are added at once
    TALLEST = 256  # the same for short rows


cdef struct Summing:
    Rows* samples
    Rows* others  # further series, or NULL
    Rows* weights  # or NULL
    double weight_scale
    bint spread, total, omit
    vec lowest  # of 0 and the terms of the masses
    vec mass, least_mass, greatest_mass
    Py_ssize_t series
    double* part  # or NULL, where this is the only block; then the next three are used
    Output out
    double ddof
    bint clean
    double* sums  # the fields as vectors
    double* centred  # DEPTH tiles of x - shift, where cross products are wanted; or NULL
    double* products


cdef struct Moments:
    vec weight, pairs, deviations, squares, lowest


cdef inline Moments no_moments() noexcept nogil:
    cdef Moments sums
    sums.weight = sums.pairs = sums.deviations = sums.squares = sums.lowest = splat(0)
    return sums


cdef inline mask off_centre(Moments sums) noexcept nogil:
    # Whether taking the mean's share out of the squares would cancel over four bits.
    return sums.deviations * (sums.deviations / sums.weight) > sums.squares * 0.9375


cdef inline vec next_shift(vec shift, Moments sums) noexcept nogil:
    return select(sums.weight > 0.0, shift + sums.deviations / sums.weight, shift)


cdef inline vec weight_of(vec x, vec weight, bint omit) noexcept nogil:
    if omit:
        return select(x == x, weight, splat(0))
    return weight


cdef inline void add_weight(Moments* sums, vec weight, vec pairs) noexcept nogil:
    """Take in further samples, with this total `weight` and these `pairs` among themselves."""
    sums.pairs = fma(sums.weight, weight, sums.pairs + pairs)
    sums.weight = sums.weight + weight


cdef inline vec join_pairs(vec weight, vec pairs) noexcept nogil:
    """The pairs of a series whose samples are spread over the lanes."""
    cdef double[LANES] weights
    cdef double before = 0, total = lane_sum(pairs)
    cdef Py_ssize_t lane
    store(weights, weight)
    for lane in range(LANES):
        total += before * weights[lane]
        before += weights[lane]
    return splat(total)


cdef inline vec divisor(vec weight, vec pairs, double ddof) noexcept nogil:
    # sum(w) - ddof sum(w^2) / sum(w), which for N equal weights is N - ddof.
    cdef vec result = weight * (1 - ddof) + pairs / weight * (2 * ddof) if ddof else weight
    cdef vec rounding = weight * (max(ddof - 1, 0.0) * 64 * EPSILON)
    return select(result > rounding, result, splat(NOT_A_NUMBER))


cdef inline bint put(Output out, Py_ssize_t index, Py_ssize_t count, vec x) noexcept nogil:
    """`write_lanes`, and whether what it wrote is finite."""
    write_lanes(out, index, count, x)
    return all_lanes((absolute(x) < INF) | ~first_lanes(count))


cdef inline void emit(
    Summing* job, Py_ssize_t first, Py_ssize_t count, Moments sums, vec shift
) noexcept nogil:
    """Record the sums of `count` series: in the part, or else as their statistic."""
    cdef Output part = Output(<char*> job.part, False)
    cdef vec result = sums.deviations, mass = sums.deviations if job.total else sums.weight
    cdef mask live = first_lanes(count)
    if job.part:
        write_lanes(part, WEIGHT * job.series + first, count, sums.weight)
        write_lanes(part, PAIRS * job.series + first, count, sums.pairs)
        write_lanes(part, SHIFT * job.series + first, count, shift)
        write_lanes(part, DEVIATIONS * job.series + first, count, sums.deviations)
        write_lanes(part, SQUARES * job.series + first, count, sums.squares)
        return
    job.mass = job.mass + only(live, mass)
    job.least_mass = minimum(job.least_mass, select(live, mass, job.least_mass))
    job.greatest_mass = maximum(job.greatest_mass, only(live, mass))
    if not job.total:
        result = result / sums.weight
    if job.spread:
        result = sums.squares - result * sums.deviations
        result = result / divisor(sums.weight, sums.pairs, job.ddof)
    job.clean &= put(job.out, first, count, result)
