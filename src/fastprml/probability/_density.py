"""The change of variables for a density."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprml._arrays import FLOAT64, Array, float_type
from fastprml._input.numbers import as_numbers
from fastprml._input.refusal import describe, refuse
from fastprml._run.helpers import RowIndex
from fastprml._run.memory import empty
from fastprml.probability._kernels import DISTRIBUTIONS

Function = Callable[[Any], Any]

_BLOCK = 2**15  # elements, so that what the functions make stays in the cache


@dataclass(frozen=True)
class TransformedDensity:
    """The function that `transform_density` returns."""

    density: Function
    g: Function
    g_prime: Function

    def __call__(self, y: ArrayLike) -> float | Array:
        points = as_numbers(y, "y")
        if points.size > 4 * _BLOCK and (out := self._in_blocks(points)) is not None:
            return out
        out = self._at(points)
        return out if out.ndim else float(out)

    def _in_blocks(self, points: Array) -> Array | None:
        """None unless the functions work element by element, as far as overlapping blocks show.

        One may hold an array of the whole shape, or take differences along a grid. Whatever fails
        here is tried again whole, which also gives an error its place in ``y``.
        """
        out, axis = empty(points.shape, float_type(points)), int(np.argmax(points.shape))
        step, length = max(_BLOCK * points.shape[axis] // points.size, 2), points.shape[axis]
        before: RowIndex = (slice(None),) * axis
        seam = (*before, 0)
        for start in range(0, length - 1, step):
            index = (*before, slice(start, start + step + 1))
            try:
                block = self._at(points[index])
            except Exception:
                return None
            if start and (block[seam] != out[index][seam]).any():
                return None
            out[index] = block
        return out

    def _at(self, points: Array) -> Array:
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
        return out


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
        It takes a number or an array of any shape. A large array goes to the three functions in
        blocks, or whole if they turn out not to work element by element.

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
