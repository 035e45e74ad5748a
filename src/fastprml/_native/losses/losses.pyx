"""The softmax and sigmoid families. Python has checked types and shapes."""

cimport numpy as cnp

cnp.import_array()

include "../tiles/decoding.pxi"
include "../tiles/operands.pxi"
include "../tiles/conversion.pxi"
include "../tiles/weights.pxi"
include "../tiles/panels.pxi"

# The traversal of the softmax family
include "row_stats.pxi"
include "sweeps.pxi"
include "results.pxi"
include "rows.pxi"

# Formulas
include "softmax.pxi"
include "entropy.pxi"
include "divergence.pxi"
include "labels.pxi"
include "best.pxi"
include "scores.pxi"
include "cross_entropy.pxi"
include "sigmoid.pxi"
