"""Measures of a joint table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from fastprml._arrays import FLOAT64
from fastprml._input.options import check_choice, nats_per_unit, whole_number
from fastprml.information._cells import Cells, stored_counts
from fastprml.information._chance import each_gain
from fastprml.information._contingencies import Contingency
from fastprml.information._histograms import Histogram
from fastprml.information._tables import (
    Table,
    as_table,
    in_units,
    information,
    uncertainty,
    whole_entropy,
)

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from scipy.sparse import sparray, spmatrix

    from fastprml._arrays import Array

    Joint: TypeAlias = ArrayLike | Histogram | Contingency | sparray[Any, Any] | spmatrix[Any]

Correction = Literal["chance", "miller-madow"] | None


def joint_entropy(table: Joint, *, base: float | None = None) -> float | Array:
    """The entropy ``H[x, y] = -sum(p(x, y) * log(p(x, y)))`` of all the cells of a table.

    Parameters
    ----------
    table : array_like, shape (..., nx, ny), Histogram, Contingency or sparse array
        Joint counts or probabilities. An array's leading axes are a batch; the other kinds are
        one table over all their axes.
    base : float, optional
        Of the logarithm: 2 gives bits. The default gives nats.

    Returns
    -------
    float or ndarray, shape (...)

    Examples
    --------
    >>> fp.joint_entropy([[1, 1], [0, 2]], base=2)
    1.5
    """
    joint = as_table(table, None)
    if isinstance(table, Histogram | Contingency) and not isinstance(joint, Cells):
        joint = joint.reshape(1, -1)
    return in_units(whole_entropy(joint), joint, nats_per_unit(base))


def conditional_entropy(table: Joint, *, given: int, base: float | None = None) -> float | Array:
    """What is left unknown of one variable: ``H[y | x] = -sum(p(x, y) * log(p(y | x)))``.

    Parameters
    ----------
    table : array_like, shape (..., nx, ny), Histogram, Contingency or sparse array
        Joint counts or probabilities. An array's leading axes are a batch.
    given : {0, 1}
        The known variable: 0 for x, which gives ``H[y | x]``, and 1 for y.
    base : float, optional
        Of the logarithm: 2 gives bits. The default gives nats.

    Returns
    -------
    float or ndarray, shape (...)

    Examples
    --------
    >>> fp.conditional_entropy([[1, 1], [0, 2]], given=0, base=2)
    0.5
    """
    if whole_number(given, "given", None) not in (0, 1):
        raise ValueError(f"given is {given}. Pass 0 for the table's rows, or 1 for its columns.")
    joint = as_table(table, 2)
    return in_units(uncertainty(joint, int(given)), joint, nats_per_unit(base))


def mutual_information(
    table: Joint, *, base: float | None = None, correction: Correction = None
) -> float | Array:
    """The mutual information ``I[x; y] = sum(p(x, y) * log(p(x, y) / (p(x) * p(y))))``.

    It is never negative, and exactly 0 for counts that are exactly independent.

    Parameters
    ----------
    table : array_like, shape (..., nx, ny), Histogram, Contingency or sparse array
        Joint counts or probabilities. An array's leading axes are a batch.
    base : float, optional
        Of the logarithm: 2 gives bits. The default gives nats.
    correction : {None, "chance", "miller-madow"}
        Subtract a bias, and stop at 0. "chance" is the exact mean over shufflings of the samples,
        and needs whole counts. "miller-madow" is ``(cells - rows - columns + 1) / (2 N)``, counting
        those that are occupied, for a table that counts N samples.

    Returns
    -------
    float or ndarray, shape (...)

    Examples
    --------
    >>> fp.mutual_information(fp.contingency([0, 0, 1, 1], ["a", "a", "b", "b"]), base=2)
    1.0
    >>> fp.mutual_information([[10, 20], [30, 60]])
    0.0
    """
    return _information(table, 2, base, correction)


def check_correction(correction: Correction) -> None:
    check_choice(correction, "correction", ("chance", "miller-madow", None))


def _information(
    table: Joint, dimensions: int, base: float | None, correction: Correction
) -> float | Array:
    check_correction(correction)
    joint, unit = as_table(table, dimensions), nats_per_unit(base)
    nats = information(joint, dimensions, correction == "miller-madow")
    if correction == "miller-madow":
        _check_sample_counts(joint, dimensions)
    if correction == "chance":
        nats = each_gain(joint, np.shape(nats), "correction=None")
    return in_units(nats, joint, unit)


def _check_sample_counts(table: Table, dimensions: int) -> None:
    counts = stored_counts(table)
    if counts.dtype.kind in "iub":
        return
    axes = None if isinstance(table, Cells) else tuple(range(-dimensions, 0))
    with np.errstate(over="ignore"):
        totals = counts.sum(axes, FLOAT64)
    if ((totals < 1.01) & (np.count_nonzero(counts, axes) > 1)).any():
        raise ValueError(
            'correction="miller-madow" needs the number of samples, but table adds up to '
            f"{totals.min():g}. Pass counts, not probabilities."
        )


def conditional_mutual_information(
    table: Joint, *, base: float | None = None, correction: Correction = None
) -> float | Array:
    """What x tells of y once z is known: ``I[x; y | z] = sum(p(z) * I[x; y | Z = z])``.

    Parameters
    ----------
    table : array_like, shape (..., nx, ny, nz), Histogram, Contingency or sparse array
        Joint counts or probabilities. An array's leading axes are a batch.
    base : float, optional
        Of the logarithm: 2 gives bits. The default gives nats.
    correction : {None, "chance", "miller-madow"}
        As in `mutual_information`. The shufflings are within each z.

    Returns
    -------
    float or ndarray, shape (...)

    Examples
    --------
    Two independent bits determine each other once their exclusive or is known.

    >>> x, y = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])
    >>> fp.conditional_mutual_information(fp.contingency(x, y, x ^ y), base=2)
    1.0
    """
    return _information(table, 3, base, correction)
