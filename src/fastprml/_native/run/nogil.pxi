# Makes each `with nogil` of a kernel family pass the GIL on as `pool.pyx` does.

from fastprml._native.run.pool cimport release_gil, retake_gil


cdef extern from *:
    """
    #define PyEval_SaveThread fastprml_release_gil
    #define PyEval_RestoreThread fastprml_retake_gil
    """


retake_gil(release_gil())  # Cython binds only the functions that it sees used
