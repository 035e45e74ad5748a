from typing import Protocol

from fastprml._arrays import Array

class Kernels(Protocol):
    def are_distributions(self, table: Array, tolerance: float) -> bool: ...
    def normalize(
        self,
        out: Array,
        log_total: Array | None,
        factors: list[Array],
        weights: Array,
        tolerance: float,
        logs: bool,
    ) -> bool: ...
    def scale_columns(
        self, out: Array, table: Array, factors: Array, divides: bool, totals: Array
    ) -> None: ...
    def divide_by_sums(self, out: Array, table: Array) -> float: ...
    def stretch(self, out: Array, densities: Array, slopes: Array) -> bool: ...
