# What two partitions share by chance.
#
# The overlap n of random subsets of sizes a and b, out of a total N, is hypergeometric with mean
# m = a b / N. Summed over the pairs of subsets, E[n log(b / n)] is N E[H[first | second]].

from libc.math cimport log

from fastprml._native.simd.logarithm cimport log_normal, log_one_plus
from fastprml._native.simd.vector cimport (
    LANES, all_lanes, fma, fms, fnma, lane_max, lane_sum, load, maximum, only, select, splat, vec,
)

cdef enum:
    SERIES_FROM = 128  # the mean at which the series is within 1e-11
    SERIES_ORDER = 16
    MOST_OVERLAP = 384  # for a smaller mean, its probability is under 1e-70

cdef struct Sizes:  # of the subsets of a partition, each with the number of subsets that have it
    double* sizes
    double* repeats
    Py_ssize_t count

cdef struct Pending:  # pairs that wait until they fill a vector
    double a[8]
    double b[8]
    double repeats[8]
    int count

cdef double LOGARITHMS[MOST_OVERLAP]
cdef double BINOMIALS[SERIES_ORDER][SERIES_ORDER]


cdef void fill_tables() noexcept nogil:
    cdef int n, k
    for n in range(1, MOST_OVERLAP):
        LOGARITHMS[n] = log(n)
    for n in range(SERIES_ORDER):
        BINOMIALS[n][0] = 1
        for k in range(1, n + 1):
            BINOMIALS[n][k] = BINOMIALS[n - 1][k - 1] + BINOMIALS[n - 1][k]


fill_tables()


cdef vec surprise_by_sum(vec a, vec b, double total) noexcept nogil:
    # Probabilities are built by their ratios and normalised by their own sum. That is more accurate
    # than log-factorials, which cancel.
    cdef vec outside = splat(total) - a - b, lowest = maximum(-outside, splat(0))
    cdef vec log_b = log_normal(b), chance = splat(0), mass = chance, mean = chance
    cdef vec surprise = chance
    cdef double largest_mean = lane_max(a * b) / total, n
    cdef int i
    for i in range(MOST_OVERLAP):
        n = i
        chance = select(lowest == n, splat(1), chance)
        mass, mean = mass + chance, fma(chance, splat(n), mean)
        surprise = fma(chance * n, only(b != n, log_b - LOGARITHMS[i]), surprise)
        chance = chance * ((a - n) * (b - n) / (maximum(outside + (n + 1), splat(1)) * (n + 1)))
        if n > largest_mean and all_lanes(chance <= mean * 1e-19):
            break
    return surprise / mass


cdef vec surprise_by_series(vec a, vec b, double total) noexcept nogil:
    # m log(b / m) - E[n log(n / m)], the latter from the central moments of n. Each follows from
    # those before it, because (a - n)(b - n) P(n) = (n + 1)(N - a - b + n + 1) P(n + 1).
    cdef vec mean = a * b / total, inverse = splat(-1) / mean, power = splat(-1), excess = splat(0)
    cdef vec a_only = a * (splat(total) - b) / total, b_only = b * (splat(total) - a) / total
    cdef vec product = a_only * b_only, spread = a_only + b_only
    cdef vec moments[SERIES_ORDER + 1]
    cdef vec first, second, third
    cdef int k, j
    moments[0], moments[1] = splat(1), splat(0)
    for k in range(1, SERIES_ORDER):
        first, second, third = splat(1), splat(0), splat(0)
        for j in range(1, k):
            first = fma(moments[j], splat(BINOMIALS[k][j]), first)
            second = fma(moments[j + 1], splat(BINOMIALS[k][j]), second)
            third = fma(moments[j + 1], splat(BINOMIALS[k][j - 1]), third)
        moments[k + 1] = fma(product, first, fnma(spread, second, third)) * (1 / (total - k))
        power = power * inverse
        excess = fma(moments[k + 1], power * (1.0 / (k * (k + 1))), excess)
    return fms(mean, log_one_plus((splat(total) - a) / a), excess)


cdef double settle(Pending* pending, bint by_series, double total) noexcept nogil:
    cdef int i
    if not pending.count:
        return 0
    for i in range(pending.count, LANES):
        pending.a[i], pending.b[i], pending.repeats[i] = pending.a[0], pending.b[0], 0
    pending.count = 0
    cdef vec a = load(pending.a), b = load(pending.b)
    cdef vec each = surprise_by_series(a, b, total) if by_series else surprise_by_sum(a, b, total)
    return lane_sum(each * load(pending.repeats))


cdef double chance_surprise(Sizes first, Sizes second, double total) noexcept nogil:
    # N E[H[first | second]] over all the ways to deal the samples.
    cdef Pending pending[2]
    cdef Pending* own
    cdef double surprise = 0
    cdef Py_ssize_t i, j
    cdef bint by_series
    pending[0].count = pending[1].count = 0
    for i in range(first.count):
        for j in range(second.count):
            by_series = first.sizes[i] * second.sizes[j] >= SERIES_FROM * total
            own = &pending[by_series]
            own.a[own.count], own.b[own.count] = first.sizes[i], second.sizes[j]
            own.repeats[own.count] = first.repeats[i] * second.repeats[j]
            own.count += 1
            if own.count == LANES:
                surprise += settle(own, by_series, total)
    return surprise + settle(&pending[0], False, total) + settle(&pending[1], True, total)
