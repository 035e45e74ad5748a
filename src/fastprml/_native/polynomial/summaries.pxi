# The steps of a fit one at a time, for callers that add up sums of their own.
#
# Sums are symmetric matrices over the terms and then the residual, with a last axis of fits.
#
# Needs: reading.pxi, state.pxi, nodes.pxi, sums.pxi, solving.pxi, stages.pxi, records.pxi

cimport cython
cimport numpy as cnp

from fastprml._native.polynomial.products cimport triangle
from fastprml._native.run.pool cimport Block, launch, plan, scratch
from fastprml._native.simd.double_double cimport as_dd, dd, lanes_of
from fastprml._native.simd.vector cimport LANES, load_first, splat, store_first, vec


@cython.final
cdef class Lone(Scratch):
    """One tile with a design of its own."""

    cdef Problem problem
    cdef Batch* tile
    cdef vec* memory

    def __cinit__(self, object options):
        self.problem.model = model_of(options)
        self.tile = <Batch*> self.reserve(
            vectors_for(sizeof(Batch)) + tile_size(&self.problem) + pass_size(&self.problem, 1)
        )
        lay_out(&self.problem, self.tile, <vec*> (self.tile + 1))
        self.memory = <vec*> (self.tile + 1) + tile_size(&self.problem)
        self.tile.y_scale = splat(1)
        self.tile.stage, self.tile.passes = SUMS, 1
        self.tile.needs_gram = True


cdef void set_basis(
    Problem* problem, Batch* tile, cnp.ndarray basis, cnp.ndarray start,
) noexcept:
    # `basis` holds nodes and scales, and `start` high and low parts, in two rows each.
    cdef Py_ssize_t width = cnp.PyArray_DIM(basis, 1), k
    for k in range(problem.model.terms):
        tile.design.node[k] = splat(doubles(basis)[k])
        tile.design.scale[k] = splat(doubles(basis)[width + k])
        tile.coefficients[k] = as_dd(splat(0))
        if start is not None:
            tile.coefficients[k].high = splat(doubles(start)[k])
            tile.coefficients[k].low = splat(doubles(start)[cnp.PyArray_DIM(start, 1) + k])


cdef void set_rows(
    Problem* problem, Batch* tile, cnp.ndarray x, cnp.ndarray y, cnp.ndarray weights, int weighting,
) noexcept:
    problem.rows = cnp.PyArray_DIM(x, 0)
    problem.weighting = <Weighting> weighting
    tile.x = source_of(x, 1, -problem.model.zero)
    tile.y = source_of(y, 1)
    tile.weights = source_of(y if weights is None else weights, 1)
    tile.series = min(cnp.PyArray_DIM(x, 1), <Py_ssize_t> LANES) if cnp.PyArray_NDIM(x) > 1 else 1


cdef inline Py_ssize_t sum_index(int terms, int i, int j) noexcept nogil:
    # Where entry (i, j) of the matrix is among a tile's sums, for j <= i.
    return j if i == terms else terms + 1 + triangle(i) + j


def choose_bases(
    cnp.ndarray x, cnp.ndarray y, cnp.ndarray weights, int weighting, bint omit, object options,
    bint every_row, double ridge_margin, cnp.ndarray out,
):
    """For each column of x, write nodes, scales, and the nodes' roots and rows to `out`."""
    cdef Lone lone = Lone(options)
    cdef Problem* problem = &lone.problem
    cdef Batch* tile = lone.tile
    cdef Py_ssize_t terms = problem.model.terms, columns = cnp.PyArray_DIM(x, 1), first = 0, lane, k
    cdef double* basis = doubles(out)
    cdef Shortlist shortlist
    set_rows(&lone.problem, lone.tile, x, y, weights, weighting)
    problem.omit, problem.exact = omit, every_row
    with nogil:
        while first < columns:
            tile.series = min(columns - first, <Py_ssize_t> LANES)
            shortlist = shortlist_in(lone.memory, terms)
            offer_sample(problem, tile, &shortlist)
            leja(&shortlist, &problem.model, ridge_margin or RIDGE_MARGIN, tile.design.scale)
            for lane in range(tile.series):
                for k in range(terms):
                    basis[k] = lanes_of(&shortlist.winners[k].x)[lane]
                    basis[terms + k] = lanes_of(tile.design.scale + k)[lane]
                    basis[2 * terms + k] = lanes_of(&shortlist.winners[k].root)[lane]
                    basis[3 * terms + k] = lanes_of(&shortlist.winners[k].row)[lane]
                basis += 4 * terms
            first += tile.series
            tile.x.data += tile.series * tile.x.series_step


cdef struct Ranges:
    const Problem* problem
    const Batch* tile
    const Py_ssize_t* bounds
    double* out
    Py_ssize_t count


cdef bint ranges_block(const void* address, Block* block) noexcept nogil:
    cdef const Ranges* job = <const Ranges*> address
    cdef int terms = job.problem.model.terms, i, j
    cdef Batch own = job.tile[0]
    cdef Batch* tile = &own
    cdef vec* memory = <vec*> scratch(block, pass_size(job.problem, 1) * sizeof(vec))
    cdef Py_ssize_t fit
    cdef double value
    own.totals = <vec*> scratch(block, totals_size(terms, True) * sizeof(vec))
    for fit in range(block.start, block.stop):
        sum_rows(job.problem, &tile, 1, job.bounds[fit], job.bounds[fit + 1], memory)
        for i in range(terms + 1):
            for j in range(i + 1):
                value = lanes_of(&sums_in(own.totals)[sum_index(terms, i, j)].high)[0]
                job.out[(i * (terms + 1) + j) * job.count + fit] = value
                job.out[(j * (terms + 1) + i) * job.count + fit] = value
    return True


def sum_ranges(
    cnp.ndarray x, cnp.ndarray residuals, cnp.ndarray weights, int weighting, object options,
    cnp.ndarray basis, cnp.ndarray bounds, cnp.ndarray out,
):
    """Write the sums of the rows from `bounds[i]` to `bounds[i + 1]` to `out[..., i]`."""
    cdef Lone lone = Lone(options)
    set_rows(&lone.problem, lone.tile, x, residuals, weights, weighting)
    set_basis(&lone.problem, lone.tile, basis, None)
    cdef Ranges job = Ranges(
        &lone.problem, lone.tile, <const Py_ssize_t*> cnp.PyArray_DATA(bounds), doubles(out),
        cnp.PyArray_DIM(out, 2)
    )
    cdef double rows = (job.bounds[job.count] - job.bounds[0]) / <double> job.count
    launch(ranges_block, &job, plan(job.count, value_cost(lone.problem.model.terms) * (rows + 256)))


def solve_sums(
    cnp.ndarray sums, cnp.ndarray tallies, object options, cnp.ndarray basis, cnp.ndarray start
):
    """Solve each fit from its sums of residuals about `start`. Gives the records and failures."""
    cdef Lone lone = Lone(options)
    cdef const Model* model = &lone.problem.model
    cdef Batch* tile = lone.tile
    cdef Design* design = tile.design
    cdef Py_ssize_t terms = model.terms, fits = cnp.PyArray_DIM(sums, 2), i, j
    cdef Results results = Results()
    cdef cnp.ndarray failures = new_record(1, fits)
    results.allocate(terms, fits, None, True)
    tile.start = 0
    while tile.start < fits:
        tile.series = min(fits - tile.start, <Py_ssize_t> LANES)
        set_basis(&lone.problem, lone.tile, basis, start)
        for i in range(TALLIES):
            tile.totals[i] = splat(doubles(tallies)[i])
        for i in range(terms + 1):
            for j in range(i + 1):
                sums_in(tile.totals)[sum_index(terms, i, j)] = as_dd(load_first(
                    doubles(sums) + (i * (terms + 1) + j) * fits + tile.start, tile.series, splat(1)
                ))
        factorize(model, design, tile.totals, <dd*> lone.memory)
        design.rank, design.roundoff = splat(terms), ROUNDOFF
        design.failure = tile.failure = fail(
            splat(<double> SOLVED), ~(design.solve_condition <= SOLVE_CONDITION_LIMIT), INACCURATE
        )
        step(model, tile, <dd*> lone.memory)
        write_design(model, tile, &results.records)
        write_solution(model, tile, &results.records)
        store_first(doubles(failures) + tile.start, tile.series, tile.failure)
        tile.start += tile.series
    return results.design, results.solution, failures[0]
