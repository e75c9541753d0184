"""nsysdoc attach"""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from nsysdoc.cli import options
from nsysdoc.commands.values import packing_of
from nsysdoc.errors import UsageError

if TYPE_CHECKING:
    from nsysdoc.host.jobs import RunningJob


def attach(
    pid: Annotated[
        int | None, typer.Argument(metavar="PID", min=1, help="Any process of the job, or its launcher.")
    ] = None,
    salvage: Annotated[bool, typer.Option("--salvage", help="Stop the session, to save its report.")] = False,
    pause: Annotated[
        bool,
        typer.Option("--pause", help="Let waiting threads be stopped for a moment too. That can break their wait."),
    ] = False,
    observe: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Look for this long, unless a hang shows.", callback=options.seconds),
    ] = None,
    as_json: options.Json = False,
    bundle: options.Bundle = None,
    max_size: options.MaxSize = "4MB",
    redact: options.Redact = None,
    list_masked: options.ListMasked = False,
    include_output: options.IncludeOutput = False,
) -> None:
    """Say where a running job is stuck, with or without nsys, and leave it running.

    Without a PID it takes the only job that runs under nsys, or lists them.
    """
    from nsysdoc.cli.present import present
    from nsysdoc.commands import attach as runs
    from nsysdoc.commands.pack import result_of, try_pack
    from nsysdoc.config import default_settings
    from nsysdoc.experiment.verdict import diagnose
    from nsysdoc.host.inherited import Interrupts
    from nsysdoc.model.results import AttachResult, fields_of
    from nsysdoc.model.terms import Verdict
    from nsysdoc.render.terminal import Screen

    packing = packing_of(bundle, max_size, redact, include_output=include_output, list_masked=list_masked)
    settings = default_settings()
    job = _choose(pid, as_json)
    with Interrupts() as interrupts:
        record = runs.look_at(job, settings.limits, interrupts, may_pause=pause, observe=observe)
        answer = diagnose(record, settings)
        written = try_pack(record, settings, None, packing, healthy=answer.verdict is Verdict.HEALTHY)
        saved = runs.salvage(job, record, interrupts) if salvage else []
    report = next((one.path for one in saved if one.size), None)
    screen = Screen(stderr=as_json)
    code = present(
        AttachResult(**fields_of(result_of(answer, written)), pid=job.pid, report=report), written, as_json=as_json
    )
    if saved:
        screen.field(
            "Report", [f"saved as {one.path}" if one.size else f"not saved: {one.detail}" for one in saved], width=8
        )
    elif code and job.runs and answer.phase and answer.phase.in_app:
        screen.field("Next", [f"save what was collected: nsysdoc attach --salvage {job.pid}"], width=8)
    raise typer.Exit(code)


def _choose(pid: int | None, as_json: bool) -> "RunningJob":
    from nsysdoc.host import proc
    from nsysdoc.host.jobs import job_of
    from nsysdoc.host.running import find_runs, listed_sessions
    from nsysdoc.model.results import SCHEMA, dumps
    from nsysdoc.nsys.layout import session_in
    from nsysdoc.nsys.line import join
    from nsysdoc.render.terminal import Screen

    runs = find_runs()
    live = [run for run in runs if run.cli]
    chosen = job_of(pid or live[0].pid, runs) if pid or live else None
    if chosen and chosen.roots and (pid or len(chosen.runs) == len(live)):
        return chosen
    if not runs:
        problem = f"there is no process {pid}" if pid else "no nsys is running here"
        raise UsageError(
            problem, "Run nsysdoc in the job's container, and name any of its processes: nsysdoc attach PID"
        )
    empty = {
        run.pid
        for run in runs
        if not run.cli
        for one in listed_sessions(run)
        if one.is_empty and one.name == session_in(run.argv)
    }
    listed = [
        {
            "pid": run.pid,
            "stray_agent": not run.cli and run.pid not in empty,
            "session": session_in(proc.argv(run.agents[0])) if run.agents else "",
            "seconds": round(run.age),
            "command": join(run.argv) if run.cli else "",
        }
        for run in runs
    ]
    if as_json:
        sys.stdout.write(dumps({"schema": SCHEMA, "runs": listed}))
    else:
        rows = [
            (
                str(run["pid"]),
                f"{run['seconds']} s",
                str(run["session"]),
                str(run["command"])[:100] or ("stray agent" if run["stray_agent"] else "nothing launched"),
            )
            for run in listed
        ]
        Screen().table(("PID", "age", "session", "command"), rows)
    problem = (
        f"there is no process {pid}" if pid else "several runs" if live else "only sessions without a running nsys"
    )
    raise UsageError(problem if pid else f"there are {problem}", "Name one: nsysdoc attach PID")
