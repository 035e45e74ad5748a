# The entry points for one block of samples.


cdef Summing new_summing(Rows* samples, double weight_scale, str statistic, bint omit) except *:
    cdef Summing job
    memset(&job, 0, sizeof(job))
    job.samples = samples
    job.weight_scale = weight_scale
    job.spread = statistic == "variance"
    job.total = statistic == "total"
    job.omit = omit
    job.clean = True
    job.least_mass = splat(INF)
    return job


cdef inline double lowest_term(Summing* job) noexcept:
    return lane_min(job.lowest) if job.total or job.weights else 0


cdef cnp.ndarray new_part(Summing* job, Py_ssize_t products):
    # The fields, then the cross products, then `lowest`.
    cdef cnp.npy_intp size = FIELDS * job.series + products + 1
    cdef cnp.ndarray part = cnp.PyArray_ZEROS(1, &size, cnp.NPY_DOUBLE, 0)
    job.part = <double*> cnp.PyArray_DATA(part)
    return part


cdef int sum_block(Arena arena, Summing* job, cnp.ndarray weights) except -1:
    cdef Rows* rows = job.samples
    cdef bint across
    cdef bint side_by_side = rows.count > 1 and abs(rows.row_step) < abs(rows.column_step)
    if not job.series:
        return 0
    if (
        side_by_side
        and rows.width > (48 if rows.count > 256 and goes_across(rows) else 2 * LANES)
        and (weights is None or cnp.PyArray_NDIM(weights) == 1)
    ):
        rows.count, rows.width = rows.width, rows.count
        rows.row_step, rows.column_step = rows.column_step, rows.row_step
        arena.arrange(rows, rows.width < (2 * LANES if job.omit else LANES), 0)
        if weights is not None:
            job.weights = arena.column(weights)
        job.sums = arena.vectors(rows.vectors * FIELDS)
        with nogil:
            sum_columns(job, 0)
        return 0
    if weights is not None:
        job.weights = arena.describe(weights, False)
    across = goes_across(job.weights if job.weights and rows.count == 1 else rows)
    arena.arrange(rows, across, 0)
    if job.weights:
        arena.arrange(job.weights, across, 0)
    with nogil:
        job[0] = sum_any_series(job[0], True) if across else sum_any_series(job[0], False)
    return 0


def series_statistic(
    cnp.ndarray samples, cnp.ndarray weights, double weight_scale, str statistic, bint omit,
    double ddof, cnp.ndarray out,
):
    """Fill `out` with the "total", "mean" or "variance" along the last axis.

    Either array may have one row for all. Too little weight gives NaN. Returns whether all results
    are finite, and the sum, least and greatest of the masses; the sum is NaN for a negative term.
    """
    cdef Arena arena = new_arena()
    cdef Summing job = new_summing(arena.describe(samples, False), weight_scale, statistic, omit)
    job.series = cnp.PyArray_SIZE(out)
    job.ddof = ddof
    job.out = output(out)
    sum_block(arena, &job, weights)
    mass = lane_sum(job.mass) if lowest_term(&job) >= 0 else NOT_A_NUMBER
    return job.clean, mass, lane_min(job.least_mass), lane_max(job.greatest_mass)


def series_part(
    cnp.ndarray samples, cnp.ndarray weights, double weight_scale, str statistic, bint omit,
    Py_ssize_t series,
):
    """As `series_statistic`, for one of several blocks: returns its part."""
    cdef Arena arena = new_arena()
    cdef Summing job = new_summing(arena.describe(samples, False), weight_scale, statistic, omit)
    job.series = series
    part = new_part(&job, 0)
    sum_block(arena, &job, weights)
    job.part[FIELDS * series] = lowest_term(&job)
    return part


def squared_loss(cnp.ndarray predictions, cnp.ndarray joint, cnp.ndarray values):
    """The reducible loss, the noise and the mass of `joint`: NaN for a negative entry."""
    cdef Arena arena = new_arena()
    cdef Summing job = new_summing(arena.describe(values, False), 1, "variance", False)
    cdef Rows* predicted = arena.describe(predictions, True)
    cdef double weight, offset, error, reducible = 0, noise = 0, mass = 0
    cdef Py_ssize_t row, count = predicted.count
    job.series = count
    job.part = <double*> arena.allocate(FIELDS * count * sizeof(double))
    sum_block(arena, &job, joint)
    with nogil:
        for row in range(count):
            weight = job.part[WEIGHT * count + row]
            mass += weight
            if weight > 0:
                # The mean stays in two parts, which keeps an error that is small beside it.
                offset = job.part[DEVIATIONS * count + row] / weight
                error = (scalar_at(predicted, row) - job.part[SHIFT * count + row]) - offset
                reducible += weight * error * error
                noise += job.part[SQUARES * count + row] - weight * offset * offset
    return reducible, noise, mass if lowest_term(&job) >= 0 else NOT_A_NUMBER


def covariance_part(
    cnp.ndarray x, cnp.ndarray y, cnp.ndarray weights, double weight_scale, bint omit
):
    """The part for the columns of `x` and then of `y`, with the cross products between the two.

    Without `y` they are the lower triangle of `x` with itself. `omit` drops whole rows.
    """
    cdef Arena arena = new_arena()
    cdef Summing job = new_summing(arena.table(x, True), weight_scale, "variance", omit)
    cdef Py_ssize_t width = job.samples.width, products = width * (width + 1) // 2
    if width == 1 and y is None:
        part = series_part(x.reshape(-1), weights, weight_scale, "variance", omit, 1)
        job.part = <double*> cnp.PyArray_DATA(part)
        job.part[<int> FIELDS] = job.part[<int> SQUARES]
        return part
    job.series = width
    if y is not None:
        job.others = arena.table(y, True)
        job.series += job.others.width
        products = width * job.others.width
    if weights is not None:
        job.weights = arena.column(weights)
    job.sums = arena.vectors(job.series * FIELDS)
    job.centred = arena.vectors(job.series * DEPTH)
    job.products = arena.vectors(products)
    part = new_part(&job, products)
    with nogil:
        sum_columns(&job, products)
    return part
