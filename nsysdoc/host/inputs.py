"""Giving every trial the standard input and the open descriptors that the user gave nsysdoc."""

import contextlib
import fcntl
import os
import stat
import threading
from collections.abc import Iterator

from nsysdoc.host import polling
from nsysdoc.host.background import threads_refused
from nsysdoc.host.inherited import inherited, owns_process

MAX_REPLAY = 64 << 20


def kind_of(descriptor: int) -> str:
    try:
        mode = os.fstat(descriptor).st_mode
    except OSError:
        return "closed"
    if os.isatty(descriptor):
        return "terminal"
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        return "pipe"
    return "file" if stat.S_ISREG(mode) else "device"


class Inputs:
    def __init__(self, *, inherit: bool = True) -> None:
        descriptors = (0, *inherited().descriptors) if inherit and owns_process() else ()
        self._inputs = [_Input(descriptor) for descriptor in descriptors]

    @contextlib.contextmanager
    def for_trial(self) -> Iterator[dict[int, int]]:
        """Each descriptor of the trial's, with one of ours to make it from. A standard input left out is a terminal."""
        with contextlib.ExitStack() as stack:
            if not self._inputs:
                yield {0: stack.enter_context(open(os.devnull, "rb")).fileno()}
            else:
                wanted = (one for one in self._inputs if one.descriptor or not os.isatty(0) or threads_refused())
                yield {one.descriptor: stack.enter_context(one.afresh()) for one in wanted}


class _Input:
    """A pipe can be read only once, so what one trial took from it, up to MAX_REPLAY, is replayed to the next."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        only_read = not descriptor or fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        self._kind = kind_of(descriptor) if only_read else "other"
        self._offset = os.lseek(descriptor, 0, os.SEEK_CUR) if self._kind == "file" else 0
        self._seen = bytearray()

    @contextlib.contextmanager
    def afresh(self) -> Iterator[int]:
        if self._kind == "file":
            os.lseek(self.descriptor, self._offset, os.SEEK_SET)
        if self._kind != "pipe" or threads_refused():
            copy = os.dup(self.descriptor)
            try:
                yield copy
            finally:
                os.close(copy)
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
                    if polling.ready([writer], 0.02, to_write=True):
                        pending = pending[os.write(writer, pending[:65536]) :]
                elif polling.ready([self.descriptor], 0.02):
                    if not (data := os.read(self.descriptor, 65536)):
                        break
                    self._seen += data[: MAX_REPLAY - len(self._seen)]
                    pending = memoryview(data)
        os.close(writer)
