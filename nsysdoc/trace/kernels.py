"""Which kernels take the time."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from nsysdoc.model.analysis import TopKernel
from nsysdoc.model.terms import Confidence, Finding
from nsysdoc.trace.lanes import Lane
from nsysdoc.trace.launch_findings import Weighed
from nsysdoc.trace.timeline import TRANSFER, Timeline, lengths, ms, short_name

_SHOWN = 10
_LARGE = 5.0  # percent
_SUGGESTS_COMM = re.compile(
    r"(?i)all_?reduce|all_?gather|reduce_?scatter|all_?(to|2)_?all|(?<![a-z])(send|recv)(?![a-z])|nvlink|mnnvl|rdma"
)


def top_kernels(trace: Timeline, lanes: Sequence[Lane]) -> tuple[TopKernel, ...]:
    size, totals = len(trace.names), dict[str, tuple[int, float]]()
    for lane in lanes:
        kernels = lane.ops["kind"] != TRANSFER
        names = lane.ops["name"][kernels]
        calls, times = np.bincount(names, minlength=size), np.bincount(names, lengths(lane.ops)[kernels], size)
        for number in np.flatnonzero(calls).tolist():
            old = totals.get(name := short_name(trace.names[number]), (0, 0.0))
            totals[name] = old[0] + int(calls[number]), old[1] + times[number]
    whole = max(sum(time for _, time in totals.values()), 1)
    ranked = sorted(totals.items(), key=lambda item: -item[1][1])[:_SHOWN]
    return tuple(
        TopKernel(name, calls, ms(time), round(float(100 * time / whole), 1)) for name, (calls, time) in ranked
    )


def dominant(trace: Timeline, lane: Lane) -> Iterator[Weighed]:
    """One launch that is nearly all of the run, as a kernel that hangs or waits for a peer is."""
    times = lengths(lane.ops)
    longest, span = int(np.argmax(times)), int(lane.ops["end"].max() - lane.ops["start"][0])
    if len(times) > 1 and times[longest] > max(0.8 * span, 100_000_000):
        name = short_name(trace.names[lane.ops["name"][longest]])
        title = f"{lane.label}: one launch of {name} takes {times[longest] / span:.0%} of the time"
        evidence = (f"it ran for {ms(times[longest]):,.1f} ms, from {ms(lane.ops['start'][longest]):,.1f} ms",)
        talks = lane.is_comm[lane.ops["name"][longest]]
        advice = (
            "It most likely waited for another rank."
            if talks
            else "If it should be short, it spun or waited for something."
        )
        yield ms(times[longest]), Finding("dominant-kernel", title, Confidence.CONFIRMED, evidence, advice)


def unknown_comm(trace: Timeline, lanes: Sequence[Lane], top: Sequence[TopKernel]) -> Iterator[Weighed]:
    known = {short_name(trace.names[number]) for lane in lanes[:1] for number in np.flatnonzero(lane.is_comm)}
    for kernel in top:
        if kernel.percent >= _LARGE and kernel.name not in known and _SUGGESTS_COMM.search(kernel.name):
            title = f"{kernel.name} sounds like communication, but is counted as compute"
            evidence = (f"it has {kernel.percent:.0f}% of all kernel time",)
            advice = f"If it is, add --comm '{re.escape(kernel.name.rpartition('::')[2]).replace(chr(39), '.')}'."
            yield 0.0, Finding("possible-comm-kernel", title, Confidence.POSSIBLE, evidence, advice)
