"""From the caller's arguments to the rows that the kernels read, and back to errors about them."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import Array
from fastprml._input.axes import (
    Axis,
    Labelled,
    as_labelled,
    axis_along,
    check_axis,
    check_rows,
    columns_like,
    dims_of,
    in_order_of,
    is_plain,
    labels_of,
    matched,
)
from fastprml._input.integers import centred
from fastprml._input.numbers import as_numbers, as_offsets
from fastprml._input.options import whole_number
from fastprml._input.refusal import describe
from fastprml._input.weights import WEIGHT_RULE
from fastprml.polynomial._abscissa import read_x
from fastprml.polynomial._records import RELATIVE, SIGMA, SOLUTION_SCALARS, UNWEIGHTED

MAX_DEGREE = 100

_SIGMA_RULE = "Standard deviations must be finite and above 0."


class Layout(NamedTuple):
    """Where the series lie in an array shaped like y."""

    axis: int = 0
    shape: tuple[int, ...] = ()  # y's, without the samples
    order: tuple[int, ...] = ()  # of those axes in the records, slowest in memory first
    labels: tuple[Array | None, ...] = ()  # along each of those axes
    dims: tuple[Hashable, ...] = ()  # the names of all of y's axes, if it has any
    grouped: bool = False  # whether the series are groups of the rows of one column

    def align(self, array: Array, name: str, rows: int) -> Array:
        """A view of an argument that broadcasts against a y of so many rows."""
        full = (*self.shape[: self.axis], rows, *self.shape[self.axis :])
        if array.shape == full:
            return array
        if array.ndim == 0 and name != "x":
            return np.ndarray(full, array.dtype, array.copy(), strides=(0,) * len(full))
        if array.shape == (*full, 1) and name != "x":
            return array[..., 0]
        if array.shape == (rows,):
            return array.reshape((1,) * self.axis + (rows,) + (1,) * (len(self.shape) - self.axis))
        if (
            array.ndim == len(full)
            and all(n in (1, m) for n, m in zip(array.shape, full, strict=True))
            and (array.shape[self.axis] == rows or (name != "x" and array.ndim > 1))
        ):
            return np.broadcast_to(array, full)
        way_out = f"Pass one value for each of the {rows} samples"
        if self.shape:
            way_out += f" along axis {self.axis}, or y's shape, or name another axis"
        elif name == "x" and array.ndim == 2:
            way_out += "; for several variables, use fit_multivariate_polynomial"
        raise ValueError(f"{name} has shape {array.shape}, but y has shape {full}. {way_out}.")

    def samples_first(self, array: Array) -> Array:
        """An aligned array with its axes in the order of the records."""
        return array.transpose(self.axis, *(i + (i >= self.axis) for i in self.order))

    def by_series(self, values: Array, samples: bool = False) -> Array:
        """Spread the last axis, of series, over their axes. The first may be one of samples."""
        if not self.shape:
            return values[..., 0]
        lead = values.ndim - 1
        if values.shape[-1] != math.prod(self.shape):
            values = np.broadcast_to(values, (*values.shape[:-1], math.prod(self.shape)))
        values = values.reshape(values.shape[:-1] + tuple(self.shape[i] for i in self.order))
        axes = [lead + self.order.index(i) for i in range(len(self.order))]
        if samples:
            return values.transpose(*axes[: self.axis], 0, *axes[self.axis :])
        return values.transpose(*range(lead), *axes)

    def by_label(self, array: Array, given: object, samples: bool = True) -> Array:
        """The array of what was ``given``, with its series in this order if it has their labels."""
        if not self.shape or is_plain(given):
            return array
        rows = (None,) * samples
        return columns_like(
            array, given, self.labels[: self.axis] + rows + self.labels[self.axis :]
        )

    def read_x(self, value: Any) -> Array:
        """Other x for these series, in their order."""
        value = in_order_of(value, self)
        return self.by_label(read_x(value), value)

    def read_y(self, value: Any) -> Array:
        """Other targets for these series, in their order."""
        if is_plain(value) or not self.shape:
            return as_numbers(value, "y")
        y, own = as_labelled(in_order_of(value, self), "y")
        for i, labels in enumerate(self.labels if y.ndim > len(self.shape) else ()):
            y = matched(
                Labelled(y, own), "y", i + (i >= self.axis), labels, "the fit", self.shape[i]
            )
        return y

    def name_series(self, number: int) -> str:
        """As in ``y[:, 3]``."""
        if self.grouped and (labels := self.labels[0]) is not None:
            return f"the group {labels[number : number + 1].tolist()[0]!r}"
        place = np.unravel_index(number, [self.shape[i] for i in self.order])
        index = [str(place[self.order.index(i)]) for i in range(len(self.order))]
        index.insert(self.axis, ":")
        return f"y[{', '.join(index)}]"


ONE_SERIES = Layout()


class Samples(NamedTuple):
    """The arguments of a fit, as arrays."""

    x: Array
    y: Array
    weights: Array | None
    weighting: int
    layout: Layout
    origin: Array | float  # of each series: what y is less, if it held large integers


def read_samples(
    x: Any,
    y: Any,
    sample_weight: Any,
    sigma: Any,
    axis: Axis = 0,
    shift: bool = True,
    name: str = "x",
) -> Samples:
    """With ``shift``, the model has a free constant. The ``name`` "X" is for several variables."""
    labelled = not (is_plain(x) and is_plain(y) and is_plain(sample_weight) and is_plain(sigma))
    if labelled:
        x, sample_weight, sigma = (in_order_of(value, y) for value in (x, sample_weight, sigma))
        axis = axis_along(x, name, y, axis)
    targets, (weights, weighting) = as_numbers(y, "y"), read_weights(sample_weight, sigma)
    places = read_x(x) if name == "x" else as_numbers(x, name)
    layout = layout_of(targets, axis, y)
    origin: Array | float = 0.0
    if labelled:
        given = sample_weight if sigma is None else sigma
        axis_along(given, weight_name(weighting), y, layout.axis, None)
        check_rows(("y", name, weight_name(weighting)), y, x, given, axis=layout.axis)
        places = layout.by_label(places, x) if name == "x" else places
        weights = None if weights is None else layout.by_label(weights, given)
    if shift and targets.dtype.kind in "iu":
        targets, origin = centred(targets, None, layout.axis)
    elif shift and targets is not y and not layout.axis:
        targets, origin = as_offsets(y, "y", targets)
    return Samples(places, targets, weights, weighting, layout, origin)


def raised(solution: Array, terms: int, origin: Array | float, layout: Layout) -> Array:
    """The solution record of y, from that of y less ``origin``."""
    if isinstance(origin, float) and not origin:
        return solution
    solution = solution.copy()
    origin = np.reshape(origin, layout.shape).transpose(layout.order).reshape(-1)
    power, high, *low = solution[SOLUTION_SCALARS::terms]
    for part in low:
        part += (origin - (origin + high)) + high
    power += origin
    high += origin
    solution.flags.writeable = False
    return solution


def layout_of(y: Array, axis: Axis, given: object) -> Layout:
    axis = check_axis(axis, y, "y", given)
    if y.ndim == 1:
        return ONE_SERIES
    shape, strides = (both[:axis] + both[axis + 1 :] for both in (y.shape, y.strides))
    order = sorted(range(len(shape)), key=lambda i: (shape[i] > 1, -abs(strides[i])))
    labels = tuple(labels_of(given, i) for i in range(y.ndim) if i != axis)
    return Layout(axis, shape, tuple(order), labels, dims_of(given))


def check_degree(degree: object, name: str = "degree") -> int:
    number = whole_number(degree, name)
    if number > MAX_DEGREE:
        raise ValueError(f"{name} is {number}, over the limit of {MAX_DEGREE}. Pass a lower one.")
    return number


def read_weights(
    sample_weight: ArrayLike | None, sigma: ArrayLike | None
) -> tuple[Array | None, int]:
    if sigma is None:
        if sample_weight is None:
            return None, UNWEIGHTED
        return as_numbers(sample_weight, "sample_weight"), RELATIVE
    if sample_weight is not None:
        raise ValueError(
            "sample_weight and sigma are both given. Pass sample_weight for relative weights, "
            "or sigma for known standard deviations."
        )
    return as_numbers(sigma, "sigma"), SIGMA


def weight_name(weighting: int) -> str:
    return "sigma" if weighting == SIGMA else "sample_weight"


def check_one_series(x: Array, y: Array, weights: Array | None, weighting: int) -> Array | None:
    """Check that the arguments are columns of one length. Returns the weights as one."""
    if y.ndim != 1:
        raise ValueError(f"y has shape {y.shape}. Pass one series, with one dimension.")
    if x.shape != y.shape:
        ONE_SERIES.align(x, "x", len(y))
    return None if weights is None else ONE_SERIES.align(weights, weight_name(weighting), len(y))


def is_missing(array: Array) -> Array:
    return np.asarray(np.isnat(array) if array.dtype.kind in "Mm" else np.isnan(array))


def check_values(
    x: Array,
    y: Array,
    weights: Array | None,
    weighting: int,
    omit: bool,
    layout: Layout = ONE_SERIES,
    x_name: str = "x",
) -> Array:
    """Raise for the first bad value, and else say which entries of y are fitted.

    The kernels only notice that a sum is not finite; this slower pass finds out why.
    """
    rows = y.shape[layout.axis]

    def over_y(flags: Array, name: str) -> Array:
        flags = np.asarray(flags.any(axis=1)) if name == "X" else flags
        return np.broadcast_to(layout.align(flags, name, rows), y.shape)

    def first(flags: Array, name: str, counted: Array) -> int | None:
        """The flat index of the first flag that falls on a counted entry of y."""
        if not (flags.any() and (hit := over_y(flags, name) & counted).any()):
            return None
        at = int(hit.argmax())
        if name == "X":
            at = int(np.unravel_index(at, y.shape)[layout.axis])
            return at * len(flags[at]) + int(flags[at].argmax())
        numbers = layout.align(np.arange(flags.size).reshape(flags.shape), name, rows)
        return int(np.broadcast_to(numbers, y.shape).flat[at])

    with np.errstate(invalid="ignore"):
        present = np.ones(y.shape, bool)
        if omit:
            present = ~(over_y(is_missing(x), x_name) | is_missing(y))
        if weights is not None:
            name, gaps = weight_name(weighting), np.isnan(weights)
            good = (weights > 0 if weighting == SIGMA else weights >= 0) & (weights < np.inf)
            found = first(~good & ~gaps, name, np.ones((), bool)), first(gaps, name, present)
            if (at := min((i for i in found if i is not None), default=None)) is not None:
                rule = _SIGMA_RULE if weighting == SIGMA else WEIGHT_RULE
                raise ValueError(f"{describe(name, weights, at)}. {rule}")
            present &= over_y(weights != 0, name)
        for name, values in ((x_name, x), ("y", y)):
            if (at := first(~np.isfinite(values), name, present)) is not None:
                way_out = (
                    "which is missing. To leave such rows out, pass nan_policy='omit'."
                    if is_missing(values).flat[at]
                    else "which cannot be fitted. Remove the row, or give it a weight of 0."
                )
                raise ValueError(f"{describe(name, values, at)}, {way_out}")
    return present
