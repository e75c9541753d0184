"""Grouping threads by their place, and putting first the one that holds the others up."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from nsysdoc.model.process import Process, own_pid
from nsysdoc.model.stacks import Activity, Channel, ChannelKind, Frame, Origin, Place
from nsysdoc.model.units import spans
from nsysdoc.stuck.activity import SeenThread, in_rendezvous
from nsysdoc.stuck.collectives import missing_ranks, pids_behind
from nsysdoc.stuck.gpus import GpuState, state_for
from nsysdoc.stuck.leads import JobThreads
from nsysdoc.stuck.waits import End, Path, Waits

MAX_PLACES = 24
_SHOWN_FRAMES = 24
_WAITING_CALLS = ("_", "pthread_", "std::", "futex", "lll_", "clock_", "nanosleep", "sleep", "usleep")


def stuck_places(paths: Sequence[Path], waits: Waits) -> tuple[Place, ...]:
    """The leads that are held up, and the user's code along their waits. Side threads that only rest come last."""
    job = waits.job
    reached = {thread: None for path in paths for thread in path.threads}
    certain = {thread for path in paths for thread, is_certain in path.threads.items() if is_certain}
    telling = [
        thread
        for thread in reached
        if thread.doing.activity is not Activity.IDLE or thread in (next(iter(path.threads)) for path in paths)
        if thread in job.leads
        or (thread in certain and thread.is_main and thread.process.only_forked)
        or (_is_users(thread) and (thread in certain or thread.doing.waits_in != "queue"))
    ]
    aside = [t for t in telling if t not in certain and not t.is_main and t.doing.activity is not Activity.RUNNING]
    # A main thread that waits for another of its own comes after that one.
    first = sorted((t for t in telling if t not in aside), key=lambda t: t.is_main == (t.doing.waits_in == "join"))
    how = "absent" if any(in_rendezvous(lead.now) for lead in job.main_leads) else "exited"
    gone = [Place(Activity.EXITED, how, tuple(ranks))] if (ranks := missing_ranks(job)) else []
    places = ordered([*gone, *(_place(thread, waits) for thread in first)], *_behind_and_ahead(job))
    return (*places, *ordered(_place(thread, waits) for thread in aside))[:MAX_PLACES]


def lead_places(paths: Mapping[SeenThread, Path], waits: Waits) -> tuple[Place, ...]:
    def shown(lead: SeenThread, path: Path) -> Place:
        place = _place(lead, waits)
        works = path.end is End.ADVANCES and len(path.threads) == 1
        return replace(place, activity=Activity.WORKING, waits_in="", waits_for="") if works else place

    return ordered((shown(*item) for item in paths.items()), *_behind_and_ahead(waits.job))


def ordered(places: Iterable[Place], behind: Collection[int] = (), ahead: Collection[int] = ()) -> tuple[Place, ...]:
    """With those that are the same merged. `behind` holds pids, and `ahead` ranks."""
    same: dict[object, list[Place]] = {}
    for place in places:
        key = place.file, place.line, place.function, place.waits_in, place.program * (not place.ranks)
        same.setdefault(key, []).append(place)
    merged = [
        replace(
            group[0],
            ranks=tuple(sorted({rank for place in group for rank in place.ranks})),
            pids=tuple(sorted({pid for place in group for pid in place.pids})),
        )
        for group in same.values()
    ]

    def blame(place: Place) -> tuple[object, ...]:
        seems_to_compute = place.activity is Activity.RUNNING and bool(place.ranks) and {*place.ranks} <= {*ahead}
        if place.activity not in (Activity.GPU, Activity.COLLECTIVE) and not seems_to_compute:
            # An engine's step waits for its workers, wherever those stand.
            relays = place.in_step and place.activity is Activity.WAITING and bool(place.waits_for)
            return list(Activity).index(Activity.WORKING if relays else place.activity), -place.depth
        # Among ranks that all wait, the odd one is the one that NCCL sees behind, or is in the smallest group.
        few, is_barrier = len(place.ranks or place.pids), "barrier" in place.waits_in.lower()
        odd = not any(pid in behind for pid in place.pids), few, not seems_to_compute, not is_barrier
        return list(Activity).index(Activity.GPU), *odd, -len(place.stack)

    return tuple(sorted(merged, key=blame))[:MAX_PLACES]


def _behind_and_ahead(job: JobThreads) -> tuple[set[int], set[int]]:
    """The pids that NCCL counts as behind; and the other ranks that wait for the GPU with no native frames to say so.

    A thread spins in that wait, so without those frames a line such as `loss.item()` looks like one long call. It is
    taken for a wait if NCCL counts another rank as behind, or if the rank's own kernel spins.
    """
    behind = pids_behind(job.now.nccl)

    def is_ahead(process: Process) -> bool:
        state = state_for(job.now.gpus, process)
        return own_pid(process.pid) not in behind and (state is GpuState.SPINS or bool(state and behind))

    unread = (lead.process for lead in job.main_leads if not lead.now.native)
    return behind, {rank for process in unread if is_ahead(process) for rank in process.ranks}


def _is_users(thread: SeenThread) -> bool:
    return bool(thread.own_frames) or (not thread.process.is_python and thread.is_main)


def _place(thread: SeenThread, waits: Waits) -> Place:
    now, process = thread.now, thread.process
    # In an engine, the user's only frame may be the script that started it.
    frames = next(
        (now.frames[:at] for at, one in enumerate(now.frames) if at and one.function == "<module>"), now.frames
    )
    frames = frames if thread.in_step else now.frames
    by_origin = (frame for origin in Origin for frame in frames if frame.origin is origin)
    frame = next(by_origin, None) or Frame(_native_caller(thread), "", 0)
    stack = (*now.native, *(f"{one.function} ({one.file}:{one.line})" for one in now.frames))
    return Place(
        thread.doing.activity,
        thread.doing.waits_in,
        ranks=process.ranks,
        pids=(own_pid(process.pid),),
        file=frame.file,
        line=frame.line,
        function=frame.function,
        source=frame.source,
        program=process.name,
        stack=stack[:_SHOWN_FRAMES],
        depth=len(waits.job.ancestors(process)),
        waits_for=_waits_for(thread, waits),
        in_step=thread.in_step,
        channel=_channel(thread, waits),
        holds_gil=now.holds_gil,
        holder_waits_in=next((one.doing.waits_in for one in waits.job.all if one.now.tid == now.owner), ""),
        forked=process.only_forked and process.ppid in waits.job.processes,
    )


def _channel(thread: SeenThread, waits: Waits) -> Channel | None:
    """Its own; or one out of the job, of a thread that it may be waiting for."""
    if thread.doing.activity in (Activity.IDLE, Activity.COLLECTIVE):
        return None
    others = (one for other in waits.awaited_by(thread).possible for one in other.channels if not one.peers)
    kinds = (ChannelKind.FILE_LOCK, ChannelKind.SOCKET)
    return next((one for one in (*thread.channels, *others) if one.kind in kinds and one.address), None)


def _waits_for(thread: SeenThread, waits: Waits) -> str:
    if thread.doing.activity is Activity.IDLE:
        return ""
    awaited, channel = waits.awaited_by(thread), _channel(thread, waits)
    if channel and channel.kind is ChannelKind.FILE_LOCK:
        return f"a lock on {channel.address}, which {channel.holder or 'no process here'} holds"
    if channel:
        peer = next(
            (f"{waits.job.processes[pid].name} {own_pid(pid)}" for pid in channel.peers if pid in waits.job.processes),
            "",
        )
        end = f"{peer} at {channel.address}" if peer else channel.address
        return f"{end} to take what it sends" if thread.now.sends or channel.unsent else f"an answer from {end}"
    others = [one for one in awaited.certain if one.now.frames != thread.now.frames or not one.now.frames]
    others = others or [one for one in awaited.possible if thread.in_step and one in waits.job.main_leads]
    if thread.doing.activity is Activity.LOCK and awaited.certain:
        holder = awaited.certain[0]
        return f"a lock that {'it holds itself' if holder is thread else f'thread {own_pid(holder.now.tid)} holds'}"
    if ranks := sorted({rank for one in others for rank in one.process.ranks} - {*thread.process.ranks}):
        return f"rank{'s' * (len(ranks) > 1)} {spans(ranks)}"
    names = (
        f"{one.process.name} {own_pid(one.process.pid)}" if one.is_main else f"thread {own_pid(one.now.tid)}"
        for one in others[:3]
    )
    return ", ".join(names)


def _native_caller(thread: SeenThread) -> str:
    """In a program that is not Python: the function that called the wait."""
    native, (activity, waits_in, _) = thread.now.native, thread.doing
    if waits_in in native and activity is not Activity.RUNNING:
        native = native[len(native) - native[::-1].index(waits_in) :]
    return next((name for name in native if not name.startswith(_WAITING_CALLS)), "")
