# The Gaussian's density and divergence.

from libc.math cimport log, log1p

from fastprml._native.simd.vector cimport half_difference


cdef struct Density:
    Rows* points
    Rows* mean
    Rows* scales  # 1 / sd, where the covariance is diagonal
    const double* whitening  # otherwise the inverse of its Cholesky factor
    double* scratch
    double log_peak
    Output out


cdef inline bint fill_log_density(Density job, bint full, bint across) noexcept nogil:
    cdef Py_ssize_t k, first = 0, vectors = job.points.vectors, count = job.points.count
    cdef Tile point, scales, mean = fetch(job.mean, 0, across)
    cdef double* whitened = job.scratch + vectors * LANES * full
    cdef vec z, total, faults = splat(0)
    if not full:
        scales = fetch(job.scales, 0, across)
    while first < count:
        point = fetch(job.points, first, across)
        total = splat(0)
        if full:
            for k in range(vectors):
                z = half_difference(entry(point, k, True), entry(mean, k, True))
                store(job.scratch + k * LANES, z)
            multiply(job.whitening, vectors, vectors, True, job.scratch, whitened)
        for k in range(vectors):
            if full:
                z = load(whitened + k * LANES)
            else:
                z = half_difference(entry(point, k, across), entry(mean, k, across))
                z = z * entry(scales, k, across)
            total = fma(z, z * -2.0, total)
        total = row_sum(total, across)
        faults = faults + total  # no term is positive, so this is NaN only if one of them is
        write(job.out, first, count - first if across else 1, total + job.log_peak)
        first += LANES if across else 1
    return all_lanes(faults <= 0.0)


cdef inline bint fill_scalar_log_density(Density job) noexcept nogil:
    cdef Py_ssize_t row, k, width = job.points.width
    cdef double mean = (<double*> job.mean.data)[0], scale = (<double*> job.scales.data)[0]
    cdef vec z, faults = splat(0)
    cdef Tile points
    for row in range(job.points.count):
        points = fetch(job.points, row, False)
        for k in range(job.points.vectors):
            z = half_difference(entry(points, k, False), splat(mean)) * scale
            z = z * (z * -2.0)
            faults = faults + z
            write(job.out, row * width + k * LANES, width - k * LANES, z + job.log_peak)
    return all_lanes(faults <= 0.0)


def log_density(
    cnp.ndarray points, cnp.ndarray mean, cnp.ndarray whitening, double log_peak, cnp.ndarray out
):
    """Fill `out` with `log_peak - |whitening (x - mean)|^2 / 2`. False if any result is NaN.

    `whitening` is a diagonal or a lower triangle. With a 0-d `mean`, each element is a point.
    """
    cdef Arena arena = new_arena()
    cdef bint clean, full = cnp.PyArray_NDIM(whitening) == 2
    cdef bint scalar = not cnp.PyArray_NDIM(mean)
    cdef Density job
    if scalar:
        job.points = arena.elements(points)
    else:
        job.points = arena.table(points, True) if full else arena.lead(points)
    cdef bint across = job.points.across
    job.mean = arena.table(mean, across)
    job.log_peak = log_peak
    job.out = output(out)
    job.scratch = arena.vectors(2 * job.mean.width if full else 0)
    if full:
        job.whitening = <const double*> cnp.PyArray_DATA(whitening)
    else:
        job.scales = arena.table(whitening, across)
    with nogil:
        if scalar:
            clean = fill_scalar_log_density(job)
        elif full:
            clean = fill_log_density(job, True, True)
        elif across:
            clean = fill_log_density(job, False, True)
        else:
            clean = fill_log_density(job, False, False)
    return clean


def scale_divergence(cnp.ndarray own, cnp.ndarray other):
    """The sum of `r^2 - 1 - 2 log r` over the ratios `r = own / other`. No term is negative."""
    cdef Arena arena = new_arena()
    cdef Rows* above = arena.column(own)
    cdef Rows* below = arena.column(other)
    cdef double a, b, excess, rest, total = 0
    cdef Py_ssize_t k
    with nogil:
        for k in range(above.count):
            a, b = scalar_at(above, k), scalar_at(below, k)
            excess = (a - b) / b
            if abs(excess) < 5e-4:  # excess - log r cancels, so take its series
                rest = excess * excess * (0.5 - excess * (1 / 3.0 - excess * (0.25 - excess / 5)))
            else:
                rest = excess - (log1p(excess) if abs(excess) < 0.5 else log(a) - log(b))
            total += excess * excess + 2 * rest
    return total
