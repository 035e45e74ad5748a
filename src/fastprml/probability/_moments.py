"""Expectations, variances and covariances, of samples or under a distribution."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array, axis_last, float_type
from fastprml._input.axes import (
    Axis,
    as_distribution,
    axis_along,
    check_axis,
    check_rows,
    is_plain,
    labels_of,
    like,
    matched,
    per_class,
)
from fastprml._input.containers import column_names
from fastprml._input.distributions import SUM_TOLERANCE
from fastprml._input.integers import centred
from fastprml._input.numbers import as_numbers, as_offsets
from fastprml._input.options import NanPolicy, omits_missing, real_number
from fastprml._input.refusal import first_where, subscript
from fastprml._input.tables import separate_columns
from fastprml.probability._sums import Statistic, mean_and_covariance, reduce_series
from fastprml.probability._validation import check_distributions, refuse_samples

# Times this, no difference of two floats overflows when it is squared and summed.
_SHRINK = 2.0**-560


def expectation(
    values: ArrayLike,
    p: ArrayLike | None = None,
    *,
    axis: Axis = 0,
    nan_policy: NanPolicy = "raise",
) -> float | Array:
    """The expectation ``Σᵢ pᵢ valuesᵢ`` along ``axis``.

    Parameters
    ----------
    values : array
        The values of a function at each state. Without ``p``, samples of equal weight.
    p : array, optional
        One distribution along ``axis``, or an array of them with the shape of ``values``. Several
        distributions may also share 1-D ``values``. A state of probability 0 is absent.
    axis : int
    nan_policy : {"raise", "omit"}
        With ``"omit"``, each series is averaged over the values that it has.

    Returns
    -------
    float or ndarray
        The shape without ``axis``.

    Examples
    --------
    >>> fp.expectation([0, 4, np.inf], [0.25, 0.75, 0])
    3.0
    >>> fp.expectation([[1, 10], [3, 30]])
    array([ 2., 20.])
    """
    return _along_axis("mean", values, p, axis, 0.0, nan_policy)


def variance(
    values: ArrayLike,
    p: ArrayLike | None = None,
    *,
    axis: Axis = 0,
    ddof: float = 0,
    nan_policy: NanPolicy = "raise",
) -> float | Array:
    """The variance ``Σᵢ pᵢ (valuesᵢ − E[values])² / (1 − ddof Σᵢ pᵢ²)`` along ``axis``.

    Parameters
    ----------
    values, p, axis, nan_policy
        As for `expectation`.
    ddof : float
        For N samples of equal weight the divisor is ``N − ddof``, so 1 removes the bias.

    Returns
    -------
    float or ndarray
        The shape without ``axis``.

    Examples
    --------
    >>> fp.variance([0, 1], [0.25, 0.75])
    0.1875
    >>> fp.variance(1e15 + np.array([1, 2, 3]), ddof=1)
    1.0
    """
    return _along_axis("variance", values, p, axis, degrees_lost(ddof), nan_policy)


def covariance(
    x: ArrayLike,
    y: ArrayLike | None = None,
    p: ArrayLike | None = None,
    *,
    ddof: float = 0,
    nan_policy: NanPolicy = "raise",
) -> float | Array:
    """The covariance ``E[(x − E[x]) (y − E[y])ᵀ]``. Rows are samples.

    Parameters
    ----------
    x : array of shape (N,) or (N, D)
    y : array of shape (N,) or (N, E), optional
        By default ``x`` itself.
    p : array of shape (N,), optional
        The probability of each row. By default all are equal.
    ddof : float
        As for `variance`.
    nan_policy : {"raise", "omit"}
        ``"omit"`` leaves out each row with a missing value.

    Returns
    -------
    float or ndarray
        Of shape (D, E), with no axis for an argument that is 1-D.

    Examples
    --------
    >>> fp.covariance([1, 2, 3], [2, 4, 6], ddof=1)
    2.0
    >>> fp.covariance([[0, 0], [2, -4]])
    array([[ 1., -2.],
           [-2.,  4.]])
    """
    left = sample_table(as_offsets(x, "x")[0], "x")
    right = left if y is None else sample_table(as_offsets(y, "y")[0], "y")
    check_rows(("x", "y"), x, y)
    if len(left) != len(right):
        raise ValueError(
            f"x has {len(left)} rows and y has {len(right)}. Rows are samples: pass equally many."
        )
    weights = None if p is None else row_probabilities(p, y if is_plain(x) else x, len(left))
    tables = {"x": left} if y is None else {"x": left, "y": right}
    _, result = joint_moments(tables, weights, 1.0, omits_missing(nan_policy), degrees_lost(ddof))
    result = result.reshape(left.shape[1:] + right.shape[1:])
    if not result.ndim:
        return float(result)
    if FLOAT64 in (float_type(left), float_type(right)):
        return result
    with np.errstate(over="ignore"):
        return result.astype(np.float32)


def degrees_lost(ddof: float) -> float:
    if (number := real_number(ddof, "ddof")) < 0:
        raise ValueError(f"ddof is {ddof}. Pass 0 for maximum likelihood, or 1 to remove its bias.")
    return number


def sample_table(value: object, name: str) -> Array:
    """``value`` as scalar or vector samples, one in each row."""
    table = as_numbers(value, name)
    if table.ndim not in (1, 2) or not table.size:
        raise ValueError(
            f"{name} has shape {table.shape}. Pass (N,) or (N, D), with a sample in each row and "
            "at least one of them."
        )
    return table


def row_probabilities(p: object, values: object, rows: int) -> Array:
    weights = per_class(p, "p", values, "the values", rows, 0)
    _check_length(weights, rows)
    check_distributions(weights, "p")
    return weights


def _check_length(weights: Array, rows: int) -> None:
    if weights.shape != (rows,):
        raise ValueError(
            f"p has shape {weights.shape}, but there are {rows} values. "
            "Pass one probability for each."
        )


def joint_moments(
    tables: dict[str, Array], weights: Array | None, weight_scale: float, omit: bool, ddof: float
) -> tuple[Array, Array]:
    """The means of the first of one or two named tables, and the covariance between them."""
    first, *others = tables.values()
    x, origin = centred(_columns(first), weights)
    y = centred(_columns(others[0]), weights)[0] if others else None
    mean, result, finite = mean_and_covariance(x, y, weights, weight_scale, omit, ddof)
    if finite:
        return mean[: x.shape[1]] + origin, result

    present = np.ones(len(x), bool) if weights is None else weights > 0
    for table in tables.values() if omit else ():
        present &= ~np.isnan(_columns(table)).any(axis=1)
    for name, table in tables.items():
        refuse_samples(
            table, name, present if table.ndim == 1 else present[:, None], omit, finite=True
        )
    # Only the large columns shrink: a small one would vanish from its products with them.
    units = [
        np.where(
            np.abs(table[present], dtype=FLOAT64).max(axis=0, initial=0) > 2.0**400, _SHRINK, 1
        )
        for table in map(_columns, tables.values())
    ]
    x, y = x * units[0], None if y is None else y * units[1]
    small_mean, small, finite = mean_and_covariance(x, y, weights, weight_scale, omit, ddof)
    if not finite:
        raise _too_few(next(iter(tables)), ddof)
    return (
        _restored(mean, small_mean, np.concatenate(units))[: x.shape[1]] + origin,
        _restored(result, small, units[0][:, None], units[-1]),
    )


def _columns(table: Array) -> Array:
    return table if table.ndim == 2 else table[:, None]


def _along_axis(
    statistic: Statistic,
    values: ArrayLike,
    p: ArrayLike | None,
    axis: Axis,
    ddof: float,
    nan_policy: NanPolicy,
) -> float | Array:
    omit = omits_missing(nan_policy)
    if is_plain(values) and is_plain(p):
        array = as_numbers(values, "values")
        weights = None if p is None else as_numbers(p, "p")
    elif p is None and axis == 0 and (columns := separate_columns(values)):
        return _by_columns(statistic, values, columns, ddof, nan_policy)
    else:
        array, weights, axis = _labelled(values, p, axis)
    if statistic == "variance" and array is not values and axis == 0:
        array = as_offsets(values, "values", array)[0]
    batch = weights if weights is not None and weights.ndim > 1 else array
    axis = check_axis(axis, batch, "values")
    series = axis_last(array, axis)
    if weights is not None and batch is weights:
        if array.shape not in (weights.shape, (weights.shape[axis],)):
            raise ValueError(
                f"p has shape {weights.shape} and values has shape {array.shape}. "
                f"Give them the same shape, or make one of them 1-D, to run along axis {axis}."
            )
        weights = axis_last(weights, axis)
    elif weights is not None:
        _check_length(weights, series.shape[-1])
    dtype = float_type(array) if batch.ndim > 1 else FLOAT64
    if statistic == "variance":
        series, _ = centred(series, weights, -1)
    result, (finite, mass, least, greatest) = reduce_series(
        statistic, series, dtype, weights, 1.0, omit, ddof
    )
    # The masses vouch for p, unless a part of it was omitted or never read.
    summed = mass > 0 and least >= 1 - SUM_TOLERANCE and greatest <= 1 + SUM_TOLERANCE
    if weights is not None and (omit or not summed):
        in_place = weights.ndim == 1 or axis == weights.ndim - 1
        check_distributions(weights, "p" if in_place else f"np.moveaxis(p, {axis}, -1)")
    if not finite:
        result = _explain(statistic, series, weights, axis, omit, ddof, result)
    return result if result.ndim else float(result)


def _labelled(
    values: ArrayLike, p: ArrayLike | None, axis: Axis
) -> tuple[Array, Array | None, int]:
    """The values, ``p`` with its states in their order, and the axis of those states."""
    array, axis = as_numbers(values, "values"), axis_along(p, "p", values, axis)
    if p is None:
        return array, None, check_axis(axis, array, "values", values)
    shares = as_distribution(p, "p")
    if shares.values.ndim == array.ndim > 1:
        axis = check_axis(axis, array, "values", values)
        return array, like(p, "p", values, "values", None), axis
    axis = check_axis(
        axis, *((shares.values, "p", p) if shares.values.ndim > 1 else (array, "values", values))
    )
    own, other = (axis if table.ndim > 1 else 0 for table in (shares.values, array))
    size = array.shape[other] if array.ndim else 0
    return array, matched(shares, "p", own, labels_of(values, other), "values", size), axis


def _by_columns(
    statistic: Statistic, frame: ArrayLike, columns: list[Any], ddof: float, nan_policy: NanPolicy
) -> Array:
    """Of a long frame, which one array would copy."""
    results = []
    for label, column in zip(column_names(frame) or (), columns, strict=True):
        try:
            results.append(_along_axis(statistic, column, None, 0, ddof, nan_policy))
        except (TypeError, ValueError) as error:
            raise type(error)(f"In the column {label!r}: {error}") from None
    first_row = [as_numbers(column[:1], "values") for column in columns]
    return np.array(results, np.result_type(*map(float_type, first_row)))


def _explain(
    statistic: Statistic,
    series: Array,
    weights: Array | None,
    axis: int,
    omit: bool,
    ddof: float,
    result: Array,
) -> Array:
    """Raise for what made ``result`` not finite, unless that is right or a sum overflowed."""
    samples, present = series, weights
    if weights is not None and weights.ndim > series.ndim:
        present = weights.reshape(-1, len(series)).max(axis=0)
    if series.ndim > 1:
        samples = np.moveaxis(series, -1, axis)
        if weights is not None:
            present = np.moveaxis(np.broadcast_to(weights, series.shape), -1, axis)
    refuse_samples(samples, "values", present, omit, finite=statistic == "variance")
    shrunk = np.multiply(series, _SHRINK, dtype=FLOAT64)
    small, _ = reduce_series(statistic, shrunk, FLOAT64, weights, 1.0, omit, ddof)
    if (at := first_where(small, np.isnan)) is not None:
        name = subscript("series ", small.shape, at) + " of values" if small.ndim else "values"
        sizes, _ = reduce_series("mean", np.isinf(series), FLOAT64, weights)
        if sizes.flat[at] > 0:
            raise ValueError(f"{name} holds both inf and -inf, which have no mean. Leave one out.")
        raise _too_few(name, ddof)
    return _restored(result, small, *[_SHRINK] * (1 if statistic == "mean" else 2))


def _too_few(name: str, ddof: float) -> ValueError:
    if not ddof:
        return ValueError(f"{name} has no samples that are present. Pass at least one.")
    return ValueError(f"{name} has too few samples for ddof={ddof:g}. Pass more, or lower ddof.")


def _restored(result: Array, small: Array, *units: Array | float) -> Array:
    """``result``, with its overflows replaced from the same statistic of the shrunk values."""
    with np.errstate(over="ignore"):
        for unit in units:
            small = small / unit
        return np.where(np.isfinite(result), result, small).astype(result.dtype)
