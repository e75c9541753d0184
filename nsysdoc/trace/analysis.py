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
from nsysdoc.model.analysis import Analysis, Chart, Device, Overlap
from nsysdoc.model.terms import Confidence, Finding
from nsysdoc.trace import completeness, kernels, overlap, ranks, steps
from nsysdoc.trace.charts import charts_of
from nsysdoc.trace.idle import Idle, idle_findings
from nsysdoc.trace.intervals import Union
from nsysdoc.trace.lanes import Lane, lanes_of
from nsysdoc.trace.launch_findings import Weighed, launch_findings
from nsysdoc.trace.queue import NEVER, Queue, launches_of
from nsysdoc.trace.ranks import Rank
from nsysdoc.trace.step_split import Split
from nsysdoc.trace.timeline import KERNEL, Table, Timeline, lengths, ms, where

_CLOSE_UP_STEPS = 4
_NEGLIGIBLE_MS = 0.05
_MIN_LAUNCHES = 50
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
    ranks: list[Rank] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)


def examine(trace: Timeline, path: str, question: Question) -> Result:
    missing = tuple(completeness.missing_data(trace.census))
    result = Result(Analysis(path, trace.kind, completeness.is_complete(missing), missing, ()), rank=trace.rank)
    chosen = _narrow(trace, path, question)
    launches = launches_of(trace)
    result.weighed += overlap.unmatched(trace, question.comm)
    if not (lanes := lanes_of(trace, launches, question.comm)):
        return result
    question.tell("looking for steps")
    main = max(lanes, key=lambda lane: lengths(lane.ops).sum())
    found = steps.chosen(main, chosen, question.range_name) if len(chosen) else steps.find(trace, main)
    whole = min(int(trace.ops["start"][0]), int(launches["start"].min(initial=NEVER))), int(trace.ops["end"].max())
    steady = found.steady if found else whole
    windows = _windows(whole, found) if question.draw else []
    judged = [lane.during(*steady) for lane in lanes]
    question.tell("looking at the launch queue")
    by_device = [[one for one in lanes if one.device == n] for n in dict.fromkeys(lane.device for lane in lanes)]
    with ThreadPoolExecutor(1) as pool:  # numpy lets go of Python's lock, so queues and steps are looked at together
        looking = pool.map(lambda own: _device(trace, launches, own, steady, windows, result), by_device)
        split = Split(trace, main, found) if found else None
        of_steps = list(split.slow_steps()) if split else []
        for lane, part in zip(lanes, judged, strict=True):
            alone = sum(other.device == lane.device for other in lanes) == 1  # or its gaps may be another's turns
            of_steps += _idle(trace, lane, part, split, by_hand=len(chosen) > 0) if alone and len(part.ops) else ()
        devices = tuple(looking)
    result.weighed += of_steps
    if not any(device.launch_queue.full for device in devices):
        result.weighed += (one for lane in lanes for one in kernels.dominant(trace, lane))
    top = kernels.top_kernels(trace, judged)
    result.weighed += kernels.unknown_comm(trace, lanes, top)
    hung, several = any(finding.id in _HUNG for finding in missing), len({lane.process for lane in lanes}) < len(lanes)
    for lane, part in zip(lanes, judged, strict=True):
        who = (
            f"GPU {lane.device}"
            if several
            else trace.who(lane.process)
            if lane.process or trace.rank is not None
            else PurePath(path).name
        )
        result.ranks.append(ranks.rank_of(trace, lane, part, who, hung=hung))
    result.span = trace.epoch + whole[0], trace.epoch + whole[1]
    result.analysis = replace(
        result.analysis, devices=devices, steps=split.summary() if split else None, top_kernels=top
    )
    return result


def _narrow(trace: Timeline, path: str, question: Question) -> Table:
    """Crops the trace as asked. Returns the ranges that are to be its steps, if there are any."""
    if question.from_ms is not None or question.to_ms is not None:
        last = int(trace.ops["end"].max(initial=0))
        trace.crop(int((question.from_ms or 0) * 1e6), NEVER if question.to_ms is None else int(question.to_ms * 1e6))
        if not len(trace.ops):
            raise TraceError(f"{path} has no GPU work in that time", f"Its work ends at {ms(last):,.1f} ms.")
    if not question.range_name:
        return trace.ranges[:0]
    ranges = steps.ranges_named(trace, question.range_name)
    if not len(ranges):
        names = dict.fromkeys(steps.family_of(trace.names[number]) for number in trace.ranges["name"][:10_000].tolist())
        hint = f"It has: {', '.join(list(names)[:12])}." if names else "It has no named ranges at all."
        raise TraceError(f"{path} has no range named {question.range_name}", hint)
    if ranges["start"].max() >= ranges["end"].min():
        return ranges
    # It came once in each process, so the steps are within it. Its last kernels may run after it has ended.
    start, end = int(ranges["start"].min()), int(ranges["end"].max())
    calls = trace.calls["key"][(trace.calls["start"] >= start) & (trace.calls["start"] < end)]
    trace.crop(start, int(trace.ops["end"].max(initial=end, where=np.isin(trace.ops["key"], calls))))
    return ranges[:0]


def _windows(whole: tuple[int, int], found: steps.Found | None) -> list[tuple[int, int]]:
    """The whole run; and a few steps from its middle, where single kernels would be too thin to see."""
    if found is None or len(found.starts) < 2 * _CLOSE_UP_STEPS:
        return [whole]
    middle = len(found.starts) // 2
    return [whole, (int(found.starts[middle]), int(found.ends[middle + _CLOSE_UP_STEPS - 1]))]


def _device(
    trace: Timeline,
    launches: Table,
    lanes: list[Lane],
    steady: tuple[int, int],
    windows: list[tuple[int, int]],
    result: Result,
) -> Device:
    """Its figures are of the whole trace, and its findings of the steady part."""
    number = lanes[0].device
    ops, gpu = lanes[0].ops if len(lanes) == 1 else where(trace.ops, trace.ops["device"] == number), f"GPU {number}"
    name, sm_count = trace.gpus.get(number, ("", 0))
    busy = 100 * Union.of(ops).total / max(int(ops["end"].max() - ops["start"][0]), 1)
    queue = Queue.of(trace, launches, ops, number)
    summary = queue.summary(trace, ops)
    queue.depths.clear()
    result.weighed += launch_findings(trace, queue, summary, ops, gpu, steady)
    hidden = overlap.overlap_of(trace, lanes, sm_count)
    judged = overlap.overlap_of(trace, [lane.during(*steady) for lane in lanes], sm_count) if hidden else None
    hung = any(finding.id == "kernel-never-ended" for finding in result.analysis.findings)
    if judged and judged.comm_ms >= _NEGLIGIBLE_MS and not hung:
        result.overlaps[gpu] = judged
    for lane in lanes if windows and len(result.charts) < _MAX_CHARTED * len(windows) else ():
        result.charts += charts_of(lane, queue, windows)
    return Device(number, name, int((ops["kind"] == KERNEL).sum()), round(busy, 1), summary, hidden)


def _idle(trace: Timeline, lane: Lane, part: Lane, split: Split | None, *, by_hand: bool) -> list[Weighed]:
    if split:
        return list(idle_findings(trace, part, split.idle_of(lane, in_every_step=by_hand), 0.2))
    runs = lane.launches["runs"][lane.launches["runs"] < NEVER]
    if len(runs) < _MIN_LAUNCHES:
        return []
    runs = runs[len(runs) // 20 : -(len(runs) // 20)]  # without start-up and the end
    idle = Idle.of(trace, lane, np.array([runs.min()]), np.array([runs.max()]))
    # A few long kernels outside that time can outweigh all that happens in it.
    return list(idle_findings(trace, lane, idle, 0.5)) if 2 * idle.total > Union.of(lane.ops).total else []


def concluded(result: Result, everyone: Sequence[Result], baseline: Analysis | None = None) -> Analysis:
    peers = [rank for other in everyone if other is result or _one_job(result, other) for rank in other.ranks]
    analysis, late = result.analysis, ranks.late_rank(peers)
    weighed = list(result.weighed)
    exposed = [overlap.overlap_finding(one, gpu, waits_for_rank=bool(late)) for gpu, one in result.overlaps.items()]
    # The wait is a part of the exposed time, and its cause.
    weighed += [(max(cost for cost, _ in (late, *exposed)), late[1]), *exposed] if late else exposed
    if baseline:
        weighed += _compared(analysis, baseline)
    weighed.sort(key=lambda pair: -pair[0])
    missing = (ranks.hang(result.ranks, peers, one) if one.id in _HUNG else one for one in analysis.findings)
    notes = {finding.id for _, finding in weighed} - {finding.id for cost, finding in weighed if cost > 0}
    return replace(analysis, findings=(*missing, *(finding for _, finding in weighed)), notes=tuple(sorted(notes)))


def _one_job(one: Result, other: Result) -> bool:
    """Traces that call themselves different ranks, or that were taken at the same time."""
    if one.rank is not None and other.rank is not None:
        return one.rank != other.rank
    return one.analysis.path != other.analysis.path and one.span[0] < other.span[1] and other.span[0] < one.span[1]


def _compared(analysis: Analysis, baseline: Analysis) -> list[Weighed]:
    now, then = analysis.steps, baseline.steps
    if now and then and not all(any(device.overlap for device in one.devices) for one in (analysis, baseline)):
        change = now.median_ms / max(then.median_ms, 1e-6) - 1
        name = "same-as" if abs(change) <= overlap.NOISE else "slower-than" if change > 0 else "faster-than"
        title = f"A step takes {now.median_ms:.2f} ms, against {then.median_ms:.2f} ms in the baseline ({change:+.0%})"
        parts = {
            "compute": "compute_ms",
            "exposed communication": "exposed_comm_ms",
            "transfers": "transfer_ms",
            "idle": "idle_ms",
        }
        moved = {label: getattr(now, part) - getattr(then, part) for label, part in parts.items()}
        evidence = (
            ", ".join(f"{label} {amount:+.2f} ms" for label, amount in moved.items() if abs(amount) >= 0.005)
            or "no part of it has changed",
        )
        advice = f"The largest change is in {max(moved, key=lambda label: abs(moved[label]))}."
        return [(math.inf, Finding(f"{name}-baseline", title, Confidence.LIKELY, evidence, advice))]
    twins = {device.id: device for device in baseline.devices}
    others = ((device, twins.get(device.id) or next(iter(baseline.devices), None)) for device in analysis.devices)
    return [
        found
        for own, twin in others
        for found in overlap.compared(own.overlap, twin.overlap if twin else None, f"GPU {own.id}")
    ]
