"""Steps that a serving engine has labelled. configs/steps.yaml has the names."""

import re
from functools import cache
from typing import NamedTuple

import numpy as np

from nsysdoc.config import load
from nsysdoc.trace.intervals import Union
from nsysdoc.trace.lanes import Lane
from nsysdoc.trace.steps.found import Found, Labels, on_gpu, outermost
from nsysdoc.trace.table import Ints
from nsysdoc.trace.timeline import Timeline, lengths, process_of

PREFILL, DECODE, MIXED, EMPTY = "prefill", "decode", "mixed", "empty"
_PAUSE, _SHORTEST_PAUSE = 10, 20_000_000  # an engine that rests for so many steps' time, and so long, has no requests


class _Label(NamedTuple):
    kind: str
    batch: int
    tokens: int


@cache
def _patterns() -> list[re.Pattern[str]]:
    return [re.compile(one) for own in load("steps.yaml", dict[str, list[str]]).values() for one in own]


def _label(name: str) -> _Label | None:
    for pattern in _patterns():
        if found := pattern.match(name):
            said = {group: int(value[:9]) for group, value in found.groupdict("0").items()}
            prefills, decodes, mixed = (said.get(group, 0) for group in ("prefills", "decodes", "mixed"))
            kind = MIXED if mixed or (prefills and decodes) else PREFILL if prefills else DECODE if decodes else EMPTY
            tokens = said.get("prefill_tokens", 0) + said.get("decode_tokens", decodes)
            return _Label(kind, prefills + decodes + mixed, tokens)
    return None


def labelled(trace: Timeline, lane: Lane) -> Found | None:
    """A step lasts until the next begins, since sampling and scheduling follow its range."""
    ranges = trace.ranges[process_of(trace.ranges) == lane.process]
    labels = {number: one for number in np.unique(ranges["name"]).tolist() if (one := _label(trace.names[number]))}
    if not labels:
        return None
    own = outermost(ranges[np.isin(ranges["name"], list(labels))])
    said = [labels[number] for number in own["name"].tolist()]
    edges = on_gpu(lane, np.append(own["start"], own["end"][-1]))
    starts, ends = edges[:-1].copy(), edges[1:].copy()
    if len(lane.ops):
        starts[0] = np.clip(lane.ops["start"][0], starts[0], ends[0])
        if (last := int(lane.ops["end"].max())) - ends[-1] < max(int(np.median(ends - starts)), lengths(own)[-1]):
            ends[-1] = max(last, starts[-1])
        ends = _before_pauses(lane, starts, ends, on_gpu(lane, own["end"]))
    batches, tokens = np.array([one.batch for one in said]), np.array([one.tokens for one in said])
    return Found(
        starts,
        ends,
        "nvtx",
        "the engine's labels",
        tuple(labels),
        own["start"],
        Labels([one.kind for one in said], batches, tokens),
    )


def _before_pauses(lane: Lane, starts: Ints, ends: Ints, left: Ints) -> Ints:
    """`left` is when each step's range was over."""
    busy = Union.of(lane.ops)
    worked = busy.ends[np.maximum(np.searchsorted(busy.starts, ends) - 1, 0)]
    done = np.maximum(worked, left).clip(starts, ends)
    rests = ends - done > max(_PAUSE * np.median(ends - starts), _SHORTEST_PAUSE)
    return np.where(rests, done, ends)


def decode_stood_still(found: Found) -> int:
    """For prefills, while requests were waiting for their next token. Of a mixed step, what it took beyond a decode."""
    if not (labels := found.labels) or DECODE not in labels.kinds:
        return 0
    times = (found.ends - found.starts).tolist()
    usual = int(np.median([time for time, kind in zip(times, labels.kinds, strict=True) if kind == DECODE]))
    total = pending = 0
    has_begun = False  # an earlier step since the last pause has taken requests in
    for step, kind in enumerate(labels.kinds):
        if kind == EMPTY or (step and found.starts[step] > found.ends[step - 1]):
            pending, has_begun = 0, False
        if kind == PREFILL:
            pending += times[step] * has_begun
        elif kind != EMPTY:  # a lone request has only waited for its own chunks
            total += pending * int(labels.batches[step] > 1) + max(times[step] - usual, 0) * (kind == MIXED)
            pending = 0
        has_begun = kind != EMPTY
    return total
