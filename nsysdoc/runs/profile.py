"""The watchdog of `profile`: a run that behaves as plain nsys until it is proven stuck, or a signal would cost data."""

import contextlib
import os
import shutil
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from nsysdoc.config import Limits
from nsysdoc.diagnosis.false_starts import MAX_FALSE_STARTS, app_may_have_run, is_false_start
from nsysdoc.diagnosis.stall import Judge
from nsysdoc.host import reports, session
from nsysdoc.host.inherited import Interrupts
from nsysdoc.host.keeper import Keeper, Probe
from nsysdoc.host.leftovers import Leftovers
from nsysdoc.host.shelter import shelter
from nsysdoc.host.tree import Tree
from nsysdoc.host.watch import Watch, prepare_log, trial_folder
from nsysdoc.model.process import Role, Sample
from nsysdoc.model.record import Record
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import Plan, Purpose, Report, ReportState, Rest, Stall, StallKind, Trial
from nsysdoc.nsys import flags, line

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
PASSED_ON = (signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
CPU_SHARE = 1 / 200  # of one core, for sampling
GRACE = 3.0  # seconds that the app gets to obey a signal, before the report is saved without it
# Ending a job is graver than ending a trial, so each proof must hold for longer.
_PROOF, _LOST_SIGNAL = 3.0, 1.0
_NEVER = 1e9
_IDLE_LIMITS = ("lock", "helper", "startup_idle", "quiet", "waiting", "orphans", "network", "report_idle")


@dataclass(frozen=True)
class Voice:
    say: Callable[[str], None]
    suspect: Callable[[Trial], None]  # with a stall that is not proven


def watch_profile(
    record: Record, scratch: Path | None, limits: Limits, timeout: float | None, interrupts: Interrupts, voice: Voice
) -> Trial:
    """`scratch` takes the log. Without one, the phase is read from the processes alone."""
    starts = 0
    while True:
        with contextlib.ExitStack() as stack:
            watchdog = _Watchdog(record, scratch, limits, timeout, interrupts, voice, stack)
            trial = watchdog.run()
        starts += 1
        if not (scratch and watchdog.may_start_again and starts < MAX_FALSE_STARTS and not interrupts.noted):
            return trial
        voice.say(
            "nsys lost its agent, as it does now and then on busy cores. Your program has not run; starting again"
        )
        shutil.rmtree(trial_folder(scratch, 1), ignore_errors=True)


class _Watchdog:
    def __init__(
        self,
        record: Record,
        scratch: Path | None,
        limits: Limits,
        timeout: float | None,
        interrupts: Interrupts,
        voice: Voice,
        stack: contextlib.ExitStack,
    ) -> None:
        self._record, self._interrupts, self._voice, self._stack = record, interrupts, voice, stack
        self._command, self._env = record.command, dict(record.host.environment)
        proof, lost_signal = max(limits.proof, _PROOF), max(limits.lost_signal, _LOST_SIGNAL)
        self._limits = replace(limits, proof=proof, lost_signal=lost_signal, busy_orphans=_NEVER)
        lingers = flags.lingers(self._command)
        self._judge = Judge(self._limits, lingers=lingers)
        self._deadline: Judge | None = None
        if timeout:
            idle = dict.fromkeys(_IDLE_LIMITS, timeout) | {"serving": min(limits.serving, timeout)}
            self._deadline = Judge(
                replace(self._limits, **idle, startup=timeout, report=_NEVER, report_brief=_NEVER), lingers=lingers
            )
        self._config = None
        folder = scratch and trial_folder(scratch, 1)
        if folder and "NVLOG_CONFIG_FILE" not in self._env:
            with contextlib.suppress(OSError):
                self._config = prepare_log(folder, full=False, bounded=True)
                self._env["NVLOG_CONFIG_FILE"] = str(self._config)
        self._logs = folder / "nvlogs" if folder and self._config else None
        self._trial = Trial(1, Plan(Purpose.FIRST), line.build(self._command, (), self._env, "").text(), 0.0)
        self._began = time.time()
        self._leftovers = Leftovers(self._env)
        self._shelter = shelter(self._command.app, self._env)
        argv, _ = line.build(replace(self._command, app=self._shelter.app), (), self._env, "").resolve(self._env, "")
        # In a session of its own, so that a Ctrl-C reaches nsys only if it is passed on.
        keeper = Keeper(argv, self._env, {}, transparent=True, signals=self._shelter.signals, scratch=scratch)
        self._keeper = stack.enter_context(keeper)
        self._watch = Watch(Tree([], keeper=self._keeper.pid), self._logs)
        self._stop: Probe | None = None
        self._signalled: tuple[int, float] | None = None
        self._shielded = self._gave_up = self._end_after_stop = False
        self._suspected: set[StallKind] = set()
        self._suspicion: Stall | None = None
        self._spoke_at = self._stop_at = 0.0
        self.may_start_again = False

    def run(self) -> Trial:
        watch = self._watch
        while (code := self._keeper.wait(self._pause(), wake=self._interrupts.fd)) is None:
            sample = watch.sample()
            if self._config and sample.phase.in_app:
                self._config.unlink(missing_ok=True)  # or each process that the app starts would add a log
                self._config = None
            for number in self._interrupts.take():
                self._on_signal(number, sample)
            if self._gave_up or self._is_over(sample):
                break
        last = self._after_agent() if code and code < 0 else watch.sample()
        trial = self._seen(code)
        lost = is_false_start(trial)
        if lost and trial.log.milestones and not self._signalled:  # only a log can show that the app never began
            self.may_start_again = not app_may_have_run(trial)
        # Without its agent, a launcher that has not become the app waits for ever, and holds the job's output open.
        apps = {app.name for app in last.living(Role.APP)}
        if code is None or "nsys-launcher" in apps or (lost and not apps):
            stopped = self._end_after_stop and not self._gave_up
            session.end(self._keeper, self._command.nsys, watch, self._env, self._leftovers, stopped=stopped)
            if self._logs:
                self._leftovers.remove(trial.log, self._logs, keep_reports=not self.may_start_again)
        else:
            self._keeper.release()  # as with plain nsys, what the app left running lives on
        return replace(trial, report=self._report())

    def _after_agent(self) -> Sample:
        """A CLI that dies while the report is written, as of a closed pipe, leaves its agent to finish that."""
        while (sample := self._watch.sample()).phase is Phase.REPORT and sample.living(Role.AGENT):
            if self._interrupts.noted or self._judge.see(sample)[0] or self._report().state is ReportState.GOOD:
                break
            time.sleep(0.1)
        return sample

    def _report(self) -> Report:
        log, killed = self._watch.log.facts(), (self._keeper.exit_code or 0) < 0
        return reports.users_report(log, self._record.host.output.path, self._began, cli_killed=killed)

    def _seen(self, code: int | None) -> Trial:
        if code is None and self._signalled:
            code = 128 + self._signalled[0]
        return replace(
            self._trial,
            seconds=round(self._watch.elapsed, 2),
            marks=tuple(self._watch.marks),
            spans=self._watch.spans,
            exit_code=None if self._trial.stall else code,
            cut_short=self._gave_up,
            log=self._watch.facts(),
        )

    def _pause(self) -> float:
        if self._stop or self._signalled or self._watch.latest.phase.before_app:
            return max(0.1, 20 * self._watch.cost)
        return max(0.5, self._watch.cost / CPU_SHARE)

    def _on_signal(self, number: int, sample: Sample) -> None:
        if number in PASSED_ON:
            self._keeper.signal(number)
            return
        self._signalled = self._signalled or (number, sample.at)
        if not sample.phase.before_app:
            self._keeper.linger()
        writing = self._stop or sample.phase is Phase.REPORT or (sample.phase.in_app and not sample.living(Role.APP))
        if not writing or (flags.lingers(self._command) and not self._stop and sample.phase.in_app):
            self._signalled = number, sample.at
            self._pass_on(number, sample)
        elif self._shielded and number == signal.SIGINT:
            self._gave_up = True
        elif self._suspicion and self._suspicion.kind is StallKind.NETWORK:
            self._shielded = True
            self._keeper.signal(signal.SIGINT)  # the one moment at which this skips symbols and keeps the data
        else:
            self._shielded |= number == signal.SIGINT
            self._spoke_at = sample.at
            advice = "Waiting; Ctrl-C again to give up." if self._shielded else "Waiting for it."
            self._voice.say(f"nsys is writing the report, and a signal now would delete it. {advice}")

    def _pass_on(self, number: int, sample: Sample) -> None:
        if number != signal.SIGTERM or not self._shelter.blocks:
            self._keeper.signal(number)
            return
        launchers = {launcher.pid for launcher in sample.having(Role.LAUNCHER)}
        for app in (app for app in sample.living(Role.APP) if app.ppid in launchers):
            with contextlib.suppress(OSError):
                os.killpg(app.pid, number)  # as the CLI would: the app leads a group of its own

    def _is_over(self, sample: Sample) -> bool:
        stall = self._stall(sample)
        if sample.phase is Phase.REPORT and (self._signalled or self._stop) and sample.at - self._spoke_at > 2:
            self._spoke_at = sample.at
            began, percent = self._watch.marks[-1].at, self._watch.log.progress
            self._voice.say(
                f"writing the report: {f'{percent}%, ' if percent else ''}{max(sample.at - began, 0):.0f} s"
            )
        if self._stop:
            stuck = (stall and stall.phase is Phase.REPORT) or (sample.phase.in_app and sample.at - self._stop_at > 20)
            # nsys refuses a stop while it writes, so a stop that has returned does not mean that the report is there.
            if stuck or (self._stop.done() and (sample.phase is not Phase.REPORT or self._watch.log.facts().finished)):
                self._stop.finish(0)
                self._stop = None
                return self._end_after_stop
            return False
        if stall:
            return self._on_stall(stall, sample)
        if self._signalled and not self._stop_at and sample.at - self._signalled[1] > GRACE:
            if sample.phase.before_app:
                self._gave_up = True
                self._trial = replace(self._trial, stall=self._suspicion, snapshot=self._watch.sample(thorough=True))
                return True
            # An app may go on after Ctrl-C, but after SIGTERM comes SIGKILL; and orphans never got the signal.
            orphaned = sample.phase is Phase.APP_EXIT and sample.at - self._watch.marks[-1].at > GRACE
            lives_on = sample.phase is Phase.APP_RUN and self._signalled[0] != signal.SIGINT
            if sample.living(Role.APP) and (orphaned or lives_on):
                self._voice.say("the program is still running; saving the report now")
                self._save(sample, then_end=sample.phase is Phase.APP_EXIT)
        return False

    def _stall(self, sample: Sample) -> Stall | None:
        """One to act on. Any other is reported once."""
        stall, _ = self._judge.see(sample)
        self._suspicion = stall
        # With --duration, nsys ends a stuck app by itself, and an app may well sit still until then.
        timed = sample.phase.in_app and flags.seconds_of(self._command, "duration") > 0
        if stall and stall.proven and not timed:
            return stall
        if self._deadline and not timed:
            late, rest = self._deadline.see(sample)
            if rest and rest[0] in (Rest.QUIET, Rest.WAITING) and not any(p.listens for p in sample.having(Role.APP)):
                late = late or Stall(StallKind.IDLE, sample.phase, round(sample.at, 2), round(rest[1], 2), False)
            if late:
                return late
        if stall and stall.kind not in self._suspected and not timed:
            self._suspected.add(stall.kind)
            snapshot = self._watch.sample(thorough=True)
            self._voice.suspect(replace(self._trial, stall=stall, snapshot=snapshot, marks=tuple(self._watch.marks)))
        return None

    def _on_stall(self, stall: Stall, sample: Sample) -> bool:
        from nsysdoc.host.stacks import stacks_of

        if self._trial.stall:  # the symbol server was already given up on
            return sample.at - self._trial.stall.at > self._limits.report_idle
        snapshot = self._watch.sample(thorough=True)
        self._trial = replace(self._trial, stall=stall, snapshot=snapshot)
        if stall.kind is StallKind.NETWORK:
            self._keeper.signal(signal.SIGINT)
            return False
        if not stall.phase.in_app:
            return True
        self._voice.say(f"the run is stuck in {stall.phase}; saving the report")
        self._trial = replace(self._trial, stacks=stacks_of(snapshot, self._env, self._interrupts.fd))
        self._save(sample, then_end=True)
        return False

    def _save(self, sample: Sample, *, then_end: bool) -> None:
        self._stop = session.begin_stop(self._command.nsys, sample, self._env)
        self._stack.callback(self._stop.finish, 0)
        self._end_after_stop, self._stop_at = then_end, self._watch.elapsed
        self._spoke_at = self._stop_at
