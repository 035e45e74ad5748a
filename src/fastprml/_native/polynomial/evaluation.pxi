# Fitted curves at new x, from the records that a fit wrote.

cimport numpy as cnp

from fastprml._native.simd.double_double cimport pair, plus, renormalize, dd, as_dd
from fastprml._native.polynomial.products cimport group_dot, horner_step_exactly, next_term
from fastprml._native.simd.vector cimport (
    LANES, absolute, any_lane, fma, fms, is_nan, lane_sum, load, load_first, select, splat,
    square_root, store, store_first, vec,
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


cdef bint any_cancels(
    cnp.ndarray design, cnp.ndarray solution, int terms, Py_ssize_t series, Py_ssize_t stop
) noexcept:
    cdef Fields ends, basis, a
    cdef int count, i
    while series < stop:
        count = min(stop - series, <Py_ssize_t> LANES)
        ends = fields_of(design, 0, series, count)
        basis = fields_of(design, DESIGN_SCALARS, series, count)
        a = fields_of(solution, SOLUTION_SCALARS + terms, series, count)
        for i in range(PROBES):
            if cancels(probe(-field(ends, MINUS_LOWEST), field(ends, HIGHEST), i), basis, a, terms):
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


def evaluate(
    Quantity quantity, int order, int degree, double unit, cnp.ndarray design,
    cnp.ndarray solution, cnp.ndarray x, cnp.ndarray y, cnp.ndarray out, Py_ssize_t start,
    Py_ssize_t stop, Py_ssize_t first_series, Py_ssize_t last_series,
):
    """Fill `out[start:stop, first_series:last_series]`, which is contiguous along either axis."""
    cdef int terms = degree + 1, u
    cdef Scratch scratch = Scratch.__new__(Scratch)
    cdef Request request
    cdef bint has_low_parts = cnp.PyArray_DIM(solution, 0) >= SOLUTION_SCALARS + 3 * terms
    if quantity == VALUE and not order and has_low_parts:
        if any_cancels(design, solution, terms, first_series, last_series):
            quantity = EXACT_VALUE
    request.quantity, request.order, request.terms = quantity, min(order, terms), terms
    request.unit, request.work = unit, scratch.reserve(GROUP * (terms + 1))
    request.y = source_of(x if y is None else y, 1)
    cdef Source first_x = source_of(x, 1), own_x
    cdef bint across = stride(out, 1) == 8, plain = quantity == VALUE and not order
    cdef Py_ssize_t row_step = stride(out, 0) // 8, series_step = stride(out, 1) // 8, series
    cdef double* results = doubles(out)
    cdef double* column
    cdef vec at[GROUP]
    cdef vec values[GROUP]
    cdef Place place
    cdef Fields basis, a
    with nogil:
        while start < stop:
            series = first_series
            while series < last_series:
                place = Place(
                    start, stop - start, ACROSS, min(last_series - series, <Py_ssize_t> LANES)
                )
                basis = fields_of(design, DESIGN_SCALARS, series, place.series)
                a = fields_of(solution, SOLUTION_SCALARS + terms, series, place.series)
                own_x, column = first_x, results + series * series_step
                own_x.data += series * first_x.series_step
                if across:
                    read_group(&own_x, place, at)
                    evaluate_group(&request, plain, place, basis, a, at, values)
                    for u in range(GROUP):
                        if u < place.rows:
                            store_first(
                                column + (start + u) * row_step, place.series, values[u]
                            )
                elif plain:
                    evaluate_along(&request, True, own_x, basis, a, start, stop, column)
                else:
                    evaluate_along(&request, False, own_x, basis, a, start, stop, column)
                series += place.series if across else 1
            start = start + GROUP if across else stop


def misfit(
    int degree, cnp.ndarray design, cnp.ndarray solution, cnp.ndarray x, cnp.ndarray y,
    Py_ssize_t start, Py_ssize_t stop,
):
    """The sum of the squared errors of one series over some rows."""
    cdef int terms = degree + 1, u
    cdef Source xs = source_of(x, 1), ys = source_of(y, 1)
    cdef Fields basis = fields_of(design, DESIGN_SCALARS, 0, 1)
    cdef Fields a = fields_of(solution, SOLUTION_SCALARS + terms, 0, 1)
    cdef vec at[GROUP]
    cdef vec errors[GROUP]
    cdef vec total = splat(0)
    cdef Place place
    with nogil:
        while start < stop:
            place = Place(start, stop - start, 0, 1)
            read_group(&xs, place, at)
            values_at(at, basis, a, terms, errors)
            read_group(&ys, place, at)
            for u in range(GROUP):
                errors[u] = select(
                    row_offsets(0, u) < <double> place.rows, errors[u] - at[u], splat(0)
                )
            total = total + group_dot(errors, errors)
            start += group_rows(0)
    return lane_sum(total)
