"""The policy of `profile`: a run behaves as plain nsys until it is proven stuck, or a signal would cost data."""

import math
import signal
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from nsysdoc.config import Limits
from nsysdoc.control.orphan import Orphan
from nsysdoc.control.relay import Ending, SignalRelay
from nsysdoc.control.run import Run
from nsysdoc.control.saving import Saver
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

CPU_SHARE = 1 / 300  # of one core, for sampling
GRACE = 3.0  # seconds that the app gets to obey a signal, before the report is saved without it
SERVER_TIMEOUT = 20.0  # of standstill, for a server that nsysdoc waits on
_EXIT_SECONDS = 2.0  # a program that is still there so long after its signal lives on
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
    on_sample: Callable[[Status], None]


def guard_limits(limits: Limits, timeout: float | None) -> Limits:
    limits = replace(limits, stuck=max(limits.stuck, _STUCK), waiting=max(limits.waiting, _STUCK))
    shortened = {name: min(getattr(limits, name), timeout) for name in _IDLE_LIMITS} if timeout else {}
    proof, lost_signal = max(limits.proof, _PROOF), max(limits.lost_signal, _LOST_SIGNAL)
    return replace(limits, **shortened, proof=proof, lost_signal=lost_signal, busy_orphans=_NEVER, busy=_NEVER)


def guard_pace(*spans: float | None) -> Pace:
    """`spans` are what the user asked to have measured, such as --timeout."""
    precision = min(filter(None, spans), default=math.inf) / 2
    return Pace(first=1.0, interval=1.0, share=1 / 400, native_after=5.0, precision=precision)


def does_nothing(status: Status) -> bool:
    """A job that only sleeps, or a rank that only waits for others elsewhere. Not one whose ranks await a sleeper."""
    if (still := status.progress.still) is None:
        return False
    asleep = not still.uses_cpu and not any(thread.process.listens for thread in still.threads)
    return still.kind is Stillness.ELSEWHERE or (still.kind is Stillness.SLEEPING and asleep)


@dataclass(frozen=True)
class Terms:
    """What the user asked of a guarded run."""

    limits: Limits
    timeout: float | None
    output: str  # where the report is to go
    timed: bool  # nsys ends the app by itself after --duration, and an app may well sit still until then
    lingers: bool
    is_rank: bool
    drives_server: bool = False  # nsysdoc waits for it to answer, and so a standstill must end that wait


class Guard:
    def __init__(self, run: Run, relay: SignalRelay, saver: Saver, voice: Voice, terms: Terms) -> None:
        self._run, self._relay, self._saver, self._voice, self._terms = run, relay, saver, voice, terms
        self._suspected: set[str] = set()
        self._gave_up_at: float | None = None
        self._saved_after: Ending | None = None

    def wait(self, cost: float) -> bool:
        run, status = self._run, self._run.observer.status
        ending = self._relay.ending and status.sample.at - self._relay.ending.at < 5 * GRACE
        hurry = run.stop or ending or self._terms.drives_server or status.sample.phase.before_app
        at_leisure = max(0.5, run.pace.spacing(cost, CPU_SHARE))
        seconds = max(0.1, (20 if run.stop or ending else 60) * cost) if hurry else at_leisure
        return run.keeper.wait(seconds, wake=self._relay.wake) is None

    def act(self, status: Status) -> bool:
        if status.sample.phase.in_app:
            self._run.log_no_new_processes()
        self._voice.on_sample(status)
        self._saver.check_start()
        signalled = self._relay.ending
        if not self._relay.handle(status):
            self._run.observer.note(Action.CUT_SHORT)
            return False
        if self._relay.ending and not signalled and self._waits_for_peers(status):
            self._run.observer.note(Action.INTERRUPTED)
        if self._run.stop:
            return self._saver.await_stop(status)
        if self._gave_up_at is not None:  # on the symbol server, which one SIGINT skips
            return not status.stall or status.sample.at - self._gave_up_at < self._terms.limits.report_idle
        if not (self._terms.timed and status.sample.phase.in_app) and (verdict := self._verdict(status)):
            return self._give_up(status, *verdict)
        return self._after_signal(status)

    def _waits_for_peers(self, status: Status) -> bool:
        """A launcher ends all ranks once one has given up. Where the others stood then is half of the answer."""
        still = status.progress.still
        return self._terms.is_rank and not self._saver.then_end and bool(still and still.seconds >= _PROOF)

    def _verdict(self, status: Status) -> tuple[Action, float] | None:
        """Whether to end the run. A stall that is only suspected is reported once."""
        timeout = self._terms.timeout
        if any(stall.proven or self._is_late(stall) or self._relay.abandoned for stall in status.stalls):
            return Action.GAVE_UP, 0.0
        if timeout and status.stop and status.stop.held >= timeout and does_nothing(status):
            return Action.TIMED_OUT, status.stop.held
        if status.stall and status.stall.kind not in self._suspected:
            self._suspected.add(status.stall.kind)
            self._voice.suspect(status, self._run.observer.peek(thorough=True))
        return None

    def _is_late(self, stall: Stall) -> bool:
        may_be_working = stall.kind == CALLBACK or (stall.kind == TIMEOUT and not stall.phase.before_app)
        timeout = self._terms.timeout or (SERVER_TIMEOUT if self._terms.drives_server else None)
        return timeout is not None and stall.held >= timeout and not may_be_working

    def _give_up(self, status: Status, action: Action, held: float) -> bool:
        snapshot = self._run.observer.note(action, held)
        if status.stall and status.stall.kind == NETWORK:
            self._gave_up_at = snapshot.at
            self._run.keeper.signal(signal.SIGINT)
            return True
        if not status.sample.phase.in_app:
            return False
        self._voice.say(f"the run is stuck {status.sample.phase.when}; saving the report")
        self._saver.begin(status, then_end=True)
        return True

    def _after_signal(self, status: Status) -> bool:
        """Steps in where a signal that should have ended the run has not."""
        sample, ending = status.sample, self._relay.ending
        if not ending or self._relay.held:
            return True
        if self._saver.is_paused:
            return self._after_saving(status, ending)
        if ending == self._saved_after or sample.at - ending.at <= GRACE:
            return True
        if sample.phase.before_app:
            self._run.observer.note(Action.GAVE_UP)
            return False
        # An app may go on after Ctrl-C, but after SIGTERM comes SIGKILL; and orphans never got the signal.
        orphaned = sample.phase is Phase.APP_EXIT and status.seconds_in_phase > GRACE and sample.living(Role.APP)
        over = bool(orphaned) or (self._relay.abandoned and self._terms.lingers and sample.phase.in_app)
        if over or (self._run.app(sample) and sample.collecting and ending.number != signal.SIGINT):
            self._voice.say("the program is still running; saving the report now")
            self._saver.begin(status, then_end=over)
        return True

    def _after_saving(self, status: Status, ending: Ending) -> bool:
        if status.sample.at - ending.at <= _EXIT_SECONDS:
            return True
        if self._terms.lingers or not self._run.app(status.sample):  # nsys would wait on, and collect nothing
            self._saver.then_end = status.seconds_in_phase > GRACE
            return not self._saver.then_end
        if not self._relay.abandoned:
            self._saved_after = ending
            self._saver.collect_on(status, self._terms.output)
        return True


class AwaitAgent:
    """The report can outlast the CLI: one that dies, as of a closed pipe, leaves its agent to finish it."""

    def __init__(self, run: Run, relay: SignalRelay, saver: Saver) -> None:
        self._run, self._relay, self._saver = run, relay, saver
        self._orphan = Orphan(run.nsys, run.environment, run.observer.elapsed)

    def wait(self, cost: float) -> bool:
        self._relay.pause(0.1)
        return True

    def act(self, status: Status) -> bool:
        run, sample = self._run, status.sample
        if not sample.living(Role.AGENT) or not self._relay.handle(status):
            return False
        if run.stop and not run.stop.done():
            return self._orphan.is_working(sample)
        if sample.collecting and not run.stop:
            self._saver.begin(status, then_end=False)
            return True
        return run.logs.reader.state != "Shutdown" and self._orphan.owes_report(sample)

    def close(self) -> None:
        self._orphan.close()
