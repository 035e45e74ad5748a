"""A description is a flat dict of named arrays. Here it is written, and read with checks."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fastprml._arrays import Array
from fastprml._input.containers import clock_parts, with_clock

# A list stands for the entries "0", "1", ..., a dict for its own, and None for no entry.
Fields = dict[str, Any]
Shape = tuple[int | None, ...]  # None allows any length

MOST_DIMENSIONS = 64  # NumPy's own limit
FLOATS, INTEGERS, COUNTS = ("float64",), ("int64",), ("int64", "float64")


class DamagedError(ValueError):
    """Its text completes "The file is damaged: "."""


def flatten(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Nested fields under dotted names. The zone or calendar of times becomes an entry."""
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flatten(part, f"{name}.{key}" if name else str(key))
    elif isinstance(value, np.ndarray) and value.dtype.kind in "Mm":
        yield name, value.view(value.dtype.str)
        yield from flatten(clock_parts(value.dtype), name)
    elif value is not None:
        yield name, value


def as_objects(labels: Iterable[object]) -> Array:
    return np.fromiter(labels, object)


class Record:
    """Hands out each entry once, if it has the type and shape that the caller names."""

    def __init__(self, entries: Fields, prefix: str = "") -> None:
        self._entries, self._prefix = entries, prefix

    def part(self, name: str) -> "Record":
        return Record(self._entries, f"{self._prefix}{name}.")

    def has(self, name: str) -> bool:
        return self._prefix + name in self._entries

    def require(self, holds: Any, name: str, fault: str = "has an impossible value") -> None:
        if not (holds.all() if isinstance(holds, np.ndarray) else holds):
            raise DamagedError(f"its entry {self._prefix + name!r} {fault}")

    def peek(self, name: str) -> Array:
        self.require(self.has(name), name, "is missing")
        return np.asarray(self._entries[self._prefix + name])

    def array(self, name: str, shape: Shape | None, types: Sequence[str] | None = FLOATS) -> Array:
        array = self.peek(name)
        del self._entries[self._prefix + name]
        if not (array.dtype.isnative and array.flags.aligned):
            array = array.astype(array.dtype.newbyteorder("="))
        if types is not None and array.dtype not in types:
            self.require(False, name, f"has the type {array.dtype}")
        if shape is not None and (
            array.ndim != len(shape)
            or any(n not in (None, own) for n, own in zip(shape, array.shape, strict=True))
        ):
            self.require(False, name, f"has the shape {array.shape}")
        return array

    def masses(self, name: str, shape: Shape | None, types: Sequence[str] = COUNTS) -> Array:
        """Numbers that are finite and not negative."""
        array = self.array(name, shape, types)
        self.require(0 <= array.min(initial=0) <= array.max(initial=0) < math.inf, name)
        return array

    def integer(self, name: str, low: int, high: float = math.inf) -> int:
        value = int(self.array(name, (), INTEGERS))
        self.require(low <= value <= high, name)
        return value

    def number(self, name: str, low: float = 0.0, high: float = np.finfo(float).max) -> float:
        value = float(self.array(name, ()))
        self.require(low <= value <= high, name)
        return value

    def flag(self, name: str) -> bool:
        return bool(self.array(name, (), ("bool",)))

    def text(self, name: str, choices: Sequence[str] | None = None) -> Any:
        array = self.array(name, (), None)
        self.require(array.dtype.kind == "U" and (choices is None or array.item() in choices), name)
        return array.item()

    def labels(self, name: str, size: int | None = None) -> Array:
        """A 1-D array of any type, with its zone or calendar."""
        labels, own = self.array(name, (size,), None), self.part(name)
        keys = ("zone", "calendar") if labels.dtype.kind == "M" else ()
        return with_clock(labels, **{key: own.text(key) for key in keys if own.has(key)})

    def labels_if_any(self, name: str, size: int | None = None) -> Array | None:
        return self.labels(name, size) if self.has(name) else None

    def finish(self) -> None:
        for name in self._entries:
            self.require(False, name[:100], "does not belong")
