"""One trace as a finding sees it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nsysdoc.model.analysis import Device, Share, Steps, TopKernel
from nsysdoc.model.terms import Finding
from nsysdoc.trace.lanes import Lane
from nsysdoc.trace.queue import Queue
from nsysdoc.trace.steps.split import Split
from nsysdoc.trace.table import Table
from nsysdoc.trace.timeline import Timeline

Weighed = tuple[float, Finding]  # by the milliseconds at stake


class TracedGpu(NamedTuple):
    device: Device
    queue: Queue
    ops: Table

    @property
    def label(self) -> str:
        return f"GPU {self.device.id}"


@dataclass(frozen=True)
class Examined:
    trace: Timeline
    comm: Sequence[re.Pattern[str]]  # the user's patterns
    steady: tuple[int, int] = (0, 0)
    lanes: Sequence[Lane] = ()
    judged: Sequence[Lane] = ()  # the steady part of each
    gpus: Sequence[TracedGpu] = ()
    split: Split | None = None
    steps: Steps | None = None
    top_kernels: Sequence[TopKernel] = ()
    by_hand: bool = False  # the user has chosen the steps

    @property
    def judged_time(self) -> int:
        return max(int(self.split.times.sum()) if self.split else self.steady[1] - self.steady[0], 1)


def shares_in_words(shares: tuple[Share, ...]) -> str:
    return ", ".join(f"{share.name} ({share.ms:.1f} ms)" for share in shares if share.ms >= shares[0].ms / 50)
