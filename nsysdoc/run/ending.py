"""Ending a living program as its owner would: not in the middle of a file, and through its main process."""

import signal
import time
from collections.abc import Callable, Sequence

from nsysdoc.host import polling
from nsysdoc.host.inherited import Interrupts
from nsysdoc.model.process import Process, Role
from nsysdoc.observe.writes import files_in_mid_write
from nsysdoc.run.job import Job

EXIT_SECONDS, SERVER_EXIT_SECONDS = 5.0, 30.0  # for a main process to obey the signal
_WORKERS_SECONDS = 1.0  # for what it has left behind
_NSYS_SECONDS = 2.0  # for an nsys that has its report to end by itself
_SHELLS = ("sh", "bash", "dash", "zsh", "ash", "ksh")
_GLANCE = 0.05


def end_gently(
    job: Job,
    interrupts: Interrupts,
    say: Callable[[str], None],
    write_seconds: float,
    exit_seconds: float = EXIT_SECONDS,
    number: int = signal.SIGTERM,
) -> None:
    """Whatever ignores this is left for `Job.kill`. A signal to nsysdoc cuts all the waiting short."""
    ending = _Ending(job, interrupts, say, write_seconds)
    ending.await_files()
    ending.signal(main_processes(job, ending.program()), number, exit_seconds)
    ending.signal(ending.program(), number, _WORKERS_SECONDS)
    if not ending.program() and all(one.states.was_stopped for one in job.open_sessions):
        job.keeper.wait(_NSYS_SECONDS)


def main_processes(job: Job, program: Sequence[Process]) -> list[Process]:
    """The first process of the command and of each session. A shell passes no signal on, so its children count too."""
    firsts = {job.keeper.child, *(app.pid for one in job.open_sessions if (app := one.program))}
    found: dict[int, Process] = {}
    for process in program:
        parent = found.get(process.ppid)
        if process.pid in firsts or (parent and _is_shell(parent)):
            found[process.pid] = process
    return list(found.values())


def _is_shell(process: Process) -> bool:
    return "".join(process.argv[:1]).rpartition("/")[2] in _SHELLS


class _Ending:
    def __init__(self, job: Job, interrupts: Interrupts, say: Callable[[str], None], write_seconds: float) -> None:
        self._job, self._interrupts, self._say, self._write_seconds = job, interrupts, say, write_seconds
        self._signals = len(interrupts.noted)
        self._write_deadline = time.monotonic() + write_seconds
        self._told: set[str] = set()

    def program(self) -> list[Process]:
        """Parents first."""
        processes = self._job.tree.processes(self._job.sample.phase).values()
        return [process for process in processes if process.role is Role.APP and process.state != "Z"]

    def await_files(self) -> None:
        while files := [path for process in self.program() for path in files_in_mid_write(process.pid)]:
            if not self._told.issuperset(files[:1]) and len(self._told) < 3:
                self._told.add(files[0])
                self._say(f"waiting up to {self._write_seconds:g} s for your program to finish writing {files[0]}")
            if time.monotonic() > self._write_deadline or not self._pause():
                self._say(f"your program is ended while it still writes {files[0]}, so that file may be cut short")
                self._write_deadline = 0.0
                return

    def signal(self, processes: Sequence[Process], number: int, seconds: float) -> None:
        for process in processes:
            self._job.tree.signal(process.pid, number)
            if process.state == "T":
                self._job.tree.signal(process.pid, signal.SIGCONT)
        pids, deadline = {process.pid for process in processes}, time.monotonic() + seconds
        while pids & {one.pid for one in self.program()} and time.monotonic() < deadline and self._pause():
            pass
        if self._write_deadline:  # a handler may well save a checkpoint
            self.await_files()

    def _pause(self) -> bool:
        polling.ready([], _GLANCE)
        return len(self._interrupts.noted) <= self._signals
