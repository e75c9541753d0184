"""The work of `profile`: one guarded run of nsys, started again only while the program has not begun."""

import contextlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from nsysdoc.config import Settings
from nsysdoc.control.forewarning import Forewarning
from nsysdoc.control.front import Front
from nsysdoc.control.guard import AwaitAgent, Guard, Terms, Voice, guard_limits, guard_pace
from nsysdoc.control.launch import Launch, launch
from nsysdoc.control.relay import SignalRelay
from nsysdoc.control.run import Run
from nsysdoc.control.saving import Saver
from nsysdoc.control.staging import users_call
from nsysdoc.faults.core.detector import Status
from nsysdoc.host import folders, installs, reports
from nsysdoc.model.command import Changes, Command
from nsysdoc.model.process import Role, Sample, fatal_signal, signal_name
from nsysdoc.model.record import Record
from nsysdoc.model.recording import Action
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import Mark, Plan, Purpose, Report, ReportState, Trial
from nsysdoc.nsys import flags, line
from nsysdoc.nsys.false_starts import MAX_FALSE_STARTS, app_may_have_run, is_false_start
from nsysdoc.nsys.shown import shown

STALLED, NO_REPORT = 124, 125
_ENDED_AT_ONCE = 3.0  # seconds that nsys may take to end a program which it had just let go


@dataclass(frozen=True)
class Watching:
    scratch: Path | None
    settings: Settings
    front: Front
    say: Callable[[str], None]
    warn: Callable[[Record], None]  # of a stall that is not proven
    timeout: float | None = None
    last: float | None = None
    cure: bool = False


def run_guarded(record: Record, started: Launch, watching: Watching) -> Record:
    """`started` is the first attempt, which already runs."""
    forewarning = Forewarning(record, watching.say)
    made: Changes | None = ()
    for attempts_left in reversed(range(MAX_FALSE_STARTS)):
        trial, not_begun = _watch(record, started, made or (), watching, forewarning)
        watching.front.settle(exit_code(trial))
        made = _next_attempt(replace(record, trials=(trial,)), watching) if not_begun and attempts_left else None
        if made is None or watching.front.noted or not started.folder:
            break
        shutil.rmtree(started.folder, ignore_errors=True)
        command = line.edited(record.command, made, watching.settings)
        call = users_call(command, record.host.environment, made, watching.scratch, server=record.server is not None)
        started = launch(call, watching.scratch, watching.front)
    return replace(record, trials=(trial,))


def exit_code(trial: Trial) -> int:
    if trial.stall and trial.exit_code is None:
        return STALLED
    if trial.serving and trial.serving.failure:
        return trial.serving.failure.exit_code or NO_REPORT
    has_report = trial.report is not None and trial.report.state in (ReportState.GOOD, ReportState.ELSEWHERE)
    return trial.exit_code or (0 if has_report else NO_REPORT)


def _next_attempt(record: Record, watching: Watching) -> Changes | None:
    """The changes to start nsys again with, if that is worth it."""
    trial = record.trials[0]
    if is_false_start(trial):
        watching.say(
            "nsys lost its agent, as it does now and then on busy cores. Your program has not run; starting again"
        )
        return trial.plan.changes
    if not watching.cure or not watching.scratch or trial.plan.changes or not record.command.app:
        return None
    from nsysdoc.commands.cure import find_cure

    return find_cure(record, watching.settings, watching.scratch, watching.front, watching.say)


def _watch(
    record: Record, started: Launch, made: Changes, watching: Watching, forewarning: Forewarning
) -> tuple[Trial, bool]:
    """The run, and whether it failed by itself before the program had begun."""
    keeper, settings = started.keeper, watching.settings
    command, plan = line.edited(record.command, made, settings), Plan(Purpose.FIRST, made)
    planned = Trial(1, plan, shown(record, plan, settings), 0.0)
    terms = _terms(record, command, watching)
    criteria, driver = terms.limits.criteria(lingers=terms.lingers), None
    if record.server:
        from nsysdoc.control.server import ServerDriver

        driver = ServerDriver(record.server, command.app, record.host.environment)
        criteria = driver.criteria(criteria)
    probes = driver.probes() if driver else []
    run = Run(
        keeper,
        command.nsys,
        started.environment,
        criteria,
        started.folder,
        guard_pace(watching.timeout, watching.last),
        watching.front.fd,
        more_probes=probes,
    )
    traces_cuda = line.traces_cuda(command, settings)
    saver = Saver(run, command, watching.say, traces_cuda=traces_cuda, last=watching.last)
    relay = SignalRelay(run, saver, watching.front, watching.say, lingers=terms.lingers)

    def suspect(status: Status, snapshot: Sample) -> None:
        watching.warn(replace(record, trials=(suspicion(planned, status, snapshot),)))

    def report() -> Report:
        killed = (keeper.exit_code or 0) < 0
        return reports.users_report(run.logs.reader.facts(), terms.output, started.began, cli_killed=killed)

    guard, window = Guard(run, relay, saver, Voice(watching.say, suspect, forewarning.on_sample), terms), None
    if driver:
        from nsysdoc.control.server_window import ServerWindow

        window = ServerWindow(guard, run, relay, saver, driver, command, watching.say)
    try:
        run.observer.follow(window or guard)
        if window:
            window.close()
        code = keeper.exit_code
        if code is not None and (code < 0 or run.stop):
            with contextlib.closing(AwaitAgent(run, relay, saver)) as awaiting:
                run.observer.follow(awaiting)
    finally:
        relay.release(run.observer.status.sample)
    stopped = saver.is_paused or saver.then_end or bool(run.stop)
    run.drop_stop()
    saver.close()
    last = run.observer.sample().sample
    trial = run.as_trial(planned, 128 + relay.ending.number if code is None and relay.ending else code)
    if trial.stall and ended_by_us(trial):
        trial = replace(trial, exit_code=None)
    if window and not relay.ending and (window.has_ended or flags.ends_app(command, code or 0)):
        trial = replace(trial, exit_code=0)
    failed = bool(trial.stall or trial.exit_code or is_false_start(trial))
    not_begun = failed and _may_start_again(trial, run)
    if relay.ending and relay.called_off and _came_to_nothing(trial, report()):
        return _called_off(run, trial, relay.ending.number, watching), False
    watching.front.settle(exit_code(replace(trial, report=report())))
    if window and window.leaves_server:
        keeper.release()
    else:
        _tidy_up(
            run, trial, gently=saver.then_end and not trial.cut_short, keep_reports=trial.log.collected or not not_begun
        )
    trial = replace(trial, report=report())
    doubted = _in_doubt(trial, command, last, stopped=stopped) if traces_cuda else set()
    return _opened(trial, doubted, run, watching) if doubted else trial, not_begun and not relay.ending


def _came_to_nothing(trial: Trial, report: Report) -> bool:
    """A signal may also come just too late to keep the program from running, and then its data counts."""
    has_run = trial.seconds_in_app > _ENDED_AT_ONCE or trial.phase is Phase.REPORT
    return not (has_run or trial.stall) and report.state is ReportState.MISSING


def _called_off(run: Run, trial: Trial, number: int, watching: Watching) -> Trial:
    """Signalled as it starts, nsys dies or gives up with any exit code. That is nobody's fault."""
    watching.front.settle(128 + number)
    run.end(gently=False)
    if run.logs.folder:
        run.leftovers.remove(trial.log, run.logs.folder)
    watching.say(f"{signal_name(number)} came before your program had begun, so there is no report")
    return replace(trial, exit_code=128 + number, report=None)


def _terms(record: Record, command: Command, watching: Watching) -> Terms:
    rank = record.host.rank
    asked = folders.output_of(command, record.host.environment) if command != record.command else record.host.output
    return Terms(
        guard_limits(watching.settings.limits, watching.timeout),
        watching.timeout,
        asked.path,
        timed=flags.seconds_of(command, "duration") > 0 and not record.server,
        lingers=flags.lingers(command),
        is_rank=rank is not None and rank.size > 1,
        drives_server=record.server is not None,
    )


def suspicion(planned: Trial, status: Status, snapshot: Sample) -> Trial:
    """A run that goes on, as if it had been given up now."""
    standstill = status.progress.still and status.progress.still.described()
    marks = (Mark(status.stall.phase if status.stall else snapshot.phase, 0.0),)
    return replace(planned, stall=status.stall, snapshot=snapshot, marks=marks, standstill=standstill)


def ended_by_us(trial: Trial) -> bool:
    events = trial.recording.events if trial.recording else ()
    return any(event.action in (Action.GAVE_UP, Action.TIMED_OUT) for event in events)


def _may_start_again(trial: Trial, run: Run) -> bool:
    """Only a log can show that the program never began; an empty one, that nsys did not get as far as logging."""
    seen = any(span.role is Role.APP and span.name != "nsys-launcher" for span in trial.spans)
    return run.logs.folder is not None and not app_may_have_run(trial) and not seen


def _tidy_up(run: Run, trial: Trial, *, gently: bool, keep_reports: bool) -> None:
    # Without its agent, a launcher that has not become the app waits for ever, and holds the job's output open.
    apps = {app.name for app in run.observer.status.sample.living(Role.APP)}
    if run.keeper.exit_code is None or "nsys-launcher" in apps or (not keep_reports and not apps):
        run.end(gently=gently)
        if run.logs.folder:
            run.leftovers.remove(trial.log, run.logs.folder, keep_reports=keep_reports)
    else:
        run.keeper.release()  # as with plain nsys, what the app left running lives on


def _in_doubt(trial: Trial, command: Command, last: Sample, *, stopped: bool) -> set[int]:
    """The processes whose CUDA data may be missing. Without any, the report is not opened: that takes seconds."""
    code, app = trial.exit_code or 0, trial.log.app_pid
    died = code > 0 and fatal_signal(code) and not stopped and not flags.ends_app(command, code)
    return {*last.cuda_forked, *last.cuda_killed, *([app] if died and app and app in last.cuda_users else [])}


def _opened(trial: Trial, doubted: set[int], run: Run, watching: Watching) -> Trial:
    from nsysdoc.control.contents import look_inside
    from nsysdoc.trace.completeness import Watched

    if not trial.report or not watching.scratch:
        return trial
    nsys, wake = installs.full_path(run.nsys, run.environment), watching.front.fd
    last = run.observer.status.sample
    watched = Watched(doubted, forked=last.cuda_forked, killed=doubted.difference(last.cuda_forked))
    return replace(trial, report=look_inside(trial.report, nsys, run.environment, watched, watching.scratch, wake))
