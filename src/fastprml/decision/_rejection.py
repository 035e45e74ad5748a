"""The trade between errors and rejected rows."""

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array, run_bounds
from fastprml._input.options import real_number
from fastprml.decision._order import TIE
from fastprml.decision._predictions import Predictions, read_predictions

_FEW_ROWS = 2048  # up to here, sorting them all is quicker than narrowing the search
_CUTS = 127


def choose_reject_threshold(
    posteriors: ArrayLike,
    labels: ArrayLike,
    *,
    max_error: float,
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
) -> float:
    """The ``reject_threshold`` for `decide` that meets a target error and rejects the fewest rows.

    Parameters
    ----------
    posteriors : array of shape (..., K)
        For held-out samples.
    labels : array of shape (...), or that of ``posteriors``
        Class indices, or a distribution for each row.
    max_error : float
        The largest share of the accepted rows whose most probable class may be wrong.
    sample_weight, classes
        As for `reliability_curve`.

    Returns
    -------
    float
        The largest confidence that is rejected. It is 0 if none need be, and 1, which rejects every
        row, if even the most confident rows miss the target.

    Examples
    --------
    >>> posteriors = [[0.9, 0.1], [0.2, 0.8], [0.7, 0.3], [0.4, 0.6]]
    >>> threshold = fp.choose_reject_threshold(posteriors, [0, 1, 1, 1], max_error=0.1)
    >>> threshold, fp.decide(posteriors, reject_threshold=threshold)
    (0.7, array([0, 1, 2, 2]))
    """
    if not 0 <= (target := real_number(max_error, "max_error")) <= 1:
        raise ValueError(f"max_error is {target}. Pass a share from 0 to 1, such as 0.05 for 5%.")
    target *= 1 + TIE
    rows, low, beyond = read_errors(posteriors, labels, sample_weight, classes), 0.0, np.zeros(2)
    if len(rows.table) > _FEW_ROWS:
        rows, low, beyond = _in_doubt(rows, target)
    levels, sums = rejection_sums(rows)
    errors, accepted = sums + beyond[:, None]
    first = int(np.argmax(errors <= target * accepted))
    return 1.0 if not accepted[first] else float(levels[first - 1]) if first else low


def read_errors(
    posteriors: ArrayLike,
    labels: ArrayLike,
    sample_weight: ArrayLike | None,
    classes: ArrayLike | None,
) -> Predictions:
    """The confidence of each row that is present, with its error as the truth."""
    predictions = read_predictions(posteriors, "posteriors", labels, classes, sample_weight)
    if predictions.table.ndim == 1:
        raise ValueError(
            f"posteriors has shape {predictions.table.shape}. Pass a column for each class, as "
            "decide takes them: for two, np.c_[1 - p, p]."
        )
    rows = predictions.outcomes()
    np.subtract(1, rows.truth, out=rows.truth)
    return rows


def rejection_sums(rows: Predictions) -> tuple[Array, Array]:
    """The distinct confidences; and the errors and weight left once 0, 1, ... are rejected."""
    order = rows.table.argsort()
    confidences, terms = rows.table[order], np.ones((2, len(order)))
    terms[0] = rows.truth[order]
    if rows.weights is not None:
        terms *= rows.weights[order]
    edges = run_bounds(confidences)
    return confidences[edges[:-1]], _sums_from(terms).take(edges, axis=1)


def _in_doubt(rows: Predictions, target: float) -> tuple[Predictions, float, Array]:
    """The rows that the threshold may or may not reject, a bound below, and the sums above them.

    The error need not fall as more is rejected, so every bin is tried at its best.
    """
    cuts = np.unique(rows.table[:: len(rows.table) // _CUTS + 1]).astype(FLOAT64)
    by_bin, thresholds = rows.tally(cuts)[1:], np.r_[0, cuts, 1]
    errors, accepted = sums = _sums_from(by_bin)
    stop = int(np.argmax(errors <= target * accepted))
    without_own_errors = errors[1:] <= target * (accepted[:-1] - by_bin[0])
    start = int(np.argmax(np.append(without_own_errors[:stop], True)))
    low, high = thresholds[[start, stop]].tolist()
    kept = np.flatnonzero((rows.table > low) & (rows.table <= high))
    weights = None if rows.weights is None else rows.weights[kept]
    return Predictions(rows.name, rows.table[kept], rows.truth[kept], weights), low, sums[:, stop]


def _sums_from(terms: Array) -> Array:
    """From each column to the last, and then 0."""
    sums = np.zeros((len(terms), terms.shape[1] + 1))
    terms[:, ::-1].cumsum(axis=1, out=sums[:, -2::-1])
    return sums
