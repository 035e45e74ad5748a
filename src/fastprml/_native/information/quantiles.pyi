from typing import Protocol

from fastprml._arrays import Array

class Kernels(Protocol):
    def bin_starts(self, ordered: Array, mass_before: Array | None, bins: int) -> Array: ...
    def cut(
        self,
        values: Array,
        ordered: Array,
        mass_before: Array | None,
        few: int,
        bins: int,
        tails: bool,
        codes: Array,
        found: Array,
    ) -> None: ...
    def cut_stored(
        self,
        starts: Array,
        values: Array,
        masses: Array | None,
        rows: int,
        total: float,
        few: int,
        bins: int,
        tails: bool,
        codes: Array,
        zeros: Array,
        found: Array,
    ) -> None: ...
