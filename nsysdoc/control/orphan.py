"""A session whose CLI has been killed.

Its log ends there, but its agent lives on, and begins the report by itself when the program ends. It then refuses a
stop, and a shutdown would delete the data. Only the agent can say whether it is writing.
"""

from collections.abc import Mapping

from nsysdoc.control import session
from nsysdoc.host.keeper import ShortCommand
from nsysdoc.model.process import Role, Sample
from nsysdoc.nsys import layout

_ASK_EVERY = 0.5  # seconds
_PATIENCE, _SOME_WORK = 40.0, 1.0  # an agent is waited for while, in so many seconds, it computes for so many


class Orphan:
    def __init__(self, nsys: str, environment: Mapping[str, str], since: float) -> None:
        self._nsys, self._environment = nsys, environment
        self._request: ShortCommand | None = None
        self._asked_at = since - _ASK_EVERY
        self._worked_at, self._cpu = since, 0.0
        self.is_at_rest = False  # known to hold no data that is still to be written

    def owes_report(self, sample: Sample) -> bool:
        """Call it at every sample of the session, once no other stop is under way."""
        state = self._answer(sample)
        self.is_at_rest |= sample.phase.before_app
        if layout.is_collecting(state):
            self._request = session.command(self._nsys, "stop", sample, self._environment)
        elif state and not layout.is_writing(state):
            self.is_at_rest = True
        if self.is_at_rest or not self.is_working(sample):
            return False
        if not (self._request or sample.living(Role.IMPORTER)) and sample.at - self._asked_at >= _ASK_EVERY:
            self._request, self._asked_at = session.listing(self._nsys, self._environment), sample.at
        return True

    def is_working(self, sample: Sample) -> bool:
        cpu = sum(process.cpu for process in sample.living(Role.AGENT, Role.IMPORTER))
        if abs(cpu - self._cpu) >= _SOME_WORK:
            self._worked_at, self._cpu = sample.at, cpu
        return sample.at - self._worked_at < _PATIENCE

    def close(self) -> None:
        if self._request:
            self._request.finish(0)
        self._request = None

    def _answer(self, sample: Sample) -> str:
        """The session's state, if a listing has just come back with it."""
        if not (self._request and self._request.done()):
            return ""
        rows, self._request = layout.listed_sessions(self._request.finish(0).text), None
        return next((row.state for row in rows if row.name == layout.session_of(sample)), "")
