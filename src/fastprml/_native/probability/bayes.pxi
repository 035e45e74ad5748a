# The product rule and Bayes' theorem.
#
# Needs: tiles/operands.pxi, tiles/blocks.pxi, tiles/rows.pxi, tiles/output.pxi, tiles/writing.pxi,
#   tiles/reductions.pxi, tiles/validation.pxi

cimport numpy as cnp
from libc.string cimport memcpy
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
    job.weights = follow(block, &whole.weights, across)
    job.log_total = from_row(job.log_total, block.start)
    job.factors = <Rows**> scratch(block, job.n_factors * sizeof(Rows*))
    for k in range(job.n_factors):
        job.factors[k] = follow(block, whole.factors + k, across)
    if whole.logs:
        clean = (
            normalize_products(job, True, True) if across else normalize_products(job, True, False)
        )
    else:
        clean = (
            normalize_products(job, False, True) if across
            else normalize_products(job, False, False)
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
    Block* block, Rows* rows, Rows* prior, Rows* results, Py_ssize_t columns, bint divides,
    bint across
) noexcept nogil:
    cdef Py_ssize_t k, start, tiles = 0, first = 0, vectors = rows.vectors
    cdef Tile tile, out, weights = fetch(prior, 0, across)
    cdef real* runs = vectors_in(block, vectors)
    cdef vec x, w, low = splat(0)
    cdef mask live
    while first < rows.count:
        tile = fetch(rows, first, across)
        out = locate_tile(results, first, across)
        tile.whole = weights.whole = out.whole
        live = first_lanes(rows.count - first if across else LANES)
        for k in range(vectors):
            x = entry(tile, k, across)
            low = minimum(low, x)
            w = entry(weights, k, across)
            set_entry(out, k, x / w if divides else x * w, across)
            x = only(live, x) if across else x
            store(runs + k * LANES, load(runs + k * LANES) + x if tiles else x)
        commit(results, first, out, across)
        first += rows.batch
        tiles += 1
        if tiles == 4 * RUN or first >= rows.count:  # the sums only have to settle a tolerance
            tiles = 0
            for start from 0 <= start < rows.width by columns:
                for k in range(columns):
                    block.part[k] += lane_sum(load(runs + k * LANES)) if across else runs[start + k]
    return all_lanes(low >= 0.0)


cdef struct Operands:
    Table out, first, second
    bint divides


cdef void describe_operands(Operands* job, out, first, second, bint of_elements) noexcept:
    describe_rows(&job.out, out, of_elements)
    describe_rows(&job.first, first, of_elements)
    describe_rows(&job.second, second, of_elements)


cdef Rows* take_folded(Block* block, Rows* rows, Py_ssize_t fold) noexcept nogil:
    """Packed rows, with every `fold` of them as one. Those that are left over stay in `rows`."""
    cdef Rows* folded = <Rows*> scratch(block, sizeof(Rows))
    folded[0] = rows[0]
    folded.count, folded.width = rows.count // fold, rows.width * fold
    folded.row_step *= fold
    rows.data, rows.count = rows.data + folded.count * folded.row_step, rows.count % fold
    return arrange(block, folded, False, 0)


cdef Rows* repeated(Block* block, Rows* row, Py_ssize_t times) noexcept nogil:
    cdef Rows* copies = <Rows*> scratch(block, sizeof(Rows))
    cdef real* values = <real*> scratch(block, times * row.width * sizeof(real))
    cdef Py_ssize_t k
    copy_elements(row.data, row.column_step, row.single, row.width, values)
    for k in range(1, times):
        memcpy(values + k * row.width, values, row.width * sizeof(real))
    copies[0] = row[0]
    copies.data, copies.single, copies.column_step = <char*> values, SINGLE, sizeof(real)
    copies.width *= times
    return arrange(block, copies, False, 0)


cdef bint weigh_any_rows(
    Block* block, Rows* rows, Rows* prior, Rows* results, const Operands* job
) noexcept nogil:
    if rows.across:
        return weigh_rows(block, rows, prior, results, job.out.width, job.divides, True)
    return weigh_rows(block, rows, prior, results, job.out.width, job.divides, False)


cdef bint weigh_block(const void* address, Block* block) noexcept nogil:
    cdef const Operands* job = <const Operands*> address
    cdef Rows* results = own_rows(block, &job.out)
    cdef Rows* rows = own_rows(block, &job.first)
    cdef Rows* weights = own_rows(block, &job.second)
    cdef Py_ssize_t fold = LANES * max(16 // rows.width, 1)
    cdef bint across, valid = True
    # Short rows that follow one another need not be turned: the weights can repeat instead.
    if rows.width <= 64 and rows.count >= 4 * fold and is_packed(rows) and is_packed(results):
        valid = weigh_any_rows(
            block, take_folded(block, rows, fold), repeated(block, weights, fold),
            take_folded(block, results, fold), job,
        )
    across = goes_across(results)
    valid &= weigh_any_rows(
        block, arrange(block, rows, across, 0), arrange(block, weights, across, 0),
        arrange(block, results, across, 0), job,
    )
    if not valid:
        block.part[0] = NOT_A_NUMBER
    return True


def scale_columns(
    cnp.ndarray out, cnp.ndarray table, cnp.ndarray factors, bint divides, cnp.ndarray totals
):
    """Fill `out` with `table` times or over `factors`, and `totals` with the table's column sums.

    The first of those is NaN if any entry is negative.
    """
    cdef Operands job
    describe_operands(&job, out, table, factors, False)
    job.divides = divides
    # Each block has its own sums of the columns, so a block of long rows is larger.
    cdef Plan blocks = plan_rows(&job.first, 2, min(32, job.first.count // 2 + 1))
    add_up(weigh_block, &job, blocks, <double*> cnp.PyArray_DATA(totals), job.first.width)


cdef inline double divide_rows(Rows* rows, Rows* results, bint across) noexcept nogil:
    cdef Py_ssize_t k, start, first, vectors = rows.vectors
    cdef vec x, run, low = splat(0)
    cdef Total total, mass = no_total()
    cdef Tile tile, out
    for first from 0 <= first < rows.count by rows.batch:
        tile, out = fetch(rows, first, across), locate_tile(results, first, across)
        total = no_total()
        for start from 0 <= start < vectors by RUN:
            run = splat(0)
            for k in range(start, min(start + RUN, vectors)):
                x = entry(tile, k, across)
                run, low = run + x, minimum(low, x)
            add_run(&total, run)
        x = row_sum(total.value, across)
        for k in range(vectors):
            set_entry(out, k, entry(tile, k, across) / x, across)
        commit(results, first, out, across)
        x = select(x > 0.0, x, splat(NOT_A_NUMBER))
        add_run(&mass, only(first_lanes(rows_in_tile(rows, first)), x))
    return lane_sum(mass.value) if all_lanes(low >= 0.0) else NOT_A_NUMBER


cdef bint divide_block(const void* address, Block* block) noexcept nogil:
    cdef const Operands* job = <const Operands*> address
    cdef Rows* results = lead(block, &job.out, 0)
    cdef Rows* rows = follow(block, &job.first, results.across)
    block.part[0] = (
        divide_rows(rows, results, True) if rows.across else divide_rows(rows, results, False)
    )
    return True


def divide_by_sums(cnp.ndarray out, cnp.ndarray table):
    """Fill `out` with each row over its sum. Returns the sum of all.

    That is NaN if an entry is negative, or a row is all 0.
    """
    cdef Operands job
    cdef double mass
    describe_operands(&job, out, table, None, False)
    add_up(divide_block, &job, plan_rows(&job.first, 3, 1), &mass, 1)
    return mass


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
    return (
        all_valid(rows, job.tolerance, True) if rows.across
        else all_valid(rows, job.tolerance, False)
    )


def are_distributions(cnp.ndarray table, double tolerance):
    cdef Validation job
    describe_rows(&job.table, table, False)
    job.tolerance = tolerance
    return launch(validate_block, &job, plan_rows(&job.table, 1, 1))
