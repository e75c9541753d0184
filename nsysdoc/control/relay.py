"""Passing the user's signals on: only once the data is safe, and never to an nsys that would then delete it."""

import select
import signal
from collections.abc import Callable
from typing import NamedTuple

from nsysdoc.control.front import PASSED_ON
from nsysdoc.control.run import Run
from nsysdoc.control.saving import Saver
from nsysdoc.faults.core.detector import Status
from nsysdoc.faults.report import NETWORK
from nsysdoc.host.inherited import Interrupts
from nsysdoc.model.process import Role, Sample
from nsysdoc.model.terms import Phase

FLUSH_SECONDS = 2.4  # CUPTI takes 2 s to let go of a program that goes on launching kernels
_REMINDER_SECONDS = 2.0
_USUAL_START_SECONDS = 3.0  # for one phase; who interrupts a longer one wants to know what nsys was waiting for


class Ending(NamedTuple):
    number: int
    at: float


class SignalRelay:
    def __init__(
        self, run: Run, saver: Saver, interrupts: Interrupts, say: Callable[[str], None], *, lingers: bool
    ) -> None:
        self._run, self._saver, self._interrupts, self._say, self._lingers = run, saver, interrupts, say, lingers
        self._warned = False
        self._spoke_at = 0.0
        self.held: list[Ending] = []  # until the data is flushed
        self.ending: Ending | None = None  # the last signal that should end the run
        self.abandoned = False  # the process that the user started was killed
        self.called_off = False  # the first such signal came while nsys was starting as usual

    @property
    def wake(self) -> int:
        return self._interrupts.fd

    def pause(self, seconds: float) -> bool:
        """False if a signal came."""
        return not select.select([self.wake], [], [], seconds)[0]

    def handle(self, status: Status) -> bool:
        """False if there is no report to wait for, or the user has given up on it."""
        sample = status.sample
        for number in self._interrupts.take():
            if number in PASSED_ON:
                self._run.keeper.signal(number)
            elif not self._on_ending(number, status):
                return False
        if self.held and (self._saver.is_flushed(status) or sample.at - self.held[0].at > FLUSH_SECONDS):
            self.release(sample)
        if self.abandoned and not self.held:
            self._run.kill_apps(sample)
        awaited = sample.phase is Phase.REPORT and (self.ending or self._run.stop)
        if awaited and min(status.seconds_in_phase, sample.at - self._spoke_at) > _REMINDER_SECONDS:
            self._spoke_at, percent = sample.at, self._run.logs.reader.progress
            self._say(f"writing the report: {f'{percent}%, ' if percent else ''}{status.seconds_in_phase:.0f} s")
        return True

    def release(self, sample: Sample) -> None:
        held, self.held = self.held, []
        for number, _ in held:
            self._to_app(number, sample)

    def _on_ending(self, number: int, status: Status) -> bool:
        sample = status.sample
        self.abandoned |= number == signal.SIGKILL
        if not self.ending:
            self.ending = Ending(number, sample.at)
            self.called_off = sample.phase.before_app and status.seconds_in_phase < _USUAL_START_SECONDS
        if self._saver.must_stop_before_signal(status):
            self._say("saving what was collected first; your program gets the signal in a moment")
            self._saver.begin(status, then_end=False)
            self.held.append(Ending(number, sample.at))
        elif self.held:
            self.held.append(Ending(number, sample.at))
        elif self.abandoned:
            return not sample.phase.before_app
        elif number == signal.SIGTERM and sample.phase.before_app and sample.phase is not Phase.APP_LAUNCH:
            return False  # nsys was started with it ignored (see sigterm_guard), and may have no handler yet
        elif self._run.app(sample) and not self._lingers:
            self._to_app(number, sample)
        elif not self._is_writing(sample):
            self.ending = Ending(number, sample.at)
            self._run.keeper.signal(number)
        else:
            return self._while_writing(number, status)
        return True

    def _to_app(self, number: int, sample: Sample) -> None:
        """As the CLI would. Sent through that, a signal could meet the start of a report, and delete it."""
        self.ending = Ending(number, sample.at)
        if app := self._run.app(sample):
            self._run.tree.signal(app.pid, number, group=True)

    def _while_writing(self, number: int, status: Status) -> bool:
        if self._warned and number == signal.SIGINT:
            return False
        if status.stall and status.stall.kind == NETWORK:
            self._warned = True
            self._run.keeper.signal(signal.SIGINT)  # the one moment at which this skips symbols and keeps the data
        else:
            self._warned |= number == signal.SIGINT
            self._spoke_at = status.sample.at
            advice = "Waiting; Ctrl-C again to give up." if self._warned else "Waiting for it."
            self._say(f"nsys is writing the report, and a signal now would delete it. {advice}")
        return True

    def _is_writing(self, sample: Sample) -> bool:
        about_to = sample.phase.in_app and not sample.living(Role.APP) and not self._lingers
        return bool(self._run.stop) or sample.phase is Phase.REPORT or about_to
