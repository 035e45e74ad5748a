"""Whether the information in a table is more than chance would give."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastprml._input.options import nats_per_unit
from fastprml.information._chance import each_gain
from fastprml.information._tables import as_table, in_units, information

if TYPE_CHECKING:
    from fastprml._arrays import Array
    from fastprml.information._dependence import Joint


class Independence(NamedTuple):
    """The result of `independence_test`."""

    mutual_information: float | Array
    p_value: float | Array


def independence_test(table: Joint, *, base: float | None = None) -> Independence:
    """The mutual information of a table, and how often shuffling its samples would give as much.

    This is the G-test, but its p-value also holds for sparse tables, where chi-squared does not.

    Parameters
    ----------
    table : array_like, shape (..., nx, ny), Histogram, Contingency or sparse array
        Whole counts of samples. An array's leading axes are a batch.
    base : float, optional
        Of the logarithm: 2 gives bits. The default gives nats.

    Returns
    -------
    mutual_information : float or ndarray, shape (...)
        The plug-in value, as `mutual_information` gives it.
    p_value : float or ndarray, shape (...)
        Float64.

    Examples
    --------
    >>> information, p_value = fp.independence_test([[8, 2], [2, 8]], base=2)
    >>> round(information, 3), round(p_value, 3)
    (0.278, 0.023)
    """
    joint, unit = as_table(table, 2), nats_per_unit(base)
    nats = information(joint)
    p_values = each_gain(joint, np.shape(nats), "mutual_information", tested=True)
    return Independence(in_units(nats, joint, unit), p_values if p_values.ndim else float(p_values))
