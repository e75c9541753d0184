"""What has changed against another run. A step is the same here as everywhere else."""

import math
from collections.abc import Iterator

from nsysdoc.model.analysis import Analysis, CommKernel, Overlap, StepKind, Steps
from nsysdoc.model.terms import Confidence, Finding
from nsysdoc.trace.overlap import described
from nsysdoc.trace.steps.labels import DECODE, MIXED, PREFILL

NOISE = 0.02  # of a step
_PARTS = {
    "compute": "compute_ms",
    "exposed communication": "exposed_comm_ms",
    "transfers": "transfer_ms",
    "idle": "idle_ms",
}
_SAME_IN_ANY_RUN = (PREFILL, DECODE, MIXED, "graph replay", "no graph")

Pair = tuple[str, int, Steps | StepKind, Steps | StepKind]  # a name, how many this run has, and the figures of both


def compared(analysis: Analysis, baseline: Analysis) -> tuple[float | None, Finding]:
    """By how many percent a step is slower, and why. Kinds count as often as this run has them."""
    if not (analysis.steps and baseline.steps and (pairs := _pairs(analysis.steps, baseline.steps))):
        title = "The runs cannot be compared, as they have no kind of step in common"
        return None, Finding("baseline-not-comparable", title, Confidence.CONFIRMED, (), "Name the step with --range.")
    now, then = sum(n * own.mean_ms for _, n, own, _ in pairs), sum(n * old.mean_ms for _, n, _, old in pairs)
    change = now / max(then, 1e-6) - 1
    name, _, own, other = max(pairs, key=lambda pair: pair[1] * abs(pair[2].mean_ms - pair[3].mean_ms))
    steps = f"{name} takes {own.mean_ms:.2f} ms, against {other.mean_ms:.2f} ms in the baseline"
    title = f"{steps[0].upper()}{steps[1:]} ({own.mean_ms / max(other.mean_ms, 1e-6) - 1:+.0%})"
    moved = {label: getattr(own, part) - getattr(other, part) for label, part in _PARTS.items()}
    evidence = [_amounts(moved) or "no part of it has changed", *_other_changes(pairs, change)]
    largest = max(moved, key=lambda label: abs(moved[label]))
    evidence += filter(None, [_kernels(analysis, baseline) * (largest == "compute")])
    kind = "same-as" if abs(change) <= NOISE else "slower-than" if change > 0 else "faster-than"
    kind, advice = f"{kind}-baseline", f"The largest change is in {largest}."
    overlap, before = (next((one.overlap for one in run.devices if one.overlap), None) for run in (analysis, baseline))
    if overlap and before:
        main, twin = _main_kernels(overlap, before)
        evidence += [
            f"this run, {overlap.percent:.1f}% hidden: {described(main)}",
            f"baseline, {before.percent:.1f}% hidden: {described(twin)}",
        ]
        if change > NOISE and overlap.percent > 10 and main.call_ms > 1.2 * twin.call_ms and 0 < main.sms < twin.sms:
            kind, advice, factor = "overlap-too-few-sms", _more_sms(main), main.call_ms / twin.call_ms
            title = f"The overlap loses: on {main.sms} SMs {main.name} is {factor:.1f} times as slow, so {steps}"
        elif change < -NOISE and largest == "exposed communication" and overlap.percent > before.percent + 10:
            kind, title = "overlap-pays", f"The overlap pays: {steps}"
    return round(100 * change, 1), Finding(kind, title, Confidence.LIKELY, tuple(evidence), advice)


def _pairs(now: Steps, then: Steps) -> list[Pair]:
    own, others = ({kind.name: kind for kind in one.kinds if kind.name in _SAME_IN_ANY_RUN} for one in (now, then))
    if not (own and others):
        return [("a step", now.steady_count, now, then)]
    return [(f"a {name} step", kind.count, kind, others[name]) for name, kind in own.items() if name in others]


def _other_changes(pairs: list[Pair], change: float) -> Iterator[str]:
    if len(pairs) > 1:
        each = ", ".join(f"{name} {own.mean_ms / max(other.mean_ms, 1e-6) - 1:+.0%}" for name, _, own, other in pairs)
        yield f"{each}; all together {change:+.0%}"
    for name, _, own, other in pairs:
        if (
            isinstance(own, StepKind)
            and isinstance(other, StepKind)
            and own.tokens != other.tokens
            and own.tokens
            and other.tokens
        ):
            yield f"the load differs: {name} has {own.tokens:,} tokens, and had {other.tokens:,}"


def _amounts(moved: dict[str, float]) -> str:
    return ", ".join(f"{label} {amount:+.2f} ms" for label, amount in moved.items() if abs(amount) >= 0.005)


def _kernels(analysis: Analysis, baseline: Analysis) -> str:
    """In a mean step. A kernel that only one run has among its top ones may merely have another name."""
    now, then = (
        {name: time / run.steps.steady_count / len(run.devices) for name, time in _kernel_times(run)}
        for run in (analysis, baseline)
        if run.steps
    )
    moved = sorted(
        ((name, now[name] - then[name]) for name in now.keys() & then.keys()), key=lambda one: (-abs(one[1]), one[0])
    )
    return f"kernels: {said}" if (said := _amounts(dict(moved[:4]))) else ""


def _kernel_times(run: Analysis) -> list[tuple[str, float]]:
    return [*((one.name, one.ms) for one in run.kernel_kinds), *((one.name, one.ms) for one in run.top_kernels)]


def _main_kernels(overlap: Overlap, before: Overlap) -> tuple[CommKernel, CommKernel]:
    main = overlap.kernels[0]
    return main, next((one for one in before.kernels if one.name == main.name), before.kernels[0])


def _more_sms(kernel: CommKernel) -> str:
    hidden = kernel.ms - kernel.exposed_ms
    enough = (
        f" If its speed follows them, {math.ceil(kernel.sms * kernel.ms / hidden)} would hide it." if hidden > 0 else ""
    )
    return (
        f"Give {kernel.name} more SMs than {kernel.sms}.{enough} For DeepEP's Single Batch Overlap, 4 to 6 are advised."
    )
