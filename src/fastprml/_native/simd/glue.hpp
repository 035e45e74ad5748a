// What Cython cannot spell: forced inlining, run-time masks and compile-time shuffles.
#pragma once
#include <xsimd/xsimd.hpp>

// `cdef inline` always inlines, so vectors stay in registers and constant flags cost nothing.
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))

namespace glue {
using vec = xsimd::batch<REAL>;
using word = xsimd::as_unsigned_integer_t<REAL>;

#if XSIMD_WITH_AVX512BW && !XSIMD_WITH_EMULATED
CYTHON_INLINE __mmask64 first_bytes(std::size_t count) { return _bzhi_u64(~0ull, count * sizeof(REAL)); }
CYTHON_INLINE vec load_first(const REAL* from, std::size_t count, vec fill) {
    auto bytes = _mm512_mask_loadu_epi8(xsimd::bitwise_cast<word>(fill), first_bytes(count), from);
    return xsimd::bitwise_cast<REAL>(xsimd::batch<word>(bytes));
}
CYTHON_INLINE void store_first(REAL* to, std::size_t count, vec x) {
    _mm512_mask_storeu_epi8(to, first_bytes(count), xsimd::bitwise_cast<word>(x));
}
#elif XSIMD_WITH_AVX2 && !XSIMD_WITH_EMULATED
CYTHON_INLINE vec load_first(const REAL* from, std::size_t count, vec fill) {
    auto first = _mm256_cmpgt_epi32(_mm256_set1_epi32(count * sizeof(REAL) / 4), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    auto loaded = _mm256_blendv_epi8(xsimd::bitwise_cast<word>(fill), _mm256_maskload_epi32((const int*) from, first), first);
    return xsimd::bitwise_cast<REAL>(xsimd::batch<word>(loaded));
}
// By halves, quarters and eighths: a masked store is slow on AMD.
CYTHON_INLINE void store_first(REAL* to, std::size_t count, vec x) {
    if (count >= vec::size) return x.store_unaligned(to);
    std::size_t bytes = count * sizeof(REAL);
    char* at = (char*) to;
    __m256i whole = xsimd::bitwise_cast<word>(x);
    __m128i rest = _mm256_castsi256_si128(whole);
    if (bytes & 16) _mm_storeu_si128((__m128i*) at, rest), rest = _mm256_extracti128_si256(whole, 1), at += 16;
    if (bytes & 8) _mm_storel_epi64((__m128i*) at, rest), rest = _mm_srli_si128(rest, 8), at += 8;
    if (bytes & 4) _mm_store_ss((float*) at, _mm_castsi128_ps(rest));
}
#else
CYTHON_INLINE vec load_first(const REAL* from, std::size_t count, vec fill) {
    REAL lanes[vec::size];
    fill.store_unaligned(lanes);
    for (std::size_t i = 0; i < vec::size; ++i) if (i < count) lanes[i] = from[i];
    return vec::load_unaligned(lanes);
}
CYTHON_INLINE void store_first(REAL* to, std::size_t count, vec x) {
    REAL lanes[vec::size];
    x.store_unaligned(lanes);
    for (std::size_t i = 0; i < vec::size; ++i) if (i < count) to[i] = lanes[i];
}
#endif

// A span is the part of a vector within which a shuffle of two is one instruction.
#if XSIMD_WITH_AVX2 && !XSIMD_WITH_AVX512F && !XSIMD_WITH_EMULATED
constexpr std::size_t span = vec::size / 2;
CYTHON_INLINE vec load_spans(const REAL* from, std::ptrdiff_t gap) {
    return xsimd::bitwise_cast<REAL>(xsimd::batch<float>(_mm256_loadu2_m128((const float*) (from + gap), (const float*) from)));
}
CYTHON_INLINE void store_spans(REAL* to, std::ptrdiff_t gap, vec x) {
    _mm256_storeu2_m128((float*) (to + gap), (float*) to, xsimd::bitwise_cast<float>(x));
}
#else
constexpr std::size_t span = vec::size;
CYTHON_INLINE vec load_spans(const REAL* from, std::ptrdiff_t) { return vec::load_unaligned(from); }
CYTHON_INLINE void store_spans(REAL* to, std::ptrdiff_t, vec x) { x.store_unaligned(to); }
#endif

// Each of these works on every S lanes apart.
template <int A, int B, std::size_t S = span> struct zipped {
    static constexpr word get(std::size_t i, std::size_t n) { return i / S * S + i % S / 2 + (i % 2 ? n + B * S / 2 : A * S / 2); }
};
template <int A, int B, std::size_t S = span> struct unzipped {
    static constexpr word get(std::size_t i, std::size_t n) { return i / S * S + 2 * i % S + (i % S < S / 2 ? A : n + B); }
};
template <class Pattern> CYTHON_INLINE vec shuffle(vec a, vec b) {
    return xsimd::shuffle(a, b, xsimd::make_batch_constant<word, Pattern>());
}
}  // namespace glue
