"""The life of one nsys session as a state machine. It touches nothing: it is shown signs, and gives orders.

    OPEN ── save ──> STOPPING ──> SAVED ── resume ──> OPEN
      └── the CLI is killed, in any of these ──> ORPHANED ──> OVER

An agent whose CLI was killed begins the report by itself when the program ends. It then refuses a stop, and a shutdown
would delete the data. The log ends with the CLI, so only the agent can say whether it is writing.
"""

from typing import NamedTuple

from nsysdoc.model.terms import Term
from nsysdoc.nsys import layout

STOP_SECONDS = 20.0  # for which a stop may show no sign of work
_UNSEEN_SECONDS = 900.0  # for all of a stop whose only sign of work is the agent's CPU time
_ASK_EVERY = 0.5
_PATIENCE, _SOME_WORK = 40.0, 1.0  # an agent is at work while, in so many seconds, it computes for so many


class State(Term):
    OPEN = "open"  # nsys runs as it would without nsysdoc
    STOPPING = "stopping"
    SAVED = "saved"  # the stop is over, and nothing is collected
    ORPHANED = "orphaned"
    OVER = "over"


class Order(Term):
    STOP = "stop"
    ASK = "ask"  # the agent for its state
    END_PROGRAM = "end-program"
    SHUT_DOWN = "shut-down"
    CANCEL = "cancel"  # the command that is under way


class Signs(NamedTuple):
    at: float
    cli: bool = True  # this and the next three: it lives
    agent: bool = True
    program: bool = True
    importer: bool = False
    began: bool = True  # nsys has got as far as the program
    has_data: bool = False
    writing: bool | None = False  # None where no log tells
    stalled: bool = False  # the report makes no progress
    finished: bool = False  # the CLI has seen a report through, or has ended by itself
    asking: bool = False  # the latest command has not returned
    answer: str = ""  # the state that the agent has just given
    cpu: float = 0.0  # of the agent and the importer


class SessionStates:
    def __init__(self) -> None:
        self.state = State.OPEN
        self.was_stopped = False
        self.forced = False  # the program was ended so that the stop could go on, and has not flushed its data
        self.failed = False  # a stop came to nothing
        self.lost_cli = False
        self._may_end_program = False
        self._since = self._stopped_at = self._worked_at = self._cpu = 0.0

    def save(self, now: Signs, *, may_end_program: bool = False) -> Order | None:
        self._may_end_program |= may_end_program
        if self.state is not State.OPEN or not (now.has_data and now.agent):
            return None
        return self._stop(now)

    def resume(self) -> None:
        self.state, self._may_end_program = State.OPEN, False

    def advance(self, now: Signs) -> Order | None:
        if abs(now.cpu - self._cpu) >= _SOME_WORK:
            self._worked_at, self._cpu = now.at, now.cpu
        if self.state is State.OVER:
            return None
        if not (now.cli or now.agent or now.importer):
            return self._enter(State.OVER, Order.CANCEL)
        if not (now.cli or self.lost_cli or (now.finished and not now.has_data)):
            self.lost_cli, self._worked_at = True, now.at
            if order := self.save(now):
                return order
        if self.state is State.STOPPING:
            return self._while_stopping(now)
        if self.lost_cli:
            return self._without_cli(now)
        return None if now.cli or now.importer else self._enter(State.OVER, Order.CANCEL)

    def _enter(self, state: State, order: Order | None = None) -> Order | None:
        self.state = state
        return order

    def _stop(self, now: Signs) -> Order | None:
        self.was_stopped = True
        self._since = self._stopped_at = self._worked_at = now.at
        return self._enter(State.STOPPING, Order.STOP)

    def _is_working(self, now: Signs) -> bool:
        return now.at - self._worked_at < _PATIENCE

    def _while_stopping(self, now: Signs) -> Order | None:
        """nsys refuses a stop while it writes, so one that has returned does not mean that the report is there."""
        presumed = now.asking and self._is_working(now) and now.at - self._stopped_at < _UNSEEN_SECONDS
        writing = now.importer or (presumed if now.writing is None else now.writing)
        if not (writing or now.asking or (self.forced and now.has_data and now.cli)):
            return self._enter(State.SAVED)
        if writing and not now.stalled and (now.cli or self._is_working(now)):
            self._since = now.at
        if now.at - self._since < STOP_SECONDS:
            return None
        # nsys waits for a thread that is blocked in the driver. Without the program it writes what it has.
        if self._may_end_program and now.program and not self.forced:
            self.forced, self._since = True, now.at
            return Order.END_PROGRAM
        self.failed = True
        return self._enter(State.SAVED, Order.CANCEL)

    def _without_cli(self, now: Signs) -> Order | None:
        self.state = State.ORPHANED
        if not self._is_working(now):
            return self._enter(State.OVER, Order.CANCEL)
        if layout.is_collecting(now.answer) and not self.failed:
            return self._stop(now)
        if not now.importer and (not now.began or (now.answer and not layout.is_writing(now.answer))):
            idle = not (now.program or layout.is_collecting(now.answer))
            return self._enter(State.OVER, Order.SHUT_DOWN if idle else None)
        if now.asking or now.importer or now.at - self._since < _ASK_EVERY:
            return None
        self._since = now.at
        return Order.ASK
