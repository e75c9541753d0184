"""Looking at a run that someone else started. Nothing here signals it or stops it, but `salvage`."""

import contextlib
import os
import re
import time

from msgspec.structs import replace

from nsysdoc.commands.prepare import read_command
from nsysdoc.config import Limits
from nsysdoc.control import session
from nsysdoc.control.look import Look, look_limits
from nsysdoc.errors import HostError
from nsysdoc.faults.core.replay import replayed
from nsysdoc.host import facts, folders, proc, reports
from nsysdoc.host.inherited import Interrupts, inherited
from nsysdoc.host.running import Run
from nsysdoc.model.process import Role
from nsysdoc.model.record import Record, Source
from nsysdoc.model.recording import Action
from nsysdoc.model.trial import Plan, Purpose, Report, ReportState, Trial
from nsysdoc.nsys import flags, line
from nsysdoc.observe import probes
from nsysdoc.observe.loop import Observer
from nsysdoc.observe.stacks import stacks_of
from nsysdoc.observe.tree import Tree

_SALVAGE_SECONDS = 900.0


def look_at(run: Run, limits: Limits, interrupts: Interrupts) -> Record:
    environment, nsys = proc.environment(run.pid), proc.link(f"/proc/{run.pid}/exe")
    if not nsys:
        raise HostError(f"process {run.pid} has ended, or belongs to user {run.uid}", "Run nsysdoc as that user.")
    command = read_command(run.argv[0], run.argv[2:] if run.cli else (), (), environment)
    host = facts.quick_facts(nsys, environment, run.pid)
    asked = folders.output_of(command, environment, proc.link(f"/proc/{run.pid}/cwd"))
    with contextlib.ExitStack() as stack:
        # Another user's nsys is that user's program: it must not be run with our rights.
        slow = stack.enter_context(facts.SlowFacts(nsys, inherited().environment)) if run.uid == os.getuid() else None
        criteria = look_limits(limits, run.age).criteria(lingers=flags.lingers(command))
        began = time.time()
        observer = Observer(probes.standard(Tree(run.roots, sole_session=run.pid)), criteria)
        observer.sample()
        observer.follow(Look(interrupts))
        snapshot = observer.note(Action.LEFT)
        trial = Trial(
            1, Plan(Purpose.FIRST), line.join(run.argv), round(observer.elapsed, 2), recording=observer.recording()
        )
        if run.cli and not snapshot.living(Role.CLI):
            trial = replace(trial, report=reports.users_report(trial.log, asked.path, began, cli_killed=False))
        trial = replayed(trial)
        if trial.stall and trial.stall.phase.in_app:
            trial = replace(trial, stacks=stacks_of(snapshot, inherited().environment, interrupts.fd, native=False))
        return Record(Source.ATTACH, command, slow.added_to(host) if slow else host, (trial,))


def salvage(run: Run, record: Record, interrupts: Interrupts) -> Report:
    """Stop the session, which writes the report and leaves the app running."""
    snapshot = record.trials[0].snapshot
    assert snapshot
    if run.uid != os.getuid():
        return Report(ReportState.MISSING, detail=f"only user {run.uid} can stop this session")
    if run.cli and not snapshot.phase.in_app:
        reason = (
            "nothing has been collected yet" if snapshot.phase.before_app else "nsys refuses a stop while it writes"
        )
        return Report(ReportState.MISSING, detail=reason)
    stop = session.command(record.host.nsys.path, "stop", snapshot, record.host.environment)
    said = stop.finish(_SALVAGE_SECONDS, wake=interrupts.fd)
    if found := re.search(r"Generated:\s+(/.*\.(nsys-rep|qdstrm))", said.text):
        return reports.inspect(found[1])
    last = (said.text.strip().splitlines() or ["nothing"])[-1]
    return Report(ReportState.MISSING, detail=f"`nsys stop` said: {last[:200]}")
