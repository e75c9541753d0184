"""nsysdoc analyze"""

import importlib.util
import sys
from pathlib import Path
from typing import Annotated

import typer

from nsysdoc.cli import options
from nsysdoc.cli.values import pattern_of
from nsysdoc.errors import TraceError, UsageError


def analyze(
    traces: Annotated[list[Path], typer.Argument(metavar="TRACE", help="Reports, SQLite exports or PyTorch traces.")],
    comm: Annotated[
        list[str] | None, typer.Option(metavar="REGEX", help="Count such kernels as communication too.")
    ] = None,
    baseline: Annotated[Path | None, typer.Option(metavar="TRACE", help="The run to compare with.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with charts.")] = None,
    as_json: options.Json = False,
    nsys: options.Nsys = None,
) -> None:
    """What a finished trace says of launch stalls, overlap and lost data.

    Exits 0 whenever it could read its input.
    """
    if not importlib.util.find_spec("numpy") or not importlib.util.find_spec("ijson"):
        raise UsageError(
            "analyze needs numpy and ijson, which the single file leaves out", "Use it where pip can install."
        )
    from nsysdoc.commands.analyze import load
    from nsysdoc.render import jsondoc
    from nsysdoc.trace.analysis import analyse

    patterns = [pattern_of(text, "--comm") for text in comm or ()]
    if html and html.exists() and html.suffix.lower() not in (".html", ".htm") and html.is_file():
        raise UsageError(f"--html {html} would overwrite that file", "--html takes the name of the page to write.")
    before = analyse(load(baseline, nsys), str(baseline), patterns)[0] if baseline else None
    results, errors = [], []
    for path in traces:
        try:
            results.append(analyse(load(path, nsys), str(path), patterns, before, draw=html is not None))
        except TraceError as error:
            errors.append(error)  # the others are still worth showing
    analyses = [analysis for analysis, _ in results]
    if as_json and results:
        sys.stdout.write(jsondoc.dumps({"schema": jsondoc.SCHEMA, "traces": analyses, "baseline": before}))
    elif results:
        from nsysdoc.render.analysis import show_analyses

        show_analyses(analyses, before)
    if html and results:
        from nsysdoc.render.charts import analysis_page

        try:
            html.write_text(analysis_page(results), encoding="utf-8")
        except OSError as error:
            raise UsageError(f"cannot write {html}: {error.strerror}") from None
    if errors:
        raise TraceError("; ".join(map(str, errors)), errors[0].hint)
