# The passes that write a result for each class.
#
# Needs: tiles/operands.pxi, tiles/panels.pxi, row_stats.pxi

from libc.stdint cimport uint16_t, uint32_t
from libc.string cimport memcpy

from fastprml._native.simd.vector cimport LANES, load, prefetch, real, store, vec


# The results for the vector at `i` in a line, from what lies there in the source.
ctypedef vec (*Result)(Line* line, Py_ssize_t i, vec source) noexcept nogil


cdef inline void write_lines(
    Result result, bint fetches, bint across, const Work* work, Lines source, Lines target,
    int special
) noexcept nogil:
    cdef Py_ssize_t n, i, last = work.panel.length - LANES
    cdef Line line
    cdef const real* e
    cdef vec last_e
    cdef size_t wanted
    line.across, line.settings = across, work.settings
    for n in range(work.panel.lines):
        e = source.start + n * source.pitch
        line.other = work.other.start + n * work.other.pitch
        line.result = target.start + n * target.pitch
        line.peak = row_stat(work.row_stats[PEAK], n, across)
        line.label = row_stat(work.row_stats[LABEL], n, across)
        line.gain = row_stat(work.row_stats[GAIN], n, across)
        line.target_gain = row_stat(work.row_stats[TARGET_GAIN], n, across)
        line.factor = row_stat(work.row_stats[FACTOR], n, across)
        line.special = row_stat(work.row_stats[special], n, across)
        last_e = load(e + last)
        wanted = target.ahead.start + n * target.ahead.per_line
        for i from 0 <= i < last by LANES:
            if fetches:
                prefetch(<void*> wanted)
                wanted += target.ahead.per_vector
            store(line.result + i, result(&line, i, load(e + i)))
        if fetches:
            prefetch(<void*> wanted)
        store(line.result + last, result(&line, last, last_e))


cdef inline void write_results(
    Result result, bint fetches, const Work* work, Lines source, Lines target, int special
) noexcept nogil:
    # The two may share their memory. It `fetches` the next target if the sweeps were too busy to.
    if work.panel.across:
        write_lines(result, fetches, True, work, source, target, special)
    else:
        write_lines(result, fetches, False, work, source, target, special)


cdef void round_to_bfloat16(const Table* table, const Panel* panel, Lines lines) noexcept nogil:
    # To the nearest, with ties to even. The rows are contiguous, and the lines run along them.
    cdef Py_ssize_t n, i, length = panel.length
    cdef const real* source
    cdef uint16_t* target
    cdef float value
    cdef uint32_t bits
    for n in range(panel.count):
        source = lines.start + n * lines.pitch
        target = <uint16_t*> locate(&table.rows, panel.first + n) + panel.first_class
        for i in range(length):
            value = <float> source[i]
            memcpy(&bits, &value, 4)
            bits = bits + 0x7FFFU + (bits >> 16 & 1U) if value == value else 0x7FC00000U
            target[i] = <uint16_t> (bits >> 16)
