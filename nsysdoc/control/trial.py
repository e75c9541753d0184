"""Carrying out one plan: start it, watch it until there is an answer, and leave nothing behind."""

import contextlib
import shutil
import signal
from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from nsysdoc.config import Limits
from nsysdoc.control import session, staging
from nsysdoc.control.beneath import Call, JobRun
from nsysdoc.control.contents import look_inside
from nsysdoc.control.rescue import imported
from nsysdoc.control.run import Run
from nsysdoc.control.secret_sources import SecretSources
from nsysdoc.control.server import ServerDriver
from nsysdoc.control.trial_policy import OuterPolicy, TrialPolicy, TrialSetup
from nsysdoc.errors import HostError
from nsysdoc.host import installs, reports
from nsysdoc.host.keeper import Keeper
from nsysdoc.host.log_folder import trial_folder
from nsysdoc.model.command import FOLLOW_FORKS, Command, Edit
from nsysdoc.model.record import Record
from nsysdoc.model.server import Script
from nsysdoc.model.trial import Plan, Purpose, Report, ReportState, StopReason, Trial
from nsysdoc.nsys import flags, line, output
from nsysdoc.nsys.shown import shown
from nsysdoc.observe import printed
from nsysdoc.observe.pace import Pace
from nsysdoc.trace.completeness import Watched

R = TypeVar("R", bound=Run)


class StartsNsysItself(Exception):
    """The first trial has shown that the user's program runs nsys, which nsys around it would hide."""


class Ran(NamedTuple):
    trial: Trial
    call: Call | None = None  # of a command that starts nsys itself: the call that the trial is about


def run_trial(setup: TrialSetup, record: Record, plan: Plan, place: int = 0) -> Ran:
    """`place` is its index among those that run side by side."""
    try:
        with contextlib.ExitStack() as stack:
            return _Trial(setup, record, plan, len(record.trials) + 1 + place, stack).run()
    except OSError as error:
        raise HostError(f"cannot run a trial in {setup.scratch}: {error.strerror}", "Free some space.") from None


class _Trial:
    def __init__(self, setup: TrialSetup, record: Record, plan: Plan, number: int, stack: contextlib.ExitStack) -> None:
        self._setup, self._record, self._plan, self._stack = setup, record, plan, stack
        self._planned = Trial(number, plan, shown(record, plan, setup.settings), 0.0)
        self._folder = trial_folder(setup.scratch, self._planned.number)
        self._reports = setup.scratch / "reports" / f"{self._planned.number:02}"
        self._command = line.edited(record.command, plan.changes, setup.settings, stand_in=plan.stand_in)
        self._folder.mkdir(parents=True)

    def run(self) -> Ran:
        ran = self._of_outer() if self._command.outer and not self._plan.stand_in else Ran(self._of_nsys())
        if not (self._setup.keep_reports and self._plan.purpose in (Purpose.FIRST, Purpose.VERIFY)):
            shutil.rmtree(self._reports, ignore_errors=True)
        return ran._replace(trial=replace(ran.trial, output=printed.tail(self._folder)))

    def _of_nsys(self) -> Trial:
        plan, command, host = self._plan, self._command, self._record.host
        argv, env = list(command.app), host.environment
        if not plan.is_control:
            argv, env = staging.nsys_call(command, plan, host, self._folder, self._reports, self._stack)
        folder = command.outer.folder if command.outer else ""
        run, policy = self._start(Run, argv, env, "" if plan.is_control else command.nsys, folder)
        if command.verb == "launch" and run.nsys and not plan.stand_in:
            policy.also(self._stack.enter_context(contextlib.closing(_start_collecting(run, self._reports))))
        run.observer.follow(policy)
        run.observer.sample()
        trial = run.as_trial(self._planned, None if policy.intervened else run.keeper.exit_code)
        self._end(run, trial)
        # `launch` has no report to give until `start` has come, and a short program is over before that.
        due = (
            not plan.is_control
            and trial.stop_reason is not StopReason.PASSED
            and (command.verb == "profile" or trial.log.collected or trial.exit_code is None)
        )
        report = (
            _checked(reports.find_report(self._reports, trial.log), self._setup, run, plan, command) if due else None
        )
        run.leftovers.remove(trial.log, self._folder / "nvlogs")
        if policy.met_nested_nsys:
            raise StartsNsysItself
        if any(change.edit is Edit.IMPORT for change in plan.changes):  # that nsys's own importer fails is foreseen
            trial = replace(trial, log=replace(trial.log, importer_said=""))
        return replace(trial, report=report, secret_sources=policy.sources.entries)

    def _of_outer(self) -> Ran:
        record, plan, setup = self._record, self._plan, self._setup
        assert record.command.outer
        staged = staging.outer_call(record, plan, setup.settings, self._folder, self._reports, self._stack)
        run, policy = self._start(JobRun, list(record.command.outer.words), staged.environment, "", "")
        run.follow_sessions(staged.journal, record.host.nsys.path, staged.reports_at)
        run.observer.follow(OuterPolicy(policy, run))
        run.tend(run.observer.sample().sample)
        trial, subject = run.concluded(self._planned, None if policy.intervened else run.keeper.exit_code)
        self._end(run, trial)
        if subject and trial.report and trial.report.size:
            trial = replace(
                trial, report=_checked(trial.report, setup, run, plan, subject.call.command, subject.call.nsys)
            )
        if record.trials and subject and trial.exit_code and not (subject.app_code or subject.never_began):
            first = record.trials[0]  # what it does with a report that has been moved is bound to fail
            trial = replace(trial, exit_code=0) if not (first.exit_code and first.app_started) else trial
        run.remove_leftovers(keep_reports=not record.trials)
        outside = tuple((f"{name}={value}",) for name, value in staged.environment.items())
        trial = replace(trial, secret_sources=(*policy.sources.entries, *outside))
        return Ran(
            trial, subject.call._replace(environment=staged.unstaged(subject.call.environment)) if subject else None
        )

    def _start(
        self, kind: type[R], argv: list[str], env: dict[str, str], nsys: str, folder: str
    ) -> tuple[R, TrialPolicy]:
        setup, plan, command, stack = self._setup, self._plan, self._command, self._stack
        script = None if plan.stand_in else self._record.server
        env = staging.with_open_stacks(env) if plan.opens_stacks else env
        sources = SecretSources(command.app if nsys else argv, env)
        inputs = stack.enter_context(setup.inputs.for_trial())
        with staging.streams(self._folder, inputs, has_nsys=not plan.is_control) as (streams, terminal):
            keeper = stack.enter_context(
                Keeper(argv, env, streams, terminal=terminal, scratch=setup.scratch, folder=folder)
            )
        outputs = [self._folder / name for name in printed.OUTPUTS]
        criteria, driver = _limits(setup, plan, command, script).criteria(lingers=flags.lingers(command)), None
        if script:
            script = replace(script, start=None, stop=None) if not flags.has_capture_range(command) else script
            driver = ServerDriver(script, command.app, self._record.host.environment, self._folder)
            stack.callback(driver.close)
            criteria = driver.criteria(criteria)
        pace, probes = (
            Pace(first=0.25, interval=0.35, share=0.15, native_after=1.5),
            driver.probes(outputs) if driver else [],
        )
        run = kind(
            keeper, nsys, env, criteria, self._folder, pace, setup.interrupts.fd, outputs=outputs, more_probes=probes
        )
        stack.callback(run.drop_stop)
        return run, TrialPolicy(setup, run, self._planned, command, driver, sources)

    def _end(self, run: Run, trial: Trial) -> None:
        if trial.stop_reason and not run.nsys:
            run.keeper.signal(signal.SIGTERM)
            run.keeper.wait(2.0, wake=self._setup.interrupts.fd)
        run.end(gently=run.stopped_at is not None and not trial.stall and not trial.cut_short)


def _start_collecting(run: Run, folder: Path) -> Generator[None, None, None]:
    """As a user of `nsys launch` would. Sampling belongs to `start`, whose flags are not known, and is left out."""
    own = ("-o", f"{output.literal(str(folder))}/report", "-s", "none", "--cpuctxsw=none")
    start = session.command(run.nsys, "start", run.observer.status.sample, run.environment, *own)
    try:
        while True:
            yield
    finally:
        start.finish(0)


def _limits(setup: TrialSetup, plan: Plan, command: Command, script: Script | None) -> Limits:
    limits = replace(setup.settings.limits, **dict(plan.limits))
    if command.value("trace-fork-before-exec") == "true":  # many forks make even a short run's report slow
        limits = replace(limits, report_brief=limits.report)
    if script:  # a server that is not ready yet does not idle: it is still to come up
        limits = replace(limits, quiet=limits.ready)
    return limits


def _checked(report: Report, setup: TrialSetup, run: Run, plan: Plan, command: Command, nsys: str = "") -> Report:
    for importer in (change.value for change in plan.changes if change.edit is Edit.IMPORT):
        if report.state is ReportState.STREAM_ONLY:
            report = imported(report.path, importer, run.environment, setup.interrupts.fd)
    if plan.stand_in:
        return report
    windowed = any(command.value(name) for name in flags.WINDOW)
    last, stopped = run.observer.status.sample, windowed or run.stopped_at is not None
    watched = Watched(stopped=stopped)
    # Within a window, a process may well have had a context and made no call.
    if line.traces_cuda(command, setup.settings) and not windowed and command.verb == "profile" and run.nsys:
        watched = Watched(last.cuda_users, last.cuda_forked, last.cuda_killed, stopped)
    nsys = nsys or installs.full_path(command.nsys, run.environment)
    samples = run.observer.recording().samples
    forks = any(app.only_forked and "python" in app.name for sample in samples for app in sample.processes)
    follows = plan.changes == FOLLOW_FORKS or (forks and command.value("trace-fork-before-exec") != "true")
    forking_app = command.app if follows and "nvtx" in line.tracers(command, setup.settings) and not stopped else ()
    return look_inside(report, nsys, run.environment, watched, setup.scratch, setup.interrupts.fd, forking_app)
