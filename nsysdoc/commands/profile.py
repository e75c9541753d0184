"""The work of `profile`: one guarded run of nsys."""

import contextlib
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from nsysdoc.config import Limits
from nsysdoc.control.guard import AwaitAgent, Guard, Voice, guard_limits, guard_pace
from nsysdoc.control.relay import SignalRelay
from nsysdoc.control.run import Run
from nsysdoc.control.sigterm_guard import sigterm_guard
from nsysdoc.faults.core.detector import Status
from nsysdoc.host import reports
from nsysdoc.host.folders import trial_folder
from nsysdoc.host.inherited import Interrupts
from nsysdoc.host.keeper import Keeper
from nsysdoc.model.process import Role, Sample
from nsysdoc.model.record import Record
from nsysdoc.model.trial import Mark, Plan, Purpose, Report, ReportState, Trial
from nsysdoc.nsys import flags, line
from nsysdoc.nsys.false_starts import MAX_FALSE_STARTS, app_may_have_run, is_false_start
from nsysdoc.observe.nvlog import prepare_log


@dataclass(frozen=True)
class Watching:
    scratch: Path | None  # takes the log. Without one, the phase is read from the processes alone
    limits: Limits
    timeout: float | None
    interrupts: Interrupts
    say: Callable[[str], None]
    warn: Callable[[Trial], None]  # of a stall that is not proven


def run_guarded(record: Record, watching: Watching) -> Trial:
    for _ in range(MAX_FALSE_STARTS - 1):
        trial, may_start_again = _once(record, watching)
        if not (watching.scratch and may_start_again and not watching.interrupts.noted):
            return trial
        watching.say(
            "nsys lost its agent, as it does now and then on busy cores. Your program has not run; starting again"
        )
        shutil.rmtree(trial_folder(watching.scratch, 1), ignore_errors=True)
    return _once(record, watching)[0]


def _once(record: Record, watching: Watching) -> tuple[Trial, bool]:
    """The run, and whether it failed by chance before the program had begun."""
    command, began = record.command, time.time()
    folder = watching.scratch and trial_folder(watching.scratch, 1)
    env = record.host.environment | _log_variable(record, folder)
    planned = Trial(1, Plan(Purpose.FIRST), line.build(command, (), env, "").text(), 0.0)
    guarded = sigterm_guard(command.app, env)
    argv, _ = line.build(replace(command, app=guarded.app), (), env, "").resolve(env, "")
    limits, lingers = guard_limits(watching.limits, watching.timeout), flags.lingers(command)

    def suspect(status: Status, snapshot: Sample) -> None:
        standstill, marks = status.progress.still and status.progress.still.described(), (Mark(snapshot.phase, 0.0),)
        watching.warn(replace(planned, stall=status.stall, snapshot=snapshot, marks=marks, standstill=standstill))

    def report() -> Report:
        killed = (keeper.exit_code or 0) < 0
        return reports.users_report(run.logs.reader.facts(), record.host.output.path, began, cli_killed=killed)

    # In a session of its own, so that a Ctrl-C reaches nsys only if it is passed on.
    with Keeper(argv, env, {}, transparent=True, signals=guarded.signals, scratch=watching.scratch) as keeper:
        run = Run(
            keeper, command.nsys, env, limits.criteria(lingers=lingers), folder, guard_pace(), watching.interrupts.fd
        )
        relay = SignalRelay(run, watching.interrupts, watching.say, lingers=lingers, term_blocked=guarded.blocks)
        timed = flags.seconds_of(command, "duration") > 0
        guard = Guard(run, relay, Voice(watching.say, suspect), limits, watching.timeout, timed=timed)
        with contextlib.ExitStack() as stack:
            stack.callback(run.drop_stop)
            run.observer.follow(guard)
        if (code := keeper.exit_code) and code < 0:
            run.observer.follow(AwaitAgent(relay, lambda: report().state is ReportState.GOOD))
        run.observer.sample()
        trial = run.as_trial(planned, 128 + relay.ending.number if code is None and relay.ending else code)
        trial = replace(trial, exit_code=None) if trial.stall else trial
        # Only a log can show that the app never began.
        again = (
            is_false_start(trial) and bool(trial.log.milestones) and not relay.ending and not app_may_have_run(trial)
        )
        _tidy_up(run, trial, gently=guard.ends_after_stop and not trial.cut_short, keep_reports=not again)
    return replace(trial, report=report()), again


def _log_variable(record: Record, folder: Path | None) -> dict[str, str]:
    if folder and "NVLOG_CONFIG_FILE" not in record.host.environment:
        with contextlib.suppress(OSError):
            return {"NVLOG_CONFIG_FILE": str(prepare_log(folder, full=False, bounded=True))}
    return {}


def _tidy_up(run: Run, trial: Trial, *, gently: bool, keep_reports: bool) -> None:
    # Without its agent, a launcher that has not become the app waits for ever, and holds the job's output open.
    apps = {app.name for app in run.observer.status.sample.living(Role.APP)}
    if run.keeper.exit_code is None or "nsys-launcher" in apps or (is_false_start(trial) and not apps):
        run.end(gently=gently)
        if run.logs.folder:
            run.leftovers.remove(trial.log, run.logs.folder, keep_reports=keep_reports)
    else:
        run.keeper.release()  # as with plain nsys, what the app left running lives on
