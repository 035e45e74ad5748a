# The sums of series that are the columns of a table, and their cross products.
#
# Needs: tiles/blocks.pxi, tiles/rows.pxi, tiles/reductions.pxi, parts.pxi, series.pxi

from fastprml._native.simd.sums cimport first_lanes
from fastprml._native.simd.transposing cimport transpose_in_registers
from fastprml._native.simd.vector cimport (
    LANES, all_lanes, any_lane, fma, lane_sum, load, mask, minimum, only, prefetch, select, splat,
    store, vec,
)


cdef inline void add_tile(
    Summing* job, Tile tile, Py_ssize_t start, Py_ssize_t vectors, vec weight, double* centred,
    vec* low, bint plain, bint across,
) noexcept nogil:
    cdef Py_ssize_t k
    cdef double* at
    cdef bint spread = job.spread, omit = job.omit, total = job.total
    cdef double* sums = job.sums
    cdef vec x, w, before
    for k in range(vectors):
        at = sums + (start + k) * FIELDS * LANES
        x = entry(tile, k, across)
        if total:
            low[0] = minimum(low[0], x)
        if spread:
            x = x - load(at + SHIFT * LANES)
        w = splat(1)
        if not plain:
            w = weight_of(x, weight, omit)
            x = select(w > 0.0, x, splat(0))
            if omit:
                before = load(at + WEIGHT * LANES)
                store(at + PAIRS * LANES, fma(before, w, load(at + PAIRS * LANES)))
                store(at + WEIGHT * LANES, before + w)
        store(at + DEVIATIONS * LANES, load(at + DEVIATIONS * LANES) + w * x)
        if spread:
            store(at + SQUARES * LANES, fma(w * x, x, load(at + SQUARES * LANES)))
        if across and centred:
            store(centred + (start + k) * DEPTH * LANES, x)


cdef inline vec add_stack(
    Summing* job, Py_ssize_t first, Py_ssize_t depth, const double* weights, Kind kind,
    bint spread, bint single,
) noexcept nogil:
    """Adds `depth` rows with one load and store of each sum. Returns the least sample, or 0."""
    cdef Py_ssize_t k, row, turn, pitch = job.samples.row_step, step = LANES * element_size(single)
    # Memory delivers best in its own order, so close rows are asked for from start to end.
    cdef bint close = pitch <= min(job.samples.width * element_size(single) + 128, <int> AHEAD)
    cdef size_t wanted, next_rows = max(depth * pitch, <Py_ssize_t> AHEAD)
    cdef size_t pace = pitch // job.samples.vectors + 1 if close else pitch
    cdef const char* start
    cdef double* at = job.sums
    cdef Moments[4] sums  # which take turns, to hide the latency
    cdef vec shift, low = splat(0)
    cdef mask live
    for k in range(job.samples.vectors):
        shift, start = load(at + SHIFT * LANES), job.samples.data + first * pitch + k * step
        sums[0] = sums[1] = sums[2] = sums[3] = no_moments()
        wanted = <size_t> start + next_rows + (k * (depth * pace - step) if close else 0)
        for row in range(0, depth - 3, 4):
            for turn in range(4):
                if not turn or pitch > 16:
                    prefetch(<void*> (wanted + (row + turn) * pace))
                stack_on(
                    &sums[turn], read_vector(start, single), weights[row + turn], shift, kind,
                    spread
                )
                start += pitch
        for row in range(depth & ~3, depth):
            stack_on(&sums[0], read_vector(start, single), weights[row], shift, kind, spread)
            start += pitch
        for turn in range(1, 4):
            add_moments(&sums[0], sums[turn])
        live = first_lanes(job.samples.width - k * LANES)  # the others have read past the row
        low = minimum(low, only(live, sums[0].lowest))
        store(
            at + DEVIATIONS * LANES, load(at + DEVIATIONS * LANES) + only(live, sums[0].deviations)
        )
        if spread:
            store(at + SQUARES * LANES, load(at + SQUARES * LANES) + only(live, sums[0].squares))
        at += FIELDS * LANES
    return low


cdef inline void stack_on(
    Moments* sums, vec x, double weight, vec shift, Kind kind, bint spread
) noexcept nogil:
    cdef vec w = splat(1 if kind == PLAIN else weight)
    if spread:
        x = x - shift
    if kind == GENERAL:
        x = only(w > 0.0, x)
    if kind == PLAIN and not spread:
        sums.lowest = minimum(sums.lowest, x)
    sums.deviations = sums.deviations + x if kind == PLAIN else fma(w, x, sums.deviations)
    if spread:
        sums.squares = fma(w * x, x, sums.squares)


cdef inline void add_narrow_stack(
    Summing* job, Py_ssize_t first, Py_ssize_t depth, const double* weights, int width, bint single
) noexcept nogil:
    """For a weighted mean of packed rows that would leave half of each vector empty."""
    cdef const char* start = job.samples.data + first * job.samples.row_step
    cdef double[4 * LANES] rows, columns
    cdef vec[4] sums
    cdef Py_ssize_t row
    cdef int k
    cdef vec w
    sums[0] = sums[1] = sums[2] = sums[3] = splat(0)
    for row from 0 <= row < depth by LANES:
        w = load(weights + row)
        for k in range(width):
            prefetch(<void*> (<size_t> start + AHEAD))
            store(rows + k * LANES, read_vector(start, single))
            start += LANES * element_size(single)
        transpose_in_registers(rows, width, columns, False)
        for k in range(width):
            sums[k] = fma(only(w > 0.0, load(columns + k * LANES)), w, sums[k])
    for k in range(width):
        job.sums[DEVIATIONS * LANES + k] += lane_sum(sums[k])


cdef inline Moments add_stacks(
    Summing* job, Py_ssize_t count, bint spread, bint single
) noexcept nogil:
    """Adds `count` rows that can be read in place. Returns the sums of their weights."""
    cdef Rows* rows = job.samples
    cdef Py_ssize_t row, first, depth
    # Short rows go many at a time, as long as they stay in the cache from one vector to the next.
    cdef Py_ssize_t most = DEPTH * max(min(1024 // rows.row_step, TALLEST // DEPTH), 1 + single)
    cdef double[TALLEST] weights
    cdef Moments sums = no_moments()
    cdef vec w, least
    for first from 0 <= first < count by most:
        depth = min(most, count - first)
        if not job.weights:
            w = add_stack(job, first, depth, weights, PLAIN, spread, single)
            sums.lowest = minimum(sums.lowest, w)
            continue
        least = splat(1)
        for row from 0 <= row < depth by LANES:
            w = fetch_scalars(job.weights, first + row, True) * job.weight_scale
            least = minimum(least, w)
            w = only(first_lanes(depth - row), w)
            store(weights + row, w)
            add_weight(&sums, w, splat(0))
        sums.lowest = minimum(sums.lowest, least)
        if spread or not 2 <= rows.width <= LANES // 2 or depth < most or not is_packed(rows):
            if all_lanes(least > 0.0):  # no row is absent
                add_stack(job, first, depth, weights, WEIGHTED, spread, single)
            else:
                add_stack(job, first, depth, weights, GENERAL, spread, single)
        elif rows.width == 2:
            add_narrow_stack(job, first, depth, weights, 2, single)
        elif rows.width == 3:
            add_narrow_stack(job, first, depth, weights, 3, single)
        else:
            add_narrow_stack(job, first, depth, weights, 4, single)
    if job.weights:
        sums.pairs, sums.weight = join_pairs(sums.weight, sums.pairs), row_sum(sums.weight, False)
    else:
        sums.pairs, sums.weight = splat(0.5 * count * (count - 1)), splat(count)
    return sums


cdef Py_ssize_t stackable(const Summing* job) noexcept nogil:
    """How many rows can be read in place as whole vectors, which may run on into the next rows."""
    cdef Rows* rows = job.samples
    cdef Py_ssize_t excess = (rows.vectors * LANES - rows.width) * rows.column_step
    if job.omit or not rows.in_place or rows.row_step <= 0:
        return 0
    return max(rows.count - (excess + rows.row_step - 1) // rows.row_step, 0)


cdef inline Moments add_any_stacks(Summing* job, Py_ssize_t count) noexcept nogil:
    cdef bint single = job.samples.single
    if job.spread:
        return add_stacks(job, count, True, True) if single else add_stacks(job, count, True, False)
    return add_stacks(job, count, False, True) if single else add_stacks(job, count, False, False)


cdef inline vec drop_incomplete(Tile tile, Py_ssize_t vectors, vec weight) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(vectors):
        weight = weight_of(entry(tile, k, True), weight, True)
    return weight


cdef void add_products(Summing* job, const double* weights) noexcept nogil:
    # Each sample series against each of the others, or else against those up to itself.
    cdef Py_ssize_t i, j, depth, width = job.samples.width
    cdef const double* right
    cdef double* at = job.products
    cdef vec[DEPTH] left
    cdef vec total
    for i in range(width):
        for depth in range(DEPTH):
            left[depth] = (
                load(job.centred + (i * DEPTH + depth) * LANES) * load(weights + depth * LANES)
            )
        right = job.centred + (width * DEPTH * LANES if job.others else 0)
        for j in range(job.others.width if job.others else i + 1):
            total = load(at)
            for depth in range(DEPTH):
                total = fma(left[depth], load(right + (j * DEPTH + depth) * LANES), total)
            store(at, total)
            at += LANES


cdef inline void add_rows(Summing* job, Py_ssize_t count, bint pilot, bint across) noexcept nogil:
    """Each column is a series. Leaves the sums over `count` rows in `job.sums`."""
    cdef Rows* rows = job.samples
    cdef Py_ssize_t k, field, first, depth = 0, vectors = rows.vectors
    cdef Py_ssize_t extra = job.others.vectors if job.others else 0
    cdef bint plain, crossed = across and job.centred != NULL and not pilot
    cdef double[DEPTH * LANES] tile_weights
    cdef double* centred = NULL
    cdef double* at
    cdef vec w, total = splat(0), pairs = splat(0), low = splat(0)
    cdef Tile tile, other
    cdef Moments stacked
    for k in range((vectors + extra) * FIELDS):
        if k % FIELDS != SHIFT:
            store(job.sums + k * LANES, splat(0))
    first = 0 if across else min(count, stackable(job))
    if first:
        stacked = add_any_stacks(job, first)
        total, pairs, low = stacked.weight, stacked.pairs, stacked.lowest
    while first < count:
        tile = fetch(rows, first, across)
        other = fetch(job.others, first, True) if across and extra else tile
        plain = not (job.weights or job.omit)
        w = splat(1)
        if job.weights:
            w = fetch_scalars(job.weights, first, across) * job.weight_scale
            low = minimum(low, w)
        if across and count - first < LANES:
            w = select(first_lanes(count - first), w, splat(0))
            plain = False
        if across and job.omit and job.centred:
            w = drop_incomplete(other, extra, drop_incomplete(tile, vectors, w))
        pairs = fma(total, w, pairs)
        total = total + w
        if crossed:
            centred = job.centred + depth * LANES
        if plain:
            add_tile(job, tile, 0, vectors, w, centred, &low, True, across)
        else:
            add_tile(job, tile, 0, vectors, w, centred, &low, False, across)
        if across and extra:
            add_tile(job, other, vectors, extra, w, centred, &low, False, True)
        first += rows.batch
        if crossed:
            store(tile_weights + depth * LANES, w)
            depth += 1
            if depth == DEPTH or first >= count:
                memset(tile_weights + depth * LANES, 0, (DEPTH - depth) * LANES * sizeof(double))
                add_products(job, tile_weights)
                depth = 0
    job.lowest = low
    for k in range(vectors + extra):
        at = job.sums + k * FIELDS * LANES
        if not job.omit:
            store(at + WEIGHT * LANES, total)
            store(at + PAIRS * LANES, pairs)
        if across:
            w = load(at + WEIGHT * LANES)
            store(at + PAIRS * LANES, join_pairs(w, load(at + PAIRS * LANES)))
        for field in range(FIELDS):
            if across and field != SHIFT and field != PAIRS:
                store(at + field * LANES, row_sum(load(at + field * LANES), False))


cdef inline Moments sums_at(const double* at) noexcept nogil:
    cdef Moments sums = no_moments()
    sums.weight = load(at + WEIGHT * LANES)
    sums.pairs = load(at + PAIRS * LANES)
    sums.deviations = load(at + DEVIATIONS * LANES)
    sums.squares = load(at + SQUARES * LANES)
    return sums


cdef void sum_columns(Summing* job, Py_ssize_t products) noexcept nogil:
    cdef Rows* rows = job.samples
    cdef Py_ssize_t k, attempt, count
    cdef Py_ssize_t vectors = rows.vectors + (job.others.vectors if job.others else 0)
    cdef Py_ssize_t lanes = 1 if rows.across else LANES
    cdef double* at
    cdef bint pilot, settled
    cdef Moments sums
    for k in range(vectors):
        store(job.sums + (k * FIELDS + SHIFT) * LANES, splat(0))
    for attempt in range(MOST_SHIFTS):
        pilot = job.spread and not attempt
        count = min(rows.count, <Py_ssize_t> PILOT) if pilot else rows.count
        if job.centred and not pilot:
            memset(job.products, 0, products * LANES * sizeof(double))
            memset(job.centred, 0, vectors * DEPTH * LANES * sizeof(double))
        if rows.across:
            add_rows(job, count, pilot, True)
        else:
            add_rows(job, count, pilot, False)
        settled = not pilot
        for k in range(vectors if job.spread else 0):
            sums = sums_at(job.sums + k * FIELDS * LANES)
            settled &= not any_lane(off_centre(sums))
        if settled or attempt == MOST_SHIFTS - 1:
            break
        for k in range(vectors):
            at = job.sums + k * FIELDS * LANES
            store(at + SHIFT * LANES, next_shift(load(at + SHIFT * LANES), sums_at(at)))
    for k in range(vectors):
        at = job.sums + k * FIELDS * LANES
        count = min(lanes, job.series - k * lanes)
        emit(job, k * lanes, count, sums_at(at), load(at + SHIFT * LANES))
    for k in range(products):
        job.part[FIELDS * job.series + k] = lane_sum(load(job.products + k * LANES))
