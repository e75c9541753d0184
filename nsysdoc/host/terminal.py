"""A private terminal for a trial, because some faults show only on one."""

import contextlib
import os
import shutil
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pexpect
import ptyprocess


class Terminal:
    """All that is printed on it goes to a file. Nothing is ever typed."""

    def __init__(self, transcript: Path) -> None:
        self._transcript = transcript
        self._closed = False

    def spawn(self, argv: Sequence[str], env: Mapping[str, str], descriptors: Sequence[int]) -> int:
        def before_exec() -> None:
            for descriptor in descriptors:
                os.set_inheritable(descriptor, True)

        class Passing(pexpect.spawn):  # type: ignore[type-arg]
            def _spawnpty(self, args: Any, **options: Any) -> Any:
                options["preexec_fn"] = before_exec
                process = ptyprocess.PtyProcess.spawn(args, pass_fds=descriptors, **options)
                process.delayafterclose = 0.005
                return process

        columns, rows = shutil.get_terminal_size()
        self._child = Passing(argv[0], list(argv[1:]), env=env, dimensions=(rows, columns), use_poll=True)
        self._copier = threading.Thread(target=self._copy, daemon=True)
        self._copier.start()
        return int(self._child.pid or 0)

    def close(self) -> None:
        """Call it once the keeper has been told to end: closing first would hang up on the stragglers."""
        if not self._closed:
            self._closed = True
            self._copier.join(5)
            with contextlib.suppress(pexpect.ExceptionPexpect, OSError):
                self._child.close(force=True)

    def _copy(self) -> None:
        with contextlib.suppress(OSError), self._transcript.open("ab", buffering=0) as file:
            while data := os.read(self._child.child_fd, 65536):  # EIO once the last process has let go
                with contextlib.suppress(OSError):
                    file.write(data)
