"""Running py-spy and the reader of native stacks, on many processes at once."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from nsysdoc.host import polling
from nsysdoc.host.short_command import anonymous_file
from nsysdoc.model.stacks import Obstacle

AT_ONCE = 16
_SECONDS, _NATIVE_SECONDS = 8.0, 5.0
_BRIEF, _BRIEF_EACH = 0.7, 0.15
_NATIVE_READER = os.path.join(os.path.dirname(__file__), "native_main.py")
_REFUSED = re.compile("(?i)permission denied|not permitted")

Threads = list[dict[str, Any]]
NativeStacks = dict[int, list[list[str]]]  # by thread: each function and its file, innermost first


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


def python_stacks(pids: Sequence[int], wake: int) -> dict[int, Threads | Obstacle]:
    """As `py-spy dump --json` gives them, without a pause.

    A stack that changes while it is read can make py-spy fail or stray for seconds, so it gets a second try.
    """
    if not pids or not (py_spy := _py_spy()):
        return dict.fromkeys(pids, Obstacle.NO_PY_SPY)
    commands = {pid: [py_spy, "dump", "--json", "--nonblocking", "--pid", str(pid)] for pid in pids}
    found = {pid: _parsed(text) for pid, text in _run(commands, _BRIEF + _BRIEF_EACH * len(pids), wake).items()}
    again = {pid: commands[pid] for pid in pids if found[pid] is Obstacle.UNREADABLE}
    return found | {pid: _parsed(text) for pid, text in _run(again, _SECONDS, wake).items()}


def variables(pid: int, tid: int, wake: int) -> list[tuple[str, str, str]]:
    """The function, name and value of each in one thread's Python frames, innermost first. They may be secret."""
    command = [_py_spy() or "py-spy", "dump", "--json", "--nonblocking", "--locals", "--pid", str(pid)]
    threads = _parsed(_run({pid: command}, _SECONDS, wake)[pid])
    own = () if isinstance(threads, Obstacle) else (one for one in threads if one.get("os_thread_id") in (tid, None))
    frames = (frame for thread in own for frame in thread["frames"])
    return [(frame["name"], one["name"], one["repr"] or "") for frame in frames for one in frame["locals"] or ()]


def _parsed(text: str) -> Threads | Obstacle:
    with contextlib.suppress(ValueError):
        threads: Threads = json.loads(text[text.index("[\n") :])
        return threads
    return Obstacle.REFUSED if _REFUSED.search(text) else Obstacle.UNREADABLE


def native_stacks(wanted: Mapping[int, Sequence[str]], wake: int | None) -> dict[int, NativeStacks | Obstacle]:
    """`wanted` has the threads of each process, as native_main takes them."""
    commands = {pid: [sys.executable, "-I", "-S", _NATIVE_READER, str(pid), *tids] for pid, tids in wanted.items()}
    return {pid: _parsed_native(text) for pid, text in _run(commands, _NATIVE_SECONDS, wake).items()}


def _parsed_native(text: str) -> NativeStacks | Obstacle:
    with contextlib.suppress(ValueError):
        return {int(tid): frames for tid, frames in json.loads(text).items()}
    return Obstacle.NO_LIBDW if "libdw" in text else Obstacle.REFUSED if _REFUSED.search(text) else {}


def _run(commands: Mapping[int, Sequence[str]], seconds: float, wake: int | None) -> dict[int, str]:
    """What each printed. One that is late is killed, and the kernel then resumes a thread that it had stopped."""
    waiting, said = dict(commands), dict.fromkeys(commands, "")
    running: dict[int, tuple[subprocess.Popen[bytes], int]] = {}
    deadline = time.monotonic() + seconds
    try:
        while (waiting or running) and time.monotonic() < deadline and not polling.ready([wake], 0.004):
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
        env = {"PATH": os.defpath, "LC_ALL": "C", "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
        return subprocess.Popen(
            argv, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        ), output
    except OSError:
        os.close(output)
        raise
