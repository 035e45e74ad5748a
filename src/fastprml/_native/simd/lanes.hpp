// Single instructions that xsimd lacks: conversions of width, masking, a table look-up.
#pragma once
#include <array>
#include <cmath>

#include "glue.hpp"

namespace glue {
using wide = xsimd::batch<double>;

#if (XSIMD_WITH_FMA3_AVX2 || XSIMD_WITH_NEON64) && !XSIMD_WITH_EMULATED
constexpr bool fused = true;
#else
constexpr bool fused = false;
#endif

// xsimd converts through memory in two halves, and the load that follows waits for both stores.
template <class T> CYTHON_INLINE wide widen(const T* from) { return wide::load_unaligned(from); }
template <class T> CYTHON_INLINE void narrow(T* to, wide x) { x.store_unaligned(to); }
#if XSIMD_WITH_AVX512F && !XSIMD_WITH_EMULATED
CYTHON_INLINE wide widen(const float* from) { return _mm512_cvtps_pd(_mm256_loadu_ps(from)); }
CYTHON_INLINE void narrow(float* to, wide x) { _mm256_storeu_ps(to, _mm512_cvtpd_ps(x)); }
#elif XSIMD_WITH_AVX && !XSIMD_WITH_EMULATED
CYTHON_INLINE wide widen(const float* from) { return _mm256_cvtps_pd(_mm_loadu_ps(from)); }
CYTHON_INLINE void narrow(float* to, wide x) { _mm_storeu_ps(to, _mm256_cvtpd_ps(x)); }
#endif
template <class V> CYTHON_INLINE V load_floats(const float* from) {
    if constexpr (std::is_same_v<V, wide>) return widen(from);
    else return V::load_unaligned(from);
}

// `x` in the lanes of `where`, and 0 in the others. A blend would take several steps before AVX.
template <class V> CYTHON_INLINE V only(typename V::batch_bool_type where, V x) {
#if XSIMD_WITH_SSE2 && !XSIMD_WITH_AVX512F && !XSIMD_WITH_EMULATED
    return x & V(where.data);
#else
    return xsimd::select(where, x, V(0));
#endif
}

// A table of powers pays where it fits two registers, and where a vector is only two loads.
#if XSIMD_WITH_AVX512F && !XSIMD_WITH_EMULATED
constexpr int table_bits = sizeof(REAL) == 4 ? 5 : 4;
#else
constexpr int table_bits = vec::size == 2 ? 9 : 0;
#endif
constexpr int mantissa_bits = std::numeric_limits<REAL>::digits - 1;

// The mantissa of each 2^(i / 2^bits), less the i that `power_of_two` shifts into it.
template <int bits> static const auto fractions = [] {
    std::array<word, 1 << bits> table;
    for (word i = 0; i < table.size(); ++i)
        table[i] = std::llround(std::ldexp(std::exp2(1.0L * i / table.size()) - 1, mantissa_bits))
                   - (i << (mantissa_bits - bits));
    return table;
}();

// 2^(n / 2^bits), for a biased n in the low bits of `steps`.
template <int bits = table_bits, class Words> CYTHON_INLINE vec power_of_two(Words steps) {
    Words power = steps << (mantissa_bits - bits);
    if constexpr (bits == 9) {
        word lanes[Words::size];
        steps.store_unaligned(lanes);
        power += Words(fractions<bits>[lanes[0] % 512], fractions<bits>[lanes[1] % 512]);
    }
#if XSIMD_WITH_AVX512F && !XSIMD_WITH_EMULATED
    else {
        Words low = Words::load_unaligned(&fractions<bits>[0]);
        Words high = Words::load_unaligned(&fractions<bits>[Words::size]);
        power += Words(bits == 5 ? _mm512_permutex2var_epi32(low, steps, high)
                                 : _mm512_permutex2var_epi64(low, steps, high));
    }
#endif
    return xsimd::bitwise_cast<REAL>(power);
}
}  // namespace glue
