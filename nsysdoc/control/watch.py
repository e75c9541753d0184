"""The policy of `watch`: a command behaves as it would alone, and every nsys beneath it gets the care of `profile`."""

import os
import select
import signal
import time

from nsysdoc.control.beneath import JobRun
from nsysdoc.control.front import PASSED_ON, Front
from nsysdoc.control.guard import CPU_SHARE, Voice, does_nothing
from nsysdoc.control.relay import FLUSH_SECONDS
from nsysdoc.faults.core.detector import Status
from nsysdoc.faults.helpers import CALLBACK
from nsysdoc.faults.report import NETWORK
from nsysdoc.faults.standstill import TIMEOUT
from nsysdoc.model.job import NO_SESSION, Job
from nsysdoc.model.process import NSYS_ROLES, Role, Sample
from nsysdoc.model.recording import Action
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import Stall
from nsysdoc.nsys import flags, layout
from nsysdoc.observe.cuda import has_context, is_recording

_GRACE = 3.0  # seconds that programs get to obey a signal, before their reports are saved without them
_GLANCE = 0.1  # a large job is sampled seldom, and an nsys may come and go in between
_TIDY_EVERY = 200  # samples


class Watch:
    def __init__(self, run: JobRun, front: Front, voice: Voice, timeout: float | None) -> None:
        self._run, self._front, self._voice, self._timeout = run, front, voice, timeout
        self._suspected: set[str] = set()
        self._held: list[int] = []  # signals, until the data of `_flushing` is safe
        self._flushing: list[int] = []
        self._signalled_at: float | None = None
        self._told_of_wait = self._gave_up = self._warned = False
        self.last_signal = 0

    def wait(self, cost: float) -> bool:
        run = self._run
        sample, ended = run.observer.status.sample, run.keeper.exit_code is not None
        hurry = self._signalled_at is not None or ended or not all(one.phase.in_app for one in sample.sessions)
        if ended:
            select.select([self._front.fd], [], [], _GLANCE)
        seconds = max(_GLANCE, 20 * cost) if hurry else max(0.5, run.pace.spacing(cost, CPU_SHARE))
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and run.keeper.wait(_GLANCE, wake=self._front.fd) is None:
            if self._front.noted or run.logs.tells_of_new_nsys():
                break
        return True

    def act(self, status: Status) -> bool:
        run, sample = self._run, status.sample
        run.tend(sample)
        if not sample.number % _TIDY_EVERY:
            run.logs.remove_empty({process.pid for process in sample.processes})
        if not self._handle_signals(sample):
            run.observer.note(Action.CUT_SHORT)
            return False
        if self._gave_up:
            return not run.stop_is_over(sample) and not any(
                s.phase is Phase.REPORT and s.kind != NETWORK for s in status.stalls
            )
        if run.done_at is not None:
            return bool(self._held) or run.may_start_nsys(sample)
        if verdict := self._verdict(status):
            return self._give_up(status, *verdict)
        if run.keeper.exit_code is not None:
            self._tell_of_wait(sample)
        return True

    def _tell_of_wait(self, sample: Sample) -> None:
        owing = self._run.owing(sample)
        running = [one for one in owing if not one.stop and Job(sample).session(one.id).living(Role.APP)]
        if running and not self._told_of_wait and self._signalled_at is None:
            self._told_of_wait = True
            self._voice.say(
                f"the command has ended; waiting for {len(running)} of its nsys runs. Ctrl-C saves their reports"
            )

    def _verdict(self, status: Status) -> tuple[Action, float] | None:
        stalls = [stall for stall in status.stalls if self._matters(stall, status.sample)]
        for stall in stalls:
            may_be_working = stall.kind == CALLBACK or (stall.kind == TIMEOUT and not stall.phase.before_app)
            late = self._timeout is not None and stall.held >= self._timeout and not may_be_working
            if stall.proven or late or self._signalled_at is not None:
                return Action.GAVE_UP, 0.0
        if self._timeout and status.stop and status.stop.held >= self._timeout and does_nothing(status):
            return Action.TIMED_OUT, status.stop.held
        if stalls and stalls[0] == status.stall and stalls[0].kind not in self._suspected:
            self._suspected.add(stalls[0].kind)
            self._voice.suspect(status, self._run.observer.peek(thorough=True))
        return None

    def _matters(self, stall: Stall, sample: Sample) -> bool:
        """Not of a session that has only its agent left, nor of a program that --duration will end."""
        timed = (one for one in self._run.sessions.values() if flags.seconds_of(one.call.command, "duration"))
        if stall.session == NO_SESSION:
            return all(one.is_over for one in timed)
        return stall.session in self._run.sessions and self._run.sessions[stall.session].is_in_sight

    def _give_up(self, status: Status, action: Action, held: float) -> bool:
        run = self._run
        run.observer.note(action, held)
        self._gave_up = True
        if (
            status.stall and status.stall.kind == NETWORK
        ):  # the one moment at which this skips symbols and keeps the data
            run.tree.signal(status.stall.session, signal.SIGINT)
        if status.sample.collecting:
            self._voice.say("the job is stuck; saving its reports")
        run.begin_stop(status.sample)
        return True

    def _handle_signals(self, sample: Sample) -> bool:
        """False if the user has given up on the reports."""
        for number in self._front.take():
            if number in PASSED_ON:
                self._run.keeper.signal(number)
            elif number == signal.SIGINT and self._warned:
                return False
            else:
                self._hold(number, sample)
        waited = sample.at - (self._signalled_at or 0.0)
        if self._held and (waited > FLUSH_SECONDS or not any(map(is_recording, self._flushing))):
            for number in self._held:
                self._deliver(number, sample)
            self._held = []
        outlive = self.last_signal != signal.SIGINT or self._run.keeper.exit_code is not None
        if self._signalled_at is not None and waited > _GRACE and outlive:
            for one in self._run.sessions.values():
                self._run.save(one, sample)
        return True

    def _hold(self, number: int, sample: Sample) -> None:
        """A CUDA program that dies of a signal takes its last kernels with it, or all of them."""
        run = self._run
        self._held.append(number)
        self._signalled_at, self.last_signal = sample.at, number
        users = [app for app in sample.living(Role.APP) if app.session in run.sessions and has_context(app.pid)]
        self._flushing = [app.pid for app in users]
        for app in users:
            run.save(run.sessions[app.session], sample)
        orphans = any(one.awaits_agent for one in run.sessions.values())
        if orphans or any(view.phase is Phase.REPORT for view in Job(sample).sessions().values()):
            self._warned = number == signal.SIGINT
            self._voice.say("nsys is writing a report, and is spared this signal. Ctrl-C again to give up.")

    def _deliver(self, number: int, sample: Sample) -> None:
        """To the command's process group, as a terminal would; but past each nsys, straight to its program."""
        run, views = self._run, Job(sample).sessions()
        for process in sample.processes:
            has_data = process.session in views and not views[process.session].phase.before_app
            if not (has_data and process.role in NSYS_ROLES) and _group_of(process.pid) == run.keeper.child:
                run.tree.signal(process.pid, number)
        for one in run.sessions.values():
            if one.id in views and (app := layout.primary(views[one.id], one.log.app_pid)):
                run.tree.signal(app.pid, number, group=True)


def _group_of(pid: int) -> int:
    try:
        return os.getpgid(pid)
    except OSError:
        return 0
