# Writes vectors of `real` to a float32 or float64 result.
#
# Needs: blocks.pxi

from fastprml._native.simd.vector cimport LANES, SINGLE, real, store, store_first, vec


cdef extern from "simd/lanes.hpp" nogil:
    """
    template <class V> CYTHON_INLINE void store_floats(float* to, V x) {
        if constexpr (std::is_same_v<V, glue::wide>) glue::narrow(to, x);
    }
    """
    void store_floats(float*, vec)  # from the float64 build alone


cdef struct Output:
    char* data  # contiguous, or NULL where nothing is wanted
    bint single


cdef inline Output output(cnp.ndarray array) noexcept:
    if array is None:
        return Output(NULL, False)
    return Output(<char*> cnp.PyArray_DATA(array), cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT)


cdef inline Output from_row(Output out, Py_ssize_t first) noexcept nogil:
    if out.data:
        out.data += first * element_size(out.single)
    return out


cdef inline void write_one(Output out, Py_ssize_t index, double value) noexcept nogil:
    if out.single:
        (<float*> out.data)[index] = <float> value
    else:
        (<double*> out.data)[index] = value


cdef inline void write_lanes(Output out, Py_ssize_t index, Py_ssize_t count, vec x) noexcept nogil:
    """Store the first `count` lanes of `x`, or all of them where `count` is more."""
    cdef real[LANES] lanes
    cdef Py_ssize_t lane
    if SINGLE or not out.single:  # a float32 build has only float32 results
        if count >= LANES:
            store(<real*> out.data + index, x)
        else:
            store_first(<real*> out.data + index, count, x)
    elif count >= LANES:
        store_floats(<float*> out.data + index, x)
    else:
        store(lanes, x)
        for lane in range(count):
            (<float*> out.data)[index + lane] = <float> lanes[lane]
