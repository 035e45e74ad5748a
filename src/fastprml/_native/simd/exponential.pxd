from libc.math cimport fma as exact_fma

from fastprml._native.simd.vector cimport (
    EXPONENT_BIAS, FUSED, MANTISSA_BITS, SINGLE, SMALLEST_NORMAL, fma, fms, horner, maximum,
    minimum, only, real, splat, to_bits, vec, words,
)


cdef extern from "simd/lanes.hpp" nogil:
    const int TABLE_BITS "glue::table_bits"  # 0 where a table of powers does not pay
    vec power_of_two "glue::power_of_two"(words)


# The constants of 2^lift exp(x / T), in which neither T nor the lift costs an instruction. A lift
# makes normal numbers of results that would be subnormal, so they keep their digits and speed.
cdef struct ExpScale:
    real lowest  # the x whose biased exponent, and so whose result, is 0
    real shift  # adding it rounds to a step of the table, and leaves the biased exponent below
    real rate, rate_low  # log2(e) / T, in two parts
    real period, period_low  # T ln 2, the first part so short that its product with n is exact


cdef inline ExpScale exp_scale(double temperature, int lift) noexcept nogil:
    cdef double log2_e = 1.4426950408889634, ln_2 = 0.6931471805599453
    cdef double split = temperature * ln_2 * (1ULL << (40 if SINGLE else 22))
    cdef ExpScale d
    d.lowest = -(EXPONENT_BIAS + lift) * temperature * ln_2
    d.shift = 1.5 * (1ULL << (MANTISSA_BITS - TABLE_BITS)) + EXPONENT_BIAS + lift
    d.rate = log2_e / temperature
    d.rate_low = (exact_fma(-d.rate, temperature, log2_e) + 2.0355273740931033e-17) / temperature
    d.period = (temperature * ln_2 + split) - split
    d.period_low = exact_fma(temperature, ln_2, -d.period) + temperature * 2.3190468138462996e-17
    return d


cdef inline vec exp2_reduced(vec f) noexcept nogil:
    # 2^f for |f| up to half a step of the table, as 1 + f P(f) with P minimax: 1e-7 (float32) or
    # 2e-15 (float64) relative. A long P is split in two, to shorten its chain of dependent steps.
    cdef vec p, odd, square = f * f
    if TABLE_BITS == 9:
        p = horner(f, splat(0.05550410673872378), 0.24022651455799235)
        p = horner(f, p, 0.6931471805599473)
    elif TABLE_BITS == 5:
        p = horner(f, splat(0.24022676301103685), 0.6931573342855878)
    elif TABLE_BITS == 4:
        p = horner(f, splat(0.00015403350111894255), 0.0013333818531861019)
        p = horner(f, p, 0.009618129112165105)
        p = horner(f, p, 0.05550410865213287)
        p = horner(f, p, 0.24022650695909908)
        p = horner(f, p, 0.6931471805599468)
    elif SINGLE:
        p = horner(f, splat(0.0013264727257751808), 0.009671513057966662)
        if not FUSED:
            p = fma(square, p, horner(f, splat(0.05550733747002081), 0.24022242078856246))
            return fma(square, p, horner(f, splat(0.6931469775947615), 1))
        p = horner(f, p, 0.05550733747002081)
        p = horner(f, p, 0.24022242078856246)
        p = horner(f, p, 0.6931469775947615)
    else:
        odd = horner(square, splat(7.038183215183267e-09), 1.3215653574975662e-06)
        p = horner(square, splat(1.0208323205837139e-07), 1.5252659426613292e-05)
        odd = horner(square, odd, 0.00015403529994283553)
        p = horner(square, p, 0.0013333558225802117)
        odd = horner(square, odd, 0.009618129107983108)
        p = horner(square, p, 0.055504108664481806)
        odd = horner(square, odd, 0.240226506959091)
        p = fma(f, odd, horner(square, p, 0.6931471805599492))
    return horner(f, p, 1)


cdef inline vec exp_factors(vec x, ExpScale d, vec* power) noexcept nogil:
    # `scaled_exp` as a product, for a caller that fuses the multiplication with an addition.
    x = maximum(x, splat(d.lowest))
    cdef vec shifted = fma(x, splat(d.rate), splat(d.shift))
    cdef vec n = shifted - d.shift
    power[0] = power_of_two(to_bits(shifted))
    if FUSED:
        return exp2_reduced(fma(x, splat(d.rate_low), fms(x, splat(d.rate), n)))
    return exp2_reduced(((x - n * d.period) - n * d.period_low) * d.rate)


cdef inline vec scaled_exp(vec x, ExpScale d) noexcept nogil:
    # 2^lift exp(x / T), within 3e-7 (float32) or 3e-15 (float64) relative if that is a normal
    # number under half the largest, for T within 1e+-9 (float32) or 1e+-200. It is exactly 2^lift
    # at 0, is 0 from half the smallest normal number down, and NaN stays NaN. A subnormal result
    # has no correct digit.
    cdef vec power
    cdef vec fraction = exp_factors(x, d, &power)
    return fraction * power


cdef inline vec without_subnormals(vec x) noexcept nogil:
    return only(~(x < SMALLEST_NORMAL), x)


cdef inline vec full_exp(vec x) noexcept nogil:
    # exp(x) from the subnormal numbers up to infinity, as the square of exp(x / 2).
    cdef vec root = scaled_exp(minimum(x * 0.5, splat(50 if SINGLE else 400)), exp_scale(1, 0))
    return root * root
