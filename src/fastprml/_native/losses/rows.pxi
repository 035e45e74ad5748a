# The one routine of the softmax family. For each panel of rows it reads the labels, finds the
# peaks, and calls the three steps of a `Formula`.
#
# Needs: tiles/operands.pxi, tiles/conversion.pxi, tiles/weights.pxi, tiles/panels.pxi,
#   row_stats.pxi, sweeps.pxi, results.pxi

cimport numpy as cnp
from libc.math cimport NAN
from libc.string cimport memset
from libcpp.vector cimport vector

from fastprml._native.run.pool cimport Block, Plan, add_up, limited, plan, scratch, share
from fastprml._native.simd.exponential cimport exp_scale
from fastprml._native.simd.vector cimport INF, LANES, NOT_A_NUMBER, real


cdef enum:
    ROW_OVERHEAD = 6  # the logarithm, label and weight of a row cost as much as this many logits
    # Longer rows are cut into pieces, which bounds the scratch space and lets threads share one
    # row. Columns are read many rows at a time, so their pieces are shorter.
    LONGEST_ROW = 1 << 19
    ROW_PIECE = 1 << 14
    LONGEST_COLUMN = 1 << 12
    COLUMN_PIECE = 1 << 9

cdef double BYTE_COST = 0.03  # nanoseconds for a byte of logits, in the computing type


# A row that is cut into pieces takes three visits, between which their row_stats are merged.
cdef enum Stage:
    WHOLE_ROWS
    FIND_PEAKS
    FIND_SUMS
    FINISH


cdef struct RowJob

ctypedef void (*Step)(const RowJob* job, Work* work) noexcept nogil

cdef struct Formula:
    Step sweep  # sums terms over each row, into the row_stats below N_SUMS
    Step finish  # from those to each row's VALUE, and to what `write` needs
    Step write  # fills `work.result`; NULL if there is nothing for each class


cdef struct RowJob:
    Formula formula
    Walk walk
    Table logits, other, result, hessian  # `other` holds second logits, or soft targets
    Operand indices, weights, per_row
    Settings settings
    Step read_labels  # NULL if there are none
    bint reads_logits, finds_peaks
    bint whole_rows  # for a formula that cannot be merged from pieces
    double ignored  # NaN for none
    double tolerance  # of the sum of a row of probabilities
    real kept  # 1 - ε
    real spread_weight  # sum c ε / K
    double scale  # of the gradient, or of entropy and divergence
    Stage stage
    double* piece_stats  # [piece][N_SUMS][row], and after the last piece those of whole rows
    Py_ssize_t pieces


cdef void start_job(RowJob* job, cnp.ndarray logits, int axis, double temperature) noexcept:
    # With logits alone. The caller describes its other arrays by `job.walk`.
    plan_walk(&job.walk, logits, axis, True)
    describe_table(&job.logits, logits, &job.walk)
    job.other.rows.data = job.result.rows.data = job.hessian.rows.data = NULL
    job.indices.data = job.weights.data = job.per_row.data = NULL
    job.settings = Settings(exp_scale(temperature, LIFT), 1 / temperature, 0, INF, &ONES[0], 0)
    job.read_labels = NULL
    job.reads_logits = job.finds_peaks = True
    job.stage, job.pieces, job.whole_rows = WHOLE_ROWS, 1, False


cdef void exchange(const RowJob* job, Work* work, int stop, bint outward) noexcept nogil:
    # Hands over this piece's row_stats, or takes in those of the whole rows.
    cdef Py_ssize_t i, which, rows = job.logits.count
    cdef double* merged = job.piece_stats + job.pieces * N_SUMS * rows
    cdef double* stats = work.piece_stats if outward else merged
    for which in range(stop):
        for i in range(work.panel.count):
            if outward:
                stats[which * rows + work.panel.first + i] = work.row_stats[which][i]
            elif not (which == SHARE and job.indices.data):  # that one is not a sum
                work.row_stats[which][i] = stats[which * rows + work.panel.first + i]


cdef void process_panel(const RowJob* job, Work* work) noexcept nogil:
    cdef const Panel* panel = &work.panel
    cdef bint two_logits = job.other.rows.data != NULL and job.read_labels == NULL
    if job.read_labels:
        job.read_labels(job, work)
    if job.stage != FINISH or panel.writes:
        if job.reads_logits:
            work.logits = transfer(&job.logits, panel, work.buffers[0], False)
        if panel.writes:
            work.result = place_for(&job.result, panel, work.buffers[0])
            work.also_wanted = work.result.ahead
        if job.other.rows.data and (job.stage != FIND_PEAKS or two_logits):
            work.other = transfer(&job.other, panel, work.buffers[1], False)
            if not two_logits:  # those have a sweep of their own to be fetched in
                work.also_wanted = work.other.ahead
        if job.stage > FIND_PEAKS:
            exchange(job, work, REST, False)
        elif job.finds_peaks:
            find_peaks(work, work.logits, PEAK)
            if two_logits:
                find_peaks(work, work.other, OTHER_PEAK)
        if job.stage != FIND_PEAKS:
            job.formula.sweep(job, work)
    if job.stage != WHOLE_ROWS:
        exchange(job, work, N_SUMS, job.stage != FINISH)
        if job.stage != FINISH:
            return
    job.formula.finish(job, work)
    if panel.writes:
        job.formula.write(job, work)
        if job.result.rows.encoding.size == 2:
            round_to_bfloat16(&job.result, panel, work.result)
        else:
            transfer(&job.result, panel, work.buffers[0], True)
    if job.per_row.data and not panel.first_class:
        write(&job.per_row, 0, panel.first, panel.count, work.row_stats[VALUE])


cdef void process_rows(
    const RowJob* job, Work* work, Py_ssize_t start, Py_ssize_t stop, Block* block
) noexcept nogil:
    cdef Panel* panel = &work.panel
    cdef Py_ssize_t i, size = plan_panel(panel, &job.logits, stop - start)
    cdef real* buffers = <real*> scratch(block, 4 * size * sizeof(real))
    for i in range(3):
        work.buffers[i] = buffers + i * size
    panel.spare = buffers + 3 * size
    work.also_wanted = Ahead(<size_t> buffers, 0, 0)
    work.logits.start, work.logits.pitch = buffers, 0
    work.other = work.result = work.logits
    for i in range(N_STATS):
        memset(work.row_stats[i], 0, whole_vectors(panel.capacity) * sizeof(real))
    for i in range(panel.capacity):
        work.weights[i] = 1
        work.row_stats[NEXT_PEAK][i] = work.row_stats[NEXT_OTHER_PEAK][i] = NOT_A_NUMBER
    panel.first, panel.stop, panel.writes = start, stop, job.result.rows.data != NULL
    while panel.first < stop and work.totals.valid:
        panel.count = rows_in_panel(panel, &job.logits)
        panel.lines = whole_vectors(panel.count) // LANES if panel.across else panel.count
        process_panel(job, work)
        panel.first += panel.count


cdef bint process_block(const void* address, Block* block) noexcept nogil:
    # A block's items count all the rows of the first piece, then those of the next, and so on.
    cdef const RowJob* job = <const RowJob*> address
    cdef Py_ssize_t piece, skipped, rows = job.logits.count, classes = job.logits.width
    cdef Work work
    work.totals, work.panel.n_classes = Totals(0, 0, True), classes
    for piece in range(block.start // rows, (block.stop - 1) // rows + 1):
        work.panel.first_class = piece * classes // job.pieces
        work.panel.width = (piece + 1) * classes // job.pieces - work.panel.first_class
        if not (job.reads_logits or job.other.rows.data):
            work.panel.width = 1  # no table is read, so none needs a buffer
        if job.stage != WHOLE_ROWS:
            work.piece_stats = job.piece_stats + piece * N_SUMS * rows
        work.settings = job.settings
        work.settings.class_weights += work.panel.first_class * job.settings.class_step
        skipped = piece * rows
        process_rows(
            job, &work, max(block.start - skipped, 0), min(block.stop - skipped, rows), block
        )
    block.part[0], block.part[1] = work.totals.loss, work.totals.weight
    return work.totals.valid


cdef void merge_pieces(const RowJob* job, int first, int stop) noexcept nogil:
    # Peaks merge by their maximum, through which a NaN comes, and the other row_stats by their sum.
    cdef Py_ssize_t piece, i, rows = job.logits.count, size = N_SUMS * rows
    cdef double* merged = job.piece_stats + job.pieces * size
    cdef double own
    for piece in range(job.pieces):
        for i in range(first * rows, stop * rows):
            own = job.piece_stats[piece * size + i]
            if first != PEAK:
                merged[i] += own
            elif piece == 0 or own > merged[i] or own != own:
                merged[i] = own


cdef Totals run_rows(RowJob* job, Formula formula) except *:
    cdef Py_ssize_t i, rows = job.logits.count
    cdef Py_ssize_t width = job.logits.width if job.reads_logits or job.other.rows.data else 1
    cdef bint by_columns = interleaves(&job.logits)
    cdef int tables = 1 + (job.other.rows.data != NULL) + (job.result.rows.data != NULL)
    cdef double cost = (width + ROW_OVERHEAD) * sizeof(real) * BYTE_COST * tables
    cdef Totals totals = Totals(0, 0, True)
    cdef Plan blocks
    job.formula = formula
    if not rows or not job.logits.width:
        return totals
    if width <= (LONGEST_COLUMN if by_columns and rows >= 4 else LONGEST_ROW):
        blocks = limited(
            plan(rows, cost * (1 + by_columns)), 1, rows, 512 // sizeof(real) if by_columns else 1
        )
        totals.valid = add_up(process_block, job, blocks, &totals.loss, 2)
        return totals
    if job.whole_rows:  # as few at a time as fill a vector, which bounds the scratch space
        job.logits.by_columns &= width <= LONGEST_ROW // 2
        blocks = limited(plan(rows, cost), 1, LANES, LANES if job.logits.by_columns else 1)
        totals.valid = add_up(process_block, job, blocks, &totals.loss, 2)
        return totals
    job.pieces = (width - 1) // (COLUMN_PIECE if by_columns else ROW_PIECE) + 1
    blocks = plan(job.pieces * rows, cost / job.pieces)
    blocks = limited(blocks, 1, blocks.size, rows if rows <= 1024 else 64)
    cdef cnp.npy_intp size = (job.pieces + 1) * N_SUMS * rows
    cdef cnp.ndarray stats = cnp.PyArray_ZEROS(1, &size, cnp.NPY_DOUBLE, 0)
    cdef vector[double] parts = vector[double](2 * blocks.count)
    job.piece_stats = <double*> cnp.PyArray_DATA(stats)
    blocks.parts, blocks.width = parts.data(), 2
    with nogil:
        job.stage = FIND_PEAKS
        if not share(process_block, job, blocks):
            return Totals(0, 0, False)
        merge_pieces(job, PEAK, REST)
        job.stage = FIND_SUMS
        share(process_block, job, blocks)
        merge_pieces(job, REST, N_SUMS)
        job.stage = FINISH
        totals.valid = share(process_block, job, blocks)
    for i in range(blocks.count):
        totals.loss, totals.weight = totals.loss + parts[2 * i], totals.weight + parts[2 * i + 1]
    return totals
