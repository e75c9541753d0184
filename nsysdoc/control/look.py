"""The policy of `attach`: watch a job that someone else started until there is an answer, and touch nothing."""

import select

from msgspec.structs import replace

from nsysdoc.config import Limits
from nsysdoc.faults.core.detector import Status
from nsysdoc.host.inherited import Interrupts
from nsysdoc.model.process import Role
from nsysdoc.model.trial import StopReason

SHORTEST, LONGEST = 1.7, 6.0
_BRIEF = 1.4


def look_limits(limits: Limits, age: float) -> Limits:
    """A run that is still starting up has been at it for its whole age. Of later phases the age is not known."""
    early = {name: max(getattr(limits, name) - age, _BRIEF) for name in ("lock", "helper", "startup_idle", "startup")}
    late = {name: min(getattr(limits, name), LONGEST - 1) for name in ("orphans", "network", "report_idle", "waiting")}
    return replace(limits, **early, **late)


class Look:
    def __init__(self, interrupts: Interrupts) -> None:
        self._interrupts = interrupts

    def wait(self, cost: float) -> bool:
        return not select.select([self._interrupts.fd], [], [], max(0.05, 4 * cost))[0]

    def act(self, status: Status) -> bool:
        sample = status.sample
        if status.stall or not sample.living(*Role) or (sample.sessions and not sample.having(Role.CLI)):
            return False
        sound = status.progress.moved_at is not None or (status.stop and status.stop.reason is StopReason.SERVING)
        return sample.at < (SHORTEST if sound else LONGEST)
