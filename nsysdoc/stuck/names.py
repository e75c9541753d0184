"""The names in configs/frames.yaml."""

import os
import re
from collections.abc import Iterable
from functools import cache

from nsysdoc.config import Strict, load
from nsysdoc.model.process import Process

Names = tuple[str, ...]


class KnownNames(Strict, frozen=True):
    collectives: Names
    collectives_by_context: Names
    collective_contexts: Names
    native_collectives: Names
    gpu: Names
    native_gpu: Names
    rendezvous: Names
    locks: Names
    lock_polls: Names
    native_locks: Names
    native_spins: Names
    native_workers: Names
    inner_waits: dict[str, Names]
    job_waits: dict[str, Names]
    idle_spins: Names
    idle_places: Names
    rank_arguments: dict[str, str]
    errand_places: Names
    servers: Names
    launchers: Names
    background_threads: Names
    background_programs: Names


# What nsysdoc itself calls a wait that no function names.
_OWN_WAITS = (
    "exited",
    "stopped",
    "socket",
    "file lock",
    "child process",
    "event loop",
    "a long call",
    "a native call",
    "input or signal",
    "a request",
    "absent",
    "an await",
)


@cache
def known() -> KnownNames:
    return load("frames.yaml", KnownNames)


def all_words() -> list[str]:
    lists = [
        getattr(known(), field)
        for field in KnownNames.__struct_fields__
        if not field.endswith(("_waits", "_arguments"))
    ]
    parts = (name.split(":") for names in known().job_waits.values() for name in names)
    return [name.rstrip("*") for names in (_OWN_WAITS, *lists, *known().inner_waits.values(), *parts) for name in names]


def is_launcher(process: Process) -> bool:
    programs = process.argv[:4] if "python" in "".join(process.argv[:1]) else ()
    return bool(first_of(known().launchers, (process.name, *map(os.path.basename, programs[1:]))))


def is_daemon(process: Process) -> bool:
    return any(part in word for word in process.argv[:5] for part in known().background_programs)


def first_of(wanted: Names, found: Iterable[str]) -> str:
    """The first found name that is one of the wanted, or nothing."""
    return next(filter(_pattern(wanted).fullmatch, found), "")


@cache
def _pattern(names: Names) -> re.Pattern[str]:
    return re.compile("_*(?:" + "|".join(re.escape(name).replace(r"\*", ".*") for name in names) + ")", re.IGNORECASE)
