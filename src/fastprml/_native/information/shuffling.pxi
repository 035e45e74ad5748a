# The information of weighted rows as one side is shuffled, in time that the levels do not affect.
#
# Needs: tiles/decoding.pxi, gain.pxi

cimport numpy as cnp
from libc.stdint cimport int32_t, uint64_t
from libcpp.vector cimport vector


cdef struct Shuffling:
    int32_t* codes  # of the side that is shuffled
    const double* weights
    Py_ssize_t levels
    double* sums  # for each level; all 0 between uses
    double* found  # room for one more than the rows


cdef Py_ssize_t find_runs(
    const int32_t* layers, const int32_t* codes, Py_ssize_t rows, Py_ssize_t* starts
) noexcept nogil:
    cdef Py_ssize_t i, count = 1
    starts[0] = 0
    for i in range(1, rows):
        starts[count] = i
        count += (layers[i] != layers[i - 1]) | (codes[i] != codes[i - 1])
    starts[count] = rows
    return count


cdef double entropy_in_runs(
    Shuffling job, const Py_ssize_t* starts, Py_ssize_t runs
) noexcept nogil:
    # The sum, over runs of rows, of their mass times the entropy of their codes.
    cdef Py_ssize_t run, i, level, length, cells = 0
    cdef double mass, total = 0
    for run in range(runs):
        length, mass = starts[run + 1] - starts[run], 0
        for i in range(starts[run], starts[run + 1]):
            job.sums[job.codes[i]] += job.weights[i]
        for i in range(min(length, job.levels)):
            level = job.codes[starts[run] + i] if length < job.levels else i
            job.found[cells], job.sums[level] = job.sums[level], 0
            mass += job.found[cells]
            cells += job.found[cells] > 0
        total += mass * log(mass)
    return total - sum_x_log_x(job.found, cells)


cdef uint64_t shuffle_runs(
    int32_t* codes, const Py_ssize_t* starts, Py_ssize_t runs, uint64_t state
) noexcept nogil:
    # Fisher and Yates's shuffle, from the high bits of Knuth's linear generator.
    cdef Py_ssize_t run, i, j
    for run in range(runs):
        for i in range(starts[run] + 1, starts[run + 1]):
            state = state * 6364136223846793005ULL + 1442695040888963407ULL
            j = starts[run] + ((state >> 32) * <uint64_t> (i - starts[run] + 1) >> 32)
            codes[i], codes[j] = codes[j], codes[i]
    return state


def shuffled_information(
    cnp.ndarray indices, cnp.ndarray weights, Py_ssize_t levels, cnp.ndarray out
):
    """Fill `out` with the mass times the information: as it is, then after each shuffle.

    `indices` is int32, with rows for the layers, the side that stays with the `weights`, and the
    side of so many `levels` that is shuffled within each layer. It is sorted by the first two.
    """
    cdef Py_ssize_t i, n_layers, n_groups, rows = cnp.PyArray_DIM(indices, 1), draws = len(out)
    cdef int32_t* layers = <int32_t*> cnp.PyArray_DATA(indices)
    cdef vector[double] memory = vector[double](levels + rows + 1)
    cdef vector[Py_ssize_t] starts = vector[Py_ssize_t](2 * rows + 2)
    cdef Py_ssize_t* by_layer = starts.data()
    cdef Py_ssize_t* by_group = by_layer + rows + 1
    cdef double* results = doubles_or_null(out)
    cdef Shuffling job = Shuffling(
        layers + 2 * rows, doubles_or_null(weights), levels, memory.data(), memory.data() + levels
    )
    cdef uint64_t state = 0
    with nogil:
        n_layers = find_runs(layers, layers, rows, by_layer)
        n_groups = find_runs(layers, layers + rows, rows, by_group)
        for i in range(draws):
            if i:
                state = shuffle_runs(job.codes, by_layer, n_layers, state)
            results[i] = entropy_in_runs(job, by_layer, n_layers)
            results[i] -= entropy_in_runs(job, by_group, n_groups)
