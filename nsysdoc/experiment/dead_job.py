"""Why a job has died, from its logs and its Flight Recorder dumps."""

from collections.abc import Sequence

from nsysdoc.collectives import dumps, logs
from nsysdoc.collectives.wording import account_of
from nsysdoc.crashes.echoes import follows_another
from nsysdoc.crashes.first import first_of
from nsysdoc.crashes.printed import failures_in
from nsysdoc.experiment.console_text import failure_answer
from nsysdoc.faults.timed_out import TITLE
from nsysdoc.model.answer import Answer
from nsysdoc.model.terms import Confidence, Finding, Phase, Verdict


def explain_dead_job(texts: Sequence[str], dumped: Sequence[dumps.Dump]) -> Answer | None:
    """None if nothing in them tells of a collective's timeout."""
    logged = logs.collectives_in(texts)
    if not (job := dumps.joined(dumped) if dumped else logged):
        return None
    before = (text[: found.start()] if (found := logs.TIMEOUT.search(text)) else text for text in texts)
    first = first_of([failure for text in before for failure in failures_in(text)])
    waited = {state.rank for state in job.ranks if state.unfinished}
    if first and not follows_another(first.failure) and first.failure.rank not in waited:
        return failure_answer(first, "the others then timed out in a collective")
    accounts = [one for one in (account_of(job), logged and account_of(logged)) if one]
    if not (account := next((one for one in accounts if one.names_rank), next(iter(accounts), None))):
        advice = "They are of a job that was not inside a collective, or the ranks that waited are not among them."
        finding = Finding(
            "no-collective-open", "Every collective in these dumps has finished", Confidence.CONFIRMED, (), advice
        )
        return Answer(Verdict.INCONCLUSIVE, Phase.APP_RUN, "no rank in these dumps waited for another", (finding,))
    confidence = Confidence.CONFIRMED if account.is_certain else Confidence.LIKELY
    title = TITLE.format(what=account.sentence)
    finding = Finding("collective-timed-out", title, confidence, tuple(account.evidence), account.advice)
    verdict = Verdict.HANG if account.names_rank else Verdict.INCONCLUSIVE
    return Answer(
        verdict, Phase.APP_RUN, f"your job hung in a collective: {account.sentence}", (finding,), stuck=account.stuck
    )
