"""Merging the looks at a job's nodes, or at its ranks, into one record, which is then judged like any other.

Nodes that stand alike are kept once, with the ranks of all, so that the time to judge does not grow with the job.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from nsysdoc.faults.core.replay import replayed
from nsysdoc.model.process import NODE_STEP, Process, Role, Sample, Thread
from nsysdoc.model.record import Record, Source
from nsysdoc.model.recording import Action, Criteria, Event, Recording
from nsysdoc.model.stacks import Activity, Clues, Look, Ranks
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import Plan, Purpose, Trial
from nsysdoc.model.units import duration
from nsysdoc.stuck.progress import MIN_LOOKS, ProgressTracker

MAX_APART = 120.0  # seconds between two looks at one standstill
_CLOCKS = 2.0  # by so much may the clocks of two nodes differ
_MAX_KINDS = 24


class NodeLook(NamedTuple):
    record: Record
    looks: tuple[Sample, Sample, Sample]  # the first of its standstill, and the last two
    ranks: Ranks
    own: tuple[int, ...]  # its ranks
    gone: tuple[int, ...]
    kind: object  # equal for nodes that stand alike

    @property
    def span(self) -> tuple[float, float]:
        """By the wall clock."""
        began = self.record.trials[0].began
        return began + self.looks[0].at, began + self.looks[-1].at


def node_look(record: Record) -> NodeLook | None:
    """None for a record that has not seen any ranks for long enough."""
    trial = record.trials[0] if record.trials else None
    if not (trial and trial.recording and trial.began and trial.snapshot):
        return None
    until = min(
        (event.sample for event in trial.recording.events if event.action is Action.INTERRUPTED), default=math.inf
    )
    taken = (one for one in trial.recording.samples if one.look and one.phase is Phase.APP_RUN and one.number <= until)
    tracker = ProgressTracker()
    seen = [(one, tracker.see(one)) for one in taken]
    looks = [one for one, then in seen if not then.waits or then.waits.job.now is one]  # less those passed over
    if len(looks) < MIN_LOOKS or not looks[-1].look or not (ranks := looks[-1].look.ranks).total:
        return None
    _, progress = seen[-1]
    first = min(progress.still.first, looks[-3], key=lambda one: one.at) if progress.still else looks[-3]
    own = tuple(sorted({app.rank for app in looks[-1].living(Role.APP) if app.rank is not None}))
    places = trial.standstill.places if trial.standstill and progress.still else ()
    gone = tuple(rank for place in places if place.activity is Activity.EXITED for rank in place.ranks)
    index = {rank: number for number, rank in enumerate(own)}
    stands = tuple((one.file, one.line, one.waits_in, tuple(map(index.get, one.ranks))) for one in places)
    kind = len(own), progress.still and progress.still.end, stands
    return NodeLook(record, (first, looks[-2], looks[-1]), ranks, own, gone, kind)


def why_apart(nodes: Sequence[NodeLook], *, taken_at_once: bool = False) -> str:
    """Why these are not looks at one job at one time. Empty if they are."""
    if len({(node.ranks.job, node.ranks.total) for node in nodes}) > 1:
        return "they are of different jobs"
    ranks = [rank for node in nodes for rank in node.own]
    if len(set(ranks)) < len(ranks):
        return "some show the same rank"
    if taken_at_once:
        return ""
    first_end = min(node.span[1] for node in nodes)
    if (gap := max(node.span[0] for node in nodes) - first_end) > MAX_APART:
        return f"they were taken {duration(gap)} apart"
    return "their ranks did not run at the same time" if max(map(_started, nodes)) > first_end + _CLOCKS else ""


def _started(node: NodeLook) -> float:
    trial, pids = node.record.trials[0], {app.pid for app in node.looks[-1].processes if app.rank is not None}
    last = trial.snapshot or node.looks[-1]
    return trial.began + min((last.at - app.age for app in last.processes if app.pid in pids and app.age), default=0.0)


def merged(nodes: Sequence[NodeLook], criteria: Criteria) -> Record:
    nodes = sorted(nodes, key=lambda node: node.own)
    by_kind: dict[object, list[NodeLook]] = {}
    for node in nodes:
        by_kind.setdefault(node.kind, []).append(node)
    kinds = sorted(by_kind.values(), key=len)[:_MAX_KINDS]  # the rare ones matter, and the others then count as unseen
    seen = [node for kind in kinds for node in kind]
    hosts: dict[str, tuple[int, ...]] = {}
    for node in nodes:
        hosts[node.record.host.name] = (*hosts.get(node.record.host.name, ()), *node.own, *node.gone)
    gone = tuple(sorted(rank for node in seen for rank in node.gone))
    ranks = replace(nodes[0].ranks, here=sum(len(node.own) for node in seen) + len(gone), gone=gone, nodes=hosts)
    still = [node for node in nodes if node.record.trials[0].standstill] or nodes
    whole = min(node.looks[2].at - node.looks[0].at for node in still)
    times = (0.0, whole - min(whole / 2, *(node.looks[2].at - node.looks[1].at for node in nodes)), whole)
    samples = tuple(_sample(kinds, step, times, ranks) for step in range(3))
    first = kinds[0][0].record
    environments = (f"{name}={value}" for node in nodes for name, value in node.record.host.environment.items())
    trial = Trial(1, Plan(Purpose.FIRST), first.trials[0].command, round(whole, 2), began=first.trials[0].began)
    recording = Recording(criteria, samples, (Event(Action.LEFT, 3, 3),))
    trial = replace(trial, recording=recording, secret_sources=tuple((one,) for one in dict.fromkeys(environments)))
    command = replace(first.command, nsys="", flags=(), outer=None)
    return Record(Source.ATTACH, command, replace(first.host, rank=None), (replayed(trial),))


def _sample(kinds: Sequence[Sequence[NodeLook]], step: int, times: Sequence[float], ranks: Ranks) -> Sample:
    parts = [kind[0].looks[step] for kind in kinds]
    looks = [part.look for part in parts if part.look]
    processes = [one for number, kind in enumerate(kinds) for one in _processes(kind, number, step, times)]
    gpus = [
        replace(gpu, uses=tuple(replace(use, pid=use.pid + number * NODE_STEP) for use in gpu.uses))
        for number, part in enumerate(parts)
        for gpu in part.gpus
    ]
    told = next((part for part in parts if part.nccl or part.nccl_lost), parts[0])  # NCCL answers for all nodes
    clues = next(
        (part.clues for part in parts if replace(part.clues, meetings=(), shared_memory=None) != Clues()),
        parts[0].clues,
    )
    return Sample(
        round(times[step], 3),
        Phase.APP_RUN,
        tuple(processes),
        look=Look(
            step + 1, all(one.whole for one in looks), any(one.paused for one in looks), ranks, looks[0].versions
        ),
        gpus=tuple(gpus),
        nccl=told.nccl,
        nccl_lost=told.nccl_lost,
        clues=replace(clues, meetings=tuple(itertools.chain.from_iterable(part.clues.meetings for part in parts))),
        number=step + 1,
    )


def _processes(kind: Sequence[NodeLook], number: int, step: int, times: Sequence[float]) -> Iterator[Process]:
    node, offset = kind[0], number * NODE_STEP
    last = node.looks[2].threads_by_id()
    own_time = node.looks[2].at - node.looks[step].at
    share = (times[2] - times[step]) / own_time if own_time else 1.0

    def moved(thread: Thread) -> Thread:
        """Its counters grow at the rate at which they did, in the time that the merged looks are apart."""
        end = last.get(thread.tid, thread)
        counts = {
            name: getattr(end, name) - math.ceil((getattr(end, name) - getattr(thread, name)) * share)
            for name in ("read", "written", "faults")
        }
        cpu, owner = round(end.cpu - (end.cpu - thread.cpu) * share, 3), thread.owner and thread.owner + offset
        return replace(thread, tid=thread.tid + offset, owner=owner, cpu=cpu, **counts)

    for process in node.looks[step].living(Role.APP):
        place = node.own.index(process.rank) if process.rank in node.own and process.rank is not None else None
        yield replace(
            process,
            pid=process.pid + offset,
            ppid=process.ppid + offset,
            session=0,
            threads=tuple(map(moved, process.threads)),
            channels=tuple(replace(one, peers=tuple(pid + offset for pid in one.peers)) for one in process.channels),
            alike_ranks=() if place is None else tuple(other.own[place] for other in kind[1:]),
        )
