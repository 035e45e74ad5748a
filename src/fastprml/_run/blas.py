"""BLAS on one thread. Its own would spin beside ours, and their number would change the bits."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController

from fastprml._lazy import lazy


class _SerialBlas:
    """Holds BLAS to one thread for as long as any thread is inside this context."""

    def __init__(self) -> None:
        self.lock, self._inside = threading.Lock(), 0

    @lazy
    def _libraries(self) -> Any:
        return ThreadpoolController().select(user_api="blas")  # finding them takes milliseconds

    def when(self, wanted: bool) -> AbstractContextManager[None]:
        return self if wanted else nullcontext()

    def __enter__(self) -> None:
        with self.lock:
            if not self._inside:
                self._limit = _from_any_thread(lambda: self._libraries.limit(limits=1))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self._inside -= 1
            if not self._inside:
                _from_any_thread(self._limit.restore_original_limits)

    def in_child(self) -> None:
        """The threads that were inside are gone."""
        if self._inside:
            _from_any_thread(self._limit.restore_original_limits)
        self._inside = 0
        self.lock.release()


def _from_any_thread(set_limits: Callable[[], Any]) -> Any:
    """threadpoolctl ignores all but the first thread that limits OpenBLAS, until it is cleared."""
    OpenBLASController.clear_controlling_thread(force=True)
    result = set_limits()
    OpenBLASController.clear_controlling_thread()
    return result


SERIAL_BLAS = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=SERIAL_BLAS.lock.acquire,
        after_in_parent=SERIAL_BLAS.lock.release,
        after_in_child=SERIAL_BLAS.in_child,
    )
