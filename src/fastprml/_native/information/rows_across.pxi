# Measuring many rows at a time, one in each lane.
#
# Needs: tiles/runs.pxi, row_sums.pxi

from libc.stdlib cimport llabs

from fastprml._native.information.terms cimport ENTROPY, Measure, Sums, finish, no_sums
from fastprml._native.run.pool cimport Block, Plan, add_up
from fastprml._native.simd.transposing cimport transpose_tiles
from fastprml._native.simd.vector cimport LANES, prefetch, real, splat, store, vec

cdef enum:
    CACHED_BYTES = 1 << 18

cdef enum Packing:
    SCATTERED
    BY_ROWS  # short rows, each straight after the last, that fill their vectors
    BY_BINS  # each bin of all the rows straight after the last

cdef struct TileSteps:
    # Bin k of the rows in vector v is at v * pitch + k * step.
    Py_ssize_t pitch
    Py_ssize_t step


cdef inline bint rows_are_packed(const Measuring* job) noexcept nogil:
    return job.p_ahead == job.bins * job.p.stride and job.q_ahead == job.bins * job.q.stride


cdef inline Packing packing_of(const Measuring* job, Py_ssize_t rows) noexcept nogil:
    if job.p.stride == rows * job.p_ahead and job.q.stride == rows * job.q_ahead:
        return BY_BINS
    if job.bins <= SHORT_PACKED_ROW and rows % LANES == 0 and rows_are_packed(job):
        return BY_ROWS
    return SCATTERED


cdef TileSteps read_tile(
    Run bins, Py_ssize_t row_stride, Py_ssize_t first, Py_ssize_t count, Py_ssize_t rows,
    Packing packing, real pseudocount, real* tile,
) noexcept nogil:
    # `tile` has a vector to spare. Lanes past the last row hold counts that mean nothing.
    cdef real buffer[SHORT_PACKED_ROW * 16]
    cdef Py_ssize_t k, size = count * LANES, width = (rows + LANES - 1) // LANES * LANES
    cdef const real* source
    if packing == BY_ROWS:
        for k in range(rows // LANES):
            source = read_run(bins, k * size, size, &buffer[0])
            transpose_tiles(source, 0, count, 1, tile + k * size, 0, False)
    elif packing == BY_BINS:
        width = rows
        copy_run(moved(bins, first * bins.stride, row_stride), 0, count * rows, tile)
        store(tile + count * rows, splat(1))
    else:
        for k in range(count):
            if rows < width:
                store(tile + (k + 1) * width - LANES, splat(1))
            copy_run(moved(bins, (first + k) * bins.stride, row_stride), 0, rows, tile + k * width)
    if pseudocount:
        add_pseudocount(tile, count * width, pseudocount, tile)
    return TileSteps(size, LANES) if packing == BY_ROWS else TileSteps(LANES, width)


cdef inline Py_ssize_t hint_step(Run run, Py_ssize_t row_stride, Py_ssize_t bins) noexcept nogil:
    # From one bin to the next or, where rows follow one another, evenly through those of a vector.
    return run.stride if llabs(row_stride) < llabs(run.stride) else LANES * row_stride // bins


cdef inline void hint_at(
    const Measuring* job, Strip* strip, Py_ssize_t row, Py_ssize_t first
) noexcept nogil:
    strip.p_hint = <size_t> job.p.start + row * job.p_ahead + first * job.p.stride
    strip.q_hint = <size_t> job.q.start + row * job.q_ahead + first * job.q.stride
    strip.p_hint_step = hint_step(job.p, job.p_ahead, job.bins)
    strip.q_hint_step = hint_step(job.q, job.q_ahead, job.bins)


cdef inline void prefetch_strip(const Strip* strip, bint both) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(strip.count):
        prefetch(<void*> (strip.p_hint + i * strip.p_hint_step))
        if both:
            prefetch(<void*> (strip.q_hint + i * strip.q_hint_step))


cdef inline void add_sums(Sums* sums, const Sums* part) noexcept nogil:
    sums.value = sums.value + part.value
    sums.rest = sums.rest + part.rest
    sums.held = sums.held + part.held
    sums.unmatched = sums.unmatched + part.unmatched


cdef void measure_short_rows(
    const Measuring* job, Py_ssize_t rows, real* results, real* totals
) noexcept nogil:
    # As many rows as fit in a tile whole. `results` and `totals` have room for TILE_ROWS.
    cdef real p[CHUNK + 16]
    cdef real q[CHUNK + 16]
    cdef Totals whole[TILE_VECTORS]
    cdef Sums sums[TILE_VECTORS]
    cdef Strip strip
    cdef Py_ssize_t v, bins = job.bins, vectors = (rows + LANES - 1) // LANES
    cdef bint both = job.measure != ENTROPY
    cdef Packing packing = packing_of(job, rows)
    cdef TileSteps tile = read_tile(job.p, job.p_ahead, 0, bins, rows, packing, job.pseudocount, p)
    if both:
        read_tile(job.q, job.q_ahead, 0, bins, rows, packing, job.pseudocount, q)
    strip.count, strip.step, strip.tail = bins, tile.step, 0
    hint_at(job, &strip, rows, 0)
    # Three loops, so that the work on one vector never waits for the step before it.
    for v in range(vectors):
        whole[v].p = checked_total(p + v * tile.pitch, bins, tile.step)
        whole[v].q = checked_total(q + v * tile.pitch, bins, tile.step) if both else whole[v].p
    for v in range(vectors):
        strip.p, strip.q = p + v * tile.pitch, q + v * tile.pitch
        sum_strip(job.measure, &strip, whole[v].p, whole[v].q, &sums[v], NULL)
        strip.p_hint += LANES * job.p_ahead
        strip.q_hint += LANES * job.q_ahead
    finish_tile(job.measure, sums, whole, vectors, results, totals)


cdef void finish_tile(
    Measure measure, const Sums* sums, const Totals* whole, Py_ssize_t vectors, real* results,
    real* totals,
) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(vectors):
        store(results + v * LANES, finish(measure, sums[v], whole[v].p, whole[v].q))
        store(totals + v * LANES, whole[v].p)


cdef void scan_across(
    const Measuring* job, Py_ssize_t rows, Totals* whole, Sums* sums
) noexcept nogil:
    # One pass over at most TILE_ROWS long rows that lie side by side in memory. It fills `sums`
    # from the totals in `whole` or, if it is NULL, finds those.
    cdef real p[CHUNK + 16]
    cdef real q[CHUNK + 16]
    cdef Totals recent[TILE_VECTORS]
    cdef Sums parts[TILE_VECTORS]
    cdef Sums latest
    cdef Strip strip
    cdef Py_ssize_t v, first = 0, vectors = (rows + LANES - 1) // LANES
    cdef Py_ssize_t depth = min(CHUNK // (vectors * LANES), <Py_ssize_t> LANE_RUN)
    cdef bint both = job.measure != ENTROPY, settle
    cdef Packing packing = packing_of(job, rows)
    strip.tail = 0
    cdef bint stays_cached = job.bins * rows * (1 + both) * sizeof(real) <= CACHED_BYTES
    for v in range(vectors):
        if sums:
            sums[v] = parts[v] = no_sums()
        else:
            whole[v] = recent[v] = Totals(splat(0), splat(0), splat(0))
    while first < job.bins:
        strip.count = min(depth, job.bins - first)
        strip.step = read_tile(
            job.p, job.p_ahead, first, strip.count, rows, packing, job.pseudocount, p
        ).step
        if both:
            read_tile(job.q, job.q_ahead, first, strip.count, rows, packing, job.pseudocount, q)
        first += strip.count
        if stays_cached:  # then the next rows are fetched while these are computed
            hint_at(job, &strip, rows, first - strip.count)
        else:
            hint_at(job, &strip, 0, first)
        # Sums in three levels keep the rounding of a very long row small.
        settle = first == job.bins or first // depth % (LANE_RUN // 4) == 0
        for v in range(vectors):
            strip.p, strip.q = p + v * LANES, q + v * LANES
            if sums:
                sum_strip(job.measure, &strip, whole[v].p, whole[v].q, &latest, NULL)
            elif not stays_cached:
                prefetch_strip(&strip, both)
            strip.p_hint += LANES * job.p_ahead
            strip.q_hint += LANES * job.q_ahead
            if sums:
                add_sums(&parts[v], &latest)
                if settle:
                    add_sums(&sums[v], &parts[v])
                    parts[v] = no_sums()
                continue
            recent[v].p = recent[v].p + checked_total(strip.p, strip.count, strip.step)
            if both:
                recent[v].q = recent[v].q + checked_total(strip.q, strip.count, strip.step)
            if settle:
                whole[v].p = whole[v].p + recent[v].p
                whole[v].q = whole[v].q + recent[v].q if both else whole[v].p
                recent[v].p = recent[v].q = splat(0)


cdef struct Across:  # what the two passes find
    Totals whole[TILE_VECTORS]
    Sums sums[TILE_VECTORS]


cdef void measure_across(
    const Measuring* job, Py_ssize_t rows, Across* known, real* results, real* totals
) noexcept nogil:
    # `known` is NULL, unless `share_bins` has made the passes.
    cdef Across found
    if not known:
        known = &found
        scan_across(job, rows, found.whole, NULL)
        scan_across(job, rows, found.whole, found.sums)
    finish_tile(job.measure, known.sums, known.whole, (rows + LANES - 1) // LANES, results, totals)


cdef struct SharedBins:
    Measuring job
    Py_ssize_t rows
    Totals* whole  # NULL in the pass that finds them
    Py_ssize_t width  # of a block's part


cdef bint shared_bins_block(const void* address, Block* block) noexcept nogil:
    cdef const SharedBins* task = <const SharedBins*> address
    cdef Measuring job = segment_of(&task.job, block)
    cdef Across found
    cdef const real* numbers = <real*> found.sums if task.whole else <real*> found.whole
    cdef Py_ssize_t i
    if task.whole:
        scan_across(&job, task.rows, task.whole, found.sums)
    else:
        scan_across(&job, task.rows, found.whole, NULL)
    for i in range(task.width):
        block.part[i] = numbers[i]
    return True


cdef int share_bins(const Measuring* job, Py_ssize_t rows, Plan blocks, Across* found) except -1:
    # Both passes, for so few rows that the threads take segments of them all.
    cdef double[4 * TILE_ROWS] added
    cdef SharedBins task = SharedBins(job[0], rows, NULL, 0)
    cdef Py_ssize_t i, lanes = (rows + LANES - 1) // LANES * LANES
    cdef real* numbers
    for _ in range(2):
        numbers = <real*> found.sums if task.whole else <real*> found.whole
        task.width = lanes * ((sizeof(Sums) if task.whole else sizeof(Totals)) // sizeof(vec))
        add_up(shared_bins_block, &task, blocks, added, task.width)
        for i in range(task.width):
            numbers[i] = added[i]
        task.whole = found.whole
    return 0
