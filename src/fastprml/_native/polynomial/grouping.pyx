"""Bringing together the rows that have the same key, in their own order."""

cimport numpy as cnp
from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint16_t, uint64_t
from libc.string cimport memcpy, memmove, memset
from libcpp.vector cimport vector

from fastprml._native.run.pool cimport Block, Plan, launch, limited, one_by_one, plan, scratch
from fastprml._native.simd.vector cimport prefetch

cnp.import_array()

ctypedef fused key:
    int32_t
    int64_t

cdef enum:
    MOST_COLUMNS = 3
    STRETCH = 128  # keys that are surveyed at a time

cdef struct Keys:
    const void* data
    bint wide  # whether they have 64 bits, and not 32

cdef struct Survey:
    int64_t lowest, highest, changes, descents

cdef struct Runs:
    Keys keys
    Survey* surveys  # of each block
    Py_ssize_t* starts  # of the runs that each block finds, from its own first row

cdef struct Partition:
    Keys keys
    int64_t lowest
    int shift  # a bucket holds 2^shift keys
    Py_ssize_t buckets, columns
    Py_ssize_t* places  # for each block and bucket: its count, and then its next free row
    const uint64_t* sources[MOST_COLUMNS]
    uint64_t* targets[MOST_COLUMNS]
    uint16_t* rests  # of each moved row: its key's place in the bucket
    Py_ssize_t* bounds  # the first row of each key


cdef Keys keys_of(cnp.ndarray array) noexcept:
    return Keys(cnp.PyArray_DATA(array), cnp.PyArray_ITEMSIZE(array) == 8)


cdef inline Survey survey_keys(const key* keys, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef int64_t lowest = keys[start], highest = lowest, changes = 0, descents = 0
    cdef Py_ssize_t i
    for i in range(max(start, 1), stop):
        lowest, highest = min(lowest, <int64_t> keys[i]), max(highest, <int64_t> keys[i])
        changes += keys[i] != keys[i - 1]
        descents += keys[i] < keys[i - 1]
    return Survey(lowest, highest, changes, descents)


cdef inline void survey_rows(const Runs* job, const key* keys, Block* block) noexcept nogil:
    # While the keys ascend, a stretch in which they change is read again, from the cache.
    cdef Survey whole = Survey(INT64_MAX, INT64_MIN, block.start == 0, 0), part
    cdef Py_ssize_t* starts = job.starts + block.start
    cdef Py_ssize_t start, stop, i
    starts[0] = 0
    for start from block.start <= start < block.stop by STRETCH:
        stop = min(start + STRETCH, block.stop)
        for i from start <= i < stop by 8:
            prefetch(keys + i + 8 * STRETCH)
        part = survey_keys(keys, start, stop)
        whole.lowest, whole.highest = min(whole.lowest, part.lowest), max(
            whole.highest, part.highest
        )
        whole.descents += part.descents
        i = max(start, 1)
        while part.changes and not whole.descents:
            starts[whole.changes] = i
            whole.changes += keys[i] != keys[i - 1]
            part.changes -= keys[i] != keys[i - 1]
            i += 1
    job.surveys[block.index] = whole


cdef bint survey_block(const void* address, Block* block) noexcept nogil:
    cdef const Runs* job = <const Runs*> address
    if job.keys.wide:
        survey_rows(job, <int64_t*> job.keys.data, block)
    else:
        survey_rows(job, <int32_t*> job.keys.data, block)
    return True


def survey(cnp.ndarray keys, cnp.ndarray starts):
    """The lowest and highest of some contiguous keys; and how many runs they have, if sorted.

    Those runs' first rows then lead `starts`, which is as long as `keys`.
    """
    cdef Plan blocks = plan(cnp.PyArray_SIZE(keys), 0.2)
    cdef vector[Survey] surveys = vector[Survey](blocks.count)
    cdef Runs job = Runs(keys_of(keys), surveys.data(), <Py_ssize_t*> cnp.PyArray_DATA(starts))
    cdef int64_t lowest = INT64_MAX, highest = INT64_MIN, descents = 0, runs = 0, i
    launch(survey_block, &job, blocks)
    for i in range(blocks.count):
        lowest, highest = min(lowest, surveys[i].lowest), max(highest, surveys[i].highest)
        descents += surveys[i].descents
        memmove(
            job.starts + runs, job.starts + i * blocks.step, surveys[i].changes * sizeof(Py_ssize_t)
        )
        runs += surveys[i].changes
    return lowest, highest, 0 if descents else runs


cdef inline void count_keys(const Partition* job, const key* keys, Block* block) noexcept nogil:
    cdef Py_ssize_t* counts = job.places + block.index * job.buckets
    cdef Py_ssize_t i, lowest = job.lowest, shift = job.shift
    for i in range(block.start, block.stop):
        counts[(keys[i] - lowest) >> shift] += 1


cdef bint count_block(const void* address, Block* block) noexcept nogil:
    cdef const Partition* job = <const Partition*> address
    if job.keys.wide:
        count_keys(job, <int64_t*> job.keys.data, block)
    else:
        count_keys(job, <int32_t*> job.keys.data, block)
    return True


cdef inline void move_rows(Partition job, const key* keys, Block* block) noexcept nogil:
    cdef Py_ssize_t* places = job.places + block.index * job.buckets
    cdef Py_ssize_t i, own, place
    for i in range(block.start, block.stop):
        own = keys[i] - job.lowest
        place = places[own >> job.shift]
        places[own >> job.shift] = place + 1
        job.targets[0][place], job.targets[1][place] = job.sources[0][i], job.sources[1][i]
        # The hardware follows only a few streams.
        prefetch(job.targets[0] + place + 8)
        prefetch(job.targets[1] + place + 8)
        if job.columns > 2:
            job.targets[2][place] = job.sources[2][i]
            prefetch(job.targets[2] + place + 8)
        if job.shift:
            job.rests[place] = own & ((1 << job.shift) - 1)
            prefetch(job.rests + place + 32)


cdef bint move_block(const void* address, Block* block) noexcept nogil:
    cdef const Partition* job = <const Partition*> address
    if job.keys.wide:
        move_rows(job[0], <int64_t*> job.keys.data, block)
    else:
        move_rows(job[0], <int32_t*> job.keys.data, block)
    return True


cdef bint sort_block(const void* address, Block* block) noexcept nogil:
    # Sorts a bucket where it lies. It is small enough for the cache, unless a few keys fill it.
    cdef const Partition* job = <const Partition*> address
    cdef Py_ssize_t width = 1 << job.shift, i, column, place
    cdef Py_ssize_t* bounds = job.bounds + block.start * width
    cdef Py_ssize_t start = bounds[0], rows = bounds[width] - start
    cdef const uint16_t* rests = job.rests + start
    cdef Py_ssize_t* places = <Py_ssize_t*> scratch(block, width * sizeof(Py_ssize_t))
    cdef uint64_t* held = <uint64_t*> scratch(block, job.columns * rows * 8)
    cdef const uint64_t* x = job.targets[0] + start
    cdef const uint64_t* y = job.targets[1] + start
    cdef const uint64_t* weights = job.targets[2] + start if job.columns > 2 else NULL
    memset(places, 0, width * sizeof(Py_ssize_t))
    for i in range(rows):
        places[rests[i]] += 1
    place = 0
    for i in range(width):
        if i:
            bounds[i] = start + place
        places[i], place = place, place + places[i]
    for i in range(rows):
        place = places[rests[i]]
        places[rests[i]] = place + 1
        held[place], held[rows + place] = x[i], y[i]
        if weights:
            held[2 * rows + place] = weights[i]
    for column in range(job.columns):
        memcpy(job.targets[column] + start, held + column * rows, rows * 8)
    return True


def partition(
    cnp.ndarray keys, int64_t lowest, int shift, list sources, list targets, cnp.ndarray rests,
    cnp.ndarray bounds,
):
    """Copy two or three contiguous columns of 8 bytes in the order of their keys.

    `bounds` gets the first row of each key from `lowest`, for whole buckets of 2^shift, and then
    the end. `rests` is memory for two bytes a row.
    """
    cdef Partition job
    cdef Py_ssize_t rows = cnp.PyArray_SIZE(keys), i, bucket, place = 0
    cdef Py_ssize_t* count
    job.keys, job.lowest, job.shift, job.columns = keys_of(keys), lowest, shift, len(sources)
    job.buckets = (cnp.PyArray_SIZE(bounds) - 1) >> shift
    job.rests = <uint16_t*> cnp.PyArray_DATA(rests)
    job.bounds = <Py_ssize_t*> cnp.PyArray_DATA(bounds)
    for i in range(job.columns):
        job.sources[i] = <const uint64_t*> cnp.PyArray_DATA(sources[i])
        job.targets[i] = <uint64_t*> cnp.PyArray_DATA(targets[i])
    cdef Plan blocks = limited(plan(rows, 2), 256 * job.buckets, rows, 1)
    cdef vector[Py_ssize_t] places = vector[Py_ssize_t](blocks.count * job.buckets)
    job.places = places.data()
    launch(count_block, &job, blocks)
    for bucket in range(job.buckets):
        job.bounds[bucket << shift] = place
        for i in range(blocks.count):
            count = job.places + i * job.buckets + bucket
            count[0], place = place, place + count[0]
    job.bounds[job.buckets << shift] = rows
    launch(move_block, &job, blocks)
    if shift:
        launch(sort_block, &job, one_by_one(job.buckets, 2.0 * rows))


def undo_swaps(cnp.ndarray draws, cnp.npy_uint32 left, cnp.ndarray codes):
    """Follow NumPy's shuffle, with `left` places to go, through fewer raw `draws` of 32 bits.

    Gives how many places are then left. The swaps are undone in the bytes of `codes`, if any.
    """
    cdef cnp.npy_uint32* partners = <cnp.npy_uint32*> cnp.PyArray_DATA(draws)
    cdef cnp.npy_uint32 last = left - 1, bits = <cnp.npy_uint32> -1, partner
    cdef char* code = <char*> (NULL if codes is None else cnp.PyArray_DATA(codes))
    cdef Py_ssize_t count = cnp.PyArray_SIZE(draws), swaps = 0, i
    with nogil:
        for i in range(count):
            while bits >> 1 >= last:
                bits >>= 1
            partners[swaps] = partner = partners[i] & bits
            swaps += partner <= last  # or else the draw is rejected
            last = left - 1 - swaps
        for i in range(swaps if code else 0):
            partner, last = partners[swaps - 1 - i], left - swaps + i
            code[partner], code[last] = code[last], code[partner]
    return left - swaps
