# What an evaluation wants of each row. The entropy's sweep brings the row into the cache, where one
# more pass counts the classes above the label and keeps the best in a heap.
#
# Needs: tiles/operands.pxi, row_stats.pxi, sweeps.pxi, rows.pxi, entropy.pxi, labels.pxi

cimport numpy as cnp
from libc.stdint cimport int64_t

from fastprml._native.simd.logarithm cimport log_one_plus
from fastprml._native.simd.vector cimport (
    INF, LANES, any_lane, load, load_first, real, splat, store, vec,
)


cdef struct ScoreJob:
    RowJob rows
    Operand log_probability, rank, top_classes, top_values  # the last two by their rows' starts
    Py_ssize_t top_k


# The best classes of a row so far, in the results' own memory. The worst of them comes first.
cdef struct Heap:
    real* values
    int64_t* classes


cdef inline bint is_worse(Heap heap, Py_ssize_t i, real value, int64_t label) noexcept nogil:
    return (heap.values[i] < value) | ((heap.values[i] == value) & (heap.classes[i] > label))


cdef void sift(Heap heap, Py_ssize_t size, Py_ssize_t i, real value, int64_t label) noexcept nogil:
    # Puts an entry in place of that at `i`, or below it.
    cdef Py_ssize_t child = 2 * i + 1
    while child < size:
        if child + 1 < size:
            child += is_worse(heap, child + 1, heap.values[child], heap.classes[child])
        if not is_worse(heap, child, value, label):
            break
        heap.values[i], heap.classes[i] = heap.values[child], heap.classes[child]
        i, child = child, 2 * child + 1
    heap.values[i], heap.classes[i] = value, label


cdef inline Heap heap_of(const ScoreJob* job, Py_ssize_t row) noexcept nogil:
    return Heap(<real*> locate(&job.top_values, row), <int64_t*> locate(&job.top_classes, row))


cdef inline void scan_line(
    const ScoreJob* job, Work* work, Py_ssize_t n, bint across
) noexcept nogil:
    # Leaves the ranks of the line's rows in their results, and their best classes in their heaps.
    cdef const real* z = work.logits.start + n * work.logits.pitch
    cdef Py_ssize_t i, lane, own, label, k = job.top_k, length = work.panel.length
    cdef Py_ssize_t step = LANES if across else 1, first = work.panel.first + n * step
    cdef Py_ssize_t rows = min(step, work.panel.count - n * step), whole = length & -LANES
    cdef Heap[LANES] heaps
    cdef real[LANES] bars, counts
    cdef vec picked = row_stat(work.row_stats[PICKED], n, across), above = splat(0), logits, bar
    store(bars, splat(INF))
    for own in range(rows if k else 0):
        heaps[own] = heap_of(job, first + own)
        for i in range(k - 1, -1, -1):
            sift(heaps[own], k, i, z[i * step + own], i)
        bars[own] = heaps[own].values[0]
    bar = row_stat(bars, 0, across)
    for i from 0 <= i < length by LANES:
        logits = load(z + i) if i < whole else load_first(z + i, length - i, splat(-INF))
        above = plus_where(logits > picked, above, splat(1))
        if not any_lane(logits > bar):
            continue
        for lane in range(min(<Py_ssize_t> LANES, length - i)):
            own, label = lane if across else 0, i // LANES if across else i + lane
            if z[i + lane] > bars[own] and label >= k:
                sift(heaps[own], k, 0, z[i + lane], label)
                bars[own] = heaps[own].values[0]
        bar = row_stat(bars, 0, across)
    store(counts, above)
    for own in range(rows):
        label = 0
        for lane in range(own, own + 1 if across else LANES):
            label += <Py_ssize_t> counts[lane]
        (<int64_t*> locate(&job.rank, first + own))[0] = label


cdef inline real log_share(const Work* work, Py_ssize_t row, real z) noexcept nogil:
    cdef real half_gap = z * <real> 0.5 - work.row_stats[PEAK][row] * <real> 0.5
    return half_gap * (2 * work.settings.sharpness) - work.row_stats[GAIN][row]


cdef void scores_finish(const RowJob* rows, Work* work) noexcept nogil:
    cdef const ScoreJob* job = <const ScoreJob*> rows
    cdef Py_ssize_t i, n, row, step = LANES if work.panel.across else 1
    cdef real value
    cdef int64_t label
    cdef Heap heap
    entropy_finish(rows, work)
    for i from 0 <= i < work.panel.count by LANES:
        store(work.row_stats[GAIN] + i, log_one_plus(rest_of(work, REST, i)))
    for i in range(work.panel.count):  # by the index in float64, which is exact for any row
        work.row_stats[PICKED][i] = work.logits.start[
            i // step * work.logits.pitch + <Py_ssize_t> work.indices[i] * step + i % step
        ]
    for n in range(work.panel.lines):
        if work.panel.across:
            scan_line(job, work, n, True)
        else:
            scan_line(job, work, n, False)
    for i in range(work.panel.count):
        row, value = work.panel.first + i, log_share(work, i, work.row_stats[PICKED][i])
        if value != value or not work.row_stats[SHARE][i]:
            (<int64_t*> locate(&job.rank, row))[0] = work.panel.n_classes
        (<real*> locate(&job.log_probability, row))[0] = value if work.row_stats[SHARE][i] else 0
        heap = heap_of(job, row)
        for n in range(job.top_k - 1, -1, -1):  # the worst goes last, and the heap shrinks
            value, label = heap.values[0], heap.classes[0]
            sift(heap, n, 0, heap.values[n], heap.classes[n])
            heap.values[n], heap.classes[n] = log_share(work, i, value), label


cdef void read_scored_labels(const RowJob* job, Work* work) noexcept nogil:
    # An ignored row keeps its entropy and its best classes, so its SHARE is 0 and not its weight.
    cdef Py_ssize_t i
    read_labels(job, work)
    for i in range(work.panel.count):
        work.row_stats[SHARE][i], work.weights[i] = work.weights[i], 1


def score(cnp.ndarray logits, int axis, double temperature, targets, out):
    """The results have the build's type, and the top classes of a row lie side by side."""
    cdef ScoreJob own
    cdef RowJob* job = &own.rows
    start_job(job, logits, axis, temperature)
    describe_targets(job, targets)
    describe(&job.per_row, out.entropy, &job.walk, False)
    describe(&own.log_probability, out.log_probability, &job.walk, False)
    describe(&own.rank, out.rank, &job.walk, False)
    describe(&own.top_classes, out.top_indices, &job.walk, False)
    describe(&own.top_values, out.top_log_probabilities, &job.walk, False)
    own.top_k = out.top_indices.shape[axis]
    job.read_labels, job.whole_rows, job.scale = read_scored_labels, True, 1
    return run_rows(job, Formula(entropy_sweep, scores_finish, NULL)).valid
