"""Progress on stderr: a live line on a terminal, plain lines in a log."""

from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from nsysdoc.config import Settings
from nsysdoc.experiment import wording
from nsysdoc.experiment.history import History
from nsysdoc.model.process import Sample
from nsysdoc.model.record import Record
from nsysdoc.model.trial import Plan
from nsysdoc.render.terminal import Screen
from nsysdoc.render.text import plain

_HEARTBEAT = 15  # seconds between the lines that tell a log's reader that a long trial goes on


class Progress:
    def __init__(self, settings: Settings) -> None:
        self.screen = Screen(stderr=True)
        self._settings = settings
        self._what, self._beats = "", 0
        self._spinner = Spinner("line")
        self._live = Live(
            self._spinner,
            console=self.screen.console,
            transient=True,
            auto_refresh=False,  # that would take a thread
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def __enter__(self) -> "Progress":
        if self.screen.console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()
        self.screen.line()

    def on_plan(self, plan: Plan) -> None:
        self._what, self._beats = wording.what(plan, " ".join(self._settings.stand_in)), 0

    def on_sample(self, sample: Sample) -> None:
        serving = sample.serving if sample.phase.in_app else None
        health = f" ({serving.health})" if serving and serving.health and not sample.ready else ""
        status = f"{self._what}: {f'server {serving.stage}{health}' if serving else sample.phase}, {sample.at:.0f} s"
        if self._live.is_started:
            self._spinner.update(text=Text(plain(status), no_wrap=True, overflow="ellipsis"))
            self._live.refresh()
        elif sample.at // _HEARTBEAT > self._beats:
            self._beats += 1
            self.screen.line(status, indent=5)

    def on_warning(self, text: str) -> None:
        self.screen.line(f"Warning: {text}", "yellow")

    def on_trial(self, record: Record) -> None:
        self.screen.trial(wording.row(History(record, self._settings), record.trials[-1]))
