# The choice of basis: Leja points of the data.
#
# Each node is the x at which the latest term, weighted, is largest. That is Gaussian elimination
# of the Vandermonde matrix with partial pivoting, so the terms stay far from parallel whatever the
# spread of x and of the weights.
#
# Needs: reading.pxi, state.pxi

from fastprml._native.polynomial.products cimport pick
from fastprml._native.simd.double_double cimport as_dd, dd, lanes_of
from fastprml._native.simd.sums cimport lane_numbers
from fastprml._native.simd.vector cimport (
    INF, LANES, SMALLEST_NORMAL, absolute, fma, from_bits, load_first, mask, maximum, minimum, only,
    select, splat, to_bits, vec,
)

cdef struct Candidate:
    vec x
    vec root
    vec row

cdef struct Shortlist:  # when it fills up, only its Leja points are kept
    Candidate* entries
    Candidate* winners
    vec* score
    vec* powers  # the latest term's coefficients, under ridge
    int count
    int terms

# The penalty must outweigh a single row by this much to pull a node to the zero of x.
cdef double RIDGE_MARGIN = 65536
cdef double SCALE_OF_ZEROS = 2.0 ** 470  # the rest of y is then seen, however small it is


cdef inline int shortlist_capacity(int terms) noexcept nogil:
    return 2 * terms + 128


cdef inline Py_ssize_t shortlist_size(int terms) noexcept nogil:
    return 4 * (shortlist_capacity(terms) + terms)


cdef Shortlist shortlist_in(vec* memory, int terms) noexcept nogil:
    cdef Shortlist shortlist
    shortlist.entries = <Candidate*> memory
    shortlist.winners = shortlist.entries + shortlist_capacity(terms)
    shortlist.score = <vec*> (shortlist.winners + terms)
    shortlist.powers = shortlist.score + shortlist_capacity(terms)
    shortlist.count = 0
    shortlist.terms = terms
    return shortlist


cdef inline vec normalizer(vec size, double for_zero) noexcept nogil:
    # The power of two that brings `size` into [1, 2).
    cdef vec bounded = minimum(maximum(size, splat(SMALLEST_NORMAL)), splat(1e307))
    cdef vec power = from_bits(to_bits(bounded) & to_bits(splat(INF)))
    return select(size > 0.0, splat(1) / power, splat(for_zero))


cdef inline vec penalty_size(
    const Model* model, vec* powers, int k, vec node, vec gain
) noexcept nogil:
    # Steps `powers` on to term k, and gives the largest entry of its row of the penalty.
    cdef vec size = splat(0)
    cdef int j
    powers[k] = splat(0 if k else model.ridge_root)
    for j in range(k, -1, -1):
        if k:
            powers[j] = powers[j] * gain * (splat(model.zero) - node)
        if j:
            powers[j] = fma(powers[j - 1] * gain, splat(model.unit), powers[j])
        if j >= model.first_penalized:
            size = maximum(size, absolute(powers[j]))
    return size


cdef vec leja(Shortlist* shortlist, const Model* model, double margin, vec* scale) noexcept nogil:
    # Fills `winners`, and gives the number of distinct x among them. With a model it fills `scale`
    # too, and puts nodes at the zero of x for as long as the penalty dominates: the terms then grow
    # as powers of x, which is the basis in which the penalty is well conditioned.
    cdef Candidate* entries = shortlist.entries
    cdef vec* score = shortlist.score
    cdef vec rank = splat(0), node = splat(0), gain = splat(1)
    cdef vec best, size, x, root, row
    cdef mask better, at_zero
    cdef int k, i
    for k in range(shortlist.terms):
        best, x, root, row = splat(0), splat(0), splat(0), splat(0)
        for i in range(shortlist.count):
            score[i] = score[i] * gain * absolute(entries[i].x - node) if k else entries[i].root
            better = score[i] > best
            best = maximum(score[i], best)
            x = select(better, entries[i].x, x)
            root = select(better, entries[i].root, root)
            row = select(better, entries[i].row, row)
        rank = rank + select(best > 0.0, splat(1), splat(0))
        size = best
        if model != NULL and (model.ridge_root > 0 or k < model.first):
            if model.ridge_root:
                size = penalty_size(model, shortlist.powers, k, node, gain)
            at_zero = (size > best * margin) | (splat(k) < <double> model.first)
            x = select(at_zero, splat(model.zero), x)
            if k < model.first:
                root = splat(0)
            size = maximum(size, best)
        node, gain = x, normalizer(size, 1)
        shortlist.winners[k].x, shortlist.winners[k].root, shortlist.winners[k].row = x, root, row
        if model:
            scale[k] = gain
    return rank


cdef void narrow(Shortlist* shortlist) noexcept nogil:
    cdef int k
    leja(shortlist, NULL, 0, NULL)
    shortlist.count = shortlist.terms
    for k in range(shortlist.terms):
        shortlist.entries[k] = shortlist.winners[k]


cdef inline void offer(Shortlist* shortlist, vec x, vec root, vec row) noexcept nogil:
    # Bad values are passed over: the sums find them.
    cdef mask usable = (root > 0.0) & (root < INF) & (absolute(x) < INF)
    if shortlist.count == shortlist_capacity(shortlist.terms):
        narrow(shortlist)
    cdef Candidate* entry = shortlist.entries + shortlist.count
    entry.x, entry.root, entry.row = only(usable, x), only(usable, root), row
    shortlist.count += 1


cdef void offer_all(Shortlist* shortlist, const vec* kept) noexcept nogil:
    cdef const Candidate* entries = <const Candidate*> kept
    cdef int k
    for k in range(shortlist.terms):
        offer(shortlist, entries[k].x, entries[k].root, entries[k].row)


cdef void keep_winners(Shortlist* shortlist, vec* kept) noexcept nogil:
    cdef int k
    narrow(shortlist)
    for k in range(shortlist.terms):
        (<Candidate*> kept)[k] = shortlist.entries[k]


cdef void offer_rows(
    const Problem* problem, const Batch* tile, Py_ssize_t start, Py_ssize_t stop,
    Py_ssize_t spacing, int lane, Shortlist* shortlist,
) noexcept nogil:
    # Offers rows start * spacing, (start + 1) * spacing, and so on.
    cdef vec x[GROUP]
    cdef vec y[GROUP]
    cdef vec root[GROUP]
    cdef Batch spaced = tile[0]
    cdef Place place
    cdef int u
    spaced.x.step *= spacing
    spaced.y.step *= spacing
    spaced.weights.step *= spacing
    spaced.y.ahead = spaced.weights.ahead = 0
    spaced.x.ahead = 4 * GROUP * spaced.x.step if stop - start > 4 * GROUP else 0
    while start < stop:
        place = place_in(tile, start, stop, lane)
        if problem.omit:
            read_group(&spaced.y, place, y)
        read_design(problem, &spaced, place, y, 1, x, root)
        for u in range(vectors_in(place)):
            offer(
                shortlist, x[u], root[u], (row_offsets(lane, u) + <double> start) * <double> spacing
            )
        start += group_rows(lane)


cdef bint offer_sample(
    const Problem* problem, const Batch* tile, Shortlist* shortlist
) noexcept nogil:
    # Evenly spaced rows are nearly always enough, and cost no pass. True if they are all the rows.
    cdef Py_ssize_t rows = problem.rows, terms = problem.model.terms
    cdef Py_ssize_t wanted = max(terms * (terms + 6) // 2, min(rows // 256, 1024))
    cdef Py_ssize_t spacing = 1 if problem.exact else max(rows // wanted, 1)
    offer_rows(problem, tile, 0, (rows + spacing - 1) // spacing, spacing, ACROSS, shortlist)
    if spacing > 1:
        offer_rows(problem, tile, rows - 1, rows, 1, ACROSS, shortlist)
    return spacing == 1


cdef void search(
    const Problem* problem, const Batch* tile, Py_ssize_t start, Py_ssize_t stop, vec* memory,
    vec* kept,
) noexcept nogil:
    # A tournament among all the rows from `start` to `stop`.
    cdef int terms = problem.model.terms, lane, k, heat
    cdef Shortlist final = shortlist_in(memory, terms), heats
    cdef Candidate* entry
    cdef mask own
    if problem.across:
        offer_rows(problem, tile, start, stop, 1, ACROSS, &final)
    else:
        for lane in range(tile.series):
            heats = shortlist_in(memory + shortlist_size(terms), terms)
            offer_rows(problem, tile, start, stop, 1, lane, &heats)
            narrow(&heats)
            own = (lane_numbers() == <double> lane) | (splat(tile.series) == 1.0)
            for k in range(terms):
                entry = heats.entries + k
                for heat in range(LANES):
                    offer(
                        &final, pick(&entry.x, heat),
                        select(own, pick(&entry.root, heat), splat(0)), pick(&entry.row, heat),
                    )
    keep_winners(&final, kept)


cdef void choose_basis(const Model* model, Shortlist* shortlist, Design* design) noexcept nogil:
    cdef int k
    design.rank = leja(shortlist, model, RIDGE_MARGIN, design.scale)
    for k in range(model.terms):
        design.node[k] = shortlist.winners[k].x
        design.node_root[k] = shortlist.winners[k].root
        design.node_row[k] = shortlist.winners[k].row


cdef void adopt_bases(const Problem* problem, Design* design) noexcept nogil:
    # Products of the bases that `choose_bases` found for each of several variables.
    cdef const Model* model = &problem.model
    cdef Py_ssize_t size = model.degree + 1, k
    cdef const double* basis
    design.rank, design.scale[0] = splat(model.terms), splat(problem.bases[size])
    for k in range(model.terms):
        design.node[k] = splat(0)
        design.node_root[k] = splat(problem.bases[2 * size + k] if k < size else 0)
        design.node_row[k] = splat(problem.bases[3 * size + k] if k < size else 0)
        if k:
            basis = problem.bases + 4 * size * variable_of(model, k) + link(model, k, POWER) - 1
            design.node[k - 1], design.scale[k] = splat(basis[0]), splat(basis[size + 1])


cdef inline vec y_at_node(const Problem* problem, const Batch* tile, int k) noexcept nogil:
    cdef const Source* y = &tile.y
    cdef const double* rows = lanes_of(tile.design.node_row + k)
    cdef vec values = splat(0)
    cdef int lane
    cdef const char* first = y.data + <Py_ssize_t> rows[0] * y.step
    if problem.shared and y.direct == 8 and y.series_step == 8:
        return load_first(<const double*> first, tile.series, values)
    if problem.shared or tile.series == 1:
        convert(y, first, y.series_step, tile.series, lanes_of(&values))
    elif y.direct == 8:
        for lane in range(tile.series):
            first = y.data + <Py_ssize_t> rows[lane] * y.step + lane * y.series_step
            lanes_of(&values)[lane] = (<const double*> first)[0]
    else:
        for lane in range(tile.series):
            convert(
                y, y.data + <Py_ssize_t> rows[lane] * y.step + lane * y.series_step, 0, 1,
                lanes_of(&values) + lane,
            )
    return pick(&values, 0 if tile.series == 1 else ACROSS)


cdef void interpolate(const Problem* problem, Batch* tile) noexcept nogil:
    # Starts from the curve through the nodes. The first pass then sums residuals that are about as
    # small as the noise, so that neither an offset nor a strong signal cancels in the sums.
    cdef const Design* design = tile.design
    cdef dd* a = tile.coefficients
    cdef int terms = problem.model.terms, k, j
    cdef vec size = splat(0), left, term
    cdef bint level_only = problem.model.ridge_root > 0 or problem.model.tree != NULL
    for k in range(terms):
        a[k] = as_dd(y_at_node(problem, tile, k) if problem.rows else splat(0))
    for k in range(terms):
        left = a[k].high
        a[k].high = select((design.node_root[k] > 0.0) & (absolute(left) < INF), left, splat(0))
        size = maximum(size, absolute(a[k].high) * (design.node_root[k] * design.scale[0]))
    tile.y_scale = normalizer(size, SCALE_OF_ZEROS)
    for k in range(terms):
        if k and level_only:
            a[k].high = splat(0)
            continue
        left, term = a[k].high * tile.y_scale, splat(1)
        for j in range(k):
            left = left - a[j].high * term
            term = term * ((design.node[k] - design.node[j]) * design.scale[j + 1])
        left = left / term
        a[k].high = select((design.node_root[k] > 0.0) & (absolute(left) < INF), left, splat(0))
