"""Where a thread waits that wakes on a timer to ask again. Caught awake, it would seem to have moved on."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from nsysdoc.host.stack_tools import Threads
from nsysdoc.model.process import Process, Thread
from nsysdoc.model.stacks import Obstacle
from nsysdoc.model.terms import Wait
from nsysdoc.observe.rereading import REREADS
from nsysdoc.observe.threads import with_stacks
from nsysdoc.stuck.activity import SeenThread
from nsysdoc.stuck.waits import LONG_TIMEOUT


def at_agreed_places(
    processes: Iterable[Process],
    watched: Iterable[SeenThread],
    read: Callable[[Sequence[int]], Mapping[int, Threads | Obstacle]],
) -> list[Process]:
    """Reads each polling thread that shows at a new place again, until one place has come twice in this look.

    The look before has no vote, or a thread that naps at several places would seem to stay at one.
    """
    by_pid = {process.pid: process for process in processes}
    doubted = {(one.process.pid, one.now.tid): [one.now.frames] for one in watched if _polls_at_a_new_place(one)}
    latest: dict[int, Thread] = {}
    for _ in range(REREADS):
        for pid, found in read(sorted({pid for pid, _ in doubted})).items():
            for thread in () if isinstance(found, Obstacle) else _threads_in(found, by_pid[pid]):
                if places := doubted.pop((pid, thread.tid), None):
                    latest[thread.tid] = thread
                    if thread.frames not in places:
                        doubted[pid, thread.tid] = [*places, thread.frames]
    return [replace(one, threads=tuple(latest.get(t.tid, t) for t in one.threads)) for one in by_pid.values()]


def _threads_in(reading: Threads, process: Process) -> list[Thread]:
    """One that this reading has missed says nothing of its place."""
    blank = replace(process, threads=tuple(replace(thread, frames=()) for thread in process.threads))
    return [thread for thread in with_stacks(blank, reading).threads if thread.frames]


def _polls_at_a_new_place(thread: SeenThread) -> bool:
    now, before = thread.now, thread.before
    naps = any(one.wait in (Wait.TIMER, Wait.POLL) and one.timeout <= LONG_TIMEOUT for one in (now, before) if one)
    return naps and not thread.hot and bool(now.frames) and not (before and before.frames == now.frames)
