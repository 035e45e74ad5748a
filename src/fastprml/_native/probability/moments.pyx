"""Sums over samples, and the Gaussian density. They compute in float64, whatever they read."""

cdef enum:
    WIDENS = 1

include "../tiles/engine.pxi"
include "extent.pxi"
include "parts.pxi"
include "series.pxi"
include "columns.pxi"
include "merge.pxi"
include "statistics.pxi"
include "patches.pxi"
include "scatter.pxi"
include "gaussian.pxi"
