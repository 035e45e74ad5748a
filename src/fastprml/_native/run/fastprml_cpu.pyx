"""What this CPU can run. The file's name is also how threadpoolctl finds the pool."""

cdef extern from "xsimd/config/xsimd_cpuid.hpp" nogil:
    cdef struct Features "xsimd::detail::supported_arch":
        bint sse4_2, fma3_avx2, avx512cd, avx512dq, avx512bw

    Features available_architectures "xsimd::available_architectures"()
    const bint X86 "XSIMD_WITH_SSE2"

cdef extern from *:
    """
    // xsimd does not report F16C, BMI or AVX512VL, and a virtual machine can hide them.
    #if XSIMD_WITH_SSE2
    #include <cpuid.h>
    static unsigned cpu_bits(unsigned leaf, int which) {
        unsigned bits[4] = {};
        __get_cpuid_count(leaf, 0, bits, bits + 1, bits + 2, bits + 3);
        return bits[which];
    }
    #else
    #define cpu_bits(leaf, which) 0
    #endif
    """
    unsigned cpu_bits(unsigned leaf, int register_number)


def instruction_sets():
    """The builds that this CPU can run, slowest first."""
    cdef Features has = available_architectures()
    cdef unsigned basic = cpu_bits(1, 2), extended = cpu_bits(7, 1)
    popcnt, f16c = basic >> 23 & 1, basic >> 29 & 1
    bmi, bmi2, avx512vl = extended >> 3 & 1, extended >> 8 & 1, extended >> 31 & 1
    avx2 = has.fma3_avx2 and f16c and bmi and bmi2
    runs = {
        "baseline": has.sse4_2 and popcnt or not X86,
        "avx2": avx2,
        "avx512": avx2 and has.avx512cd and has.avx512dq and has.avx512bw and avx512vl,
    }
    return [name for name in runs if runs[name]]
