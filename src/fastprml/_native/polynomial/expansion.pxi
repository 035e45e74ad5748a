# Terms in several variables: for predictions, and for fits that the kernel's own solve cannot do.
#
# Needs: tiles/decoding.pxi, reading.pxi, state.pxi, sums.pxi, records.pxi, evaluation.pxi,
#   summaries.pxi

cimport cython
cimport numpy as cnp

from fastprml._native.polynomial.products cimport add_gram, next_term_exactly, triangle
from fastprml._native.simd.double_double cimport (
    across_lanes, as_dd, dd, lanes_of, pair, plus, renormalize, times,
)
from fastprml._native.simd.vector cimport (
    LANES, absolute, all_lanes, fma, lane_max, lane_sum, load_first, maximum, splat, store_first,
    vec,
)

cdef struct Mixer:  # combinations of the terms: a row of high parts and one of low parts for each
    const double* high
    const double* low
    Py_ssize_t count
    bint triangular  # whether combination k has no term past k
    double plain_size  # up to this sum of magnitudes, float64 is enough for a value


cdef Mixer mixer_of(cnp.ndarray parts, bint triangular, double plain_size) noexcept:
    cdef const double* high = doubles(parts)
    cdef Py_ssize_t count = cnp.PyArray_DIM(parts, 1)
    return Mixer(high, high + count * cnp.PyArray_DIM(parts, 2), count, triangular, plain_size)


@cython.final
cdef class Expansion(Scratch):
    """The weighted terms and residuals of some rows. `basis` holds nodes and scales by term."""

    cdef Problem problem
    cdef Batch* tile
    cdef vec* table
    cdef dd* exact_table
    cdef vec* mixed
    cdef tuple arrays

    def __cinit__(
        self, cnp.ndarray x, cnp.ndarray y, cnp.ndarray weights, int weighting, bint omit,
        object options, cnp.ndarray tree, cnp.ndarray basis, cnp.ndarray start, double y_scale,
    ):
        cdef Problem* problem = &self.problem
        self.arrays = x, y, weights, tree
        problem.model = model_of(options, tree)
        problem.omit, problem.variable_step = omit, stride(x, 1)
        cdef Py_ssize_t terms = problem.model.terms
        cdef Py_ssize_t head = vectors_for(sizeof(Batch)) + vectors_for(sizeof(Design))
        cdef Batch* tile = <Batch*> self.reserve(
            head + 4 * terms + totals_size(terms, False) + table_size(&problem.model)
            + 5 * GROUP * terms
        )
        self.tile, tile.design = tile, <Design*> (tile + 1)
        tile.design.node = <vec*> tile + head
        tile.design.scale = tile.design.node + terms
        tile.coefficients = <dd*> (tile.design.scale + terms)
        tile.totals = <vec*> (tile.coefficients + terms)
        self.table = tile.totals + totals_size(terms, False)
        self.mixed = self.table + table_size(&problem.model)
        self.exact_table = <dd*> (self.mixed + GROUP * terms)
        set_rows(problem, tile, x, y, weights, weighting)
        set_basis(problem, tile, basis, start)
        tile.x.series_step, tile.series, tile.y_scale = 0, 1, splat(y_scale)
        tile.stage = SUMS

    cdef const dd* exact_terms(self, int variable, int order) noexcept nogil:
        # The terms of `table` in double-double, or their derivatives by one variable.
        cdef const Model* model = &self.problem.model
        cdef const Design* design = self.tile.design
        cdef const vec* x = self.table + 2 * GROUP * model.terms
        cdef dd* terms = self.exact_table
        cdef dd* lower = terms + GROUP * model.terms  # the derivatives of one order less
        cdef int level, k, u, parent
        for level in range(order + 1):
            terms, lower = lower, terms
            for u in range(GROUP):
                terms[u] = as_dd(self.table[u] * <double> (level == 0))
            for k in range(1, model.terms):
                parent = GROUP * parent_of(model, k)
                next_term_exactly(
                    terms + parent, x + GROUP * variable_of(model, k), design.node[k - 1],
                    design.scale[k], GROUP, terms + GROUP * k,
                )
                for u in range(GROUP if level and variable_of(model, k) == variable else 0):
                    terms[GROUP * k + u] = renormalize(plus(
                        terms[GROUP * k + u],
                        times(lower[parent + u], as_dd(design.scale[k] * <double> level)),
                    ))
        return terms

    cdef void mix_group(self, Mixer mixer, int variable, int order) noexcept nogil:
        # Fills `mixed` from `table`. Only the values that cancel are made in double-double.
        cdef Py_ssize_t terms = self.problem.model.terms, used, j, k, u
        cdef vec* largest = self.table + GROUP * terms
        cdef const dd* exact = NULL
        cdef vec plain[GROUP]
        cdef dd total[GROUP]
        cdef vec size, entry
        for j in range(terms):
            largest[j] = splat(0)
            for u in range(GROUP):
                largest[j] = maximum(absolute(self.table[GROUP * j + u]), largest[j])
        for k in range(mixer.count):
            used, size = k + 1 if mixer.triangular else terms, splat(0)
            for u in range(GROUP):
                plain[u] = splat(0)
            for j in range(used):
                entry = splat(mixer.high[k * terms + j])
                size = fma(absolute(entry), largest[j], size)
                for u in range(GROUP):
                    plain[u] = fma(entry, self.table[GROUP * j + u], plain[u])
            if not all_lanes(size <= mixer.plain_size):
                exact = exact if exact else self.exact_terms(variable, order)
                for u in range(GROUP):
                    total[u] = as_dd(splat(0))
                for j in range(used):
                    for u in range(GROUP):
                        total[u] = plus(total[u], times(exact[GROUP * j + u], pair(
                            splat(mixer.high[k * terms + j]), splat(mixer.low[k * terms + j])
                        )))
                for u in range(GROUP):
                    plain[u] = total[u].high + total[u].low
            for u in range(GROUP):
                self.mixed[GROUP * k + u] = plain[u]

    cdef tuple tallies(self):
        cdef const vec* totals = self.tile.totals
        return (
            lane_sum(totals[<int> COUNT]), lane_sum(totals[<int> LOG_ROOTS]),
            lane_max(totals[<int> MINUS_LIGHTEST]),
        )

    def tabulate(self, Py_ssize_t start, Py_ssize_t stop, cnp.ndarray terms, cnp.ndarray residuals):
        """Fill `residuals`, and a row of `terms` for each term unless it is None.

        Gives the tallies COUNT, LOG_ROOTS and MINUS_LIGHTEST.
        """
        cdef Batch* tile = self.tile
        cdef int count = self.problem.model.terms, k
        cdef Py_ssize_t width = stop - start, done = 0
        cdef double* table = doubles_or_null(terms)
        cdef double* left = doubles(residuals)
        cdef vec y[GROUP]
        cdef vec residual[GROUP]
        cdef Place place
        tile.needs_gram = table != NULL
        with nogil:
            clear(tile.totals, TALLIES)
            while done < width:
                place = place_in(tile, start + done, stop, 0)
                read_group(&tile.y, place, y)
                fill_product_table(&self.problem, tile, place, self.table, tile.totals)
                find_residuals(tile, count, 0, y, self.table, residual)
                write_group(residual, place, left + done)
                for k in range(count if table else 0):
                    write_group(self.table + GROUP * k, place, table + k * width + done)
                done += group_rows(0)
        return self.tallies()

    def mix(
        self, Py_ssize_t start, Py_ssize_t stop, cnp.ndarray parts, double plain_size,
        cnp.ndarray out, int variable=0, int order=0,
    ):
        """Write combinations of the terms, or of their derivatives, to the rows of `out`.

        `parts` is (2, combinations, terms); as many combinations as terms are a triangle.
        """
        cdef bint triangular = cnp.PyArray_DIM(parts, 1) == cnp.PyArray_DIM(parts, 2)
        cdef Mixer mixer = mixer_of(parts, triangular, plain_size)
        cdef Py_ssize_t pitch = stride(out, 0) // sizeof(double), k
        cdef double* target = doubles(out)
        cdef Place place
        self.tile.needs_gram = False
        with nogil:
            while start < stop:
                place = place_in(self.tile, start, stop, 0)
                fill_product_table(&self.problem, self.tile, place, self.table, NULL)
                self.mix_group(mixer, variable, order)
                for k in range(mixer.count):
                    write_group(self.mixed + GROUP * k, place, target + k * pitch)
                start += group_rows(0)
                target += group_rows(0)

    def gram(
        self, Py_ssize_t start, Py_ssize_t stop, cnp.ndarray parts, double plain_size,
        cnp.ndarray out,
    ):
        """Write the Gram matrix of the terms, or of a triangle of combinations. Gives tallies."""
        cdef Py_ssize_t terms = self.problem.model.terms, j, k
        cdef bint mixing = parts is not None
        cdef Mixer mixer = mixer_of(parts if mixing else out[None], True, plain_size)
        cdef Scratch scratch = Scratch.__new__(Scratch)
        cdef vec* sums = scratch.reserve(triangle(terms))
        cdef double* matrix = doubles(out)
        cdef Place place
        self.tile.needs_gram = not mixing
        with nogil:
            clear(self.tile.totals, TALLIES)
            for k in range(triangle(terms)):
                sums[k] = splat(0)
            while start < stop:
                place = place_in(self.tile, start, stop, 0)
                fill_product_table(&self.problem, self.tile, place, self.table, self.tile.totals)
                if mixing:
                    self.mix_group(mixer, 0, 0)
                add_gram(self.mixed if mixing else self.table, terms, sums)
                start += group_rows(0)
            for k in range(terms):
                for j in range(k + 1):
                    matrix[k * terms + j] = matrix[j * terms + k] = lane_sum(sums[triangle(k) + j])
        return self.tallies()

    def exact_sums(self, Py_ssize_t start, Py_ssize_t stop, cnp.ndarray out):
        """Write the residuals' products with each term and themselves, as high and low parts."""
        cdef Batch* tile = self.tile
        cdef Py_ssize_t terms = self.problem.model.terms, k
        cdef double* sums = doubles(out)
        cdef dd total
        tile.needs_gram = False
        with nogil:
            clear(tile.totals, totals_size(terms, False))
            while start < stop:
                add_group_exactly(
                    &self.problem, tile, place_in(tile, start, stop, 0), True, <dd*> self.table,
                    tile.totals,
                )
                start += group_rows(0)
            for k in range(terms + 1):
                total = across_lanes(sums_in(tile.totals) + k)
                sums[k], sums[terms + 1 + k] = lanes_of(&total.high)[0], lanes_of(&total.low)[0]


def subtract_rows(
    cnp.ndarray high, cnp.ndarray low, cnp.ndarray targets, cnp.ndarray sources,
    cnp.ndarray factors, Py_ssize_t start, Py_ssize_t stop,
):
    """In turn, take `factors[i]` times row `sources[i]` from row `targets[i]`, in double-double.

    Works on columns `start` to `stop` of `high` plus `low`, and rounds the result into `high`.
    """
    cdef Py_ssize_t rows = cnp.PyArray_DIM(high, 0), width = cnp.PyArray_DIM(high, 1), i, count
    cdef Py_ssize_t steps = cnp.PyArray_SIZE(factors)
    cdef Scratch scratch = Scratch.__new__(Scratch)
    cdef dd* column = <dd*> scratch.reserve(2 * rows)
    cdef double* highs = doubles(high)
    cdef const double* lows = doubles_or_null(low)
    cdef const double* factor = doubles(factors)
    cdef const Py_ssize_t* target = <const Py_ssize_t*> cnp.PyArray_DATA(targets)
    cdef const Py_ssize_t* source = <const Py_ssize_t*> cnp.PyArray_DATA(sources)
    with nogil:
        while start < stop:
            count = min(stop - start, <Py_ssize_t> LANES)
            for i in range(rows):
                column[i] = as_dd(load_first(highs + i * width + start, count, splat(0)))
                if lows:
                    column[i].low = load_first(lows + i * width + start, count, splat(0))
            for i in range(steps):
                column[target[i]] = renormalize(
                    plus(column[target[i]], times(column[source[i]], as_dd(splat(-factor[i]))))
                )
            for i in range(rows):
                store_first(highs + i * width + start, count, column[i].high)
            start += count
