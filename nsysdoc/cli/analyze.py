"""nsysdoc analyze"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from nsysdoc.cli import options
from nsysdoc.errors import TraceError


def analyze(
    traces: Annotated[list[Path], typer.Argument(metavar="TRACE", help="Reports, SQLite exports or PyTorch traces.")],
    comm: Annotated[
        list[str] | None, typer.Option(metavar="REGEX", help="Count such kernels as communication too.")
    ] = None,
    baseline: Annotated[Path | None, typer.Option(metavar="TRACE", help="The run to compare with.")] = None,
    range_name: Annotated[
        str | None, typer.Option("--range", metavar="NVTX_NAME", help="Judge only these ranges.")
    ] = None,
    from_ms: Annotated[float | None, typer.Option("--from", metavar="MS", help="Judge only from this time on.")] = None,
    to_ms: Annotated[float | None, typer.Option("--to", metavar="MS", help="Judge only up to this time.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with charts.")] = None,
    as_json: options.Json = False,
    nsys: options.Nsys = None,
) -> None:
    """What a finished trace says of its steps, launch stalls, overlap, late ranks and lost data.

    Exits 0 whenever it could read its input.
    """
    from nsysdoc import api
    from nsysdoc.cli.trace_progress import TraceProgress

    heard = TraceProgress()
    result = api.analyze(
        traces,
        comm=comm or (),
        baseline=baseline,
        range_name=range_name,
        from_ms=from_ms,
        to_ms=to_ms,
        html=html,
        nsys=nsys,
        progress=heard,
    )
    if as_json and result.traces:
        sys.stdout.write(result.to_json())
    elif result.traces:
        from nsysdoc.render.analysis import show_analyses

        show_analyses(result.traces, result.baseline)
    if heard.errors:
        raise TraceError("; ".join(map(str, heard.errors)), heard.errors[0].hint)
