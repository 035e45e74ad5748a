"""Expected losses, and the decisions that minimise them."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array, DType, dense, float_type
from fastprml._input.axes import as_labelled, is_plain, labels_of, matched
from fastprml._input.distributions import SUM_TOLERANCE, refuse_rows
from fastprml._input.numbers import as_numbers
from fastprml._input.options import real_number
from fastprml._input.refusal import refuse
from fastprml._run.helpers import RowIndex, map_rows
from fastprml._run.memory import empty
from fastprml.decision._kernels import DECISIONS
from fastprml.decision._risks import Risks
from fastprml.probability._kernels import DISTRIBUTIONS, empty_table, extent, working_type
from fastprml.probability._validation import class_table

_NATIVE_ENTRIES = 80**2  # of a loss matrix; beyond it, BLAS is faster
_MOST_SINGLE_TERMS = 160  # a running float32 sum of more could be out by 1e-5
# Many decisions or classes go by rows. Then a float32 sum goes in runs, to the same bound.
_FEW_DECISIONS, _ENTRIES_BY_ROWS, _TERMS_BY_ROWS = 40, 320**2, 32 * 128


def expected_loss(posteriors: ArrayLike, loss: ArrayLike) -> Array:
    """The expected loss of each decision ``j``: ``Σₖ loss[k, j] p(k | x)``.

    Parameters
    ----------
    posteriors : array of shape (..., K)
    loss : array of shape (K, J)
        ``loss[true class, decision]``. It need not be square. An entry of ``inf`` counts only where
        its class is possible.

    Returns
    -------
    ndarray of shape (..., J)

    Examples
    --------
    >>> fp.expected_loss([0.01, 0.99], [[0, 1000], [1, 0]])
    array([ 0.99, 10.  ])
    """
    table = class_table(posteriors, "posteriors")
    matrix = _loss_matrix(loss, posteriors, table.shape[-1])
    dtype = float_type(table)
    shape, in_range = (*table.shape[:-1], matrix.shape[1]), _in_range(matrix, dtype)
    computing = dtype if len(matrix) <= _MOST_SINGLE_TERMS else FLOAT64
    has_many = matrix.shape[1] > _FEW_DECISIONS or matrix.size > _NATIVE_ENTRIES
    suits_rows = has_many and matrix.size <= _ENTRIES_BY_ROWS and len(matrix) <= _TERMS_BY_ROWS
    if in_range and suits_rows and table.dtype == dtype:
        out = empty(shape, dtype)
        valid = DECISIONS[dtype].row_risks(out, table, dense(matrix, dtype), SUM_TOLERANCE)
    elif in_range and matrix.size <= _NATIVE_ENTRIES:
        out = empty_table(table, dtype, matrix.shape[1])
        valid = DECISIONS[computing].risks(out, table, dense(matrix.T, computing), SUM_TOLERANCE)
    else:
        out, risks = empty(shape, dtype), Risks(matrix, computing)
        valid = DISTRIBUTIONS[computing].are_distributions(table, SUM_TOLERANCE)
        map_rows(lambda index, _: risks(table[index], out[index]), table.shape[:-1], risks.rows)
    if not valid:
        refuse_rows(table, "posteriors")
    return out


def decide(
    posteriors: ArrayLike, *, loss: ArrayLike | None = None, reject_threshold: float | None = None
) -> int | Array:
    """The decision of least expected loss: ``argminⱼ Σₖ loss[k, j] p(k | x)``.

    Parameters
    ----------
    posteriors : array of shape (..., K)
    loss : array of shape (K, J), optional
        As for `expected_loss`. By default, the decision is the most probable class.
    reject_threshold : float, optional
        Rows whose largest probability is at most this are rejected. That is one more decision,
        with index J, or K without ``loss``.

    Returns
    -------
    int or ndarray of shape (...)
        Ties go to the lowest index.

    Examples
    --------
    >>> posteriors = [[0.01, 0.99], [0.6, 0.4]]
    >>> fp.decide(posteriors, reject_threshold=0.8)
    array([1, 2])
    >>> fp.decide(posteriors, loss=[[0, 1000], [1, 0]])
    array([0, 0])
    """
    table = class_table(posteriors, "posteriors")
    matrix = None if loss is None else _loss_matrix(loss, posteriors, table.shape[-1])
    threshold = -1.0 if reject_threshold is None else _threshold(reject_threshold, table)
    out, limits = empty(table.shape[:-1], np.dtype(np.intp)), (SUM_TOLERANCE, threshold)
    choose = DECISIONS[working_type(table) if matrix is None else FLOAT64].choose
    if matrix is None:
        valid = choose(out, table, None, None, *limits)
    elif _in_range(matrix, FLOAT64) and matrix.size <= _NATIVE_ENTRIES:
        valid = choose(out, table, dense(matrix.T, FLOAT64), None, *limits)
    else:
        risks = Risks(matrix, FLOAT64)

        def fill(index: RowIndex, _: int) -> bool:
            return choose(out[(*index, ...)], table[index], None, risks(table[index]), *limits)

        valid = all(map_rows(fill, out.shape, risks.rows))
    if not valid:
        refuse_rows(table, "posteriors")
    return out if out.ndim else int(out)


def _threshold(value: float, table: Array) -> float:
    threshold = real_number(value, "reject_threshold")
    if not 0 <= threshold <= 1:
        raise ValueError(f"reject_threshold is {threshold}. Pass a probability, from 0 to 1.")
    if threshold == 1:
        return math.inf  # which also rejects a probability that was rounded to above 1
    # In the table's own type, so that a probability written the same way is equal to it.
    return float(table.dtype.type(threshold)) if table.dtype.kind in "fV" else threshold


def _loss_matrix(loss: ArrayLike, posteriors: ArrayLike, classes: int) -> Array:
    """With its rows in the order of the classes; and its columns, if they are the classes too."""
    matrix = as_numbers(loss, "loss")
    if not is_plain(loss) and matrix.ndim == 2:
        table, wanted = as_labelled(loss, "loss"), labels_of(posteriors, -1)
        rows, columns = table.labels
        square = rows is not None and columns is not None and set(rows) == set(columns)
        for axis in (0, 1) if square else (0,):
            matrix = matched(
                table._replace(values=matrix), "loss", axis, wanted, "posteriors", classes
            )
    if matrix.ndim != 2 or len(matrix) != classes or not matrix.size:
        raise ValueError(
            f"loss has shape {matrix.shape}, but there are {classes} classes. Pass a row for each "
            "true class and a column for each decision."
        )
    return matrix


def _in_range(matrix: Array, dtype: DType) -> bool:
    """Whether the losses are finite in ``dtype``. NaN and -inf are errors."""
    total, lowest, highest = extent(matrix)
    if not math.isfinite(total):
        advice = "Pass finite losses, or inf to rule a decision out."
        refuse(matrix, "loss", lambda entry: ~(entry > -np.inf), advice)
    return max(-lowest, highest) < (math.inf if dtype is FLOAT64 else 1e38)
