"""From a PyTorch trace to a timeline, in memory that grows only with what is kept.

The event list is cut into slices at the ends of events, and msgspec decodes each slice whole. A cut in the wrong
place cannot decode, so a slice that does is right. What remains at the end, or after damage, goes to ijson,
which is slower but gives every event up to the point where the file breaks.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import ijson
import msgspec
import numpy as np

from nsysdoc.errors import TraceError
from nsysdoc.trace import timeline
from nsysdoc.trace.completeness import Census
from nsysdoc.trace.timeline import CALL, OP, STALL, Table, Timeline

SLICE = 1 << 21
MAX_EVENT = 64 << 20  # also the most that may stand before the events
MAX_DEPTH = 200
_START = re.compile(rb'"traceEvents"\s*:\s*\[')
_BETWEEN = re.compile(rb"\}\s*,(?=\s*\{)")
_GPU = re.compile(rb'"id":\s*(\d{1,4}),\s*"name":\s*"([^"]*)"[^{}]*?"numSms":\s*(\d{1,5})')
# Before PyTorch 1.12 the categories were capitalised.
_OP_KINDS = {"kernel": timeline.KERNEL, "Kernel": timeline.KERNEL}
_OP_KINDS |= dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), timeline.TRANSFER)
_CALLS = frozenset(("cuda_runtime", "cuda_driver", "Runtime"))

Read = Callable[[int], bytes]


class _Args(msgspec.Struct, gc=False, frozen=True):
    correlation: Any = -1
    device: Any = 0
    stream: Any = 0
    grid: Any = ()


class _Event(msgspec.Struct, gc=False):
    cat: str | None = None
    name: str = ""
    ts: float = 0.0
    dur: float = 0.0
    args: _Args = _Args()


_decoder = msgspec.json.Decoder(list[_Event], strict=False)


def read_torch(read: Read, name: str) -> Timeline:
    """`read` gives the file's bytes, fewer than asked for only at its end."""
    head, opening, rest = _find_events(read, name)
    collected = _Collected()
    try:
        for events in _events(read, opening, rest, collected, name):
            collected.add(events)
    except (ValueError, TypeError, OverflowError) as error:
        raise TraceError(f"{name} is damaged: an event holds a value of the wrong kind ({error})") from None
    if not collected.seen and (opening == b"[" or collected.problem):
        raise TraceError(
            f"{name} is JSON, but holds no trace events", "Make one with torch.profiler's export_chrome_trace."
        )
    gpus = {int(n): (label.decode(errors="replace"), int(sms)) for n, label, sms in _GPU.findall(head[: 1 << 20])}
    return collected.timeline(gpus)


def _find_events(read: Read, name: str) -> tuple[bytes, bytes, bytes]:
    data = read(SLICE).removeprefix(b"\xef\xbb\xbf").lstrip()
    if data.startswith(b"["):
        return b"", b"[", data[1:]
    while not (found := _START.search(data)):
        if len(data) > MAX_EVENT or not (more := read(len(data) + SLICE)):
            raise TraceError(
                f"{name} is JSON, but has no traceEvents", "Make one with torch.profiler's export_chrome_trace."
            )
        data += more
    return data[: found.start()], b'{"traceEvents":[', data[found.end() :]


def _events(read: Read, opening: bytes, rest: bytes, collected: "_Collected", name: str) -> Iterator[list[_Event]]:
    while True:
        rest += (more := read(SLICE))
        if len(rest) > MAX_EVENT or b"[" * MAX_DEPTH in rest[:SLICE]:
            raise TraceError(
                f"{name} has an event larger than {MAX_EVENT >> 20} MB or nested more than {MAX_DEPTH} deep"
            )
        ends = [found.end() for found in _BETWEEN.finditer(rest, max(len(rest) - 16384, 0))]
        ends = ends or [found.end() for found in _BETWEEN.finditer(rest)]
        decoded = next(
            ((events, end) for end in ends[::-1][:64:8] if (events := _decoded(rest[: end - 1], name))), None
        )
        if decoded:
            yield decoded[0]
            rest = rest[decoded[1] :]
        if not more or (ends and not decoded):
            break
    yield from _carefully(_Joined(opening + rest, read), "item" if opening == b"[" else "traceEvents.item", collected)


def _decoded(text: bytes, name: str) -> list[_Event] | None:
    try:
        try:
            return _decoder.decode(b"[%b]" % text)
        except UnicodeDecodeError:
            return _decoder.decode(f"[{text.decode(errors='replace')}]")
    except msgspec.DecodeError:
        return None
    except RecursionError:
        raise TraceError(f"{name} is nested more than {MAX_DEPTH} deep") from None


class _Joined:
    def __init__(self, first: bytes, read: Read) -> None:
        self._first, self._read, self._at = first, read, 0

    def read(self, size: int) -> bytes:
        data = self._first[self._at : self._at + size]
        self._at += len(data)
        return data or (self._read(size) if size else b"")


def _carefully(stream: _Joined, prefix: str, collected: "_Collected") -> Iterator[list[_Event]]:
    events = []
    try:
        for item in ijson.items(stream, prefix, use_float=True, buf_size=4096):
            try:
                events.append(msgspec.convert(item, _Event, strict=False))
            except msgspec.ValidationError:
                continue  # not an event of the kinds that are read here
            if len(events) == 10_000:
                yield events
                events = []
    except (ijson.JSONError, UnicodeDecodeError) as error:
        collected.problem = f"the JSON breaks off: {str(error).splitlines()[0].strip()}"
    yield events


class _Collected:
    def __init__(self) -> None:
        self.seen = False
        self.problem = ""
        self._names: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        self._ops: list[Table] = []
        self._calls: list[Table] = []
        self._stalls: list[Table] = []
        self._origin: float | None = None

    def add(self, events: list[_Event]) -> None:
        if self._origin is None:
            self._origin = next((event.ts for event in events if event.ts), None)
        self.seen = self.seen or any(event.name for event in events)
        ops = [event for event in events if event.cat in _OP_KINDS]
        table = self._table(ops, OP)
        table["device"] = [event.args.device for event in ops]
        table["stream"] = [event.args.stream for event in ops]
        table["blocks"] = [math.prod(map(int, event.args.grid or (0,))) for event in ops]
        table["kind"] = [_OP_KINDS[event.cat or ""] for event in ops]
        self._ops.append(table)
        self._calls.append(self._table([event for event in events if event.cat in _CALLS], CALL))
        self._stalls.append(
            self._table([e for e in events if e.cat == "overhead" and e.name == "Command Buffer Full"], STALL)
        )

    def _table(self, events: list[_Event], dtype: np.dtype[Any]) -> Table:
        table = np.zeros(len(events), dtype)
        # Microseconds since 1970 are too large to hold nanoseconds in a float, so the origin comes off first.
        times = np.array([[e.ts for e in events], [e.dur for e in events]]) - [[self._origin or 0], [0]]
        if not (np.abs(times) < 4e15).all():
            raise ValueError("a time is out of range")
        table["start"] = np.rint(times[0] * 1000)
        table["end"] = table["start"] + np.rint(times[1] * 1000).astype(np.int64)
        table["key"] = [event.args.correlation for event in events]
        if dtype is not STALL:
            table["name"] = [self._names[event.name] for event in events]
        return table

    def timeline(self, gpus: dict[int, tuple[str, int]]) -> Timeline:
        tables = [timeline.joined(*pair) for pair in ((self._ops, OP), (self._calls, CALL), (self._stalls, STALL))]
        del self._ops, self._calls, self._stalls
        census = Census(is_nsys=False, has_gpu=bool(gpus), cut_off=self.problem)
        made = Timeline("PyTorch trace", tables.pop(0), tables.pop(0), tables.pop(0), list(self._names), census, gpus)
        kernels, launches = (
            int((made.ops["kind"] == timeline.KERNEL).sum()),
            int(made.named(made.calls, "Launch.*Kernel").sum()),
        )
        census.kernels, census.launches = ({0: count} if count else {} for count in (kernels, launches))
        return made
