"""The work of `check`: all the facts, and one real trial."""

import time
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from nsysdoc.config import Matrix
from nsysdoc.diagnosis.checklist import Check, checklist
from nsysdoc.diagnosis.verdict import diagnose
from nsysdoc.host import facts
from nsysdoc.host.inherited import Interrupts
from nsysdoc.host.stdin import Stdin
from nsysdoc.model.answer import Answer
from nsysdoc.model.record import Output, Record
from nsysdoc.model.trial import Plan, Purpose
from nsysdoc.runs.diagnose import FACTS_SECONDS
from nsysdoc.runs.trial import Bench, run_trial

_BUDGET = 90.0


@dataclass(frozen=True)
class Examination:
    record: Record
    answer: Answer
    checks: list[Check]
    launch_queue: int | None = None


def examine(record: Record, matrix: Matrix, scratch: Path, interrupts: Interrupts, *, gpu: bool) -> Examination:
    # The lock is looked at before any probe of ours can hold it.
    host = replace(record.host, lock_holder=facts.lock_holder(record.host), output=Output())
    record = replace(record, host=host)
    bench = Bench(scratch, matrix, interrupts, Stdin(inherit=False), time.monotonic() + _BUDGET)
    with facts.SlowFacts(host.nsys.path, host.environment, all_installs=True) as slow:
        record = replace(record, trials=(run_trial(bench, record, Plan(Purpose.FIRST, full_log=True)),))
        record = replace(record, host=slow.added_to(host, FACTS_SECONDS))
    answer = diagnose(record, matrix)
    return Examination(record, answer, checklist(record, answer))
