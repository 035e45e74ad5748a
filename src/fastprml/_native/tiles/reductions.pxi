# Whole rows of a tile, whichever way it is arranged.

from fastprml._native.simd.sums cimport lane_numbers
from fastprml._native.simd.vector cimport LANES, lane_max, lane_min, lane_sum, real, splat, vec


cdef inline vec column_numbers(Py_ssize_t k, bint across) noexcept nogil:
    if across:
        return splat(k)
    return lane_numbers() + <real> (k * LANES)


cdef inline vec row_sum(vec x, bint across) noexcept nogil:
    if across:
        return x
    return splat(lane_sum(x))


cdef inline vec row_max(vec x, bint across) noexcept nogil:
    if across:
        return x
    return splat(lane_max(x))


cdef inline vec row_min(vec x, bint across) noexcept nogil:
    if across:
        return x
    return splat(lane_min(x))
