"""Choosing the next trials.

The search is written as if it ran its trials itself. In truth it only looks them up in the record, and the
first one that it misses is the next to run. So it starts afresh each time, never repeats a trial whose
result is known, and revises itself when a later trial shows that a fault comes and goes.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from nsysdoc.config import Settings
from nsysdoc.experiment import timeouts
from nsysdoc.experiment.history import FINAL_DOUBT, REPEATS, SEARCH_DOUBT, History
from nsysdoc.experiment.outcome import needs_control
from nsysdoc.experiment.reduce import smallest, without_spare
from nsysdoc.model.command import FLAG_EDITS, FOLLOW_FORKS, Change, Changes, Edit
from nsysdoc.model.record import Record
from nsysdoc.model.stacks import Obstacle
from nsysdoc.model.terms import Verdict
from nsysdoc.model.trial import Plan, Purpose, ReportState, Trial
from nsysdoc.nsys import changes, flags

MAX_FAULTS = 4  # cured one after the other
FEW_RUNS = 8  # of the user's program. Beyond these, a steady fault that has its cure is not looked into any further


@dataclass(frozen=True)
class Scope:
    max_runs: int
    full_matrix: bool = False
    repeat: int = 1  # runs of the user's command before it is called healthy
    collective: bool = False  # this is one rank of many, so the app must never be started again by itself


@dataclass(frozen=True)
class Next:
    plans: tuple[Plan, ...]  # none of them depends on another's outcome
    wanted_more_runs: bool = False


class _Missing(Exception):
    def __init__(self, *plans: Plan) -> None:
        self.plans = plans


class _OutOfRuns(Exception):
    pass


def next_trials(record: Record, settings: Settings, scope: Scope) -> Next:
    history = History(record, settings)
    wanted_more = False
    try:
        for step in (_Search.cure, _Search.corner_flags, _Search.get_full_log, _Search.climb_ladder):
            try:
                step(_Search(history, scope))
            except _OutOfRuns:
                wanted_more |= step is not _Search.corner_flags or history.app_runs >= scope.max_runs
    except _Missing as missing:
        return Next(missing.plans)
    return Next((), wanted_more)


def lossless_cure(record: Record, settings: Settings) -> Changes | Next:
    """What gets a stand-in past the first trial's fault and loses no trace data: none, or trials still to run."""
    try:
        return _Search(History(record, settings), Scope(0)).without_loss(record.trials[0], MAX_FAULTS)
    except _Missing as missing:
        return Next(missing.plans)


def foreseen(record: Record, settings: Settings, scope: Scope) -> Iterator[tuple[str, Plan]]:
    """The trials that can be told in advance, each with when it would be run."""
    yield "First, your command", Plan(Purpose.FIRST)
    yield (
        "If nsys fails before your program starts",
        Plan(Purpose.ALL_OFF, changes.flag_changes(record, settings), True),
    )
    yield "If that works, or the fault comes later", Plan(Purpose.STAND_IN, stand_in=True)
    if not scope.collective:
        yield "If your program fails or hangs", Plan(Purpose.CONTROL)
    yield from (("For NVIDIA's ladder", plan) for plan in ladder(record, settings) if scope.full_matrix)


def outlook(record: Record, settings: Settings, scope: Scope) -> tuple[float, list[str]]:
    """After a first trial that went wrong: about how many seconds the search will take, and its trials in words."""
    history = History(record, settings)
    first = history.subject
    if history.outcome(first).good or not first.app_started:
        return 0.0, []
    remedies = [changes.describe(remedy) for match in history.matches(first) for remedy in match.remedies]
    control = ["your program without nsys"] * needs_control(record, first)
    bisection = [
        "your command again",
        "every spare flag off",
        "halves of those flags, about three times",
        "the fix again",
    ]
    runs = min(len(control) + (len(remedies) or FEW_RUNS - 2), _Search(history, scope).runs_left())
    return runs * first.seconds, [*control, *(remedies or bisection)]


def ladder(record: Record, settings: Settings) -> list[Plan]:
    """NVIDIA's rows, each with its own flags in place of the user's."""
    cleared = tuple(Change(Edit.UNSET_FLAG, flag.name) for flag in record.command.flags)
    plans = []
    for rung in settings.ladder:
        own = tuple(Change(Edit.SET_FLAG, flag.name, flag.value) for flag in flags.parse(rung.flags)[0])
        name = " ".join((*rung.flags, *(settings.stand_in if rung.stand_in else ()))) or "default flags"
        plans.append(Plan(Purpose.LADDER, (*cleared, *own), rung.stand_in, row=name))
    return plans


class _Search:
    def __init__(self, history: History, scope: Scope) -> None:
        self._history, self._scope = history, scope
        self._record, self._settings = history.record, history.settings

    def _run(self, plan: Plan, index: int = 0) -> Trial:
        runs = self._history.runs(plan)
        if index < len(runs):
            return runs[index]
        if not plan.stand_in and self.runs_left() < 1:
            raise _OutOfRuns
        raise _Missing(self._timed(plan))

    def runs_left(self) -> int:
        outer = self._record.command.outer
        alone = (self._scope.collective or (outer and not outer.by_path)) and self._record.trials
        return 0 if alone or self._history.cannot_run_again else self._scope.max_runs - self._history.app_runs

    def _timed(self, plan: Plan) -> Plan:
        refused = any(t.standstill and t.standstill.obstacle is Obstacle.REFUSED for t in self._record.trials)
        early = (
            plan.stand_in and plan.against and not plan.row and not self._record.trials[plan.against - 1].app_started
        )
        return replace(plan, limits=timeouts.limits_for(self._history, plan), brief=bool(early), opens_stacks=refused)

    def _side_by_side(self, fault: Trial, plans: Sequence[Plan]) -> None:
        """Runs that share a TMPDIR would see each other at its lock, and that would look like another fault."""
        missing = {
            plan.key: plan for plan in plans if not self._history.runs(plan) and (plan.stand_in or self.runs_left() > 0)
        }
        at_lock = fault.snapshot and fault.snapshot.lock
        if len(missing) > 1 and not (
            at_lock and sum(not any(c.edit is Edit.TMPDIR for c in p.changes) for p in missing.values()) > 1
        ):
            raise _Missing(*map(self._timed, missing.values()))

    def _can_afford(self, fault: Trial) -> bool:
        return self._history.app_runs < FEW_RUNS or self._history.stayed_away(fault)

    def _judged(self, plan: Plan, index: int = 0) -> Trial:
        """A run, and the control too if its outcome depends on one."""
        trial = self._run(plan, index)
        if needs_control(self._record, trial) and not (plan.changes and self._good(trial)):
            self._run(Plan(Purpose.CONTROL, against=trial.number))
        return trial

    def _good(self, trial: Trial) -> bool:
        return self._history.works(trial)

    def _cures(self, fault: Trial, extra: Changes, purpose: Purpose, stand_in: bool, *, fully: bool = False) -> bool:
        plan = Plan(purpose, _joined(fault.plan.changes, extra), stand_in, fault.number)
        count = max(self._history.passes_needed(fault, SEARCH_DOUBT), len(self._history.runs(plan)))
        runs = (self._run(plan, index) for index in range(count))
        return all(self._good(run) if fully else self._history.got_past(run, fault) for run in runs)

    def cure(self) -> None:
        for index in range(self._scope.repeat):
            self._judged(Plan(Purpose.REPEAT if index else Purpose.FIRST), index)
            if not self._good(self._history.subject):
                self._solve(self._history.subject, 1)
                break
        subject = self._history.subject
        if self._good(subject) and subject.report and subject.report.unseen_ranges:
            self._run(Plan(Purpose.VERIFY, FOLLOW_FORKS, against=subject.number))
        best = self._history.best_cure()
        if best and changes.traces_nothing(self._record, best.changes, self._settings):
            for added in changes.added_tracers(self._record, self._settings)[:1]:
                self._run(replace(best, purpose=Purpose.VERIFY, changes=(*best.changes, added)))
        # The cheapest command that has worked may have done so only once, and by luck.
        while best := self._history.best_cure():
            if self._verified(replace(best, purpose=Purpose.VERIFY), self._history.subject) is None:
                break

    def _solve(self, fault: Trial, depth: int) -> bool:
        """Cure a fault and any that it hid. False if another cure of the fault before it is worth trying."""
        for remedy in self._candidates(fault):
            plan = Plan(Purpose.VERIFY, _joined(fault.plan.changes, remedy), against=fault.number)
            failed = self._verified(plan, fault)
            if failed is None:
                if depth > 1 or {change.edit for change in remedy} == {Edit.UNTRACE}:  # some of it may be needless
                    without_spare(plan.changes, lambda fewer: self._good(self._run(replace(plan, changes=fewer))))  # noqa: B023
                return True
            if self._history.got_past(failed, fault):
                further = self._history.outcome(failed).phase is not self._history.outcome(fault).phase
                if (depth < MAX_FAULTS and self._solve(failed, depth + 1)) or further:
                    return True
        return any(match.sign.hopeless for match in self._history.matches(fault))

    def _verified(self, plan: Plan, fault: Trial) -> Trial | None:
        """Run a plan as often as it takes to believe in it, and return the run that failed, if any."""
        seen = any(match.sign.mechanism_seen and match.rule.explains for match in self._history.matches(fault))
        twice = self._history.is_racy(fault) and self._can_afford(fault) and not seen
        count = max(self._history.passes_needed(fault, FINAL_DOUBT), 1 + twice)
        runs = (self._judged(plan, index) for index in range(max(count, len(self._history.runs(plan)))))
        return next((run for run in runs if not self._good(run)), None)

    def _candidates(self, fault: Trial) -> Iterator[Changes]:
        """What the evidence points to; then whatever a bisection finds."""
        verdict, phase = self._history.outcome(fault)
        matches = self._history.matches(fault)
        if phase is None or verdict is Verdict.INCONCLUSIVE:
            return
        flags_matter, stand_in = True, False
        if phase.before_app and not any(match.rule.about_line for match in matches):
            self._side_by_side(fault, [self._all_off(fault), *self._likely_trials(fault)])
            flags_matter, stand_in = self._without_app_and_flags(fault)
        # No change can be credited with the end of a fault that may have come by chance.
        certain = stand_in or any(
            match.sign.mechanism_seen or match.rule.stated or match.sign.hopeless for match in matches
        )
        if not certain and not self._comes_back(fault):
            return
        yield from self._remedies(fault, stand_in)
        if not any(match.sign.hopeless for match in matches) and (stand_in or self._comes_back(fault)):
            yield from self._by_bisection(fault, stand_in or self._shows_with_stand_in(fault), flags_matter)

    def _likely_trials(self, fault: Trial) -> list[Plan]:
        """For a fault at start-up: those that will be needed whatever the first of them shows."""
        matches, made = self._history.matches(fault), fault.plan.changes
        if remedy := next((remedy for match in matches for remedy in match.remedies), None):
            direct = len(remedy) == 1 and matches[0].sign.mechanism_seen and not self._is_dear
            return [Plan(Purpose.VERIFY if direct else Purpose.REMEDY, _joined(made, remedy), not direct, fault.number)]
        if any(match.sign.hopeless for match in matches):
            return []
        groups = itertools.islice(filter(None, self._suspects(fault, False)), 2)
        return [Plan(Purpose.BISECT, _joined(made, group), True, fault.number) for group in groups]

    @property
    def _is_dear(self) -> bool:
        """Whether the user's command is to be run only on a cure that a stand-in has shown."""
        return bool(self._scope.collective or self._record.command.outer or self._record.server)

    def _remedies(self, fault: Trial, stand_in: bool) -> Iterator[Changes]:
        for remedy in (remedy for match in self._history.matches(fault) for remedy in match.remedies):
            # One change is tried on the user's command at once: that run is needed anyway if it works.
            if (len(remedy) == 1 or remedy[0].edit in FLAG_EDITS) and not (stand_in and self._is_dear):
                yield remedy
            else:
                yield from self._bisected(fault, remedy, stand_in, Purpose.REMEDY)

    def _by_bisection(self, fault: Trial, stand_in: bool, flags_matter: bool) -> Iterator[Changes]:
        for with_stand_in in (True, False) if stand_in else (False,):
            found = False
            for group in self._suspects(fault, flags_matter or not with_stand_in):
                for remedy in self._bisected(fault, group, with_stand_in, Purpose.BISECT):
                    found = True
                    yield remedy
            if not found:  # only a cure of the stand-in that failed the user's app calls for a second round
                break

    def _all_off(self, fault: Trial) -> Plan:
        off = _joined(fault.plan.changes, changes.flag_changes(self._record, self._settings, fault.plan.changes))
        return Plan(Purpose.ALL_OFF, off, True, fault.number, full_log=not self._has_full_log())

    def _without_app_and_flags(self, fault: Trial) -> tuple[bool, bool]:
        """NVIDIA's first questions: do the flags matter, and does a stand-in show the fault?"""
        bare = self._run(self._all_off(fault))
        if not self._history.got_past(bare, fault):
            return False, True  # with the user's flags the stand-in could only fail too
        return True, self._shows_with_stand_in(fault)

    def _shows_with_stand_in(self, fault: Trial) -> bool:
        trial = self._run(Plan(Purpose.STAND_IN, fault.plan.changes, True, fault.number))
        return self._history.outcome(trial) == self._history.outcome(fault) and self._history.shows(trial, fault)

    def _comes_back(self, fault: Trial) -> bool:
        """Repeat the failing command: twice if it fails steadily, else until there is a rate to go by."""
        failures = 0
        for index in range(REPEATS):
            full_log = index in (1, 2) and not self._has_full_log()  # not every time: it may be what hides a race
            plan = replace(fault.plan, purpose=Purpose.REPEAT, against=fault.number, full_log=full_log)
            failures += self._history.shows(self._run(plan, index), fault)
            if failures >= 2 and index in (1, 3, 4, 5):
                return True
        return False

    def _suspects(self, fault: Trial, flags_matter: bool) -> Iterator[Changes]:
        """Groups of changes to try all at once, those that give up least first."""
        record, settings = self._record, self._settings
        off = changes.flag_changes(record, settings, fault.plan.changes) if flags_matter else ()
        spare = tuple(change for change in off if changes.price(change, settings).cost < changes.ESSENTIAL)
        shields = changes.shields(record, settings, fault)
        libraries = changes.library_removals(record, Edit.DROP)
        variables = changes.variable_removals(record, settings, Edit.DROP)
        phase = self._history.outcome(fault).phase
        in_app, missing = bool(phase and phase.in_app), changes.additions(record, settings)
        yield changes.pointed_to((*libraries, *variables, *missing) if in_app else (*shields, *missing), fault)
        if in_app:  # each trial is a run of the user's app, so the groups are few
            yield from (spare, (*libraries, *variables), (*shields, *changes.process_state(record), *missing))
        else:
            yield from (shields, spare, (*changes.process_state(record), *missing), libraries, variables)
        if flags_matter:
            yield from ((added,) for added in changes.added_tracers(record, settings))
        yield (*changes.private_tmpdir(record), *changes.process_state(record), *spare, *libraries, *variables)
        if flags_matter:
            yield from ((change,) for change in spare)  # turning all off may have undone what hides the fault
            yield off

    def _bisected(self, fault: Trial, group: Changes, stand_in: bool, purpose: Purpose) -> Iterator[Changes]:
        """The least part of a group that cures the fault, if the whole of it does."""
        for _ in range(3):
            if not group:
                return
            whole = Plan(purpose, _joined(fault.plan.changes, group), stand_in, fault.number)
            if self._cures(fault, group, purpose, stand_in):
                yield self._least(fault, whole, group)
                return
            # Taking all variables away may break the app in a new way. Put back the one that it needs.
            broken = self._run(whole)
            new = (
                not self._history.same_failure(broken, fault)
                and broken.exit_code is not None
                and not self._good(broken)
            )
            if not new or len(group) == 1 or any(change.edit is not Edit.DROP for change in group):
                return
            needed = smallest(group, lambda part: self._breaks_like(broken, fault, part))  # noqa: B023
            group = tuple(change for change in group if change != needed[-1])

    def _least(self, fault: Trial, whole: Plan, group: Changes) -> Changes:
        fully = self._good(self._run(whole))

        def foresee(parts: list[Changes]) -> None:
            plans = [replace(whole, changes=_joined(fault.plan.changes, part)) for part in parts]
            self._side_by_side(fault, plans if whole.stand_in else [])

        return smallest(
            group, lambda part: self._cures(fault, part, whole.purpose, whole.stand_in, fully=fully), foresee=foresee
        )

    def _breaks_like(self, broken: Trial, fault: Trial, part: Changes) -> bool:
        trial = self._run(replace(broken.plan, changes=_joined(fault.plan.changes, part)))
        return self._history.same_failure(trial, broken)

    def without_loss(self, fault: Trial, faults_left: int) -> Changes:
        record, settings = self._record, self._settings
        groups = (
            *(remedy for match in self._history.matches(fault) for remedy in match.remedies),
            changes.shields(record, settings, fault),
            (*changes.process_state(record), *changes.additions(record, settings)),
        )
        for group in (group for group in groups if all(changes.keeps_all_data(change) for change in group)):
            for remedy in self._bisected(fault, group, True, Purpose.REMEDY):
                trial = self._run(Plan(Purpose.REMEDY, _joined(fault.plan.changes, remedy), True, fault.number))
                if trial.app_started:
                    return trial.plan.changes
                if faults_left and (more := self.without_loss(trial, faults_left - 1)):
                    return more
        return ()

    def corner_flags(self) -> None:
        """Once turning flags off has cured the fault: the fewest that still fail, and what else they need."""
        best, fault = self._history.best_cure(), self._history.subject
        on = changes.flag_changes(self._record, self._settings)
        guilty = tuple(change for change in on if best and change in best.changes)
        settled = any(match.remedies and match.sign.mechanism_seen for match in self._history.matches(fault))
        if not best or len(guilty) != len(best.changes) or settled:
            return
        stand_in = bool(self._history.runs(Plan(Purpose.STAND_IN, stand_in=True))) and self._shows_with_stand_in(fault)

        if not stand_in and not self._history.stayed_away(fault):
            self._scope = dataclasses.replace(self._scope, max_runs=min(self._scope.max_runs, FEW_RUNS))

        def fails_with(kept: Changes) -> bool:
            return not self._cures(fault, tuple(c for c in on if c not in kept), Purpose.REDUCE, stand_in)

        smallest(_joined(guilty, on), fails_with, first_likely=True)
        if self._history.is_racy(fault):
            for group in (
                changes.library_removals(self._record, Edit.DROP),
                changes.variable_removals(self._record, self._settings, Edit.DROP),
            ):
                if group and self._cures(fault, group, Purpose.ENVIRONMENT, stand_in, fully=True):
                    smallest(group, lambda part: self._cures(fault, part, Purpose.ENVIRONMENT, stand_in, fully=True))
                    break

    def _has_full_log(self) -> bool:
        return any(trial.plan.full_log and not self._good(trial) for trial in self._record.trials)

    def get_full_log(self) -> None:
        """NVIDIA's support wants the full log of a failing run."""
        fault = self._history.subject
        tries = sum(trial.plan.full_log for trial in self._record.trials)
        if (
            not self._history.times_seen(fault)
            or self._has_full_log()
            or tries >= (1 if self._history.stayed_away(fault) else 3)
        ):
            return
        failed = [trial for trial in self._record.trials if self._history.same_failure(trial, fault)]
        plan = next((trial.plan for trial in failed if trial.plan.stand_in), fault.plan)
        if fault.report and fault.report.state is ReportState.STREAM_ONLY:
            plan = replace(plan, stand_in=True)  # without its importer, nsys takes minutes over a large app's libraries
        known = any(match.rule.explains and match.sign.mechanism_seen for match in self._history.matches(fault))
        if plan.stand_in or not known:
            plan = replace(plan, purpose=Purpose.REPEAT, against=fault.number, full_log=True)
            self._run(plan, len(self._history.runs(plan)))

    def climb_ladder(self) -> None:
        rows = ladder(self._record, self._settings) if self._scope.full_matrix else ()
        missing = [replace(plan, against=self._history.subject.number) for plan in rows if not self._history.runs(plan)]
        of_app = [plan for plan in missing if not plan.stand_in][: max(self.runs_left(), 0)]
        if batch := [self._timed(plan) for plan in missing if plan.stand_in or plan in of_app]:
            raise _Missing(*batch)


def _joined(first: Changes, second: Changes) -> Changes:
    return tuple(dict.fromkeys((*first, *second)))
