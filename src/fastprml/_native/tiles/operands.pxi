# An array of any layout as a flat sequence, and the ways to find and move a stretch of it.
#
# Needs: decoding.pxi

cimport numpy as cnp
from libc.stdlib cimport llabs
from libc.string cimport memcpy

from fastprml._native.simd.vector cimport prefetch


cdef enum:
    MAX_AXES = 64  # NumPy's own limit
    NO_AXIS = MAX_AXES


# The order in which the rows of every operand are visited.
cdef struct Walk:
    int ndim  # of the first operand
    int class_axis
    int count
    int axes[MAX_AXES]  # the other axes that are longer than 1, innermost first
    cnp.npy_intp* shape


cdef struct Operand:
    char* data  # NULL for an argument that was not given
    Encoding encoding
    bint aligned
    int ndim
    Py_ssize_t shape[MAX_AXES]  # innermost first, with the axes merged that can be
    Py_ssize_t strides[MAX_AXES]


# An operand with a class axis. Without one, each element is a row.
cdef struct Table:
    Operand rows  # where each starts
    Operand cells
    Py_ssize_t count, width
    Py_ssize_t class_stride
    bint by_columns  # neighbours in memory are rows, not classes


cdef void plan_walk(Walk* walk, cnp.ndarray array, int class_axis, bint by_memory) noexcept:
    # In C order, or in the order that `array` has in memory.
    cdef cnp.npy_intp* strides = cnp.PyArray_STRIDES(array)
    cdef int axis, place
    walk.ndim = cnp.PyArray_NDIM(array)
    walk.class_axis = class_axis
    walk.shape = cnp.PyArray_DIMS(array)
    walk.count = 0
    for axis in range(walk.ndim - 1, -1, -1):
        if axis != class_axis and walk.shape[axis] > 1:
            place = walk.count
            while by_memory and place and 0 < llabs(strides[axis]) < llabs(
                strides[walk.axes[place - 1]]
            ):
                walk.axes[place] = walk.axes[place - 1]
                place -= 1
            walk.axes[place] = axis
            walk.count += 1


cdef inline void add_axis(Operand* operand, Py_ssize_t length, Py_ssize_t stride) noexcept nogil:
    cdef int last = operand.ndim - 1
    if operand.shape[last] == 1:
        operand.shape[last] = length
        operand.strides[last] = stride
    elif operand.shape[last] * operand.strides[last] == stride:
        operand.shape[last] *= length
    else:
        operand.shape[last + 1] = length
        operand.strides[last + 1] = stride
        operand.ndim += 1


cdef void describe(Operand* operand, cnp.ndarray array, const Walk* walk, bint cells) noexcept:
    # One element per row or, with `cells`, each row's classes in turn. `array` may be None, may
    # lack the class axis, and is broadcast along its axes of length 1.
    cdef int i, axis
    operand.data = NULL
    if array is None:
        return
    cdef cnp.npy_intp* shape = cnp.PyArray_DIMS(array)
    cdef cnp.npy_intp* strides = cnp.PyArray_STRIDES(array)
    cdef bint lacks_classes = cnp.PyArray_NDIM(array) < walk.ndim
    operand.data = cnp.PyArray_BYTES(array)
    operand.encoding = encoding_of(array)
    operand.aligned = cnp.PyArray_ISALIGNED(array)
    operand.ndim = 1
    operand.shape[0] = 1
    operand.strides[0] = operand.encoding.size
    if cells and walk.class_axis != NO_AXIS and shape[walk.class_axis] > 1:
        add_axis(operand, shape[walk.class_axis], strides[walk.class_axis])
    for i in range(walk.count):
        axis = walk.axes[i] - (lacks_classes and walk.axes[i] > walk.class_axis)
        add_axis(operand, walk.shape[walk.axes[i]], strides[axis] if shape[axis] > 1 else 0)


cdef void describe_table(Table* table, cnp.ndarray array, const Walk* walk) noexcept:
    cdef int axis
    describe(&table.rows, array, walk, False)
    if array is None:
        return
    describe(&table.cells, array, walk, True)
    table.count, table.width, table.class_stride = 1, 1, table.rows.encoding.size
    for axis in range(walk.ndim):
        if axis != walk.class_axis:
            table.count *= walk.shape[axis]
        elif cnp.PyArray_DIM(array, axis) != 1:
            table.width = cnp.PyArray_DIM(array, axis)
            table.class_stride = cnp.PyArray_STRIDE(array, axis)
    table.by_columns = table.rows.shape[0] >= 4 and interleaves(table)


cdef inline bint interleaves(const Table* table) noexcept nogil:
    return table.rows.shape[0] > 1 and 0 < llabs(table.rows.strides[0]) < llabs(table.class_stride)


cdef inline char* locate(const Operand* operand, Py_ssize_t index) noexcept nogil:
    cdef char* at = operand.data
    cdef int axis
    for axis in range(operand.ndim - 1):
        at += index % operand.shape[axis] * operand.strides[axis]
        index = index // operand.shape[axis]
    return at + index * operand.strides[operand.ndim - 1]


cdef void describe_columns(
    Operand* columns, const Operand* rows, Py_ssize_t first, Py_ssize_t count, Py_ssize_t width,
    Py_ssize_t class_stride,
) noexcept nogil:
    # For each class in turn, `count` rows that are one stride apart.
    columns.data = locate(rows, first)
    columns.encoding, columns.aligned = rows.encoding, rows.aligned
    columns.ndim, columns.shape[0], columns.strides[0] = 1, count, rows.strides[0]
    add_axis(columns, width, class_stride)


cdef inline Py_ssize_t run_from(const Operand* operand, Py_ssize_t index) noexcept nogil:
    # How many elements from `index` on are one stride apart.
    return operand.shape[0] - (index if operand.ndim == 1 else index % operand.shape[0])


cdef inline void copy_ends(
    char* target, const char* source, size_t size, size_t end
) noexcept nogil:
    memcpy(target, source, end)
    memcpy(target + size - end, source + size - end, end)


cdef inline void copy_bytes(char* target, const char* source, size_t size) noexcept nogil:
    # Two moves that overlap are quicker than a call.
    if 64 < size <= 128:
        copy_ends(target, source, size, 64)
    elif 32 <= size <= 64:
        copy_ends(target, source, size, 32)
    elif 16 <= size < 32:
        copy_ends(target, source, size, 16)
    elif 8 <= size < 16:
        copy_ends(target, source, size, 8)
    else:
        memcpy(target, source, size)


cdef inline void move_runs(
    char* at, const Operand* operand, Py_ssize_t runs, Py_ssize_t length, char* packed,
    Py_ssize_t itemsize, bint outward,
) noexcept nogil:
    cdef Py_ssize_t run, i, stride = operand.strides[0]
    cdef Py_ssize_t outer_stride = operand.strides[1] if runs > 1 else 0
    cdef size_t ahead = (4096 // max(llabs(outer_stride), 64) + 1) * outer_stride
    cdef char* first
    cdef char[32] item
    for run in range(runs):
        first = at + run * outer_stride
        prefetch(<void*> (<size_t> first + ahead))
        if stride == itemsize and outward:
            copy_bytes(first, packed, length * itemsize)
        elif stride == itemsize:
            copy_bytes(packed, first, length * itemsize)
        elif outward:
            copy_items(first, stride, packed, itemsize, length, itemsize)
        elif stride == 0:
            memcpy(item, first, itemsize)
            for i in range(length):
                memcpy(packed + i * itemsize, item, itemsize)
        else:
            copy_items(packed, itemsize, first, stride, length, itemsize)
        packed += length * itemsize


cdef void move(
    const Operand* operand, Py_ssize_t offset, Py_ssize_t start, Py_ssize_t count, char* packed,
    bint outward,
) noexcept nogil:
    # Copies the bytes of a stretch, shifted by `offset` bytes, to `packed` or `outward` from it.
    cdef Py_ssize_t length, runs, distinct, done, size = operand.encoding.size
    cdef char* at
    while count:
        at = locate(operand, start) + offset
        length = min(count, run_from(operand, start))
        runs = distinct = 1
        if operand.ndim > 1 and length == operand.shape[0]:
            runs = min(count // length, operand.shape[1] - start // length % operand.shape[1])
            distinct = runs if operand.strides[1] else 1
        if size == 4:
            move_runs(at, operand, distinct, length, packed, 4, outward)
        elif size == 8:
            move_runs(at, operand, distinct, length, packed, 8, outward)
        elif size == 2:
            move_runs(at, operand, distinct, length, packed, 2, outward)
        elif size == 1:
            move_runs(at, operand, distinct, length, packed, 1, outward)
        else:
            move_runs(at, operand, distinct, length, packed, sizeof(long double), outward)
        while distinct < runs:  # a broadcast run is repeated by doubling
            done = distinct * length * size
            distinct = min(2 * distinct, runs)
            memcpy(packed + done, packed, distinct * length * size - done)
        start += runs * length
        count -= runs * length
        packed += runs * length * size
