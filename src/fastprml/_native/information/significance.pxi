# The chance that shuffling the samples of a table gives at least its information, G = N I.
#
# A 2 x 2 table is summed exactly. For a larger one, G is taken to be a shifted gamma variable with
# the same first three cumulants. Each cell adds h(n) = n log(n / m) - (n - m) to G, where n is
# hypergeometric with mean m. The part of h that is linear in n mostly cancels against the fixed
# margins. The rest counts as independent from cell to cell, once it is divided by the cell's
# share of a degree of freedom. For well-filled tables this comes to chi-squared.
#
# Where one row holds most of the samples, its cells only mirror the rest of their columns. The rows
# are then "folded": each cell takes in the h of the rest of its column. So are columns.
#
# Needs: chance.pxi

from libc.math cimport exp, expm1, floor as round_down, lgamma, log, log1p, sqrt

cdef enum:
    EXACT_VARIANCE = 10000  # of a cell, up to which a 2 x 2 table is summed
    NORMAL_MEAN = 24  # of a cell, from which a series gives its moments
    KEPT_CELLS = 256  # whose moments are not worked out twice

cdef struct CellMoments:  # central ones, of d = n - m and of what is left of h after `slope` d
    double slope
    double d2, d3
    double r2, r3, r2_d, r_d2

cdef struct Null:  # G less its mean is taken to be a gamma variable less its mean, plus `shift`
    double shape, scale, shift


cdef double gamma_tail(double shape, double x) noexcept nogil:
    # The regularised upper incomplete gamma function: by series, or by Lentz's continued fraction.
    if x <= 0:
        return 1
    cdef double front = exp(shape * log(x) - x - lgamma(shape)), term = 1 / shape, total = term
    cdef double a, b = x + 1 - shape, c = 1e300, d, i = 0
    if b < 2:
        while term > 1e-14 * total:
            i += 1
            term *= x / (shape + i)
            total += term
        return max(1 - front * total, 0.0)
    d = total = 1 / b
    while i == 0 or abs(c * d - 1) > 1e-14:
        i += 1
        a, b = i * (shape - i), b + 2
        d, c = 1 / (a * d + b), b + a / c
        total *= c * d
    return front * total


cdef inline double cell_information(double count, double mean) noexcept nogil:
    return count * log1p((count - mean) / mean) - (count - mean) if count else mean


cdef inline double others_information(
    double n, double a, double b, double total, bint rest_of_column, bint rest_of_row
) noexcept nogil:
    # The h of some of the other cells of a 2 x 2 table, whose first row and column hold a and b.
    cdef double found = 0
    if rest_of_column:
        found += cell_information(b - n, b * (total - a) / total)
    if rest_of_row:
        found += cell_information(a - n, a * (total - b) / total)
    if rest_of_column and rest_of_row:
        found += cell_information(total - a - b + n, (total - a) * (total - b) / total)
    return found


cdef double fourfold_information(double n, double a, double b, double total) noexcept nogil:
    return cell_information(n, a * b / total) + others_information(n, a, b, total, True, True)


cdef double fourfold_tail(double seen, double a, double b, double total) noexcept nogil:
    # Walks outwards from the mean, on each side of which G only grows.
    cdef double level = fourfold_information(seen, a, b, total) * (1 - 1e-9)
    cdef double n, chance, mass = 0, tail = 0, rest = total - a - b
    cdef bint beyond
    cdef int upwards
    for upwards in range(2):
        n, chance, beyond = round_down(a * b / total), 1, False
        while True:
            if upwards:
                chance *= (a - n) * (b - n) / ((n + 1) * (rest + n + 1))
                n += 1
            if chance <= 1e-14 * tail + 1e-305:
                break
            beyond = beyond or fourfold_information(n, a, b, total) >= level
            mass, tail = mass + chance, tail + chance * beyond
            if not upwards:
                chance *= n * (rest + n) / ((a - n + 1) * (b - n + 1))
                n -= 1
    return tail / mass


cdef CellMoments cell_moments(double a, double b, double total, const bint* folded) noexcept nogil:
    cdef double free = (1 - a / total) * (1 - b / total), sign = 1, scale
    cdef double share = (1 - folded[0] * a / total) * (1 - folded[1] * b / total)
    cdef CellMoments found = CellMoments(0, a * b * free / (total - 1), 0, 0, 0, 0, 0)
    if folded[0] and 2 * a > total:
        a, sign = total - a, -sign
    if folded[1] and 2 * b > total:
        b, sign = total - b, -sign
    cdef double mean = a * b / total
    if mean >= NORMAL_MEAN:
        scale = free * (1 + 1 / (6 * mean)) * total / (total - 1)
        found.r2, found.r3 = scale * scale / 2, scale * scale * scale
        return found
    cdef double chances[MOST_OVERLAP]
    cdef double terms[MOST_OVERLAP]
    cdef double chance = 1, mass = 0, centre = 0, log_mean = log(mean), d, r
    cdef int n, first = <int> max(a + b - total, 0.0), stop = first
    while stop <= mean + 2 or chance > 1e-9 * mass * min(mean, 1.0):
        chances[stop], terms[stop] = chance, stop * (LOGARITHMS[stop] - log_mean - 1)
        if chance:
            terms[stop] += others_information(stop, a, b, total, folded[0], folded[1])
        terms[stop] *= share
        mass, centre = mass + chance, centre + chance * terms[stop]
        found.slope += chance * terms[stop] * (stop - mean)
        chance *= (a - stop) * (b - stop) / ((stop + 1) * (total - a - b + stop + 1))
        stop += 1
    centre, found.slope = centre / mass, found.slope / (mass * found.d2)
    for n in range(first, stop):
        chance, d = chances[n] / mass, n - mean
        r = terms[n] - centre - found.slope * d
        d *= sign
        found.d3 += chance * d * d * d
        found.r2 += chance * r * r
        found.r3 += chance * r * r * r
        found.r2_d += chance * r * r * d
        found.r_d2 += chance * r * d * d
    found.slope *= sign
    return found


cdef bint is_lopsided(Sizes side, double total) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(side.count):
        if 3 * side.sizes[i] > 2 * total:
            return True
    return False


cdef double smallest(Sizes side) noexcept nogil:
    cdef double least = side.sizes[0]
    cdef Py_ssize_t i
    for i in range(1, side.count):
        least = min(least, side.sizes[i])
    return least


cdef Null null_of(
    Sizes rows, Sizes columns, double total, double* row_slopes, double* column_slopes
) noexcept nogil:
    cdef CellMoments kept[KEPT_CELLS]
    cdef CellMoments cell
    cdef double overall = 0, variance = 0, third = 0, step = 0, free, repeats, slope, own
    cdef Py_ssize_t i, j
    cdef bint[2] folded = [is_lopsided(rows, total), is_lopsided(columns, total)]
    cdef bint has_slopes = smallest(rows) * smallest(columns) < NORMAL_MEAN * total
    cdef bint are_kept = has_slopes and rows.count * columns.count <= KEPT_CELLS
    for j in range(columns.count):
        column_slopes[j] = 0
    for i in range(rows.count):
        row_slopes[i] = 0
        for j in range(columns.count if has_slopes else 0):
            cell = cell_moments(rows.sizes[i], columns.sizes[j], total, folded)
            kept[(i * columns.count + j) * are_kept] = cell
            row_slopes[i] += cell.slope * columns.sizes[j] * columns.repeats[j] / total
            column_slopes[j] += cell.slope * rows.sizes[i] * rows.repeats[i] / total
        overall += row_slopes[i] * rows.sizes[i] * rows.repeats[i] / total
    for i in range(rows.count):
        for j in range(columns.count):
            if are_kept:
                cell = kept[i * columns.count + j]
            else:
                cell = cell_moments(rows.sizes[i], columns.sizes[j], total, folded)
            repeats = rows.repeats[i] * columns.repeats[j]
            free = (1 - rows.sizes[i] / total) * (1 - columns.sizes[j] / total)
            slope = cell.slope - row_slopes[i] - column_slopes[j] + overall
            own = repeats * (cell.r2 + slope * slope * cell.d2) / free
            variance += own
            step += own / sqrt(1 + cell.d2)
            third += repeats / (free * free) * (
                cell.r3 + slope * (3 * cell.r2_d + slope * (3 * cell.r_d2 + slope * cell.d3))
            )
    if variance < 1e-12:  # every shuffling gives the same
        return Null(0, 1, 0)
    cdef double scale = max(third / (2 * variance), 0.5), shape = variance / (scale * scale)
    # G moves in steps, which are large where cells hold little: it is shifted by half of one.
    return Null(shape, scale, max(scale, 0.8) * step / variance)


cdef inline double null_tail(Null null, double excess) noexcept nogil:
    # The chance that G is `excess` or more above its mean.
    if not null.shape:
        return 1
    return gamma_tail(null.shape, null.shape + (excess - null.shift) / null.scale)


cdef inline double best_of(double p_value, int tries) noexcept nogil:
    # Sidak's adjustment.
    return p_value if tries == 1 or p_value >= 1 else -expm1(tries * log1p(-p_value))
