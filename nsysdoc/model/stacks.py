"""Where a job's threads stand, what its GPUs and NCCL say, and the places at which it is stuck."""

from nsysdoc.model.terms import Frozen, Term, Wait
from nsysdoc.model.text import OwnText, UserText


class Origin(Term):
    OWN = "own"  # the user's code
    PACKAGE = "package"
    PYTHON = "python"  # the standard library


class Loop(Term):
    """The kind of loop that a line stands in, read from its source."""

    HEARTBEAT = "heartbeat"  # it only logs and sleeps, until it is told to stop
    POLL = "poll"  # it asks again and again for something that would end it
    PERIODIC = "periodic"  # any other `while` that neither a clock nor a counter ends
    BOUNDED = "bounded"


class Frame(Frozen, frozen=True):
    """Never its variables."""

    function: UserText
    file: UserText
    line: int
    origin: Origin = Origin.OWN
    source: UserText = ""  # only of the innermost frame, and the innermost of the user's own
    loop: Loop | None = None
    loop_line: int = 0


class ThreadLook(Frozen, frozen=True):
    tid: int
    name: UserText
    wait: Wait
    cpu: float = 0.0
    switches: int = 0
    faults: int = 0
    read: int = 0
    written: int = 0
    frames: tuple[Frame, ...] = ()  # Python's, innermost first
    native: tuple[UserText, ...] = ()  # the functions that the innermost of those has called, innermost first
    holds_gil: bool = False


class Obstacle(Term):
    """Why a process has no stacks."""

    REFUSED = "refused"
    UNREADABLE = "unreadable"  # py-spy does not understand this Python
    NO_PY_SPY = "no-py-spy"
    NO_GDB = "no-gdb"  # only in format 2
    NO_LIBDW = "no-libdw"


class ProcessLook(Frozen, frozen=True):
    pid: int
    ppid: int
    name: UserText
    threads: tuple[ThreadLook, ...] = ()  # the main one first, and none of nsys's
    rank: int | None = None
    bystander: bool = False  # a launcher, or a tool that runs beside the job: it counts only while it computes
    listens: bool = False
    connections: int = 0  # over TCP, but for those to nsys
    received: int = 0  # bytes, over its open TCP connections
    awaits_signal: bool = False  # it handles a signal that a timer or another program might send
    obstacle: Obstacle | None = None
    traced: bool = False  # it has a connection to nsys's agent, as each process under nsys inherits one


class Ranks(Frozen, frozen=True):
    total: int = 0
    here: int = 0  # how many of them were started within what is watched


class Look(Frozen, frozen=True):
    """One look at the threads of a job. Looks are fewer than samples."""

    number: int
    processes: tuple[ProcessLook, ...] = ()
    whole: bool = True  # otherwise it covers only the process that had last been seen to move
    paused: bool = False  # some threads were then paused for native frames, which wakes them
    ranks: Ranks = Ranks()
    versions: dict[OwnText, OwnText] = {}  # of Python, torch and NCCL; only in snapshots


class Gpu(Frozen, frozen=True):
    index: int
    busy: int  # percent of the time in which a kernel ran
    memory: int  # percent of the time in which memory was read or written
    power: int = 0  # percent of its limit

    @property
    def works(self) -> bool:
        """A kernel that spins while it waits keeps the GPU busy, but moves no data and draws no more than idling."""
        return self.busy > 0 and (self.memory > 0 or self.power >= 35)


class Launched(Frozen, frozen=True):
    """So many ranks of one NCCL communicator, whose ranks disagree, have launched so many operations of one kind."""

    operation: OwnText
    count: int
    how_many: int
    ranks: tuple[int, ...] = ()  # NCCL leaves out those of a large majority


class Activity(Term):
    """What a thread that stays in one place is doing. In this order, one is likely to hold up the next."""

    EXITED = "exited"
    STOPPED = "stopped"
    LOCK = "lock"
    RUNNING = "running"  # hot, and nothing says that it waits
    SLEEPING = "sleeping"  # in one wait, which will end by itself
    POLLING = "polling"
    OUTSIDE = "outside"  # for a socket, a signal or a file lock
    INPUT = "input"
    WAITING = "waiting"  # for another thread or process of the job
    GPU = "gpu"
    COLLECTIVE = "collective"
    SERVING = "serving"
    CHORE = "chore"  # it wakes now and then, and might just be the one that others wait for
    BACKGROUND = "background"


class Place(Frozen, frozen=True):
    """Threads that stand at the same place. The frame is the innermost of the user's, or else of a package."""

    activity: Activity
    waits_in: UserText
    ranks: tuple[int, ...] = ()
    pids: tuple[int, ...] = ()
    file: UserText = ""
    line: int = 0
    function: UserText = ""
    source: UserText = ""
    program: UserText = ""
    stack: tuple[UserText, ...] = ()  # innermost first
    depth: int = 0  # how far its process is below the job's first


class Standstill(Frozen, frozen=True):
    """A job that makes no progress."""

    seconds: float
    places: tuple[Place, ...] = ()  # first the one that holds the others up
    gpus: tuple[Gpu, ...] = ()
    nccl: tuple[Launched, ...] = ()
    ranks: Ranks = Ranks()
    obstacle: Obstacle | None = None
    versions: dict[OwnText, OwnText] = {}
