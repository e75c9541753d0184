"""The probe of a job's stacks. Native frames are read once in each standstill, and no waiting thread is stopped."""

import os
import time
from collections.abc import Sequence

from msgspec.structs import replace

from nsysdoc.host import proc, stack_tools
from nsysdoc.model.process import Role, Sample
from nsysdoc.model.stacks import Activity, Look, Obstacle, ProcessLook
from nsysdoc.model.terms import Phase
from nsysdoc.observe import threads
from nsysdoc.observe.frames import native_names
from nsysdoc.observe.members import Member, Members
from nsysdoc.observe.pace import Pace
from nsysdoc.observe.probe import Occasion
from nsysdoc.stacks.activity import SeenThread
from nsysdoc.stacks.progress import Progress

MAX_PROCESSES, MAX_NATIVE_READS = 512, 8


class StackProbe:
    def __init__(self, pace: Pace, wake: int) -> None:
        """A look is given up once `wake` is readable."""
        self._pace, self._wake = pace, wake
        self._members = Members()
        self._outside: set[str] = set()
        self._looks = 0
        self._failed: set[int] = set()
        # What the native read in this standstill showed, by thread, or why it showed nothing, by process.
        self._native: dict[int, tuple[str, ...]] | None = None
        self._obstacles: dict[int, Obstacle] = {}

    def __call__(self, sample: Sample, occasion: Occasion) -> Sample:
        before = occasion.before
        if self._pace.over or not occasion.recorded or sample.phase is not Phase.APP_RUN or not sample.living(Role.APP):
            return sample
        last_chance = occasion.thorough and before.stall is not None
        if not (last_chance or self._pace.is_due(sample.at, before.seconds_in_app, before.progress)):
            return sample
        began = _cpu_seconds()
        look = self._look(sample, before.progress, last_chance)
        self._pace.note(sample.at, _cpu_seconds() - began)
        return replace(sample, look=look)

    def _look(self, sample: Sample, progress: Progress, last_chance: bool) -> Look:
        self._outside = self._outside or {"", *proc.open_files(sample.processes[0].pid).values()}
        everyone, ranks = self._members.of(sample.living(Role.APP)[:MAX_PROCESSES])
        # That one process moves is enough to know.
        members = [m for m in everyone if m.process.pid == progress.mover and not last_chance] or everyone
        processes, readable = self._read(members, [agent.pid for agent in sample.living(Role.AGENT)])
        still = progress.still
        if still is None:
            self._native, self._obstacles = None, {}
        settled = bool(
            still and (last_chance or (still.looks > 1 and sample.at - still.first.at >= self._pace.native_after))
        )
        paused = bool(still and settled and self._native is None and self._read_native(still.threads, processes))
        self._looks += 1
        versions = self._members.versions(everyone) if settled or last_chance else {}
        whole = len(members) == len(everyone) and readable
        return Look(self._looks, tuple(map(self._with_native, processes)), whole, paused, ranks, versions)

    def _read(self, members: Sequence[Member], agents: Sequence[int]) -> tuple[list[ProcessLook], bool]:
        """False if a process that py-spy could read before has failed it, as a running one does now and then."""
        pythons = [member.process.pid for member in members if member.is_python and not member.bystander]
        stacks = stack_tools.python_stacks(pythons, self._wake)
        sockets = threads.sockets_of(members[0].process.pid, agents)
        processes = []
        for member in members:
            process, found = threads.counted(member, self._outside, sockets), stacks.get(member.process.pid, [])
            processes.append(
                replace(process, obstacle=found) if isinstance(found, Obstacle) else threads.with_stacks(process, found)
            )
        failed, self._failed = self._failed, {pid for pid, found in stacks.items() if found is Obstacle.UNREADABLE}
        return processes, self._failed <= failed

    def _read_native(self, working: Sequence[SeenThread], processes: Sequence[ProcessLook]) -> bool:
        """True if waiting threads were paused for it."""
        self._native = {}
        readable = {process.pid for process in processes if not process.obstacle}
        wanted: dict[int, list[str]] = {}
        for thread in (thread for thread in working if thread.process.pid in readable and _needs_native(thread)):
            spins = thread.hot and not thread.woke  # so a stop is all but sure to find it outside any wait
            how = ":pause" if self._pace.may_pause else ":stop" if spins else ""
            wanted.setdefault(thread.process.pid, []).append(f"{thread.now.tid}{how}")
        for pid, stacks in stack_tools.native_stacks(dict(list(wanted.items())[:MAX_NATIVE_READS]), self._wake).items():
            if isinstance(stacks, Obstacle):
                self._obstacles[pid] = stacks
            else:
                self._native |= {tid: native_names(frames) for tid, frames in stacks.items()}
        return bool(wanted) and self._pace.may_pause

    def _with_native(self, process: ProcessLook) -> ProcessLook:
        if not self._native and not self._obstacles:
            return process
        known = tuple(replace(thread, native=(self._native or {}).get(thread.tid, ())) for thread in process.threads)
        return replace(process, threads=known, obstacle=process.obstacle or self._obstacles.get(process.pid))


def _needs_native(thread: SeenThread) -> bool:
    if thread.doing.activity is Activity.RUNNING:
        return thread.is_main or bool(thread.now.frames) or not any(one.frames for one in thread.process.threads)
    return thread.waits_in_native_code


def _cpu_seconds() -> float:
    times = os.times()
    return time.thread_time() + times.children_user + times.children_system
