"""When a job was last seen to advance, and which of its leads have been held up since."""

from dataclasses import dataclass, field

from nsysdoc.model.process import Sample
from nsysdoc.model.stacks import Activity, Obstacle, Place, Standstill
from nsysdoc.stuck.activity import SeenThread
from nsysdoc.stuck.blame import lead_places, stuck_places
from nsysdoc.stuck.leads import JobThreads
from nsysdoc.stuck.waits import End, Path, Waits, unanswered

MIN_LOOKS = 3  # that all show the same, before that means anything
_MAX_PASSED = 8  # failed looks in a row that are kept in the recording


@dataclass(frozen=True)
class Still:
    """From the first to the latest of several looks at which the same leads were held up, or all were idle."""

    first: Sample
    waits: Waits
    paths: list[Path]
    end: End  # of the lead that is worst off
    alone: bool  # no other lead advances meanwhile

    @property
    def latest(self) -> Sample:
        return self.waits.job.now

    @property
    def seconds(self) -> float:
        return self.latest.at - self.first.at

    @property
    def looks(self) -> int:
        return self.latest.look.number - self.first.look.number + 1 if self.latest.look and self.first.look else 0

    @property
    def threads(self) -> list[SeenThread]:
        """Those along the waits."""
        return list({thread: None for path in self.paths for thread in path.threads})

    @property
    def stirs(self) -> bool:
        """Whether anything in the job computes, or any of the user's code has written since."""
        written = {tid: thread.written for tid, thread in self.first.threads_by_id().items()}
        return any(t.hot or (t.own_frames and t.now.written != written.get(t.now.tid)) for t in self.waits.job.all)

    def described(self, at_least: float = 0.0) -> Standstill:
        latest, look = self.latest, self.latest.look
        assert look
        obstacles = (thread.process.obstacle for thread in self.threads if thread.process.obstacle)
        servers = (lead for lead in self.waits.job.leads if lead.doing.activity is Activity.IDLE)
        return Standstill(
            round(max(self.seconds, at_least), 1),
            stuck_places(self.paths, self.waits),
            may_end=not self.end.is_hang,
            unanswered=max(map(unanswered, servers), default=0.0),
            gpus=latest.gpus,
            nccl=latest.nccl,
            nccl_lost=latest.nccl_lost,
            clues=latest.clues,
            ranks=look.ranks,
            obstacle=min(obstacles, key=list(Obstacle).index, default=None),
            versions=look.versions,
        )


@dataclass(frozen=True)
class Progress:
    moved_at: float | None = None  # the look at which every lead had last advanced or was idle,
    moved_after: float = 0.0  # and the one before it
    moving: bool = False  # that is the latest look
    still: Still | None = None
    waits: Waits | None = None
    paths: dict[SeenThread, Path] = field(default_factory=dict)  # of each lead

    def within(self, seconds: float, now: float) -> bool:
        return self.moved_at is not None and now - self.moved_at <= seconds

    @property
    def is_calm(self) -> bool:
        return self.moving or bool(self.still and self.still.end is End.IDLE and self.still.looks >= MIN_LOOKS)

    @property
    def needs_gpu(self) -> bool:
        """Whether a lead stood at one place, so that only the GPU's figures can have shown its advance."""
        return any(
            lead.before and lead.before.frames == lead.now.frames and lead.doing.activity is not Activity.IDLE
            for lead in self.paths
        )

    def lead_places(self) -> tuple[Place, ...]:
        return lead_places(self.paths, self.waits) if self.waits else ()


class ProgressTracker:
    def __init__(self) -> None:
        self._progress = Progress()
        self._recent: list[Sample] = []  # the last three looks
        self._passed: list[Sample] = []  # the failed looks since
        self._may_end: End | None = None  # of a lasting standstill that was no hang at the latest look
        self._held: set[int] = set()
        self._began: list[Sample] = []  # the looks around the start of the standstill
        self._moved: list[Sample] = []
        self._paused: list[Sample] = []  # without these, a thread that was paused would seem to have woken

    @property
    def relied_on(self) -> set[int]:
        return {sample.number for sample in (*self._recent, *self._passed, *self._began, *self._moved, *self._paused)}

    def see(self, sample: Sample) -> Progress:
        if sample.look is None:
            return self._progress
        self._paused = [*self._paused[-1:], sample] if sample.look.paused else self._paused
        around, old = [*self._recent[-2:], sample], self._progress
        if len(around) < 2:
            self._recent = around
            return old
        previous = around[-2]
        waits = Waits(JobThreads(previous, sample), _woken(old.still.first if old.still else previous, sample))
        paths = {lead: waits.follow(lead) for lead in waits.job.leads}
        held = {lead.now.tid: path for lead, path in paths.items() if path.end.order > End.IDLE.order}
        # A look in which a reading failed neither ends a standstill nor lengthens it: it is passed over, so that the
        # next is compared with the one before. One that paused threads must count, or they would seem to have woken.
        if old.still and self._held & held.keys() and not (sample.look.whole or sample.look.paused):
            self._passed = [*self._passed, sample][-_MAX_PASSED:]
            return old
        passed, self._passed, self._recent = self._passed, [], around
        advancing = any(path.end is End.ADVANCES for path in paths.values())
        # What may be a chore ends a standstill, so that no job is ended for relying on it. It proves no health.
        moving = advancing and not held and not any(path.by_a_chore for path in paths.values())
        in_a_row = bool(previous.look and previous.look.number + len(passed) + 1 == sample.look.number)
        moved_at, moved_after, still = old.moved_at, old.moved_after, None
        may_end, self._may_end = self._may_end, None
        if advancing and not held:
            if moving and in_a_row:  # so that thinning a recording can never make progress appear
                self._moved, moved_at, moved_after = [*around, *passed], sample.at, previous.at
        elif paths and (sample.look.whole or not held):
            lasts = bool(old.still and (self._held & held.keys() or not (held or self._held)))
            # A lead that comes to wait for a lock later must not hide behind one whose wait may yet end.
            locked = (lead for lead, path in paths.items() if path.end.is_hang and lead.doing.activity is Activity.LOCK)
            blocked = {lead.now.tid for lead in locked}
            lasts &= bool(old.still and old.still.end.is_hang) or blocked <= self._held
            self._held, self._began = (self._held & held.keys(), self._began) if lasts else (set(held), around)
            first = old.still.first if old.still and lasts else previous
            kept = [held[tid] for tid in held if tid in self._held] or list(paths.values())
            end = _worst(kept, advancing)
            # All the time so far would count towards a hang, so one look alone cannot turn a wait into one.
            until_now = may_end if lasts and end.is_hang else None
            still = Still(first, waits, kept, until_now or end, alone=not advancing)
            if (in_a_row or may_end) and still.looks >= MIN_LOOKS and not end.is_hang:
                self._may_end = end
        self._progress = Progress(moved_at, moved_after, moving, still, waits, paths)
        return self._progress


def _worst(paths: list[Path], others_advance: bool) -> End:
    """Beside leads that advance, one that waits for nothing may yet be given work, unless it is amid some."""

    def is_blocked(lead: SeenThread) -> bool:
        return lead.in_step or lead.doing.activity in (Activity.LOCK, Activity.STOPPED)

    doubtful = [others_advance and not is_blocked(next(iter(path.threads))) for path in paths]
    ends = (End.SLEEP if doubt and path.end.is_hang else path.end for path, doubt in zip(paths, doubtful, strict=True))
    return max(ends, key=lambda end: end.order)


def _woken(first: Sample, now: Sample) -> set[int]:
    earlier = first.threads_by_id()
    return {tid for tid, thread in now.threads_by_id().items() if earlier.get(tid, thread).switches != thread.switches}
