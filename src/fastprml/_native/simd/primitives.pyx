"""The shared approximations and shuffles on arrays, so that tests can hold them to their bounds."""

cimport numpy as cnp

from fastprml._native.simd.exponential cimport exp_scale, scaled_exp
from fastprml._native.simd.logarithm cimport log_one_plus, log_ratio, logarithm
from fastprml._native.simd.transposing cimport transpose_tiles
from fastprml._native.simd.vector cimport LANES, load_first, real, splat, store_first, vec

cnp.import_array()


def lanes():
    return LANES


def apply(str function, cnp.ndarray values, double temperature=1, int lift=0):
    """Replace each of the contiguous `values` by its "exp", "log", "log1p" or "log_ratio"."""
    cdef real* at = <real*> cnp.PyArray_DATA(values)
    cdef Py_ssize_t count, left = cnp.PyArray_SIZE(values)
    cdef vec x
    while left:
        count = min(left, <Py_ssize_t> LANES)
        x = load_first(at, count, splat(0))
        if function == "exp":
            x = scaled_exp(x, exp_scale(temperature, lift))
        elif function == "log":
            x = logarithm(x)
        elif function == "log1p":
            x = log_one_plus(x)
        else:
            x = log_ratio(x)
        store_first(at, count, x)
        at += count
        left -= count


def transpose(cnp.ndarray source, cnp.ndarray target, bint to_rows):
    """Transpose one tile."""
    cdef Py_ssize_t width = cnp.PyArray_SIZE(source) // LANES
    cdef real* start = <real*> cnp.PyArray_DATA(source)
    transpose_tiles(start, 0, width, 1, <real*> cnp.PyArray_DATA(target), 0, to_rows)
