# From arrays to the `Rows` that kernels read and write.

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memset

from fastprml._native.simd.vector cimport (
    EPSILON, INF, LANES, LARGEST, NOT_A_NUMBER, SINGLE, absolute, all_lanes, any_lane, floor, fma,
    lane_max, lane_min, lane_sum, load, load_doubles, load_first, load_floats, mask, maximum,
    minimum, only, prefetch, real, select, splat, store, store_first, vec,
)

cnp.import_array()


cdef struct Rows:
    char* data
    Py_ssize_t count, width
    Py_ssize_t row_step, column_step  # in bytes
    Py_ssize_t vectors  # in a tile
    Py_ssize_t batch  # rows in a tile
    Py_ssize_t in_place  # tiles that start before this row need no copy
    bint single, across
    real padding
    real* buffer  # a tile; if that lies across, then as much again and one vector, to turn it
    real* tail


@cython.final
@cython.no_gc
cdef class Arena:
    """Owns the scratch space and the converted blocks of one call."""

    cdef void** newest
    cdef char* unused
    cdef Py_ssize_t room
    cdef object converted

    def __dealloc__(self):
        cdef void** block
        while self.newest:
            block = self.newest
            self.newest = <void**> block[0]
            PyMem_Free(block)

    cdef void* allocate(self, Py_ssize_t size) except NULL:
        cdef void** block
        size = (size | 63) + 1
        if size > self.room:
            self.room = max(size, <Py_ssize_t> 16384)
            block = <void**> PyMem_Malloc(self.room + 128)
            if not block:
                raise MemoryError
            block[0] = self.newest
            self.newest = block
            self.unused = <char*> block + 128 - (<size_t> block & 63)
        self.room -= size
        self.unused += size
        return self.unused - size

    cdef real* vectors(self, Py_ssize_t count) except NULL:
        return <real*> self.allocate(count * LANES * sizeof(real))

    cdef Rows* table(self, cnp.ndarray array, bint across, real padding=0) except NULL:
        """The rows along the last axis of `array`."""
        cdef Rows* rows = self.describe(array, False)
        self.arrange(rows, across, padding)
        return rows

    cdef Rows* lead(self, cnp.ndarray array, real padding=0) except NULL:
        """As `table`, in the arrangement that suits `array`. A kernel's other tables follow it."""
        cdef Rows* rows = self.describe(array, False)
        self.arrange(rows, goes_across(rows), padding)
        return rows

    cdef Rows* column(self, cnp.ndarray array) except NULL:
        """Each element of `array` as a row of its own."""
        cdef Rows* rows = self.describe(array, True)
        self.arrange(rows, True, 0)
        return rows

    cdef Rows* elements(self, cnp.ndarray array) except NULL:
        """The elements of `array` in C order, in rows as long as its strides allow."""
        cdef Rows* rows = self.describe(array, False)
        if rows.width == 1:
            rows.column_step = rows.row_step
        if is_packed(rows):
            flatten(rows)
        self.arrange(rows, False, 0)
        return rows

    cdef Rows* describe(self, cnp.ndarray array, bint as_column) except NULL:
        cdef Rows* rows = <Rows*> self.allocate(sizeof(Rows))
        cdef int kind = cnp.PyArray_TYPE(array), axes = cnp.PyArray_NDIM(array)
        cdef int leading = axes if as_column else axes - 1
        cdef int needs = cnp.NPY_ARRAY_ALIGNED
        if leading > 1:
            needs |= cnp.NPY_ARRAY_C_CONTIGUOUS
        if not (
            (kind == cnp.NPY_FLOAT or kind == cnp.NPY_DOUBLE)
            and cnp.PyArray_ISNOTSWAPPED(array)
            and cnp.PyArray_CHKFLAGS(array, needs)
        ):
            if kind != cnp.NPY_FLOAT and kind != cnp.NPY_DOUBLE:
                kind = cnp.NPY_FLOAT if SINGLE else cnp.NPY_DOUBLE
            array = cnp.PyArray_FROM_OTF(array, kind, needs | cnp.NPY_ARRAY_FORCECAST)
            self.converted = (self.converted, array)
        rows.data = <char*> cnp.PyArray_DATA(array)
        rows.single = kind == cnp.NPY_FLOAT
        rows.width = 1 if as_column else last_axis(array)
        rows.count = 1
        for axis in range(leading):
            rows.count *= cnp.PyArray_DIM(array, axis)
        rows.column_step = element_size(rows.single)
        if rows.width > 1:
            rows.column_step = cnp.PyArray_STRIDE(array, axes - 1)
        rows.row_step = rows.width * rows.column_step
        if leading == 1:
            rows.row_step = cnp.PyArray_STRIDE(array, 0)
        return rows

    cdef int arrange(self, Rows* rows, bint across, real padding) except -1:
        cdef bint readable = WIDENS or rows.single == SINGLE
        rows.across = across
        rows.padding = padding
        rows.in_place = 0
        if across:
            rows.batch = LANES
            rows.vectors = rows.width
            rows.buffer = self.vectors(2 * rows.width + 1)
            if readable and rows.row_step == element_size(rows.single):
                rows.in_place = rows.count - LANES + 1
            return 0
        rows.batch = 1
        rows.vectors = (rows.width + LANES - 1) // LANES
        rows.tail = self.vectors(1)
        if readable and rows.column_step == element_size(rows.single):
            rows.in_place = rows.count
        else:
            rows.buffer = self.vectors(rows.vectors)
        return 0


cdef inline Arena new_arena():
    return Arena.__new__(Arena)


cdef inline Py_ssize_t last_axis(cnp.ndarray array) noexcept:
    return cnp.PyArray_DIM(array, cnp.PyArray_NDIM(array) - 1) if cnp.PyArray_NDIM(array) else 1


cdef inline bint goes_across(Rows* rows) noexcept nogil:
    """Whether the rows are short, or lie side by side as in Fortran order."""
    if rows.count < 2:
        return False
    if rows.row_step == element_size(rows.single) and 2 * rows.count >= LANES:
        # A tile is LANES rows wide however few there are, and should stay in the cache.
        return rows.width <= (2 ** 18 if rows.count >= 2 * LANES else 2 ** 11)
    return rows.width <= min(8 * LANES, 48)


cdef inline Py_ssize_t element_size(bint single) noexcept nogil:
    return sizeof(float) if single else sizeof(double)


cdef inline bint is_packed(Rows* rows) noexcept nogil:
    return rows.row_step == rows.width * rows.column_step


cdef inline void flatten(Rows* rows) noexcept nogil:
    """Make one long row of packed rows."""
    rows.width *= rows.count
    rows.count = 1
