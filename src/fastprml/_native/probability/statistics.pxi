# The moments of whole tables: cutting them into blocks, and merging the blocks' parts.
#
# Needs: tiles/operands.pxi, tiles/blocks.pxi, tiles/rows.pxi, tiles/output.pxi, parts.pxi,
#   series.pxi, columns.pxi, merge.pxi

cimport numpy as cnp
from libc.math cimport isfinite
from libc.stdlib cimport llabs
from libc.string cimport memset
from libcpp.vector cimport vector

from fastprml._native.run.pool cimport (
    Block, Plan, add_up, launch, limited, one_by_one, plan, scratch, share,
)
from fastprml._native.simd.vector cimport (
    INF, LANES, NOT_A_NUMBER, lane_max, lane_min, lane_sum, load_first, only, splat, vec,
)


cdef struct Report:  # of some series. See `series_statistic`.
    double faults, mass, least, greatest

cdef struct Reduction:
    Summing start  # of each block
    Table samples, others, weights
    Py_ssize_t series, length
    # Series go in groups of `group`, none of which crosses a multiple of `line`. The samples of
    # each
    # go in `pieces` of `piece`.
    Py_ssize_t line, group, piece, pieces
    double* parts
    Py_ssize_t products, pitch
    Report* reports


cdef Summing new_summing(double weight_scale, str statistic, bint omit) except *:
    cdef Summing job
    memset(&job, 0, sizeof(job))
    job.weight_scale, job.omit, job.clean, job.least_mass = weight_scale, omit, True, splat(INF)
    job.spread, job.total = statistic == "variance", statistic == "total"
    return job


cdef inline double lowest_term(const Summing* job) noexcept nogil:
    return lane_min(job.lowest) if job.total or job.weights else 0


cdef void sum_block(Block* block, Summing* job) noexcept nogil:
    cdef Rows* rows = job.samples
    cdef bint across, side_by_side = rows.count > 1 and llabs(rows.row_step) < llabs(
        rows.column_step
    )
    if (
        side_by_side
        and rows.width > (48 if rows.count > 256 and goes_across(rows) else 2 * LANES)
        and (not job.weights or job.weights.count == 1)
    ):
        if job.omit:
            across = rows.count < 2 * LANES
        else:
            across = rows.count < LANES and rows.row_step != element_size(rows.single)
        arrange(block, turned(rows), across, 0)
        arrange(block, turned(job.weights), True, 0)
        job.sums = vectors_in(block, rows.vectors * FIELDS)
        sum_columns(job, 0)
        return
    across = goes_across(job.weights if job.weights and rows.count == 1 else rows)
    arrange(block, rows, across, 0)
    arrange(block, job.weights, across, 0)
    job[0] = sum_any_series(job[0], True) if across else sum_any_series(job[0], False)


cdef inline Py_ssize_t first_of_group(
    const Reduction* whole, Py_ssize_t group, Py_ssize_t* count
) noexcept nogil:
    cdef Py_ssize_t in_line = (whole.line - 1) // whole.group + 1
    cdef Py_ssize_t offset = group % in_line * whole.group
    count[0] = min(whole.group, whole.line - offset)
    return group // in_line * whole.line + offset


cdef bint reduce_block(const void* address, Block* block) noexcept nogil:
    cdef const Reduction* whole = <const Reduction*> address
    cdef Summing job = whole.start
    cdef Py_ssize_t first = first_of_group(whole, block.index // whole.pieces, &job.series)
    cdef Py_ssize_t start = block.index % whole.pieces * whole.piece
    cdef Py_ssize_t length = min(whole.piece, whole.length - start)
    job.samples = cut(block, &whole.samples, first, job.series, start, length)
    job.weights = cut(block, &whole.weights, first, job.series, start, length)
    job.out = from_row(job.out, first)
    if whole.pieces > 1:
        job.part = whole.parts + block.index * whole.pitch
    sum_block(block, &job)
    if job.part:
        job.part[FIELDS * job.series] = lowest_term(&job)
    else:
        whole.reports[block.index] = Report(
            not job.clean, lane_sum(job.mass) if lowest_term(&job) >= 0 else NOT_A_NUMBER,
            lane_min(job.least_mass), lane_max(job.greatest_mass),
        )
    return True


cdef bint merge_group(const void* address, Block* block) noexcept nogil:
    cdef const Reduction* whole = <const Reduction*> address
    cdef const Summing* job = &whole.start
    cdef Parts parts = Parts(
        whole.parts + block.index * whole.pieces * whole.pitch, whole.pitch, whole.pieces, 0
    )
    cdef Py_ssize_t s, b, first = first_of_group(whole, block.index, &parts.series)
    cdef Report report = Report(0, 0, INF, 0)
    cdef Centre centre
    cdef double value, mass
    for b in range(parts.count):
        if field_of(parts, b, FIELDS, 0) < 0:
            report.mass = NOT_A_NUMBER
    for s in range(parts.series):
        value = 0
        if job.total:
            for b in range(parts.count):
                value += field_of(parts, b, DEVIATIONS, s)
            mass = value
        else:
            centre = centre_of(parts, s, job.ddof)
            mass = centre.weight
            for b in range(parts.count if job.spread else 0):
                value += block_share(parts, b, field_of(parts, b, SQUARES, s), s, centre, s, centre)
            value = value / centre.divisor if job.spread else centre.offset
        write_one(job.out, first + s, value)
        report = joined(report, Report(not isfinite(value), mass, mass, mass))
    whole.reports[block.index] = report
    return True


cdef inline Report joined(Report a, Report b) noexcept nogil:
    return Report(
        a.faults + b.faults, a.mass + b.mass, min(a.least, b.least), max(a.greatest, b.greatest)
    )


cdef double shape_blocks(Reduction* whole) noexcept:
    # Returns the work in all.
    cdef bint weighted = whole.weights.rows.data != NULL
    cdef bint by_weights = weighted and whole.weights.count > 1
    cdef const Table* table = &whole.weights if by_weights else &whole.samples
    cdef Py_ssize_t length = max(whole.length, 1)
    cdef double cost = (12 if weighted else 8) * (1 + whole.start.spread) * READ
    cdef Plan cells = limited(plan(whole.series * length, cost), 1, MOST_DECODED, 1)
    whole.line = table.rows.shape[0] if table.rows.shape[0] * length >= 4096 else whole.series
    whole.group = max(cells.step // length, 1)
    whole.piece = length if cells.step * 2 > length else cells.step
    if whole.group > 1 and length <= 48:
        whole.group = (whole.group + LANES - 1) // LANES * LANES
    if interleaves(table):  # such series are read in runs long enough for the prefetcher
        whole.group = min(max(whole.group, 2048), whole.line)
        whole.piece = max(cells.step // whole.group, 512)
        if by_weights:  # then they go across the lanes, in a tile that must stay in the cache
            whole.piece = min(whole.piece, 2048)
    whole.pieces = (length - 1) // whole.piece + 1
    return cells.work


def series_statistic(
    cnp.ndarray samples, cnp.ndarray weights, double weight_scale, str statistic, bint omit,
    double ddof, cnp.ndarray out,
):
    """Fill `out` with the "total", "mean" or "variance" along the last axis.

    Either array may have one row for all. Too little weight gives NaN. Returns whether all results
    are finite, and the sum, least and greatest of the masses; the sum is NaN for a negative term.
    """
    cdef Reduction whole
    whole.start = new_summing(weight_scale, statistic, omit)
    whole.start.ddof, whole.start.out = ddof, output(out)
    describe_rows(&whole.samples, samples, False)
    describe_rows(&whole.weights, weights, False)
    whole.series, whole.length = cnp.PyArray_SIZE(out), whole.samples.width
    if not whole.series:
        return True, 0.0, INF, 0.0
    cdef double work = shape_blocks(&whole)
    cdef Py_ssize_t groups = whole.series // whole.line * ((whole.line - 1) // whole.group + 1)
    whole.pitch = FIELDS * whole.group + 1
    cdef vector[double] parts = vector[double](
        groups * whole.pieces * whole.pitch * (whole.pieces > 1)
    )
    cdef vector[Report] reports = vector[Report](groups)
    cdef Report report, total = Report(0, 0, INF, 0)
    whole.parts, whole.reports = parts.data(), reports.data()
    if whole.pieces == 1:
        launch(reduce_block, &whole, one_by_one(groups, work))
    else:
        with nogil:
            share(reduce_block, &whole, one_by_one(groups * whole.pieces, work))
            share(merge_group, &whole, one_by_one(groups, 4 * whole.series * whole.pieces))
    for report in reports:
        total = joined(total, report)
    return not total.faults, total.mass, total.least, total.greatest


cdef inline vec field_from(const Summing* job, int field, Py_ssize_t first) noexcept nogil:
    cdef Py_ssize_t count = min(job.series - first, <Py_ssize_t> LANES)
    return load_first(job.part + field * job.series + first, count, splat(0))


cdef bint squared_loss_block(const void* address, Block* block) noexcept nogil:
    cdef const Reduction* whole = <const Reduction*> address
    cdef Summing job = whole.start
    cdef Rows* predicted = own_rows(block, &whole.others)
    cdef Py_ssize_t row, count = predicted.count
    cdef vec weight, offset, error, squares, reducible = splat(0), noise = splat(0), mass = splat(0)
    job.samples, job.weights = own_rows(block, &whole.samples), own_rows(block, &whole.weights)
    job.series, job.part = count, <double*> scratch(block, FIELDS * count * sizeof(double))
    sum_block(block, &job)
    arrange(block, predicted, True, 0)
    for row from 0 <= row < count by LANES:
        weight = field_from(&job, WEIGHT, row)
        # The mean stays in two parts, which keeps an error that is small beside it.
        offset = field_from(&job, DEVIATIONS, row) / weight
        error = (fetch_scalars(predicted, row, True) - field_from(&job, SHIFT, row)) - offset
        squares = field_from(&job, SQUARES, row) - weight * offset * offset
        reducible = reducible + only(weight > 0.0, weight * error * error)
        noise, mass = noise + only(weight > 0.0, squares), mass + weight
    block.part[0], block.part[1] = lane_sum(reducible), lane_sum(noise)
    block.part[2] = lane_sum(mass) if lowest_term(&job) >= 0 else NOT_A_NUMBER
    return True


def squared_loss(cnp.ndarray predictions, cnp.ndarray joint, cnp.ndarray values):
    """The reducible loss, the noise and the mass of `joint`: NaN for a negative entry."""
    cdef Reduction whole
    cdef double[3] sums
    whole.start = new_summing(1, "variance", False)
    describe_rows(&whole.samples, values, False)
    describe_rows(&whole.weights, joint, False)
    describe_rows(&whole.others, predictions, True)
    add_up(
        squared_loss_block, &whole, plan_rows(&whole.weights, 2 + 16.0 / whole.weights.width, 1),
        sums, 3
    )
    return sums[0], sums[1], sums[2]


cdef bint covariance_block(const void* address, Block* block) noexcept nogil:
    cdef const Reduction* whole = <const Reduction*> address
    cdef Summing job = whole.start
    job.series, job.part = whole.series, block.part
    if whole.series == 1:
        job.samples = turned(own_rows(block, &whole.samples))
        job.weights = turned(own_rows(block, &whole.weights))
        sum_block(block, &job)
        job.part[<int> FIELDS] = job.part[<int> SQUARES]
        return True
    job.samples = follow(block, &whole.samples, True)
    job.others = follow(block, &whole.others, True)
    job.weights = follow(block, &whole.weights, True)
    job.sums = vectors_in(block, job.series * FIELDS)
    job.centred = vectors_in(block, job.series * DEPTH)
    job.products = vectors_in(block, whole.products)
    sum_columns(&job, whole.products)
    return True


def covariance(
    cnp.ndarray x, cnp.ndarray y, cnp.ndarray weights, double weight_scale, bint omit, double ddof,
    cnp.ndarray mean, cnp.ndarray out,
):
    """Fill in the means of the columns of `x` and then `y`, and the covariance between the two.

    Without `y` it is that of `x`. `omit` drops whole rows. Returns whether all are finite.
    """
    cdef Reduction whole
    cdef Py_ssize_t height = cnp.PyArray_DIM(out, 0), width = cnp.PyArray_DIM(out, 1)
    whole.start, whole.series = new_summing(weight_scale, "variance", omit), cnp.PyArray_SIZE(mean)
    whole.products = width * (width + 1) // 2 if y is None else height * width
    describe_rows(&whole.samples, x, False)
    describe_rows(&whole.others, y, False)
    describe_rows(&whole.weights, weights, True)
    # A part holds every pair of columns, so a block needs many more rows than columns.
    cdef Plan blocks = plan_rows(
        &whole.samples, (3 * whole.series + whole.products / 4.0) / height,
        max(32 * min(height, width), 512)
    )
    blocks.width = FIELDS * whole.series + whole.products
    cdef vector[double] parts = vector[double](blocks.count * blocks.width)
    blocks.parts = parts.data()
    launch(covariance_block, &whole, blocks)
    return merge_covariance(
        Parts(blocks.parts, blocks.width, blocks.count, whole.series), ddof, mean, out
    )
