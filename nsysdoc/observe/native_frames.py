"""The native frames of one standstill. Each thread's are read once, and with no wait broken."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from nsysdoc.host import stack_tools
from nsysdoc.model.process import Process
from nsysdoc.model.stacks import Activity, Obstacle
from nsysdoc.observe.frames import native_names
from nsysdoc.stuck.activity import SeenThread

MAX_PROCESSES, MAX_TRIES = 8, 3


class NativeFrames:
    """A try can give nothing: the reader was late, or a running thread had just waited, and so could not be stopped.

    Or it gives one nameless frame, because the thread was stopped in a stub from which there is no way to unwind.
    """

    def __init__(self, may_pause: bool, wake: int | None) -> None:
        self._may_pause, self._wake = may_pause, wake
        self._frames: dict[int, tuple[str, ...]] = {}  # by thread
        self._unwound: set[int] = set()
        self._obstacles: dict[int, Obstacle] = {}  # by process
        self._tries: Counter[int] = Counter()  # by process

    def read(self, held: Sequence[SeenThread], processes: Sequence[Process]) -> bool:
        """Of those threads whose frames are needed and still lacking. True if waiting threads were paused for it."""
        readable = {process.pid for process in processes if not process.obstacle} - self._obstacles.keys()
        lacking = [one for one in held if one.now.tid not in self._unwound and _needs_native(one)]
        pids = [thread.process.pid for thread in lacking if thread.process.pid in readable]
        allowed = list(dict.fromkeys((*self._tries, *pids)))[:MAX_PROCESSES]
        wanted = {
            pid: [self._request(thread) for thread in lacking if thread.process.pid == pid]
            for pid in allowed
            if pid in pids and self._tries[pid] < MAX_TRIES
        }
        self._tries.update(wanted.keys())
        for pid, stacks in stack_tools.native_stacks(wanted, self._wake).items():
            if isinstance(stacks, Obstacle):
                self._obstacles[pid] = stacks
            else:
                self._frames |= {tid: native_names(frames) for tid, frames in stacks.items()}
                self._unwound |= {tid for tid, frames in stacks.items() if frames[1:] or (frames and frames[0][0])}
        return bool(wanted) and self._may_pause

    def added_to(self, process: Process) -> Process:
        if process.pid not in self._tries:
            return process
        named = tuple(replace(thread, native=self._frames.get(thread.tid, ())) for thread in process.threads)
        return replace(process, threads=named, obstacle=process.obstacle or self._obstacles.get(process.pid))

    def _request(self, thread: SeenThread) -> str:
        spins = thread.hot and not thread.woke  # so a stop is all but sure to find it outside any wait
        return f"{thread.now.tid}{':pause' if self._may_pause else ':stop' if spins else ''}"


def _needs_native(thread: SeenThread) -> bool:
    if thread.doing.activity is Activity.RUNNING:
        return thread.is_main or bool(thread.now.frames) or not thread.process.is_python
    return thread.doing.is_native or (not thread.process.is_python and thread.doing.activity is Activity.LOCK)
