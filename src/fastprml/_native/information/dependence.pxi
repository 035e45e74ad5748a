# The mutual information of a small dense table, for the tables that users pass and for those
# that `pairs` counts.

from fastprml._native.information.terms cimport FLOOR, LARGEST_TOTAL, LIFT, SMALLEST_TOTAL, kl_term
from fastprml._native.simd.vector cimport (
    LANES, NOT_A_NUMBER, fma, lane_sum, load, load_first, splat, vec,
)


cdef inline vec cell_term(vec count, vec total, vec product) noexcept nogil:
    # LIFT total^2 times what a cell adds to the information, where `product` is that of its two
    # margins. Both sides round alike, so an independent table gives exactly 0.
    cdef vec lift = splat(LIFT), floor = splat(FLOOR)
    return kl_term(fma(count * total, lift, floor), fma(product, lift, floor))


cdef double sum_of_terms(
    const double* counts, const double* products, Py_ssize_t cells, double total
) noexcept nogil:
    # Total times what these cells add to the information.
    cdef Py_ssize_t i = 0, stop
    cdef vec part, terms = splat(0), zero = splat(0)
    while i < cells:
        part, stop = zero, min(cells, i + 1024)
        while i + LANES <= stop:
            part = part + cell_term(load(counts + i), splat(total), load(products + i))
            i += LANES
        if i < stop:
            part = part + cell_term(
                load_first(counts + i, stop - i, zero), splat(total),
                load_first(products + i, stop - i, zero),
            )
            i = stop
        terms = terms + part
    return lane_sum(terms) / (LIFT * total)


cdef inline double sum_of(const double* counts, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i, whole = size // LANES if size >= 2 * LANES else 0
    cdef vec lanes = splat(0)
    for i in range(whole):
        lanes = lanes + load(counts + i * LANES)
    cdef double total = lane_sum(lanes) if whole else 0
    for i in range(whole * LANES, size):
        total += counts[i]
    return total


cdef inline Py_ssize_t occupied(const double* counts, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i, found = 0
    for i in range(size):
        found += counts[i] != 0
    return found


cdef double table_information(
    const double* table, Py_ssize_t layers, Py_ssize_t rows, Py_ssize_t columns, bint correct,
    double* scratch,
) noexcept nogil:
    # I[row; column | layer] of counts that are not negative, less the Miller-Madow estimate of
    # its bias if `correct`. NaN if the total is out of range. `scratch` holds
    # (rows + 1) (columns + 1) doubles, and is left with the last layer's column and row sums.
    cdef double* column_sums = scratch
    cdef double* row_sums = scratch + columns
    cdef double* products = row_sums + rows
    cdef double total, grand_total = 0, nats = 0
    cdef Py_ssize_t i, j, cells = rows * columns
    for _ in range(layers):
        for j in range(columns):
            column_sums[j] = 0
        for i in range(rows):
            for j in range(columns):
                column_sums[j] += table[i * columns + j]
            row_sums[i] = sum_of(table + i * columns, columns)
        total = sum_of(row_sums, rows) if rows < columns else sum_of(column_sums, columns)
        grand_total += total
        # A lighter layer is nothing beside a grand total that is in range.
        if total > SMALLEST_TOTAL * 1e-40:
            for i in range(rows):
                for j in range(columns):
                    products[i * columns + j] = row_sums[i] * column_sums[j]
            nats += sum_of_terms(table, products, cells, total)
            if correct:
                nats -= 0.5 * (occupied(table, cells) - occupied(scratch, rows + columns) + 1)
        table += cells
    if not SMALLEST_TOTAL <= grand_total <= LARGEST_TOTAL:
        return NOT_A_NUMBER
    return max(nats, 0.0) / grand_total
