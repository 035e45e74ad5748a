"""Sums over samples, and the Gaussian density. They compute in float64, whatever they read."""

cdef enum:
    WIDENS = 1

include "../run/nogil.pxi"
include "../tiles/arena.pxi"
include "../tiles/rows.pxi"
include "../tiles/output.pxi"
include "../tiles/reductions.pxi"
include "multiply.pxi"
include "extent.pxi"
include "parts.pxi"
include "series.pxi"
include "columns.pxi"
include "blocks.pxi"
include "merge.pxi"
include "gaussian.pxi"
include "../decision/minkowski.pxi"
