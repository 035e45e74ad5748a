"""Choosing columns greedily, with as few passes over them as will do."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastprml._input.options import whole_number

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from fastprml._arrays import Array
    from fastprml.information._blocks import Blocks
    from fastprml.information._column_rule import Target
    from fastprml.information._problem import Problem

_GUESSES = 6


class _Terms:
    """For each column, the least or the sum of its terms with the first few chosen columns."""

    def __init__(self, blocks: Blocks, y: Any, method: str) -> None:
        self._blocks, self._y = blocks, None if method == "mrmr" else y
        self._combine = np.minimum if method == "cmim" else np.add
        self.so_far = np.full(blocks.width, np.inf if method == "cmim" else 0.0)
        self.counts = np.zeros(blocks.width, int)  # of the terms that each has taken in
        self.chosen: list[int] = []
        self._partners: dict[int, Any] = {}
        self._guessed: dict[int, Array] = {}  # terms with columns that may yet be chosen, or NaN

    def _against(self, pairs: Any, places: Array, j: int) -> Any:
        z = self._partners[j]
        return pairs.against(places, z) if self._y is None else pairs.against(places, self._y, z)

    def _prepare(self, columns: list[int]) -> None:
        """Make partners of these columns, and forget those of earlier guesses."""
        self._partners = {j: self._partners[j] for j in columns if j in self._partners}
        new = np.array([j for j in columns if j not in self._partners], int)
        for some, pairs, places in self._blocks.of(new) if len(new) else ():
            for j, place in zip(some.tolist(), places.tolist(), strict=True):
                self._partners[j] = pairs.partner(place, self._y)

    def _take_in(self, columns: Array, terms: Array) -> None:
        self.so_far[columns] = self._combine(self.so_far[columns], terms)
        self.counts[columns] += 1

    def update(self, columns: Array, guesses: list[int]) -> None:
        """Encoding costs more than counting, so what is encoded is also scored with ``guesses``."""
        steps = len(self.chosen)
        if (known := self._guessed.pop(self.chosen[-1], None)) is not None:
            ready = np.flatnonzero((self.counts == steps - 1) & ~np.isnan(known))
            self._take_in(ready, known[ready])
        columns = columns[self.counts[columns] < steps]
        if self._blocks.are_held(columns).all():
            guesses = []
        else:
            self._guessed = {j: np.full(len(self.counts), np.nan) for j in guesses}
        self._prepare(self.chosen + guesses)
        for some, pairs, places in self._blocks.of(columns) if len(columns) else ():
            for step in range(self.counts[some].min(), steps):
                due = self.counts[some] == step
                self._take_in(some[due], self._against(pairs, places[due], self.chosen[step]))
            for j in guesses if guesses and not self._blocks.are_held(some[0]) else ():
                self._guessed[j][some] = self._against(pairs, places, j)

    def update_leaders(self, among: Array) -> None:
        """For CMIM, whose scores only fall, and not below 0."""
        count = 16 if len(self.chosen) > 1 else len(among)
        while True:
            stale = (self.counts < len(self.chosen)) & (self.so_far > 0)
            if not stale[_highest(self.so_far, among)].any():
                return
            self.update(_best_first(self.so_far, among[stale[among]])[:count], [])
            count *= 2


def score_and_select(
    problem: Problem, y: ArrayLike, target: Target, k: int, method: str
) -> tuple[Array, Array]:
    """The scores of the columns, and the chosen ones. The method "scores" ranks each alone."""
    width = problem.frame.width
    if (k := whole_number(k, "k")) > width:
        raise ValueError(f"k is {k}, but X has {width} columns. Ask for at most that many.")
    labels, blocks, left = problem.target(y, target), problem.small_blocks(), np.arange(width)
    relevance, sizes = np.empty((2, width))
    varies, informative = np.empty((2, width), bool)
    for some, pairs, _ in blocks.of(left):
        relevance[some], informative[some] = pairs.relevance(labels)
        varies[some], sizes[some] = pairs.varies, getattr(pairs, "bytes_in_a_row", 0)
    ranking = np.lexsort((~varies, -relevance))
    if method == "scores":
        return relevance, ranking[:k]
    blocks.hold(ranking[sizes[ranking].cumsum() <= problem.spare_bytes_in_a_row() - k])
    # mRMR would prefer a column that tells nothing, since it repeats nothing either.
    scores, standing = relevance, varies.astype(int) + (informative & (method == "mrmr"))
    terms = _Terms(blocks, labels, method)
    chosen = terms.chosen
    while len(chosen) < k:
        among = _highest(standing if chosen else varies, left)
        if chosen and method == "cmim":
            terms.update_leaders(among)
        elif chosen:
            count = 0 if blocks.are_held(among).all() else min(_GUESSES, k - len(chosen) - 1)
            terms.update(among, _best_first(scores, among)[:count].tolist() if count else [])
        if chosen:
            scores = relevance - terms.so_far / len(chosen) if method == "mrmr" else terms.so_far
        best = _highest(scores, among)
        if problem.correction == "chance":  # under which many scores are 0
            best = _highest(relevance, best)
        chosen.append(int(best[0]))
        left = left[left != chosen[-1]]
    return relevance, np.array(chosen, np.int64)


def _best_first(scores: Array, among: Array) -> Array:
    return np.asarray(among[np.argsort(-scores[among])])


def _highest(scores: Array, among: Array) -> Array:
    """Equal scores can differ by rounding, with the order of a column's levels."""
    best = float(scores[among].max())
    return np.asarray(among[scores[among] >= min(best * (1 - 1e-13), best * (1 + 1e-13))])
