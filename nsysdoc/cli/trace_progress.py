"""Progress of `analyze`: a line now and then."""

import time

from nsysdoc.cli.messages import say
from nsysdoc.commands.listener import Listener
from nsysdoc.errors import TraceError

_QUIET_SECONDS = 4.0


class TraceProgress(Listener):
    def __init__(self) -> None:
        super().__init__()
        self.errors: list[TraceError] = []
        self._spoke_at = time.monotonic()

    def __call__(self, text: str) -> None:
        if time.monotonic() - self._spoke_at > _QUIET_SECONDS:
            self._spoke_at = time.monotonic()
            say(text)

    def on_trace_error(self, error: TraceError) -> None:
        """The other traces are still worth having."""
        self.errors.append(error)
