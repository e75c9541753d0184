"""Telling a stuck run from a slow one, from samples alone. The same code runs live and on a recording."""

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from nsysdoc.config import default_settings
from nsysdoc.faults.core.catalog import families
from nsysdoc.faults.core.family import Condition, Conditions
from nsysdoc.faults.core.moment import Moment, runnable
from nsysdoc.model.process import NSYS_ROLES, Process, Role, Sample
from nsysdoc.model.recording import Criteria
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import Stall, StopReason
from nsysdoc.model.views import NO_SESSION, Views
from nsysdoc.stuck.progress import Progress, ProgressTracker

IDLE_SHARE = 0.08  # of one core
IDLE_SLACK = 0.035  # CPU time comes in ticks of 10 ms


class Stop(NamedTuple):
    reason: StopReason
    held: float


@dataclass(frozen=True)
class Status:
    """What the samples so far show."""

    sample: Sample
    progress: Progress = field(default_factory=Progress)
    stalls: tuple[Stall, ...] = ()  # the most telling first
    stop: Stop | None = None  # why a program that has not stalled need not be watched any longer
    phase_began: float = 0.0
    app_began: float | None = None

    @property
    def stall(self) -> Stall | None:
        return self.stalls[0] if self.stalls else None

    @property
    def seconds_in_phase(self) -> float:
        return self.sample.at - self.phase_began

    @property
    def seconds_in_app(self) -> float:
        return 0.0 if self.app_began is None else self.sample.at - self.app_began


class StallDetector:
    """Takes a job's samples in order. Evidence is believed in about a second; time limits are the fallback."""

    def __init__(self, criteria: Criteria) -> None:
        self.status = Status(Sample(0.0, Phase.PREFLIGHT))
        limits = default_settings().limits
        self._limits = replace(limits, **{k: v for k, v in criteria.limits.items() if k in limits.__struct_fields__})
        self._criteria = criteria
        self._parts: dict[int, _Part] = {}
        self._progress = ProgressTracker()

    @property
    def relied_on(self) -> set[int]:
        """The numbers of the samples without which a replay would not come to the same status."""
        starts = (start.number for part in self._parts.values() for start in part.since.values())
        return {number - back for number in starts for back in range(3)} | self._progress.relied_on

    def see(self, sample: Sample) -> Status:
        job, before = Views(sample), self.status
        progress = self._progress.see(sample)
        views = job.sessions()
        if sample.phase.in_app and sample.living(Role.APP):
            views[NO_SESSION] = job.program()
        self._parts = {number: self._parts.get(number) or _Part(number) for number in views}
        lasted = [
            found for number, view in views.items() for found in self._lasted(self._parts[number], view, progress)
        ]
        lasted.sort(key=lambda found: (not found.condition.proven, found.order))
        stops = (
            Stop(meaning, found.held) for found in lasted if isinstance(meaning := found.condition.meaning, StopReason)
        )
        self.status = Status(
            sample,
            progress,
            tuple(found.stall for found in lasted if not isinstance(found.condition.meaning, StopReason)),
            next(stops, None),
            before.phase_began if sample.phase is before.sample.phase else sample.at,
            sample.at if before.app_began is None and not sample.phase.before_app else before.app_began,
        )
        return self.status

    def _lasted(self, part: "_Part", view: Sample, progress: Progress) -> list["_LastedCondition"]:
        """The conditions of one part that have lasted for long enough."""
        watched = view.living(Role.APP) if view.phase.in_app else []
        watched = watched or view.living(*(Role if view.phase.before_app else NSYS_ROLES))
        previous, idle = part.advance(view, watched)
        now = Moment(view, previous, self._limits, watched, idle, part.phase_began, self._criteria, progress)
        holding = {condition: order for order, conditions in _conditions(part.number) for condition in conditions(now)}
        part.since = {condition: part.since.get(condition, _Start(view.at, view.number)) for condition in holding}
        lasted = []
        for condition, order in holding.items():
            held = view.at - (part.since[condition].at if condition.since is None else condition.since)
            if held >= condition.after:
                stall = Stall(
                    str(condition.meaning), view.phase, round(view.at, 2), round(held, 2), condition.proven, part.number
                )
                lasted.append(_LastedCondition(condition, order, held, stall))
        return lasted


class _Start(NamedTuple):
    at: float
    number: int


class _LastedCondition(NamedTuple):
    condition: Condition
    order: int
    held: float
    stall: Stall


class _Part:
    """What is remembered of one session, or of the program."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.since: dict[Condition, _Start] = {}
        self.phase_began = 0.0
        self._previous: Sample | None = None
        self._burn = 0.0

    def advance(self, view: Sample, watched: list[Process]) -> tuple[Sample, bool]:
        """Returns the view before this one, and whether the watched processes have been idle since."""
        previous, self._previous = self._previous or view, view
        if view.phase is not previous.phase or previous is view:
            self.since, self.phase_began = {}, view.at
        before = {process.pid: process for process in previous.processes}
        used = sum(max(p.cpu - before[p.pid].cpu, 0) if p.pid in before else p.cpu for p in watched)
        # A leaky bucket: it forgives the odd tick, and a long rest earns no credit.
        self._burn = max(self._burn + used - IDLE_SHARE * (view.at - previous.at), 0)
        burning, self._burn = self._burn > IDLE_SLACK, min(self._burn, IDLE_SLACK)
        # On loaded cores a thread can want the CPU for a long time without getting a tick of it.
        in_a_row = view.number - previous.number <= 1
        starved = in_a_row and any(runnable(p) & runnable(before[p.pid]) for p in watched if p.pid in before)
        return previous, not burning and not starved


def _conditions(part: int) -> list[tuple[int, Conditions]]:
    return [
        (order, conditions)
        for order, family in enumerate(families())
        for conditions in (family.program_conditions if part == NO_SESSION else family.session_conditions)
    ]
