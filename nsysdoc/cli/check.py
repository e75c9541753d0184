"""nsysdoc check"""

from pathlib import Path
from typing import Annotated, Any

import typer

from nsysdoc.cli import options
from nsysdoc.cli.values import packing_of

_STYLES = {"ok": "green", "warning": "yellow", "failure": "bold red", "could not look": "dim"}


def check(
    gpu: Annotated[
        bool, typer.Option("--gpu", help="Also measure the launch queue, and prove that kernels are captured.")
    ] = False,
    nsys: options.Nsys = None,
    as_json: options.Json = False,
    bundle: options.Bundle = Path(),
    max_size: options.MaxSize = "4MB",
    redact: options.Redact = None,
) -> None:
    """Is this container fit to profile? Ends with one real trial run.

    Exits 0 if it is, warnings or not, and 1 with a bundle if it is not.
    """
    from nsysdoc.cli.present import exit_code, present, show_bundle, try_pack
    from nsysdoc.commands.check import examine
    from nsysdoc.commands.prepare import record_of
    from nsysdoc.commands.typed import read_typed
    from nsysdoc.config import default_settings
    from nsysdoc.host import folders
    from nsysdoc.host.inherited import Interrupts
    from nsysdoc.model.record import Source
    from nsysdoc.render.terminal import Screen

    packing, settings = packing_of(bundle, max_size, redact), default_settings()
    with Interrupts() as interrupts:
        record = record_of(Source.CHECK, read_typed(settings.stand_in, nsys))
        with folders.scratch(record.host.spare_folder) as scratch:
            result = examine(record, settings, scratch, interrupts, gpu=gpu)
            code = exit_code(result.answer)
            written = try_pack(result.record, settings, scratch, packing) if code else None
    if as_json:
        more: dict[str, Any] = {"checks": result.checks, "launch_queue": result.launch_queue}
        raise typer.Exit(present(result.answer, written, as_json=True, **more))
    screen = Screen()
    for item in result.checks:
        screen.field(f"{item.status:15}{item.name}", [item.detail], _STYLES[item.status], width=30)
        screen.field("", [item.cure], width=30, text_style="cyan")
    screen.line()
    if code:
        screen.answer(result.answer)
        screen.line()
        screen.field("Next", ["nsysdoc diagnose -- YOUR COMMAND finds a cure and runs it"], width=8)
    else:
        screen.headline("this machine is fit to profile", good=True)
    show_bundle(screen, written)
    raise typer.Exit(code)
