"""Running the same thing again, to tell a cause from chance."""

import itertools

from msgspec.structs import replace

from nsysdoc.experiment.history import REPEATS, History
from nsysdoc.experiment.lookup import FEW_RUNS, Trials
from nsysdoc.experiment.outcome import needs_control
from nsysdoc.model.terms import Verdict
from nsysdoc.model.trial import Plan, Purpose, Trial


def comes_back(trials: Trials, fault: Trial) -> bool:
    """Repeat the failing command: twice if it fails steadily, else until there is a rate to go by."""
    failures = 0
    for index in range(REPEATS):
        full_log = index in (1, 2) and not trials.history.has_full_log  # not every time: it may be what hides a race
        failures += trials.history.shows(trials.run(replace(_again(fault), full_log=full_log), index), fault)
        if failures >= 2 and index in (1, 3, 4, 5):
            repeat_control(trials, fault)
            return True
    return False


def repeat_control(trials: Trials, fault: Trial, at_least: int = 1) -> None:
    """A fault that comes and goes may have stayed away from the run without nsys too."""
    history, control = trials.history, Plan(Purpose.CONTROL, against=fault.number)
    if not needs_control(history.record, fault):
        return
    for index in range(max(at_least, history.tally(fault).passes_needed())):
        if history.outcome(trials.run(control, index)).verdict is not Verdict.HEALTHY:
            break


def failed_check(trials: Trials, cure: Plan, fault: Trial) -> Trial | None:
    """Run a cure as often as it takes to believe in it, and return the run that failed, if any.

    A race can look steady, and then some change seems to cure it. So the run that found a cure is not enough.
    """
    history = trials.history
    causes = [match for match in history.matches(fault) if match.rule.explains]
    may_be_race = history.is_racy(fault) and not any(match.sign.mechanism_seen for match in causes)
    unexplained = may_be_race and not causes
    at_least = 2 if may_be_race and not _was_foretold(history, cure) else 1
    if unexplained and history.app_runs < FEW_RUNS:
        at_least = 3
    for index in range(max(at_least, history.tally(fault).passes_needed(), len(history.runs(cure)))):
        if not history.works(run := trials.judged(cure, index)):
            return run
    if unexplained and _failures_in_a_row(history, fault) < 3:
        trials.run(_again(fault), 2)
    return None


def _was_foretold(history: History, cure: Plan) -> bool:
    """A single change that has worked among others: its first run by itself was a test already."""
    with_others = (run for run in history.experiments if set(cure.changes) < set(run.plan.changes))
    return len(cure.changes) == 1 and any(history.works(run) and not run.plan.stand_in for run in with_others)


def _failures_in_a_row(history: History, fault: Trial) -> int:
    """From the first on. Later ones were picked out by the bisection, which takes any outcome as an answer."""
    own = (run for run in history.experiments if not run.plan.stand_in and run.number >= fault.number)
    return len(list(itertools.takewhile(lambda run: history.shows(run, fault), own)))


def _again(fault: Trial) -> Plan:
    return replace(fault.plan, purpose=Purpose.REPEAT, against=fault.number, full_log=False)
