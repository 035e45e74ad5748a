from fastprml._native.simd.vector cimport (
    EXPONENT_BIAS, INF, LANES, MANTISSA_BITS, NOT_A_NUMBER, SINGLE, SMALLEST_NORMAL, fma, from_bits,
    horner, mask, maximum, real, select, splat, splat_word, to_bits, vec, word, words,
)


cdef extern from "simd/glue.hpp" nogil:
    cdef cppclass signed_words "xsimd::batch<xsimd::as_integer_t<REAL>>":
        pass

    signed_words as_signed "xsimd::bitwise_cast<xsimd::as_integer_t<REAL>>"(words)
    vec convert_signed "xsimd::to_float"(signed_words)
    words flip "xsimd::bitwise_xor"(words, words)

    # What `exponent_value` is multiplied by to give k ln 2.
    const real LN2_PER_UNIT """((REAL) (0.6931471805599453 * (
        sizeof(REAL) == 4 ? 0x1p-23 : glue::vec::size == 8 ? 0x1p-52 : 1)))"""


cdef inline vec atanh_tail(vec z) noexcept nogil:
    # P with log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2), for |s| <= 0.1716: a Chebyshev interpolant.
    cdef vec p
    if SINGLE:
        return horner(z, horner(z, splat(0.2958005304318844), 0.39988778282162807), 0.66666685045)
    p = horner(z, splat(0.14616585424888623), 0.15331710618210773)
    p = horner(z, p, 0.18182889455674947)
    p = horner(z, p, 0.22222211130259878)
    p = horner(z, p, 0.2857142862600327)
    p = horner(z, p, 0.39999999999899444)
    return horner(z, p, 0.666666666666667)


cdef inline words whole_exponent(words difference) noexcept nogil:
    # The exponent's part of a difference of two floats' bits: k 2^MANTISSA_BITS, which is signed.
    return difference & splat_word(-((<word> 1) << MANTISSA_BITS))


cdef inline vec exponent_value(words exponent) noexcept nogil:
    # k ln 2 / LN2_PER_UNIT, for what `whole_exponent` gave.
    if SINGLE or LANES == 8:
        return convert_signed(as_signed(exponent))
    # Narrower vectors have no instruction that converts 64-bit integers, so k goes into a mantissa.
    cdef real whole = 1ULL << MANTISSA_BITS
    cdef vec biased = splat(whole + 2 * (EXPONENT_BIAS + 1))
    return from_bits(flip(exponent >> MANTISSA_BITS, to_bits(biased))) - biased


cdef inline vec log_normal(vec x) noexcept nogil:
    # log(x) for a positive, finite, normal x, within 3 units of roundoff, relative.
    # Any other x gives a finite number with no meaning.
    # x = 2^e m, with m in [sqrt(1/2), sqrt(2)).
    cdef words e = whole_exponent(to_bits(x) - to_bits(splat(0.7071067811865476)))
    cdef vec m = from_bits(to_bits(x) - e)
    cdef vec s = (m - 1.0) / (m + 1.0)
    cdef vec z = s * s
    return fma(exponent_value(e), splat(LN2_PER_UNIT), s * horner(z, atanh_tail(z), 2))


cdef inline vec logarithm(vec x) noexcept nogil:
    # log(x) for any x, as accurate as `log_normal`.
    cdef mask tiny = x < SMALLEST_NORMAL
    cdef vec result = log_normal(x * select(tiny, splat(18446744073709551616.0), splat(1)))
    result = result - select(tiny, splat(44.3614195558365), splat(0))  # 64 ln 2
    result = select(x > 0.0, result, select(x == 0.0, splat(-INF), splat(NOT_A_NUMBER)))
    return select(x == INF, x, result)


cdef inline vec log_one_plus(vec x) noexcept nogil:
    # log(1 + x) for a finite x > -1, within 4 units of roundoff, relative. NaN stays NaN.
    cdef vec rounded = x + 1.0
    # The second term gives back what rounding the sum took away.
    return log_normal(rounded) + (x - (rounded - 1.0)) / rounded


cdef inline vec log_ratio(vec s) noexcept nogil:
    # log((1 + s) / (1 - s)) for 0 <= s <= 1/3, as s P(s^2) with P minimax, within 1.5 epsilons,
    # relative. The floor keeps the square from being subnormal.
    cdef vec p, odd, fourth, square = maximum(s, splat(1e-9))
    square = square * square
    if SINGLE:
        p = horner(square, splat(0.28012001983226525), 0.2800180241108043)
        p = horner(square, p, 0.40021527399896717)
        p = horner(square, p, 0.6666641628312712)
    else:
        fourth = square * square
        p = horner(fourth, splat(0.17739758818323212), 0.13586314398746582)
        odd = horner(fourth, splat(0.09902820644596169), 0.1536429549886541)
        p = horner(fourth, p, 0.181828140747976)
        odd = horner(fourth, odd, 0.22222192904545143)
        p = horner(fourth, p, 0.285714290579999)
        odd = horner(fourth, odd, 0.39999999996049673)
        p = fma(square, odd, horner(fourth, p, 0.666666666666777))
    return s * horner(square, p, 2)


cdef inline vec split_ratio(vec a, vec b, vec* near) noexcept nogil:
    # The `exponent_value` of the k for which near = 2^k b is within a factor of 1.5 of a. No
    # quotient is formed, so a / b may be out of range. Both are normal with a factor 2 to spare;
    # a smaller b gives a finite k and a `near` that is still near a.
    cdef words half = splat_word((<word> 1) << (MANTISSA_BITS - 1))
    cdef words k = whole_exponent((to_bits(a) + half) - to_bits(b))
    near[0] = from_bits(to_bits(b) + k)
    return exponent_value(k)


cdef inline vec ratio_tail(vec z, bint rough) noexcept nogil:
    # As `atanh_tail`, for the |s| <= 0.2 that `split_ratio` leaves. P is within 5e-7 (float32) or
    # 3e-15 (float64), or 4e-13 if `rough`.
    cdef vec p
    if SINGLE:
        return horner(z, horner(z, splat(0.29955604316), 0.39979017715), 0.66666713379)
    if rough:
        p = horner(z, splat(0.1709651396275371), 0.18103110642957376)
        p = horner(z, p, 0.22223871161458705)
        p = horner(z, p, 0.28571413031087195)
        return horner(z, horner(z, p, 0.40000000053416773), 0.6666666666663698)
    p = horner(z, splat(0.15113680893531248), 0.15284232657100624)
    p = horner(z, p, 0.18184588603804439)
    p = horner(z, p, 0.22222183180681265)
    p = horner(z, p, 0.2857142883267973)
    p = horner(z, p, 0.3999999999934565)
    return horner(z, p, 0.6666666666666693)
