"""One trial as a rule sees it, and what a rule can make of it."""

from dataclasses import dataclass, field

from nsysdoc.diagnosis.outcome import Outcome, command_of, outcome
from nsysdoc.model.command import Changes, Command
from nsysdoc.model.process import Sample
from nsysdoc.model.record import Host, Record
from nsysdoc.model.trial import StallKind, Trial


@dataclass(frozen=True)
class Scene:
    record: Record
    trial: Trial
    outcome: Outcome
    command: Command  # as this trial ran it

    @classmethod
    def of(cls, record: Record, trial: Trial) -> "Scene":
        return cls(record, trial, outcome(record, trial), command_of(record, trial))

    @property
    def host(self) -> Host:
        return self.record.host

    @property
    def snapshot(self) -> Sample:
        return self.trial.snapshot or Sample(0.0, self.trial.phase)

    @property
    def said(self) -> str:
        """nsys's own words. Once the app has started the two share their output, so only the log counts."""
        return "\n".join([*(() if self.trial.app_started else (self.trial.output,)), *self.trial.log.errors])

    def stalled(self, *kinds: StallKind) -> bool:
        return bool(self.trial.stall and self.trial.stall.kind in kinds)


@dataclass(frozen=True)
class Sighting:
    evidence: list[str] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)  # for the rule's title, advice and remedies
    culprits: list[str] = field(default_factory=list)
    remedies: list[Changes] = field(default_factory=list)  # tried before the rule's own
    proven: bool = False  # the cause itself was seen, so no trial has to show it
    hopeless: bool = False  # beyond its remedies no command line can cure it, so nothing is bisected


def last_lines(text: str, count: int) -> list[str]:
    return [line.strip()[:240] for line in text.splitlines() if line.strip()][-count:]
