# The vector vocabulary. `real` is float or double, and `vec` holds LANES of them, by build.
# A scalar may stand on the right of an operator; on the left, `splat` it.

cdef extern from "simd/lanes.hpp" nogil:
    ctypedef double real "REAL"
    ctypedef unsigned long long word "glue::word"  # an unsigned integer as wide as `real`

    enum:
        LANES "((int) glue::vec::size)"
        MANTISSA_BITS "(std::numeric_limits<REAL>::digits - 1)"
        EXPONENT_BIAS "(std::numeric_limits<REAL>::max_exponent - 1)"

    const bint SINGLE "(sizeof(REAL) == 4)"
    # Whether `fma` rounds once. Where it does not, it is a product and then a sum.
    const bint FUSED "glue::fused"
    const real INF "std::numeric_limits<REAL>::infinity()"
    const real NOT_A_NUMBER "std::numeric_limits<REAL>::quiet_NaN()"
    const real SMALLEST_NORMAL "std::numeric_limits<REAL>::min()"
    const real LARGEST "std::numeric_limits<REAL>::max()"
    const real EPSILON "std::numeric_limits<REAL>::epsilon()"

    cdef cppclass mask "xsimd::batch_bool<REAL>":
        mask operator&(mask)
        mask operator|(mask)
        mask operator~()

    cdef cppclass vec "glue::vec":
        vec operator-()
        vec operator+(vec)
        vec operator-(vec)
        vec operator*(vec)
        vec operator/(vec)
        vec operator+(real)
        vec operator-(real)
        vec operator*(real)
        vec operator/(real)
        mask operator<(vec)
        mask operator<=(vec)
        mask operator>(vec)
        mask operator>=(vec)
        mask operator==(vec)
        mask operator!=(vec)
        mask operator<(real)
        mask operator<=(real)
        mask operator>(real)
        mask operator>=(real)
        mask operator==(real)
        mask operator!=(real)

    cdef cppclass words "xsimd::batch<glue::word>":
        words operator+(words)
        words operator-(words)
        words operator&(words)
        words operator|(words)
        words operator<<(int)
        words operator>>(int)

    vec splat "glue::vec"(real)
    words splat_word "xsimd::batch<glue::word>"(word)
    words to_bits "xsimd::bitwise_cast<glue::word>"(vec)
    vec from_bits "xsimd::bitwise_cast<REAL>"(words)

    # None of these needs more alignment than its element type. The named types convert.
    vec load "glue::vec::load_unaligned"(const real*)
    vec load_floats "glue::load_floats<glue::vec>"(const float*)
    vec load_doubles "glue::vec::load_unaligned"(const double*)
    void store "xsimd::store_unaligned"(real*, vec)
    # Only the first `count` (0 to LANES) elements are touched in memory.
    vec load_first "glue::load_first"(const real*, Py_ssize_t count, vec fill)
    void store_first "glue::store_first"(real*, Py_ssize_t count, vec)

    vec fma "xsimd::fma"(vec a, vec b, vec c)  # a b + c
    vec fms "xsimd::fms"(vec a, vec b, vec c)  # a b - c
    vec fnma "xsimd::fnma"(vec a, vec b, vec c)  # c - a b
    vec absolute "xsimd::abs"(vec)
    vec square_root "xsimd::sqrt"(vec)
    vec floor "xsimd::floor"(vec)
    # A NaN in the first argument comes through. What these two make of one in the second, and
    # their reductions of any, differs from one CPU to another.
    vec maximum "xsimd::max"(vec, vec)
    vec minimum "xsimd::min"(vec, vec)
    vec select "xsimd::select"(mask, vec if_true, vec if_false)
    vec only "glue::only"(mask, vec)  # and 0 in the other lanes
    mask is_nan "xsimd::isnan"(vec)

    bint any_lane "xsimd::any"(mask)
    bint all_lanes "xsimd::all"(mask)
    real lane_sum "xsimd::reduce_add"(vec)
    real lane_max "xsimd::reduce_max"(vec)
    real lane_min "xsimd::reduce_min"(vec)

    void prefetch "__builtin_prefetch"(const void*)  # any address will do: it cannot fault


cdef inline vec half_difference(vec a, vec b) noexcept nogil:
    # (a - b) / 2, which cannot overflow.
    return fms(a, splat(0.5), b * 0.5)


cdef inline vec horner(vec x, vec so_far, real coefficient) noexcept nogil:
    return fma(so_far, x, splat(coefficient))
