from typing import Protocol

from fastprml._arrays import Array

class Kernels(Protocol):
    def risks(
        self, out: Array, posteriors: Array, by_decision: Array, tolerance: float
    ) -> bool: ...
    def row_risks(self, out: Array, posteriors: Array, loss: Array, tolerance: float) -> bool: ...
    def choose(
        self,
        out: Array,
        posteriors: Array,
        by_decision: Array | None,
        known_risks: Array | None,
        tolerance: float,
        threshold: float,
    ) -> bool: ...
    def outcomes(
        self,
        probabilities: Array,
        labels: Array,
        weights: Array | None,
        tolerance: float,
        out: Array,
    ) -> bool: ...
    def tally(
        self,
        probabilities: Array,
        labels: Array,
        weights: Array | None,
        tolerance: float,
        cuts: Array | None,
        out: Array,
    ) -> bool: ...
    def share_sums(
        self,
        posteriors: Array,
        weights: Array | None,
        tolerance: float,
        ratios: Array,
        direction: Array | None,
        out: Array,
    ) -> bool: ...
    def gap_sums(
        self, logits: Array, labels: Array, tolerance: float, beta: float
    ) -> tuple[float, float, float] | None: ...
