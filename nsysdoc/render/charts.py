"""An analysis as a page, with its charts as inline SVG."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from nsysdoc.model.analysis import Analysis, Chart
from nsysdoc.render.analysis import DEVICE_COLUMNS, device_row
from nsysdoc.render.html import render


def analysis_page(results: Sequence[tuple[Analysis, Sequence[Chart]]]) -> str:
    traces = [
        {
            "analysis": analysis,
            "rows": map(device_row, analysis.devices),
            "charts": map(_drawn, charts, (None, *charts)),
        }
        for analysis, charts in results
    ]
    return render("analysis.html", traces=traces, columns=DEVICE_COLUMNS)


def _drawn(chart: Chart, previous: Chart | None) -> dict[str, Any]:
    """Every lane is one unit high, and a bin one unit wide."""
    peak = max(*chart.depth, 10)  # a depth of 1 should not look like a full queue
    return {
        "chart": chart,
        "close_up": previous is not None and previous.device == chart.device,
        "peak": peak,
        "depth": _area([depth / peak for depth in chart.depth]),
        "stalled": _area([float(share > 0) for share in chart.stalled]) if any(chart.stalled) else "",
        "lanes": [
            (name, _area(shares)) for name, shares in (("compute", chart.compute), ("communication", chart.comm))
        ],
        "ticks": [chart.start_ms + (chart.end_ms - chart.start_ms) * step / 4 for step in range(5)],
    }


def _area(heights: Sequence[float]) -> str:
    def steps() -> Iterator[str]:
        for height, run in itertools.groupby(round(1 - height, 2) for height in heights):
            yield f"V{height:g}h{len(list(run))}"

    return f"M0 1{''.join(steps())}V1Z"
