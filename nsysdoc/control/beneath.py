"""The sessions that a job starts by itself: learning their lines, and seeing each one's report written."""

import os
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from nsysdoc.control import session
from nsysdoc.control.orphan import Orphan
from nsysdoc.control.run import Run
from nsysdoc.faults.core.replay import replayed
from nsysdoc.host import folders, proc, reports
from nsysdoc.host.keeper import ShortCommand
from nsysdoc.model.command import Command
from nsysdoc.model.job import NO_SESSION, Job
from nsysdoc.model.process import Role, Sample, fatal_signal
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import LogFacts, Mark, Report, ReportState, Trial
from nsysdoc.nsys import flags, layout
from nsysdoc.nsys.shown import is_rays

_STOP_SECONDS = 40.0  # for a stop that does not lead to an import
# Seconds for which what a command has left in the background may yet start an nsys: if it sleeps, and if it works.
_START_SECONDS, _SLOW_START_SECONDS = 1.5, 5.0
_SENT_TO_END_IT = ("SIGTERM", "SIGKILL", "SIGINT", "SIGHUP")


class Call(NamedTuple):
    argv: tuple[str, ...]
    environment: dict[str, str]
    folder: str
    nsys: str  # its full path
    by_path: bool = False

    @property
    def verb(self) -> str:
        return self.argv[1]

    @property
    def command(self) -> Command:
        return Command(self.argv[0], *flags.parse(self.argv[2:]), verb=self.verb)


@dataclass
class Inner:
    """One session. It is known by the pid of its CLI."""

    id: int
    call: Call
    began: float = field(default_factory=time.time)
    live_environment: dict[str, str] = field(default_factory=dict)
    name: str = ""
    stop: ShortCommand | None = None
    stopped_at: float | None = None
    shutdown: ShortCommand | None = None
    orphan: Orphan | None = None  # if it lost its CLI while it had a report to make
    is_over: bool = False
    log: LogFacts = field(default_factory=LogFacts)
    report: Report | None = None  # None where none is due

    @property
    def never_began(self) -> bool:
        return self.is_over and (self.log.phase is None or self.log.phase.before_app) and "help" not in self._flags

    @property
    def is_in_sight(self) -> bool:
        """Without a CLI its phase is stale, so what looks like a stall is none."""
        return not (self.is_over or self.orphan)

    @property
    def awaits_agent(self) -> bool:
        return self.orphan is not None and not self.is_over

    @property
    def app_code(self) -> int:
        """0 where the program was ended on purpose, as a job ends its workers."""
        ended = self.stopped_at is not None or fatal_signal(self.log.app_code) in _SENT_TO_END_IT
        ended |= is_rays(self.call.command) and not fatal_signal(self.log.app_code)  # they exit with 1 as the job ends
        return 0 if ended or flags.ends_app(self.call.command, self.log.app_code) else self.log.app_code

    @property
    def lacks_report(self) -> bool:
        return bool(self.report and (self.report.state is not ReportState.GOOD or self.log.importer_said))

    @property
    def _flags(self) -> list[str]:
        return [flag.name for flag in self.call.command.flags]


class JobRun(Run):
    """A run with any number of sessions, none of which nsysdoc has started."""

    def follow_sessions(self, journal: Path | None = None, real_nsys: str = "", reports_at: str = "") -> None:
        """In `journal`, a shim writes down the calls that it passes to `real_nsys`, with -o set to `reports_at`."""
        self.sessions: dict[int, Inner] = {}
        self._journal, self._real_nsys, self._reports_at = journal, real_nsys, reports_at
        self.done_at: float | None = None  # since when the command has been over, with no report owed

    def tend(self, sample: Sample) -> None:
        """Call it at every sample."""
        self._learn(sample)
        views = Job(sample).sessions()
        for one in (one for one in self.sessions.values() if not one.is_over):
            view = views.get(one.id) or Sample(sample.at, Phase.REPORT)
            one.log = self.logs.reader_of(one.id).facts()
            one.name = one.name or (layout.session_of(view) if view.having(Role.AGENT) else "")
            if one.stop and self._has_stopped(one, view):
                one.stop.finish(0)
                one.stop = None
            if not (view.living(Role.CLI) or _runs(one.id) or one.stop):
                one.log = self.logs.reader_of(one.id).facts()
                self._without_cli(one, view)
        done = self.keeper.exit_code is not None and not self.owing(sample)
        self.done_at = (self.done_at or sample.at) if done else None

    def save(self, one: Inner, sample: Sample) -> None:
        if one.stop or one.is_over or not one.name or not self.logs.reader_of(one.id).has_data:
            return
        for process in Job(sample).session(one.id).processes:  # nsys would wait for them
            if process.state == "T":
                self.tree.signal(process.pid, signal.SIGCONT)
        one.stop, one.stopped_at = session.command(one.call.nsys, "stop", one.name, one.live_environment), sample.at

    def owing(self, sample: Sample) -> list[Inner]:
        """Those that collect or write, or still will."""
        views = Job(sample).sessions()

        def owes(one: Inner) -> bool:
            idle = one.log.state in ("Launched", "DelayedCollection") and (one.call.verb == "launch" or one.stopped_at)
            return bool(one.stop) or not (one.is_over or (idle and one.id in views and views[one.id].living(Role.CLI)))

        return list(filter(owes, self.sessions.values()))

    def may_start_nsys(self, sample: Sample) -> bool:
        """Of a command that is done. One whose last line is `nsys &` ends before that has become nsys."""
        left = [app for app in sample.living(Role.APP) if app.session == NO_SESSION]
        patience = _SLOW_START_SECONDS if any(app.state in "RD" for app in left) else _START_SECONDS
        return bool(left) and sample.at - (self.done_at or sample.at) < patience

    def begin_stop(self, sample: Sample, *flags: str) -> None:
        for one in self.sessions.values():
            self.save(one, sample)
        self.stopped_at, self.pace.over = self.observer.elapsed, True

    def stop_is_over(self, sample: Sample) -> bool:
        writing = any(
            view.phase is Phase.REPORT and view.living(Role.IMPORTER, Role.CLI)
            for view in Job(sample).sessions().values()
        )
        return not writing and not any(one.stop or one.awaits_agent for one in self.sessions.values())

    def drop_stop(self) -> None:
        for one in self.sessions.values():
            for command in filter(None, (one.stop, one.shutdown)):
                command.finish(0)
            one.stop = one.shutdown = None
            if one.orphan:
                one.orphan.close()

    def finish_shutdowns(self) -> None:
        for one in self.sessions.values():
            if one.shutdown:
                one.shutdown.finish(3.0)

    def concluded(self, trial: Trial, exit_code: int | None) -> tuple[Trial, Inner | None]:
        """The trial, as one about the session that tells most: the first that went wrong, or else the last."""
        for each in self.sessions.values():
            each.log = self.logs.reader_of(each.id).facts()
            each.report = each.report if each.is_over else self._report(each)
        trial = self.as_trial(trial, exit_code)
        if not (one := self._subject(trial)):
            return trial, None
        if not (trial.stall or trial.cut_short):
            code = exit_code or (1 if one.never_began else one.app_code) or exit_code
            trial = replace(trial, exit_code=code)
        trial = replayed(replace(trial, session=one.id, log=one.log, report=one.report))
        return replace(trial, marks=trial.marks or (Mark(Phase.PREFLIGHT, 0.0),)), one

    def remove_leftovers(self, *, keep_reports: bool) -> None:
        for one in self.sessions.values() if self.logs.folder else ():
            self.leftovers.remove(one.log, self.logs.folder or Path(), keep_reports=keep_reports and one.log.collected)

    def _subject(self, trial: Trial) -> Inner | None:
        everyone = list(self.sessions.values())
        stuck = {pid for place in trial.standstill.places[:1] for pid in place.pids} if trial.standstill else set()
        processes = trial.snapshot.processes if trial.snapshot else ()
        stalled = {trial.stall.session if trial.stall else 0, *(p.session for p in processes if p.pid in stuck)}
        candidates = (
            *(one for one in everyone if one.id in stalled),
            *(one for one in everyone if one.never_began or one.app_code or (one.is_over and one.lacks_report)),
            *reversed(everyone),
        )
        return next(iter(candidates), None)

    def _learn(self, sample: Sample) -> None:
        for name in filter(str.isdecimal, proc.listdir(str(self._journal)) if self._journal else ()):
            if int(name) not in self.sessions:
                folder, count, *words = proc.read(f"{self._journal}/{name}").split("\0")
                environment = proc.variables("\0".join(words[int(count) :]))
                call = Call(("nsys", *words[: int(count)]), environment, folder, self._real_nsys, by_path=True)
                self.sessions[int(name)] = Inner(int(name), call)
        for cli in sample.living(Role.CLI):
            if cli.pid not in self.sessions and (program := proc.link(f"/proc/{cli.pid}/exe")):
                by_path = self._journal is None and "/" not in cli.argv[0]  # else it has gone past the shim
                call = Call(cli.argv, proc.environment(cli.pid), proc.link(f"/proc/{cli.pid}/cwd"), program, by_path)
                self.sessions[cli.pid] = Inner(cli.pid, call)
        for cli in sample.living(Role.CLI):  # a shim may have changed its TMPDIR, which a stop must have
            if (one := self.sessions.get(cli.pid)) and not one.name and (actual := proc.environment(cli.pid)):
                one.live_environment = actual

    def _has_stopped(self, one: Inner, view: Sample) -> bool:
        assert one.stop and one.stopped_at is not None
        never_began = view.at - one.stopped_at > _STOP_SECONDS and one.log.phase is not Phase.REPORT and not one.orphan
        return not view.living(Role.IMPORTER) and (one.stop.done() or never_began)

    def _without_cli(self, one: Inner, view: Sample) -> None:
        """An agent whose CLI was killed goes on collecting, and may then live for ever."""
        if not view.living(Role.AGENT, Role.IMPORTER) or not one.name:
            self._mark_over(one)
        elif not one.orphan and (not one.log.finished or self.logs.reader_of(one.id).has_data):
            one.orphan = Orphan(one.call.nsys, one.live_environment, view.at)
            self.save(one, view)
        elif not ((one.orphan and one.orphan.owes_report(view)) or view.living(Role.IMPORTER)):
            if one.orphan and one.orphan.is_at_rest and not view.living(Role.APP):
                one.shutdown = session.command(one.call.nsys, "shutdown", one.name, one.live_environment)
            self._mark_over(one)

    def _mark_over(self, one: Inner) -> None:
        one.is_over, one.report = True, self._report(one)
        if one.orphan:
            one.orphan.close()

    def _report(self, one: Inner) -> Report | None:
        log, call = one.log, one.call
        if (call.verb == "launch" and not log.collected) or not call.command.app:
            return None
        asked = folders.output_of(call.command, call.environment, call.folder).path
        asked = (self._reports_at or asked).replace("%p", str(log.app_pid or "%p"))
        report = reports.users_report(log, asked, one.began, cli_killed=bool(one.orphan))
        moved = log.reports and not log.misplaced and not os.path.exists(log.reports[-1])
        return Report(ReportState.GOOD, log.reports[-1], detail="the job has moved or removed it") if moved else report


def _runs(pid: int) -> bool:
    """Still as the shim, or only since this sample was taken."""
    return bool((stat := proc.stat(pid)) and stat.state != "Z")
