"""All the questions, put to one timeline; and then to the ranks of several together."""

import math
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import PurePath

import numpy as np
from msgspec.structs import replace

from nsysdoc.errors import TraceError, UsageError
from nsysdoc.model.analysis import Analysis, Chart, Device, Overlap, StepChart
from nsysdoc.trace import completeness, kernels, overlap, ranks
from nsysdoc.trace.baseline import compared
from nsysdoc.trace.charts import charts_of
from nsysdoc.trace.examined import Examined, TracedGpu, Weighed
from nsysdoc.trace.findings import find_all
from nsysdoc.trace.intervals import Union
from nsysdoc.trace.lanes import Lane, lanes_of
from nsysdoc.trace.launches import NEVER, take_out_launches
from nsysdoc.trace.names import family_of
from nsysdoc.trace.queue import Queue
from nsysdoc.trace.ranks import TracedRank
from nsysdoc.trace.steps import find
from nsysdoc.trace.steps.found import Found
from nsysdoc.trace.steps.split import Split
from nsysdoc.trace.table import Table
from nsysdoc.trace.timeline import KERNEL, Timeline, lengths, ms, process_of

_CLOSE_UP_STEPS = 4
_NEGLIGIBLE_MS = 0.05
_ONE_AT_A_TIME = 4_000_000  # operations, beyond which two threads would need too much memory
_MAX_CHARTED = 32  # lanes
_HUNG = ("kernel-never-ended", "stopped-mid-kernel")


@dataclass(frozen=True)
class Question:
    comm: Sequence[re.Pattern[str]] = ()
    range_name: str = ""
    from_ms: float | None = None
    to_ms: float | None = None
    draw: bool = False
    tell: Callable[[str], None] = lambda progress: None

    def __post_init__(self) -> None:
        if not 0 <= (self.from_ms or 0) < (1e12 if self.to_ms is None else self.to_ms) <= 1e12:
            raise UsageError("--from and --to are milliseconds from the first CUDA event, and --to must be the later")


@dataclass
class Result:
    """Its findings are put together only once the other traces are known."""

    analysis: Analysis
    span: tuple[int, int] = (0, 0)  # by the wall clock
    rank: int | None = None
    weighed: list[Weighed] = field(default_factory=list)
    overlaps: dict[str, Overlap] = field(default_factory=dict)  # of the steady part, by GPU
    ranks: list[TracedRank] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    step_chart: StepChart | None = None


def examine(trace: Timeline, path: str, question: Question) -> Result:
    missing = tuple(completeness.missing_data(trace.census))
    result = Result(Analysis(path, trace.kind, completeness.is_complete(missing), missing, ()), rank=trace.rank)
    chosen = _narrow(trace, path, question)
    take_out_launches(trace)
    lanes = lanes_of(trace, question.comm)
    question.tell("looking for steps")
    main = max(lanes, key=lambda lane: lengths(lane.ops).sum()) if lanes else _lane_without_gpu(trace)
    by_device = [[one for one in lanes if one.device == n] for n in dict.fromkeys(lane.device for lane in lanes)]
    with ThreadPoolExecutor(1) as pool:  # numpy lets go of Python's lock, so queues and steps are looked at together
        looking = (pool.map if len(trace.ops) < _ONE_AT_A_TIME else map)(lambda own: _gpu(trace, own), by_device)
        found = find.chosen(main, chosen, question.range_name) if len(chosen) else find.find(trace, main)
        split = Split(trace, main, found) if found else None
        question.tell("looking at the launch queue")
        gpus = list(looking)
    whole = (
        (min(int(trace.ops["start"][0]), int(trace.launches["start"].min(initial=NEVER))), int(trace.ops["end"].max()))
        if lanes
        else (0, 0)
    )
    steady = split.span if split else whole
    judged = [lane.during(*steady) for lane in lanes]
    stalls = next((gpu.queue.stalls for gpu in gpus if gpu.device.id == main.device), trace.stalls[:0])
    steps = split.summary(Union.of(stalls[process_of(stalls) == main.process])) if split else None
    top, kinds = kernels.kernel_times(trace, judged)
    seen = Examined(trace, question.comm, steady, lanes, judged, gpus, split, steps, top, by_hand=len(chosen) > 0)
    result.weighed += find_all(seen)
    _keep_for_peers(result, seen)
    if question.draw:
        queues, windows = {gpu.device.id: gpu.queue for gpu in gpus}, _windows(whole, found)
        result.charts = [one for lane in lanes[:_MAX_CHARTED] for one in charts_of(lane, queues[lane.device], windows)]
        result.step_chart = split.chart() if split else None
    result.span = trace.epoch + whole[0], trace.epoch + whole[1]
    ranges = () if lanes else kernels.top_ranges(trace)
    figures = replace(result.analysis, devices=tuple(gpu.device for gpu in gpus), steps=steps, top_kernels=top)
    result.analysis = replace(figures, kernel_kinds=kinds, top_ranges=ranges)
    return result


def _lane_without_gpu(trace: Timeline) -> Lane:
    """Of the process with the most ranges."""
    processes, counts = np.unique(process_of(trace.ranges), return_counts=True)
    process = int(processes[counts.argmax()]) if len(counts) else 0
    return Lane(0, process, "", trace.ops, trace.launches, np.zeros(len(trace.names), bool))


def _keep_for_peers(result: Result, seen: Examined) -> None:
    """What can be judged only beside the other ranks."""
    trace, lanes, ids = seen.trace, seen.lanes, {finding.id for finding in result.analysis.findings}
    several = len({lane.process for lane in lanes}) < len(lanes)
    for lane, part in zip(lanes, seen.judged, strict=True):
        who = trace.who(lane.process) if lane.process or trace.rank is not None else PurePath(result.analysis.path).name
        who = f"GPU {lane.device}" if several else who
        result.ranks.append(ranks.rank_of(trace, lane, part, who, hung=not ids.isdisjoint(_HUNG)))
    for gpu in (gpu for gpu in seen.gpus if gpu.device.overlap and "kernel-never-ended" not in ids):
        own = [part for part in seen.judged if part.device == gpu.device.id]
        judged = overlap.overlap_of(trace, own, trace.gpus.get(gpu.device.id, ("", 0))[1])
        if judged and judged.comm_ms >= _NEGLIGIBLE_MS:
            result.overlaps[gpu.label] = judged


def _narrow(trace: Timeline, path: str, question: Question) -> Table:
    """Crops the trace as asked. Returns the ranges that are to be its steps, if there are any."""
    if question.from_ms is not None or question.to_ms is not None:
        last, had_work = int(trace.ops["end"].max(initial=0)), len(trace.ops) > 0
        trace.crop(int((question.from_ms or 0) * 1e6), NEVER if question.to_ms is None else int(question.to_ms * 1e6))
        if had_work and not len(trace.ops):
            raise TraceError(f"{path} has no GPU work in that time", f"Its work ends at {ms(last):,.1f} ms.")
    if not question.range_name:
        return trace.ranges[:0]
    ranges = find.ranges_named(trace, question.range_name)
    if not len(ranges):
        names = dict.fromkeys(family_of(trace.names[number]) for number in trace.ranges["name"][:10_000].tolist())
        hint = f"It has: {', '.join(list(names)[:12])}." if names else "It has no named ranges at all."
        raise TraceError(f"{path} has no range named {question.range_name}", hint)
    if ranges["start"].max() >= ranges["end"].min():
        return ranges
    # It came once in each process, so the steps are within it. Its last kernels may run after it has ended.
    start, end = int(ranges["start"].min()), int(ranges["end"].max())
    calls = trace.calls["key"][(trace.calls["start"] >= start) & (trace.calls["start"] < end)]
    trace.crop(start, int(trace.ops["end"].max(initial=end, where=np.isin(trace.ops["key"], calls))))
    return ranges[:0]


def _windows(whole: tuple[int, int], found: Found | None) -> list[tuple[int, int]]:
    """The whole run; and a few steps from its middle, where single kernels would be too thin to see."""
    if found is None or len(found.starts) < 2 * _CLOSE_UP_STEPS:
        return [whole]
    middle = len(found.starts) // 2
    return [whole, (int(found.starts[middle]), int(found.ends[middle + _CLOSE_UP_STEPS - 1]))]


def _gpu(trace: Timeline, lanes: list[Lane]) -> TracedGpu:
    """Its figures are of the whole trace."""
    number = lanes[0].device
    ops = lanes[0].ops if len(lanes) == 1 else trace.ops[trace.ops["device"] == number]
    name, sm_count = trace.gpus.get(number, ("", 0))
    busy = 100 * Union.of(ops).total / max(int(ops["end"].max() - ops["start"][0]), 1)
    queue = Queue.of(trace, ops, number)
    summary = queue.summary(trace, ops)
    queue.depths.clear()
    count, hidden = int((ops["kind"] == KERNEL).sum()), overlap.overlap_of(trace, lanes, sm_count)
    return TracedGpu(Device(number, name, count, round(busy, 1), summary, hidden), queue, ops)


def concluded(result: Result, everyone: Sequence[Result], baseline: Analysis | None = None) -> Analysis:
    peers = [rank for other in everyone if other is result or _one_job(result, other) for rank in other.ranks]
    analysis, late = result.analysis, ranks.late_rank(peers)
    weighed = list(result.weighed)
    exposed = [overlap.overlap_finding(one, gpu, waits_for_rank=bool(late)) for gpu, one in result.overlaps.items()]
    # The wait is a part of the exposed time, and its cause.
    weighed += [(max(cost for cost, _ in (late, *exposed)), late[1]), *exposed] if late else exposed
    if baseline:
        percent, finding = compared(analysis, baseline)
        analysis, weighed = replace(analysis, slower_percent=percent), [*weighed, (math.inf, finding)]
    if any(finding.id == "gpu-starved" for _, finding in weighed):  # then a queue that was once deep only misleads
        weighed = [pair for pair in weighed if pair[1].id != "launch-queue-deep"]
    weighed.sort(key=lambda pair: -pair[0])
    missing = (ranks.hang(result.ranks, peers, one) if one.id in _HUNG else one for one in analysis.findings)
    notes = {finding.id for _, finding in weighed} - {finding.id for cost, finding in weighed if cost > 0}
    return replace(analysis, findings=(*missing, *(finding for _, finding in weighed)), notes=tuple(sorted(notes)))


def _one_job(one: Result, other: Result) -> bool:
    """Traces that call themselves different ranks, or that were taken at the same time."""
    if one.rank is not None and other.rank is not None:
        return one.rank != other.rank
    return one.analysis.path != other.analysis.path and one.span[0] < other.span[1] and other.span[0] < one.span[1]
