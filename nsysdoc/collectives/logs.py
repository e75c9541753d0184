"""What PyTorch's NCCL watchdog has printed of each rank. The ranks that print a timeout are those that waited."""

import re
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from nsysdoc.crashes.frames import python_frame
from nsysdoc.crashes.speakers import spoken
from nsysdoc.model.collectives import WHOLE_JOB, Collectives, Operation, RankState
from nsysdoc.model.stacks import Frame

TIMEOUT = re.compile(r"Watchdog caught collective|[Ll]ast enqueued (?:NCCL )?work")
TELLING = re.compile(
    r"ProcessGroupNCCL|\[PG |Rank \d|^#\d+ |#\d+ \S+ from |rank +: \d|exitcode"
)  # of a long log, these are kept
_GROUP = re.compile(r"\[PG (?:ID \d+ PG GUID )?([\w.-]{1,64})(?:\(([\w.-]{1,64})\))? Rank (\d{1,7})\]")
_WORK = re.compile(
    r"\[Rank (\d{1,7})\] Watchdog caught.*?SeqNum=(\d{1,18}), OpType=(\w{1,40})(?:, NumelIn=(\d{1,18}))?"
)
_COUNTS = re.compile(r"[Ll]ast enqueued (?:NCCL )?work: (-?\d{1,18}), last completed (?:NCCL )?work: (-?\d{1,18})")
_FRAME = re.compile(r"#\d+ (\S+) from (\S+\.py):(\d{1,9})$")
_LISTED_RANK = re.compile(r"\s*rank +: (\d{1,7}) \(local_rank")
_KINDS = {"allreduce": "all_reduce", "allgather": "all_gather", "_allgather_base": "_all_gather_base"}


class _Rank:
    def __init__(self) -> None:
        self.counts: dict[str, tuple[int, int]] = {}  # launched and finished, by group
        self.timed_out: dict[tuple[str | None, int], Operation] = {}  # by group, where its line names that, and number
        self.frames: list[Frame] = []

    def state(self, rank: int, *, names_groups: bool) -> RankState:
        counts = self.counts or {group or WHOLE_JOB * (not names_groups): (n, n - 1) for group, n in self.timed_out}
        unfinished = []
        for group, (launched, finished) in counts.items():
            number = max(finished, 0) + 1
            known = self.timed_out.get((group, number)) or self.timed_out.get((None, number)) or Operation("", number)
            unfinished += [replace(known, group=group, frames=tuple(self.frames))] * (launched >= number)
        return RankState(rank, {group: launched for group, (launched, _) in counts.items()}, tuple(unfinished))


def collectives_in(texts: Iterable[str]) -> Collectives | None:
    """None if no collective has timed out."""
    ranks: dict[int, _Rank] = defaultdict(_Rank)
    titles: dict[str, str] = {}
    heard, hides_ranks = {0}, False
    for text in filter(TIMEOUT.search, texts):
        hides_ranks |= "x across cluster]" in text  # Ray prints only one of many like lines
        frames: list[Frame] = []
        for who, line in spoken(text):
            group, work, counts = _GROUP.search(line), _WORK.search(line), _COUNTS.search(line)
            own = work[1] if work else group[3] if group and group[1] == WHOLE_JOB else None
            rank = who.rank if who.rank is not None else int(own) if own else None
            heard.update(filter(None, [rank]), map(int, _LISTED_RANK.findall(line)))
            if frame := _FRAME.match(line):
                frames.append(python_frame(frame[1], frame[2], int(frame[3])))
            elif rank is not None and "Stack trace of the failed collective" in line:
                frames = [] if ranks[rank].frames else ranks[rank].frames
            if group and group[2]:
                titles[group[1]] = group[2]
            if rank is not None and work:
                kind, number = work[3].lower(), int(work[2])
                operation = Operation("", number, _KINDS.get(kind, kind), work[4] or "")
                ranks[rank].timed_out[group[1] if group else None, number] = operation
            if rank is not None and group and counts:
                ranks[rank].counts.setdefault(group[1], (int(counts[1]), int(counts[2])))
    names_groups = any(one.counts for one in ranks.values())
    states = tuple(one.state(rank, names_groups=names_groups) for rank, one in sorted(ranks.items()))
    if not any(state.unfinished for state in states):
        return None
    members: dict[str, list[int]] = defaultdict(list)
    for state in states:
        for name in state.launched:
            members[name].append(state.rank)
    if WHOLE_JOB in members and not hides_ranks:
        members[WHOLE_JOB] = list(range(max(heard) + 1))
    return Collectives(states, {name: tuple(own) for name, own in members.items()}, titles)
