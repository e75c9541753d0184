"""The commands put together."""

from typing import Annotated

import typer

from nsysdoc.cli import analyze, attach, check, diagnose, explain, profile_help, watch
from nsysdoc.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.command(context_settings={"allow_interspersed_args": False})(diagnose.diagnose)
app.command()(profile_help.profile)
app.command(context_settings={"allow_interspersed_args": False})(watch.watch)
app.command()(attach.attach)
app.command(hidden=True)(attach.look)
app.command()(check.check)
app.command()(explain.explain)
app.command()(analyze.analyze)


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
