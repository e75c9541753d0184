"""Passing the user's signals on to nsys, but holding back any that would delete the report."""

import contextlib
import os
import select
import signal
from collections.abc import Callable
from typing import NamedTuple

from nsysdoc.control.run import Run
from nsysdoc.faults.core.detector import Status
from nsysdoc.faults.report import NETWORK
from nsysdoc.host.inherited import Interrupts
from nsysdoc.model.process import Role, Sample
from nsysdoc.model.terms import Phase

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
PASSED_ON = (signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_REMINDER_SECONDS = 2.0


class Ending(NamedTuple):
    number: int
    at: float


class SignalRelay:
    def __init__(
        self, run: Run, interrupts: Interrupts, say: Callable[[str], None], *, lingers: bool, term_blocked: bool
    ) -> None:
        """`term_blocked`: the CLI was started with SIGTERM blocked, and so cannot pass that on."""
        self._run, self._interrupts, self._say = run, interrupts, say
        self._lingers, self._term_blocked = lingers, term_blocked
        self._warned = False
        self._spoke_at = 0.0
        self.ending: Ending | None = None  # the last signal that should end the run

    @property
    def wake(self) -> int:
        return self._interrupts.fd

    def pause(self, seconds: float) -> bool:
        """False if a signal came."""
        return not select.select([self.wake], [], [], seconds)[0]

    def handle(self, status: Status) -> bool:
        """False if the user has given up on the report."""
        for number in self._interrupts.take():
            if number in PASSED_ON:
                self._run.keeper.signal(number)
            elif not self._on_ending(number, status):
                return False
        sample = status.sample
        awaited = sample.phase is Phase.REPORT and (self.ending or self._run.stop)
        if awaited and min(status.seconds_in_phase, sample.at - self._spoke_at) > _REMINDER_SECONDS:
            self._spoke_at, percent = sample.at, self._run.logs.reader.progress
            self._say(f"writing the report: {f'{percent}%, ' if percent else ''}{status.seconds_in_phase:.0f} s")
        return True

    def _on_ending(self, number: int, status: Status) -> bool:
        sample = status.sample
        self.ending = self.ending or Ending(number, sample.at)
        if not sample.phase.before_app:
            self._run.keeper.linger()
        if not self._is_writing(sample):
            self.ending = Ending(number, sample.at)
            self._pass_on(number, sample)
        elif self._warned and number == signal.SIGINT:
            return False
        elif status.stall and status.stall.kind == NETWORK:
            self._warned = True
            self._run.keeper.signal(signal.SIGINT)  # the one moment at which this skips symbols and keeps the data
        else:
            self._warned |= number == signal.SIGINT
            self._spoke_at = sample.at
            advice = "Waiting; Ctrl-C again to give up." if self._warned else "Waiting for it."
            self._say(f"nsys is writing the report, and a signal now would delete it. {advice}")
        return True

    def _is_writing(self, sample: Sample) -> bool:
        about_to = sample.phase.in_app and not sample.living(Role.APP) and not self._lingers
        return bool(self._run.stop) or sample.phase is Phase.REPORT or about_to

    def _pass_on(self, number: int, sample: Sample) -> None:
        if number != signal.SIGTERM or not self._term_blocked:
            self._run.keeper.signal(number)
            return
        launchers = {launcher.pid for launcher in sample.having(Role.LAUNCHER)}
        for app in (app for app in sample.living(Role.APP) if app.ppid in launchers):
            with contextlib.suppress(OSError):
                os.killpg(app.pid, number)  # as the CLI would: the app leads a group of its own
