"""Matplotlib pictures of fits, model selection, calibration, rejection and tables.

Each function draws on ``ax``, or on a new figure, and returns the Axes. Labels are shown as they
are given: a ``$`` never starts a formula.
"""

from fastprml.plot._decisions import rejection, reliability
from fastprml.plot._fits import fit, selection
from fastprml.plot._tables import matrix

__all__ = ["fit", "matrix", "rejection", "reliability", "selection"]
