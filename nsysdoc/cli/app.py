"""The commands put together, and the one place where errors become messages."""

import os
import sys
from typing import Annotated

import typer

from nsysdoc import __version__
from nsysdoc.cli import diagnose, explain
from nsysdoc.errors import NsysdocError
from nsysdoc.report.text import plain

app = typer.Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
app.command(context_settings={"allow_interspersed_args": False})(diagnose.diagnose)
app.command()(explain.explain)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"nsysdoc {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Find out where Nsight Systems gets stuck, why, and what command works instead.

    Start with: nsysdoc diagnose -- python main.py
    """


def run(arguments: list[str]) -> int:
    try:
        app(arguments, prog_name="nsysdoc")
    except NsysdocError as error:
        print(f"nsysdoc: {plain(str(error))}", *([plain(error.hint)] if error.hint else []), sep="\n", file=sys.stderr)
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 2
    return 0
