"""Labels that are Python objects, as JSON. Only the types that are listed here are ever built."""

import datetime as dt
import decimal
import importlib
import json
import re
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any

import numpy as np

from fastprml._arrays import Array
from fastprml.storage._record import as_objects

_PLAIN = frozenset({type(None), bool, int, float, str})
_library = importlib.import_module


def _zone_of(time: Any) -> str | float | None:
    """Its name, or else its fixed offset in seconds."""
    if (zone := time.tzinfo) is None:
        return None
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    if (offset := zone.utcoffset(None)) is None:
        raise _refusal(zone)
    return float(offset.total_seconds())


def _zone(name: str | float | None) -> dt.tzinfo | None:
    if name is None:
        return None
    return zoneinfo.ZoneInfo(name) if isinstance(name, str) else dt.timezone(dt.timedelta(0, name))


def _datetime(text: str, zone: str | float | None) -> dt.datetime:
    time = dt.datetime.fromisoformat(text)
    return time if zone is None else time.astimezone(_zone(zone))


def _timestamp(utc: np.datetime64, zone: str | float | None) -> object:
    time = _library("pandas").Timestamp(utc)
    return time if zone is None else time.tz_localize("UTC").tz_convert(_zone(zone))


def _cftime(calendar: str, has_year_zero: bool, *parts: int) -> object:
    # `num2date` gives the calendar's own class, as it does for xarray and netCDF.
    epoch = _library("cftime").num2date(0, "days since 1970-01-01", calendar)
    names = "year", "month", "day", "hour", "minute", "second", "microsecond"
    return epoch.replace(has_year_zero=has_year_zero, **dict(zip(names, parts, strict=True)))


def _ticks(time: Any) -> tuple[Any, ...]:
    return time.dtype.str[1:], int(time.astype(np.int64))


def _numpy_time(dtype: str, ticks: int) -> object:
    if not re.fullmatch(r"[Mm]8(\[(?!0)\w+\])?", dtype):  # NumPy would divide by a unit of 0
        raise ValueError(dtype)
    return np.int64(ticks).view(dtype)


# For each type, the parts of a label, and the label from its parts.
_TYPES: dict[str, tuple[Callable[[Any], Any], Callable[..., object]]] = {
    "builtins.tuple": (tuple, lambda *parts: parts),
    "builtins.bytes": (lambda v: [v.hex()], bytes.fromhex),
    "decimal.Decimal": (lambda v: [str(v)], decimal.Decimal),
    "uuid.UUID": (lambda v: [str(v)], uuid.UUID),
    "datetime.date": (lambda v: [v.isoformat()], dt.date.fromisoformat),
    "datetime.time": (
        lambda v: [v.replace(tzinfo=None).isoformat(), _zone_of(v)],
        lambda text, zone: dt.time.fromisoformat(text).replace(tzinfo=_zone(zone)),
    ),
    "datetime.datetime": (lambda v: [v.isoformat(), _zone_of(v)], _datetime),
    "datetime.timedelta": (lambda v: [v.days, v.seconds, v.microseconds], dt.timedelta),
    "numpy.datetime64": (_ticks, _numpy_time),
    "numpy.timedelta64": (_ticks, _numpy_time),
    "pandas.Timestamp": (lambda v: [v.to_numpy(), _zone_of(v)], _timestamp),
    "pandas.Timedelta": (lambda v: [v.to_numpy()], lambda v: _library("pandas").Timedelta(v)),
    "pandas.Period": (
        lambda v: [v.ordinal, v.freqstr],
        lambda ordinal, freq: _library("pandas").Period(ordinal=ordinal, freq=freq),
    ),
    "pandas.Interval": (
        lambda v: [v.left, v.right, v.closed],
        lambda *parts: _library("pandas").Interval(*parts),
    ),
    "pandas.NAType": (lambda _: [], lambda: _library("pandas").NA),
    "pandas.NaTType": (lambda _: [], lambda: _library("pandas").NaT),
    "cftime.datetime": (
        lambda v: [v.calendar, v.has_year_zero, *v.timetuple()[:6], v.microsecond],
        _cftime,
    ),
}


def to_json(labels: Array) -> Array:
    """The bytes of a JSON list. A label that JSON lacks is a list of its type and its parts."""
    return np.frombuffer(json.dumps(list(map(_encoded, labels.tolist()))).encode(), np.uint8)


def from_json(text: Array) -> Array:
    if not isinstance(entries := json.loads(text.tobytes()), list):
        raise ValueError("labels are not in a list")
    return as_objects(map(_decoded, entries))


def _encoded(label: Any) -> Any:
    if isinstance(label, np.generic) and label.dtype.kind not in "Mm":
        label = label.item()
    if (kind := type(label)) in _PLAIN:
        return label
    library = kind.__module__.partition(".")[0]
    name = "cftime.datetime" if library == "cftime" else f"{library}.{kind.__name__}"
    if name not in _TYPES:
        raise _refusal(label)
    return [name, *map(_encoded, _TYPES[name][0](label))]


def _decoded(entry: Any) -> object:
    return entry if type(entry) in _PLAIN else _TYPES[entry[0]][1](*map(_decoded, entry[1:]))


def _refusal(label: object) -> TypeError:
    return TypeError(
        f"The labels or names hold {label!r}, of type {type(label).__name__}, which cannot be "
        "stored. Convert them to text, numbers, times or tuples of those."
    )
