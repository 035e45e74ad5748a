"""Tables as heat maps."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

import fastprml as fp
from fastprml._arrays import FLOAT64, Array
from fastprml._input.axes import as_labelled
from fastprml._input.times import public_times
from fastprml.information._display import CountTable
from fastprml.plot._axes import axes_or_new, literal

_MOST_TICKS = 50
_MOST_ANNOTATED = 12


def matrix(
    table: ArrayLike | fp.Contingency | fp.Histogram,
    *,
    rows: Sequence[object] | None = None,
    columns: Sequence[object] | None = None,
    label: object = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a table as a heat map, with its values written in when it is small.

    Parameters
    ----------
    table : 2-D array, DataFrame, Contingency or Histogram
        Such as a `mutual_information_matrix`, a confusion matrix or a loss matrix.
    rows, columns : sequences, optional
        Tick labels. By default, the table's own. Past 50, only some are shown.
    label : str, optional
        What the values are, shown beside the colour bar.

    Examples
    --------
    >>> import fastprml.plot
    >>> ax = fastprml.plot.matrix(fp.contingency(["a", "a", "b"], ["x", "y", "y"]))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['a', 'b']
    """
    values, given = as_labelled(table, "table")
    if values.ndim != 2 or not values.size:
        raise ValueError(f"table has shape {values.shape}. Pass one with rows and columns.")
    own: Any = (
        table._captions()
        if isinstance(table, CountTable)
        else [
            range(size) if labels is None else _as_text(labels)
            for labels, size in zip(given, values.shape, strict=True)
        ]
    )
    names = [list(own[0] if rows is None else rows), list(own[1] if columns is None else columns)]
    if (lengths := tuple(map(len, names))) != values.shape:
        raise ValueError(f"rows and columns have lengths {lengths}, for a table of {values.shape}.")
    ax = axes_or_new(ax)
    image = ax.imshow(values.astype(FLOAT64), aspect="auto", cmap="viridis")
    ax.figure.colorbar(image, ax=ax, label="" if label is None else literal(label))
    for axis, labels in zip((ax.yaxis, ax.xaxis), names, strict=True):
        ticks = range(0, len(labels), -(-len(labels) // _MOST_TICKS))
        axis.set_ticks(ticks, [literal(labels[i]) for i in ticks])
    if max(len(str(name)) for name in names[1]) > 4:
        plt.setp(ax.get_xticklabels(), rotation=45, ha="right", rotation_mode="anchor")
    if max(values.shape) <= _MOST_ANNOTATED:
        # In this colour map the green channel rises with the lightness.
        dark = image.to_rgba(values.astype(FLOAT64))[..., 1] < 0.65
        for (i, j), value in np.ndenumerate(values):
            text = f"{value:d}" if values.dtype.kind in "iu" else f"{float(value):.3g}"
            colour = "white" if dark[i, j] and np.isfinite(value) else "black"
            ax.text(j, i, text, ha="center", va="center", color=colour, fontsize="small")
    return ax


def _as_text(labels: Array) -> Array:
    labels = public_times(labels)
    return np.datetime_as_string(labels, "auto") if labels.dtype.kind == "M" else labels
