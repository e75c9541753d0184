"""One run: what was planned, and what was seen."""

from nsysdoc.model.command import Changes
from nsysdoc.model.process import Role, Sample
from nsysdoc.model.terms import Finding, Frozen, Phase, Term


class Purpose(Term):
    FIRST = "your command"
    REPEAT = "repeat"
    ALL_OFF = "every flag off"
    STAND_IN = "stand-in"
    CONTROL = "without nsys"
    REMEDY = "remedy"
    BISECT = "bisect"
    VERIFY = "verify"
    REDUCE = "reduce"  # in search of the fewest flags that still fail
    ACCOMPLICE = "environment"  # in search of what a flag's fault needs from the environment
    MATRIX = "ladder"


class Plan(Frozen, frozen=True):
    purpose: Purpose
    changes: Changes = ()
    stand_in: bool = False
    against: int = 0  # the number of the failed trial that this one follows up
    full_log: bool = False
    limits: tuple[tuple[str, float], ...] = ()  # time limits that earlier trials justify shortening
    row: str = ""  # its name in NVIDIA's ladder

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for plans that run the same thing."""
        return frozenset(self.changes), self.stand_in, self.purpose is Purpose.CONTROL, self.row


class StallKind(Term):
    LOST_SIGNAL = "lost-signal"
    LOCK_WAIT = "lock-wait"
    LOCK_KEPT = "lock-kept"
    HELPER = "helper"
    LOOPBACK = "loopback"
    DEADLOCK = "deadlock"
    STOPPED = "stopped"
    INJECTED_THREADS = "injected-threads"
    ORPHANS = "orphans"
    LAUNCHER_DIED = "launcher-died"
    NETWORK = "network"
    IDLE = "idle"
    TIMEOUT = "timeout"


class Stall(Frozen, frozen=True):
    kind: StallKind
    phase: Phase
    at: float
    held: float  # for how long the state had lasted
    proven: bool  # False: only a time limit ran out


class Rest(Term):
    """Why a run that showed no fault was not watched to its end."""

    SERVING = "serving"
    READY = "ready"
    OBSERVED = "observed"
    INPUT = "input"
    WAITING = "waiting"
    QUIET = "quiet"
    BUSY = "busy"
    WORKING = "working"  # busy, and still printing or starting processes


class Mark(Frozen, frozen=True):
    phase: Phase
    at: float


class Span(Frozen, frozen=True):
    """The life of one process, as far as sampling saw it."""

    pid: int
    name: str
    role: Role
    start: float
    end: float


class LogFacts(Frozen, frozen=True):
    """What the CLI's log says."""

    version: str = ""
    phase: Phase | None = None
    state: str = ""  # the session's last state
    collected: bool = False
    app_pid: int | None = None
    app_ended: bool = False
    app_failed: bool = False
    finished: bool = False
    reports: tuple[str, ...] = ()
    streams: tuple[str, ...] = ()  # .qdstrm files
    misplaced: bool = False  # the output file could not be made
    milestones: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()  # without those that healthy runs log too
    last: str = ""
    session: str = ""  # its number
    exec_error: str = ""  # why nsys-launcher could not become the app; from the launcher's log


class ReportState(Term):
    GOOD = "good"
    MISSING = "missing"
    ELSEWHERE = "elsewhere"
    STREAM_ONLY = "stream-only"
    DAMAGED = "damaged"


class Report(Frozen, frozen=True):
    state: ReportState
    path: str = ""
    size: int = 0
    detail: str = ""
    kernels: int = 0
    complete: bool = True
    findings: tuple[Finding, ...] = ()


class Trial(Frozen, frozen=True):
    number: int
    plan: Plan
    command: str
    seconds: float
    marks: tuple[Mark, ...] = ()
    exit_code: int | None = None  # negative for a signal; None if it did not end by itself
    stall: Stall | None = None
    rest: Rest | None = None
    rested_after: float = 0.0  # how long the app had been in that state
    cut_short: bool = False  # by a signal or the budget
    snapshot: Sample | None = None
    spans: tuple[Span, ...] = ()
    log: LogFacts = LogFacts()
    report: Report | None = None
    output: str = ""  # the end of what was printed
    stacks: str = ""
    missed_ready: bool = False  # --ready was given, and never matched
    overheard: tuple[tuple[str, ...], ...] = ()  # words in which to look for secrets; never stored in a bundle

    @property
    def phase(self) -> Phase:
        return self.marks[-1].phase if self.marks else Phase.PREFLIGHT

    @property
    def app_started(self) -> bool:
        return any(not mark.phase.before_app for mark in self.marks)
