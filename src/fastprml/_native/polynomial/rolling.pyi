from typing import Protocol

from fastprml._arrays import Array

class Kernels(Protocol):
    def fit_windows(
        self,
        x: Array | None,
        y: Array,
        weights: Array | None,
        omit: bool,
        degree: int,
        order: int,
        unit: float,
        width: int,
        centred: bool,
        bounds: Array | None,
        min_rows: int,
        out: Array,
    ) -> tuple[bool, bool]: ...
    def bound_spans(
        self, x: Array, span: float, slack: float, centred: bool, bounds: Array
    ) -> None: ...
    def apply_filter(self, y: Array, taps: Array, own: int, of_value: bool, out: Array) -> bool: ...
