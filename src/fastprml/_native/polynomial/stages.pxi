# The course of a fit: which pass comes next, and what is written when none does.
#
# Needs: reading.pxi, state.pxi, nodes.pxi, sums.pxi, solving.pxi

from fastprml._native.polynomial.products cimport triangle
from fastprml._native.simd.double_double cimport dd, lanes_of, scaled
from fastprml._native.simd.vector cimport (
    INF, NOT_A_NUMBER, SMALLEST_NORMAL, absolute, all_lanes, any_lane, mask, maximum, minimum,
    select, splat, square_root, store_first, vec,
)

cdef enum:
    MOST_PASSES = 9
    DESIGN_SCALARS = 8  # rows of the records, as in fastprml.polynomial._records
    SOLUTION_SCALARS = 2

cdef struct Outcome:  # of some panels
    double failure, series

cdef struct Records:  # a column for each design, and for each series
    double* design
    double* solution
    Py_ssize_t designs
    Py_ssize_t series
    bint with_low_parts


cdef inline vec fail(vec failure, mask where, Failure reason) noexcept nogil:
    # The first reason stands.
    return select(where & (failure == <double> SOLVED), splat(<double> reason), failure)


cdef void restart(const Problem* problem, Batch* tile) noexcept nogil:
    interpolate(problem, tile)
    tile.stage = EXACT_SUMS if problem.exact else SUMS
    tile.needs_gram = not problem.shared
    tile.passes = tile.rescalings = 0


cdef void begin(const Problem* problem, Batch* tile, vec* memory) noexcept nogil:
    cdef Shortlist shortlist = shortlist_in(memory, problem.model.terms)
    if problem.bases and not problem.shared:
        tile.searched = True
        adopt_bases(problem, tile.design)
    elif not problem.shared:
        tile.searched = offer_sample(problem, tile, &shortlist)
        choose_basis(&problem.model, &shortlist, tile.design)
    restart(problem, tile)


cdef void scan(
    const Problem* problem, Batch** tiles, int count, Py_ssize_t start, Py_ssize_t stop, vec* memory
) noexcept nogil:
    cdef int i
    if tiles[0].stage == SEARCH:
        for i in range(count):
            search(problem, tiles[i], start, stop, memory, tiles[i].totals)
    else:
        sum_rows(problem, tiles, count, start, stop, memory)


cdef vec reach_of(const Model* model, const Design* design, dd* work) noexcept nogil:
    # No row's leverage is over 1, which bounds the spread at the lightest.
    cdef vec bound = splat(-1) / design.tallies[<int> MINUS_LIGHTEST], reach = splat(0), x
    cdef int i
    if model.tree:
        return select(bound * square_root(design.condition + 9.0) > STIFF_ROOTS, bound, reach)
    for i in range(PROBES):
        x = probe(-design.tallies[<int> MINUS_LOWEST], design.tallies[<int> HIGHEST], i)
        reach = maximum(spread_at(design, model.terms, x, <vec*> work), reach)
    return minimum(reach, bound)


cdef bint accept_design(const Problem* problem, Batch* tile, dd* work) noexcept nogil:
    # Factorises the Gram matrix. If a better one can be had, sets the stage that gets it.
    cdef const Model* model = &problem.model
    cdef Design* design = tile.design
    cdef bint exact = tile.stage == EXACT_SUMS
    cdef double limit = CONDITION_LIMIT if tile.searched else SAMPLED_CONDITION_LIMIT
    cdef double needed = 1 if model.ridge_root else max(model.terms - model.first, 1)
    cdef vec size = splat(0), failure = splat(<double> SOLVED)
    cdef mask unsound
    cdef int k
    factorize(model, design, tile.totals, work)
    design.roundoff = ROUNDOFF * ROUNDOFF if exact else ROUNDOFF
    for k in range(model.terms):
        size = size + design.norm[k]
    unsound = ~(
        (design.condition <= (EXACT_CONDITION_LIMIT if exact else limit))
        & (design.solve_condition <= SOLVE_CONDITION_LIMIT)
    )
    # Nodes from a sample that misses rare or far x can be a sound basis, but cannot stand for them.
    cdef mask outgrown = size > square_root(design.tallies[<int> COUNT]) * (8.0 * model.terms)
    cdef mask poor = unsound
    if problem.summarizing:
        poor = poor | outgrown | (design.rank < <double> model.terms) | (design.condition > 1e4)
    if not tile.searched and any_lane(
        live_lanes(tile) & poor & (design.tallies[<int> COUNT] >= needed)
    ):
        tile.stage = SEARCH
        return False
    failure = fail(failure, ~(size < INF), NOT_FINITE)
    failure = fail(failure, design.tallies[<int> COUNT] < needed, TOO_FEW)
    if not model.ridge_root:
        failure = fail(failure, unsound & (design.rank < <double> model.terms), TOO_FEW)
    if problem.patient and not exact and any_lane(
        live_lanes(tile) & unsound & (failure == <double> SOLVED)
    ):
        tile.stage = EXACT_SUMS
        return False
    design.failure = fail(failure, unsound, INACCURATE)
    design.reach = splat(0) if problem.weighting == UNWEIGHTED else reach_of(model, design, work)
    design.reach = select(  # the cause may be a far row, which takes the whole error
        design.condition > 1e5, maximum(design.reach, splat(1)), design.reach
    )
    tile.needs_gram = False
    return True


cdef void advance(const Problem* problem, Batch* tile, vec* memory) noexcept nogil:
    # Takes in the totals of the pass that the tile was waiting for.
    cdef int terms = problem.model.terms, k
    cdef Shortlist shortlist
    if tile.stage == SEARCH:
        shortlist = shortlist_in(memory, terms)
        offer_all(&shortlist, tile.totals)
        choose_basis(&problem.model, &shortlist, tile.design)
        tile.searched = True
        restart(problem, tile)
        return
    if tile.needs_gram and not accept_design(problem, tile, <dd*> memory):
        return
    cdef mask overflowed = live_lanes(tile) & ~(sums_in(tile.totals)[terms].high < 1e300)
    cdef vec shrink
    if any_lane(overflowed) and tile.stage == EXACT_RESIDUALS:  # perhaps only in Horner's rule
        tile.stage = EXACT_SUMS
        return
    if any_lane(overflowed) and tile.rescalings < 3:  # y is far larger than at the nodes, or is bad
        shrink = select(overflowed, splat(2.0 ** -500), splat(1))
        tile.y_scale = tile.y_scale * shrink
        tile.rescalings += 1
        for k in range(terms):
            tile.coefficients[k] = scaled(tile.coefficients[k], shrink)
        return
    tile.passes += 1
    tile.failure = select(overflowed, splat(<double> NOT_FINITE), tile.design.failure)
    cdef Errors errors = step(&problem.model, tile, <dd*> memory)
    cdef mask settled = ~live_lanes(tile) | (tile.failure != <double> SOLVED)
    cdef mask exact
    if tile.stage != SUMS:
        exact = fits_exactly(tile, errors)
        tile.residual_sum = select(exact, splat(0), tile.residual_sum)
        settled = settled | exact
    settled = settled | within_tolerance(problem, tile, errors, False)
    if all_lanes(settled) or tile.passes == MOST_PASSES or any_lane(overflowed):
        tile.failure = fail(
            tile.failure, ~settled & (splat(tile.passes) == <double> MOST_PASSES), INACCURATE
        )
        tile.stage = DONE
    elif tile.stage == SUMS and tile.passes == 1 and all_lanes(
        settled | within_tolerance(problem, tile, errors, True)
    ):
        for k in range(terms):
            tile.coefficients[k].low = splat(0)
    elif tile.stage == SUMS and problem.model.tree == NULL:
        tile.stage = EXACT_RESIDUALS
    else:
        tile.stage = EXACT_SUMS


cdef void write_design(
    const Model* model, const Batch* tile, const Records* records
) noexcept nogil:
    cdef const Design* design = tile.design
    cdef Py_ssize_t terms = model.terms, width = records.designs, j, k
    cdef double* out = records.design + tile.start
    cdef vec blank = select(design.failure == <double> SOLVED, splat(0), splat(NOT_A_NUMBER))
    cdef const dd* f = design.whitener
    for j in range(TALLIES):
        store_first(out + j * width, tile.series, design.tallies[j])
    out += TALLIES * width
    store_first(out, tile.series, design.freedom + blank)
    store_first(out + width, tile.series, design.rank)
    store_first(out + 2 * width, tile.series, design.condition + blank)
    out += 3 * width
    for k in range(terms):
        store_first(out + k * width, tile.series, design.node[k])
        store_first(out + (terms + k) * width, tile.series, design.scale[k])
    out += 2 * terms * width
    for k in range(terms):
        for j in range(k + 1):
            store_first(out, tile.series, f[j * terms + k].high + blank)
            store_first(
                out + triangle(terms) * width, tile.series,
                to_power(model, design, j, f + k, terms, k + 1).high + blank,
            )
            out += width


cdef void write_solution(const Model* model, Batch* tile, const Records* records) noexcept nogil:
    cdef const Design* design = tile.design
    cdef Py_ssize_t terms = model.terms, width = records.series, k
    cdef double* out = records.solution + tile.start
    cdef vec unit = select(
        tile.failure == <double> SOLVED, splat(1) / tile.y_scale, splat(NOT_A_NUMBER)
    )
    cdef vec norm = square_root(tile.residual_sum) / design.scale[0] * unit
    cdef vec share = tile.explained_sum / tile.total_sum.high
    cdef vec power, leading
    cdef mask in_range = norm < INF
    store_first(out, tile.series, norm)
    store_first(
        out + width, tile.series, select(tile.residual_sum == 0.0, splat(1), share) + unit * 0.0
    )
    out += SOLUTION_SCALARS * width
    for k in range(terms):
        power = to_power(model, design, k, tile.coefficients, 1, terms).high
        leading = absolute(design.to_powers[k * (terms + 1)].high)
        in_range = in_range & (absolute(power * unit) < INF) & (leading > 1e-290) & (
            (leading * unit >= SMALLEST_NORMAL) | (power == 0.0)
        )
        store_first(out + k * width, tile.series, power * unit + 0.0)
        store_first(out + (terms + k) * width, tile.series, tile.coefficients[k].high * unit)
        if records.with_low_parts:
            store_first(out + (2 * terms + k) * width, tile.series, tile.coefficients[k].low * unit)
    tile.failure = fail(tile.failure, ~in_range, OUT_OF_RANGE)


cdef inline int first_failure(const Batch* tile, int tolerated) noexcept nogil:
    # The lane to report, or -1. A bad value comes first, as it stops the work on its neighbours.
    cdef const double* failure = lanes_of(&tile.failure)
    cdef int lane, found = -1
    if not any_lane(live_lanes(tile) & (tile.failure != <double> SOLVED)):
        return -1
    for lane in range(tile.series - 1, -1, -1):
        if failure[lane] != <int> SOLVED and failure[lane] != tolerated:
            if found < 0 or failure[lane] == <int> NOT_FINITE or failure[found] != <int> NOT_FINITE:
                found = lane
    return found
