# Long sums, and the lanes that take part in them.

from fastprml._native.simd.vector cimport INF, SINGLE, absolute, load, mask, only, real, splat, vec


cdef extern from * nogil:
    """
    static const REAL lane_numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    """
    const real* LANE_NUMBERS "lane_numbers"

cdef enum:
    RUN = 32  # vectors that are summed plainly, before their sum joins a total

cdef struct Total:
    vec value, lost


cdef inline vec lane_numbers() noexcept nogil:
    return load(LANE_NUMBERS)


cdef inline mask first_lanes(Py_ssize_t count) noexcept nogil:
    return lane_numbers() < <real> count


cdef inline void carry(vec* total, vec* part) noexcept nogil:
    # Kahan's step: `part` goes into `total`, and is left with what the addition lost.
    cdef vec both = total[0] + part[0]
    part[0] = only(absolute(both) < INF, (total[0] - both) + part[0])
    total[0] = both


cdef inline Total no_total() noexcept nogil:
    return Total(splat(0), splat(0))


cdef inline void add_run(Total* total, vec run) noexcept nogil:
    # In float32 too, a row of any length is then good to RUN roundings.
    if SINGLE:
        total.lost = total.lost + run
        carry(&total.value, &total.lost)
    else:
        total.value = total.value + run
