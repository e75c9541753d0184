"""Starting the user's own run. It imports little, since all that it imports delays the job."""

import contextlib
import os
import signal
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from nsysdoc.host.inherited import inherited
from nsysdoc.host.keeper import Dispositions, Keeper
from nsysdoc.host.log_folder import prepare_log, trial_folder
from nsysdoc.run.front import Front
from nsysdoc.run.output_copy import copying_streams

_HANDLE_SEGFAULTS = ("java", "julia", "dotnet", "mono", "matlab", "tritonserver")


class CommandToStart(NamedTuple):
    argv: list[str]
    environment: dict[str, str]
    signals: Dispositions | None = None
    copies_output: bool = False
    holds_crashes: bool = False


class Launch(NamedTuple):
    keeper: Keeper
    environment: dict[str, str]
    folder: Path | None  # takes the log. Without one, the phase is read from the processes alone
    began: float


def launch(call: CommandToStart, scratch: Path | None, front: Front) -> Launch:
    """It gets a session or a process group of its own, so that a Ctrl-C reaches an nsys only if it is passed on."""
    folder, began = scratch and trial_folder(scratch, 1), time.time()
    env = call.environment | _log_variable(call.environment, folder)
    foreground = front.foreground.is_unshared and front.foreground.is_ours if front.foreground else None
    env = {"PYTHONUNBUFFERED": "1", **env} if call.copies_output else env
    env = with_python_stacks(env, call.argv)
    with contextlib.ExitStack() as stack:
        streams = stack.enter_context(copying_streams(scratch)) if call.copies_output else {}
        keeper = Keeper(
            call.argv,
            env,
            streams,
            share=front.share,
            signals=call.signals,
            scratch=scratch,
            foreground=foreground,
            holds_crashes=call.holds_crashes,
        )
    front.tell(f"group {keeper.child}")
    return Launch(keeper, env, folder, began)


def with_python_stacks(environment: dict[str, str], argv: Sequence[str]) -> dict[str, str]:
    """Python then prints its stack as it crashes. Not in a runtime that embeds it, and itself lives on SIGSEGV."""
    embedded = any(os.path.basename(word) in _HANDLE_SEGFAULTS for word in argv)
    return environment if embedded else {"PYTHONFAULTHANDLER": "1", **environment}


def deaf_to_sigterm(*, blocked: bool = False) -> Dispositions:
    """See sigterm_guard."""
    return Dispositions((*inherited().ignored, signal.SIGTERM), (*inherited().blocked, *[signal.SIGTERM] * blocked))


def become(call: CommandToStart) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(call.argv[0], call.argv, call.environment)


def _log_variable(environment: Mapping[str, str], folder: Path | None) -> dict[str, str]:
    if folder and "NVLOG_CONFIG_FILE" not in environment:
        with contextlib.suppress(OSError):
            return {"NVLOG_CONFIG_FILE": str(prepare_log(folder, full=False, bounded=True))}
    return {}
