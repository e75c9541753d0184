"""The loop of `diagnose`: ask for the next trial, run it, add it to the record."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from nsysdoc.diagnosis.search import Scope, next_trial
from nsysdoc.errors import HostError
from nsysdoc.host.facts import SlowFacts
from nsysdoc.model.record import Record
from nsysdoc.model.trial import Plan
from nsysdoc.runs.trial import Bench, run_trial

MAX_TRIALS = 200
FACTS_SECONDS = 2.5  # from the start: how long a quick diagnosis waits for probes that have not answered


def investigate(
    record: Record,
    bench: Bench,
    scope: Scope,
    on_plan: Callable[[Plan], None] = lambda plan: None,
    on_trial: Callable[[Record], None] = lambda record: None,
) -> Record:
    with SlowFacts(record.host.nsys.path, record.host.environment) as facts:
        while not record.stopped_by:
            step = next_trial(record, bench.matrix, scope)
            if bench.interrupts.noted:
                reason = f"by {bench.interrupts.name}"
            elif step.plan is None:
                if not step.wanted_more_runs:
                    break
                reason = "as one rank cannot run alone" if scope.collective else f"at --max-runs {scope.max_runs}"
            elif time.monotonic() > bench.deadline:
                reason = "as the --budget was used up"
            elif len(record.trials) >= MAX_TRIALS:
                reason = f"after {MAX_TRIALS} trials"
            else:
                on_plan(step.plan)
                try:
                    trial = run_trial(bench, record, step.plan)
                except HostError as error:
                    if not record.trials:
                        raise
                    reason = f"as nsysdoc {error}"
                else:
                    record = replace(record, trials=(*record.trials, trial), host=facts.added_to(record.host))
                    on_trial(record)
                    continue
            record = replace(record, stopped_by=reason)
        return replace(record, host=facts.added_to(record.host, 0.0 if record.stopped_by else FACTS_SECONDS))
