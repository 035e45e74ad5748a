from typing import Protocol

from fastprml._arrays import Array

class Kernels(Protocol):
    def encode(self, values: Array, first_rows: Array, codes: Array, narrow: Array) -> None: ...
    def close_up(
        self, codes: Array, few: int, allow_gaps: bool, narrow: Array, levels: Array, symbols: Array
    ) -> None: ...
    def fill_planes(self, codes: Array, starts: Array, planes: Array, sizes: Array) -> None: ...
    def information(
        self,
        columns: tuple[Array, ...],
        chosen: Array,
        partners: tuple[Array, ...],
        partner: int,
        layers: int,
        weights: Array | None,
        dispersion: float,
        correction: str | None,
        out: Array,
        deviations: Array | None,
    ) -> None: ...
    def gain(
        self,
        indices: Array,
        sums: Array,
        sides: list[tuple[int, int, bool]],
        dispersion: float,
        groups: Array,
    ) -> tuple[float, float]: ...
