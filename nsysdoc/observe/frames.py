"""From py-spy's frames to ours: whose code each is, and what its source says."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from nsysdoc.host.folders import bounded
from nsysdoc.model.stacks import Frame, Loop, Origin
from nsysdoc.stacks.loops import loop_at

MAX_FRAMES, MAX_NATIVE = 64, 16
MAX_SOURCE_BYTES, MAX_LINE = 2 << 20, 200
_PACKAGE = re.compile(r"/(?:site|dist)-packages/|/bin/[^/.]+$")
_PYTHON = re.compile(r"^<frozen |/lib(?:64)?/python\d\.\d+t?/")
_PLUMBING = re.compile(
    r"pybind11::|std::_Function_handler|ffi_|lib(ffi|python|c[.-])|python[\d.]*$|_ctypes|\[vdso|start_thread|_*clone|__libc_start"
    r"|_?Py(?!Thread_acquire|GILState|Eval_(Restore|Acquire))|cfunction_|method_vectorcall|slot_tp_|_call_function_pointer"
)


def python_frames(pid: int, raw: Sequence[dict[str, Any]]) -> tuple[Frame, ...]:
    frames: list[Frame] = []
    past_own = False
    for entry in raw[:MAX_FRAMES]:
        path, line, function = entry["filename"], entry["line"], entry["name"].rpartition(".")[2]
        origin = Origin.PACKAGE if _PACKAGE.search(path) else Origin.PYTHON if _PYTHON.search(path) else Origin.OWN
        source, loop, loop_line = "", None, 0
        if not past_own and (origin is not Origin.PYTHON or not frames):
            source, loop, loop_line = _read(_reachable(pid, path), line)
        shown = origin is Origin.OWN or not frames
        name = entry.get("short_filename") or os.path.basename(path)
        in_loop = (None, 0) if origin is Origin.PYTHON else (loop, loop_line)  # its loops only make up one timed wait
        frames.append(Frame(function, name, line, origin, source if shown else "", *in_loop))
        past_own |= origin is Origin.OWN
        if function == "_bootstrap" and origin is Origin.PYTHON:  # beyond this, a forked worker has its parent's frames
            break
    return tuple(frames)


def native_names(raw: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Without nsys's wrappers and the interpreter's calls. A function that has no name goes by its library's."""
    names = (_bare(function) or file for function, file in raw if "ToolsInjection" not in file)
    return tuple(dict.fromkeys(name for name in names if name and not _PLUMBING.match(name)))[:MAX_NATIVE]


def _bare(function: str) -> str:
    """Without its result, its parameters and the arguments of its templates."""
    text, count = function.replace("(anonymous namespace)::", ""), 1
    while count:
        text, count = re.subn(r"<[^<>]*>", "", text)
    return re.split(r"[(@.]", text)[0].rpartition(" ")[2]


def _reachable(pid: int, path: str) -> str:
    """The same for all the processes that share our view of the files, so that each file is read once."""
    if path.startswith("<"):
        return ""
    if not path.startswith("/"):
        return f"/proc/{pid}/cwd/{path}"
    return path if _shares_root(pid) else f"/proc/{pid}/root{path}"


def _shares_root(pid: int) -> bool:
    try:
        return os.path.samefile("/", f"/proc/{pid}/root")
    except OSError:
        return True


@lru_cache(4096)
def _read(path: str, number: int) -> tuple[str, Loop | None, int]:
    lines = _lines(path)
    if not 0 < number <= len(lines):
        return "", None, 0
    text = lines[number - 1].strip()
    return text if len(text) <= MAX_LINE else text[:MAX_LINE].rpartition(" ")[0], *loop_at(lines, number)


@lru_cache(16)
def _lines(path: str) -> list[str]:
    def read() -> list[str]:
        if not os.path.isfile(path):
            return []
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(MAX_SOURCE_BYTES).split("\n")

    return bounded(read, 1.0, []) if path else []
