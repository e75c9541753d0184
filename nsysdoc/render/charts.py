"""An analysis as a page, with its charts as inline SVG."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from nsysdoc.model.analysis import Analysis, Chart, StepChart
from nsysdoc.render.analysis import (
    DEVICE_COLUMNS,
    KERNEL_COLUMNS,
    KIND_COLUMNS,
    MEAN_STEP,
    RANGE_COLUMNS,
    device_row,
    kernel_row,
    kind_rows,
    step_lines,
    step_parts,
    verdict,
)
from nsysdoc.render.html import render

_MAX_BARS, _MAX_EDGES = 1000, 120
_COLOURS = {"decode": "#2f81f7", "prefill": "#d98600", "mixed": "#b03a8a", "empty": "#9aa6b2", "warm-up": "#9aa6b2"}
_SPARE_COLOURS = ("#0b9a93", "#8250df", "#2da44e", "#d98600", "#b03a8a", "#2f81f7")


def analysis_page(
    analyses: Sequence[Analysis], baseline: Analysis | None, charts: Sequence[tuple[Sequence[Chart], StepChart | None]]
) -> str:
    """`charts` are those of each analysis, and then of the baseline."""
    shown = [*analyses, *filter(None, [baseline])]
    longest = max((sum(step_parts(one.steps).values()) for one in shown if one.steps), default=0) or 1
    views = [_view(analysis, *own, longest) for analysis, own in zip(shown, charts, strict=True)]
    before = views.pop() if baseline else None
    return render(
        "analysis.html",
        traces=views,
        baseline=before,
        columns=DEVICE_COLUMNS,
        kernel_columns=KERNEL_COLUMNS,
        kind_columns=KIND_COLUMNS,
        range_columns=RANGE_COLUMNS,
        mean_step=MEAN_STEP,
    )


def _view(analysis: Analysis, charts: Sequence[Chart], steps: StepChart | None, longest_step: float) -> dict[str, Any]:
    windows: dict[tuple[float, float], list[dict[str, Any]]] = {}
    for chart in charts:
        windows.setdefault((chart.start_ms, chart.end_ms), []).append(_drawn(chart) | {"edges": _edges(chart, steps)})
    parts = step_parts(analysis.steps) if analysis.steps and analysis.devices else {}
    return {
        "analysis": analysis,
        "lines": step_lines(analysis),
        "verdict": verdict(analysis),
        "kinds": kind_rows(analysis.steps),
        "steps": _steps(steps) if steps else None,
        "ranges": [*map(kernel_row, analysis.top_ranges)],
        "parts": [(name, ms, 100 * ms / longest_step) for name, ms in parts.items()],
        "rows": [*map(device_row, analysis.devices)],
        "kernels": [*map(kernel_row, analysis.top_kernels)],
        "windows": [
            ([start + (end - start) * n / 4 for n in range(5)], lanes) for (start, end), lanes in windows.items()
        ],
    }


def _steps(steps: StepChart) -> dict[str, Any]:
    """A bar for each step, or for the longest of each kind among so many as share a bar."""
    count, peak = len(steps.kinds), max(*steps.times_ms, 1e-6)
    bars = min(count, _MAX_BARS)
    heights: dict[str, dict[int, float]] = {}
    for index, (kind, time) in enumerate(zip(steps.kinds, steps.times_ms, strict=True)):
        own, bar = heights.setdefault(kind, {}), index * bars // count
        own[bar] = max(own.get(bar, 0.0), time / peak, 0.01)
    tallest_first = sorted(heights, key=lambda kind: -max(heights[kind].values()))
    paths = {
        kind: "".join(f"M{bar} 1v{-height:.3f}h.85V1Z" for bar, height in heights[kind].items())
        for kind in tallest_first
    }
    return {"count": count, "bars": max(bars, 20), "peak": peak, "paths": paths, "colours": _colours(list(heights))}


def _colours(kinds: list[str]) -> dict[str, str]:
    spare = itertools.cycle(_SPARE_COLOURS)
    return {kind: _COLOURS.get(kind) or next(spare) for kind in kinds}


def _edges(chart: Chart, steps: StepChart | None) -> str:
    """Where steps begin, unless they are too many to tell apart."""
    inside = [at for at in (steps.starts_ms if steps else ()) if chart.start_ms <= at <= chart.end_ms]
    scale = len(chart.depth) / max(chart.end_ms - chart.start_ms, 1e-6)
    return "".join(f"M{(at - chart.start_ms) * scale:.1f} 0v1" for at in inside if len(inside) <= _MAX_EDGES)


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
