"""A standstill in plain words."""

from collections.abc import Iterator, Sequence

from nsysdoc.model.stacks import Activity, Gpu, Launched, Obstacle, Place, Standstill
from nsysdoc.model.units import spans

_IN_STEP = (Activity.COLLECTIVE, Activity.GPU)
_DOES = {
    Activity.EXITED: "has exited",
    Activity.STOPPED: "has been stopped by a signal",
    Activity.LOCK: "waits for a lock",
    Activity.RUNNING: "is in one long call",
    Activity.SLEEPING: "sleeps",
    Activity.POLLING: "polls for something that does not come",
    Activity.OUTSIDE: "waits for an answer that does not come",
    Activity.INPUT: "waits for input",
    Activity.GPU: "waits for the GPU",
}
_WAITS_FOR = {
    "queue": "waits on a queue",
    "join": "waits for another thread or process",
    "task": "waits for a Ray task",
    "event": "waits for an event",
    "pipe": "waits on a pipe",
    "child process": "waits for a child process",
}
_PLURAL = {"has": "have", "is": "are"}
_OBSTACLES = {
    Obstacle.REFUSED: "could not be read. Run nsysdoc as the job's user, and allow ptrace: `--cap-add=SYS_PTRACE` in "
    "Docker, `securityContext.capabilities.add: [SYS_PTRACE]` in a pod, or `sysctl kernel.yama.ptrace_scope=0`",
    Obstacle.UNREADABLE: "py-spy cannot read this Python. A newer one may: `pip install -U py-spy`",
    Obstacle.NO_PY_SPY: "need py-spy: `pip install py-spy`",
    Obstacle.NO_GDB: "of a program that is not Python need gdb on PATH",
    Obstacle.NO_LIBDW: "of native code need libdw: `apt install libdw1`, or `dnf install elfutils-libs`",
}


def who(place: Place) -> str:
    if place.ranks:
        return f"rank{'s' * (len(place.ranks) > 1)} {spans(place.ranks)}"
    return (
        f"{len(place.pids)} {place.program} processes"
        if len(place.pids) > 1
        else " ".join((place.program, *map(str, place.pids)))
    )


def where(place: Place) -> str:
    at = f"{place.file}:{place.line}" if place.file else ""
    return " in ".join(filter(None, (at, place.function)))


def does(place: Place) -> str:
    usual = "waits for a file lock" if place.waits_in == "file lock" else _DOES.get(place.activity)
    words = usual or _WAITS_FOR.get(place.waits_in) or f"waits in {place.waits_in}"
    verb, _, rest = words.partition(" ")
    return (
        f"{_PLURAL.get(verb, verb.removesuffix('s'))} {rest}".strip() if len(place.ranks or place.pids) > 1 else words
    )


def reason(places: Sequence[Place]) -> str:
    """Who holds up whom."""
    first, *others = places
    waiting = sorted(
        {rank for place in others if place.activity in _IN_STEP for rank in place.ranks} - set(first.ranks)
    )
    peers = f"rank{'s' * (len(waiting) > 1)} {spans(waiting)}"
    inside = f" in {first.function}" if first.function and first.function != "<module>" else ""
    if first.activity in _IN_STEP and waiting:
        both = first.activity is others[0].activity is Activity.COLLECTIVE
        is_are = "are" if len(first.ranks) > 1 else "is"
        return f"{who(first)} {is_are} {'in another collective' if both else 'at another place'} than {peers}"
    locked = [place for place in places if place.activity is Activity.LOCK and place.pids == first.pids]
    if len(locked) > 1:
        functions = " and ".join(dict.fromkeys(place.function for place in locked[:3] if place.function))
        return f"{len(locked)} threads of {who(first)} wait for locks{f', in {functions}' if functions else ''}"
    held_up = f", while {peers} wait{'s' * (len(waiting) == 1)} for it" if waiting else ""
    return f"{who(first)} {does(first)}{inside}{held_up}"


def context(standstill: Standstill) -> dict[str, str]:
    """What else bears on it, each with a label."""
    elsewhere = standstill.ranks.total - standstill.ranks.here
    lines = {
        "GPU": "; ".join(_gpus(standstill.gpus)),
        "NCCL": "; ".join(_nccl(standstill.nccl)),
        "Ranks": f"{elsewhere} of {standstill.ranks.total} cannot be seen from here, and may be at work. "
        "`nsysdoc explain` on the bundles of all shows the whole job" * (elsewhere > 0),
        "Stacks": _OBSTACLES[standstill.obstacle] if standstill.obstacle else "",
        "Versions": ", ".join(f"{name} {version}" for name, version in standstill.versions.items()),
    }
    return {label: text for label, text in lines.items() if text}


def _gpus(gpus: Sequence[Gpu]) -> Iterator[str]:
    states: dict[str, list[int]] = {}
    for gpu in gpus:
        spins = f"{gpu.busy}% busy, with no memory traffic: a kernel is spinning"
        states.setdefault("working" if gpu.works else spins if gpu.busy >= 50 else "idle", []).append(gpu.index)
    for state, numbers in states.items():
        yield f"{spans(numbers)}: {state}" if len(states) > 1 else state


def _nccl(groups: Sequence[Launched]) -> Iterator[str]:
    for operation in dict.fromkeys(group.operation for group in groups):
        behind, *others = sorted(
            (group for group in groups if group.operation == operation), key=lambda group: group.count
        )
        named = (
            f"rank{'s' * (behind.how_many > 1)} {spans(sorted(behind.ranks))}"
            if behind.ranks
            else f"{behind.how_many} ranks"
        )
        counts = " or ".join(dict.fromkeys(str(group.count) for group in others))
        has = "have" if behind.how_many > 1 else "has"
        yield f"{named} {has} launched {behind.count} {operation} operations, the others {counts}"
