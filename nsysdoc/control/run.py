"""A command that nsysdoc has started: watching it, saving its report, and ending it."""

import contextlib
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from nsysdoc.bundle.format import RECORDING
from nsysdoc.control import session
from nsysdoc.control.leftovers import Leftovers
from nsysdoc.faults.core.replay import replayed
from nsysdoc.host.keeper import Keeper, ShortCommand
from nsysdoc.model.job import NO_SESSION
from nsysdoc.model.process import NSYS_ROLES, Process, Role, Sample
from nsysdoc.model.recording import Criteria
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import Trial
from nsysdoc.nsys import layout
from nsysdoc.observe import probes
from nsysdoc.observe.cuda import CudaProbe
from nsysdoc.observe.loop import Observer
from nsysdoc.observe.nvlog import NvlogProbe
from nsysdoc.observe.pace import Pace
from nsysdoc.observe.probe import Probe
from nsysdoc.observe.tree import Tree


class Run:
    def __init__(
        self,
        keeper: Keeper,
        nsys: str,
        environment: Mapping[str, str],
        criteria: Criteria,
        folder: Path | None,
        pace: Pace,
        wake: int,
        *,
        outputs: Sequence[Path] = (),
        more_probes: Sequence[Probe] = (),
    ) -> None:
        """`nsys` is empty for a run without it. `folder` takes the recording, and holds nvlogs/ if nsys logs."""
        self.keeper, self.nsys, self.environment = keeper, nsys, environment
        self.pace = pace
        self.leftovers = Leftovers(environment)
        self.cuda = CudaProbe()
        self.tree = Tree([], keeper=keeper.pid, sole_session=keeper.child if nsys else NO_SESSION)
        logs = folder / "nvlogs" if folder and (folder / "nvlogs").exists() else None
        self.logs = NvlogProbe(logs, self.tree.sole_session)
        watching = [*probes.standard(self.tree, pace, wake, self.logs, outputs, self.cuda), *more_probes]
        self.observer = Observer(watching, criteria, folder and folder / RECORDING)
        self._log_config = folder and folder / "nvlog.config"
        self.stop: ShortCommand | None = None
        self.stopped_at: float | None = None
        self._results = 0  # reports that were finished before the stop

    def log_no_new_processes(self) -> None:
        """Or each process that the app starts would add a log."""
        if self._log_config:
            with contextlib.suppress(OSError):
                self._log_config.unlink()
            self._log_config = None

    def begin_stop(self, sample: Sample, *flags: str) -> None:
        for process in sample.processes:  # nsys would wait for them
            if process.state == "T":
                self.tree.signal(process.pid, signal.SIGCONT)
        self._results = self.logs.reader.results
        self.stop = session.command(self.nsys, "stop", sample, self.environment, *flags)
        self.stopped_at, self.pace.over = self.observer.elapsed, True

    def stop_is_over(self, sample: Sample) -> bool:
        """nsys refuses a stop while it writes, so one that has returned does not mean that the report is there."""
        return self.stop is not None and self.stop.done() and not self.is_writing(sample)

    def is_writing(self, sample: Sample) -> bool:
        log = self.logs.reader
        unfinished = log.phase is Phase.REPORT and log.results == self._results and log.state != "Shutdown"
        return bool(sample.living(Role.IMPORTER) or (unfinished and sample.living(Role.AGENT)))

    def drop_stop(self) -> None:
        if self.stop:
            self.stop.finish(0)
        self.stop = None

    def as_trial(self, trial: Trial, exit_code: int | None) -> Trial:
        """With all that was observed, and all that follows from it."""
        seconds, recording = round(self.observer.elapsed, 2), self.observer.recording()
        agents = {agent.pid for sample in recording.samples for agent in sample.having(Role.AGENT)}
        fatal = next((number for pid, number in self.keeper.killed.items() if pid in agents), 0)
        trial = replace(trial, seconds=seconds, exit_code=exit_code, agent_signal=fatal)
        return replayed(replace(trial, log=self.logs.final_facts(), recording=recording))

    def app(self, sample: Sample) -> Process | None:
        """The program's first process, while it runs. It leads a process group of its own."""
        return None if sample.phase.before_app else layout.primary(sample, self.logs.reader.app_pid)

    def kill_apps(self, sample: Sample) -> None:
        for app in sample.living(Role.APP):
            self.tree.signal(app.pid, signal.SIGKILL)

    def end(self, *, gently: bool) -> None:
        """Kill all that is left. A run that has its report is ended `gently`: it gets a moment to end by itself."""
        self.drop_stop()
        last = self.observer.status.sample
        self.leftovers.learn(last, again=True)
        if gently and self.nsys:
            shutdown = session.command(self.nsys, "shutdown", last, self.environment, "--kill=sigterm")
            self.keeper.wait(2.0)
            shutdown.finish(0)
        with self.leftovers.state_at_rest() if last.living(Role.CLI, Role.AGENT) else contextlib.nullcontext():
            frozen = self._frozen()
            self.leftovers.learn(frozen, again=True)
            self.leftovers.learn_closed(frozen)
            self.keeper.close()

    def _frozen(self) -> Sample:
        """A last look, with nsys held still, or it could make a file between that look and its death."""
        held: set[int] = set()
        for _ in range(3):  # one may have forked just before it was stopped
            sample = self.observer.peek()
            if not (running := {process.pid for process in sample.living(*NSYS_ROLES)} - held):
                break
            for pid in running:
                self.tree.signal(pid, signal.SIGSTOP)
            held |= running
        return sample
