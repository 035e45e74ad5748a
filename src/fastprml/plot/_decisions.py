"""Pictures of calibration and of rejection."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

import fastprml as fp
from fastprml.decision._calibration import Bins, Strategy
from fastprml.decision._rejection import read_errors, rejection_sums
from fastprml.plot._axes import axes_or_new, legend_entry, name_axes


def reliability(
    probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    bins: Bins = 15,
    strategy: Strategy = "uniform",
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    label: object = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw accuracy against confidence, bin by bin. A calibrated model follows the diagonal.

    The arguments are those of `calibration_error`, and ``label`` names the curve in the legend.
    Larger markers hold more rows.

    Examples
    --------
    >>> import fastprml.plot
    >>> ax = fastprml.plot.reliability([[0.9, 0.1], [0.4, 0.6]], [0, 0], label="forest")
    >>> ax.get_legend_handles_labels()[1]
    ['forest: calibration error 0.350']
    """
    options: dict[str, Any] = {"sample_weight": sample_weight, "classes": classes}
    curve = fp.reliability_curve(probabilities, labels, bins=bins, strategy=strategy, **options)
    confidence, accuracy, counts = (field[curve.counts > 0] for field in curve)
    sizes = counts / counts.max()
    text = f"calibration error {np.average(abs(confidence - accuracy), weights=sizes):.3f}"
    # Equal bins cover every probability. Others may all lie near 0, where the picture should be.
    top = 1 if strategy == "uniform" and not np.iterable(bins) else np.max([confidence, accuracy])
    ax = axes_or_new(ax)
    ax.plot([0, top], [0, top], color="0.6", linestyle=":")
    text = text if label is None else f"{legend_entry(label)}: {text}"
    (line,) = ax.plot(confidence, accuracy, label=text)
    ax.scatter(confidence, accuracy, s=10 + 90 * sizes, color=line.get_color())
    name_axes(ax, "confidence", "accuracy")
    ax.legend()
    return ax


def rejection(
    posteriors: ArrayLike,
    labels: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    label: object = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the error among the accepted rows against the share rejected, for every threshold.

    The arguments are those of `choose_reject_threshold`, and ``label`` names the curve in a legend.

    Examples
    --------
    >>> import fastprml.plot
    >>> ax = fastprml.plot.rejection([[0.9, 0.1], [0.4, 0.6]], [0, 0])
    >>> ax.lines[0].get_xydata().tolist()
    [[0.0, 0.5], [0.5, 0.0]]
    """
    _, sums = rejection_sums(read_errors(posteriors, labels, sample_weight, classes))
    errors, accepted = sums[:, :-1]
    ax = axes_or_new(ax)
    marker = "." if len(accepted) < 50 else ""  # a lone point would draw no line
    (line,) = ax.plot(1 - accepted / accepted[0], errors / accepted, marker=marker)
    name_axes(ax, "share rejected", "error among the accepted")
    if label is not None:
        line.set_label(legend_entry(label))
        ax.legend()
    return ax
