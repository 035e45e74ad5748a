"""Inputs that the cases of probability and of decisions share."""

import functools
from typing import Any

import numpy as np

from bench.table import log_uniform, pick


def arrange(array: Any, dtype: str, layout: str) -> Any:
    array = array.astype(dtype, order="F" if layout == "fortran" else "C")
    if layout != "strided":
        return array
    return np.repeat(array, 2, axis=0)[::2]


def distributions(
    rng: np.random.Generator, shape: Any, dtype: str = "float64", layout: str = "c"
) -> Any:
    masses = rng.random(shape) ** 4 + 1e-6
    return arrange(masses / masses.sum(axis=-1, keepdims=True), dtype, layout)


def table(
    rng: np.random.Generator, size: int, narrowest: int = 2, widest: int = 250_000
) -> dict[str, Any]:
    """The shape, type and layout of a table of about ``size`` elements."""
    columns = log_uniform(rng, narrowest, min(size // 2, pick(rng, min(widest, 40), widest)))
    return {
        "rows": max(size // columns, 2),
        "columns": columns,
        "dtype": pick(rng, "float32", "float64"),
        "layout": pick(rng, "c", "c", "fortran", "strided"),
    }


def jitted(formula: Any, *arrays: Any) -> dict[str, Any]:
    """The peer that compiles ``formula(jax.numpy, *arrays)``. It gets the arrays in its layout."""

    def prepare() -> Any:
        import jax

        jax.config.update("jax_enable_x64", True)
        call = jax.jit(functools.partial(formula, jax.numpy))
        inputs = jax.tree.map(jax.numpy.asarray, arrays)
        return lambda: jax.block_until_ready(call(*inputs))

    return {"JAX": prepare}


def tolerance(dtype: str) -> float:
    """NumPy accumulates float32 in float32."""
    return 1e-8 if dtype == "float64" else 1e-2
