"""Several variables through BLAS, once for each set of series that share their rows."""

import math

import numpy as np

from fastprml._arrays import Array
from fastprml._run.blas import SERIAL_BLAS
from fastprml.polynomial._monomials import monomials
from fastprml.polynomial._records import (
    COUNT,
    SOLUTION_SCALARS,
    design_size,
)
from fastprml.polynomial._samples import weight_name
from fastprml.polynomial._solvers import Problem, Records
from fastprml.polynomial._solvers.terms import Terms
from fastprml.polynomial._solvers.whitening import UndeterminedError
from fastprml.polynomial._solvers.wide import WideFit


def fit_surfaces(problem: Problem) -> Records:
    x, y, weights, weighting, omit, options, layout = problem
    terms = monomials(x.shape[1], options.degree)
    shape, count = (len(x), math.prod(layout.shape)), len(terms.tree)
    present = layout.samples_first(problem.present("X")).reshape(shape)
    if weights is not None:
        aligned = layout.align(weights, weight_name(weighting), len(x))
        weights = layout.samples_first(np.broadcast_to(aligned, y.shape)).reshape(shape)
    y, groups = layout.samples_first(y).reshape(shape), _sharing_a_design(present, weights)
    needed = 1 if options.ridge else max(count - (not options.intercept), 1)
    designs = 1 if len(groups) == 1 else shape[1]
    design = np.full((design_size(count), designs), np.nan)
    solution = np.full((SOLUTION_SCALARS + 3 * count, shape[1]), np.nan)
    for series in groups:
        first, columns = series[0], series[:designs]
        design[COUNT, columns] = rows = np.count_nonzero(present[:, first])
        try:
            if rows < needed:
                raise UndeterminedError(
                    f"X has {rows} usable rows, and degree {options.degree} in {x.shape[1]} "
                    f"variables needs {needed}. Lower the degree, or pass ridge."
                )
            marked = y[:, first] if rows == len(x) else np.where(present[:, first], 0, np.nan)
            column = None if weights is None else weights[:, first]
            own = Terms(x, marked, column, weighting, options)
            with SERIAL_BLAS.when(own.spans(len(series)) > 0):
                fit = WideFit(own, y if designs == 1 else y[:, series])
                record, solution[:, series] = fit.records()
        except UndeterminedError as error:
            if omit and layout.shape and (rows < needed or not options.ridge):
                continue
            raise ValueError(*error.args) from None
        if len(record) > len(design):
            design = np.pad(design, ((0, len(record) - len(design)), (0, 0)))
        design[: len(record), columns], design[len(record) :, columns] = record, 0
    design.flags.writeable = solution.flags.writeable = False
    return Records(design, solution)


def _sharing_a_design(present: Array, weights: Array | None) -> list[list[int]]:
    """The series, in groups that have the same rows and weights."""
    if weights is not None and weights.strides[1]:
        return [[series] for series in range(present.shape[1])]
    groups: dict[bytes, list[int]] = {}
    for series, rows in enumerate(np.packbits(present.T, axis=1)):
        groups.setdefault(rows.tobytes(), []).append(series)
    return list(groups.values())
