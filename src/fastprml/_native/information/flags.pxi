# The gains of many flags, which are columns of two levels, against one partner without gaps.
#
# They all have the same candidate partitions, and what chance gives depends only on how many rows
# are flagged. So `best_gain` comes down to looking things up.
#
# Needs: significance.pxi, gain.pxi

from fastprml._native.simd.vector cimport INF, NOT_A_NUMBER

cdef enum:
    MOST_PARTITIONS = 6
    FEW_FLAGGED = 32  # rows of a group, under which its term is looked up
    TOTAL_SLOTS = 1024

cdef struct Group:  # of the partner's levels
    int start, stop
    double size
    double terms[FEW_FLAGGED]

cdef struct Chance:  # for one partition and number of flagged rows; NaN until it is needed
    double rough, exact
    Null null

cdef struct Slot:
    double flagged, entropy
    Chance chances[MOST_PARTITIONS]

cdef struct Flags:
    double rows
    int partitions, candidates
    int starts[MOST_PARTITIONS + 1]  # of each partition's groups
    double spreads[MOST_PARTITIONS]  # two standard deviations
    Group groups[MOST_PARTITIONS * MOST_ORDERED]
    Slot slots[TOTAL_SLOTS]


cdef inline double split_entropy(double part, double size) noexcept nogil:
    return size * log(size) - part * log(max(part, 1.0)) - (size - part) * log(
        max(size - part, 1.0)
    )


cdef void add_partition(
    Flags* flags, const int32_t* groups, Side side, const int64_t* sizes
) noexcept nogil:
    cdef int i, k, start = 0, first = flags.starts[flags.partitions], count = first
    cdef double size = 0
    for i in range(side.levels):
        size += sizes[i]
        if size and (i + 1 >= side.ordered or groups[i + 1] != groups[i]):
            flags.groups[count].start, flags.groups[count].stop = start, i + 1
            flags.groups[count].size = size
            for k in range(<int> min(size + 1, <double> FEW_FLAGGED)):
                flags.groups[count].terms[k] = split_entropy(k, size)
            count, start, size = count + 1, i + 1, 0
    flags.spreads[flags.partitions] = sqrt(2.0 * (count - first - 1))
    flags.partitions += 1
    flags.starts[flags.partitions] = count
    flags.candidates += first == 0 or count - first < flags.starts[1]


cdef void prepare_flags(
    Flags* flags, Side side, const int64_t* sizes, double rows, Joint* table, Workspace* work
) noexcept nogil:
    # Finds the partitions by scoring a constant.
    cdef int32_t tried[MOST_PARTITIONS][MOST_ORDERED]
    cdef Cells* cells = &table.cells
    cdef int i
    flags.rows, flags.partitions, flags.candidates, flags.starts[0], cells.size = rows, 0, 0, 0, 0
    for i in range(side.levels):
        cells.layer[cells.size], cells.level[0][cells.size], cells.level[1][cells.size] = 0, i, 0
        cells.count[cells.size] = sizes[i]
        cells.size += sizes[i] > 0
    table.sides[0], table.sides[1] = side, Side(1, 0, False)
    for i in range(best_gain(table, work, tried[0], tried).partitions):
        add_partition(flags, tried[i], side if i else Side(side.levels, 0, False), sizes)
    for i in range(TOTAL_SLOTS):
        flags.slots[i].flagged = 0


cdef void set_margins(
    const Flags* flags, int partition, double flagged, Workspace* work
) noexcept nogil:
    cdef int i, first = flags.starts[partition]
    work.margins[0].size, work.margins[1].size = flags.starts[partition + 1] - first, 2
    for i in range(work.margins[0].size):
        work.margins[0].count[i] = flags.groups[first + i].size
    work.margins[1].count[0], work.margins[1].count[1] = flagged, flags.rows - flagged


cdef double chance_for(
    const Flags* flags, int partition, const Slot* slot, double enough, Workspace* work
) noexcept nogil:
    set_margins(flags, partition, slot.flagged, work)
    work.enough = enough
    return chance_information(work, flags.rows, slot.entropy)


cdef double remembered_tail(
    double seen, double size, double flagged, double rows, Workspace* work
) noexcept nogil:
    cdef uint64_t key = mixed(mixed(mixed(1, size), flagged), seen)
    cdef Memo* memo = work.memos + (key >> (64 - MEMO_BITS))
    if memo.key != key:
        memo[0] = Memo(key, fourfold_tail(seen, size, flagged, rows))
    return memo.value


cdef Gain flag_gain(
    Flags* flags, const int64_t* counts, Workspace* work, double* p_value
) noexcept nogil:
    # `counts` has the flagged rows of each of the partner's levels. `p_value` may be NULL.
    cdef int64_t before[MOST_ORDERED + 1]
    cdef int64_t part
    cdef int i, partition, best = 0
    cdef double information, assured, highest = -INF, found = 0
    cdef const Group* group = flags.groups
    before[0] = 0
    for i in range(flags.groups[flags.starts[1] - 1].stop):
        before[i + 1] = before[i] + counts[i]
    cdef int64_t flagged = before[flags.groups[flags.starts[1] - 1].stop]
    if not 0 < flagged < flags.rows or flags.starts[1] < 2:
        return Gain(0, 0, False)
    cdef Slot* slot = flags.slots + flagged % TOTAL_SLOTS
    if slot.flagged != flagged:
        slot.flagged, slot.entropy = flagged, split_entropy(flagged, flags.rows)
        for i in range(flags.partitions):
            slot.chances[i].exact = slot.chances[i].null.shape = NOT_A_NUMBER
            slot.chances[i].rough = (
                chance_for(flags, i, slot, FILLED, work) if flags.partitions > 1 else 0
            )
    for partition in range(flags.partitions):
        information = slot.entropy
        for i in range(flags.starts[partition], flags.starts[partition + 1]):
            part = before[group[i].stop] - before[group[i].start]
            information -= group[i].terms[part] if part < FEW_FLAGGED else split_entropy(
                part, group[i].size
            )
        assured = information - slot.chances[partition].rough - flags.spreads[partition]
        if assured > highest:
            highest, best, found = assured, partition, information
    cdef Chance* chance = &slot.chances[best]
    if chance.exact != chance.exact:
        chance.exact = chance_for(flags, best, slot, WELL_FILLED, work)
    found -= chance.exact
    found = found if abs(found) > 1e-13 * flags.rows else 0
    if p_value and flags.spreads[best]:
        set_margins(flags, best, flagged, work)
        if is_summed(work.margins, flags.rows):
            group += flags.starts[best]
            p_value[0] = remembered_tail(before[group.stop], group.size, flagged, flags.rows, work)
        else:
            if chance.null.shape != chance.null.shape:
                chance.null = null_of_margins(work.margins, flags.rows)
            p_value[0] = null_tail(chance.null, found)
        p_value[0] = best_of(p_value[0], flags.candidates)
    return Gain(found, found - flags.spreads[best], False)
