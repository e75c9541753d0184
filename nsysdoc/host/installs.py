"""Finding nsys, and asking it what it is."""

import glob
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from nsysdoc.errors import NsysNotFoundError
from nsysdoc.host.short_command import ask
from nsysdoc.model.record import Install
from nsysdoc.nsys.flags import flags_in_help, version_in

USUAL_PLACES = (
    "/opt/nvidia/nsight-systems*/*/bin/nsys",
    "/opt/nvidia/nsight-systems*/bin/nsys",
    "/usr/local/cuda*/bin/nsys",
    "/usr/local/cuda*/nsight-systems*/bin/nsys",
    "/opt/nvidia/nsight-compute/*/host/target-linux-*/nsys",
    "/usr/local/cuda*/nsight-compute*/host/target-linux-*/nsys",
    "{conda}/nsight-compute*/host/target-linux-*/nsys",
    "{cache}/nsysdoc/*/nsight-compute*/host/target-linux-*/nsys",
)
_IMPORTER_PLACES = "/usr/lib/nsight-systems/host-linux-*/QdstrmImporter"
# Even `nsys --version` runs df and loads preloads. With this environment neither can hang it.
BARE = {"PATH": "/nonexistent"}
_TIMEOUT = 5.0


def is_nsysdoc(path: str) -> bool:
    """Whether it is a link to nsysdoc, a copy of it, or a script that runs it."""
    try:
        with open(path, "rb") as file:
            start = file.read(4096)
    except OSError:
        return False
    return start.startswith(b"#!") and bool(re.search(rb"nsysdoc(\.__main__|\.pex|[\"']? |-environment)", start))


def on_path(environment: Mapping[str, str]) -> list[str]:
    found = (shutil.which("nsys", path=folder) for folder in environment.get("PATH", os.defpath).split(":"))
    return [path for path in found if path and not is_nsysdoc(path)]


def all_installs(environment: Mapping[str, str]) -> list[str]:
    """Those on PATH first; then by place, newest first."""
    cache = environment.get("XDG_CACHE_HOME") or environment.get("HOME", "/nonexistent") + "/.cache"
    roots = {"conda": glob.escape(environment.get("CONDA_PREFIX", "/nonexistent")), "cache": glob.escape(cache)}
    found = on_path(environment)
    for place in USUAL_PLACES:
        paths = glob.glob(place.format(**roots))
        found += sorted(paths, key=lambda path: [int(n) for n in re.findall(r"\d+", path)], reverse=True)
    by_target = {os.path.realpath(path): path for path in reversed(found) if path and os.access(path, os.X_OK)}
    return [path for path in dict.fromkeys(found) if path and path in by_target.values()]


def find_nsys(wanted: str | None, environment: Mapping[str, str]) -> str:
    """How to call nsys: as the user named it, as `nsys` if PATH has it, or by its full path."""
    search = environment.get("PATH", os.defpath)
    first = shutil.which(wanted or "nsys", path=search)
    if first and not is_nsysdoc(first):
        return wanted or "nsys"
    if wanted and wanted != "nsys" and not first:
        problem = "is not an executable file" if os.path.exists(wanted) else "does not exist"
        raise NsysNotFoundError(f"{wanted} {problem}", "Name the nsys program itself, such as .../bin/nsys.")
    if installs := all_installs(environment):
        return installs[0]
    raise NsysNotFoundError(
        "nsys is not on PATH, under /opt/nvidia or under /usr/local/cuda*",
        "Name it with --nsys PATH or NSYSDOC_NSYS, or install it from https://developer.nvidia.com/nsight-systems",
    )


def full_path(nsys: str, environment: Mapping[str, str]) -> str:
    return os.path.realpath(shutil.which(nsys, path=environment.get("PATH", os.defpath)) or nsys)


def bare_environment(nsys: str) -> dict[str, str]:
    """BARE, unless nsys is a wrapper script, which needs its tools."""
    try:
        with open(nsys, "rb") as file:
            return {"PATH": os.defpath} if file.read(2) == b"#!" else BARE
    except OSError:
        return BARE


def known_flags(nsys: str, verb: str = "profile") -> tuple[str, ...]:
    return flags_in_help(ask([nsys, verb, "--help"], bare_environment(nsys), _TIMEOUT).text)


def version_of(nsys: str) -> str:
    return version_in(ask([nsys, "--version"], bare_environment(nsys), _TIMEOUT).text)


def importer_of(nsys: str) -> str:
    beside = Path(nsys).parent.parent
    return next((str(path) for path in sorted(beside.glob("*/QdstrmImporter")) if path.is_file()), "")


def newest_cupti(nsys: str) -> str:
    names = (re.fullmatch(r"libcupti.*\.so\.(\d+)\.(\d+)", path.name) for path in Path(nsys).parent.glob("libcupti*"))
    return ".".join(map(str, max(((int(name[1]), int(name[2])) for name in names if name), default=())))


def wrapped_by(nsys: str, environment: Mapping[str, str]) -> str:
    """The program that a script such as the CUDA Toolkit's runs. The loader names each one that it starts."""
    if bare_environment(nsys) is BARE:
        return ""
    own = {name: value for name, value in environment.items() if name != "LD_PRELOAD"} | {"LD_SHOW_AUXV": "1"}
    started = map(
        os.path.realpath, re.findall(r"(?m)^AT_EXECFN: +(/.*/nsys)$", ask([nsys, "--version"], own, _TIMEOUT).text)
    )
    return next((path for path in started if bare_environment(path) is BARE), "")


def examine(nsys: str, environment: Mapping[str, str]) -> Install:
    """An install's version, and whether its importer can start."""
    wraps = wrapped_by(nsys, environment)
    importer = importer_of(wraps or nsys)
    error = _importer_error(importer, environment) if importer else ""
    clean = _importer_error(importer, BARE) if error else ""
    return Install(nsys, version_of(wraps or nsys), importer, error, clean, wraps)


def spare_importer(own: Install, others: Sequence[Install]) -> str:
    """Debian's package has one where nsys does not look. One of another build would refuse the data."""
    for other in others:
        if other.version == own.version and other.importer and not other.importer_error_clean:
            return other.importer
    for path in (*glob.glob(_IMPORTER_PLACES), *filter(None, [shutil.which("QdstrmImporter")])):
        build = re.search(r"Nsight Systems (\d{6,})", ask([path, "--version"], BARE, _TIMEOUT).text)
        said = ask([own.wraps or own.path, "--version"], BARE, _TIMEOUT).text
        if build and (build[1] in said or not re.search(r"\d{6}", said)):  # some do not say their build
            return path
    return ""


def _importer_error(importer: str, environment: Mapping[str, str]) -> str:
    code, text = ask([importer, "--version"], environment, _TIMEOUT)
    if code == 0 or "NVIDIA Nsight Systems" in text:
        return ""
    return text.strip().replace(f"{importer}: ", "")[-300:] or (
        "it does not answer" if code is None else f"exit {code}"
    )
