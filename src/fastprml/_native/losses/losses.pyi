from typing import Literal, Protocol, TypeAlias

from fastprml._arrays import Array

LossOperation: TypeAlias = Literal["logit loss", "probability loss", "weigh"]
RowOperation: TypeAlias = (
    Literal["softmax", "log_softmax", "logsumexp", "entropy", "divergence"] | LossOperation
)
Stage: TypeAlias = Literal["peaks", "sums", "finish"]
# Class indices, sample weights, class weights and their sum, the ignored index (NaN for none),
# the smoothing, and how far from 1 a row of soft targets may sum.
Labelling: TypeAlias = tuple[Array | None, Array | None, Array | None, float, float, float, float]
# The weighted sum of the losses, the divisor of their mean, and whether the input was valid.
Totals: TypeAlias = tuple[float, float, bool]

class Kernels(Protocol):
    n_stats: int  # of a row in one piece. The first `n_peaks` merge by maximum, the rest by sum.
    n_peaks: int
    def by_columns(self, logits: Array, axis: int) -> bool: ...
    def rows(
        self,
        operation: RowOperation,
        logits: Array,
        axis: int,
        temperature: float,
        other: Array | None,  # soft targets, or the second logits
        labelling: Labelling | None,
        scale: float,  # of the gradient, entropy or divergence
        per_row: Array | None,
        result: Array | None,
        hessian: Array | None,
        start: int,
        stop: int,
        visit: tuple[Stage, Array] | None = None,  # and the row_stats, (pieces, n_stats, rows)
        /,
    ) -> Totals: ...
    def elements(
        self,
        operation: Literal["sigmoid"] | LossOperation,
        predictions: Array,
        labels: Array | None,
        weights: Array | None,
        pos_weights: Array | None,
        scale: float,
        losses: Array | None,
        result: Array | None,
        hessian: Array | None,
        start: int,
        stop: int,
        /,
    ) -> Totals: ...
