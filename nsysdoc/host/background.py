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

    @property
    def is_done(self) -> bool:
        return self._done.is_set()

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


class Unhurried(Generic[T]):
    """A slow question that is asked again and again. An answer that is late is given at the next asking."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._asked: Background[T] | None = None

    def ask(self, work: Callable[[], T]) -> T | None:
        """No new work is begun while the last is under way."""
        was_pending, self._asked = self._asked is not None, self._asked or Background(work)
        result = self._asked.wait(0 if was_pending else self._patience)
        if self._asked.is_done:
            result, self._asked = self._asked.result, None
        return result
