# The terms of each measure of two distributions, on unnormalised counts p and q with totals P, Q.
#
# Counts are compared as a = p Q LIFT and b = q P LIFT. Proportional counts then give a == b
# exactly, and for totals within 2^-200 .. 2^200 the smallest count becomes a normal number while
# the largest stays finite. Every term is non-negative and keeps its relative accuracy, so no sum
# cancels, however small the result.
#
# The float32 build has less range and rounds a and b. It gives NaN wherever that could cost the
# fifth digit, and the float64 build then takes the row.

from fastprml._native.simd.logarithm cimport LN2_PER_UNIT, log_one_plus, ratio_tail, split_ratio
from fastprml._native.simd.vector cimport (
    INF, NOT_A_NUMBER, SINGLE, any_lane, fma, mask, maximum, minimum, real, select, splat, vec,
)


cdef extern from *:
    const real LIFT "((REAL) (sizeof(REAL) == 4 ? 0x1p30 : 0x1p400))"
    const real FLOOR "((REAL) (sizeof(REAL) == 4 ? 0x1p-100 : 0x1p-940))"  # stands in for 0
    const real LIKE_ZERO "((REAL) (sizeof(REAL) == 4 ? 0x1p-86 : 0))"  # lifted, it is near FLOOR
    const real SMALLEST_TOTAL "((REAL) (sizeof(REAL) == 4 ? 0x1p-20 : 0x1p-200))"
    const real LARGEST_TOTAL "((REAL) (sizeof(REAL) == 4 ? 0x1p40 : 0x1p200))"
    # Rounding a and b moves a divergence D by up to 2e-7 sqrt(D) in float32.
    const real SMALLEST_DIVERGENCE "((REAL) (sizeof(REAL) == 4 ? 2e-3 : 0))"


cdef enum Measure:
    ENTROPY
    CROSS_ENTROPY
    KL
    JS
    PSI


cdef struct Sums:
    vec value
    # The entropies leave a dominant q out of `value`, because log(q / Q) needs the sum of the
    # other q, `rest`, for its digits. `held` is the p left out with it.
    vec rest
    vec held
    vec unmatched  # above 0 if a count stands against a zero, which makes the measure infinite


cdef inline Sums no_sums() noexcept nogil:
    cdef Sums sums
    sums.value = sums.rest = sums.held = sums.unmatched = splat(0)
    return sums


cdef inline vec log_ratio(vec a, vec b, bint rough) noexcept nogil:
    # Within 3 units of roundoff, relative; if `rough`, within 3e-15 more, absolute.
    cdef vec near
    cdef vec k = split_ratio(a, b, &near)
    cdef vec s = (a - near) / (a + near)
    cdef vec z = s * s
    return fma(k, splat(LN2_PER_UNIT), s * fma(ratio_tail(z, rough), z, splat(2)))


cdef inline vec kl_term(vec a, vec b) noexcept nogil:
    # a log(a / b) - a + b, within 40 units of roundoff. With log(a / near) = 2 s + s^3 P(s^2),
    # the identity 2 a s = (1 + s) (a - near) cancels the first-order part before any rounding.
    cdef vec near
    cdef vec k = split_ratio(a, b, &near)
    cdef vec s = (a - near) / (a + near)
    cdef vec z = s * s
    return fma(a, fma(s * z, ratio_tail(z, False), k * LN2_PER_UNIT), fma(s, a - near, b - near))


cdef inline void add_term(
    Measure measure, bint exact_totals, vec p, vec q, vec total_p, vec total_q, Sums* sums
) noexcept nogil:
    cdef vec a, b, zero = splat(0)
    cdef mask dominant
    if measure == ENTROPY or measure == CROSS_ENTROPY:
        # Guessed totals are used only for results above 0.5, which can be a little rough.
        if measure == ENTROPY:  # a count that is 0 or subnormal adds nothing, whatever its log
            a = log_ratio(total_q, q, not exact_totals)
        else:
            a = log_ratio(total_q * LIFT, fma(q, splat(LIFT), splat(FLOOR)), not exact_totals)
        if exact_totals:
            dominant = q > total_q * 0.75
            sums.value = fma(select(dominant, zero, p), a, sums.value)
            sums.rest = sums.rest + select(dominant, zero, q)
            if measure == CROSS_ENTROPY:
                sums.held = sums.held + select(dominant, p, zero)
        else:
            sums.value = fma(p, a, sums.value)
    else:
        a = fma(p, total_q * LIFT, splat(FLOOR))
        b = fma(q, total_p * LIFT, splat(FLOOR))
        if measure == KL:
            sums.value = sums.value + kl_term(a, b)
        elif measure == JS:
            sums.value = sums.value + (kl_term(a, (a + b) * 0.5) + kl_term(b, (a + b) * 0.5))
        else:
            sums.value = fma(a - b, log_ratio(a, b, False), sums.value)
            sums.unmatched = sums.unmatched + select(p <= LIKE_ZERO, q, zero)
    if measure != ENTROPY and measure != JS:
        sums.unmatched = sums.unmatched + select(q <= LIKE_ZERO, p, zero)


cdef inline vec finish(Measure measure, Sums sums, vec total_p, vec total_q) noexcept nogil:
    # The measure in nats, or NaN where a total is out of range.
    cdef vec result, share, zero = splat(0)
    cdef mask dominated, trusted = in_range(total_p) & in_range(total_q)
    if measure == ENTROPY or measure == CROSS_ENTROPY:
        dominated = sums.rest < total_q * 0.5
        if any_lane(dominated):
            if measure == ENTROPY:
                sums.held = total_p - sums.rest
            share = select(dominated, sums.rest / total_q, zero)
            sums.value = sums.value - sums.held * log_one_plus(-share)
        result = sums.value / total_p
    else:
        result = sums.value / (total_p * total_q * (2 * LIFT if measure == JS else LIFT))
        if SINGLE:  # JS is a quarter of KL for the same small difference
            trusted = trusted & (result * (4 if measure == JS else 1) >= SMALLEST_DIVERGENCE)
    if measure == JS:  # ln 2 is its bound, which rounding must not cross
        result = minimum(result, splat(0.69314712 if SINGLE else 0.6931471805599453))
    result = maximum(result, zero)
    result = select(sums.unmatched > 0.0, splat(NOT_A_NUMBER if SINGLE else INF), result)
    return select(trusted, result, splat(NOT_A_NUMBER))


cdef inline mask in_range(vec total) noexcept nogil:
    return (total >= SMALLEST_TOTAL) & (total <= LARGEST_TOTAL)
