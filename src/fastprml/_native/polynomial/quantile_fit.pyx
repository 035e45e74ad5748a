"""Quantile regression by the simplex method.

Some best curve passes through as many rows as it has terms: its nodes. A step frees the node that
lowers the loss fastest, and moves along that node's Lagrange polynomial for as long as the loss
falls. The row that the curve then meets is the new node.

Other rows may lie on the curve too, as with counts. They act as if y were moved by an
infinitesimal multiple of their `jitter`, so no set of nodes comes twice.
"""

cimport numpy as cnp
from libcpp.algorithm cimport nth_element
from libcpp.utility cimport pair as Pair
from libcpp.vector cimport vector

from fastprml._native.run.pool cimport Block, keep_going, launch, one_by_one
from fastprml._native.simd.double_double cimport lanes_of
from fastprml._native.simd.sums cimport first_lanes, lane_numbers
from fastprml._native.simd.vector cimport (
    EPSILON, INF, LANES, absolute, any_lane, floor, fma, fnma, from_bits, lane_max, lane_sum,
    load_first, mask, only, select, splat, to_bits, vec,
)

cnp.import_array()

cdef enum:
    MOST_TERMS = 101

# Where along a step the curve meets a row; then what that adds to the slope of the loss, and the
# row.
ctypedef Pair[double, Pair[double, Py_ssize_t]] Crossing

cdef struct Vertex:
    const double* x
    const double* y
    const double* weights  # or NULL
    Py_ssize_t rows
    Py_ssize_t* nodes
    int terms
    double quantile
    double node_x[MOST_TERMS]
    double node_y[MOST_TERMS]
    double node_jitter[MOST_TERMS]
    double gain[MOST_TERMS]  # makes a product of distances 1 at its own node
    double scale  # of those distances
    double slopes[2 * MOST_TERMS]  # for each node: Σ weight ψ L, and the sum of their sizes
    double loss, doubt  # the second is how much of the first may hide in rows on the curve
    bint optimal

cdef struct Rows:
    vec weight  # 0 for the nodes, and past the end
    vec residual, rounding
    vec side  # the residual or, on the curve, that of the jitter
    mask on_curve


cdef inline vec jitter(vec row) noexcept nogil:
    # A hash of the row's number, in [1, 2). The products mix bits as a polynomial could not.
    cdef vec mixed = row * 0.6180339887498949 + 0.31
    cdef int _
    for _ in range(2):
        mixed = mixed - floor(mixed) + 1.0
        mixed = from_bits(to_bits(mixed * mixed) << 24 >> 12 | to_bits(splat(1))) * mixed
    return mixed - floor(mixed) + 1.0


cdef inline Rows read_rows(const Vertex* at, int terms, Py_ssize_t row, vec* basis) noexcept nogil:
    cdef Py_ssize_t count = min(at.rows - row, <Py_ssize_t> LANES), k
    cdef vec x = load_first(at.x + row, count, splat(at.node_x[0])), product = splat(1)
    cdef Rows rows
    for k in range(terms):
        basis[k] = product * at.gain[k]
        product = product * ((x - at.node_x[k]) * at.scale)
    product = splat(1)
    rows.residual = load_first(at.y + row, count, splat(at.node_y[0]))
    rows.rounding = absolute(rows.residual)
    for k in range(terms - 1, -1, -1):
        basis[k] = basis[k] * product
        product = product * ((x - at.node_x[k]) * at.scale)
        rows.residual = fnma(basis[k], splat(at.node_y[k]), rows.residual)
        rows.rounding = rows.rounding + absolute(basis[k] * at.node_y[k])
    rows.rounding = rows.rounding * (2 * terms * EPSILON)
    rows.on_curve = absolute(rows.residual) <= rows.rounding
    rows.weight = load_first(at.weights + row, count, splat(0)) if at.weights else splat(1)
    rows.side = rows.residual
    if any_lane(rows.on_curve):
        rows.weight = only(first_lanes(count), rows.weight)
        product = jitter(lane_numbers() + <double> row)
        for k in range(terms):
            product = fnma(basis[k], splat(at.node_jitter[k]), product)
            rows.weight = only(lane_numbers() != <double> (at.nodes[k] - row), rows.weight)
        rows.side = select(rows.on_curve, product, rows.residual)
    return rows


cdef inline void find_slopes(Vertex* at, int terms) noexcept nogil:
    cdef vec basis[MOST_TERMS]
    cdef vec sums[2 * MOST_TERMS]
    cdef vec pull, loss = splat(0), doubt = splat(0)
    cdef Rows rows
    cdef Py_ssize_t row, k
    for k in range(2 * terms):
        sums[k] = splat(0)
    for row from 0 <= row < at.rows by LANES:
        rows = read_rows(at, terms, row, basis)
        pull = rows.weight * select(rows.side > 0.0, splat(at.quantile), splat(at.quantile - 1))
        loss = fma(pull, rows.residual, loss)
        doubt = fma(rows.weight, only(rows.on_curve, rows.rounding), doubt)
        for k in range(terms):
            sums[2 * k] = fma(pull, basis[k], sums[2 * k])
            sums[2 * k + 1] = sums[2 * k + 1] + absolute(pull * basis[k])
    for k in range(2 * terms):
        at.slopes[k] = lane_sum(sums[k])
    at.loss, at.doubt = lane_sum(loss), lane_sum(doubt)


cdef double keep_first(vector[Crossing]* crossings, double needed) noexcept nogil:
    # Drops those after the one at which the slope has risen by `needed`, and gives its place. If
    # there is no such one, all stay.
    cdef Crossing* entries = crossings.data()
    cdef Py_ssize_t low = 0, high = crossings.size(), middle, i
    cdef double total
    while high - low > 1:
        middle, total = (low + high) // 2, 0
        nth_element(entries + low, entries + middle, entries + high)
        for i in range(low, middle):
            total += entries[i].second.first
        if total >= needed:
            high = middle
        else:
            low, needed = middle, needed - total
    if high == <Py_ssize_t> crossings.size() and entries[low].second.first < needed:
        return INF
    crossings.erase(crossings.begin() + high, crossings.end())
    return entries[low].first


cdef inline Py_ssize_t next_node(
    const Vertex* at, int terms, int freed, double direction, double needed,
    vector[Crossing]* crossings,
) noexcept nogil:
    cdef vec basis[MOST_TERMS]
    cdef vec speed, place, rise
    cdef Rows rows
    cdef Crossing crossing
    cdef Py_ssize_t row, lane
    cdef size_t capacity = 32
    cdef double limit = INF
    crossings.clear()
    for row from 0 <= row < at.rows by LANES:
        rows = read_rows(at, terms, row, basis)
        speed = basis[freed] * direction
        place = rows.side / speed
        rise = only(select(rows.side > 0.0, speed, -speed) > 0.0, absolute(speed) * rows.weight)
        if any_lane(rows.on_curve):  # these come first, in the order of their jitter
            place = select(rows.on_curve, splat(-1) / absolute(place), place)
        rise = only(place <= limit, rise)
        if not any_lane(rise > 0.0):
            continue
        for lane in range(LANES):
            if lanes_of(&rise)[lane] > 0:
                crossing.first = lanes_of(&place)[lane]
                crossing.second.first, crossing.second.second = lanes_of(&rise)[lane], row + lane
                crossings.push_back(crossing)
        if crossings.size() >= capacity:
            limit = keep_first(crossings, needed)
            capacity = 2 * crossings.size() + 32
    if crossings.empty():
        return -1
    keep_first(crossings, needed)
    return crossings.back().second.second


cdef void adopt_nodes(Vertex* at) noexcept nogil:
    cdef int j, k
    cdef double width = 0
    for k in range(at.terms):
        at.node_x[k], at.node_y[k] = at.x[at.nodes[k]], at.y[at.nodes[k]]
        at.node_jitter[k] = lane_max(jitter(splat(at.nodes[k])))
        width = max(width, abs(at.node_x[k] - at.node_x[0]))
    at.scale = 4 / width if width else 1
    for k in range(at.terms):
        at.gain[k] = 1
        for j in range(at.terms):
            if j != k:
                at.gain[k] /= (at.node_x[k] - at.node_x[j]) * at.scale


cdef inline void descend(Vertex* at, int terms, Block* block) noexcept nogil:
    cdef vector[Crossing] crossings
    cdef double weight, rise, fall, steepest, needed = 0, direction = 0
    cdef Py_ssize_t row
    cdef int k, freed, _
    for _ in range(200 + 100 * terms):
        adopt_nodes(at)
        find_slopes(at, terms)
        freed, steepest = -1, 1e-12  # a flatter slope is rounding
        for k in range(terms):
            weight = at.weights[at.nodes[k]] if at.weights else 1
            rise = at.slopes[2 * k] - weight * (1 - at.quantile)
            fall = -at.slopes[2 * k] - weight * at.quantile
            if max(rise, fall) > steepest * at.slopes[2 * k + 1]:
                freed, needed, direction = k, max(rise, fall), 1 if rise > fall else -1
                steepest = needed / at.slopes[2 * k + 1]
        at.optimal = freed < 0
        if at.optimal or not keep_going(block):
            return
        row = next_node(at, terms, freed, direction, needed, &crossings)
        if row < 0:
            return
        at.nodes[freed] = row


cdef bint descend_block(const void* address, Block* block) noexcept nogil:
    cdef Vertex* at = <Vertex*> address
    if at.terms == 2:
        descend(at, 2, block)
    elif at.terms == 4:
        descend(at, 4, block)
    else:
        descend(at, at.terms, block)
    return True


def improve(
    cnp.ndarray x, cnp.ndarray y, cnp.ndarray weights, double quantile,
    cnp.ndarray nodes,
):
    """Move `nodes` to the best rows. Gives whether it did, and whether rounding leaves no doubt."""
    cdef Vertex at
    at.x, at.y = <double*> cnp.PyArray_DATA(x), <double*> cnp.PyArray_DATA(y)
    at.weights = <double*> (NULL if weights is None else cnp.PyArray_DATA(weights))
    at.nodes, at.terms = <Py_ssize_t*> cnp.PyArray_DATA(nodes), cnp.PyArray_SIZE(nodes)
    at.rows, at.quantile = cnp.PyArray_SIZE(x), quantile
    launch(descend_block, &at, one_by_one(1, at.rows * at.terms * at.terms))
    return at.optimal and at.loss < INF, at.doubt <= 1e-11 * at.loss
