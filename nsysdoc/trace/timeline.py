"""A trace of either kind, as arrays. Times are nanoseconds; `name` indexes `Timeline.names`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nsysdoc.trace.completeness import Census

Table = NDArray[np.void]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

KERNEL, TRANSFER, GRAPH = range(3)
# `key` joins an operation to the call that launched it: the correlation id, with the process where there are several.
_SPAN = [("start", "i8"), ("end", "i8"), ("key", "i8")]
OP = np.dtype([*_SPAN, ("name", "i4"), ("stream", "i4"), ("blocks", "i4"), ("device", "i2"), ("kind", "i2")])
CALL = np.dtype([*_SPAN, ("name", "i4")])  # also a named range of the program's, whose key has only the process
STALL = np.dtype(_SPAN)  # a key of -1 means that only its time says which call it held up
PROCESS_SHIFT = 36


@dataclass
class Timeline:
    kind: str
    ops: Table
    calls: Table
    stalls: Table
    names: list[str]
    census: Census
    gpus: dict[int, tuple[str, int]] = field(default_factory=dict)  # name and SM count
    ranges: Table = field(default_factory=lambda: np.empty(0, CALL))
    epoch: int = 0  # of time 0, where the trace says
    rank: int | None = None
    operators: Table = field(default_factory=lambda: np.empty(0, CALL))  # PyTorch's and Python's, if they took long
    program: str = ""  # the command that was profiled

    def __post_init__(self) -> None:
        for name in ("ops", "calls", "stalls", "ranges", "operators"):
            setattr(self, name, in_order(getattr(self, name)))
        tables = self.ops, self.calls, self.stalls, self.ranges, self.operators
        origin = min((int(table["start"][0]) for table in tables[:3] if len(table)), default=None)
        origin = int(self.ranges["start"].min(initial=1 << 62)) * bool(len(self.ranges)) if origin is None else origin
        self.epoch += origin
        for table in tables:
            table["start"] -= origin
            table["end"] -= origin
            np.maximum(table["end"], table["start"], out=table["end"])

    def named(self, table: Table, pattern: str | re.Pattern[str]) -> Mask:
        matching = np.array([bool(re.search(pattern, name)) for name in self.names], dtype=bool)
        found: Mask = matching[table["name"]]
        return found

    def crop(self, start: int, end: int) -> None:
        """Times keep their origin."""
        self.ops, self.stalls, self.ranges = (
            clipped(table, start, end) for table in (self.ops, self.stalls, self.ranges)
        )
        self.calls = between(self.calls, start, end)

    def who(self, process: int) -> str:
        return f"process {process}" if self.rank is None else f"rank {self.rank}"


def in_order(table: Table) -> Table:
    starts = table["start"]
    return table if (starts[1:] >= starts[:-1]).all() else table.take(np.argsort(starts, kind="stable"))


def where(table: Table, mask: Mask) -> Table:
    """Most traces have one GPU, one process and one stream, and then nothing need be copied."""
    return table if mask.all() else table.compress(mask)


def between(table: Table, start: int, end: int) -> Table:
    """A view of those that start in that time."""
    first, last = np.searchsorted(table["start"], [start, end])
    return table[first:last]


def clipped(table: Table, start: int, end: int) -> Table:
    inside = table.compress((table["end"] > start) & (table["start"] < end))
    for column in ("start", "end"):
        inside[column] = inside[column].clip(start, end)
    return inside


def distinct(values: NDArray[Any]) -> list[int]:
    """Of a column that has only a few."""
    changes = values[1:][values[1:] != values[:-1]]
    return sorted({*values[:1].tolist(), *np.unique(changes).tolist()})


def process_of(table: Table) -> Ints:
    processes: Ints = np.maximum(table["key"], 0) >> PROCESS_SHIFT
    return processes


def lengths(table: Table) -> Ints:
    spans: Ints = table["end"] - table["start"]
    return spans


def joined(parts: Sequence[Table], dtype: np.dtype[Any]) -> Table:
    filled = [part for part in parts if len(part)]
    return filled[0] if len(filled) == 1 else np.concatenate(filled) if filled else np.empty(0, dtype)


def ms(nanoseconds: Any) -> float:
    return round(float(nanoseconds) / 1e6, 4)
