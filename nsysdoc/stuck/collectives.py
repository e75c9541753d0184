"""Which ranks the others wait for: those that are gone, and those that NCCL counts as behind."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nsysdoc.collectives.blame import behind
from nsysdoc.model.stacks import Activity, Launched
from nsysdoc.stuck.leads import JobThreads


class Lag(NamedTuple):
    behind: Launched
    ahead: list[Launched]  # of the same communicator and operation


def lags(counts: Sequence[Launched]) -> Iterator[Lag]:
    """Counts can be compared only within one communicator."""
    for key in dict.fromkeys((one.group, one.operation) for one in counts):
        least, *ahead = sorted((one for one in counts if (one.group, one.operation) == key), key=lambda one: one.count)
        if ahead:
            yield Lag(least, ahead)


def pids_behind(counts: Sequence[Launched]) -> set[int]:
    """NCCL does not list the processes of a large majority, so one number stands for each such group."""
    peers = {peer: number for number, peer in enumerate(peer for one in counts for peer in one.peers)}
    by_group: dict[str, dict[int, int]] = {}
    for index, one in enumerate(counts, 1):
        members = [peers[peer] for peer in one.peers] or [-index]
        by_group.setdefault(f"{one.group} {one.operation}", {}).update(dict.fromkeys(members, one.count))
    awaited = behind(by_group)
    return {peer.pid for peer, number in peers.items() if number in awaited and not peer.node}


def missing_ranks(job: JobThreads) -> list[int]:
    """Those that were started here, and have ended while others still wait in a collective."""
    present, here = {process.rank for process in job.processes.values() if process.rank is not None}, job.ranks.here
    waits = any(lead.doing.activity in (Activity.COLLECTIVE, Activity.GPU) for lead in job.main_leads)
    if job.ranks.nodes:
        return list(job.ranks.gone) if waits else []
    if not present or len(present) >= here or not waits:
        return []
    first = min(present) // here * here  # launchers fill one node after the other
    expected = set(range(first, first + here))
    return sorted(expected - present) if present <= expected else []
