"""An analysis on the terminal."""

from collections.abc import Sequence

from nsysdoc.model.analysis import Analysis, Device, Steps, TopKernel
from nsysdoc.render.terminal import Screen

DEVICE_COLUMNS = ("GPU", "kernels", "busy", "most queued", "blocked", "communication")
KERNEL_COLUMNS = ("share", "time", "calls", "top kernels")
ALL_WELL = "nothing was found that costs time in the steady state, and no data is missing"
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


def step_parts(steps: Steps) -> dict[str, float]:
    parts = (steps.compute_ms, steps.exposed_comm_ms, steps.transfer_ms, steps.idle_ms)
    return dict(zip(("compute", "exposed communication", "transfers", "idle"), parts, strict=True))


def step_lines(steps: Steps) -> dict[str, str]:
    known_by = f"the range `{steps.name}`" if steps.source == "nvtx" else f"the {steps.name} in each"
    idle_in = ", ".join(f"{share.name} ({share.ms:.2f} ms)" for share in steps.idle_in if share.ms > steps.idle_ms / 10)
    busy = f"with the GPU {steps.gpu_busy_percent:.0f}% busy"
    return {
        "Steps": f"{steps.count:,} of {steps.median_ms:.2f} ms, {busy}; known by {known_by}",
        "Left out": steps.left_out,
        "A typical step": ", ".join(f"{ms:.2f} ms {name}" for name, ms in step_parts(steps).items() if ms >= 0.005),
        "The GPU idles in": idle_in * (steps.gpu_busy_percent < 90),
    }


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
    for label, text in step_lines(analysis.steps).items() if analysis.steps else ():
        screen.field(label, [text])
    costly = [finding for finding in analysis.findings if finding.id not in analysis.notes]
    # The same finding on each of eight GPUs is told in full only once.
    firsts = list({finding.id: finding for finding in reversed(costly)}.values())
    told = [finding for finding in costly if finding in firsts][:_IN_FULL]
    for finding in told:
        screen.finding(finding, f"Found ({finding.confidence})")
    if not costly:
        screen.headline(ALL_WELL, good=True)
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
    if analysis.top_kernels:
        screen.line()
        screen.table(KERNEL_COLUMNS, [kernel_row(kernel) for kernel in analysis.top_kernels[:_KERNELS]])
