"""Results that can be kept: `save`, `load`, and pickles that go through the same description."""

import copyreg
import io
import os
from collections.abc import Callable
from typing import Any, BinaryIO

from fastprml.storage._kinds import FORMAT, KINDS, describe, restore
from fastprml.storage._record import DamagedError, Fields

__all__ = ["load", "save"]

File = str | os.PathLike[str] | BinaryIO


def save(result: object, file: File) -> None:
    """Store a result as plain arrays in NumPy's ``.npz`` format, for this and every later release.

    Parameters
    ----------
    result : object
        Any fit, selection or accumulator, a `Histogram`, a `Contingency`, a `Gaussian` or a
        `DriftReference`.
    file : path or binary file
        A path is used as it is, with no suffix added. If saving fails, the file there is unchanged.

    Raises
    ------
    TypeError
        For another kind of result, or one whose labels cannot be stored.

    Examples
    --------
    >>> import io
    >>> file = io.BytesIO()
    >>> fp.save(fp.fit_polynomial([0, 1, 2], [1, 3, 5], 1), file)
    >>> np.load(io.BytesIO(file.getvalue()))["coefficients"].ravel()
    array([1., 2.])
    """
    from fastprml.storage import _archive

    entries, path = describe(result), _path_of(file, "write")
    content = _archive.pack(FORMAT, entries)
    if path is None:
        file.write(content)  # type: ignore[union-attr]
    else:
        _archive.replace_file(path, content)


def load(file: File) -> Any:
    """The result that `save` stored, which gives the same bits. No code in the file is run.

    Parameters
    ----------
    file : path or binary file

    Raises
    ------
    ValueError
        If the file is damaged, is of a later format, or was not written by `save`.

    Examples
    --------
    >>> import io
    >>> file = io.BytesIO()
    >>> fp.save(fp.Gaussian(1, sd=2), file)
    >>> fp.load(io.BytesIO(file.getvalue()))
    Gaussian(mean=1.0, variance=4.0)
    """
    if (path := _path_of(file, "read")) is None:
        return _load(file, "The file")
    with open(path, "rb") as opened:
        return _load(opened, f"The file {path!r}")


def _load(file: Any, subject: str) -> Any:
    from fastprml.storage import _archive

    return _restored(lambda: _archive.unpack(file, FORMAT), subject)


def _unpickle(version: int, entries: Fields) -> Any:
    """Pickles name this function, so it keeps its name and its module."""
    return _restored(lambda: (version, dict(entries)), "The pickle")


def _restored(read: Callable[[], tuple[int | None, Fields]], subject: str) -> Any:
    try:
        version, entries = read()
        if version is None:
            raise ValueError(f"{subject} was not written by fastprml.save, or is damaged.")
        if version > FORMAT:
            raise ValueError(
                f"{subject} is in the later format {version}, and this release reads up to format "
                f"{FORMAT}. Upgrade fastprml."
            )
        return restore(entries)
    except DamagedError as error:
        raise ValueError(f"{subject} is damaged: {error}. Use another copy.") from None


def _path_of(file: Any, method: str) -> str | None:
    """None for an open file."""
    if isinstance(file, str | os.PathLike):
        return os.fsdecode(file)
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(
            f"file is of type {type(file).__name__}. Pass a path, or a file that is open in "
            f"binary mode ('{method[0]}b')."
        )
    return None


for _kind in KINDS:
    copyreg.pickle(_kind, lambda result: (_unpickle, (FORMAT, describe(result))))
