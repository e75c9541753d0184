"""Questions about the trials so far, which the search and the verdict must answer alike."""

import math
import re
from functools import cached_property

from nsysdoc.config import Matrix
from nsysdoc.diagnosis import changes, rules
from nsysdoc.diagnosis.false_starts import MAX_FALSE_STARTS, app_may_have_run, is_false_start
from nsysdoc.diagnosis.outcome import Outcome
from nsysdoc.diagnosis.scene import Scene
from nsysdoc.model.record import Record
from nsysdoc.model.terms import Phase, Verdict
from nsysdoc.model.trial import Plan, Purpose, Trial

MAX_CONFIRMATIONS = 8
REPEATS = 6  # a fault that shows only once in so many runs cannot be cornered


class History:
    def __init__(self, record: Record, matrix: Matrix) -> None:
        self.record, self.matrix = record, matrix
        self._scenes = {trial.number: Scene.of(record, trial) for trial in record.trials}
        self._matches: dict[int, list[rules.Match]] = {}
        self._runs: dict[tuple[object, ...], list[Trial]] = {}
        self.false_starts: list[Trial] = []  # they say nothing of what was tried, unless they keep coming
        streak = 0
        for trial in record.trials:
            streak = streak + 1 if is_false_start(trial) else 0
            if 0 < streak < MAX_FALSE_STARTS:
                self.false_starts.append(trial)
            elif not trial.cut_short:
                self._runs.setdefault(trial.plan.key, []).append(trial)
        self.one_offs = list(filter(None, map(self._one_off, self._runs.values())))
        for trial in self.one_offs:
            self._runs[trial.plan.key].remove(trial)

    def _one_off(self, runs: list[Trial]) -> Trial | None:
        """A cure's only failure, if it was not the fault being cured and never came back."""
        failed = [run for run in runs if not self.outcome(run).good]
        if len(failed) != 1 or len(runs) < REPEATS or not failed[0].plan.changes or not failed[0].plan.against:
            return None
        return failed[0] if self.got_past(failed[0], self.record.trials[failed[0].plan.against - 1]) else None

    def scene(self, trial: Trial) -> Scene:
        return self._scenes[trial.number]

    def outcome(self, trial: Trial) -> Outcome:
        return self.scene(trial).outcome

    def matches(self, trial: Trial) -> list[rules.Match]:
        if trial.number not in self._matches:
            self._matches[trial.number] = rules.matches(self.scene(trial))
        return self._matches[trial.number]

    def runs(self, plan: Plan) -> list[Trial]:
        return self._runs.get(plan.key, [])

    def followers(self, fault: Trial) -> list[Trial]:
        """The finished trials that changed something in search of a fault's cause."""
        skipped = (Purpose.CONTROL, Purpose.MATRIX)
        return [
            trial
            for trial in self.record.trials
            if trial.plan.against == fault.number and trial.plan.purpose not in skipped and not trial.cut_short
        ]

    @cached_property
    def subject(self) -> Trial:
        """The run of the user's own command that the verdict is about: one that failed, if any did."""
        runs = self.runs(self.record.trials[0].plan)
        first = runs[0] if runs else next((t for t in self.record.trials if t.cut_short), self.record.trials[0])
        if first.rest and len(runs) > 1 and all(self.outcome(run).good for run in runs[1:]):
            return runs[1]  # it was only slower than the control, and only once: a cold cache or a download
        return next((trial for trial in runs if not self.outcome(trial).good), first)

    @property
    def app_runs(self) -> int:
        return sum(app_may_have_run(trial) and not trial.plan.stand_in for trial in self.record.trials)

    def got_past(self, trial: Trial, fault: Trial) -> bool:
        """Whether a trial is rid of a fault: it worked, or it failed later or in another way."""
        new, old = self.outcome(trial), self.outcome(fault)
        if new.good or new.phase is None or old.phase is None:
            return new.good
        if new.phase is not old.phase:
            return new.phase.rank > old.phase.rank
        # A race in the app hangs one time and crashes the next, and is still the same fault.
        return new.phase is not Phase.APP_RUN and self._signature(trial) != self._signature(fault)

    def same_failure(self, trial: Trial, fault: Trial) -> bool:
        return self.outcome(trial) == self.outcome(fault) and trial.exit_code == fault.exit_code

    def _signature(self, trial: Trial) -> object:
        """How a failure looks, less all that differs from run to run."""
        said = "" if trial.app_started or trial.stall else re.sub(r"/\S+|0x\w+|\d+", "", trial.output[-600:])
        lost = [match.sighting.values.get("verb") for match in self.matches(trial) if "verb" in match.sighting.values]
        return trial.stall and trial.stall.kind, trial.report and trial.report.state, trial.exit_code, said, lost

    def tally(self, fault: Trial) -> tuple[int, int]:
        """Failures and runs, over all the plans that showed this fault at least once."""
        failed = total = 0
        for runs in self._runs.values():
            bad = sum(
                self.outcome(run).phase is self.outcome(fault).phase and not self.got_past(run, fault) for run in runs
            )
            if bad and runs[0].plan.purpose is not Purpose.CONTROL and (len(runs) > 1 or runs[0] is fault):
                failed, total = failed + bad, total + len(runs)
        return failed, total

    def passes_needed(self, fault: Trial, doubt: float) -> int:
        """How many good runs in a row leave at most `doubt` that the fault merely stayed away."""
        failed, total = self.tally(fault)
        if failed in (0, total):
            return 1
        return min(math.ceil(math.log(doubt) / math.log(1 - failed / total)), MAX_CONFIRMATIONS)

    def is_racy(self, fault: Trial) -> bool:
        verdict, phase = self.outcome(fault)
        return phase is Phase.APP_RUN and verdict in (Verdict.HANG, Verdict.CRASH, Verdict.FAILURE)

    def best_cure(self) -> Plan | None:
        """Of the changed commands that ran the user's app and never failed, the one that gives up least."""
        working = [
            runs[0].plan
            for runs in self._runs.values()
            if runs[0].plan.changes and not runs[0].plan.stand_in and not runs[0].plan.row
            if all(self.outcome(run).good for run in runs)
        ]
        return min(working, key=lambda plan: (changes.cost(plan.changes, self.matrix), len(plan.changes)), default=None)
