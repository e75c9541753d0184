"""Everything that was learned in one go: the input of every verdict."""

from nsysdoc.model.command import Command
from nsysdoc.model.terms import Frozen, Term
from nsysdoc.model.trial import Trial


class Folder(Frozen, frozen=True):
    path: str
    exists: bool = False
    writable: bool = False
    free: int | None = None
    owner: int | None = None
    problem: str = ""  # why it is not writable


class Install(Frozen, frozen=True):
    path: str
    version: str = ""
    importer: str = ""
    importer_error: str = ""  # what the loader says, in the user's environment
    importer_error_clean: str = ""  # the same with an empty environment


class OutputState(Term):
    FREE = "free"
    EXISTS = "exists"
    NO_FOLDER = "no-folder"
    UNWRITABLE = "unwritable"


class Output(Frozen, frozen=True):
    """Where the user asked for the report."""

    path: str = ""
    state: OutputState = OutputState.FREE


class Rank(Frozen, frozen=True):
    launcher: str
    rank: int
    size: int


class Host(Frozen, frozen=True):
    nsys: Install = Install("")
    other_installs: tuple[Install, ...] = ()
    flags: tuple[str, ...] = ()  # those that this nsys lists in its help
    status: str = ""  # nsys status -e
    gpus: tuple[str, ...] = ()
    driver: str = ""
    driver_cuda: str = ""  # the newest CUDA that the driver supports
    nsys_cuda: str = ""  # the newest CUDA that nsys has a CUPTI for
    nvml: str = ""
    nvml_target: str = ""  # with links resolved
    name: str = ""
    system: str = ""
    kernel: str = ""
    machine: str = ""
    container: tuple[str, ...] = ()
    uid: int = 0
    capabilities: tuple[str, ...] = ()  # those that matter to profiling
    seccomp: int | None = None
    perf_paranoid: int | None = None
    limits: dict[str, tuple[int, int]] = {}  # soft and hard; -1 is unlimited
    memory_limit: int | None = None
    ignored_signals: tuple[int, ...] = ()
    blocked_signals: tuple[int, ...] = ()
    system_preloads: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    tmpdir: Folder = Folder("")
    tmp: Folder = Folder("")
    shm: Folder = Folder("")
    state_folder: Folder = Folder("")  # or the nearest part of its path that exists
    state_files: dict[str, int] = {}
    lock_holder: str = ""  # only `check` looks
    loopback: str = ""  # why 127.0.0.1 cannot be reached
    spare_folder: str = ""  # where a fix may make a folder of its own
    output: Output = Output()
    stdin: str = ""
    rank: Rank | None = None
    unanswered: tuple[str, ...] = ()  # probes that did not return in time


class Source(Term):
    DIAGNOSE = "diagnose"
    PROFILE = "profile"
    ATTACH = "attach"
    CHECK = "check"


class Record(Frozen, frozen=True):
    source: Source
    command: Command
    host: Host = Host()
    trials: tuple[Trial, ...] = ()
    stopped_by: str = ""  # the signal or limit that ended the search early
