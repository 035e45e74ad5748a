"""From samples to the cells of a table, and counting them.

An axis is a `fastprml.information._counting.Dimension`. A table is followed by
five more cells, for the samples that are set aside; where axes disagree, the later of them wins.
"""

from libc.string cimport memset
from libcpp.vector cimport vector

from fastprml._native.run.pool cimport Block, Plan, keep_going, launch, limited, plan
from fastprml._native.simd.vector cimport (
    INF, LANES, all_lanes, any_lane, floor, fma, is_nan, load, load_first, mask, maximum, minimum,
    prefetch, select, splat, vec,
)

include "../tiles/runs.pxi"
include "tally.pxi"

cdef enum:
    CHUNK = 256  # samples that are decoded at a time
    SMALL_TABLE = 2048  # cells, up to which there are several copies

cdef enum:  # as in fastprml.information._counting
    BELOW, ABOVE, REFUSED, DROPPED, MISSING, SET_ASIDE
    CLIP = SET_ASIDE

include "extremes.pxi"
include "patterns.pxi"

cdef enum Grid:
    INTEGERS
    WHOLE_FLOATS
    EVEN_EDGES
    ANY_EDGES

cdef struct Dimension:
    const Operand* samples
    Py_ssize_t stride  # between most of them
    Grid grid
    uint32_t size
    uint32_t width  # the size, and the bin for NaN if there is one
    bint clip
    bint huge_integers
    uint32_t outside_cell
    uint32_t above_cell
    uint32_t missing_cell
    uint64_t lowest_integer
    double low
    double high
    double least  # that is on the grid
    double greatest
    double step
    # For ANY_EDGES: even slots over the inner edges. A sample's bin is at most `window` past the
    # entry of `first_bins` for its slot.
    const double* inner_edges
    const uint32_t* first_bins
    uint32_t window
    double slot_origin
    double slots_per_unit
    double last_slot


def even_edges(double start, double step, double stop, cnp.npy_intp size):
    """`size` edges, rounded as `np.linspace` rounds them."""
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(1, &size, cnp.NPY_DOUBLE, 0)
    cdef double* edges = <double*> cnp.PyArray_DATA(result)
    cdef Py_ssize_t i
    for i in range(size - 1):
        edges[i] = i * step + start
    edges[size - 1] = stop
    return result


cdef inline bint are_even(const double* edges, Py_ssize_t bins, double step) noexcept nogil:
    # Whether `even_bins` can compute these edges, and its estimate is within half a bin.
    cdef Py_ssize_t i
    if not (step > 1e-14 * max(abs(edges[0]), abs(edges[bins])) and 1e-300 < step < 1e299):
        return False
    for i in range(1, bins):
        if edges[i] != i * step + edges[0]:
            return False
    return True


cdef inline vec slot_of(const Dimension* axis, vec x) noexcept nogil:
    # Never decreases as x grows, which is all that the search relies on.
    cdef vec slot = (x - axis.slot_origin) * axis.slots_per_unit
    return minimum(select(slot > 0.0, slot, splat(0)), splat(axis.last_slot))


cdef object index_edges(Dimension* axis, Py_ssize_t samples):
    # Fills in the slots, and returns the array that holds them.
    cdef Py_ssize_t i, inner = axis.size - 1
    cdef cnp.npy_intp slots = max(1, min(samples // 32, max(16 * inner, 1024), 1 << 18))
    cdef cnp.ndarray memory = cnp.PyArray_ZEROS(1, &slots, cnp.NPY_UINT32, 0)
    cdef uint32_t* first_bins = <uint32_t*> cnp.PyArray_DATA(memory)
    cdef int32_t lanes[LANES]
    cdef uint32_t before = 0, here
    axis.first_bins, axis.last_slot, axis.window = first_bins, slots - 1, 0
    axis.slot_origin = axis.slots_per_unit = 0
    if inner > 1:
        axis.slot_origin = axis.inner_edges[0]
        axis.slots_per_unit = slots / (axis.inner_edges[inner - 1] - axis.slot_origin)
    for i in range(inner):
        store_integers(lanes, slot_of(axis, splat(axis.inner_edges[i])))
        first_bins[lanes[0]] += 1
        axis.window = max(axis.window, first_bins[lanes[0]])
    for i in range(slots):
        here = first_bins[i]
        first_bins[i] = min(before, <uint32_t> (inner - axis.window))
        before += here
    return memory


cdef cppclass Counting:
    Walk walk
    vector[Operand] samples
    vector[Dimension] axes
    Operand weights
    Py_ssize_t cells
    char* first_table
    char* other_tables
    bint table_for_each_block  # and not for each seat


cdef list prepare(list specifications, bint by_memory, Counting* job):
    # Returns the memory that the axes point to.
    cdef list keep = []
    job.samples.resize(len(specifications))
    job.axes.resize(len(specifications))
    plan_walk(&job.walk, specifications[0][0], NO_AXIS, by_memory)
    cdef Dimension* axes = job.axes.data()
    cdef cnp.ndarray samples
    cdef const double* edges
    cdef Dimension* axis = axes
    cdef Py_ssize_t i, cells = 1
    cdef int outside
    for samples, grid, outside, limits, own_bin in specifications:
        describe(&job.samples[axis - axes], samples, &job.walk, False)
        axis.samples = &job.samples[axis - axes]
        axis.stride = axis.samples.strides[0]
        axis.clip, axis.outside_cell = outside == CLIP, outside
        if type(grid) is tuple:
            lowest, axis.size = grid
            if is_float(axis.samples.encoding):
                axis.grid, axis.low, axis.high = WHOLE_FLOATS, lowest, lowest + axis.size - 1
            else:
                axis.grid, axis.low, axis.high = INTEGERS, 0, 0
                axis.lowest_integer = <int64_t> lowest if lowest < 0 else <uint64_t> lowest
        else:
            edges = <const double*> cnp.PyArray_DATA(grid)
            axis.size = cnp.PyArray_SIZE(grid) - 1
            axis.low, axis.high, axis.inner_edges = edges[0], edges[axis.size], edges + 1
            axis.step = (axis.high - axis.low) / axis.size
            axis.grid = EVEN_EDGES if are_even(edges, axis.size, axis.step) else ANY_EDGES
            if axis.grid == ANY_EDGES:
                keep.append(index_edges(axis, cnp.PyArray_SIZE(samples)))
        axis.huge_integers = (
            axis.grid != INTEGERS and not is_float(axis.samples.encoding)
            and axis.samples.encoding.size == 8
            and max(-axis.low, axis.high) >= 2.0**53
        )
        axis.least, axis.greatest = limits or (axis.low, axis.high)
        axis.width = axis.size + own_bin
        cells *= axis.width
        axis += 1
    for i in range(len(specifications)):
        axes[i].above_cell = cells + max(axes[i].outside_cell, <uint32_t> ABOVE)
        axes[i].outside_cell += cells
        axes[i].missing_cell = axes[i].size if axes[i].width > axes[i].size else cells + MISSING
    job.cells = cells
    return keep


cdef inline vec even_bins(const Dimension* axis, vec x) noexcept nogil:
    # Finds the nearest edge, computes it as np.linspace does, and sees which side x is on.
    cdef vec nearest = floor(fma(x - axis.low, splat(1 / axis.step), splat(0.5)))
    cdef vec index = select(x < nearest * axis.step + axis.low, nearest - 1.0, nearest)
    return minimum(maximum(index, splat(0)), splat(axis.size - 1))


cdef inline vec set_aside(const Dimension* axis, vec x, mask inside, vec index) noexcept nogil:
    if not axis.clip:
        index = select(inside, index, splat(axis.outside_cell))
        index = select(x > axis.greatest, splat(axis.above_cell), index)
    return select(is_nan(x), splat(axis.missing_cell), index)


cdef inline void place_floats(
    Grid grid, Dimension axis, const double* samples, Py_ssize_t count, const char* ahead,
    uint32_t* bins
) noexcept nogil:
    # `count` is a multiple of LANES. For ANY_EDGES this gives slots, not yet bins.
    cdef Py_ssize_t i
    cdef vec x, index
    cdef mask inside
    for i in range(count // LANES):
        prefetch(<const void*> (<size_t> ahead + i * LANES * axis.stride))
        x = load(samples + i * LANES)
        inside = (x >= axis.least) & (x <= axis.greatest)
        if grid == WHOLE_FLOATS:
            index = set_aside(&axis, x, inside & (floor(x) == x), x - axis.low)
        elif grid == EVEN_EDGES:
            index = set_aside(&axis, x, inside, even_bins(&axis, x))
        else:
            index = slot_of(&axis, x)
        store_integers(<int32_t*> bins + i * LANES, index)


cdef inline void search_edges(
    Dimension axis, const double* samples, Py_ssize_t count, uint32_t* bins
) noexcept nogil:
    # From slots to bins by bisection. Each step goes over all the samples, so none waits for
    # another and nothing branches.
    cdef Py_ssize_t i
    cdef uint32_t half, left = axis.window
    cdef vec x
    cdef mask strays = splat(0) != 0.0
    for i in range(count):
        bins[i] = axis.first_bins[bins[i]]
    while left:
        half = (left + 1) >> 1
        for i in range(count):
            bins[i] += half & -<uint32_t> (samples[i] >= axis.inner_edges[bins[i] + half - 1])
        left -= half
    for i in range(count // LANES):
        x = load(samples + i * LANES)
        strays = strays | (is_nan(x) if axis.clip else ~((x >= axis.least) & (x <= axis.greatest)))
    if any_lane(strays):
        for i in range(count):
            if not axis.clip:
                bins[i] = axis.outside_cell if samples[i] < axis.least else bins[i]
                bins[i] = axis.above_cell if samples[i] > axis.greatest else bins[i]
            bins[i] = bins[i] if samples[i] == samples[i] else axis.missing_cell


cdef inline void fetch_ahead(Run run, Py_ssize_t count) noexcept nogil:
    # A hint may point past the end of an array; it is never read.
    cdef Py_ssize_t i
    for i in range(2 * CHUNK, 2 * CHUNK + count, 8):
        prefetch(<const void*> (<size_t> run.start + i * run.stride))


cdef void read_rounded_down(
    Run run, Py_ssize_t count, double top, double* floats
) noexcept nogil:
    # An integer past 2^53 that was rounded up could cross an edge. One that is rounded down onto
    # the top edge, which is closed, must stay beyond it.
    cdef int64_t buffer[CHUNK]
    cdef const int64_t* exact = read_run(run, 0, count, &buffer[0])
    cdef int64_t* bits = <int64_t*> floats
    cdef Py_ssize_t i
    copy_run(run, 0, count, floats)
    for i in range(count):
        if run.encoding.kind == b"u":
            bits[i] -= floats[i] >= 2.0**64 or <uint64_t> floats[i] > <uint64_t> exact[i]
        else:
            bits[i] -= (floats[i] >= 2.0**63 or <int64_t> floats[i] > exact[i]) * (
                1 if exact[i] > 0 else -1
            )
        if floats[i] == top and (
            <uint64_t> top < <uint64_t> exact[i] if run.encoding.kind == b"u"
            else <int64_t> top < exact[i]
        ):
            floats[i] = INF


cdef void place(
    const Dimension* axis, Py_ssize_t first, Py_ssize_t count, uint32_t* bins
) noexcept nogil:
    # The bin of each of at most CHUNK samples, or the cell that it is set aside in.
    cdef double buffer[CHUNK]
    cdef const double* floats
    cdef const int64_t* integers
    cdef uint64_t index, lowest = axis.lowest_integer, size = axis.size
    cdef uint32_t outside = axis.outside_cell
    cdef Py_ssize_t i, padded = (count + LANES - 1) // LANES * LANES
    cdef long double packed[CHUNK]
    cdef Run run = run_in(axis.samples, first, count, packed)
    cdef size_t ahead = <size_t> run.start + 2 * CHUNK * run.stride
    if axis.grid == INTEGERS:
        integers = read_run(run, 0, count, <int64_t*> buffer)
        fetch_ahead(run, count)
        for i in range(count):
            index = <uint64_t> integers[i] - lowest
            bins[i] = <uint32_t> index if index < size else outside
        return
    floats = buffer
    if axis.huge_integers:
        read_rounded_down(run, count, axis.greatest, buffer)
    elif padded == count:
        floats = read_run(run, 0, count, &buffer[0])
    else:
        copy_run(run, 0, count, &buffer[0])
    for i in range(count, padded):
        buffer[i] = axis.low
    if axis.grid == WHOLE_FLOATS:
        place_floats(WHOLE_FLOATS, axis[0], floats, padded, <const char*> ahead, bins)
    elif axis.grid == EVEN_EDGES:
        place_floats(EVEN_EDGES, axis[0], floats, padded, <const char*> ahead, bins)
    else:
        place_floats(ANY_EDGES, axis[0], floats, padded, <const char*> ahead, bins)
        search_edges(axis[0], floats, padded, bins)


cdef void find_cells(
    Counting* job, Py_ssize_t first, Py_ssize_t count, uint32_t* cells
) noexcept nogil:
    cdef const Dimension* axes = job.axes.data()
    cdef uint32_t bins[CHUNK]
    cdef uint32_t worse, width, size = job.cells
    cdef Py_ssize_t i, d, dimensions = job.axes.size()
    place(axes, first, count, cells)
    for d in range(1, dimensions):
        place(axes + d, first, count, bins)
        width = axes[d].width
        for i in range(count):
            worse = max(cells[i], bins[i])
            cells[i] = worse if worse >= size else cells[i] * width + bins[i]


cdef inline bint any_bad_weight(const double* weights, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, left = count % LANES
    cdef vec x = load_first(weights + count - left, left, splat(0))
    cdef mask fine = (x >= 0.0) & (x < INF)
    for i in range(count // LANES):
        x = load(weights + i * LANES)
        fine = fine & (x >= 0.0) & (x < INF)
    return not all_lanes(fine)


cdef bint count_into(Counting* job, Block* block, counter* table, Py_ssize_t apart) noexcept nogil:
    cdef uint32_t cells[CHUNK]
    cdef long double packed[CHUNK]
    cdef double buffer[CHUNK]
    cdef const double* masses = NULL
    cdef Py_ssize_t first, count
    cdef Run weights
    for first from block.start <= first < block.stop by CHUNK:
        count = min(block.stop - first, <Py_ssize_t> CHUNK)
        find_cells(job, first, count, cells)
        if counter is double:
            weights = run_in(&job.weights, first, count, packed)
            fetch_ahead(weights, count)
            masses = read_run(weights, 0, count, &buffer[0])
            if any_bad_weight(masses, count) or (first % 2**20 == 0 and not keep_going(block)):
                return False
        tally(cells, masses, count, table, apart)
    merge_copies(table, apart)
    return True


cdef bint count_block(const void* address, Block* block) noexcept nogil:
    cdef Counting* job = <Counting*> address
    cdef Py_ssize_t i, apart = job.cells + SET_ASIDE
    cdef Py_ssize_t number = block.index if job.table_for_each_block else block.seat
    cdef void* table = job.first_table
    cdef double copies[COPIES * (SMALL_TABLE + SET_ASIDE)]
    if number:
        table = job.other_tables + (number - 1) * apart * 8
    if job.cells > SMALL_TABLE or block.stop - block.start <= 8 * apart:
        if job.weights.data:
            return count_into(job, block, <double*> table, 0)
        return count_into(job, block, <int64_t*> table, 0)
    memset(copies, 0, COPIES * apart * (sizeof(double) if job.weights.data else sizeof(uint32_t)))
    if not job.weights.data:
        count_into(job, block, <uint32_t*> copies, apart)
        for i in range(apart):
            (<int64_t*> table)[i] += (<uint32_t*> copies)[i]
    elif count_into(job, block, &copies[0], apart):
        for i in range(apart):
            (<double*> table)[i] += copies[i]
    else:
        return False
    return True


cdef void add_tables(
    counter* total, const counter* others, Py_ssize_t tables, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t i, j
    for j in range(tables):
        for i in range(size):
            total[i] += others[j * size + i]


def count(list axes, cnp.ndarray weights, cnp.ndarray table):
    """Add the samples to the flat `table`: int64, or float64 with weights.

    Returns False, leaving the table in no useful state, if a weight is negative or not finite.
    """
    cdef Counting job
    cdef bint fine, weighted = weights is not None
    _held = prepare(axes, not weighted, &job)  # sums of weights would depend on the layout
    describe(&job.weights, weights, &job.walk, False)
    cdef Py_ssize_t samples = cnp.PyArray_SIZE(axes[0][0]), size = job.cells + SET_ASIDE
    cdef Plan blocks = plan(samples, 4 * SCAN * (len(axes) + weighted))
    # Each further table costs a pass over its cells. Sums of floats depend on their order, so with
    # weights the tables go with the blocks.
    cdef Py_ssize_t most = (
        1 if 2 * size > samples or size > 2**23
        else max(2, min(samples // (32 * size), 2**22 // size))
    )
    job.table_for_each_block = weighted and most > 1
    blocks = limited(
        blocks, samples // most + 1 if job.table_for_each_block
        else 32 * min(size, <Py_ssize_t> SMALL_TABLE), samples, CHUNK
    )
    blocks.seats = min(blocks.seats, most)
    cdef Py_ssize_t tables = blocks.count if job.table_for_each_block else blocks.seats
    cdef cnp.npy_intp spare = (tables - 1) * size
    cdef cnp.ndarray others = cnp.PyArray_ZEROS(1, &spare, cnp.NPY_INT64, 0)
    job.first_table, job.other_tables = cnp.PyArray_BYTES(table), cnp.PyArray_BYTES(others)
    fine = launch(count_block, &job, blocks)
    if weighted:
        add_tables(<double*> job.first_table, <double*> job.other_tables, spare // size, size)
    else:
        add_tables(<int64_t*> job.first_table, <int64_t*> job.other_tables, spare // size, size)
    return fine


cdef bint locate_block(const void* address, Block* block) noexcept nogil:
    cdef Counting* job = <Counting*> address
    cdef uint32_t* target = <uint32_t*> job.first_table
    cdef uint32_t cells[CHUNK]
    cdef Py_ssize_t i, first, count
    for first from block.start <= first < block.stop by CHUNK:
        count = min(block.stop - first, <Py_ssize_t> CHUNK)
        find_cells(job, first, count, cells)
        for i in range(count):  # one cell for whatever is set aside
            target[first + i] = min(cells[i], <uint32_t> job.cells)
    return True


def locate_cells(list axes, cnp.ndarray out):
    """Write the cell of each sample to the contiguous `out`, of a 32-bit integer type."""
    cdef Counting job
    _held = prepare(axes, False, &job)
    job.first_table = cnp.PyArray_BYTES(out)
    launch(
        locate_block, &job,
        limited(plan(cnp.PyArray_SIZE(out), 4 * SCAN * len(axes)), 1, 2**22, CHUNK)
    )


def occupied_levels(cnp.ndarray table):
    """For each axis of a contiguous int64 or float64 table, the indices that have any count."""
    cdef const uint64_t* cells = <const uint64_t*> cnp.PyArray_DATA(table)
    cdef Py_ssize_t i, j, k, outer = 1, inner = cnp.PyArray_SIZE(table)
    cdef cnp.npy_intp size
    cdef cnp.ndarray found
    cdef uint64_t* used
    cdef list levels = []
    for axis in range(cnp.PyArray_NDIM(table)):
        size = cnp.PyArray_DIM(table, axis)
        inner //= size
        found = cnp.PyArray_ZEROS(1, &size, cnp.NPY_INT64, 0)
        used = <uint64_t*> cnp.PyArray_DATA(found)
        for i in range(outer):
            if inner == 1:
                for j in range(size):
                    used[j] |= cells[i * size + j]
                continue
            for j in range(size):
                k = 0
                while k < inner and not used[j]:
                    used[j] = cells[(i * size + j) * inner + k]
                    k += 1
        k = 0
        for j in range(size):
            if used[j]:
                used[k] = j
                k += 1
        levels.append(found if k == size else found[:k].copy())
        outer *= size
    return levels
