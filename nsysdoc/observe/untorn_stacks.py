"""Python stacks that can be trusted. One that is read while its thread runs may be torn, and pass for an advance."""

from collections.abc import Sequence

from nsysdoc.host import stack_tools
from nsysdoc.host.stack_tools import Threads
from nsysdoc.model.stacks import Obstacle

_USUAL_ROOTS = ("<module>", "_run_module_as_main")
_MORE_TRIES = 2


class UntornStacks:
    """A torn stack breaks off early. So a main thread's unusual outermost function counts once it is read twice."""

    def __init__(self, wake: int) -> None:
        self._wake = wake
        self._roots: dict[int, str] = {}  # the latest unusual one of each process

    def of(self, pids: Sequence[int]) -> dict[int, Threads | Obstacle]:
        stacks: dict[int, Threads | Obstacle] = {}
        for _ in range(1 + _MORE_TRIES):
            stacks |= stack_tools.python_stacks(pids, self._wake)
            roots = {pid: _root(pid, stacks[pid]) for pid in pids}
            unusual = {pid: root for pid, root in roots.items() if root is not None and root not in _USUAL_ROOTS}
            pids = [pid for pid, root in unusual.items() if root != self._roots.get(pid)]
            self._roots = {pid: root for pid, root in self._roots.items() if pid not in roots} | unusual
        return stacks | dict.fromkeys(pids, Obstacle.UNREADABLE)


def _root(pid: int, threads: Threads | Obstacle) -> str | None:
    """Empty for a main thread without frames, and None where nothing was read."""
    if isinstance(threads, Obstacle):
        return None
    mains = (one for one in threads if one.get("os_thread_id") == pid or one.get("thread_name") == "MainThread")
    return next((str(main["frames"][-1]["name"]) for main in mains if main["frames"]), "")
