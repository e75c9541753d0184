"""A standstill in plain words."""

from collections.abc import Iterator, Sequence

from nsysdoc.model.stacks import Activity, Gpu, Obstacle, Peer, Place, Standstill
from nsysdoc.model.units import spans
from nsysdoc.stuck.collectives import lags
from nsysdoc.stuck.gpus import state_of

_IN_STEP = (Activity.COLLECTIVE, Activity.GPU)
_DOES = {
    Activity.EXITED: "has exited",
    Activity.STOPPED: "has been stopped by a signal",
    Activity.LOCK: "waits for a lock",
    Activity.RUNNING: "is in one long call",
    Activity.SLEEPING: "sleeps",
    Activity.WORKING: "is at work",
    Activity.IDLE: "is idle",
    Activity.INPUT: "waits for input",
    Activity.GPU: "waits for the GPU",
}
_WAITS_FOR = {
    "queue": "waits on a queue",
    "join": "waits for another thread or process",
    "task": "waits for a Ray task",
    "event": "waits for an event",
    "event loop": "waits in an event loop that has nothing to wait for",
    "pipe": "waits on a pipe",
    "socket": "waits on a socket",
    "file lock": "waits for a file lock",
    "input or signal": "waits for input or a signal",
    "the GIL": "waits for the GIL",
    "child process": "waits for a child process",
}
_PLURAL = {"has": "have", "is": "are"}
_OBSTACLES = {
    Obstacle.REFUSED: "could not be read. Run nsysdoc as the job's user, and allow ptrace: `--cap-add=SYS_PTRACE` in "
    "Docker, `securityContext.capabilities.add: [SYS_PTRACE]` in a pod, or `sysctl kernel.yama.ptrace_scope=0`",
    Obstacle.UNREADABLE: "py-spy cannot read this Python. A newer one may: `pip install -U py-spy`",
    Obstacle.NO_PY_SPY: "need py-spy: `pip install py-spy`",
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
    words = _DOES.get(place.activity) or _WAITS_FOR.get(place.waits_in) or f"waits in {place.waits_in}"
    words = "is not running" if place.waits_in == "absent" else words
    if place.waits_for and place.activity not in _IN_STEP:
        words = f"waits for {place.waits_for}"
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
    return f"{who(first)} {does(first)}{inside}{', inside a step' * first.in_step}{held_up}"


def context(standstill: Standstill) -> dict[str, str]:
    """What else bears on it, each with a label."""
    elsewhere = standstill.ranks.total - standstill.ranks.here
    lines = {
        "GPU": "; ".join(_gpus(standstill.gpus)),
        "NCCL": "; ".join(_nccl(standstill)),
        "Ranks": f"{elsewhere} of {standstill.ranks.total} cannot be seen from here, and may be at work. "
        "`nsysdoc attach --via` looks at all nodes at once" * (elsewhere > 0),
        "Node": "; ".join(_nodes(standstill)),
        "Stacks": _OBSTACLES[standstill.obstacle] if standstill.obstacle else "",
        "Versions": ", ".join(f"{name} {version}" for name, version in standstill.versions.items()),
    }
    return {label: text for label, text in lines.items() if text}


def _nodes(standstill: Standstill) -> list[str]:
    """Where the first group is."""
    first = {rank for place in standstill.places[:1] for rank in place.ranks}
    on = {name: sorted(first.intersection(ranks)) for name, ranks in standstill.ranks.nodes.items()}
    named = [f"{name} has rank {spans(ranks)}" for name, ranks in on.items() if ranks]
    return named if len(named) <= 3 else []


def _gpus(gpus: Sequence[Gpu]) -> Iterator[str]:
    states: dict[str, list[int]] = {}
    for gpu in gpus:
        states.setdefault(str(state_of(gpu)), []).append(gpu.index)
    for state, numbers in states.items():
        yield f"{spans(numbers)}: {state}" if len(states) > 1 else state


def _nccl(standstill: Standstill) -> Iterator[str]:
    """NCCL numbers ranks anew in each communicator, so they are known by their processes."""

    def name(peer: Peer) -> str:
        if peer.rank is not None:
            return f"rank {peer.rank}"
        return f"process {peer.pid}{f' on {peer.node}' * bool(peer.node)}"

    for behind, ahead in lags(standstill.nccl):
        named = ", ".join(map(name, behind.peers[:4])) or f"{behind.how_many} ranks"
        others = [peer for one in ahead for peer in one.peers]
        rest = name(others[0]) if sum(one.how_many for one in ahead) == len(others) == 1 else "the rest of that group"
        counts = " to ".join(dict.fromkeys(str(one.count) for one in (ahead[0], ahead[-1])))
        has = "have" if behind.how_many > 1 else "has"
        yield f"{named} {has} launched {behind.count} {behind.operation} operations, and {rest} {counts}"
    if standstill.nccl_lost:
        yield f"no answer comes from {', '.join(map(name, standstill.nccl_lost[:4]))}"
