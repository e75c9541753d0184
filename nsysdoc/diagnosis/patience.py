"""Time limits that follow from measured runs. A first trial gets the configured ones; later ones can be shorter."""

from nsysdoc.diagnosis.history import History
from nsysdoc.diagnosis.outcome import SLOWDOWN, control_of, reached_its_goal
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import Plan, Purpose, Rest, StallKind, Trial

_FLOOR = 2.0
_LIMIT_OF = {Rest.WAITING: "waiting", Rest.QUIET: "quiet", Rest.BUSY: "busy"}


def limits_for(history: History, plan: Plan) -> tuple[tuple[str, float], ...]:
    if not plan.against:
        return ()
    fault, control = history.record.trials[plan.against - 1], control_of(history.record)
    wanted: dict[str, float] = {}
    if plan.purpose is Purpose.CONTROL:
        return tuple((name, round(value, 1)) for name, value in _for_control(fault).items())
    if fault.rest in SLOWDOWN and control and reached_its_goal(control):
        wanted["ready"] = wanted[_LIMIT_OF[fault.rest]] = SLOWDOWN[fault.rest] * control.seconds + _FLOOR
    elif fault.stall and fault.stall.kind is StallKind.HELPER:
        wanted["helper"] = _FLOOR
    elif fault.stall and fault.stall.kind is StallKind.ORPHANS:
        wanted["busy_orphans"] = history.matrix.limits.orphans
    elif fault.stall and fault.stall.kind in (
        StallKind.IDLE,
        StallKind.TIMEOUT,
        StallKind.LOCK_KEPT,
        StallKind.LOCK_WAIT,
    ):
        name = "startup" if fault.stall.phase.before_app else "report"
        sound = [trial for trial in history.record.trials if history.outcome(trial).good and trial.report]
        usual = max((_longest_phase(trial, name) for trial in sound), default=0.0)
        if fault.stall.kind is StallKind.IDLE:
            wanted[f"{name}_idle"] = max(_FLOOR + (name == "report"), 3 * usual)
        elif fault.stall.kind is StallKind.TIMEOUT:
            wanted[name] = max(fault.stall.held / 4, 4 * usual, 2 * _FLOOR)
    if not fault.app_started:
        wanted["busy"] = history.matrix.limits.verify
    elif fault.rest is None:
        wanted["busy"] = max(history.matrix.limits.verify, 2 * fault.seconds)
    limits = history.matrix.limits
    return tuple((name, round(value, 1)) for name, value in wanted.items() if value < getattr(limits, name))


def _for_control(fault: Trial) -> dict[str, float]:
    """Long enough to get past the point of failure, and to show whether the app rests there without nsys too."""
    if fault.rest not in SLOWDOWN:
        return {"busy": 2 * fault.seconds + 3}
    brief = fault.rested_after / SLOWDOWN[fault.rest]
    if fault.rest is Rest.BUSY:
        return {"busy": brief + 1}
    return {"busy": fault.seconds, **dict.fromkeys(("quiet", "waiting", "ready"), brief)}


def _longest_phase(trial: Trial, kind: str) -> float:
    ends = [*(mark.at for mark in trial.marks[1:]), trial.seconds]
    spans = ((mark.phase, end - mark.at) for mark, end in zip(trial.marks, ends, strict=False))
    return max(
        (t for phase, t in spans if (phase is Phase.REPORT if kind == "report" else phase.before_app)), default=0
    )
