"""Whether one thread has got on between two looks. CPU use alone is no advance."""

from nsysdoc.model.process import Thread
from nsysdoc.model.stacks import Activity
from nsysdoc.model.terms import Wait
from nsysdoc.stuck.activity import SeenThread, in_rendezvous
from nsysdoc.stuck.gpus import GpuState, state_for
from nsysdoc.stuck.leads import JobThreads
from nsysdoc.stuck.names import first_of, known

DATA_RATE = 64_000  # bytes a second, above which traffic cannot be mere keep-alives
FAULT_RATE = 10  # page faults a second; a thread that spins on a flag has none
REFAULTS = 32  # but for the pages that it gets back, after the kernel has moved or reclaimed them
_UNTIMED = (Wait.LOCK, Wait.SHARED_LOCK, Wait.CHILD, Wait.PIPE, Wait.INPUT, Wait.EVENT, Wait.OUTSIDE)


def advances(thread: SeenThread, job: JobThreads) -> bool:
    """For a lead, and for a thread that a lead is known to wait for."""
    now, before = thread.now, thread.before
    if before is None:
        return True
    if thread.doing.activity is Activity.IDLE:  # it wakes for timers and probes too
        return SeenThread(thread.process, before, None, 0.0).in_step
    if in_rendezvous(now) and in_rendezvous(before):
        return False
    if _stack_changed(now, before) or works_hard(thread, job):
        return True
    if len(_place(now)) < len(now.frames):
        return False
    untimed = now.wait in _UNTIMED and before.wait in _UNTIMED and not (job.before.look and job.before.look.paused)
    early = now.wait is before.wait is Wait.TIMER and before.timeout > thread.seconds + 0.1
    return bool(_io(now, before) or _traffic(thread, job) or (thread.woke and (untimed or early)))


def works_hard(thread: SeenThread, job: JobThreads) -> bool:
    """More than a thread does that only logs or keeps a connection alive."""
    if thread.doing.activity is Activity.IDLE or thread.is_background:
        return False
    return _moves_data(thread, job) or _keeps_gpu_at_work(thread, job) or _computes(thread)


def may_do_a_chore(thread: SeenThread, job: JobThreads) -> bool:
    """A library's own thread that computes between two rests may serve the program, or only collect its garbage."""
    of_a_library = bool(thread.now.frames) and not (thread.is_main or thread.runs_users_work)
    return of_a_library and thread.has_rested and not (_moves_data(thread, job) or _keeps_gpu_at_work(thread, job))


def _moves_data(thread: SeenThread, job: JobThreads) -> bool:
    return _io(thread.now, thread.before or thread.now) + _traffic(thread, job) > DATA_RATE * thread.seconds


def _keeps_gpu_at_work(thread: SeenThread, job: JobThreads) -> bool:
    in_a_call = thread.doing.activity in (Activity.GPU, Activity.COLLECTIVE, Activity.RUNNING) or thread.doing.is_native
    if not (in_a_call and (thread.is_main or thread.hot)):
        return False
    counted = bool(job.before.nccl and job.now.nccl and job.before.nccl != job.now.nccl)
    return counted or state_for(job.now.gpus, thread.process) is GpuState.WORKS


def _computes(thread: SeenThread) -> bool:
    now, before = thread.now, thread.before or thread.now
    fills_memory = now.faults - before.faults > FAULT_RATE * thread.seconds + REFAULTS
    return thread.hot and (fills_memory or _stack_changed(now, before))


def _stack_changed(now: Thread, before: Thread) -> bool:
    return bool(now.frames and before.frames) and _place(now) != _place(before)


def _place(thread: Thread) -> list[tuple[str, str, int]]:
    """Less the frames of a spin that is known to be a wait."""
    spins = (index + 1 for index, frame in enumerate(thread.frames) if first_of(known().idle_spins, [frame.function]))
    return [(frame.file, frame.function, frame.line) for frame in thread.frames[max(spins, default=0) :]]


def _io(now: Thread, before: Thread) -> int:
    return now.read - before.read + now.written - before.written


def _traffic(thread: SeenThread, job: JobThreads) -> int:
    """On the sockets that it waits on. /proc does not count what `recv` and `send` move."""
    earlier = (process for process in job.before.processes if process.pid == thread.process.pid and thread.channels)
    counts = {channel.descriptor: channel.traffic for process in earlier for channel in process.channels}
    return sum(abs(channel.traffic - counts.get(channel.descriptor, channel.traffic)) for channel in thread.channels)
