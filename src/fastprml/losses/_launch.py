"""Cutting a call into blocks for the kernels, and adding up what they report."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastprml._arrays import DType
from fastprml._run.builds import Builds
from fastprml._run.threads import map_blocks, plan

if TYPE_CHECKING:
    from fastprml._native.losses.losses import Kernels, Stage, Totals

BUILDS: Builds[Kernels] = Builds("losses")

BYTE_COST = 0.03  # nanoseconds for a byte of logits, in the computing type
ROW_OVERHEAD = 6  # the logarithm, label and weight of a row cost as much as this many logits
FEW = 4096  # logits that take less time than planning their blocks would save

# Longer rows are cut into pieces, which bounds the scratch space and lets threads share one row.
# Columns are read many rows at a time, so their pieces are shorter.
LONGEST_ROW, ROW_PIECE = 2**19, 2**14
LONGEST_COLUMN, COLUMN_PIECE = 2**12, 2**9


def _added(parts: Iterable[Totals]) -> Totals:
    total, total_weight, all_valid = 0.0, 0.0, True
    for loss, weight, valid in parts:
        total, total_weight, all_valid = total + loss, total_weight + weight, all_valid and valid
    return total, total_weight, all_valid


def run_elements(dtype: DType, *job: Any) -> Totals:
    """Run ``Kernels.elements(*job, start, stop)`` over all the elements."""
    kernel, size = BUILDS[dtype].elements, job[1].size
    if size <= FEW:
        return kernel(*job, 0, size)  # type: ignore[call-arg]
    cost = dtype.itemsize * BYTE_COST * (2 if job[2] is None else 4)  # without labels, or with
    return _added(map_blocks(partial(kernel, *job), size, *plan(size, cost)))


def run_rows(dtype: DType, *job: Any) -> Totals:
    """Run ``Kernels.rows(*job, start, stop)`` over all the rows."""
    kernels = BUILDS[dtype]
    operation, logits, axis, _, other, _, _, _, result, _ = job
    if not (size := logits.size):
        return 0.0, 0.0, True
    width = logits.shape[axis]
    rows = size // width
    if size <= FEW:
        return kernels.rows(*job, 0, rows)  # type: ignore[call-arg]
    if operation == "weigh" and other is None:  # one label and one weight for each row
        width = 1
    each = dtype.itemsize * BYTE_COST * (1 + (other is not None) + (result is not None))
    cost = (width + ROW_OVERHEAD) * each
    by_columns = kernels.by_columns(logits, axis)
    if width > (LONGEST_COLUMN if by_columns and rows >= 4 else LONGEST_ROW):
        pieces = -(-width // (COLUMN_PIECE if by_columns else ROW_PIECE))
        return _run_pieces(kernels, job, rows, pieces, cost / pieces)
    block, brief = plan(rows, cost * (1 + by_columns))
    if by_columns:
        block = (block + 31) & -32
    return _added(map_blocks(partial(kernels.rows, *job), rows, block, brief))


def _run_pieces(
    kernels: Kernels, job: tuple[Any, ...], rows: int, pieces: int, cost: float
) -> Totals:
    """Find each row's peak, then its sums, then finish it, merging over the pieces in between.

    Each piece of a row takes ``cost``, and they are counted through all the rows of one piece.
    """
    row_stats = np.empty((pieces, kernels.n_stats, rows))
    peaks, sums = row_stats[:, : kernels.n_peaks], row_stats[:, kernels.n_peaks :]
    group = rows if rows <= 1024 else 64  # rows that stay together
    units = -(-pieces * rows // group)

    def visit(stage: Stage) -> Totals:
        def run(start: int, stop: int) -> Totals:
            span = start * group, min(stop * group, pieces * rows)
            return kernels.rows(*job, *span, (stage, row_stats))  # type: ignore[call-arg]

        return _added(map_blocks(run, units, *plan(units, group * cost)))

    with np.errstate(all="ignore"):
        if not visit("peaks")[2]:
            return 0.0, 0.0, False
        peaks[:] = peaks.max(axis=0)
        visit("sums")
        sums[:] = sums.sum(axis=0)
    return visit("finish")
