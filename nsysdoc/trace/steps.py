"""Finding the step that a program repeats: from its ranges, or else from the order of its kernels."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nsysdoc.trace.lanes import Lane
from nsysdoc.trace.queue import NEVER
from nsysdoc.trace.timeline import TRANSFER, Ints, Mask, Table, Timeline, process_of, short_name

_MIN_STEPS = 3
_MAX_CANDIDATES = 200
_WARM_UP = 1.5  # times the median
_OF_LIBRARIES = re.compile(r"nccl|aten::|autograd::|cub::|thrust::|cu(blas|dnn)")
_STEP_WORDS = re.compile(r"(?i)step|iter")


@dataclass(frozen=True)
class Found:
    starts: Ints
    ends: Ints
    source: str
    name: str
    own_names: tuple[int, ...] = ()  # of the ranges that are the steps

    @property
    def warm_up(self) -> int:
        """How many steps at the start are slower than the usual."""
        times = self.ends - self.starts
        usual = times <= _WARM_UP * np.median(times[len(times) // 2 :])
        return min(int(np.argmax(usual)), len(times) // 2) if len(times) >= _MIN_STEPS else 0

    @property
    def steady(self) -> tuple[int, int]:
        return int(self.starts[self.warm_up]), int(self.ends[-1])


def family_of(name: str) -> str:
    """`step 7` and `step 8` are one range."""
    return re.sub(r"#?\d+", "#", name)


def ranges_named(trace: Timeline, wanted: str) -> Table:
    """By the whole name, or by the name without its number."""
    exact = np.array([name == wanted for name in trace.names], bool)
    loose = np.array(
        [family_of(name).strip(" #_-:=") == family_of(wanted).strip(" #_-:=") for name in trace.names], bool
    )
    found = trace.ranges.compress(exact[trace.ranges["name"]])
    return found if len(found) else trace.ranges.compress(loose[trace.ranges["name"]])


def chosen(lane: Lane, ranges: Table, name: str) -> Found:
    """The user's own choice. What lies between those ranges is not judged."""
    own = ranges.compress(process_of(ranges) == lane.process)
    own = _outermost(own if len(own) else ranges)
    starts, ends = _on_gpu(lane, own["start"]), _on_gpu(lane, own["end"])
    return Found(starts, np.maximum(ends, starts + 1), "nvtx", name, tuple(np.unique(own["name"]).tolist()))


def find(trace: Timeline, lane: Lane) -> Found | None:
    return _from_ranges(trace, lane) or _from_kernels(trace, lane)


def _outermost(ranges: Table) -> Table:
    return ranges.compress(np.append(True, ranges["start"][1:] >= np.maximum.accumulate(ranges["end"])[:-1]))


def _on_gpu(lane: Lane, times: Ints) -> Ints:
    """When the GPU has finished all that was launched before each time, if that is later: the CPU may be far ahead."""
    launches, ops = lane.launches, lane.ops
    if not len(launches):
        return times
    begun = np.maximum.accumulate(np.where(launches["runs"] < NEVER, launches["runs"], 0))
    last = np.searchsorted(launches["start"], times) - 1
    place = np.minimum(np.searchsorted(ops["start"], begun[np.maximum(last, 0)]), len(ops) - 1)
    moved: Ints = np.maximum.accumulate(np.where(last >= 0, np.maximum(times, ops["end"][place]), times))
    return moved


def _from_ranges(trace: Timeline, lane: Lane) -> Found | None:
    ranges = trace.ranges.compress(process_of(trace.ranges) == lane.process)
    families: dict[str, list[int]] = {}
    counts = np.bincount(ranges["name"])
    for number in np.flatnonzero(counts).tolist():
        if not _OF_LIBRARIES.match(trace.names[number]):
            families.setdefault(family_of(trace.names[number]), []).append(number)
    if "ProfilerStep#" in families:
        families = {"ProfilerStep#": families["ProfilerStep#"]}
    repeated = {
        name: own for name, own in families.items() if counts[own].sum() >= _MIN_STEPS or name == "ProfilerStep#"
    }
    times = np.bincount(ranges["name"], ranges["end"] - ranges["start"])
    longest = sorted(repeated, key=lambda name: -times[repeated[name]].sum())[:_MAX_CANDIDATES]
    best: tuple[tuple[float, ...], Table, str] | None = None
    for name in longest:
        own = _outermost(ranges.compress(np.isin(ranges["name"], repeated[name])))
        first, last = (np.searchsorted(lane.launches["start"], own[column]) for column in ("start", "end"))
        inside, spanned = int((last - first).sum()), int(last[-1] - first[0])
        if name == "ProfilerStep#" or (2 * inside > spanned > 0.3 * len(lane.launches) and len(own) >= _MIN_STEPS):
            score = (bool(_STEP_WORDS.search(name)), round(inside / max(len(lane.launches), 1), 1), -len(own))
            best = (score, own, name) if best is None or score > best[0] else best
    if best is None:
        return None
    _, own, name = best
    again = own.compress(own["name"] == own["name"][0])
    # Numbers that come round again are those of layers or microbatches, not of steps.
    starts = again["start"] if _MIN_STEPS <= len(again) < len(own) else own["start"]
    edges = _on_gpu(lane, np.append(starts, own["end"][-1]))
    return Found(
        edges[:-1], edges[1:], "nvtx", name.strip(" #"), tuple(repeated[name]) if len(starts) == len(own) else ()
    )


def _from_kernels(trace: Timeline, lane: Lane) -> Found | None:
    """The rarest mark that comes after the same number of kernels nearly every time."""
    is_kernel = lane.ops["kind"] != TRANSFER
    starts = lane.ops["start"][is_kernel]
    best: tuple[Ints, str] | None = None
    for places, name in _marks(trace, lane, is_kernel):
        if len(places) > _MIN_STEPS and (best is None or len(places) < 0.7 * len(best[0])):
            apart = np.diff(places)
            usual = int(np.median(apart))
            regular = np.flatnonzero(np.abs(apart - usual) <= usual // 20)
            whole_graphs = usual == 1 and not trace.census.kernels
            if (
                (usual > 1 or whole_graphs or name == "synchronization")
                and len(regular) >= max(0.6 * len(apart), _MIN_STEPS)
                and 2 * usual * len(regular) >= len(starts)
            ):
                best = places[regular[0] : regular[-1] + 2], name
    if best is None:
        return None
    places, name = best
    edges, usual = starts[places], int(np.median(np.diff(places)))
    if usual <= len(starts) - places[-1]:  # the last one is whole, but for any wait that would have followed
        edges = np.append(edges, lane.ops["end"][is_kernel][places[-1] : places[-1] + usual].max())
    return Found(edges[:-1], edges[1:], "inferred", name)


def _marks(trace: Timeline, lane: Lane, is_kernel: Mask) -> Iterator[tuple[Ints, str]]:
    """Places in the order of the kernels at which a step might begin."""
    starts, names = lane.ops["start"][is_kernel], lane.ops["name"][is_kernel]
    if len(starts) <= _MIN_STEPS:
        return
    waits = trace.calls["end"][trace.named(trace.calls, "Synchronize") & (process_of(trace.calls) == lane.process)]
    after = np.unique(np.append(0, np.searchsorted(starts, waits)))
    yield after[after < len(starts)], "synchronization"
    gaps = starts[1:] - np.maximum.accumulate(lane.ops["end"][is_kernel])[:-1]
    long_gap = max(20 * np.median(gaps), np.sort(gaps[gaps >= np.percentile(gaps, 99)])[-_MIN_STEPS:][0] / 4, 100_000)
    yield np.append(0, np.flatnonzero(gaps > long_gap) + 1), "a pause"
    del gaps
    counts = np.bincount(names)
    repeated = np.flatnonzero(counts > _MIN_STEPS)
    for number in repeated[np.argsort(counts[repeated], kind="stable")][:20].tolist():
        yield np.flatnonzero(names == number), short_name(trace.names[number])
