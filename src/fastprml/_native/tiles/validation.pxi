# The pass that tells whether rows are distributions, and finds their largest entries.


cdef struct Total:
    vec value, lost


cdef inline Total no_total() noexcept nogil:
    cdef Total total
    total.value = total.lost = splat(0)
    return total


cdef inline void add_run(Total* total, vec run) noexcept nogil:
    # Kahan's sum, so that in float32 too a row of any length is good to RUN roundings.
    cdef vec before = total.value
    if SINGLE:
        run = run + total.lost
        total.value = before + run
        total.lost = run - (total.value - before)
    else:
        total.value = before + run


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


cdef inline bint all_valid(Rows* rows, real tolerance, bint across) noexcept nogil:
    cdef Py_ssize_t first = 0
    while first < rows.count:
        if not all_lanes(
            validate_rows(fetch(rows, first, across), rows.vectors, tolerance, across).valid
        ):
            return False
        first += rows.batch
    return True


def are_distributions(cnp.ndarray table, double tolerance):
    """Whether every row is a distribution."""
    cdef Arena arena = new_arena()
    cdef Rows* rows = arena.lead(table)
    cdef bint valid
    with nogil:
        if rows.across:
            valid = all_valid(rows, tolerance, True)
        else:
            valid = all_valid(rows, tolerance, False)
    return valid
