"""A job that has died in the timeout of a collective."""

from nsysdoc.faults.core.evidence import Evidence, Sign
from nsysdoc.faults.core.family import Family
from nsysdoc.model.terms import Verdict

family = Family(needs_nsys=False)
TITLE = "A collective timed out: {what}"


@family.rule(
    "collective-timed-out",
    verdicts=[Verdict.CRASH, Verdict.FAILURE, Verdict.APP_PROBLEM],
    seen_as="NCCL's watchdog has ended the job, and its lines or the job's dumps show how far each rank came.",
    title=TITLE,
    advice="{advice}",
)
def timed_out(seen: Evidence) -> Sign | None:
    if not (account := seen.timeout):
        return None
    return Sign(
        account.evidence, {"what": account.sentence, "advice": account.advice}, mechanism_seen=account.is_certain
    )
