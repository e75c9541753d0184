"""The answer, as a pure function of the record."""

from collections.abc import Iterator

from nsysdoc.config import Matrix
from nsysdoc.diagnosis import changes, wording
from nsysdoc.diagnosis.fix import fix_of
from nsysdoc.diagnosis.history import History
from nsysdoc.diagnosis.outcome import control_of, needs_control
from nsysdoc.diagnosis.rules import Match
from nsysdoc.diagnosis.scene import last_lines
from nsysdoc.model.answer import Answer
from nsysdoc.model.command import FLAG_EDITS, Change, Changes, Edit
from nsysdoc.model.record import Record, Source
from nsysdoc.model.terms import Confidence, Finding, Verdict
from nsysdoc.model.trial import Plan, Purpose, StallKind, Trial
from nsysdoc.nsys.log import AWAITED

_NSYS_CHATTER = ("Collecting data", "Generating '", "Generated:", "Processing events", "/")
_GROUPS = {
    Edit.TMPDIR: "TMPDIR and nsys's files in it",
    Edit.HIDE_LIBRARY: "optional libraries such as NVML",
    Edit.SIGNALS: "inherited signal settings",
    Edit.LIMIT: "resource limits",
}


def diagnose(record: Record, matrix: Matrix) -> Answer:
    if not record.trials:
        return Answer(Verdict.INCONCLUSIVE, None, "stopped before the first trial", stopped_by=record.stopped_by)
    return _Case(History(record, matrix)).answer()


class _Case:
    def __init__(self, history: History) -> None:
        self._history, self._record, self._matrix = history, history.record, history.matrix
        self._subject = history.subject
        self._best = None if history.outcome(self._subject).good else history.best_cure()
        self._faults = self._chain()
        self._cure = self._best.changes if self._best else self._faults[-1].plan.changes

    def _chain(self) -> list[Trial]:
        """The user's fault, then each one that curing the one before uncovered."""
        chain = [self._subject]
        tried = [t for t in self._record.trials if t.plan.purpose is Purpose.VERIFY or not t.plan.stand_in]
        followed = {trial.plan.against for trial in self._record.trials}
        for trial in tried:
            made = set(trial.plan.changes)
            on_the_way = made < set(self._best.changes) if self._best else True
            uncovered = trial.number in followed or (not self._best and trial.plan.purpose is Purpose.VERIFY)
            if on_the_way and uncovered and made > set(chain[-1].plan.changes) and not trial.cut_short:
                failed = not self._history.outcome(trial).good
                chain += [trial] if failed and self._history.got_past(trial, chain[-1]) else []
        return chain

    def answer(self) -> Answer:
        history = self._history
        verdict, phase = history.outcome(self._subject)
        findings: list[Finding] = []
        culprits: list[str] = []
        explained = history.outcome(self._subject).good
        ends = [*(fault.plan.changes for fault in self._faults[1:]), self._cure]
        for fault, made in zip(self._faults, ends, strict=True):
            cure = tuple(change for change in made if change not in fault.plan.changes)
            found, blamed, known = self._about(fault, cure)
            findings, culprits = findings + found, culprits + blamed
            explained |= known and fault is self._subject
        findings += self._after_cure()
        summary = wording.headline(history, self._subject)
        failed, total = self._rate(self._subject)
        if 0 < failed < total and verdict is not Verdict.HEALTHY:
            summary += f"; failed {failed} of {total}"
        # With no trials to go by, only a time limit that ran out leaves it open whether there is a fault at all.
        stall = self._subject.stall
        unsettled = self._record.source is Source.DIAGNOSE or bool(stall and not stall.proven)
        if not explained and verdict is not Verdict.INCONCLUSIVE and unsettled:
            verdict, summary = Verdict.INCONCLUSIVE, f"{summary}; no cause found"
        return Answer(
            verdict,
            phase,
            summary,
            tuple({finding.id + finding.title: finding for finding in findings}.values()),
            tuple(dict.fromkeys(filter(None, culprits))),
            fix_of(history, self._best, self._cure),
            tuple(wording.row(history, trial) for trial in self._record.trials),
            () if explained else tuple(dict.fromkeys(self._ruled_out())),
            history.app_runs,
            self._record.stopped_by,
        )

    def _rate(self, fault: Trial) -> tuple[int, int]:
        runs = self._history.runs(fault.plan)
        return sum(not self._history.outcome(run).good for run in runs), len(runs)

    def _about(self, fault: Trial, cure: Changes) -> tuple[list[Finding], list[str], bool]:
        """The findings and culprits of one fault, and whether they explain it."""
        history = self._history
        matches = history.matches(fault)
        blamed = [changes.culprit(change, self._record) for change in (*cure, *self._partners(fault, cure))]
        shown = list(self._shown_by_trials(fault, cure))
        standing = [(match, level) for match in matches if (level := self._confidence(match, fault, cure))]
        standing.sort(key=lambda pair: (not pair[0].rule.explains, list(Confidence).index(pair[1])))
        causes = [pair for pair in standing if pair[0].rule.explains]
        incomplete = history.outcome(fault).verdict is Verdict.INCOMPLETE_REPORT
        findings = list(fault.report.findings) if fault.report and incomplete else []
        if cure and causes and causes[0][1] is not Confidence.CONFIRMED:  # the rule saw only a consequence
            findings += [self._unnamed(fault, cure, blamed, shown), self._finding(*causes[0], (), [])]
        elif causes:
            (match, level), *others = causes
            symptoms = [text for m, _ in standing if not m.rule.explains for text in m.sighting.evidence][-1:]
            findings.append(self._finding(match, level, cure, [*symptoms, *shown]))
            findings += [self._finding(*other, (), []) for other in others]
            if not any(change.edit in (Edit.HIDE, Edit.DROP, Edit.HIDE_LIBRARY) for change in cure):
                blamed = [*match.sighting.culprits, *blamed]
        elif not history.outcome(fault).good and not findings:
            symptoms = [text for match, _ in standing for text in match.sighting.evidence]
            findings.append(self._unnamed(fault, cure, blamed, [*symptoms, *shown]))
        if history.outcome(fault).verdict is Verdict.HEALTHY:
            findings += [self._finding(match, level, (), []) for match, level in standing if not match.rule.explains]
        return findings, blamed, bool(causes or cure or incomplete)

    def _confidence(self, match: Match, fault: Trial, cure: Changes) -> Confidence | None:
        """None for a rule that the trials have refuted."""
        helped = any(change in remedy for remedy in match.remedies for change in cure)
        if helped or (match.sighting.proven and not match.rule.reported):
            return Confidence.CONFIRMED
        certain = bool(fault.stall and fault.stall.proven and fault.stall.phase.before_app)
        tried = [Plan(Purpose.VERIFY, (*fault.plan.changes, *remedy)) for remedy in match.remedies]
        if match.remedies and not certain and (cure or (not match.rule.says and all(map(self._history.runs, tried)))):
            return None
        if cure and certain:
            return Confidence.CONFIRMED
        return Confidence.POSSIBLE if match.rule.reported or match.rule.prints else Confidence.LIKELY

    def _finding(self, match: Match, level: Confidence, cure: Changes, more: list[str]) -> Finding:
        named = [c for c in cure if c.edit in (Edit.HIDE, Edit.DROP, Edit.HIDE_LIBRARY)]
        suspects = " and ".join(change.value or changes.culprit(change, self._record) for change in named)
        values = {"suspect": suspects} if suspects else {}
        title, advice = match.fill(match.rule.title, **values), match.fill(match.rule.advice, **values)
        return Finding(match.rule.id, title, level, (*match.sighting.evidence, *more), advice)

    def _unnamed(self, fault: Trial, cure: Changes, blamed: list[str], evidence: list[str]) -> Finding:
        """A fault that no rule knows."""
        speaker = "the output ends" if fault.app_started else "nsys said"
        if fault.exit_code:
            said = [text for text in last_lines(fault.output, 40) if not text.startswith(_NSYS_CHATTER)]
            evidence = [*(f"{speaker}: {text}" for text in (said[-1:] if fault.app_started else said[:2])), *evidence]
        if cure:
            names = ", ".join(dict.fromkeys(filter(None, blamed)))
            title = f"The fault comes with {names}" if names else f"The fault goes away with {changes.describe(cure)}"
            advice = "No rule knows why. Post the bundle, so that NVIDIA or the owner of that setting can find out."
            return Finding("found-by-experiment", title, Confidence.CONFIRMED, tuple(evidence), advice)
        phase = self._history.outcome(fault).phase
        if phase and fault.log.last and (fault.stall or fault.cut_short) and not phase.in_app:
            evidence.append(f"the log never says `{AWAITED[phase][0]}`")
        if preloads := self._record.host.system_preloads:
            evidence.append(f"not tested: /etc/ld.so.preload puts {', '.join(preloads)} into every process")
        title = "Nothing that was seen or tried explains it"
        advice = "Post the bundle on NVIDIA's forum: post.md in it is ready to paste."
        if self._record.source is not Source.DIAGNOSE:
            deadlock = fault.stall and fault.stall.kind is StallKind.DEADLOCK
            title = "Every thread waits for another one" if deadlock else "No known fault looks like this"
            advice = "`nsysdoc diagnose` on the same command can find the cause by experiment."
        return Finding("unexplained", title, Confidence.POSSIBLE, tuple(evidence), advice)

    def _fewest_failing(self, fault: Trial) -> Changes:
        """What was left on in the failing trial that had the most turned off."""
        on = changes.flag_changes(self._record, self._matrix)
        failing = [
            tuple(change for change in on if change not in trial.plan.changes)
            for trial in self._history.followers(fault)
            if set(trial.plan.changes) <= set(on) and not self._history.got_past(trial, fault)
        ]
        reduced = any(trial.plan.purpose is Purpose.REDUCE for trial in self._record.trials)
        fewest = min(failing, key=len, default=())
        return fewest if len(fewest) < len(on) and (reduced or len(fewest) == 1) else ()

    def _partners(self, fault: Trial, cure: Changes) -> Changes:
        """What the fault needs besides that which the cure takes away."""
        if not cure or fault is not self._subject:
            return ()
        cured = [
            trial.plan.changes
            for trial in self._history.followers(fault)
            if trial.plan.purpose is Purpose.ACCOMPLICE
            and all(self._history.outcome(run).good for run in self._history.runs(trial.plan))
        ]
        accomplices = min(cured, key=len, default=())
        return (*self._fewest_failing(fault), *(accomplices if len(accomplices) <= 3 else ()))

    def _shown_by_trials(self, fault: Trial, cure: Changes) -> Iterator[str]:
        history, parts = self._history, []
        for trial in self._history.followers(fault):
            if trial.plan.purpose is Purpose.ALL_OFF and not history.got_past(trial, fault):
                parts.append(f"the same with `{' '.join(self._matrix.stand_in)}` and every flag off")
        control = control_of(self._record)
        if control and needs_control(self._record, fault) and history.outcome(control).good:
            parts.append(f"without nsys: {wording.result(history, control)} after {control.seconds:.1f} s")
        if cure and (fewest := self._fewest_failing(fault)):
            parts.append(f"fails with only {', '.join(changes.culprit(change, self._record) for change in fewest)}")
        if cure:
            parts.append(f"gone with {changes.describe(cure)}")
        if accomplices := [c for c in self._partners(fault, cure) if c.edit is Edit.DROP and c not in cure]:
            parts.append(f"also gone with {changes.describe(tuple(accomplices))}")
        failed, total = self._rate(fault)
        if 0 < failed < total:
            parts.append(f"it comes and goes: failed {failed} of {total}")
        if parts:
            yield "; ".join(parts)

    def _after_cure(self) -> list[Finding]:
        """What the working command's own run showed: a fault of the app's, or notes."""
        last = self._history.runs(self._best)[-1] if self._best else self._subject
        notes = list(last.report.findings) if last.report and last.report.complete else []
        if self._best:
            notes += [self._finding(match, Confidence.CONFIRMED, (), []) for match in self._history.matches(last)]
        if self._history.outcome(self._subject).good:
            for trial in self._history.false_starts[:1]:
                count = f"{len(self._history.false_starts)} of {len(self._record.trials)} trials began so"
                notes += [
                    self._finding(match, Confidence.LIKELY, (), [count]) for match in self._history.matches(trial)
                ]
        return notes

    def _ruled_out(self) -> Iterator[str]:
        fault = self._faults[-1]
        control = control_of(self._record)
        if control and self._history.outcome(control).good:
            yield "your program alone (it runs without nsys)"
        on = set(changes.flag_changes(self._record, self._matrix, fault.plan.changes))
        for trial in self._history.followers(fault):
            if self._history.same_failure(trial, fault):
                made = set(trial.plan.changes)
                yield from ["your program (it happens with a stand-in)"] if trial.plan.stand_in else []
                yield from ["the flags (it happens with every flag off)"] if on and on <= made else []
                yield from filter(None, map(_group_name, trial.plan.changes))


def _group_name(change: Change) -> str:
    if change.edit in (Edit.HIDE, Edit.DROP):
        return {"LD_PRELOAD": "LD_PRELOAD", "LD_LIBRARY_PATH": "LD_LIBRARY_PATH"}.get(change.name, "other variables")
    return "" if change.edit in FLAG_EDITS else _GROUPS.get(change.edit, "")
