# One pass over the rows: the Gram matrix of the terms, and their products with the residuals.
#
# Needs: reading.pxi, state.pxi, nodes.pxi, low_degree.pxi

from fastprml._native.polynomial.products cimport (
    add_gram, add_products, add_products_exactly, group_dot, horner_step_exactly, next_term,
    next_term_exactly, pick, subtract_term, subtract_term_exactly, triangle,
)
from fastprml._native.polynomial.tallies cimport count_present
from fastprml._native.simd.double_double cimport (
    across_lanes, as_dd, dd, exact_product, lanes_of, negated, pair, plus, renormalize,
)
from fastprml._native.simd.sums cimport RUN
from fastprml._native.simd.vector cimport (
    INF, LANES, fms, lane_max, lane_sum, maximum, minimum, select, splat, vec,
)


cdef inline Py_ssize_t table_size(const Model* model) noexcept nogil:
    return GROUP * (2 * model.terms + model.variables)


cdef inline Py_ssize_t pass_size(const Problem* problem, int tiles) noexcept nogil:
    # The memory that a pass over so many tiles needs.
    cdef int terms = problem.model.terms
    cdef Py_ssize_t units = LANES if problem.shared and not problem.across else tiles
    return max(
        2 * shortlist_size(terms),
        table_size(&problem.model) + (units + 1) * totals_size(terms, problem.shared == NULL),
    )


cdef inline void clear(vec* totals, Py_ssize_t vectors) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(vectors):
        totals[i] = splat(0)
    for i in range(MINUS_LOWEST, TALLIES):
        totals[i] = splat(-INF)


cdef void add_totals(vec* totals, const vec* more, Py_ssize_t sums) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(TALLIES):
        totals[i] = totals[i] + more[i] if i < MINUS_LOWEST else maximum(totals[i], more[i])
    for i in range(sums):
        sums_in(totals)[i] = renormalize(plus(sums_in(totals)[i], sums_in(more)[i]))


cdef inline void tally(
    const Problem* problem, Place place, const vec* x, const vec* root, vec* tallies
) noexcept nogil:
    cdef vec lowest = -tallies[<int> MINUS_LOWEST], highest = tallies[<int> HIGHEST]
    cdef int u
    if problem.weighting != UNWEIGHTED:
        tally_roots(root, 1, tallies)
    if problem.omit or problem.weighting != UNWEIGHTED or place.rows < group_rows(place.lane):
        tallies[<int> COUNT] = tallies[<int> COUNT] + count_present(root)
        for u in range(GROUP):
            lowest = select(root[u] != 0.0, minimum(lowest, x[u]), lowest)
            highest = select(root[u] != 0.0, maximum(highest, x[u]), highest)
    else:
        tallies[<int> COUNT] = tallies[<int> COUNT] + <double> GROUP
        for u in range(GROUP):
            lowest, highest = minimum(lowest, x[u]), maximum(highest, x[u])
    tallies[<int> MINUS_LOWEST], tallies[<int> HIGHEST] = -lowest, highest


cdef inline void fill_table(
    const Problem* problem, const Batch* tile, int terms, Place place, const vec* y, bint several,
    vec* table, vec* tallies,
) noexcept nogil:
    # One variable stays in registers. Several are kept after the table.
    cdef const Model* model = &problem.model
    cdef int lane = place.lane, k, u, parent, variable
    cdef vec lone[GROUP]
    cdef vec term[GROUP]
    cdef vec* x = table + 2 * GROUP * terms if several else &lone[0]
    cdef vec node, scale = pick(tile.design.scale, lane)
    read_design(problem, tile, place, y, model.variables if several else 1, x, term)
    for u in range(GROUP):
        term[u] = term[u] * scale
        table[u] = term[u]
    if tile.needs_gram:
        tally(problem, place, x, term, tallies)
    elif tile.stage == EXACT_RESIDUALS:
        for u in range(GROUP):
            table[2 * GROUP * terms + u] = x[u]
    for k in range(1, terms):
        node, scale = pick(tile.design.node + k - 1, lane), pick(tile.design.scale + k, lane)
        if several:
            parent, variable = parent_of(model, k), variable_of(model, k)
            next_term(table + GROUP * parent, x + GROUP * variable, node, scale, term)
        else:
            next_term(term, x, node, scale, term)
        for u in range(GROUP):
            table[GROUP * k + u] = term[u]


cdef void fill_product_table(
    const Problem* problem, const Batch* tile, Place place, vec* table, vec* tallies
) noexcept nogil:
    cdef vec y[GROUP]
    if problem.omit:
        read_group(&tile.y, place, y)
    fill_table(problem, tile, problem.model.terms, place, y, True, table, tallies)


cdef inline void find_residuals(
    const Batch* tile, int terms, int lane, const vec* y, const vec* table, vec* residual
) noexcept nogil:
    cdef vec scale = pick(&tile.y_scale, lane), level = pick(&tile.coefficients.high, lane)
    cdef int k, u
    for u in range(GROUP):
        residual[u] = select(table[u] != 0.0, fms(y[u], scale, level) * table[u], splat(0))
    for k in range(1, terms):
        subtract_term(residual, pick(&tile.coefficients[k].high, lane), table + GROUP * k)


cdef inline dd pick_dd(const dd* values, int lane) noexcept nogil:
    return pair(pick(&values.high, lane), pick(&values.low, lane))


cdef inline void find_residuals_exactly(
    const Batch* tile, int terms, int lane, const vec* y, const vec* table, vec* residual
) noexcept nogil:
    # By Horner's rule, in one variable. Only the residual itself is rounded.
    cdef const vec* x = table + 2 * GROUP * terms
    cdef dd curve[GROUP]
    cdef dd gap
    cdef vec node, scale
    cdef int k, u
    for u in range(GROUP):
        curve[u] = pick_dd(tile.coefficients + terms - 1, lane)
    for k in range(terms - 2, -1, -1):
        node, scale = pick(tile.design.node + k, lane), pick(tile.design.scale + k + 1, lane)
        horner_step_exactly(curve, x, node, scale, pick_dd(tile.coefficients + k, lane))
    scale = pick(&tile.y_scale, lane)
    for u in range(GROUP):
        gap = plus(as_dd(y[u] * scale), negated(curve[u]))
        residual[u] = select(table[u] != 0.0, (gap.high + gap.low) * table[u], splat(0))


cdef inline void add_group(
    const Problem* problem, const Batch* tile, Place place, bint fresh, vec* table, vec* partial
) noexcept nogil:
    # Unless `fresh`, the table is that of the last series, which has the same design.
    cdef int terms = problem.model.terms
    cdef vec y[GROUP]
    cdef vec residual[GROUP]
    cdef vec* sums = partial + <int> TALLIES
    read_group(&tile.y, place, y)
    if fresh:
        if problem.model.tree:
            fill_product_table(problem, tile, place, table, partial)
        else:
            fill_table(problem, tile, terms, place, y, False, table, partial)
        if tile.needs_gram:
            add_gram(table, terms, sums + terms + 1)
    if tile.stage == EXACT_RESIDUALS:
        find_residuals_exactly(tile, terms, place.lane, y, table, residual)
    else:
        find_residuals(tile, terms, place.lane, y, table, residual)
    add_products(residual, table, terms, sums)
    sums[terms] = sums[terms] + group_dot(residual, residual)


cdef void add_group_exactly(
    const Problem* problem, const Batch* tile, Place place, bint fresh, dd* table, vec* partial
) noexcept nogil:
    cdef const Design* design = tile.design
    cdef int terms = problem.model.terms, lane = place.lane, used = vectors_in(place), k, u
    cdef const Model* model = &problem.model
    cdef vec* x = <vec*> (table + GROUP * terms)
    cdef vec y[GROUP]
    cdef vec root[GROUP]
    cdef dd residual[GROUP]
    cdef dd* sums = sums_in(partial)
    cdef const dd* a = tile.coefficients
    cdef vec scale
    read_group(&tile.y, place, y)
    if fresh:
        read_design(problem, tile, place, y, model.variables, x, root)
        for u in range(GROUP):
            root[u] = root[u] * pick(design.scale, lane)
            table[u] = as_dd(root[u])
        for k in range(1, terms):
            next_term_exactly(
                table + GROUP * parent_of(model, k), x + GROUP * variable_of(model, k),
                pick(design.node + k - 1, lane), pick(design.scale + k, lane), used,
                table + GROUP * k,
            )
        if tile.needs_gram:
            tally(problem, place, x, root, partial)
            for k in range(terms):
                add_products_exactly(
                    table + GROUP * k, table, k + 1, used, sums + terms + 1 + triangle(k)
                )
    scale = pick(&tile.y_scale, lane)
    for u in range(used):
        residual[u] = exact_product(
            select(table[u].high != 0.0, y[u] * scale, splat(0)), table[u].high
        )
    for k in range(terms):
        subtract_term_exactly(residual, pick_dd(a + k, lane), table + GROUP * k, used)
    for u in range(used):
        residual[u] = renormalize(residual[u])
    add_products_exactly(residual, table, terms, used, sums)
    add_products_exactly(residual, residual, 1, used, sums + terms)


cdef inline void put(vec* target, const Batch* tile, int lane, double value) noexcept nogil:
    if tile.series == 1:
        target[0] = splat(value)
    else:
        lanes_of(target)[lane] = value


cdef void fold(
    const Batch* tile, int lane, const vec* partial, Py_ssize_t sums, vec* folded
) noexcept nogil:
    # Brings one run's sums to the form of totals: double-double, with a series in each lane.
    cdef dd* out = sums_in(folded)
    cdef dd total
    cdef Py_ssize_t i
    for i in range(TALLIES if tile.needs_gram else 0):
        if lane == ACROSS:
            folded[i] = partial[i]
        elif i < MINUS_LOWEST:
            put(folded + i, tile, lane, lane_sum(partial[i]))
        else:
            put(folded + i, tile, lane, lane_max(partial[i]))
    for i in range(sums):
        if lane == ACROSS and tile.stage == EXACT_SUMS:
            out[i] = sums_in(partial)[i]
        elif lane == ACROSS:
            out[i] = as_dd(partial[TALLIES + i])
        elif tile.stage == EXACT_SUMS:
            total = across_lanes(sums_in(partial) + i)
            put(&out[i].high, tile, lane, lanes_of(&total.high)[0])
            put(&out[i].low, tile, lane, lanes_of(&total.low)[0])
        else:
            put(&out[i].high, tile, lane, lane_sum(partial[TALLIES + i]))


cdef void sum_run(const Problem* problem, Stretch run) noexcept nogil:
    # Units take turns at each group of rows, which shares a table and reads memory in long lines.
    cdef Stage stage = run.tiles[0].stage
    cdef bint across = run.first_lane == ACROSS, fresh
    cdef const Batch* tile
    cdef Place place
    cdef vec* partial
    cdef int unit
    for unit in range(run.units):
        clear(run.partials + unit * run.size, run.size)
    if 2 <= problem.model.terms <= FEW_TERMS and stage == SUMS and problem.model.tree == NULL:
        stream(problem, run)
        return
    while run.start < run.stop:
        for unit in range(run.units):
            tile = run.tiles[unit if across else 0]
            place = place_in(tile, run.start, run.stop, ACROSS if across else run.first_lane + unit)
            fresh, partial = unit == 0 or not problem.shared, run.partials + unit * run.size
            if stage == EXACT_SUMS:
                add_group_exactly(problem, tile, place, fresh, <dd*> run.table, partial)
            else:
                add_group(problem, tile, place, fresh, run.table, partial)
        run.start += group_rows(run.first_lane)


cdef void sum_rows(
    const Problem* problem, Batch** tiles, int count, Py_ssize_t start, Py_ssize_t stop, vec* memory
) noexcept nogil:
    # Sets the totals of tiles that are at the same stage. There is one unless `problem.across`.
    cdef int terms = problem.model.terms, i, lane
    cdef Py_ssize_t space = totals_size(terms, problem.shared == NULL), end
    cdef Py_ssize_t size = space if tiles[0].stage == EXACT_SUMS else (space + TALLIES) // 2
    cdef vec* folded = memory + table_size(&problem.model)
    cdef vec* partials = folded + space
    cdef Batch* tile = tiles[0]
    cdef Py_ssize_t sums = sum_count(terms, tile.needs_gram)
    clear(folded, space)
    for i in range(count):
        clear(tiles[i].totals, space)
    while start < stop:
        end = min(stop, start + RUN * group_rows(ACROSS if problem.across else 0))
        if problem.across:
            sum_run(problem, Stretch(tiles, count, ACROSS, start, end, memory, partials, size))
            for i in range(count):
                sums = sum_count(terms, tiles[i].needs_gram)
                fold(tiles[i], ACROSS, partials + i * size, sums, folded)
                add_totals(tiles[i].totals, folded, sums)
        else:
            if problem.shared:
                sum_run(problem, Stretch(tiles, tile.series, 0, start, end, memory, partials, size))
            for lane in range(tile.series):
                if not problem.shared:
                    sum_run(problem, Stretch(tiles, 1, lane, start, end, memory, partials, size))
                fold(tile, lane, partials + (lane * size if problem.shared else 0), sums, folded)
            add_totals(tile.totals, folded, sums)
        start = end
