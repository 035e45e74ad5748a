"""How many threads the environment asks for, or the machine allows."""

import contextlib
import os
import sys
from collections.abc import Iterator


def default_threads() -> int:
    for variable in ("FASTPRML_NUM_THREADS", "OMP_NUM_THREADS"):
        # OpenMP allows a count for each level of nesting, as in "4,2".
        setting = os.environ.get(variable, "").split(",")[0].strip()
        if setting.isdecimal() and int(setting) > 0:
            return int(setting)
        if setting and variable == "FASTPRML_NUM_THREADS":
            raise ValueError(f"{variable} is {setting!r}. Set it to a whole number from 1 up.")
    if sys.platform == "linux":
        return min([len(os.sched_getaffinity(0)), *cgroup_quotas()])
    return os.cpu_count() or 1


def cgroup_quotas(root: str = "") -> Iterator[int]:
    """The CPU quota, in whole CPUs, of this process's cgroup and of each one above it."""
    for line in _words(f"{root}/proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers:
            mount, files = f"{root}/sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = f"{root}/sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        parts = group.split("/")
        for depth in range(len(parts)):
            folder = mount + "/".join(parts[: depth + 1])
            words = [word for file in files for word in _words(f"{folder}/{file}")]
            if len(words) == 2 and words[0].isdecimal():  # no quota reads "max" or "-1"
                yield max(1, int(words[0]) // int(words[1]))


def _words(path: str) -> list[str]:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read().split()
    return []
