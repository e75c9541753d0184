"""The loop of `diagnose`: ask for the next trial, run it, add it to the record."""

import dataclasses
from collections.abc import Callable

from msgspec.structs import replace

from nsysdoc.control.trial import STOP_SECONDS, TrialSetup, run_trial
from nsysdoc.errors import HostError
from nsysdoc.experiment.history import History
from nsysdoc.experiment.search import Scope, next_trials
from nsysdoc.faults.core import catalog
from nsysdoc.host.facts import SlowFacts
from nsysdoc.model.process import Sample
from nsysdoc.model.record import Record
from nsysdoc.model.trial import Plan

MAX_TRIALS = 200
FACTS_SECONDS = 2.5  # from the start: how long a quick diagnosis waits for probes that have not answered


def investigate(
    record: Record,
    setup: TrialSetup,
    scope: Scope,
    on_plan: Callable[[Plan], None] = lambda plan: None,
    on_trial: Callable[[Record], None] = lambda record: None,
) -> Record:
    with SlowFacts(record.host.nsys.path, record.host.environment) as facts:
        setup = _warning_early(setup, record, facts)
        while not record.stopped_by and (step := next_trials(record, setup.settings, scope)).plans:
            for plan in step.plans:
                if reason := _why_stop(record, setup):
                    record = replace(record, stopped_by=reason)
                    break
                on_plan(plan)
                record = _with_trial(record, setup, plan)
                record = replace(record, host=facts.added_to(record.host))
                if record.stopped_by:
                    break
                on_trial(record)
        if not record.stopped_by and step.wanted_more_runs:
            record = replace(record, stopped_by=_why_no_more_runs(record, setup, scope))
        return replace(record, host=facts.added_to(record.host, 0.0 if record.stopped_by else FACTS_SECONDS))


def _warning_early(setup: TrialSetup, record: Record, facts: SlowFacts) -> TrialSetup:
    """The first trial may take minutes to show what the facts show at once."""
    warned = False

    def on_sample(sample: Sample) -> None:
        nonlocal warned
        setup.on_sample(sample)
        if not warned and facts.knows_installs:
            warned = True
            for text in catalog.forewarnings(replace(record, host=facts.added_to(record.host))):
                setup.on_warning(text)

    return dataclasses.replace(setup, on_sample=on_sample)


def _with_trial(record: Record, setup: TrialSetup, plan: Plan) -> Record:
    try:
        return replace(record, trials=(*record.trials, run_trial(setup, record, plan)))
    except HostError as error:
        if not record.trials:
            raise
        return replace(record, stopped_by=f"as nsysdoc {error}")


def _why_stop(record: Record, setup: TrialSetup) -> str:
    if setup.interrupts.noted:
        return f"by {setup.interrupts.name}"
    if setup.budget.left < (STOP_SECONDS if record.trials else 0):
        return "as the --budget was used up"
    return f"after {MAX_TRIALS} trials" if len(record.trials) >= MAX_TRIALS else ""


def _why_no_more_runs(record: Record, setup: TrialSetup, scope: Scope) -> str:
    if History(record, setup.settings).cannot_run_again:
        return "as your program cannot be run again"
    return "as one rank cannot run alone" if scope.collective else f"at --max-runs {scope.max_runs}"
