"""Named arrays as an uncompressed ``.npz`` file, read without trusting any size that it states."""

import hashlib
import io
import math
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fastprml._arrays import Array
from fastprml.storage._labels import from_json, to_json
from fastprml.storage._record import DamagedError, Fields, Record

VERSION, _CHECKSUM = "fastprml_format", "sha256"
_BAD_PARTS = ValueError, TypeError, LookupError, ArithmeticError, AttributeError, OSError
_HEADER = re.compile(
    rb"\x93NUMPY\x01\x00..\{'descr': '([<>|][biufcmMSU][1-9]\d*(?:\[(?!0)\w+\])?)', "
    rb"'fortran_order': (True|False), 'shape': \(([\d, ]*)\), \} *\n",
    re.DOTALL,
)


def pack(version: int, entries: Fields) -> memoryview:
    """The whole file. Equal entries give equal bytes."""
    packed, digest = io.BytesIO(), hashlib.sha256()
    with zipfile.ZipFile(packed, "w") as archive:

        def add(name: str, array: Array) -> None:
            member = io.BytesIO()
            np.save(member, array, allow_pickle=False)
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), member.getbuffer())
            digest.update(name.encode())
            digest.update(member.getbuffer())

        for name, value in {VERSION: version, **entries}.items():
            if (array := np.asarray(value)).dtype.kind in "biufcmMSU":
                add(name, array)
            else:
                add(f"{name}.json", to_json(array))
        add(_CHECKSUM, np.array(digest.hexdigest()))
    return packed.getbuffer()


def replace_file(path: str, content: memoryview) -> None:
    """Write beside the file and then rename, so that a failure leaves it as it was."""
    if os.path.exists(path):
        with open(path, "ab") as existing:  # which also refuses a file that is read-only
            if not os.path.isfile(path):  # a pipe or a device must stay what it is
                existing.write(content)
                return
    target = Path(path).resolve()
    draft = target.with_name(f".fastprml-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        draft.unlink(missing_ok=True)


def unpack(file: BinaryIO, latest: int) -> tuple[int | None, Fields]:
    """The version, or None for a foreign file; and the entries, unless it is beyond ``latest``."""
    if not b"PK\x03\x04".startswith(start := file.read(4)):
        return None, {}
    if not file.seekable():
        file = io.BytesIO(start + file.read())
        file.seek(len(start))
    first = file.tell() - len(start) if start else 0  # at its end, it was just written
    size = file.seek(0, os.SEEK_END)
    try:
        with zipfile.ZipFile(file) as archive:
            # A zip file is read from its end, which would silently give the last of several.
            if all(member.header_offset != first for member in archive.infolist()):
                raise DamagedError("it was altered, or holds more than one result")
            return _read_members(archive, size, latest)
    except (zipfile.BadZipFile, EOFError, RuntimeError, UnicodeError) as error:
        raise DamagedError(f"it is cut short or altered ({str(error)[:100]})") from None


def _read_members(archive: zipfile.ZipFile, size: int, latest: int) -> tuple[int | None, Fields]:
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    if VERSION not in members:
        return None, {}
    digest, entries, room = hashlib.sha256(), {}, size
    for name in sorted(members, key=VERSION.__ne__):  # a later format may differ in all the rest
        member = members[name]
        if member.compress_type != zipfile.ZIP_STORED:
            raise DamagedError("it has been compressed, which save never does")
        if (room := room - member.compress_size) < 0 or not 0 <= member.header_offset < size:
            raise DamagedError("it claims more data than it holds")
        entries[name] = _as_array(name, content := archive.read(member))
        if name == VERSION and (version := Record(entries).integer(name, 1)) > latest:
            return version, {}
        if name != _CHECKSUM:
            digest.update(name.encode())
            digest.update(content)
    if Record(entries).text(_CHECKSUM) != digest.hexdigest():
        raise DamagedError("its checksum shows that it was altered after it was saved")
    for name in [name for name in entries if name.endswith(".json")]:
        try:
            entries[name.removesuffix(".json")] = from_json(entries.pop(name))
        except _BAD_PARTS as error:
            raise DamagedError(f"its entry {name!r} holds no labels ({error!r:.100})") from None
    return version, entries


def _as_array(name: str, content: bytes) -> Array:
    """`np.load` would allocate whatever the header claims."""
    try:
        if not (header := _HEADER.match(content)):
            raise ValueError
        dtype, shape = np.dtype(header[1].decode()), tuple(map(int, re.findall(rb"\d+", header[3])))
        if math.prod(shape) * dtype.itemsize != len(content) - header.end():
            raise ValueError
        flat = np.frombuffer(content, dtype, offset=header.end()).astype(dtype.newbyteorder("="))
        if dtype.kind == "U" and flat.view(np.uint32).max(initial=0) > sys.maxunicode:
            raise ValueError
        return flat.reshape(shape, order="F" if header[2] == b"True" else "C")
    except (ValueError, TypeError, OverflowError):
        raise DamagedError(
            f"its entry {name!r:.100} is not the plain array that it claims"
        ) from None
