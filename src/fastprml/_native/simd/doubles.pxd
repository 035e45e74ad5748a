# Vectors of float64 in a build of either type: weights, class indices and sums over rows need them.

from fastprml._native.simd.vector cimport real


cdef extern from "simd/lanes.hpp" nogil:
    enum:
        DOUBLE_LANES "((int) xsimd::batch<double>::size)"

    cdef cppclass doubles_mask "xsimd::batch_bool<double>":
        doubles_mask operator&(doubles_mask)
        doubles_mask operator|(doubles_mask)
        doubles_mask operator~()

    cdef cppclass doubles "xsimd::batch<double>":
        doubles operator+(doubles)
        doubles operator*(doubles)
        doubles operator-(double)
        doubles operator*(double)
        doubles_mask operator==(doubles)
        doubles_mask operator==(double)
        doubles_mask operator!=(double)
        doubles_mask operator<(double)
        doubles_mask operator<=(double)
        doubles_mask operator>=(double)

    doubles doubles_splat "xsimd::batch<double>"(double)
    doubles doubles_load "xsimd::batch<double>::load_unaligned"(const double*)
    doubles widen "glue::widen"(const real*)
    void doubles_store "xsimd::store_unaligned"(double*, doubles)
    void narrow "glue::narrow"(real*, doubles)
    doubles doubles_floor "xsimd::floor"(doubles)
    doubles doubles_only "glue::only"(doubles_mask, doubles)
    bint doubles_all "xsimd::all"(doubles_mask)
    double doubles_sum "xsimd::reduce_add"(doubles)
