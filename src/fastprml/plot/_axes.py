"""The Axes that a plot draws on, and their text."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes


def axes_or_new(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def literal(label: object) -> str:
    # Escaping outlasts `parse_math=False`, which ticks lose when Matplotlib makes them anew.
    return str(label).replace("$", r"\$")


def legend_entry(label: object) -> str:
    text = literal(label)
    return f" {text}" if text.startswith("_") else text  # which a legend would leave out


def name_axes(ax: Axes, x: object, y: object) -> None:
    for axis, name in ((ax.xaxis, x), (ax.yaxis, y)):
        if name is not None:
            axis.set_label_text(literal(name))
