"""nsysdoc analyze"""

import importlib.util
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from nsysdoc.cli import options
from nsysdoc.cli.values import pattern_of
from nsysdoc.cli.voice import say
from nsysdoc.errors import TraceError, UsageError

_QUIET_SECONDS = 4.0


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
    if not importlib.util.find_spec("numpy"):
        raise UsageError("analyze needs numpy, which the single file leaves out", "Use it where pip can install.")
    from nsysdoc.commands.analyze import analyze_all
    from nsysdoc.render import jsondoc
    from nsysdoc.trace.analysis import Question

    patterns = [pattern_of(text, "--comm") for text in comm or ()]
    if html and html.exists() and html.suffix.lower() not in (".html", ".htm") and html.is_file():
        raise UsageError(f"--html {html} would overwrite that file", "--html takes the name of the page to write.")
    question = Question(patterns, range_name or "", from_ms, to_ms, draw=html is not None, tell=_now_and_then())
    analyses, before, charts, errors = analyze_all(traces, question, baseline, nsys)
    if as_json and analyses:
        sys.stdout.write(jsondoc.dumps({"schema": jsondoc.SCHEMA, "traces": analyses, "baseline": before}))
    elif analyses:
        from nsysdoc.render.analysis import show_analyses

        show_analyses(analyses, before)
    if html and analyses:
        from nsysdoc.render.charts import analysis_page

        try:
            html.write_text(analysis_page(analyses, before, charts), encoding="utf-8")
        except OSError as error:
            raise UsageError(f"cannot write {html}: {error.strerror}") from None
    if errors:
        raise TraceError("; ".join(map(str, errors)), errors[0].hint)


def _now_and_then() -> Callable[[str], None]:
    spoke_at = time.monotonic()

    def tell(progress: str) -> None:
        nonlocal spoke_at
        if time.monotonic() - spoke_at > _QUIET_SECONDS:
            spoke_at = time.monotonic()
            say(progress)

    return tell
