"""Finding the step that a program repeats: by an engine's labels, by its ranges, or else by its kernels."""

import re

import numpy as np

from nsysdoc.trace.lanes import Lane
from nsysdoc.trace.names import family_of
from nsysdoc.trace.steps.found import MIN_STEPS, Found, on_gpu, outermost
from nsysdoc.trace.steps.inferred import from_kernels
from nsysdoc.trace.steps.labels import labelled
from nsysdoc.trace.table import Table
from nsysdoc.trace.timeline import Timeline, process_of

_MAX_CANDIDATES = 200
_OF_LIBRARIES = re.compile(r"nccl|gloo:|aten::|autograd::|cub::|thrust::|cu(blas|dnn)")
_STEP_WORDS = re.compile(r"(?i)step|iter")


def ranges_named(trace: Timeline, wanted: str) -> Table:
    """By the whole name, or by the name without its number."""
    exact = np.array([name == wanted for name in trace.names], bool)
    loose = np.array(
        [family_of(name).strip(" #_-:=") == family_of(wanted).strip(" #_-:=") for name in trace.names], bool
    )
    found = trace.ranges[exact[trace.ranges["name"]]]
    return found if len(found) else trace.ranges[loose[trace.ranges["name"]]]


def chosen(lane: Lane, ranges: Table, name: str) -> Found:
    """The user's own choice. What lies between those ranges is not judged."""
    own = ranges[process_of(ranges) == lane.process]
    own = outermost(own if len(own) else ranges)
    starts, ends = on_gpu(lane, own["start"]), on_gpu(lane, own["end"])
    return Found(
        starts, np.maximum(ends, starts + 1), "nvtx", name, tuple(np.unique(own["name"]).tolist()), own["start"]
    )


def find(trace: Timeline, lane: Lane) -> Found | None:
    return labelled(trace, lane) or _from_ranges(trace, lane) or from_kernels(trace, lane)


def _from_ranges(trace: Timeline, lane: Lane) -> Found | None:
    ranges = trace.ranges[process_of(trace.ranges) == lane.process]
    families: dict[str, list[int]] = {}
    counts = np.bincount(ranges["name"])
    for number in np.flatnonzero(counts).tolist():
        if not _OF_LIBRARIES.match(trace.names[number]):
            families.setdefault(family_of(trace.names[number]), []).append(number)
    if "ProfilerStep#" in families:
        families = {"ProfilerStep#": families["ProfilerStep#"]}
    repeated = {
        name: own for name, own in families.items() if counts[own].sum() >= MIN_STEPS or name == "ProfilerStep#"
    }
    times = np.bincount(ranges["name"], ranges["end"] - ranges["start"])
    longest = sorted(repeated, key=lambda name: -times[repeated[name]].sum())[:_MAX_CANDIDATES]
    best: tuple[tuple[float, ...], Table, str] | None = None
    for name in longest:
        own = outermost(ranges[np.isin(ranges["name"], repeated[name])])
        first, last = (np.searchsorted(lane.launches["start"], own[column]) for column in ("start", "end"))
        inside, spanned = int((last - first).sum()), int(last[-1] - first[0])
        holds_the_work = 2 * inside > spanned > 0.3 * len(lane.launches) or not len(lane.ops)
        if name == "ProfilerStep#" or (holds_the_work and len(own) >= MIN_STEPS):
            score = (bool(_STEP_WORDS.search(name)), round(inside / max(len(lane.launches), 1), 1), -len(own))
            best = (score, own, name) if best is None or score > best[0] else best
    if best is None:
        return None
    _, own, name = best
    again = own[own["name"] == own["name"][0]]
    # Numbers that come round again are those of layers or microbatches, not of steps.
    starts = again["start"] if MIN_STEPS <= len(again) < len(own) else own["start"]
    edges = on_gpu(lane, np.append(starts, own["end"][-1]))
    return Found(
        edges[:-1],
        edges[1:],
        "nvtx",
        name.strip(" #"),
        tuple(repeated[name]) if len(starts) == len(own) else (),
        starts,
    )
