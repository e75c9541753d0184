"""The probe of the workers that die while their parent runs on."""

from msgspec.structs import replace

from nsysdoc.model.process import Death, Process, Role, Sample
from nsysdoc.nsys.presets import engine_functions
from nsysdoc.observe.probe import ProbeContext
from nsysdoc.stuck.activity import engine_part

_MAX_DEATHS = 8


class DeathProbe:
    def __init__(self) -> None:
        self._workers: set[int] = set()
        self._deaths: tuple[Death, ...] = ()

    def __call__(self, sample: Sample, context: ProbeContext) -> Sample:
        before = context.before.sample
        now = {process.pid: process for process in sample.having(Role.APP)}
        workers = (one for one in before.living(Role.APP) if one.pid in self._workers or _is_pooled(one))
        for old in (one for one in workers if one.state != "Z"):
            process, parent = now.get(old.pid), now.get(old.ppid)
            if (process is None or process.state == "Z") and parent and parent.state != "Z":
                status, of_engine = process.exit_status if process else None, old.pid in self._workers
                deaths = (*self._deaths, Death(old.pid, old.name, round(sample.at, 2), status, old.ppid, of_engine))
                # An engine's first loss explains the rest. A pool may let workers go all the time.
                first = [one for one in deaths if one.of_engine][:_MAX_DEATHS]
                self._deaths = (*first, *[one for one in deaths if not one.of_engine][-_MAX_DEATHS:])
        self._workers = (self._workers & now.keys()) | {app.pid for app in now.values() if _is_worker(app)}
        return replace(sample, deaths=self._deaths)


def _is_pooled(process: Process) -> bool:
    return "python" in process.name and (process.only_forked or "--multiprocessing-fork" in process.argv)


def _is_worker(process: Process) -> bool:
    """By its loop, or by the title that an engine gives it, as in `sglang::scheduler`."""
    package, marked, _ = process.name.lower().partition("::")
    titled = bool(marked) and package in engine_functions()
    return process.state != "Z" and (titled or any(engine_part(thread, "loops") for thread in process.threads[:1]))
