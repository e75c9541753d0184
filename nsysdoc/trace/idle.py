"""Why a GPU idles: whether the CPU was late with the next launch, and what it was in meanwhile."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from nsysdoc.model.analysis import Share
from nsysdoc.trace.intervals import Union
from nsysdoc.trace.lanes import Lane
from nsysdoc.trace.names import family_of
from nsysdoc.trace.timeline import Ints, Timeline, lengths, ms, process_of, where


@dataclass(frozen=True)
class Idle:
    judged: int
    total: int
    late: Union  # the part in which the next operation had not been launched
    cpu_was_in: tuple[Share, ...] = ()  # meanwhile

    @classmethod
    def of(cls, trace: Timeline, lane: Lane, starts: Ints, ends: Ints, steps: Collection[int] = ()) -> "Idle":
        """Within those times. `steps` are the names of the ranges that are the steps, which would say nothing."""
        all_launches = lane.launches
        judged = Union.of_times(starts, ends)
        gaps = Union.of(lane.during(int(starts[0]), int(ends[-1])).ops).gaps(int(starts[0]), int(ends[-1]))
        total = int(judged.within(gaps.starts, gaps.ends).sum())
        if not len(all_launches):
            return cls(judged.total, total, Union(starts[:0], ends[:0]))
        runs = all_launches["runs"]
        order = None if (runs[1:] >= runs[:-1]).all() else np.argsort(runs, kind="stable")
        place = np.minimum(np.searchsorted(runs, gaps.ends, sorter=order), len(runs) - 1)
        place = place if order is None else order[place]
        launched = np.minimum(all_launches["end"][place], gaps.ends)
        # An operation with no launch of its own is a graph's node, or was queued before the trace began.
        late = (launched > gaps.starts) & ((runs[place] == gaps.ends) | (gaps.ends == ends[-1]))
        del place
        waiting = _common(Union(gaps.starts[late], launched[late]), judged)
        del gaps, launched
        return cls(judged.total, total, waiting, _cpu_was_in(trace, lane.process, waiting, steps))


def _cpu_was_in(trace: Timeline, process: int, late: Union, steps: Collection[int]) -> tuple[Share, ...]:
    """Of ranges that cover the same idle time, the narrowest comes first."""
    scored: list[tuple[float, Share]] = []
    for table, weight in ((trace.ranges, 1.0), (trace.operators, 0.9), (trace.calls, 0.8)):
        if not len(late.starts):
            break
        lasts = table["end"] > late.starts[0]
        near = slice(int(lasts.argmax()) if len(table) else 0, int(np.searchsorted(table["start"], late.ends[-1])))
        own = table[near]  # a view, which most often needs no copy
        own = where(own, lasts[near] & (process_of(own) == process) & ~np.isin(own["name"], list(steps)))
        covered = np.bincount(own["name"], late.within(own["start"], own["end"]))
        times, families = np.bincount(own["name"], lengths(own)), dict[str, list[int]]()
        for number in np.flatnonzero(covered).tolist():
            families.setdefault(family_of(trace.names[number]), []).append(number)
        for family, numbers in families.items():
            idle, name = covered[numbers].sum(), family if len(numbers) > 1 else trace.names[numbers[0]]
            if (share := min(idle, late.total)) >= late.total / 10 and family != "ProfilerStep#":
                shown = Share(re.sub(r"_v\d{4,}$", "", name)[:100], ms(share))
                scored.append((weight * share * (idle / times[numbers].sum()) ** 0.5, shown))
    return tuple(share for _, share in sorted(scored, key=lambda pair: -pair[0])[:3])


def _common(first: Union, second: Union) -> Union:
    if len(second.starts) == 1:
        return first
    edges = np.union1d(np.append(first.starts, first.ends), np.append(second.starts, second.ends))
    both = (first.within(edges[:-1], edges[1:]) > 0) & (second.within(edges[:-1], edges[1:]) > 0)
    return Union(edges[:-1][both], edges[1:][both])
