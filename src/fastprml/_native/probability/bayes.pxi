# The product rule and Bayes' theorem.

from fastprml._native.simd.exponential cimport ExpScale, exp_scale, scaled_exp
from fastprml._native.simd.logarithm cimport log_normal


cdef struct Product:
    Rows* weights
    Rows** factors
    double* tolerances  # of each factor's sum; 0 for a likelihood
    Py_ssize_t n_factors
    Rows* out
    Output log_total


cdef inline int lift() noexcept nogil:
    # Products are kept times 2^lift. If their total is then at least 1, no result that is a normal
    # number has been subnormal on the way.
    return 64 if SINGLE else 512


cdef inline vec multiply_in(
    Tile factor, real tolerance, Tile so_far, real scale, Tile out, Py_ssize_t vectors, bint across
) noexcept nogil:
    """Set `out` to `scale so_far factor`. Returns its lanes' totals, or NaN for a bad `factor`."""
    cdef Total total = no_total(), own = no_total()
    cdef vec x, run, own_run, low = splat(0)
    cdef Py_ssize_t k, start = 0
    cdef mask valid
    factor.whole = so_far.whole = out.whole
    while start < vectors:
        run = own_run = splat(0)
        for k in range(start, min(start + RUN, vectors)):
            x = entry(factor, k, across)
            own_run = own_run + x
            low = minimum(low, x)
            x = entry(so_far, k, across) * scale * x
            run = run + x
            set_entry(out, k, x, across)
        add_run(&total, run)
        add_run(&own, own_run)
        start += RUN
    valid = sums_to_one(own.value, low, tolerance, across) if tolerance else low >= 0.0
    return select(valid, total.value, splat(NOT_A_NUMBER))


cdef inline vec exponentiate(
    Tile logs, Tile weights, Tile out, Py_ssize_t vectors, vec* top, bint across
) noexcept nogil:
    """As `multiply_in` for the logarithms of a likelihood, less the row's largest: `top`."""
    cdef ExpScale lifted = exp_scale(1, lift())
    cdef Total total = no_total()
    cdef vec x, run, high = splat(-INF), faults = splat(0)
    cdef Py_ssize_t k, start = 0
    logs.whole = weights.whole = out.whole
    for k in range(vectors):
        x = entry(logs, k, across)
        faults = maximum(faults, x)
        high = maximum(high, select(entry(weights, k, across) > 0.0, x, splat(-INF)))
    top[0] = high = row_max(high, across)
    while start < vectors:
        run = splat(0)
        for k in range(start, min(start + RUN, vectors)):
            # Only a class of weight 0 can lie above the top.
            x = scaled_exp(minimum(entry(logs, k, across) - high, splat(0)), lifted)
            x = x * entry(weights, k, across)
            run = run + x
            set_entry(out, k, x, across)
        add_run(&total, run)
        start += RUN
    return select((faults < INF) & (high > -INF), total.value, splat(NOT_A_NUMBER))


cdef inline bint normalize_products(Product job, bint logs, bint across) noexcept nogil:
    cdef Py_ssize_t k, first = 0, vectors = job.out.vectors
    cdef Tile factor, out, work, weights = fetch(job.weights, 0, across)
    cdef real unit = 2.0 ** lift()
    cdef vec total, scale, top = splat(0)
    cdef bint clean = True
    cdef mask valid
    while first < job.out.count:
        if first:
            weights = refetch(job.weights, first, weights, across)
        out = locate_tile(job.out, first, across)
        work = out
        if across:  # a vector that was just stored is quick to load only if it is aligned
            work.start, work.step = <char*> job.out.buffer, LANES * sizeof(real)
        total = splat(0)
        for k in range(1 if logs else job.n_factors):
            factor = fetch(job.factors[k], first, across)
            if logs:
                total = exponentiate(factor, weights, work, vectors, &top, across)
            else:  # only the last total counts, but a NaN stays
                total = total * 0.0 + multiply_in(
                    factor, job.tolerances[k], work if k else weights, 1 if k else unit, work,
                    vectors, across,
                )
        total = row_sum(total, across)
        valid = (total >= 1.0) & (total < <real> (LARGEST / 8))
        clean &= all_lanes(valid)
        scale = splat(1) / select(valid, total, splat(NOT_A_NUMBER))
        for k in range(vectors):
            set_entry(out, k, entry(work, k, across) * scale, across)
        commit(job.out, first, out, across)
        if job.log_total.data:
            total = top + log_normal(total * <real> (1 / unit))
            write(job.log_total, first, rows_in_tile(job.out, first), total)
        first += job.out.batch
    return clean


def normalize(
    cnp.ndarray out, cnp.ndarray log_total, list factors, cnp.ndarray weights, list tolerances,
    bint logs,
):
    """Fill `out` with the product of `weights` and `factors`, each row divided by its total.

    A factor with a tolerance holds distributions. Otherwise it is a likelihood, or with `logs` its
    logarithm. A row that is invalid or out of range gets NaN; then this is False.
    """
    cdef Arena arena = new_arena()
    cdef Product job
    cdef Py_ssize_t k
    job.out = arena.lead(out)
    cdef bint clean, across = job.out.across
    if not job.out.count:
        return True
    job.n_factors = len(factors)
    job.weights = arena.table(weights, across)
    job.factors = <Rows**> arena.allocate(job.n_factors * sizeof(Rows*))
    job.tolerances = <double*> arena.allocate(job.n_factors * sizeof(double))
    for k in range(job.n_factors):
        job.factors[k] = arena.table(factors[k], across)
        job.tolerances[k] = tolerances[k]
    job.log_total = output(log_total)
    with nogil:
        if logs and across:
            clean = normalize_products(job, True, True)
        elif logs:
            clean = normalize_products(job, True, False)
        elif across:
            clean = normalize_products(job, False, True)
        else:
            clean = normalize_products(job, False, False)
    return clean


cdef inline bint weigh_rows(
    Rows* rows, Rows* prior, Rows* results, real* runs, double* sums, bint across
) noexcept nogil:
    cdef Py_ssize_t k, tiles = 0, first = 0, vectors = rows.vectors
    cdef Tile tile, out, weights = fetch(prior, 0, across)
    cdef vec x, low = splat(0)
    cdef mask live
    while first < rows.count:
        tile = fetch(rows, first, across)
        out = locate_tile(results, first, across)
        tile.whole = weights.whole = out.whole
        live = first_lanes(rows.count - first if across else LANES)
        for k in range(vectors):
            x = entry(tile, k, across)
            low = minimum(low, x)
            set_entry(out, k, x * entry(weights, k, across), across)
            x = only(live, x) if across else x
            store(runs + k * LANES, load(runs + k * LANES) + x if tiles else x)
        commit(results, first, out, across)
        first += rows.batch
        tiles += 1
        if tiles == 4 * RUN or first >= rows.count:  # the sums only have to settle a tolerance
            tiles = 0
            for k in range(rows.width):
                sums[k] += lane_sum(load(runs + k * LANES)) if across else runs[k]
    return all_lanes(low >= 0.0)


def weigh(cnp.ndarray out, cnp.ndarray likelihood, cnp.ndarray prior):
    """Fill `out` with `likelihood` times `prior`.

    Returns the sums of the likelihood's columns. The first is NaN if any entry is negative.
    """
    cdef Arena arena = new_arena()
    cdef Rows* results = arena.lead(out)
    cdef Rows* rows = arena.table(likelihood, results.across)
    cdef Rows* weights = arena.table(prior, results.across)
    cdef real* runs = arena.vectors(rows.vectors)
    cdef cnp.ndarray totals = cnp.PyArray_ZEROS(1, <cnp.npy_intp*> &rows.width, cnp.NPY_DOUBLE, 0)
    cdef double* sums = <double*> cnp.PyArray_DATA(totals)
    with nogil:
        if not (
            weigh_rows(rows, weights, results, runs, sums, True) if rows.across
            else weigh_rows(rows, weights, results, runs, sums, False)
        ):
            sums[0] = NOT_A_NUMBER
    return totals


def stretch(cnp.ndarray out, cnp.ndarray densities, cnp.ndarray slopes):
    """Fill `out` with `densities |slopes|`, all three 1-D. False if one is negative or NaN."""
    cdef Arena arena = new_arena()
    cdef Rows* left = arena.table(densities, False)
    cdef Rows* right = arena.table(slopes, False)
    cdef Output result = output(out)
    cdef Tile density, slope
    cdef vec x
    cdef mask valid = first_lanes(LANES)
    cdef Py_ssize_t k
    with nogil:
        density = fetch(left, 0, False)
        slope = fetch(right, 0, False)
        for k in range(left.vectors):
            x = entry(density, k, False)
            valid = valid & (x >= 0.0)
            # Where there is no mass, the slope does not matter.
            x = only(x != 0.0, x * absolute(entry(slope, k, False)))
            valid = valid & (x == x)
            write(result, k * LANES, left.width - k * LANES, x)
    return all_lanes(valid)
