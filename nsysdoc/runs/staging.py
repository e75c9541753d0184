"""Setting the stage for one trial: the planned command with only a log added and the report moved, and its streams."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from nsysdoc.host import folders
from nsysdoc.host.watch import prepare_log
from nsysdoc.model.command import Command, Edit
from nsysdoc.model.record import Host, OutputState
from nsysdoc.model.trial import Plan
from nsysdoc.nsys import flags, line
from nsysdoc.runs.printed import OUTPUTS

if TYPE_CHECKING:
    from nsysdoc.host.terminal import Terminal


def nsys_call(
    command: Command, plan: Plan, host: Host, folder: Path, reports: Path, stack: contextlib.ExitStack
) -> tuple[list[str], dict[str, str]]:
    """The argv and environment. Logs go to `folder`; what the plan's changes need lasts as long as `stack`."""
    kept = tuple(flag for flag in command.flags if flag.name != "output")
    moved = replace(command, flags=(flags.spell("output", _moved_output(command, plan, host, reports)), *kept))
    built = line.build(moved, plan.changes, host.environment, host.spare_folder)
    own = ""
    if built.folder_in:
        own = str(stack.enter_context(folders.scratch(built.folder_in)))
        for name in built.empty_files:
            Path(own, name).touch()
        for name in built.stubs:
            Path(own, name).symlink_to("/bin/false")
    argv, env = built.resolve(host.environment, own)
    return argv, env | {"NVLOG_CONFIG_FILE": str(prepare_log(folder, full=plan.full_log))}


def _moved_output(command: Command, plan: Plan, host: Host, reports: Path) -> str:
    """A path of ours in the same state as the user's, so that a fault of the path still shows."""
    reports.mkdir(parents=True)
    state = folders.output_of(command, host.environment).state if host.output.path else OutputState.FREE
    if state is OutputState.EXISTS:
        (reports / "report.nsys-rep").touch()
        return str(reports / "report")
    made = any(change.edit is Edit.MKDIR for change in plan.changes)
    if state is OutputState.UNWRITABLE or (state is OutputState.NO_FOLDER and not made):
        return str(reports / "missing" / "report")
    return str(reports / "report%n")


@contextlib.contextmanager
def streams(folder: Path, stdin: int | None, *, has_nsys: bool) -> Iterator[tuple[dict[int, int], "Terminal | None"]]:
    """Files rather than pipes, which orphans would hold open; a terminal where the user has one."""
    descriptors = {} if stdin is None else {0: stdin}
    with contextlib.ExitStack() as files:
        for target, name in enumerate(OUTPUTS, 1):
            # Under nsys the app's output is a pipe, so the control must be buffered likewise.
            if not (os.isatty(target) and has_nsys):
                descriptors[target] = files.enter_context((folder / name).open("ab")).fileno()
        if len(descriptors) == 3:
            yield descriptors, None
        else:
            from nsysdoc.host.terminal import Terminal

            yield descriptors, Terminal(folder / OUTPUTS[os.isatty(2) and not os.isatty(1)])
