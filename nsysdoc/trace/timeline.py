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
OP = np.dtype([*_SPAN, ("name", "i4"), ("device", "i4"), ("stream", "i4"), ("blocks", "i8"), ("kind", "i1")])
CALL = np.dtype([*_SPAN, ("name", "i4")])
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

    def __post_init__(self) -> None:
        self.ops, self.calls, self.stalls = (_in_order(table) for table in (self.ops, self.calls, self.stalls))
        origin = min((int(table["start"][0]) for table in (self.ops, self.calls, self.stalls) if len(table)), default=0)
        for table in (self.ops, self.calls, self.stalls):
            table["start"] -= origin
            table["end"] = np.maximum(table["end"] - origin, table["start"])

    def named(self, table: Table, pattern: str | re.Pattern[str]) -> Mask:
        matching = np.array([bool(re.search(pattern, name)) for name in self.names], dtype=bool)
        found: Mask = matching[table["name"]]
        return found


def _in_order(table: Table) -> Table:
    return table[np.argsort(table["start"], kind="stable")]


def joined(parts: Sequence[Table], dtype: np.dtype[Any]) -> Table:
    return np.concatenate(parts) if parts else np.empty(0, dtype)


def ms(nanoseconds: Any) -> float:
    return round(float(nanoseconds) / 1e6, 4)


def short_name(name: str) -> str:
    """A demangled name without its return type, template arguments and parameters."""
    name = name[:2000].replace("(anonymous namespace)::", "").replace("<unnamed>::", "").removeprefix("void ")
    return re.split(r"[<(]", name, maxsplit=1)[0].strip()[:100] or name[:100]
