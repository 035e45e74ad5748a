"""Scalar arguments, and the limit on the size of a table."""

import math
import numbers
import operator
from typing import Any, Literal, TypeVar

from fastprml._input.numbers import as_numbers

NanPolicy = Literal["raise", "omit"]
CountingNanPolicy = Literal["raise", "omit", "count"]
Choice = TypeVar("Choice")

MAX_CELLS = 2**28
_REAL_TYPES = float, int, numbers.Real  # the abstract one is slow, and comes last


def check_choice(value: object, name: str, choices: tuple[Choice, ...]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} is {value!r}. Pass one of {', '.join(map(repr, choices))}.")


def omits_missing(nan_policy: NanPolicy) -> bool:
    check_choice(nan_policy, "nan_policy", ("raise", "omit"))
    return nan_policy == "omit"


def check_counting_policy(nan_policy: CountingNanPolicy) -> None:
    check_choice(nan_policy, "nan_policy", ("raise", "omit", "count"))


def whole_number(value: Any, name: str, minimum: int | None = 0) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}. Pass a whole number.") from None
    if minimum is not None and number < minimum:
        raise ValueError(f"{name} is {number}. Pass {minimum} or more.")
    return number


def real_number(value: object, name: str) -> float:
    """``value`` as a finite float."""
    if not isinstance(value, _REAL_TYPES):
        array = as_numbers(value, name)
        if array.ndim or value is None:
            raise TypeError(f"{name} is {value!r}. Pass one number.")
        value = float(array)
    if not math.isfinite(value):
        raise ValueError(f"{name} is {value}. Pass a finite number.")
    return float(value)


def non_negative_number(value: object, name: str) -> float:
    if (number := real_number(value, name)) < 0:
        raise ValueError(f"{name} is {number}. Pass 0 or more.")
    return number


def positive_number(value: object, name: str) -> float:
    number = real_number(value, name)
    if number <= 0:
        raise ValueError(f"{name} is {number}. Pass a number above 0.")
    return number


def nats_per_unit(base: float | None) -> float:
    """What to divide nats by, for logarithms to ``base``."""
    if base is None:
        return 1.0
    if (number := real_number(base, "base")) <= 1:
        raise ValueError(f"base is {base}. Pass a number above 1, such as 2 for bits.")
    return math.log(number)


def check_cells(shape: tuple[int, ...], what: str, way_out: str) -> None:
    """Refuse a dense table past the limit, before it is allocated."""
    if (cells := math.prod(map(int, shape))) > MAX_CELLS:
        raise ValueError(f"{what} would have {cells:,} cells, over the limit of 2**28. {way_out}")
