"""The launch queue: how deep it got, and whether launches had to wait for a slot.

Depth is the number of operations (kernels, copies, memsets, graphs) that were launched and have not started.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nsysdoc.model.analysis import LaunchQueue, Share
from nsysdoc.trace.intervals import PIECE, Union, count_up_to
from nsysdoc.trace.names import short_name
from nsysdoc.trace.table import Ints, Mask, Table, is_ordered
from nsysdoc.trace.timeline import PROCESS_SHIFT, STALL, Timeline, distinct, lengths, ms, of_process, processes_in

MIN_DEPTH = 16  # a launch that waits behind less than this waits for something else
NEAR_PEAK = 0.9
_LONG_WAIT = 1_000_000
_SHORT_WAIT = 10_000
_PROMPTLY = 200_000  # how soon a waiting launch returns once a slot is free
_ENOUGH_WAITS = 8
_ENOUGH_TO_KNOW = 1 << 18  # launches, from which to learn how long one usually takes


@dataclass(frozen=True)
class Depth:
    entered: Ints
    left: Ints

    @classmethod
    def of(cls, launches: Table, ops: Table) -> "Depth":
        """Operations that were launched before the trace began have been queued since its start."""
        earlier = ops[(ops["key"] < launches["key"].min()) & (ops["key"] >= 0)] if len(launches) else ops[:0]
        earlier = earlier[np.unique(earlier["key"], return_index=True)[1]]
        entered = np.zeros(len(earlier) + len(launches), np.int64)
        np.minimum(launches["end"], launches["runs"], out=entered[len(earlier) :])
        entered.sort(kind="stable")  # they are nearly in order
        left = np.concatenate([earlier["start"], launches["runs"]]) if len(earlier) else launches["runs"]
        return cls(entered, left if is_ordered(left) else np.sort(left, kind="stable"))

    def at(self, times: Ints) -> NDArray[np.int32]:
        depth = np.empty(len(times), np.int32)
        for first in range(0, len(times), PIECE):
            piece = times[first : first + PIECE]
            depth[first : first + PIECE] = count_up_to(self.entered, piece) - count_up_to(self.left, piece)
        return depth

    @cached_property
    def peak(self) -> int:
        peak = 0
        for first in range(0, len(self.entered), PIECE):
            left = count_up_to(self.left, self.entered[first : first + PIECE])
            peak = max(peak, int((np.arange(first + 1, first + 1 + len(left)) - left).max()))
        return peak


@dataclass(frozen=True)
class Queue:
    """Of one device."""

    launches: Table
    stalls: Table
    recorded: bool
    depths: list[Depth]  # one for each process

    @classmethod
    def of(cls, trace: Timeline, ops: Table, device: int) -> "Queue":
        own = trace.launches[trace.launches["device"] == device]
        depths, inferred = [], []
        stalls = _recorded(trace, device)
        for process in processes_in(own):
            its, its_ops = of_process(own, process), of_process(ops, process)
            depths.append(Depth.of(its, its_ops))
            for stream in () if len(stalls) or depths[-1].peak < MIN_DEPTH else distinct(its["stream"]):
                if len(queued := its[its["stream"] == stream]) > MIN_DEPTH:
                    is_all = len(queued) == len(its)
                    depth = depths[-1] if is_all else Depth.of(queued, its_ops[its_ops["stream"] == stream])
                    inferred.append(_inferred(queued, depth))
        waits = stalls if len(stalls) else Table.joined(STALL, inferred)
        waits.sort()
        return cls(own, waits, bool(len(stalls)), depths)

    def summary(self, trace: Timeline, ops: Table) -> LaunchQueue:
        stalls, source = self.stalls, "recorded" if self.recorded else "inferred"
        peak = max((depth.peak for depth in self.depths), default=0)
        if not len(stalls):
            return LaunchQueue(False, 0.0, peak, source)
        behind = top_names(trace, Union.of(stalls).within_by_name(ops))
        blocked = (stalls["end"] - stalls["start"]).sum()
        return LaunchQueue(
            True, ms(blocked), peak, source, len(stalls), ms(stalls["start"][0]), ms(stalls["end"].max()), behind
        )


def top_names(trace: Timeline, sums: Ints) -> tuple[Share, ...]:
    """`sums` has a time for each name."""
    totals: dict[str, float] = {}
    for index in np.flatnonzero(sums):
        name = short_name(trace.names[index])
        totals[name] = totals.get(name, 0) + sums[index]
    return tuple(Share(name, ms(totals[name])) for name in sorted(totals, key=lambda name: -totals[name])[:3])


def _recorded(trace: Timeline, device: int) -> Table:
    stalls, launches = trace.stalls, trace.launches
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
        free = excess[:: (step := len(excess) // _ENOUGH_TO_KNOW + 1)][(same & unhindered)[::step]]
        usual = excess.min(where=same, initial=_SHORT_WAIT)
        if len(free) >= _ENOUGH_WAITS:  # the mean, so that ordinary jitter cancels out in a sum of short waits
            usual = free[free <= 3 * np.median(free)].mean()
        np.subtract(excess, int(usual), out=excess, where=same)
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
        return Table.zeros(STALL)
    # Where it is full time and again, a launch also waits for the few microseconds that a short kernel takes.
    waited = at_peak & (excess > 0) if released.sum() >= _ENOUGH_WAITS else slow
    ends = launches["end"][waited]
    return Table({"start": ends - excess[waited], "end": ends, "key": launches["key"][waited]})
