"""Whether communication was hidden behind compute, and whether that paid."""

import re
from collections.abc import Sequence

import numpy as np

from nsysdoc.model.analysis import CommKernel, Overlap
from nsysdoc.model.terms import Confidence, Finding
from nsysdoc.trace.examined import Weighed
from nsysdoc.trace.intervals import Union
from nsysdoc.trace.lanes import Lane
from nsysdoc.trace.names import short_name
from nsysdoc.trace.table import Ints, Table
from nsysdoc.trace.timeline import KERNEL, OP, Timeline, distinct, lengths, ms, process_of

FEW_SMS = 8
_IN_LINE = re.compile(r"(?i)all_?reduce|all_?gather|reduce_?scatter|device_reduce")
_BLIND = (
    "Kernel overlap cannot see transfers that hold no SM, such as DeepEP's low-latency ones and copy engines, "
    "and a communication kernel's time includes waiting for other ranks."
)


def overlap_of(trace: Timeline, lanes: Sequence[Lane], sm_count: int) -> Overlap | None:
    """Of one GPU."""
    total, hidden, calls, exposed = 0, 0, [], []
    shared: set[int] = set()  # the streams that compute too
    for lane in lanes:
        if len(comm := lane.comm):
            talking, computing = Union.of(comm), lane.computing()
            total += talking.total
            shared.update(distinct(lane.ops["stream"][~lane.is_comm[lane.ops["name"]] & (lane.ops["kind"] == KERNEL)]))
            hidden += int(computing.within(talking.starts, talking.ends).sum())
            calls.append(comm)
            exposed.append(lengths(comm) - computing.within(comm["start"], comm["end"]))
    if not total:
        return None
    comm, bare = Table.joined(OP, calls), np.concatenate(exposed)
    numbers: dict[str, list[int]] = {}
    for number in np.unique(comm["name"]).tolist():
        numbers.setdefault(short_name(trace.names[number]), []).append(number)
    chosen = {name: np.isin(comm["name"], same) for name, same in numbers.items()}
    kernels = [_kernel(name, comm[mask], bare[mask], sm_count, shared) for name, mask in chosen.items()]
    ranked = tuple(sorted(kernels, key=lambda kernel: -kernel.ms))
    return Overlap(ms(total), ms(total - hidden), round(100 * hidden / total, 2), ranked)


def _kernel(name: str, calls: Table, exposed: Ints, sm_count: int, shared: set[int]) -> CommKernel:
    times = lengths(calls)
    blocks = int(np.sort(calls["blocks"])[len(calls) // 2])
    # The mean, since gaps may alternate; but without the first, which is warm-up, or long pauses.
    gaps = np.diff(calls["start"][process_of(calls) == process_of(calls)[0]])[1:]
    step = ms(gaps[gaps <= 3 * np.percentile(gaps, 90)].mean()) if len(gaps) >= 2 else None
    own_stream = 2 * int(np.isin(calls["stream"], list(shared)).sum()) < len(calls)
    sms = min(blocks, sm_count or blocks)
    return CommKernel(name, len(calls), ms(times.sum()), ms(exposed.sum()), sms, ms(np.median(times)), step, own_stream)


def described(kernel: CommKernel) -> str:
    sms = f" on {kernel.sms} SM{'s' * (kernel.sms > 1)}" if kernel.sms else ""
    step = f", one every {kernel.step_ms:.2f} ms" if kernel.step_ms else ""
    return f"{kernel.name}{sms}: {kernel.calls:,} x {kernel.call_ms:.2f} ms{step}, {kernel.exposed_ms:.1f} ms exposed"


def overlap_finding(overlap: Overlap, gpu: str, *, waits_for_rank: bool) -> Weighed:
    evidence = tuple(map(described, overlap.kernels[:3]))
    main = overlap.kernels[0]
    if overlap.percent >= 90:
        title = f"{gpu}: {overlap.percent:.1f}% of {overlap.comm_ms:.1f} ms of communication is hidden behind compute"
        return 0.0, Finding("overlap-hidden", title, Confidence.CONFIRMED, evidence, _BLIND)
    advice = "Run it on a stream of its own, beside compute that does not need its result."
    if main.own_stream:
        advice = (
            "It has a stream of its own, but little runs beside it. Launch it sooner, or put other work before its use."
        )
    elif _IN_LINE.search(main.name):
        advice = (
            "It runs in line. In tensor parallelism it must, since the next kernel needs its result, and then only "
            "fewer ranks or a faster link shorten it."
        )
    if overlap.percent > 10 and 0 < main.sms <= FEW_SMS:
        advice = f"It outlasts the compute beside it. Give {main.name} more SMs, and compare the runs with --baseline."
    if waits_for_rank:
        advice = "Much of it is waiting for a late rank, so mend that first."
    exposed = f"{overlap.exposed_ms:.1f} of {overlap.comm_ms:.1f} ms"
    title = f"{gpu}: {exposed} of communication is exposed ({overlap.percent:.1f}% hidden)"
    return overlap.exposed_ms, Finding(
        "communication-exposed", title, Confidence.CONFIRMED, evidence, f"{advice} {_BLIND}"
    )
