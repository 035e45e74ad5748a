# Expected losses, and the decisions that minimise them.


cdef struct Losses:
    const real* matrix  # [decision, class], or NULL
    Py_ssize_t decisions


cdef Losses read_losses(Arena arena, cnp.ndarray loss) except *:
    """`loss[class, decision]`, transposed. There is no matrix unless it is finite in `real`."""
    cdef Rows* given = arena.describe(loss, False)
    cdef Py_ssize_t k, size = given.count * given.width
    cdef real* matrix = <real*> arena.allocate(size * sizeof(real))
    cdef bint finite = True
    for k in range(given.count):
        copy_elements(
            given.data + k * given.row_step, given.column_step, given.single, given.width,
            matrix + k, given.count,
        )
    for k in range(size):
        finite &= (-INF < matrix[k]) & (matrix[k] < INF)
    if not finite:
        matrix = NULL
    return Losses(matrix, given.width)


cdef inline Tile copied_tile(Rows* rows, Py_ssize_t first) noexcept nogil:
    # `multiply` reads it many times, and wants it contiguous.
    return Tile(<char*> copy_across(rows, first), LANES * sizeof(real), 0, NULL, SINGLE)


cdef void fill_risks(Losses losses, Tile tile, Py_ssize_t classes, real* risks) noexcept nogil:
    multiply(losses.matrix, losses.decisions, classes, False, <real*> tile.start, risks)


def risks(cnp.ndarray out, cnp.ndarray posteriors, cnp.ndarray loss, double tolerance):
    """Fill `out` with `posteriors @ loss`. False unless they are distributions and it is finite."""
    cdef Arena arena = new_arena()
    cdef Rows* rows = arena.table(posteriors, True)
    cdef Rows* results = arena.table(out, True)
    cdef Losses losses = read_losses(arena, loss)
    cdef bint valid = losses.matrix != NULL
    cdef Py_ssize_t first = 0
    cdef Tile tile
    with nogil:
        while valid and first < rows.count:
            tile = copied_tile(rows, first)
            valid = all_lanes(validate_rows(tile, rows.width, tolerance, True).valid)
            fill_risks(losses, tile, rows.width, results.buffer)
            copy_back(results, first, True)
            first += LANES
    return valid


cdef inline vec least_risky(
    Tile risks, Py_ssize_t vectors, Py_ssize_t classes, bint across
) noexcept nogil:
    cdef vec least = splat(INF)
    cdef Py_ssize_t k
    for k in range(vectors):
        least = minimum(least, entry(risks, k, across))
    least = row_min(least, across)
    # Equal risks can round apart, as their terms come in a different order. They are a tie.
    least = fma(absolute(least), splat(classes * EPSILON), least)
    return first_reaching(risks, 0, vectors, -least, -1, across)


cdef struct Choice:
    Rows* posteriors
    Rows* known_risks  # or NULL
    Losses losses
    real* risks  # of one tile
    real tolerance, threshold
    cnp.npy_intp* chosen


cdef inline bint choose_rows(Choice job, bint across) noexcept nogil:
    cdef Rows* rows = job.posteriors
    cdef Rows* known = job.known_risks
    cdef Py_ssize_t lane, count, first = 0
    # Risks are compared in float64, which keeps near ties in order.
    cdef bint weighs = not SINGLE and across and job.losses.matrix != NULL
    cdef real[LANES] lanes
    cdef RowCheck found
    cdef vec index
    cdef Tile tile
    while first < rows.count:
        tile = copied_tile(rows, first) if weighs else fetch(rows, first, across)
        found = validate_rows(tile, rows.vectors, job.tolerance, across)
        if not all_lanes(found.valid):
            return False
        count = rows_in_tile(rows, first)
        if weighs:
            fill_risks(job.losses, tile, rows.width, job.risks)
            tile.start = <char*> job.risks
            index = least_risky(tile, job.losses.decisions, rows.width, True)
        elif not SINGLE and known:
            index = least_risky(fetch(known, first, across), known.vectors, rows.width, across)
        else:
            index = most_probable(tile, rows.vectors, found, across)
        store(lanes, select(found.largest <= job.threshold, splat(job.losses.decisions), index))
        if count == LANES:
            for lane in range(LANES):
                job.chosen[first + lane] = <cnp.npy_intp> lanes[lane]
        else:
            for lane in range(count):
                job.chosen[first + lane] = <cnp.npy_intp> lanes[lane]
        first += rows.batch
    return True


def choose(
    cnp.ndarray out, cnp.ndarray posteriors, cnp.ndarray loss, cnp.ndarray known_risks,
    double tolerance, double threshold,
):
    """Fill `out` with the decision for each row.

    It has the least risk, under `loss[class, decision]` or among `known_risks`; with neither it is
    the most probable class. False if a row is not a distribution, or `loss` is not finite.
    """
    cdef Arena arena = new_arena()
    cdef Rows* rows = arena.lead(posteriors) if loss is None else arena.table(posteriors, True)
    cdef Choice job = Choice(
        rows, NULL, Losses(NULL, rows.width), NULL, tolerance, threshold,
        <cnp.npy_intp*> cnp.PyArray_DATA(out),
    )
    cdef bint valid
    if loss is not None:
        job.losses = read_losses(arena, loss)
        job.risks = arena.vectors(job.losses.decisions)
        if not job.losses.matrix:
            return False
    if known_risks is not None:
        job.known_risks = arena.table(known_risks, rows.across, INF)
        job.losses.decisions = job.known_risks.width
    with nogil:
        valid = choose_rows(job, True) if rows.across else choose_rows(job, False)
    return valid
