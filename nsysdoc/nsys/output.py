"""Reading -o as nsys does."""

import glob
import os
import re
from collections.abc import Mapping

DEFAULT = "report%n"
SUFFIX = ".nsys-rep"
# nsys takes off one of these before it adds its own.
_DROPPED = re.compile(r"\.(nsys-rep|qdrep|qdstrm|sqlite|json|h5|txt|arrows)$")
_PATTERN = re.compile(r"%(?:q\{([^}]*)\}|[hpn%])")


def expand(pattern: str, environment: Mapping[str, str], host: str) -> str:
    """With all filled in that is known before the run. %p and %n stay, and so does what nsys cannot read."""

    def value(found: re.Match[str]) -> str:
        return environment.get(found[1], found[0]) if found[1] else {"%h": host, "%%": "%"}.get(found[0], found[0])

    expanded = _PATTERN.sub(value, pattern)
    return environment["HOME"] + expanded[1:] if pattern.startswith("~/") and "HOME" in environment else expanded


def varies(pattern: str) -> bool:
    """Whether it holds a part that only nsys can fill in: the program's pid, or the first free number."""
    return any(found[0] in ("%p", "%n") for found in _PATTERN.finditer(pattern))


def report_name(expanded: str) -> str:
    return _DROPPED.sub("", expanded) + SUFFIX


def literal(path: str) -> str:
    """A path, written so that nsys reads no pattern in it."""
    return path.replace("%", "%%")


def as_glob(path: str) -> str:
    """For the report and the raw data of an expanded path."""
    return re.sub("%[pn]", "[0-9]*", glob.escape(path.removesuffix(SUFFIX))) + ".*"


def without_varying_folders(pattern: str) -> str:
    """With each folder that has %p or %n in its name made a part of the file's name."""
    parts = pattern.split("/")
    first = next((index for index, part in enumerate(parts) if varies(part)), len(parts) - 1)
    return os.sep.join((*parts[:first], "_".join(parts[first:])))
