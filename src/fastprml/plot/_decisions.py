"""Pictures of calibration."""

from matplotlib.axes import Axes
from numpy.typing import ArrayLike

import fastprml as fp
from fastprml.plot._axes import axes_or_new, name_axes


def reliability(
    probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    bins: int = 15,
    classes: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw accuracy against confidence, bin by bin. A calibrated model follows the diagonal.

    The arguments are those of `calibration_error`. Larger markers hold more rows.

    Examples
    --------
    >>> import fastprml.plot
    >>> ax = fastprml.plot.reliability([[0.9, 0.1], [0.4, 0.6]], [0, 0])
    >>> ax.get_legend_handles_labels()[1]
    ['calibration error 0.350']
    """
    confidence, accuracy, counts = fp.reliability_curve(
        probabilities, labels, bins=bins, classes=classes
    )
    error = fp.calibration_error(probabilities, labels, bins=bins, classes=classes)
    points = confidence[counts > 0], accuracy[counts > 0]
    ax = axes_or_new(ax)
    ax.plot([0, 1], [0, 1], color="0.6", linestyle=":")
    (line,) = ax.plot(*points, label=f"calibration error {error:.3f}")
    ax.scatter(*points, s=10 + 90 * counts[counts > 0] / counts.max(), color=line.get_color())
    name_axes(ax, "confidence", "accuracy")
    ax.legend()
    return ax
