"""One process's threads in a look: what /proc counts for each, joined with its Python stack."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from nsysdoc.host import proc, traffic
from nsysdoc.host.stack_tools import Threads
from nsysdoc.model.stacks import ProcessLook, ThreadLook
from nsysdoc.model.terms import Wait
from nsysdoc.nsys import layout
from nsysdoc.observe.frames import python_frames
from nsysdoc.observe.members import Member
from nsysdoc.observe.processes import MAX_THREADS
from nsysdoc.observe.waits import signals_of, stack_pointer, wait_of

_STACK_SIZE = 32 << 20


class Sockets(NamedTuple):
    """The TCP sockets of a job's network, by what /proc/PID/fd calls them."""

    listening: Collection[str]
    to_nsys: Collection[str]
    received: Mapping[str, int]  # bytes, over each other connection


def sockets_of(app: int, agents: Iterable[int]) -> Sockets:
    table = proc.tcp_sockets(app)
    served = {table[name].local for pid in agents for name in proc.open_files(pid).values() if name in table}
    to_nsys = {name for name, socket in table.items() if socket.remote in served}
    received = {name: count for name, count in traffic.received_bytes().items() if name not in to_nsys}
    return Sockets({name for name, socket in table.items() if socket.listening}, to_nsys, received)


def counted(member: Member, outside: Collection[str], sockets: Sockets) -> ProcessLook:
    listening, to_nsys, received = sockets
    process = member.process
    threads = (_thread(process.pid, tid, outside) for tid in proc.threads(process.pid)[:MAX_THREADS])
    files = set(proc.open_files(process.pid).values()) if any(sockets) else set()
    return ProcessLook(
        process.pid,
        process.ppid,
        process.name,
        tuple(filter(None, threads)),
        member.rank,
        member.bystander,
        listens=not files.isdisjoint(listening),
        connections=len(files & received.keys()),
        received=sum(received.get(name, 0) for name in files),
        awaits_signal=signals_of(proc.status(f"/proc/{process.pid}")).may_wake,
        traced=not files.isdisjoint(to_nsys),
    )


def _thread(pid: int, tid: int, outside: Collection[str]) -> ThreadLook | None:
    folder = f"/proc/{pid}/task/{tid}"
    stat = proc.stat(f"{pid}/task/{tid}", with_children=False)
    if stat is None or layout.is_injected(stat.name):
        return None
    switches = int(proc.status(folder).get("voluntary_ctxt_switches", 0))
    read, written = proc.read_and_written(folder)
    return ThreadLook(
        tid, stat.name, wait_of(pid, tid, stat.state, outside), stat.cpu, switches, stat.faults, read, written
    )


def with_stacks(process: ProcessLook, stacks: Threads) -> ProcessLook:
    threads = {thread.tid: thread for thread in process.threads}
    for stack in (stack for stack in stacks if stack["frames"]):
        tid = thread_id(process, stack)
        thread = threads.get(tid) or ThreadLook(tid, "", Wait.UNKNOWN)
        frames = python_frames(process.pid, stack["frames"])
        threads[tid] = replace(thread, frames=frames, holds_gil=bool(stack.get("owns_gil")))
    return replace(process, threads=tuple(threads.values()))


def thread_id(process: ProcessLook, stack: Mapping[str, object]) -> int:
    """Before Python 3.11, py-spy knows only pthread's id, which is an address just above the thread's stack."""
    tids = [thread.tid for thread in process.threads]
    if stack.get("os_thread_id") in tids:
        return int(str(stack["os_thread_id"]))
    if stack.get("thread_name") == "MainThread":
        return process.pid
    address = int(str(stack["thread_id"]))
    above = ((address - stack_pointer(process.pid, tid), tid) for tid in tids[1:])
    return min((pair for pair in above if 0 < pair[0] < _STACK_SIZE), default=(0, -(address >> 12 & 0xFFFFFFF)))[1]
