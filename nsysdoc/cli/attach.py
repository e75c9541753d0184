"""nsysdoc attach"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nsysdoc.cli import options
from nsysdoc.cli.values import packing_of
from nsysdoc.errors import UsageError

if TYPE_CHECKING:
    from nsysdoc.host.running import Run


def attach(
    pid: Annotated[int | None, typer.Argument(metavar="PID", min=1, help="Any process of the run.")] = None,
    salvage: Annotated[bool, typer.Option("--salvage", help="Stop the session, to save its report.")] = False,
    as_json: options.Json = False,
    bundle: options.Bundle = Path(),
    max_size: options.MaxSize = "4MB",
    redact: options.Redact = None,
) -> None:
    """Diagnose an nsys that is hung right now, without touching it.

    Without a PID it takes the only run, or lists them.
    """
    from nsysdoc.cli.present import present, try_pack
    from nsysdoc.commands import attach as runs
    from nsysdoc.config import default_settings
    from nsysdoc.experiment.verdict import diagnose
    from nsysdoc.host.inherited import Interrupts
    from nsysdoc.render.terminal import Screen

    packing, settings = packing_of(bundle, max_size, redact), default_settings()
    run = _choose(pid, as_json)
    with Interrupts() as interrupts:
        record = runs.look_at(run, settings.limits, interrupts)
        written = try_pack(record, settings, None, packing)
        saved = runs.salvage(run, record, interrupts) if salvage else None
    more: dict[str, Any] = {"pid": run.pid, "report": saved.path if saved and saved.size else None}
    answer, screen = diagnose(record, settings), Screen(stderr=as_json)
    code = present(answer, written, as_json=as_json, **more)
    if saved:
        screen.field("Report", [f"saved as {saved.path}" if saved.size else f"not saved: {saved.detail}"], width=8)
    elif code and answer.phase and answer.phase.in_app:
        screen.field("Next", [f"save what was collected: nsysdoc attach --salvage {run.pid}"], width=8)
    raise typer.Exit(code)


def _choose(pid: int | None, as_json: bool) -> "Run":
    from nsysdoc.host.running import find_runs, run_of
    from nsysdoc.nsys.line import join
    from nsysdoc.render import jsondoc
    from nsysdoc.render.terminal import Screen

    runs = find_runs()
    live = [run for run in runs if run.cli]
    if chosen := run_of(pid, runs) if pid else live[0] if len(live) == 1 else None:
        return chosen
    if not runs:
        raise UsageError("no `nsys profile` is running here", "Run nsysdoc in the same container as nsys.")
    listed = [
        {
            "pid": run.pid,
            "stray_agent": not run.cli,
            "seconds": round(run.age),
            "command": join(run.argv) if run.cli else "",
        }
        for run in runs
    ]
    if as_json:
        sys.stdout.write(jsondoc.dumps({"schema": jsondoc.SCHEMA, "runs": listed}))
    else:
        rows = [(str(run["pid"]), f"{run['seconds']} s", str(run["command"])[:100] or "stray agent") for run in listed]
        Screen().table(("PID", "age", "command"), rows)
    problem = f"process {pid} is not part of a run of nsys" if pid else "several runs" if live else "only stray agents"
    raise UsageError(problem if pid else f"there are {problem}", "Name one: nsysdoc attach PID")
