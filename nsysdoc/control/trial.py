"""Carrying out one plan: start it, watch it until there is an answer, and leave nothing behind."""

import contextlib
import shutil
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from nsysdoc.config import Limits, Settings
from nsysdoc.control import staging
from nsysdoc.control.budget import Budget
from nsysdoc.control.contents import look_inside
from nsysdoc.control.run import Run
from nsysdoc.control.secret_sources import SecretSources
from nsysdoc.control.server import ServerDriver
from nsysdoc.errors import HostError
from nsysdoc.faults.core.detector import Status
from nsysdoc.host import installs, reports
from nsysdoc.host.inherited import Interrupts
from nsysdoc.host.inputs import Inputs
from nsysdoc.host.keeper import Keeper
from nsysdoc.host.log_folder import trial_folder
from nsysdoc.model.command import Command
from nsysdoc.model.process import Role, Sample
from nsysdoc.model.record import Record
from nsysdoc.model.recording import Action
from nsysdoc.model.server import Script, Stage
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import Plan, Purpose, Report, StopReason, Trial
from nsysdoc.nsys import flags, layout, line
from nsysdoc.observe import printed
from nsysdoc.observe.pace import Pace
from nsysdoc.trace.completeness import Watched

INTERVAL = 0.04
_RECENT = 20.0  # seconds since a server last moved, within which it still counts as making progress
STOP_SECONDS = 3.0  # kept back from the budget, to stop a session and check its report


@dataclass(frozen=True)
class TrialSetup:
    """What all the trials of one diagnosis share."""

    scratch: Path
    settings: Settings
    interrupts: Interrupts
    inputs: Inputs
    budget: Budget
    timeout: float | None = None
    observe: float | None = None
    keep_reports: bool = False
    on_sample: Callable[[Sample], None] = lambda sample: None
    on_warning: Callable[[str], None] = lambda text: None


def run_trial(setup: TrialSetup, record: Record, plan: Plan) -> Trial:
    try:
        with contextlib.ExitStack() as stack:
            return _run_trial(setup, record, plan, stack)
    except OSError as error:
        raise HostError(f"cannot run a trial in {setup.scratch}: {error.strerror}", "Free some space.") from None


def _run_trial(setup: TrialSetup, record: Record, plan: Plan, stack: contextlib.ExitStack) -> Trial:
    trial = Trial(len(record.trials) + 1, plan, line.shown(record, plan, setup.settings), 0.0)
    folder, out = trial_folder(setup.scratch, trial.number), setup.scratch / "reports" / f"{trial.number:02}"
    command = line.edited(record.command, plan.changes, setup.settings, stand_in=plan.stand_in)
    script = None if plan.stand_in else record.server
    limits = _limits(setup, plan, command, script)
    folder.mkdir(parents=True)
    argv, env = list(command.app), record.host.environment
    if not plan.is_control:
        argv, env = staging.nsys_call(command, plan, record.host, folder, out, stack)
    env = staging.with_open_stacks(env) if plan.opens_stacks else env
    secret_sources = SecretSources(command.app, env)
    inputs = stack.enter_context(setup.inputs.for_trial())
    with staging.streams(folder, inputs, has_nsys=not plan.is_control) as (streams, terminal):
        keeper = stack.enter_context(Keeper(argv, env, streams, terminal=terminal, scratch=setup.scratch))
    outputs = [folder / name for name in printed.OUTPUTS]
    nsys, criteria = "" if plan.is_control else command.nsys, limits.criteria(lingers=flags.lingers(command))
    driver = None
    if script:
        script = replace(script, start=None, stop=None) if not flags.has_capture_range(command) else script
        driver = stack.enter_context(
            contextlib.closing(ServerDriver(script, command.app, record.host.environment, folder))
        )
        criteria = driver.criteria(criteria)
    probes = driver.probes(outputs) if driver else []
    pace = Pace(first=0.25, interval=0.35, share=0.15, native_after=1.5)
    run = Run(keeper, nsys, env, criteria, folder, pace, setup.interrupts.fd, outputs=outputs, more_probes=probes)
    stack.callback(run.drop_stop)
    policy = _TrialPolicy(setup, run, trial, command, driver, secret_sources)
    run.observer.follow(policy)
    run.observer.sample()
    trial = run.as_trial(trial, None if policy.intervened else keeper.exit_code)
    if trial.stop_reason and plan.is_control:
        keeper.signal(signal.SIGTERM)
        keeper.wait(2.0, wake=setup.interrupts.fd)
    run.end(gently=run.stopped_at is not None and not trial.stall and not trial.cut_short)
    report = None if plan.is_control else _checked(reports.find_report(out, trial.log), setup, run, plan, command)
    run.leftovers.remove(trial.log, folder / "nvlogs")
    if not (setup.keep_reports and plan.purpose in (Purpose.FIRST, Purpose.VERIFY)):
        shutil.rmtree(out, ignore_errors=True)
    if policy.met_nested_nsys:
        raise flags.nested_error(command.app[0])
    return replace(
        trial,
        report=report,
        output=printed.tail(folder),
        secret_sources=secret_sources.entries,
    )


def _limits(setup: TrialSetup, plan: Plan, command: Command, script: Script | None) -> Limits:
    limits = replace(setup.settings.limits, **dict(plan.limits))
    if command.value("trace-fork-before-exec") == "true":  # many forks make even a short run's report slow
        limits = replace(limits, report_brief=limits.report)
    if script:  # a server that is not ready yet does not idle: it is still to come up
        limits = replace(limits, quiet=limits.ready)
    return limits


def _checked(report: Report, setup: TrialSetup, run: Run, plan: Plan, command: Command) -> Report:
    if plan.stand_in:
        return report
    windowed = any(command.value(name) for name in flags.WINDOW)
    last, stopped = run.observer.status.sample, windowed or run.stopped_at is not None
    watched = Watched(stopped=stopped)
    # Within a window, a process may well have had a context and made no call.
    if line.traces_cuda(command, setup.settings) and not windowed:
        watched = Watched(last.cuda_users, last.cuda_forked, last.cuda_killed, stopped)
    nsys = installs.full_path(command.nsys, run.environment)
    return look_inside(report, nsys, run.environment, watched, setup.scratch, setup.interrupts.fd)


class _TrialPolicy:
    """Gives a run up at the first stall, and stops a sound program once it has been seen enough."""

    def __init__(
        self,
        setup: TrialSetup,
        run: Run,
        trial: Trial,
        command: Command,
        driver: ServerDriver | None,
        sources: SecretSources,
    ) -> None:
        self._setup, self._run, self._trial, self._driver, self._sources = setup, run, trial, driver, sources
        self._steps = driver.all_steps() if driver else iter(())
        self._acted_at = 0.0
        delay = flags.seconds_of(command, "delay") if run.nsys else 0.0
        self._collects_after = (
            delay + 1 if 0 < delay < (setup.budget.left if driver else setup.settings.limits.busy) else 0.0
        )
        self.intervened = self.met_nested_nsys = False

    def wait(self, cost: float) -> bool:
        return self._run.keeper.wait(max(INTERVAL, 8 * cost), wake=self._setup.interrupts.fd) is None

    def act(self, status: Status) -> bool:
        setup, run, sample = self._setup, self._run, status.sample
        setup.on_sample(sample)
        self._sources.learn(sample)
        run.leftovers.learn(sample, again=sample.phase is Phase.APP_LAUNCH)
        self.met_nested_nsys = self._trial.number == 1 and any(map(layout.is_profiling, sample.living(Role.APP)))
        if self.met_nested_nsys or setup.interrupts.noted or setup.budget.left < 0:
            return self._end(Action.CUT_SHORT)
        if status.stall:
            return self._end(Action.GAVE_UP)
        if (late := self._overdue(status)) is not None:
            return self._end(Action.TIMED_OUT, late)
        if run.stop:
            return not run.stop_is_over(sample)
        self._drive(status)
        if sample.phase.in_app and sample.living(Role.APP) and (action := self._why_stop(status)):
            self._end(action)
            if run.nsys:
                run.begin_stop(sample)
            return bool(run.nsys)
        return True

    def _drive(self, status: Status) -> None:
        if self._driver and status.sample.phase is Phase.APP_RUN:
            next(self._steps, None)
            if self._driver.client_works or status.progress.within(_RECENT, status.sample.at):
                self._setup.budget.give_back(status.sample.at - self._acted_at)
        self._acted_at = status.sample.at

    def _end(self, action: Action, held: float = 0.0) -> bool:
        self.intervened = True
        self._run.observer.note(action, held)
        self._run.pace.over = True
        return False

    def _overdue(self, status: Status) -> float | None:
        """--timeout ends any phase but the app's own, where being slow is no fault. A stop has a limit too."""
        sample, timeout = status.sample, self._setup.timeout
        if self._run.stopped_at is not None:
            held = sample.at - self._run.stopped_at
            limits = self._setup.settings.limits
            allowed = 2 * limits.report_idle if sample.phase.in_app else max(timeout or limits.report, STOP_SECONDS)
            return held if held > allowed else None
        # An app that ended just inside the limit still gets the time for its report.
        spared = sample.phase.in_app or (sample.phase is Phase.REPORT and status.seconds_in_phase < STOP_SECONDS)
        return status.seconds_in_phase if timeout is not None and sample.at > timeout and not spared else None

    def _why_stop(self, status: Status) -> Action | None:
        setup = self._setup
        if (setup.timeout and status.sample.at > setup.timeout) or setup.budget.left < STOP_SECONDS:
            return Action.TIME_UP
        if setup.observe and status.seconds_in_app >= setup.observe:
            return Action.TIME_UP
        serving, reason = status.sample.serving, status.stop and status.stop.reason
        if serving and (serving.failure or reason is StopReason.MISADDRESSED):
            return Action.STOPPED
        if status.seconds_in_app < self._collects_after:
            return None  # a stop before collection has begun gives no report
        if serving and serving.stage is Stage.DONE:
            return Action.STOPPED
        on_its_way = serving and (serving.is_asking or reason in (StopReason.BUSY, StopReason.WORKING))
        return None if setup.observe or not reason or on_its_way else Action.STOPPED
