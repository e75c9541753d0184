"""Looking at a run that someone else started. Nothing here signals it or stops it, but `salvage`."""

import contextlib
import os
import re
import time

from msgspec.structs import replace

from nsysdoc.config import Limits
from nsysdoc.diagnosis.stall import Judge
from nsysdoc.errors import HostError
from nsysdoc.host import facts, proc, reports, session
from nsysdoc.host.inherited import Interrupts, inherited
from nsysdoc.host.running import Run
from nsysdoc.host.stacks import stacks_of
from nsysdoc.host.tree import Tree
from nsysdoc.host.watch import Watch
from nsysdoc.model.process import Role
from nsysdoc.model.record import Record, Source
from nsysdoc.model.trial import Mark, Plan, Purpose, Report, ReportState, Trial
from nsysdoc.nsys import flags, line
from nsysdoc.runs.prepare import read_command

LOOK_SECONDS = 1.7
_BRIEF = 1.4  # what a time limit shrinks to, for a state that may have lasted long before the look began
_SALVAGE_SECONDS = 900.0


def look_at(run: Run, limits: Limits, interrupts: Interrupts) -> Record:
    environment, nsys = proc.environment(run.pid), proc.link(f"/proc/{run.pid}/exe")
    if not nsys:
        raise HostError(f"process {run.pid} has ended, or belongs to user {run.uid}", "Run nsysdoc as that user.")
    command = read_command(run.argv[0], run.argv[2:] if run.cli else (), (), environment)
    host = facts.quick_facts(nsys, environment, run.pid)
    with contextlib.ExitStack() as stack:
        # Another user's nsys is that user's program: it must not be run with our rights.
        slow = stack.enter_context(facts.SlowFacts(nsys, inherited().environment)) if run.uid == os.getuid() else None
        judge = Judge(_for_one_look(limits, run.age), lingers=flags.lingers(command))
        watch, stall = Watch(Tree(run.roots), None), None
        while not stall and watch.elapsed < LOOK_SECONDS and not interrupts.noted:
            stall, _ = judge.see(watch.sample())
            time.sleep(max(0.05, 4 * watch.cost))
        snapshot = watch.sample(thorough=True)
        if not snapshot.living(Role.CLI, Role.AGENT):
            raise HostError(f"nsys {run.pid} ended by itself while it was looked at")
        stuck_app = stall and stall.phase.in_app
        trial = Trial(
            1,
            Plan(Purpose.FIRST),
            line.join(run.argv),
            round(watch.elapsed, 2),
            (Mark(snapshot.phase, 0.0),),
            stall=stall if run.cli else None,
            snapshot=snapshot,
            spans=watch.spans,
            stacks=stacks_of(snapshot, inherited().environment, interrupts.fd, native=False) if stuck_app else "",
        )
        return Record(Source.ATTACH, command, slow.added_to(host) if slow else host, (trial,))


def _for_one_look(limits: Limits, age: float) -> Limits:
    """A run that is still starting up has been at it for its whole age. Of later phases the age is not known."""
    early = {name: max(getattr(limits, name) - age, _BRIEF) for name in ("lock", "helper", "startup_idle", "startup")}
    late = dict.fromkeys(("orphans", "network", "report_idle", "waiting"), _BRIEF)
    return replace(limits, **early, **late)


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
    stop = session.begin_stop(record.host.nsys.path, snapshot, record.host.environment)
    said = stop.finish(_SALVAGE_SECONDS, wake=interrupts.fd)
    if found := re.search(r"Generated:\s+(/.*\.(nsys-rep|qdstrm))", said.text):
        return reports.inspect(found[1])
    last = (said.text.strip().splitlines() or ["nothing"])[-1]
    return Report(ReportState.MISSING, detail=f"`nsys stop` said: {last[:200]}")
