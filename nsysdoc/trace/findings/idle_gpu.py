"""A GPU that idles: because the CPU is late, or although its work is queued."""

import re
from collections.abc import Iterator

import numpy as np

from nsysdoc.model.terms import Confidence, Finding
from nsysdoc.trace.examined import Examined, Weighed, shares_in_words
from nsysdoc.trace.idle import Idle
from nsysdoc.trace.intervals import Union
from nsysdoc.trace.lanes import Lane
from nsysdoc.trace.launches import NEVER
from nsysdoc.trace.timeline import Timeline, ms

_LONG_GAP = 500_000
_WORTH_TELLING, _WORTH_TELLING_OF_STEPS = 10_000_000, 1_000_000
_MIN_LAUNCHES = 50
_ADVICE = {
    r"load|data|batch|fetch|next|read|decode|collate|preprocess": "Prepare the next batch while the GPU works: "
    "more loader workers, prefetching and pinned memory.",
    r"Malloc|Free|HostAlloc": "Keep allocations out of the step.",
    r"Synchronize|Memcpy|item|_local_scalar": "The CPU waits for a result before it launches more. Ask less often.",
}


def find(seen: Examined) -> Iterator[Weighed]:
    for lane, part in zip(seen.lanes, seen.judged, strict=True):
        alone = sum(other.device == lane.device for other in seen.lanes) == 1  # or its gaps may be another's turns
        if alone and len(part.ops) and seen.split:
            idle = seen.split.idle_of(lane, in_every_step=seen.by_hand)
            yield from _findings(seen.trace, part, idle, 0.2) if idle.total > _WORTH_TELLING_OF_STEPS else ()
        elif alone and len(part.ops):
            yield from _without_steps(seen.trace, lane)


def _without_steps(trace: Timeline, lane: Lane) -> Iterator[Weighed]:
    runs = lane.launches["runs"][lane.launches["runs"] < NEVER]
    if len(runs) >= _MIN_LAUNCHES:
        runs = runs[len(runs) // 20 : -(len(runs) // 20)]  # without start-up and the end
        idle = Idle.of(trace, lane, np.array([runs.min()]), np.array([runs.max()]))
        # A few long kernels outside that time can outweigh all that happens in it.
        if idle.total > _WORTH_TELLING and 2 * idle.total > Union.of(lane.ops).total:
            yield from _findings(trace, lane, idle, 0.5)


def _findings(trace: Timeline, lane: Lane, idle: Idle, least_share: float) -> Iterator[Weighed]:
    late, queued = idle.late.total, idle.total - idle.late.total
    if idle.total < least_share * idle.judged or not len(lane.launches):
        return
    share = f"it was idle for {idle.total / idle.judged:.0%} of {ms(idle.judged):.1f} ms"
    if late >= queued:
        places = idle.cpu_was_in
        evidence = [f"for {ms(late):.1f} ms of that, the next launch had not been made"]
        evidence += [f"the CPU was then in {shares_in_words(places)}"] * bool(places)
        main = places[0].name if places and places[0].ms > ms(late) / 2 and "Launch" not in places[0].name else ""
        title = f"{lane.label} waits for the CPU{f', which is in {main}' * bool(main)}: {share}"
        yield (
            ms(late),
            Finding("gpu-starved", title, Confidence.LIKELY, tuple(evidence), _advice(trace, lane, idle, main)),
        )
    elif queued >= least_share * idle.judged:
        title = f"{lane.label} idles although its work is queued: {share}"
        evidence = [f"for {ms(queued):.1f} ms of that, the next operation had been launched already"]
        advice = (
            "The CPU is not the limit. The queue's head waits for an event, another stream or another process, "
            "or the kernels are so short that the gaps between them add up; fusing those helps."
        )
        yield ms(queued), Finding("gpu-idle-while-queued", title, Confidence.LIKELY, tuple(evidence), advice)


def _advice(trace: Timeline, lane: Lane, idle: Idle, main: str) -> str:
    gaps = idle.late.ends - idle.late.starts
    if 2 * gaps[gaps > _LONG_GAP].sum() > gaps.sum():
        known = (advice for pattern, advice in _ADVICE.items() if re.search(pattern, main, re.IGNORECASE))
        unknown = (
            "Speed that up, or do it while the GPU works." if main else "NVTX ranges would show what the CPU does then."
        )
        return f"The pauses are long, so faster kernels or launches would gain little. {next(known, unknown)}"
    if trace.named(lane.launches, "GraphLaunch").any():
        return "Cut the CPU work between the graph launches, or give each more to do."
    return "The gaps are short and many. Cut the CPU work between launches, or use CUDA graphs or larger batches."
