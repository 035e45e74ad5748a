from typing import Protocol

from fastprml._arrays import Array

class Kernels(Protocol):
    def row(self, measure: int, p: Array, q: Array, pseudocount: float) -> float: ...
    def rows(
        self,
        measure: int,
        p: Array,
        q: Array,
        pseudocount: float,
        unit: float,
        out: Array,
        totals: Array | None,
        only_failed: bool,
    ) -> bool: ...
    def row_sums(
        self,
        measure: int,
        p: Array,
        q: Array,
        pseudocount: float,
        scales: tuple[float, float] | None,
        guessed: bool,
    ) -> tuple[float, float, float, float, float, float]: ...
    def join(
        self,
        measure: int,
        total_p: float,
        total_q: float,
        value: float,
        rest: float,
        held: float,
        unmatched: float,
    ) -> float: ...
    def limits(self) -> tuple[float, float, float, float]: ...
    def surprisal(self, p: Array, unit: float, out: Array) -> bool: ...
