"""Weighted least squares in one variable, for one series or many.

The parts are included in the order in which they build on each other.
"""

cimport cython
cimport numpy as cnp
from libcpp.vector cimport vector

from fastprml._native.run.pool cimport Block, Plan, launch, limited, plan, scratch, share
from fastprml._native.simd.double_double cimport lanes_of
from fastprml._native.simd.vector cimport LANES, vec

cnp.import_array()

include "../tiles/decoding.pxi"
include "reading.pxi"
include "state.pxi"
include "nodes.pxi"
include "low_degree.pxi"
include "sums.pxi"
include "solving.pxi"
include "stages.pxi"
include "records.pxi"
include "evaluation.pxi"
include "ranges.pxi"
include "inverse.pxi"
include "summaries.pxi"
include "merging.pxi"
include "expansion.pxi"

cdef enum:
    WIDEST_PANEL = 512  # series that a pass works on together: a page of each row
    SMALL = 128  # values up to which double-double throughout costs less than the call itself
    SHORT_SERIES = 64  # rows up to which the choice of nodes would wait for most of the data
    SHORT_PANEL = 40_000  # nanoseconds, up to which the rows of a panel are not cut into blocks


cdef struct Bundle:  # the tiles that are being fitted together
    Batch* tiles
    Batch* waiting[WIDEST_PANEL]  # those whose pass comes next
    vec* memory
    int count, waiters


cdef bint find_waiting(Bundle* panel) noexcept nogil:
    cdef Stage stage = DONE
    cdef int i
    panel.waiters = 0
    for i in range(panel.count):
        if panel.tiles[i].stage < stage:
            stage, panel.waiters = panel.tiles[i].stage, 0
        if panel.tiles[i].stage == stage and stage != DONE:
            panel.waiting[panel.waiters] = panel.tiles + i
            panel.waiters += 1
    return panel.waiters > 0


@cython.final
cdef class Solver(Results):
    """A fit in progress. Samples run along the first axis, and the other axes count the series.

    `tolerated` is a failure that is not reported. OUT_OF_RANGE, which is about the powers of x,
    asks for a summary of the rows that can be merged.
    """

    cdef Problem problem
    cdef cnp.ndarray x, y, weights
    cdef Source x_source, y_source, weight_source
    cdef Solver pilot
    cdef tuple variables  # of several: the tree, the bases, and the step from x to the next
    cdef Scratch memory
    cdef Bundle panel  # the last, if the panels are not shared out whole
    cdef vec* parts  # the totals of each block of one round
    cdef Py_ssize_t first_row  # of that round
    cdef Py_ssize_t line, tiles_in_line, tiles  # a line is the series along the last axis
    cdef int tiles_in_panel, tolerated
    cdef Py_ssize_t pass_vectors
    cdef Py_ssize_t panels, panel_series
    cdef readonly Py_ssize_t failed_series

    def __cinit__(
        self, cnp.ndarray x, cnp.ndarray y, cnp.ndarray weights, int weighting, bint omit,
        object options, int tolerated, Solver pilot, tuple variables, object empty,
    ):
        cdef Problem* problem = &self.problem
        cdef int last = max(cnp.PyArray_NDIM(y) - 1, 1), axis
        cdef Py_ssize_t series = 1
        for axis in range(1, cnp.PyArray_NDIM(y)):
            series *= cnp.PyArray_DIM(y, axis)
        self.x, self.y, self.weights = x, y, y if weights is None else weights
        self.pilot, self.tolerated = pilot, tolerated
        self.variables, self.empty = variables, empty
        if variables is None:
            problem.model = model_of(options)
        else:
            problem.model = model_of(options, variables[0])
            problem.bases, problem.variable_step = doubles(variables[1]), variables[2]
        self.x_source = source_of(x, last, -problem.model.zero)
        self.y_source = source_of(y, last)
        self.weight_source = source_of(self.weights, last)
        self.line = max(cnp.PyArray_DIM(y, last), 1) if cnp.PyArray_NDIM(y) > 1 else 1
        self.tiles_in_line = (self.line + LANES - 1) // LANES
        self.tiles = series // self.line * self.tiles_in_line
        problem.rows = cnp.PyArray_DIM(y, 0)
        problem.weighting = <Weighting> weighting
        problem.omit, problem.summarizing = omit, tolerated == OUT_OF_RANGE
        problem.exact = problem.rows * series <= SMALL
        # Past this much work, several variables are better served by the path through BLAS.
        problem.patient = variables is None or problem.rows * problem.model.terms ** 2 <= 2 ** 21
        if pilot is not None:
            problem.shared = pilot.panel.tiles.design
        problem.across = 2 * self.line > LANES and (
            abs(self.y_source.series_step) < abs(self.y_source.step) or problem.rows < 4 * LANES
        )
        self.look_ahead(&self.x_source)
        self.look_ahead(&self.y_source)
        self.look_ahead(&self.weight_source)
        self.tiles_in_panel = 1
        if problem.across:  # a panel's state should stay in the second-level cache
            self.tiles_in_panel = max(1, min(
                self.tiles, WIDEST_PANEL // LANES, 2 ** 19 // (tile_size(problem) * 8 * LANES)
            ))
        self.pass_vectors = pass_size(problem, self.tiles_in_panel)
        self.panels = (self.tiles + self.tiles_in_panel - 1) // self.tiles_in_panel
        self.panel_series = min(self.line, <Py_ssize_t> LANES) * self.tiles_in_panel
        cdef bint low_parts = series == 1 or weights is not None or variables is not None
        self.allocate(problem.model.terms, series, pilot, low_parts)

    cdef void look_ahead(self, Source* source) noexcept:
        if self.problem.across:
            source.ahead = STRETCH_ACROSS * source.step
        elif self.line > 1 and self.problem.rows <= 1024:  # the same place in the next tile
            source.ahead = LANES * source.series_step

    cdef Py_ssize_t panel_vectors(self) noexcept nogil:
        cdef Py_ssize_t each = vectors_for(sizeof(Batch)) + tile_size(&self.problem)
        return self.tiles_in_panel * each + self.pass_vectors

    cdef void place_panel(self, Bundle* panel, void* memory) noexcept nogil:
        panel.tiles = <Batch*> memory
        panel.memory = <vec*> memory + self.tiles_in_panel * vectors_for(sizeof(Batch))

    cdef void locate(self, Batch* tile, Py_ssize_t number) noexcept nogil:
        cdef Py_ssize_t line = number // self.tiles_in_line, index
        cdef int axis
        cdef Py_ssize_t offset = number % self.tiles_in_line * LANES
        tile.start = line * self.line + offset
        tile.series = min(self.line - offset, <Py_ssize_t> LANES)
        tile.x, tile.y, tile.weights = self.x_source, self.y_source, self.weight_source
        tile.x.data += offset * tile.x.series_step
        tile.y.data += offset * tile.y.series_step
        tile.weights.data += offset * tile.weights.series_step
        for axis in range(cnp.PyArray_NDIM(self.y) - 2, 0, -1):
            index = line % cnp.PyArray_DIM(self.y, axis)
            line //= cnp.PyArray_DIM(self.y, axis)
            tile.x.data += index * stride(self.x, axis)
            tile.y.data += index * stride(self.y, axis)
            tile.weights.data += index * stride(self.weights, axis)
        if tile.series == 1:
            tile.x.series_step = tile.y.series_step = tile.weights.series_step = 0

    cdef void start_panel(self, Bundle* panel, Py_ssize_t number) noexcept nogil:
        cdef const Problem* problem = &self.problem
        cdef Py_ssize_t first = number * self.tiles_in_panel, i
        cdef vec* memory = panel.memory + self.pass_vectors
        panel.count = min(self.tiles - first, self.tiles_in_panel)
        for i in range(panel.count):
            self.locate(panel.tiles + i, first + i)
            if problem.across and problem.rows <= SHORT_SERIES and not problem.shared:
                prefetch_series(&panel.tiles[i].y, problem.rows, 2 * LANES)
                if problem.weighting != UNWEIGHTED:
                    prefetch_series(&panel.tiles[i].weights, problem.rows, 2 * LANES)
            lay_out(problem, panel.tiles + i, memory + i * tile_size(problem))
            begin(problem, panel.tiles + i, panel.memory)

    cdef Outcome finish_panel(self, Bundle* panel) noexcept nogil:
        cdef Batch* tile
        cdef Outcome outcome = Outcome(0, 0)
        cdef int lane, i
        for i in range(panel.count):
            tile = panel.tiles + i
            if not self.problem.shared:
                write_design(&self.problem.model, tile, &self.records)
            write_solution(&self.problem.model, tile, &self.records)
            lane = first_failure(tile, self.tolerated)
            if lane >= 0 and not outcome.failure:
                outcome = Outcome(lanes_of(&tile.failure)[lane], tile.start + lane)
        return outcome

    cdef bint solve_panels(self, Block* block) noexcept nogil:
        cdef const Problem* problem = &self.problem
        cdef Outcome* outcome = <Outcome*> block.part
        cdef Py_ssize_t number, i
        cdef Bundle own
        cdef Bundle* panel = &self.panel if self.panels == 1 else &own
        if self.panels > 1:
            self.place_panel(panel, scratch(block, self.panel_vectors() * sizeof(vec)))
        for number in range(block.start, block.stop):
            self.start_panel(panel, number)
            while find_waiting(panel):
                scan(problem, panel.waiting, panel.waiters, 0, problem.rows, panel.memory)
                for i in range(panel.waiters):
                    advance(problem, panel.waiting[i], panel.memory)
            outcome[0] = self.finish_panel(panel)
            if outcome.failure:
                return False
        return True

    cdef inline vec* part_of(self, Py_ssize_t block, int tile) noexcept nogil:
        cdef Py_ssize_t size = totals_size(self.problem.model.terms, not self.problem.shared)
        return self.parts + (block * self.tiles_in_panel + tile) * size

    cdef void scan_rows(self, Block* block) noexcept nogil:
        cdef Bundle part
        cdef int i
        part.count = self.panel.waiters
        part.tiles = <Batch*> scratch(block, part.count * sizeof(Batch))
        for i in range(part.count):
            part.tiles[i] = self.panel.waiting[i][0]
            part.tiles[i].totals, part.waiting[i] = self.part_of(block.index, i), part.tiles + i
        cdef vec* memory = <vec*> scratch(block, self.pass_vectors * sizeof(vec))
        scan(
            &self.problem, part.waiting, part.count, self.first_row + block.start, self.first_row
            + block.stop, memory
        )

    cdef void absorb(self, Py_ssize_t block, bint is_first) noexcept nogil:
        cdef int terms = self.problem.model.terms, i
        cdef Batch* tile
        cdef Shortlist shortlist
        for i in range(self.panel.waiters):
            tile = self.panel.waiting[i]
            if tile.stage == SEARCH:
                shortlist = shortlist_in(self.panel.memory, terms)
                if not is_first:
                    offer_all(&shortlist, tile.totals)
                offer_all(&shortlist, self.part_of(block, i))
                keep_winners(&shortlist, tile.totals)
            else:
                if is_first:
                    clear(tile.totals, totals_size(terms, tile.needs_gram))
                add_totals(tile.totals, self.part_of(block, i), sum_count(terms, tile.needs_gram))

    cdef int run_pass(self, Plan rows, Py_ssize_t in_round) except -1 nogil:
        # Blocks are taken a round at a time, which bounds the memory that their sums hold.
        cdef Plan some = rows
        cdef Py_ssize_t i
        self.first_row = 0
        while self.first_row < rows.size:
            some.size = min(rows.size - self.first_row, in_round * rows.step)
            some = limited(some, rows.step, rows.step, 1)
            share(scan_block, <void*> self, some)
            for i in range(some.count):
                self.absorb(i, not (i or self.first_row))
            self.first_row += some.size
        for i in range(self.panel.waiters):
            advance(&self.problem, self.panel.waiting[i], self.panel.memory)
        return 0

    cdef Outcome solve_by_rows(self, Plan rows) except *:
        cdef Py_ssize_t number, size = self.tiles_in_panel * totals_size(
            self.problem.model.terms, not self.problem.shared
        )
        cdef Py_ssize_t in_round = min(max(2**16 // size, 4 * rows.seats), rows.count)
        cdef Outcome outcome = Outcome(0, 0)
        self.parts = self.memory.reserve(in_round * size + self.panel_vectors())
        self.place_panel(&self.panel, self.parts + in_round * size)
        with nogil:
            for number in range(self.panels):
                self.start_panel(&self.panel, number)
                while find_waiting(&self.panel):
                    self.run_pass(rows, in_round)
                outcome = self.finish_panel(&self.panel)
                if outcome.failure:
                    break
        return outcome

    cdef Outcome solve_by_panels(self, Plan panels) except *:
        cdef vector[Outcome] outcomes = vector[Outcome](panels.count)
        cdef Outcome outcome
        if self.panels == 1:
            self.place_panel(&self.panel, self.memory.reserve(self.panel_vectors()))
        panels.parts, panels.width = <double*> outcomes.data(), 2
        launch(panels_block, <void*> self, panels)
        for outcome in outcomes:
            if outcome.failure:
                return outcome
        return Outcome(0, 0)

    def solve(self):
        """0, or why the first series that failed did. That one is then `failed_series`."""
        cdef Py_ssize_t rows = self.problem.rows, terms = self.problem.model.terms
        cdef double cost = value_cost(1 if self.problem.shared else terms) * self.panel_series
        cdef double panel = cost * (rows + 32 * terms)  # its solve is worth so many rows
        cdef Outcome outcome
        self.memory = Scratch.__new__(Scratch)
        if panel <= SHORT_PANEL or rows < 512 or (self.panels >= 8 and panel <= 256 * SHORT_PANEL):
            outcome = self.solve_by_panels(plan(self.panels, panel))
        else:
            outcome = self.solve_by_rows(limited(plan(rows, cost), 256, rows, 64))
        self.failed_series = <Py_ssize_t> outcome.series
        return <int> outcome.failure


cdef bint panels_block(const void* solver, Block* block) noexcept nogil:
    return (<Solver> <void*> solver).solve_panels(block)


cdef bint scan_block(const void* solver, Block* block) noexcept nogil:
    (<Solver> <void*> solver).scan_rows(block)
    return True
