"""The work of `watch`: one run of any command, and the reports of every nsys beneath it."""

from typing import NamedTuple

from msgspec.structs import replace

from nsysdoc.commands.prepare import record_of_inner
from nsysdoc.commands.profile import NO_REPORT, STALLED, Watching, ended_by_us, suspicion
from nsysdoc.control.beneath import Inner, JobRun
from nsysdoc.control.guard import Voice, guard_limits, guard_pace
from nsysdoc.control.launch import Launch
from nsysdoc.control.watch import Watch
from nsysdoc.faults.core.detector import Status
from nsysdoc.model.process import Sample
from nsysdoc.model.record import Record
from nsysdoc.model.trial import Plan, Purpose, ReportState, Trial
from nsysdoc.nsys import line


class Watched(NamedTuple):
    record: Record  # about the session that tells most, if there was any
    sessions: list[Inner]
    exit_code: int


def watch(record: Record, started: Launch, watching: Watching) -> Watched:
    """`record` is of the whole command, which already runs."""
    keeper, criteria = started.keeper, guard_limits(watching.settings.limits, watching.timeout).criteria()
    run = JobRun(
        keeper, "", started.environment, criteria, started.folder, guard_pace(watching.timeout), watching.front.fd
    )
    run.follow_sessions()
    planned = Trial(1, Plan(Purpose.FIRST), line.join(record.command.app), 0.0)

    def suspect(status: Status, snapshot: Sample) -> None:
        one = run.sessions.get(status.stall.session if status.stall else 0)
        about = record_of_inner(record, one.call) if one else record
        watching.warn(
            replace(about, trials=(replace(suspicion(planned, status, snapshot), session=one.id if one else 0),))
        )

    policy = Watch(run, watching.front, Voice(watching.say, suspect, lambda _: None), watching.timeout)
    run.observer.follow(policy)
    run.observer.sample()
    trial, subject = run.concluded(planned, keeper.exit_code)
    sessions = list(run.sessions.values())
    lost = any(one.report and one.report.state not in (ReportState.GOOD, ReportState.ELSEWHERE) for one in sessions)
    code = keeper.exit_code if keeper.exit_code is not None else 128 + policy.last_signal
    stalled = bool(trial.stall and ended_by_us(trial))
    code = STALLED if stalled else code or NO_REPORT * lost
    watching.front.settle(code)
    if stalled or trial.cut_short:
        run.end(gently=False)
        run.remove_leftovers(keep_reports=True)
    else:
        run.finish_shutdowns()
        keeper.release()
    trial = replace(trial, exit_code=None) if stalled else trial
    if subject:
        trial = replace(
            trial, secret_sources=tuple((f"{name}={value}",) for name, value in record.host.environment.items())
        )
    return Watched(
        replace(record_of_inner(record, subject.call) if subject else record, trials=(trial,)), sessions, code
    )
