# The information in a table of counts beyond what chance would give: its gain.
#
# Levels that are in order may be merged. Of the candidate partitions, the one with the largest gain
# less two standard deviations of chance is kept.
#
# Needs: chance.pxi, significance.pxi

from libc.math cimport ilogb, sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t

from fastprml._native.simd.logarithm cimport log_normal
from fastprml._native.simd.vector cimport LANES, fma, lane_sum, load_first, splat, vec

cdef enum:
    MOST_ORDERED = 96  # levels of one side
    TAILS = 0  # in place of a number of groups
    SHORTEST_TAIL = 8  # samples
    # From these means of a cell on, two terms of the series for chance are enough
    FILLED = 3  # to choose among partitions,
    WELL_FILLED = 512  # and to report.
    MEMO_BITS = 11
    SIZE_SLOTS = 4096

cdef struct Side:
    Py_ssize_t levels
    int ordered  # how many of the first levels are in order
    bint binned  # whether those are bins, and not the values themselves

cdef struct Cells:  # the occupied ones, sorted by layer and then by their level of side 0
    int32_t* layer
    int32_t* level[2]
    double* count
    double* mass  # their weights, or `count` itself
    Py_ssize_t size

cdef struct Joint:
    Cells cells
    Side sides[2]
    double margins[2][MOST_ORDERED]

cdef struct Margin:  # the occupied levels of one side, in one layer
    double* count
    double* mass
    double* repeats
    Py_ssize_t size

cdef struct Memo:  # what a slow function of some counts gave
    uint64_t key  # a hash of those
    double value

cdef struct Workspace:
    Memo* memos  # 2**MEMO_BITS, where many tables have the same side 0; or NULL
    Cells spare
    Cells best
    Margin margins[2]
    int32_t* groups[2]
    double* count_sums  # for each level of side 1; all 0 between uses
    double* mass_sums
    double dispersion  # N sum(w^2) / sum(w)^2
    bint weighted
    double enough  # FILLED or WELL_FILLED
    bint rough  # whether FILLED made a difference

cdef struct Gain:  # times the total mass
    double value
    double assured  # the value less two standard deviations
    bint rough

cdef struct Choice:  # among the partitions of a table
    Gain gain
    const Cells* cells
    int partitions, candidates  # how many were tried, and how many of those can differ


cdef inline Py_ssize_t workspace_size(Py_ssize_t cells, Py_ssize_t levels) noexcept nogil:
    # In doubles, for a table of so many cells and so many levels of both sides together.
    return 8 * cells + 6 * levels + 16


cdef double* lay_out_cells(
    Cells* cells, double* memory, Py_ssize_t size, bint weighted
) noexcept nogil:
    cells.count, cells.mass = memory, memory + size * weighted
    cells.layer = <int32_t*> (memory + 2 * size)
    cells.level[0], cells.level[1] = cells.layer + size, cells.layer + 2 * size
    return memory + 4 * size


cdef Workspace workspace_in(
    double* memory, Py_ssize_t cells, const Side* sides, double dispersion
) noexcept nogil:
    # A `dispersion` of 0 says that there are no weights.
    cdef Workspace work
    cdef Py_ssize_t side, size, i
    work.dispersion, work.weighted = dispersion, dispersion > 0
    work.memos = NULL
    memory = lay_out_cells(&work.spare, memory, cells + 1, work.weighted)
    memory = lay_out_cells(&work.best, memory, cells + 1, work.weighted)
    for side in range(2):
        size = sides[side].levels + 1
        work.margins[side] = Margin(memory, memory + size, memory + 2 * size, 0)
        work.groups[side] = <int32_t*> (memory + 3 * size)
        memory += 4 * size
    work.count_sums, work.mass_sums = memory, memory + sides[1].levels
    for i in range(2 * sides[1].levels):
        memory[i] = 0
    return work


cdef inline double sum_x_log_x(const double* x, Py_ssize_t size) noexcept nogil:
    cdef vec some, total = splat(0)
    cdef Py_ssize_t i
    for i in range((size + LANES - 1) // LANES):
        some = load_first(x + i * LANES, min(size - i * LANES, <Py_ssize_t> LANES), splat(1))
        total = fma(some, log_normal(some), total)
    return lane_sum(total)


cdef Sizes distinct_sizes(Margin* margin) noexcept nogil:
    # Overwrites the counts. Two that share a slot may each be listed again, which only takes time.
    cdef Sizes found = Sizes(margin.count, margin.repeats, 0)
    cdef int32_t[SIZE_SLOTS] latest
    cdef Py_ssize_t i, j, slot
    for i in range(margin.size):
        latest[<int64_t> margin.count[i] & (SIZE_SLOTS - 1)] = 0
    for i in range(margin.size):
        slot = <int64_t> margin.count[i] & (SIZE_SLOTS - 1)
        j = latest[slot]
        if j == found.count or found.sizes[j] != margin.count[i]:
            j = latest[slot] = found.count
            found.sizes[j], found.repeats[j] = margin.count[i], 0
            found.count += 1
        found.repeats[j] += 1
    return found


cdef inline uint64_t mixed(uint64_t key, double count) noexcept nogil:
    return ((key >> 29 | key << 35) + <int64_t> count) * 0x9E3779B97F4A7C15ULL


cdef double remembered_surprise(Workspace* work, double total) noexcept nogil:
    cdef Margin* margins = work.margins
    cdef Sizes sizes = Sizes(NULL, NULL, 0)
    cdef uint64_t key, common = 0
    cdef double surprise = 0, once = 1
    cdef Memo* memo
    cdef Py_ssize_t i
    for i in range(margins[0].size):
        common = mixed(common, margins[0].count[i])
    for i in range(margins[1].size):
        key = mixed(common, margins[1].count[i])
        memo = work.memos + (key >> (64 - MEMO_BITS))
        if memo.key != key:
            if not sizes.count:
                sizes = distinct_sizes(margins)
            memo[0] = Memo(
                key, chance_surprise(Sizes(margins[1].count + i, &once, 1), sizes, total)
            )
        surprise += memo.value
    return surprise


cdef double chance_information(Workspace* work, double total, double entropy) noexcept nogil:
    # N E[I], where `entropy` is N times that of side 1.
    cdef Margin* margins = work.margins
    cdef double[2] least = [total, total], skews = [0, 0], squares = [0, 0]
    cdef double share, odds
    cdef Py_ssize_t side, i
    for side in range(2):
        for i in range(margins[side].size):
            least[side] = min(least[side], margins[side].count[i])
    if least[0] * least[1] < work.enough * total:
        if work.memos:
            return entropy - remembered_surprise(work, total)
        return entropy - chance_surprise(
            distinct_sizes(margins + 1), distinct_sizes(margins), total
        )
    for side in range(2):
        for i in range(margins[side].size):
            share, odds = margins[side].count[i] / total, total / margins[side].count[i] - 1
            skews[side] += odds * (1 - 2 * share)
            squares[side] += odds * (1 - share)
    work.rough |= least[0] * least[1] < WELL_FILLED * total
    return (margins[0].size - 1) * (margins[1].size - 1) * total / (2 * (total - 1)) + (
        squares[0] * squares[1] / 4 - skews[0] * skews[1] / 6
    ) / total


cdef double design_effect(Workspace* work, double total, double mass) noexcept nogil:
    # How much weights enlarge what chance gives a well-filled table, after Rao and Scott. Each side
    # has a factor from the mean weights of its levels, and the rest of the dispersion one more.
    cdef const Margin* margin
    cdef double effect = 1, within = work.dispersion, own, between, mean, share
    cdef Py_ssize_t side, i
    for side in range(2):
        margin, own, between = &work.margins[side], 0, 0
        for i in range(margin.size):
            share = margin.mass[i] / mass
            mean = share * total / margin.count[i]
            own += mean * (1 - share)
            between += mean * share
        effect *= own / (margin.size - 1)
        within /= between
    return effect * max(within, 1.0)


cdef Py_ssize_t find_margins(const Cells* cells, Py_ssize_t first, Workspace* work) noexcept nogil:
    # Of the layer that starts at cell `first`. Returns where it ends.
    cdef Margin* outer = &work.margins[0]
    cdef Margin* inner = &work.margins[1]
    cdef Py_ssize_t i, start, stop = first, size = 0
    cdef double count, mass
    cdef int32_t level, layer = cells.layer[first]
    while stop < cells.size and cells.layer[stop] == layer:
        start, count, mass = stop, 0, 0
        while stop < cells.size and (
            (cells.level[0][stop] == cells.level[0][start]) & (cells.layer[stop] == layer)
        ):
            work.count_sums[cells.level[1][stop]] += cells.count[stop]
            count += cells.count[stop]
            if work.weighted:
                work.mass_sums[cells.level[1][stop]] += cells.mass[stop]
                mass += cells.mass[stop]
            stop += 1
        outer.count[size], outer.mass[size] = count, mass
        size += 1
    outer.size, size = size, 0
    for i in range(first, stop):
        level = cells.level[1][i]
        inner.count[size], inner.mass[size] = work.count_sums[level], work.mass_sums[level]
        size += work.count_sums[level] > 0
        work.count_sums[level] = work.mass_sums[level] = 0
    inner.size = size
    return stop


cdef inline double entropy_sum(const double* sums, Py_ssize_t size, double* total) noexcept nogil:
    # The total, and the total times the entropy.
    cdef Py_ssize_t i
    total[0] = 0
    for i in range(size):
        total[0] += sums[i]
    return total[0] * log(total[0]) - sum_x_log_x(sums, size)


cdef Gain gain_of(const Cells* cells, Workspace* work, double enough) noexcept nogil:
    cdef Margin* margins = work.margins
    cdef double gain = 0, variance = 0, size = 0, total, mass, ceiling, effect, chance
    cdef double entropies[2]
    cdef Py_ssize_t first, side, stop = 0
    work.enough, work.rough = enough, False
    while stop < cells.size:
        first, stop = stop, find_margins(cells, stop, work)
        if margins[0].size < 2 or margins[1].size < 2:
            continue
        for side in range(2):
            entropies[side] = entropy_sum(margins[side].count, margins[side].size, &total)
        mass, effect = total, 1
        if work.weighted:
            ceiling = min(entropies[0], entropies[1])
            chance = entropies[1]
            for side in range(2):
                entropies[side] = entropy_sum(margins[side].mass, margins[side].size, &mass)
            effect = design_effect(work, total, mass) * mass / total
            # In a sparse table chance gives the same share of the lower entropy, weighted or not.
            chance = chance_information(work, total, chance)
            chance *= max(effect, min(entropies[0], entropies[1]) / ceiling)
            chance = min(chance, entropies[0], entropies[1])
        else:
            chance = chance_information(work, total, entropies[1])
        gain += entropies[0] + entropies[1] - chance - mass * log(mass)
        gain += sum_x_log_x(cells.mass + first, stop - first)
        variance += (margins[0].size - 1) * (margins[1].size - 1) * effect * effect / 2
        size += mass
    gain = gain if abs(gain) > 1e-13 * size else 0  # that much is rounding
    return Gain(gain, gain - 2 * sqrt(variance), work.rough)


cdef int group_evenly(const double* counts, int size, int wanted, int32_t* groups) noexcept nogil:
    # Groups of about equal counts, in which a heavy level is alone. Returns how many there are.
    cdef double left = 0, held = 0, target
    cdef int i, group = 0, occupied = 0
    for i in range(size):
        left += counts[i]
        occupied += counts[i] > 0
    for i in range(size):
        target = left / (wanted - group)
        if held and counts[i] and group < wanted - 1 and (
            held + counts[i] / 2 >= target or counts[i] >= target or occupied < wanted - group
        ):
            group, left, held = group + 1, left - held, 0
        groups[i] = group
        held += counts[i]
        occupied -= counts[i] > 0
    return group + 1


cdef int group_tails(const double* counts, int size, int32_t* groups) noexcept nogil:
    # Groups that halve from the middle to each end.
    cdef double total = 0, before = 0, middle
    cdef int i, octave, last = 0, group = -1
    for i in range(size):
        total += counts[i]
    for i in range(size):
        if counts[i]:
            middle = before + counts[i] / 2
            octave = ilogb(total / max(min(middle, total - middle), SHORTEST_TAIL * 0.75))
            octave = max(octave, 1) * (1 if 2 * middle > total else -1)
            group, last, before = group + (octave != last), octave, before + counts[i]
        groups[i] = max(group, 0)
    return group + 1


cdef bint regroup(
    const Joint* table, int wanted, int kept_side, Joint* merged, Workspace* work
) noexcept nogil:
    # Merges levels into `merged`, which may be the table itself. False if there is none to merge.
    cdef Side sides[2]
    cdef int32_t* groups
    cdef int side
    cdef int made[2]
    cdef Py_ssize_t i
    cdef double count
    for side in range(2):
        sides[side], groups = table.sides[side], work.groups[side]
        made[side] = sides[side].ordered
        if side == kept_side or made[side] <= max(wanted, 2):
            for i in range(made[side]):
                groups[i] = i
        elif wanted == TAILS:
            made[side] = group_tails(table.margins[side], made[side], groups)
        else:
            made[side] = group_evenly(table.margins[side], made[side], wanted, groups)
    if made[0] == sides[0].ordered and made[1] == sides[1].ordered:
        return False
    for side in range(2):
        groups = work.groups[side]
        for i in range(sides[side].ordered):
            count, merged.margins[side][i] = table.margins[side][i], 0
            merged.margins[side][groups[i]] += count
        for i in range(sides[side].ordered, sides[side].levels):
            groups[i] = i - sides[side].ordered + made[side]
        merged.sides[side] = Side(
            sides[side].levels - sides[side].ordered + made[side], made[side], sides[side].binned
        )
    merge_cells(table.cells, merged.sides[1].levels, &merged.cells, work)
    return True


cdef void merge_cells(Cells cells, Py_ssize_t width, Cells* merged, Workspace* work) noexcept nogil:
    cdef const int32_t* outer = work.groups[0]
    cdef const int32_t* inner = work.groups[1]
    cdef double* count_sums = work.count_sums
    cdef double* mass_sums = work.mass_sums
    cdef Cells out = merged[0]
    cdef Py_ssize_t j, i = 0, size = 0
    cdef int32_t layer, group
    cdef bint weighted = work.weighted
    while i < cells.size:
        layer, group = cells.layer[i], outer[cells.level[0][i]]
        while i < cells.size and (outer[cells.level[0][i]] == group) & (cells.layer[i] == layer):
            count_sums[inner[cells.level[1][i]]] += cells.count[i]
            if weighted:
                mass_sums[inner[cells.level[1][i]]] += cells.mass[i]
            i += 1
        for j in range(width):
            if count_sums[j] > 0:
                out.layer[size], out.level[0][size], out.level[1][size] = layer, group, j
                out.mass[size] = mass_sums[j]
                out.count[size] = count_sums[j]
                count_sums[j] = mass_sums[j] = 0
                size += 1
    merged.size = size


cdef void copy_cells(const Cells* cells, Cells* copy) noexcept nogil:
    cdef Py_ssize_t i
    copy.size = cells.size
    for i in range(cells.size):
        copy.layer[i], copy.count[i], copy.mass[i] = cells.layer[i], cells.count[i], cells.mass[i]
        copy.level[0][i], copy.level[1][i] = cells.level[0][i], cells.level[1][i]


cdef inline int find_ordered_margin(Joint* table, int side) noexcept nogil:
    # Returns how many of the ordered levels are occupied.
    cdef int ordered = table.sides[side].ordered, occupied = 0
    cdef Py_ssize_t i
    if ordered <= 2:  # which are never merged
        return ordered
    for i in range(ordered):
        table.margins[side][i] = 0
    for i in range(table.cells.size):
        if table.cells.level[side][i] < ordered:
            table.margins[side][table.cells.level[side][i]] += table.cells.count[i]
    for i in range(ordered):
        occupied += table.margins[side][i] > 0
    return occupied


cdef Choice best_gain(
    Joint* table, Workspace* work, int32_t* best_groups, int32_t (*tried)[MOST_ORDERED]
) noexcept nogil:
    # `best_groups`, unless it is NULL, gets the partition of the ordered levels of side 0. Then
    # `tried`, unless it is NULL, gets each merged partition, from its second row on.
    cdef int[2] held = [find_ordered_margin(table, 0), find_ordered_margin(table, 1)]
    cdef bint choice = held[0] > 2 or held[1] > 2
    cdef Gain gain, best = gain_of(
        &table.cells, work, <int> FILLED if choice else <int> WELL_FILLED
    )
    cdef Cells* chosen = &table.cells
    cdef Py_ssize_t occupied = work.margins[0].size + work.margins[1].size
    cdef int partitions = 1, candidates = 1
    cdef int[5] sizes = [16, 8, 4, 2, TAILS]
    cdef int32_t groups[MOST_ORDERED]
    cdef int kept_side, step, tracked = table.sides[0].ordered if best_groups else 0
    cdef Joint* source
    cdef Joint merged
    cdef Py_ssize_t i
    merged.cells = work.spare
    for i in range(tracked):
        best_groups[i] = i
    # Both sides are merged together. Values that may be classes are also kept as they are.
    for kept_side in range(-1, 2 if choice else -1):
        if kept_side >= 0 and (table.sides[kept_side].binned or held[kept_side] < 3):
            continue
        source = table
        for step in range(5 if kept_side < 0 else 4):
            source = table if sizes[step] == TAILS else source
            if max(held[0] * (kept_side != 0), held[1] * (kept_side != 1)) <= sizes[step]:
                continue  # only empty levels would be merged
            if not regroup(source, sizes[step], kept_side, &merged, work):
                continue
            for i in range(tracked):
                groups[i] = work.groups[0][i if source == table else groups[i]]
                if tried:
                    tried[partitions][i] = groups[i]
            partitions += 1
            source, gain = &merged, gain_of(&merged.cells, work, FILLED)
            candidates += work.margins[0].size + work.margins[1].size < occupied
            if gain.assured > best.assured:
                best, chosen = gain, &work.best
                copy_cells(&merged.cells, chosen)
                for i in range(tracked):
                    best_groups[i] = groups[i]
    # A rough value is off by far less than a standard deviation.
    if best.rough and best.value > (best.assured - best.value) / 8:
        best = gain_of(chosen, work, WELL_FILLED)
    return Choice(best, chosen, partitions, candidates)


cdef inline bint is_summed(const Margin* margins, double total) noexcept nogil:
    # Whether the p-value is that of `fourfold_tail`.
    cdef double a = margins[0].count[0], b = margins[1].count[0]
    return margins[0].size == margins[1].size == 2 and (
        a * b * (1 - a / total) * (1 - b / total) <= EXACT_VARIANCE * total
    )


cdef Null null_of_margins(Margin* margins, double total) noexcept nogil:
    # Overwrites them.
    cdef Sizes rows = distinct_sizes(margins), columns = distinct_sizes(margins + 1)
    return null_of(rows, columns, total, margins[0].mass, margins[1].mass)


cdef double p_value_of(Choice choice, Workspace* work) noexcept nogil:
    # Of a table with one layer. With weights, the dependence must show both in the rows and in
    # their masses.
    cdef Cells cells = choice.cells[0]
    cdef Margin* margins = work.margins
    cdef double total = 0, excess = choice.gain.value, exact = 0, effect
    cdef bint weighted = work.weighted
    cdef Py_ssize_t i
    if not cells.size or choice.gain.value == choice.gain.assured:  # one side is constant
        return 1
    if weighted:
        cells.mass, work.weighted = cells.count, False
        excess, work.weighted = gain_of(&cells, work, WELL_FILLED).value, True
    find_margins(choice.cells, 0, work)
    if weighted:
        effect = (choice.gain.value - choice.gain.assured) / sqrt(
            2.0 * (margins[0].size - 1) * (margins[1].size - 1)
        )
        excess = min(excess, choice.gain.value / effect)
    for i in range(margins[0].size):
        total += margins[0].count[i]
    if is_summed(margins, total):
        exact = fourfold_tail(cells.count[0], margins[0].count[0], margins[1].count[0], total)
        if not weighted:
            return best_of(exact, choice.candidates)
    return best_of(
        max(exact, null_tail(null_of_margins(margins, total), excess)), choice.candidates
    )
