"""Sets of time intervals."""

from dataclasses import dataclass

import numpy as np

from nsysdoc.trace.timeline import Ints, Table

PIECE = 1 << 13  # rows at a time, so that what is worked on stays in the processor's cache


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
        for first in range(0, len(starts) if len(self.starts) else 0, PIECE):
            piece = slice(first, first + PIECE)
            covered[piece] = self._near(starts[piece].min(), ends[piece].max())._within(starts[piece], ends[piece])
        return covered

    def gaps(self, start: int, end: int) -> "Union":
        """What it leaves free of that time."""
        starts, ends = np.append(start, self.ends).clip(start, end), np.append(self.starts, end).clip(start, end)
        return Union(starts[ends > starts], ends[ends > starts])

    def _near(self, start: int, end: int) -> "Union":
        near = slice(max(int(np.searchsorted(self.ends, start)) - 1, 0), int(np.searchsorted(self.starts, end)) + 1)
        return Union(self.starts[near], self.ends[near])

    def _within(self, starts: Ints, ends: Ints) -> Ints:
        sums = np.cumsum(self.ends - self.starts)

        def covered_before(times: Ints) -> Ints:
            last = np.maximum(np.searchsorted(self.starts, times, "right") - 1, 0)
            covered: Ints = sums[last] - np.maximum(self.ends[last] - np.maximum(times, self.starts[0]), 0)
            return covered

        return covered_before(ends) - covered_before(starts)
