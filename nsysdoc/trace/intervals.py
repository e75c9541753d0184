"""Sets of time intervals."""

from dataclasses import dataclass

import numpy as np

from nsysdoc.trace.timeline import Ints, Table

_PIECE = 1 << 17  # rows at a time, to keep the temporary arrays small


@dataclass(frozen=True)
class Union:
    """Disjoint intervals, in order."""

    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, spans: Table) -> "Union":
        """`spans` must be in order of their start."""
        return cls.of_times(spans["start"], spans["end"])

    @classmethod
    def of_times(cls, starts: Ints, ends: Ints) -> "Union":
        if not len(starts):
            return cls(starts, ends)
        reach = np.maximum.accumulate(ends)
        opens = np.concatenate([[True], starts[1:] > reach[:-1]])
        return cls(starts[opens], reach[np.append(opens[1:], True)])

    @property
    def total(self) -> int:
        return int((self.ends - self.starts).sum())

    def within(self, starts: Ints, ends: Ints) -> Ints:
        """How much of each of the given intervals is covered."""
        covered = np.zeros(len(starts), np.int64)
        if len(self.starts):
            sums = np.concatenate([[0], np.cumsum(self.ends - self.starts)])
            for first in range(0, len(starts), _PIECE):
                piece = slice(first, first + _PIECE)
                covered[piece] = self._before(ends[piece], sums) - self._before(starts[piece], sums)
        return covered

    def gaps(self, start: int, end: int) -> "Union":
        """What it leaves free of that time."""
        starts, ends = np.append(start, self.ends).clip(start, end), np.append(self.starts, end).clip(start, end)
        return Union(starts[ends > starts], ends[ends > starts])

    def _before(self, times: Ints, sums: Ints) -> Ints:
        begun = np.searchsorted(self.starts, times, "right")
        covered: Ints = sums[begun] - np.where(begun > 0, np.maximum(self.ends[begun - 1] - times, 0), 0)
        return covered
