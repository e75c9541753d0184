"""All the questions, put to one timeline."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from nsysdoc.model.analysis import Analysis, Chart, Device, Overlap
from nsysdoc.trace import completeness, overlap
from nsysdoc.trace.intervals import Union
from nsysdoc.trace.launch_findings import Weighed, launch_findings
from nsysdoc.trace.queue import Queue, launches_of
from nsysdoc.trace.timeline import GRAPH, Table, Timeline, ms

BINS = 1000
MAX_DEVICES = 256
_CLOSE_UP_STEPS = 6
_NEGLIGIBLE_MS = 0.05


def analyse(
    trace: Timeline,
    path: str,
    comm: Sequence[re.Pattern[str]] = (),
    baseline: Analysis | None = None,
    *,
    draw: bool = False,
) -> tuple[Analysis, list[Chart]]:
    launches = launches_of(trace)
    devices = []
    charts: list[Chart] = []
    weighed: list[Weighed] = []
    for number in np.unique(trace.ops["device"]).tolist()[:MAX_DEVICES]:
        ops, gpu = trace.ops[trace.ops["device"] == number], f"GPU {number}"
        name, sm_count = trace.gpus.get(number, ("", 0))
        queue = Queue.of(trace, launches, ops, number)
        summary = queue.summary(trace, ops)
        talking, computing = overlap.split_kernels(trace, ops, comm)
        hidden = overlap.overlap_of(trace, talking, computing, sm_count)
        busy = 100 * Union.of(ops).total / max(int(ops["end"].max() - ops["start"][0]), 1)
        devices.append(Device(number, name, len(talking) + len(computing), round(busy, 1), summary, hidden))
        weighed += launch_findings(trace, queue, summary, ops, gpu)
        weighed += [overlap.overlap_finding(hidden, gpu)] if hidden and hidden.comm_ms >= _NEGLIGIBLE_MS else []
        if baseline and baseline.devices:
            twin = next((device for device in baseline.devices if device.id == number), baseline.devices[0])
            weighed += overlap.compared(hidden, twin.overlap, gpu)
        elif baseline:
            weighed += overlap.compared(hidden, None, gpu)
        if draw:
            working = np.sort(np.concatenate([computing, ops[ops["kind"] == GRAPH]]), order="start")
            charts += _charts(number, queue, ops, working, talking, hidden)
    weighed += overlap.unmatched(trace, comm)
    missing = list(completeness.missing_data(trace.census))
    found = [finding for _, finding in sorted(weighed, key=lambda pair: -pair[0])]
    return Analysis(path, trace.kind, completeness.is_complete(missing), (*missing, *found), tuple(devices)), charts


def _charts(
    device: int, queue: Queue, ops: Table, compute: Table, comm: Table, hidden: Overlap | None
) -> Iterator[Chart]:
    """The whole run; and a few steps from its middle, where single kernels would be too thin to see."""
    windows = [(int(min(ops["start"][0], queue.launches["start"].min(initial=ops["start"][0]))), int(ops["end"].max()))]
    if hidden and hidden.kernels[0].step_ms and hidden.kernels[0].calls > 4 * _CLOSE_UP_STEPS:
        middle = int(comm["start"][len(comm) // 2])
        windows.append((middle, middle + int(_CLOSE_UP_STEPS * hidden.kernels[0].step_ms * 1e6)))
    for start, end in windows:
        edges = np.linspace(start, max(end, start + BINS), BINS + 1).astype(np.int64)
        deepest = np.zeros(BINS, np.int64)
        for depth in queue.depths:
            inside = depth.entered[(depth.entered >= start) & (depth.entered < edges[-1])]
            np.maximum(deepest, depth.at(edges[:-1]), out=deepest)
            np.maximum.at(deepest, np.searchsorted(edges, inside, "right") - 1, depth.at(inside))
        shares = (
            Union.of(table).within(edges[:-1], edges[1:]) / np.diff(edges) for table in (queue.stalls, compute, comm)
        )
        yield Chart(device, ms(start), ms(end), deepest.tolist(), *(share.round(2).tolist() for share in shares))
