from collections.abc import Sequence
from typing import Protocol

from fastprml._arrays import Array
from fastprml.information._pairs import Planes
from fastprml.information._sparse import Tallies

class Kernels(Protocol):
    def encode(self, values: Array, chosen: Array, codes: Array) -> Array: ...
    def close_up(
        self, codes: Array, few: int, allow_gaps: bool, narrow: Array, levels: Array, symbols: Array
    ) -> None: ...
    def fill_planes(self, columns: Planes) -> None: ...
    def information(
        self,
        columns: Planes,
        chosen: Array | None,
        partner: Planes,
        layers: int,
        weights: Array | None,
        dispersion: float,
        correction: str | None,
        out: Array,
        deviations: Array | None,
        tallies: Tallies | None = None,
    ) -> None: ...
    def dense_gains(self, counts: Array, tested: bool, out: Array) -> None: ...
    def gain(
        self,
        indices: Array,
        sums: Array,
        sides: Sequence[Sequence[object]],
        dispersion: float,
        groups: Array,
        tested: bool,
    ) -> tuple[float, float, float]: ...
    def shuffled_information(
        self, indices: Array, weights: Array, levels: int, out: Array
    ) -> None: ...
