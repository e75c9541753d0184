"""Carrying out one plan: start it, watch it until there is an answer, and leave nothing behind."""

import contextlib
import os
import re
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from nsysdoc.config import Matrix
from nsysdoc.diagnosis.stall import Judge
from nsysdoc.errors import HostError
from nsysdoc.host import folders, installs, reports, session
from nsysdoc.host.inherited import Interrupts
from nsysdoc.host.keeper import Keeper, Probe
from nsysdoc.host.leftovers import Leftovers
from nsysdoc.host.stacks import stacks_of
from nsysdoc.host.stdin import Stdin
from nsysdoc.host.tree import Tree, has_cuda_context
from nsysdoc.host.watch import Watch, prepare_log, trial_folder
from nsysdoc.model.command import Edit
from nsysdoc.model.process import Role, Sample
from nsysdoc.model.record import OutputState, Record
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import Plan, Purpose, Report, Rest, Stall, StallKind, Trial
from nsysdoc.nsys import flags, line
from nsysdoc.runs.contents import look_inside

if TYPE_CHECKING:
    from nsysdoc.host.terminal import Terminal

INTERVAL = 0.04
_CUDA_INTERVAL = 0.1  # making a context alone takes longer
OUTPUT_TAIL = 4000
OUTPUTS = ("stdout.txt", "stderr.txt")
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


def output_tail(folder: Path) -> str:
    texts = []
    for name in OUTPUTS:
        with contextlib.suppress(OSError), (folder / name).open("rb") as file:
            start = file.seek(max(file.seek(0, os.SEEK_END) - 4 * OUTPUT_TAIL, 0))
            text = re.sub(r"\r?\[\d/\d\] \[[=\d% ]+\][^\r\n]*", "", file.read().decode(errors="replace"))
            if start or len(text) > OUTPUT_TAIL:  # a line that is cut may hold half a secret
                text = text[-OUTPUT_TAIL:].partition("\n")[2]
            texts.append(text.replace("\r\n", "\n").strip())
    return "\n".join(filter(None, texts))


class _Run:
    def __init__(self, bench: Bench, record: Record, plan: Plan, stack: contextlib.ExitStack) -> None:
        self._bench, self._record, self._plan, self._stack = bench, record, plan, stack
        self._number = len(record.trials) + 1
        self._folder = trial_folder(bench.scratch, self._number)
        self._out = bench.scratch / "reports" / f"{self._number:02}"
        self._has_nsys = plan.purpose is not Purpose.CONTROL
        self._command = line.edited(record.command, plan.changes, bench.matrix, stand_in=plan.stand_in)
        self._stop: Probe | None = None
        self._read = dict.fromkeys(OUTPUTS, 0)
        self._is_ready = False
        self._cuda_users: set[int] = set()
        self._stopped_at = 0.0
        self._folder.mkdir(parents=True)
        argv, self._env = self._prepared() if self._has_nsys else (list(self._command.app), record.host.environment)
        self._trial = Trial(self._number, plan, line.shown(record, plan, bench.matrix), 0.0)
        self._leftovers = Leftovers(self._env)
        with self._streams() as (streams, terminal):
            self._keeper = stack.enter_context(
                Keeper(argv, self._env, streams, terminal=terminal, scratch=bench.scratch)
            )
        tree = Tree([], keeper=self._keeper.pid, has_nsys=self._has_nsys)
        logs = self._folder / "nvlogs" if self._has_nsys else None
        self._watch = Watch(tree, logs, [self._folder / name for name in OUTPUTS], has_nsys=self._has_nsys)

    def _prepared(self) -> tuple[list[str], dict[str, str]]:
        """The planned command, with only logging added and the report moved."""
        host = self._record.host
        kept = tuple(flag for flag in self._command.flags if flag.name != "output")
        moved = replace(self._command, flags=(flags.spell("output", self._moved_output()), *kept))
        built = line.build(moved, self._plan.changes, host.environment, host.spare_folder)
        own = ""
        if built.folder_in:
            own = str(self._stack.enter_context(folders.scratch(built.folder_in)))
            for name in built.empty_files:
                Path(own, name).touch()
            for name in built.stubs:
                Path(own, name).symlink_to("/bin/false")
        argv, env = built.resolve(host.environment, own)
        return argv, env | {"NVLOG_CONFIG_FILE": str(prepare_log(self._folder, full=self._plan.full_log))}

    def _moved_output(self) -> str:
        """A path of ours in the same state as the user's, so that a fault of the path still shows."""
        self._out.mkdir(parents=True)
        host = self._record.host
        state = folders.output_of(self._command, host.environment).state if host.output.path else OutputState.FREE
        if state is OutputState.EXISTS:
            (self._out / "report.nsys-rep").touch()
            return str(self._out / "report")
        made = any(change.edit is Edit.MKDIR for change in self._plan.changes)
        if state is OutputState.UNWRITABLE or (state is OutputState.NO_FOLDER and not made):
            return str(self._out / "missing" / "report")
        return str(self._out / "report%n")

    @contextlib.contextmanager
    def _streams(self) -> Iterator[tuple[dict[int, int], "Terminal | None"]]:
        """Files rather than pipes, which orphans would hold open; a terminal where the user has one."""
        stdin = self._stack.enter_context(self._bench.stdin.for_trial())
        streams = {} if stdin is None else {0: stdin}
        with contextlib.ExitStack() as files:
            for target, name in enumerate(OUTPUTS, 1):
                # Under nsys the app's output is a pipe, so the control must be buffered likewise.
                if not (os.isatty(target) and self._has_nsys):
                    streams[target] = files.enter_context((self._folder / name).open("ab")).fileno()
            if len(streams) == 3:
                yield streams, None
            else:
                from nsysdoc.host.terminal import Terminal

                yield streams, Terminal(self._folder / OUTPUTS[os.isatty(2) and not os.isatty(1)])

    def finish(self) -> Trial:
        self._follow()
        seconds = round(self._watch.elapsed, 2)
        last = self._watch.sample()
        marks = tuple(self._watch.marks)
        if self._stop:
            self._stop.finish(0)
        elif self._trial.rest and not self._has_nsys:
            self._keeper.signal(signal.SIGTERM)
            self._keeper.wait(2.0, wake=self._bench.interrupts.fd)
        stopped = self._stop is not None and not self._trial.stall and not self._trial.cut_short
        session.end(self._keeper, self._command.nsys, last, self._env, self._leftovers, stopped=stopped)
        log = self._watch.log.facts()
        report = self._checked(reports.find_report(self._out, log)) if self._has_nsys else None
        self._leftovers.remove(log, self._folder / "nvlogs")
        trial = replace(self._trial, seconds=seconds, marks=marks, spans=self._watch.spans, log=log, report=report)
        if not (self._bench.keep_reports and self._plan.purpose in (Purpose.FIRST, Purpose.VERIFY)):
            shutil.rmtree(self._out, ignore_errors=True)
        return replace(trial, output=output_tail(self._folder))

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
        limits = replace(bench.matrix.limits, **dict(self._plan.limits))
        if self._command.value("trace-fork-before-exec") == "true":  # many forks make even a short run's report slow
            limits = replace(limits, report_brief=limits.report)
        judge = Judge(limits, lingers=flags.lingers(self._command))
        looked_at = 0.0
        while (code := self._keeper.wait(max(INTERVAL, 8 * watch.cost), wake=bench.interrupts.fd)) is None:
            sample = watch.sample()
            bench.on_sample(sample)
            self._leftovers.learn(sample, again=sample.phase is Phase.APP_LAUNCH)
            if sample.collecting and sample.at > looked_at + _CUDA_INTERVAL:
                looked_at = sample.at
                apps = (app.pid for app in sample.living(Role.APP) if app.pid not in self._cuda_users)
                self._cuda_users.update(filter(has_cuda_context, list(apps)))
            if bench.interrupts.noted or time.monotonic() > bench.deadline:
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
        if bench.ready and not self._plan.stand_in and self._saw_ready(bench.ready):
            return Rest.READY, running
        if bench.observe or (bench.ready and rest and rest[0] is not Rest.INPUT):
            return None
        return rest

    def _saw_ready(self, pattern: re.Pattern[str]) -> bool:
        for name, offset in self._read.items():
            with contextlib.suppress(OSError), (self._folder / name).open("rb") as file:
                file.seek(max(offset - 4096, 0))
                self._is_ready |= bool(pattern.search(file.read(1 << 22).decode(errors="replace")))
                self._read[name] = file.tell()
        return self._is_ready

    def _snapshot(self, *, stuck: bool) -> None:
        snapshot = self._watch.sample(thorough=True)
        # Stacks take seconds, and later trials would only show the same ones.
        wanted = stuck and snapshot.phase.in_app and self._has_nsys and not any(t.stacks for t in self._record.trials)
        stacks = stacks_of(snapshot, self._record.host.environment, self._bench.interrupts.fd) if wanted else ""
        self._trial = replace(self._trial, snapshot=snapshot, stacks=stacks or self._trial.stacks)
