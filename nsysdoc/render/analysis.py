"""An analysis on the terminal."""

from collections.abc import Sequence

from nsysdoc.model.analysis import Analysis, Device
from nsysdoc.render.terminal import Screen

DEVICE_COLUMNS = ("GPU", "kernels", "busy", "most queued", "blocked", "communication")
_IN_FULL = 3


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


def show_analyses(analyses: Sequence[Analysis], baseline: Analysis | None) -> None:
    screen = Screen()
    if baseline and not baseline.complete:
        screen.field("Warning", [f"the baseline lacks data: {baseline.findings[0].title}"], "bold yellow", width=8)
    for index, analysis in enumerate(analyses):
        if index:
            screen.line()
        screen.line(f"{analysis.path} ({analysis.kind}{'' if analysis.complete else ', incomplete'})", "bold")
        # The same finding on each of eight GPUs is told in full only once.
        firsts = list({finding.id: finding for finding in reversed(analysis.findings)}.values())
        told = [finding for finding in analysis.findings if finding in firsts][:_IN_FULL]
        for finding in told:
            screen.finding(finding, f"Found ({finding.confidence})")
        if not analysis.findings:
            screen.headline("no launch waited, the GPU was not starved, and no data is missing", good=True)
        screen.field("Also", [finding.title for finding in analysis.findings if finding not in told][:8])
        if analysis.devices:
            screen.line()
            screen.table(DEVICE_COLUMNS, [device_row(device) for device in analysis.devices])
