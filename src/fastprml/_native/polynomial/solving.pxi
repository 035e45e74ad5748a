# The small solve, in double-double, and the estimates of error that decide whether it is final.
#
# Needs: reading.pxi, state.pxi

from fastprml._native.polynomial.products cimport triangle
from fastprml._native.simd.double_double cimport (
    as_dd, dd, dot, either, exact_sum, inverse_root, negated, plus, renormalize, scaled, times,
)
from fastprml._native.simd.vector cimport (
    absolute, fma, mask, maximum, minimum, splat, square_root, vec,
)

cdef enum:
    PROBES = 5

cdef struct Errors:  # of a step, in the norm of the weighted residuals
    vec from_sums  # shrinks when the pass is repeated from the new coefficients
    vec from_residuals  # shrinks only in double-double
    vec step_size
    vec data_size

# Standard errors have a relative error of about the condition number times the roundoff.
cdef double SAMPLED_CONDITION_LIMIT = 3e5
cdef double CONDITION_LIMIT = 1e6
cdef double EXACT_CONDITION_LIMIT = 1e13  # bands are computed from a rounded whitener
cdef double SOLVE_CONDITION_LIMIT = 1e21
# A wider spread of the weights' roots, times the root of the condition, hides errors at light rows.
cdef double STIFF_ROOTS = 3e3


cdef void expand_in_powers(const Model* model, Design* design) noexcept nogil:
    cdef int terms = model.terms, j, k, parent, lower
    cdef dd* c = design.to_powers
    cdef dd constant, slope, entry
    c[0] = as_dd(splat(1))
    for k in range(1, terms):
        constant = scaled(exact_sum(splat(model.zero), -design.node[k - 1]), design.scale[k])
        slope = as_dd(design.scale[k] * model.unit)
        parent = parent_of(model, k)
        for j in range(k + 1):
            entry = times(c[j * terms + parent], constant) if j <= parent else as_dd(splat(0))
            lower = lower_of(model, j, variable_of(model, k))
            if 0 <= lower <= parent:
                entry = plus(entry, times(c[lower * terms + parent], slope))
            c[j * terms + k] = renormalize(entry)


cdef inline dd ridge_of(const Model* model, const Design* design, dd value) noexcept nogil:
    # In two steps, since the normalised ridge itself may be out of range.
    cdef dd root = as_dd(design.scale[0] * model.ridge_root)
    return times(times(value, root), root)


cdef inline dd to_power(
    const Model* model, const Design* design, int j, const dd* a, Py_ssize_t step, int count
) noexcept nogil:
    # The coefficient of x^j in the first `count` terms.
    return dot(design.to_powers + j * (model.terms + 1), 1, a + j * step, step, count - j)


cdef void factorize(
    const Model* model, Design* design, const vec* totals, dd* work
) noexcept nogil:
    # Orthonormalises the terms one by one, which gives the inverse of the Cholesky factor.
    cdef int terms = model.terms, first = model.first, low = model.first_penalized, i, j, k
    cdef const dd* packed = sums_in(totals) + terms + 1
    cdef dd* f = design.whitener
    cdef dd* column = work
    cdef dd* overlap = work + terms
    cdef vec* diagonal = <vec*> (work + 2 * terms)
    cdef dd entry, inverse
    cdef vec spread
    for i in range(TALLIES):
        design.tallies[i] = totals[i]
    expand_in_powers(model, design)
    for k in range(terms):
        for j in range(k + 1):
            entry = packed[triangle(k) + j]
            design.gram[j * terms + k] = design.gram[k * terms + j] = entry
            if model.ridge_root:
                entry = renormalize(plus(entry, ridge_of(model, design, dot(
                    design.to_powers + low * terms + j, terms,
                    design.to_powers + low * terms + k, terms, j + 1 - low,
                ))))
            column[j] = entry
            f[j * terms + k] = as_dd(splat(0))
        design.norm[k], diagonal[k] = square_root(packed[triangle(k) + k].high), column[k].high
        if k < first:
            continue
        for j in range(k):
            overlap[j] = dot(f + j, terms, column, 1, j + 1)
        inverse = inverse_root(
            renormalize(plus(column[k], negated(dot(overlap, 1, overlap, 1, k))))
        )
        for i in range(k):
            f[i * terms + k] = negated(
                times(dot(f + i * terms + i, 1, overlap + i, 1, k - i), inverse)
            )
        f[k * terms + k] = inverse
    design.condition = design.solve_condition = splat(0)
    for j in range(first, terms):
        spread = splat(0)
        for k in range(j, terms):
            spread = fma(f[j * terms + k].high, f[j * terms + k].high, spread)
        design.condition = fma(spread, design.gram[j * terms + j].high, design.condition)
        design.solve_condition = fma(spread, diagonal[j], design.solve_condition)
    # The effective number of parameters is tr(inverse * Gram) = terms - tr(inverse * penalty).
    entry = as_dd(splat(0))
    for k in range(terms if model.ridge_root else 0):
        for j in range(low, k + 1):
            inverse = to_power(model, design, j, f + k, terms, k + 1)
            entry = plus(entry, times(ridge_of(model, design, inverse), inverse))
    design.freedom = maximum(
        renormalize(
            plus(as_dd(design.tallies[<int> COUNT] - <double> (terms - first)), entry)
        ).high, splat(0)
    )


cdef vec spread_at(const Design* design, int terms, vec x, vec* term) noexcept nogil:
    cdef vec total = splat(0), whitened
    cdef int k, j
    for k in range(terms):
        term[k] = term[k - 1] * ((x - design.node[k - 1]) * design.scale[k]) if k else splat(1)
        whitened = splat(0)
        for j in range(k + 1):
            whitened = fma(design.whitener[j * terms + k].high, term[j], whitened)
        total = fma(whitened, whitened, total)
    return square_root(total)


cdef inline vec probe(vec lowest, vec highest, int number) noexcept nogil:
    # The ends of x, and places between them that are unlikely to be nodes. Light rows may lie
    # there, where the terms far outgrow their size on the other rows.
    cdef double[PROBES] shares = [0, 1, 0.13, 0.47, 0.81]
    return lowest * (1 - shares[number]) + highest * shares[number]


cdef Errors step(const Model* model, Batch* tile, dd* work) noexcept nogil:
    # Newton's step from the coefficients that the last pass took residuals of.
    cdef const Design* design = tile.design
    cdef int terms = model.terms, low = model.first_penalized, j, k
    cdef dd* a = tile.coefficients
    cdef const dd* gradient = sums_in(tile.totals)
    cdef dd* descent = work
    cdef dd* spare = work + terms
    cdef dd* change = work + 2 * terms
    cdef dd residual_sum = gradient[terms]
    cdef vec residual_norm = square_root(residual_sum.high), fitted = splat(0), moved = splat(0)
    cdef mask usable = design.failure == <double> SOLVED
    cdef double roundoff = ROUNDOFF * ROUNDOFF if tile.stage == EXACT_SUMS else ROUNDOFF
    cdef Errors errors
    # A penalised intercept can pull the curve far from y, and later passes then cancel in this.
    if tile.passes == 1 or not (model.ridge_root and low == 0):
        tile.total_sum = total_sum(model, tile, spare)
    for k in range(terms):
        descent[k] = gradient[k]
    if model.ridge_root:
        for j in range(low, terms):
            spare[j] = ridge_of(model, design, to_power(model, design, j, a, 1, terms))
        for k in range(low, terms):
            descent[k] = renormalize(plus(descent[k], negated(
                dot(design.to_powers + low * terms + k, terms, spare + low, 1, k + 1 - low)
            )))
    for k in range(terms):
        spare[k] = dot(design.whitener + k, terms, descent, 1, k + 1)
    for k in range(terms):
        change[k] = dot(design.whitener + k * (terms + 1), 1, spare + k, 1, terms - k)
        change[k] = either(usable, change[k], as_dd(splat(0)))
        moved = fma(absolute(change[k].high), design.norm[k], moved)
        if k:  # the level is taken from y before anything is rounded
            fitted = fma(absolute(a[k].high), design.norm[k], fitted)
        a[k] = renormalize(plus(a[k], change[k]))
    for k in range(terms):  # the gradient that remains: 0 without ridge
        descent[k] = as_dd(splat(0))
        if model.ridge_root:
            descent[k] = renormalize(
                plus(gradient[k], negated(dot(design.gram + k * terms, 1, change, 1, terms)))
            )
        residual_sum = plus(residual_sum, negated(times(change[k], plus(gradient[k], descent[k]))))
    tile.residual_sum = maximum(renormalize(residual_sum).high, splat(0))
    tile.explained_sum = renormalize(plus(tile.total_sum, negated(residual_sum))).high
    errors.step_size = moved + (splat(0) if tile.stage == EXACT_SUMS else residual_norm)
    errors.from_sums = square_root(design.condition) * fma(
        moved, splat(design.roundoff), residual_norm * roundoff
    )
    # In double-double this is 1e-32 of the data, and no further pass would lessen it.
    errors.from_residuals = (fitted + residual_norm) * (ROUNDOFF if tile.stage == SUMS else 0)
    errors.data_size = fma(absolute(a[0].high), design.norm[0], fitted)
    return errors


cdef inline dd total_sum(const Model* model, const Batch* tile, dd* centred) noexcept nogil:
    # Of the squares of y, about its mean where there is an intercept.
    cdef const dd* gradient = sums_in(tile.totals)
    cdef const dd* gram = tile.design.gram
    cdef int terms = model.terms, k
    cdef dd total = gradient[terms]
    for k in range(terms):
        centred[k] = tile.coefficients[k]
    if not model.first:  # the total is least at the mean, so float64 is enough for it
        centred[0] = as_dd(
            -(gradient[0].high + dot(gram + 1, 1, centred + 1, 1, terms - 1).high) / gram[0].high
        )
    for k in range(terms):
        total = plus(total, times(centred[k], plus(
            scaled(plus(gradient[k], dot(gram + k * terms, 1, centred, 1, k)), splat(2)),
            times(gram[k * terms + k], centred[k]),
        )))
    return renormalize(total)


cdef inline mask within_tolerance(
    const Problem* problem, Batch* tile, Errors errors, bint after_repeat
) noexcept nogil:
    # Coefficients to 1e-9 of their standard errors and the residual sum to 1e-11, each with a
    # factor of 2 in hand over estimates that assume every rounding error has the same sign.
    cdef const Design* design = tile.design
    cdef vec error = errors.from_residuals
    cdef vec norm = square_root(tile.residual_sum)
    cdef vec noise = norm / square_root(maximum(design.freedom, splat(1)))
    cdef vec sum_error = norm * errors.from_residuals * 2.0
    cdef bint exact = tile.stage == EXACT_SUMS
    cdef double roundoff = design.roundoff if exact else ROUNDOFF
    if problem.weighting == SIGMA and not exact:
        noise = minimum(noise, tile.y_scale * design.scale[0])
    if not after_repeat:
        error = error + errors.from_sums
        sum_error = fma(errors.step_size * roundoff, errors.step_size, sum_error)
    cdef mask within = (error <= noise * 5e-10) & (sum_error <= tile.residual_sum * 5e-12)
    # And fitted values to 1e-11 of the size of y. Where a light row lies far out the terms can far
    # outgrow y, so they are no measure of it, and double-double may need a repeat too.
    cdef mask outgrows_y
    cdef vec reach = design.reach * design.norm[0]
    cdef vec y_size = square_root(absolute(tile.total_sum.high))
    y_size = fma(absolute(tile.coefficients.high), design.norm[0], y_size)
    if not exact:
        within = within & (error * reach <= (errors.data_size + norm) * 5e-12)
    if tile.passes < 5:
        outgrows_y = (reach > 256.0) | (errors.data_size > y_size * 16.0)
        within = within & (~outgrows_y | (error * reach <= y_size * 1e-12))
    return within


cdef inline mask fits_exactly(const Batch* tile, Errors errors) noexcept nogil:
    # Whether the residuals vanish, far below the rounding of y itself.
    cdef vec doubt = errors.step_size * square_root(splat(tile.design.roundoff))
    return square_root(tile.residual_sum) + doubt + errors.from_sums <= errors.data_size * 1e-27
