# The sums behind reliability curves and temperature scaling.

cdef enum:
    # Most confidences fall in one bin. Several tables keep its sums from waiting on each other.
    TABLES = 4


cdef struct Labels:
    Rows* rows
    real tolerance  # of rows of probabilities; 0 for class indices


cdef Labels read_labels(Arena arena, cnp.ndarray labels, double tolerance, bint across) except *:
    cdef Rows* rows = arena.table(labels, across) if tolerance else arena.column(labels)
    return Labels(rows, tolerance)


cdef inline mask is_class(vec label, Py_ssize_t classes) noexcept nogil:
    return (label >= 0.0) & (label < <real> classes) & (label == floor(label))


cdef inline bint tally_rows(
    Rows* rows, real tolerance, Labels labels, const double* edges, Py_ssize_t bins,
    double* tables, bint across,
) noexcept nogil:
    cdef Py_ssize_t k, lane, slot, first = 0
    cdef real[LANES] confidences, hits
    cdef vec confidence, predicted, label, hit
    cdef double* cell
    cdef mask valid
    cdef RowCheck found
    cdef Tile tile
    while first < rows.count:
        tile = fetch(rows, first, across)
        if across and not tolerance:  # the probability of class 1 of two
            confidence = entry(tile, 0, True)
            hit = fetch_scalars(labels.rows, first, True)
            valid = (confidence >= 0.0) & (confidence <= 1.0) & (hit >= 0.0) & (hit <= 1.0)
        else:
            found = validate_rows(tile, rows.vectors, tolerance, across)
            valid = found.valid
            confidence = found.largest
            predicted = most_probable(tile, rows.vectors, found, across)
            if labels.tolerance:
                tile = fetch(labels.rows, first, across)
                valid = valid & validate_rows(tile, rows.vectors, labels.tolerance, across).valid
                hit = splat(0)
                for k in range(rows.vectors):
                    label = entry(tile, k, across)
                    hit = select(column_numbers(k, across) == predicted, label, hit)
                hit = row_sum(hit, across)
            else:
                label = fetch_scalars(labels.rows, first, across)
                valid = valid & is_class(label, rows.width)
                hit = select(label == predicted, splat(1), splat(0))
        if not all_lanes(valid):
            return False
        store(confidences, confidence)
        store(hits, hit)
        for lane in range(rows_in_tile(rows, first)):
            # The product is at most one bin off what the edges say.
            slot = min(<Py_ssize_t> (<double> confidences[lane] * bins), bins - 1)
            slot += (confidences[lane] > edges[slot + 1]) - (confidences[lane] <= edges[slot])
            cell = tables + (slot * TABLES + (lane & (TABLES - 1))) * 3
            cell[0] += confidences[lane]
            cell[1] += hits[lane]
            cell[2] += 1
        first += rows.batch
    return True


def tally(
    cnp.ndarray probabilities, cnp.ndarray labels, double tolerance, double label_tolerance,
    Py_ssize_t bins,
):
    """The sums of confidence, of hits and of ones in each bin, as (3, bins); None for bad input.

    A `tolerance` of 0 makes each element the probability of class 1 of two.
    """
    cdef Arena arena = new_arena()
    cdef Rows* rows = arena.lead(probabilities) if tolerance else arena.column(probabilities)
    cdef bint valid, across = rows.across
    cdef Labels truth = read_labels(arena, labels, label_tolerance, across)
    cdef double* edges = <double*> arena.allocate((bins + 1) * sizeof(double))
    cdef double* tables = <double*> arena.allocate(bins * TABLES * 3 * sizeof(double))
    cdef cnp.npy_intp[2] shape = [3, bins]
    cdef cnp.ndarray result = cnp.PyArray_ZEROS(2, shape, cnp.NPY_DOUBLE, 0)
    cdef double* sums = <double*> cnp.PyArray_DATA(result)
    cdef Py_ssize_t slot, k
    with nogil:
        for slot in range(1, bins):
            edges[slot] = <double> slot / bins
        edges[0] = -INF
        edges[bins] = INF
        memset(tables, 0, bins * TABLES * 3 * sizeof(double))
        if across:
            valid = tally_rows(rows, tolerance, truth, edges, bins, tables, True)
        else:
            valid = tally_rows(rows, tolerance, truth, edges, bins, tables, False)
        for slot in range(bins):
            for k in range(TABLES * 3):
                sums[k % 3 * bins + slot] += tables[slot * TABLES * 3 + k]
    return result if valid else None


cdef struct Gaps:
    vec mean, curvature


cdef inline Gaps expected_gaps(
    Tile tile, Py_ssize_t vectors, vec top, real beta, bint across
) noexcept nogil:
    """NaN where a logit is NaN or +inf, or all are -inf."""
    cdef ExpScale unit = exp_scale(1, 0)
    # Beyond it the mass is 0. Stopping there keeps an infinite gap out of the products.
    cdef vec farthest = splat(2 * unit.lowest / beta)
    cdef Total masses = no_total(), firsts = no_total(), seconds = no_total()
    cdef vec x, scaled, mass, total, first, second
    cdef Py_ssize_t k, start = 0
    cdef Gaps gaps
    while start < vectors:
        total = first = second = splat(0)
        for k in range(start, min(start + RUN, vectors)):
            x = maximum(entry(tile, k, across) - top, farthest)
            scaled = x * beta
            mass = scaled_exp(scaled, unit)
            total = total + mass
            mass = mass * x
            first = first - mass
            second = fma(mass, scaled, second)
        add_run(&masses, total)
        add_run(&firsts, first)
        add_run(&seconds, second)
        start += RUN
    total = splat(1) / row_sum(masses.value, across)
    gaps.mean = row_sum(firsts.value, across) * total
    gaps.curvature = row_sum(seconds.value, across) * total - gaps.mean * (gaps.mean * beta)
    return gaps


cdef inline vec target_gap(
    Tile tile, Tile targets, Py_ssize_t vectors, vec top, bint across
) noexcept nogil:
    cdef Total masses = no_total(), gaps = no_total()
    cdef Py_ssize_t k
    cdef vec target
    for k in range(vectors):
        target = entry(targets, k, across)
        add_run(&masses, target)
        add_run(&gaps, only(target > 0.0, target * (top - entry(tile, k, across))))
    return row_sum(gaps.value, across) / row_sum(masses.value, across)


cdef inline void accumulate(double* sums, vec x) noexcept nogil:
    cdef real[LANES] lanes
    cdef Py_ssize_t lane
    store(lanes, x)
    for lane in range(LANES):
        sums[lane] += lanes[lane]


cdef inline bint add_gaps(
    Rows* rows, Labels labels, real beta, double* sums, bint across
) noexcept nogil:
    cdef Py_ssize_t k, first = 0, vectors = rows.vectors
    cdef vec top, label, label_gap
    cdef mask valid, live
    cdef Tile tile, targets
    cdef Gaps gaps
    while first < rows.count:
        tile = fetch(rows, first, across)
        top = splat(-INF)
        for k in range(vectors):
            top = maximum(top, entry(tile, k, across))
        top = row_max(top, across)
        gaps = expected_gaps(tile, vectors, top, beta, across)
        label_gap = splat(0)
        if labels.tolerance:
            targets = fetch(labels.rows, first, across)
            valid = validate_rows(targets, vectors, labels.tolerance, across).valid
            label_gap = target_gap(tile, targets, vectors, top, across)
        else:
            label = fetch_scalars(labels.rows, first, across)
            valid = is_class(label, rows.width)
            if across:
                for k in range(vectors):
                    label_gap = select(label == <real> k, top - entry(tile, k, True), label_gap)
            elif all_lanes(valid):
                label_gap = top - (<real*> tile.start)[<Py_ssize_t> lane_max(label)]
        if not all_lanes(valid & (gaps.mean < INF) & (label_gap < INF)):
            return False
        live = first_lanes(rows_in_tile(rows, first))
        accumulate(sums, only(live, label_gap))
        accumulate(sums + LANES, only(live, gaps.mean))
        accumulate(sums + 2 * LANES, only(live, gaps.curvature))
        first += rows.batch
    return True


def gap_sums(cnp.ndarray logits, cnp.ndarray labels, double label_tolerance, double beta):
    """Three sums over rows, of the gap g from a logit up to its row's largest; None for bad input.

    They are of the label's g, and of the mean of g and `beta` times its variance under
    `softmax(beta logits)`.
    """
    cdef Arena arena = new_arena()
    cdef Rows* rows = arena.lead(logits, -INF)
    cdef Labels truth = read_labels(arena, labels, label_tolerance, rows.across)
    cdef double[3 * LANES] lanes
    cdef double[3] sums = [0, 0, 0]
    cdef Py_ssize_t k
    cdef bint valid
    with nogil:
        memset(lanes, 0, sizeof(lanes))
        if rows.across:
            valid = add_gaps(rows, truth, beta, lanes, True)
        else:
            valid = add_gaps(rows, truth, beta, lanes, False)
        for k in range(3 * LANES):
            sums[k // LANES] += lanes[k]
    return (sums[0], sums[1], sums[2]) if valid else None
