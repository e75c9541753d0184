"""Faults of the report, and what is worth a note on a healthy run."""

import os
import re

from nsysdoc.diagnosis.changes import library_removals
from nsysdoc.diagnosis.scene import Scene, Sighting
from nsysdoc.model.command import Change, Changes, Edit
from nsysdoc.model.process import Role
from nsysdoc.model.record import OutputState
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import ReportState, StallKind
from nsysdoc.nsys import flags


def _report_is(scene: Scene, state: ReportState) -> bool:
    return bool(scene.trial.report and scene.trial.report.state is state)


def symbol_server(scene: Scene) -> Sighting | None:
    if not scene.host.environment.get("DEBUGINFOD_URLS") or not scene.stalled(StallKind.NETWORK, StallKind.IDLE):
        return None
    peers = [peer for agent in scene.snapshot.having(Role.AGENT) for peer in agent.peers]
    return Sighting([f"the agent is idle, with a connection to {peer}" for peer in peers[:1]])


def spinning_agent(scene: Scene) -> Sighting | None:
    if not scene.stalled(StallKind.TIMEOUT) or not scene.trial.stall:
        return None
    return Sighting([f"no progress for {scene.trial.stall.held:.0f} s; this is a time limit, not proof"])


def importer(scene: Scene) -> Sighting | None:
    if not _report_is(scene, ReportState.STREAM_ONLY) or (scene.trial.exit_code or 0) < 0:
        return None
    install = scene.host.nsys
    error = install.importer_error
    missing = re.search(r"(\S+\.so[\w.]*): ", error)
    trouble = f"cannot load {missing[1]}" if missing else "cannot start" if error else "failed"
    remedies: list[Changes] = []
    if error and not install.importer_error_clean:
        remedies.append(library_removals(scene.record, Edit.HIDE))
    remedies += [
        (Change(Edit.NSYS, value=o.path),) for o in scene.host.other_installs if o.importer and not o.importer_error
    ]
    broken = bool(install.importer_error_clean) or not install.importer
    return Sighting(
        ["nsys exits 0 and leaves only a .qdstrm file", *([f"QdstrmImporter: {error}"] if error else [])],
        {"trouble": trouble if install.importer else "is missing", "version": install.version},
        [missing[1]] if missing and broken else [],
        remedies,
        proven=broken or bool(error),
        hopeless=broken,
    )


def output_path(scene: Scene) -> Sighting | None:
    if not _report_is(scene, ReportState.ELSEWHERE):
        return None
    path = scene.host.output.path
    folder, name = os.path.split(path)
    trouble, remedy = {
        OutputState.EXISTS: (f"{path} exists already", Change(Edit.SET_FLAG, "force-overwrite", "true")),
        OutputState.NO_FOLDER: (f"the folder {folder} does not exist", Change(Edit.MKDIR, folder)),
    }.get(
        scene.host.output.state,
        (f"{folder} cannot be written to", Change(Edit.SET_FLAG, "output", f"{scene.host.spare_folder}/{name[:-9]}")),
    )
    evidence = ["nsys exits 0 all the same, and puts the report in TMPDIR under a random name"]
    return Sighting(evidence, {"trouble": trouble}, [f"-o {path}"], [(remedy,)], proven=True)


def damaged(scene: Scene) -> Sighting | None:
    report = scene.trial.report
    return Sighting([report.detail]) if report and report.state is ReportState.DAMAGED else None


def data_missing(scene: Scene) -> Sighting | None:
    """The report's own findings name the cause. No flag brings such data back."""
    causes = [finding.id for finding in scene.trial.report.findings] if scene.trial.report else []
    is_vllm = "vllm" in " ".join(scene.command.app).lower()
    spawn: list[Changes] = [(Change(Edit.APP_VARIABLE, "VLLM_WORKER_MULTIPROC_METHOD", "spawn"),)]
    return Sighting(remedies=spawn if is_vllm and "forked-worker" in causes else [], hopeless=True)


def _never_collected(scene: Scene) -> bool:
    return scene.trial.app_started and not scene.trial.log.collected and _report_is(scene, ReportState.MISSING)


def capture_range(scene: Scene) -> Sighting | None:
    if not _never_collected(scene) or not flags.has_capture_range(scene.command):
        return None
    kind = scene.command.value("capture-range")
    remedies: list[Changes] = []
    if kind == "nvtx":  # nsys matches only registered strings by default, and PyTorch's ranges are not
        remedies.append((Change(Edit.APP_VARIABLE, "NSYS_NVTX_PROFILER_REGISTER_ONLY", "0"),))
    own = ("capture-range", "capture-range-end", "nvtx-capture", "hotkey-capture")
    remedies.append(tuple(Change(Edit.UNSET_FLAG, name) for name in own if scene.command.value(name)))
    evidence = ["the program ended while nsys still waited for the range"]
    return Sighting(evidence, {"kind": kind}, [f"--capture-range={kind}"], remedies, proven=True)


def late_start(scene: Scene) -> Sighting | None:
    name = "start-later" if scene.command.value("start-later") == "true" else "delay"
    if not _never_collected(scene) or not (name == "start-later" or flags.seconds_of(scene.command, name)):
        return None
    began = next(mark.at for mark in scene.trial.marks if not mark.phase.before_app)
    evidence = [f"the program ran for about {scene.trial.seconds - began:.1f} s"]
    flag = f"--{name}={scene.command.value(name)}"
    return Sighting(evidence, {"flag": flag}, remedies=[(Change(Edit.UNSET_FLAG, name),)], proven=True)


def window_not_reached(scene: Scene) -> Sighting | None:
    return Sighting(proven=True) if scene.trial.rest and _never_collected(scene) else None


def no_perf(scene: Scene) -> Sighting | None:
    denied = re.search(r"perf_event_open syscall available: Fail", scene.host.status)
    return (
        Sighting([f"nsys status -e: {denied[0]}"], proven=True)
        if denied and scene.command.value("sample") != "none"
        else None
    )


def slow_fork_tracing(scene: Scene) -> Sighting | None:
    began = next((mark.at for mark in scene.trial.marks if mark.phase is Phase.REPORT), scene.trial.seconds)
    if scene.command.value("trace-fork-before-exec") != "true" or scene.trial.seconds - began < 10:
        return None
    return Sighting([f"the report took {scene.trial.seconds - began:.0f} s"])
