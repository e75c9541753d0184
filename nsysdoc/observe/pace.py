"""When the next look at a job's stacks is due. A look starts a py-spy for each process, so it is dear."""

import math

from nsysdoc.stuck.progress import MIN_LOOKS, Progress
from nsysdoc.stuck.waits import End

_CREDIT = 2.0  # CPU seconds that may be spent beyond the share, to get to the bottom of a standstill
_HASTE = 4  # how many times its share watching may take, to be as precise as was asked


class Pace:
    def __init__(
        self,
        *,
        first: float,
        interval: float,
        share: float,
        native_after: float,
        precision: float = math.inf,
        may_pause: bool = False,
    ) -> None:
        """Seconds before the first look, at least between two, and of standstill before native frames are read.

        In the long run, looks take at most `share` of one core, unless more is needed to have one in every
        `precision` seconds.
        """
        self.native_after, self.may_pause = native_after, may_pause
        self.over = False  # no more looks are wanted
        self._first, self._interval, self._share, self._precision = first, interval, share, precision
        self._looked_at: float | None = None
        self._cost, self._credit = 0.0, _CREDIT

    def spacing(self, cost: float, share: float) -> float:
        """Seconds from one piece of work to the next, if each takes `cost` CPU seconds."""
        return min(cost / share, max(self._precision, cost / (_HASTE * share)))

    def is_due(self, now: float, seconds_in_app: float, progress: Progress) -> bool:
        if self._looked_at is None:
            return seconds_in_app >= self._first
        wait = max(self._interval, self.spacing(self._cost, self._share))
        if self._credit > 0 and not progress.is_calm:
            still = progress.still
            # More looks never prove a sleep to be a hang, unless the user has set it a limit.
            futile = still and still.end is End.SLEEP and self._precision == math.inf
            backed_off = still.seconds * (2 if futile else 1 / 3) if still and still.looks > MIN_LOOKS else 0.0
            wait = max(self._interval, min(wait, backed_off))
        return now - self._looked_at >= wait

    def note(self, at: float, cost: float) -> None:
        earned = 0.0 if self._looked_at is None else self._share * (at - self._looked_at)
        self._looked_at, self._cost, self._credit = at, cost, min(self._credit + earned - cost, _CREDIT)
