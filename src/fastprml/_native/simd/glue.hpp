// What Cython cannot spell: forced inlining, run-time masks and compile-time shuffles.
#pragma once
#include <xsimd/xsimd.hpp>

// `cdef inline` always inlines, so vectors stay in registers and constant flags cost nothing.
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))

namespace glue {
using vec = xsimd::batch<REAL>;
using word = xsimd::as_unsigned_integer_t<REAL>;
constexpr std::size_t half = vec::size / 2;

#if XSIMD_WITH_AVX512BW && !XSIMD_WITH_EMULATED
CYTHON_INLINE __mmask64 first_bytes(std::size_t count) { return _bzhi_u64(~0ull, count * sizeof(REAL)); }
CYTHON_INLINE vec load_first(const REAL* from, std::size_t count, vec fill) {
    auto bytes = _mm512_mask_loadu_epi8(xsimd::bitwise_cast<word>(fill), first_bytes(count), from);
    return xsimd::bitwise_cast<REAL>(xsimd::batch<word>(bytes));
}
CYTHON_INLINE void store_first(REAL* to, std::size_t count, vec x) {
    _mm512_mask_storeu_epi8(to, first_bytes(count), xsimd::bitwise_cast<word>(x));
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

template <int A, int B> struct zipped {
    static constexpr word get(std::size_t i, std::size_t n) { return i / 2 + (i % 2 ? n + B * half : A * half); }
};
template <int A, int B> struct unzipped {
    static constexpr word get(std::size_t i, std::size_t n) { return i < half ? 2 * i + A : n + 2 * (i - half) + B; }
};
template <class Pattern> CYTHON_INLINE vec shuffle(vec a, vec b) {
    return xsimd::shuffle(a, b, xsimd::make_batch_constant<word, Pattern>());
}
}  // namespace glue
