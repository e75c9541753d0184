"""Running py-spy and gdb, on many processes at once."""

import contextlib
import json
import os
import re
import select
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from nsysdoc.host.keeper import anonymous_file
from nsysdoc.model.stacks import Obstacle

AT_ONCE = 16
_SECONDS, _NATIVE_SECONDS = 8.0, 5.0
# Arguments and locals could hold secrets, and symbol servers could hang.
_GDB = (
    *("-nx", "-batch", "-iex", "set debuginfod enabled off", "-iex", "set auto-load off"),
    *("-ex", "set print frame-arguments none", "-ex", "thread apply all -ascending bt 24", "-p"),
)
_REFUSED = re.compile("(?i)permission denied|not permitted")

Threads = list[dict[str, Any]]


@cache
def _py_spy() -> str | None:
    if beside := shutil.which("py-spy", path=os.path.dirname(sys.executable)):
        return beside
    from importlib import metadata  # slow to import

    with contextlib.suppress(metadata.PackageNotFoundError):
        package = metadata.distribution("py-spy")
        # The single file unpacks each package's programs under .prefix, and `pip install --target` under bin.
        listed = (str(file) for file in package.files or () if file.name == "py-spy")
        places = [*listed, ".prefix/bin/py-spy", "bin/py-spy"]
        if found := next(filter(None, (shutil.which(str(package.locate_file(place))) for place in places)), None):
            return found
    return shutil.which("py-spy")


def python_stacks(pids: Sequence[int], wake: int, *, native: bool = False) -> dict[int, Threads | Obstacle]:
    """As `py-spy dump --json` gives them. Only `native` pauses a process."""
    if not pids or not (py_spy := _py_spy()):
        return dict.fromkeys(pids, Obstacle.NO_PY_SPY)
    mode = "--native" if native else "--nonblocking"
    commands = {pid: [py_spy, "dump", "--json", mode, "--pid", str(pid)] for pid in pids}
    return {pid: _parsed(text) for pid, text in _run(commands, _NATIVE_SECONDS if native else _SECONDS, wake).items()}


def _parsed(text: str) -> Threads | Obstacle:
    with contextlib.suppress(ValueError):
        threads: Threads = json.loads(text[text.index("[\n") :])
        return threads
    return Obstacle.REFUSED if _REFUSED.search(text) else Obstacle.UNREADABLE


def native_stacks(pids: Sequence[int], wake: int) -> dict[int, dict[int, tuple[str, ...]] | Obstacle]:
    """The names of the functions of each thread, innermost first. It pauses each process."""
    if not (gdb := shutil.which("gdb")):
        return dict.fromkeys(pids, Obstacle.NO_GDB)
    said = _run({pid: [gdb, *_GDB, str(pid)] for pid in pids}, _NATIVE_SECONDS, wake)
    return {pid: Obstacle.REFUSED if _REFUSED.search(text) else backtraces(text) for pid, text in said.items()}


def backtraces(text: str) -> dict[int, tuple[str, ...]]:
    parts = re.split(r"(?m)^Thread \d+ \(.*?(?:LWP|process) (\d{1,9}).*$", text)
    frame = re.compile(r"(?m)^#\d+ +(?:0x\w+ in )?([A-Za-z_][\w:~.]*)")
    return {int(tid): tuple(frame.findall(frames)) for tid, frames in zip(parts[1::2], parts[2::2], strict=True)}


def _run(commands: Mapping[int, Sequence[str]], seconds: float, wake: int) -> dict[int, str]:
    """What each printed. One that does not end in time is killed, and the kernel then resumes what it had paused."""
    waiting, said = dict(commands), dict.fromkeys(commands, "")
    running: dict[int, tuple[subprocess.Popen[bytes], int]] = {}
    deadline = time.monotonic() + seconds
    try:
        while (waiting or running) and time.monotonic() < deadline and not select.select([wake], [], [], 0.004)[0]:
            while waiting and len(running) < AT_ONCE:
                pid, argv = waiting.popitem()
                running[pid] = _start(argv)
            for pid in [pid for pid, (process, _) in running.items() if process.poll() is not None]:
                with open(running.pop(pid)[1], "rb") as output:
                    said[pid] = os.pread(output.fileno(), 1 << 24, 0).decode(errors="replace")
    finally:
        for process, descriptor in running.values():
            process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
            os.close(descriptor)
    return said


def _start(argv: Sequence[str]) -> tuple["subprocess.Popen[bytes]", int]:
    output = anonymous_file()
    try:
        env = {"PATH": os.defpath, "LC_ALL": "C"}
        return subprocess.Popen(
            argv, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        ), output
    except OSError:
        os.close(output)
        raise
