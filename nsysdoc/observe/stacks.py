"""The probe that looks at a job's threads."""

import os
import time

from msgspec.structs import replace

from nsysdoc.host import proc, stack_tools
from nsysdoc.model.process import NSYS_ROLES, Process, Role, Sample
from nsysdoc.model.stacks import Look, Obstacle
from nsysdoc.model.terms import Phase
from nsysdoc.observe import threads
from nsysdoc.observe.channels import Channels
from nsysdoc.observe.lock_files import LockFiles
from nsysdoc.observe.members import Members
from nsysdoc.observe.native_frames import NativeFrames
from nsysdoc.observe.pace import Pace
from nsysdoc.observe.polling_threads import at_agreed_places
from nsysdoc.observe.probe import ProbeContext
from nsysdoc.observe.rereading import reread
from nsysdoc.observe.untorn_stacks import UntornStacks
from nsysdoc.stuck.activity import SeenThread
from nsysdoc.stuck.names import is_daemon, is_launcher, known
from nsysdoc.stuck.progress import Progress

MAX_PROCESSES = 512
_HELPERS_EVERY = 8  # looks, while all is well: one of them may have become a lead


class StackProbe:
    def __init__(self, pace: Pace, wake: int) -> None:
        """A look is given up once `wake` is readable."""
        self._pace, self._wake = pace, wake
        self._members, self._lock_files = Members(), LockFiles(wake)
        self._stacks = UntornStacks(wake)
        self._previous: Sample | None = None  # the latest look
        self._outside: set[str] = set()
        self._looks, self._paused = 0, False
        self._failed: set[int] = set()
        self._needed: set[int] = set()  # the processes whose stacks it has taken to see that all is well
        self._native = NativeFrames(pace.may_pause, wake)
        self._passed_ranks: dict[int, int | None] = {}
        self._standstill = 0  # the number of its first sample

    def __call__(self, sample: Sample, context: ProbeContext) -> Sample:
        before = context.before
        if self._pace.over or not context.recorded or sample.phase is not Phase.APP_RUN or not sample.living(Role.APP):
            return sample
        last_chance = context.thorough and (before.stall is not None or not self._looks)
        if not (last_chance or self._pace.is_due(sample.at, before.seconds_in_app, before.progress)):
            return sample
        began = _cpu_seconds()
        self._previous = sample = self._look(sample, before.progress, last_chance)
        self._pace.note(sample.at, _cpu_seconds() - began + context.judging)
        return sample

    def _look(self, sample: Sample, progress: Progress, last_chance: bool) -> Sample:
        self._outside = self._outside or {"", *proc.open_files(sample.processes[0].pid).values()}
        self._looks += 1
        at_leisure = progress.is_calm and not last_chance and self._looks % _HELPERS_EVERY > 0
        members, ranks = self._members.of(sample.living(Role.APP)[:MAX_PROCESSES], afresh=not at_leisure)
        self._needed |= {thread.process.pid for path in progress.paths.values() for thread in path.threads}
        self._needed &= {member.pid for member in members}
        skipped = set(progress.waits.job.processes) - self._needed if at_leisure and progress.waits else set()
        processes, whole = self._read(members, skipped, sample)
        still = None if progress.is_calm else progress.still
        if still is None or still.first.number != self._standstill:
            self._native = NativeFrames(self._pace.may_pause, self._wake)
            self._standstill = still.first.number if still else 0
            self._lock_files.forget()
        if still:
            processes = reread(processes, progress.paths, self._stacks.of)
        processes = at_agreed_places(processes, self._watched(processes, progress, sample.at), self._stacks.of)
        if still:
            processes = [self._lock_files.added_to(one, {member.pid for member in members}) for one in processes]
        settled = bool(still and (last_chance or sample.at - still.first.at >= self._pace.native_after))
        paused = bool(still and settled and self._native.read(still.threads, processes))
        versions = self._members.versions(members) if settled or last_chance else {}
        seen = {process.pid: self._native.added_to(self._with_rank(process)) for process in processes}
        # On busy cores a thread may come back to its wait only after the next look.
        look, self._paused = Look(self._looks, whole, paused or self._paused, ranks, versions), paused
        return replace(sample, processes=tuple(seen.get(one.pid, one) for one in sample.processes), look=look)

    def _read(self, members: list[Process], skipped: set[int], sample: Sample) -> tuple[list[Process], bool]:
        """Not whole if a process that py-spy could read before has failed it, as a running one does now and then."""
        parents = {member.ppid for member in members}
        aside = {one.pid for one in members[1:] if is_daemon(one)}
        aside |= {one.pid for one in members if one.pid in parents and is_launcher(one)}
        pythons = {member.pid for member in members if member.is_python} - aside
        stacks = self._stacks.of(sorted(pythons - skipped))
        counted = [one if one.threads else threads.with_threads(one, self._outside) for one in members]
        if self._previous:
            counted = threads.back_asleep(counted, self._previous, sample.at - self._previous.at, self._outside)
        channels, processes = Channels(counted, [one.pid for one in sample.living(*NSYS_ROLES)]), []
        for process in map(channels.added_to, counted):
            found = stacks.get(process.pid, [])
            processes.append(
                replace(process, obstacle=found) if isinstance(found, Obstacle) else threads.with_stacks(process, found)
            )
        failed, self._failed = self._failed, {pid for pid, found in stacks.items() if found is Obstacle.UNREADABLE}
        return processes, self._failed <= failed and not pythons & skipped

    def _watched(self, processes: list[Process], progress: Progress, at: float) -> list[SeenThread]:
        """The threads whose advance may count: every main thread, and those along the waits of the leads."""
        earlier, seconds = (self._previous.threads_by_id(), at - self._previous.at) if self._previous else ({}, 0.0)
        awaited = {thread.now.tid for path in progress.paths.values() for thread in path.threads}
        return [
            SeenThread(process, thread, earlier.get(thread.tid), seconds)
            for process in processes
            for thread in process.threads
            if thread.tid == process.pid or thread.tid in awaited
        ]

    def _with_rank(self, process: Process) -> Process:
        """Some launchers pass the rank only as an argument."""
        if process.rank is None and process.pid not in self._passed_ranks:
            for frame in process.threads[0].frames if process.threads else ():
                if variable := known().rank_arguments.get(f"{frame.file}:{frame.function}"):
                    found = stack_tools.variables(process.pid, process.pid, self._wake)
                    values = (value for *name, value in found if name == [frame.function, variable])
                    self._passed_ranks[process.pid] = next(map(int, filter(str.isdecimal, values)), None)
        return process if process.rank is not None else replace(process, rank=self._passed_ranks.get(process.pid))


def _cpu_seconds() -> float:
    times = os.times()
    return time.thread_time() + times.children_user + times.children_system
