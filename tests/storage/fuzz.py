"""Loads damaged files under a 1 GB memory cap: ``python -m tests.storage.fuzz SECONDS [SEED]``.

Set ARROW_DEFAULT_MEMORY_POOL=system, or PyArrow reserves the whole gigabyte for itself.
"""

import collections
import contextlib
import functools
import io
import sys
import time
import warnings

import numpy as np

from fastprml.storage import _archive
from tests.storage.results import RESULTS, answers, loaded, saved

ODD_NUMBERS = 0, 1, -1, 2, 101, 2**31, 2**62, -(2**63)
ODD_FLOATS = 0.0, -1.0, 0.5, 1e308, 5e-324, np.inf, -np.inf, np.nan


@functools.cache
def original(name):
    return saved(RESULTS[name][0]())


def entries_of(content):
    return _archive.unpack(io.BytesIO(content), 1)[1]


def forged(entries, version=1):
    """A file whose checksum is right, so that only the checks of its entries can refuse it."""
    return bytes(_archive.pack(version, entries))


def with_damaged_bytes(rng, content):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        # Half of the damage goes to the directory at the end, which no CRC covers.
        at = rng.integers(max(content.find(b"PK\x01\x02"), 0) * rng.integers(2), len(content) + 1)
        length = rng.choice([1, 2, 4, 8, 200])
        content[at : at + length] = [
            rng.bytes(length),
            b"\xff" * length,
            bytes(length),
            b"",
            content[at : at + length] * 2,
            bytes(byte ^ 1 << rng.integers(8) for byte in content[at : at + length]),
        ][rng.integers(6)]
    return bytes(content)


def with_forged_entries(rng, content):
    entries = entries_of(content)
    for name in rng.choice(list(entries), rng.integers(1, 3), replace=False):
        array, change = np.array(entries.pop(name)), rng.integers(9)
        if change < 4 and array.size and array.dtype.kind in "fiuMm":
            odd = rng.choice(ODD_FLOATS if array.dtype.kind == "f" else ODD_NUMBERS)
            array.flat[rng.integers(array.size) if change else slice(None)] = odd.astype(
                array.dtype
            )
        elif change == 4 and array.ndim:
            axis = rng.integers(array.ndim)
            array = array.repeat(rng.integers(3, size=array.shape[axis]), axis)
        elif change == 5:
            array = np.zeros(array.shape, rng.choice(["i1", "u8", "f4", "c16", "U1", "M8"]))
        elif change == 6:
            others = list(entries_of(original(rng.choice(list(RESULTS)))).values())
            array = others[rng.integers(len(others))]
        elif change == 7 and array.dtype != object:
            array = array.T if array.ndim > 1 else array[None]
        elif change == 8:
            continue
        entries[name] = array
    return forged(entries)


def try_one(rng):
    """What became of one file. `load` may raise only its own `ValueError`."""
    name, is_forged = rng.choice(list(RESULTS)), rng.integers(2)
    content = (with_forged_entries if is_forged else with_damaged_bytes)(rng, original(name))
    try:
        result = loaded(content)
    except ValueError as error:
        if not str(error).startswith("The file "):
            raise
        return "refused"
    if not is_forged:
        assert saved(result) == original(name)
        return "unharmed"
    # Possible values that are not the true ones give wrong answers or errors, and nothing worse.
    errors = ValueError, TypeError, ArithmeticError
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(*errors):
        answers(result, RESULTS[name][1])
    return "plausible"


def main(seconds, seed=0):
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    rng, outcomes, slowest = np.random.default_rng(int(seed)), collections.Counter(), 0
    end = time.monotonic() + float(seconds)
    while (start := time.monotonic()) < end:
        outcomes[try_one(rng)] += 1
        slowest = max(slowest, time.monotonic() - start)
    print(dict(outcomes), f"slowest {slowest:.3f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
