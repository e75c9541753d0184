"""nsysdoc watch"""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from nsysdoc.cli import options
from nsysdoc.cli.voice import say
from nsysdoc.commands.values import packing_of

if TYPE_CHECKING:
    from nsysdoc.bundle.format import Packing
    from nsysdoc.commands.profile import Watching
    from nsysdoc.commands.watch import Watched


def watch(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="After `--`: any command.")],
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="Also end a job that merely shows no progress for this long.",
            callback=options.seconds,
        ),
    ] = None,
    config: options.Config = None,
    bundle: options.Bundle = Path(),
    max_size: options.MaxSize = "4MB",
    redact: options.Redact = None,
) -> None:
    """Run a command once, and guard every nsys that it starts: a script, a launcher, or a Ray driver.

    Exits as the command does, but with 124 if it ended a stall and 125 if that exited 0 and a report is missing.
    """
    run_watched(command, timeout, config, packing_of(bundle, max_size, redact))


def run_watched(words: Sequence[str], timeout: float | None, config: Path | None, packing: "Packing") -> NoReturn:
    from nsysdoc.cli.profile import exit_like
    from nsysdoc.config import settings_with
    from nsysdoc.control.front import Front, run_behind
    from nsysdoc.control.launch import Call, become, launch
    from nsysdoc.host.inherited import inherited
    from nsysdoc.host.log_folder import optional_scratch

    settings, call = settings_with(config), Call(list(words), inherited().environment)

    def behind(front: Front) -> int:
        scratch = optional_scratch(call.environment)
        started = launch(call, scratch, front)
        from nsysdoc.cli.profile_run import warn_of_stall
        from nsysdoc.commands import watch as work
        from nsysdoc.commands.prepare import record_of_outer
        from nsysdoc.commands.profile import Watching

        watching = Watching(scratch, settings, front, say, lambda seen: warn_of_stall(seen, settings, timeout), timeout)
        watched = work.watch(record_of_outer(words, call.environment), started, watching)
        _tell(watched, watching, packing)
        shutil.rmtree(scratch or "", ignore_errors=True)
        return watched.exit_code

    exit_like(run_behind(behind, lambda: become(call), say))


def _tell(watched: "Watched", watching: "Watching", packing: "Packing") -> None:
    import os

    from msgspec.structs import replace

    record = watched.record
    trial = record.trials[0]
    subject = next((one for one in watched.sessions if one.id == trial.session), None)
    if (trial.stall and trial.exit_code is None) or (subject and (subject.lacks_report or subject.never_began)):
        from nsysdoc.cli.profile_trouble import report_trouble
        from nsysdoc.host.facts import SlowFacts

        if subject:
            with SlowFacts(record.host.nsys.path, record.host.environment) as facts:
                record = replace(record, host=facts.added_to(record.host, 1.0))
        report_trouble(record, watching.settings, watching.scratch, packing, watching.front, say, troubled=True)
    paths = (
        path
        for one in watched.sessions
        for path in (*one.log.reports, one.report.path if one.report and one.report.size else "")
    )
    for path in filter(os.path.isfile, dict.fromkeys(paths)):
        say(f"report: {path}")
