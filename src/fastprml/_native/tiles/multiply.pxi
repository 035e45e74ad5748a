# A small matrix times each row of a tile that lies across the lanes.

from fastprml._native.simd.vector cimport LANES, fma, load, real, splat, store, vec


cdef inline void multiply_lines(
    const real* matrix, Py_ssize_t lines, Py_ssize_t width, Py_ssize_t terms,
    const real* tile, real* result,
) noexcept nogil:
    # Several lines at once share each load and hide the latency of the sums.
    cdef Py_ssize_t line, k
    cdef vec[8] sums
    cdef vec x
    for line in range(lines):
        sums[line] = splat(0)
    for k in range(terms):
        x = load(tile + k * LANES)
        for line in range(lines):
            sums[line] = fma(x, splat(matrix[line * width + k]), sums[line])
    for line in range(lines):
        store(result + line * LANES, sums[line])


cdef inline void multiply(
    const real* matrix, Py_ssize_t height, Py_ssize_t width, bint lower, const real* tile,
    real* result,
) noexcept nogil:
    """`matrix` is in C order. If it is a `lower` triangle, most of its zeros are skipped."""
    cdef Py_ssize_t lines, terms, top = 0
    while top < height:
        lines = height - top
        lines = 8 if lines >= 8 else 4 if lines >= 4 else 2 if lines >= 2 else 1
        terms = top + lines if lower else width
        if lines == 8:
            multiply_lines(matrix + top * width, 8, width, terms, tile, result + top * LANES)
        elif lines == 4:
            multiply_lines(matrix + top * width, 4, width, terms, tile, result + top * LANES)
        elif lines == 2:
            multiply_lines(matrix + top * width, 2, width, terms, tile, result + top * LANES)
        else:
            multiply_lines(matrix + top * width, 1, width, terms, tile, result + top * LANES)
        top += lines
