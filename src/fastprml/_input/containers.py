"""Any container as NumPy arrays, with no value rounded and no gap lost."""

import abc
import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastprml._arrays import FLOAT32, Array, DType
from fastprml._run.helpers import map_blocks

# Known by name, so that recognising them imports neither pandas nor numpy.ma.
_MISSING_TYPES = frozenset({"NoneType", "NAType", "NaTType", "MaskedConstant"})
_SCALARS = int, float, complex, str, bytes, np.generic, range, type(None)
_TEXT_BLOCK = 2**17  # strings


class Column(NamedTuple):
    """Values of any type or, with ``categories``, indices into those with -1 for a gap."""

    values: Array
    gaps: Array | None = None  # besides those that the values show, such as NaN
    categories: Array | None = None

    def flat(self) -> "Column":
        if self.values.ndim == 1:
            return self
        gaps = None if self.gaps is None else self.gaps.reshape(-1)
        return self._replace(values=self.values.reshape(-1), gaps=gaps)

    def expanded(self) -> "Column":
        """With each category in place of its index."""
        if self.categories is None:
            return self
        known = self.categories if len(self.categories) else np.array([np.nan])
        return Column(known[self.values], if_any(self.values < 0))

    def as_array(self) -> Array:
        """One array that shows the gaps: as NaN or NaT where the type has one, and else None."""
        values, gaps, _ = self.expanded()
        if gaps is None:
            return values
        kind = values.dtype.kind
        filled = values.copy() if kind in "fVmM" else values.astype(object)
        filled[gaps] = "NaT" if kind in "mM" else np.nan if kind in "fV" else None
        return filled


class Tabulated(abc.ABC):
    """A result that goes wherever an array of counts goes."""

    if TYPE_CHECKING:

        @property
        def counts(self) -> Array: ...

    @abc.abstractmethod
    def _axis_labels(self) -> list[Array | None]: ...


_type_has: Callable[[type, str], bool] = functools.lru_cache(1024)(hasattr)


def has(value: object, attribute: str) -> bool:
    """Asked of the type, since a frame would answer with a column of that name."""
    return _type_has(type(value), attribute)


def is_missing_type(kind: type) -> bool:
    """Whether this is the type of ``None``, ``pd.NA``, ``pd.NaT`` or ``np.ma.masked``."""
    return kind.__name__ in _MISSING_TYPES


def if_any(gaps: Array) -> Array | None:
    return gaps if gaps.any() else None


def clock_parts(dtype: DType) -> dict[str, str]:
    """What `with_clock` was told."""
    return dict(dtype.metadata or ())


def with_clock(times: Array, **clock: str) -> Array:
    """Datetimes whose type says their ``zone`` (they are then in UTC) or their ``calendar``."""
    return times.view(np.dtype(times.dtype.str, metadata=clock)) if clock else times


def read(value: Any, name: str) -> Column:
    """``value`` as a `Column`. Arrays and CPU tensors are not copied."""
    if isinstance(value, np.ndarray):
        mask = getattr(value, "mask", None)
        gaps = np.ma.getmaskarray(value) if mask is not None and mask.any() else None
        return Column(_of_known_type(np.asarray(value)), gaps)
    if isinstance(value, list | tuple):
        return _from_sequence(value, name)
    if isinstance(value, _SCALARS):
        return Column(_of_known_type(np.asarray(value)))
    if is_tensor(value):
        return Column(_from_tensor(value, name))
    if isinstance(value, Tabulated):
        return Column(value.counts)
    if has(value, "dims") and has(value, "data"):  # xarray
        return read(value.data, name)
    if has(value, "__dask_graph__"):
        return read(value.compute(), name)
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype) and has(value, "to_numpy"):
        return read(value.to_numpy(), name)
    if isinstance(dtype, np.dtype) or not has(value, "__len__"):
        return read(np.asanyarray(value), name)  # which keeps the mask of a netCDF variable
    if getattr(dtype, "name", None) == "category":  # pandas' own codes
        coded = getattr(value, "array", value)
        return Column(coded.codes, None, _categories_of(coded.categories, name))
    if (matrix := as_matrix(value)) is not None:
        return Column(matrix)
    if (series := as_series(value)) is not None:
        return _from_series(series, name)
    if (columns := columns_of(value)) is not None and len(columns) == 1:
        values, gaps, categories = read(columns[0], name)
        return Column(values[:, None], gaps if gaps is None else gaps[:, None], categories)
    if columns is not None:
        parts = [read(column, name).as_array() for column in columns]
        if len({(part.dtype, str(part.dtype.metadata)) for part in parts}) != 1:
            parts = [
                np.fromiter(p, object) if p.dtype.kind in "Mm" else p.astype(object) for p in parts
            ]
        return Column(np.array(parts, parts[0].dtype if parts else None).T)
    return read(np.asanyarray(value), name)


def _categories_of(index: Any, name: str) -> Array:
    return np.asarray(index) if index.dtype == "str" else read(index, name).as_array()


def _of_known_type(array: Array) -> Array:
    """Kernels go by a type's kind and size, so a type from another package must not reach them."""
    if array.dtype.isbuiltin != 2 or array.dtype.name == "bfloat16":
        return array
    return array.astype(FLOAT32 if np.can_cast(array.dtype, FLOAT32) else object)


def _from_sequence(value: Any, name: str) -> Column:
    try:
        if value and hasattr(value[0], "__len__") and not isinstance(value[0], str | bytes):
            plain = list, tuple, str, bytes
            if not all(isinstance(row, plain) or type(row) is np.ndarray for row in value):
                value = [read(row, name).as_array() for row in value]  # NumPy would drop masks
        return Column(_of_known_type(np.asarray(value)))
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _from_tensor(tensor: Any, name: str) -> Array:
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise ValueError(f"{name} is on the device {tensor.device}. Move it with .cpu().")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"{name} requires a gradient, which this function would silently drop. Pass "
            f"{name}.detach(), call it under torch.no_grad(), or train with fastprml.torch."
        )
    if tensor.dtype == torch.bfloat16:
        import ml_dtypes

        return np.asarray(tensor.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    if tensor.is_floating_point() and tensor.itemsize == 1:
        tensor = tensor.float()
    return np.asarray(tensor.numpy(force=True))


def narwhals() -> Any:
    import narwhals.stable.v2

    return narwhals.stable.v2


def as_series(value: Any) -> Any:
    """``value`` as a Narwhals series, or None if it is no series."""
    pandas, pyarrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if pandas and isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        value = pandas.Series(value, copy=False)
    elif pyarrow and isinstance(value, pyarrow.Array):
        value = pyarrow.chunked_array([value])
    elif isinstance(value, narwhals().Series):
        return value
    series = narwhals().from_native(value, series_only=True, pass_through=True)
    return None if series is value else series


def is_pandas_frame(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def is_polars_frame(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("polars"), "DataFrame", ()))


def polars_like(value: Any) -> Any:
    """As `as_frame`, but a Polars frame stays itself, which has the same methods and is quicker."""
    return value if is_polars_frame(value) else as_frame(value)


def column_types(value: Any) -> list[Any] | None:
    """Of a frame, or None if it is no frame. Narwhals would take microseconds for each."""
    if is_pandas_frame(value) or is_polars_frame(value):
        return list(value.dtypes)
    return None if (frame := as_frame(value)) is None else frame.schema.dtypes()


def as_matrix(value: Any) -> Array | None:
    """A frame whose columns have one NumPy type as an array, which for pandas may be no copy."""
    if len(types := set(column_types(value) or ())) != 1:
        return None
    own = types.pop()
    if is_pandas_frame(value):
        return np.asarray(value.to_numpy()) if isinstance(own, np.dtype) else None
    if not own.is_float() and (not own.is_integer() or "128" in str(own)):
        return None
    frame = polars_like(value)
    if frame is not value and frame.implementation.is_pyarrow():  # Narwhals would go row by row
        matrix = np.array([column.to_numpy() for column in frame.to_native().columns]).T
    else:
        matrix = np.asarray(frame.to_numpy())
    return matrix if own.is_float() or matrix.dtype.kind in "iu" else None  # nulls make floats


def as_frame(value: Any) -> Any:
    """``value`` as a Narwhals data frame, or None if it is no frame."""
    if not has(value, "columns"):
        return None
    if isinstance(value, narwhals().DataFrame):
        return value
    if isinstance(value, getattr(sys.modules.get("pyarrow"), "RecordBatch", ())):
        value = sys.modules["pyarrow"].table(value)
    frame = narwhals().from_native(value, eager_only=True, pass_through=True)
    return None if frame is value else frame


def columns_of(value: Any) -> list[Any] | None:
    """The series of a frame, or None if it is no frame."""
    if is_pandas_frame(value):  # Narwhals refuses a name that comes twice
        return [series for _, series in value.items()]
    frame = as_frame(value)
    return None if frame is None else list(frame.iter_columns())


def column_names(value: Any) -> list[Any] | None:
    if is_pandas_frame(value) or (
        has(value, "__dask_graph__") and has(value, "columns") and value.ndim > 1
    ):
        return list(value.columns.tolist())
    frame = polars_like(value)
    return None if frame is None else list(frame.columns)


def _from_series(series: Any, name: str) -> Column:
    nw, dtype = narwhals(), series.dtype
    if dtype.is_float():
        return Column(series.to_numpy())
    if dtype in (nw.Categorical, nw.Enum, nw.String):
        return _from_categories(series, name)
    if dtype == nw.Datetime and dtype.time_zone:
        return Column(with_clock(series.to_numpy(), zone=str(dtype.time_zone)))
    if dtype == nw.Date:
        return Column(series.cast(nw.Datetime("ms")).to_numpy().astype("M8[D]"))
    if dtype == nw.Decimal and dtype.scale:
        series = series.cast(nw.Float64)
    elif dtype in (nw.Int128, nw.UInt128, nw.Decimal):  # NumPy has no such type
        return Column(np.array(series.to_list(), object))
    elif dtype in (nw.List, nw.Array):
        return read(series.to_list(), name)
    elif (dtype.is_integer() or dtype == nw.Boolean) and series.null_count():
        zero = False if dtype == nw.Boolean else 0
        return Column(series.fill_null(zero).to_numpy(), series.is_null().to_numpy())
    return Column(series.to_numpy())


def _from_categories(series: Any, name: str) -> Column:
    """Narwhals has no way to get the codes, which spare making an object of every string."""
    native, library = series.to_native(), series.implementation
    if library.is_polars():
        polars = library.to_native_namespace()
        if native.dtype != polars.Enum:
            native = native.cast(polars.Enum(native.unique().drop_nulls().cast(polars.String)))
        codes = native.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
        return Column(codes, None, native.dtype.categories.to_numpy())
    if not library.is_pyarrow() and getattr(native.dtype, "storage", None) != "pyarrow":
        return Column(np.asarray(native))
    arrow = native if library.is_pyarrow() else series.to_arrow()
    coded = sys.modules["pyarrow"].chunked_array([arrow]) if hasattr(arrow, "offset") else arrow
    coded = _dictionary_encoded(coded, series.dtype == narwhals().String)
    categories = coded.dictionary.to_numpy(zero_copy_only=False)
    if series.dtype != narwhals().String and categories.dtype.kind != "O":
        categories = read(coded.dictionary, name).as_array()
    return Column(coded.indices.cast("int32").fill_null(-1).to_numpy(), None, categories)


def _dictionary_encoded(chunked: Any, is_text: bool) -> Any:
    """Long text of few values is encoded on several threads, as its parts are quick to join."""
    if is_text and len(chunked) > _TEXT_BLOCK and len(chunked[:4096].unique()) < 2048:
        parts = map_blocks(
            lambda i, j: chunked[i:j].dictionary_encode().chunks, len(chunked), _TEXT_BLOCK
        )
        chunked = sys.modules["pyarrow"].chunked_array([own for part in parts for own in part])
    return chunked.dictionary_encode().combine_chunks()
