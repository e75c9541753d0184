"""Which of the user's processes are Python, and which are ranks."""

import glob
import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from nsysdoc.host import live_environment, proc
from nsysdoc.host.folders import bounded
from nsysdoc.model.process import Process
from nsysdoc.model.record import Rank
from nsysdoc.model.stacks import Ranks
from nsysdoc.nsys import launchers
from nsysdoc.stuck.names import is_daemon, is_launcher

_PYTHON = re.compile(r"/(?:lib)?python(\d\.\d+)[^/\n]*$", re.MULTILINE)
_PACKAGES = {"torch": "torch", "NCCL": "nvidia_nccl_cu*"}


@dataclass
class _Facts:
    python: str  # its version
    environment: dict[str, str]
    environ_at: int | None = None


class Members:
    def __init__(self) -> None:
        self._facts: dict[tuple[int, str], _Facts] = {}
        self._most_here = 0

    def of(self, apps: Sequence[Process], *, afresh: bool) -> tuple[list[Process], Ranks]:
        """With `afresh`, variables are read again: a framework may set them long after the start."""
        self._facts = {(app.pid, app.name): self._facts.get((app.pid, app.name)) or _facts(app.pid) for app in apps}
        facts = {pid: fact for (pid, _), fact in self._facts.items()}
        parents = {app.ppid for app in apps}
        able = [app.pid for app in apps if not (app.pid in parents and is_launcher(app)) and not is_daemon(app)]
        for pid in (pid for pid in able if facts[pid].python and (afresh or facts[pid].environ_at is None)):
            _refresh(pid, facts[pid])
        ranked = _ranked({pid: facts[pid].environment for pid in able})
        members = [
            replace(
                app, rank=ranked[app.pid].rank if app.pid in ranked else None, is_python=bool(facts[app.pid].python)
            )
            for app in apps
        ]
        return members, self._ranks(ranked, facts, has_launcher=len(ranked) < len(apps))

    def versions(self, members: Sequence[Process]) -> dict[str, str]:
        pythons = [member for member in members if member.is_python and not is_daemon(member)]
        if not pythons:
            return {}
        python = self._facts[pythons[-1].pid, pythons[-1].name].python
        return {"Python": python, **bounded(lambda: _package_versions(pythons[-1].pid), 1.0, {})}

    def _ranks(self, ranked: dict[int, Rank], facts: dict[int, _Facts], *, has_launcher: bool) -> Ranks:
        if not ranked:
            return Ranks()
        pid, rank = next(iter(ranked.items()))
        self._most_here = max(self._most_here, len({rank.rank for rank in ranked.values()}))
        stated = launchers.ranks_on_node(rank, facts[pid].environment) if has_launcher else None
        job = hashlib.sha256(repr((rank.size, launchers.job_words(facts[pid].environment))).encode()).hexdigest()[:8]
        return Ranks(rank.size, max(self._most_here, stated or 0), job)


def _facts(pid: int) -> _Facts:
    python = _PYTHON.search(proc.link(f"/proc/{pid}/exe")) or _PYTHON.search(proc.read(f"/proc/{pid}/maps", 1 << 16))
    return _Facts(python[1] if python else "", proc.environment(pid))


def _refresh(pid: int, facts: _Facts) -> None:
    facts.environ_at = facts.environ_at or live_environment.address_of_environ(pid)
    facts.environment = live_environment.variables_at(pid, facts.environ_at) or facts.environment


def _ranked(environments: Mapping[int, Mapping[str, str]]) -> dict[int, Rank]:
    """Of the innermost launcher. A job of one rank has no ranks."""
    here = len({environment.get("LOCAL_RANK") for environment in environments.values()} - {None})
    found = {pid: launchers.rank_of(one) for pid, one in environments.items()}
    by_node = {pid: launchers.rank_by_node(one, here) for pid, one in environments.items()}
    # Where a pod has a RANK of its own, all the ranks that Lightning starts in it inherit that.
    found = max(found, by_node, key=lambda ranks: len(set(ranks.values()) - {None}))
    inner = launchers.innermost(filter(None, found.values()))
    if inner is None or inner.size < 2:
        return {}
    return {
        pid: rank for pid, rank in found.items() if rank and (rank.launcher, rank.size) == (inner.launcher, inner.size)
    }


def _package_versions(pid: int) -> dict[str, str]:
    """From the folder that its torch was loaded from."""
    torch = re.search(r"(/.*)/torch/lib/libtorch", proc.read(f"/proc/{pid}/maps"))
    found = {}
    for label, name in _PACKAGES.items() if torch else ():
        for path in glob.glob(f"{glob.escape(torch[1] if torch else '')}/{name}-*.dist-info")[:1]:
            found[label] = os.path.basename(path).removesuffix(".dist-info").rpartition("-")[2]
    return found
