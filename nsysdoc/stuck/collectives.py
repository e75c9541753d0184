"""Which ranks the others wait for: those that are gone, and those that NCCL counts as behind."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nsysdoc.model.stacks import Activity, Launched
from nsysdoc.stuck.leads import JobThreads


class Lag(NamedTuple):
    behind: Launched
    ahead: list[Launched]  # of the same communicator and operation


def lags(counts: Sequence[Launched]) -> Iterator[Lag]:
    """Counts can be compared only within one communicator."""
    for key in dict.fromkeys((one.group, one.operation) for one in counts):
        behind, *ahead = sorted((one for one in counts if (one.group, one.operation) == key), key=lambda one: one.count)
        if ahead:
            yield Lag(behind, ahead)


def pids_behind(counts: Sequence[Launched]) -> set[int]:
    return {peer.pid for lag in lags(counts) for peer in lag.behind.peers if not peer.node}


def missing_ranks(job: JobThreads) -> list[int]:
    """Those that were started here, and have ended while others still wait in a collective."""
    present, here = {process.rank for process in job.processes.values() if process.rank is not None}, job.ranks.here
    waits = any(lead.doing.activity in (Activity.COLLECTIVE, Activity.GPU) for lead in job.main_leads)
    if not present or len(present) >= here or not waits:
        return []
    first = min(present) // here * here  # launchers fill one node after the other
    expected = set(range(first, first + here))
    return sorted(expected - present) if present <= expected else []
