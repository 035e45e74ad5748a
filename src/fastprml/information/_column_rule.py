"""Which columns are labels and which are cut into bins, for the functions on columns.

The rule needs only the number of rows and a few distinct values of each column, so code that sees
the rows in chunks can follow it too.
"""

import numbers
from collections.abc import Hashable, Sequence
from typing import Any, Literal

import numpy as np

from fastprml._input.options import check_choice, whole_number

Target = Literal["labels", "continuous"] | None

FEW_VALUES = 64


def default_bins(rows: int) -> int:
    """The cube root of the number of rows that are present, from 2 to 32."""
    return min(max(round(float(rows) ** (1 / 3)), 2), 32)


def finest_bins(rows: int) -> int:
    """The quantile bins, beside those of the tails, from which coarser partitions are merged."""
    return 16 if rows < 4096 else 32


def most_labels(bins: int | None) -> int:
    """The most distinct values that a column of numbers has if it is labels."""
    return FEW_VALUES if bins is None else whole_number(bins, "bins", 2)


def target_is_labels(
    *, numeric: bool, distinct: int, whole: bool, bins: int | None, target: Target
) -> bool:
    """Whether ``y`` is labels. ``whole`` says that all its values are whole numbers.

    ``distinct`` need not be counted past the larger of `most_labels` and `FEW_VALUES`, plus 1.
    """
    check_choice(target, "target", (None, "labels", "continuous"))
    if target == "continuous" and not numeric:
        raise ValueError('target is "continuous", but y does not hold numbers. Leave target out.')
    if target is not None:
        return target == "labels"
    labels = not numeric or distinct <= most_labels(bins)
    if not labels and whole and distinct > FEW_VALUES:
        raise ValueError(
            f"y holds over {FEW_VALUES} different whole numbers, which could be classes or "
            'quantities. Pass target="labels" or target="continuous".'
        )
    return labels


def categorical_columns(
    categorical: Any, count: int, names: Sequence[Any] | None = None, title: str = "X"
) -> set[int]:
    """The positions of the columns that ``categorical`` gives by name, position or mask."""
    if categorical is None:
        return set()
    single = isinstance(categorical, str) or not np.iterable(categorical)
    entries = [categorical] if single else list(categorical)
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        if len(entries) != count:
            raise ValueError(
                f"categorical is a mask of {len(entries)} entries. Pass one for each of the "
                f"{count} columns, or their names or positions."
            )
        return {j for j, entry in enumerate(entries) if entry}
    places: dict[Any, list[int]] = {}
    for j, name in enumerate(() if names is None else names):
        places.setdefault(name, []).append(j)
    found = set()
    for i, entry in enumerate(entries):
        if isinstance(entry, Hashable) and entry in places:
            found.update(places[entry])
        elif isinstance(entry, numbers.Integral) and -count <= int(entry) < count:
            found.add(int(entry) % count)
        else:
            raise ValueError(
                f"categorical[{i}] is {entry!r}, which is not a column of {title}. "
                f"Pass column names, or positions below {count}."
            )
    return found
