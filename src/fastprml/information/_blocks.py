"""Columns a block at a time, where the codes of them all would be a large share of the table."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastprml._arrays import Array


class Blocks:
    """The first blocks are held once they are encoded. Others are encoded each time."""

    def __init__(self, encode: Callable[[Array], Any], width: int, step: int) -> None:
        self._encode, self.width, self._step = encode, width, step
        self._held: dict[int, Any] = {}
        self._leaders = np.arange(width if step >= width else 0)  # the columns of those blocks
        self._places = np.arange(width)  # among the leaders; the others' are after theirs

    def hold(self, leaders: Array) -> None:
        if self._step < self.width:
            self._leaders = np.sort(leaders)
            self._places[:] = self.width
            self._places[self._leaders] = np.arange(len(leaders))

    def are_held(self, columns: Array) -> Array:
        return np.asarray(self._places[columns] < len(self._leaders))

    def of(self, columns: Array) -> Iterator[tuple[Array, Any, Array]]:
        """Some of the columns at a time, with pairs that hold them and their places in those."""
        if self._step >= self.width:
            self._held[0] = self._held.get(0) or self._encode(self._leaders)
            yield columns, self._held[0], columns
            return
        step, held = self._step, self.are_held(columns)
        leaders, others = columns[held], np.sort(columns[~held])
        blocks, places = np.divmod(self._places[leaders], step)
        for block in np.bincount(blocks).nonzero()[0].tolist():
            if block not in self._held:
                self._held[block] = self._encode(self._leaders[block * step :][:step])
            yield leaders[blocks == block], self._held[block], places[blocks == block]
        for start in range(0, len(others), step):
            some = others[start : start + step]
            yield some, self._encode(some), np.arange(len(some))
