"""The policy of `profile`: a run behaves as plain nsys until it is proven stuck, or a signal would cost data."""

import signal
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from nsysdoc.config import Limits
from nsysdoc.control.relay import SignalRelay
from nsysdoc.control.run import Run
from nsysdoc.faults.core.detector import Status
from nsysdoc.faults.helpers import CALLBACK
from nsysdoc.faults.report import NETWORK
from nsysdoc.faults.standstill import TIMEOUT
from nsysdoc.model.process import Role, Sample
from nsysdoc.model.recording import Action
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import Stall
from nsysdoc.observe.pace import Pace
from nsysdoc.stacks.standstill import Stillness

CPU_SHARE = 1 / 200  # of one core, for sampling
GRACE = 3.0  # seconds that the app gets to obey a signal, before the report is saved without it
_STOP_SECONDS = 20.0  # for nsys to begin the report, once it has been told to stop
# Ending a job is graver than ending a trial, so each proof must hold for longer.
_PROOF, _LOST_SIGNAL, _STUCK = 3.0, 1.0, 10.0
_NEVER = 1e9
_IDLE_LIMITS = (
    "lock",
    "helper",
    "startup_idle",
    "startup",
    "quiet",
    "waiting",
    "orphans",
    "network",
    "report_idle",
    "serving",
    "stuck",
    "in_step",
)


@dataclass(frozen=True)
class Voice:
    say: Callable[[str], None]
    suspect: Callable[[Status, Sample], None]  # a stall that is not proven, with a snapshot


def guard_limits(limits: Limits, timeout: float | None) -> Limits:
    limits = replace(limits, stuck=max(limits.stuck, _STUCK), waiting=max(limits.waiting, _STUCK))
    shortened = {name: min(getattr(limits, name), timeout) for name in _IDLE_LIMITS} if timeout else {}
    proof, lost_signal = max(limits.proof, _PROOF), max(limits.lost_signal, _LOST_SIGNAL)
    return replace(limits, **shortened, proof=proof, lost_signal=lost_signal, busy_orphans=_NEVER, busy=_NEVER)


def guard_pace() -> Pace:
    return Pace(first=1.0, interval=1.0, share=1 / 300, native_after=5.0)


def _does_nothing(status: Status) -> bool:
    """A job that only sleeps, or a rank that only waits for others elsewhere. Not one whose ranks await a sleeper."""
    if (still := status.progress.still) is None:
        return False
    asleep = not still.uses_cpu and not any(thread.process.listens for thread in still.threads)
    return still.kind is Stillness.ELSEWHERE or (still.kind is Stillness.SLEEPING and asleep)


class Guard:
    def __init__(
        self, run: Run, relay: SignalRelay, voice: Voice, limits: Limits, timeout: float | None, *, timed: bool
    ) -> None:
        """`timed`: nsys ends the app by itself after --duration, and an app may well sit still until then."""
        self._run, self._relay, self._voice = run, relay, voice
        self._limits, self._timeout, self._timed = limits, timeout, timed
        self._suspected: set[str] = set()
        self._gave_up_at: float | None = None
        self.ends_after_stop = False

    def wait(self, cost: float) -> bool:
        hurry = self._run.stop or self._relay.ending or self._run.observer.status.sample.phase.before_app
        pause = max(0.1, 20 * cost) if hurry else max(0.5, cost / CPU_SHARE)
        return self._run.keeper.wait(pause, wake=self._relay.wake) is None

    def act(self, status: Status) -> bool:
        if status.sample.phase.in_app:
            self._run.log_no_new_processes()
        if not self._relay.handle(status):
            self._run.observer.note(Action.CUT_SHORT)
            return False
        if self._run.stop:
            return self._await_stop(status)
        if self._gave_up_at is not None:  # on the symbol server, which one SIGINT skips
            return not status.stall or status.sample.at - self._gave_up_at < self._limits.report_idle
        if not (self._timed and status.sample.phase.in_app) and (verdict := self._verdict(status)):
            return self._give_up(status, *verdict)
        return self._after_signal(status)

    def _await_stop(self, status: Status) -> bool:
        sample = status.sample
        never_began = sample.phase.in_app and sample.at - (self._run.stopped_at or 0.0) > _STOP_SECONDS
        if never_began or (status.stall and sample.phase is Phase.REPORT) or self._run.stop_is_over(sample):
            self._run.drop_stop()
            return not self.ends_after_stop
        return True

    def _verdict(self, status: Status) -> tuple[Action, float] | None:
        """Whether to end the run. A stall that is only suspected is reported once."""
        if any(stall.proven or self._is_late(stall) for stall in status.stalls):
            return Action.GAVE_UP, 0.0
        if self._timeout and status.stop and status.stop.held >= self._timeout and _does_nothing(status):
            return Action.TIMED_OUT, status.stop.held
        if status.stall and status.stall.kind not in self._suspected:
            self._suspected.add(status.stall.kind)
            self._voice.suspect(status, self._run.observer.peek(thorough=True))
        return None

    def _is_late(self, stall: Stall) -> bool:
        may_be_working = stall.kind == CALLBACK or (stall.kind == TIMEOUT and not stall.phase.before_app)
        return self._timeout is not None and stall.held >= self._timeout and not may_be_working

    def _give_up(self, status: Status, action: Action, held: float) -> bool:
        snapshot = self._run.observer.note(action, held)
        if status.stall and status.stall.kind == NETWORK:
            self._gave_up_at = snapshot.at
            self._run.keeper.signal(signal.SIGINT)
            return True
        if not status.sample.phase.in_app:
            return False
        self._voice.say(f"the run is stuck in {status.sample.phase}; saving the report")
        self._save(snapshot, then_end=True)
        return True

    def _after_signal(self, status: Status) -> bool:
        """Steps in where a signal that should have ended the run has not."""
        sample, ending = status.sample, self._relay.ending
        if not ending or self._run.stopped_at is not None or sample.at - ending.at <= GRACE:
            return True
        if sample.phase.before_app:
            self._run.observer.note(Action.GAVE_UP)
            return False
        # An app may go on after Ctrl-C, but after SIGTERM comes SIGKILL; and orphans never got the signal.
        orphaned = sample.phase is Phase.APP_EXIT and status.seconds_in_phase > GRACE
        lives_on = sample.phase is Phase.APP_RUN and ending.number != signal.SIGINT
        if sample.living(Role.APP) and (orphaned or lives_on):
            self._voice.say("the program is still running; saving the report now")
            self._save(sample, then_end=orphaned)
        return True

    def _save(self, sample: Sample, *, then_end: bool) -> None:
        self._run.begin_stop(sample)
        self.ends_after_stop = then_end


class AwaitAgent:
    """A CLI that dies while the report is written, as of a closed pipe, leaves its agent to finish that."""

    def __init__(self, relay: SignalRelay, has_report: Callable[[], bool]) -> None:
        self._relay, self._has_report = relay, has_report

    def wait(self, cost: float) -> bool:
        return self._relay.pause(0.1)

    def act(self, status: Status) -> bool:
        writing = status.sample.phase is Phase.REPORT and bool(status.sample.living(Role.AGENT))
        return writing and not status.stall and not self._has_report()
