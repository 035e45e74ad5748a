# The sums behind reliability curves, reject thresholds and temperature scaling.
#
# Needs: tiles/operands.pxi, tiles/blocks.pxi, tiles/rows.pxi, tiles/reductions.pxi,
#   tiles/validation.pxi

cimport numpy as cnp
from libc.string cimport memset

from fastprml._native.run.pool cimport Block, Plan, add_up, launch, scratch
from fastprml._native.simd.exponential cimport ExpScale, exp_scale, scaled_exp
from fastprml._native.simd.sums cimport RUN, Total, add_run, first_lanes, no_total
from fastprml._native.simd.vector cimport (
    INF, LANES, SINGLE, all_lanes, floor, fma, lane_max, mask, maximum, minimum, only, real, select,
    splat, store, store_first, vec,
)

cdef enum:
    # Most confidences fall in one bin. Several tables keep its sums from waiting on each other.
    TABLES = 4


cdef struct Labels:
    Rows* rows
    real tolerance  # of rows of probabilities; 0 for class indices


cdef struct Scored:  # predictions and their labels
    Table predictions, labels
    bint binary  # each element is for class 1 of two
    double tolerance, label_tolerance
    const double* weights  # or NULL
    const double* cuts  # between bins, or NULL
    Py_ssize_t bins
    real* out
    double beta


cdef void describe_scored(
    Scored* job, cnp.ndarray predictions, cnp.ndarray labels, double tolerance
) noexcept:
    job.binary, job.tolerance = cnp.PyArray_NDIM(predictions) == 1, tolerance
    cdef bint soft = not job.binary and cnp.PyArray_NDIM(labels) == cnp.PyArray_NDIM(predictions)
    job.label_tolerance = tolerance * soft
    describe_rows(&job.predictions, predictions, job.binary)
    describe_rows(&job.labels, labels, not soft)


cdef inline Labels labels_of(Block* block, const Scored* job, bint across) noexcept nogil:
    return Labels(
        follow(block, &job.labels, across or not job.label_tolerance), job.label_tolerance
    )


cdef inline mask is_class(vec label, Py_ssize_t classes) noexcept nogil:
    return (label >= 0.0) & (label < <real> classes) & (label == floor(label))


cdef struct Outcomes:
    vec confidence  # -1 where the prediction or the label is invalid
    vec hit


cdef inline Outcomes outcomes_of(
    Rows* rows, Py_ssize_t first, real tolerance, Labels labels, bint across
) noexcept nogil:
    cdef Tile tile = fetch(rows, first, across)
    cdef vec confidence, predicted, label, hit = splat(0)
    cdef Py_ssize_t k
    cdef mask valid
    cdef RowCheck found
    if across and not tolerance:  # the probability of class 1 of two
        confidence = entry(tile, 0, True)
        hit = fetch_scalars(labels.rows, first, True)
        valid = (confidence >= 0.0) & (confidence <= 1.0) & (hit >= 0.0) & (hit <= 1.0)
        return Outcomes(select(valid, confidence, splat(-1)), hit)
    found = validate_rows(tile, rows.vectors, tolerance, across)
    valid = found.valid
    if not across and not all_lanes(valid):
        return Outcomes(splat(-1), hit)
    predicted = most_probable(tile, rows.vectors, found, across)
    if labels.tolerance:
        tile = fetch(labels.rows, first, across)
        valid = valid & validate_rows(tile, rows.vectors, labels.tolerance, across).valid
        for k in range(rows.vectors):
            hit = select(column_numbers(k, across) == predicted, entry(tile, k, across), hit)
        hit = row_sum(hit, across)
    else:
        label = fetch_scalars(labels.rows, first, across)
        valid = valid & is_class(label, rows.width)
        hit = select(label == predicted, splat(1), splat(0))
    return Outcomes(row_min(select(valid, found.largest, splat(-1)), across), hit)


cdef bint score_rows(
    Block* block, const Scored* job, real* confidences, real* hits, real most
) noexcept nogil:
    """Fill in a block's outcomes. False if a row is invalid, unless its weight is 0."""
    cdef Rows* rows = (
        follow(block, &job.predictions, True) if job.binary else lead(block, &job.predictions, 0)
    )
    cdef Labels labels = labels_of(block, job, rows.across)
    cdef real tolerance = 0 if job.binary else job.tolerance
    cdef Py_ssize_t i, count, first = 0
    cdef Outcomes found
    while first < rows.count:
        if rows.across:
            found = outcomes_of(rows, first, tolerance, labels, True)
        else:
            found = outcomes_of(rows, first, tolerance, labels, False)
        count = rows_in_tile(rows, first)
        if count == LANES:
            store(confidences + first, minimum(found.confidence, splat(most)))
            store(hits + first, minimum(found.hit, splat(most)))
        else:
            store_first(confidences + first, count, minimum(found.confidence, splat(most)))
            store_first(hits + first, count, minimum(found.hit, splat(most)))
        if not all_lanes(found.confidence >= 0.0):
            for i in range(first, first + count):
                if confidences[i] < 0:
                    if not job.weights or job.weights[block.start + i]:
                        return False
                    confidences[i] = hits[i] = 0
        first += rows.batch
    return True


cdef bint outcomes_block(const void* address, Block* block) noexcept nogil:
    cdef const Scored* job = <const Scored*> address
    cdef real* out = job.out + block.start
    return score_rows(block, job, out, out + job.predictions.count, 1)


def outcomes(
    cnp.ndarray probabilities, cnp.ndarray labels, cnp.ndarray weights, double tolerance,
    cnp.ndarray out,
):
    """Fill the two rows of `out` with each confidence and hit, up to 1. False for bad input."""
    cdef Scored job
    describe_scored(&job, probabilities, labels, tolerance)
    job.weights, job.out = doubles_or_null(weights), <real*> cnp.PyArray_DATA(out)
    return launch(
        outcomes_block, &job, plan_rows(&job.predictions, 1.5 + 8.0 / job.predictions.width, 1)
    )


cdef void find_even_slots(
    const real* confidences, Py_ssize_t count, double bins, int* slots
) noexcept nogil:
    # The product is at most one bin off what the edges say. The compiler makes vectors of this.
    cdef Py_ssize_t i
    cdef double confidence
    cdef int slot, last = <int> bins - 1
    for i in range(count):
        confidence = confidences[i]
        slot = <int> (confidence * bins)
        slot += <int> (confidence > (slot + 1) / bins) - <int> (confidence <= slot / bins)
        slots[i] = min(max(slot, 0), last)


cdef void find_slots(
    const real* confidences, Py_ssize_t count, Py_ssize_t bins, const double* cuts, int* slots
) noexcept nogil:
    # Bisection, a step at a time for every row: no step branches, or waits for the one before.
    cdef Py_ssize_t i
    cdef int half, left = bins
    memset(slots, 0, count * sizeof(int))
    while left > 1:
        half = left >> 1
        for i in range(count):
            slots[i] += half & -<int> (confidences[i] > cuts[slots[i] + half - 1])
        left -= half


cdef inline void add_to_bins(
    const real* confidences, const real* hits, const double* weights, Py_ssize_t count,
    const int* slots, double* tables,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double confidence, hit, weight
    cdef double* cell
    for i in range(count):
        confidence, hit, weight = confidences[i], hits[i], weights[i] if weights else 1
        cell = tables + (slots[i] * TABLES + (i & (TABLES - 1))) * 3
        cell[0] += weight * confidence
        cell[1] += weight * hit
        cell[2] += weight


cdef bint tally_block(const void* address, Block* block) noexcept nogil:
    cdef const Scored* job = <const Scored*> address
    cdef Py_ssize_t i, k, count = block.stop - block.start, bins = job.bins
    cdef Py_ssize_t size = bins * TABLES * 3 * sizeof(double)
    cdef real* confidences = <real*> scratch(block, 2 * count * sizeof(real))
    cdef real* hits = confidences + count
    cdef double* tables = <double*> memset(scratch(block, size), 0, size)
    cdef int* slots = <int*> scratch(block, count * sizeof(int))
    if not score_rows(block, job, confidences, hits, INF):
        return False
    if job.cuts:
        find_slots(confidences, count, bins, job.cuts, slots)
    else:
        find_even_slots(confidences, count, bins, slots)
    if job.weights:
        add_to_bins(confidences, hits, job.weights + block.start, count, slots, tables)
    else:
        add_to_bins(confidences, hits, NULL, count, slots, tables)
    for i in range(bins):
        for k in range(TABLES * 3):
            block.part[k % 3 * bins + i] += tables[i * TABLES * 3 + k]
    return True


def tally(
    cnp.ndarray probabilities, cnp.ndarray labels, cnp.ndarray weights, double tolerance,
    cnp.ndarray cuts, cnp.ndarray out,
):
    """Fill the rows of `out` with each bin's sum of confidence, of hits and of weight, if it can.

    The bins are of equal width, or else each but the last ends at one of the `cuts`.
    """
    cdef Scored job
    describe_scored(&job, probabilities, labels, tolerance)
    job.weights, job.cuts = doubles_or_null(weights), doubles_or_null(cuts)
    job.bins = cnp.PyArray_DIM(out, 1)
    # Each block has its own bins, which must stay small beside its rows.
    cdef Py_ssize_t width = job.predictions.width, least = 1 + 128 * job.bins // (width + 8)
    cdef Plan blocks = plan_rows(&job.predictions, 1.5 + 24.0 / width, least)
    return add_up(tally_block, &job, blocks, <double*> cnp.PyArray_DATA(out), 3 * job.bins)


cdef struct Gaps:
    vec mean, curvature


cdef inline Gaps expected_gaps(
    Tile tile, Py_ssize_t vectors, vec top, real beta, bint across
) noexcept nogil:
    """NaN where a logit is NaN or +inf, or all are -inf."""
    cdef ExpScale unit = exp_scale(1, 0)
    # Beyond it the mass is 0. Stopping there keeps an infinite gap out of the products.
    cdef vec farthest = splat(2 * unit.lowest / beta)
    cdef Total masses = no_total(), firsts = no_total(), seconds = no_total()
    cdef vec x, scaled, mass, total, first, second
    cdef Py_ssize_t k, start = 0
    cdef Gaps gaps
    while start < vectors:
        total = first = second = splat(0)
        for k in range(start, min(start + RUN, vectors)):
            x = maximum(entry(tile, k, across) - top, farthest)
            scaled = x * beta
            mass = scaled_exp(scaled, unit)
            total = total + mass
            mass = mass * x
            first = first - mass
            second = fma(mass, scaled, second)
        add_run(&masses, total)
        add_run(&firsts, first)
        add_run(&seconds, second)
        start += RUN
    total = splat(1) / row_sum(masses.value, across)
    gaps.mean = row_sum(firsts.value, across) * total
    gaps.curvature = row_sum(seconds.value, across) * total - gaps.mean * (gaps.mean * beta)
    return gaps


cdef inline vec target_gap(
    Tile tile, Tile targets, Py_ssize_t vectors, vec top, bint across
) noexcept nogil:
    cdef Total masses = no_total(), gaps = no_total()
    cdef Py_ssize_t k
    cdef vec target
    for k in range(vectors):
        target = entry(targets, k, across)
        add_run(&masses, target)
        add_run(&gaps, only(target > 0.0, target * (top - entry(tile, k, across))))
    return row_sum(gaps.value, across) / row_sum(masses.value, across)


cdef inline void accumulate(double* sums, vec x) noexcept nogil:
    cdef real[LANES] lanes
    cdef Py_ssize_t lane
    store(lanes, x)
    for lane in range(LANES):
        sums[lane] += lanes[lane]


cdef inline bint add_gaps(
    Rows* rows, Labels labels, real beta, double* sums, bint across
) noexcept nogil:
    cdef Py_ssize_t k, first = 0, vectors = rows.vectors
    cdef vec top, label, label_gap
    cdef mask valid, live
    cdef Tile tile, targets
    cdef Gaps gaps
    while first < rows.count:
        tile = fetch(rows, first, across)
        top = splat(-INF)
        for k in range(vectors):
            top = maximum(top, entry(tile, k, across))
        top = row_max(top, across)
        gaps = expected_gaps(tile, vectors, top, beta, across)
        label_gap = splat(0)
        if labels.tolerance:
            targets = fetch(labels.rows, first, across)
            valid = validate_rows(targets, vectors, labels.tolerance, across).valid
            label_gap = target_gap(tile, targets, vectors, top, across)
        else:
            label = fetch_scalars(labels.rows, first, across)
            valid = is_class(label, rows.width)
            if across:
                for k in range(vectors):
                    label_gap = select(label == <real> k, top - entry(tile, k, True), label_gap)
            elif all_lanes(valid):
                label_gap = top - (<real*> tile.start)[<Py_ssize_t> lane_max(label)]
        if not all_lanes(valid & (gaps.mean < INF) & (label_gap < INF)):
            return False
        live = first_lanes(rows_in_tile(rows, first))
        accumulate(sums, only(live, label_gap))
        accumulate(sums + LANES, only(live, gaps.mean))
        accumulate(sums + 2 * LANES, only(live, gaps.curvature))
        first += rows.batch
    return True


cdef Rows* two_classes(Block* block, const Table* table, bint are_odds) noexcept nogil:
    # Log-odds or probabilities of class 1, as rows for both classes.
    cdef Rows* rows = own_rows(block, table)
    cdef real* both = <real*> scratch(block, 2 * rows.count * sizeof(real))
    cdef Py_ssize_t i
    cdef real x
    for i in range(rows.count):
        x = scalar_at(rows, i)
        both[i] = (0 if x < 0 else -x) if are_odds else 1 - x
        both[rows.count + i] = 0 if are_odds and x > 0 else x
    rows.data, rows.width, rows.single = <char*> both, 2, SINGLE
    rows.row_step, rows.column_step = sizeof(real), rows.count * sizeof(real)
    return arrange(block, rows, True, 0)


cdef bint gaps_block(const void* address, Block* block) noexcept nogil:
    cdef const Scored* job = <const Scored*> address
    cdef Rows* rows = (
        two_classes(block, &job.predictions, True) if job.binary
        else lead(block, &job.predictions, -INF)
    )
    cdef Labels truth = (
        Labels(two_classes(block, &job.labels, False), job.tolerance) if job.binary
        else labels_of(block, job, rows.across)
    )
    cdef double[3 * LANES] lanes
    cdef Py_ssize_t k
    memset(lanes, 0, sizeof(lanes))
    cdef bint valid = (
        add_gaps(rows, truth, job.beta, lanes, True) if rows.across
        else add_gaps(rows, truth, job.beta, lanes, False)
    )
    for k in range(3 * LANES):
        block.part[k // LANES] += lanes[k]
    return valid


def gap_sums(cnp.ndarray logits, cnp.ndarray labels, double tolerance, double beta):
    """Three sums over rows, of the gap g from a logit up to its row's largest; None for bad input.

    They are of the label's g, and of the mean of g and `beta` times its variance under
    `softmax(beta logits)`.
    """
    cdef Scored job
    cdef double[3] sums
    describe_scored(&job, logits, labels, tolerance)
    job.beta = beta
    if add_up(gaps_block, &job, plan_rows(&job.predictions, 6 + 18 * job.binary, 1), sums, 3):
        return sums[0], sums[1], sums[2]
