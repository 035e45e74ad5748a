# What an evaluation wants of each row. The entropy's sweep brings the row into the cache, where
# more passes count the classes above the label and find the best.
#
# Needs: tiles/operands.pxi, row_stats.pxi, sweeps.pxi, rows.pxi, entropy.pxi, labels.pxi, best.pxi

cimport numpy as cnp
from libc.stdint cimport int64_t, uint32_t

from fastprml._native.simd.logarithm cimport log_one_plus
from fastprml._native.simd.vector cimport (
    INF, LANES, load, load_first, only, real, splat, store, vec,
)


cdef struct ScoreJob:
    RowJob rows
    Operand log_probability, rank, top_classes, top_values  # the last two by their rows' starts
    Py_ssize_t top_k


cdef void rank_labels(const ScoreJob* job, Work* work, Py_ssize_t n) noexcept nogil:
    # Of the rows in line n.
    cdef bint across = work.panel.across
    cdef const real* z = work.logits.start + n * work.logits.pitch
    cdef Py_ssize_t i, own, rank, length = work.panel.length, whole = length & -LANES
    cdef Py_ssize_t step = LANES if across else 1
    cdef real[LANES] counts
    cdef vec picked = row_stat(work.row_stats[PICKED], n, across), one = splat(1)
    cdef vec above = only(load_first(z + whole, length - whole, splat(-INF)) > picked, one)
    for i from 0 <= i < whole by LANES:
        above = above + only(load(z + i) > picked, one)
    store(counts, above)
    for own in range(min(step, work.panel.count - n * step)):
        rank = 0
        for i in range(own, own + 1 if across else LANES):
            rank += <Py_ssize_t> counts[i]
        (<int64_t*> locate(&job.rank, work.panel.first + n * step + own))[0] = rank


cdef void write_best(const ScoreJob* job, Work* work, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t i, width = work.panel.width, at = work.panel.first + row
    cdef const real* z = start_of(work, row)
    cdef Best best = Best(
        <real*> locate(&job.top_values, at), <int64_t*> locate(&job.top_classes, at), job.top_k
    )
    cdef Candidates spare = Candidates(work.buffers[1], <uint32_t*> work.buffers[2])
    cdef bint placed = work.panel.across and width <= MOST_PLACED
    if placed and not row % LANES:
        place_across(z, width, work.panel.spare)
    if work.row_stats[GAIN][row] != work.row_stats[GAIN][row]:  # the row is no distribution
        for i in range(best.size):
            best.values[i], best.classes[i] = z[i * LANES if work.panel.across else i], i
    elif placed:
        take_placed(z, work.panel.spare + row % LANES, width, best)
    elif work.panel.across:
        for i in range(width):
            work.panel.spare[i] = z[i * LANES]
        find_best(work.panel.spare, width, spare, best)
    else:
        find_best(z, width, spare, best)
    for i in range(best.size):
        best.values[i] = log_share(work, row, best.values[i])


cdef inline const real* start_of(const Work* work, size_t row) noexcept nogil:
    if work.panel.across:
        return work.logits.start + <Py_ssize_t> (row // LANES) * work.logits.pitch + row % LANES
    return work.logits.start + <Py_ssize_t> row * work.logits.pitch


cdef inline real log_share(const Work* work, Py_ssize_t row, real z) noexcept nogil:
    cdef real half_gap = z * <real> 0.5 - work.row_stats[PEAK][row] * <real> 0.5
    return half_gap * (2 * work.settings.sharpness) - work.row_stats[GAIN][row]


cdef void scores_finish(const RowJob* rows, Work* work) noexcept nogil:
    cdef const ScoreJob* job = <const ScoreJob*> rows
    cdef Py_ssize_t i, n, row, step = LANES if work.panel.across else 1
    cdef real value
    entropy_finish(rows, work)
    for i from 0 <= i < work.panel.count by LANES:
        store(work.row_stats[GAIN] + i, log_one_plus(rest_of(work, REST, i)))
    for i in range(work.panel.count):  # by the index in float64, which is exact for any row
        work.row_stats[PICKED][i] = start_of(work, i)[<Py_ssize_t> work.indices[i] * step]
    for n in range(work.panel.lines):
        rank_labels(job, work, n)
    for i in range(work.panel.count):
        row, value = work.panel.first + i, log_share(work, i, work.row_stats[PICKED][i])
        if value != value or not work.row_stats[SHARE][i]:
            (<int64_t*> locate(&job.rank, row))[0] = work.panel.n_classes
        (<real*> locate(&job.log_probability, row))[0] = value if work.row_stats[SHARE][i] else 0
        if job.top_k:
            write_best(job, work, i)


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
