from typing import Protocol

from fastprml._arrays import Array

class Kernels(Protocol):
    def information(self, tables: Array, correct: bool, out: Array) -> None: ...
    def add_by_index(self, indices: Array, counts: Array, sums: Array) -> None: ...
    def sparse_terms(
        self,
        rows: Array,
        columns: Array,
        counts: Array,
        scale: float,
        row_sums: Array,
        column_sums: Array,
        totals: Array,
        lacking: Array,
    ) -> float: ...
    def expected_surprise(self, first: Array, second: Array) -> float: ...
