# All that a kernel on tiles stands on. Its family first says whether it WIDENS.

cimport numpy as cnp
from libc.string cimport memset

cnp.import_array()

include "decoding.pxi"
include "operands.pxi"
include "conversion.pxi"
include "blocks.pxi"
include "rows.pxi"
include "output.pxi"
include "writing.pxi"
include "reductions.pxi"
include "validation.pxi"
include "multiply.pxi"
