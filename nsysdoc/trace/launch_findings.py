"""Why launches are slow, in plain words."""

from collections.abc import Iterator

import numpy as np

from nsysdoc.model.analysis import LaunchQueue, Share
from nsysdoc.model.terms import Confidence, Finding
from nsysdoc.trace.intervals import Union
from nsysdoc.trace.queue import Queue, excess_of, top_names
from nsysdoc.trace.timeline import Table, Timeline, between, distinct, ms, process_of, where

DEEP = 100
_SLOW_LAUNCH = 2_000_000
_WORTH_TELLING = 10_000_000
_CPU_ONLY = 0.01

Weighed = tuple[float, Finding]  # by the milliseconds at stake


def launch_findings(
    trace: Timeline, queue: Queue, summary: LaunchQueue, ops: Table, gpu: str, steady: tuple[int, int]
) -> Iterator[Weighed]:
    if summary.full:
        yield _full(queue, summary, ops, gpu, steady)
    elif summary.peak_depth >= DEEP:
        yield 0.0, _deep(trace, queue, summary, gpu)
    yield from _slow_otherwise(trace, queue, gpu, steady)


def shares_in_words(shares: tuple[Share, ...]) -> str:
    return ", ".join(f"{share.name} ({share.ms:.1f} ms)" for share in shares if share.ms >= shares[0].ms / 50)


def _full(queue: Queue, summary: LaunchQueue, ops: Table, gpu: str, steady: tuple[int, int]) -> Weighed:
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
        + (f", with {shares_in_words(summary.behind)}" if summary.behind else ""),
    )
    advice = (
        "This is no hang, and usually harmless: the CPU is far ahead and the GPU is the limit, so speed up that "
        "work. It matters only if the launching thread had other work, such as feeding another GPU. Then use CUDA "
        "graphs, a thread for each GPU, or CUDA_SCALE_LAUNCH_QUEUES=4x."
    )
    if busy < 0.5:
        advice = "Little ran meanwhile, so the queue's head was waiting: for an event, a callback or another process."
    title = f"{gpu}: the launch queue was full, and launches waited {summary.blocked_ms:.1f} ms for a slot"
    # The CPU is ahead, so it may have launched the steady part's work before that began.
    blocked = int(stalled.within(np.array([_launched_from(queue, steady[0])]), np.array([steady[1]]))[0])
    title += ", all outside the steady steps" * (not blocked)
    confidence = Confidence.CONFIRMED if queue.recorded else Confidence.LIKELY
    # While the GPU is busy, the wait costs the CPU's time alone.
    return ms(blocked) * max(1 - busy, _CPU_ONLY), Finding("launch-queue-full", title, confidence, evidence, advice)


def _launched_from(queue: Queue, start: int) -> int:
    return int(queue.launches["start"].min(initial=start, where=queue.launches["runs"] >= start))


def _deep(trace: Timeline, queue: Queue, summary: LaunchQueue, gpu: str) -> Finding:
    waits = trace.calls[trace.named(trace.calls, "Synchronize")]
    waits = waits[np.isin(process_of(waits), distinct(process_of(queue.launches)))]
    shares = top_names(trace, waits["name"], waits["end"] - waits["start"])
    shares = tuple(Share(share.name.partition("_v")[0], share.ms) for share in shares)
    title = f"{gpu}: the launch queue got {summary.peak_depth:,} deep, but no launch waited for a slot"
    evidence = (f"the CPU waited in {shares_in_words(shares)}",) if shares else ()
    return Finding(
        "launch-queue-deep", title, Confidence.LIKELY, evidence, "Nothing to mend: the CPU keeps ahead of the GPU."
    )


def _slow_otherwise(trace: Timeline, queue: Queue, gpu: str, steady: tuple[int, int]) -> Iterator[Weighed]:
    launches = between(queue.launches, *steady)
    launches = where(launches, trace.named(launches, "Launch"))
    excess = excess_of(launches, np.ones(len(launches), bool))
    slow = np.flatnonzero(excess > _SLOW_LAUNCH)
    excess[slow] -= Union.of(queue.stalls).within(launches["start"][slow], launches["end"][slow])
    slow = slow[excess[slow] > _SLOW_LAUNCH]
    if excess[slow].sum() < _WORTH_TELLING:
        return
    firsts = queue.launches["key"][np.unique(queue.launches["op"], return_index=True)[1]]
    loading = 2 * excess[slow][np.isin(launches["key"][slow], firsts)].sum() > excess[slow].sum()
    evidence = [f"the slowest: {shares_in_words(top_names(trace, launches['op'][slow], excess[slow]))}"]
    evidence += ["most of that time is in the first launch of a kernel, which is when CUDA loads it"] * bool(loading)
    advice = "That thread may have lost the CPU or waited for a lock, or CUDA_LAUNCH_BLOCKING may be set."
    if loading:
        advice = "Warm each kernel up before you measure, or set CUDA_MODULE_LOADING=EAGER."
    count = f"{len(slow):,} slow launch{'es' * (len(slow) > 1)}"
    title = f"{gpu}: {count} cost {ms(excess[slow].sum()):.1f} ms, and not for a full queue"
    yield ms(excess[slow].sum()), Finding("slow-launches", title, Confidence.LIKELY, tuple(evidence), advice)
