"""Passing the user's signals on: only once the data is safe, and never to an nsys that would then delete it."""

import signal
from collections.abc import Callable
from typing import NamedTuple

from nsysdoc.faults.core.detector import Status
from nsysdoc.faults.report import NETWORK
from nsysdoc.host.foreground import group_of
from nsysdoc.host.inherited import Interrupts
from nsysdoc.model.process import Role
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import Stall
from nsysdoc.model.views import NO_SESSION
from nsysdoc.nsys import flags
from nsysdoc.observe.cuda import is_recording
from nsysdoc.run.front import OF_THE_TERMINAL, PASSED_ON
from nsysdoc.run.job import Job
from nsysdoc.run.session import NsysSession

FLUSH_SECONDS = 2.4  # CUPTI takes 2 s to let go of a program that goes on launching kernels
_REMINDER_SECONDS = 2.0
_USUAL_START_SECONDS = 3.0  # for one phase; who interrupts a longer one wants to know what nsys was waiting for


class Ending(NamedTuple):
    number: int
    at: float


class SignalRelay:
    def __init__(self, job: Job, interrupts: Interrupts, say: Callable[[str], None], last: float | None) -> None:
        """`last`: how many seconds to keep from before the job stopped making progress."""
        self._job, self._interrupts, self._say, self._last = job, interrupts, say, last
        self._warned = False
        self._spoke_at = 0.0
        self.held: list[Ending] = []  # until the data is flushed
        self.ending: Ending | None = None  # the last signal that should end the job
        self.abandoned = False  # the process that the user started was killed
        self.called_off = False  # the first such signal came while nsys was starting as usual

    def handle(self, status: Status) -> bool:
        """False if there is no report to wait for, or the user has given up on it."""
        job, sample = self._job, status.sample
        for number in self._interrupts.take():
            if number in PASSED_ON:
                job.keeper.signal(number)
            elif number in OF_THE_TERMINAL:
                job.keeper.signal_group(number)
            elif not self._on_ending(number, status):
                return False
        flushed = self.held and all(one.is_flushed for one in job.open_sessions)
        if flushed or (self.held and sample.at - self.held[0].at > FLUSH_SECONDS):
            self.release()
        for one in job.open_sessions if self.abandoned and not self.held else ():
            one.kill_program()
        self._remind(status)
        return True

    def release(self) -> None:
        held, self.held = self.held, []
        for number, _ in held:
            self._to_programs(number, self._job.open_sessions)

    def seconds_to_keep(self, status: Status) -> float | None:
        """The job stopped between two looks, so its standstill counts from the earlier."""
        if self._last is None or (status.progress.moving and not status.stall):
            return self._last
        standing = status.sample.at - status.progress.moved_after
        return self._last + max(standing, status.stall.held if status.stall else 0.0)

    def _on_ending(self, number: int, status: Status) -> bool:
        job, sample = self._job, status.sample
        self.abandoned |= number == signal.SIGKILL
        if not self.ending:
            self.ending = Ending(number, sample.at)
            self.called_off = sample.phase.before_app and status.seconds_in_phase < _USUAL_START_SECONDS
        # A CUDA program that dies of a signal takes its last kernels with it, or all of them.
        collecting = (one for one in job.open_sessions if one.has_data and one.view.living(Role.APP))
        if at_risk := [one for one in collecting if self._last is not None or one.cuda_users()]:
            self._say("saving what was collected first; your program gets the signal in a moment")
            job.save(at_risk, may_end_program=False, keep=self.seconds_to_keep(status))
        if at_risk or self.held:
            self.held.append(Ending(number, sample.at))
            return True
        # nsys was started with SIGTERM ignored (see sigterm_guard), and may have no handler yet.
        unheard = self.abandoned or (number == signal.SIGTERM and sample.phase is not Phase.APP_LAUNCH)
        return not (job.own and sample.phase.before_app and unheard) and self._pass_on(number, status)

    def _pass_on(self, number: int, status: Status) -> bool:
        sessions = self._job.open_sessions
        running = [one for one in sessions if one.signal_target and (self.abandoned or _ends_with_program(one))]
        writing = [one for one in sessions if one not in running and _is_writing(one)]
        self._to_programs(number, running)
        for one in sessions:
            # Once the program has begun, nsys needs the signal only if it would collect on without the program.
            if one in writing or (not one.view.phase.before_app and (self.abandoned or _ends_with_program(one))):
                continue
            if one is self._job.own:
                self._job.keeper.signal(number)
            else:
                self._job.tree.signal(one.id, number)
        return self._while_writing(number, status) if writing and not self.abandoned else True

    def _to_programs(self, number: int, sessions: list[NsysSession]) -> None:
        """To the command's process group, as a terminal would; but past each nsys, straight to its program.

        Sent through nsys, a signal could meet the start of a report, and delete it.
        """
        job = self._job
        self.ending = Ending(number, job.sample.at)
        for process in job.sample.having(Role.APP):
            if process.session == NO_SESSION and group_of(process.pid) == job.keeper.child:
                job.tree.signal(process.pid, number)
        for program in filter(None, (one.signal_target for one in sessions)):
            job.tree.signal(program.pid, number, group=True)

    def _while_writing(self, number: int, status: Status) -> bool:
        if self._warned and number == signal.SIGINT:
            return False
        if any(skip_symbols(self._job, stall) for stall in status.stalls):
            self._warned = True
        else:
            self._warned |= number == signal.SIGINT
            self._spoke_at = status.sample.at
            advice = "Waiting; Ctrl-C again to give up." if self._warned else "Waiting for it."
            self._say(f"nsys is writing the report, and a signal now would delete it. {advice}")
        return True

    def _remind(self, status: Status) -> None:
        awaited = (one for one in self._job.open_sessions if self.ending or one.states.was_stopped)
        writing = next((one for one in awaited if one.view.phase is Phase.REPORT and one.is_saving), None)
        if writing and min(status.seconds_in_phase, status.sample.at - self._spoke_at) > _REMINDER_SECONDS:
            self._spoke_at, percent = status.sample.at, writing.log.progress
            self._say(f"writing the report: {f'{percent}%, ' if percent else ''}{status.seconds_in_phase:.0f} s")


def skip_symbols(job: Job, stall: Stall) -> bool:
    """While nsys waits for a symbol server, SIGINT keeps the data. At any other point of a report it deletes it."""
    one = job.sessions.get(stall.session)
    asks_server = one and stall.kind == NETWORK and one.environment.get("DEBUGINFOD_URLS")
    if not (one and asks_server) or any(is_recording(app.pid) for app in one.view.living(Role.APP)):
        return False
    if one is job.own:
        job.keeper.signal(signal.SIGINT)
    else:
        job.tree.signal(one.id, signal.SIGINT)
    return True


def _ends_with_program(session: NsysSession) -> bool:
    return not flags.lingers(session.call.command)


def _is_writing(session: NsysSession) -> bool:
    view = session.view
    about_to = view.phase.in_app and not view.living(Role.APP) and _ends_with_program(session)
    return session.is_saving or view.phase is Phase.REPORT or about_to
