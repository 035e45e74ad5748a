"""The least-squares solvers. Each takes a `Problem`, and gives the `Records` of a fit.

`kernel` makes passes over the rows in native code, for one variable or up to 101 terms of several.
`blas` whitens the terms of several variables that are too many for that, or that cancel.
`merging` reduces each chunk of a stream to a summary, and solves from those alone.
"""

from typing import NamedTuple

from fastprml._arrays import Array
from fastprml.polynomial._abscissa import PLAIN, Abscissa
from fastprml.polynomial._records import Options
from fastprml.polynomial._samples import Layout, check_values


class Problem(NamedTuple):
    """The arguments of one call. Their values are checked by the pass that reads them."""

    x: Array
    y: Array
    weights: Array | None
    weighting: int
    omit: bool
    options: Options
    layout: Layout

    def present(self, x_name: str = "x") -> Array:
        """Which entries of y are fitted. Raises for a bad value."""
        return check_values(
            self.x, self.y, self.weights, self.weighting, self.omit, self.layout, x_name
        )


class Records(NamedTuple):
    design: Array
    solution: Array
    abscissa: Abscissa = PLAIN
