"""Telling one long call from a loop that spends most of its time in one, and is caught there look after look."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from nsysdoc.host.stack_tools import Threads
from nsysdoc.model.process import Process
from nsysdoc.model.stacks import Activity, Obstacle
from nsysdoc.model.terms import Wait
from nsysdoc.observe.threads import with_stacks
from nsysdoc.stuck.activity import SeenThread

REREADS = 4


def reread(
    processes: Iterable[Process],
    leads: Iterable[SeenThread],
    read: Callable[[Sequence[int]], Mapping[int, Threads | Obstacle]],
) -> list[Process]:
    """Reads again each process whose lead computes just where it did at the look before, until that has moved."""
    by_pid = {process.pid: process for process in processes}
    computing = [lead for lead in leads if lead.doing.activity is Activity.RUNNING and lead.now.frames]
    for _ in range(REREADS):
        unmoved = {lead.process.pid for lead in computing if _has_not_moved(lead, by_pid.get(lead.process.pid))}
        for pid, found in read(sorted(unmoved)).items():
            if not isinstance(found, Obstacle):
                by_pid[pid] = with_stacks(by_pid[pid], found)
    return list(by_pid.values())


def _has_not_moved(lead: SeenThread, process: Process | None) -> bool:
    same = (thread for thread in (process.threads if process else ()) if thread.tid == lead.now.tid)
    return any(thread.wait is Wait.RUNNING and thread.frames == lead.now.frames for thread in same)
