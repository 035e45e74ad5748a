from typing import Protocol

from fastprml._arrays import Array

class Kernels(Protocol):
    def power_sum(
        self,
        predictions: Array,
        targets: Array,
        weights: Array | None,
        exponent: float,
        scale: float,
        signed_terms: bool,
    ) -> float: ...
