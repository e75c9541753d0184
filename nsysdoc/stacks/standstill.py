"""What it means that none of a job's threads moves."""

from collections.abc import Sequence

from nsysdoc.model.stacks import Activity, Loop, Ranks
from nsysdoc.model.terms import Term, Wait
from nsysdoc.stacks.activity import SeenThread

_SYNCHRONIZING = (Activity.COLLECTIVE, Activity.GPU)


class Stillness(Term):
    BLOCKED = "blocked"  # on a lock or a peer, and nothing in the job is about to free it
    IN_STEP = "in-step"  # all wait in the same collective or for the GPU, as those of a fast loop nearly always do
    CLOSED = "closed"  # all wait for one another
    UNANSWERED = "unanswered"  # it waits for something from outside the job
    ELSEWHERE = "elsewhere"  # it waits for ranks that cannot be seen from here
    IDLE_SERVER = "idle-server"
    AT_PROMPT = "at-prompt"
    COMPUTING = "computing"  # one long call, which cannot be told from a spin
    SLEEPING = "sleeping"


def working_threads(threads: Sequence[SeenThread]) -> list[SeenThread]:
    """A library's own threads spin for as long as a collective is under way."""
    in_step = {thread.process.pid for thread in threads if thread.doing.activity in _SYNCHRONIZING}
    return [
        thread
        for thread in threads
        if thread.doing.activity is not Activity.BACKGROUND
        and (
            thread.now.frames
            or thread.is_main
            or thread.doing.activity is not Activity.RUNNING
            or thread.process.pid not in in_step
        )
    ]


def missing_ranks(threads: Sequence[SeenThread], ranks: Ranks) -> list[int]:
    """Those that were started here, and have ended while others still wait in a collective."""
    present = {thread.process.rank for thread in threads if thread.process.rank is not None}
    if not present or len(present) >= ranks.here or not any(t.doing.activity in _SYNCHRONIZING for t in threads):
        return []
    first = min(present) // ranks.here * ranks.here  # launchers fill one node after the other
    expected = set(range(first, first + ranks.here))
    return sorted(expected - present) if present <= expected else []


def stillness(threads: Sequence[SeenThread], ranks: Ranks, *, gpu_known: bool) -> Stillness:
    """`threads` are the working ones."""
    doing = {thread.doing.activity for thread in threads}
    if Activity.RUNNING in doing:
        return Stillness.COMPUTING
    if not threads or any(may_be_awaited(thread, threads) for thread in threads):
        return Stillness.SLEEPING
    if Activity.SERVING in doing:
        return _of_server(threads, ranks, gpu_known)
    if any(
        thread.is_main and thread.doing.activity is Activity.CHORE and _leads(thread, threads) for thread in threads
    ):
        return Stillness.BLOCKED if Activity.LOCK in doing else Stillness.SLEEPING
    if Activity.INPUT in doing and Activity.LOCK not in doing:
        return Stillness.AT_PROMPT
    if any(
        thread.doing.activity in (Activity.POLLING, Activity.OUTSIDE) and _leads(thread, threads) for thread in threads
    ):
        return Stillness.UNANSWERED
    if doing & {Activity.LOCK, Activity.STOPPED}:
        return Stillness.BLOCKED
    if doing & set(_SYNCHRONIZING):
        return _of_ranks(threads, ranks, gpu_known)
    return _of_waiters(threads)


def may_be_awaited(sleeper: SeenThread, threads: Sequence[SeenThread]) -> bool:
    """A side thread's sleep explains neither its main thread's collective, nor a deadlock within another process."""
    if sleeper.doing.activity is not Activity.SLEEPING or sleeper.is_main:
        return sleeper.doing.activity is Activity.SLEEPING
    own = sleeper.process.pid
    in_step = any(t.process.pid == own and t.is_main and t.doing.activity in _SYNCHRONIZING for t in threads)
    free = {t.process.pid for t in threads if t.doing.activity is not Activity.LOCK or t.now.wait is not Wait.LOCK}
    return not in_step and all(thread.process.pid in free for thread in threads)


def _of_waiters(threads: Sequence[SeenThread]) -> Stillness:
    """All wait for something inside the job. A timer of the user's may be at work on it, and a signal may bring it."""
    chores = [thread for thread in threads if thread.doing.activity is Activity.CHORE]
    at_work = any(thread.loop is not Loop.POLL and (thread.runs_own_code or not thread.now.frames) for thread in chores)
    if at_work or any(thread.process.awaits_signal for thread in threads):
        return Stillness.SLEEPING
    may_wait_for_nsys = any(thread.process.traced and thread.waits_in_native_code for thread in threads)
    return Stillness.UNANSWERED if chores or may_wait_for_nsys else Stillness.CLOSED


def _leads(thread: SeenThread, threads: Sequence[SeenThread]) -> bool:
    """Whether others may be waiting for it. A library's helper process, such as a fork server, only waits for work."""
    parents = {other.process.pid: other.process.rank for other in threads}
    helper = thread.process.ppid in parents and parents[thread.process.ppid] == thread.process.rank
    return thread.runs_own_code or not thread.now.frames or not helper


def _of_server(threads: Sequence[SeenThread], ranks: Ranks, gpu_known: bool) -> Stillness:
    """An engine's workers wait in a collective for the next request, which one of them is still to receive."""
    if any(thread.doing.activity in (Activity.LOCK, Activity.STOPPED) for thread in threads):
        return Stillness.BLOCKED
    waiting = [thread for thread in threads if thread.doing.activity in _SYNCHRONIZING]
    present = {thread.process.rank for thread in threads} - {None}
    all_wait = bool(present) and present <= {thread.process.rank for thread in waiting}
    if (
        all_wait
        or len({thread.doing for thread in waiting}) > 1
        or any(t.doing.activity is Activity.GPU for t in waiting)
    ):
        return _of_ranks(waiting, ranks, gpu_known)
    return Stillness.IDLE_SERVER


def _of_ranks(threads: Sequence[SeenThread], ranks: Ranks, gpu_known: bool) -> Stillness:
    waiting = [thread for thread in threads if thread.doing.activity in _SYNCHRONIZING]
    absent = {thread.process.rank for thread in threads} - {thread.process.rank for thread in waiting} - {None}
    places = {(thread.doing, thread.now.frames) for thread in waiting}
    if absent or missing_ranks(threads, ranks):
        return Stillness.BLOCKED
    # Native frames come from one look, at which the ranks of a healthy loop may well differ.
    differ = len(places) > 1 and all(thread.now.frames for thread in waiting)
    if ranks.here < ranks.total:  # ranks of different groups may wait, each in its own collective, for a slow one
        return Stillness.ELSEWHERE
    spins = gpu_known and any(thread.doing.activity is Activity.GPU for thread in waiting)
    return Stillness.BLOCKED if differ or spins else Stillness.IN_STEP
