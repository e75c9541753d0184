"""Sampling the processes of one run."""

import os
from collections.abc import Collection

from msgspec.structs import replace

from nsysdoc.host import proc
from nsysdoc.host.waits import wait_of
from nsysdoc.model.process import Lock, Process, Role, Thread, Wait
from nsysdoc.model.terms import Phase
from nsysdoc.nsys import layout

MAX_THREADS = 512  # a process with more is not looked into, and so never called deadlocked


class Tree:
    """Follows `roots` and all that descends from them. A `keeper` is followed but not shown."""

    def __init__(self, roots: Collection[int], *, keeper: int | None = None, has_nsys: bool = True) -> None:
        self._keeper = keeper
        self._has_nsys = has_nsys
        self._ours = {*roots, *([keeper] if keeper else [])}
        self._strangers: set[int] = set()
        self._known: dict[int, Process] = {}
        self._injected: dict[int, Thread] = {}
        self._outside: set[str] = set()
        self._at = 0.0

    def sample(self, at: float, phase: Phase, *, thorough: bool = False) -> tuple[Process, ...]:
        """Threads and sockets are costly, so they are read only where they could show a stall."""
        before, elapsed, self._at = self._known, at - self._at, at
        self._known = self._identify(self._descendants(), phase)
        apps = [process for process in self._known.values() if process.role is Role.APP]
        busy = sum(app.cpu - before[app.pid].cpu for app in apps if app.pid in before) > elapsed / 2
        in_app = phase.in_app and any(app.state != "Z" for app in apps)
        wanted = [p for p in self._known.values() if thorough or not in_app or (p.role is Role.APP and not busy)]
        if wanted and not self._outside:
            self._outside = {"", *proc.open_files(min(self._known)).values()}
        shown = self._known | {process.pid: self._look_into(process, thorough) for process in wanted}
        if thorough or not phase.before_app:
            shown |= self._with_sockets([shown[process.pid] for process in wanted])
        if not in_app:
            shown = {pid: replace(process, io=proc.io_bytes(pid)) for pid, process in shown.items()}
        return tuple(shown.values())

    def _descendants(self) -> dict[int, proc.Stat]:
        alive = proc.pids()
        self._strangers &= alive  # a stranger can never become a descendant, so each is read only once
        stats = {pid: stat for pid in sorted(alive - self._strangers) if (stat := proc.stat(pid))}
        ours = self._ours & stats.keys()
        while more := {pid for pid, stat in stats.items() if stat.ppid in ours} - ours:
            ours |= more
        # One whose parent has only just died may be about to be adopted: look again next time.
        placed = stats.keys() | self._strangers | {0}
        self._strangers |= {pid for pid, stat in stats.items() if pid not in ours and stat.ppid in placed}
        self._ours = ours
        return dict(sorted(((pid, stats[pid]) for pid in ours - {self._keeper}), key=lambda e: (e[1].started, e[0])))

    def _identify(self, stats: dict[int, proc.Stat], phase: Phase) -> dict[int, Process]:
        found: dict[int, Process] = {}
        for pid, stat in stats.items():
            old = self._known.get(pid)
            role: Role
            if old and old.role is Role.APP and old.name == stat.name != "nsys-launcher":
                role, argv = old.role, old.argv
            else:
                argv = proc.argv(pid)
                parent = found[stat.ppid].role if stat.ppid in found else None
                is_nsys = "nsys" in (stat.name, os.path.basename(proc.link(f"/proc/{pid}/exe")))
                role = (
                    (layout.role_of(stat.name, argv, parent, is_nsys=is_nsys) if self._has_nsys else Role.APP)
                    or (old and old.role)
                    or (Role.HELPER if phase.before_app else Role.APP)
                )
                role, argv = (old.role, old.argv) if old and not argv else (role, argv)
            # A zombie leader with live threads keeps a placeholder for each, so that it is not taken for dead.
            threads = (Thread(pid, stat.name, Wait.UNKNOWN),) * 2 if stat.state == "Z" and stat.threads > 1 else ()
            found[pid] = Process(pid, stat.ppid, stat.name, role, stat.state, stat.cpu, argv=argv, threads=threads)
        return found

    def _look_into(self, process: Process, thorough: bool) -> Process:
        pid = process.pid
        tids = sorted(map(int, proc.listdir(f"/proc/{pid}/task")), key=lambda tid: (tid != pid, tid))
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
                process = replace(process, signals=proc.signals(fields))
            switches = int(fields.get("voluntary_ctxt_switches", 0)) + int(fields.get("nonvoluntary_ctxt_switches", 0))
            wait = wait_of(pid, tid, fields["State"][0], self._outside)
            wchan = proc.read(f"{folder}/wchan") if thorough else ""
            threads.append(Thread(tid, fields["Name"], wait, wchan, switches))
            if process.role is Role.APP and layout.is_injected(fields["Name"]):
                self._injected[tid] = threads[-1]
        if len(self._injected) > 20_000:
            self._injected.clear()
        return replace(process, threads=tuple(threads), libraries=self.libraries(pid) if thorough else ())

    def libraries(self, pid: int) -> tuple[str, ...]:
        own = (proc.link(f"/proc/{p.pid}/exe") for p in self._known.values() if p.role in (Role.CLI, Role.AGENT))
        folder = os.path.dirname(next(filter(None, own), ""))
        paths = dict.fromkeys(area.path for area in proc.mappings(pid) if ".so" in area.path)
        return tuple(path for path in paths if layout.is_foreign(path, folder))[:200]

    def _with_sockets(self, processes: list[Process]) -> dict[int, Process]:
        # Only a poll or accept can serve, and reading every descriptor of every sleeper costs too much.
        polling = (Wait.POLL, Wait.EVENT, Wait.UNKNOWN)
        asked = [
            process
            for process in processes
            if process.role is not Role.APP
            or any(thread.wait in polling and not layout.is_injected(thread.name) for thread in process.threads)
        ]
        table = proc.tcp_sockets(asked[0].pid) if asked else {}
        held = {p.pid: [table[name] for name in proc.open_files(p.pid).values() if name in table] for p in asked}
        inside = {socket.local for sockets in held.values() for socket in sockets}
        found = {}
        for process in asked:
            sockets = held[process.pid]
            listens = dict.fromkeys(s.local for s in sockets if s.listening)
            peers = [s.remote for s in sockets if s.local not in listens and s.remote not in inside]
            found[process.pid] = replace(process, listens=tuple(listens), peers=tuple(peers))
        return found


def session_lock(processes: Collection[Process]) -> Lock | None:
    """nsys's session lock, if one of these processes waits for it or holds it."""
    ours = {process.pid for process in processes if process.role is not Role.APP}
    locks = proc.file_locks()
    for lock in sorted((lock for lock in locks if lock.pid in ours), key=lambda lock: not lock.waiting):
        path = next((p for p in proc.open_files(lock.pid).values() if layout.LOCK_NAME in p), "")
        if path and _stat_field(path, "st_ino") in (lock.inode, None):
            holder = next((other.pid for other in locks if other.file == lock.file and not other.waiting), 0)
            stat = proc.stat(holder)
            size = _stat_field(layout.state_file_of(path), "st_size")
            waiter = lock.pid if lock.waiting else None
            return Lock(path, holder, stat.name if stat else "", stat.state if stat else "", waiter, size)
    return None


def _stat_field(path: str, field: str) -> int | None:
    try:
        return int(getattr(os.stat(path), field))
    except OSError:
        return None


def has_cuda_context(pid: int) -> bool:
    """CUDA starts this thread with a context. Unlike a device file, a thread is not inherited by a fork."""
    return any(
        proc.read(f"/proc/{pid}/task/{tid}/comm") == "cuda-EvtHandlr\n" for tid in proc.listdir(f"/proc/{pid}/task")
    )
