"""The files that a process is in the middle of writing."""

import os
import re
import stat
import time
from collections.abc import Iterator

from nsysdoc.host import proc
from nsysdoc.host.folders import bounded

_RECENT = 30.0  # seconds since a file's last change, within which it still counts as being written
# A log loses nothing by ending early, and stays open for as long as its program runs.
_LOG = re.compile(r"(?i)[./_-]logs?(\.\w+)?$|\.(out|err|wandb|lock|pid)$|tfevents")
_NOT_THE_USERS = re.compile(
    r"^/(dev|proc|sys|memfd:)\b| \(deleted\)$|/nsysdoc-\w+/trials/"
    r"|/nvidia/nsight_systems/|/nsys-report-\w+\.qdstrm$"  # of an nsys that the program itself has started
)


def files_in_mid_write(pid: int) -> list[str]:
    return bounded(lambda: list(_written(pid)), 1.0, [])


def _written(pid: int) -> Iterator[str]:
    ours = set(proc.open_files(os.getpid()).values())
    for number, path in proc.open_files(pid).items():
        if not path.startswith("/") or path in ours or _NOT_THE_USERS.search(path) or _LOG.search(path):
            continue
        flags = proc.open_flags(pid, number)
        try:
            file = os.stat(f"/proc/{pid}/fd/{number}")
        except OSError:
            continue
        rewrites = flags & os.O_ACCMODE != os.O_RDONLY and not flags & os.O_APPEND
        if rewrites and stat.S_ISREG(file.st_mode) and time.time() - file.st_mtime < _RECENT:
            yield path
