# One fit from the records of fits to other rows.
#
# For a polynomial f of no higher degree, the weighted sum of squares over a fit's rows is its own
# residual sum plus |M (f - fit)(nodes)|^2. So the rows of M stand for the data. Values at points
# among the data need no common range of x, and lose nothing to a far outlier.
#
# Needs: reading.pxi, state.pxi, nodes.pxi, sums.pxi, solving.pxi, stages.pxi, records.pxi,
#   evaluation.pxi, summaries.pxi

from libc.math cimport fabs, log, sqrt

from fastprml._native.polynomial.products cimport triangle
from fastprml._native.simd.double_double cimport (
    as_dd, dd, exact_product, lanes_of, plus, renormalize,
)
from fastprml._native.simd.vector cimport INF, LANES, splat, vec

cdef struct Part:
    int terms
    const double* design
    const double* solution
    double* mixer  # M, by rows
    double* values  # of the fit at its nodes, less its first coefficient


cdef inline void terms_at(
    double x, const double* node, const double* scale, Py_ssize_t step, int terms, double* out
) noexcept nogil:
    cdef int k
    out[0] = 1
    for k in range(1, terms):
        out[k] = out[k - 1] * ((x - node[(k - 1) * step]) * scale[k * step])


cdef void unpack(Part* part, double* at_nodes) noexcept nogil:
    # M is the inverse of L F: the terms at the nodes, a lower triangle, times the whitener.
    cdef int terms = part.terms, i, j, k
    cdef const double* node = part.design + <int> DESIGN_SCALARS
    cdef const double* whitener = node + 2 * terms
    cdef const double* a = part.solution + <int> SOLUTION_SCALARS + terms
    cdef double* m = part.mixer
    for i in range(terms):
        terms_at(node[i], node, node + terms, 1, terms, at_nodes)
        part.values[i] = a[terms]
        for j in range(terms):
            m[i * terms + j] = (i == j) / node[terms]
        for k in range(i):
            part.values[i] += a[k + 1] * at_nodes[k + 1]
            for j in range(k + 1):
                m[i * terms + j] -= at_nodes[k] * m[k * terms + j]
        for j in range(i + 1):
            m[i * terms + j] /= at_nodes[i]
    for i in range(terms - 1, -1, -1):
        for j in range(terms):
            for k in range(i + 1, terms):
                m[i * terms + j] -= whitener[triangle(k) + i] * m[k * terms + j]
            m[i * terms + j] /= whitener[triangle(i) + i]


cdef int list_candidates(const Part* part, int terms, double* out) noexcept nogil:
    # The nodes, then the ends of the data and a point in each gap, so that the nodes can follow a
    # stream as it spreads. A part of too few terms has all its distinct x for nodes, and any other
    # point would be counted as one more.
    cdef int count = part.terms, i, j
    cdef double following
    for i in range(count):
        out[i] = part.design[<int> DESIGN_SCALARS + i]
    if count < terms:
        return count
    out[count], out[count + 1] = -part.design[<int> MINUS_LOWEST], part.design[<int> HIGHEST]
    count += 2
    for i in range(part.terms + 2):
        following = INF
        for j in range(part.terms + 2):
            if out[i] < out[j] < following:
                following = out[j]
        if following < INF:
            out[count] = out[i] / 2 + following / 2
            count += 1
    return count


cdef double offer_nodes(
    const Part* part, Shortlist* shortlist, double* candidates, vec* table
) noexcept nogil:
    # The rows pin the curve at x as one row of weight 1 / leverage(x) would, so that is its weight.
    # Gives the factor by which M magnifies rounding, which is large if the nodes huddle together.
    cdef int terms = part.terms, count = list_candidates(part, shortlist.terms, candidates), i, j
    cdef Fields basis = Fields(part.design + <int> DESIGN_SCALARS, 1, 1)
    cdef vec x[GROUP]
    cdef vec spreads[GROUP]
    cdef double spread, entry, total = 0
    for j in range(count):
        if j % (GROUP * LANES) == 0:
            for i in range(GROUP * LANES):
                lanes_of(x)[i] = candidates[min(j + i, count - 1)]
            spreads_at(x, basis, terms, table, spreads)
        spread = lanes_of(spreads)[j % (GROUP * LANES)]
        offer(shortlist, splat(candidates[j]), splat(1 / spread), splat(0))
        for i in range(terms if j < terms else 0):
            entry = part.mixer[i * terms + j] * spread
            total += entry * entry
    return sqrt(total)


cdef void add_part(const Part* part, int terms, Batch* tile, double* work) noexcept nogil:
    # Adds the sums that a pass over the part's rows would.
    cdef const Design* design = tile.design
    cdef Py_ssize_t side = terms + 1, i, j, k
    cdef double root_scale = lanes_of(design.scale)[0], y_scale = lanes_of(&tile.y_scale)[0]
    cdef const double* a = lanes_of(&tile.coefficients.high)
    cdef double level = part.solution[<int> SOLUTION_SCALARS + part.terms] * y_scale - a[0]
    cdef double* row = work + part.terms * side
    cdef dd* total
    for i in range(part.terms):
        terms_at(
            part.design[<int> DESIGN_SCALARS + i], lanes_of(design.node), lanes_of(design.scale),
            LANES, terms, work + i * side,
        )
        work[i * side + terms] = level + part.values[i] * y_scale
        for k in range(1, terms):
            work[i * side + terms] -= a[2 * k * LANES] * work[i * side + k]
    for i in range(part.terms + 1):
        for k in range(side):
            row[k] = 0
        if i == part.terms:
            row[terms] = part.solution[0] * y_scale * root_scale
        for j in range(part.terms if i < part.terms else 0):
            for k in range(side):
                row[k] += part.mixer[i * part.terms + j] * root_scale * work[j * side + k]
        for j in range(side):
            for k in range(j + 1):
                total = sums_in(tile.totals) + sum_index(terms, j, k)
                total[0] = renormalize(plus(total[0], exact_product(splat(row[j]), splat(row[k]))))


cdef void add_tallies(const Part* part, Batch* tile) noexcept nogil:
    cdef vec tallies[TALLIES]
    cdef double ratio = (
        lanes_of(tile.design.scale)[0] / part.design[<int> DESIGN_SCALARS + part.terms]
    )
    cdef int i
    for i in range(TALLIES):
        tallies[i] = splat(part.design[i])
    tallies[<int> LOG_ROOTS] = tallies[<int> LOG_ROOTS] + tallies[<int> COUNT] * log(ratio)
    if part.design[<int> MINUS_LIGHTEST] == -INF:  # it had no weights
        tallies[<int> MINUS_LIGHTEST] = splat(-1)
    tallies[<int> MINUS_LIGHTEST] = tallies[<int> MINUS_LIGHTEST] * ratio
    add_totals(tile.totals, tallies, 0)


def merge(tuple fits, object options, bint lower_degree):
    """Merge one or two `(terms, design, solution)` of one series, with intercept and no ridge.

    With `lower_degree`, too few distinct x give a fit of fewer terms and not a failure.
    Returns the same three, the failure, and the factor by which the merge magnified rounding.
    """
    cdef Lone lone = Lone(options)
    cdef Model* model = &lone.problem.model
    cdef Batch* tile = lone.tile
    cdef Part parts[2]
    cdef int count = min(len(fits), 2), most = model.terms, i, k, rounds
    for i in range(count):
        parts[i].terms, design, solution = fits[i]
        parts[i].design, parts[i].solution = doubles(design), doubles(solution)
        most = max(most, parts[i].terms)
    cdef Scratch scratch = Scratch.__new__(Scratch)
    cdef Py_ssize_t space = (most + 2) * (most + 2)
    cdef vec* table = scratch.reserve(GROUP * most + 3 * space // LANES + 1)
    cdef double* work = lanes_of(table + GROUP * most)
    cdef Shortlist shortlist = shortlist_in(lone.memory, model.terms)
    cdef double size = 0, growth = 0, level
    tile.stage = EXACT_SUMS
    for i in range(count):
        parts[i].mixer = work + (i + 1) * space
        parts[i].values = parts[i].mixer + most * most
        unpack(parts + i, work)
        growth += offer_nodes(parts + i, &shortlist, work, table)
        for k in range(parts[i].terms):
            size = max(size, fabs(parts[i].solution[<int> SOLUTION_SCALARS + parts[i].terms + k]))
    choose_basis(model, &shortlist, tile.design)
    if lower_degree and lanes_of(&tile.design.rank)[0] < model.terms:
        model.terms = shortlist.terms = max(<int> lanes_of(&tile.design.rank)[0], 1)
        lay_out(&lone.problem, tile, <vec*> (tile + 1))
        choose_basis(model, &shortlist, tile.design)
    for i in range(count):
        size = max(size, parts[i].solution[0] * lanes_of(tile.design.scale)[0])
    tile.y_scale, tile.start, tile.series, tile.searched = normalizer(splat(size), 1), 0, 1, True
    for k in range(model.terms):
        tile.coefficients[k] = as_dd(splat(0))
    if not model.first:
        level = parts[0].solution[<int> SOLUTION_SCALARS + parts[0].terms]
        tile.coefficients.high = tile.y_scale * level
    for rounds in range(2):  # the second step starts so near that the residual sum does not cancel
        clear(tile.totals, totals_size(model.terms, True))
        for k in range(model.terms):
            tile.coefficients[k].low = splat(0)
        for i in range(count):
            add_tallies(parts + i, tile)
            add_part(parts + i, model.terms, tile, work)
        if not rounds:
            accept_design(&lone.problem, tile, <dd*> lone.memory)
        tile.failure, tile.passes = tile.design.failure, rounds + 1
        step(model, tile, <dd*> lone.memory)
    cdef Results results = Results()
    results.allocate(model.terms, 1, None, True)
    write_design(model, tile, &results.records)
    write_solution(model, tile, &results.records)
    cdef double condition = lanes_of(&tile.design.condition)[0]
    return (
        (model.terms, results.design, results.solution), <int> lanes_of(&tile.failure)[0],
        (1 + growth) * sqrt(condition),
    )
