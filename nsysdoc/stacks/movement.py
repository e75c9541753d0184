"""Whether a job has moved between two looks. CPU use alone is no progress, and neither is a timer or a heartbeat."""

from collections.abc import Iterator
from typing import NamedTuple

from nsysdoc.model.process import Sample
from nsysdoc.model.stacks import Activity, Frame, Loop, ProcessLook, ThreadLook
from nsysdoc.model.terms import Wait
from nsysdoc.stacks.activity import SeenThread, loop_frame

DATA_RATE = 64_000  # bytes a second, above which traffic cannot be mere keep-alives
FAULT_RATE = 10  # page faults a second; a thread that spins on a flag has none
REFAULTS = 32  # but for the pages that it gets back, after the kernel has moved or reclaimed them
_UNTIMED = (Wait.LOCK, Wait.SHARED_LOCK, Wait.CHILD, Wait.PIPE, Wait.INPUT, Wait.EVENT, Wait.OUTSIDE)
_BLOCKED = (Activity.LOCK, Activity.COLLECTIVE, Activity.GPU)
_NOT_AT_WORK = (Activity.BACKGROUND, Activity.SERVING, Activity.POLLING)


class Movement(NamedTuple):
    how: str
    pid: int = 0  # 0 if no single process shows it


def threads_of(before: Sample, now: Sample) -> list[SeenThread]:
    """Those of the later look, but for bystanders that do not compute."""
    earlier = {thread.tid: thread for process in _processes(before) for thread in process.threads}
    found: list[SeenThread] = []
    for process in _processes(now):
        own = [SeenThread(process, t, earlier.get(t.tid, t), now.at - before.at) for t in process.threads]
        found += own if not process.bystander or any(thread.hot for thread in own) else []
    return found


def movement(before: Sample, now: Sample) -> Movement | None:
    return next(_movements(before, now), None)


def _processes(sample: Sample) -> tuple[ProcessLook, ...]:
    return sample.look.processes if sample.look else ()


def _movements(before: Sample, now: Sample) -> Iterator[Movement]:
    threads = threads_of(before, now)
    woken_by_us = bool(before.look and before.look.paused)
    blocked = any(thread.doing.activity in _BLOCKED for thread in threads)
    for thread in threads:
        if how := _thread_moved(thread, woken_by_us=woken_by_us, others_blocked=blocked):
            yield Movement(how, thread.process.pid)
    yield from _processes_moved(before, now, threads)
    if any(gpu.works for gpu in now.gpus) and any(
        t.doing.activity in (Activity.GPU, Activity.COLLECTIVE, Activity.RUNNING) for t in threads
    ):
        yield Movement("the GPU works")
    if before.nccl and now.nccl and before.nccl != now.nccl:
        yield Movement("NCCL launches collectives")


def _thread_moved(thread: SeenThread, *, woken_by_us: bool, others_blocked: bool) -> str:
    now, before, activity = thread.now, thread.before, thread.doing.activity
    if _stack_changed(thread):
        return "its stack changes"
    io = now.read - before.read + now.written - before.written
    if not now.frames and not thread.is_main and activity in (Activity.BACKGROUND, Activity.RUNNING):
        return "data moves" if io > DATA_RATE * thread.seconds else ""
    if activity in _NOT_AT_WORK or thread.loop is Loop.POLL:
        return ""
    if activity is Activity.CHORE:
        # It may be the job's real work; but not while something waits for a lock or a peer that it is not.
        return (
            "it writes"
            if now.written > before.written
            and (thread.is_main or not others_blocked)
            and (thread.runs_own_code or not now.frames)
            else ""
        )
    if not (thread.is_main or thread.runs_own_code or not now.frames):
        return "data moves" if io > DATA_RATE * thread.seconds else ""
    if io:
        return "it writes" if now.written > before.written else "data moves"
    if now.faults - before.faults > FAULT_RATE * thread.seconds + REFAULTS:
        return "it fills memory"
    answered = now.wait in _UNTIMED and before.wait in _UNTIMED and thread.woke and not woken_by_us
    return "what it waits for keeps coming" if answered else ""


def _stack_changed(thread: SeenThread) -> bool:
    now, before = thread.now, thread.before
    if not now.frames or not before.frames or _where(now.frames) == _where(before.frames):
        return False
    if thread.hot:
        return not _in_one_loop(now, before, Loop.POLL)
    earlier = SeenThread(thread.process, before, before, thread.seconds)
    if {thread.doing.activity, earlier.doing.activity} <= {Activity.SERVING, Activity.BACKGROUND}:
        return False
    # Now and then a look catches a timer at its chore, or a poll at its question.
    caught = earlier.doing.activity in (Activity.SERVING, Activity.BACKGROUND) or thread.doing.activity in (
        Activity.SERVING,
        Activity.BACKGROUND,
    )
    chores = (
        (Loop.POLL, Loop.HEARTBEAT)
        if thread.is_main and thread.runs_own_code
        else (Loop.POLL, Loop.HEARTBEAT, Loop.PERIODIC)
    )
    return not (caught and not thread.is_main) and not _in_one_loop(now, before, *chores)


def _where(frames: tuple[Frame, ...]) -> list[tuple[str, str, int]]:
    return [(frame.file, frame.function, frame.line) for frame in frames]


def _in_one_loop(first: ThreadLook, second: ThreadLook, *kinds: Loop) -> bool:
    """Whether both stand within the same call of one loop of these kinds."""
    for one, other in ((first, second), (second, first)):
        if (frame := loop_frame(one)) and frame.loop in kinds:
            outer = one.frames[one.frames.index(frame) + 1 :]
            if len(other.frames) > len(outer):
                twin, *rest = other.frames[-len(outer) - 1 :]
                if _where(tuple(rest)) == _where(outer) and (twin.function, twin.loop_line) == (
                    frame.function,
                    frame.loop_line,
                ):
                    return True
    return False


def _processes_moved(before: Sample, now: Sample, threads: list[SeenThread]) -> Iterator[Movement]:
    earlier = {process.pid: process for process in _processes(before)}
    asking = {
        t.process.pid
        for t in threads
        if t.doing.activity in (Activity.OUTSIDE, Activity.SLEEPING) and t.now.wait is not Wait.TIMER
    }
    at_work = {
        t.process.pid for t in threads if t.is_main and t.doing.activity not in _NOT_AT_WORK and t.loop is not Loop.POLL
    }
    chores = {
        t.process.pid
        for t in threads
        if t.doing.activity is Activity.CHORE
        or (t.now.frames and t.loop in (Loop.POLL, Loop.PERIODIC) and not t.is_main)
    }
    for process in (process for process in _processes(now) if not process.bystander):
        if old := earlier.get(process.pid):
            received = process.received - old.received
            if received > DATA_RATE * (now.at - before.at) or (received and process.pid in asking):
                yield Movement("data moves", process.pid)
        elif before.look and before.look.whole and process.ppid in at_work - chores:
            yield Movement("it starts processes")
