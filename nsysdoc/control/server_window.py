"""The policy of `profile` for a server: capture the load alone, save the report, and end the server gently."""

from collections.abc import Callable

from msgspec.structs import replace

from nsysdoc.control import session
from nsysdoc.control.guard import Guard
from nsysdoc.control.relay import SignalRelay
from nsysdoc.control.run import Run
from nsysdoc.control.saving import Saver
from nsysdoc.control.server import ServerDriver, Steps, pause
from nsysdoc.faults.core.detector import Status
from nsysdoc.host.keeper import ShortCommand
from nsysdoc.model.command import Command
from nsysdoc.model.process import Role
from nsysdoc.model.recording import Action
from nsysdoc.model.server import Stage
from nsysdoc.model.trial import StopReason
from nsysdoc.nsys import flags, layout

_REMINDER = 15.0  # seconds between the lines that say that the server still starts
_START_SECONDS = 60.0
_RANGE_SECONDS = 2.0  # for the end of a capture range to reach nsys
_EXIT_SECONDS = 30.0


class ServerWindow:
    """The guard has the last word. This only takes the next step, while there is no signal and no stop."""

    def __init__(
        self,
        guard: Guard,
        run: Run,
        relay: SignalRelay,
        saver: Saver,
        driver: ServerDriver,
        command: Command,
        say: Callable[[str], None],
    ) -> None:
        """`command` is as the user typed it."""
        self._guard, self._run, self._relay, self._saver = guard, run, relay, saver
        self._driver, self._command, self._say = driver, command, say
        self._steps = self._all_steps()
        self._starting: ShortCommand | None = None
        self._reminded_at = 0.0
        self.has_ended = False  # it has come to ending the server, so how that exits says nothing

    @property
    def leaves_server(self) -> bool:
        return self.has_ended and flags.kill_signal(self._command) is None

    @property
    def _status(self) -> Status:
        return self._run.observer.status

    def wait(self, cost: float) -> bool:
        return self._guard.wait(cost)

    def act(self, status: Status) -> bool:
        if self.has_ended and not self._relay.ending:
            self._relay.handle(status)  # what a server leaves behind as it ends is no stall
        elif not self._guard.act(status):
            return False
        if self._relay.ending or self._saver.then_end:
            self._driver.close()
        elif not self._run.stop or self._driver.state.is_asking:
            return next(self._steps, False) is None
        return True

    def close(self) -> None:
        self._driver.close()
        if self._starting:
            self._starting.finish(0)

    def _all_steps(self) -> Steps:
        driver = self._driver
        for _ in driver.get_ready():
            if self._status.stop and self._status.stop.reason is StopReason.MISADDRESSED:
                self._run.observer.note(Action.STOPPED)
                break
            self._remind()
            yield
        else:
            if not driver.state.failure:
                yield from self._capture()
        yield from self._end_server()

    def _remind(self) -> None:
        sample, state = self._status.sample, self._driver.state
        if sample.at - self._reminded_at > _REMINDER and state.stage is Stage.STARTING:
            self._reminded_at = sample.at
            answer = f" ({state.health})" if state.health else ""
            moving = f", and {self._status.progress.how}" if self._status.progress.within(_REMINDER, sample.at) else ""
            self._say(f"the server is not ready after {sample.at:.0f} s{answer}{moving}")

    def _capture(self) -> Steps:
        """The window and the load run side by side, as --delay and --duration count from the load's start."""
        driver, delay = self._driver, flags.seconds_of(self._command, "delay")
        self._say(f"the server is ready after {self._status.sample.at:.0f} s")
        if not delay:
            yield from self._open()
        if not driver.state.failure:
            loading = bool(driver.script.load)
            window = self._window(delay, lambda: bool(driver.script.load) and not loading)
            for _ in driver.load():
                next(window, None)
                yield
            loading = False
            yield from window
        yield from driver.finish()

    def _window(self, delay: float, load_is_over: Callable[[], bool]) -> Steps:
        if delay:
            yield from pause(delay, load_is_over)
            if load_is_over():
                return
            yield from self._open()
        yield from pause(flags.seconds_of(self._command, "duration") or 1e9, load_is_over)
        if flags.has_capture_range(self._command):
            yield from self._driver.request(self._driver.script.stop, needed=False)
            self._driver.script = replace(self._driver.script, stop=None)
            yield from pause(_RANGE_SECONDS, lambda: not self._status.sample.collecting)
        if self._run.logs.reader.has_data or not self._run.logs.reader.phase:
            self._saver.begin(self._status, then_end=False)
        while self._run.stop or self._run.is_writing(self._status.sample):
            yield

    def _open(self) -> Steps:
        run = self._run
        if flags.has_capture_range(self._command):
            yield from self._driver.request(self._driver.script.start)
            return
        self._starting = starting = session.command(run.nsys, "start", self._status.sample, run.environment)
        yield from pause(_START_SECONDS, starting.done)
        code, said = starting.finish(0)
        if code == 0:
            yield from pause(_RANGE_SECONDS, lambda: self._status.sample.collecting)
        until = "" if self._driver.script.load or self._command.value("duration") else " until Ctrl-C"
        self._say(f"collecting{until}" if code == 0 else f"nsys would not start collecting: {said.strip()[-200:]}")

    def _end_server(self) -> Steps:
        run, sample = self._run, self._status.sample
        if not (app := run.app(sample)):
            return
        run.pace.over = self.has_ended = True
        if (number := flags.kill_signal(self._command)) is None:
            name = layout.session_of(sample)
            self._say(f"the server runs on as process {app.pid}; `nsys start --session={name}` would collect again")
            return
        run.tree.signal(app.pid, number, group=True)
        yield from pause(_EXIT_SECONDS, lambda: not self._status.sample.living(Role.APP))
        yield from pause(_RANGE_SECONDS)  # for nsys to end by itself
