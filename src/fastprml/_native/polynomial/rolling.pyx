"""Fits to a window of rows about each row, in a time that does not grow with the window.

Consecutive windows share a row, their pivot. Each is a stretch that ends before the pivot and one
that starts there, so two running sums outwards from the pivot give the moments of them all. No row
is ever subtracted, and none outside a window touches its sums. x and y count from the pivot's.

A stretch whose moments would cancel is summed again in double-double. A window that even those
cannot settle gets infinity, and is left to the solver of ranges.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t

from fastprml._native.run.pool cimport Block, Plan, add_up, limited, plan, scratch
from fastprml._native.simd.double_double cimport (
    as_dd, dd, either, exact_sum, lanes_of, negated, pair, plus, renormalize, scaled, times,
)
from fastprml._native.simd.sums cimport first_lanes, lane_numbers
from fastprml._native.simd.vector cimport (
    INF, LANES, NOT_A_NUMBER, absolute, all_lanes, any_lane, fma, fnma, from_bits, is_nan, lane_max,
    load, load_first, mask, maximum, only, prefetch, select, splat, splat_word, store, store_first,
    to_bits, vec, words,
)

cnp.import_array()

cdef extern from * nogil:
    """
    template <int lanes, class V> CYTHON_INLINE V shifted(V v, bool up) {
        constexpr int bytes = 8 * (lanes % V::size);
        auto bits = xsimd::bitwise_cast<uint64_t>(v);
        bits = up ? xsimd::slide_left<bytes>(bits) : xsimd::slide_right<bytes>(bits);
        return xsimd::bitwise_cast<double>(bits);
    }
    template <class V> CYTHON_INLINE V shifted_by(V v, int lanes, bool up) {
        return lanes == 1 ? shifted<1>(v, up) : lanes == 2 ? shifted<2>(v, up) : shifted<4>(v, up);
    }
    #define ticks_as_floats(bits) xsimd::to_float(xsimd::bitwise_cast<int64_t>(bits))
    """
    vec shifted_by(vec, int lanes, bint up)  # towards higher or lower lanes, with zeros behind
    vec ticks_as_floats(words)

cdef enum:
    MOST_TERMS = 14  # past which even double-double moments cancel
    MOST_SUMS = 3 * MOST_TERMS  # the count, the moments of x, and those of y
    PLAIN_TERMS = 5  # up to which float64 is worth trying

cdef struct Windows:
    const double* x  # or int64 ticks, or NULL for the row numbers
    const double* y
    const double* weights  # or NULL
    double* out
    const Py_ssize_t* firsts  # the first and last rows of windows that span some x, or NULL
    const Py_ssize_t* lasts
    Py_ssize_t rows, width  # no window has more than `width` rows
    Py_ssize_t lead  # how far a counted window reaches past its row
    Py_ssize_t x_step, weight_step  # from one series to the next
    Py_ssize_t step, pieces  # each series is cut into pieces of `step` rows
    int terms, order
    bint ticks, omit, centred
    double min_rows, unit
    double allowance  # the error that is allowed, over the roundings that a sum gathers

cdef struct Answer:
    vec value
    mask sound

cdef struct Stretch:  # the rows whose windows share a pivot
    Py_ssize_t start, stop, first, pivot, last
    double scale, level  # of x, and of y
    double* sums  # a line for each sum, then for each low part
    Py_ssize_t pitch


# Arithmetic in double-double if `exact`, and else on the high parts alone.

cdef inline dd add(dd a, dd b, bint exact) noexcept nogil:
    return plus(a, b) if exact else as_dd(a.high + b.high)


cdef inline dd multiply(dd a, dd b, bint exact) noexcept nogil:
    return times(a, b) if exact else as_dd(a.high * b.high)


cdef inline dd add_product(dd total, dd a, dd b, bint exact) noexcept nogil:
    if exact:
        return renormalize(plus(total, times(a, b)))
    return as_dd(fma(a.high, b.high, total.high))


cdef inline dd reciprocal(dd a, bint exact) noexcept nogil:
    cdef dd guess = as_dd(splat(1) / a.high)
    if not exact:
        return guess
    return add_product(guess, guess, add_product(as_dd(splat(1)), negated(a), guess, True), True)


cdef inline Py_ssize_t last_of(const Windows* job, Py_ssize_t row) noexcept nogil:
    if job.lasts:
        return job.lasts[row]
    return min(max(row + job.lead, job.width - 1), job.rows - 1) if job.centred else row


cdef inline Py_ssize_t first_of(const Windows* job, Py_ssize_t row) noexcept nogil:
    return job.firsts[row] if job.firsts else max(last_of(job, row) - job.width + 1, 0)


cdef inline dd places_at(
    const Windows* job, const Stretch* run, Py_ssize_t row, Py_ssize_t count, bint exact
) noexcept nogil:
    if not job.x:
        return as_dd((lane_numbers() + <double> (row - run.pivot)) * run.scale)
    cdef vec origin = splat(job.x[run.pivot]), x = load_first(job.x + row, count, origin)
    cdef words ticks = to_bits(x) - to_bits(origin), low = ticks & splat_word(0xFFFF)
    if not exact:
        return as_dd((ticks_as_floats(ticks) if job.ticks else x - origin) * run.scale)
    if job.ticks:
        return scaled(
            exact_sum(ticks_as_floats(ticks - low), ticks_as_floats(low)), splat(run.scale)
        )
    return scaled(exact_sum(x, -origin), splat(run.scale))


cdef inline dd shifted_pair(dd value, int lanes, bint up) noexcept nogil:
    return pair(shifted_by(value.high, lanes, up), shifted_by(value.low, lanes, up))


cdef inline vec moved_up(vec values, Py_ssize_t lanes) noexcept nogil:
    cdef double line[16]
    store(line, splat(0))
    store(&line[lanes], values)
    return load(line)


cdef inline void accumulate(
    const Stretch* run, dd value, int line, Py_ssize_t at, bint up, bint exact, dd* carried
) noexcept nogil:
    cdef double* out = run.sums + (2 * line if exact else line) * run.pitch + at
    cdef int end = LANES - 1 if up else 0
    value = add(value, shifted_pair(value, 1, up), exact)
    if LANES > 2:
        value = add(value, shifted_pair(value, 2, up), exact)
    if LANES > 4:
        value = add(value, shifted_pair(value, 4, up), exact)
    cdef dd total = pair(splat(lanes_of(&value.high)[end]), splat(lanes_of(&value.low)[end]))
    value, carried[line] = add(carried[line], value, exact), add(carried[line], total, exact)
    store(out, value.high)
    if exact:
        store(out + run.pitch, value.low)


cdef inline void sum_outwards(
    const Windows* job, const Stretch* run, int terms, bint weighted, bint exact, bint up,
    bint of_x,
) noexcept nogil:
    # Row r's sum is at r - first going down, and a vector further on going up. Zeros lie between.
    cdef dd carried[MOST_SUMS]
    cdef dd place, power, target
    cdef vec y, weight = splat(1)
    cdef Py_ssize_t row = run.pivot if up else run.pivot - LANES, at, count, start
    cdef int k
    for k in range(3 * terms):
        carried[k] = as_dd(splat(0))
    while (row <= run.last) if up else (row + LANES > run.first):
        start = max(row, 0)
        count = min(row + LANES, job.rows) - start
        y = load_first(job.y + start, count, splat(run.level))
        if up:
            prefetch(job.y + row + 512)
            prefetch(job.x + row + 512 if job.x else job.y)
            prefetch(job.out + row + 256)
        place = places_at(job, run, start, count, exact)
        if weighted:
            weight = load_first(job.weights + start, count, splat(0)) if job.weights else splat(1)
            weight = only((weight > 0.0) & ~is_nan(y) & first_lanes(count), weight)
            y = select(weight > 0.0, y, splat(run.level))
            place = either(weight > 0.0, place, as_dd(splat(0)))
        if row < 0:
            y, weight = moved_up(y, -row), moved_up(weight, -row)
            place = pair(moved_up(place.high, -row), moved_up(place.low, -row))
        at = row - run.first + (LANES if up else 0)
        target = exact_sum(y, splat(-run.level)) if exact else as_dd(y - run.level)
        power = as_dd(weight)
        if weighted:
            accumulate(run, as_dd(only(weight > 0.0, splat(1))), 0, at, up, exact, carried)
        for k in range(2 * terms - 1):
            if of_x and (k or weighted):
                accumulate(run, power, 1 + k, at, up, exact, carried)
            if k < terms:
                accumulate(
                    run, multiply(power, target, exact), 2 * terms + k, at, up, exact, carried
                )
            power = multiply(power, place, exact)
        row += LANES if up else -LANES


cdef inline vec pick_sums(const double* line, const Py_ssize_t* at, bint in_line) noexcept nogil:
    cdef vec picked
    cdef int lane
    if in_line:
        return load(line + at[0])
    for lane in range(LANES):
        lanes_of(&picked)[lane] = line[at[lane]]
    return picked


cdef inline Answer solve(
    const Windows* job, const dd* moments, dd place, int terms, bint exact
) noexcept nogil:
    # Makes the powers orthogonal one by one, and adds up what each contributes at `place`.
    cdef dd basis[MOST_TERMS * MOST_TERMS]  # row k: the coefficients of the k-th polynomial
    cdef dd inverse[MOST_TERMS]  # of its sum of squares
    cdef dd power[MOST_TERMS]  # the derivative of each power at `place`
    cdef const dd* targets = moments + 2 * terms - 1
    cdef dd overlap, share, norm, fitted, at_place, value = as_dd(splat(0))
    cdef vec size, condition = splat(0), leverage = splat(0)
    cdef int i, j, k, order = job.order
    share = as_dd(splat(1))
    for k in range(terms):  # without a factor of order!, which the caller adds
        power[k] = as_dd(splat(0))
        if k >= order:
            power[k] = multiply(share, as_dd(splat(BINOMIALS[k][order])), exact)
            share = multiply(share, place, exact)
    cdef mask sound = moments[0].high > 1e-100
    for k in range(terms):
        norm = moments[2 * k]
        for j in range(k):
            overlap = moments[j + k]
            for i in range(j):
                overlap = add_product(overlap, basis[j * terms + i], moments[i + k], exact)
            basis[k * terms + j] = share = negated(multiply(overlap, inverse[j], exact))
            norm = add_product(norm, share, overlap, exact)
            for i in range(j):
                basis[k * terms + i] = add_product(
                    basis[k * terms + i], share, basis[j * terms + i], exact
                )
        inverse[k] = reciprocal(norm, exact)
        fitted, at_place, size = targets[k], power[k], moments[2 * k].high
        for i in range(k):
            share = basis[k * terms + i]
            fitted = add_product(fitted, share, targets[i], exact)
            at_place = add_product(at_place, share, power[i], exact)
            size = fma(share.high * share.high, moments[2 * i].high, size)
        share = multiply(at_place, inverse[k], exact)
        value = add_product(value, fitted, share, exact)
        condition = fma(size, inverse[k].high, condition)
        leverage = fma(at_place.high, share.high, leverage)
        sound = sound & (norm.high > 1e-100)
    # The error, over the largest |y|, is at most about roundoff × condition × √(leverage × moment).
    cdef double limit = job.allowance * (1e31 if exact else 9e15)  # over the roundoff
    size = moments[0].high
    for k in range(1, terms):
        size = moments[2 * k].high if k == order else size
    size = condition * condition * maximum(leverage * size, splat(1))
    return Answer(value.high, sound & (size <= limit * limit))


cdef double BINOMIALS[MOST_TERMS][MOST_TERMS]


cdef void fill_binomials() noexcept:
    cdef int j, k
    for k in range(MOST_TERMS):
        for j in range(k + 1):
            BINOMIALS[k][j] = BINOMIALS[k - 1][j - 1] + BINOMIALS[k - 1][j] if 0 < j < k else 1


fill_binomials()


cdef inline bint fit_stretch(
    const Windows* job, const Stretch* run, int terms, bint weighted, bint exact
) noexcept nogil:
    # Gives whether it settled every window.
    cdef dd sums[MOST_SUMS]
    cdef Py_ssize_t lows[8]
    cdef Py_ssize_t highs[8]
    cdef dd before, after
    cdef vec value, counts
    cdef mask enough
    cdef Answer answer
    cdef Py_ssize_t row, count, lane, k
    cdef const double* line
    cdef bint in_line, settled = True
    cdef double factor = 1
    # The counted windows of these rows each lie one row after the last.
    cdef Py_ssize_t whole_from = job.width - 1 - job.lead
    cdef Py_ssize_t whole_to = 0 if job.firsts else job.rows - job.lead
    for k in range(job.order):
        factor *= (k + 1) * run.scale * job.unit
    sum_outwards(job, run, terms, weighted, exact, False, True)
    for k in range(3 * terms * (1 + exact)):
        store(run.sums + k * run.pitch + run.pivot - run.first, splat(0))
    sum_outwards(job, run, terms, weighted, exact, True, True)
    for row from run.start <= row < run.stop by LANES:
        count = min(run.stop - row, <Py_ssize_t> LANES)
        in_line = whole_from <= row and row + count <= whole_to
        lows[0] = row + job.lead - job.width + 1 - run.first
        highs[0], counts = lows[0] + job.width - 1 + LANES, splat(job.width)
        if not in_line:
            for lane in range(LANES):
                lows[lane] = first_of(job, row + min(lane, count - 1)) - run.first
                highs[lane] = last_of(job, row + min(lane, count - 1)) - run.first + LANES
                lanes_of(&counts)[lane] = highs[lane] - LANES - lows[lane] + 1
        sums[0] = sums[1] = as_dd(counts)
        for k in range(0 if weighted else 2, 3 * terms):
            line = run.sums + (2 * k if exact else k) * run.pitch
            before = as_dd(pick_sums(line, lows, in_line))
            after = as_dd(pick_sums(line, highs, in_line))
            if exact:
                before.low = pick_sums(line + run.pitch, lows, in_line)
                after.low = pick_sums(line + run.pitch, highs, in_line)
            sums[k] = renormalize(plus(before, after)) if exact else add(before, after, False)
        answer = solve(job, sums + 1, places_at(job, run, row, count, exact), terms, exact)
        value = answer.value * factor if job.order else answer.value + run.level
        answer.sound = answer.sound & (absolute(value) < INF)
        enough = sums[0].high >= job.min_rows
        if any_lane(first_lanes(count) & enough & ~answer.sound):
            if not exact:
                return False
            settled = False
        value = select(enough, select(answer.sound, value, splat(INF)), splat(NOT_A_NUMBER))
        store_first(job.out + row, count, value)
    return settled


cdef inline bint fit_even_lines(const Windows* job, const Stretch* run) noexcept nogil:
    # Whole windows of evenly spaced rows, whose moments of x are known.
    cdef double width = job.width, lag = (width - 1) / 2 - job.lead  # of the middle behind the row
    cdef double gain = 12 / (width * (width * width - 1))
    cdef double per_row = 1 / run.scale
    cdef double share = 1 / width
    cdef double* totals = run.sums + 4 * run.pitch
    cdef double* moments = totals + run.pitch
    cdef vec total, moment, value, check = splat(0)
    cdef Py_ssize_t row, low, high, count
    sum_outwards(job, run, 2, False, False, False, False)
    totals[run.pivot - run.first] = moments[run.pivot - run.first] = 0
    sum_outwards(job, run, 2, False, False, True, False)
    for row from run.start <= row < run.stop by LANES:
        low, count = row - run.start, min(run.stop - row, <Py_ssize_t> LANES)
        high = low + job.width - 1 + LANES
        total = load(totals + low) + load(totals + high)
        moment = (load(moments + low) + load(moments + high)) * per_row
        value = fnma(lane_numbers() + (row - run.pivot - lag), total, moment) * gain
        if not job.order:
            value = fma(value, splat(lag), total * share) + run.level
        store_first(job.out + row, count, value)
        check = check + only(first_lanes(count), value * 0.0)
    return all_lanes(check == 0.0)


cdef bint fit_plainly(Windows job, Stretch run) noexcept nogil:
    cdef bint whole = job.width - 1 <= run.start + job.lead and run.stop + job.lead <= job.rows
    if job.omit or job.weights:
        if job.terms == 2:
            return fit_stretch(&job, &run, 2, True, False)
        if job.terms == 4:
            return fit_stretch(&job, &run, 4, True, False)
    elif job.terms == 2 and not job.x and whole and job.order < 2 and job.min_rows <= job.width:
        return fit_even_lines(&job, &run)
    elif job.terms == 2:
        return fit_stretch(&job, &run, 2, False, False)
    elif job.terms == 3:
        return fit_stretch(&job, &run, 3, False, False)
    elif job.terms == 4:
        return fit_stretch(&job, &run, 4, False, False)
    return fit_stretch(&job, &run, job.terms, True, False)


cdef bint are_valid(const Windows* job, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef const int64_t* ticks = <const int64_t*> job.x
    cdef Py_ssize_t i, bad = 0
    cdef double weight
    if job.ticks:
        for i in range(max(start, 1), stop):
            bad |= ticks[i] < ticks[i - 1]
    elif job.x:
        for i in range(max(start, 1), stop):
            bad |= not job.x[i] >= job.x[i - 1]
    if job.weights:
        for i in range(start, stop):
            weight = job.weights[i]
            if job.omit and job.y[i] != job.y[i]:
                bad |= (weight < 0) | (weight == INFINITY)
            else:
                bad |= not (weight == 0 or (0 < weight < INFINITY and abs(job.y[i]) < INFINITY))
    elif job.omit:
        for i in range(start, stop):
            bad |= abs(job.y[i]) == INFINITY
    else:
        for i in range(start, stop):
            bad |= not abs(job.y[i]) < INFINITY
    return not bad


cdef inline Stretch stretch_from(
    const Windows* job, Stretch run, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef const int64_t* ticks = <const int64_t*> job.x
    run.start, run.first, run.pivot = start, first_of(job, start), last_of(job, start)
    run.stop = start + 1 if job.firsts else min(run.pivot + job.width - job.lead, stop)
    while run.stop < stop and first_of(job, run.stop) <= run.pivot:
        run.stop += 1
    run.last = last_of(job, run.stop - 1)
    cdef double span = run.last - run.first
    if job.ticks:
        span = ticks[run.last] - ticks[run.first]
    elif job.x:
        span = job.x[run.last] - job.x[run.first]
    # A power of two, so that scaling rounds nothing.
    run.scale = 4 / lane_max(from_bits(to_bits(splat(span or 1)) & to_bits(splat(INF))))
    run.level = job.y[run.pivot]
    if run.level != run.level or (job.weights and not job.weights[run.pivot] > 0):
        run.level = 0
    return run


cdef bint windows_block(const void* address, Block* block) noexcept nogil:
    cdef const Windows* whole = <const Windows*> address
    cdef Windows job
    cdef Stretch run
    cdef Py_ssize_t piece, series, row, stop, i, lines = 6 * min(whole.terms, <int> MOST_TERMS)
    run.pitch = (min(2 * whole.width, whole.rows) + 32) // 8 * 8 | 8
    cdef double* memory = <double*> scratch(block, (lines * run.pitch + 16) * 8)
    for piece in range(block.start, block.stop):
        job, series, row = whole[0], piece // whole.pieces, piece % whole.pieces * whole.step
        stop = min(row + job.step, job.rows)
        job.x += series * job.x_step
        job.weights += series * job.weight_step
        job.y += series * job.rows
        job.out += series * job.rows
        while row < stop:
            run = stretch_from(&job, run, row, stop)
            run.sums = memory + 8 + ((run.first - run.pivot) & 7)  # which aligns the stores
            if job.terms > MOST_TERMS:
                for i in range(row, run.stop):
                    job.out[i], block.part[0] = INF, 1
            elif job.terms > PLAIN_TERMS or not fit_plainly(job, run):
                block.part[0] += not fit_stretch(&job, &run, job.terms, True, True)
            if not are_valid(&job, row, run.stop):
                return False
            row = run.stop
    return True


cdef inline void* data_of(cnp.ndarray array) noexcept:
    return NULL if array is None else cnp.PyArray_DATA(array)


def fit_windows(
    cnp.ndarray x, cnp.ndarray y, cnp.ndarray weights, bint omit, int degree, int order,
    double unit, Py_ssize_t width, bint centred, cnp.ndarray bounds, double min_rows,
    cnp.ndarray out,
):
    """Fill `out`. Arrays are contiguous, with a row for each series or one for all.

    Gives whether the values were valid, and whether any window is left unsettled.
    """
    cdef Windows job
    cdef Py_ssize_t series = cnp.PyArray_DIM(y, 0), rows = cnp.PyArray_DIM(y, 1)
    cdef double cost = (degree + 1) * (1 if degree < PLAIN_TERMS else 10), unsettled
    job.x, job.y, job.out = <double*> data_of(x), <double*> data_of(y), <double*> data_of(out)
    job.weights, job.firsts = <double*> data_of(weights), <Py_ssize_t*> data_of(bounds)
    job.lasts = job.firsts + rows if job.firsts else NULL
    job.x_step = rows if x is not None and cnp.PyArray_DIM(x, 0) > 1 else 0
    job.weight_step = rows if weights is not None and cnp.PyArray_DIM(weights, 0) > 1 else 0
    job.rows, job.width, job.lead = rows, width, (width - 1) // 2 if centred else 0
    job.terms, job.order, job.min_rows, job.unit = degree + 1, order, min_rows, unit
    job.ticks, job.omit, job.centred = x is not None and x.descr.kind == b"i", omit, centred
    job.allowance = 2.5e-10 / (4 + sqrt(width) / 4)
    job.step = limited(plan(rows, cost), 4 * width, rows, 1).step
    job.pieces = (rows + job.step - 1) // job.step
    cdef Plan pieces = plan(series * job.pieces, min(job.step, rows) * cost)
    return bool(add_up(windows_block, &job, pieces, &unsettled, 1)), unsettled > 0


include "spans.pxi"
include "filtering.pxi"
