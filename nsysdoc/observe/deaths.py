"""The probe of the processes of an engine that die while their parent runs on."""

from msgspec.structs import replace

from nsysdoc.model.process import Death, Process, Role, Sample
from nsysdoc.nsys.presets import engine_functions
from nsysdoc.observe.probe import Occasion
from nsysdoc.stuck.activity import engine_part

_MAX_DEATHS = 8


class DeathProbe:
    def __init__(self) -> None:
        self._workers: set[int] = set()
        self._deaths: tuple[Death, ...] = ()

    def __call__(self, sample: Sample, occasion: Occasion) -> Sample:
        before = occasion.before.sample
        now = {process.pid: process for process in sample.having(Role.APP)}
        for old in (one for one in before.living(Role.APP) if one.pid in self._workers):
            process, parent = now.get(old.pid), now.get(old.ppid)
            if (process is None or process.state == "Z") and parent and parent.state != "Z":
                self._workers.remove(old.pid)
                death = Death(old.pid, old.name, round(sample.at, 2), process.exit_status if process else None)
                self._deaths = (*self._deaths, death)[:_MAX_DEATHS]
        self._workers |= {app.pid for app in now.values() if _is_worker(app)}
        return replace(sample, deaths=self._deaths)


def _is_worker(process: Process) -> bool:
    """By its loop, or by the title that an engine gives it, as in `sglang::scheduler`."""
    package, marked, _ = process.name.lower().partition("::")
    titled = bool(marked) and package in engine_functions()
    return process.state != "Z" and (titled or any(engine_part(thread, "loops") for thread in process.threads[:1]))
