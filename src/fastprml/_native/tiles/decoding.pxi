# Reading numbers of any type, byte order, alignment and stride as floats or 64-bit integers.

cimport numpy as cnp
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fastprml._native.simd.vector cimport SINGLE, real


cdef extern from * nogil:
    """
    // Cython emits every specialisation of a fused function, wanted or not.
    #pragma GCC diagnostic ignored "-Wunused-function"
    #ifdef __F16C__
    #define HAS_F16C 1
    #define EIGHT_HALVES(from, to) \
        _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*) (from))))
    #else
    #define HAS_F16C 0
    #define EIGHT_HALVES(from, to)
    #endif
    """
    const bint HAS_F16C
    void eight_halves "EIGHT_HALVES"(const char* source, float* target)
    uint16_t swap_16 "__builtin_bswap16"(uint16_t)
    uint32_t swap_32 "__builtin_bswap32"(uint32_t)
    uint64_t swap_64 "__builtin_bswap64"(uint64_t)

cdef enum:
    STAGED = 512  # elements at a time that need more than one step

cdef struct Encoding:
    char kind  # NumPy's letter; V is bfloat16, and times count as integers
    unsigned char size
    bint swapped

ctypedef fused stored:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    float
    double
    long double

ctypedef fused decoded:
    int64_t
    float
    double

cdef union Single:
    float value
    int32_t bits


cdef inline Encoding encoding_of(cnp.ndarray array) noexcept:
    cdef char kind = array.descr.kind
    return Encoding(
        b"i" if kind == b"m" or kind == b"M" else kind,
        cnp.PyArray_ITEMSIZE(array),
        cnp.PyArray_ISBYTESWAPPED(array),
    )


cdef inline double* doubles_or_null(cnp.ndarray array) noexcept:
    return <double*> (NULL if array is None else cnp.PyArray_DATA(array))


cdef inline bint is_native_float(Encoding encoding, size_t size) noexcept nogil:
    return encoding.kind == b"f" and encoding.size == size and not encoding.swapped


cdef inline void cast(
    const stored* start, Py_ssize_t stride, Py_ssize_t count, decoded* target
) noexcept nogil:
    cdef stored value
    cdef Py_ssize_t i, j
    cdef const char* at = <const char*> start
    if stride == sizeof(stored):  # a constant stride lets the compiler use vectors
        for i in range(count):
            memcpy(&value, at + i * sizeof(stored), sizeof(stored))
            target[i] = <decoded> value
        return
    if stored is float or stored is double:
        if stride == 2 * sizeof(stored):  # a column of pairs, or the real parts of complex numbers
            for i in range(count):
                memcpy(&value, at + 2 * i * sizeof(stored), sizeof(stored))
                target[i] = <decoded> value
            return
    for i in range(0, count - 3, 4):
        for j in range(4):
            memcpy(&value, at + (i + j) * stride, sizeof(stored))
            target[i + j] = <decoded> value
    for i in range(count & ~3, count):
        memcpy(&value, at + i * stride, sizeof(stored))
        target[i] = <decoded> value


cdef inline float from_half(int32_t half) noexcept nogil:
    # With masks and no branch, so that a loop over it vectorises.
    cdef int32_t size = half & 0x7FFF, rebias = 112 << 23
    cdef int32_t is_small = (size - 0x400) >> 31, is_special = (0x7BFF - size) >> 31
    cdef Single result
    result.value = <float> size * <float> 5.9604644775390625e-08  # 2^-24, for a subnormal
    result.bits = (
        (result.bits & is_small) | (((size << 13) + rebias + (rebias & is_special)) & ~is_small)
        | <int32_t> (<uint32_t> (half & 0x8000) << 16)
    )
    return result.value


cdef void from_halves(const char* at, bint brain, Py_ssize_t count, float* target) noexcept nogil:
    cdef Py_ssize_t i, done = count & -8 if HAS_F16C else 0
    cdef uint16_t half
    cdef Single wider
    if brain:
        for i in range(count):
            memcpy(&half, at + 2 * i, 2)
            wider.bits = <uint32_t> half << 16
            target[i] = wider.value
        return
    for i in range(0, done, 8):
        eight_halves(at + 2 * i, target + i)
    for i in range(done, count):
        memcpy(&half, at + 2 * i, 2)
        target[i] = from_half(half)


cdef inline void copy_items(
    char* target, Py_ssize_t target_stride, const char* source, Py_ssize_t source_stride,
    Py_ssize_t count, Py_ssize_t size,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(target + i * target_stride, source + i * source_stride, size)


cdef void swap_bytes(char* items, Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i, j
    if size == 2:
        for i in range(count):
            (<uint16_t*> items)[i] = swap_16((<uint16_t*> items)[i])
    elif size == 4:
        for i in range(count):
            (<uint32_t*> items)[i] = swap_32((<uint32_t*> items)[i])
    elif size == 8:
        for i in range(count):
            (<uint64_t*> items)[i] = swap_64((<uint64_t*> items)[i])
    else:
        for i in range(count):
            for j in range(size // 2):
                items[j], items[size - 1 - j] = items[size - 1 - j], items[j]
            items += size


cdef void pack(
    Encoding encoding, const char* at, Py_ssize_t stride, Py_ssize_t count, char* packed
) noexcept nogil:
    # Copies the elements side by side, in the machine's byte order.
    if encoding.size == 1:
        copy_items(packed, 1, at, stride, count, 1)
    elif encoding.size == 2:
        copy_items(packed, 2, at, stride, count, 2)
    elif encoding.size == 4:
        copy_items(packed, 4, at, stride, count, 4)
    elif encoding.size == 8:
        copy_items(packed, 8, at, stride, count, 8)
    else:
        copy_items(packed, encoding.size, at, stride, count, encoding.size)
    if encoding.swapped:
        swap_bytes(packed, count, encoding.size)


cdef void decode_staged(
    Encoding encoding, const char* at, Py_ssize_t stride, Py_ssize_t count, decoded* target
) noexcept nogil:
    # For swapped bytes and for halves.
    cdef long double packed[STAGED]
    cdef float floats[STAGED]
    cdef Encoding native = Encoding(encoding.kind, encoding.size, False)
    cdef const char* source
    cdef Py_ssize_t done, some
    for done from 0 <= done < count by STAGED:
        some, source = min(count - done, <Py_ssize_t> STAGED), at + done * stride
        if encoding.swapped or stride != 2:
            pack(encoding, source, stride, some, <char*> packed)
            source = <char*> packed
        if not is_half(encoding):
            decode(native, source, native.size, some, target + done)
        elif decoded is float:
            from_halves(source, encoding.kind == b"V", some, target + done)
        else:
            from_halves(source, encoding.kind == b"V", some, floats)
            cast(<const float*> floats, sizeof(float), some, target + done)


cdef inline bint is_half(Encoding encoding) noexcept nogil:
    return encoding.size == 2 and (encoding.kind == b"f" or encoding.kind == b"V")


cdef void decode(
    Encoding encoding, const char* at, Py_ssize_t stride, Py_ssize_t count, decoded* target
) noexcept nogil:
    # Only integers are read as integers; a uint64 keeps its bits.
    cdef Py_ssize_t i
    cdef int size = encoding.size
    if encoding.swapped or is_half(encoding):
        decode_staged(encoding, at, stride, count, target)
    elif encoding.kind == b"f":
        if decoded is not int64_t:
            if size == 4:
                cast(<const float*> at, stride, count, target)
            elif size == 8:
                cast(<const double*> at, stride, count, target)
            else:
                cast(<const long double*> at, stride, count, target)
    elif encoding.kind == b"i":
        if size == 8:
            cast(<const int64_t*> at, stride, count, target)
        elif size == 4:
            cast(<const int32_t*> at, stride, count, target)
        elif size == 2:
            cast(<const int16_t*> at, stride, count, target)
        else:
            cast(<const int8_t*> at, stride, count, target)
    elif size == 8:
        cast(<const uint64_t*> at, stride, count, target)
    elif size == 4:
        cast(<const uint32_t*> at, stride, count, target)
    elif size == 2:
        cast(<const uint16_t*> at, stride, count, target)
    else:
        cast(<const uint8_t*> at, stride, count, target)
        for i in range(count if encoding.kind == b"b" else 0):  # any byte but 0 is True
            target[i] = target[i] != 0


cdef inline void decode_reals(
    Encoding encoding, const char* at, Py_ssize_t stride, Py_ssize_t count, real* target
) noexcept nogil:
    if SINGLE:
        decode(encoding, at, stride, count, <float*> target)
    else:
        decode(encoding, at, stride, count, <double*> target)
