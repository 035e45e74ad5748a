# Fits to ranges of the rows, such as groups: series of unequal length.
#
# Short ranges are copied side by side, one in each lane, and padded with gaps. A long one is
# fitted where it lies, as a lone series.
#
# Needs: tiles/decoding.pxi, reading.pxi, state.pxi, nodes.pxi, sums.pxi, stages.pxi, records.pxi,
#   evaluation.pxi

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from fastprml._native.polynomial.products cimport triangle
from fastprml._native.run.pool cimport Block, Plan, keep_going, launch, limited, plan, scratch
from fastprml._native.simd.double_double cimport lanes_of
from fastprml._native.simd.transposing cimport transpose_in_registers
from fastprml._native.simd.vector cimport (
    LANES, NOT_A_NUMBER, is_nan, load_first, only, prefetch, splat, store_first, vec,
)

cdef enum:
    LONG_RANGE = 768  # rows, from which a solve of its own costs less than the copy


cdef void side_by_side(
    const Source* source, const Py_ssize_t* starts, const Py_ssize_t* stops, int count,
    Py_ssize_t rows, bint own_origins, double* converted, vec* out,
) noexcept nogil:
    cdef const double* values[LANES]
    cdef Py_ssize_t lengths[LANES]
    cdef vec square[LANES]
    cdef Source own = source[0]
    cdef Py_ssize_t row, lane, ahead = max(stops[count - 1] - starts[0], 256)
    for lane in range(LANES):
        lengths[lane] = stops[lane] - starts[lane] if lane < count else 0
        values[lane] = <const double*> (source.data + starts[min(lane, count - 1)] * source.step)
        if source.direct != 8 or source.step != 8:
            if own_origins and source.ticks:
                own.origin = (<const int64_t*> values[lane])[0]
            convert(&own, <const char*> values[lane], source.step, lengths[lane], converted)
            values[lane], converted = converted, converted + lengths[lane]
    for row from 0 <= row < rows by LANES:
        for lane in range(LANES):
            prefetch(values[lane] + row + ahead)
            square[lane] = load_first(
                values[lane] + row, min(max(lengths[lane] - row, 0), <Py_ssize_t> LANES),
                splat(NOT_A_NUMBER),
            )
        transpose_in_registers(lanes_of(square), LANES, lanes_of(out + row), False)


cdef void begin_short(
    const Problem* problem, Batch* tile, Py_ssize_t fewest, vec* memory
) noexcept nogil:
    # As `begin`, with a sample that is spaced for the range with the `fewest` rows.
    cdef Shortlist shortlist = shortlist_in(memory, problem.model.terms)
    cdef const vec* x = <const vec*> tile.x.data
    cdef const vec* y = <const vec*> tile.y.data
    cdef Py_ssize_t terms = problem.model.terms, row
    cdef Py_ssize_t spacing = max(fewest // (terms * (terms + 6) // 2), 1)
    if problem.weighting == UNWEIGHTED:
        for row from 0 <= row < problem.rows by spacing:
            offer(&shortlist, x[row], only(~is_nan(y[row]), splat(1)), splat(row))
    else:
        offer_rows(
            problem, tile, 0, (problem.rows + spacing - 1) // spacing, spacing, ACROSS, &shortlist
        )
    tile.searched = spacing == 1
    choose_basis(&problem.model, &shortlist, tile.design)
    restart(problem, tile)


cdef inline Source source_in(const vec* rows) noexcept nogil:
    return Source(<const char*> rows, sizeof(vec), 8, FLOAT64_ENCODING, False, 8, 0, 0)


cdef Py_ssize_t sum_lengths(
    const Py_ssize_t* starts, const Py_ssize_t* stops, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t total = 0, i
    for i in range(count):
        total += stops[i] - starts[i]
    return total


cdef Encoding FLOAT64_ENCODING = encoding_of(new_record(0, 0))


@cython.final
cdef class RangeSolver:
    """A fit to the rows from each of `starts` up to its entry in `stops`, in the given records.

    Short ranges lose their gaps even without `omit`, so check the counts. With `own_origins`,
    native ticks count from the first of their range.
    """

    cdef Problem problem
    cdef Source x, y, weights
    cdef tuple arrays
    cdef const Py_ssize_t* starts
    cdef const Py_ssize_t* stops
    cdef Records records
    cdef int tolerated
    cdef bint own_origins
    cdef readonly cnp.ndarray design, solution
    cdef readonly Py_ssize_t failed_series

    def __cinit__(
        self, cnp.ndarray x, cnp.ndarray y, cnp.ndarray weights, int weighting, bint omit,
        object options, int tolerated, cnp.ndarray starts, cnp.ndarray stops, bint own_origins,
        cnp.ndarray design, cnp.ndarray solution,
    ):
        cdef Py_ssize_t count = cnp.PyArray_SIZE(starts)
        self.arrays, self.design, self.solution = (x, y, weights, starts, stops), design, solution
        self.problem.model = model_of(options)
        self.problem.weighting = <Weighting> weighting
        self.problem.omit, self.problem.patient = omit, True
        self.x, self.y = source_of(x, 1, -self.problem.model.zero), source_of(y, 1)
        self.x.ticks |= own_origins
        self.weights = source_of(y if weights is None else weights, 1)
        self.starts = <const Py_ssize_t*> cnp.PyArray_DATA(starts)
        self.stops = <const Py_ssize_t*> cnp.PyArray_DATA(stops)
        self.records = Records(
            doubles(design), doubles(solution), count, count, weights is not None
        )
        self.tolerated, self.own_origins = tolerated, own_origins

    cdef void take_long(self, Problem* problem, Batch* tile) noexcept nogil:
        cdef Py_ssize_t start = self.starts[tile.start]
        problem.rows, problem.omit = self.stops[tile.start] - start, self.problem.omit
        problem.across, tile.series = False, 1
        tile.x, tile.y, tile.weights = self.x, self.y, self.weights
        tile.x.data += start * tile.x.step
        tile.y.data += start * tile.y.step
        tile.weights.data += start * tile.weights.step
        if self.own_origins:
            tile.x.origin = (<const int64_t*> tile.x.data)[0]

    cdef void take_short(self, Problem* problem, Batch* tile, vec* buffer) noexcept nogil:
        cdef const Py_ssize_t* starts = self.starts + tile.start
        cdef const Py_ssize_t* stops = self.stops + tile.start
        # Whole groups read faster.
        cdef Py_ssize_t rows = (problem.rows + GROUP - 1) // GROUP * GROUP
        cdef double* spare = lanes_of(buffer + 3 * LONG_RANGE)
        problem.across = problem.omit = True
        problem.rows = rows
        side_by_side(&self.x, starts, stops, tile.series, rows, self.own_origins, spare, buffer)
        side_by_side(&self.y, starts, stops, tile.series, rows, False, spare, buffer + rows)
        if problem.weighting != UNWEIGHTED:
            side_by_side(
                &self.weights, starts, stops, tile.series, rows, False, spare, buffer + 2 * rows
            )
        tile.x, tile.y = source_in(buffer), source_in(buffer + rows)
        tile.weights = source_in(buffer + 2 * rows)

    cdef bint solve_block(self, Block* block) noexcept nogil:
        cdef Problem problem = self.problem
        cdef Batch own
        cdef Batch* tile = &own
        cdef vec* buffer = <vec*> scratch(
            block, (4 * LONG_RANGE + tile_size(&problem) + pass_size(&problem, 1)) * sizeof(vec)
        )
        cdef vec* memory = buffer + 4 * LONG_RANGE + tile_size(&problem)
        cdef Py_ssize_t rows, fewest, number
        cdef int lane
        lay_out(&problem, tile, buffer + 4 * LONG_RANGE)
        tile.start = block.start
        while tile.start < block.stop and keep_going(block):
            tile.series, problem.rows, fewest = 0, 0, LONG_RANGE
            for number in range(tile.start, min(tile.start + LANES, block.stop)):
                rows = self.stops[number] - self.starts[number]
                if rows >= LONG_RANGE:
                    break
                tile.series, problem.rows = tile.series + 1, max(problem.rows, rows)
                fewest = min(fewest, rows)
            if tile.series:
                self.take_short(&problem, tile, buffer)
                begin_short(&problem, tile, fewest, memory)
            else:
                self.take_long(&problem, tile)
                begin(&problem, tile, memory)
            while tile.stage != DONE:
                scan(&problem, &tile, 1, 0, problem.rows, memory)
                advance(&problem, tile, memory)
            write_design(&problem.model, tile, &self.records)
            write_solution(&problem.model, tile, &self.records)
            lane = first_failure(tile, self.tolerated)
            if lane >= 0:
                block.part[0], block.part[1] = lanes_of(&tile.failure)[lane], tile.start + lane
                return False
            tile.start += tile.series
        return True

    def solve(self):
        """As `Solver.solve`."""
        cdef Py_ssize_t count = self.records.series, terms = self.problem.model.terms
        cdef double each = <double> sum_lengths(self.starts, self.stops, count) / max(count, 1)
        cdef Plan blocks = plan(count, 2 * value_cost(terms) * (each + 32 * terms))
        blocks = limited(blocks, 1, count, 8 if each < LONG_RANGE else 1)
        cdef vector[Outcome] outcomes = vector[Outcome](blocks.count)
        cdef Outcome outcome
        blocks.parts, blocks.width = <double*> outcomes.data(), 2
        launch(range_solver_block, <void*> self, blocks)
        for outcome in outcomes:
            if outcome.failure:
                self.failed_series = <Py_ssize_t> outcome.series
                return <int> outcome.failure
        return 0


cdef bint range_solver_block(const void* solver, Block* block) noexcept nogil:
    return (<RangeSolver> <void*> solver).solve_block(block)


cdef struct ByRow:
    Request request
    Source x
    Fields basis, coefficients
    const Py_ssize_t* series
    double* out


cdef inline Fields gather_fields(
    Fields fields, Py_ssize_t count, const Py_ssize_t* series, int lanes, vec* out
) noexcept nogil:
    cdef Py_ssize_t row, lane
    for row in range(count):
        out[row] = splat(NOT_A_NUMBER)
        for lane in range(lanes):
            if series[lane] >= 0:
                lanes_of(out + row)[lane] = fields.data[
                    row * fields.width + (series[lane] if fields.width > 1 else 0)
                ]
    return Fields(lanes_of(out), LANES, LANES)


cdef bint by_row_block(const void* address, Block* block) noexcept nogil:
    cdef const ByRow* job = <const ByRow*> address
    cdef Request request = job.request
    cdef int terms = request.terms, lanes, u
    cdef Py_ssize_t size = 2 * terms + (triangle(terms) if request.quantity == SPREAD else 0), row
    cdef Py_ssize_t parts = 2 if request.quantity == EXACT_VALUE else 1
    cdef vec* held = <vec*> scratch(block, (size + 2 * terms) * sizeof(vec))
    cdef vec at[GROUP]
    cdef vec values[GROUP]
    cdef Fields basis, a
    cdef bint plain
    request.work = <vec*> scratch(block, GROUP * (terms + 1) * sizeof(vec))
    for u in range(GROUP):
        at[u] = splat(0)
    for row from block.start <= row < block.stop by LANES:
        lanes = min(block.stop - row, <Py_ssize_t> LANES)
        convert(&job.x, job.x.data + row * job.x.step, job.x.step, lanes, lanes_of(at))
        basis = gather_fields(job.basis, size, job.series + row, lanes, held)
        a = gather_fields(job.coefficients, parts * terms, job.series + row, lanes, held + size)
        plain = is_plain(&request)
        if request.quantity == EXACT_VALUE:
            plain = not cancels(at[0], basis, a, terms)
        evaluate_group(&request, plain, Place(0, 1, ACROSS, lanes), basis, a, at, values)
        store_first(job.out + row, lanes, values[0])
    return True


def evaluate_by_row(
    Quantity quantity, int order, int degree, double unit, cnp.ndarray design,
    cnp.ndarray solution, cnp.ndarray x, cnp.ndarray series, cnp.ndarray out,
):
    """As `evaluate`, with each x on the curve that `series` names, or NaN for -1."""
    cdef int terms = degree + 1
    cdef ByRow job = ByRow(
        Request(quantity, min(order, terms), terms, unit, source_of(x, 1), NULL), source_of(x, 1),
        fields_of(design, DESIGN_SCALARS, 0, 1),
        fields_of(solution, SOLUTION_SCALARS + terms, 0, 1),
        <const Py_ssize_t*> cnp.PyArray_DATA(series), doubles(out),
    )
    if is_plain(&job.request) and has_low_parts(solution, terms):
        job.request.quantity = EXACT_VALUE
    cdef Py_ssize_t rows = cnp.PyArray_SIZE(out)
    launch(by_row_block, &job, limited(plan(rows, 2.0 * terms), 1, rows, 8))
