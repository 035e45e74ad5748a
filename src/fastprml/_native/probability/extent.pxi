# Summaries of whole arrays, for the checks of small arguments such as priors and weights.
#
# Needs: tiles/operands.pxi, tiles/blocks.pxi, tiles/rows.pxi


cimport numpy as cnp
from libcpp.vector cimport vector

from fastprml._native.run.pool cimport Block, Plan, launch
from fastprml._native.simd.sums cimport RUN, first_lanes
from fastprml._native.simd.vector cimport (
    INF, LANES, lane_max, lane_min, lane_sum, load, maximum, minimum, select, splat, vec,
)


cdef bint measure_block(const void* table, Block* block) noexcept nogil:
    cdef Rows* rows = elements(block, <const Table*> table)
    cdef Tile tile = fetch(rows, 0, False)
    cdef vec x, run, least, most, total = splat(0), low = splat(INF), high = splat(-INF)
    cdef Py_ssize_t k, start
    for start from 0 <= start < tile.whole by RUN:
        run = least = most = whole_entry(tile, start, False)
        for k in range(start + 1, min(start + RUN, tile.whole)):
            x = whole_entry(tile, k, False)
            run = run + x
            least = minimum(least, x)
            most = maximum(most, x)
        total = total + run
        low = minimum(low, least)
        high = maximum(high, most)
    if tile.whole < rows.vectors:
        total = total + load(rows.tail)
        x = select(first_lanes(rows.width % LANES), load(rows.tail), splat(rows.tail[0]))
        low = minimum(low, x)
        high = maximum(high, x)
    block.part[0], block.part[1], block.part[2] = lane_sum(total), lane_min(low), lane_max(high)
    return True


def extent(cnp.ndarray values):
    """The sum, the least and the greatest of the elements. A NaN shows in the sum."""
    cdef Walk walk
    cdef Table table
    cdef double total = 0, low = INF, high = -INF
    cdef Py_ssize_t i
    plan_walk(&walk, values, NO_AXIS, True)
    describe_table(&table, values, &walk)
    cdef Plan blocks = plan_rows(&table, 1, 1)
    cdef vector[double] parts = vector[double](3 * blocks.count)
    blocks.parts, blocks.width = parts.data(), 3
    launch(measure_block, &table, blocks)
    for i in range(0, 3 * blocks.count, 3):
        total, low, high = total + parts[i], min(low, parts[i + 1]), max(high, parts[i + 2])
    return total, low, high
