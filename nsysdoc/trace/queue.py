"""The launch queue: how deep it got, and whether launches had to wait for a slot.

Depth is the number of operations (kernels, copies, memsets, graphs) that were launched and have not started.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nsysdoc.model.analysis import LaunchQueue, Share
from nsysdoc.trace.intervals import PIECE, Union
from nsysdoc.trace.names import short_name
from nsysdoc.trace.timeline import (
    PROCESS_SHIFT,
    STALL,
    Ints,
    Mask,
    Table,
    Timeline,
    distinct,
    in_order,
    joined,
    lengths,
    ms,
    process_of,
    where,
)

NEVER = np.iinfo(np.int64).max // 2
LAUNCH = np.dtype([*STALL.descr, ("name", "i4"), ("op", "i4"), ("runs", "i8"), ("device", "i4"), ("stream", "i4")])
MIN_DEPTH = 16  # a launch that waits behind less than this waits for something else
NEAR_PEAK = 0.9
_LONG_WAIT = 1_000_000
_SHORT_WAIT = 10_000
_PROMPTLY = 200_000  # how soon a waiting launch returns once a slot is free
_ENOUGH_WAITS = 8


def launches_of(trace: Timeline) -> Table:
    """Each call that put work into a queue, with when that work began to run."""
    ops, calls = trace.ops, trace.calls
    if not len(ops) or not len(calls):
        return np.empty(0, LAUNCH)
    keys, firsts = _firsts(ops["key"])  # the nodes of a graph share one launch
    place = np.minimum(np.searchsorted(keys, calls["key"]), len(keys) - 1)
    ran = (keys[place] == calls["key"]) & (calls["key"] >= 0)
    # Launches whose work had not run when the trace ended were queued too. They follow the last that did run.
    others = np.flatnonzero(~ran & trace.named(calls, "Launch|Mem(cpy|set).*Async"))
    wanted = calls["key"][others]
    place[others] -= (keys[place[others]] >> PROCESS_SHIFT != wanted >> PROCESS_SHIFT) & (place[others] > 0)
    found, queued = keys[place[others]], ran.copy()
    queued[others[(found >> PROCESS_SHIFT == wanted >> PROCESS_SHIFT) & (found < wanted)]] = True
    chosen = np.flatnonzero(queued)
    chosen = chosen[np.sort(_firsts(calls["key"][chosen])[1])]  # a driver call inside a runtime call has its key
    work = firsts[place[chosen]]
    del keys, firsts, place
    launches = np.empty(len(chosen), LAUNCH)
    for piece in (slice(first, first + PIECE) for first in range(0, len(chosen), PIECE)):
        own_calls, own_ops = calls.take(chosen[piece]), ops.take(work[piece])
        for column in ("start", "end", "key", "name"):
            launches[column][piece] = own_calls[column]
        for column, source in (("op", "name"), ("runs", "start"), ("device", "device"), ("stream", "stream")):
            launches[column][piece] = own_ops[source]
    launches["runs"][~ran[chosen]] = NEVER
    return launches


def _firsts(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct keys in order, and where each first stands."""
    if (keys[1:] > keys[:-1]).all():
        return np.ascontiguousarray(keys), np.arange(len(keys))
    distinct_keys, firsts = np.unique(keys, return_index=True)
    return distinct_keys, firsts


@dataclass(frozen=True)
class Depth:
    entered: Ints
    left: Ints

    @classmethod
    def of(cls, launches: Table, ops: Table) -> "Depth":
        """Operations that were launched before the trace began have been queued since its start."""
        earlier = ops[(ops["key"] < launches["key"].min()) & (ops["key"] >= 0)] if len(launches) else ops[:0]
        earlier = earlier[np.unique(earlier["key"], return_index=True)[1]]
        entered = np.concatenate([np.zeros(len(earlier), np.int64), np.minimum(launches["end"], launches["runs"])])
        left = np.concatenate([earlier["start"], launches["runs"]])
        entered.sort(kind="stable")  # they are nearly in order
        left.sort(kind="stable")
        return cls(entered, left)

    def at(self, times: Ints) -> NDArray[np.int32]:
        depth = np.empty(len(times), np.int32)
        for first in range(0, len(times), PIECE):
            piece = np.ascontiguousarray(times[first : first + PIECE])
            depth[first : first + PIECE] = _count_up_to(self.entered, piece) - _count_up_to(self.left, piece)
        return depth

    @cached_property
    def peak(self) -> int:
        entered = np.arange(1, len(self.entered) + 1)
        entered -= np.searchsorted(self.left, self.entered, "right")
        return int(entered.max(initial=0))


@dataclass(frozen=True)
class Queue:
    """Of one device."""

    launches: Table
    stalls: Table
    recorded: bool
    depths: list[Depth]  # one for each process

    @classmethod
    def of(cls, trace: Timeline, launches: Table, ops: Table, device: int) -> "Queue":
        own = where(launches, launches["device"] == device)
        depths, inferred = [], []
        stalls = _recorded(trace, launches, device)
        for process in distinct(process_of(own)):
            its, its_ops = (where(table, process_of(table) == process) for table in (own, ops))
            depths.append(Depth.of(its, its_ops))
            for stream in () if len(stalls) or depths[-1].peak < MIN_DEPTH else distinct(its["stream"]):
                if len(queued := where(its, its["stream"] == stream)) > MIN_DEPTH:
                    depth = (
                        depths[-1] if queued is its else Depth.of(queued, where(its_ops, its_ops["stream"] == stream))
                    )
                    inferred.append(_inferred(queued, depth))
        return cls(own, stalls if len(stalls) else in_order(joined(inferred, STALL)), bool(len(stalls)), depths)

    def summary(self, trace: Timeline, ops: Table) -> LaunchQueue:
        stalls, source = self.stalls, "recorded" if self.recorded else "inferred"
        peak = max((depth.peak for depth in self.depths), default=0)
        if not len(stalls):
            return LaunchQueue(False, 0.0, peak, source)
        behind = top_names(trace, ops["name"], Union.of(stalls).within(ops["start"], ops["end"]))
        blocked = (stalls["end"] - stalls["start"]).sum()
        return LaunchQueue(
            True, ms(blocked), peak, source, len(stalls), ms(stalls["start"][0]), ms(stalls["end"].max()), behind
        )


def _count_up_to(ordered: Ints, times: Ints) -> Ints:
    first, last = np.searchsorted(ordered, [times.min(), times.max()], "right")
    counts: Ints = first + np.searchsorted(ordered[first:last], times, "right")
    return counts


def top_names(trace: Timeline, names: Ints, times: Ints) -> tuple[Share, ...]:
    totals: dict[str, float] = {}
    sums = np.bincount(names, times)
    for index in np.flatnonzero(sums):
        name = short_name(trace.names[index])
        totals[name] = totals.get(name, 0) + sums[index]
    return tuple(Share(name, ms(totals[name])) for name in sorted(totals, key=lambda name: -totals[name])[:3])


def _recorded(trace: Timeline, launches: Table, device: int) -> Table:
    stalls = trace.stalls
    if not len(stalls) or not len(launches):
        return stalls if len(trace.ops) and device == trace.ops["device"][0] else stalls[:0]
    # nsys names the call that was held up; failing that, the nearest launch of its process tells the device.
    by_key = np.argsort(launches["key"])
    place = np.minimum(np.searchsorted(launches["key"][by_key], stalls["key"]), len(by_key) - 1)
    foreign = launches["key"][by_key[place]] >> PROCESS_SHIFT != stalls["key"] >> PROCESS_SHIFT
    named = by_key[np.maximum(place - foreign, 0)]
    # PyTorch does not: there it is the launch that began last before the stall.
    timed = np.maximum(np.searchsorted(launches["start"], stalls["start"], "right") - 1, 0)
    own: Table = stalls[launches["device"][np.where(stalls["key"] >= 0, named, timed)] == device]
    return own


def excess_of(launches: Table, unhindered: Mask) -> Ints:
    """How much longer each launch took than such a call usually does."""
    excess = lengths(launches)
    for name in distinct(launches["name"]):
        same = launches["name"] == name
        free = excess[same & unhindered]
        usual = min(excess[same].min(), _SHORT_WAIT)
        if len(free) >= _ENOUGH_WAITS:  # the mean, so that ordinary jitter cancels out in a sum of short waits
            usual = free[free <= 3 * np.median(free)].mean()
        excess[same] -= int(usual)
    return np.maximum(excess, 0, out=excess)


def _inferred(launches: Table, depth: Depth) -> Table:
    """The waits of one stream's launches, known by their shape alone: no capacity is assumed."""
    before = depth.at(launches["start"])
    # A launch that waits for a slot meets the queue at its deepest and leaves it deep. One that synchronises,
    # as loading a module or copying to pageable memory does, leaves it empty.
    at_peak = (before >= max(NEAR_PEAK * depth.peak, MIN_DEPTH)) & (2 * depth.at(launches["end"]) >= before)
    excess = excess_of(launches, before < NEAR_PEAK * depth.peak)
    del before
    slow = at_peak & (excess > _SHORT_WAIT)
    starts, ends, waits = launches["start"][slow], launches["end"][slow], excess[slow]
    first_freed = depth.left[np.minimum(np.searchsorted(depth.left, starts, "right"), len(depth.left) - 1)]
    last_freed = depth.left[np.maximum(np.searchsorted(depth.left, ends, "right") - 1, 0)]
    # And it returns when the GPU takes up new work, which a launch that merely lost the CPU does only by chance.
    released = (last_freed > starts) & (ends - last_freed < _PROMPTLY)
    one_long = released & (waits > _LONG_WAIT) & (ends - first_freed < np.maximum(_PROMPTLY, waits // 10))
    if not one_long.any() and (released.sum() < _ENOUGH_WAITS or waits[released].sum() < _LONG_WAIT):
        return np.empty(0, STALL)
    # Where it is full time and again, a launch also waits for the few microseconds that a short kernel takes.
    waited = at_peak & (excess > 0) if released.sum() >= _ENOUGH_WAITS else slow
    stalls = np.empty(int(waited.sum()), STALL)
    stalls["end"], stalls["key"] = launches["end"][waited], launches["key"][waited]
    stalls["start"] = stalls["end"] - excess[waited]
    return stalls
