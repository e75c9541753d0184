"""Where a job's threads stand, what its GPUs and NCCL say, and the places at which it is stuck."""

from nsysdoc.model.terms import Frozen, Term
from nsysdoc.model.text import OwnText, UserText


class Origin(Term):
    OWN = "own"  # the user's code
    PACKAGE = "package"
    PYTHON = "python"  # the standard library


class Frame(Frozen, frozen=True):
    """Never its variables."""

    function: UserText
    file: UserText
    line: int
    origin: Origin = Origin.OWN
    source: UserText = ""  # only of the innermost frame, and the innermost of the user's own
    holds: tuple[UserText, ...] = ()  # in the user's own code: what the `with` blocks around that line have entered


class Obstacle(Term):
    """Why a process has no stacks."""

    REFUSED = "refused"
    UNREADABLE = "unreadable"  # py-spy does not understand this Python
    NO_PY_SPY = "no-py-spy"
    NO_LIBDW = "no-libdw"


class ChannelKind(Term):
    LISTENER = "listener"
    SOCKET = "socket"
    PIPE = "pipe"
    FILE_LOCK = "file-lock"


class Channel(Frozen, frozen=True):
    """A descriptor that a thread waits on, that listens, or that leads out of the job."""

    descriptor: int
    kind: ChannelKind
    peers: tuple[int, ...] = ()  # the job's processes at its other end
    address: UserText = ""  # of the other end, or the path of a lock
    holder: UserText = ""  # of a lock: the name and pid of the process
    traffic: int = 0  # bytes, both ways
    accepted: bool = False  # a client has opened it
    unanswered: float = 0.0  # seconds since that client spoke, if it spoke last
    unsent: int = 0  # bytes that the other end has not taken
    unheld_for: float = 0.0  # of a lock file that nobody here holds: its age in seconds


class Ranks(Frozen, frozen=True):
    total: int = 0
    here: int = 0  # how many of them were started within what is watched
    job: OwnText = ""  # a hash that is the same on all nodes of one job
    gone: tuple[int, ...] = ()  # only of merged looks, as is the next
    nodes: dict[UserText, tuple[int, ...]] = {}  # the ranks on each


class Look(Frozen, frozen=True):
    """Marks a sample in which the program's threads and stacks were read. Looks are fewer than samples."""

    number: int
    whole: bool = True  # otherwise some stacks were left out or could not be read
    paused: bool = False  # some threads were then paused for native frames, which wakes them
    ranks: Ranks = Ranks()
    versions: dict[OwnText, OwnText] = {}  # of Python, torch and NCCL; only in snapshots


class GpuUse(Frozen, frozen=True):
    pid: int
    busy: int


class Gpu(Frozen, frozen=True):
    index: int
    busy: int  # percent of the time in which a kernel ran
    memory: int  # percent of the time in which memory was read or written
    power: int = 0  # percent of its limit; 0 if the card states none
    shared: bool = False  # another job uses it too, or may
    uses: tuple[GpuUse, ...] = ()  # of each of the job's processes, where the card tells


class Peer(Frozen, frozen=True):
    """A process that NCCL names."""

    pid: int
    node: UserText = ""  # empty for a process of this job that can be seen from here
    rank: int | None = None  # of such a process, in the whole job


class Launched(Frozen, frozen=True):
    """So many ranks of one NCCL communicator, whose ranks disagree, have launched so many operations of one kind."""

    operation: OwnText
    count: int
    how_many: int
    group: OwnText = ""
    peers: tuple[Peer, ...] = ()  # NCCL leaves out those of a large majority


class Activity(Term):
    """What a thread is doing. In this order, one is likely to hold up the next."""

    EXITED = "exited"
    STOPPED = "stopped"
    LOCK = "lock"
    RUNNING = "running"  # hot, and nothing says that it waits
    SLEEPING = "sleeping"  # in a wait that will end by itself
    OUTSIDE = "outside"  # for a socket, a signal or a file lock
    INPUT = "input"
    WAITING = "waiting"  # for another thread or process of the job
    GPU = "gpu"
    COLLECTIVE = "collective"
    WORKING = "working"  # it advances
    IDLE = "idle"  # a server or an engine that waits for work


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
    waits_for: UserText = ""
    in_step: bool = False  # of an engine
    channel: Channel | None = None  # the connection or file lock that it waits on
    holds_gil: bool = False
    holder_waits_in: UserText = ""  # of the thread that has its lock
    forked: bool = False  # its process has not called exec since


class ThreadError(Frozen, frozen=True):
    error: UserText
    where: UserText


class SharedMemory(Frozen, frozen=True):
    size: int
    free: int
    refused: bool = False  # the job has printed that it got none


class Meeting(Frozen, frozen=True):
    """MASTER_ADDR, MASTER_PORT and WORLD_SIZE of a rank that waits in a rendezvous."""

    rank: int
    address: UserText
    port: UserText
    size: UserText


class Kernel(Frozen, frozen=True):
    name: UserText
    where: UserText = ""


class Clues(Frozen, frozen=True):
    """What is seen of a standstill beyond its threads."""

    thread_error: ThreadError | None = None
    shared_memory: SharedMemory | None = None
    meetings: tuple[Meeting, ...] = ()
    kernel: Kernel | None = None  # the one that runs
    own_name_unknown: bool = False  # the job has printed that the machine's name cannot be looked up
    lacks_resources: bool = False  # Ray has printed so


class Standstill(Frozen, frozen=True):
    """A job that makes no progress."""

    seconds: float
    places: tuple[Place, ...] = ()  # first the one that holds the others up
    may_end: bool = False  # its waits end in a sleep or outside the job, so it is not proven a hang
    unanswered: float = 0.0  # seconds for which a request has waited
    gpus: tuple[Gpu, ...] = ()
    nccl: tuple[Launched, ...] = ()
    nccl_lost: tuple[Peer, ...] = ()
    clues: Clues = Clues()
    ranks: Ranks = Ranks()
    obstacle: Obstacle | None = None
    versions: dict[OwnText, OwnText] = {}
