# The labels and weights of a categorical loss: reading them, checking them, and the sums over rows.
#
# Needs: tiles/operands.pxi, tiles/weights.pxi, tiles/panels.pxi, row_stats.pxi, sweeps.pxi,
#   rows.pxi

cimport numpy as cnp

from fastprml._native.simd.doubles cimport (
    DOUBLE_LANES, doubles, doubles_all, doubles_floor, doubles_load, doubles_mask, doubles_only,
    doubles_store, narrow,
)
from fastprml._native.simd.vector cimport LANES, NOT_A_NUMBER, real, select, splat, store, vec


cdef int describe_targets(RowJob* job, targets) except -1:
    cdef cnp.ndarray labels = targets.labels, class_weights = targets.class_weights
    cdef double smoothing = targets.smoothing, class_total = job.logits.width
    cdef Py_ssize_t k
    if cnp.PyArray_NDIM(labels) < job.walk.ndim:
        describe(&job.indices, labels, &job.walk, False)
    else:
        describe_table(&job.other, labels, &job.walk)
    describe(&job.weights, targets.weights, &job.walk, False)
    if class_weights is not None:
        job.settings.class_weights = <real*> cnp.PyArray_DATA(class_weights)
        job.settings.class_step, class_total = 1, 0
        for k in range(job.logits.width if smoothing else 0):
            class_total += job.settings.class_weights[k]
    job.read_labels, job.ignored, job.tolerance = read_labels, targets.ignored, targets.tolerance
    job.kept, job.settings.spread = 1 - smoothing, smoothing / job.logits.width
    job.spread_weight = smoothing * class_total / job.logits.width
    return 0


cdef void read_indices(const RowJob* job, Work* work) noexcept nogil:
    # An ignored row gets weight 0. The LABEL counts from the piece's start, and may be outside it.
    cdef const Panel* panel = &work.panel
    cdef double* indices = work.indices
    cdef Py_ssize_t i
    cdef double n_classes = panel.n_classes, first = panel.first_class, ignored = job.ignored
    cdef Py_ssize_t padded = whole_vectors(panel.count)
    cdef doubles index, weight
    cdef doubles_mask known, valid = every_lane()
    read_doubles(&job.indices, panel.first, panel.count, indices)
    for i from 0 <= i < padded by DOUBLE_LANES:
        index = doubles_load(indices + i)
        weight = doubles_only(index != ignored, doubles_load(work.weights + i))
        known = (index >= 0.0) & (index < n_classes) & (doubles_floor(index) == index)
        valid = valid & (known | (weight == 0.0))
        doubles_store(work.weights + i, weight)
        index = doubles_only(known, index)
        doubles_store(indices + i, index)
        narrow(work.row_stats[LABEL] + i, index - first)
    work.totals.valid &= doubles_all(valid)
    if job.settings.class_step:
        for i in range(panel.count):
            work.row_stats[SHARE][i] = work.settings.class_weights[
                <Py_ssize_t> indices[i] - panel.first_class
            ]


cdef void read_labels(const RowJob* job, Work* work) noexcept nogil:
    read_weights(&job.weights, work.panel.first, work.panel.count, work.weights, &work.totals)
    if job.indices.data:
        read_indices(job, work)


cdef inline void pick(Line* line, Py_ssize_t i, vec z, RowTerms* sums) noexcept nogil:
    sums.first = select(line.label == 0.0, z, sums.first)
    line.label = line.label - 1.0


cdef void pick_labelled(Work* work) noexcept nogil:
    # Sets PICKED to the prediction for each row's label.
    cdef Py_ssize_t n, label
    cdef Lines lines = work.logits
    if work.panel.across:
        lines.ahead.per_line = lines.ahead.per_vector = 0  # a slower sweep fetches the next panel
        sum_lines(pick, 1, False, True, work, lines, PEAK, PICKED)
        return
    for n in range(work.panel.lines):
        label, work.row_stats[PICKED][n] = <Py_ssize_t> work.row_stats[LABEL][n], 0
        if 0 <= label < work.panel.length:
            work.row_stats[PICKED][n] = lines.start[n * lines.pitch + label]


cdef inline vec add_mass(const Line* line, Py_ssize_t i, vec t, RowTerms* sums) noexcept nogil:
    # Adds to MASS, which a bad entry makes NaN, and to SHARE. Gives c t.
    sums.first = sums.first + select(
        (t >= 0.0) & (t <= line.settings.highest), t, splat(NOT_A_NUMBER)
    )
    t = t * class_weight(line, i)
    sums.second = sums.second + t
    return t


cdef inline void add_probabilities(Line* line, Py_ssize_t i, vec p, RowTerms* sums) noexcept nogil:
    add_mass(line, i, p, sums)


cdef void sum_probabilities(Work* work, Lines lines, int into) noexcept nogil:
    sum_terms(add_probabilities, 2, False, work, lines, PEAK, into)


cdef void normalise_targets(const RowJob* job, Work* work) noexcept nogil:
    cdef Py_ssize_t i, count = work.panel.count
    cdef vec mass
    if not job.other.rows.data:
        return
    check_range(
        work.row_stats[MASS], 1 - job.tolerance, 1 + job.tolerance, work.weights, count,
        &work.totals
    )
    for i from 0 <= i < count by LANES:
        mass = at(work, MASS, i)
        store(work.row_stats[SHARE] + i, at(work, SHARE, i) / mass)
        store(work.row_stats[PICKED] + i, at(work, PICKED, i) / mass)
        store(work.row_stats[TARGET_GAIN] + i, splat(job.kept) / mass)


cdef void tally_rows(const RowJob* job, Work* work) noexcept nogil:
    # Weights each row's VALUE, and adds it to the totals unless it is wanted apart.
    cdef Py_ssize_t count = work.panel.count
    if job.hessian.rows.data or work.panel.first_class:
        return
    if job.per_row.data:
        apply_weights(work.weights, work.row_stats[VALUE], count)
        return
    work.totals.weight += weighted_sum(
        work.weights, &work.row_stats[SHARE][0] if job.settings.class_step else NULL, count
    )
    if job.reads_logits:
        work.totals.loss += weighted_sum(work.weights, work.row_stats[VALUE], count)


cdef void targets_sweep(const RowJob* job, Work* work) noexcept nogil:
    if job.other.rows.data:
        sum_probabilities(work, work.other, MASS)


cdef void targets_finish(const RowJob* job, Work* work) noexcept nogil:
    normalise_targets(job, work)
    tally_rows(job, work)


def check_targets(cnp.ndarray logits, int axis, targets, bint read_rows):
    """The totals without the losses. Soft targets count as valid unless it is to `read_rows`."""
    cdef RowJob job
    start_job(&job, logits, axis, 1)
    describe_targets(&job, targets)
    job.reads_logits = job.finds_peaks = False
    if not read_rows:
        job.other.rows.data = NULL
    return as_tuple(run_rows(&job, Formula(targets_sweep, targets_finish, NULL)))
