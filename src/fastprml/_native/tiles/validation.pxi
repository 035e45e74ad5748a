# The pass that tells whether rows are distributions, and finds their largest entries.
#
# Needs: rows.pxi, reductions.pxi

from fastprml._native.simd.sums cimport RUN, Total, add_run, no_total
from fastprml._native.simd.vector cimport (
    INF, absolute, lane_min, mask, maximum, minimum, real, select, splat, vec,
)


cdef inline mask sums_to_one(vec total, vec low, real tolerance, bint across) noexcept nogil:
    return (low >= 0.0) & (absolute(row_sum(total, across) - 1.0) <= tolerance)


cdef struct RowCheck:
    mask valid  # which rows are distributions
    vec largest  # the largest entry of each
    vec high, run  # in each lane, the largest entry and the start of the first run that has it


cdef inline RowCheck validate_rows(
    Tile tile, Py_ssize_t vectors, real tolerance, bint across
) noexcept nogil:
    cdef RowCheck found
    cdef Total total = no_total()
    cdef Py_ssize_t k, start = 0
    cdef vec x, run, high, least, low = splat(0)
    found.high = found.run = splat(0)
    while start < vectors:
        run = high = least = splat(0)
        for k in range(start, min(start + RUN, vectors)):
            x = entry(tile, k, across)
            run = run + x
            least = minimum(least, x)
            high = maximum(high, x)
        add_run(&total, run)
        low = minimum(low, least)
        found.run = select(high > found.high, splat(start), found.run)
        found.high = maximum(found.high, high)
        start += RUN
    found.largest = row_max(found.high, across)
    found.valid = sums_to_one(total.value, low, tolerance, across)
    return found


cdef inline vec first_reaching(
    Tile tile, Py_ssize_t start, Py_ssize_t stop, vec level, real sign, bint across
) noexcept nogil:
    """In each row, the first column whose product with `sign` is at least `level`."""
    cdef vec index = splat(INF)
    cdef Py_ssize_t k
    for k in range(stop - 1, start - 1, -1):
        index = select(entry(tile, k, across) * sign >= level, column_numbers(k, across), index)
    return row_min(index, across)


cdef inline vec most_probable(
    Tile tile, Py_ssize_t vectors, RowCheck found, bint across
) noexcept nogil:
    """The first column that holds the largest entry, in rows that are distributions."""
    cdef Py_ssize_t start = 0, stop = vectors
    if not across and vectors > RUN:
        start = <Py_ssize_t> lane_min(select(found.high == found.largest, found.run, splat(INF)))
        stop = min(start + RUN, vectors)
    return first_reaching(tile, start, stop, found.largest, 1, across)
