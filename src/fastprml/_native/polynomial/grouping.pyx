"""Bringing together the rows that have the same key, in their own order."""

cimport numpy as cnp
from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint16_t, uint64_t
from libc.string cimport memcpy, memset
from libcpp.vector cimport vector

from fastprml._native.run.pool cimport Block, Plan, launch, limited, one_by_one, plan, scratch
from fastprml._native.simd.vector cimport prefetch

cnp.import_array()

ctypedef fused key:
    int32_t
    int64_t

cdef enum:
    MOST_COLUMNS = 3

cdef struct Keys:
    const void* data
    bint wide  # whether they have 64 bits, and not 32

cdef struct Survey:
    int64_t lowest, highest, changes, descents

cdef struct Runs:
    Keys keys
    Survey* surveys  # of each block
    Py_ssize_t* starts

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
    cdef int64_t lowest = keys[start], highest = lowest, changes = start == 0, descents = 0
    cdef Py_ssize_t i
    for i in range(max(start, 1), stop):
        lowest, highest = min(lowest, <int64_t> keys[i]), max(highest, <int64_t> keys[i])
        changes += keys[i] != keys[i - 1]
        descents += keys[i] < keys[i - 1]
    return Survey(lowest, highest, changes, descents)


cdef bint survey_block(const void* address, Block* block) noexcept nogil:
    cdef const Runs* job = <const Runs*> address
    if job.keys.wide:
        job.surveys[block.index] = survey_keys(<int64_t*> job.keys.data, block.start, block.stop)
    else:
        job.surveys[block.index] = survey_keys(<int32_t*> job.keys.data, block.start, block.stop)
    return True


cdef inline void find_runs(
    const key* keys, Py_ssize_t row, Py_ssize_t stop, Py_ssize_t* starts, Py_ssize_t count
) noexcept nogil:
    # The keys ascend. Long runs are skipped in strides, and short ones found without a branch.
    cdef Py_ssize_t found = 0, i
    if row == 0:
        starts[0], found, row = 0, 1, 1
    while found < count and row < stop:
        if row + 16 > stop or keys[row + 15] != keys[row - 1]:
            for i in range(row, min(row + 16, stop)):
                starts[found] = i
                found += keys[i] != keys[i - 1]
                if found == count:
                    return
        row += 16


cdef bint runs_block(const void* address, Block* block) noexcept nogil:
    cdef const Runs* job = <const Runs*> address
    cdef Py_ssize_t before = job.surveys[block.index - 1].changes if block.index else 0
    cdef Py_ssize_t count = job.surveys[block.index].changes - before
    if job.keys.wide:
        find_runs(<int64_t*> job.keys.data, block.start, block.stop, job.starts + before, count)
    else:
        find_runs(<int32_t*> job.keys.data, block.start, block.stop, job.starts + before, count)
    return True


def survey(cnp.ndarray keys):
    """The lowest and highest of some contiguous keys; and the bounds of their runs, if sorted."""
    cdef Plan blocks = plan(cnp.PyArray_SIZE(keys), 0.2)
    cdef vector[Survey] surveys = vector[Survey](blocks.count)
    cdef Runs job = Runs(keys_of(keys), surveys.data(), NULL)
    cdef int64_t lowest = INT64_MAX, highest = INT64_MIN, descents = 0
    cdef cnp.npy_intp runs = 0, i
    launch(survey_block, &job, blocks)
    for i in range(blocks.count):
        lowest, highest = min(lowest, surveys[i].lowest), max(highest, surveys[i].highest)
        descents += surveys[i].descents
        runs += surveys[i].changes
        surveys[i].changes = runs
    if descents:
        return lowest, highest, None
    runs += 1
    cdef cnp.ndarray bounds = cnp.PyArray_ZEROS(1, &runs, cnp.NPY_INTP, False)
    job.starts = <Py_ssize_t*> cnp.PyArray_DATA(bounds)
    job.starts[runs - 1] = blocks.size
    launch(runs_block, &job, blocks)
    return lowest, highest, bounds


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
