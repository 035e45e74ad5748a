from cpython.pystate cimport PyThreadState


cdef PyThreadState* release_gil "fastprml_release_gil"() noexcept
cdef void retake_gil "fastprml_retake_gil"(PyThreadState*) noexcept nogil
