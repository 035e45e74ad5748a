# Whole rows of a tile, whichever way it is arranged.


cdef const real* LANE_NUMBERS = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]


cdef inline mask first_lanes(Py_ssize_t count) noexcept nogil:
    return load(LANE_NUMBERS) < <real> count


cdef inline vec column_numbers(Py_ssize_t k, bint across) noexcept nogil:
    if across:
        return splat(k)
    return load(LANE_NUMBERS) + <real> (k * LANES)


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
