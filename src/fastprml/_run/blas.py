"""BLAS on one thread. Its own would spin beside ours, and their number would change the bits."""

import os
import threading
from typing import Any

from threadpoolctl import ThreadpoolController

from fastprml._lazy import lazy


class _SerialBlas:
    """Holds BLAS to one thread for as long as any thread is inside this context."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    @lazy
    def _libraries(self) -> Any:
        return ThreadpoolController().select(user_api="blas")  # finding them takes milliseconds

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit = self._libraries.limit(limits=1)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()

    def after_fork(self) -> None:
        """The threads that were inside are gone."""
        if self._inside:
            self._limit.restore_original_limits()
        _SerialBlas.__init__(self)


SERIAL_BLAS = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SERIAL_BLAS.after_fork)
