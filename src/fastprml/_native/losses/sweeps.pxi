# The passes that reduce each row of a panel: its peak, and sums of terms. Each is written once for
# both arrangements, and is compiled once for each term and arrangement.

from fastprml._native.simd.exponential cimport exp_factors
from fastprml._native.simd.transposing cimport fold_lanes
from fastprml._native.simd.vector cimport (
    EPSILON, INF, LANES, NOT_A_NUMBER, SMALLEST_NORMAL, absolute, fma, half_difference, is_nan,
    lane_max, load, mask, maximum, only, prefetch, real, select, splat, store, vec,
)


cdef extern from *:
    # Whether any instruction can skip lanes at no cost.
    const bint MASKED "(XSIMD_WITH_AVX512F != 0)"


cdef enum:
    CHUNK = 32  # vectors that are summed plainly, before compensation


cdef enum Term:
    EXP  # REST and TIES
    EXP_KEPT  # the same, and e is stored
    EXP_SPREAD  # as EXP, and SPREAD
    EXP_SPREAD_KEPT  # the same, and e is stored
    EXP_MOMENT  # as EXP, and sum e x
    EXP_DIVERGENCE  # as EXP, and sum e (x - the other x)
    NANS
    PICK
    PROBABILITIES  # MASS and SHARE
    TARGET_LOGITS  # the same, and sum c t x / 2
    TARGET_LOGS  # the same, and sum c t log z


cdef struct RowTerms:
    vec first, second, third


cdef real[16] COUNTING = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]


cdef inline void record(
    Work* work, int which, int slot, Py_ssize_t line, vec lanes, bint across
) noexcept nogil:
    if across:
        store(work.row_stats[which] + line * LANES, lanes)
    else:
        work.unfolded[slot][line] = lanes


cdef void fold(Work* work, int which, int slot) noexcept nogil:
    # Completes `record` along rows: LANES rows together cost a third of each on its own.
    cdef Py_ssize_t i
    for i from 0 <= i < work.panel.lines by LANES:
        if which >= NEXT_PEAK:
            store(work.row_stats[which] + i, fold_lanes(work.unfolded[slot] + i, True))
        else:
            store(work.row_stats[which] + i, fold_lanes(work.unfolded[slot] + i, False))


cdef inline vec plus_where(mask where, vec total, vec term) noexcept nogil:
    return select(where, total + term, total) if MASKED else total + only(where, term)


cdef void find_peaks(Work* work, Lines lines, int peak) noexcept nogil:
    cdef real* peaks = work.row_stats[peak]
    cdef Py_ssize_t line, i, last = work.panel.length - LANES
    cdef bint across = work.panel.across
    cdef const real* z
    cdef vec a, b, c, d
    for line in range(work.panel.lines):
        if not across:
            peaks[line] = work.row_stats[NEXT_PEAK + peak][line]
            work.row_stats[NEXT_PEAK + peak][line] = NOT_A_NUMBER
            if peaks[line] == peaks[line] or work.weights[line] == 0:
                continue
        z = lines.start + line * lines.pitch
        a = b = c = d = load(z + last)
        i = 0
        while i + 3 * LANES < last:
            a = maximum(a, load(z + i))
            b = maximum(b, load(z + i + LANES))
            c = maximum(c, load(z + i + 2 * LANES))
            d = maximum(d, load(z + i + 3 * LANES))
            i += 4 * LANES
        while i < last:
            a = maximum(a, load(z + i))
            i += LANES
        a = maximum(maximum(a, b), maximum(c, d))
        if across:
            store(peaks + line * LANES, a)
        else:
            peaks[line] = lane_max(a)


cdef inline RowTerms plus_terms(
    Term term, bint across, const Settings* settings, Line* line, Py_ssize_t i, vec z, RowTerms sums
) noexcept nogil:
    cdef vec x = z - line.peak, fraction, power, e, t, gap
    cdef mask below, valid
    if term <= EXP_DIVERGENCE:
        below = x != 0.0
        fraction = exp_factors(x, settings.exp_scale, &power)
        e = fraction * power
        sums.second = plus_where(below, sums.second, splat(-1))
        # A divergence rounds as EXP does for the other logits, so that equal rows give exactly 0.
        if term == EXP_KEPT or term == EXP_SPREAD_KEPT or term == EXP_MOMENT:
            sums.first = plus_where(below, sums.first, e)
        elif MASKED:
            sums.first = select(below, fma(fraction, power, sums.first), sums.first)
        else:
            sums.first = fma(fraction, only(below, power), sums.first)
        if term == EXP_KEPT or term == EXP_SPREAD_KEPT:
            store(line.result + i, e)
        if term == EXP_SPREAD or term == EXP_SPREAD_KEPT:
            t = class_weight(settings, i, across) * settings.spread
            sums.third = sums.third + weighted(t, half_difference(z, line.peak))
        elif term == EXP_MOMENT:
            sums.third = fma(e, maximum(x, splat(settings.exp_scale.lowest)), sums.third)
        elif term == EXP_DIVERGENCE:
            gap = half_difference(load(line.other + i), line.other_peak)
            gap = (half_difference(z, line.peak) - gap) * (2 * settings.sharpness * headroom())
            # The negligible addend keeps products from being subnormal, which is slow.
            t = only((e != 0.0) & (gap != 0.0), fma(e, gap, splat(SMALLEST_NORMAL / EPSILON)))
            # A class that q rules out and p does not costs infinity, however small its e.
            sums.third = sums.third + select(gap == INF, gap, t)
    elif term == NANS:
        sums.first = sums.first + only(is_nan(z), splat(1))
    elif term == PICK:
        sums.first = select(line.label == 0.0, z, sums.first)
        line.label = line.label - 1.0
    else:
        t = z if term == PROBABILITIES else load(line.other + i)
        valid = (t >= 0.0) & (t <= settings.highest)
        sums.first = sums.first + select(valid, t, splat(NOT_A_NUMBER))
        t = t * class_weight(settings, i, across)
        sums.second = sums.second + t
        if term != PROBABILITIES:
            x = half_difference(z, line.peak) if term == TARGET_LOGITS else log_probability(z)
            sums.third = sums.third + weighted(t, x)
    return sums


cdef inline void carry(vec* total, vec* part) noexcept nogil:
    # Kahan's step: `part` goes into `total`, and is left with what the addition lost.
    cdef vec both = total[0] + part[0]
    part[0] = only(absolute(both) < INF, (total[0] - both) + part[0])
    total[0] = both


cdef inline void sum_lines(
    Term term, bint across, Work* work, Lines lines, int peak, int into
) noexcept nogil:
    cdef Settings settings = work.settings
    cdef Py_ssize_t n, i, stop, length = work.panel.length, whole = length & -LANES
    cdef Py_ssize_t last = length - LANES, n_lines = work.panel.lines
    cdef Lines other = work.other, result = work.result
    # The last vector of a row overlaps the one before it, so that no load is partial.
    cdef mask fresh = load(COUNTING) >= <real> (whole - last)
    cdef bint exponential = term <= EXP_DIVERGENCE
    cdef int n_sums = 1 + (exponential or term >= PROBABILITIES)
    n_sums += EXP_SPREAD <= term <= EXP_DIVERGENCE or term > PROBABILITIES
    cdef Ahead ahead = lines.ahead, other_ahead = work.also_wanted
    cdef size_t wanted, other_wanted
    cdef RowTerms zero = RowTerms(splat(0), splat(0), splat(0)), part, total
    cdef Line line
    cdef const real* z
    cdef const real* next_z
    cdef vec last_z, next_peak
    if lines.upcoming:  # the sweep itself reads those, for their peaks
        ahead.start += PREFETCH_BYTES
    for n in range(work.panel.lines):
        if not across and work.weights[n] == 0:
            record(work, NEXT_PEAK + peak, 3, n, splat(NOT_A_NUMBER), False)
            continue
        z = lines.start + n * lines.pitch
        line.other = other.start + n * other.pitch
        line.result = result.start + n * result.pitch
        line.peak = row_stat(work.row_stats[peak], n, across)
        line.other_peak = row_stat(work.row_stats[OTHER_PEAK], n, across)
        line.label = row_stat(work.row_stats[LABEL], n, across)
        wanted = ahead.start + n * ahead.per_line
        other_wanted = other_ahead.start + n * other_ahead.per_line
        last_z = load(z + last)  # before a result in place overwrites part of it
        next_z = z + n_lines * lines.pitch if n < lines.upcoming else z
        next_peak = load(next_z + last)
        part = total = zero
        if exponential:  # ties are counted down from all, which saves negating a mask
            total.second = splat(<real> (whole // LANES))
        i = 0
        while True:
            stop = whole if term == PICK else min(whole, i + CHUNK * LANES)
            while i < stop:
                if exponential:
                    prefetch(<void*> wanted)
                    prefetch(<void*> other_wanted)
                    wanted += ahead.per_vector
                    other_wanted += other_ahead.per_vector
                    if not across:
                        next_peak = maximum(next_peak, load(next_z + i))
                part = plus_terms(term, across, &settings, &line, i, load(z + i), part)
                i += LANES
            if i == whole:
                break
            carry(&total.first, &part.first)
            carry(&total.third, &part.third)
            if not exponential:  # a count of ties is exact
                carry(&total.second, &part.second)
        total = RowTerms(
            total.first + part.first, total.second + part.second, total.third + part.third
        )
        if not across and whole < length:
            part = plus_terms(term, across, &settings, &line, last, last_z, zero)
            total.first = plus_where(fresh, total.first, part.first)
            total.second = plus_where(fresh, total.second, part.second + <real> exponential)
            total.third = plus_where(fresh, total.third, part.third)
        record(work, into, 0, n, total.first, across)
        if n_sums > 1:
            record(work, into + 1, 1, n, total.second, across)
        if n_sums > 2:
            record(work, into + 2, 2, n, total.third, across)
        if exponential and not across:
            record(work, NEXT_PEAK + peak, 3, n, next_peak, False)
    if not across:
        for n in range(n_sums):
            fold(work, into + n, n)
        if exponential and lines.upcoming:
            fold(work, NEXT_PEAK + peak, 3)
            for n in range(lines.upcoming, n_lines):
                work.row_stats[NEXT_PEAK + peak][n] = NOT_A_NUMBER


cdef inline void sum_either(Term term, Work* work, Lines lines, int peak, int into) noexcept nogil:
    if work.panel.across:
        sum_lines(term, True, work, lines, peak, into)
    else:
        sum_lines(term, False, work, lines, peak, into)


cdef void sum_terms(Term term, Work* work, Lines lines, int peak, int into) noexcept nogil:
    # RowTerms `term` over each row of `lines`, into the row_stats from `into` on.
    cdef Py_ssize_t n, label
    if term == EXP:
        sum_either(EXP, work, lines, peak, into)
    elif term == EXP_KEPT:
        sum_either(EXP_KEPT, work, lines, peak, into)
    elif term == EXP_MOMENT:
        sum_either(EXP_MOMENT, work, lines, peak, into)
    elif term == EXP_DIVERGENCE:
        sum_either(EXP_DIVERGENCE, work, lines, peak, into)
    elif term == NANS:
        sum_either(NANS, work, lines, peak, into)
    elif term == EXP_SPREAD:
        sum_either(EXP_SPREAD, work, lines, peak, into)
    elif term == EXP_SPREAD_KEPT:
        sum_either(EXP_SPREAD_KEPT, work, lines, peak, into)
    elif term == PROBABILITIES:
        sum_either(PROBABILITIES, work, lines, peak, into)
    elif term == TARGET_LOGITS:
        sum_either(TARGET_LOGITS, work, lines, peak, into)
    elif term == TARGET_LOGS:
        sum_either(TARGET_LOGS, work, lines, peak, into)
    elif work.panel.across:
        sum_lines(PICK, True, work, lines, peak, into)
    else:
        for n in range(work.panel.lines):
            label = <Py_ssize_t> work.row_stats[LABEL][n]
            work.row_stats[into][n] = 0
            if 0 <= label < work.panel.length:
                work.row_stats[into][n] = lines.start[n * lines.pitch + label]
