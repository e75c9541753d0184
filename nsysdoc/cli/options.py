"""Options that several commands share."""

import math
import re
from pathlib import Path
from typing import Annotated

import typer

from nsysdoc.bundle.format import Packing
from nsysdoc.errors import UsageError

_PANEL = "Bundle"
_MIN_SIZE = 20_000


def seconds(value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and value > 0):
        raise typer.BadParameter("give a number of seconds above 0")
    return value


Json = Annotated[bool, typer.Option("--json", help="Print one JSON document; all else goes to stderr.")]
Nsys = Annotated[str | None, typer.Option(metavar="PATH", envvar="NSYSDOC_NSYS", help="The nsys to use.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="YAML that overrides the matrix and time limits.")]
Bundle = Annotated[
    Path,
    typer.Option(
        metavar="PATH", help="A folder for the bundle, or a name that ends in .tar.gz.", rich_help_panel=_PANEL
    ),
]
MaxSize = Annotated[str, typer.Option(metavar="SIZE", help="Shorten logs to fit this.", rich_help_panel=_PANEL)]
Redact = Annotated[
    list[str] | None, typer.Option(metavar="REGEX", help="Mask this too. May be repeated.", rich_help_panel=_PANEL)
]
IncludeReport = Annotated[
    bool, typer.Option("--include-report", help="Add the reports. They cannot be masked.", rich_help_panel=_PANEL)
]


def pattern(text: str, option: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(f"{option} {text}: not a regular expression ({error})") from None


def packing(bundle: Path, max_size: str, redact: list[str] | None, include_report: bool = False) -> Packing:
    size = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?(?:([kmg])(i)?)?b?", max_size.strip().lower())
    count = float(size[1]) * (1024 if size[3] else 1000) ** " kmg".index(size[2] or " ") if size else 0
    if count < _MIN_SIZE:
        raise UsageError(f"--max-size {max_size}: give a size of 20KB or more, with its unit, such as 4MB")
    return Packing(bundle, int(count), [pattern(text, "--redact") for text in redact or ()], include_report)
