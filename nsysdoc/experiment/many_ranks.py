"""Where a job stands, from the bundles of its ranks or nodes, each of which saw only its own part."""

from collections.abc import Sequence

from msgspec.structs import replace

from nsysdoc.config import default_settings
from nsysdoc.experiment.compare import Member
from nsysdoc.experiment.history import History
from nsysdoc.experiment.verdict import stuck_groups
from nsysdoc.faults.stuck import advice_for
from nsysdoc.model.answer import Answer
from nsysdoc.model.stacks import Activity, Ranks, Standstill
from nsysdoc.model.terms import Confidence, Finding, Phase, Verdict
from nsysdoc.stuck import blame, wording

_MAY_BE_WORKING = (Activity.RUNNING, Activity.SLEEPING, Activity.OUTSIDE)


def across_ranks(members: Sequence[Member], oddest: Answer) -> Answer:
    """`oddest` stands if it is about something else, as when one rank's nsys never started it."""
    standing = [member for member in members if member.answer.stuck]
    parts = [part for member in standing if (part := History(member.record, default_settings()).standstill)]
    if not oddest.stuck or not any(part.ranks.total for part in parts):
        return oddest
    whole = _joined(parts)
    reason, first = wording.reason(whole.places), whole.places[0]
    seen = replace(oddest, stuck=tuple(stuck_groups(whole)), stuck_context=wording.context(whole), phase=Phase.APP_RUN)
    if whole.ranks.here < whole.ranks.total or any(place.activity in _MAY_BE_WORKING for place in whole.places):
        return (
            seen
            if oddest.verdict is Verdict.HANG and first.activity not in _MAY_BE_WORKING
            else replace(
                seen, verdict=Verdict.INCONCLUSIVE, summary=f"cannot tell whether it is slow or stuck: {reason}"
            )
        )
    title = f"None of the {whole.ranks.total} ranks has moved for {whole.seconds:.0f} s"
    finding = Finding("stuck-app", title, Confidence.LIKELY, (), advice_for(whole))
    return replace(seen, verdict=Verdict.HANG, summary=f"your job hangs: {reason}", findings=(finding,))


def _joined(parts: Sequence[Standstill]) -> Standstill:
    nccl = next((part.nccl for part in parts if part.nccl), ())
    found = blame.ordered((place for part in parts for place in part.places), nccl)
    here = len({rank for part in parts for place in part.places for rank in place.ranks})
    ranks = Ranks(max(part.ranks.total for part in parts), here)
    return replace(
        parts[0],
        seconds=min(part.seconds for part in parts),
        places=found,
        nccl=nccl,
        ranks=ranks,
        gpus=(),
        may_end=False,
    )
