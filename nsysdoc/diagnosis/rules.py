"""Known faults: the rules of configs/rules.yaml, applied to a trial."""

import importlib
import re
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from nsysdoc.config import Strict, default_matrix, load
from nsysdoc.diagnosis import changes
from nsysdoc.diagnosis.scene import Scene, Sighting
from nsysdoc.model.command import Change, Changes, Edit
from nsysdoc.model.terms import Phase, Verdict
from nsysdoc.nsys import line

_FAULTS = (Verdict.HANG, Verdict.CRASH, Verdict.FAILURE, Verdict.NO_REPORT, Verdict.INCOMPLETE_REPORT)


class Rule(Strict, frozen=True):
    """See the head of configs/rules.yaml."""

    id: str
    title: str
    advice: str
    seen_as: str
    verdicts: tuple[Verdict, ...] = _FAULTS
    phases: tuple[Phase, ...] = ()
    sign: str = ""
    says: str = ""
    prints: str = ""
    remedies: tuple[tuple[Change, ...], ...] = ()
    explains: bool = True
    reported: bool = False
    about_line: bool = False


class Match(NamedTuple):
    rule: Rule
    sighting: Sighting
    remedies: list[Changes]

    def fill(self, template: str, **values: str) -> str:
        text = template.format_map(defaultdict(str, self.sighting.values | values))
        return " ".join(text.split())


@cache
def rules() -> tuple[Rule, ...]:
    return load("rules.yaml", tuple[Rule, ...])


def matches(scene: Scene) -> list[Match]:
    """In the order of the rules, which is the order of importance."""
    found = []
    for rule in rules():
        if sighting := _sighting(rule, scene):
            remedies = [*sighting.remedies, *(_applicable(remedy, scene) for remedy in rule.remedies)]
            found.append(Match(rule, sighting, [remedy for remedy in remedies if remedy]))
    return found


def _sighting(rule: Rule, scene: Scene) -> Sighting | None:
    if scene.outcome.verdict not in rule.verdicts or (rule.phases and scene.outcome.phase not in rule.phases):
        return None
    if rule.sign:
        module, _, name = rule.sign.partition(".")
        sighting: Sighting | None = getattr(importlib.import_module(f"nsysdoc.diagnosis.signs.{module}"), name)(scene)
        return sighting
    speaker, text = ("nsys said", scene.said) if rule.says else ("the output holds", scene.trial.output)
    for row in text.splitlines():
        if re.search(rule.says or rule.prints, row):
            return Sighting([f"{speaker}: {row.strip()[:240]}"])
    return None


def _applicable(remedy: Changes, scene: Scene) -> Changes:
    """A rule's remedy, fitted to this machine and less the flags that the command does not have."""
    fitted: list[Change] = []
    for change in remedy:
        if change.edit is Edit.TMPDIR:
            fitted += changes.private_tmpdir(scene.record)
        elif change.edit is Edit.UNTRACE:
            fitted += [change] if change.name in line.tracers(scene.command, default_matrix()) else []
        elif change.edit is not Edit.UNSET_FLAG or scene.command.value(change.name):
            fitted.append(change)
    return tuple(fitted)
