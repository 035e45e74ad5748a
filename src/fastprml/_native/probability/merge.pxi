# From the parts of several blocks to the statistics.
#
# Needs: tiles/output.pxi, parts.pxi

cimport numpy as cnp
from libc.math cimport isfinite
from libcpp.vector cimport vector

from fastprml._native.simd.vector cimport lane_max, splat


cdef struct Parts:
    const double* start
    Py_ssize_t pitch, count, series


cdef struct Centre:
    double weight, divisor
    double shift, offset  # their sum is the mean


cdef inline double field_of(Parts parts, Py_ssize_t b, int field, Py_ssize_t s) noexcept nogil:
    return parts.start[b * parts.pitch + field * parts.series + s]


cdef inline Centre centre_of(Parts parts, Py_ssize_t s, double ddof) noexcept nogil:
    cdef Py_ssize_t b, heaviest = 0
    cdef double w, shift, weight = 0, pairs = 0, deviations = 0
    for b in range(1, parts.count):
        if field_of(parts, b, WEIGHT, s) > field_of(parts, heaviest, WEIGHT, s):
            heaviest = b
    shift = field_of(parts, heaviest, SHIFT, s)
    for b in range(parts.count):
        w = field_of(parts, b, WEIGHT, s)
        pairs += weight * w + field_of(parts, b, PAIRS, s)
        weight += w
        deviations += w * (field_of(parts, b, SHIFT, s) - shift) + field_of(parts, b, DEVIATIONS, s)
    w = lane_max(divisor(splat(weight), splat(pairs), ddof))
    return Centre(weight, w, shift, deviations / weight)


cdef inline double block_share(
    Parts parts, Py_ssize_t b, double product, Py_ssize_t i, Centre at_i, Py_ssize_t j, Centre at_j
) noexcept nogil:
    # A block's sum of w (x_i - mean_i) (x_j - mean_j), from that about its own shifts.
    cdef double weight = field_of(parts, b, WEIGHT, i), own_i, own_j
    if weight == 0:
        return 0
    own_i = field_of(parts, b, DEVIATIONS, i) / weight
    own_j = field_of(parts, b, DEVIATIONS, j) / weight
    return product - own_i * own_j * weight + weight * (
        (field_of(parts, b, SHIFT, i) - at_i.shift + (own_i - at_i.offset))
        * (field_of(parts, b, SHIFT, j) - at_j.shift + (own_j - at_j.offset))
    )


cdef inline bint put_one(Output out, Py_ssize_t index, double value) noexcept nogil:
    write_one(out, index, value)
    return isfinite(value)


cdef bint merge_covariance(
    Parts parts, double ddof, cnp.ndarray mean, cnp.ndarray covariance
) except -1:
    cdef vector[Centre] centres = vector[Centre](parts.series)
    cdef Output means = output(mean), out = output(covariance)
    cdef Py_ssize_t height = cnp.PyArray_DIM(covariance, 0), width = cnp.PyArray_DIM(covariance, 1)
    cdef Py_ssize_t i, j, b, pair = 0, skip = parts.series - width
    cdef double value
    cdef bint clean = True
    for i in range(parts.series):
        centres[i] = centre_of(parts, i, ddof)
        clean &= put_one(means, i, centres[i].shift + centres[i].offset)
    for i in range(height):
        for j in range(width if skip else i + 1):
            value = 0
            for b in range(parts.count):
                value += block_share(
                    parts, b, field_of(parts, b, FIELDS, pair), i, centres[i], skip + j,
                    centres[skip + j]
                )
            pair += 1
            value /= centres[0].divisor
            clean &= put_one(out, i * width + j, value)
            if not skip:
                put_one(out, j * width + i, value)
    return clean
