# Rows shorter than a few vectors go across the lanes: LANES rows of `width` elements become
# `width` vectors, one for each column, and back. Each span of a vector takes its own SPAN rows,
# and transposing those is log2(SPAN) perfect shuffles.

from fastprml._native.simd.vector cimport (
    LANES, load, load_first, maximum, real, splat, store, store_first, vec,
)


cdef extern from "simd/glue.hpp" nogil:
    enum:
        SPAN "((int) glue::span)"

    # In memory, each span starts `gap` elements after the one before.
    vec load_spans "glue::load_spans"(const real*, Py_ssize_t gap)
    void store_spans "glue::store_spans"(real*, Py_ssize_t gap, vec)
    # In each span, interleave a half of the first vector with a half of the second.
    vec zip_low_low "glue::shuffle<glue::zipped<0, 0>>"(vec, vec)
    vec zip_high_high "glue::shuffle<glue::zipped<1, 1>>"(vec, vec)
    vec zip_low_high "glue::shuffle<glue::zipped<0, 1>>"(vec, vec)
    vec zip_high_low "glue::shuffle<glue::zipped<1, 0>>"(vec, vec)
    # In each span, every other lane of the first vector, then every other lane of the second.
    vec even_even "glue::shuffle<glue::unzipped<0, 0>>"(vec, vec)
    vec odd_odd "glue::shuffle<glue::unzipped<1, 1>>"(vec, vec)
    vec even_odd "glue::shuffle<glue::unzipped<0, 1>>"(vec, vec)
    # The same over whole vectors.
    vec all_even "glue::shuffle<glue::unzipped<0, 0, glue::vec::size>>"(vec, vec)
    vec all_odd "glue::shuffle<glue::unzipped<1, 1, glue::vec::size>>"(vec, vec)


cdef inline void shuffle(const real* source, Py_ssize_t width, real* target) noexcept nogil:
    # Interleaves the first half of `width` vectors with the second half.
    cdef Py_ssize_t i, half = width >> 1
    cdef vec a, b
    if width & 1:
        b = load(source + half * LANES)
        for i in range(half):
            a = load(source + i * LANES)
            store(target + 2 * i * LANES, zip_low_high(a, b))
            b = load(source + (half + i + 1) * LANES)
            store(target + (2 * i + 1) * LANES, zip_high_low(a, b))
        store(target + 2 * half * LANES, zip_low_high(load(source + half * LANES), b))
    else:
        for i in range(half):
            a = load(source + i * LANES)
            b = load(source + (half + i) * LANES)
            store(target + 2 * i * LANES, zip_low_low(a, b))
            store(target + (2 * i + 1) * LANES, zip_high_high(a, b))


cdef inline void unshuffle(const real* source, Py_ssize_t width, real* target) noexcept nogil:
    # The inverse of `shuffle`.
    cdef Py_ssize_t i, half = width >> 1, odd = width & 1
    cdef const real* pair
    for i in range(half):
        pair = source + 2 * i * LANES
        store(target + i * LANES, even_even(load(pair), load(pair + LANES)))
        pair += odd * LANES
        store(target + (half + odd + i) * LANES, odd_odd(load(pair), load(pair + LANES)))
    if odd:
        store(target + half * LANES, even_odd(load(source + 2 * half * LANES), load(source)))


cdef inline void one_round(
    const real* source, Py_ssize_t width, real* target, bint to_rows
) noexcept nogil:
    if to_rows:
        unshuffle(source, width, target)
    else:
        shuffle(source, width, target)


cdef inline void transpose_spans(
    const real* source, Py_ssize_t width, real* target, bint to_rows
) noexcept nogil:
    # For a constant `width` of up to 16, the compiler unrolls the rounds and drops the two arrays.
    cdef real[16 * 16] first, second
    cdef real* last = &second[0] if SPAN == 4 or SPAN == 16 else &first[0]
    cdef Py_ssize_t i
    one_round(source, width, first, to_rows)
    if SPAN > 2:
        one_round(first, width, second, to_rows)
    if SPAN > 4:
        one_round(second, width, first, to_rows)
    if SPAN > 8:
        one_round(first, width, second, to_rows)
    for i in range(width):
        store(target + i * LANES, load(last + i * LANES))


cdef inline void transpose_in_registers(
    const real* source, Py_ssize_t width, real* target, bint to_rows
) noexcept nogil:
    cdef real[16 * 16] rows
    cdef Py_ssize_t i
    if to_rows:
        transpose_spans(source, width, rows, True)
        for i in range(width):
            store_spans(target + i * SPAN, width * SPAN, load(rows + i * LANES))
    else:
        for i in range(width):
            store(rows + i * LANES, load_spans(source + i * SPAN, width * SPAN))
        transpose_spans(rows, width, target, False)


cdef inline vec load_part(const real* source, Py_ssize_t gap, Py_ssize_t count) noexcept nogil:
    return load_first(source, count, splat(0)) if SPAN > 10 else load_spans(source, gap)


cdef inline void store_part(real* target, Py_ssize_t gap, Py_ssize_t count, vec x) noexcept nogil:
    if SPAN > 10:
        store_first(target, count, x)
    else:
        store_spans(target, gap, x)


cdef inline void transpose_in_squares(
    const real* source, Py_ssize_t width, real* target, bint to_rows
) noexcept nogil:
    # SPAN columns at a time. The last square overlaps the one before it, or is cut short.
    cdef real[16 * 16] square, turned
    cdef Py_ssize_t i, column = 0, gap = width * SPAN
    cdef Py_ssize_t side = min(width, <Py_ssize_t> SPAN) if SPAN > 10 else SPAN
    while column < width:
        column = min(column, width - side)
        for i in range(SPAN):
            if to_rows:
                store(square + i * LANES, load(source + (column + min(i, side - 1)) * LANES))
            else:
                store(square + i * LANES, load_part(source + i * width + column, gap, side))
        transpose_spans(square, SPAN, turned, False)
        for i in range(SPAN):
            if to_rows:
                store_part(target + i * width + column, gap, side, load(turned + i * LANES))
            elif i < side:
                store(target + (column + i) * LANES, load(turned + i * LANES))
        column += SPAN


cdef inline void transpose_tiles(
    const real* source, Py_ssize_t source_pitch, Py_ssize_t width, Py_ssize_t count,
    real* target, Py_ssize_t target_pitch, bint to_rows,
) noexcept nogil:
    # For each of `count` tiles, columns[k * LANES + r] = rows[r * width + k], or the reverse. It
    # is much code, so call it from one place.
    cdef Py_ssize_t _
    for _ in range(count):
        if width == 1:
            store(target, load(source))
        elif width == 2:
            transpose_in_registers(source, 2, target, to_rows)
        elif width == 3:
            transpose_in_registers(source, 3, target, to_rows)
        elif width == 4:
            transpose_in_registers(source, 4, target, to_rows)
        elif width == 5 and SPAN > 4:
            transpose_in_registers(source, 5, target, to_rows)
        elif width == 6 and SPAN > 4:
            transpose_in_registers(source, 6, target, to_rows)
        elif width == 7 and SPAN > 4:
            transpose_in_registers(source, 7, target, to_rows)
        elif width == 8 and SPAN > 4:
            transpose_in_registers(source, 8, target, to_rows)
        elif width == 9 and SPAN > 4:
            transpose_in_registers(source, 9, target, to_rows)
        elif width == 10 and SPAN > 4:
            transpose_in_registers(source, 10, target, to_rows)
        else:
            transpose_in_squares(source, width, target, to_rows)
        source += source_pitch
        target += target_pitch


cdef inline void fold_pairs(
    const vec* vectors, int pairs, bint largest, vec* folded
) noexcept nogil:
    cdef int i
    cdef vec even, odd
    for i in range(pairs):
        even = all_even(vectors[2 * i], vectors[2 * i + 1])
        odd = all_odd(vectors[2 * i], vectors[2 * i + 1])
        folded[i] = maximum(even, odd) if largest else even + odd


cdef inline vec fold_lanes(const vec* vectors, bint largest) noexcept nogil:
    # Lane i is the sum, or the `largest` lane, of vector i of LANES.
    cdef vec[8] folded
    fold_pairs(vectors, LANES // 2, largest, folded)
    fold_pairs(folded, LANES // 4, largest, folded)
    fold_pairs(folded, LANES // 8, largest, folded)
    fold_pairs(folded, LANES // 16, largest, folded)
    return folded[0]
