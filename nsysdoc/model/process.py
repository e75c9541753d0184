"""What /proc shows of a run at one moment."""

import signal

from nsysdoc.model.terms import Frozen, Phase, Term


class Role(Term):
    CLI = "cli"
    HELPER = "helper"  # a program that nsys runs for itself, such as df
    AGENT_LAUNCHER = "agent-launcher"
    AGENT = "agent"
    IMPORTER = "importer"
    LAUNCHER = "launcher"
    TEE = "tee"
    APP = "app"


class Wait(Term):
    """What could wake a thread."""

    RUNNING = "running"
    TIMER = "timer"
    POLL = "poll"  # accept, or a poll with a timeout: the shape of a server's loop
    LOCK = "lock"  # a futex that only this run can release, with no timeout
    CHILD = "child"
    PIPE = "pipe"  # a pipe that only this run can write to, with no timeout
    INPUT = "input"  # standard input
    EVENT = "event"  # a poll with no timeout
    OUTSIDE = "outside"  # a socket, a signal, a file lock, shared memory
    DISK = "disk"
    STOPPED = "stopped"
    GONE = "gone"
    UNKNOWN = "unknown"


class Thread(Frozen, frozen=True):
    tid: int
    name: str
    wait: Wait
    wchan: str = ""
    switches: int = 0


class Signals(Frozen, frozen=True):
    """Masks as in /proc/PID/status: bit N-1 stands for signal N."""

    blocked: int = 0
    pending: int = 0
    caught: int = 0
    ignored: int = 0


def has_signal(mask: int, number: int) -> bool:
    return bool(mask >> (number - 1) & 1)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


class Process(Frozen, frozen=True):
    pid: int
    ppid: int
    name: str
    role: Role
    state: str
    cpu: float = 0.0  # seconds, with those of reaped children
    io: int = 0  # bytes read and written; only sampled while the report is made
    argv: tuple[str, ...] = ()
    threads: tuple[Thread, ...] = ()  # empty when they were not looked at
    signals: Signals = Signals()
    listens: tuple[str, ...] = ()
    peers: tuple[str, ...] = ()  # the far ends of its TCP connections outside the run
    libraries: tuple[str, ...] = ()  # neither nsys's own nor the C runtime; only in snapshots

    @property
    def dead(self) -> bool:
        """A zombie leader whose other threads still run is not dead."""
        return self.state in "ZX" and len(self.threads) <= 1


class Lock(Frozen, frozen=True):
    """nsys's session lock, while a process of the run holds it or waits for it."""

    path: str
    holder: int
    holder_name: str = ""
    holder_state: str = ""
    waiter: int | None = None
    state_size: int | None = None  # of the state file that the lock guards


class Sample(Frozen, frozen=True):
    at: float
    phase: Phase
    processes: tuple[Process, ...] = ()
    lock: Lock | None = None
    loopback: str = ""  # why 127.0.0.1 cannot be reached; only probed while the CLI connects
    collecting: bool = False
    output: int = 0  # bytes printed so far, where known
    steps: int = 0  # progress messages in the CLI's log so far

    def having(self, *roles: Role) -> list[Process]:
        return [process for process in self.processes if process.role in roles]

    def living(self, *roles: Role) -> list[Process]:
        return [process for process in self.having(*roles) if not process.dead]


NSYS_ROLES = tuple(role for role in Role if role is not Role.APP)
