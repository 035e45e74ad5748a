# The passes that reduce each row of a panel: its peak, and sums of terms. Each is written once for
# both arrangements, and is compiled once for each term and arrangement.
#
# Needs: tiles/panels.pxi, row_stats.pxi

from fastprml._native.simd.exponential cimport exp_factors
from fastprml._native.simd.sums cimport RUN, carry, first_lanes
from fastprml._native.simd.transposing cimport fold_lanes
from fastprml._native.simd.vector cimport (
    LANES, NOT_A_NUMBER, fma, lane_max, load, mask, maximum, only, prefetch, real, select, splat,
    store, vec,
)


cdef extern from *:
    # Whether any instruction can skip lanes at no cost.
    const bint MASKED "(XSIMD_WITH_AVX512F != 0)"


cdef struct RowTerms:
    vec first, second, third


# Adds the terms of the vector `z`, which is at `i` in its line. It is inlined into `sum_terms`.
ctypedef void (*Term)(Line* line, Py_ssize_t i, vec z, RowTerms* sums) noexcept nogil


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


cdef inline vec add_exp(const Line* line, vec z, RowTerms* sums, bint as_returned) noexcept nogil:
    # Gives e, and adds it to the first two sums: REST and TIES. Every exponential `Term` does so.
    cdef vec x = z - line.peak, power
    cdef vec fraction = exp_factors(x, line.settings.exp_scale, &power), e = fraction * power
    cdef mask below = x != 0.0
    sums.second = plus_where(below, sums.second, splat(-1))
    if as_returned:
        sums.first = plus_where(below, sums.first, e)
    elif MASKED:
        sums.first = select(below, fma(fraction, power, sums.first), sums.first)
    else:
        sums.first = fma(fraction, only(below, power), sums.first)
    return e


cdef inline void sum_lines(
    Term term, int n_sums, bint exponential, bint across, Work* work, Lines lines, int peak,
    int into
) noexcept nogil:
    cdef Py_ssize_t n, i, stop, length = work.panel.length, whole = length & -LANES
    cdef Py_ssize_t last = length - LANES, n_lines = work.panel.lines
    cdef Lines other = work.other, result = work.result
    # The last vector of a row overlaps the one before it, so that no load is partial.
    cdef mask fresh = ~first_lanes(whole - last)
    cdef Ahead ahead = lines.ahead, other_ahead = work.also_wanted
    cdef size_t wanted, other_wanted
    cdef RowTerms zero = RowTerms(splat(0), splat(0), splat(0)), part, total
    cdef Line line
    cdef const real* z
    cdef const real* next_z
    cdef vec last_z, next_peak
    line.across, line.settings = across, work.settings
    if exponential and lines.upcoming:  # the sweep itself reads those, for their peaks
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
            stop = min(whole, i + RUN * LANES)
            while i < stop:
                prefetch(<void*> wanted)
                wanted += ahead.per_vector
                if exponential:
                    prefetch(<void*> other_wanted)
                    other_wanted += other_ahead.per_vector
                    if not across:
                        next_peak = maximum(next_peak, load(next_z + i))
                term(&line, i, load(z + i), &part)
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
            part = zero
            term(&line, last, last_z, &part)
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


cdef inline void sum_terms(
    Term term, int n_sums, bint exponential, Work* work, Lines lines, int peak, int into
) noexcept nogil:
    # Sums `term` over each row of `lines`, into `n_sums` of the row_stats from `into` on. An
    # `exponential` term is slow enough that the next panel is fetched, and its peaks found,
    # meanwhile.
    if work.panel.across:
        sum_lines(term, n_sums, exponential, True, work, lines, peak, into)
    else:
        sum_lines(term, n_sums, exponential, False, work, lines, peak, into)


cdef inline void add_plain_exp(Line* line, Py_ssize_t i, vec z, RowTerms* sums) noexcept nogil:
    add_exp(line, z, sums, False)


cdef inline void add_kept_exp(Line* line, Py_ssize_t i, vec z, RowTerms* sums) noexcept nogil:
    store(line.result + i, add_exp(line, z, sums, True))


cdef void sum_exp(Work* work, Lines lines, int peak, int into, bint kept) noexcept nogil:
    # If it is `kept`, e is left in the result.
    if kept:
        sum_terms(add_kept_exp, 2, True, work, lines, peak, into)
    else:
        sum_terms(add_plain_exp, 2, True, work, lines, peak, into)
