from collections.abc import Callable
from typing import Any

def share(
    task: Callable[..., object],
    new_state: Callable[[], object] | None,
    size: int,
    step: int,
    brief: bool,
    threads: int,
    /,
) -> list[Any]: ...
def forget_threads() -> None: ...
