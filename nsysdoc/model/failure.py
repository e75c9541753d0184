"""How the processes of a job have failed."""

from nsysdoc.model.stacks import Frame
from nsysdoc.model.terms import Frozen, Term
from nsysdoc.model.text import OwnText, UserText

CRASH_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGSYS")


class NativeFrame(Frozen, frozen=True):
    function: UserText = ""
    library: UserText = ""


class Witness(Term):
    """Where a failure is known from."""

    EXIT = "exit"  # a launcher's line, or an exit status
    FATAL_TEXT = "fatal-text"  # what a process printed as it died
    LOGGED_TEXT = "logged-text"  # a traceback that the process may have survived
    HELD = "held"  # the thread was held as it crashed


class Failure(Frozen, frozen=True):
    """Of one process. Frames are innermost first."""

    witness: Witness
    signal: OwnText = ""
    error: UserText = ""
    exit_code: int = 0
    rank: int | None = None
    pid: int | None = None
    name: UserText = ""
    frames: tuple[Frame, ...] = ()
    native: tuple[NativeFrame, ...] = ()
    in_other_thread: bool = False  # the thread has no Python frames, so `frames` are the main thread's
    stack_overflow: bool = False
    kernel: UserText = ""
