"""What became of one trial."""

import math
from typing import NamedTuple

from nsysdoc.config import default_matrix
from nsysdoc.model.command import Command
from nsysdoc.model.process import Role, signal_name
from nsysdoc.model.record import Record, Source
from nsysdoc.model.terms import Phase, Verdict
from nsysdoc.model.trial import Purpose, ReportState, Rest, StallKind, Trial
from nsysdoc.nsys import flags, line

# A run that was stopped in one of these states counts as stuck only if, without nsys, the app never stays in it
# for that time divided by this. Tracing slows busy code down, but does not stretch idle time.
SLOWDOWN = {Rest.WAITING: 3.0, Rest.QUIET: 3.0, Rest.BUSY: 10.0}


class Outcome(NamedTuple):
    verdict: Verdict
    phase: Phase | None = None

    @property
    def good(self) -> bool:
        """Whether nsys did its part."""
        return self.verdict in (Verdict.HEALTHY, Verdict.APP_PROBLEM)


def control_of(record: Record) -> Trial | None:
    return next((t for t in reversed(record.trials) if t.plan.purpose is Purpose.CONTROL and not t.cut_short), None)


def command_of(record: Record, trial: Trial) -> Command:
    return line.edited(record.command, trial.plan.changes, default_matrix(), stand_in=trial.plan.stand_in)


def outcome(record: Record, trial: Trial) -> Outcome:
    """Seen beside the run without nsys, where there is one."""
    alone = _alone(record, trial)
    control = control_of(record)
    if control is None or trial.plan.stand_in or trial.plan.purpose is Purpose.CONTROL:
        return alone
    without = _alone(record, control).verdict
    ends_badly = (Verdict.FAILURE, Verdict.CRASH)
    if alone.phase and (alone.phase.in_app or app_not_launched(trial)):
        same_end = alone.verdict in ends_badly and without in ends_badly
        if same_end or (alone.verdict is without is Verdict.HANG and not is_nsys_doing(trial)):
            return Outcome(Verdict.APP_PROBLEM, alone.phase)
    if _stuck_beside(trial, control):
        return Outcome(Verdict.HANG, trial.snapshot.phase if trial.snapshot else Phase.APP_RUN)
    return alone


def reached_its_goal(trial: Trial) -> bool:
    return trial.exit_code is not None or trial.rest is Rest.READY


def _stuck_beside(trial: Trial, control: Trial) -> bool:
    if trial.rest not in SLOWDOWN:
        return False
    if reached_its_goal(control) and control.seconds * SLOWDOWN[trial.rest] + 1 < trial.rested_after:
        return True
    # A longer program shows it too, if the control was watched for a shorter rest and went on without one.
    watched_for = dict(control.plan.limits).get("quiet", math.inf)
    if trial.rest is Rest.BUSY or control.stall or watched_for > trial.rested_after / 2:
        return False
    ran_past = control.rest in (Rest.BUSY, Rest.WORKING) and control.seconds >= trial.seconds - trial.rested_after / 2
    return control.rest in (None, Rest.SERVING, Rest.READY) or ran_past


def _alone(record: Record, trial: Trial) -> Outcome:
    if trial.stall:
        return Outcome(Verdict.HANG, trial.stall.phase)
    if trial.cut_short or (trial.snapshot and record.source is Source.ATTACH and not trial.snapshot.having(Role.CLI)):
        return Outcome(Verdict.INCONCLUSIVE, trial.phase)
    if trial.log.exec_error:
        return Outcome(Verdict.FAILURE, Phase.APP_LAUNCH)
    code = trial.exit_code or 0
    if code and not (trial.report and flags.ends_app(command_of(record, trial), code)):
        # nsys passes on the app's exit code, and a death by signal as 128 and its number.
        by_app = trial.app_started and code > 0 and (trial.log.app_failed or not trial.log.milestones)
        return Outcome(
            Verdict.CRASH if fatal_signal(code) else Verdict.FAILURE, Phase.APP_RUN if by_app else trial.phase
        )
    if trial.report and trial.report.state is not ReportState.GOOD:
        if trial.rest and not trial.log.collected:
            return Outcome(Verdict.HEALTHY)  # its window never opened while it was watched; a note says so
        ended_early = not trial.log.finished and trial.phase.rank < Phase.REPORT.rank and not trial.rest
        return Outcome(Verdict.NO_REPORT, trial.phase if ended_early else Phase.REPORT)
    if trial.report and not trial.report.complete:
        return Outcome(Verdict.INCOMPLETE_REPORT, Phase.REPORT)
    return Outcome(Verdict.HEALTHY)


def fatal_signal(exit_code: int) -> str:
    number = -exit_code if exit_code < 0 else exit_code - 128
    return signal_name(number) if 0 < number < 32 else ""


def app_not_launched(trial: Trial) -> bool:
    refused = not trial.app_started and ("Executable '" in trial.output or "Not executable" in trial.output)
    return refused or bool(trial.log.exec_error)


def is_nsys_doing(trial: Trial) -> bool:
    """Whether the stall could not exist without nsys."""
    own = (StallKind.INJECTED_THREADS, StallKind.ORPHANS, StallKind.LAUNCHER_DIED)
    return bool(trial.stall and (trial.stall.kind in own or not trial.stall.phase.in_app))


def needs_control(record: Record, trial: Trial) -> bool:
    """Whether what was seen may be the app's own doing."""
    if trial.plan.stand_in or record.source is not Source.DIAGNOSE:
        return False
    verdict, phase = _alone(record, trial)
    if verdict is Verdict.HEALTHY:
        return trial.rest in SLOWDOWN
    by_app = bool(phase and phase.in_app) and verdict in (Verdict.HANG, Verdict.CRASH, Verdict.FAILURE)
    return app_not_launched(trial) or (by_app and not is_nsys_doing(trial))
