"""Naming a bad entry. A kernel says only that there is one; the search for it is here."""

from collections.abc import Callable

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._run.helpers import RowIndex, map_rows

# Flags for the entries of an array, or a function that gives them for a block of it in float64.
Test = Array | Callable[[Array], Array]

_BLOCK = 2**19


def describe(name: str, array: Array, flat_index: int) -> str:
    """The start of an error message, as in ``labels[3, 17] is -100``. The index is in C order."""
    entry = array[np.unravel_index(flat_index, array.shape)]
    shown = repr(str(entry)) if isinstance(entry, str) else str(entry)
    return f"{subscript(name, array.shape, flat_index)} is {shown[:100]}"


def subscript(name: str, shape: tuple[int, ...], flat_index: int) -> str:
    """As in ``posteriors[3]``, for one of the entries or rows that ``shape`` counts."""
    index = ", ".join(map(str, np.unravel_index(flat_index, shape)))
    return f"{name}[{index}]" if shape else name


def first_where(array: Array, test: Test, weights: Array | None = None) -> int | None:
    """The flat index of the first entry that passes ``test``, and whose weight is not 0."""
    flags = test if callable(test) else np.reshape(test, array.shape)
    present = None if weights is None else np.broadcast_to(weights, array.shape)

    def search(index: RowIndex, first: int) -> int | None:
        with np.errstate(all="ignore"):
            passed = flags(np.asarray(array[index], FLOAT64)) if callable(flags) else flags[index]
        passed = passed if present is None else passed & (present[index] != 0)
        return first + int(np.argmax(passed)) if passed.any() else None

    return next((at for at in map_rows(search, array.shape, _BLOCK) if at is not None), None)


def refuse(array: Array, name: str, test: Test, advice: str, weights: Array | None = None) -> None:
    """Raise for `first_where`, if any. ``advice`` is a sentence, or starts with a comma."""
    if (at := first_where(array, test, weights)) is not None:
        raise ValueError(describe(name, array, at) + ("" if advice[0] == "," else ". ") + advice)


def is_not_finite(values: Array) -> Array:
    return ~np.isfinite(values)


def is_not_mass(values: Array) -> Array:
    return ~((values >= 0) & (values < np.inf))


def is_not_probability(values: Array) -> Array:
    return ~((values >= 0) & (values <= 1))


def is_not_index(values: Array, size: int) -> Array:
    return np.asarray(~((values >= 0) & (values < size) & (values == np.floor(values))))
