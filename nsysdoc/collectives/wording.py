"""The ranks that a dead job waited for, in plain words."""

from collections.abc import Sequence
from typing import NamedTuple

from nsysdoc.collectives.blame import Blame, Culprit, Mismatch, blame
from nsysdoc.model.answer import Stuck
from nsysdoc.model.collectives import WHOLE_JOB, Collectives, Operation
from nsysdoc.model.stacks import Frame, Origin
from nsysdoc.model.units import spans

_SHOWN = 24
_SAME_CALLS = "Every rank must call the same collectives, with the same shapes, in the same order."
_ADVICE = {
    Mismatch.NOT_LAUNCHED: "Find out what it did instead: see its own last lines of output, its loader, or a branch "
    "that only it took. While a job still hangs, `nsysdoc attach` shows the line.",
    Mismatch.NOT_FINISHED: "Its GPU, or an earlier kernel, did not get on. Look for Xid errors in `dmesg` on its node.",
    Mismatch.UNHEARD: "It died, froze or lost its node before it could speak. Look at its own log and its node.",
}


class TimeoutAccount(NamedTuple):
    sentence: str
    evidence: list[str]
    advice: str
    stuck: tuple[Stuck, ...]
    names_rank: bool
    is_certain: bool


def account_of(job: Collectives) -> TimeoutAccount | None:
    """None if no rank was inside a collective."""
    found = blame(job)
    if not (found.culprits or found.waiting):
        return None
    groups = _by_difference(found.culprits)
    stuck = [_stuck(_ranks(alike), _did(job, alike), alike[0].own, "") for alike in groups]
    awaited = who(_ranks(found.culprits)) if found.culprits else ""
    stuck += _waiting(job, found, awaited)
    heard = {state.rank for state in job.ranks}
    unheard = sorted(set(job.members.get(WHOLE_JOB, ())) - heard)
    evidence = [f"there is no {'dump from' if job.is_exact else 'line of'} {who(unheard)}"] if unheard else []
    if not groups:
        return TimeoutAccount(
            *_undecided(job, found, evidence), tuple(stuck[:_SHOWN]), names_rank=False, is_certain=False
        )
    first = found.culprits[0]
    evidence = [*(_detail(job, one) for one in found.culprits[:3]), *evidence]
    sentence = f"{who(_ranks(groups[0]))} {_did(job, groups[0])}"
    certain = job.is_exact and not unheard and first.difference is not Mismatch.ORDER
    advice = _ADVICE.get(first.difference, _SAME_CALLS)
    return TimeoutAccount(sentence, list(filter(None, evidence)), advice, tuple(stuck[:_SHOWN]), True, certain)


def who(ranks: Sequence[int]) -> str:
    runs = spans(ranks).split(", ")
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(runs[:6])}{f' and others, {len(ranks)} in all' * (len(runs) > 6)}"


def _ranks(culprits: Sequence[Culprit]) -> list[int]:
    return sorted(rank for one in culprits for rank in one.ranks)


def _by_difference(culprits: Sequence[Culprit]) -> list[list[Culprit]]:
    kinds = dict.fromkeys(one.difference for one in culprits)
    return [[one for one in culprits if one.difference is kind] for kind in kinds]


def _named(job: Collectives, operation: Operation) -> str:
    title = job.titles.get(operation.group, "")
    group = title if title not in ("", "undefined") else f"group {operation.group}" if operation.group else "its group"
    group = "the whole job" if operation.group == WHOLE_JOB else group
    if operation.peer is not None:
        return f"a {operation.kind} {'to' if operation.kind == 'send' else 'from'} rank {operation.peer}"
    return f"{operation.kind or 'collective'} {operation.number} of {group}"


def _did(job: Collectives, alike: Sequence[Culprit]) -> str:
    _, difference, operation, own = alike[0]
    name = _named(job, operation) if operation.peer is None else f"the other half of a {operation.kind}"
    name = "the operation that its group waited in" if len({_named(job, one.operation) for one in alike}) > 1 else name
    if own and difference is Mismatch.KIND:
        return f"launched {own.kind} in place of {name}"
    if own and difference in (Mismatch.SIZE, Mismatch.TYPE):
        theirs, usual = (own.sizes, operation.sizes) if difference is Mismatch.SIZE else (own.types, operation.types)
        return f"launched {name} with {difference}: {theirs}, not {usual}"
    if own and difference is Mismatch.ORDER:
        return f"launched {_named(job, own)} before {name}, and so in {difference}"
    return (
        f"never answered, while the others waited in {name}"
        if difference is Mismatch.UNHEARD
        else f"{difference} {name}"
    )


def _detail(job: Collectives, culprit: Culprit) -> str:
    operation, own, ranks = culprit.operation, culprit.own, who(culprit.ranks)
    at = f", at {_where(operation)}" if _where(operation) else ""
    if culprit.difference is Mismatch.NOT_FINISHED:
        return f"{ranks} launched {_named(job, operation)}{at}; the rest of that group finished it"
    last = f"; its last was {_named(job, own)}" if own and culprit.difference is Mismatch.NOT_LAUNCHED else ""
    return f"the others waited for {ranks} in {_named(job, operation)}{at}{last}"


def _undecided(job: Collectives, found: Blame, evidence: list[str]) -> tuple[str, list[str], str]:
    waiters = max(found.waiting.values(), key=len)
    name = _named(job, waiters[0].unfinished[0])
    if job.is_exact and not evidence:
        advice = (
            "That points to the network or a GPU, not to the program. Run it with NCCL_DEBUG=WARN, and see `dmesg`."
        )
        return f"every rank has launched {name} alike, and none has finished it", evidence, advice
    idle = sorted(state.rank for state in job.ranks if not state.unfinished)
    evidence += [f"{who(idle)} did not time out, and may be the one"] if idle else []
    advice = (
        "Give the logs of all nodes, or better the dumps of all ranks: ~/.cache/torch/comm_lib_trace_rank_* on each."
    )
    return (
        f"{who([state.rank for state in waiters])} waited in {name}, and this does not show for whom",
        evidence,
        advice,
    )


def _waiting(job: Collectives, found: Blame, awaited: str) -> list[Stuck]:
    """Groups that stand at the same line are one row."""
    rows: dict[object, tuple[Operation, list[int], set[str]]] = {}
    for state in (state for waiters in found.waiting.values() for state in waiters):
        operation = state.unfinished[0]
        row = rows.setdefault((operation.kind, _place(operation)), (operation, [], set()))
        row[1].append(state.rank)
        row[2].add(_named(job, operation))
    return [
        _stuck(
            sorted(ranks), f"waited in {min(names) if len(names) == 1 else one.kind or 'a collective'}", one, awaited
        )
        for one, ranks, names in rows.values()
    ]


def _place(operation: Operation | None) -> Frame | None:
    frames = operation.frames if operation else ()
    return next((frame for origin in Origin for frame in frames if frame.origin is origin), None)


def _where(operation: Operation) -> str:
    return f"{place.file}:{place.line} in {place.function}" if (place := _place(operation)) else ""


def _stuck(ranks: Sequence[int], does: str, operation: Operation | None, waits_for: str) -> Stuck:
    # Where a rank has launched its last operation is not where it stood.
    operation = None if does.startswith(str(Mismatch.NOT_LAUNCHED)) else operation
    place = _place(operation) or Frame("", "", 0)
    stack = tuple(f"{one.function} ({one.file}:{one.line})" for one in (operation.frames if operation else ()))
    kind = operation.kind if operation else ""
    return Stuck(
        tuple(ranks), (), place.file, place.line, place.function, kind, 0.0, who(ranks), does, "", stack, waits_for
    )
