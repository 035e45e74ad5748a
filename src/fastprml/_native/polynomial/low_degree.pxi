# The float64 pass up to degree 3, where every sum fits in a register and a table would cost more
# than the arithmetic. It runs at about the speed of memory.
#
# Needs: reading.pxi, state.pxi

from fastprml._native.polynomial.products cimport pick, triangle
from fastprml._native.simd.sums cimport lane_numbers
from fastprml._native.simd.vector cimport (
    LANES, all_lanes, fma, fms, fnma, load, load_first, maximum, minimum, only, prefetch, select,
    splat, vec,
)

cdef enum:
    FEW_TERMS = 4
    STRETCH = 64  # vectors of one series that are summed without a break
    STRETCH_ACROSS = 16  # the same where each is in a different row of the array

cdef struct Line:  # vectors of doubles, in the caller's array or converted
    const char* data
    Py_ssize_t step
    Py_ssize_t ahead

cdef struct Registers:
    vec offset[FEW_TERMS]
    vec scale[FEW_TERMS]
    vec coefficient[FEW_TERMS]
    vec sums[FEW_TERMS + 1 + 10]
    vec y_scale, count, lowest, highest


cdef inline Py_ssize_t stretch_rows(bint across) noexcept nogil:
    return <int> STRETCH_ACROSS if across else <int> STRETCH * <int> LANES


cdef inline Line line_of(const vec* vectors) noexcept nogil:
    return Line(<const char*> vectors, sizeof(vec), 0)


cdef void convert_stretch(const Source* source, Place place, vec* out) noexcept nogil:
    while place.rows > 0:
        read_group(source, place, out)
        place.row += group_rows(place.lane)
        place.rows -= group_rows(place.lane)
        out += <int> GROUP


cdef inline Line read_line(const Source* source, Place place, vec* spare) noexcept nogil:
    cdef const char* at = source.data + place.row * source.step
    if source.direct == 8:
        if place.lane != ACROSS and source.step == 8:
            return Line(at + place.lane * source.series_step, sizeof(vec), source.ahead)
        if place.lane == ACROSS and source.series_step == 8 and place.series == LANES:
            return Line(at, source.step, source.ahead)
    convert_stretch(source, place, spare)
    return line_of(spare)


cdef void read_weighted(
    const Problem* problem, const Batch* tile, Place place, vec* x, vec* root, vec* tallies
) noexcept nogil:
    cdef vec y[GROUP]
    cdef vec xs[GROUP]
    cdef vec roots[GROUP]
    cdef vec scale = pick(tile.design.scale, place.lane)
    cdef int u, groups = 0
    while place.rows > 0:
        if problem.omit:
            read_group(&tile.y, place, y)
        read_design(problem, tile, place, y, 1, xs, roots)
        for u in range(GROUP):
            x[GROUP * groups + u], root[GROUP * groups + u] = xs[u], roots[u] * scale
        place.row += group_rows(place.lane)
        place.rows -= group_rows(place.lane)
        groups += 1
    if tile.needs_gram and problem.weighting != UNWEIGHTED:
        tally_roots(root, groups, tallies)


cdef inline void add_row(
    vec* sums, int first, int count, bint weighted, vec value, const vec* term
) noexcept nogil:
    cdef int j
    sums[first] = fma(value, term[0], sums[first]) if weighted else sums[first] + value
    for j in range(1, count):
        sums[first + j] = fma(value, term[j], sums[first + j])


cdef inline void make_terms(
    const Registers* held, int terms, vec x, vec root, vec* term
) noexcept nogil:
    cdef int k
    term[0] = root
    for k in range(1, terms):
        term[k] = term[k - 1] * fms(x, held.scale[k], held.offset[k])


cdef inline void add_vector(
    Registers* held, int terms, bint gram, bint weighted, vec x, vec root, vec y, const vec* table
) noexcept nogil:
    # Unless `weighted`, the root is the constant 1 and its products fold away. With no Gram matrix
    # to make, the terms come from a table, which series of the same design share.
    cdef vec term[FEW_TERMS]
    cdef vec residual = fms(y, held.y_scale, held.coefficient[0])
    cdef int k
    make_terms(held, terms, x, root, term)
    if weighted:
        residual = select(root != 0.0, residual * root, splat(0))
    for k in range(1, terms):
        if not gram:
            term[k] = table[k]
        residual = fnma(held.coefficient[k], term[k], residual)
    add_row(held.sums, 0, terms, weighted, residual, term)
    # Written out, because the compiler keeps the sums in memory if it meets nested loops.
    if gram:
        add_row(held.sums, terms + 1, 1, weighted, term[0], term)
        add_row(held.sums, terms + 2, 2, weighted, term[1], term)
    if gram and terms > 2:
        add_row(held.sums, terms + 4, 3, weighted, term[2], term)
    if gram and terms > 3:
        add_row(held.sums, terms + 7, 4, weighted, term[3], term)
    held.sums[terms] = fma(residual, residual, held.sums[terms])
    if gram and weighted:
        held.count = select(root != 0.0, held.count + 1.0, held.count)
        held.lowest = select(root != 0.0, minimum(held.lowest, x), held.lowest)
        held.highest = select(root != 0.0, maximum(held.highest, x), held.highest)
    elif gram:
        held.lowest, held.highest = minimum(held.lowest, x), maximum(held.highest, x)


cdef inline void add_stretch(
    const Batch* tile, int terms, bint gram, bint fresh, Place place, Line x, vec* root,
    Line y, vec* table, vec* partial, Weighting weighting, Line weights,
) noexcept nogil:
    # With a `weighting`, this fills `root` from `weights` as it goes, so that the slow square roots
    # and the reading of the weights overlap the sums.
    cdef Registers held
    cdef vec at, value, scale = pick(tile.design.scale, place.lane)
    cdef int lane = place.lane, k
    cdef Py_ssize_t sums = terms + 1 + gram * triangle(terms), i
    cdef Py_ssize_t whole = place.rows if lane == ACROSS else place.rows // LANES
    cdef Py_ssize_t rest = 0 if lane == ACROSS else place.rows % LANES
    held.y_scale, held.count = pick(&tile.y_scale, lane), splat(0 if root else whole)
    held.lowest, held.highest = -partial[<int> MINUS_LOWEST], partial[<int> HIGHEST]
    for k in range(terms):
        held.coefficient[k] = pick(&tile.coefficients[k].high, lane)
        if k:
            held.scale[k] = pick(tile.design.scale + k, lane)
            held.offset[k] = pick(tile.design.node + k - 1, lane) * held.scale[k]
    for i in range(sums):
        held.sums[i] = splat(0)
    cdef vec last_x = splat(0), last_root = splat(0)
    if rest:
        last_x = load_first(<double*> (x.data + whole * x.step), rest, last_x)
        if weighting != UNWEIGHTED:
            value = load_first(<double*> (weights.data + whole * weights.step), rest, splat(1))
            root[whole] = only(lane_numbers() < <double> rest, root_of(value, weighting) * scale)
            last_x = only(root[whole] != 0.0, last_x)
        last_root = (
            root[whole] if root else select(lane_numbers() < <double> rest, splat(1), last_root)
        )
    if fresh and not gram:
        for i in range(whole):
            make_terms(
                &held, terms, load(<double*> (x.data + i * x.step)), root[i] if root else splat(1),
                table + i * terms,
            )
        if rest:
            make_terms(&held, terms, last_x, last_root, table + whole * terms)
    for i in range(whole):
        prefetch(y.data + y.ahead)
        if gram:
            prefetch(x.data + x.ahead)
        at, value = load(<double*> x.data), load(<double*> y.data)
        if weighting != UNWEIGHTED:
            prefetch(weights.data + weights.ahead)
            root[i] = root_of(load(<double*> weights.data), weighting) * scale
            at = only(root[i] != 0.0, at)
            weights.data += weights.step
        if root:
            add_vector(&held, terms, gram, True, at, root[i], value, table)
        else:
            add_vector(&held, terms, gram, False, at, splat(1), value, table)
        x.data += x.step
        y.data += y.step
        table += terms
    if rest:
        prefetch(y.data + y.ahead)
        value = load_first(<double*> y.data, rest, splat(0))
        add_vector(&held, terms, gram, True, last_x, last_root, value, table)
    for i in range(sums):
        partial[TALLIES + i] = partial[TALLIES + i] + held.sums[i]
    if gram:
        partial[<int> COUNT] = partial[<int> COUNT] + held.count
        partial[<int> MINUS_LOWEST], partial[<int> HIGHEST] = -held.lowest, held.highest
    if weighting != UNWEIGHTED:
        whole += rest > 0
        for i in range(-whole & (GROUP - 1)):
            root[whole + i] = splat(0)
        tally_roots(root, (whole + GROUP - 1) // GROUP, partial)


cdef inline void stream_terms(const Problem* problem, Stretch run, int terms) noexcept nogil:
    cdef vec xs[STRETCH]
    cdef vec ys[STRETCH]
    cdef vec roots[STRETCH]
    cdef vec table[STRETCH * FEW_TERMS]
    cdef bint across = run.first_lane == ACROSS, fresh
    cdef bint weighted = problem.omit or problem.weighting != UNWEIGHTED
    cdef const Batch* tile
    cdef vec* root = NULL
    cdef vec* partial
    cdef Line x, y, weights
    cdef const char* shared_x  # what `x` was read from: series that share it convert it once
    cdef Place place
    cdef Py_ssize_t stop
    cdef int unit
    while run.start < run.stop:
        stop = min(run.stop, run.start + stretch_rows(across))
        shared_x = NULL
        for unit in range(run.units):
            tile, partial = run.tiles[unit if across else 0], run.partials + unit * run.size
            place = place_in(tile, run.start, stop, ACROSS if across else run.first_lane + unit)
            fresh, y = unit == 0 or not problem.shared, read_line(&tile.y, place, ys)
            if tile.needs_gram and problem.weighting != UNWEIGHTED and not problem.omit:
                if tile.x.series_step or tile.x.data != shared_x:
                    x, shared_x = read_line(&tile.x, place, xs), tile.x.data
                weights = read_line(&tile.weights, place, table)
                add_stretch(
                    tile, terms, True, True, place, x, roots, y, table, partial,
                    RELATIVE if problem.weighting == RELATIVE else SIGMA, weights,
                )
                continue
            shared_x = NULL
            if fresh:
                # A penalised intercept can scale even unit weights.
                if weighted or not all_lanes(tile.design.scale[0] == 1.0):
                    read_weighted(problem, tile, place, xs, roots, partial)
                    x, root = line_of(xs), roots
                else:
                    x = read_line(&tile.x, place, xs)
                    root = NULL
            if tile.needs_gram:
                add_stretch(
                    tile, terms, True, fresh, place, x, root, y, table, partial, UNWEIGHTED, y
                )
            else:
                add_stretch(
                    tile, terms, False, fresh, place, x, root, y, table, partial, UNWEIGHTED, y
                )
        run.start = stop


cdef void stream(const Problem* problem, Stretch run) noexcept nogil:
    if problem.model.terms == 2:
        stream_terms(problem, run, 2)
    elif problem.model.terms == 3:
        stream_terms(problem, run, 3)
    else:
        stream_terms(problem, run, 4)
