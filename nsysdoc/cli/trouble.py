"""What `profile` and `watch` say when a job stalls or a run goes wrong. What that takes is imported only then."""

import contextlib
import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from nsysdoc.bundle.format import Packing, Written
from nsysdoc.cli.voice import say
from nsysdoc.config import Settings
from nsysdoc.errors import BundleError
from nsysdoc.faults.core.catalog import stall_kind
from nsysdoc.host import folders
from nsysdoc.host.inherited import Interrupts
from nsysdoc.model.failure import CRASH_SIGNALS
from nsysdoc.model.record import Record
from nsysdoc.model.trial import Report, ReportState, Trial
from nsysdoc.nsys.line import join


class Trouble:
    def __init__(
        self,
        settings: Settings,
        scratch: Path | None,
        packing: Packing,
        interrupts: Interrupts,
        timeout: float | None,
        carried: Sequence[str],
    ) -> None:
        """`carried` are the user's options that `diagnose` needs too."""
        self._settings, self._scratch, self._packing, self._interrupts = settings, scratch, packing, interrupts
        self._timeout, self._carried = timeout, carried
        self._written: Written | None = None

    def has_news(self, record: Record) -> bool:
        """False where nsys refused to start the app, has said why, and no rule knows more."""
        from nsysdoc.experiment.history import History

        trial = record.trials[0]
        refused = bool(trial.exit_code) and not trial.app_started and not trial.cut_short
        return not refused or bool(History(record, self._settings).matches(trial))

    def name_first_failure(self, record: Record) -> None:
        """Among the tracebacks of many processes. That of a lone one is on the screen already."""
        if record.trials[0].failures:
            from nsysdoc.crashes import first, wording

            if (found := first.first_in(record.trials[0])) and (found.others or found.failure.rank is not None):
                say("; ".join((f"the first failure: {wording.sentence(found)}", *wording.others(found))))

    def warn(self, record: Record, ended_nsys: bool) -> None:
        """Of a stall in a job that runs on, or of a long wait for something outside it."""
        from nsysdoc.experiment.verdict import diagnose

        trial = record.trials[0]
        stall = trial.stall
        answer = diagnose(record, self._settings)
        places = [
            f"{one.who} {one.does}{f' at {one.file}:{one.line} in {one.function}' * bool(one.file)}"
            for one in answer.stuck[:3]
        ]
        causes = places or [cause.title for cause in answer.findings[:1] if cause.id != "unexplained"]
        held, phase = (stall.held, stall.phase) if stall else (trial.stopped_after, trial.phase)
        seen = f"for {held:.0f} s {phase.when}{': ' * bool(causes)}{'; '.join(causes)}."
        if trial.death:
            say(f"{trial.death.name} {trial.death.ending}.")
        if ended_nsys:
            say(f"an nsys has hung {seen} It has been ended, and the rest of your command runs on.")
        elif stall and stall_kind(stall.kind).work_goes_on:
            say(f"nsys has been in trouble {seen} Your program is left running.")
        elif self._timeout:
            say(f"no progress {seen} Waiting up to {self._timeout:g} s.")
        else:
            say(f"no progress {seen} It is left running; --timeout would end it.")
        written = self._pack(record)
        say(f"bundle: {written.path}" if isinstance(written, Written) else f"no bundle: {written}")

    def report(self, record: Record, saved: Sequence[str] = (), *, troubled: bool = True) -> Trial:
        """Returns the trial, with its report if one could be made after all. `saved` are all the job's reports."""
        from nsysdoc.cli.present import show_bundle
        from nsysdoc.experiment.next_step import diagnose_words
        from nsysdoc.experiment.verdict import diagnose
        from nsysdoc.render.terminal import Screen

        record, report = self._with_report(_with_facts(record))
        trial, screen = record.trials[0], Screen(stderr=True)
        written = self._pack(record)
        if troubled:
            screen.line()
            screen.answer(answer := diagnose(record, self._settings))
            screen.line()
            screen.field("Report", [_whereabouts(report, record)] * bool(record.command.nsys), width=8)
            if answer.crash and answer.crash.signal in CRASH_SIGNALS and report and not report.complete:
                screen.field(
                    "Next", ["run it with --hold-crash, which saves the collection before the program dies"], width=8
                )
            elif report and report.state is ReportState.STREAM_ONLY and not _is_rejected(record):
                target = report.path.removesuffix(".qdstrm") + ".nsys-rep"
                screen.line(join(["QdstrmImporter", "-i", report.path, "-o", target]), "cyan", indent=2)
            elif not (trial.cut_short or trial.collectives) and (trial.stall or not (report and report.size)):
                screen.field("Next", ["find the cause by experiment, and a command that works:"], width=8)
                screen.line(join(diagnose_words(record, self._settings, self._carried, saved)), "cyan", indent=2)
        show_bundle(screen, written)
        return replace(trial, report=report)

    def _with_report(self, record: Record) -> tuple[Record, Report | None]:
        from nsysdoc.run.rescue import convert

        trial = record.trials[0]
        if (report := trial.report) and report.state in (ReportState.STREAM_ONLY, ReportState.DAMAGED):
            output = folders.with_room_for(record.host.output, report.size)
            record = replace(record, host=replace(record.host, output=output))
        if report and report.state is ReportState.STREAM_ONLY and not trial.cut_short:
            report = convert(report.path, record.host, self._interrupts.fd, say) or report
        if self._packing.include_report and self._scratch and report and report.size:
            with contextlib.suppress(OSError):
                (self._scratch / "reports").mkdir()
                shutil.copy(report.path, self._scratch / "reports")
        return record, report

    def _pack(self, record: Record) -> Written | BundleError:
        """One run leaves one bundle: a later one takes the place of the earlier."""
        from nsysdoc.commands.pack import try_pack

        written = try_pack(record, self._settings, self._scratch, self._packing)
        if isinstance(written, Written):
            if (earlier := self._written) and earlier.safe == written.safe:
                with contextlib.suppress(OSError):
                    written = dataclasses.replace(written, path=written.path.replace(earlier.path))
            self._written = written
        return written


def _with_facts(record: Record) -> Record:
    from nsysdoc.host.facts import SlowFacts

    if not record.command.nsys:
        return record
    with SlowFacts(record.host.nsys.path, record.host.environment) as facts:
        return replace(record, host=facts.added_to(record.host, 1.0))


def _is_rejected(record: Record) -> bool:
    """Whether an importer that works has had the raw data, so that converting it again would be in vain."""
    host, trial = record.host, record.trials[0]
    works = host.nsys.importer and not (host.nsys.importer_error_clean or host.lacks_sys or host.output.is_full)
    return bool(works and trial.log.importer_said) and "No space left" not in trial.log.importer_said


def _whereabouts(report: Report | None, record: Record) -> str:
    version = record.host.nsys.version
    if report is None or report.state is ReportState.MISSING:
        return "none was written"
    cure = "Keep it for NVIDIA's support" if _is_rejected(record) else f"Convert it anywhere with nsys {version}:"
    return {
        ReportState.GOOD: f"saved as {report.path}",
        ReportState.ELSEWHERE: f"it is at {report.path}, not at {record.host.output.path}",
        ReportState.DAMAGED: f"{report.path} does not open",
        ReportState.STREAM_ONLY: f"only raw data, in {report.path}. {cure}",
    }[report.state]
