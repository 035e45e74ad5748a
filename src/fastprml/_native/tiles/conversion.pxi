# Stretches of an operand as floats, and back.
#
# Needs: decoding.pxi, operands.pxi

from fastprml._native.simd.vector cimport SINGLE, real


cdef void read_as(
    const Operand* operand, Py_ssize_t offset, Py_ssize_t start, Py_ssize_t count, decoded* target
) noexcept nogil:
    # Reads a stretch, shifted by `offset` bytes.
    cdef long double[STAGED] staged
    cdef Encoding encoding = operand.encoding
    cdef Py_ssize_t done, part, stride = operand.strides[0]
    if stride and run_from(operand, start) >= count:
        decode(encoding, locate(operand, start) + offset, stride, count, target)
    elif is_native_float(encoding, sizeof(decoded)):
        move(operand, offset, start, count, <char*> target, False)
    else:
        for done from 0 <= done < count by STAGED:
            part = min(count - done, <Py_ssize_t> STAGED)
            move(operand, offset, start + done, part, <char*> staged, False)
            decode(encoding, <char*> staged, encoding.size, part, target + done)


cdef inline void read(
    const Operand* operand, Py_ssize_t offset, Py_ssize_t start, Py_ssize_t count, real* target
) noexcept nogil:
    if SINGLE:
        read_as(operand, offset, start, count, <float*> target)
    else:
        read_as(operand, offset, start, count, <double*> target)


cdef inline bint holds_reals(const Operand* operand) noexcept nogil:
    return operand.aligned and is_native_float(operand.encoding, sizeof(real))


cdef inline real* in_place(
    const Operand* operand, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    # The stretch itself, if the kernel can use it as it is, else NULL.
    if (
        holds_reals(operand)
        and operand.strides[0] == sizeof(real)
        and run_from(operand, start) >= count
    ):
        return <real*> locate(operand, start)
    return NULL


cdef void write(
    const Operand* operand, Py_ssize_t offset, Py_ssize_t start, Py_ssize_t count, real* source
) noexcept nogil:
    # The operand holds `real` or float32. `source` is overwritten.
    cdef Py_ssize_t i
    if operand.encoding.size != sizeof(real):
        for i in range(count):
            (<float*> source)[i] = <float> source[i]
    if operand.encoding.swapped:
        swap_bytes(<char*> source, count, operand.encoding.size)
    move(operand, offset, start, count, <char*> source, True)
