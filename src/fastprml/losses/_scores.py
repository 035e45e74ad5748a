"""What an evaluation wants to know of each prediction."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import float_type
from fastprml._input.axes import Axis, check_axis, check_rows
from fastprml._input.numbers import as_numbers
from fastprml._input.options import whole_number
from fastprml._run.memory import empty
from fastprml.losses._arguments import tempered
from fastprml.losses._categorical import read_criterion
from fastprml.losses._refusals import refuse_categorical
from fastprml.losses._results import PredictionScores

_INDEX = np.dtype(np.int64)


def score_predictions(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    top_k: int = 0,
    axis: Axis = -1,
    temperature: float = 1.0,
    ignore_index: int | None = None,
) -> PredictionScores:
    """Each label's log-probability and rank, and each row's entropy and best classes.

    The logits are read from memory once.

    Parameters
    ----------
    logits : array_like, shape (..., K)
        A ``-inf`` is a class of probability 0. A row with NaN, ``+inf`` or only ``-inf`` has NaN
        for every log-probability, and rank K.
    labels : array_like, shape (...)
        Class indices.
    top_k : int
        How many of the best classes to give, from 0 to K.
    axis, temperature
        As for `softmax_cross_entropy`.
    ignore_index : int, optional
        Rows with this label have log-probability 0 and rank K, so they add nothing to a sum of
        log-probabilities or to a count of hits. They keep their entropy and their best classes.

    Returns
    -------
    PredictionScores
        ``log_probability``, ``entropy`` in nats, and ``rank``, the number of classes strictly above
        the label, each of shape (...). ``top_indices`` and ``top_log_probabilities`` have ``top_k``
        in place of K along ``axis``. They descend, and ties go to the lowest index.

    Examples
    --------
    >>> scores = fp.score_predictions(np.log([[0.2, 0.5, 0.3]]), [2], top_k=2)
    >>> scores.rank, scores.top_indices, np.exp(scores.top_log_probabilities)
    (array([1]), array([[1, 2]]), array([[0.5, 0.3]]))
    """
    z = as_numbers(logits, "logits")
    axis = check_axis(axis, z, "logits", logits)
    if z.ndim > 1:
        check_rows(("logits", "labels"), logits, labels, axis=int(axis == 0))
    options = None, ignore_index, 0.0, temperature
    kernels, temperature, targets = read_criterion("logits", logits, z, axis, labels, None, options)
    rows, dtype = z.shape[:axis] + z.shape[axis + 1 :], float_type(z)
    if targets.labels.shape != rows:
        raise ValueError(f"labels has shape {z.shape}. Pass class indices, of shape {rows}.")
    if (top_k := whole_number(top_k, "top_k")) > z.shape[axis]:
        raise ValueError(f"top_k is {top_k}. Pass at most the number of classes, {z.shape[axis]}.")

    computing, _ = tempered(dtype, temperature)
    scores = PredictionScores(
        *(empty(rows, each) for each in (computing, _INDEX, computing)),
        *(np.moveaxis(empty((*rows, top_k), each), -1, axis) for each in (_INDEX, computing)),
    )
    if not kernels.score(z, axis, temperature, targets, scores):
        refuse_categorical(targets.labels, None, z.shape, axis, None, targets.ignored)
    if computing != dtype:
        with np.errstate(over="ignore"):
            scores = PredictionScores._make(
                s if s.dtype == _INDEX else s.astype(dtype) for s in scores
            )
    return PredictionScores._make(part if part.ndim else part.item() for part in scores)
