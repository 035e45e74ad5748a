"""How many threads a call may use."""

import operator

from fastprml._native.run import pool
from fastprml._run.cpus import default_threads

_num_threads = default_threads()
pool.set_threads(_num_threads)


def get_num_threads() -> int:
    """The most threads that one call uses, the caller's included.

    It starts as ``FASTPRML_NUM_THREADS``, else ``OMP_NUM_THREADS``, else the number of CPUs that
    the affinity mask and the cgroup quota allow.

    Examples
    --------
    >>> fp.get_num_threads() >= 1
    True
    """
    return _num_threads


def set_num_threads(n: int) -> None:
    """Use at most ``n`` threads in each call from now on. Results do not depend on ``n``.

    Examples
    --------
    >>> before = fp.get_num_threads()
    >>> fp.set_num_threads(1)
    >>> fp.get_num_threads()
    1
    >>> fp.set_num_threads(before)
    """
    global _num_threads
    if not hasattr(n, "__index__"):
        raise TypeError(f"n is {n!r}. Pass a whole number of threads.")
    if n < 1:
        raise ValueError(f"n is {n}. Pass 1 or more threads.")
    _num_threads = operator.index(n)
    pool.set_threads(_num_threads)
