# The sums of products that every fit is made of, over a table of one group of rows.
#
# The table has 8 vectors for each term: the term's values times the root of each row's weight.
# Gram matrices are packed by rows of the lower triangle.

from fastprml._native.simd.double_double cimport (
    dd, exact_sum, lanes_of, negated, plus, renormalize, scaled, times,
)
from fastprml._native.simd.vector cimport fma, fms, fnma, splat, vec


cdef inline Py_ssize_t triangle(Py_ssize_t side) noexcept nogil:
    return side * (side + 1) // 2


cdef inline vec pick(const vec* values, int lane) noexcept nogil:
    # One lane's value in every lane, or all of them as they are for a negative `lane`.
    return values[0] if lane < 0 else splat(lanes_of(values)[lane])


cdef inline void next_term(
    const vec* parent, const vec* x, vec node, vec scale, vec* term
) noexcept nogil:
    # parent (x - node) scale. The scale is a power of two, so the factor is rounded once.
    cdef vec offset = node * scale
    cdef int u
    for u in range(8):
        term[u] = parent[u] * fms(x[u], scale, offset)


cdef inline vec group_dot(const vec* a, const vec* b) noexcept nogil:
    cdef vec total = a[0] * b[0]
    cdef int u
    for u in range(1, 8):
        total = fma(a[u], b[u], total)
    return total


cdef inline void add_products(
    const vec* values, const vec* table, Py_ssize_t terms, vec* sums
) noexcept nogil:
    cdef vec held[8]  # in registers, so that a product costs one load
    cdef Py_ssize_t k
    for k in range(8):
        held[k] = values[k]
    for k in range(terms):
        sums[k] = sums[k] + group_dot(held, table + 8 * k)


cdef inline void add_gram(const vec* table, Py_ssize_t terms, vec* gram) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(terms):
        add_products(table + 8 * k, table, k + 1, gram)
        gram += k + 1


cdef inline void subtract_term(vec* residual, vec coefficient, const vec* term) noexcept nogil:
    cdef int u
    for u in range(8):
        residual[u] = fnma(coefficient, term[u], residual[u])


# The same in double-double, over the first `used` vectors of the group.

cdef inline dd exact_factor(vec x, vec node, vec scale) noexcept nogil:
    return scaled(exact_sum(x, -node), scale)


cdef inline void next_term_exactly(
    const dd* parent, const vec* x, vec node, vec scale, int used, dd* term
) noexcept nogil:
    cdef int u
    for u in range(used):
        term[u] = times(parent[u], exact_factor(x[u], node, scale))


cdef inline void horner_step_exactly(
    dd* curve, const vec* x, vec node, vec scale, dd coefficient
) noexcept nogil:
    cdef int u
    for u in range(8):
        curve[u] = plus(times(curve[u], exact_factor(x[u], node, scale)), coefficient)


cdef inline void subtract_term_exactly(
    dd* residual, dd coefficient, const dd* term, int used
) noexcept nogil:
    cdef dd opposite = negated(coefficient)
    cdef int u
    for u in range(used):
        residual[u] = plus(residual[u], times(opposite, term[u]))


cdef inline void add_products_exactly(
    const dd* values, const dd* table, Py_ssize_t terms, int used, dd* sums
) noexcept nogil:
    cdef dd total
    cdef Py_ssize_t k, u
    for k in range(terms):
        total = sums[k]
        for u in range(used):
            total = plus(total, times(values[u], table[8 * k + u]))
        sums[k] = renormalize(total)
