# Measuring one row at a time, along the lanes.
#
# Needs: row_sums.pxi

from fastprml._native.information.terms cimport CROSS_ENTROPY, ENTROPY, Measure, Sums, finish
from fastprml._native.simd.vector cimport LANES, any_lane, lane_sum, load, real, splat, store

cdef enum Pass:
    TOTALS
    TERMS
    TOTALS_THEN_TERMS  # for a row of one chunk
    GUESSED_TERMS

cdef struct RowSums:
    double total_p
    double total_q
    double value
    double rest
    double held
    double unmatched


cdef inline Py_ssize_t row_chunk() noexcept nogil:
    return min(<Py_ssize_t> CHUNK, LANE_RUN * LANES)


cdef void scan_row(
    const Measuring* job, Pass kind, real scale_p, real scale_q, RowSums* row
) noexcept nogil:
    cdef real buffer_p[CHUNK]
    cdef real buffer_q[CHUNK]
    cdef Strip strip
    cdef Sums sums
    cdef Totals totals
    cdef Py_ssize_t count, first = 0
    cdef bint both = job.measure != ENTROPY
    strip.step = LANES
    strip.p_hint_step, strip.q_hint_step = LANES * job.p.stride, LANES * job.q.stride
    while first < job.bins:
        count = min(job.bins - first, row_chunk())
        strip.p = strip.q = read_counts(job.p, first, count, job.pseudocount, &buffer_p[0])
        if both:
            strip.q = read_counts(job.q, first, count, job.pseudocount, &buffer_q[0])
        if kind == TOTALS or kind == TOTALS_THEN_TERMS:
            row.total_p += chunk_total(strip.p, count)
            row.total_q = row.total_q + chunk_total(strip.q, count) if both else row.total_p
            scale_p, scale_q = row.total_p, row.total_q
        if kind != TOTALS:
            strip.count, strip.tail = count // LANES, count % LANES
            strip.p_hint = <size_t> job.p.start + first * job.p.stride + job.p_ahead
            strip.q_hint = <size_t> job.q.start + first * job.q.stride + job.q_ahead
            if kind == GUESSED_TERMS:
                sum_strip(job.measure, &strip, splat(scale_p), splat(scale_q), &sums, &totals)
                row.total_p += lane_sum(totals.p)
                row.total_q += lane_sum(totals.q)
            else:
                sum_strip(job.measure, &strip, splat(scale_p), splat(scale_q), &sums, NULL)
            row.value += lane_sum(sums.value)
            if job.measure <= CROSS_ENTROPY:
                row.rest += lane_sum(sums.rest)
            if job.measure == CROSS_ENTROPY:
                row.held += lane_sum(sums.held)
            row.unmatched += any_lane(sums.unmatched > 0.0)
        first += count


cdef inline RowSums sum_row(const Measuring* job) noexcept nogil:
    cdef RowSums row = RowSums(0, 0, 0, 0, 0, 0)
    if job.bins > row_chunk():
        scan_row(job, TOTALS, 0, 0, &row)
        scan_row(job, TERMS, row.total_p, row.total_q, &row)
    else:
        scan_row(job, TOTALS_THEN_TERMS, 0, 0, &row)
    return row


cdef void finish_rows(
    Measure measure, const RowSums* rows, int count, real* results
) noexcept nogil:
    # At most LANES rows; `results` has room for that many.
    cdef real lanes[6][LANES]
    cdef const RowSums* row
    cdef Sums sums
    cdef int i
    for i in range(LANES):
        row = rows + min(i, count - 1)
        lanes[0][i], lanes[1][i], lanes[2][i] = row.total_p, row.total_q, row.value
        lanes[3][i], lanes[4][i], lanes[5][i] = row.rest, row.held, row.unmatched
    sums.value, sums.rest = load(lanes[2]), load(lanes[3])
    sums.held, sums.unmatched = load(lanes[4]), load(lanes[5])
    store(results, finish(measure, sums, load(lanes[0]), load(lanes[1])))


cdef real finish_row(Measure measure, RowSums row) noexcept nogil:
    cdef real results[LANES]
    finish_rows(measure, &row, 1, results)
    return results[0]


cdef void measure_along(
    const Measuring* first_row, Py_ssize_t rows, const real* earlier, bint only_failed,
    real* results,
    real* totals,
) noexcept nogil:
    # At most TILE_ROWS rows. With `only_failed`, just those whose earlier result is NaN.
    cdef RowSums sums[TILE_ROWS]
    cdef Measuring job = first_row[0]
    cdef Py_ssize_t i
    for i in range(rows):
        job.p.start = first_row.p.start + i * job.p_ahead
        job.q.start = first_row.q.start + i * job.q_ahead
        if only_failed and earlier[i] == earlier[i]:
            sums[i] = RowSums(1, 1, 0, 1, 0, 0)
        else:
            sums[i] = sum_row(&job)
        totals[i] = sums[i].total_p
    for i in range((rows + LANES - 1) // LANES):
        finish_rows(
            job.measure, sums + i * LANES, min(rows - i * LANES, <Py_ssize_t> LANES),
            results + i * LANES,
        )
