"""Why launches are slow, in plain words."""

from collections.abc import Iterator

import numpy as np

from nsysdoc.model.analysis import LaunchQueue, Share
from nsysdoc.model.terms import Confidence, Finding
from nsysdoc.trace.intervals import Union
from nsysdoc.trace.queue import NEVER, Queue, excess_of, top_names
from nsysdoc.trace.timeline import PROCESS_SHIFT, Table, Timeline, ms

DEEP = 100
_SLOW_LAUNCH = 2_000_000
_WORTH_TELLING = 10_000_000
_MIN_LAUNCHES = 50

Weighed = tuple[float, Finding]  # by the milliseconds at stake


def launch_findings(trace: Timeline, queue: Queue, summary: LaunchQueue, ops: Table, gpu: str) -> Iterator[Weighed]:
    if summary.full:
        yield summary.blocked_ms, _full(queue, summary, ops, gpu)
    elif summary.peak_depth >= DEEP:
        yield 0.0, _deep(trace, queue, summary, gpu)
    yield from _slow_otherwise(trace, queue, gpu)
    yield from _starved(queue, ops, gpu)


def _shares(shares: tuple[Share, ...]) -> str:
    return ", ".join(f"{share.name} ({share.ms:.1f} ms)" for share in shares if share.ms >= shares[0].ms / 50)


def _full(queue: Queue, summary: LaunchQueue, ops: Table, gpu: str) -> Finding:
    stalled = Union.of(queue.stalls)
    busy = Union.of(ops).within(stalled.starts, stalled.ends).sum() / max(stalled.total, 1)
    how = (
        "recorded `Command Buffer Full` events"
        if queue.recorded
        else "waits, inferred from launch times (the trace has no marker)"
    )
    evidence = (
        f"{summary.stalls:,} {how.replace('waits', 'wait') if summary.stalls == 1 else how}, "
        f"from {summary.first_stall_ms:.1f} to {summary.last_stall_ms:.1f} ms; peak depth {summary.peak_depth:,}",
        f"the GPU was busy for {busy:.0%} of that time"
        + (f", with {_shares(summary.behind)}" if summary.behind else ""),
    )
    advice = (
        "This is no hang, and usually harmless: the CPU is far ahead and the GPU is the limit, so speed up that "
        "work. It matters only if the launching thread had other work, such as feeding another GPU. Then use CUDA "
        "graphs, a thread for each GPU, or CUDA_SCALE_LAUNCH_QUEUES=4x."
    )
    if busy < 0.5:
        advice = "Little ran meanwhile, so the queue's head was waiting: for an event, a callback or another process."
    title = f"{gpu}: the launch queue was full, and launches waited {summary.blocked_ms:.1f} ms for a slot"
    return Finding(
        "launch-queue-full", title, Confidence.CONFIRMED if queue.recorded else Confidence.LIKELY, evidence, advice
    )


def _deep(trace: Timeline, queue: Queue, summary: LaunchQueue, gpu: str) -> Finding:
    own = np.isin(trace.calls["key"] >> PROCESS_SHIFT, np.unique(queue.launches["key"] >> PROCESS_SHIFT))
    waits = trace.calls[own & trace.named(trace.calls, "Synchronize")]
    shares = top_names(trace, waits["name"], waits["end"] - waits["start"])
    shares = tuple(Share(share.name.partition("_v")[0], share.ms) for share in shares)
    title = f"{gpu}: the launch queue got {summary.peak_depth:,} deep, but no launch waited for a slot"
    evidence = (f"the CPU waited in {_shares(shares)}",) if shares else ()
    return Finding(
        "launch-queue-deep", title, Confidence.LIKELY, evidence, "Nothing to mend: the CPU keeps ahead of the GPU."
    )


def _slow_otherwise(trace: Timeline, queue: Queue, gpu: str) -> Iterator[Weighed]:
    launches = queue.launches[trace.named(queue.launches, "Launch")]
    excess = excess_of(launches, np.ones(len(launches), bool))
    excess -= Union.of(queue.stalls).within(launches["start"], launches["end"])
    slow = excess > _SLOW_LAUNCH
    if excess[slow].sum() < _WORTH_TELLING:
        return
    first_use = np.zeros(len(launches), bool)
    first_use[np.unique(launches["op"], return_index=True)[1]] = True
    loading = 2 * excess[slow & first_use].sum() > excess[slow].sum()
    evidence = [f"the slowest: {_shares(top_names(trace, launches['op'][slow], excess[slow]))}"]
    evidence += ["most of that time is in the first launch of a kernel, which is when CUDA loads it"] * bool(loading)
    advice = "That thread may have lost the CPU or waited for a lock, or CUDA_LAUNCH_BLOCKING may be set."
    if loading:
        advice = "Warm each kernel up before you measure, or set CUDA_MODULE_LOADING=EAGER."
    count = f"{slow.sum():,} slow launch{'es' * int(slow.sum() > 1)}"
    title = f"{gpu}: {count} cost {ms(excess[slow].sum()):.1f} ms, and not for a full queue"
    yield ms(excess[slow].sum()), Finding("slow-launches", title, Confidence.LIKELY, tuple(evidence), advice)


def _starved(queue: Queue, ops: Table, gpu: str) -> Iterator[Weighed]:
    ran = queue.launches[queue.launches["runs"] < NEVER]
    if len(ran) < _MIN_LAUNCHES:
        return
    ran = ran[len(ran) // 20 : -(len(ran) // 20)]  # without start-up and the end
    busy = Union.of(ops)
    window = np.array([ran["runs"].min()]), np.array([ran["runs"].max()])
    length = int(window[1][0] - window[0][0])
    idle = length - int(busy.within(*window)[0])
    found_idle = float((busy.within(ran["start"], ran["start"] + 1) == 0).mean())
    # A few long kernels outside the window can outweigh all that happens in it.
    if 2 * idle > max(length, busy.total) and idle > _WORTH_TELLING and found_idle > 0.5:
        title = f"{gpu} waits for the CPU: it was idle for {idle / length:.0%} of {ms(length):.1f} ms"
        evidence = (f"{found_idle:.0%} of launches found the GPU idle, so the queue was empty, not full",)
        advice = (
            "This matters: faster kernels would gain little. "
            "Cut the CPU work between launches, or use CUDA graphs or larger batches."
        )
        yield ms(idle), Finding("gpu-starved", title, Confidence.LIKELY, evidence, advice)
