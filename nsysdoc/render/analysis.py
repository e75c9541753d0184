"""An analysis on the terminal."""

from collections.abc import Sequence

from nsysdoc.model.analysis import Analysis, Device, StepKind, Steps, TopKernel
from nsysdoc.render.terminal import Screen

DEVICE_COLUMNS = ("GPU", "kernels", "busy", "most queued", "blocked", "communication")
KERNEL_COLUMNS = ("share", "time", "calls", "top kernels")
RANGE_COLUMNS = ("share", "time", "count", "top ranges")
KIND_COLUMNS = ("kind", "steps", "median", "share", "compute", "comm", "copies", "idle", "batch", "tokens")
MEAN_STEP = "A mean step"
_BUSY = 70  # percent
_IN_FULL, _KERNELS = 3, 5


def device_row(device: Device) -> tuple[str, ...]:
    queue, overlap = device.launch_queue, device.overlap
    return (
        f"{device.id} {device.name}".strip(),
        f"{device.kernels:,}",
        f"{device.busy_percent:.0f}%",
        f"{queue.peak_depth:,}",
        f"{queue.blocked_ms:.1f} ms ({queue.source})" if queue.full else "never",
        f"{overlap.comm_ms:.1f} ms, {overlap.percent:.1f}% hidden" if overlap else "none",
    )


def step_parts(steps: Steps | StepKind) -> dict[str, float]:
    parts = (steps.compute_ms, steps.exposed_comm_ms, steps.transfer_ms, steps.idle_ms)
    return dict(zip(("compute", "exposed communication", "transfers", "idle"), parts, strict=True))


def step_lines(analysis: Analysis) -> dict[str, str]:
    kinds = ", ".join(f"{kind.percent:.1f}% {kind.name}" for kind in analysis.kernel_kinds if kind.percent >= 0.5)
    if not (steps := analysis.steps):
        return {"Kernel time": kinds}
    known_by = f"the range `{steps.name}`" if steps.source == "nvtx" else f"the {steps.name} in each"
    known_by = steps.name if steps.kinds[0].batch is not None else known_by
    idle_in = ", ".join(f"{share.name} ({share.ms:.2f} ms)" for share in steps.idle_in if share.ms > steps.idle_ms / 10)
    varies = abs(steps.mean_ms - steps.median_ms) > 0.05 * steps.mean_ms
    time = f"{steps.mean_ms:.2f} ms" + f" on average (median {steps.median_ms:.2f} ms)" * varies
    busy = f", with the GPU {steps.gpu_busy_percent:.0f}% busy" * bool(analysis.devices)
    parts = ", ".join(f"{ms:.2f} ms {name}" for name, ms in step_parts(steps).items() if ms >= 0.005)
    batches = next((kind.batches for kind in steps.kinds if len(kind.batches) > 1), ())
    shown = dict.fromkeys(batches[round(n * (len(batches) - 1) / 5)] for n in range(6) if batches)
    return {
        "Steps": f"{steps.count:,} of {time}{busy}; known by {known_by}",
        "Left out": ", ".join(
            filter(None, (steps.left_out, f"{steps.between_ms:,.0f} ms between steps" * (steps.between_ms >= 1)))
        ),
        MEAN_STEP: parts * bool(analysis.devices),
        "The GPU idles in": idle_in * (steps.gpu_busy_percent < 90),
        "Decode by batch": ", ".join(f"{one.size}: {one.median_ms:.2f} ms" for one in shown),
        "Decode stood still": f"{steps.decode_stood_still_ms:,.1f} ms, for prefills"
        * bool(steps.decode_stood_still_ms),
        "Kernel time": kinds,
    }


def kind_rows(steps: Steps | None) -> list[tuple[str, ...]]:
    kinds = steps.kinds if steps and (len(steps.kinds) > 1 or steps.kinds[0].batch is not None) else ()
    return [
        (
            kind.name,
            f"{kind.count:,}",
            f"{kind.median_ms:.2f} ms",
            f"{kind.percent:.0f}%",
            *(f"{ms / max(kind.mean_ms, 1e-6):.0%}" for ms in step_parts(kind).values()),
            *("" if value is None else f"{value:,}" for value in (kind.batch, kind.tokens)),
        )
        for kind in kinds
    ]


def verdict(analysis: Analysis) -> tuple[str, bool | None] | None:
    """For a trace with no finding that costs time: the words, and whether they are good news."""
    if any(finding.id not in analysis.notes for finding in analysis.findings):
        return None
    busy = (
        analysis.steps.gpu_busy_percent
        if analysis.steps
        else max((one.busy_percent for one in analysis.devices), default=0)
    )
    if busy < _BUSY:
        return f"the GPU is busy for only {busy:.0f}% of the time, and the trace does not show why", None
    return "nothing was found that costs time in the steady state, and no data is missing", True


def kernel_row(kernel: TopKernel) -> tuple[str, ...]:
    return f"{kernel.percent:.1f}%", f"{kernel.ms:,.1f} ms", f"{kernel.calls:,}", kernel.name


def show_analyses(analyses: Sequence[Analysis], baseline: Analysis | None) -> None:
    screen = Screen()
    if baseline and not baseline.complete:
        screen.field("Warning", [f"the baseline lacks data: {baseline.findings[0].title}"], "bold yellow", width=8)
    for index, analysis in enumerate(analyses):
        if index:
            screen.line()
        screen.line(f"{analysis.path} ({analysis.kind}{'' if analysis.complete else ', incomplete'})", "bold")
        _show(screen, analysis)


def _show(screen: Screen, analysis: Analysis) -> None:
    for label, text in step_lines(analysis).items():
        screen.field(label, [text])
    if rows := kind_rows(analysis.steps):
        screen.line()
        width = len(KIND_COLUMNS) - 2 * (not rows[0][-1])
        screen.table(KIND_COLUMNS[:width], [row[:width] for row in rows])
    costly = [finding for finding in analysis.findings if finding.id not in analysis.notes]
    # The same finding on each of eight GPUs is told in full only once.
    firsts = list({finding.id: finding for finding in reversed(costly)}.values())
    told = [finding for finding in costly if finding in firsts][:_IN_FULL]
    for finding in told:
        screen.finding(finding, f"Found ({finding.confidence})")
    if said := verdict(analysis):
        screen.line()
        screen.headline(said[0], good=said[1])
    screen.field("Also", [finding.title for finding in costly if finding not in told][:8])
    screen.field(
        "Note",
        [
            f"{finding.title}. {finding.advice.partition('. ')[0]}"
            for finding in analysis.findings
            if finding not in costly
        ][:4],
    )
    if analysis.devices:
        screen.line()
        screen.table(DEVICE_COLUMNS, [device_row(device) for device in analysis.devices])
    for columns, top in ((KERNEL_COLUMNS, analysis.top_kernels), (RANGE_COLUMNS, analysis.top_ranges)):
        if top:
            screen.line()
            screen.table(columns, [kernel_row(one) for one in top[:_KERNELS]])
