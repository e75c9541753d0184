"""Keeping a run's samples, on disk as they come, and thinned so that a day's run stays small."""

import contextlib
import itertools
import json
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import msgspec

from nsysdoc.model.process import Sample
from nsysdoc.model.recording import Criteria, Event, Recording

MAX_ADDED = 128  # samples between two thinnings,
MAX_ADDED_BYTES = 4 << 20  # or fewer if they are large
MAX_EVENTS = 16
# What thinning keeps, beside the samples that an event or a lasting condition relies on.
KEPT_LAST, KEPT_PHASE_CHANGES, KEPT_PROCESS_CHANGES, KEPT_OTHERS = 3, 16, 12, 4


class Recorder:
    """The file has a line of JSON for each entry. If it cannot be written, the recording goes on in memory."""

    def __init__(self, criteria: Criteria, file: Path | None) -> None:
        self._criteria, self._file = criteria, file
        self._samples: list[Sample] = []
        self._events: list[Event] = []
        self._pinned: set[int] = set()
        self._added = self._added_bytes = 0
        self._write([criteria], "w")

    def add(self, sample: Sample, relied_on: Collection[int]) -> None:
        self._samples.append(sample)
        self._added += 1
        self._added_bytes += self._write([sample], "a")
        if self._added >= MAX_ADDED or self._added_bytes >= MAX_ADDED_BYTES:
            self._samples = thinned(self._samples, {*self._pinned, *relied_on})
            self._added = self._added_bytes = 0
            self._write([self._criteria, *self._samples, *self._events], "w")

    def pin(self, numbers: Iterable[int]) -> None:
        if len(self._events) < MAX_EVENTS:
            self._pinned.update(numbers)

    def add_event(self, event: Event) -> None:
        if len(self._events) < MAX_EVENTS:
            self._events.append(event)
            self._write([event], "a")

    def finished(self, relied_on: Collection[int]) -> Recording:
        return Recording(
            self._criteria, tuple(thinned(self._samples, {*self._pinned, *relied_on})), tuple(self._events)
        )

    def _write(self, entries: Iterable[Criteria | Sample | Event], mode: str) -> int:
        if self._file is None:
            return 0
        # msgspec's own encoder refuses the lone surrogates that stand for undecodable bytes in a name.
        text = "".join(json.dumps(msgspec.to_builtins(entry), separators=(",", ":")) + "\n" for entry in entries)
        with contextlib.suppress(OSError), self._file.open(mode) as file:
            file.write(text)
        return len(text)


def thinned(samples: Sequence[Sample], needed: Collection[int]) -> list[Sample]:
    """Counters only ever grow, so what held from sample to sample holds across a gap too."""
    pairs = list(itertools.pairwise(samples))
    phases = [after for before, after in pairs if after.phase is not before.phase]
    processes = [after for before, after in pairs if _pids(after) != _pids(before)]
    kept = (
        *samples[:1],
        *samples[-KEPT_LAST:],
        *phases[: KEPT_PHASE_CHANGES // 2],
        *phases[-KEPT_PHASE_CHANGES // 2 :],
        *_spread(processes, KEPT_PROCESS_CHANGES),
        *_spread(samples, KEPT_OTHERS),
    )
    numbers = {*needed, *(sample.number for sample in kept)}
    return [sample for sample in samples if sample.number in numbers]


def _pids(sample: Sample) -> set[int]:
    return {process.pid for process in sample.processes if not process.dead}


def _spread(samples: Sequence[Sample], count: int) -> Sequence[Sample]:
    """About so many, evenly over their time."""
    if len(samples) <= count:
        return samples
    step = (samples[-1].at - samples[0].at) / count or 1.0
    return list({int((sample.at - samples[0].at) / step): sample for sample in reversed(samples)}.values())
