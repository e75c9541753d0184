"""Whether communication was hidden behind compute, and whether that paid."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from nsysdoc.model.analysis import CommKernel, Overlap
from nsysdoc.model.terms import Confidence, Finding
from nsysdoc.trace.intervals import Union
from nsysdoc.trace.lanes import Lane
from nsysdoc.trace.launch_findings import Weighed
from nsysdoc.trace.timeline import KERNEL, Ints, Table, Timeline, lengths, ms, process_of, short_name

FEW_SMS = 8
NOISE = 0.02  # of a step
_BLIND = (
    "Kernel overlap cannot see transfers that hold no SM, such as DeepEP's low-latency ones and copy engines, "
    "and a communication kernel's time includes waiting for other ranks."
)


def unmatched(trace: Timeline, extra: Sequence[re.Pattern[str]]) -> Iterator[Weighed]:
    for pattern in extra:
        if not trace.named(trace.ops[trace.ops["kind"] == KERNEL], pattern).any():
            title = f"No kernel's name matches --comm {pattern.pattern}"
            advice = "The pattern is searched for in demangled names, and case matters."
            yield 0.0, Finding("comm-pattern-unmatched", title, Confidence.CONFIRMED, (), advice)


def overlap_of(trace: Timeline, lanes: Sequence[Lane], sm_count: int) -> Overlap | None:
    """Of one GPU."""
    total, hidden, calls, exposed = 0, 0, [], []
    for lane in lanes:
        if len(comm := lane.comm):
            talking, computing = Union.of(comm), lane.computing()
            total += talking.total
            hidden += int(computing.within(talking.starts, talking.ends).sum())
            calls.append(comm)
            exposed.append(lengths(comm) - computing.within(comm["start"], comm["end"]))
    if not total:
        return None
    comm, bare = np.concatenate(calls), np.concatenate(exposed)
    numbers: dict[str, list[int]] = {}
    for number in np.unique(comm["name"]).tolist():
        numbers.setdefault(short_name(trace.names[number]), []).append(number)
    chosen = {name: np.isin(comm["name"], same) for name, same in numbers.items()}
    kernels = [_kernel(name, comm[mask], bare[mask], sm_count) for name, mask in chosen.items()]
    ranked = tuple(sorted(kernels, key=lambda kernel: -kernel.ms))
    return Overlap(ms(total), ms(total - hidden), round(100 * hidden / total, 2), ranked)


def _kernel(name: str, calls: Table, exposed: Ints, sm_count: int) -> CommKernel:
    times = lengths(calls)
    blocks = int(np.sort(calls["blocks"])[len(calls) // 2])
    # The mean, since gaps may alternate; but without the first, which is warm-up, or long pauses.
    gaps = np.diff(calls["start"][process_of(calls) == process_of(calls)[0]])[1:]
    step = ms(gaps[gaps <= 3 * np.percentile(gaps, 90)].mean()) if len(gaps) >= 2 else None
    sms = min(blocks, sm_count or blocks)
    return CommKernel(name, len(calls), ms(times.sum()), ms(exposed.sum()), sms, ms(np.median(times)), step)


def _described(kernel: CommKernel) -> str:
    sms = f" on {kernel.sms} SM{'s' * (kernel.sms > 1)}" if kernel.sms else ""
    step = f", one every {kernel.step_ms:.2f} ms" if kernel.step_ms else ""
    return f"{kernel.name}{sms}: {kernel.calls:,} x {kernel.call_ms:.2f} ms{step}, {kernel.exposed_ms:.1f} ms exposed"


def _more_sms(kernel: CommKernel) -> str:
    hidden = kernel.ms - kernel.exposed_ms
    enough = (
        f" If its speed follows them, {math.ceil(kernel.sms * kernel.ms / hidden)} would hide it." if hidden > 0 else ""
    )
    return (
        f"Give {kernel.name} more SMs than {kernel.sms}.{enough} For DeepEP's Single Batch Overlap, 4 to 6 are advised."
    )


def overlap_finding(overlap: Overlap, gpu: str, *, waits_for_rank: bool) -> Weighed:
    evidence = tuple(map(_described, overlap.kernels[:3]))
    main = overlap.kernels[0]
    if overlap.percent >= 90:
        title = f"{gpu}: {overlap.percent:.1f}% of {overlap.comm_ms:.1f} ms of communication is hidden behind compute"
        return 0.0, Finding("overlap-hidden", title, Confidence.CONFIRMED, evidence, _BLIND)
    advice = "Run it on a stream of its own, beside compute that does not need its result."
    if overlap.percent > 10 and 0 < main.sms <= FEW_SMS:
        advice = f"It outlasts the compute beside it. Give {main.name} more SMs, and compare the runs with --baseline."
    if waits_for_rank:
        advice = "Much of it is waiting for a late rank, so mend that first."
    exposed = f"{overlap.exposed_ms:.1f} of {overlap.comm_ms:.1f} ms"
    title = f"{gpu}: {exposed} of communication is exposed ({overlap.percent:.1f}% hidden)"
    return overlap.exposed_ms, Finding(
        "communication-exposed", title, Confidence.CONFIRMED, evidence, f"{advice} {_BLIND}"
    )


def compared(overlap: Overlap | None, baseline: Overlap | None, gpu: str) -> Iterator[Weighed]:
    """A step is the time from one call of the main communication kernel to the next."""
    now = overlap and overlap.kernels[0]
    then = now and baseline and next((k for k in baseline.kernels if k.name == now.name), baseline.kernels[0])
    if not (overlap and baseline and now and then and now.step_ms and then.step_ms):
        title = f"{gpu}: the runs cannot be compared, as one has no communication kernel that repeats"
        yield (
            math.inf,
            Finding("baseline-not-comparable", title, Confidence.CONFIRMED, (), "Name that kernel with --comm REGEX."),
        )
        return
    change = now.step_ms / then.step_ms - 1
    steps = f"a step takes {now.step_ms:.2f} ms, against {then.step_ms:.2f} ms in the baseline"
    evidence = (
        f"this run, {overlap.percent:.1f}% hidden: {_described(now)}",
        f"baseline, {baseline.percent:.1f}% hidden: {_described(then)}",
    )
    slower = now.call_ms > 1.2 * then.call_ms
    if change > NOISE and overlap.percent > 10 and slower and 0 < now.sms < then.sms:
        name, advice = "overlap-too-few-sms", _more_sms(now)
        factor = now.call_ms / then.call_ms
        title = f"the overlap loses: on {now.sms} SMs {now.name} is {factor:.1f} times as slow, so {steps}"
    elif change > NOISE:
        name, title = "slower-than-baseline", f"slower by {change:.0%}: {steps}"
        advice = "Less communication is hidden than in the baseline." if overlap.percent < baseline.percent else (
            "As much is hidden as before, so the kernels themselves got slower: they may compete for SMs or memory."
        )  # fmt: skip
    elif change < -NOISE:
        paid = overlap.percent > baseline.percent
        name, title = (
            "overlap-pays" if paid else "faster-than-baseline",
            f"{'the overlap pays' if paid else 'faster'}: {steps}",
        )
        advice = f"A step is {-change:.0%} shorter."
    else:
        name, title, advice = "same-as-baseline", f"no gain: {steps}", "The difference is within 2%."
    yield math.inf, Finding(name, f"{gpu}: {title}", Confidence.LIKELY, evidence, advice)
