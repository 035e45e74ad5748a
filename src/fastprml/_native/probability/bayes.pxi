# The product rule and Bayes' theorem.
#
# Needs: tiles/operands.pxi, tiles/blocks.pxi, tiles/rows.pxi, tiles/output.pxi, tiles/writing.pxi,
#   tiles/reductions.pxi, tiles/validation.pxi

cimport numpy as cnp
from libcpp.vector cimport vector

from fastprml._native.run.pool cimport Block, Plan, add_up, launch, scratch
from fastprml._native.simd.exponential cimport ExpScale, exp_scale, scaled_exp
from fastprml._native.simd.logarithm cimport log_normal
from fastprml._native.simd.sums cimport RUN, Total, add_run, first_lanes, no_total
from fastprml._native.simd.vector cimport (
    INF, LANES, LARGEST, NOT_A_NUMBER, SINGLE, absolute, all_lanes, lane_sum, load, mask, maximum,
    minimum, only, real, select, splat, store, vec,
)


cdef struct Product:
    Rows* weights
    Rows** factors
    double tolerance  # of each factor's sum; 0 for a likelihood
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
                    factor, job.tolerance, work if k else weights, 1 if k else unit, work,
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
            write_lanes(job.log_total, first, rows_in_tile(job.out, first), total)
        first += job.out.batch
    return clean


cdef struct ProductJob:
    Product start  # of each block
    Table weights, out
    Table* factors
    bint logs


cdef bint normalize_block(const void* address, Block* block) noexcept nogil:
    cdef const ProductJob* whole = <const ProductJob*> address
    cdef Product job = whole.start
    cdef Py_ssize_t k
    job.out = lead(block, &whole.out, 0)
    cdef bint clean, across = job.out.across
    job.weights, job.log_total = follow(
        block, &whole.weights, across
    ), from_row(job.log_total, block.start)
    job.factors = <Rows**> scratch(block, job.n_factors * sizeof(Rows*))
    for k in range(job.n_factors):
        job.factors[k] = follow(block, whole.factors + k, across)
    if whole.logs:
        clean = normalize_products(job, True, True) if across else normalize_products(
            job, True, False
        )
    else:
        clean = normalize_products(job, False, True) if across else normalize_products(
            job, False, False
        )
    block.part[0] = not clean
    return True


def normalize(
    cnp.ndarray out, cnp.ndarray log_total, list factors, cnp.ndarray weights, double tolerance,
    bint logs
):
    """Fill `out` with the product of `weights` and `factors`, each row divided by its total.

    With a tolerance the factors hold distributions. Otherwise they are likelihoods, or with `logs`
    their logarithms. A row that is invalid or out of range gets NaN; then this is False.
    """
    cdef ProductJob job
    cdef vector[Table] tables = vector[Table](len(factors))
    cdef double faults = 0
    for k, factor in enumerate(factors):
        describe_rows(&tables[k], factor, False)
    describe_rows(&job.weights, weights, False)
    describe_rows(&job.out, out, False)
    job.start = Product(NULL, NULL, tolerance, len(factors), NULL, output(log_total))
    job.factors, job.logs = tables.data(), logs
    if job.out.count:
        add_up(
            normalize_block, &job, plan_rows(&job.out, 4 if logs else 1 + len(factors), 1),
            &faults, 1
        )
    return not faults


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


cdef struct Operands:
    Table out, first, second


cdef void describe_operands(Operands* job, out, first, second, bint of_elements) noexcept:
    describe_rows(&job.out, out, of_elements)
    describe_rows(&job.first, first, of_elements)
    describe_rows(&job.second, second, of_elements)


cdef bint weigh_block(const void* address, Block* block) noexcept nogil:
    cdef const Operands* job = <const Operands*> address
    cdef Rows* results = lead(block, &job.out, 0)
    cdef Rows* rows = follow(block, &job.first, results.across)
    cdef Rows* weights = follow(block, &job.second, results.across)
    cdef real* runs = vectors_in(block, rows.vectors)
    if not (
        weigh_rows(rows, weights, results, runs, block.part, True) if rows.across
        else weigh_rows(rows, weights, results, runs, block.part, False)
    ):
        block.part[0] = NOT_A_NUMBER
    return True


def weigh(cnp.ndarray out, cnp.ndarray likelihood, cnp.ndarray prior, cnp.ndarray totals):
    """Fill `out` with `likelihood` times `prior`, and `totals` with the likelihood's column sums.

    The first of those is NaN if any entry is negative.
    """
    cdef Operands job
    describe_operands(&job, out, likelihood, prior, False)
    # Each block has its own sums of the columns, so a block of long rows is larger.
    cdef Plan blocks = plan_rows(&job.first, 2, min(32, job.first.count // 2 + 1))
    add_up(weigh_block, &job, blocks, <double*> cnp.PyArray_DATA(totals), job.first.width)


cdef bint stretch_block(const void* address, Block* block) noexcept nogil:
    cdef const Operands* job = <const Operands*> address
    cdef Rows* left = elements(block, &job.first)
    cdef Tile density = fetch(left, 0, False), slope = fetch(elements(block, &job.second), 0, False)
    cdef Output result = from_row(
        Output(job.out.rows.data, job.out.rows.encoding.size == 4), block.start
    )
    cdef mask valid = first_lanes(LANES)
    cdef Py_ssize_t k
    cdef vec x
    for k in range(left.vectors):
        x = entry(density, k, False)
        valid = valid & (x >= 0.0)
        # Where there is no mass, the slope does not matter.
        x = only(x != 0.0, x * absolute(entry(slope, k, False)))
        valid = valid & (x == x)
        write_lanes(result, k * LANES, left.width - k * LANES, x)
    return all_lanes(valid)


def stretch(cnp.ndarray out, cnp.ndarray densities, cnp.ndarray slopes):
    """Fill `out` with `densities |slopes|`, as far as the first block with a negative or NaN."""
    cdef Operands job
    describe_operands(&job, out, densities, slopes, True)
    return launch(stretch_block, &job, plan_rows(&job.out, 3, 1))


cdef inline bint all_valid(Rows* rows, real tolerance, bint across) noexcept nogil:
    cdef Py_ssize_t first = 0
    while first < rows.count:
        if not all_lanes(
            validate_rows(fetch(rows, first, across), rows.vectors, tolerance, across).valid
        ):
            return False
        first += rows.batch
    return True


cdef struct Validation:
    Table table
    double tolerance


cdef bint validate_block(const void* address, Block* block) noexcept nogil:
    cdef const Validation* job = <const Validation*> address
    cdef Rows* rows = lead(block, &job.table, 0)
    return all_valid(rows, job.tolerance, True) if rows.across else all_valid(
        rows, job.tolerance, False
    )


def are_distributions(cnp.ndarray table, double tolerance):
    cdef Validation job
    describe_rows(&job.table, table, False)
    job.tolerance = tolerance
    return launch(validate_block, &job, plan_rows(&job.table, 1, 1))
