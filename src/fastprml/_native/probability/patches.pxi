# A patch of a matrix product, summed in registers. BLAS would start threads of its own, and could
# not check or centre the rows while they are in the cache.

from fastprml._native.simd.vector cimport LANES, fma, load, minimum, real, splat, vec


cdef extern from *:
    enum:  # so many sums leave four registers for the factors
        PATCH_ROWS "(sizeof(glue::vec) == 64 ? 8 : 4)"
        PATCH_VECTORS "3"


cdef struct Factors:
    const char* left  # the entry [row, term] is `rows[row] + term * step` bytes on
    const Py_ssize_t* rows
    Py_ssize_t step
    const real* right  # the entry [term, column] is `term * pitch + column` on
    Py_ssize_t pitch, terms


cdef inline vec multiply_patch(Factors factors, int vectors, vec* sums) noexcept nogil:
    """Fill `sums[row * vectors + vector]`. Returns the least of 0 and the left factors."""
    cdef Py_ssize_t term
    cdef int row, v
    cdef vec[PATCH_VECTORS] right
    cdef vec[4] lows
    cdef vec x
    for row in range(PATCH_ROWS):
        lows[row & 3] = splat(0)
        for v in range(vectors):
            sums[row * vectors + v] = splat(0)
    for term in range(factors.terms):
        for v in range(vectors):
            right[v] = load(factors.right + term * factors.pitch + v * LANES)
        for row in range(PATCH_ROWS):
            x = splat((<const real*> (factors.left + term * factors.step + factors.rows[row]))[0])
            lows[row & 3] = minimum(lows[row & 3], x)
            for v in range(vectors):
                sums[row * vectors + v] = fma(x, right[v], sums[row * vectors + v])
    return minimum(minimum(lows[0], lows[1]), minimum(lows[2], lows[3]))
