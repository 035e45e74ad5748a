# Numbers held as the sum of two doubles: about 32 digits, relative to the operands.

from fastprml._native.simd.vector cimport (
    FUSED, LANES, fma, fms, mask, select, splat, square_root, vec,
)

cdef struct dd:
    vec high
    vec low


cdef inline dd pair(vec high, vec low) noexcept nogil:
    cdef dd result
    result.high = high
    result.low = low
    return result


cdef inline dd as_dd(vec value) noexcept nogil:
    return pair(value, splat(0))


cdef inline dd exact_sum(vec a, vec b) noexcept nogil:
    cdef vec total = a + b
    cdef vec from_b = total - a
    return pair(total, (a - (total - from_b)) + (b - from_b))


cdef inline vec upper_half(vec a) noexcept nogil:
    # The leading 26 bits, for |a| below 1e300.
    cdef vec spread = a * 134217729.0
    return spread - (spread - a)


cdef inline dd exact_product(vec a, vec b) noexcept nogil:
    cdef vec product = a * b
    if FUSED:
        return pair(product, fms(a, b, product))
    cdef vec a1 = upper_half(a), b1 = upper_half(b)
    cdef vec a2 = a - a1, b2 = b - b1
    return pair(product, (((a1 * b1 - product) + a1 * b2) + a2 * b1) + a2 * b2)


cdef inline dd renormalize(dd a) noexcept nogil:
    # After cancellation `low` can outgrow `high`. A factor of a product must be renormalized.
    return exact_sum(a.high, a.low)


cdef inline dd negated(dd a) noexcept nogil:
    return pair(-a.high, -a.low)


cdef inline dd scaled(dd a, vec power_of_two) noexcept nogil:
    return pair(a.high * power_of_two, a.low * power_of_two)


cdef inline dd either(mask which, dd a, dd b) noexcept nogil:
    return pair(select(which, a.high, b.high), select(which, a.low, b.low))


cdef inline dd plus(dd a, dd b) noexcept nogil:
    # Not renormalized, which keeps the chain of a long sum to one addition a term.
    cdef dd total = exact_sum(a.high, b.high)
    return pair(total.high, a.low + (total.low + b.low))


cdef inline dd times(dd a, dd b) noexcept nogil:
    cdef dd product = exact_product(a.high, b.high)
    return pair(product.high, fma(a.high, b.low, fma(a.low, b.high, product.low)))


cdef inline dd inverse_root(dd a) noexcept nogil:
    # One Newton step from the float64 value. NaN unless a > 0.
    cdef vec guess = splat(1) / square_root(a.high)
    cdef dd nearly_one = times(times(a, as_dd(guess)), as_dd(guess))
    return exact_sum(guess, guess * ((splat(1) - nearly_one.high) - nearly_one.low) * 0.5)


cdef inline dd dot(
    const dd* a, Py_ssize_t a_step, const dd* b, Py_ssize_t b_step, Py_ssize_t count
) noexcept nogil:
    if count <= 0:
        return as_dd(splat(0))
    cdef dd total = times(a[0], b[0])
    cdef Py_ssize_t i
    for i in range(1, count):
        total = plus(total, times(a[i * a_step], b[i * b_step]))
    return renormalize(total)


cdef inline double* lanes_of(const vec* vector) noexcept nogil:
    return <double*> vector


cdef inline dd across_lanes(const dd* a) noexcept nogil:
    # The sum of the lanes, in every lane.
    cdef const double* high = lanes_of(&a.high)
    cdef const double* low = lanes_of(&a.low)
    cdef dd total = pair(splat(high[0]), splat(low[0]))
    cdef int lane
    for lane in range(1, LANES):
        total = plus(total, pair(splat(high[lane]), splat(low[lane])))
    return total
