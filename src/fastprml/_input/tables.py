"""The columns of an array or a frame, and results that carry their names."""

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from fastprml._arrays import Array
from fastprml._input.axes import is_plain
from fastprml._input.containers import (
    Column,
    as_frame,
    as_matrix,
    clock_parts,
    column_names,
    column_types,
    columns_of,
    has,
    is_pandas_frame,
    is_polars_frame,
    narwhals,
    polars_like,
)
from fastprml._input.labels import as_labels
from fastprml._input.times import public_times
from fastprml._lazy import lazy
from fastprml._run.helpers import map_blocks

T = TypeVar("T")

_SMALL = 2**22  # cells, up to which one copy of a DataFrame is cheaper than a view of each column
_BLOCK, _FEWEST = 2**20, 8  # cells and columns of a larger or mixed one that are copied at a time
_SHORT = 2**15  # rows, up to which Python is most of the work on a column


class Frame:
    """A table of columns. ``matrix`` holds all of it, if it is one plain array."""

    def __init__(self, X: Any, empty: bool = False, title: str = "X") -> None:
        X = X.compute() if has(X, "__dask_graph__") else X
        self.given, self.names, self.title = X, column_names(X), title
        self.matrix: Array | None = None
        self._gaps: Array | None = None
        self.sparse: Any = None  # by rows or by columns, if it is SciPy's
        if self.names is not None:
            self.matrix = as_matrix(X) if len(X) * len(self.names) <= _SMALL else None
        elif has(X, "tocsc"):
            self.sparse = X if X.format in ("csr", "csc") or X.ndim != 2 else X.tocsc()
        else:
            self.matrix, self._gaps, _ = as_labels(X, title).expanded()
            X = self.matrix
        if len(X.shape) != 2 or not (empty or all(X.shape)):
            raise ValueError(
                f"{title} has shape {X.shape}. Pass a row for each sample and a column for each "
                f"feature; for one feature, {title}.reshape(-1, 1)."
            )
        self.rows, self.width = X.shape

    @lazy
    def _series(self) -> list[Any]:
        return columns_of(self.given) or []

    @lazy
    def _types(self) -> list[Any]:
        return column_types(self.given) or []

    @lazy
    def by_columns(self) -> Any:
        """``sparse`` in compressed columns, with no entry twice."""
        matrix = self.sparse.tocsc()
        if not matrix.has_canonical_format:
            matrix = matrix.copy() if matrix is self.given else matrix
            matrix.sum_duplicates()
        return matrix

    @lazy
    def row_bytes(self) -> int:
        """About what a row takes. A type that does not say its size counts as 8 bytes."""
        if self.matrix is not None:
            return int(self.width * self.matrix.itemsize)
        return sum(getattr(own, "itemsize", 8) for own in self._types) if self.names else 0

    def numbers(self) -> Array | None:
        """All of it as one array, if it is numbers with no mask."""
        if self.matrix is None or self._gaps is not None or self.matrix.dtype.kind not in "iubf":
            return None
        return self.matrix

    def number_blocks(self, chosen: Array) -> Iterator[tuple[Array, Array]]:
        """Copies of a frame's short columns of numbers, by type, with their places in ``chosen``.

        Reading such columns one at a time would cost more than the work on them.
        """
        if self.names is None or self.matrix is not None or self.rows > _SHORT:
            return
        by_type: dict[Any, list[int]] = {}
        for i, j in enumerate(chosen.tolist()):
            by_type.setdefault(self._types[j], []).append(i)
        source = self.given.iloc if is_pandas_frame(self.given) else polars_like(self.given)
        step = _BLOCK // self.rows
        for own, places in by_type.items():
            if str(own).lower().startswith(("int", "uint", "float")):
                for some in np.array_split(places, -(-len(places) // step)):
                    part = None if len(some) < _FEWEST else source[:, chosen[some].tolist()]
                    if part is not None and (matrix := as_matrix(part)) is not None:
                        yield some, matrix

    def columns_read_together(self) -> int:
        """As many as have byte codes of an eighth of ``X``, if their values share cache lines."""
        if self.matrix is None or abs(self.matrix.strides[0]) <= abs(self.matrix.strides[1]):
            return 1
        return int(self.width * self.matrix.itemsize // 8)

    def column(self, j: int) -> Column:
        if self.matrix is not None:
            return Column(self.matrix[:, j], None if self._gaps is None else self._gaps[:, j])
        if self.names is not None:
            return as_labels(self._series[j], self.name(j))
        return Column(self.by_columns[:, j : j + 1].toarray()[:, 0])

    def map_columns(self, task: Callable[[int, Column], T], chosen: Sequence[int]) -> list[T]:
        """``task(i, column)`` for each ``chosen[i]``, on several threads. It may call NumPy."""

        def run(start: int, stop: int) -> list[T]:
            group = list(chosen[start:stop])
            matrix = self.numbers()
            held = map(self.column, group) if matrix is None else map(Column, gather(matrix, group))
            return [task(i, column) for i, column in enumerate(held, start)]

        # On short columns, threads would only take turns.
        shared = min(self.columns_read_together(), len(chosen) // 16, 8)
        step = max(shared, 1) if self.rows > _SHORT else max(len(chosen), 1)
        return [result for part in map_blocks(run, len(chosen), step) for result in part]

    def name(self, j: int) -> str:
        return column_name(self.names, j, self.title)


def gather(matrix: Array, group: list[int]) -> Array:
    """Some columns as rows, reading each cache line of a row-major matrix once."""
    span = range(group[0], group[0] + len(group))
    chosen = slice(span.start, span.stop) if group == list(span) else group
    if len(matrix) <= 2**12 or abs(matrix.strides[0]) <= abs(matrix.strides[1]):
        return matrix.T[chosen]
    gathered = np.empty((len(group), len(matrix)), matrix.dtype)
    for start in range(0, len(matrix), 2**12):
        gathered[:, start : start + 2**12] = matrix[start : start + 2**12, chosen].T
    return gathered


def column_name(names: list[Any] | None, j: int, title: str = "X") -> str:
    """A column of ``X``, as an error message calls it."""
    return f"{title}[:, {j}]" if names is None else f"{title}[{names[j]!r}]"


def label_scores(X: Any, scores: Array, name: str = "mutual_information") -> Any:
    """A number for each column of ``X``, in a container of its library."""
    if is_pandas_frame(X):
        return sys.modules["pandas"].Series(scores, X.columns, name=name)
    return type(X)([scores.tolist()], X.columns, orient="row") if is_polars_frame(X) else scores


def label_matrix(X: Any, matrix: Array) -> Any:
    if is_pandas_frame(X):
        return sys.modules["pandas"].DataFrame(matrix, X.columns, X.columns)
    return type(X)(matrix, X.columns, orient="row") if is_polars_frame(X) else matrix


def label_positions(X: Any, positions: Array) -> Any:
    if is_pandas_frame(X):
        return sys.modules["pandas"].Series(positions, X.columns[positions], name="column")
    return positions


def label_report(X: Any, names: Sequence[Any], figures: dict[str, Array]) -> Any:
    """A row of ``figures`` for each name, in a frame of the kind of ``X`` or a structured array."""
    if is_pandas_frame(X):
        pandas = sys.modules["pandas"]
        return pandas.DataFrame(figures, pandas.Index(names, name="column", tupleize_cols=False))
    if (frame := as_frame(X)) is not None:
        columns = {"column": list(names), **figures}
        return narwhals().from_dict(columns, backend=frame.implementation).to_native()
    return np.rec.fromarrays(list(figures.values()), dtype=[(name, float) for name in figures])


def separate_columns(value: Any) -> list[Any] | None:
    """The series of a frame that is so long that they are better read one at a time."""
    if not has(value, "columns") or has(value, "__dask_graph__") or len(value) < 2**16:
        return None
    return columns_of(value)


def name_of(series: object) -> Hashable:
    return None if is_plain(series) else getattr(series, "name", None) or None


def as_index(labels: Array) -> Any:
    """Labels as a pandas index, with times in their own zone."""
    import pandas

    index = pandas.Index(public_times(labels), tupleize_cols=False)
    zone = clock_parts(labels.dtype).get("zone")
    return index.tz_localize("UTC").tz_convert(zone) if zone else index
