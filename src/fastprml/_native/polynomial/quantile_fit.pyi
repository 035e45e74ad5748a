from typing import Protocol

from fastprml._arrays import Array

class Kernels(Protocol):
    def improve(
        self, x: Array, y: Array, weights: Array | None, quantile: float, nodes: Array
    ) -> tuple[bool, bool]: ...
