"""The one reader of a process's threads: what /proc counts for each, and its Python stack."""

import time
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from nsysdoc.host import proc
from nsysdoc.host.stack_tools import Threads
from nsysdoc.model.process import Process, Role, Sample, Signals, Thread
from nsysdoc.model.terms import Wait
from nsysdoc.nsys import layout
from nsysdoc.observe.frames import python_frames
from nsysdoc.observe.waits import stack_pointer, waiting_of
from nsysdoc.stuck.activity import SeenThread

MAX_THREADS = 2048  # a process with more is not looked into, and so never called deadlocked
_STACK_SIZE = 32 << 20
_BACK_ASLEEP_WITHIN = 0.05


def with_threads(process: Process, outside: Collection[str], *, thorough: bool = False) -> Process:
    """Only a thorough reading has more than the names of nsys's threads in a program."""
    tids = proc.threads(process.pid)
    threads = (_thread(process, tid, outside, thorough) for tid in (tids if len(tids) <= MAX_THREADS else ()))
    fields = proc.status(f"/proc/{process.pid}")
    blocked, own, shared, caught, ignored = (
        proc.signal_mask(fields, name) for name in ("SigBlk", "SigPnd", "ShdPnd", "SigCgt", "SigIgn")
    )
    signals = Signals(blocked, own | shared, caught, ignored)
    return replace(process, threads=tuple(filter(None, threads)), signals=signals)


def _thread(process: Process, tid: int, outside: Collection[str], thorough: bool) -> Thread | None:
    pid, folder = process.pid, f"/proc/{process.pid}/task/{tid}"
    if (stat := proc.stat(f"{pid}/task/{tid}", with_children=False)) is None:
        return None
    if process.role is Role.APP and layout.is_injected(stat.name) and not thorough:
        return Thread(tid, stat.name, Wait.UNKNOWN)
    wait, *awaited = waiting_of(pid, tid, stat.state, outside)
    switches = int(proc.status(folder).get("voluntary_ctxt_switches", 0))
    thread = Thread(tid, stat.name, wait, proc.read(f"{folder}/wchan") if thorough else "", switches)
    if process.role is not Role.APP:
        return thread
    read, written = proc.read_and_written(folder)
    timeout, owner, descriptors, sends = awaited
    counted = replace(thread, cpu=stat.cpu, faults=stat.faults, read=read, written=written)
    return replace(counted, timeout=timeout, owner=owner, descriptors=descriptors, sends=sends)


def back_asleep(
    processes: Sequence[Process], previous: Sample, seconds: float, outside: Collection[str]
) -> list[Process]:
    """Reads again each thread that mostly waits, but was caught awake: only asleep does it show what it waits for."""
    earlier = previous.threads_by_id()
    running = ((process, thread) for process in processes for thread in process.threads if thread.wait is Wait.RUNNING)
    seen = (SeenThread(process, thread, earlier.get(thread.tid), seconds) for process, thread in running)
    awake = {one.now.tid: one.process for one in seen if one.woke and not one.hot}
    asleep: dict[int, Thread] = {}
    deadline = time.monotonic() + _BACK_ASLEEP_WITHIN
    while awake and time.monotonic() < deadline:
        time.sleep(0.002)
        again = {tid: _thread(process, tid, outside, thorough=False) for tid, process in awake.items()}
        asleep |= {tid: thread for tid, thread in again.items() if thread and thread.wait is not Wait.RUNNING}
        awake = {tid: process for tid, process in awake.items() if again[tid] and tid not in asleep}
    return [replace(one, threads=tuple(asleep.get(t.tid, t) for t in one.threads)) for one in processes]


def with_stacks(process: Process, stacks: Threads) -> Process:
    threads = {thread.tid: thread for thread in process.threads}
    for stack in (stack for stack in stacks if stack["frames"]):
        tid = _thread_id(process, stack)
        thread = threads.get(tid) or Thread(tid, "", Wait.UNKNOWN)
        frames = python_frames(process.pid, stack["frames"])
        threads[tid] = replace(thread, frames=frames, holds_gil=bool(stack.get("owns_gil")))
    return replace(process, threads=tuple(threads.values()))


def _thread_id(process: Process, stack: Mapping[str, object]) -> int:
    """Before Python 3.11, py-spy knows only pthread's id, which is an address just above the thread's stack."""
    tids = [thread.tid for thread in process.threads]
    if stack.get("os_thread_id") in tids:
        return int(str(stack["os_thread_id"]))
    if stack.get("thread_name") == "MainThread":
        return process.pid
    address = int(str(stack["thread_id"]))
    above = ((address - stack_pointer(process.pid, tid), tid) for tid in tids[1:])
    return min((pair for pair in above if 0 < pair[0] < _STACK_SIZE), default=(0, -(address >> 12 & 0xFFFFFFF)))[1]
