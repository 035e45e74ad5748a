from typing import Protocol

from fastprml._arrays import Array

class Kernels(Protocol):
    def survey(self, keys: Array, starts: Array) -> tuple[int, int, int]: ...
    def partition(
        self,
        keys: Array,
        lowest: int,
        shift: int,
        sources: list[Array],
        targets: list[Array],
        rests: Array,
        bounds: Array,
    ) -> None: ...
    def undo_swaps(self, draws: Array, left: int, codes: Array | None) -> int: ...
