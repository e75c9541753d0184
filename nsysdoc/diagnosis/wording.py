"""Trials in plain words."""

from nsysdoc.diagnosis import changes
from nsysdoc.diagnosis.history import History
from nsysdoc.diagnosis.outcome import fatal_signal
from nsysdoc.model.answer import Row
from nsysdoc.model.record import Source
from nsysdoc.model.terms import Phase, Verdict
from nsysdoc.model.trial import Plan, Purpose, ReportState, Rest, Trial

_WHEN = {
    Phase.APP_RUN: "while your program runs",
    Phase.APP_EXIT: "after your program has ended",
    Phase.REPORT: "while it makes the report",
}
_RESTS = {
    Rest.SERVING: "it was serving",
    Rest.READY: "it was ready",
    Rest.OBSERVED: "the time to observe it was up",
    Rest.INPUT: "it was waiting for input",
    Rest.WAITING: "it was waiting for something from outside",
    Rest.QUIET: "it was still running, quietly",
    Rest.BUSY: "it was still running",
    Rest.WORKING: "it was still working",
}
_REPORTS = {
    ReportState.GOOD: "report written",
    ReportState.MISSING: "no report",
    ReportState.ELSEWHERE: "report in the wrong place",
    ReportState.STREAM_ONLY: "only a .qdstrm",
    ReportState.DAMAGED: "report does not open",
}


def headline(history: History, trial: Trial) -> str:
    verdict, phase = history.outcome(trial)
    when = f"{_WHEN.get(phase, 'before your program starts')} ({phase})" if phase else ""
    code = trial.exit_code or 0
    match verdict:
        case Verdict.HEALTHY if trial.rest:
            written = "and wrote a report" if trial.log.collected else "but its collection had not begun"
            return f"nsys ran your program {written}; stopped after {trial.seconds:.0f} s, as {_RESTS[trial.rest]}"
        case Verdict.HEALTHY if trial.exit_code is None:
            return f"nsys shows no sign of a hang ({trial.phase})"
        case Verdict.HEALTHY:
            return f"nsys profiled your program and wrote a report, in {trial.seconds:.1f} s"
        case Verdict.HANG:
            subject = "your program hangs under nsys (app-run)" if phase is Phase.APP_RUN else f"nsys hangs {when}"
            if history.record.source is Source.ATTACH:
                return subject
            limit = "" if trial.stall and trial.stall.proven else " (a time limit)"
            return f"{subject}, seen after {trial.stall.at if trial.stall else trial.rested_after:.1f} s{limit}"
        case Verdict.FAILURE if trial.log.exec_error:
            return "nsys writes a report, but your program never ran"
        case Verdict.CRASH | Verdict.FAILURE:
            ending = f"dies of {fatal_signal(code)}" if verdict is Verdict.CRASH else f"exits with {code}"
            return f"your program {ending} under nsys (app-run)" if phase is Phase.APP_RUN else f"nsys {ending} {when}"
        case Verdict.NO_REPORT:
            return "nsys ends without a usable report where you asked for it"
        case Verdict.INCOMPLETE_REPORT:
            return "nsys writes a report, but data is missing from it"
        case Verdict.APP_PROBLEM:
            return "your program fails without nsys too"
    return f"stopped in {trial.phase}, before there was an answer"


def what(plan: Plan, stand_in: str) -> str:
    if plan.row:
        return plan.row
    if plan.purpose is Purpose.CONTROL:
        return "your program without nsys"
    if plan.purpose is Purpose.ALL_OFF:
        return f"{stand_in}, every flag off"
    app = stand_in if plan.stand_in else "" if plan.changes else "your command"
    return ", ".join(filter(None, (app, changes.describe(plan.changes))))


def result(history: History, trial: Trial) -> str:
    verdict, phase = history.outcome(trial)
    if trial.cut_short:
        return f"cut short in {trial.phase}"
    if trial.stall or verdict is Verdict.HANG:
        return f"hangs in {phase} ({trial.stall.kind if trial.stall else 'time limit'})"
    if trial.log.exec_error:
        return "the program could not be started"
    if verdict in (Verdict.CRASH, Verdict.FAILURE, Verdict.APP_PROBLEM):
        return f"{fatal_signal(trial.exit_code or 0) or f'exit {trial.exit_code}'} in {phase}"
    if verdict is Verdict.INCOMPLETE_REPORT:
        return "report incomplete"
    if not trial.report:
        return "exit 0" if trial.exit_code is not None else "ready" if trial.rest is Rest.READY else "still running"
    ending = _REPORTS[trial.report.state]
    return f"{ending}, stopped as {_RESTS[trial.rest]}" if trial.rest else ending


def row(history: History, trial: Trial) -> Row:
    verdict, phase = history.outcome(trial)
    described = what(trial.plan, " ".join(history.matrix.stand_in))
    return Row(
        trial.number,
        str(trial.plan.purpose),
        described,
        trial.command,
        verdict,
        phase,
        result(history, trial),
        trial.seconds,
        trial.exit_code,
    )
