# The sums of series that are the rows of a table.
#
# Needs: tiles/blocks.pxi, tiles/rows.pxi, tiles/reductions.pxi, parts.pxi

from fastprml._native.simd.sums cimport RUN, first_lanes
from fastprml._native.simd.vector cimport (
    LANES, any_lane, fma, load, mask, minimum, only, select, splat, vec,
)

cdef enum Kind:
    PLAIN  # no weights, and nothing omitted
    WEIGHTED  # weights as they are given, and nothing omitted
    GENERAL


cdef inline void add_sample(
    Summing* job, Moments* sums, vec x, vec w, vec shift, Kind kind, bint spread
) noexcept nogil:
    cdef vec weighted
    sums.lowest = minimum(sums.lowest, x if kind == PLAIN else w)
    if spread:
        x = x - shift
    if kind == GENERAL:
        w = weight_of(x, w * job.weight_scale, job.omit)
    if kind == PLAIN:
        weighted = x
    else:
        x = only(w > 0.0, x)
        weighted = w * x
        sums.pairs = fma(sums.weight, w, sums.pairs)
        sums.weight = sums.weight + w
    sums.deviations = sums.deviations + weighted
    sums.squares = fma(weighted, x, sums.squares)


cdef inline void add_moments(Moments* sums, Moments more) noexcept nogil:
    add_weight(sums, more.weight, more.pairs)
    sums.deviations = sums.deviations + more.deviations
    sums.squares = sums.squares + more.squares
    sums.lowest = minimum(sums.lowest, more.lowest)


cdef inline Moments sum_run(
    Summing* job, Tile tile, Tile weights, Py_ssize_t start, Py_ssize_t stop, vec shift, Kind kind,
    bint spread, bint across,
) noexcept nogil:
    cdef Moments sums = no_moments(), other = no_moments()
    cdef Py_ssize_t k
    cdef bint weighted = kind == WEIGHTED or (kind == GENERAL and job.weights != NULL)
    cdef vec w = splat(1)
    if kind == PLAIN and not across:  # two sums take turns, to hide the latency
        while start + 1 < stop:
            add_sample(job, &sums, whole_entry(tile, start, False), w, shift, kind, spread)
            add_sample(job, &other, whole_entry(tile, start + 1, False), w, shift, kind, spread)
            start += 2
        add_moments(&sums, other)
    for k in range(start, stop):
        w = whole_entry(weights, k, across) if weighted else splat(1)
        add_sample(job, &sums, whole_entry(tile, k, across), w, shift, kind, spread)
    return sums


cdef inline Moments add_series(
    Summing* job, Tile tile, Tile weights, Py_ssize_t vectors, vec shift, Kind kind, bint spread,
    bint across,
) noexcept nogil:
    cdef Moments run, sums = no_moments()
    cdef Py_ssize_t start = 0, whole = vectors if across else min(vectors, tile.whole)
    cdef mask live
    cdef vec w
    while start < whole:
        run = sum_run(
            job, tile, weights, start, min(start + RUN, whole), shift, kind, spread, across
        )
        add_moments(&sums, run)
        start += RUN
    if whole < vectors:
        live = first_lanes(job.samples.width % LANES)
        w = load(weights.tail) if kind != PLAIN and job.weights else only(live, splat(1))
        add_sample(job, &sums, select(live, load(tile.tail), shift), w, shift, kind, spread)
    if kind == PLAIN:
        sums.weight = splat(min(vectors * (1 if across else LANES), job.samples.width))
        sums.pairs = sums.weight * (sums.weight - 1.0) * 0.5
    else:
        if not spread:
            sums.pairs = splat(0)
        elif not across:
            sums.pairs = join_pairs(sums.weight, sums.pairs)
        sums.weight = row_sum(sums.weight, across)
    sums.deviations = row_sum(sums.deviations, across)
    sums.squares = row_sum(sums.squares, across) if spread else splat(0)
    return sums


cdef inline Summing sum_series(Summing job, Kind kind, bint across) noexcept nogil:
    """Each row of `samples` is a series."""
    cdef Rows* rows = job.samples
    cdef Py_ssize_t attempt, count, first = 0, series = job.series, vectors = rows.vectors
    cdef bint weighted = kind != PLAIN and job.weights != NULL
    cdef Tile tile = fetch(rows, 0, across)
    cdef Tile weights = fetch(job.weights, 0, across) if weighted else tile
    cdef vec shift
    cdef Moments sums
    while first < series:
        if first:
            tile = refetch(rows, first, tile, across)
            if weighted:
                weights = refetch(job.weights, first, weights, across)
        shift = splat(0)
        count = min(vectors, <Py_ssize_t> PILOT) if job.spread else vectors
        sums = add_series(&job, tile, weights, count, shift, kind, False, across)
        for attempt in range(MOST_SHIFTS if job.spread else 0):
            if attempt and not any_lane(off_centre(sums)):
                break
            shift = next_shift(shift, sums)
            sums = add_series(&job, tile, weights, vectors, shift, kind, True, across)
            if kind == PLAIN:
                sums.lowest = splat(0)  # only a total needs it
        job.lowest = minimum(job.lowest, sums.lowest)
        emit(&job, first, series - first if across else 1, sums, shift)
        first += rows.batch
    return job


cdef inline Summing sum_any_series(Summing job, bint across) noexcept nogil:
    if job.omit or job.weight_scale != 1:
        return sum_series(job, GENERAL, across)
    if job.weights:
        return sum_series(job, WEIGHTED, across)
    return sum_series(job, PLAIN, across)
