"""Numbering the distinct values of an array in the order in which they appear."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport Py_EQ, PyObject, PyObject_RichCompareBool
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from fastprml._native.simd.vector cimport prefetch

cnp.import_array()

cdef enum:
    BATCH = 1 << 20  # values between looks at Ctrl-C
    GROUP = 64
    RECENT = 4096

cdef struct Slot:
    uint64_t digest
    const void* value  # its first appearance; NULL in an empty slot
    int32_t code


cdef inline uint64_t mix(uint64_t x) noexcept nogil:
    # One to one, so values of up to 8 bytes are equal whenever their digests are.
    return (x ^ (x >> 32)) * 0x9E3779B97F4A7C15ULL


cdef inline uint64_t word_at(const char* at, Py_ssize_t size) noexcept nogil:
    cdef uint64_t value = 0
    cdef uint32_t half
    cdef Py_ssize_t i
    if size == 8:
        memcpy(&value, at, 8)
    elif size == 4:
        memcpy(&half, at, 4)
        value = half
    else:
        for i in range(size):
            value = value << 8 | <unsigned char> at[i]
    return value


cdef inline uint64_t digest_of(const char* at, Py_ssize_t size) noexcept nogil:
    cdef uint64_t digest = 0
    cdef Py_ssize_t i
    if size <= 8:
        return mix(mix(word_at(at, size)))
    for i in range(0, size - 8, 8):
        digest = mix(digest + word_at(at + i, 8))
    return mix(mix(digest + word_at(at + size - 8, 8)))


cdef struct HashTable:
    Slot* slots
    int bits  # there are 2^bits slots, and the top bits of a digest choose one
    int64_t* firsts  # where each value first appears
    int32_t distinct


cdef inline bint is_full(const HashTable* table) noexcept nogil:
    # A small table is kept nearly empty: a collision costs a mispredicted branch.
    return (table.distinct + GROUP) >> (table.bits - (2 if table.bits < 18 else 1))


cdef inline Slot* first_slot(const HashTable* table, uint64_t digest) noexcept nogil:
    return table.slots + (digest >> (64 - table.bits))


cdef inline Slot* next_slot(const HashTable* table, const Slot* slot) noexcept nogil:
    return table.slots + ((slot - table.slots + 1) & ((1LL << table.bits) - 1))


cdef inline void claim(
    HashTable* table, Slot* slot, uint64_t digest, const void* value, Py_ssize_t position
) noexcept nogil:
    slot.digest, slot.value, slot.code = digest, value, table.distinct
    table.firsts[table.distinct] = position
    table.distinct += 1


cdef cnp.ndarray grow(HashTable* table, int bits):
    # Moves the table to new memory, which the caller must keep: `firsts`, and then the slots.
    if bits > 31:
        raise ValueError("There are over 2**30 distinct labels. Merge some of them.")
    cdef cnp.npy_intp half = 1LL << (bits - 1), space = half + 2 * half * sizeof(Slot) // 8
    cdef cnp.ndarray memory = cnp.PyArray_ZEROS(1, &space, cnp.NPY_INT64, 0)
    cdef HashTable old = table[0]
    cdef Slot* slot
    cdef Py_ssize_t i
    table.bits, table.firsts = bits, <int64_t*> cnp.PyArray_DATA(memory)
    table.slots = <Slot*> (table.firsts + half)
    if old.distinct:
        memcpy(table.firsts, old.firsts, old.distinct * sizeof(int64_t))
        for i in range(1LL << old.bits):
            if old.slots[i].value:
                slot = first_slot(table, old.slots[i].digest)
                while slot.value:
                    slot = next_slot(table, slot)
                slot[0] = old.slots[i]
            if i % BATCH == 0:
                PyErr_CheckSignals()
    return memory


cdef struct Values:
    const char* start
    Py_ssize_t stride
    Py_ssize_t size  # of each
    int32_t* codes


cdef void number_bytes(HashTable* table, Values values, Py_ssize_t first, int count) noexcept nogil:
    # At most GROUP values. Their slots are fetched together, so that the waits for memory overlap.
    cdef uint64_t digests[GROUP]
    cdef const char* value
    cdef Slot* slot
    cdef int i
    for i in range(count):
        digests[i] = digest_of(values.start + (first + i) * values.stride, values.size)
        prefetch(first_slot(table, digests[i]))
    for i in range(count):
        value, slot = values.start + (first + i) * values.stride, first_slot(table, digests[i])
        while slot.value != NULL and (
            slot.digest != digests[i] or values.size > 8 and memcmp(slot.value, value, values.size)
        ):
            slot = next_slot(table, slot)
        if not slot.value:
            claim(table, slot, digests[i], value, first + i)
        values.codes[first + i] = slot.code


cdef struct Recent:
    # A column of strings often repeats the same few objects, which their addresses identify.
    PyObject* addresses[RECENT]
    int32_t codes[RECENT]


cdef int number_objects(
    HashTable* table, Values values, Py_ssize_t first, int count, Recent* recent
) except -1:
    # As `number_bytes`, by Python's equality. A float NaN equals nothing, and gets -1.
    cdef uint64_t digests[GROUP]
    cdef PyObject* unknown[GROUP]
    cdef Py_ssize_t places[GROUP]
    cdef PyObject* address
    cdef Slot* slot
    cdef int i, at, found = 0
    for i in range(count):
        memcpy(&address, values.start + (first + i) * values.stride, sizeof(address))
        if not address:
            address = <PyObject*> None
        at = mix(<size_t> address) >> 52
        values.codes[first + i] = recent.codes[at]
        unknown[found], places[found] = address, first + i
        found += recent.addresses[at] != address
        prefetch(address)
    for i in range(found):
        digests[i] = mix(mix(hash(<object> unknown[i])))
        prefetch(first_slot(table, digests[i]))
    for i in range(found):
        prefetch(first_slot(table, digests[i]).value)
    for i in range(found):
        value, slot = <object> unknown[i], first_slot(table, digests[i])
        while slot.value != NULL and not (
            slot.digest == digests[i]
            and PyObject_RichCompareBool(<object> <PyObject*> slot.value, value, Py_EQ)
        ):
            slot = next_slot(table, slot)
        if slot.value == NULL and not (isinstance(value, float) and value != value):
            claim(table, slot, digests[i], unknown[i], places[i])
        at = mix(<size_t> unknown[i]) >> 52
        recent.addresses[at], recent.codes[at] = unknown[i], slot.code if slot.value != NULL else -1
        values.codes[places[i]] = recent.codes[at]
    return 0


def number(cnp.ndarray array, cnp.ndarray codes):
    """Number 1-D values into the int32 `codes`: objects by equality, and others by their bytes.

    Returns the position at which each first appears.
    """
    cdef Py_ssize_t i = 0, stop, total = cnp.PyArray_SIZE(array)
    cdef bint objects = array.descr.kind == b"O"
    cdef Values values
    cdef HashTable table
    cdef Recent recent
    values.start, values.stride = cnp.PyArray_BYTES(array), cnp.PyArray_STRIDE(array, 0)
    values.size, values.codes = cnp.PyArray_ITEMSIZE(array), <int32_t*> cnp.PyArray_DATA(codes)
    table.distinct = 0
    if objects:
        memset(&recent, 0, sizeof(recent))
    memory = grow(&table, 12 if total > 4096 else 9)
    while i < total:
        if is_full(&table):
            memory = grow(&table, table.bits + (2 if table.bits < 20 else 1))
        stop = min(total, i + BATCH)
        if objects:
            while i < stop and not is_full(&table):
                number_objects(&table, values, i, min(stop - i, <Py_ssize_t> GROUP), &recent)
                i = min(stop, i + GROUP)
        else:
            with nogil:
                while i < stop and not is_full(&table):
                    number_bytes(&table, values, i, min(stop - i, <Py_ssize_t> GROUP))
                    i = min(stop, i + GROUP)
        PyErr_CheckSignals()
    return memory[: table.distinct]


def recode(cnp.ndarray codes, cnp.ndarray ranks):
    """Replace each contiguous int32 code, other than -1, by its entry in the int64 `ranks`."""
    cdef int32_t* at = <int32_t*> cnp.PyArray_DATA(codes)
    cdef const int64_t* places = <const int64_t*> cnp.PyArray_DATA(ranks)
    cdef Py_ssize_t i, size = cnp.PyArray_SIZE(codes)
    cdef uint32_t known = cnp.PyArray_SIZE(ranks)
    with nogil:
        for i in range(size):
            at[i] = places[at[i]] if <uint32_t> at[i] < known else -1
