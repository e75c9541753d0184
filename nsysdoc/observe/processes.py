"""The probe of a job's processes in /proc, which also settles each session's phase."""

import os
import time
from collections.abc import Collection

from msgspec.structs import replace

from nsysdoc.host import proc
from nsysdoc.model.process import Process, Role, Sample, Session, Thread
from nsysdoc.model.terms import Phase, Wait
from nsysdoc.model.views import NO_SESSION
from nsysdoc.nsys import layout
from nsysdoc.observe.native import libraries_on_stack
from nsysdoc.observe.probe import Occasion
from nsysdoc.observe.tree import Tree
from nsysdoc.observe.waits import signals_of, wait_of

MAX_THREADS = 512  # a process with more is not looked into, and so never called deadlocked
_MAY_SERVE = (Wait.POLL, Wait.EVENT, Wait.UNKNOWN)


class ProcessProbe:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._injected: dict[int, Thread] = {}
        self._outside: set[str] = set()

    def __call__(self, sample: Sample, occasion: Occasion) -> Sample:
        before = occasion.before.sample
        known = self._tree.processes(min((s.phase for s in sample.sessions), key=_rank, default=before.phase))
        sample = self._with_sessions(replace(sample, processes=tuple(known.values())), before)
        if known and not self._outside:
            self._outside = {"", *proc.open_files(next(iter(known))).values()}
        # Threads and sockets are costly, so they are read only where they could show a stall.
        running = {app.session for app in sample.having(Role.APP) if app.state != "Z"}
        running &= {NO_SESSION, *(session.id for session in sample.sessions if session.phase.in_app)}
        busy = _apps_are_busy(sample, before)
        wanted = [
            self._look_into(process, occasion.thorough, known.values())
            for process in known.values()
            if occasion.thorough or process.session not in running or (process.role is Role.APP and not busy)
        ]
        shown = known | {process.pid: process for process in wanted}
        if occasion.thorough or not sample.phase.before_app:
            shown |= _with_sockets(wanted)
        resting = (process for process in shown.values() if process.session not in running)
        shown |= {process.pid: replace(process, io=proc.io_bytes(process.pid)) for process in resting}
        return replace(sample, processes=tuple(shown.values()))

    def _with_sessions(self, sample: Sample, before: Sample) -> Sample:
        """The job is as far as the least advanced of its sessions."""
        logged, earlier = ({session.id: session for session in one.sessions} for one in (sample, before))
        numbers = {self._tree.sole_session, *(process.session for process in sample.processes if not process.dead)}
        sessions = tuple(
            _settled(logged.get(number) or _unlogged(earlier.get(number) or Session(number)), sample)
            for number in sorted(numbers - {NO_SESSION})
        )
        return replace(
            sample,
            sessions=sessions,
            phase=min((session.phase for session in sessions), key=_rank, default=Phase.APP_RUN),
            collecting=any(session.collecting for session in sessions),
            steps=sum(session.steps for session in sessions),
        )

    def _look_into(self, process: Process, thorough: bool, job: Collection[Process]) -> Process:
        pid = process.pid
        tids = proc.threads(pid)
        threads = []
        for tid in tids if len(tids) <= MAX_THREADS else ():
            if tid in self._injected and not thorough:
                threads.append(self._injected[tid])
                continue
            folder = f"/proc/{pid}/task/{tid}"
            fields = proc.status(folder)
            if "State" not in fields:
                continue
            if tid == pid:
                process = replace(process, signals=signals_of(fields))
            switches = int(fields.get("voluntary_ctxt_switches", 0)) + int(fields.get("nonvoluntary_ctxt_switches", 0))
            wait = wait_of(pid, tid, fields["State"][0], self._outside)
            threads.append(
                Thread(tid, fields["Name"], wait, proc.read(f"{folder}/wchan") if thorough else "", switches)
            )
            if process.role is Role.APP and layout.is_injected(fields["Name"]):
                self._injected[tid] = threads[-1]
        if len(self._injected) > 20_000:
            self._injected.clear()
        if thorough:
            age = max(time.clock_gettime(time.CLOCK_BOOTTIME) - self._tree.started[pid], 0.0)
            stack = (
                libraries_on_stack(pid)
                if process.role in (Role.CLI, Role.AGENT, Role.AGENT_LAUNCHER, Role.LAUNCHER)
                else ()
            )
            process = replace(process, stack=stack, libraries=_libraries(pid, job), age=round(age, 1))
        return replace(process, threads=tuple(threads))


def _rank(phase: Phase) -> int:
    return phase.rank


def _unlogged(session: Session) -> Session:
    return Session(session.id, session.phase)


def _settled(session: Session, sample: Sample) -> Session:
    """With what its processes add to its log; or, without a log, with what they alone show."""
    own = replace(sample, processes=tuple(process for process in sample.processes if process.session == session.id))
    if not session.logged:
        return replace(session, phase=max(session.phase, layout.phase_without_log(own), key=_rank))
    ended = session.phase is Phase.APP_RUN and not layout.primary(own, session.app_pid)
    return replace(session, phase=Phase.APP_EXIT) if ended else session


def _apps_are_busy(sample: Sample, before: Sample) -> bool:
    cpu = {process.pid: process.cpu for process in before.processes}
    return sum(app.cpu - cpu.get(app.pid, app.cpu) for app in sample.having(Role.APP)) > (sample.at - before.at) / 2


def _libraries(pid: int, job: Collection[Process]) -> tuple[str, ...]:
    own = (proc.link(f"/proc/{process.pid}/exe") for process in job if process.role in (Role.CLI, Role.AGENT))
    folder = os.path.dirname(next(filter(None, own), ""))
    paths = dict.fromkeys(area.path for area in proc.mappings(pid) if ".so" in area.path)
    return tuple(path for path in paths if layout.is_foreign(path, folder))[:200]


def _with_sockets(processes: list[Process]) -> dict[int, Process]:
    # Only a poll or accept can serve, and reading every descriptor of every sleeper costs too much.
    asked = [
        process
        for process in processes
        if process.role is not Role.APP
        or any(thread.wait in _MAY_SERVE and not layout.is_injected(thread.name) for thread in process.threads)
    ]
    table = proc.tcp_sockets(asked[0].pid) if asked else {}
    held = {p.pid: [table[name] for name in proc.open_files(p.pid).values() if name in table] for p in asked}
    inside = {socket.local for sockets in held.values() for socket in sockets}
    found = {}
    for process in asked:
        sockets = held[process.pid]
        listens = dict.fromkeys(s.local for s in sockets if s.listening)
        ports = {address.rpartition(":")[2] for address in listens}  # what it has accepted is no peer that it asks
        peers = [s.remote for s in sockets if s.local.rpartition(":")[2] not in ports and s.remote not in inside]
        found[process.pid] = replace(process, listens=tuple(listens), peers=tuple(peers))
    return found
