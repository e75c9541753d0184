"""Sets of time intervals."""

from dataclasses import dataclass

import numpy as np

from nsysdoc.trace.timeline import Ints, Table


@dataclass(frozen=True)
class Union:
    """Disjoint intervals, in order."""

    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, spans: Table) -> "Union":
        """`spans` must be in order of their start."""
        if not len(spans):
            return cls(spans["start"], spans["end"])
        reach = np.maximum.accumulate(spans["end"])
        opens = np.concatenate([[True], spans["start"][1:] > reach[:-1]])
        return cls(spans["start"][opens], reach[np.append(opens[1:], True)])

    @property
    def total(self) -> int:
        return int((self.ends - self.starts).sum())

    def within(self, starts: Ints, ends: Ints) -> Ints:
        """How much of each of the given intervals is covered."""
        return self._before(ends) - self._before(starts)

    def _before(self, times: Ints) -> Ints:
        if not len(self.starts):
            return np.zeros(len(times), np.int64)
        sums = np.concatenate([[0], np.cumsum(self.ends - self.starts)])
        begun = np.searchsorted(self.starts, times, "right")
        covered: Ints = sums[begun] - np.where(begun > 0, np.maximum(self.ends[begun - 1] - times, 0), 0)
        return covered
