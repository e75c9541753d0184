"""Grouping threads by their place, and putting first the one that holds the others up."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from nsysdoc.model.stacks import Activity, Frame, Launched, Origin, Place, Ranks
from nsysdoc.stacks.activity import SeenThread
from nsysdoc.stacks.standstill import may_be_awaited, missing_ranks

MAX_PLACES = 24
_SHOWN_FRAMES = 24
_OF_NO_INTEREST = (Activity.SERVING, Activity.CHORE, Activity.BACKGROUND)
_HELD_UP = (Activity.LOCK, Activity.STOPPED, Activity.COLLECTIVE, Activity.GPU)


def places_of(threads: Sequence[SeenThread], ranks: Ranks, nccl: Sequence[Launched]) -> tuple[Place, ...]:
    """`threads` are the working ones."""
    parents = {thread.process.pid: thread.process.ppid for thread in threads}
    blocked = any(thread.doing.activity in _HELD_UP for thread in threads)
    awake = [t for t in threads if t.doing.activity is not Activity.SLEEPING or may_be_awaited(t, threads)]
    telling = [thread for thread in awake if _tells(thread, parents, blocked)] or [t for t in threads if t.is_main]
    # A main thread that waits for another of its own comes after that one.
    telling.sort(key=lambda thread: thread.is_main == (thread.doing.waits_in == "join"))
    found = [_place(thread, _depth(thread.process.pid, parents)) for thread in telling]
    gone = missing_ranks(threads, ranks)
    return ordered([*([Place(Activity.EXITED, "exited", tuple(gone))] if gone else []), *found], nccl)


def ordered(places: Iterable[Place], nccl: Sequence[Launched] = ()) -> tuple[Place, ...]:
    """With those that are the same merged, as they may come from many threads or many bundles."""
    merged: dict[object, Place] = {}
    for place in places:
        old = merged.setdefault(where(place), place)
        ranks, pids = sorted({*old.ranks, *place.ranks}), sorted({*old.pids, *place.pids})
        merged[where(place)] = replace(old, ranks=tuple(ranks), pids=tuple(pids))
    behind = set(min(nccl, key=lambda launched: launched.count).ranks) if nccl else set()

    def blame(place: Place) -> tuple[object, ...]:
        if place.activity not in (Activity.GPU, Activity.COLLECTIVE):
            return list(Activity).index(place.activity), -place.depth
        # Among ranks that all wait, the odd one is the one that NCCL sees behind, or is in the smallest group.
        few = len(place.ranks or place.pids)
        return (
            len(Activity),
            not behind & set(place.ranks),
            few,
            "barrier" not in place.waits_in.lower(),
            -len(place.stack),
        )

    return tuple(sorted(merged.values(), key=blame))[:MAX_PLACES]


def where(place: Place) -> tuple[str, int, str, str]:
    return place.file, place.line, place.function, place.waits_in


def _tells(thread: SeenThread, parents: dict[int, int], blocked: bool) -> bool:
    """Idle workers and side threads would only hide the place that matters."""
    activity = thread.doing.activity
    if activity not in (Activity.WAITING, Activity.OUTSIDE):
        return activity not in _OF_NO_INTEREST
    if thread.is_main and thread.process.ppid not in parents:  # of the job, or of a rank
        return True
    idle = thread.doing.waits_in == "queue" or not thread.is_main
    return (thread.runs_own_code or not thread.now.frames) and not (blocked and idle)


def _depth(pid: int, parents: dict[int, int]) -> int:
    depth = 0
    while (pid := parents.get(pid, 0)) in parents and depth < len(parents):
        depth += 1
    return depth


def _place(thread: SeenThread, depth: int) -> Place:
    look, process = thread.now, thread.process
    by_origin = (frame for origin in Origin for frame in look.frames if frame.origin is origin)
    frame = next(by_origin, None) or Frame(_native_caller(thread), "", 0)
    stack = (*look.native, *(f"{one.function} ({one.file}:{one.line})" for one in look.frames))
    return Place(
        *thread.doing,
        ranks=() if process.rank is None else (process.rank,),
        pids=(process.pid,),
        file=frame.file,
        line=frame.loop_line if thread.doing.activity is Activity.POLLING and frame.loop_line else frame.line,
        function=frame.function,
        source=frame.source,
        program=process.name,
        stack=stack[:_SHOWN_FRAMES],
        depth=depth,
    )


def _native_caller(thread: SeenThread) -> str:
    """In a program that is not Python: the function that called the wait."""
    native, waits_in = thread.now.native, thread.doing.waits_in
    outside = (
        native[len(native) - native[::-1].index(waits_in) :]
        if waits_in in native and thread.doing.activity is not Activity.RUNNING
        else native
    )
    return next(
        (
            name
            for name in outside
            if not name.startswith(
                ("_", "pthread_", "std::", "futex", "lll_", "clock_", "nanosleep", "sleep", "usleep")
            )
        ),
        "",
    )
