"""Giving every trial the standard input that the user gave nsysdoc."""

import contextlib
import os
import select
import stat
import threading
from collections.abc import Iterator

MAX_REPLAY = 64 << 20


def stdin_kind() -> str:
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return "closed"
    if os.isatty(0):
        return "terminal"
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        return "pipe"
    return "file" if stat.S_ISREG(mode) else "device"


class Stdin:
    """A pipe can be read only once, so what one trial took from it, up to MAX_REPLAY, is replayed to the next."""

    def __init__(self, *, inherit: bool = True) -> None:
        self._kind = stdin_kind() if inherit else "closed"
        self._offset = os.lseek(0, 0, os.SEEK_CUR) if self._kind == "file" else 0
        self._seen = bytearray()

    @contextlib.contextmanager
    def for_trial(self) -> Iterator[int | None]:
        """A descriptor to read from, or None for a terminal."""
        if self._kind == "terminal":
            yield None
            return
        if self._kind == "file":
            os.lseek(0, self._offset, os.SEEK_SET)
        if self._kind != "pipe":
            with open(os.devnull if self._kind == "closed" else os.dup(0), "rb") as source:
                yield source.fileno()
            return
        reader, writer = os.pipe()
        over = threading.Event()
        pump = threading.Thread(target=self._pump, args=(writer, over), daemon=True)
        pump.start()
        try:
            yield reader
        finally:
            over.set()
            os.close(reader)
            pump.join(1)

    def _pump(self, writer: int, over: threading.Event) -> None:
        os.set_blocking(writer, False)
        pending = memoryview(bytes(self._seen))
        with contextlib.suppress(OSError):
            while not over.is_set():
                if pending:
                    if select.select([], [writer], [], 0.02)[1]:
                        pending = pending[os.write(writer, pending[:65536]) :]
                elif select.select([0], [], [], 0.02)[0]:
                    if not (data := os.read(0, 65536)):
                        break
                    self._seen += data[: MAX_REPLAY - len(self._seen)]
                    pending = memoryview(data)
        os.close(writer)
