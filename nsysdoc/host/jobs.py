"""Finding the whole job that a process belongs to, with or without nsys."""

import contextlib
import os
from collections.abc import Mapping
from typing import NamedTuple

import psutil

from nsysdoc.host import live_environment, proc
from nsysdoc.host.running import RunningNsys, run_of
from nsysdoc.nsys.launchers import rank_by_node, rank_of


class RunningJob(NamedTuple):
    pid: int  # of its first process
    roots: list[int]
    runs: list[RunningNsys]  # of nsys, within it

    @property
    def is_one_run(self) -> bool:
        return len(self.runs) == 1 and self.pid == self.runs[0].pid


def job_of(pid: int, runs: list[RunningNsys]) -> RunningJob | None:
    """From a rank it goes up to the launcher, and from a worker to its parent; but never to an ancestor of our own."""
    with contextlib.suppress(psutil.Error, OverflowError, ValueError):
        run = run_of(pid, runs)
        if run and not (run.cli and _is_rank(run.cli)):
            return RunningJob(run.pid, run.roots, [run])
        ours = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
        top = psutil.Process(run.pid if run else pid)
        while (parent := top.parent()) and parent.pid not in ours and _works_for(top, parent):
            top = parent
        roots = [top] if top.pid not in ours else [child for child in top.children() if child.pid not in ours]
        if parent and _is_rank(top.pid):  # what started the ranks has started us too
            roots = [sibling for sibling in parent.children() if _is_rank(sibling.pid) and sibling.pid not in ours]
        within = {process.pid for root in roots for process in (root, *root.children(recursive=True))}
        return RunningJob(top.pid, [root.pid for root in roots], [run for run in runs if run.cli in within])
    return None


def ranked_jobs(runs: list[RunningNsys]) -> list[RunningJob]:
    """Those of this user that have ranks here. The launcher that has started nsysdoc may have made it a rank too."""
    ours = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    own_step = _step_of(proc.environment(os.getpid()))
    jobs: list[RunningJob] = []
    covered: set[int] = set()
    for pid in (pid for pid in psutil.pids() if pid not in ours):
        environment = proc.environment(pid)
        if pid in covered or (any(own_step) and _step_of(environment) == own_step):
            continue
        if "python" in proc.link(f"/proc/{pid}/exe"):  # a framework may have set them later, or wiped the first copy
            environment = live_environment.variables_at(pid, live_environment.address_of_environ(pid)) or environment
        rank = rank_of(environment) or rank_by_node(environment, 1)
        if rank and rank.size > 1 and (job := job_of(pid, runs)) and job.roots and covered.isdisjoint(job.roots):
            jobs.append(job)
            with contextlib.suppress(psutil.Error):
                covered |= {one.pid for root in map(psutil.Process, job.roots) for one in (root, *root.children(True))}
    return jobs


def _step_of(environment: Mapping[str, str]) -> list[str]:
    return [environment.get(name, "") for name in ("SLURM_STEP_ID", "PMIX_NAMESPACE")]


def _is_rank(pid: int) -> bool:
    rank = rank_of(proc.environment(pid))
    return rank is not None and rank.size > 1


def _works_for(child: psutil.Process, parent: psutil.Process) -> bool:
    """A launcher's ranks have groups of their own. A shell that merely started the job is no part of it."""
    if parent.pid == 1 or not proc.link(f"/proc/{parent.pid}/exe"):  # Slurm's daemon is root's
        return False
    if _is_rank(child.pid):
        return True
    program = proc.link(f"/proc/{parent.pid}/exe")
    forked = program == proc.link(f"/proc/{child.pid}/exe") and parent.cmdline() == child.cmdline()
    is_python = os.path.basename(program).startswith("python")
    return (
        forked
        or (is_python and os.getpgid(child.pid) == os.getpgid(parent.pid))
        or parent.name() == "raylet"
        or (is_python and child.name() == "raylet")
    )
