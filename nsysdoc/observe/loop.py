"""The one loop: wait, sample through the probes, record, judge, and let a policy act."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from nsysdoc.faults.core.detector import StallDetector, Status
from nsysdoc.model.process import Sample
from nsysdoc.model.recording import Action, Criteria, Event, Recording
from nsysdoc.observe.probe import Occasion, Probe
from nsysdoc.observe.recorder import Recorder


class Policy(Protocol):
    """One way to run a job."""

    def wait(self, cost: float) -> bool:
        """Wait for the next sample, given the CPU seconds that the last one took. False once the job is over."""

    def act(self, status: Status) -> bool:
        """False to stop watching."""


class Observer:
    def __init__(self, probes: Sequence[Probe], criteria: Criteria, file: Path | None = None) -> None:
        self._probes = probes
        self._detector = StallDetector(criteria)
        self._recorder = Recorder(criteria, file)
        self._started = time.monotonic()
        self._cost = 0.0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def status(self) -> Status:
        return self._detector.status

    def follow(self, policy: Policy) -> None:
        while policy.wait(self._cost) and policy.act(self.sample()):
            pass

    def sample(self, *, thorough: bool = False) -> Status:
        began = time.thread_time()
        status = self._detector.see(self._take(Occasion(self.status, thorough)))
        self._recorder.add(status.sample, self._detector.relied_on)
        self._cost = self._cost if thorough or status.sample.look else time.thread_time() - began
        return status

    def peek(self, *, thorough: bool = False) -> Sample:
        """A sample that is neither judged nor recorded."""
        return self._take(Occasion(self.status, thorough, recorded=False))

    def _take(self, occasion: Occasion) -> Sample:
        before = occasion.before.sample
        sample = Sample(round(self.elapsed, 3), before.phase, number=before.number + 1)
        for probe in self._probes:
            sample = probe(sample, occasion)
        return sample

    def note(self, action: Action, held: float = 0.0) -> Sample:
        """Record what a policy does about the latest sample, with a snapshot, which is returned."""
        number = self.status.sample.number
        self._recorder.pin(self._detector.relied_on | {number - 1, number, number + 1})
        snapshot = self.sample(thorough=True).sample
        self._recorder.pin(self._detector.relied_on)
        self._recorder.add_event(Event(action, number, snapshot.number, round(held, 2)))
        return snapshot

    def recording(self) -> Recording:
        return self._recorder.finished(self._detector.relied_on)
