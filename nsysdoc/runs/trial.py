"""Carrying out one plan: start it, watch it until there is an answer, and leave nothing behind."""

import contextlib
import re
import shutil
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from nsysdoc.config import Matrix
from nsysdoc.diagnosis.stall import Judge
from nsysdoc.errors import HostError
from nsysdoc.host import installs, reports, session
from nsysdoc.host.inherited import Interrupts
from nsysdoc.host.keeper import Keeper, Probe
from nsysdoc.host.leftovers import Leftovers
from nsysdoc.host.overheard import Overheard
from nsysdoc.host.stacks import stacks_of
from nsysdoc.host.stdin import Stdin
from nsysdoc.host.tree import Tree, has_cuda_context
from nsysdoc.host.watch import Watch, trial_folder
from nsysdoc.model.process import Role, Sample
from nsysdoc.model.record import Record
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import Plan, Purpose, Report, Rest, Stall, StallKind, Trial
from nsysdoc.nsys import flags, layout, line
from nsysdoc.runs import printed, staging
from nsysdoc.runs.contents import look_inside

INTERVAL = 0.04
_CUDA_INTERVAL = 0.1  # making a context alone takes longer
_STOP_SECONDS = 3.0  # kept back from the budget, to stop a session and check its report


@dataclass(frozen=True)
class Bench:
    """What all the trials of one diagnosis share."""

    scratch: Path
    matrix: Matrix
    interrupts: Interrupts
    stdin: Stdin
    deadline: float  # of the budget, on the monotonic clock
    timeout: float | None = None
    observe: float | None = None
    ready: re.Pattern[str] | None = None
    keep_reports: bool = False
    on_sample: Callable[[Sample], None] = lambda sample: None


def run_trial(bench: Bench, record: Record, plan: Plan) -> Trial:
    try:
        with contextlib.ExitStack() as stack:
            return _Run(bench, record, plan, stack).finish()
    except OSError as error:
        raise HostError(f"cannot run a trial in {bench.scratch}: {error.strerror}", "Free some space.") from None


class _Run:
    def __init__(self, bench: Bench, record: Record, plan: Plan, stack: contextlib.ExitStack) -> None:
        self._bench, self._record, self._plan, self._stack = bench, record, plan, stack
        self._number = len(record.trials) + 1
        self._folder = trial_folder(bench.scratch, self._number)
        self._out = bench.scratch / "reports" / f"{self._number:02}"
        self._has_nsys = plan.purpose is not Purpose.CONTROL
        self._command = line.edited(record.command, plan.changes, bench.matrix, stand_in=plan.stand_in)
        self._limits = replace(bench.matrix.limits, **dict(plan.limits))
        self._stop: Probe | None = None
        self._ready = printed.Lookout(self._folder, bench.ready) if bench.ready and not plan.stand_in else None
        self._cuda_users: set[int] = set()
        self._stopped_at = 0.0
        self._folder.mkdir(parents=True)
        argv, self._env = list(self._command.app), record.host.environment
        if self._has_nsys:
            argv, self._env = staging.nsys_call(self._command, plan, record.host, self._folder, self._out, stack)
        self._trial = Trial(self._number, plan, line.shown(record, plan, bench.matrix), 0.0)
        self._leftovers = Leftovers(self._env)
        self._overheard = Overheard(self._command.app, self._env)
        self._nested = False
        stdin = stack.enter_context(bench.stdin.for_trial())
        with staging.streams(self._folder, stdin, has_nsys=self._has_nsys) as (streams, terminal):
            self._keeper = stack.enter_context(
                Keeper(argv, self._env, streams, terminal=terminal, scratch=bench.scratch)
            )
        tree = Tree([], keeper=self._keeper.pid, has_nsys=self._has_nsys)
        logs = self._folder / "nvlogs" if self._has_nsys else None
        self._watch = Watch(tree, logs, [self._folder / name for name in printed.OUTPUTS], has_nsys=self._has_nsys)

    def finish(self) -> Trial:
        self._follow()
        seconds = round(self._watch.elapsed, 2)
        self._watch.sample()
        marks = tuple(self._watch.marks)
        if self._stop:
            self._stop.finish(0)
        elif self._trial.rest and not self._has_nsys:
            self._keeper.signal(signal.SIGTERM)
            self._keeper.wait(2.0, wake=self._bench.interrupts.fd)
        stopped = self._stop is not None and not self._trial.stall and not self._trial.cut_short
        session.end(self._keeper, self._command.nsys, self._watch, self._env, self._leftovers, stopped=stopped)
        log = self._watch.facts()
        report = self._checked(reports.find_report(self._out, log)) if self._has_nsys else None
        self._leftovers.remove(log, self._folder / "nvlogs")
        trial = replace(self._trial, seconds=seconds, marks=marks, spans=self._watch.spans, log=log, report=report)
        if not (self._bench.keep_reports and self._plan.purpose in (Purpose.FIRST, Purpose.VERIFY)):
            shutil.rmtree(self._out, ignore_errors=True)
        if self._nested:
            raise flags.nested_error(self._command.app[0])
        missed = self._ready is not None and trial.rest not in (None, Rest.READY)
        return replace(trial, output=printed.tail(self._folder), missed_ready=missed, overheard=self._overheard.entries)

    def _checked(self, report: Report) -> Report:
        if self._plan.stand_in:
            return report
        windowed = any(self._command.value(name) for name in flags.WINDOW)
        traces_cuda = any(name.startswith("cuda") for name in line.tracers(self._command, self._bench.matrix))
        # Within a window, a process may well have had a context and made no call.
        users = self._cuda_users if traces_cuda and not windowed else ()
        stopped = windowed or self._stop is not None
        return look_inside(
            report,
            installs.full_path(self._command.nsys, self._env),
            self._env,
            users,
            stopped,
            self._bench.interrupts.fd,
        )

    def _follow(self) -> None:
        bench, watch = self._bench, self._watch
        limits = self._limits
        if self._command.value("trace-fork-before-exec") == "true":  # many forks make even a short run's report slow
            limits = replace(limits, report_brief=limits.report)
        judge = Judge(limits, lingers=flags.lingers(self._command))
        looked_at = 0.0
        while (code := self._keeper.wait(max(INTERVAL, 8 * watch.cost), wake=bench.interrupts.fd)) is None:
            sample = watch.sample()
            bench.on_sample(sample)
            self._overheard.learn(sample)
            self._nested = self._number == 1 and any(map(layout.is_profiling, sample.living(Role.APP)))
            self._leftovers.learn(sample, again=sample.phase is Phase.APP_LAUNCH)
            if sample.collecting and sample.at > looked_at + _CUDA_INTERVAL:
                looked_at = sample.at
                apps = (app.pid for app in sample.living(Role.APP) if app.pid not in self._cuda_users)
                self._cuda_users.update(filter(has_cuda_context, list(apps)))
            if self._nested or bench.interrupts.noted or time.monotonic() > bench.deadline:
                self._trial = replace(self._trial, cut_short=True, snapshot=watch.sample(thorough=True))
                return
            stall, rest = judge.see(sample)
            if stall := stall or self._timed_out(sample):
                self._trial = replace(self._trial, stall=stall)
                self._snapshot(stuck=True)
                return
            if self._stop:
                if self._stop.done() and (sample.phase is not Phase.REPORT or watch.log.facts().reports):
                    return
            elif sample.phase.in_app and (rest := self._reason_to_stop(sample, rest)):
                self._trial = replace(self._trial, rest=rest[0], rested_after=round(rest[1], 2))
                self._snapshot(stuck=rest[0] in (Rest.WAITING, Rest.QUIET, Rest.BUSY))
                if not self._has_nsys:
                    return
                self._stop = session.begin_stop(self._command.nsys, sample, self._env)
                self._stack.callback(self._stop.finish, 0)
                self._stopped_at = watch.elapsed
        self._trial = replace(self._trial, exit_code=None if self._stop else code)

    def _timed_out(self, sample: Sample) -> Stall | None:
        """--timeout ends any phase but the app's own, where being slow is no fault. A stop has a limit too."""
        if self._stop:
            held = sample.at - self._stopped_at
            limit = self._bench.timeout or self._bench.matrix.limits.report
            late = held > (
                2 * self._bench.matrix.limits.report_idle if sample.phase.in_app else max(limit, _STOP_SECONDS)
            )
        else:
            held = sample.at - self._watch.marks[-1].at
            timeout = self._bench.timeout
            # An app that ended just inside the limit still gets the time for its report.
            spared = sample.phase.in_app or (sample.phase is Phase.REPORT and held < _STOP_SECONDS)
            late = timeout is not None and sample.at > timeout and not spared
        return Stall(StallKind.TIMEOUT, sample.phase, round(sample.at, 2), round(held, 2), False) if late else None

    def _reason_to_stop(self, sample: Sample, rest: tuple[Rest, float] | None) -> tuple[Rest, float] | None:
        bench = self._bench
        running = sample.at - next(mark.at for mark in self._watch.marks if mark.phase.in_app)
        if not sample.living(Role.APP):
            return None
        if (bench.timeout and sample.at > bench.timeout) or time.monotonic() > bench.deadline - _STOP_SECONDS:
            return Rest.OBSERVED if bench.observe else Rest.BUSY, running
        if bench.observe and running >= bench.observe:
            return Rest.OBSERVED, running
        delay = flags.seconds_of(self._command, "delay")
        if self._has_nsys and 0 < delay < bench.matrix.limits.busy and running < delay + 1:
            return None  # a stop before collection has begun gives no report
        if self._ready and self._ready.sees_it():
            return Rest.READY, running
        if bench.observe or not rest:
            return None
        if self._ready and rest[0] is not Rest.INPUT:
            idle = rest[0] not in (Rest.BUSY, Rest.WORKING)
            return (Rest.QUIET, rest[1]) if idle and rest[1] >= self._limits.ready else None
        return rest

    def _snapshot(self, *, stuck: bool) -> None:
        snapshot = self._watch.sample(thorough=True)
        # Stacks take seconds, and later trials would only show the same ones.
        wanted = stuck and snapshot.phase.in_app and self._has_nsys and not any(t.stacks for t in self._record.trials)
        stacks = stacks_of(snapshot, self._record.host.environment, self._bench.interrupts.fd) if wanted else ""
        self._trial = replace(self._trial, snapshot=snapshot, stacks=stacks or self._trial.stacks)
