# The sums of series that are the columns of a table, and their cross products.
#
# Needs: tiles/blocks.pxi, tiles/rows.pxi, tiles/reductions.pxi, parts.pxi

from fastprml._native.simd.sums cimport first_lanes
from fastprml._native.simd.vector cimport (
    LANES, any_lane, fma, lane_sum, load, mask, minimum, only, prefetch, select, splat, store, vec,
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


cdef struct Stack:
    # Rows of positive weight, which are added together to load and store each sum only once.
    const char* starts[DEPTH]
    double weights[DEPTH]


cdef inline vec add_stack(
    Summing* job, Stack* stack, Py_ssize_t depth, bint spread, bint single
) noexcept nogil:
    """Returns the least sample, or 0."""
    cdef Py_ssize_t k, row, width = job.samples.width, step = LANES * element_size(single)
    cdef Py_ssize_t whole = <size_t> width // LANES
    cdef Py_ssize_t ahead = max(DEPTH * job.samples.row_step, <Py_ssize_t> AHEAD)
    cdef double* at = job.sums
    cdef vec x, weighted, shift, deviations, squares, least, low = splat(0)
    cdef mask live = first_lanes(width - whole * LANES)
    for k in range(job.samples.vectors):
        shift = load(at + SHIFT * LANES)
        deviations = squares = least = splat(0)
        for row in range(depth):
            prefetch(<void*> (<size_t> stack.starts[row] + k * step + ahead))
            x = read_vector(stack.starts[row] + k * step, single)
            least = minimum(least, x)
            if spread:
                x = x - shift
                weighted = x * stack.weights[row]
                deviations = deviations + weighted
                squares = fma(weighted, x, squares)
            else:
                deviations = fma(x, splat(stack.weights[row]), deviations)
        if k == whole:  # the other lanes have read past the row
            deviations = only(live, deviations)
            squares = only(live, squares)
            least = only(live, least)
        low = minimum(low, least)
        store(at + DEVIATIONS * LANES, load(at + DEVIATIONS * LANES) + deviations)
        if spread:
            store(at + SQUARES * LANES, load(at + SQUARES * LANES) + squares)
        at += FIELDS * LANES
    return low


cdef inline Moments add_stacks(
    Summing* job, Py_ssize_t count, bint spread, bint single
) noexcept nogil:
    """Adds `count` rows that can be read in place. Returns the sums of their weights."""
    cdef Py_ssize_t row, depth = 0
    cdef double w = 1, weight = 0, pairs = 0, lightest = 0
    cdef Rows* rows = job.samples
    cdef Rows* weights = job.weights
    cdef Moments sums = no_moments()
    cdef Stack stack
    for row in range(count):
        if weights:
            w = scalar_at(weights, row) * job.weight_scale
        pairs += weight * w
        weight += w
        lightest = min(lightest, w)
        stack.starts[depth] = rows.data + row * rows.row_step
        stack.weights[depth] = w
        depth += w > 0
        if depth == DEPTH:
            sums.lowest = minimum(sums.lowest, add_stack(job, &stack, DEPTH, spread, single))
            depth = 0
    if depth:
        sums.lowest = minimum(sums.lowest, add_stack(job, &stack, depth, spread, single))
    sums.weight, sums.pairs = splat(weight), splat(pairs)
    if not job.total:
        sums.lowest = splat(lightest)
    return sums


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
    cdef Py_ssize_t k, field, depth = 0, first = 0, vectors = rows.vectors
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
    if not across and not job.omit and rows.in_place and rows.row_step >= LANES * rows.column_step:
        first = min(count, rows.count - 1)  # the table's last row may not be read past its end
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
