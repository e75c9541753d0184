"""When the program was last seen to get on."""

from dataclasses import dataclass

from nsysdoc.model.process import Role, Sample


@dataclass(frozen=True)
class Progress:
    moved_at: float | None = None
    how: str = ""

    def within(self, seconds: float, now: float) -> bool:
        return self.moved_at is not None and now - self.moved_at <= seconds


class ProgressTracker:
    """Only samples in a row are compared, so thinning can never make progress appear."""

    def __init__(self) -> None:
        self.relied_on: set[int] = set()
        self._progress = Progress()
        self._previous: Sample | None = None

    def see(self, sample: Sample) -> Progress:
        previous, self._previous = self._previous, sample
        if previous and previous.number + 1 == sample.number and previous.phase.in_app and sample.phase.in_app:
            started = {app.pid for app in sample.living(Role.APP)} - {process.pid for process in previous.processes}
            if started or sample.output != previous.output:
                self._progress = Progress(sample.at, "it starts processes" if started else "it prints")
                self.relied_on = {previous.number, sample.number}
        return self._progress
