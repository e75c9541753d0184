"""What each of the user's processes is to the job: a rank, one of its helpers, or a bystander."""

import glob
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from nsysdoc.host import proc
from nsysdoc.host.folders import bounded
from nsysdoc.model.process import Process
from nsysdoc.model.record import Rank
from nsysdoc.model.stacks import Ranks
from nsysdoc.nsys import launchers
from nsysdoc.stacks.names import known

_PYTHON = re.compile(r"/(?:lib)?python(\d\.\d+)[^/\n]*$", re.MULTILINE)
_PACKAGES = {"torch": "torch", "NCCL": "nvidia_nccl_cu*"}


class Member(NamedTuple):
    process: Process
    rank: int | None
    is_python: bool
    bystander: bool


class _Facts(NamedTuple):
    rank: Rank | None
    ranks_here: int | None
    python: str  # its version


class Members:
    def __init__(self) -> None:
        self._facts: dict[tuple[int, str], _Facts] = {}
        self._most_here = 0

    def of(self, apps: Sequence[Process]) -> tuple[list[Member], Ranks]:
        """`apps` come parents first."""
        self._facts = {(app.pid, app.name): self._facts.get((app.pid, app.name)) or _facts(app.pid) for app in apps}
        facts = {pid: fact for (pid, _), fact in self._facts.items()}
        innermost = launchers.innermost(fact.rank for fact in facts.values() if fact.rank)
        ranked = {
            pid: fact.rank
            for pid, fact in facts.items()
            if fact.rank and innermost and fact.rank.launcher == innermost.launcher
        }
        core = (
            set(ranked)
            or {pid for pid, fact in facts.items() if fact.python and not _is_nsysdoc(pid, apps)}
            or set(facts)
        )
        for app in apps:
            core |= {app.pid} if app.ppid in core else set()
        core -= {app.pid for app in apps[1:] if _runs_aside(app)}
        members = [
            Member(
                app,
                ranked[app.pid].rank if app.pid in ranked else None,
                bool(facts[app.pid].python),
                app.pid not in core or app.name in launchers.PROGRAMS,
            )
            for app in apps
        ]
        return members, self._ranks(ranked, facts, has_launcher=len(ranked) < len(apps))

    def versions(self, members: Sequence[Member]) -> dict[str, str]:
        pythons = [member.process for member in members if member.is_python and not member.bystander]
        if not pythons:
            return {}
        python = self._facts[pythons[-1].pid, pythons[-1].name].python
        return {"Python": python, **bounded(lambda: _package_versions(pythons[-1].pid), 1.0, {})}

    def _ranks(self, ranked: dict[int, Rank], facts: dict[int, _Facts], *, has_launcher: bool) -> Ranks:
        if not ranked:
            return Ranks()
        pid, rank = next(iter(ranked.items()))
        self._most_here = max(self._most_here, len({rank.rank for rank in ranked.values()}))
        stated = facts[pid].ranks_here if has_launcher else None
        return Ranks(rank.size, max(self._most_here, stated or 0))


def _facts(pid: int) -> _Facts:
    environment = proc.environment(pid)
    python = _PYTHON.search(proc.link(f"/proc/{pid}/exe")) or _PYTHON.search(proc.read(f"/proc/{pid}/maps", 1 << 16))
    rank = launchers.rank_of(environment)
    return _Facts(rank, launchers.ranks_on_node(rank, environment) if rank else None, python[1] if python else "")


def _runs_aside(app: Process) -> bool:
    return any(part in word for word in app.argv[:5] for part in known().background_programs)


def _is_nsysdoc(pid: int, apps: Sequence[Process]) -> bool:
    keepers = [app for app in apps if any(word.endswith("nsysdoc/host/keeper_main.py") for word in app.argv[:5])]
    return any(pid in (keeper.pid, keeper.ppid) for keeper in keepers)


def _package_versions(pid: int) -> dict[str, str]:
    """From the folder that its torch was loaded from."""
    torch = re.search(r"(/.*)/torch/lib/libtorch", proc.read(f"/proc/{pid}/maps"))
    found = {}
    for label, name in _PACKAGES.items() if torch else ():
        for path in glob.glob(f"{glob.escape(torch[1] if torch else '')}/{name}-*.dist-info")[:1]:
            found[label] = os.path.basename(path).removesuffix(".dist-info").rpartition("-")[2]
    return found
