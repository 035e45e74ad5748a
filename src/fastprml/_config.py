"""What this installation is, as told to users and to threadpoolctl."""

import numpy as np
import threadpoolctl

from fastprml._run import builds, threads

VERSION = "0.2.0"


def show_config() -> None:
    """Print the version, the instruction set in use and the number of threads.

    Examples
    --------
    >>> fp.show_config()  # doctest: +ELLIPSIS
    fastprml 0...
    instruction set: ...
    threads: ...
    """
    print(f"fastprml {VERSION} (NumPy {np.__version__})")
    print(f"instruction set: {builds.in_use()} (of {', '.join(builds.available())})")
    print(f"threads: {threads.get_num_threads()}")


class PoolController(threadpoolctl.LibController):  # type: ignore[misc]
    """Lets threadpoolctl see and limit the pool. It finds us by a loaded library's name."""

    user_api = internal_api = "fastprml"
    filename_prefixes = ("fastprml_cpu",)

    def get_num_threads(self) -> int:
        return threads.get_num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        threads.set_num_threads(num_threads)

    def get_version(self) -> str:
        return VERSION


threadpoolctl.register(PoolController)
