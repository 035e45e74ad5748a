# A run of elements that are one stride apart, read as `real` or as 64-bit integers.
#
# Needs: decoding.pxi, operands.pxi

cimport numpy as cnp

from fastprml._native.simd.vector cimport real

cnp.import_array()

include "decoding.pxi"
include "operands.pxi"

ctypedef fused element:
    int64_t
    real

cdef struct Run:
    const char* start
    Py_ssize_t stride  # in bytes
    Encoding encoding
    bint aligned


cdef inline Run last_axis(cnp.ndarray array) noexcept:
    cdef Py_ssize_t stride = cnp.PyArray_STRIDE(array, cnp.PyArray_NDIM(array) - 1)
    return Run(cnp.PyArray_BYTES(array), stride, encoding_of(array), cnp.PyArray_ISALIGNED(array))


cdef inline Run run_in(
    const Operand* operand, Py_ssize_t first, Py_ssize_t count, long double* packed
) noexcept nogil:
    # Elements that are not evenly spaced are first copied to `packed`.
    if run_from(operand, first) >= count:
        return Run(locate(operand, first), operand.strides[0], operand.encoding, operand.aligned)
    move(operand, 0, first, count, <char*> packed, False)
    return Run(<char*> packed, operand.encoding.size, operand.encoding, True)


cdef inline Run moved(Run run, Py_ssize_t offset, Py_ssize_t stride) noexcept nogil:
    run.start += offset
    run.stride = stride
    return run


cdef inline bint is_float(Encoding encoding) noexcept nogil:
    return encoding.kind == b"f" or encoding.kind == b"V"


cdef inline void copy_run(
    Run run, Py_ssize_t first, Py_ssize_t count, element* target
) noexcept nogil:
    if element is real:
        decode_reals(run.encoding, run.start + first * run.stride, run.stride, count, target)
    else:
        decode(run.encoding, run.start + first * run.stride, run.stride, count, target)


cdef inline const element* read_run(
    Run run, Py_ssize_t first, Py_ssize_t count, element* buffer
) noexcept nogil:
    # The elements where they are, if they have the wanted form already, or else in `buffer`.
    cdef bint floats = False, plain = run.aligned and not run.encoding.swapped
    if element is real:
        floats = True
    cdef bint same_kind = is_float(run.encoding) == floats
    if plain and same_kind and run.encoding.size == run.stride == sizeof(element):
        return <const element*> run.start + first
    copy_run(run, first, count, buffer)
    return buffer
