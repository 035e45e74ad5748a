"""The change of variables for a density."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array, float_type
from fastprml._input.numbers import as_numbers
from fastprml._input.refusal import describe, refuse
from fastprml._run.memory import empty
from fastprml.probability._kernels import DISTRIBUTIONS

Function = Callable[[Any], Any]


@dataclass(frozen=True)
class TransformedDensity:
    """The function that `transform_density` returns."""

    density: Function
    g: Function
    g_prime: Function

    def __call__(self, y: ArrayLike) -> float | Array:
        points = as_numbers(y, "y")
        points = points.astype(float_type(points), copy=False)
        argument = points if points.ndim else points[()]
        with np.errstate(all="ignore"):
            values = as_numbers(self.density(self.g(argument)), "density(g(y))")
            slopes = as_numbers(self.g_prime(argument), "g_prime(y)")
        out = empty(points.shape, points.dtype)
        values, slopes = _like(values, "density(g(y))", out), _like(slopes, "g_prime(y)", out)
        # The factors may be beyond float32 where their product is not.
        computing = out.dtype if values.dtype == slopes.dtype == out.dtype else FLOAT64
        if not DISTRIBUTIONS[computing].stretch(out, values, slopes):
            refuse(points, "y", np.isnan, "Leave missing values out.")
            negative = values < 0
            at = int(np.argmax(negative | np.isnan(out)))
            raise ValueError(
                f"{describe('y', points, at)}, where density(g(y)) |g_prime(y)| is "
                f"{out.flat[at]}, not a density. Stay within the domain of the three functions."
            )
        return out if out.ndim else float(out)


def _like(part: Array, name: str, out: Array) -> Array:
    if part.shape == out.shape:
        return part
    if part.ndim:
        raise ValueError(
            f"{name} has shape {part.shape} and y has shape {out.shape}. "
            "Pass functions that work element by element."
        )
    return np.broadcast_to(part, out.shape)


def transform_density(density: Function, g: Function, g_prime: Function) -> TransformedDensity:
    """The density of ``y``, where ``x = g(y)`` has ``density``: ``y ↦ density(g(y)) |g′(y)|``.

    Parameters
    ----------
    density : callable
        The density of ``x``.
    g, g_prime : callable
        A one-to-one map from ``y`` to ``x``, and its derivative.

    Returns
    -------
    callable
        It takes a number or an array of any shape, and passes it to the three functions whole.

    Examples
    --------
    >>> log_normal = fp.transform_density(fp.Gaussian(0, sd=1).pdf, np.log, lambda y: 1 / y)
    >>> log_normal([0, 1, 2])
    array([0.        , 0.39894228, 0.15687402])
    """
    for name, function in ("density", density), ("g", g), ("g_prime", g_prime):
        if not callable(function):
            raise TypeError(f"{name} is {function!r}. Pass a function, such as a Gaussian's .pdf.")
    return TransformedDensity(density, g, g_prime)
