"""Questions about the trials so far, which the search and the verdict must answer alike."""

import re
from functools import cached_property

from msgspec.structs import replace

from nsysdoc.config import Settings
from nsysdoc.experiment import claims
from nsysdoc.experiment.luck import Tally
from nsysdoc.experiment.outcome import command_of, control_of, is_nsys_doing, outcome
from nsysdoc.faults.core import catalog
from nsysdoc.faults.core.evidence import Evidence
from nsysdoc.model.command import Changes
from nsysdoc.model.record import Record
from nsysdoc.model.stacks import Standstill
from nsysdoc.model.terms import Phase, Verdict
from nsysdoc.model.trial import Outcome, Plan, Purpose, StopReason, Trial
from nsysdoc.nsys import changes
from nsysdoc.nsys.false_starts import MAX_FALSE_STARTS, app_may_have_run, is_false_start

REPEATS = 6  # a fault that shows only once in so many runs cannot be cornered


class History:
    def __init__(self, record: Record, settings: Settings) -> None:
        self.record, self.settings = record, settings
        self.control = control_of(record)
        self._outcomes = {trial.number: outcome(record, trial) for trial in record.trials}
        self._matches: dict[int, list[catalog.Match]] = {}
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
        failed = [run for run in runs if not self.works(run)]
        if len(failed) != 1 or len(runs) < REPEATS or not failed[0].plan.changes or not failed[0].plan.against:
            return None
        return failed[0] if self.got_past(failed[0], self.record.trials[failed[0].plan.against - 1]) else None

    def outcome(self, trial: Trial) -> Outcome:
        return self._outcomes[trial.number]

    def works(self, trial: Trial) -> bool:
        """Whether nsys did its part, up to and beyond the point of the failure that this trial follows up."""
        if not trial.plan.against or not trial.plan.changes:
            return self.outcome(trial).good
        fault = self.record.trials[trial.plan.against - 1]
        return claims.ran_past(trial, self.outcome(trial), fault, self.outcome(fault).phase)

    def evidence(self, trial: Trial) -> Evidence:
        return Evidence(self.record, trial, self.outcome(trial), command_of(self.record, trial), self.control)

    def matches(self, trial: Trial) -> list[catalog.Match]:
        if trial.number not in self._matches:
            self._matches[trial.number] = catalog.matches(self.evidence(trial))
        return self._matches[trial.number]

    def runs(self, plan: Plan) -> list[Trial]:
        return self._runs.get(plan.key, [])

    @cached_property
    def experiments(self) -> list[Trial]:
        """The finished trials under nsys, but for NVIDIA's ladder."""
        runs = (run for runs in self._runs.values() for run in runs if not run.plan.is_control and not run.plan.row)
        return sorted(runs, key=lambda run: run.number)

    def followers(self, fault: Trial) -> list[Trial]:
        """Those that were run in search of a fault's cause."""
        return [trial for trial in self.experiments if trial.plan.against == fault.number]

    @cached_property
    def subject(self) -> Trial:
        """The run of the user's own command that the verdict is about: one that failed, if any did."""
        trials = self.record.trials
        runs = self.runs(trials[0].plan) or [next((trial for trial in trials if trial.cut_short), trials[0])]
        first = runs[0]
        if first.stop_reason and len(runs) > 1 and [run for run in runs if not self.outcome(run).good] == [first]:
            runs = runs[1:]  # it was only slower than the control, and only once: a cold cache or a download
        failed = (run for run in runs if self.outcome(run).verdict is not Verdict.HEALTHY)
        return min(failed, key=lambda run: self.outcome(run).good, default=runs[0])

    @cached_property
    def standstill(self) -> Standstill | None:
        """Where the user's command stood, if it did not get on: from the run that shows the most of that."""
        subject = self.subject
        verdict, phase = self.outcome(subject)
        fault_elsewhere = is_nsys_doing(subject) or subject.stop_reason is StopReason.WORKING
        if verdict is Verdict.HEALTHY or phase is not Phase.APP_RUN or not subject.standstill or fault_elsewhere:
            return None
        alike = (
            [self.control]
            if verdict is Verdict.APP_PROBLEM
            else [t for t in self.experiments if self.shows(t, subject)]
        )
        seen = (trial.standstill for trial in (subject, *alike) if trial and trial.standstill)
        best = next((one for one in seen if not one.obstacle), subject.standstill)
        tasks = self.control.tasks if self.control and verdict is Verdict.APP_PROBLEM else ()
        launches = [trial.standstill for trial in self.runs(Plan(Purpose.LOCATE)) if trial.standstill]
        best = replace(best, places=(*tasks, *(launches[0].places[:1] if launches else ()), *best.places))
        return best if best.places and (subject.stall or best.seconds >= 1) else None

    @property
    def app_runs(self) -> int:
        own = [trial for trial in self.record.trials if not trial.plan.stand_in]
        return self.record.earlier_runs + (len(own) if self.record.command.outer else sum(map(app_may_have_run, own)))

    @property
    def has_full_log(self) -> bool:
        """Of a run that failed."""
        return any(trial.plan.full_log and not self.works(trial) for trial in self.record.trials)

    def got_past(self, trial: Trial, fault: Trial) -> bool:
        """Whether a trial is rid of a fault: it worked, or it failed later or in another way."""
        new, old = self.outcome(trial), self.outcome(fault)
        if new.good or new.phase is None or old.phase is None:
            return claims.ran_past(trial, new, fault, old.phase)
        if new.verdict is Verdict.INCONCLUSIVE:
            return claims.ran_past(trial, new, fault, old.phase) or (old.phase.before_app and trial.app_started)
        if new.phase is not old.phase:
            return new.phase.rank > old.phase.rank
        # A race in the app hangs one time and crashes the next, and is still the same fault.
        return new.phase is not Phase.APP_RUN and self._signature(trial) != self._signature(fault)

    def shows(self, trial: Trial, fault: Trial) -> bool:
        """Whether a trial was seen to have this fault too."""
        new = self.outcome(trial)
        failed = not new.good and new.verdict is not Verdict.INCONCLUSIVE
        return failed and new.phase is self.outcome(fault).phase and not self.got_past(trial, fault)

    def times_seen(self, fault: Trial) -> int:
        return sum(self.shows(trial, fault) for trial in self.experiments)

    def stayed_away(self, fault: Trial) -> bool:
        return any(self.outcome(run).verdict is Verdict.HEALTHY for run in self.runs(fault.plan))

    def rate(self, fault: Trial) -> Tally:
        """Of the very same command."""
        runs = self.runs(fault.plan)
        failed = (not new.good or new == self.outcome(fault) for new in map(self.outcome, runs))
        return Tally(len(runs) if self.cannot_run_again else sum(failed), len(runs))

    @cached_property
    def cannot_run_again(self) -> bool:
        """Whether later runs fail as the program then does without nsys, in a way in which the first did not."""
        if not (self.control and self.control.exit_code):
            return False
        if not (first := self.subject).app_started or self.outcome(first).good:
            return False
        later = [
            t for t in self.experiments if self.outcome(t).verdict is Verdict.APP_PROBLEM and t.number > first.number
        ]
        # A change may only have let it get as far as a fault of its own, unless the first run had got further still.
        return any(not trial.plan.changes or (first.exit_code == 0 and first.log.app_ended) for trial in later)

    def same_failure(self, trial: Trial, fault: Trial) -> bool:
        return self.outcome(trial) == self.outcome(fault) and trial.exit_code == fault.exit_code

    def _signature(self, trial: Trial) -> object:
        """How a failure looks, less all that differs from run to run."""
        said = "" if trial.app_started or trial.stall else re.sub(r"/\S+|0x\w+|\d+", "", trial.output[-600:])
        lost = [match.sign.values.get("verb") for match in self.matches(trial) if "verb" in match.sign.values]
        return trial.stall and trial.stall.kind, trial.report and trial.report.state, trial.exit_code, said, lost

    def tally(self, fault: Trial) -> Tally:
        """Of all the commands that have had the fault."""
        failed = total = 0
        for runs in self._runs.values():
            bad = sum(self.shows(run, fault) for run in runs)
            if bad and not runs[0].plan.is_control and (len(runs) > 1 or runs[0] is fault):
                failed, total = failed + bad, total + len(runs)
        return Tally(failed, total)

    def only_under_nsys(self, fault: Trial) -> bool:
        """Whether the program was healthy without nsys, and too often for that to be luck."""
        alone = [self.outcome(run).verdict for run in self.runs(Plan(Purpose.CONTROL))]
        return set(alone) == {Verdict.HEALTHY} and self.tally(fault).rules_out_luck(len(alone))

    def is_racy(self, fault: Trial) -> bool:
        verdict, phase = self.outcome(fault)
        return phase is Phase.APP_RUN and verdict in (Verdict.HANG, Verdict.CRASH, Verdict.FAILURE)

    def programs_cure(self) -> Plan | None:
        """For a program that hangs by itself: a changed command with which it is healthy."""
        plans = (Plan(Purpose.VERIFY, remedy) for remedy in self.programs_remedies())
        healthy = (runs[0] for plan in plans if (runs := self.runs(plan)) and self.works(runs[0]))
        return next((run.plan for run in healthy if self.outcome(run).verdict is Verdict.HEALTHY), None)

    def programs_remedies(self) -> list[Changes]:
        is_own = self.outcome(self.subject).verdict is Verdict.APP_PROBLEM
        return [
            remedy
            for match in self.matches(self.subject)
            if is_own and match.rule.names_hang
            for remedy in match.remedies
        ]

    def best_cure(self, passes: int = 1) -> Plan | None:
        """Of the changed commands that ran the user's app so often and never failed, the one that gives up least."""
        subject = self.outcome(self.subject)
        if subject.good or subject.verdict is Verdict.INCONCLUSIVE or self.cannot_run_again:
            return None
        if self.times_seen(self.subject) == 1 and self.stayed_away(self.subject):
            return None  # the unchanged command works as well
        working = [
            runs[0].plan
            for runs in self._runs.values()
            if runs[0].plan.changes and not runs[0].plan.stand_in and not runs[0].plan.row
            if len(runs) >= passes and all(map(self.works, runs))
        ]

        def worth(plan: Plan) -> tuple[bool, int, int]:
            useless = changes.traces_nothing(self.record, plan.changes, self.settings)
            return useless, changes.cost(plan.changes, self.settings), len(plan.changes)

        return min(working, key=worth, default=None)
