from typing import Protocol

from fastprml._arrays import Array

class Kernels(Protocol):
    def extent(self, values: Array) -> tuple[float, float, float]: ...
    def series_statistic(
        self,
        samples: Array,
        weights: Array | None,
        weight_scale: float,
        statistic: str,
        omit: bool,
        ddof: float,
        out: Array,
    ) -> tuple[bool, float, float, float]: ...
    def squared_loss(
        self, predictions: Array, joint: Array, values: Array
    ) -> tuple[float, float, float]: ...
    def covariance(
        self,
        x: Array,
        y: Array | None,
        weights: Array | None,
        weight_scale: float,
        omit: bool,
        ddof: float,
        mean: Array,
        out: Array,
    ) -> bool: ...
    def add_scatter(
        self,
        parts: Array,
        x: Array,
        y: Array,
        x_centres: Array,
        y_centres: Array,
        weights: Array | None,
    ) -> None: ...
    def log_density(
        self,
        points: Array,
        mean: Array,
        whitening: Array,
        log_peak: float,
        exponentiate: bool,
        out: Array,
    ) -> bool: ...
    def scale_divergence(self, own: Array, other: Array) -> float: ...
