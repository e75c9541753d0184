"""nsysdoc diagnose"""

import sys
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nsysdoc.cli import options
from nsysdoc.cli.values import packing_of, pattern_of

if TYPE_CHECKING:
    from nsysdoc.config import Settings
    from nsysdoc.experiment.search import Scope
    from nsysdoc.model.record import Record


class Breadth(str, Enum):
    AUTO = "auto"
    FULL = "full"


def _seconds(text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="SECONDS", help=text, callback=options.seconds)
    return option


def diagnose(
    command: Annotated[
        list[str],
        typer.Argument(metavar="COMMAND", help="After `--`: APP..., nsys profile|launch FLAGS APP..., or a script."),
    ],
    nsys: options.Nsys = None,
    timeout: Annotated[float | None, _seconds("End each trial after this long.")] = None,
    budget: Annotated[float | None, _seconds("End the whole diagnosis after this long (default 600).")] = None,
    max_runs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Start your program at most so often (default 40).")
    ] = None,
    repeat: Annotated[int, typer.Option(min=1, metavar="N", help="Good runs needed to call your command healthy.")] = 1,
    preset: options.Preset = None,
    health: options.Health = None,
    ready: options.Ready = None,
    warm_up: options.WarmUp = None,
    load: options.Load = None,
    observe: Annotated[float | None, _seconds("Watch a program that does not end for this long.")] = None,
    matrix: Annotated[Breadth, typer.Option(help="With full, also run every row of NVIDIA's ladder.")] = Breadth.AUTO,
    config: options.Config = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would be run, and run none of it.")] = False,
    as_json: options.Json = False,
    bundle: options.Bundle = Path(),
    max_size: options.MaxSize = "4MB",
    redact: options.Redact = None,
    include_report: options.IncludeReport = False,
) -> None:
    """Run trials, name the cause, verify a fix and write a bundle.

    Exits 0 if your command is healthy, 1 if it is not or nothing was concluded, and 2 if nsysdoc could not work.
    """
    from nsysdoc.cli.present import present, try_pack
    from nsysdoc.cli.progress import Progress
    from nsysdoc.cli.voice import say
    from nsysdoc.commands.diagnose import investigate
    from nsysdoc.commands.prepare import as_outer, record_of, seems_to_start_nsys, with_program
    from nsysdoc.commands.server_options import script_of, with_preset
    from nsysdoc.commands.typed import read_typed
    from nsysdoc.config import settings_with
    from nsysdoc.control.budget import Budget
    from nsysdoc.control.trial_policy import TrialSetup
    from nsysdoc.experiment import verdict
    from nsysdoc.experiment.search import Scope
    from nsysdoc.host import folders
    from nsysdoc.host.inherited import Interrupts
    from nsysdoc.host.inputs import Inputs
    from nsysdoc.model.record import Source
    from nsysdoc.model.server import Script

    settings = settings_with(config)
    allowed = Budget(budget or settings.budget, elastic=budget is None)
    packing = packing_of(bundle, max_size, redact, include_report)
    asked = Script(health or "", pattern_of(ready or "", "--ready").pattern, warm_up or "", load or "")
    with Interrupts() as interrupts:
        typed = with_program(Source.DIAGNOSE, read_typed(command, nsys, ask_flags=True if preset else None))
        typed = with_preset(typed, preset, say) if preset else typed
        record = record_of(Source.DIAGNOSE, typed, script_of(asked, typed, preset, dry_run=dry_run))
        record = as_outer(record) if seems_to_start_nsys(typed) else record
        rank = record.host.rank
        collective = rank is not None and rank.size > 1
        scope = Scope(max_runs or settings.max_runs, matrix is Breadth.FULL, repeat, collective)
        if dry_run:
            return _show_plan(record, settings, scope, as_json)
        with folders.scratch(record.host.spare_folder) as scratch:
            with Progress(settings) as progress:
                progress.screen.line(_promise(scope), "dim")
                setup = TrialSetup(
                    scratch,
                    settings,
                    interrupts,
                    Inputs(),
                    allowed,
                    timeout,
                    observe,
                    include_report,
                    progress.on_sample,
                    progress.on_warning,
                )
                record = investigate(
                    record, setup, scope, progress.on_plan, progress.on_trial, may_be_outer=not typed.names_nsys
                )
            written = try_pack(record, settings, scratch, packing)
        raise typer.Exit(present(verdict.diagnose(record, settings), written, as_json=as_json))


def _promise(scope: "Scope") -> str:
    if scope.collective:
        return "This is one rank of a job, so your program runs once; any further trials use a stand-in."
    least = "once" if scope.repeat == 1 else f"{scope.repeat} times"
    return f"Your program runs {least} if all is well, and at most {scope.max_runs} times (--max-runs) if not."


def _show_plan(record: "Record", settings: "Settings", scope: "Scope", as_json: bool) -> None:
    from nsysdoc.experiment.search import foreseen
    from nsysdoc.nsys.shown import shown
    from nsysdoc.render import jsondoc
    from nsysdoc.render.terminal import Screen

    steps = [
        {"when": when, "command": shown(record, plan, settings)} for when, plan in foreseen(record, settings, scope)
    ]
    if as_json:
        sys.stdout.write(
            jsondoc.dumps({"schema": jsondoc.SCHEMA, "dry_run": True, "max_runs": scope.max_runs, "plan": steps})
        )
        return
    screen = Screen()
    for step in steps:
        screen.line(step["when"], "bold")
        screen.line(step["command"], indent=2)
    screen.line("Then the remedies that the evidence points to, or a bisection of flags and environment.", "bold")
    screen.line(_promise(scope))
