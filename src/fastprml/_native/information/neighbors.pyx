"""Nearest neighbours, and counts of points within a distance, by the largest difference.

Points are a row of float64 for each coordinate. A k-d tree puts them in an order in which
neighbours lie together, so LANES queries at a time can walk it, one in each lane. Every distance
is the same rounded difference, so a neighbour that is found at a radius is counted at it too.
"""

cimport numpy as cnp
from libc.math cimport nextafter
from libc.stdint cimport int64_t

from fastprml._native.run.pool cimport Block, keep_going, launch, limited, plan, scratch
from fastprml._native.simd.vector cimport (
    INF, LANES, absolute, any_lane, lane_max, lane_min, load, load_first, mask, maximum, minimum,
    only, select, splat, store_first, vec,
)

cnp.import_array()

cdef enum:
    LEAF = 24  # points, unless all are the same
    PIVOT_RANK = 4  # the median,
    PIVOT_SAMPLE = 7  # of so many
    ABREAST = 16  # bisections
    NEARBY = 64  # queries, which lie close together in the tree's order

cdef struct Points:
    double* start
    Py_ssize_t dimensions, size

# Nodes are in depth-first order. After each come its lowest and highest value in each coordinate.
cdef struct Node:
    int64_t start, stop  # of its points
    int64_t after  # the first node that is not under it

cdef struct Tree:
    Points points
    double* nodes
    Py_ssize_t size


cdef inline Points points_in(cnp.ndarray array) noexcept:
    return Points(
        <double*> cnp.PyArray_DATA(array), cnp.PyArray_DIM(array, 0), cnp.PyArray_DIM(array, 1)
    )


cdef inline Tree tree_in(cnp.ndarray points, cnp.ndarray nodes) noexcept:
    return Tree(points_in(points), <double*> cnp.PyArray_DATA(nodes), cnp.PyArray_DIM(nodes, 0))


cdef inline Node* node_at(const Tree* tree, Py_ssize_t i, Py_ssize_t dimensions) noexcept nogil:
    return <Node*> (tree.nodes + i * (3 + 2 * dimensions))


cdef inline void find_extent(const double* row, Py_ssize_t size, double* extent) noexcept nogil:
    cdef vec some, first = splat(row[0]), low = first, high = first
    cdef Py_ssize_t i
    for i in range(size // LANES):
        some = load(row + i * LANES)
        low, high = minimum(low, some), maximum(high, some)
    some = load_first(row + size - size % LANES, size % LANES, first)
    extent[0], extent[1] = lane_min(minimum(low, some)), lane_max(maximum(high, some))


cdef inline double sample_median(const double* row, Py_ssize_t size) noexcept nogil:
    cdef double lowest[PIVOT_RANK]
    cdef double value
    cdef int i, j
    for j in range(PIVOT_RANK):
        lowest[j] = INF
    for i in range(PIVOT_SAMPLE):
        value = row[size * (2 * i + 1) // (2 * PIVOT_SAMPLE)]
        for j in range(PIVOT_RANK):
            lowest[j], value = min(lowest[j], value), max(lowest[j], value)
    return lowest[PIVOT_RANK - 1]


cdef inline Py_ssize_t partition(
    double* row, const double* keys, Py_ssize_t size, double last
) noexcept nogil:
    # Lomuto's, without a branch: entries whose key is at most `last` go first. `keys` may be `row`.
    cdef Py_ssize_t i, ahead = 0
    cdef bint goes_ahead
    for i in range(size):
        goes_ahead = keys[i] <= last
        row[i], row[ahead] = row[ahead], row[i]
        ahead += goes_ahead
    return ahead


cdef void grow(Tree* tree, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    # Equal values are never parted, so a heap of equal points ends as one leaf.
    cdef Points points = tree.points
    cdef Node* node = node_at(tree, tree.size, points.dimensions)
    cdef double* box = <double*> (node + 1)
    cdef Py_ssize_t axis, middle, widest = 0, size = stop - start
    cdef double last
    node.start, node.stop = start, stop
    tree.size += 1
    for axis in range(points.dimensions):
        find_extent(points.start + axis * points.size + start, size, box + 2 * axis)
        if box[2 * axis + 1] - box[2 * axis] > box[2 * widest + 1] - box[2 * widest]:
            widest = axis
    cdef double* keys = points.start + widest * points.size + start
    if size > LEAF and box[2 * widest] < box[2 * widest + 1]:
        last = sample_median(keys, size)
        if last == box[2 * widest + 1]:
            last = nextafter(last, -INF)
        for axis in range(points.dimensions):
            if axis != widest:
                partition(points.start + axis * points.size + start, keys, size, last)
        middle = start + partition(keys, keys, size, last)
        grow(tree, start, middle)
        grow(tree, middle, stop)
    node.after = tree.size


def build(cnp.ndarray points, cnp.ndarray nodes):
    """Put `points` in the order of their tree. Returns as many rows of `nodes` as it fills.

    `nodes` has two rows for each point, and 3 + 2 dimensions columns.
    """
    cdef Tree tree = tree_in(points, nodes)
    tree.size = 0
    with nogil:
        grow(&tree, 0, tree.points.size)
    return nodes[:tree.size]


cdef inline Py_ssize_t load_queries(
    const Points* points, Py_ssize_t first, vec* queries, Py_ssize_t dimensions
) noexcept nogil:
    # Returns how many there are. Spare lanes repeat the first.
    cdef Py_ssize_t axis, count = min(points.size - first, <Py_ssize_t> LANES)
    cdef const double* row
    for axis in range(dimensions):
        row = points.start + axis * points.size + first
        queries[axis] = load_first(row, count, splat(row[0]))
    return count


cdef inline vec distance_to(
    const Points* points, Py_ssize_t i, const vec* queries, Py_ssize_t dimensions
) noexcept nogil:
    cdef vec found = absolute(queries[0] - points.start[i])
    cdef Py_ssize_t axis
    for axis in range(1, dimensions):
        found = maximum(found, absolute(queries[axis] - points.start[axis * points.size + i]))
    return found


cdef inline vec reach(
    const Node* node, const vec* queries, Py_ssize_t dimensions, bint furthest
) noexcept nogil:
    # The distance to the nearest or the furthest part of a node's box.
    cdef const double* box = <const double*> (node + 1)
    cdef vec found = splat(0)
    cdef Py_ssize_t axis
    for axis in range(dimensions):
        found = maximum(found, splat(box[2 * axis + furthest]) - queries[axis])
        found = maximum(found, queries[axis] - box[2 * axis + 1 - furthest])
    return found


cdef struct Search:
    Tree tree
    Py_ssize_t k
    double limit
    double* radii
    double* found


cdef inline void offer(
    const Points* points, Py_ssize_t start, Py_ssize_t stop, const vec* queries,
    Py_ssize_t dimensions, vec* nearest, Py_ssize_t k,
) noexcept nogil:
    # `nearest` ascends, from the distance of each query to itself to that of its k-th neighbour.
    cdef Py_ssize_t i, j
    cdef vec distance
    for i in range(start, stop):
        distance = distance_to(points, i, queries, dimensions)
        if k > 4 and not any_lane(distance < nearest[k]):
            continue
        for j in range(k):
            nearest[k - j] = minimum(nearest[k - j], maximum(nearest[k - j - 1], distance))
        nearest[0] = minimum(nearest[0], distance)


cdef inline void search_from(
    const Search* job, Py_ssize_t first, vec* queries, Py_ssize_t dimensions, vec* nearest,
    Py_ssize_t k,
) noexcept nogil:
    cdef const Points* points = &job.tree.points
    cdef Py_ssize_t j, stop, i = 0, count = load_queries(points, first, queries, dimensions)
    cdef const Node* node
    for j in range(k + 1):
        nearest[j] = splat(job.limit)
    # The points beside the queries go first, and rule out most of the tree.
    cdef Py_ssize_t before = max(first - LEAF // 2 - k, 0)
    cdef Py_ssize_t after = min(first + LANES + LEAF // 2 + k, points.size)
    offer(points, before, after, queries, dimensions, nearest, k)
    while i < job.tree.size:
        node = node_at(&job.tree, i, dimensions)
        i += 1
        if not any_lane(reach(node, queries, dimensions, False) < nearest[k]):
            i = node.after
        elif node.after == i:
            stop = min(node.stop, node.start + LEAF + k)  # the rest of a longer leaf is the same
            offer(points, node.start, min(stop, before), queries, dimensions, nearest, k)
            offer(points, max(node.start, after), stop, queries, dimensions, nearest, k)
    cdef vec radii = splat(0), found = radii
    for j in range(1, k + 1):
        radii = select(nearest[j] < job.limit, nearest[j], radii)
        found = found + only(nearest[j] < job.limit, splat(1))
    store_first(job.radii + first, count, radii)
    store_first(job.found + first, count, found)


cdef bint search_block(const void* address, Block* block) noexcept nogil:
    cdef const Search* job = <const Search*> address
    cdef Py_ssize_t first, dimensions = job.tree.points.dimensions
    cdef vec* memory = <vec*> scratch(block, sizeof(vec) * (dimensions + job.k + 1))
    cdef vec queries[2]
    cdef vec nearest[4]
    for first from block.start <= first < block.stop by LANES:
        if dimensions == 2 and job.k == 3:  # the usual case, which fits in registers
            search_from(job, first, queries, 2, nearest, 3)
        elif keep_going(block):
            search_from(job, first, memory, dimensions, memory + dimensions, job.k)
    return True


def search(cnp.ndarray points, cnp.ndarray nodes, Py_ssize_t k, double limit, cnp.ndarray out):
    """Of each point's k nearest others, take those that are nearer than `limit`.

    out[0] gets the distance of the furthest of them, and out[1] their number.
    """
    cdef double* radii = <double*> cnp.PyArray_DATA(out)
    cdef Search job = Search(tree_in(points, nodes), k, limit, radii, radii + out.shape[1])
    cdef double cost = 5 * (k + 1) * job.tree.points.dimensions
    launch(search_block, &job, limited(plan(out.shape[1], cost), 64, 4096, 64))


cdef struct Counting:
    Tree tree
    Points queries
    const double* radii
    double* inside  # the number of points that are nearer than each radius
    double* within  # and with those at it


cdef inline void count_from(
    const Counting* job, Py_ssize_t first, vec* queries, Py_ssize_t dimensions
) noexcept nogil:
    cdef Py_ssize_t j, i = 0, count = load_queries(&job.queries, first, queries, dimensions)
    cdef vec radii = load_first(job.radii + first, count, splat(-1))
    cdef vec near, far, size, inside = splat(0), within = inside
    cdef vec resume = inside  # the node at which each lane takes part again
    cdef mask active, whole, cut
    cdef const Node* node
    while i < job.tree.size:
        node = node_at(&job.tree, i, dimensions)
        near, far = reach(node, queries, dimensions, False), reach(node, queries, dimensions, True)
        active, size = (resume <= <double> i) & (near <= radii), splat(node.stop - node.start)
        whole = active & ((far < radii) | (far == near))
        cut = active & ~whole
        i += 1
        if node.after == i and any_lane(cut):
            far = select(active, radii, splat(-1))
            for j in range(node.start, node.stop):
                near = distance_to(&job.tree.points, j, queries, dimensions)
                inside = select(near < far, inside + 1.0, inside)
                within = select(near <= far, within + 1.0, within)
            continue
        inside, within = inside + only(whole & (far < radii), size), within + only(whole, size)
        resume = select(whole, splat(node.after), resume)
        if not any_lane(cut):
            i = node.after
    store_first(job.inside + first, count, inside)
    store_first(job.within + first, count, within)


cdef bint count_block(const void* address, Block* block) noexcept nogil:
    cdef const Counting* job = <const Counting*> address
    cdef Py_ssize_t first, dimensions = job.queries.dimensions
    cdef vec* memory = <vec*> scratch(block, sizeof(vec) * dimensions)
    cdef vec queries[2]
    for first from block.start <= first < block.stop by LANES:
        if dimensions == 2:
            count_from(job, first, queries, 2)
        elif keep_going(block):
            count_from(job, first, memory, dimensions)
    return True


def count(
    cnp.ndarray points, cnp.ndarray nodes, cnp.ndarray queries, cnp.ndarray radii, cnp.ndarray out
):
    """out[0] gets the number of points under each query's radius, and out[1] that up to it."""
    cdef double* inside = <double*> cnp.PyArray_DATA(out)
    cdef Counting job = Counting(
        tree_in(points, nodes), points_in(queries), <double*> cnp.PyArray_DATA(radii), inside,
        inside + out.shape[1],
    )
    launch(count_block, &job, limited(plan(out.shape[1], 100 * queries.shape[0]), 64, 4096, 64))


cdef struct Bisection:
    const double* ordered
    Py_ssize_t size
    const double* queries
    const double* radii
    int64_t* bounds[4]


cdef inline void bisect(
    const Bisection* job, const double* queries, const double* limits, bint inclusive,
    Py_ssize_t* found,
) noexcept nogil:
    # How many values exceed each query by less than its limit, or by no more. They go ABREAST, so
    # that no load waits for another.
    cdef Py_ssize_t j, half, left = job.size + 1
    cdef const double* values
    cdef double excess
    for j in range(ABREAST):
        found[j] = 0
    while left > 1:
        half = left >> 1
        values = job.ordered + half - 1
        for j in range(ABREAST):
            excess = values[found[j]] - queries[j]
            found[j] += half & -<Py_ssize_t> (
                excess <= limits[j] if inclusive else excess < limits[j]
            )
        left -= half


cdef inline void find_edge(
    const Bisection* job, const double* queries, const double* limits, Py_ssize_t* before,
    Py_ssize_t* after,
) noexcept nogil:
    # Where the values that exceed each query by just its limit start and stop.
    cdef Py_ssize_t j, last = job.size - 1
    cdef bint tied = False
    bisect(job, queries, limits, False, before)
    for j in range(ABREAST):
        after[j] = before[j] + (job.ordered[min(before[j], last)] - queries[j] == limits[j])
        tied |= job.ordered[min(after[j], last)] - queries[j] == limits[j]
    if tied:
        bisect(job, queries, limits, True, after)


cdef inline Py_ssize_t narrow(Bisection* job, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    # To the values in reach of any of these queries. Returns the place of the first such value.
    cdef double queries[2]
    cdef double radii[2]
    cdef Py_ssize_t half, start = 0, stop = 0, left = job.size + 1
    find_extent(job.queries + first, count, queries)
    find_extent(job.radii + first, count, radii)
    while left > 1:
        half = left >> 1
        start += half & -<Py_ssize_t> (job.ordered[start + half - 1] - queries[0] < -radii[1])
        stop += half & -<Py_ssize_t> (job.ordered[stop + half - 1] - queries[1] <= radii[1])
        left -= half
    job.ordered, job.size = job.ordered + start, stop - start
    return start


cdef bint bisection_block(const void* address, Block* block) noexcept nogil:
    cdef const Bisection* job = <const Bisection*> address
    cdef double queries[ABREAST]
    cdef double limits[2][ABREAST]
    cdef Py_ssize_t found[4][ABREAST]
    cdef Py_ssize_t first, i, j, start = 0
    cdef Bisection near = job[0]
    for first from block.start <= first < block.stop by ABREAST:
        for j in range(ABREAST):
            i = min(first + j, block.stop - 1)
            queries[j], limits[0][j], limits[1][j] = job.queries[i], -job.radii[i], job.radii[i]
        if (first - block.start) % NEARBY == 0:
            near = job[0]
            start = narrow(&near, first, min(block.stop - first, <Py_ssize_t> NEARBY))
        for i in range(2):
            find_edge(&near, queries, limits[i], found[2 * i], found[2 * i + 1])
        for i in range(4):
            for j in range(min(block.stop - first, <Py_ssize_t> ABREAST)):
                job.bounds[i][first + j] = start + found[i][j]
    return True


def locate(cnp.ndarray ordered, cnp.ndarray queries, cnp.ndarray radii, cnp.ndarray out):
    """Four rows of int64 positions among sorted values, for each query, which is one of them.

    They are where the values at its radius below it start and stop, and then those above it.
    """
    cdef Bisection job
    cdef Py_ssize_t i
    job.ordered, job.size = <double*> cnp.PyArray_DATA(ordered), ordered.shape[0]
    job.queries, job.radii = <double*> cnp.PyArray_DATA(queries), <double*> cnp.PyArray_DATA(radii)
    for i in range(4):
        job.bounds[i] = <int64_t*> cnp.PyArray_DATA(out) + i * out.shape[1]
    launch(bisection_block, &job, plan(out.shape[1], 15))
