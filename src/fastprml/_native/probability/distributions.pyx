"""Rows of class probabilities and Bayes' rule, in the type of the build."""

cdef enum:
    WIDENS = 0

include "../tiles/engine.pxi"
include "bayes.pxi"
