"""The choice among the builds of each kernel family."""

import importlib
import importlib.util
import os
from typing import Any, TypeVar, cast

import numpy as np

from fastprml._native.run.fastprml_cpu import instruction_sets

Kernels = TypeVar("Kernels")

_families: list["Builds[Any]"] = []


class Builds(dict[np.dtype[Any], Kernels]):
    """One kernel family's module for each float type, imported when it is first asked for."""

    def __init__(self, family: str) -> None:
        self._family = family
        _families.append(self)

    def __missing__(self, dtype: np.dtype[Any]) -> Kernels:
        name = f"fastprml._native.{self._family}_{_in_use}_{dtype.name}"
        kernels = self[dtype] = cast(Kernels, importlib.import_module(name))
        return kernels


def available() -> list[str]:
    """The builds that are installed and that this CPU can run, slowest first."""
    emulated = importlib.util.find_spec("fastprml._native.primitives_emulated_float32")
    return ["emulated"] * bool(emulated) + instruction_sets()


def in_use() -> str:
    return _in_use


def use(isa: str) -> None:
    """Switch every family to the build for ``isa``."""
    global _in_use
    if isa not in available():
        raise ValueError(
            f"FASTPRML_ISA is {isa!r}, which this CPU cannot run. "
            f"Unset it, or choose one of: {', '.join(available())}."
        )
    _in_use = isa
    for family in _families:
        family.clear()


if not instruction_sets():
    raise ImportError("fastprml needs SSE4.2 on x86-64, and this CPU does not have it.")
_in_use = instruction_sets()[-1]
if _forced := os.environ.get("FASTPRML_ISA"):
    use(_forced)
