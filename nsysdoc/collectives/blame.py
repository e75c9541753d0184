"""Following the waits from group to group, to the ranks that wait for nobody. The time is linear in the input."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nsysdoc.model.collectives import Collectives, Operation, RankState
from nsysdoc.model.terms import Term

_SAME_SIZE = ("all_reduce", "allreduce", "broadcast", "reduce", "_all_gather_base", "_reduce_scatter_base")


class Mismatch(Term):
    """How a rank differs from those that wait for it, the most telling first."""

    KIND = "another operation"
    SIZE = "another size"
    TYPE = "another type"
    NOT_LAUNCHED = "never launched"
    NOT_FINISHED = "never finished"
    UNHEARD = "nothing is known of it"
    ORDER = "another order"


class Culprit(NamedTuple):
    ranks: tuple[int, ...]
    difference: Mismatch
    operation: Operation  # as the others launched it
    own: Operation | None = None  # what it launched in that place, or else last


class Blame(NamedTuple):
    culprits: list[Culprit]  # none where all that are known have launched the same and still wait
    waiting: dict[tuple[str, int], list[RankState]]  # the other ranks, by the operation at which they stand


def blame(job: Collectives) -> Blame:
    states = {state.rank: state for state in job.ranks}
    at: dict[tuple[str, int], list[RankState]] = defaultdict(list)
    for state in (state for state in job.ranks if state.unfinished):
        at[_key(state.unfinished[0], state.rank)].append(state)
    found = [culprit for waiters in at.values() for culprit in _culprits(job, states, waiters)]
    # One that cannot be heard is blamed only if no other is; so is a circle.
    for tier in (list(Mismatch)[:3], [Mismatch.NOT_LAUNCHED, Mismatch.NOT_FINISHED], [Mismatch.UNHEARD]):
        if culprits := _once_each([one for one in found if one.difference in tier]):
            break
    else:
        culprits = _once_each([one for one in found if one.difference is Mismatch.ORDER])
        culprits = sorted(culprits, key=lambda one: len(one.ranks))[:1]
    named = {rank for one in culprits for rank in one.ranks}
    waiting = {key: [state for state in waiters if state.rank not in named] for key, waiters in at.items()}
    return Blame(culprits, {key: waiters for key, waiters in waiting.items() if waiters})


def behind(counts: Mapping[str, Mapping[int, int]]) -> list[int]:
    """From how many operations each member has launched in each group: those behind, that are ahead nowhere."""
    launched: dict[int, dict[str, int]] = defaultdict(dict)
    unfinished: dict[int, list[Operation]] = defaultdict(list)
    for group, of_members in counts.items():
        least = min(of_members.values(), default=0)
        for member, count in of_members.items():
            launched[member][group] = count
            unfinished[member] += [Operation(group, least + 1)] * (count > least)
    ranks = tuple(RankState(member, launched[member], tuple(unfinished[member])) for member in launched)
    culprits = blame(Collectives(ranks, {group: tuple(members) for group, members in counts.items()})).culprits
    return sorted(rank for one in culprits for rank in one.ranks if one.difference is Mismatch.NOT_LAUNCHED)


def _key(operation: Operation, rank: int) -> tuple[str, int]:
    """A send and its receive have the same."""
    if operation.peer is None:
        return operation.group, operation.number
    ends = (rank, operation.peer) if operation.kind == "send" else (operation.peer, rank)
    return f"{operation.group} {ends[0]}", ends[1]


def _culprits(job: Collectives, states: Mapping[int, RankState], waiters: list[RankState]) -> Iterator[Culprit]:
    operation, here = waiters[0].unfinished[0], {state.rank for state in waiters}
    members = job.members.get(operation.group, ()) if operation.peer is None else (operation.peer,)
    if operation.peer is None and (odd := _mismatch(operation, [states[rank] for rank in members if rank in states])):
        yield odd
        return
    absent: dict[Mismatch | None, list[int]] = defaultdict(list)
    for rank in (rank for rank in members if rank not in here):
        absent[_why_absent(states.get(rank), operation)].append(rank)
    if absent.keys() == {None}:
        yield Culprit(tuple(sorted(here)), Mismatch.NOT_FINISHED, operation, operation)
    for difference, ranks in absent.items():
        if difference and (difference is not Mismatch.UNHEARD or (len(absent) == 1 and len(ranks) <= len(states) / 2)):
            state = states.get(ranks[0])
            own = next(iter(state.unfinished or state.finished[-1:]), None) if state else None
            yield Culprit(tuple(ranks), difference, operation, own)


def _why_absent(state: RankState | None, operation: Operation) -> Mismatch | None:
    """None if it has finished that operation."""
    if state is None:
        return Mismatch.UNHEARD
    if operation.peer is None and state.launched.get(operation.group, 0) >= operation.number:
        own = (one.number for one in state.unfinished if one.group == operation.group and one.peer is None)
        if next(own, operation.number + 1) > operation.number:
            return None
    return Mismatch.ORDER if state.unfinished else Mismatch.NOT_LAUNCHED


def _mismatch(operation: Operation, members: list[RankState]) -> Culprit | None:
    """A rank that has launched something else may even have finished that."""
    wanted = operation.group, operation.number, None
    own = {
        state.rank: one
        for state in members
        for one in reversed((*state.unfinished, *state.finished))
        if (one.group, one.number, one.peer) == wanted and one.kind
    }
    aspects = {Mismatch.KIND: "kind", Mismatch.SIZE: "sizes", Mismatch.TYPE: "types"}
    for difference, aspect in list(aspects.items())[: 3 if operation.kind in _SAME_SIZE else 1]:
        alike: dict[str, list[int]] = defaultdict(list)
        for rank, one in own.items():
            alike[getattr(one, aspect)].append(rank)
        alike.pop("", None)
        if len(alike) > 1:
            usual, *odd = sorted(alike.values(), key=lambda ranks: (-len(ranks), ranks[0]))
            return Culprit(tuple(odd[-1]), difference, own[usual[0]], own[odd[-1][0]])
    return None


def _once_each(culprits: list[Culprit]) -> list[Culprit]:
    """A rank may be missed in several groups at once."""
    named: set[int] = set()
    kept = []
    for one in sorted(
        culprits, key=lambda one: (list(Mismatch).index(one.difference), one.operation.peer is not None, one.ranks)
    ):
        if new := tuple(sorted(set(one.ranks) - named)):
            named.update(new)
            kept.append(one._replace(ranks=new))
    return kept
