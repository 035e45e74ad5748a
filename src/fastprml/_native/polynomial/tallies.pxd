from fastprml._native.simd.logarithm cimport log_normal, logarithm
from fastprml._native.simd.vector cimport INF, all_lanes, maximum, minimum, select, splat, vec


cdef inline vec count_present(const vec* root) noexcept nogil:
    cdef vec count = splat(0)
    cdef int u
    for u in range(8):
        count = select(root[u] != 0.0, count + 1.0, count)
    return count


cdef inline vec minus_lightest(const vec* root, Py_ssize_t groups, vec so_far) noexcept nogil:
    cdef vec part
    cdef Py_ssize_t group, u
    for group in range(groups):
        part = splat(INF)
        for u in range(8):
            part = select(root[8 * group + u] != 0.0, minimum(part, root[8 * group + u]), part)
        so_far = maximum(so_far, -part)
    return so_far


cdef inline vec log_present(const vec* root, Py_ssize_t groups) noexcept nogil:
    # The sum of the logarithms of the nonzero roots: one logarithm, if their product is in range.
    cdef vec total = splat(1), part
    cdef Py_ssize_t group, u
    for group in range(groups):
        part = splat(1)
        for u in range(8):
            part = select(root[8 * group + u] != 0.0, part * root[8 * group + u], part)
        total = total * part
    if all_lanes((total > 1e-200) & (total < 1e200)):
        return log_normal(total)
    total = splat(0)
    for u in range(8 * groups):
        total = select(root[u] != 0.0, total + logarithm(root[u]), total)
    return total
