"""What counts as a distribution, and the errors that say why something is not one."""

import math

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._input.refusal import first_where, is_not_mass, refuse

# Probabilities are often stored to two or three decimals, or have been through half precision.
_STATED_TOLERANCE = 0.01
# Kernels allow a little more, for the rounding of their own sums. So a row that they refuse is
# beyond the stated tolerance however it is summed.
SUM_TOLERANCE = 1.05 * _STATED_TOLERANCE

_FOR_LOGITS = "For logits, apply softmax first."


def refuse_non_probabilities(
    table: Array, name: str, way_out: str = _FOR_LOGITS, weights: Array | None = None
) -> None:
    advice = f"Probabilities are finite and not negative. {way_out}"
    refuse(table, name, is_not_mass, advice, weights)


def not_normalized(what: str, total: float, way_out: str = "Divide it by its sum.") -> ValueError:
    return ValueError(f"{what} sums to {total:.9g}, not 1, so it is not a distribution. {way_out}")


def check_total(table: Array, name: str, total: float) -> None:
    """Raise unless a whole ``table`` is a distribution. A negative entry makes ``total`` NaN."""
    if not abs(total - 1) <= SUM_TOLERANCE:
        refuse_non_probabilities(table, name)
        raise not_normalized(name, total if total == total else math.inf)


def refuse_rows(
    table: Array, name: str, axis: int = -1, weights: Array | None = None, way_out: str = ""
) -> None:
    """Raise for the first distribution along ``axis`` that is none, unless its weight is 0."""
    axis %= table.ndim
    present = None if weights is None else np.expand_dims(weights, axis)
    refuse_non_probabilities(table, name, way_out or _FOR_LOGITS, present)
    with np.errstate(all="ignore"):
        totals = np.asarray(table.sum(axis, FLOAT64))
    at = first_where(totals, lambda total: abs(total - 1) > _STATED_TOLERANCE, weights)
    if at is not None:
        index = list(map(str, np.unravel_index(at, totals.shape)))
        index[axis:axis] = [":"] * (axis < len(index))
        row = f"{name}[{', '.join(index)}]" if index else name
        raise not_normalized(row, totals.flat[at], *filter(None, [way_out]))
