"""Decisions and calibration, in the type of the build."""

cdef enum:
    WIDENS = 0

include "../tiles/engine.pxi"
include "../probability/patches.pxi"
include "choice.pxi"
include "calibration.pxi"
include "priors.pxi"
