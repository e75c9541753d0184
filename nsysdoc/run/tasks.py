"""Asking a program that is about to be ended where its asyncio tasks wait. See open_stacks/sitecustomize.py."""

import signal
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from nsysdoc.host import polling, proc
from nsysdoc.model.process import has_signal
from nsysdoc.model.stacks import Activity, Origin, Place
from nsysdoc.model.trial import Trial
from nsysdoc.observe.frames import python_frames
from nsysdoc.observe.tree import Tree
from nsysdoc.stuck.blame import ordered

SIGNAL = signal.SIGRTMIN + 7
_SECONDS = 2.0


def with_tasks(trial: Trial, tree: Tree, folder: Path, wake: int) -> Trial:
    places = trial.standstill.places if trial.standstill and trial.plan.opens_stacks else ()
    loop = next((place for place in places if place.waits_in == "event loop"), None)
    pid = loop.pids[0] if loop else 0
    if not loop or not has_signal(proc.signal_mask(proc.status(f"/proc/{pid}"), "SigCgt"), SIGNAL):
        return trial
    tree.signal(pid, SIGNAL)
    written, deadline = folder / f"tasks-{pid}.json", time.monotonic() + _SECONDS
    while not written.exists():
        if polling.ready([wake], 0.02) or time.monotonic() > deadline:
            return trial
    tasks = [_place(loop, pid, frames) for frames in msgspec.json.decode(written.read_bytes())]
    written.unlink()
    # One that only gathers others comes after them.
    return replace(trial, tasks=ordered(sorted(filter(None, tasks), key=lambda task: -len(task.stack))))


def _place(loop: Place, pid: int, raw: list[dict[str, object]]) -> Place | None:
    frames = python_frames(pid, raw)
    if not (own := next((frame for frame in frames if frame.origin is Origin.OWN), None)):
        return None
    awaited = {"acquire": "lock", "get": "queue", "put": "queue", "wait": "event"}.get(frames[0].function, "an await")
    return replace(
        loop,
        activity=Activity.LOCK if awaited == "lock" else Activity.WAITING,
        waits_in=awaited,
        file=own.file,
        line=own.line,
        function=own.function,
        source=own.source,
        program=f"a task of {loop.program}",
        stack=tuple(f"{frame.function} ({frame.file}:{frame.line})" for frame in frames),
    )
