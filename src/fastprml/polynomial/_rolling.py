"""A polynomial for the window about each row: moving slopes, and Savitzky–Golay smoothing."""

import functools
import math
import numbers
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array, dense
from fastprml._input.axes import Axis
from fastprml._input.containers import as_frame, as_series, has, narwhals
from fastprml._input.options import NanPolicy, omits_missing, positive_number, whole_number
from fastprml._input.refusal import describe
from fastprml._input.times import DURATION_TYPES, NUMBERS, clock_of, ticks_in_a_week
from fastprml._run.builds import Builds
from fastprml._run.memory import empty
from fastprml.polynomial._abscissa import PLAIN, read_x, ticks_of
from fastprml.polynomial._centring import is_doubtful, too_far
from fastprml.polynomial._fit import fit_polynomial
from fastprml.polynomial._records import OUT_OF_RANGE, RELATIVE, TOO_FEW, VALUE, Options
from fastprml.polynomial._samples import (
    ONE_SERIES,
    check_degree,
    check_values,
    is_missing,
    read_samples,
)
from fastprml.polynomial._solvers import Problem
from fastprml.polynomial._solvers.kernel import evaluate_by_row, failure, solve_ranges

if TYPE_CHECKING:
    from fastprml._native.polynomial.rolling import Kernels

_BUILDS: "Builds[Kernels]" = Builds("rolling")
_FILTER_ROWS = 12  # for each term: up to so many, a weighted sum beats running sums


class _Windows(NamedTuple):
    degree: int
    order: int
    size: float  # in rows or, for a span, in ticks of x
    is_span: bool
    centred: bool
    min_rows: int
    omit: bool
    unit: float  # ticks in one of x


def rolling_polynomial(
    x: ArrayLike | None,
    y: ArrayLike,
    degree: int,
    window: Any,
    *,
    derivative: int = 0,
    center: bool = False,
    min_rows: int | None = None,
    sample_weight: ArrayLike | None = None,
    axis: Axis = 0,
    nan_policy: NanPolicy = "raise",
) -> Any:
    """At each row, the value or a derivative of the least-squares polynomial of its window.

    Each result is within 1e-9 of its window's exact fit, relative to that window's largest |y|.

    Parameters
    ----------
    x : array_like, shape (n,) or y's shape, or None
        Ascending numbers or times, or None for 0, 1, 2, ….
    y, degree, sample_weight, axis
        As in `fit_polynomial`.
    window : int, float or duration
        An integer counts rows. A float or a duration is a span of x: the rows up to this one that
        lie less than that behind it or, if centred, at most half of it away.
    derivative : int
        Its order. It is per unit of x, and per day for times.
    center : bool
        Whether the window is centred on the row, and does not end there. Rows near the ends then
        use the first or the last whole window.
    min_rows : int, optional
        A window with fewer usable rows, or with too few distinct x, gives NaN. The default is all
        of a counted window, and ``degree + 1`` for a span or with ``"omit"``.
    nan_policy : {"raise", "omit"}
        With ``"omit"``, a row whose y is missing gets its window's value, and one whose x is, NaN.

    Returns
    -------
    ndarray, or a series, frame or DataArray like y

    Examples
    --------
    >>> fp.rolling_polynomial(None, [0, 1, 4, 9, 16], 1, 3, derivative=1)
    array([nan, nan,  2.,  4.,  6.])
    >>> y = [0, 1, np.nan, 9, 16]
    >>> fp.rolling_polynomial(None, y, 2, 5, center=True, nan_policy="omit").round(9) + 0
    array([ 0.,  1.,  4.,  9., 16.])
    """
    degree, order = check_degree(degree), whole_number(derivative, "derivative")
    omit, given = omits_missing(nan_policy), y
    places, y, weights, weighting, layout, _ = read_samples(
        np.zeros(0) if x is None else x, y, sample_weight, None, axis, shift=False
    )
    rows = y.shape[layout.axis]
    is_span = not isinstance(window, numbers.Integral) or isinstance(window, np.timedelta64)
    size = _span_of(window, places.dtype) if is_span else whole_number(window, "window", degree + 1)
    if min_rows is None:
        min_rows = degree + 1 if is_span or omit else int(size)
    if (min_rows := whole_number(min_rows, "min_rows")) > size and not is_span:
        raise ValueError(f"min_rows is {min_rows}, but window is {size} rows. Pass at most that.")
    unit = ticks_in_a_week(places.dtype) / 7
    windows = _Windows(
        degree, order, size, is_span, bool(center), max(min_rows, degree + 1), omit, unit
    )

    def lines(array: Array, name: str) -> Array:
        """A row for each series, or one for all."""
        array = layout.align(array, name, rows)
        array = array if array.size == rows else np.broadcast_to(array, y.shape)
        return layout.samples_first(array).reshape(rows, array.size // max(rows, 1)).T

    def check() -> None:
        check_values(np.arange(rows) if x is None else places, y, weights, weighting, omit, layout)

    ys = dense(lines(y, "y"), FLOAT64)
    all_weights = None if weights is None else dense(lines(weights, "sample_weight"), FLOAT64)
    xs: Array | None = None if x is None else lines(places, "x")
    if xs is None and is_span:
        xs = np.arange(float(rows))[None]
    out = empty((math.prod(layout.shape), rows), FLOAT64)
    if out.size and not _fit_lines(xs, ys, all_weights, windows, out):
        check()
        assert xs is not None
        _check_ascending(places, layout.axis if places.ndim > 1 else 0)
        # What is left are absent rows without an x. They take a neighbour's, and no weight.
        known = np.isfinite(xs)
        nearest = np.maximum.accumulate(
            np.where(known, np.arange(rows), known.argmax(axis=1)[:, None]), axis=1
        )
        xs, has_none = np.take_along_axis(xs, nearest, 1), ~known.any(axis=1)
        xs[has_none] = np.zeros((), xs.dtype)
        all_weights = dense(
            np.where(known, 1.0 if all_weights is None else all_weights, 0), FLOAT64
        )
        if not _fit_lines(xs, ys, all_weights, windows, out):
            raise ValueError("x spans 2**62 ticks or more. Give it a coarser unit, or floats.")
        out[np.broadcast_to(~known, out.shape)] = np.nan
    return _like(given, layout.by_series(out.T, samples=True), bool(order))


def _span_of(window: Any, dtype: np.dtype[Any]) -> float:
    """In ticks of x."""
    if clock_of(dtype) == NUMBERS:
        if isinstance(window, (str, *DURATION_TYPES)):
            raise TypeError(f"window is {window!r}, but x holds no times. Pass a number.")
        return positive_number(window, "window")
    if isinstance(window, numbers.Real) and not isinstance(window, np.timedelta64):
        length = positive_number(window, "window") * ticks_in_a_week(dtype) / 7
        whole = float(np.rint(length))  # 1 / 24 of a day is an hour, however it was rounded
        return whole if math.isclose(length, whole, rel_tol=1e-15) else length
    if not isinstance(window, DURATION_TYPES):
        raise TypeError(f"window is {window!r}. Pass a count of rows, or a timedelta.")
    if (ticks := int(ticks_of(span := read_x([window], "window"))[0])) <= 0:
        raise ValueError(f"window is {window!r}. Pass a duration above 0.")
    whole, rest = divmod(ticks * int(ticks_in_a_week(dtype)), int(ticks_in_a_week(span.dtype)))
    return whole + 0.5 if rest else whole


def _check_ascending(x: Array, axis: int) -> None:
    known = np.isfinite(x)
    values = ticks_of(x) if x.dtype.kind in "Mm" else x
    if known.any():
        highest = np.maximum.accumulate(np.where(known, values, values[known].min()), axis=axis)
        if (behind := known & (values < highest)).any():
            raise ValueError(
                f"{describe('x', x, int(behind.argmax()))}, less than an x before it. "
                "Sort the rows by x."
            )


def _fit_lines(
    x: Array | None, y: Array, weights: Array | None, windows: _Windows, out: Array
) -> bool:
    """Fill ``out``. False for a value that is bad, or an x that is missing or out of order."""
    kernels, rows = _BUILDS[FLOAT64], y.shape[1]
    degree, order, size, is_span, centred, min_rows, omit, unit = windows
    if x is None and weights is None and _filter(y, windows, out):
        return True
    if (given := x) is not None and (x := _for_kernel(given)) is None:
        return False
    bounds, width = None, int(min(size, rows))
    if is_span and x is not None and given is not None:
        if len(x) > 1:
            return all(
                _fit_lines(
                    given[[i]],
                    y[[i]],
                    None if weights is None else weights[[i % len(weights)]],
                    windows,
                    out[i : i + 1],
                )
                for i in range(len(x))
            )
        if not (x[0, 1:] >= x[0, :-1]).all():
            return False
        if x.dtype.kind == "i":
            size = min(max(math.floor(size), 1) if centred else math.ceil(size), 2**63 - 1)
        # On a grid such as 0.01, 0.02, …, rounding must not decide if a window has its last row.
        precision = float(np.finfo(given.dtype).eps) if given.dtype.kind == "f" else 0.0
        low, high = float(x[0, 0]), float(x[0, -1])
        slack = min(2 * precision, min((high - low) / rows, size) / 4 / (max(-low, high) or 1))
        bounds = empty((2, rows), np.dtype(np.intp))
        kernels.bound_spans(x, size, slack, centred, bounds)
        width = int((bounds[1] - bounds[0]).max()) + 1
    valid, unsettled = kernels.fit_windows(
        x, y, weights, omit, degree, order, unit, width, centred, bounds, min_rows, out
    )
    if valid and unsettled:
        if bounds is None:
            lasts = np.arange(rows)
            lasts = (lasts + (width - 1) // 2).clip(width - 1, rows - 1) if centred else lasts
            bounds = np.array([(lasts - width + 1).clip(0), lasts])
        for i in np.flatnonzero(np.isinf(out).any(axis=1)):
            own_x = np.arange(float(rows)) if x is None else x[i % len(x)]
            own_weights = np.ones(rows) if weights is None else weights[i % len(weights)]
            _settle(own_x, y[i], own_weights, windows, bounds, out[i])
    return valid


def _for_kernel(x: Array) -> Array | None:
    """Floats, or ticks whose differences are exact. None if an end of x forbids that."""
    ends = x[:, [0, -1]]
    if is_missing(ends).any() or not np.isfinite(ends).all():
        return None
    if x.dtype.kind not in "iuMm":
        return dense(x, FLOAT64)
    x = ticks_of(x)
    if int(x[:, -1].max()) - int(x[:, 0].min()) >= 2**62:
        return dense(x, FLOAT64)
    return dense((x - x.min()).view(np.int64) if x.dtype.kind == "u" else x)


def _settle(
    x: Array, y: Array, weights: Array, windows: _Windows, bounds: Array, out: Array
) -> None:
    """Fit the windows that are marked with infinity, each from its own rows."""
    rows = np.flatnonzero(np.isinf(out))
    usable = np.flatnonzero((weights > 0) & ~np.isnan(y))
    out[rows] = np.nan
    starts, stops = usable.searchsorted(bounds[0, rows]), usable.searchsorted(bounds[1, rows] + 1)
    own_x = x[usable]
    changes = np.concatenate([[0], np.cumsum(own_x[1:] != own_x[:-1]), [0]])
    enough = (stops - starts >= windows.min_rows) & (
        changes[stops - 1] - changes[starts] >= windows.degree
    )
    rows, starts, stops = rows[enough], starts[enough], stops[enough]
    options, ticks = Options(windows.degree, unit=windows.unit), x.dtype.kind == "i"
    if ticks and (tick := int(np.gcd.reduce(np.diff(x)))) > 1:  # whole seconds in nanoseconds, say
        x, own_x, options = x // tick, own_x // tick, options._replace(unit=windows.unit / tick)
    problem = Problem(own_x, y[usable], weights[usable], RELATIVE, False, options, ONE_SERIES)
    step = 2**22 // (windows.degree + 3) ** 2  # which bounds the memory of the records
    for part in (slice(first, first + step) for first in range(0, len(rows), step)):
        solver, report = solve_ranges(problem, starts[part], stops[part], OUT_OF_RANGE, ticks)
        rounded = np.zeros(len(rows[part]), bool)
        if report == TOO_FEW:  # though it has enough distinct x
            rounded[solver.failed_series] = True
        elif ticks and not report:
            rounded = is_doubtful(solver, PLAIN, windows.degree + 1)
        if rounded.any():
            raise too_far(f"The window of row {rows[part][rounded.argmax()]} holds an x")
        if report:
            subject = f"window, of row {rows[part][solver.failed_series]},"
            raise failure(report, solver.design[:, solver.failed_series], options, subject)
        at = x[rows[part]] - (own_x[starts[part]] if ticks else 0)
        records = solver.design, solver.solution
        out[rows[part]] = evaluate_by_row(
            VALUE, options, *records, at, np.arange(len(at)), windows.order
        )


def _filter(y: Array, windows: _Windows, out: Array) -> bool:
    """Fill ``out`` if the windows are short and y is finite. The rows are evenly spaced."""
    width, rows = int(windows.size), y.shape[1]
    if width > min(rows, _FILTER_ROWS * (windows.degree + 1), 128) or windows.degree > 10:
        return False
    if windows.min_rows < width and not windows.centred:
        return False
    taps = _taps(windows.degree, windows.order, width)
    own = width // 2 if windows.centred else width - 1
    if not _BUILDS[FLOAT64].apply_filter(y, taps[own], own, not windows.order, out):
        return False
    if not windows.centred:
        out[:, :own] = np.nan
        return True
    for ends, part in ((slice(width), slice(own)), (slice(-width, None), slice(own + 1, width))):
        level = y[:, ends][:, :1]
        fitted = np.einsum("sk,rk->sr", y[:, ends] - level, taps[part])
        out[:, ends][:, part] = fitted if windows.order else fitted + level
    return True


@functools.lru_cache(maxsize=32)
def _taps(degree: int, order: int, width: int) -> Array:
    """Row ``r``: what each y of a window adds to the result at its row ``r``."""
    x = np.arange(float(width))
    return np.ascontiguousarray(fit_polynomial(x, np.eye(width), degree).derivative(x, order))


def _like(y: Any, values: Array, is_derivative: bool) -> Any:
    """``values`` with the labels of ``y``, if it is a series, a frame or a DataArray."""
    if has(y, "dims"):
        result = y.copy(data=values)
        # A file's packing suits only y's own range, and a derivative has other units.
        result.encoding, result.attrs = {}, {} if is_derivative else result.attrs
        return result
    if has(y, "iloc") and not has(y, "__dask_graph__"):
        labels = {"name": y.name} if values.ndim == 1 else {"columns": y.columns}
        return type(y)(values, index=y.index, copy=False, **labels)
    if isinstance(y, np.ndarray | list | tuple) or has(y, "__dask_graph__"):
        return values
    if (frame := as_frame(y)) is not None:
        columns = dict(zip(frame.columns, values.T, strict=True))
        return narwhals().from_dict(columns, backend=frame.implementation).to_native()
    if (series := as_series(y)) is not None and not series.implementation.is_pandas():
        return narwhals().new_series(series.name, values, backend=series.implementation).to_native()
    return values
