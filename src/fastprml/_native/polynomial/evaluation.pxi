# Fitted curves at new x, from the records that a fit wrote.
#
# Needs: reading.pxi, state.pxi, nodes.pxi, solving.pxi, stages.pxi, records.pxi

cimport cython
cimport numpy as cnp

from fastprml._native.polynomial.products cimport (
    group_dot, horner_step_exactly, next_term, triangle,
)
from fastprml._native.run.pool cimport Block, add_up, launch, limited, plan, scratch
from fastprml._native.simd.double_double cimport as_dd, dd, pair, plus, renormalize
from fastprml._native.simd.vector cimport (
    INF, LANES, NOT_A_NUMBER, absolute, any_lane, fma, fms, is_nan, lane_sum, load, load_first,
    only, select, splat, square_root, store, store_first, vec,
)

cdef enum Quantity:  # as in fastprml.polynomial._records
    VALUE, SPREAD, RESIDUAL
    EXACT_VALUE  # which `evaluate` puts in place of VALUE where float64 would cancel

cdef struct Request:
    Quantity quantity
    int order
    int terms
    double unit
    Source y
    vec* work

cdef struct Fields:  # some rows of a record, from one column on
    const double* data
    Py_ssize_t width
    int columns  # 1 to have that column in every lane


cdef inline bint is_plain(const Request* request) noexcept nogil:
    # Whether it asks for the curve itself, in float64.
    return request.quantity == VALUE and not request.order


cdef inline bint has_low_parts(cnp.ndarray solution, int terms) noexcept nogil:
    return cnp.PyArray_DIM(solution, 0) >= SOLUTION_SCALARS + 3 * terms


cdef inline Fields fields_of(
    cnp.ndarray record, Py_ssize_t row, Py_ssize_t column, int columns
) noexcept nogil:
    cdef Py_ssize_t width = cnp.PyArray_DIM(record, 1)
    cdef const double* data = <const double*> cnp.PyArray_DATA(record) + row * width
    return Fields(data, 1, 1) if width == 1 else Fields(data + column, width, columns)


cdef inline vec field(Fields fields, Py_ssize_t row) noexcept nogil:
    cdef const double* at = fields.data + row * fields.width
    if fields.columns == 1:
        return splat(at[0])
    return load(at) if fields.columns == LANES else load_first(at, fields.columns, splat(0))


cdef inline void values_at(
    const vec* x, Fields basis, Fields a, int terms, vec* out
) noexcept nogil:
    cdef vec node, scale, coefficient
    cdef int k, u
    for u in range(GROUP):
        out[u] = field(a, terms - 1)
        if terms == 1:  # NaN stays NaN
            out[u] = select(is_nan(x[u]), x[u], out[u])
    for k in range(terms - 2, -1, -1):
        node, scale, coefficient = field(basis, k), field(basis, terms + k + 1), field(a, k)
        node = node * scale
        for u in range(GROUP):
            out[u] = fma(out[u], fms(x[u], scale, node), coefficient)


cdef void derivatives_at(
    const vec* x, Fields basis, Fields a, int terms, int order, double unit, vec* work, vec* out
) noexcept nogil:
    # Horner's rule with the product rule: `work` holds the derivatives from 0 to `order`.
    cdef vec factor[GROUP]
    cdef vec node, scale, slope
    cdef int k, j, u
    for u in range(GROUP * (order + 1)):
        work[u] = select(
            is_nan(x[u % GROUP]), x[u % GROUP], field(a, terms - 1) * <double> (u < GROUP)
        )
    for k in range(terms - 2, -1, -1):
        node, scale = field(basis, k), field(basis, terms + k + 1)
        for u in range(GROUP):
            factor[u] = (x[u] - node) * scale
        for j in range(order, 0, -1):
            slope = scale * (j * unit)
            for u in range(GROUP):
                work[GROUP * j + u] = fma(
                    work[GROUP * j + u], factor[u], work[GROUP * (j - 1) + u] * slope
                )
        for u in range(GROUP):
            work[u] = fma(work[u], factor[u], field(a, k))
    for u in range(GROUP):
        out[u] = work[GROUP * order + u]


cdef void spreads_at(const vec* x, Fields basis, int terms, vec* table, vec* out) noexcept nogil:
    # The norm of the whitened terms: the standard error of the curve for unit noise.
    cdef vec whitened[GROUP]
    cdef vec total[GROUP]
    cdef vec entry, node, scale
    cdef int k, j, u, at = 2 * terms
    for u in range(GROUP):
        table[u], total[u] = splat(1), select(is_nan(x[u]), x[u], splat(0))
    for k in range(terms):
        if k:
            node, scale = field(basis, k - 1), field(basis, terms + k)
            next_term(table + GROUP * (k - 1), x, node, scale, table + GROUP * k)
        for u in range(GROUP):
            whitened[u] = splat(0)
        for j in range(k + 1):
            entry = field(basis, at)
            at += 1
            for u in range(GROUP):
                whitened[u] = fma(entry, table[GROUP * j + u], whitened[u])
        for u in range(GROUP):
            total[u] = fma(whitened[u], whitened[u], total[u])
    for u in range(GROUP):
        out[u] = square_root(total[u]) * field(basis, terms)


cdef void residuals_at(
    const vec* x, const vec* y, Fields basis, Fields a, int terms, vec* out
) noexcept nogil:
    # In double-double, so that residuals as small as the rounding of y keep their digits.
    cdef dd curve[GROUP]
    cdef dd coefficient
    cdef int k, u
    for u in range(GROUP):
        curve[u] = pair(field(a, terms - 1), field(a, 2 * terms - 1))
    for k in range(terms - 2, -1, -1):
        coefficient = pair(field(a, k), field(a, terms + k))
        horner_step_exactly(curve, x, field(basis, k), field(basis, terms + k + 1), coefficient)
    for u in range(GROUP):
        out[u] = -renormalize(plus(curve[u], as_dd(-y[u]))).high


cdef inline bint cancels(vec x, Fields basis, Fields a, int terms) noexcept nogil:
    # Whether the terms grow so far at x, as they do at a row of little weight, that rounding them
    # would show beside y. The coefficients are of about the size of y.
    cdef vec size = absolute(field(a, terms - 1)), bound = size
    cdef int k
    for k in range(terms - 2, -1, -1):
        bound = bound * absolute((x - field(basis, k)) * field(basis, terms + k + 1))
        bound, size = bound + absolute(field(a, k)), size + absolute(field(a, k))
    return any_lane(bound > size * 256.0)


cdef bint cancels_within(vec low, vec high, Fields basis, Fields a, int terms) noexcept nogil:
    cdef int i
    for i in range(PROBES):
        if cancels(probe(low, high, i), basis, a, terms):
            return True
    return False


cdef bint any_cancels(
    cnp.ndarray design, cnp.ndarray solution, int terms, Py_ssize_t series, Py_ssize_t stop
) noexcept nogil:
    cdef Fields ends, basis, a
    cdef int count
    while series < stop:
        count = min(stop - series, <Py_ssize_t> LANES)
        ends = fields_of(design, 0, series, count)
        basis = fields_of(design, DESIGN_SCALARS, series, count)
        a = fields_of(solution, SOLUTION_SCALARS + terms, series, count)
        if cancels_within(-field(ends, MINUS_LOWEST), field(ends, HIGHEST), basis, a, terms):
            return True
        series += count
    return False


cdef inline void write_group(const vec* values, Place place, double* out) noexcept nogil:
    # The samples of one series.
    cdef Py_ssize_t u
    if place.rows >= GROUP * LANES:
        for u in range(GROUP):
            store(out + u * LANES, values[u])
    else:
        for u in range(GROUP):
            if u * LANES < place.rows:
                store_first(out + u * LANES, filled(place, u), values[u])


cdef inline void evaluate_group(
    const Request* request, bint plain, Place place, Fields basis, Fields a, const vec* x, vec* out
) noexcept nogil:
    cdef vec at[GROUP]
    cdef vec observed[GROUP]
    cdef vec values[GROUP]
    cdef int terms = request.terms, u
    if plain:
        values_at(x, basis, a, terms, out)
        return
    for u in range(GROUP):  # copies, so that the plain case can stay in registers
        at[u] = x[u]
    if request.quantity == RESIDUAL:
        read_group(&request.y, place, observed)
        residuals_at(at, observed, basis, a, terms, values)
    elif request.quantity == EXACT_VALUE:
        for u in range(GROUP):
            observed[u] = splat(0)
        residuals_at(at, observed, basis, a, terms, values)
        values_at(at, basis, a, terms, observed)
        for u in range(GROUP):  # double-double turns an overflow into NaN
            values[u] = select(is_nan(values[u]), observed[u], splat(0) - values[u])
    elif request.quantity == SPREAD:
        spreads_at(at, basis, terms, request.work, values)
    else:
        derivatives_at(at, basis, a, terms, request.order, request.unit, request.work, values)
    for u in range(GROUP):
        out[u] = values[u]


cdef inline void evaluate_along(
    const Request* request, bint plain, Source x, Fields basis, Fields a, Py_ssize_t start,
    Py_ssize_t stop, double* out,
) noexcept nogil:
    cdef vec at[GROUP]
    cdef vec values[GROUP]
    cdef Place place
    basis.columns = a.columns = 1
    while start < stop:
        place = Place(start, stop - start, 0, 1)
        read_group(&x, place, at)
        evaluate_group(request, plain, place, basis, a, at, values)
        write_group(values, place, out + start)
        start += group_rows(0)


@cython.final
cdef class Evaluation:
    cdef cnp.ndarray design, solution, out
    cdef Request request
    cdef Source x
    cdef bint by_series  # whether blocks cut the series, and not the rows

    cdef void fill(self, Block* block) noexcept nogil:
        cdef Request request = self.request
        cdef Py_ssize_t start = 0, stop = cnp.PyArray_DIM(self.out, 0)
        cdef Py_ssize_t first_series = 0, last_series = cnp.PyArray_DIM(self.out, 1), series
        cdef int terms = request.terms, u
        if self.by_series:
            first_series, last_series = block.start, block.stop
        else:
            start, stop = block.start, block.stop
        if is_plain(&request) and has_low_parts(self.solution, terms):
            if any_cancels(self.design, self.solution, terms, first_series, last_series):
                request.quantity = EXACT_VALUE
        request.work = <vec*> scratch(block, GROUP * (terms + 1) * sizeof(vec))
        cdef bint across = stride(self.out, 1) == 8
        cdef bint plain = is_plain(&request)
        cdef Py_ssize_t row_step = stride(self.out, 0) // 8, series_step = stride(self.out, 1) // 8
        cdef double* column
        cdef vec at[GROUP]
        cdef vec values[GROUP]
        cdef Place place
        cdef Fields basis, a
        cdef Source own_x
        while start < stop:
            series = first_series
            while series < last_series:
                place = Place(
                    start, stop - start, ACROSS, min(last_series - series, <Py_ssize_t> LANES)
                )
                basis = fields_of(self.design, DESIGN_SCALARS, series, place.series)
                a = fields_of(self.solution, SOLUTION_SCALARS + terms, series, place.series)
                own_x, column = self.x, <double*> cnp.PyArray_DATA(self.out) + series * series_step
                own_x.data += series * own_x.series_step
                if across:
                    read_group(&own_x, place, at)
                    evaluate_group(&request, plain, place, basis, a, at, values)
                    for u in range(GROUP):
                        if u < place.rows:
                            store_first(column + (start + u) * row_step, place.series, values[u])
                elif plain:
                    evaluate_along(&request, True, own_x, basis, a, start, stop, column)
                else:
                    evaluate_along(&request, False, own_x, basis, a, start, stop, column)
                series += place.series if across else 1
            start = start + GROUP if across else stop


cdef bint evaluate_block(const void* evaluation, Block* block) noexcept nogil:
    (<Evaluation> <void*> evaluation).fill(block)
    return True


def evaluate(
    Quantity quantity, int order, int degree, double unit, cnp.ndarray design,
    cnp.ndarray solution, cnp.ndarray x, cnp.ndarray y, cnp.ndarray out,
):
    """Fill `out`, which has a column for each series and is contiguous along either axis."""
    cdef Evaluation job = Evaluation.__new__(Evaluation)
    cdef Py_ssize_t rows = cnp.PyArray_DIM(out, 0), series = cnp.PyArray_DIM(out, 1)
    cdef double cost = value_cost(degree + 1) if quantity or order else (degree + 10) / 48.0
    job.design, job.solution, job.out, job.x = design, solution, out, source_of(x, 1)
    job.request = Request(
        quantity, min(order, degree + 1), degree + 1, unit, source_of(x if y is None else y, 1),
        NULL
    )
    job.by_series = series > 64 * rows or series > 4096
    if job.by_series:
        launch(evaluate_block, <void*> job, limited(plan(series, rows * cost), 512, series, 8))
    else:
        launch(evaluate_block, <void*> job, limited(plan(rows, series * cost), 1, rows, 64))


cdef struct Misfit:
    Source x, y
    Fields basis, coefficients
    int terms


cdef bint misfit_block(const void* address, Block* block) noexcept nogil:
    cdef const Misfit* job = <const Misfit*> address
    cdef Fields basis = job.basis, a = job.coefficients
    cdef vec at[GROUP]
    cdef vec errors[GROUP]
    cdef vec total = splat(0)
    cdef Place place
    cdef Py_ssize_t start, u
    basis.columns = a.columns = 1
    for start from block.start <= start < block.stop by GROUP * LANES:
        place = Place(start, block.stop - start, 0, 1)
        read_group(&job.x, place, at)
        values_at(at, basis, a, job.terms, errors)
        read_group(&job.y, place, at)
        for u in range(GROUP):
            errors[u] = only(row_offsets(0, u) < <double> place.rows, errors[u] - at[u])
        total = total + group_dot(errors, errors)
    block.part[0] = lane_sum(total)
    return True


def misfit(int degree, cnp.ndarray design, cnp.ndarray solution, cnp.ndarray x, cnp.ndarray y):
    """The sum of the squared errors of one series."""
    cdef Misfit job = Misfit(
        source_of(x, 1), source_of(y, 1), fields_of(design, DESIGN_SCALARS, 0, 1),
        fields_of(solution, SOLUTION_SCALARS + degree + 1, 0, 1), degree + 1
    )
    cdef double total
    add_up(misfit_block, &job, plan(cnp.PyArray_SIZE(y), (degree + 10) / 48.0), &total, 1)
    return total


cdef struct Uncertainty:
    Fields design, solution
    int terms
    bint known_noise
    double* out


cdef bint errors_block(const void* address, Block* block) noexcept nogil:
    cdef const Uncertainty* job = <const Uncertainty*> address
    cdef Py_ssize_t terms = job.terms, root = DESIGN_SCALARS + 2 * terms + triangle(terms)
    cdef Py_ssize_t series, j, k
    cdef Fields design = job.design, solution = job.solution
    cdef vec noise = splat(1), size, total, entry, gain
    for series from block.start <= series < block.stop by LANES:
        solution.data = job.solution.data + series
        solution.columns = min(block.stop - series, <Py_ssize_t> LANES)
        if design.width > 1:
            design.data, design.columns = job.design.data + series, solution.columns
        if not job.known_noise:
            entry = field(design, TALLIES)  # the degrees of freedom
            noise = field(solution, 0) / square_root(
                select(entry > 0.0, entry, splat(NOT_A_NUMBER))
            )
        for j in range(terms):
            size = total = splat(0)
            for k in range(j, terms):
                size = size + absolute(field(design, root + triangle(k) + j))
            gain = normalizer(size, 1)
            for k in range(j, terms):
                entry = field(design, root + triangle(k) + j) * gain
                total = total + entry * entry
            total = square_root(total) / gain * field(design, DESIGN_SCALARS + terms) * noise
            store_first(job.out + j * solution.width + series, solution.columns, total)
            if any_lane(total == INF):
                return False
    return True


def standard_errors(cnp.ndarray design, cnp.ndarray solution, bint known_noise, cnp.ndarray out):
    """Fill `out` with the norms of the rows of each covariance's root. False for an overflow."""
    cdef Py_ssize_t terms = cnp.PyArray_DIM(out, 0), series = cnp.PyArray_DIM(out, 1)
    cdef Uncertainty job = Uncertainty(
        fields_of(design, 0, 0, 1), fields_of(solution, 0, 0, 1), terms, known_noise, doubles(out)
    )
    return launch(errors_block, &job, limited(plan(series, terms * terms), 1, series, 8))
