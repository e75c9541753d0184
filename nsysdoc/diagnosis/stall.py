"""Telling a stuck run from a slow one, from samples alone."""

import signal
from collections.abc import Iterator
from typing import NamedTuple

from nsysdoc.config import Limits
from nsysdoc.model.process import NSYS_ROLES, Process, Role, Sample, Thread, Wait, has_signal
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import Rest, Stall, StallKind
from nsysdoc.nsys import launchers
from nsysdoc.nsys.layout import is_injected

IDLE_SHARE = 0.08  # of one core
IDLE_SLACK = 0.035  # CPU time comes in ticks of 10 ms
_CLOSED = (Wait.LOCK, Wait.CHILD, Wait.PIPE, Wait.GONE)
_UNTIMED = (*_CLOSED, Wait.INPUT, Wait.EVENT, Wait.OUTSIDE)
# A program that handles one of these may be waiting for it.
_WAKING = (signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGIO)


class _State(NamedTuple):
    """Something that is true of the run now, and what it means once it has lasted `after` seconds."""

    meaning: StallKind | Rest
    after: float
    proven: bool = False


class Judge:
    """Takes a run's samples in order. Evidence is believed in about a second; time limits are the fallback."""

    def __init__(self, limits: Limits, *, lingers: bool = False) -> None:
        """`lingers`: nsys was told to go on collecting while there is no app."""
        self._limits, self._lingers = limits, lingers
        self._previous = Sample(0.0, Phase.PREFLIGHT)
        self._since: dict[_State, float] = {}
        self._burn = 0.0
        self._progressed = self._phase_began = 0.0

    def see(self, sample: Sample) -> tuple[Stall | None, tuple[Rest, float] | None]:
        """The stall that the run is in, and the reason to stop watching a sound app with how long it has held."""
        if sample.phase is not self._previous.phase:
            self._since, self._phase_began = {}, sample.at
        states = list(self._states(sample))
        self._since = {state: self._since.get(state, sample.at) for state in states}
        self._previous = sample
        stall, rest = None, None
        for state in reversed(states):
            held = sample.at - self._since[state]
            if held < state.after:
                continue
            if isinstance(state.meaning, StallKind):
                stall = Stall(state.meaning, sample.phase, round(sample.at, 2), round(held, 2), state.proven)
            elif state.meaning is Rest.BUSY and sample.at - self._progressed < held / 3:
                rest = Rest.WORKING, held
            else:
                rest = state.meaning, held
        return stall, rest

    def _states(self, sample: Sample) -> Iterator[_State]:
        """Most telling first."""
        watched = sample.living(Role.APP) if sample.phase.in_app else []
        watched = watched or sample.living(*(Role if sample.phase.before_app else NSYS_ROLES))
        idle = self._is_idle(sample, watched)
        yield from self._lock(sample)
        if sample.phase.before_app:
            yield from self._startup(sample, idle)
        elif sample.phase.in_app and sample.living(Role.APP):
            yield from self._app(sample, watched, idle)
        elif not (self._lingers and sample.phase.in_app):
            yield from self._wrapping_up(sample, watched, idle)

    def _is_idle(self, sample: Sample, watched: list[Process]) -> bool:
        before = {process.pid: process for process in self._previous.processes}
        used = sum(max(p.cpu - before[p.pid].cpu, 0) if p.pid in before else p.cpu for p in watched)
        # A leaky bucket: it forgives the odd tick, and a long rest earns no credit.
        self._burn = max(self._burn + used - IDLE_SHARE * (sample.at - self._previous.at), 0)
        burning, self._burn = self._burn > IDLE_SLACK, min(self._burn, IDLE_SLACK)
        # On loaded cores a thread can want the CPU for a long time without getting a tick of it.
        starved = any(_runnable(p) & _runnable(before[p.pid]) for p in watched if p.pid in before)
        if sample.output != self._previous.output or any(p.pid not in before for p in watched):
            self._progressed = sample.at
        return not burning and not starved

    def _lock(self, sample: Sample) -> Iterator[_State]:
        if lock := sample.lock:
            kind = StallKind.LOCK_KEPT if lock.waiter is None else StallKind.LOCK_WAIT
            proven = lock.state_size == 0 or lock.holder_state in ("T", "t")
            yield _State(kind, self._limits.proof if proven else self._limits.lock, proven)

    def _startup(self, sample: Sample, idle: bool) -> Iterator[_State]:
        limits = self._limits
        clis = sample.living(Role.CLI)
        if sample.phase is Phase.AGENT_START and clis and not any(map(_runnable, clis)):
            zombie = any(launcher.dead for launcher in sample.having(Role.AGENT_LAUNCHER))
            # With SIGCHLD ignored the kernel reaps the launcher, and nsys is not told either.
            unseen = not sample.having(Role.AGENT_LAUNCHER) and has_signal(clis[-1].signals.ignored, signal.SIGCHLD)
            if zombie or unseen:
                yield _State(StallKind.LOST_SIGNAL, limits.lost_signal, True)
            elif not sample.having(Role.AGENT_LAUNCHER):
                yield _State(StallKind.LOST_SIGNAL, limits.proof * 2)
        if sample.phase is Phase.AGENT_CONNECT and sample.loopback:
            yield _State(StallKind.LOOPBACK, limits.proof, True)
        if idle:
            if _deadlocked(sample.living(*Role), _threads(self._previous.processes)):
                yield _State(StallKind.DEADLOCK, limits.proof, True)
            if stuck_helpers(sample):
                yield _State(StallKind.HELPER, limits.helper)
            yield _State(StallKind.IDLE, limits.startup_idle)
        yield _State(StallKind.TIMEOUT, limits.startup)

    def _app(self, sample: Sample, apps: list[Process], idle: bool) -> Iterator[_State]:
        limits = self._limits
        waits = [thread.wait for app in apps for thread in own_threads(app)]
        seen = all(app.threads for app in apps)
        listeners = [app for app in apps if app.listens and app.name not in launchers.PROGRAMS]
        if any(launcher.dead for launcher in sample.having(Role.LAUNCHER)) and sample.collecting:
            yield _State(StallKind.LAUNCHER_DIED, limits.lock, True)
        if seen and any(map(kept_alive, apps)) and set(waits) <= set(_CLOSED):
            yield _State(StallKind.INJECTED_THREADS, limits.proof, True)
        elif seen and _deadlocked(apps, _threads(self._previous.processes), skip_injected=True):
            yield _State(StallKind.DEADLOCK, limits.proof, True)
        elif seen and Wait.STOPPED in waits and set(waits) <= {Wait.STOPPED, *_CLOSED}:
            yield _State(StallKind.STOPPED, limits.waiting)
        orphaned = sample.phase is Phase.APP_EXIT and not any(app.state == "Z" for app in apps)
        if orphaned:
            yield _State(StallKind.ORPHANS, limits.busy_orphans)
        if idle and sample.output == self._previous.output:
            if orphaned:
                yield _State(StallKind.ORPHANS, limits.orphans)
            elif any(app.threads and app.threads[0].wait in (Wait.POLL, Wait.EVENT) for app in listeners):
                yield _State(Rest.SERVING, limits.serving)
            elif Wait.INPUT in waits and set(waits) <= set(_UNTIMED):
                yield _State(Rest.INPUT, limits.serving)
            elif listeners or (seen and set(waits) <= set(_UNTIMED)):
                yield _State(Rest.WAITING, limits.waiting)
            yield _State(Rest.QUIET, limits.quiet)
        yield _State(Rest.BUSY, limits.busy)

    def _wrapping_up(self, sample: Sample, watched: list[Process], idle: bool) -> Iterator[_State]:
        limits = self._limits
        before = {process.pid: process.io for process in self._previous.processes}
        # The agent's own log counts as I/O, a few KB a second.
        moved = sum(abs(p.io - before.get(p.pid, p.io)) for p in watched) > 32768 * (sample.at - self._previous.at)
        if moved or sample.steps != self._previous.steps:
            return
        if sample.phase.in_app and sample.collecting and not sample.living(Role.LAUNCHER):
            yield _State(StallKind.LAUNCHER_DIED, limits.lock, True)
        if idle:
            if any(process.peers for process in watched):
                yield _State(StallKind.NETWORK, limits.network)
            if stuck_helpers(sample):
                yield _State(StallKind.HELPER, limits.report_idle)
            yield _State(StallKind.IDLE, limits.report_idle)
        if not sample.living(Role.IMPORTER) or idle:  # a large import shows nothing but CPU time for minutes
            yield _State(StallKind.TIMEOUT, min(max(limits.report_brief, 10 * self._phase_began), limits.report))


def own_threads(process: Process) -> list[Thread]:
    return [thread for thread in process.threads if not is_injected(thread.name)]


def kept_alive(process: Process) -> bool:
    """Whether all of a program's own threads have ended, and only nsys's remain."""
    return len(process.threads) > 1 and all(thread.wait is Wait.GONE for thread in own_threads(process))


def stuck_helpers(sample: Sample) -> list[Process]:
    """The programs that nsys runs for itself, but not a wrapper script that runs nsys."""
    wrappers = {cli.ppid for cli in sample.having(Role.CLI)}
    return [helper for helper in sample.living(Role.HELPER) if helper.pid not in wrappers and wrappers]


def _runnable(process: Process) -> set[int]:
    tids = {thread.tid for thread in own_threads(process) if thread.wait is Wait.RUNNING}
    return tids | ({process.pid} if process.state == "R" else set())


def _threads(processes: tuple[Process, ...]) -> dict[int, int]:
    return {thread.tid: thread.switches for process in processes for thread in process.threads}


def _deadlocked(processes: list[Process], switches: dict[int, int], *, skip_injected: bool = False) -> bool:
    """Whether every thread waits for another one of them, and none has run since the last sample."""
    threads = [t for process in processes for t in process.threads if not (skip_injected and is_injected(t.name))]
    return (
        all(process.threads for process in processes)
        and any(thread.wait in (Wait.LOCK, Wait.PIPE) for thread in threads)
        and all(thread.wait in _CLOSED and switches.get(thread.tid) == thread.switches for thread in threads)
        and not any(has_signal(process.signals.caught, number) for process in processes for number in _WAKING)
    )
