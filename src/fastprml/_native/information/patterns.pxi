# Counting the bit patterns of samples of one or two bytes, such as pixels, with no arithmetic.
#
# Bytes are counted in pairs, which halves the additions, and the pairs are taken apart at the end.
#
# Needs: tiles/decoding.pxi, tiles/operands.pxi, tiles/runs.pxi

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy, memset

from fastprml._native.run.pool cimport Block, Plan, launch, limited, plan

cdef enum:
    WORDS = 65536
    WORDS_APART = WORDS + 80  # or the two copies of a count would compete for one cache set
    PATTERN_CHUNK = 4096  # samples

cdef struct WordTable:
    uint32_t copies[2][WORDS_APART]  # a run of equal samples would wait for one count
    Py_ssize_t size  # the counts from here on have not been cleared, and no word has needed them
    int odd_byte  # the last of an odd number, or -1

cdef struct PatternJob:
    Operand samples
    WordTable* tables  # one for each seat


cdef void tally_words(const char* words, Py_ssize_t count, WordTable* table) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef uint16_t word, bits = 0
    cdef uint32_t pairs[4]
    for i in range(count if table.size < WORDS else 0):
        memcpy(&word, words + 2 * i, 2)
        bits |= word
    for j in range(2 if bits >= table.size else 0):
        memset(table.copies[j] + table.size, 0, (bits + 1 - table.size) * sizeof(uint32_t))
    table.size = max(table.size, bits + 1)
    for i in range(0, count - 7, 8):
        memcpy(pairs, words + 2 * i, 16)
        for j in range(4):
            table.copies[0][pairs[j] & 0xFFFF] += 1
            table.copies[1][pairs[j] >> 16] += 1
    for i in range(count & ~7, count):
        memcpy(&word, words + 2 * i, 2)
        table.copies[0][word] += 1


cdef bint pattern_block(const void* address, Block* block) noexcept nogil:
    cdef const PatternJob* job = <const PatternJob*> address
    cdef long double packed[PATTERN_CHUNK]
    cdef Py_ssize_t first, count, size = job.samples.encoding.size
    cdef Run run
    for first from block.start <= first < block.stop by PATTERN_CHUNK:
        count = min(block.stop - first, <Py_ssize_t> PATTERN_CHUNK)
        run = run_in(&job.samples, first, count, packed)
        if run.stride != size:
            pack(run.encoding, run.start, run.stride, count, <char*> packed)
            run.start = <char*> packed
        tally_words(run.start, count * size // 2, job.tables + block.seat)
        if count * size % 2:
            job.tables[block.seat].odd_byte = <uint8_t> run.start[count - 1]
    return True


cdef void add_words(const WordTable* table, bint as_bytes, int64_t* counts) noexcept nogil:
    cdef Py_ssize_t i, first
    cdef int64_t both, total
    if not as_bytes:
        for i in range(table.size):
            counts[i] += <int64_t> table.copies[0][i] + table.copies[1][i]
        return
    for first in range(0, table.size, 256):
        total = 0
        for i in range(min(table.size - first, 256)):
            both = <int64_t> table.copies[0][first + i] + table.copies[1][first + i]
            counts[i] += both
            total += both
        counts[first // 256] += total
    if table.odd_byte >= 0:
        counts[table.odd_byte] += 1


def count_patterns(cnp.ndarray samples):
    """As `np.bincount` of under 2^32 uint8 or uint16 samples, but there may be zeros at the end."""
    cdef Walk walk
    cdef PatternJob job
    cdef bint as_bytes = cnp.PyArray_ITEMSIZE(samples) == 1
    plan_walk(&walk, samples, NO_AXIS, True)
    describe(&job.samples, samples, &walk, False)
    cdef Plan blocks = plan(cnp.PyArray_SIZE(samples), 0.12 * cnp.PyArray_ITEMSIZE(samples))
    blocks = limited(blocks, 1, blocks.size, PATTERN_CHUNK)
    blocks.seats = min(blocks.seats, blocks.size // (4 * WORDS) + 1)  # each table costs a pass
    cdef cnp.npy_intp seat, size = blocks.seats * sizeof(WordTable)
    cdef cnp.ndarray memory = cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, 0)
    job.tables = <WordTable*> cnp.PyArray_DATA(memory)
    for seat in range(blocks.seats):
        job.tables[seat].size, job.tables[seat].odd_byte = 0, -1
    launch(pattern_block, &job, blocks)
    size = 256
    for seat in range(0 if as_bytes else blocks.seats):
        size = max(size, job.tables[seat].size)
    cdef cnp.ndarray counts = cnp.PyArray_ZEROS(1, &size, cnp.NPY_INT64, 0)
    for seat in range(blocks.seats):
        add_words(job.tables + seat, as_bytes, <int64_t*> cnp.PyArray_DATA(counts))
    return counts
