"""Estimates from nearest neighbours, which need no bins."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fastprml._input.axes import check_rows
from fastprml._input.containers import Column, column_names, has
from fastprml._input.labels import as_labels
from fastprml._input.options import nats_per_unit, whole_number
from fastprml._input.refusal import refuse
from fastprml._input.tables import Frame
from fastprml.information._coordinates import Coordinate, as_coordinate
from fastprml.information._neighbors import entropy, information

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def _as_space(value: Any, name: str) -> list[Coordinate]:
    if column_names(value) is None and not has(value, "tocsc"):
        value = as_labels(value, name)
    if isinstance(value, Column) and value.values.ndim == 1 and len(value.values):
        columns = [(value, name)]
    else:
        frame = Frame(value, title=name)
        columns = [(frame.column(j), f"{name}[:, {j}]") for j in range(frame.width)]
    space = [as_coordinate(column, own) for column, own in columns]
    for coordinate, (column, own) in zip(space, columns, strict=True):
        if coordinate.gaps is not None:
            refuse(column.as_array(), own, coordinate.gaps, ", a missing value. Drop such rows.")
    return space


def knn_entropy(samples: ArrayLike, *, neighbors: int = 3, base: float | None = None) -> float:
    """The differential entropy of the density that some samples came from, without bins.

    This is Kozachenko and Leonenko's estimate. It depends on the units of the samples, which for
    times are days, and can be negative.

    Parameters
    ----------
    samples : array_like or DataFrame, shape (n,) or (n, d)
        Two or more rows of numbers or times. In a column with ties, each value is taken to be
        rounded, and stands for all that are nearer to it than to another. A constant column
        gives ``-inf``.
    neighbors : int
        More give less noise and more bias. At most ``n - 1`` are used.
    base : float, optional
        Of the logarithm: 2 gives bits. The default gives nats.

    Returns
    -------
    float

    Examples
    --------
    >>> samples = np.random.default_rng(0).uniform(0, 8, 10_000)
    >>> round(fp.knn_entropy(samples, base=2), 1)
    3.0
    """
    k, unit = whole_number(neighbors, "neighbors", 1), nats_per_unit(base)
    space = _as_space(samples, "samples")
    if any(coordinate.is_labels for coordinate in space):
        raise TypeError("samples holds labels, which have no density. Use entropy(contingency(x)).")
    if len(space[0].values) < 2:
        raise ValueError("samples has one row, which has no neighbour. Pass a row for each sample.")
    return entropy(space, k) / unit


def knn_mutual_information(
    x: ArrayLike,
    y: ArrayLike,
    *,
    given: ArrayLike | None = None,
    neighbors: int = 3,
    base: float | None = None,
) -> float:
    """The mutual information ``I[x; y]``, or ``I[x; y | given]``, from samples and without bins.

    This is the first estimate of Kraskov, Stögbauer and Grassberger, or Ross's against labels,
    after each column is scaled to unit standard deviation. It is not below 0. Ties are allowed
    for, and no noise is added.

    Parameters
    ----------
    x, y : array_like or DataFrame, shape (n,) or (n, d)
        Numbers, times or labels. Strings and categoricals are labels, and so is a column of a
        few whole numbers beside continuous ones. Rows whose labels occur once are left out.
    given : array_like or DataFrame, shape (n,) or (n, d), optional
        What is already known.
    neighbors : int
        More give less noise and more bias. A row uses as many as share its labels, up to this.
    base : float, optional
        Of the logarithm: 2 gives bits. The default gives nats.

    Returns
    -------
    float

    Examples
    --------
    Two noisy readings of one quantity share 0.14 nats, and none once it is known.

    >>> z, a, b = np.random.default_rng(0).normal(size=(3, 20_000))
    >>> round(fp.knn_mutual_information(z + a, z + b), 1)
    0.1
    >>> round(fp.knn_mutual_information(z + a, z + b, given=z), 1)
    0.0
    """
    k, unit = whole_number(neighbors, "neighbors", 1), nats_per_unit(base)
    check_rows(("x", "y", "given"), x, y, given)
    xs, ys = _as_space(x, "x"), _as_space(y, "y")
    zs = [] if given is None else _as_space(given, "given")
    for space, name in ((ys, "y"), (zs, "given")):
        if space and (rows := len(space[0].values)) != len(xs[0].values):
            raise ValueError(
                f"{name} has {rows} rows, but x has {len(xs[0].values)}. "
                "Pass a row for each sample in both."
            )
    return information(xs, ys, zs, k) / unit
