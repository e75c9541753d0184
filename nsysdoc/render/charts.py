"""An analysis as a page, with its charts as inline SVG."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from nsysdoc.model.analysis import Analysis, Chart
from nsysdoc.render.analysis import (
    ALL_WELL,
    DEVICE_COLUMNS,
    KERNEL_COLUMNS,
    device_row,
    kernel_row,
    step_lines,
    step_parts,
)
from nsysdoc.render.html import render


def analysis_page(analyses: Sequence[Analysis], baseline: Analysis | None, charts: Sequence[Sequence[Chart]]) -> str:
    """`charts` are those of each analysis, and then of the baseline."""
    shown = [*analyses, *filter(None, [baseline])]
    longest = max((sum(step_parts(one.steps).values()) for one in shown if one.steps), default=0) or 1
    views = [_view(analysis, own, longest) for analysis, own in zip(shown, charts, strict=True)]
    before = views.pop() if baseline else None
    return render(
        "analysis.html",
        traces=views,
        baseline=before,
        columns=DEVICE_COLUMNS,
        kernel_columns=KERNEL_COLUMNS,
        all_well=ALL_WELL,
    )


def _view(analysis: Analysis, charts: Sequence[Chart], longest_step: float) -> dict[str, Any]:
    windows: dict[tuple[float, float], list[dict[str, Any]]] = {}
    for chart in charts:
        windows.setdefault((chart.start_ms, chart.end_ms), []).append(_drawn(chart))
    parts = step_parts(analysis.steps) if analysis.steps else {}
    return {
        "analysis": analysis,
        "lines": step_lines(analysis.steps) if analysis.steps else {},
        "parts": [(name, ms, 100 * ms / longest_step) for name, ms in parts.items()],
        "rows": [*map(device_row, analysis.devices)],
        "kernels": [*map(kernel_row, analysis.top_kernels)],
        "windows": [
            ([start + (end - start) * n / 4 for n in range(5)], lanes) for (start, end), lanes in windows.items()
        ],
    }


def _drawn(chart: Chart) -> dict[str, Any]:
    """Every lane is one unit high, and a bin one unit wide."""
    peak = max(*chart.depth, 10)  # a depth of 1 should not look like a full queue
    return {
        "chart": chart,
        "peak": peak,
        "depth": _area([depth / peak for depth in chart.depth]),
        "stalled": _area([float(share > 0) for share in chart.stalled]) if any(chart.stalled) else "",
        "lanes": [
            (name, _area(shares)) for name, shares in (("compute", chart.compute), ("communication", chart.comm))
        ],
    }


def _area(heights: Sequence[float]) -> str:
    def steps() -> Iterator[str]:
        for height, run in itertools.groupby(round(1 - height, 2) for height in heights):
            yield f"V{height:g}h{len(list(run))}"

    return f"M0 1{''.join(steps())}V1Z"
