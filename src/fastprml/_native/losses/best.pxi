# The best classes of a row, in descending order. Ties go to the lowest index.
#
# A heap alone would mispredict a branch at most steps. So a bar first leaves few more than are
# wanted, and few are put in order by counting, for each, those that come before it.
#
# Needs: tiles/weights.pxi, sweeps.pxi

from libc.stdint cimport int64_t, uint32_t

from fastprml._native.simd.sums cimport lane_numbers
from fastprml._native.simd.vector cimport (
    INF, LANES, any_lane, load, load_first, maximum, real, splat, store, vec,
)

cdef enum:
    MOST_COUNTED = 192  # candidates; counting takes their square
    MOST_PLACED = 48  # classes of rows that lie across the lanes


cdef struct Best:
    real* values
    int64_t* classes
    Py_ssize_t size


cdef struct Candidates:  # in the order of their classes, with room for a row in whole vectors
    real* values
    uint32_t* classes


cdef inline bint is_worse(Best heap, Py_ssize_t i, real value, int64_t label) noexcept nogil:
    return (heap.values[i] < value) | ((heap.values[i] == value) & (heap.classes[i] > label))


cdef void sift(Best heap, Py_ssize_t i, real value, int64_t label) noexcept nogil:
    # Puts an entry in place of that at `i`, or below it. The worst comes first.
    cdef Py_ssize_t child = 2 * i + 1
    while child < heap.size:
        if child + 1 < heap.size:
            child += is_worse(heap, child + 1, heap.values[child], heap.classes[child])
        if not is_worse(heap, child, value, label):
            break
        heap.values[i], heap.classes[i] = heap.values[child], heap.classes[child]
        i, child = child, 2 * child + 1
    heap.values[i], heap.classes[i] = value, label


cdef void order_by_heap(Candidates among, Py_ssize_t count, Best best) noexcept nogil:
    cdef Py_ssize_t i
    cdef real value
    cdef int64_t label
    for i in range(best.size - 1, -1, -1):
        sift(best, i, among.values[i], among.classes[i])
    for i in range(best.size, count):
        if among.values[i] > best.values[0]:
            sift(best, 0, among.values[i], among.classes[i])
    while best.size:  # the worst goes last, and the heap shrinks
        best.size -= 1
        value, label = best.values[0], best.classes[0]
        sift(best, 0, best.values[best.size], best.classes[best.size])
        best.values[best.size], best.classes[best.size] = value, label


cdef void order(Candidates among, Py_ssize_t count, Best best) noexcept nogil:
    cdef int[MOST_COUNTED] by_place
    cdef real[LANES] places
    cdef Py_ssize_t i, first, stop
    cdef vec own, tied, after, before
    if count > MOST_COUNTED:
        order_by_heap(among, count, best)
        return
    for first from 0 <= first < count by LANES:
        stop = min(first + LANES, count)
        own = load_first(among.values + first, stop - first, splat(0))
        before = after = tied = splat(0)
        for i in range(first):
            before = plus_where(own <= among.values[i], before, splat(1))
        for i in range(first, stop):
            tied = plus_where(
                (own == among.values[i]) & (lane_numbers() > <real> (i - first)), tied, splat(1)
            )
        for i in range(first, count):
            after = plus_where(own < among.values[i], after, splat(1))
        store(places, before + tied + after)
        for i in range(first, stop):
            by_place[<int> places[i - first]] = i
    for i in range(best.size):
        best.values[i], best.classes[i] = among.values[by_place[i]], among.classes[by_place[i]]


cdef void place_across(const real* z, Py_ssize_t width, real* places) noexcept nogil:
    # The place of every class, for a line with a row in each lane. A row with NaN gets nonsense.
    cdef Py_ssize_t j, k
    cdef vec own, earlier, later
    for k in range(width):
        own, earlier, later = load(z + k * LANES), splat(0), splat(0)
        for j in range(k):
            earlier = plus_where(load(z + j * LANES) >= own, earlier, splat(1))
        for j in range(k + 1, width):
            later = plus_where(load(z + j * LANES) > own, later, splat(1))
        store(places + k * LANES, earlier + later)


cdef void take_placed(
    const real* z, const real* places, Py_ssize_t width, Best best
) noexcept nogil:
    # From one lane of what `place_across` gave.
    cdef int[MOST_PLACED] by_place
    cdef Py_ssize_t i
    for i in range(width):
        by_place[<int> places[i * LANES]] = i
    for i in range(best.size):
        best.values[i], best.classes[i] = z[by_place[i] * LANES], by_place[i]


cdef real bar_for(const real* z, Py_ssize_t length, Candidates spare, Best best) noexcept nogil:
    # A value that enough classes reach. Each of some groups of them has a peak that does.
    cdef Py_ssize_t i, first, groups = whole_vectors(best.size + best.size // 2)
    cdef vec peaks
    if length < 2 * groups:
        return -INF
    for first from 0 <= first < groups by LANES:
        peaks = load(z + first)
        for i from first + groups <= i <= length - LANES by groups:
            peaks = maximum(peaks, load(z + i))
        store(spare.values + first, peaks)
    for i in range(groups):
        spare.classes[i] = i
    order(spare, groups, best)
    return best.values[best.size - 1]


cdef void find_best(const real* z, Py_ssize_t length, Candidates found, Best best) noexcept nogil:
    # The row has no NaN.
    cdef real bar = bar_for(z, length, found, best)
    cdef Py_ssize_t i, first, count = 0
    cdef bint is_short
    for first from 0 <= first < length by LANES:
        is_short = count < best.size  # after that, one that only ties with the bar comes too late
        if first + LANES <= length and not any_lane(
            load(z + first) >= bar if is_short else load(z + first) > bar
        ):
            continue
        for i in range(first, min(first + LANES, length)):
            found.values[count], found.classes[count] = z[i], i
            count += (z[i] > bar) | (is_short & (z[i] == bar))
    order(found, count, best)
