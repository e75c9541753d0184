"""Looking at a job that someone else started. Nothing here signals it or stops it, but `salvage`."""

import contextlib
import os
import re
import time
from collections.abc import Sequence

from msgspec.structs import replace

from nsysdoc.commands.typed import read_command
from nsysdoc.config import Limits
from nsysdoc.control import session
from nsysdoc.control.look import Look, look_limits, look_pace
from nsysdoc.errors import HostError
from nsysdoc.faults.core.replay import replayed
from nsysdoc.host import facts, folders, proc, reports
from nsysdoc.host.inherited import Interrupts, inherited
from nsysdoc.host.jobs import RunningJob
from nsysdoc.host.keeper import ShortCommand
from nsysdoc.host.running import Run, listed_sessions
from nsysdoc.model.command import Command
from nsysdoc.model.job import Job
from nsysdoc.model.process import Role, Sample
from nsysdoc.model.record import Listed, Record, Source
from nsysdoc.model.recording import Action, Criteria
from nsysdoc.model.trial import Plan, Purpose, Report, ReportState, Trial
from nsysdoc.nsys import flags, layout, line
from nsysdoc.observe import probes
from nsysdoc.observe.loop import Observer
from nsysdoc.observe.tree import Tree

_SALVAGE_SECONDS = 900.0


def look_at(job: RunningJob, limits: Limits, interrupts: Interrupts) -> Record:
    run = job.runs[0] if job.runs else None
    pid = run.pid if run else job.pid
    environment, program = proc.environment(pid), proc.link(f"/proc/{pid}/exe")
    if not program:
        raise HostError(f"process {pid} has ended, or belongs to another user", "Run nsysdoc as that user.")
    command = (
        read_command(
            run.argv[0], run.argv[2:] if run.cli else (), (), environment, run.argv[1] if run.cli else "profile"
        )
        if run
        else Command("", app=proc.argv(pid))
    )
    host = facts.quick_facts(program if run else "", environment, pid)
    host = host if job.is_one_run or pid == job.pid else replace(host, rank=None)
    asked = (
        folders.output_of(command, environment, proc.link(f"/proc/{pid}/cwd")).path
        if run and job.is_one_run and command.verb == "profile"
        else ""
    )
    with contextlib.ExitStack() as stack:
        # Another user's nsys is that user's program: it must not be run with our rights.
        ours = run is not None and run.uid == os.getuid()
        slow = stack.enter_context(facts.SlowFacts(program, inherited().environment)) if ours else None
        age = min((run.age for run in job.runs), default=0.0)
        trial = _observed(
            job, look_limits(limits, age).criteria(lingers=bool(run) and flags.lingers(command)), asked, interrupts
        )
        host = replace(host, sessions=listed_sessions(run)) if run and not trial.stall else host
        return Record(Source.ATTACH, command, slow.added_to(host) if slow else host, (trial,))


def _observed(job: RunningJob, criteria: Criteria, asked: str, interrupts: Interrupts) -> Trial:
    agents = {agent: run.pid for run in job.runs for agent in run.agents}
    tree = Tree(job.roots, sole_session=job.pid) if job.is_one_run else Tree(job.roots, agents=agents)
    began, planned = time.time(), Trial(1, Plan(Purpose.FIRST), line.join(proc.argv(job.pid)), 0.0)
    observer = Observer(probes.standard(tree, look_pace(), interrupts.fd), criteria)
    had_cli = bool(observer.sample().sample.living(Role.CLI))
    observer.follow(Look(interrupts))
    ended = not observer.note(Action.LEFT).living(Role.CLI) and had_cli
    report = reports.users_report(planned.log, asked, began, cli_killed=False) if ended and asked else None
    return replayed(replace(planned, seconds=round(observer.elapsed, 2), recording=observer.recording(), report=report))


def salvage(job: RunningJob, record: Record, interrupts: Interrupts) -> list[Report]:
    """Stop each session, which writes its report and leaves the app running."""
    snapshot = record.trials[0].snapshot
    assert snapshot
    stops = [_stop(run, Job(snapshot).session(run.pid), record.host.sessions) for run in job.runs]
    saved = [
        stop if isinstance(stop, Report) else _saved(stop.finish(_SALVAGE_SECONDS, wake=interrupts.fd).text)
        for stop in stops
    ]
    return saved or [Report(ReportState.MISSING, detail="this job does not run under nsys")]


def _stop(run: Run, view: Sample, listed: Sequence[Listed]) -> ShortCommand | Report:
    if run.uid != os.getuid():
        return Report(ReportState.MISSING, detail=f"only user {run.uid} can stop this session")
    idle = (one for one in listed if one.state in ("Launched", "Started", "DelayedCollection"))
    if layout.session_of(view) in (one.name for one in idle):
        return Report(ReportState.MISSING, detail="this session is not collecting")
    if run.cli and not view.phase.in_app:
        reason = "nothing has been collected yet" if view.phase.before_app else "nsys refuses a stop while it writes"
        return Report(ReportState.MISSING, detail=reason)
    return session.command(proc.link(f"/proc/{run.pid}/exe"), "stop", view, proc.environment(run.pid))


def _saved(said: str) -> Report:
    if found := re.search(r"Generated:\s+(/.*\.(nsys-rep|qdstrm))", said):
        return reports.inspect(found[1])
    last = (said.strip().splitlines() or ["nothing"])[-1]
    return Report(ReportState.MISSING, detail=f"`nsys stop` said: {last[:200]}")
