"""The policy of one trial of `diagnose`."""

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from nsysdoc.config import Settings
from nsysdoc.control.beneath import JobRun
from nsysdoc.control.budget import Budget
from nsysdoc.control.run import Run
from nsysdoc.control.secret_sources import SecretSources
from nsysdoc.control.server import ServerDriver, Steps
from nsysdoc.faults.core.detector import Status
from nsysdoc.host.inherited import Interrupts
from nsysdoc.host.inputs import Inputs
from nsysdoc.model.command import Command
from nsysdoc.model.process import Role, Sample
from nsysdoc.model.recording import Action
from nsysdoc.model.server import Stage
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import StopReason, Trial
from nsysdoc.nsys import flags, layout

INTERVAL = 0.04
_AFTER_FAILURE = 4.0  # seconds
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


class TrialPolicy:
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
        self._setup, self._run, self._trial, self._driver, self.sources = setup, run, trial, driver, sources
        self._steps = [driver.all_steps()] if driver else []
        self._acted_at = 0.0
        delay = flags.seconds_of(command, "delay") if not trial.plan.is_control else 0.0
        self._collects_after = (
            delay + 1 if 0 < delay < (setup.budget.left if driver else setup.settings.limits.busy) else 0.0
        )
        self.intervened = self.met_nested_nsys = False

    def also(self, steps: Steps) -> None:
        """To be taken while the program runs."""
        self._steps.append(steps)

    def wait(self, cost: float) -> bool:
        return self._run.keeper.wait(max(INTERVAL, 8 * cost), wake=self._setup.interrupts.fd) is None

    def act(self, status: Status) -> bool:
        setup, run, sample = self._setup, self._run, status.sample
        setup.on_sample(sample)
        self.sources.learn(sample)
        run.leftovers.learn(sample, again=sample.phase is Phase.APP_LAUNCH)
        self.met_nested_nsys = (
            self._trial.number == 1 and bool(run.nsys) and any(map(layout.is_profiling, sample.living(Role.APP)))
        )
        if self.met_nested_nsys or setup.interrupts.noted or setup.budget.left < 0:
            return self._end(Action.CUT_SHORT)
        if status.stall:
            return self._end(Action.GAVE_UP)
        if self._trial.plan.brief and run.logs.reader.facts().collected:
            return self._end(Action.PASSED)
        if (late := self._overdue(status)) is not None:
            return self._end(Action.TIMED_OUT, late)
        if run.stopped_at is not None:
            return not run.stop_is_over(sample)
        self._drive(status)
        if sample.phase.in_app and sample.living(Role.APP) and (action := self._why_stop(status)):
            self._end(action)
            if not self._trial.plan.is_control:
                run.begin_stop(sample)
            return not self._trial.plan.is_control
        return True

    def _drive(self, status: Status) -> None:
        if status.sample.phase is Phase.APP_RUN:
            for steps in self._steps:
                next(steps, None)
            if self._driver and (self._driver.client_works or status.progress.within(_RECENT, status.sample.at)):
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


class OuterPolicy:
    """The same for a command that starts nsys itself. It lasts until that has ended and its reports are written."""

    def __init__(self, policy: TrialPolicy, run: JobRun) -> None:
        self._policy, self._run = policy, run

    def wait(self, cost: float) -> bool:
        if not self._policy.wait(cost):
            time.sleep(INTERVAL)
        return True

    def act(self, status: Status) -> bool:
        run = self._run
        run.tend(status.sample)
        failed = [one for one in run.sessions.values() if one.never_began]
        waits = (
            status.progress.still and status.progress.still.seconds > _AFTER_FAILURE and not run.owing(status.sample)
        )
        if failed and (len(failed) > 1 or waits) and run.keeper.exit_code is None:
            return False  # it starts nsys again and again, or waits for what that was to run, as Ray does
        if run.done_at is not None:
            return run.may_start_nsys(status.sample)
        unseen = {one.id for one in run.sessions.values() if not one.is_in_sight}
        stalls = tuple(stall for stall in status.stalls if stall.session not in unseen)
        return self._policy.act(dataclasses.replace(status, stalls=stalls))
