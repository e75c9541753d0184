"""A job's threads at one look, and which of them lead: those whose advance is the job's advance."""

from collections.abc import Iterator
from functools import cached_property

from nsysdoc.model.process import Process, Role, Sample
from nsysdoc.model.stacks import Activity, Ranks
from nsysdoc.model.terms import Wait
from nsysdoc.nsys.layout import is_injected
from nsysdoc.stuck.activity import SeenThread, engine_part
from nsysdoc.stuck.names import is_daemon, is_launcher, known


class JobThreads:
    def __init__(self, before: Sample, now: Sample) -> None:
        self.before, self.now = before, now
        self.ranks = now.look.ranks if now.look else Ranks()
        self.processes = {app.pid: app for app in now.living(Role.APP) if app.threads}
        earlier = before.threads_by_id()
        self.of_process = {
            pid: [
                SeenThread(process, thread, earlier.get(thread.tid), now.at - before.at)
                for thread in process.threads
                if not is_injected(thread.name) and thread.wait is not Wait.GONE
            ]
            for pid, process in self.processes.items()
        }
        self.all = [thread for threads in self.of_process.values() for thread in threads]

    def ancestors(self, process: Process) -> list[Process]:
        """Nearest first."""
        found: list[Process] = []
        while (parent := self.processes.get(process.ppid)) and len(found) < len(self.processes):
            found.append(process := parent)
        return found

    def children(self, pid: int) -> list[int]:
        """With the programs of an nsys that it has started."""
        sessions = {cli.session for cli in self.now.living(Role.CLI) if cli.ppid == pid}
        return [
            one.pid
            for one in self.processes.values()
            if one.ppid == pid or (one.session in sessions and one.ppid not in self.processes)
        ]

    def descendants(self, pid: int) -> list[int]:
        found = [pid]
        for parent in found:
            found += [child for child in self.children(parent) if child not in found]
        return found[1:]

    @cached_property
    def main_leads(self) -> list[SeenThread]:
        """The main threads of the program, of each rank, and of each process of an engine."""
        pids = {process.pid for process in self._programs()}
        return [
            thread
            for pid, threads in self.of_process.items()
            for thread in threads[:1]
            if pid in pids
            or thread.stands_in(tuple(known().rank_arguments))
            or any(engine_part(one, "loops") for one in (thread.now, thread.before) if one)  # a reading may fail
        ]

    @cached_property
    def leads(self) -> list[SeenThread]:
        """Where the user's code waits for a lock, it was about to work, in whichever thread."""
        owners = {thread.now.tid: thread.now.owner for thread in self.all if thread.now.wait is Wait.LOCK}
        locked = (
            thread
            for thread in self.all
            if thread.doing.activity is Activity.LOCK and (thread.own_frames or owners.get(thread.now.owner))
        )
        return list(dict.fromkeys((*self.main_leads, *locked)))

    def _programs(self) -> Iterator[Process]:
        """For each rank, or else each session, the topmost processes that are neither launchers nor daemons."""
        everyone = list(self.processes.values())
        parents = {process.ppid for process in self.now.processes if not process.dead}
        able = {p.pid for p in everyone if not (is_daemon(p) and p is not everyone[0])}
        able -= {p.pid for p in everyone if p.pid in parents and is_launcher(p)}
        first = {process.session: process for process in reversed(everyone)}
        has_ranks = any(process.rank is not None for process in everyone)
        groups: dict[int, list[Process]] = {}
        for process in (p for p in everyone if p.pid in able and (p.rank is not None) == has_ranks):
            above = self.ancestors(process)
            is_orphan = not has_ranks and (above or [process])[-1] is not first[process.session]
            if not is_orphan and not any(one.pid in able and one.rank == process.rank for one in above):
                groups.setdefault(process.session if process.rank is None else process.rank, []).append(process)
        for group in groups.values():  # beside Python, the others are such as `tee`
            yield from [process for process in group if process.is_python] or group
        yield from everyone[:1] if not groups else ()
