"""Finding the runs of nsys on this machine that nsysdoc did not start."""

import contextlib
import os
import time
from typing import NamedTuple

import psutil

from nsysdoc.host import proc
from nsysdoc.host.installs import BARE
from nsysdoc.host.short_command import ask
from nsysdoc.model.record import Listed
from nsysdoc.nsys import flags, layout


class RunningNsys(NamedTuple):
    cli: int | None  # None for an agent whose CLI is gone
    agents: tuple[int, ...]
    argv: tuple[str, ...]
    age: float
    uid: int

    @property
    def pid(self) -> int:
        return self.cli or self.agents[0]

    @property
    def roots(self) -> list[int]:
        return [*filter(None, [self.cli]), *self.agents]


def find_runs() -> list[RunningNsys]:
    clis, agents = [], {}
    for process in psutil.process_iter(["name", "exe", "cmdline", "uids", "create_time", "ppid"]):
        argv = tuple(process.info["cmdline"] or ())
        if "nsys" in (process.info["name"], os.path.basename(process.info["exe"] or "")):
            if session := layout.session_in(argv):
                agents[process] = session
            elif "".join(argv[1:2]) in flags.VERBS:
                clis.append(process)
    runs = []
    for cli in clis:
        own = [agent for agent, name in agents.items() if _serves(agent, name, cli)]
        runs.append(_run(cli, cli.pid, own))
        agents = {agent: name for agent, name in agents.items() if agent not in own}
    return runs + [_run(agent, None, [agent]) for agent in agents]


def run_of(pid: int, runs: list[RunningNsys]) -> RunningNsys | None:
    """The run that a process belongs to; or the only one below it, if it is a shell or wrapper."""
    with contextlib.suppress(psutil.Error, OverflowError, ValueError):
        process = psutil.Process(pid)
        for relative in (process, *process.parents()):
            if found := [run for run in runs if relative.pid in run.roots]:
                return found[0]
        # An orphan of a CLI that was killed: its session's id ends in its agent's pid.
        number = proc.environment(pid).get("NSYS_PROFILING_SESSION_ID", "")
        if found := [run for run in runs if any(number.endswith(str(agent)) for agent in run.agents)]:
            return max(found, key=lambda run: max(run.agents))
        below = {child.pid for child in process.children(recursive=True)}
        if len(found := [run for run in runs if run.cli in below]) == 1:
            return found[0]
    return None


def _serves(agent: psutil.Process, session: str, cli: psutil.Process) -> bool:
    if proc.link(f"/proc/{agent.pid}/ns/pid") != proc.link(f"/proc/{cli.pid}/ns/pid"):
        return False
    # The default name has the CLI's pid as the CLI itself sees it, which inside a container is another one.
    inner = proc.status(f"/proc/{cli.pid}").get("NSpid", str(cli.pid)).split()[-1]
    older = agent.info["create_time"] < cli.info["create_time"]
    environment = proc.environment(cli.pid)
    elsewhere = layout.tmpdir_of(environment) != layout.tmpdir_of(proc.environment(agent.pid))
    stale = older and session.startswith("profile-")  # a named one may have been started before the launch
    return layout.serves(session, cli.info["cmdline"], int(inner), environment) and not stale and not elsewhere


def listed_sessions(run: RunningNsys) -> tuple[Listed, ...]:
    """All that share its TMPDIR. Another user's nsys is that user's program, and is not run."""
    if run.uid != os.getuid() or not run.agents:
        return ()
    theirs = proc.environment(run.pid)
    environment = (
        BARE | {"TMPDIR": layout.tmpdir_of(theirs)} | {n: v for n, v in theirs.items() if n == layout.OWN_TMPDIR}
    )
    return layout.listed_sessions(ask([proc.link(f"/proc/{run.pid}/exe"), "sessions", "list"], environment, 1.5).text)


def _run(process: psutil.Process, cli: int | None, agents: list[psutil.Process]) -> RunningNsys:
    stat = proc.stat(process.pid)
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - stat.started if stat else 0.0
    return RunningNsys(
        cli,
        tuple(agent.pid for agent in agents),
        tuple(process.info["cmdline"]),
        max(age, 0),
        process.info["uids"].real,
    )
