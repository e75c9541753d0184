"""When a job was last seen to move, and what it has been doing since."""

from dataclasses import dataclass

from nsysdoc.model.process import Sample
from nsysdoc.model.stacks import Obstacle, Standstill
from nsysdoc.stacks.activity import SeenThread
from nsysdoc.stacks.movement import movement, threads_of
from nsysdoc.stacks.places import places_of
from nsysdoc.stacks.standstill import Stillness, stillness, working_threads

MIN_LOOKS = 3  # that all show the same, before that means anything


@dataclass(frozen=True)
class Still:
    """From the first to the latest of several whole looks that show no movement."""

    first: Sample
    latest: Sample
    threads: list[SeenThread]
    kind: Stillness

    @property
    def seconds(self) -> float:
        return self.latest.at - self.first.at

    @property
    def looks(self) -> int:
        return self.latest.look.number - self.first.look.number + 1 if self.latest.look and self.first.look else 0

    @property
    def uses_cpu(self) -> bool:
        return any(thread.hot for thread in self.threads)

    def described(self, at_least: float = 0.0) -> Standstill:
        look = self.latest.look
        assert look
        obstacles = (thread.process.obstacle for thread in self.threads if thread.process.obstacle)
        return Standstill(
            round(max(self.seconds, at_least), 1),
            places_of(self.threads, look.ranks, self.latest.nccl),
            self.latest.gpus,
            self.latest.nccl,
            look.ranks,
            min(obstacles, key=list(Obstacle).index, default=None),
            look.versions,
        )


@dataclass(frozen=True)
class Progress:
    moved_at: float | None = None  # the look that last showed movement,
    moved_after: float = 0.0  # and the one before it
    how: str = ""
    mover: int = 0  # the process that moved between the last two looks
    moving: bool = False  # whether anything did
    still: Still | None = None

    def within(self, seconds: float, now: float) -> bool:
        return self.moved_at is not None and now - self.moved_at <= seconds


class ProgressTracker:
    """Only looks in a row are compared, so thinning can never make progress appear."""

    def __init__(self) -> None:
        self._progress = Progress()
        self._previous: Sample | None = None
        self._first_still: Sample | None = None
        self._moved_between: tuple[int, ...] = ()
        self._unsettled_by: tuple[int, ...] = ()

    @property
    def relied_on(self) -> set[int]:
        return {
            *self._moved_between,
            *self._unsettled_by,
            *(s.number for s in (self._first_still, self._previous) if s),
        }

    def see(self, sample: Sample) -> Progress:
        if (look := sample.look) is None:
            return self._progress
        previous, self._previous, old = self._previous, sample, self._progress
        in_a_row = previous and previous.look and previous.look.number + 1 == look.number
        if previous and in_a_row and (moved := movement(previous, sample)):
            self._moved_between = previous.number, sample.number
            self._first_still = sample if look.whole else None
            self._progress = Progress(sample.at, previous.at, moved.how, moved.pid, moving=True)
        elif not look.whole:
            self._unsettled_by, self._first_still = (sample.number,), None
            self._progress = Progress(old.moved_at, old.moved_after, old.how)
        else:
            first = self._first_still = self._first_still or sample
            threads = working_threads(threads_of(first, sample))
            kind = stillness(threads, look.ranks, gpu_known=bool(sample.gpus))
            self._progress = Progress(old.moved_at, old.moved_after, old.how, still=Still(first, sample, threads, kind))
        return self._progress
