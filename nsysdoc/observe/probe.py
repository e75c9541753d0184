"""What a probe is: a function that takes the sample so far, and returns it with one more field filled."""

from collections.abc import Callable
from typing import NamedTuple

from nsysdoc.faults.core.detector import Status
from nsysdoc.model.process import Sample


class ProbeContext(NamedTuple):
    before: Status  # as of the previous sample
    thorough: bool  # this is a snapshot, so cost does not matter
    recorded: bool = True
    judging: float = 0.0  # CPU seconds that it took to make sense of the latest look


Probe = Callable[[Sample, ProbeContext], Sample]
