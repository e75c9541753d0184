"""The line to paste, and how far it can be trusted."""

from msgspec.structs import replace

from nsysdoc.experiment import claims, wording
from nsysdoc.experiment.conclusions import FEW, Conclusions
from nsysdoc.experiment.history import History
from nsysdoc.model.answer import FOR_GOOD, Fix
from nsysdoc.model.command import Change, Changes, Command, Edit
from nsysdoc.model.terms import Verdict
from nsysdoc.model.trial import Plan, Purpose, StopReason
from nsysdoc.nsys import changes
from nsysdoc.nsys.shown import lasting, shown


def fix_of(history: History, conclusions: Conclusions) -> Fix | None:
    if changes.traces_nothing(history.record, conclusions.cure, history.settings):
        return None
    if best := conclusions.best or history.programs_cure():
        return _tried(history, best)
    if history.programs_remedies():
        return None
    if conclusions.cure:
        unclear = history.outcome(conclusions.faults[-1].trial).verdict is Verdict.INCONCLUSIVE
        note = (
            "it gets past the fault, but was not seen to work to its end"
            if unclear
            else "it cures the first fault, and then meets the next"
        )
        return _fix(history, conclusions.cure, False, note)
    return None if conclusions.faults[0].experiment.by_chance else _untried(history)


def _tried(history: History, best: Plan) -> Fix:
    runs = history.runs(best)
    outcomes = list(map(history.outcome, runs))
    verified = claims.is_verified(outcomes, history.tally(history.subject).passes_needed())
    note = f"ran it{f' {len(runs)} times' if len(runs) > 1 else ''}: {wording.result(history, runs[-1])}"
    if any(outcome.verdict is Verdict.APP_PROBLEM for outcome in outcomes):
        note = "nsys gets through, but your program then fails as it does without nsys"
    elif not verified:
        note += "; too few runs to be sure, for a fault that comes and goes"
    if any(trial.plan.key == best.key for trial in history.one_offs):
        note += "; one other run failed in another way, which did not come back"
    return _fix(history, best.changes, verified, note)


def _untried(history: History) -> Fix | None:
    subject = history.subject
    for match in history.matches(subject):
        for remedy in (one for one in match.remedies if not _is_typed(one, history.record.command)):
            stand_ins = (history.runs(Plan(Purpose.VERIFY, remedy, stand_in)) for stand_in in (False, True))
            if all(history.got_past(run, subject) for runs in stand_ins for run in runs):
                return _fix(history, remedy, False, "the usual cure; it was not seen to work on your program")
    all_off = set(changes.flag_changes(history.record, history.settings))
    for trial in reversed(history.followers(subject)):
        cure = trial.plan.changes
        cured = (
            trial.plan.stand_in
            and not all_off <= set(cure)
            and (history.works(trial) or trial.stop_reason is StopReason.PASSED)
        )
        if cured and 0 < len(cure) <= FEW and not history.runs(Plan(Purpose.VERIFY, cure)):
            return _fix(history, cure, False, "it works with a stand-in; it was not run on your program")
    return None


def _is_typed(remedy: Changes, command: Command) -> bool:
    """Such a remedy is worth a trial, as a second try. To print it would be to offer the same line as a cure."""
    return all(change.edit is Edit.SET_FLAG and command.value(change.name) == change.value for change in remedy)


def _fix(history: History, cure: Changes, verified: bool, note: str) -> Fix:
    loses = dict.fromkeys(changes.price(change, history.settings).loses for change in cure if _is_loss(change, cure))
    plan, outer = Plan(Purpose.VERIFY, cure), history.record.command.outer
    if outer and not outer.by_path and verified:
        loses |= {
            changes.price(replace(one, edit=Edit.DROP), history.settings).loses: None
            for one in cure
            if one.edit is Edit.HIDE
        }
    elif outer and not outer.by_path:
        note += ", as that does not take nsys from PATH and a second run would write its reports again"
    if keep := lasting(history.record, plan, history.settings):
        note += f"{FOR_GOOD}{keep}"
    return Fix(shown(history.record, plan, history.settings), verified, tuple(filter(None, loses)), note, keep)


def _is_loss(change: Change, cure: Changes) -> bool:
    """A flag that is dropped only to be given again under its right name loses nothing."""
    given = {other.name for other in cure if other.edit is Edit.SET_FLAG}
    renamed = given & {other.value for other in cure if other.edit is Edit.UNSET_FLAG}
    return {Edit.UNSET_FLAG: change.value, Edit.SET_FLAG: change.name}.get(change.edit) not in renamed
