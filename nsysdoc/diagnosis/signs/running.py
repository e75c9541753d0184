"""Faults that come while the app runs or exits."""

import re

from nsysdoc.diagnosis.changes import process_state
from nsysdoc.diagnosis.false_starts import is_false_start
from nsysdoc.diagnosis.outcome import control_of, fatal_signal
from nsysdoc.diagnosis.scene import Scene, Sighting, last_lines
from nsysdoc.diagnosis.stall import kept_alive, own_threads
from nsysdoc.model.process import Role, Sample
from nsysdoc.model.record import Source
from nsysdoc.model.terms import Phase, Verdict
from nsysdoc.model.trial import Rest, StallKind, Trial
from nsysdoc.nsys import layout, line

_STILL = (Rest.QUIET, Rest.WAITING)


def injected_threads(scene: Scene) -> Sighting | None:
    app = next(filter(kept_alive, scene.snapshot.having(Role.APP)), None)
    if not scene.stalled(StallKind.INJECTED_THREADS) or app is None:
        return None
    names = ", ".join(thread.name for thread in app.threads if layout.is_injected(thread.name))
    return Sighting([f"all of {app.name}'s own threads have ended; only these remain: {names}"], proven=True)


def orphans(scene: Scene) -> Sighting | None:
    left = [app for app in scene.snapshot.living(Role.APP) if app.state != "Z"]
    if scene.outcome != (Verdict.HANG, Phase.APP_EXIT) or not left or scene.stalled(StallKind.INJECTED_THREADS):
        return None
    names = list(dict.fromkeys(app.name for app in left))
    evidence = [f"your program has ended; `{line.join(app.argv)[:120]}` ({app.pid}) is still there" for app in left[:2]]
    return Sighting(evidence, {"names": ", ".join(names[:4])}, names[:4], proven=True)


def allocator(scene: Scene) -> Sighting | None:
    loaded = [path for app in scene.snapshot.having(Role.APP) for path in app.libraries]
    libraries = [*line.entries(scene.host.environment, "LD_PRELOAD"), *loaded]
    found = next((path for path in libraries if re.search(r"(je|tc|mi)malloc", path)), None)
    if found is None or "osrt" not in scene.command.value("trace", "osrt"):
        return None
    return Sighting([f"{found} is loaded, and osrt tracing is on"], {"library": found.rpartition("/")[2]})


def launcher_died(scene: Scene) -> Sighting | None:
    if not scene.stalled(StallKind.LAUNCHER_DIED):
        return None
    evidence = ["nsys-launcher is gone, and nsys is still collecting"]
    return Sighting(evidence, remedies=[process_state(scene.record)], proven=True, hopeless=True)


def false_start(scene: Scene) -> Sighting | None:
    if not is_false_start(scene.trial) or scene.host.loopback:
        return None
    return Sighting([f"nsys lost its agent in {scene.trial.phase}, and exited with {scene.trial.exit_code}"])


def agent_lost(scene: Scene) -> Sighting | None:
    trial = scene.trial
    # nsys logs it only if a request was under way. Otherwise the CLI just ends, with the session still open.
    left_open = trial.exit_code == 0 and trial.log.collected and not trial.log.finished
    if trial.stall or is_false_start(trial) or not (left_open or "Connection to Agent lost" in scene.said):
        return None
    limit = scene.host.memory_limit
    memory = [f"this container may use {limit / 2**30:.1f} GiB of memory"] if limit else []
    return Sighting(["nsys lost its connection to the agent before the session ended", *memory])


def stray_agent(scene: Scene) -> Sighting | None:
    agents = scene.snapshot.living(Role.AGENT)
    if not agents or scene.snapshot.having(Role.CLI) or scene.record.source is not Source.ATTACH:
        return None
    return Sighting([f"its session is {layout.session_of(scene.snapshot)}"], {"pid": str(agents[0].pid)}, proven=True)


def nsys_killed(scene: Scene) -> Sighting | None:
    code = scene.trial.exit_code or 0
    if fatal_signal(code) not in ("SIGKILL", "SIGTERM") or code > 0:
        return None
    return Sighting([f"nsys itself died of {fatal_signal(code)}"])


def exec_failed(scene: Scene) -> Sighting | None:
    if not (error := scene.trial.log.exec_error):
        return None
    return Sighting([f"nsys-launcher logged: {error}"], {"program": " ".join(scene.command.app[:1])}, proven=True)


def own_fault(scene: Scene) -> Sighting | None:
    control = control_of(scene.record)
    if control is None or scene.trial.log.exec_error:
        return None
    ending = (
        "gets stuck" if control.stall else f"dies of {name}" if (name := fatal_signal(control.exit_code or 0)) else ""
    )
    ending = ending or f"exits with {control.exit_code}"
    evidence = (
        waiting(control.snapshot) if control.stall else [f"it printed: {t}" for t in last_lines(control.output, 1)]
    )
    return Sighting([*evidence, *_python_frame(scene.trial)], {"ending": ending}, proven=True)


def stuck_app(scene: Scene) -> Sighting | None:
    """Only where it stands: why is for the trials to show."""
    if not scene.snapshot.living(Role.APP):
        return None
    return Sighting([*waiting(scene.snapshot), *_python_frame(scene.trial)])


def resting_app(scene: Scene) -> Sighting | None:
    """A wait for work and a deadlock look alike as long as any thread has a timer, as CUDA's own do."""
    control = control_of(scene.record)
    if scene.trial.rest not in _STILL or control is None or control.rest not in _STILL:
        return None
    return Sighting([*waiting(scene.trial.snapshot), *_python_frame(scene.trial)], proven=True)


def never_ready(scene: Scene) -> Sighting | None:
    if not scene.trial.missed_ready:
        return None
    return Sighting([f"nothing matched --ready in {scene.trial.seconds:.0f} s"], proven=True)


def waiting(snapshot: Sample | None) -> list[str]:
    found = []
    for app in snapshot.living(Role.APP)[-2:] if snapshot else ():
        waits = [thread.wchan.strip("0") or str(thread.wait) for thread in own_threads(app)]
        counted = ", ".join(f"{waits.count(wait)} in {wait}" for wait in dict.fromkeys(waits))
        found.append(f"threads of {app.name} {app.pid}: {counted or 'not visible'}")
    return found


def _python_frame(trial: Trial) -> list[str]:
    frame = re.search(r"^Thread .*\n\s+(\S.* \(.*:\d+\))$", trial.stacks, re.MULTILINE)
    return [f"Python stands at {frame[1]}"] if frame else []
