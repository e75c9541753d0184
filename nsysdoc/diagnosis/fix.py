"""The line to paste, and how far it can be trusted."""

from nsysdoc.diagnosis import changes, wording
from nsysdoc.diagnosis.history import History
from nsysdoc.diagnosis.search import FINAL_DOUBT
from nsysdoc.model.answer import Fix
from nsysdoc.model.command import Change, Changes, Edit
from nsysdoc.model.terms import Verdict
from nsysdoc.model.trial import Plan, Purpose
from nsysdoc.nsys import line


def fix_of(history: History, best: Plan | None, partial: Changes) -> Fix | None:
    """`best` worked on the user's app. Failing that, `partial` got past the first fault, if it is not empty."""
    if best:
        return _tried(history, best)
    if partial:
        return _fix(history, partial, False, "it cures the first fault, and then meets the next")
    return _untried(history)


def _tried(history: History, best: Plan) -> Fix:
    runs = history.runs(best)
    verified = len(runs) >= history.passes_needed(history.subject, FINAL_DOUBT)
    note = f"ran it{f' {len(runs)} times' if len(runs) > 1 else ''}: {wording.result(history, runs[-1])}"
    if history.outcome(runs[-1]).verdict is Verdict.APP_PROBLEM:
        verified, note = False, "nsys gets through, but your program then fails as it does without nsys"
    elif not verified:
        note += "; too few runs to be sure, for a fault that comes and goes"
    if any(trial.plan.key == best.key for trial in history.one_offs):
        note += "; one other run failed in another way, which did not come back"
    return _fix(history, best.changes, verified, note)


def _untried(history: History) -> Fix | None:
    subject = history.subject
    for match in history.matches(subject):
        for remedy in match.remedies:
            stand_ins = (history.runs(Plan(Purpose.VERIFY, remedy, stand_in)) for stand_in in (False, True))
            if all(history.got_past(run, subject) for runs in stand_ins for run in runs):
                return _fix(history, remedy, False, "the usual cure; it was not run on your program")
    for trial in reversed(history.followers(subject)):
        cure = trial.plan.changes
        cured = trial.plan.stand_in and trial.plan.purpose is not Purpose.ALL_OFF and history.outcome(trial).good
        if cured and 0 < len(cure) <= 3 and not history.runs(Plan(Purpose.VERIFY, cure)):
            return _fix(history, cure, False, "it works with a stand-in; it was not run on your program")
    return None


def _fix(history: History, cure: Changes, verified: bool, note: str) -> Fix:
    loses = dict.fromkeys(changes.price(change, history.matrix).loses for change in cure if _is_loss(change, cure))
    text = line.shown(history.record, Plan(Purpose.VERIFY, cure), history.matrix)
    return Fix(text, verified, tuple(filter(None, loses)), note)


def _is_loss(change: Change, cure: Changes) -> bool:
    """A flag or tracer that is dropped only to be given again under its right name loses nothing."""
    if change.edit is Edit.UNTRACE:
        return not any(other.edit is Edit.TRACE for other in cure)
    return not (change.edit is Edit.UNSET_FLAG and any(c.edit is Edit.SET_FLAG and c.value != "none" for c in cure))
