"""Rows of class probabilities: Bayes' rule, decisions and calibration, in the type of the build."""

cdef enum:
    WIDENS = 0

include "../run/nogil.pxi"
include "../tiles/arena.pxi"
include "../tiles/rows.pxi"
include "../tiles/output.pxi"
include "../tiles/writing.pxi"
include "../tiles/reductions.pxi"
include "../tiles/validation.pxi"
include "multiply.pxi"
include "bayes.pxi"
include "../decision/choice.pxi"
include "../decision/calibration.pxi"
