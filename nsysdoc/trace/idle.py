"""Why a GPU idles: whether the CPU was late with the next launch, and what it was in meanwhile."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from nsysdoc.model.analysis import Share
from nsysdoc.trace.intervals import PIECE, Union, count_up_to
from nsysdoc.trace.lanes import Lane
from nsysdoc.trace.names import family_of
from nsysdoc.trace.table import Ints, Mask, Table, is_ordered
from nsysdoc.trace.timeline import Timeline, lengths, ms, of_process


@dataclass(frozen=True)
class Idle:
    judged: int
    total: int
    late: Union  # the part in which the next operation had not been launched
    cpu_was_in: tuple[Share, ...] = ()  # meanwhile

    @classmethod
    def of(cls, trace: Timeline, lane: Lane, starts: Ints, ends: Ints, steps: Collection[int] = ()) -> "Idle":
        """Within those times. `steps` are the names of the ranges that are the steps, which would say nothing."""
        judged = Union.of_times(starts, ends)
        gaps = Union.of(lane.during(int(starts[0]), int(ends[-1])).ops).gaps(int(starts[0]), int(ends[-1]))
        total = gaps.total if len(judged.starts) == 1 else int(gaps.within(judged.starts, judged.ends).sum())
        if not len(lane.launches):
            return cls(judged.total, total, Union(starts[:0], ends[:0]))
        late = _cut_to_late_part(gaps, lane.launches, int(ends[-1]))
        gaps = Union(gaps.starts[late], gaps.ends[late])
        waiting = _common(gaps, judged)
        return cls(judged.total, total, waiting, _cpu_was_in(trace, lane.process, waiting, steps))


def _cut_to_late_part(gaps: Union, launches: Table, last: int) -> Mask:
    """Moves each gap's end back to when the next operation was launched. Returns those of which some is left."""
    runs, returns = launches["runs"], launches["end"]
    if not is_ordered(runs):
        order = np.argsort(runs, kind="stable")
        runs, returns = runs[order], returns[order]
    late = np.zeros(len(gaps.starts), bool)
    for piece in (slice(first, first + PIECE) for first in range(0, len(late), PIECE)):
        ends = gaps.ends[piece]
        place = np.minimum(count_up_to(runs, ends - 1), len(runs) - 1)
        # An operation with no launch of its own is a graph's node, or was queued before the trace began.
        has_launch = (runs[place] == ends) | (ends == last)
        np.minimum(returns[place], ends, out=ends)
        late[piece] = has_launch & (ends > gaps.starts[piece])
    return late


def _cpu_was_in(trace: Timeline, process: int, late: Union, steps: Collection[int]) -> tuple[Share, ...]:
    """Of ranges that cover the same idle time, the narrowest comes first."""
    scored: list[tuple[float, Share]] = []
    calls = (trace.calls, trace.launches)
    for tables, weight in (((trace.ranges,), 1.0), ((trace.operators,), 0.9), (calls, 0.8)) if late.total else ():
        covered, times = np.zeros((2, len(trace.names)), np.int64)
        for table in tables:
            for piece in table[: int(np.searchsorted(table["start"], late.ends[-1]))].pieces():
                own = of_process(piece[piece["end"] > late.starts[0]], process)
                np.add.at(covered, own["name"], late.within(own["start"], own["end"]))
                np.add.at(times, own["name"], lengths(own))
        covered[list(steps)], families = 0, dict[str, list[int]]()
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
