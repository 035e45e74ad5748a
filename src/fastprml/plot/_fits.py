"""Fitted curves, and the choice among them."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

import fastprml as fp
from fastprml._arrays import FLOAT64, Array
from fastprml._input.axes import check_rows
from fastprml._input.containers import clock_parts, with_clock
from fastprml._input.labels import as_labels
from fastprml._input.numbers import as_numbers
from fastprml._input.options import check_choice
from fastprml._input.tables import name_of
from fastprml._input.times import public_times, times_of
from fastprml.plot._axes import axes_or_new, legend_entry, name_axes

_CURVE_POINTS = 300
_DAYS_IN_A_YEAR = {
    "360_day": 360,
    "noleap": 365,
    "all_leap": 366,
    "julian": 365.25,
    "tai": 365.2425,
}


def fit(
    fit: fp.PolynomialFit | fp.BayesianPolynomialFit | fp.QuantilePolynomialFit,
    x: ArrayLike,
    y: ArrayLike | None = None,
    *,
    band: str | None = "auto",
    level: float = 0.95,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the points ``(x, y)``, the fitted curve over the range of ``x``, and a band.

    Parameters
    ----------
    fit : PolynomialFit, BayesianPolynomialFit or QuantilePolynomialFit
        A fit to one series.
    x, y : arrays of shape (n,)
        ``x`` holds numbers, datetimes, or timedeltas, which are drawn in days. Without ``y`` no
        points are drawn. The names of pandas or Polars series label the axes.
    band : {"auto", "prediction", "confidence", None}
        Where new points are expected, or where the true curve is. The default is the first,
        unless the fitted rows have unequal weights. A quantile fit has neither.
    level : float
        The band's probability.
    label : str, optional
        The curve's name in the legend, which also starts the band's.

    Examples
    --------
    >>> import fastprml.plot
    >>> x, y = [0, 1, 2, 3], [0.1, 0.9, 2.2, 2.8]
    >>> ax = fastprml.plot.fit(fp.fit_polynomial(x, y, 1), x, y)
    >>> ax.get_legend_handles_labels()[1]
    ['degree 1', '95% prediction band']
    """
    check_choice(band, "band", ("auto", "prediction", "confidence", None))
    if fit.coefficients.ndim != 1:
        raise ValueError("fit holds many series. Fit and plot them one at a time.")
    if isinstance(fit, fp.QuantilePolynomialFit):
        if band not in ("auto", None):
            raise ValueError("A quantile fit has no band. Draw the fits of two quantiles.")
        band, name = None, f"quantile {fit.quantile:g}, degree {fit.degree}"
    else:
        name = f"degree {fit.degree}"
        weighted = fit if isinstance(fit, fp.PolynomialFit) else fit._fit
        if band == "auto":
            band = "prediction" if weighted._has_equal_weights() else "confidence"
    check_rows(("x", "y"), x, y)
    positions = _positions(x)
    grid = _span(positions)
    bounds = getattr(fit, f"{band}_interval")(grid, level) if band else None
    ax = axes_or_new(ax)
    values = fit(grid)
    grid, positions = _drawable(grid), _drawable(positions)
    (curve,) = ax.plot(grid, values, label=name if label is None else legend_entry(label), zorder=3)
    if bounds is not None and np.isfinite(bounds).any():
        name = f"{_prefix(label)}{100 * level:.3g}% {band} band"
        ax.fill_between(grid, *bounds, color=curve.get_color(), alpha=0.2, lw=0, label=name)
    if y is not None:
        size = 4 if len(positions) < 200 else 1.5
        ax.plot(positions, as_numbers(y, "y").astype(FLOAT64), "o", color="0.25", markersize=size)
    if grid.dtype.kind == "M":
        room = max(3 * ax.xaxis.get_tick_space() // 4, 6)  # a date is wider than most numbers
        ticks = AutoDateLocator(minticks=2, maxticks=room)  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_locator(ticks)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ticks))  # type: ignore[no-untyped-call]
    ax.legend()
    name_axes(ax, name_of(x), name_of(y))
    return ax


def _prefix(label: str | None) -> str:
    return "" if label is None else f"{legend_entry(label)}: "


def _positions(x: ArrayLike) -> Array:
    times = times_of(as_labels(x, "x"), "x")
    return as_numbers(x, "x").astype(FLOAT64) if times is None else times


def _drawable(positions: Array) -> Array:
    """Durations as days, since Matplotlib would draw their ticks; other calendars as years."""
    if positions.dtype.kind == "m":
        return np.asarray(positions / np.timedelta64(1, "D"))
    if calendar := clock_parts(positions.dtype).get("calendar"):
        days = (positions - np.datetime64(0, "D")) / np.timedelta64(1, "D")
        return np.asarray(1970 + days / _DAYS_IN_A_YEAR[calendar])
    return public_times(positions)


def _span(positions: Array) -> Array:
    known = positions[np.isfinite(positions)]
    if not known.size:
        raise ValueError("x has no finite value. Pass the range to draw the curve over.")
    if known.dtype.kind in "mM":  # whole days or years are too coarse for a smooth curve
        known = known.astype(np.promote_types(known.dtype, f"{known.dtype.kind}8[ms]"))
    grid = known.min() + (known.max() - known.min()) * np.linspace(0, 1, _CURVE_POINTS)
    return with_clock(grid, **clock_parts(positions.dtype))


def selection(
    selection: fp.PolynomialSelection, *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the training and validation errors of `select_polynomial`, and mark its choice.

    The errors run against the degree, at the chosen ridge; or against the ridge, when there was
    one degree and several ridges. ``label`` starts each entry of the legend.

    Examples
    --------
    >>> import fastprml.plot
    >>> x = np.linspace(0, 1, 50)
    >>> ax = fastprml.plot.selection(fp.select_polynomial(x, np.sin(6 * x), range(6)))
    >>> ax.get_xlabel()
    'degree'
    """
    ax = axes_or_new(ax)
    degrees, ridges = np.asarray(selection.degrees), np.asarray(selection.ridges)
    errors = np.array([selection.training_rms, selection.validation_rms])
    if len(degrees) == 1 < len(ridges):
        name, positions, chosen, errors = "ridge", ridges, selection.ridge, errors[:, 0]
        if ridges.all():
            ax.set_xscale("log")
        elif ridges.any():
            ax.set_xscale("symlog", linthresh=ridges[ridges > 0].min())
    else:
        name, positions, chosen = "degree", degrees, selection.degree
        errors = errors[:, :, np.argmax(ridges == selection.ridge)]
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    order = np.argsort(positions)
    for part, rms in zip(("training", "validation"), errors, strict=True):
        ax.plot(positions[order], rms[order], "o-", label=_prefix(label) + part)
    ax.axvline(chosen, color="0.5", linestyle=":", label=f"{_prefix(label)}chosen: {chosen:.3g}")
    name_axes(ax, name, "RMS error")
    ax.legend()
    return ax
