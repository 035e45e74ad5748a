"""Weighted least squares in one variable, for one series or many.

The parts are included in the order in which they build on each other.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport sqrt

from fastprml._native.simd.double_double cimport lanes_of, pair, dd, as_dd
from fastprml._native.polynomial.products cimport triangle
from fastprml._native.simd.vector cimport LANES, load_first, splat, vec

cnp.import_array()

include "../run/nogil.pxi"
include "../tiles/decoding.pxi"
include "reading.pxi"
include "state.pxi"
include "nodes.pxi"
include "low_degree.pxi"
include "sums.pxi"
include "solving.pxi"
include "stages.pxi"
include "evaluation.pxi"

cdef enum:
    WIDEST_PANEL = 512  # series that a pass works on together: a page of each row
    SMALL = 128  # values up to which double-double throughout costs less than the call itself


cdef Model model_of(tuple options, cnp.ndarray tree=None) except *:
    cdef Model model
    cdef double ridge
    cdef bint intercept, penalize_intercept
    model.degree, intercept, ridge, penalize_intercept, model.zero, model.unit = options
    model.terms, model.variables = model.degree + 1, 1
    model.tree = NULL
    if tree is not None:
        model.terms, model.variables = cnp.PyArray_DIM(tree, 0), cnp.PyArray_DIM(tree, 1) - LOWER
        model.tree = <const int16_t*> cnp.PyArray_DATA(tree)
    model.first = not intercept
    model.ridge_root = sqrt(ridge)
    model.first_penalized = not penalize_intercept
    return model


cdef cnp.ndarray new_record(Py_ssize_t fields, Py_ssize_t columns):
    cdef cnp.npy_intp[2] shape = [fields, columns]
    cdef cnp.ndarray record = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, False)
    cnp.PyArray_CLEARFLAGS(record, cnp.NPY_ARRAY_WRITEABLE)  # fits hand out views of it
    return record


cdef class Results:
    cdef readonly cnp.ndarray design, solution
    cdef Records records

    cdef int allocate(self, int terms, Py_ssize_t series, Results pilot, bint low_parts) except -1:
        if pilot is None:
            self.design = new_record(DESIGN_SCALARS + 2 * terms + 2 * triangle(terms), series)
        else:
            self.design = pilot.design
        self.solution = new_record(SOLUTION_SCALARS + (2 + low_parts) * terms, series)
        self.records = Records(
            doubles(self.design), doubles(self.solution), series, series, low_parts
        )
        return 0


@cython.final
cdef class Bundle(Scratch):
    """The tiles that are being fitted together."""

    cdef Batch* tiles
    cdef Batch* waiting[WIDEST_PANEL]  # those whose pass comes next
    cdef vec* memory
    cdef int count, waiters

    cdef bint find_waiting(self) noexcept nogil:
        cdef Stage stage = DONE
        cdef int i
        self.waiters = 0
        for i in range(self.count):
            if self.tiles[i].stage < stage:
                stage, self.waiters = self.tiles[i].stage, 0
            if self.tiles[i].stage == stage and stage != DONE:
                self.waiting[self.waiters] = self.tiles + i
                self.waiters += 1
        return self.waiters > 0


cdef void scan(
    const Problem* problem, Batch** tiles, int count, Py_ssize_t start, Py_ssize_t stop, vec* memory
) noexcept nogil:
    cdef int i
    if tiles[0].stage == SEARCH:
        for i in range(count):
            search(problem, tiles[i], start, stop, memory, tiles[i].totals)
    else:
        sum_rows(problem, tiles, count, start, stop, memory)


@cython.final
cdef class Solver(Results):
    """A fit in progress. Samples run along the first axis, and the other axes count the series.

    `solve` does whole panels. A long panel goes through `open`, then rounds of `scan` on blocks
    of rows, `absorb` of their results in order and `advance`, and then `close`.

    `tolerated` is a failure that is not reported. OUT_OF_RANGE, which is about the powers of x,
    asks for a summary of the rows that can be merged.
    """

    cdef Problem problem
    cdef cnp.ndarray x, y, weights
    cdef Source x_source, y_source, weight_source
    cdef Solver pilot
    cdef tuple variables  # of several: the tree, the bases, and the step from x to the next
    cdef Bundle panel
    cdef Py_ssize_t line, tiles_in_line, tiles  # a line is the series along the last axis
    cdef int tiles_in_panel, tolerated
    cdef Py_ssize_t pass_vectors
    cdef bint absorbed
    cdef readonly Py_ssize_t panels, panel_series

    def __cinit__(
        self, cnp.ndarray x, cnp.ndarray y, cnp.ndarray weights, int weighting, bint omit,
        tuple options, int tolerated, Solver pilot, tuple variables,
    ):
        cdef Problem* problem = &self.problem
        cdef int last = max(cnp.PyArray_NDIM(y) - 1, 1), axis
        cdef Py_ssize_t series = 1
        for axis in range(1, cnp.PyArray_NDIM(y)):
            series *= cnp.PyArray_DIM(y, axis)
        self.x, self.y, self.weights = x, y, y if weights is None else weights
        self.pilot, self.tolerated = pilot, tolerated
        self.variables = variables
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

    cdef Bundle new_panel(self, Py_ssize_t size, Py_ssize_t spare):
        # With `spare` vectors of memory, and after them `size` for each tile to point to.
        cdef Bundle panel = Bundle.__new__(Bundle)
        cdef Py_ssize_t count = self.tiles_in_panel
        panel.tiles = <Batch*> panel.reserve(count * (vectors_for(sizeof(Batch)) + size) + spare)
        panel.memory = <vec*> (panel.tiles + count)
        return panel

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

    cdef void start_panel(self, Bundle panel, Py_ssize_t number) noexcept nogil:
        cdef const Problem* problem = &self.problem
        cdef Py_ssize_t first = number * self.tiles_in_panel, i
        cdef vec* memory = panel.memory + self.pass_vectors
        panel.count = min(self.tiles - first, self.tiles_in_panel)
        for i in range(panel.count):
            self.locate(panel.tiles + i, first + i)
            lay_out(problem, panel.tiles + i, memory + i * tile_size(problem))
            begin(problem, panel.tiles + i, panel.memory)

    cdef Py_ssize_t finish_panel(self, Bundle panel) noexcept nogil:
        # 0, or 8 times the number of the first series that failed, plus the reason.
        cdef Batch* tile
        cdef Py_ssize_t report = 0
        cdef int lane, i
        for i in range(panel.count):
            tile = panel.tiles + i
            if not self.problem.shared:
                write_design(&self.problem.model, tile, &self.records)
            write_solution(&self.problem.model, tile, &self.records)
            lane = first_failure(tile, self.tolerated)
            if lane >= 0 and not report:
                report = 8 * (tile.start + lane) + <int> lanes_of(&tile.failure)[lane]
        return report

    cdef Py_ssize_t solve_panels(
        self, Bundle panel, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        cdef const Problem* problem = &self.problem
        cdef Py_ssize_t number, i, report = 0
        for number in range(start, stop):
            self.start_panel(panel, number)
            while panel.find_waiting():
                scan(problem, panel.waiting, panel.waiters, 0, problem.rows, panel.memory)
                for i in range(panel.waiters):
                    advance(problem, panel.waiting[i], panel.memory)
            report = self.finish_panel(panel)
            if report:
                break
        return report

    def solve(self, Py_ssize_t start, Py_ssize_t stop):
        cdef Bundle panel = self.new_panel(tile_size(&self.problem), self.pass_vectors)
        cdef Py_ssize_t report
        self.panel = panel
        with nogil:
            report = self.solve_panels(panel, start, stop)
        return report

    def open(self, Py_ssize_t number):
        self.panel = self.new_panel(tile_size(&self.problem), self.pass_vectors)
        self.start_panel(self.panel, number)
        self.panel.find_waiting()
        self.absorbed = False

    def scan(self, Py_ssize_t start, Py_ssize_t stop):
        cdef const Problem* problem = &self.problem
        cdef Py_ssize_t size = totals_size(problem.model.terms, not problem.shared), i
        cdef Bundle part = self.new_panel(size, 0)
        cdef Scratch scratch = Scratch.__new__(Scratch)
        cdef vec* memory = scratch.reserve(self.pass_vectors)
        part.count = self.panel.waiters
        for i in range(part.count):
            part.tiles[i] = self.panel.waiting[i][0]
            part.tiles[i].totals = part.memory + i * size
        with nogil:
            part.find_waiting()
            scan(problem, part.waiting, part.count, start, stop, memory)
        return part

    def absorb(self, Bundle part):
        cdef int terms = self.problem.model.terms, i
        cdef Batch* tile
        cdef Shortlist shortlist
        for i in range(part.count):
            tile = self.panel.waiting[i]
            if tile.stage == SEARCH:
                shortlist = shortlist_in(self.panel.memory, terms)
                if self.absorbed:
                    offer_all(&shortlist, tile.totals)
                offer_all(&shortlist, part.tiles[i].totals)
                keep_winners(&shortlist, tile.totals)
            else:
                if not self.absorbed:
                    clear(tile.totals, totals_size(terms, tile.needs_gram))
                add_totals(tile.totals, part.tiles[i].totals, sum_count(terms, tile.needs_gram))
        self.absorbed = True

    def advance(self):
        """Whether another pass is needed."""
        cdef int i
        for i in range(self.panel.waiters):
            advance(&self.problem, self.panel.waiting[i], self.panel.memory)
        self.absorbed = False
        return self.panel.find_waiting()

    def close(self):
        return self.finish_panel(self.panel)


include "summaries.pxi"
include "merging.pxi"
include "expansion.pxi"
