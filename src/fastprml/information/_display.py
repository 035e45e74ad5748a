"""Looking at counts: as text, and as a pandas frame."""

import abc
import math
from collections.abc import Hashable
from typing import Any, Self

import numpy as np

from fastprml._input.containers import Tabulated

_MOST_LINES, _MOST_COLUMNS, _LONGEST_LABEL = 20, 10, 24


class CountTable(Tabulated):
    """What `Histogram` and `Contingency` share."""

    _names: tuple[Hashable, ...]  # of the series that were counted, or None for each

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @abc.abstractmethod
    def _heading(self) -> str: ...

    @abc.abstractmethod
    def _captions(self) -> list[list[str]]:
        """For each axis, what its cells are called."""

    @abc.abstractmethod
    def _indexes(self) -> list[Any]:
        """For each axis, a pandas index."""

    def to_frame(self) -> Any:
        """The counts as a pandas frame.

        Two dimensions are its rows and columns. Any other number are the levels of its index,
        beside one column, "count".
        """
        import pandas

        counts, indexes = self.counts, self._indexes()
        indexes = [index.rename(name) for index, name in zip(indexes, self._names, strict=True)]
        if len(indexes) == 2:
            return pandas.DataFrame(counts, indexes[0], indexes[1], copy=True)
        index = indexes[0] if len(indexes) == 1 else pandas.MultiIndex.from_product(indexes)
        return pandas.DataFrame({"count": counts.reshape(-1)}, index)

    def __radd__(self, other: int) -> Self:
        """For `sum`, which starts from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __repr__(self) -> str:
        across = self.shape[-1] if len(self.shape) > 1 else 1
        cells = math.prod(self.shape)
        if not (across <= _MOST_COLUMNS and 0 < cells <= across * _MOST_LINES):
            return self._heading()
        captions = self._captions()
        top = [list(map(_shortened, captions.pop()))] if len(captions) > 1 else []
        rows = np.ndindex(*map(len, captions))
        sides = [
            " ".join(_shortened(c[i]) for c, i in zip(captions, row, strict=True)) for row in rows
        ]
        style = "{:d}" if self.counts.dtype.kind == "i" else "{:.6g}"
        grid = top + [list(map(style.format, row)) for row in self.counts.reshape(-1, across)]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        lines = [
            "  ".join(["", side.ljust(max(map(len, sides))), *map(str.rjust, row, widths)])
            for side, row in zip([""] * len(top) + sides, grid, strict=True)
        ]
        return "\n".join([self._heading(), *lines])


def _shortened(label: str) -> str:
    label = label if label.isprintable() else repr(label)
    is_range = label.startswith("[")
    return (
        label if len(label) <= _LONGEST_LABEL or is_range else label[: _LONGEST_LABEL - 3] + "..."
    )
