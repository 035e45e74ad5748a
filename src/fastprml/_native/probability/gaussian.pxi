# The Gaussian's density and divergence.
#
# Needs: tiles/operands.pxi, tiles/blocks.pxi, tiles/rows.pxi, tiles/output.pxi,
#   tiles/reductions.pxi, tiles/multiply.pxi

cimport numpy as cnp
from libc.math cimport log, log1p

from fastprml._native.run.pool cimport Block, add_up
from fastprml._native.simd.exponential cimport full_exp
from fastprml._native.simd.vector cimport (
    LANES, all_lanes, fma, half_difference, load, splat, store, vec,
)


cdef struct Density:
    Rows* points
    Rows* mean
    Rows* scales  # 1 / sd, where the covariance is diagonal
    const double* whitening  # otherwise the inverse of its Cholesky factor
    double* scratch
    double log_peak
    bint exponentiate
    Output out


cdef inline vec density_of(const Density* job, vec exponent) noexcept nogil:
    exponent = exponent + job.log_peak
    return full_exp(exponent) if job.exponentiate else exponent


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
        write_lanes(job.out, first, count - first if across else 1, density_of(&job, total))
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
            write_lanes(job.out, row * width + k * LANES, width - k * LANES, density_of(&job, z))
    return all_lanes(faults <= 0.0)


cdef struct DensityJob:
    Density start  # of each block
    Table points, mean, scales
    bint scalar


cdef bint density_block(const void* address, Block* block) noexcept nogil:
    cdef const DensityJob* whole = <const DensityJob*> address
    cdef Density job = whole.start
    cdef bint full = job.whitening != NULL
    if whole.scalar:
        job.points = elements(block, &whole.points)
    else:
        job.points = follow(block, &whole.points, True) if full else lead(block, &whole.points, 0)
    cdef bint clean, across = job.points.across
    job.mean, job.scales = follow(block, &whole.mean, across), follow(block, &whole.scales, across)
    job.scratch = vectors_in(block, 2 * job.mean.width if full else 0)
    job.out = from_row(job.out, block.start)
    if whole.scalar:
        clean = fill_scalar_log_density(job)
    elif full:
        clean = fill_log_density(job, True, True)
    else:
        clean = (
            fill_log_density(job, False, True) if across else fill_log_density(job, False, False)
        )
    block.part[0] = not clean
    return True


def log_density(
    cnp.ndarray points, cnp.ndarray mean, cnp.ndarray whitening, double log_peak,
    bint exponentiate, cnp.ndarray out
):
    """Fill `out` with `log_peak - |whitening (x - mean)|^2 / 2`, or its exp. False for a NaN.

    `whitening` is a diagonal or a lower triangle. With a 0-d `mean`, each element is a point.
    """
    cdef DensityJob job
    cdef bint full = cnp.PyArray_NDIM(whitening) == 2
    cdef double faults
    job.scalar = not cnp.PyArray_NDIM(mean)
    describe_rows(&job.points, points, job.scalar)
    describe_rows(&job.mean, mean, False)
    describe_rows(&job.scales, None if full else whitening, False)
    job.start = Density(
        NULL, NULL, NULL, NULL, NULL, log_peak, exponentiate,
        output(out)
    )
    if full:
        job.start.whitening = <double*> cnp.PyArray_DATA(whitening)
    add_up(
        density_block, &job,
        plan_rows(&job.points, 2 + 4 * exponentiate + full * job.mean.width // 16, 1 + full),
        &faults, 1
    )
    return not faults


def scale_divergence(cnp.ndarray own, cnp.ndarray other):
    """The sum of `r^2 - 1 - 2 log r` over the ratios `r = own / other`. No term is negative."""
    cdef double a, b, excess, rest, total = 0
    cdef Py_ssize_t k
    for k in range(cnp.PyArray_SIZE(own)):
        a = (<double*> cnp.PyArray_GETPTR1(own, k))[0]
        b = (<double*> cnp.PyArray_GETPTR1(other, k))[0]
        excess = (a - b) / b
        if abs(excess) < 5e-4:  # excess - log r cancels, so take its series
            rest = excess * excess * (0.5 - excess * (1 / 3.0 - excess * (0.25 - excess / 5)))
        else:
            rest = excess - (log1p(excess) if abs(excess) < 0.5 else log(a) - log(b))
        total += excess * excess + 2 * rest
    return total
