"""An event loop in which no task can go on."""

from nsysdoc.faults.core.evidence import Evidence, Sign
from nsysdoc.faults.core.family import Family
from nsysdoc.model.terms import Verdict
from nsysdoc.stuck import wording

family = Family(needs_nsys=False)


@family.cause_of_hang(
    "tasks-all-wait",
    seen_as="An asyncio loop waits with no timer, connection or thread that could wake a task.",
    title="Every asyncio task of {who} waits, and no timer, connection or thread is left to wake one",
    advice="Tasks must take locks in the same order, and something must set each event and future. {more}",
)
def all_wait(seen: Evidence) -> Sign | None:
    place = next((one for one in seen.places[:1] if one.waits_in == "event loop"), None)
    if not place or seen.outcome.verdict is Verdict.INCONCLUSIVE:
        return None
    tasks = seen.control.tasks if seen.control else ()
    more = "" if seen.control else "`nsysdoc diagnose` on the same command shows where each task waits."
    evidence = [f"a task {wording.does(task)} at {wording.where(task)}" for task in tasks[:3]]
    return Sign(evidence, {"who": wording.who(place), "more": more}, mechanism_seen=True)
