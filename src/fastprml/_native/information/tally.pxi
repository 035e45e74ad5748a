# Adding samples to the cells of a table.
#
# An addition to a cell waits for the one before it, so a small table is kept in COPIES copies
# that take the samples in turn. For a large table `apart`, the distance between copies, is 0.

from fastprml._native.simd.vector cimport LANES, store, vec

cdef enum:
    COPIES = 4

ctypedef fused counter:
    uint32_t
    int64_t
    double


cdef inline void store_integers(int32_t* target, vec x) noexcept nogil:
    # The compiler makes one conversion of this; xsimd has none between types of different sizes.
    cdef double lanes[LANES]
    cdef int i
    store(lanes, x)
    for i in range(LANES):
        target[i] = <int32_t> lanes[i]


cdef inline void tally(
    const uint32_t* cells, const double* weights, Py_ssize_t count, counter* table, Py_ssize_t apart
) noexcept nogil:
    # Only a table of doubles takes weights.
    cdef Py_ssize_t i, j
    for i in range(0, count - 3, 4):
        for j in range(COPIES):
            if counter is double:
                (table + j * apart)[cells[i + j]] += weights[i + j]
            else:
                (table + j * apart)[cells[i + j]] += 1
    for i in range(count & ~3, count):
        if counter is double:
            table[cells[i]] += weights[i]
        else:
            table[cells[i]] += 1


cdef inline void merge_copies(counter* table, Py_ssize_t apart) noexcept nogil:
    # Leaves the sum in the first copy.
    cdef Py_ssize_t i
    for i in range(apart):
        table[i] += table[apart + i] + (table[2 * apart + i] + table[3 * apart + i])
