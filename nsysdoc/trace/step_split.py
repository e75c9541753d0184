"""What a typical step consists of, and why one took far longer."""

from collections.abc import Iterator

import numpy as np

from nsysdoc.model.analysis import Share, Steps
from nsysdoc.model.terms import Confidence, Finding
from nsysdoc.trace.idle import Idle
from nsysdoc.trace.intervals import Union
from nsysdoc.trace.lanes import Lane
from nsysdoc.trace.launch_findings import Weighed, shares_in_words
from nsysdoc.trace.queue import top_names
from nsysdoc.trace.steps import Found
from nsysdoc.trace.timeline import TRANSFER, Timeline, lengths, ms

_TYPICAL, _SLOW = 1.5, 2.0  # times the median
_WORTH_TELLING = 2_000_000
_PARTS = ("compute", "exposed communication", "transfers", "idle time")


class Split:
    def __init__(self, trace: Timeline, lane: Lane, found: Found) -> None:
        self._trace, self._lane, self._found = trace, lane, found
        self._starts, self._ends = starts, ends = found.starts[found.warm_up :], found.ends[found.warm_up :]
        self._times = ends - starts
        kernels = lane.ops["kind"] != TRANSFER
        compute = running = busy = Union.of(lane.ops).within(starts, ends)
        if not kernels.all():
            compute = running = Union.of_times(lane.ops["start"][kernels], lane.ops["end"][kernels]).within(
                starts, ends
            )
        if lane.is_comm.any():
            compute = lane.computing().within(starts, ends)
        self._parts = np.array([compute, running - compute, busy - running, self._times - busy])
        self._median = float(np.median(self._times))
        self._typical = (self._times <= _TYPICAL * self._median) & (self._times * _TYPICAL >= self._median)
        self._typical |= not self._typical.any()
        self._idle = Idle.of(trace, lane, starts[self._typical], ends[self._typical], found.own_names)

    def idle_of(self, lane: Lane, *, in_every_step: bool) -> Idle:
        """A slow step is left out, as it has a finding of its own."""
        judged = (self._times <= _SLOW * self._median) | in_every_step
        if lane is self._lane and (judged == self._typical).all():
            return self._idle
        return Idle.of(self._trace, lane, self._starts[judged], self._ends[judged], self._found.own_names)

    def summary(self) -> Steps:
        found, typical = self._found, self._typical
        compute, comm, transfer, idle = self._parts[:, typical].mean(axis=1)
        places = self._idle.cpu_was_in
        start, end = found.steady
        after = int(self._lane.ops["end"].max()) - end
        left_out = [
            f"the first {ms(found.starts[0]):,.0f} ms" * int(found.starts[0] > max(self._median, _WORTH_TELLING)),
            f"{found.warm_up} warm-up step{'s' * (found.warm_up > 1)}" * bool(found.warm_up),
            f"the last {ms(after):,.0f} ms" * int(after > max(self._median, _WORTH_TELLING)),
        ]
        return Steps(
            len(found.starts),
            found.source,
            ms(self._median),
            round(100 * float(1 - idle / max(self._times[typical].mean(), 1)), 1),
            found.name,
            len(self._times),
            ms(start),
            ms(end),
            ", ".join(filter(None, left_out)),
            ms(compute),
            ms(comm),
            ms(transfer),
            ms(idle),
            tuple(Share(place.name, round(place.ms / int(typical.sum()), 4)) for place in places),
        )

    def slow_steps(self) -> Iterator[Weighed]:
        """Where a third of them are slow, steps simply differ, as a server's do."""
        slow = self._times > max(_SLOW * self._median, self._median + _WORTH_TELLING)
        if not slow.any() or 3 * slow.sum() > len(slow):
            return
        worst = int(np.argmax(self._times))
        start, end = int(self._starts[worst]), int(self._ends[worst])
        growth = self._parts[:, worst] - self._parts[:, self._typical].mean(axis=1)
        part = int(np.argmax(growth))
        number, others = worst + self._found.warm_up, int(slow.sum()) - 1
        times = f"{ms(end - start):.1f} ms, against the usual {ms(self._median):.1f} ms"
        why = self._why(part, worst)
        title = f"Step {number} took {times}{f', as {why}' * bool(why)}"
        evidence = [
            f"counted from 0, it begins at {ms(start):.1f} ms, and has {ms(growth[part]):.1f} ms more {_PARTS[part]}"
        ]
        evidence += [f"{others} more steps took over twice the usual time"] * bool(others)
        advice = f"Look at it alone with --from {ms(start):.1f} --to {ms(end):.1f}."
        yield (
            ms((self._times[slow] - self._median).sum()),
            Finding(
                "slow-step",
                title,
                Confidence.CONFIRMED if self._found.source == "nvtx" else Confidence.POSSIBLE,
                tuple(evidence),
                advice,
            ),
        )

    def _why(self, part: int, step: int) -> str:
        lane, starts, ends = self._lane, self._starts[step : step + 1], self._ends[step : step + 1]
        own = lane.during(int(starts[0]), int(ends[0]))
        if _PARTS[part] == "idle time":
            places = Idle.of(self._trace, lane, starts, ends, self._found.own_names).cpu_was_in
            return f"the GPU idled{f' while the CPU was in {shares_in_words(places[:1])}' * bool(places)}"
        steady = lane.during(int(self._starts[0]), int(self._ends[-1])).ops
        usual, now = (np.bincount(ops["name"], lengths(ops), len(self._trace.names)) for ops in (steady, own.ops))
        more = np.maximum(now - (usual - now) / max(len(self._times) - 1, 1), 0).astype(np.int64)
        names = top_names(self._trace, np.arange(len(more)), more)
        return f"{names[0].name} took {names[0].ms:.1f} ms more" if names else ""
