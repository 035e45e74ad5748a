# Reads arrays of any real type and layout, a group of vectors at a time.
#
# Needs: tiles/decoding.pxi

cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport INT64_MIN, int64_t, uint64_t, uintptr_t

from fastprml._native.simd.double_double cimport lanes_of
from fastprml._native.simd.sums cimport lane_numbers
from fastprml._native.simd.vector cimport (
    INF, LANES, NOT_A_NUMBER, is_nan, load, load_first, load_floats, mask, prefetch, select, splat,
    square_root, vec,
)

cdef enum:
    GROUP = 8  # vectors that are worked on together
    ACROSS = -1  # in place of a lane: every lane is a series of its own

cdef enum Weighting:
    UNWEIGHTED, RELATIVE, SIGMA

cdef struct Source:
    const char* data
    Py_ssize_t step  # bytes from one sample to the next
    Py_ssize_t series_step  # bytes from one series to the next
    Encoding encoding
    bint ticks  # integers that `origin` is taken from before they are rounded
    int direct  # the size of floats that can be loaded as they are, or 0
    Py_ssize_t ahead  # bytes from what is read to what should be prefetched
    int64_t origin

cdef struct Place:
    Py_ssize_t row  # the first sample
    Py_ssize_t rows  # samples from there to the end
    int lane  # the one series whose samples fill the lanes, or ACROSS
    int series  # how many there are, when ACROSS


cdef class Scratch:
    """Memory for vectors, which lives as long as this object."""

    cdef void* block

    def __dealloc__(self):
        PyMem_Free(self.block)

    cdef vec* reserve(self, Py_ssize_t vectors) except NULL:
        self.block = PyMem_Malloc((vectors + 1) * sizeof(vec))
        if not self.block:
            raise MemoryError()
        return <vec*> ((<uintptr_t> self.block // sizeof(vec) + 1) * sizeof(vec))


cdef inline double* doubles(cnp.ndarray array) noexcept:
    return <double*> cnp.PyArray_DATA(array)


cdef inline Py_ssize_t stride(cnp.ndarray array, int axis) noexcept nogil:
    # An axis that is absent, or of length 1, is broadcast.
    if axis >= cnp.PyArray_NDIM(array) or cnp.PyArray_DIM(array, axis) == 1:
        return 0
    return cnp.PyArray_STRIDE(array, axis)


cdef Source source_of(cnp.ndarray array, int series_axis, double origin=0) noexcept:
    cdef Source source
    cdef char kind = array.descr.kind
    source.data = cnp.PyArray_BYTES(array)
    source.step = stride(array, 0)
    source.series_step = stride(array, series_axis)
    source.encoding = encoding_of(array)
    source.ticks = kind == b"M" or kind == b"m" or (origin != 0 and kind == b"i")
    source.origin = <int64_t> origin if origin < 2.0 ** 63 else 0  # else x comes centred
    source.direct, source.ahead = 0, 512 * source.step
    if cnp.PyArray_ISALIGNED(array) and (
        is_native_float(source.encoding, 4) or is_native_float(source.encoding, 8)
    ):
        source.direct = source.encoding.size
    return source


cdef inline double from_ticks(int64_t ticks, int64_t origin) noexcept nogil:
    # The distance may not fit a signed integer.
    cdef double distance = <uint64_t> max(ticks, origin) - <uint64_t> min(ticks, origin)
    return NOT_A_NUMBER if ticks == INT64_MIN else distance if ticks >= origin else -distance


cdef void convert(
    const Source* source, const char* at, Py_ssize_t step, Py_ssize_t count, double* out
) noexcept nogil:
    cdef int64_t* ticks = <int64_t*> out
    cdef int64_t origin = source.origin
    cdef Py_ssize_t i
    if not source.ticks:
        decode(source.encoding, at, step, count, out)
        return
    decode(source.encoding, at, step, count, ticks)
    for i in range(count):
        out[i] = from_ticks(ticks[i], origin)


cdef inline Py_ssize_t group_rows(int lane) noexcept nogil:
    return <int> GROUP if lane == ACROSS else <int> GROUP * <int> LANES


cdef inline int vectors_in(Place place) noexcept nogil:
    # How many vectors of the group hold a sample.
    cdef Py_ssize_t rows = min(place.rows, group_rows(place.lane))
    return rows if place.lane == ACROSS else (rows + LANES - 1) // LANES


cdef void gather_group(
    const Source* source, const char* at, Py_ssize_t step, Place place, vec* out
) noexcept nogil:
    # The general case of `read_group`.
    cdef double column[GROUP]
    cdef Py_ssize_t i, u, count = min(place.rows, group_rows(place.lane))
    cdef bint across = place.lane == ACROSS
    for u in range(GROUP):
        out[u] = splat(0)
    if source.direct == 8 and (source.series_step if across else source.step) == 8:
        for u in range(vectors_in(place)):
            out[u] = load_first(<const double*> (at + u * step), filled(place, u), splat(0))
    elif not across:
        convert(source, at, source.step, count, lanes_of(out))
    elif source.series_step == 0:
        convert(source, at, source.step, count, column)
        for u in range(count):
            out[u] = splat(column[u])
    elif source.direct == 8:
        for i in range(place.series):
            for u in range(count):
                lanes_of(out + u)[i] = (<const double*> (at + i * source.series_step + u * step))[0]
    else:
        for u in range(count):
            convert(source, at + u * step, source.series_step, place.series, lanes_of(out + u))


cdef inline void read_group(const Source* source, Place place, vec* out) noexcept nogil:
    # Whatever lies past the last sample or series reads as 0.
    cdef bint across = place.lane == ACROSS
    cdef const char* at = source.data + place.row * source.step
    cdef Py_ssize_t lane_step = source.series_step if across else source.step
    cdef Py_ssize_t step = source.step if across else source.step * LANES
    cdef Py_ssize_t count = min(place.rows, group_rows(place.lane)), u
    cdef bint whole = count == group_rows(place.lane) and (place.series == LANES or not across)
    cdef vec gathered[GROUP]
    if not across:
        at += place.lane * source.series_step
    if source.direct == 8 and lane_step == 8 and whole:
        for u in range(GROUP):
            out[u] = load(<const double*> (at + u * step))
    elif source.direct == 8 and lane_step == 0 and count == group_rows(place.lane):
        for u in range(GROUP):
            out[u] = splat((<const double*> (at + u * step))[0])
        return
    elif source.direct == 4 and lane_step == 4 and whole:
        for u in range(GROUP):
            out[u] = load_floats(<const float*> (at + u * step))
    else:
        gather_group(source, at, step, place, gathered)
        for u in range(GROUP):
            out[u] = gathered[u]
    # The loads of a group come in a burst, which the hardware does not stay ahead of.
    for u in range(GROUP):
        if across or u * LANES % 8 == 0:
            prefetch(at + u * step + source.ahead)


cdef inline void prefetch_series(
    const Source* source, Py_ssize_t rows, Py_ssize_t first
) noexcept nogil:
    # All of LANES series from `first` on, if they lie side by side or end to end.
    cdef const char* at = source.data + first * source.series_step
    cdef Py_ssize_t step = source.step, i
    if source.series_step > step:
        step *= LANES
    for i in range(rows if source.series_step else 0):
        prefetch(at + i * step)


cdef inline Py_ssize_t filled(Place place, Py_ssize_t u) noexcept nogil:
    # How many lanes of vector `u` hold a sample.
    if place.lane == ACROSS:
        return place.series if u < place.rows else 0
    return max(min(place.rows - u * LANES, <Py_ssize_t> LANES), 0)


cdef inline vec row_offsets(int lane, int u) noexcept nogil:
    # Of each element of vector `u`, from the group's first sample.
    return splat(u) if lane == ACROSS else lane_numbers() + <double> (u * LANES)


cdef inline vec root_of(vec given, Weighting weighting) noexcept nogil:
    if weighting == RELATIVE:
        return square_root(given)
    return select((given > 0.0) & (given < INF), splat(1) / given, splat(NOT_A_NUMBER))


cdef inline void read_roots(
    const Source* weights, Weighting weighting, Place place, const mask* missing, vec* root
) noexcept nogil:
    # The square roots of the weights: 0 for an absent row, and not finite for a bad weight.
    cdef vec given[GROUP]
    cdef int u
    if weighting == UNWEIGHTED:
        for u in range(GROUP):
            root[u] = select(missing[u], splat(0), splat(1)) if missing else splat(1)
    else:
        read_group(weights, place, given)
        for u in range(GROUP):
            root[u] = root_of(given[u], weighting)
            if missing:  # such a row may lack its weight too, but may not have a bad one
                root[u] = select(
                    missing[u], select(is_nan(given[u]), splat(0), root[u] * 0.0), root[u]
                )
    if place.rows < group_rows(place.lane):
        for u in range(GROUP):
            root[u] = select(row_offsets(place.lane, u) < <double> place.rows, root[u], splat(0))
