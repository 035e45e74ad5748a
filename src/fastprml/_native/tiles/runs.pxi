# A run of an array along one axis, read as `real` or as 64-bit integers. The array is aligned and
# in the machine's byte order: see `readable` in Python.

cimport numpy as cnp

from fastprml._native.simd.vector cimport prefetch, real

include "../tiles/decoding.pxi"

cnp.import_array()

ctypedef fused element:
    int64_t
    real

cdef struct Run:
    const char* start
    Py_ssize_t stride  # in bytes
    int size  # of an element
    char kind  # NumPy's letter: f, i, u or b
    bint bfloat16


cdef inline double* doubles_or_null(cnp.ndarray array) noexcept:
    if array is None:
        return NULL
    return <double*> cnp.PyArray_DATA(array)


cdef inline Run last_axis(cnp.ndarray array) noexcept:
    cdef Run run
    run.start = cnp.PyArray_BYTES(array)
    run.stride = cnp.PyArray_STRIDE(array, cnp.PyArray_NDIM(array) - 1)
    run.size = cnp.PyArray_ITEMSIZE(array)
    run.bfloat16 = array.descr.kind == b"V"
    run.kind = b"f" if run.bfloat16 else array.descr.kind
    return run


cdef inline Run moved(Run run, Py_ssize_t offset, Py_ssize_t stride) noexcept nogil:
    run.start += offset
    run.stride = stride
    return run


cdef inline void copy_run(
    Run run, Py_ssize_t first, Py_ssize_t count, element* target
) noexcept nogil:
    cdef Encoding encoding = Encoding(b"V" if run.bfloat16 else run.kind, run.size, False)
    if element is real:
        decode_reals(encoding, run.start + first * run.stride, run.stride, count, target)
    else:
        decode(encoding, run.start + first * run.stride, run.stride, count, target)


cdef inline const element* read_run(
    Run run, Py_ssize_t first, Py_ssize_t count, element* buffer
) noexcept nogil:
    # The elements where they are, if they have the wanted form already, or else in `buffer`.
    cdef bint floats = False
    if element is real:
        floats = True
    if run.size == run.stride == sizeof(element) and (run.kind == b"f") == floats:
        return <const element*> run.start + first
    copy_run(run, first, count, buffer)
    return buffer
