"""The names in configs/frames.yaml."""

import re
from collections.abc import Iterable
from functools import cache

from nsysdoc.config import Strict, load

Names = tuple[str, ...]


class KnownNames(Strict, frozen=True):
    collectives: Names
    collectives_by_context: Names
    collective_contexts: Names
    native_collectives: Names
    gpu: Names
    native_gpu: Names
    locks: Names
    native_locks: Names
    native_spins: Names
    native_workers: Names
    inner_waits: dict[str, Names]
    job_waits: dict[str, Names]
    idle_spins: Names
    sockets: Names
    servers: Names
    peer_threads: Names
    background_threads: Names
    background_programs: Names


# What nsysdoc itself calls a wait that no function names.
_OWN_WAITS = (
    "exited",
    "stopped",
    "socket",
    "file lock",
    "child process",
    "poll loop",
    "a long call",
    "a native call",
    "input or signal",
)


@cache
def known() -> KnownNames:
    return load("frames.yaml", KnownNames)


def all_words() -> list[str]:
    lists = [getattr(known(), field) for field in KnownNames.__struct_fields__ if not field.endswith("_waits")]
    parts = (name.split(":") for names in known().job_waits.values() for name in names)
    return [name.rstrip("*") for names in (_OWN_WAITS, *lists, *known().inner_waits.values(), *parts) for name in names]


def first_of(wanted: Names, found: Iterable[str]) -> str:
    """The first found name that is one of the wanted, or nothing."""
    return next(filter(_pattern(wanted).fullmatch, found), "")


@cache
def _pattern(names: Names) -> re.Pattern[str]:
    return re.compile("_*(?:" + "|".join(re.escape(name).replace(r"\*", ".*") for name in names) + ")", re.IGNORECASE)
