"""From py-spy's frames to ours: whose code each is, and what its source says."""

import contextlib
import os
import re
import tokenize
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from nsysdoc.crashes.frames import bare
from nsysdoc.host.folders import bounded
from nsysdoc.model.stacks import Frame, Origin
from nsysdoc.nsys.presets import engine_functions

MAX_FRAMES, MAX_NATIVE = 64, 16
MAX_SOURCE_BYTES, MAX_LINE = 2 << 20, 200
_PACKAGE = re.compile(r"/(?:site|dist)-packages/|/bin/[^/.]+$")
_PYTHON = re.compile(r"^<frozen |/lib(?:64)?/python\d\.\d+t?/")
_WITH, _FUNCTION = re.compile(r"\s*with (.*):"), re.compile(r"\s*(async )?def ")
_PLUMBING = re.compile(
    r"pybind11::|std::_Function_handler|ffi_|lib(ffi|python|c[.-])|python[\d.]*$|_ctypes|\[vdso|start_thread|_*clone|__libc_start"
    r"|_?Py(?!Thread_acquire|GILState|Eval_(Restore|Acquire))|cfunction_|method_vectorcall|slot_tp_|_call_function_pointer"
)


def python_frames(pid: int, raw: Sequence[dict[str, Any]]) -> tuple[Frame, ...]:
    frames: list[Frame] = []
    past_own = False
    for entry in raw[:MAX_FRAMES]:
        path, line, function = entry["filename"], entry["line"], entry["name"].rpartition(".")[2]
        origin, name = _origin(pid, path, entry.get("short_filename") or os.path.basename(path))
        shown = not frames or (origin is Origin.OWN and not past_own)
        source, holds = _read(_reachable(pid, path), line) if shown or origin is Origin.OWN else ("", ())
        frames.append(Frame(function, name, line, origin, source if shown else "", holds * (origin is Origin.OWN)))
        past_own |= origin is Origin.OWN
        if function == "_bootstrap" and origin is Origin.PYTHON:  # beyond this, a forked worker has its parent's frames
            break
    return tuple(frames)


def _origin(pid: int, path: str, short: str) -> tuple[Origin, str]:
    """And a package's file by its path from the package on. An engine's image may run it from a checkout."""
    if installed := _PACKAGE.findall(path):
        return Origin.PACKAGE, path.rpartition(installed[-1])[2]
    for engine in engine_functions():
        checkout, found, rest = path.rpartition(f"/{engine}/")
        if found and _lines(_reachable(pid, f"{checkout}/{engine}/__init__.py")):
            return Origin.PACKAGE, f"{engine}/{rest}"
    if "/" in short and _holds_packages(_reachable(pid, path.removesuffix(short))):
        return Origin.PACKAGE, short
    return Origin.PYTHON if _PYTHON.search(path) else Origin.OWN, short


@lru_cache(64)
def _holds_packages(folder: str) -> bool:
    """As after `pip install --target`."""
    return bounded(lambda: any(name.endswith(".dist-info") for name in os.listdir(folder)), 1.0, False)


def native_names(raw: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Without nsys's wrappers and the interpreter's calls. A function that has no name goes by its library's."""
    names = (bare(function) or file for function, file in raw if "ToolsInjection" not in file)
    return tuple(dict.fromkeys(name for name in names if name and not _PLUMBING.match(name)))[:MAX_NATIVE]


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
def _read(path: str, number: int) -> tuple[str, tuple[str, ...]]:
    """A line, and the plain names in the `with` blocks that it stands in."""
    lines = _lines(path)
    if not 0 < number <= len(lines):
        return "", ()
    text, depth = lines[number - 1].strip(), _indent(lines[number - 1])
    held = []
    for above in (line for line in reversed(lines[: number - 1]) if line.strip() and not line.lstrip().startswith("#")):
        if not depth or (_indent(above) < depth and _FUNCTION.match(above)):
            break
        if _indent(above) < depth and (entered := _WITH.match(above)):
            held += [name for name in map(str.strip, entered[1].split(",")) if re.fullmatch(r"[\w.]{1,60}", name)]
        depth = min(depth, _indent(above))
    return text if len(text) <= MAX_LINE else text[:MAX_LINE].rpartition(" ")[0], tuple(held)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


@lru_cache(16)
def _lines(path: str) -> list[str]:
    def read() -> list[str]:
        if not os.path.isfile(path):
            return []
        with contextlib.suppress(SyntaxError, UnicodeError), tokenize.open(path) as file:
            return file.read(MAX_SOURCE_BYTES).split("\n")
        return []

    return bounded(read, 1.0, []) if path else []
