# The weights of a panel of rows, and its share of the sums over rows. All of it is in float64.
#
# Needs: operands.pxi, conversion.pxi

from libc.math cimport INFINITY

from fastprml._native.simd.doubles cimport (
    DOUBLE_LANES, doubles, doubles_all, doubles_load, doubles_mask, doubles_only, doubles_splat,
    doubles_sum, narrow, widen,
)
from fastprml._native.simd.logarithm cimport log_normal, logarithm
from fastprml._native.simd.vector cimport (
    LANES, SMALLEST_NORMAL, all_lanes, only, prefetch, real, vec,
)


cdef struct Totals:
    double loss
    double weight
    bint valid  # no label, weight or probability has been out of its range


cdef inline Py_ssize_t whole_vectors(Py_ssize_t count) noexcept nogil:
    return (count + LANES - 1) & -LANES


cdef inline vec weighted(vec weight, vec value) noexcept nogil:
    # A weight of 0 hides any value.
    return only(weight != 0.0, weight * value)


cdef inline vec log_probability(vec p) noexcept nogil:
    return log_normal(p) if all_lanes(p >= SMALLEST_NORMAL) else logarithm(p)


cdef inline doubles doubles_weighted(doubles weight, doubles value) noexcept nogil:
    return doubles_only(weight != 0.0, weight * value)


cdef inline doubles_mask every_lane() noexcept nogil:
    return doubles_splat(0) == 0.0


cdef void read_doubles(
    const Operand* operand, Py_ssize_t start, Py_ssize_t count, double* target
) noexcept nogil:
    # An operand that was not given reads as 1. The last vector is filled up with 0.
    cdef Py_ssize_t i
    cdef size_t later
    if operand.data:
        read_as(operand, 0, start, count, target)
        if operand.strides[0] == operand.encoding.size and count > 64:
            later = <size_t> locate(operand, start) + 2 * count * operand.strides[0]
            for i from 0 <= i < count * operand.strides[0] by 64:
                prefetch(<void*> (later + i))
    else:
        for i in range(count):
            target[i] = 1
    for i in range(count, whole_vectors(count)):
        target[i] = 0


cdef void read_weights(
    const Operand* operand, Py_ssize_t start, Py_ssize_t count, double* weights, Totals* totals
) noexcept nogil:
    cdef Py_ssize_t i
    cdef doubles_mask valid = every_lane()
    read_doubles(operand, start, count, weights)
    if operand.data:
        for i from 0 <= i < count by DOUBLE_LANES:
            valid = valid & (doubles_load(weights + i) >= 0.0) & (
                doubles_load(weights + i) < INFINITY
            )
        totals.valid &= doubles_all(valid)


cdef void check_range(
    const real* values, double lowest, double highest, const double* weights, Py_ssize_t count,
    Totals* totals,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef doubles_mask valid = every_lane()
    cdef doubles value
    for i from 0 <= i < count by DOUBLE_LANES:
        value = widen(values + i)
        valid = valid & (
            (value >= lowest) & (value <= highest) | (doubles_load(weights + i) == 0.0)
        )
    totals.valid &= doubles_all(valid)


cdef double weighted_sum(
    const double* weights, const real* values, Py_ssize_t count
) noexcept nogil:
    # Without `values`, the sum of the weights.
    cdef Py_ssize_t i
    cdef doubles total = doubles_splat(0)
    if values:
        for i from 0 <= i < count by DOUBLE_LANES:
            total = total + doubles_weighted(doubles_load(weights + i), widen(values + i))
    else:
        for i from 0 <= i < count by DOUBLE_LANES:
            total = total + doubles_load(weights + i)
    return doubles_sum(total)


cdef void apply_weights(const double* weights, real* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i from 0 <= i < count by DOUBLE_LANES:
        narrow(values + i, doubles_weighted(doubles_load(weights + i), widen(values + i)))


cdef void scale_weights(
    const double* weights, double scale, Py_ssize_t count, real* factors
) noexcept nogil:
    cdef Py_ssize_t i
    for i from 0 <= i < whole_vectors(count) by DOUBLE_LANES:
        narrow(factors + i, doubles_load(weights + i) * scale)


cdef inline tuple as_tuple(Totals totals):
    return totals.loss, totals.weight, totals.valid
