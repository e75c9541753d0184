"""Steps from the order of the kernels alone."""

from collections.abc import Iterator

import numpy as np

from nsysdoc.trace.lanes import Lane
from nsysdoc.trace.names import short_name
from nsysdoc.trace.steps.found import MIN_STEPS, Found
from nsysdoc.trace.table import Ints
from nsysdoc.trace.timeline import TRANSFER, Timeline, process_of

_SYNCHRONIZATION, _PAUSE = "synchronization", "pause"
_MAX_MARKS = 20


def from_kernels(trace: Timeline, lane: Lane) -> Found | None:
    """The rarest mark that comes after about the same number of kernels nearly every time."""
    is_kernel = lane.ops["kind"] != TRANSFER
    starts, ends, names = (
        lane.ops[column] if is_kernel.all() else lane.ops[column][is_kernel] for column in ("start", "end", "name")
    )
    if len(starts) <= MIN_STEPS:
        return None
    counts = np.bincount(names)
    best: tuple[Ints, str] | None = None
    for places, name in _marks(trace, lane, starts, ends, names, counts):
        if len(places) > MIN_STEPS and (best is None or len(places) < 0.7 * len(best[0])):
            may_be_single = not trace.census.kernels or name == _SYNCHRONIZATION  # a graph that was recorded whole
            best = (kept, name) if len(kept := _regular(places, len(starts), may_be_single=may_be_single)) else best
    if best is None:
        return None
    places, name = _at_the_start(trace, names, counts, *best)
    edges, usual = starts[places], int(np.median(np.diff(places)))
    if 0.95 * usual <= len(starts) - places[-1]:  # the last one is whole, but for any wait that would have followed
        edges = np.append(edges, ends[places[-1] : places[-1] + usual].max())
    return Found(edges[:-1], edges[1:], "inferred", name)


def _regular(places: Ints, total: int, *, may_be_single: bool = False) -> Ints:
    """Empty if they are not. Steps of another kind run about as many kernels, and set-up does not."""
    apart = np.diff(places)
    usual = int(np.median(apart))
    count = int((np.abs(apart - usual) <= usual // 20).sum())
    if (usual < 2 and not may_be_single) or count < max(0.6 * len(apart), MIN_STEPS) or 2 * usual * count < total:
        return places[:0]
    near = np.flatnonzero(np.abs(apart - usual) <= usual // 5)
    return places[near[0] : near[-1] + 2]


def _at_the_start(trace: Timeline, names: Ints, counts: Ints, places: Ints, name: str) -> tuple[Ints, str]:
    """A mark may lie in the middle of a step. A trace that begins with a step shows which kernel comes first."""
    usual = int(np.median(np.diff(places)))
    for number in dict.fromkeys(names[: min(usual // 20 + 1, _MAX_MARKS)].tolist()):
        if 0.95 * len(places) <= counts[number] <= 1.05 * len(places) + 2:
            own = _regular(np.flatnonzero(names == number), len(names))
            if len(own) >= len(places) and own[0] < usual:
                return own, short_name(trace.names[number])
    return places, name


def _marks(
    trace: Timeline, lane: Lane, starts: Ints, ends: Ints, names: Ints, counts: Ints
) -> Iterator[tuple[Ints, str]]:
    """Places in the order of the kernels at which a step might begin."""
    waits = trace.calls[trace.named(trace.calls, "Synchronize")]
    after = np.unique(np.append(0, np.searchsorted(starts, waits["end"][process_of(waits) == lane.process])))
    yield after[after < len(starts)], _SYNCHRONIZATION
    gaps = np.maximum.accumulate(ends)[:-1]
    np.subtract(starts[1:], gaps, out=gaps)
    longest = np.partition(gaps, (len(gaps) // 2, max(len(gaps) - MIN_STEPS, 0)))
    long_gap = max(20 * longest[len(gaps) // 2], longest[max(len(gaps) - MIN_STEPS, 0)] / 4, 100_000)
    del longest
    yield np.append(0, np.flatnonzero(gaps > long_gap) + 1), _PAUSE
    del gaps
    repeated = np.flatnonzero(counts > MIN_STEPS)
    for number in repeated[np.argsort(counts[repeated], kind="stable")][:_MAX_MARKS].tolist():
        yield np.flatnonzero(names == number), short_name(trace.names[number])
