"""The native module of this topic, and the records that it takes."""

from typing import TYPE_CHECKING, NamedTuple

from fastprml._arrays import Array
from fastprml._input.distributions import SUM_TOLERANCE
from fastprml._run.builds import Builds

if TYPE_CHECKING:
    from fastprml._native.losses.losses import Kernels

BUILDS: "Builds[Kernels]" = Builds("losses")


class Targets(NamedTuple):
    """What a categorical loss compares its predictions with."""

    labels: Array  # class indices, or a distribution for each row
    weights: Array | None
    class_weights: Array | None  # contiguous, and of the build's type
    ignored: float  # a class index, or NaN
    smoothing: float
    tolerance: float = SUM_TOLERANCE


class BinaryTargets(NamedTuple):
    labels: Array
    weights: Array | None
    pos_weights: Array | None


class Outputs(NamedTuple):
    """What a loss fills in. Without ``losses`` it adds them up."""

    losses: Array | None
    gradient: Array | None
    hessian: Array | None
    scale: float  # of the gradient


# The build that has the range for a categorical loss, its temperature, and its targets.
Criterion = tuple["Kernels", float, Targets]
