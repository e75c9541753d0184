"""Stopping a user's session to save its report, and collecting on into another if the program lives on."""

import itertools
import math
import os
from collections.abc import Callable

from nsysdoc.control import session
from nsysdoc.control.run import Run
from nsysdoc.faults.core.detector import Status
from nsysdoc.host import installs
from nsysdoc.host.keeper import ShortCommand
from nsysdoc.model.command import Command
from nsysdoc.model.process import Role
from nsysdoc.model.terms import Phase
from nsysdoc.nsys import flags, output
from nsysdoc.observe.cuda import has_context, is_recording

_STOP_SECONDS = 20.0  # for nsys to begin the report, once it has been told to stop
_STOP_DELAY = 1.0  # from our decision until nsys has the data; --keep counts back from there
# A capture range that is armed again after a stop does not always fire, and would then cost the second report.
_NOT_FOR_START = ("output", "session", "session-new", "help", "force-overwrite", *flags.WINDOW)


class Saver:
    def __init__(
        self, run: Run, command: Command, say: Callable[[str], None], *, traces_cuda: bool, last: float | None
    ) -> None:
        """`last`: how many seconds to keep from before the job stopped making progress."""
        self._run, self._command, self._say = run, command, say
        self._traces_cuda, self._last = traces_cuda, last
        self._flushing: list[int] = []
        self._killed_apps_at: float | None = None
        self._start: ShortCommand | None = None
        self.then_end = False
        self.is_paused = False  # a report has been saved, and nothing is collected

    def must_stop_before_signal(self, status: Status) -> bool:
        """A CUDA program that dies of a signal takes its last kernels with it, or all of them."""
        sample = status.sample
        collecting = sample.collecting if self._run.logs.reader.phase else sample.phase.in_app and not self.is_paused
        if self._run.stop or not collecting or not sample.living(Role.APP):
            return False
        return self._last is not None or bool(self._cuda_users(status))

    def begin(self, status: Status, *, then_end: bool) -> None:
        self._flushing, self.then_end = self._cuda_users(status), then_end
        keep = [] if self._last is None else [f"--keep={math.ceil(self._last + _standing(status) + _STOP_DELAY)}"]
        self._run.begin_stop(status.sample, *keep)

    def is_flushed(self, status: Status) -> bool:
        began = status.sample.phase is Phase.REPORT or not self._run.logs.reader.phase
        return not self._run.stop or (began and not any(map(is_recording, self._flushing)))

    def await_stop(self, status: Status) -> bool:
        """False once the run is to end."""
        run, sample = self._run, status.sample
        never_began = sample.phase.in_app and sample.at - (run.stopped_at or 0.0) > _STOP_SECONDS
        if not run.stop_is_over(sample):
            if not (never_began or (status.stall and sample.phase is Phase.REPORT)):
                return True
            # nsys waits for a thread that is blocked in the driver. Without the program it writes what it has.
            if self.then_end and self._killed_apps_at is None:
                self._killed_apps_at = sample.at
                run.kill_apps(sample)
            if self._killed_apps_at is not None and sample.at - self._killed_apps_at < _STOP_SECONDS:
                return True
        run.drop_stop()
        self.is_paused = True
        return not self.then_end

    def collect_on(self, status: Status, asked: str) -> None:
        """Into a file beside the first, with the user's flags for sampling."""
        run = self._run
        first = next(iter(run.logs.reader.facts().reports), asked).removesuffix(output.SUFFIX)
        names = (f"{first}.part{number}" for number in itertools.count(2))
        name = next(name for name in names if not os.path.exists(name + output.SUFFIX))
        taken = set(installs.known_flags(installs.full_path(run.nsys, run.environment), "start")) - {*_NOT_FOR_START}
        words = [f"--{f.name}={f.value}" for f in (*self._command.flags, *self._command.filed) if f.name in taken]
        self._say(f"the program lives on, so all that it does from now on goes into {name}{output.SUFFIX}")
        self.close()
        self._start = session.command(
            run.nsys, "start", status.sample, run.environment, "-o", output.literal(name), *words
        )
        self.is_paused = run.pace.over = False

    def check_start(self) -> None:
        if self._start and self._start.done():
            code, said = self._start.finish(0)
            if code:
                self._say(f"nsys would not collect on: {said.strip()[-200:]}")
            self._start = None

    def close(self) -> None:
        if self._start:
            self._start.finish(0)

    def _cuda_users(self, status: Status) -> list[int]:
        apps = status.sample.living(Role.APP) if self._traces_cuda else []
        return [app.pid for app in apps if app.pid in self._run.cuda.living or has_context(app.pid)]


def _standing(status: Status) -> float:
    """For how long the job has made no progress. It stopped between two looks, so this counts from the earlier."""
    if status.progress.moving and not status.stall:
        return 0.0
    return max(status.sample.at - status.progress.moved_after, status.stall.held if status.stall else 0.0)
