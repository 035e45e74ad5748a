# Expected losses, and the decisions that minimise them.
#
# Needs: tiles/operands.pxi, tiles/blocks.pxi, tiles/rows.pxi, tiles/writing.pxi,
#   tiles/reductions.pxi, tiles/validation.pxi, tiles/multiply.pxi, probability/patches.pxi

cimport numpy as cnp
from libc.string cimport memcpy
from libcpp.vector cimport vector

from fastprml._native.run.pool cimport Block, launch
from fastprml._native.simd.sums cimport first_lanes, lane_numbers
from fastprml._native.simd.vector cimport (
    EPSILON, INF, LANES, SINGLE, absolute, all_lanes, fma, mask, minimum, prefetch, real, select,
    splat, store, store_first, vec,
)


cdef struct Losses:
    const real* matrix  # [decision, class] and finite, or NULL
    Py_ssize_t decisions


cdef Losses losses_in(cnp.ndarray by_decision) noexcept:
    return Losses(<real*> cnp.PyArray_DATA(by_decision), cnp.PyArray_DIM(by_decision, 0))


cdef inline Tile copied_tile(Rows* rows, Py_ssize_t first) noexcept nogil:
    # `multiply` reads it many times, and wants it contiguous.
    return Tile(<char*> copy_across(rows, first), LANES * sizeof(real), 0, NULL, SINGLE)


cdef void fill_risks(Losses losses, Tile tile, Py_ssize_t classes, real* risks) noexcept nogil:
    multiply(losses.matrix, losses.decisions, classes, False, <real*> tile.start, risks)


cdef struct RiskJob:
    Table posteriors, out
    Losses losses
    double tolerance


cdef bint risks_block(const void* address, Block* block) noexcept nogil:
    cdef const RiskJob* job = <const RiskJob*> address
    cdef Rows* rows = follow(block, &job.posteriors, True)
    cdef Rows* results = follow(block, &job.out, True)
    cdef Py_ssize_t first
    cdef Tile tile
    for first from 0 <= first < rows.count by LANES:
        tile = copied_tile(rows, first)
        if not all_lanes(validate_rows(tile, rows.width, job.tolerance, True).valid):
            return False
        fill_risks(job.losses, tile, rows.width, results.buffer)
        copy_back(results, first, True)
    return True


def risks(cnp.ndarray out, cnp.ndarray posteriors, cnp.ndarray by_decision, double tolerance):
    """Fill `out` with `posteriors @ by_decision.T`. False unless they are distributions."""
    cdef RiskJob job
    describe_rows(&job.posteriors, posteriors, False)
    describe_rows(&job.out, out, False)
    job.losses, job.tolerance = losses_in(by_decision), tolerance
    return launch(risks_block, &job, plan_rows(&job.posteriors, 2 + job.losses.decisions // 8, 2))


cdef enum:
    SINGLE_TERMS = 128  # in one running float32 sum


cdef struct RowRiskJob:
    Table posteriors
    const real* loss  # and after its columns one of ones, which sums each row
    Py_ssize_t pitch, decisions
    real* out
    real tolerance


cdef inline bint write_patch(
    const RowRiskJob* job, Factors factors, int vectors, real* out, Py_ssize_t count,
    Py_ssize_t width,
) noexcept nogil:
    """Writes `count` rows of `width` risks. A patch that they do not fill checks the rows."""
    cdef vec[PATCH_ROWS * PATCH_VECTORS] sums, more
    cdef Py_ssize_t done, classes = job.posteriors.width, rest = width - (vectors - 1) * LANES
    cdef mask valid = first_lanes(LANES)
    cdef int row, v
    cdef vec low = multiply_patch(factors, vectors, sums)
    for done from SINGLE_TERMS <= done < (classes if SINGLE else 0) by SINGLE_TERMS:
        factors.left += SINGLE_TERMS * factors.step
        factors.right += SINGLE_TERMS * factors.pitch
        factors.terms = min(classes - done, <Py_ssize_t> SINGLE_TERMS)
        low = minimum(low, multiply_patch(factors, vectors, more))
        for row in range(PATCH_ROWS):
            for v in range(vectors):
                sums[row * vectors + v] = sums[row * vectors + v] + more[row * vectors + v]
    for row in range(PATCH_ROWS):
        valid = valid & (absolute(sums[(row + 1) * vectors - 1] - 1.0) <= job.tolerance)
        for v in range(vectors):
            if row < count and v == vectors - 1 and rest < LANES:
                store_first(out + v * LANES, rest, sums[row * vectors + v])
            elif row < count:
                store(out + v * LANES, sums[row * vectors + v])
        out += job.decisions
    return rest == LANES or all_lanes((valid | (lane_numbers() != <real> rest)) & (low >= 0.0))


cdef bint row_risks_block(const void* address, Block* block) noexcept nogil:
    cdef const RowRiskJob* job = <const RowRiskJob*> address
    cdef Rows* rows = own_rows(block, &job.posteriors)
    cdef Py_ssize_t[PATCH_ROWS] offsets
    cdef Py_ssize_t first, row, at, count, left
    cdef Py_ssize_t pitch = rows.row_step, strip = PATCH_VECTORS * LANES
    cdef Py_ssize_t terms = min(rows.width, <Py_ssize_t> SINGLE_TERMS) if SINGLE else rows.width
    cdef Factors factors = Factors(NULL, &offsets[0], rows.column_step, NULL, job.pitch, terms)
    cdef real* out
    cdef bint valid = True
    for first from 0 <= first < rows.count by PATCH_ROWS:
        count = rows.count - first
        for row in range(PATCH_ROWS):
            offsets[row] = min(row, count - 1) * pitch
        factors.left, factors.right = rows.data + first * pitch, job.loss
        out, left = job.out + (block.start + first) * job.decisions, job.decisions
        for at from 0 <= at < PATCH_ROWS * min(pitch, 2048) by 64:
            prefetch(<void*> (<size_t> factors.left + at + max(PATCH_ROWS * pitch, 2048)))
        for at from 0 <= at < PATCH_ROWS * left * <Py_ssize_t> sizeof(real) by 64:
            prefetch(<void*> (<size_t> out + PATCH_ROWS * left * sizeof(real) + at + 1024))
        while left >= strip:
            write_patch(job, factors, 3, out, count, PATCH_VECTORS * LANES)
            factors.right, out, left = factors.right + strip, out + strip, left - strip
        if left >= 2 * LANES:
            valid &= write_patch(job, factors, 3, out, count, left)
        elif left >= LANES:
            valid &= write_patch(job, factors, 2, out, count, left)
        else:
            valid &= write_patch(job, factors, 1, out, count, left)
    return valid


def row_risks(cnp.ndarray out, cnp.ndarray posteriors, cnp.ndarray loss, double tolerance):
    """As `risks`, with no tile turned. `out` is in C order, and all have the build's type."""
    cdef RowRiskJob job
    cdef Py_ssize_t k, width = cnp.PyArray_DIM(loss, 1), pitch = (width // LANES + 1) * LANES
    cdef vector[real] memory = vector[real](len(loss) * pitch + LANES, 1)
    cdef real* aligned = memory.data() + -<size_t> memory.data() % sizeof(vec) // sizeof(real)
    for k in range(len(loss)):
        memcpy(aligned + k * pitch, cnp.PyArray_GETPTR1(loss, k), width * sizeof(real))
    describe_rows(&job.posteriors, posteriors, False)
    job.loss, job.pitch, job.decisions = aligned, pitch, width
    job.out, job.tolerance = <real*> cnp.PyArray_DATA(out), tolerance
    return launch(row_risks_block, &job, plan_rows(&job.posteriors, 2 + width // 8, 2))


cdef inline vec least_risky(
    Tile risks, Py_ssize_t vectors, Py_ssize_t classes, bint across
) noexcept nogil:
    cdef vec least = splat(INF)
    cdef Py_ssize_t k
    for k in range(vectors):
        least = minimum(least, entry(risks, k, across))
    least = row_min(least, across)
    # Equal risks can round apart, as their terms come in a different order. They are a tie.
    least = fma(absolute(least), splat(classes * EPSILON), least)
    return first_reaching(risks, 0, vectors, -least, -1, across)


cdef struct Choice:
    Rows* posteriors
    Rows* known_risks  # or NULL
    Losses losses
    real* risks  # of one tile
    real tolerance, threshold
    cnp.npy_intp* chosen


cdef inline bint choose_rows(Choice job, bint across) noexcept nogil:
    cdef Rows* rows = job.posteriors
    cdef Rows* known = job.known_risks
    cdef Py_ssize_t lane, count, first = 0
    # Risks are compared in float64, which keeps near ties in order.
    cdef bint weighs = not SINGLE and across and job.losses.matrix != NULL
    cdef real[LANES] lanes
    cdef RowCheck found
    cdef vec index
    cdef Tile tile
    while first < rows.count:
        tile = copied_tile(rows, first) if weighs else fetch(rows, first, across)
        found = validate_rows(tile, rows.vectors, job.tolerance, across)
        if not all_lanes(found.valid):
            return False
        count = rows_in_tile(rows, first)
        if weighs:
            fill_risks(job.losses, tile, rows.width, job.risks)
            tile.start = <char*> job.risks
            index = least_risky(tile, job.losses.decisions, rows.width, True)
        elif not SINGLE and known:
            index = least_risky(fetch(known, first, across), known.vectors, rows.width, across)
        else:
            index = most_probable(tile, rows.vectors, found, across)
        store(lanes, select(found.largest <= job.threshold, splat(job.losses.decisions), index))
        if count == LANES:
            for lane in range(LANES):
                job.chosen[first + lane] = <cnp.npy_intp> lanes[lane]
        else:
            for lane in range(count):
                job.chosen[first + lane] = <cnp.npy_intp> lanes[lane]
        first += rows.batch
    return True


cdef struct ChoiceJob:
    Choice start  # of each block
    Table posteriors, known_risks


cdef bint choose_block(const void* address, Block* block) noexcept nogil:
    cdef const ChoiceJob* whole = <const ChoiceJob*> address
    cdef Choice job = whole.start
    if job.losses.matrix:
        job.posteriors = follow(block, &whole.posteriors, True)
        job.risks = vectors_in(block, job.losses.decisions)
    else:
        job.posteriors = lead(block, &whole.posteriors, 0)
    job.known_risks = arrange(
        block, own_rows(block, &whole.known_risks), job.posteriors.across, INF
    )
    job.chosen += block.start
    return choose_rows(job, True) if job.posteriors.across else choose_rows(job, False)


def choose(
    cnp.ndarray out, cnp.ndarray posteriors, cnp.ndarray by_decision, cnp.ndarray known_risks,
    double tolerance, double threshold,
):
    """Fill `out` with the decision for each row. False if one is not a distribution.

    It has the least risk, under the losses `by_decision` or among `known_risks`; with neither it is
    the most probable class.
    """
    cdef ChoiceJob job
    cdef bint weighs = by_decision is not None
    describe_rows(&job.posteriors, posteriors, False)
    describe_rows(&job.known_risks, known_risks, False)
    cdef Losses losses = Losses(
        NULL, job.posteriors.width if known_risks is None else job.known_risks.width
    )
    if weighs:
        losses = losses_in(by_decision)
    job.start = Choice(
        NULL, NULL, losses, NULL, tolerance, threshold, <cnp.npy_intp*> cnp.PyArray_DATA(out)
    )
    return launch(
        choose_block, &job,
        plan_rows(&job.posteriors, 2 + losses.decisions // 8 if weighs else 1, 1 + weighs)
    )
