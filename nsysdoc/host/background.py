"""Work in a thread, where a seccomp filter or a limit may refuse threads."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Generic, TypeVar

from nsysdoc.errors import NsysdocError

T = TypeVar("T")


@cache
def threads_refused() -> bool:
    try:
        threading.Thread(target=int).start()
    except RuntimeError:
        return True
    return False


class Background(Generic[T]):
    """Without a thread the work is done at once. `result` stays None if it fails."""

    def __init__(self, work: Callable[[], T]) -> None:
        self.result: T | None = None
        self._work, self._done = work, threading.Event()
        try:
            threading.Thread(target=self._run, daemon=True).start()
        except RuntimeError:
            self._run()

    def wait(self, seconds: float) -> T | None:
        self._done.wait(max(seconds, 0))
        return self.result

    def _run(self) -> None:
        try:
            self.result = self._work()
        except (OSError, NsysdocError):
            pass
        finally:
            self._done.set()
