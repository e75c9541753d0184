"""Faults that come before the app starts."""

import os
import re
import signal

from nsysdoc.diagnosis import changes
from nsysdoc.diagnosis.scene import Scene, Sighting, last_lines
from nsysdoc.diagnosis.stall import stuck_helpers
from nsysdoc.model.command import Change, Changes, Edit
from nsysdoc.model.process import Role, has_signal
from nsysdoc.model.record import Folder
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import StallKind
from nsysdoc.nsys import layout, line

_CRAMPED = 4 << 20


def lost_sigchld(scene: Scene) -> Sighting | None:
    clis = scene.snapshot.living(Role.CLI)
    if not scene.stalled(StallKind.LOST_SIGNAL) or not clis:
        return None
    cli, masks = clis[-1], clis[-1].signals
    blocked = has_signal(masks.blocked, signal.SIGCHLD)
    if blocked:
        pending = " and pending" if has_signal(masks.pending, signal.SIGCHLD) else ""
        verb, state = "blocks", f"SIGCHLD is blocked{pending} in nsys {cli.pid}"
    elif has_signal(masks.ignored, signal.SIGCHLD):
        verb, state = "ignores", f"nsys {cli.pid} ignores SIGCHLD"
    elif not has_signal(masks.caught, signal.SIGCHLD):
        verb, state = "withholds", f"nsys {cli.pid} has no handler for SIGCHLD"
    else:
        verb, state = "takes", f"a handler for SIGCHLD in nsys {cli.pid} did not reap it"
    zombies = [f"agent launcher {p.pid} is a zombie" for p in scene.snapshot.having(Role.AGENT_LAUNCHER) if p.dead]
    nvml = [path for path in cli.libraries if "libnvidia-ml" in path]
    preloads = _preloads(scene)
    system = list(scene.host.system_preloads)
    hide_nvml: list[Changes] = [(Change(Edit.HIDE_LIBRARY, layout.NVML),)] if nvml else []
    hide_preloads = [changes.removals(scene.record, Edit.HIDE, "LD_PRELOAD")]
    # nsys unblocks SIGCHLD after its preloads have started, and before it loads NVML.
    suspects = (nvml or preloads or system) if blocked else (preloads or system or nvml)
    evidence = [f"{(zombies or ['the agent launcher has exited'])[0]}; {state}"]
    if system:
        evidence.append(
            f"/etc/ld.so.preload puts {', '.join(system)} into every process; only the host can change that"
        )
    return Sighting(
        evidence,
        {"verb": verb, "suspect": " or ".join(suspects[:3]) or "A library"},
        remedies=hide_nvml + hide_preloads if blocked else hide_preloads + hide_nvml,
        culprits=[f"/etc/ld.so.preload: {path}" for path in system if suspects == system],
    )


def _preloads(scene: Scene) -> list[str]:
    hidden = {change.value for change in scene.trial.plan.changes if change.name == "LD_PRELOAD"}
    return [path for path in line.entries(scene.host.environment, "LD_PRELOAD") if path not in hidden]


def damaged_state(scene: Scene) -> Sighting | None:
    lock = scene.snapshot.lock
    if not lock or not (
        scene.stalled(StallKind.LOCK_KEPT) or (scene.stalled(StallKind.LOCK_WAIT) and lock.state_size == 0)
    ):
        return None
    path = layout.state_file_of(lock.path)
    evidence = [f"{lock.holder_name} {lock.holder} holds the lock on it and never lets go"]
    if lock.state_size == 0:
        evidence.insert(0, "the file is empty, as a run on a full disk leaves it")
    return Sighting(evidence, {"path": path}, [path], proven=lock.state_size == 0)


def lock_held(scene: Scene) -> Sighting | None:
    lock = scene.snapshot.lock
    if not lock or not scene.stalled(StallKind.LOCK_WAIT) or lock.state_size == 0:
        return None
    holder = f"{lock.holder_name} {lock.holder}" if lock.holder_name else "a process that is not visible from here"
    holder += ", which is stopped," if lock.holder_state in ("T", "t") else ""
    return Sighting([f"nsys {lock.waiter} waits for {lock.path}"], {"holder": holder}, [lock.path], proven=True)


def stuck_helper(scene: Scene) -> Sighting | None:
    helpers = stuck_helpers(scene.snapshot)
    if not scene.stalled(StallKind.HELPER) or not helpers:
        return None
    argv = helpers[0].argv
    command = argv[2] if argv[1:2] == ("-c",) and len(argv) > 2 else line.join(argv) or helpers[0].name
    program = (command.split() or ["?"])[0]
    leaf = helpers[-1]
    wchan = f" in {leaf.threads[0].wchan}" if leaf.threads and leaf.threads[0].wchan.strip("0") else ""
    stub: list[Changes] = [] if "/" in program else [(Change(Edit.STUB_PROGRAM, program),)]
    evidence = [f"nsys waits for `{command[:200]}`; {leaf.name} {leaf.pid} sleeps{wchan}"]
    return Sighting(evidence, {"program": os.path.basename(program)}, remedies=stub, proven=True)


def loopback(scene: Scene) -> Sighting | None:
    problem = scene.snapshot.loopback or scene.host.loopback
    if scene.outcome.phase is not Phase.AGENT_CONNECT or not problem:
        return None
    # A preload that redirects connections, as proxychains does, spoils nsysdoc's own test too.
    certain = "is down" in problem or not _preloads(scene)
    evidence = [problem if certain else f"{problem} (with the same preloads)"]
    return Sighting(evidence, culprits=["loopback"], proven=certain, hopeless=certain)


def _moved(scene: Scene) -> bool:
    return any(change.edit is Edit.TMPDIR for change in scene.trial.plan.changes)


def folder_trouble(folder: Folder) -> str:
    if not folder.writable:
        return f"cannot be used ({folder.problem})"
    return f"is full ({folder.free // 1024} KB free)" if folder.free is not None and folder.free < _CRAMPED else ""


def bad_tmpdir(scene: Scene) -> Sighting | None:
    folder = scene.host.tmpdir
    if _moved(scene) or not folder.path or not (trouble := folder_trouble(folder)):
        return None
    return Sighting(_complaint(scene), {"path": folder.path, "trouble": trouble})


def foreign_state_folder(scene: Scene) -> Sighting | None:
    folder = scene.host.state_folder
    if _moved(scene) or folder.writable or not folder.path or not scene.host.tmpdir.writable:
        return None
    owner = [f"it belongs to user id {folder.owner}"] if folder.owner not in (None, scene.host.uid) else []
    return Sighting([*owner, *_complaint(scene)], {"path": folder.path}, [folder.path])


def read_only_tmp(scene: Scene) -> Sighting | None:
    return _needed_folder(scene, scene.host.tmp)


def read_only_shm(scene: Scene) -> Sighting | None:
    return _needed_folder(scene, scene.host.shm)


def _needed_folder(scene: Scene, folder: Folder) -> Sighting | None:
    """One that nsys uses whatever TMPDIR says. It needs little room there."""
    if not folder.path or (folder.writable and folder.free != 0):
        return None
    return Sighting(_complaint(scene), {"trouble": folder_trouble(folder)}, [folder.path], proven=True, hopeless=True)


def launcher_aborted(scene: Scene) -> Sighting | None:
    if "Failed to probe the process" not in scene.said or scene.outcome.phase is not Phase.APP_LAUNCH:
        return None
    preloads = [*line.entries(scene.host.environment, "LD_PRELOAD"), *scene.host.system_preloads]
    if not preloads:
        return None
    hide = changes.removals(scene.record, Edit.HIDE, "LD_PRELOAD")
    return Sighting(_complaint(scene), {"suspect": " or ".join(preloads[:3])}, remedies=[hide])


def _complaint(scene: Scene) -> list[str]:
    lines = last_lines(scene.trial.output, 12) if not scene.trial.app_started else []
    telling = [text for text in lines if re.search(r"Failed|Cannot|what:", text)]
    return [f"nsys said: {text}" for text in telling[:1]]
