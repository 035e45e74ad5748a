# The range of samples, from which edges and codes are made.

from fastprml._native.simd.vector cimport NOT_A_NUMBER, lane_max, lane_min


cdef tuple float_extremes(Run run, Py_ssize_t size):
    cdef double buffer[CHUNK]
    cdef const double* samples
    cdef vec lows[4]
    cdef vec highs[4]
    cdef vec x
    cdef Py_ssize_t i, j, first, count
    with nogil:
        for j in range(4):
            lows[j], highs[j] = splat(INF), splat(-INF)
        for first in range(0, size, 256):
            count = min(size - first, <Py_ssize_t> CHUNK)
            if count == CHUNK:
                samples = read_run(run, first, count, &buffer[0])
            else:
                samples = buffer
                copy_run(run, first, count, &buffer[0])
                while count % (4 * LANES):
                    buffer[count] = NOT_A_NUMBER
                    count += 1
            for i in range(count // (4 * LANES)):
                for j in range(4):  # a comparison with NaN is false, which skips it
                    x = load(samples + (4 * i + j) * LANES)
                    lows[j] = select(x < lows[j], x, lows[j])
                    highs[j] = select(x > highs[j], x, highs[j])
    return (
        lane_min(minimum(minimum(lows[0], lows[1]), minimum(lows[2], lows[3]))),
        lane_max(maximum(maximum(highs[0], highs[1]), maximum(highs[2], highs[3]))),
    )


cdef tuple integer_extremes(Run run, Py_ssize_t size):
    cdef int64_t buffer[CHUNK]
    cdef const int64_t* samples
    # Flipping the top bit orders unsigned numbers as signed ones.
    cdef uint64_t flip = 0 if run.kind == b"i" else 1ULL << 63
    cdef int64_t x, low = (1ULL << 63) - 1, high = -low - 1
    cdef Py_ssize_t i, first, count
    with nogil:
        for first in range(0, size, 256):
            count = min(size - first, <Py_ssize_t> CHUNK)
            samples = read_run(run, first, count, &buffer[0])
            for i in range(count):
                x = <int64_t> (samples[i] ^ flip)
                low, high = min(low, x), max(high, x)
    if flip:
        return <uint64_t> low ^ flip, <uint64_t> high ^ flip
    return low, high


def extremes(cnp.ndarray samples):
    """The lowest and highest of 1-D samples other than NaN, exactly; reversed if there is none."""
    cdef Run run = last_axis(samples)
    if run.kind == b"f":
        return float_extremes(run, cnp.PyArray_SIZE(samples))
    return integer_extremes(run, cnp.PyArray_SIZE(samples))
